"""Action elimination: backups over just the actions that look nearly best.

A large explicit matrix is read at the speed of memory, and most of its rows soon stop mattering.
Dropping them is a guess: the solver confirms its answer with a full backup, and goes on from
there if an action was missed.
"""

import numpy as np

from wavemdp.core.operator import Operator
from wavemdp.core.operator.program import Program
from wavemdp.core.support.compiling import kernel

_LEAST_ENTRIES = 1 << 20  # fewer stay in the cache


def pays(operator: Operator) -> bool:
    """Whether the operator is one large matrix with rows to leave out."""
    first, *others = operator.program.steps
    explicit = (
        not others and not operator.memoryless and len(first.conditionals) > 2 * operator.size
    )
    return explicit and len(first.conditionals.outcomes) >= _LEAST_ENTRIES


class LikelyActions:
    """The actions that, under rough `values`, are within half the residual of the best."""

    def __init__(self, operator: Operator, values: np.ndarray, discount: float) -> None:
        self._discount, table = discount, operator.table()
        q = table + operator.ahead(values, discount)
        self.values = q.min(axis=0)
        near = q <= self.values + np.ptp(self.values - values) / 4
        states, actions = np.divmod(np.ascontiguousarray(near.T).reshape(-1).nonzero()[0], len(q))
        pairs = actions * operator.size + states
        self._states, self._costs = states, table.reshape(-1)[pairs]
        self._program = operator.program.select(operator.rows.reshape(-1)[pairs]).packed()

    def backup(self, values: np.ndarray) -> tuple[np.ndarray, Program]:
        """As `Operator.backup`."""
        q = self._costs + self._program.apply(self._discount * values)
        least, chosen = np.full(len(values), np.inf), np.zeros(len(values), np.int32)
        _least(self._states, q, least, chosen)
        return least, self._program.select(chosen)


@kernel
def _least(states: np.ndarray, q: np.ndarray, least: np.ndarray, chosen: np.ndarray) -> None:
    for pair in range(len(q)):
        if q[pair] < least[states[pair]]:
            least[states[pair]], chosen[states[pair]] = q[pair], pair
