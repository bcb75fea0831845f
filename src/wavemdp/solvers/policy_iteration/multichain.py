"""Policy iteration for any class structure (Howard 1960; Puterman 1994, section 9.2).

It serves models whose optimal gain differs by state, and episodes' totals, whose gain is zero.
Tables have shape (actions, states), so the operator must store every state.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from wavemdp.core.operator import Operator
from wavemdp.core.support import progress
from wavemdp.solvers.chains.drift import gain_drifts
from wavemdp.solvers.chains.long_run import Factorised, LongRun, long_run

SAME = 1e-12  # a smaller improvement, relative to the numbers compared, is rounding
_EXACT = 0.01  # of that; with factors, only the rounding of one backup blurs an improvement
_SMEAR = 100  # iteration spreads this many times the largest value's rounding over all states


def taken(table: np.ndarray, choices: np.ndarray) -> np.ndarray:
    """The mean entry of a table under a policy's choices, in each state."""
    if choices.ndim == 1:
        return table[choices, np.arange(len(choices))]
    return (np.where(choices.T > 0, table, 0.0) * choices.T).sum(axis=0)


class Evaluation:
    """One policy's gains g and bias h, and the Q-values c + P h - g of every action.

    `solve` finds g and h from the policy's long run and its mean costs.
    """

    def __init__(
        self,
        operator: Operator,
        costs: np.ndarray,
        choices: np.ndarray,
        solve: Callable[[LongRun, np.ndarray], tuple[np.ndarray, np.ndarray]] | None = None,
    ) -> None:
        self.choices, self.run = choices, long_run(operator, choices)
        self.means = taken(costs, choices)
        self.gains, self.bias = (solve or type(self.run).gain_and_bias)(self.run, self.means)
        self.q = costs + operator.ahead(self.bias, 1.0) - self.gains
        allowed = np.isfinite(costs)
        self.sizes = np.where(allowed, abs(costs), 0) + operator.ahead(abs(self.bias), 1.0)
        smear = 0.0 if isinstance(self.run, Factorised) else _SMEAR * float(abs(self.bias).max())
        self._ties = SAME * (self.sizes + taken(self.sizes, choices) + abs(self.gains) + smear)
        self.gain_tie = SAME * (float(abs(self.means).max()) + smear) * bool(self.gains.any())
        self.gain_noise = self.gain_tie * bool(smear)
        self._operator, self._allowed = operator, allowed

    @cached_property
    def _drifts(self) -> np.ndarray:
        drifts = gain_drifts(self._operator, self.gains, self.choices, self.gain_noise)
        return np.where(self._allowed, drifts, np.inf)

    @property
    def gain_keeping_q(self) -> np.ndarray:
        """The Q-values of the actions that lead to no higher gain; inf for the others."""
        return np.where(self._drifts <= 0, self.q, np.inf)

    def improved(self) -> np.ndarray:
        """Better choices, or the same: by gain if any state can, and otherwise by bias."""
        if (better := self._drifts.min(axis=0) < 0).any():
            return np.where(better, self._drifts.argmin(axis=0), self.choices)
        q = self.gain_keeping_q
        ties = self._ties * (_EXACT if isinstance(self.run, Factorised) else 1)
        better = (q + ties).min(axis=0) < taken(self.q, self.choices)
        return np.where(better, q.argmin(axis=0), self.choices)

    def first_best(self) -> np.ndarray:
        """In each state, the first action that is as good as the policy's."""
        return (self.gain_keeping_q - self._ties <= taken(self.q, self.choices)).argmax(axis=0)


def optimise(evaluate: Callable[[np.ndarray], Evaluation], choices: np.ndarray) -> Evaluation:
    """Improve a policy until it stays the same, or until rounding brings an earlier one back."""
    seen = set()
    while (key := hash(choices.astype(np.int64).tobytes())) not in seen:
        seen.add(key)
        found = evaluate(choices)
        choices = found.improved()
        progress.report("Solving", int((choices == found.choices).sum()), len(choices))
    return found
