"""The default estimator, online: it keeps the distinct transitions, and fits them when read."""

import numpy as np

from wavemdp.core.factors.tensor import distinct_rows
from wavemdp.core.language.space import Space
from wavemdp.core.log import Log
from wavemdp.core.structure import Structure
from wavemdp.estimation.auto import from_log
from wavemdp.estimation.counts import FORGOTTEN, Steps
from wavemdp.estimation.estimator import Estimator, Reading, Setting
from wavemdp.fitting.fit import Fitter


class Refitting(Estimator):
    """Keeps each distinct transition's weight, and the mean and variance of its costs."""

    def __init__(self, setting: Setting) -> None:
        self._setting, structure = setting, setting.structure
        # With actions, what is estimated is the chain that the running policy makes.
        chain = structure if structure.actions.size == 1 else Structure(setting.space, Space({}))
        self._fitter = Fitter(chain)
        self._rows = np.zeros((0, 2 * len(setting.space.sizes) + 1), np.int64)
        self._weights: np.ndarray = np.zeros(0)
        self._means: np.ndarray = np.zeros(0)
        self._variances: np.ndarray = np.zeros(0)

    def __len__(self) -> int:
        return len(self._rows)

    def add(self, steps: Steps) -> None:
        new = np.column_stack([steps.states, steps.next_states, steps.terminated])
        rows, ranks = distinct_rows(np.concatenate([self._rows, new]))
        fresh, decay = steps.weights(self._setting.forgetting)
        weights, means = np.r_[decay * self._weights, fresh], np.r_[self._means, steps.costs]
        totals = np.bincount(ranks, weights)
        shares = weights / np.maximum(totals, FORGOTTEN)[ranks]
        centres = np.bincount(ranks, shares * means)
        squares = np.r_[self._variances, np.zeros(len(new))] + (means - centres[ranks]) ** 2
        kept = totals >= FORGOTTEN
        self._rows, self._weights, self._means = rows[kept], totals[kept], centres[kept]
        self._variances = np.bincount(ranks, shares * squares)[kept]

    def read(self) -> Reading:
        # Two rows, a standard deviation either side, give the fit the same first two moments.
        spread, rows = np.sqrt(self._variances), np.tile(self._rows, (2, 1))
        costs = np.r_[self._means - spread, self._means + spread]
        states, reached = np.hsplit(rows[:, :-1], 2)
        log = Log(states, None, costs, reached, terminated=rows[:, -1], space=self._setting.space)
        weights = np.tile(self._weights / 2, 2)
        result = from_log(self._fitter, log, None, self._setting.discount, weights)
        return Reading(result.values, dict(result.details), result.model, result.notes)
