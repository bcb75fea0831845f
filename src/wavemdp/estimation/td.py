"""TD(0): the "Q-learning" that the paper compares with."""

import numpy as np

from wavemdp.core.log import Log
from wavemdp.core.results import Learned
from wavemdp.core.support.compiling import kernel
from wavemdp.core.support.errors import choose, number
from wavemdp.estimation.estimator import Estimator, Problem
from wavemdp.estimation.statistics import Transitions
from wavemdp.graphs.lookup import Lookup, States, StateSet

# The columns stored for each state: v0, w, the weight of its visits, and the time of the last.
_VALUE, _SHARE, _VISITS, _LAST = range(4)


class TemporalDifference(Estimator):
    """v(s) += visits(s) ** -decay * (cost + discount v(s') - v(s)), for each transition.

    It starts from a constant k: the mean cost / (1 - discount), or zero. The update is linear, so
    v = v0 + k w, where v0 starts from zero, and w starts from one and sees no costs. Storing both
    lets k come from all the costs, and not from the first few.
    """

    def __init__(self, problem: Problem, *, start: str = "mean", decay: float = 0.6) -> None:
        super().__init__(problem)
        self._centred = choose("start", start, {"mean": True, "zero": False})
        self._decay = number("decay", decay, 0, 1)
        self._space = problem.structure.states
        self._states: States = np.zeros((0, len(self._space.sizes)), np.int32)
        self._stored = np.zeros((0, 4))
        self._totals = np.zeros(2)  # the sums of the costs and of 1 - discount: k is their ratio
        self._time = 0

    def __len__(self) -> int:
        return len(self._states)

    def add(self, log: Log) -> None:
        steps = Transitions.of(log)
        states = np.concatenate([self._states, steps.states, steps.next_states])
        seen = StateSet(states, self._space.sizes)
        old, sources, targets = np.split(seen.numbers, [len(self), len(self) + len(steps.costs)])
        stored = np.zeros((len(seen), 4))
        stored[:, _SHARE] = 1
        stored[old] = self._stored
        discounts = self.problem.discount * ~steps.terminated
        rates = self.problem.forgetting, self._decay
        _run(stored, self._totals, sources, steps.costs, targets, discounts, self._time, *rates)
        self._states, self._stored = seen.states, stored
        self._time += len(sources)

    def result(self, samples: int) -> Learned:
        start = self._centred * self._totals[0] / self._totals[1]
        values = self._stored[:, _VALUE] + start * self._stored[:, _SHARE]
        visited = int(np.count_nonzero(self._stored[:, _VISITS]))
        lookup = Lookup(self._space, self._states, values, float(start))
        return self.problem.result(samples, lookup, visited=visited)


@kernel
def _run(
    stored: np.ndarray,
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
        here, there = stored[sources[row]], stored[targets[row]]
        here[_VISITS] = here[_VISITS] * forgetting ** (time + row - here[_LAST]) + 1
        here[_LAST] = time + row
        step = here[_VISITS] ** -decay
        here[_VALUE] += step * (costs[row] + discounts[row] * there[_VALUE] - here[_VALUE])
        here[_SHARE] += step * (discounts[row] * there[_SHARE] - here[_SHARE])
        totals[0] = forgetting * totals[0] + costs[row]
        totals[1] = forgetting * totals[1] + 1 - discounts[row]
