"""Virtual chains solved by value iteration, which is where sampling them for ever would lead.

Chain n has the matrix L = (sum over the walks w of the Kronecker product of the components' w),
with each row divided by its sum. That product is applied one component at a time.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from wavemdp.core.support import memory, progress
from wavemdp.learning.cells import Cells, cells_of
from wavemdp.learning.link.transitions import Matrix, Transitions
from wavemdp.learning.q_tables import Settings

_TOLERANCE = 1e-7  # of the largest Q-value; far below what the estimates can resolve
_BYTES_PER_PAIR = 96  # two indices, and about ten arrays of numbers in a backup


class SolvedChains:
    """Solves virtual chains over all pairs of some states and `settings.actions`."""

    def __init__(
        self, estimate: Transitions, cells: Cells, settings: Settings, states: int
    ) -> None:
        pairs = states * settings.actions
        remedy = 'Use virtual="sampled" or method="auto".'
        memory.require(_BYTES_PER_PAIR * pairs, f"Solving chains of {pairs:,} pairs", remedy)
        self._settings, self._cells = settings, cells_of(cells, np.arange(states))
        self._allowed = (
            ~settings.banned if settings.banned.size else np.ones_like(self._cells, bool)
        )
        # The flat state of each combination of the components' own states.
        sizes = [component.size for component in estimate.components]
        shares = [share[:size] for share, size in zip(estimate.shares, sizes, strict=True)]
        self._flat = reduce(np.add.outer, shares)
        # Each pair's place among the combinations of the components' rows.
        own = np.unravel_index(np.argsort(self._flat, axis=None), sizes)
        rows = [
            state[:, None] + offsets for state, offsets in zip(own, estimate.offsets.T, strict=True)
        ]
        self._rows = np.ravel_multi_index(rows, [len(share) for share in estimate.shares])

    def solve(
        self, matrices: Sequence[Matrix], walks: Sequence[str], means: np.ndarray, q: np.ndarray
    ) -> None:
        """Iterate Q = c + discount (1 - e) L min Q in place, with a cell as the mean of its pairs.

        `means` has shape (cells, 2): the cost c, and the chance e that the episode ends. Unless
        episodes end, the constant that remains is added in one step (MacQueen 1966).
        """
        cells, allowed, discount = self._cells, self._allowed, self._settings.discount
        members = np.bincount(cells[allowed], minlength=len(q))
        used, ends = members > 0, means[:, 1].any()
        scale = discount * (1 - means[cells, 1]) / self._apply(matrices, walks, np.ones(len(cells)))
        while True:
            values = np.where(allowed, q[cells], np.inf).min(axis=1)
            ahead = (scale * self._apply(matrices, walks, values))[allowed]
            sums = np.bincount(cells[allowed], ahead, len(q))[used]
            change = means[used, 0] + sums / members[used] - q[used]
            middle = 0.0 if ends else (change.max() + change.min()) / 2
            q[used] += change + middle * discount / (1 - discount)
            wanted = _TOLERANCE * (1 - discount) * abs(q).max()
            if (left := abs(change - middle).max()) <= max(wanted, 8 * np.spacing(abs(q).max())):
                return
            progress.report("Solving a virtual chain", wanted, left)

    def _apply(
        self, matrices: Sequence[Matrix], walks: Sequence[str], values: np.ndarray
    ) -> np.ndarray:
        """The (states, actions) product of the matrix, not yet normalised, with some values."""
        products = []
        for walk in walks:
            product = values[self._flat]
            for matrix, size in zip(matrices, self._flat.shape, strict=True):
                # The leading axis is repeated for each action's block, and then moved to the end.
                product = np.tile(product.reshape(size, -1), (matrix.shape[0] // size, 1))
                for hop in reversed(walk):
                    product = (matrix if hop == ">" else matrix.T) @ product
                product = product.T
            products.append(product)
        return reduce(np.add, products).reshape(-1)[self._rows]
