"""The sufficient statistics of a chain (equations 7-8), as weighted sums."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavemdp.core.log import Log
from wavemdp.core.support.errors import DataError
from wavemdp.graphs.lookup import States, StateSet

LARGEST_COST = 1e100  # sums of squares must not overflow
FORGOTTEN = 1e-6  # a weight below this no longer moves an estimate, and its row is dropped


class Transitions(NamedTuple):
    """Observed transitions, oldest first."""

    states: States
    costs: NDArray[np.float64]
    next_states: States
    terminated: NDArray[np.bool_]

    @classmethod
    def of(cls, log: Log) -> "Transitions":
        """The rows of a log. A cost-to-go is linear, so rewards serve as costs unchanged."""
        if (largest := np.abs(log.costs).max()) > LARGEST_COST:
            raise DataError(f"A cost of size {largest:g} is too large: scale the costs down.")
        return cls(
            log.states, -log.costs if log.rewards else log.costs, log.next_states, log.terminated
        )

    def weights(self, forgetting: float) -> tuple[NDArray[np.float64], float]:
        """The weight of each row, and the factor by which these rows weigh earlier ones down."""
        count = len(self.costs)
        return forgetting ** np.arange(count - 1.0, -1, -1), forgetting**count

    def part(self, rows: slice) -> "Transitions":
        return Transitions._make(column[rows] for column in self)


class EmpiricalChain:
    """Sums over the states seen so far. Each slot multiplies earlier ones by `forgetting`.

    The estimates are P = moves / visits and c = costs / visits, row by row.

    Attributes:
        states: (seen, variables): the states seen, in C order.
        visits: (seen,): the weight of the transitions that left each.
        costs: (seen,): the weighted sum of their costs.
        moves: (seen, seen), sparse: their weight by next state. Ends of episodes are left out.
    """

    def __init__(self, sizes: Sequence[int], forgetting: float = 1.0) -> None:
        from scipy.sparse import csr_array

        self.sizes, self.forgetting = tuple(sizes), forgetting
        self.states: States = np.zeros((0, len(self.sizes)), np.int32)
        self.visits: np.ndarray = np.zeros(0)
        self.costs: np.ndarray = np.zeros(0)
        self.moves: csr_array = csr_array((0, 0))
        self._squares = 0.0  # of the costs about their mean

    def add(self, new: Transitions) -> None:
        from scipy.sparse import csr_array

        count, before = len(new.costs), len(self.states)
        weights, decay = new.weights(self.forgetting)
        self._add_squares(new.costs, weights, decay)
        seen = StateSet(np.concatenate([self.states, new.states, new.next_states]), self.sizes)
        old, sources, targets = np.split(seen.numbers, [before, before + count])
        rows, going, moves = np.r_[old, sources], ~new.terminated, self.moves.tocoo()
        self.states = seen.states
        self.visits = np.bincount(rows, np.r_[decay * self.visits, weights], len(seen))
        self.costs = np.bincount(rows, np.r_[decay * self.costs, weights * new.costs], len(seen))
        places = np.r_[old[moves.row], sources[going]], np.r_[old[moves.col], targets[going]]
        self.moves = csr_array(
            (np.r_[decay * moves.data, weights[going]], places), (len(seen),) * 2
        )
        if self.forgetting < 1:
            self._drop_forgotten()

    @property
    def visited(self) -> int:
        return int(np.count_nonzero(self.visits))

    def constant(self, discount: float) -> float:
        """The best guess for a state never visited: mean cost / (1 - discount), if nothing ends."""
        return float(self.costs.sum() / (self.visits.sum() - discount * self.moves.sum()))

    def noise(self, discount: float) -> float:
        """The standard deviation of a slot's cost, and of the value lost when an episode ends."""
        total = self.visits.sum()
        going = min(self.moves.sum() / total, 1)
        ending = (discount * self.constant(discount)) ** 2 * going * (1 - going)
        return float(np.sqrt(self._squares / total + ending))

    def _add_squares(self, costs: np.ndarray, weights: np.ndarray, decay: float) -> None:
        """Pool two sums of squares: S = S_old + S_new + (difference of means)^2 / (1/n + 1/m)."""
        old, new = decay * self.visits.sum(), weights.sum()
        mean = weights @ costs / new
        self._squares = decay * self._squares + weights @ (costs - mean) ** 2
        if old > 0:
            self._squares += (mean - self.costs.sum() / self.visits.sum()) ** 2 / (
                1 / old + 1 / new
            )

    def _drop_forgotten(self) -> None:
        alive = self.visits >= FORGOTTEN
        moves = self.moves.multiply(alive[:, None]).tocsr()
        stored = np.flatnonzero(alive | (moves.sum(axis=0) > 0))
        self.states, self.moves = self.states[stored], moves[stored][:, stored]
        self.visits, self.costs = (self.visits * alive)[stored], (self.costs * alive)[stored]
