"""An endless stream of transitions, stored as the distinct ones."""

import numpy as np

from wavemdp.core.factors.tensor import distinct_rows
from wavemdp.core.language.space import Space
from wavemdp.core.log import Log
from wavemdp.estimation.statistics import FORGOTTEN, Transitions


class TransitionMoments:
    """Each distinct transition's weight, and the mean and variance of its costs."""

    def __init__(self, space: Space, forgetting: float) -> None:
        self._space, self._forgetting = space, forgetting
        # A row holds the state, the next state, and whether the episode ended.
        self._rows = np.zeros((0, 2 * len(space.sizes) + 1), np.int64)
        self._weights: np.ndarray = np.zeros(0)
        self._means: np.ndarray = np.zeros(0)
        self._variances: np.ndarray = np.zeros(0)

    def __len__(self) -> int:
        return len(self._rows)

    def add(self, log: Log) -> None:
        """Pool new rows with the old: the variance is E[variance + (mean - pooled mean)^2]."""
        new = Transitions.of(log)
        stacked = np.column_stack([new.states, new.next_states, new.terminated])
        rows, ranks = distinct_rows(np.concatenate([self._rows, stacked]))
        fresh, decay = new.weights(self._forgetting)
        weights, means = np.r_[decay * self._weights, fresh], np.r_[self._means, new.costs]
        totals = np.bincount(ranks, weights)
        shares = weights / np.maximum(totals, FORGOTTEN)[ranks]
        pooled = np.bincount(ranks, shares * means)
        squares = np.r_[self._variances, np.zeros(len(log))] + (means - pooled[ranks]) ** 2
        alive = totals >= FORGOTTEN
        self._rows, self._weights, self._means = rows[alive], totals[alive], pooled[alive]
        self._variances = np.bincount(ranks, shares * squares)[alive]

    def weighted_log(self) -> tuple[Log, np.ndarray]:
        """Rows and weights with the same moments: each transition at mean -+ standard deviation."""
        spread, rows = np.sqrt(self._variances), np.tile(self._rows, (2, 1))
        costs = np.r_[self._means - spread, self._means + spread]
        states, reached = np.hsplit(rows[:, :-1], 2)
        log = Log(states, None, costs, reached, terminated=rows[:, -1], space=self._space)
        return log, np.tile(self._weights / 2, 2)
