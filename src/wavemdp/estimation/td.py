"""TD(0): the "Q-learning" that the paper compares with."""

import numpy as np

from wavemdp.core.support.compiling import kernel
from wavemdp.core.support.errors import choose, number
from wavemdp.estimation.counts import Steps
from wavemdp.estimation.estimator import Estimator, Reading, Setting
from wavemdp.graphs.lookup import Lookup, States, StateSet

_VALUE, _SHARE, _VISITS, _LAST = range(4)  # the columns of the table


class TemporalDifference(Estimator):
    """TD(0) with step `visits ** -decay`, from the mean cost / (1 - discount) or from zero.

    TD is linear in its start, so the table holds the values from a zero start and the share of the
    start left in each. The mean can then be that of all costs, not a guess from the first few.
    """

    def __init__(self, setting: Setting, *, start: str = "mean", decay: float = 0.6) -> None:
        self._setting = setting
        self._centred = choose("start", start, {"mean": True, "zero": False})
        self._decay = number("decay", decay, 0, 1)
        self._states: States = np.zeros((0, len(setting.space.sizes)), np.int32)
        self._table = np.zeros((0, 4))
        self._totals = np.zeros(2)  # of the costs, and of what a constant 1 would explain of them
        self._time = 0

    def __len__(self) -> int:
        return len(self._states)

    def add(self, steps: Steps) -> None:
        seen = StateSet(
            np.concatenate([self._states, steps.states, steps.next_states]),
            self._setting.space.sizes,
        )
        old, sources, targets = np.split(seen.numbers, [len(self), len(self) + len(steps.costs)])
        table = np.zeros((len(seen), 4))
        table[:, _SHARE] = 1
        table[old] = self._table
        discounts = self._setting.discount * ~steps.terminated
        rates = self._setting.forgetting, self._decay
        _run(table, self._totals, sources, steps.costs, targets, discounts, self._time, *rates)
        self._states, self._table = seen.states, table
        self._time += len(sources)

    def read(self) -> Reading:
        start = self._centred * self._totals[0] / self._totals[1]
        values = self._table[:, _VALUE] + start * self._table[:, _SHARE]
        visited = int(np.count_nonzero(self._table[:, _VISITS]))
        lookup = Lookup(self._setting.space, self._states, values, float(start))
        return Reading(lookup, {"visited": visited})


@kernel
def _run(
    table: np.ndarray,
    totals: np.ndarray,
    sources: np.ndarray,
    costs: np.ndarray,
    targets: np.ndarray,
    discounts: np.ndarray,
    time: int,
    forgetting: float,
    decay: float,
) -> None:
    for row in range(len(costs)):
        here, there = table[sources[row]], table[targets[row]]
        here[_VISITS] = here[_VISITS] * forgetting ** (time + row - here[_LAST]) + 1
        here[_LAST] = time + row
        step = here[_VISITS] ** -decay
        here[_VALUE] += step * (costs[row] + discounts[row] * there[_VALUE] - here[_VALUE])
        here[_SHARE] += step * (discounts[row] * there[_SHARE] - here[_SHARE])
        totals[0] = forgetting * totals[0] + costs[row]
        totals[1] = forgetting * totals[1] + 1 - discounts[row]
