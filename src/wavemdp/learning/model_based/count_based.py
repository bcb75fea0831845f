"""Exploring a space that has no parts, where counts change what is novel from step to step."""

from dataclasses import replace

import numpy as np

from wavemdp.core.arrays import Dense
from wavemdp.core.factors.tensor import distinct_rows
from wavemdp.core.log import Log
from wavemdp.core.policies.policy import Policy
from wavemdp.core.source import LiveSource
from wavemdp.core.support.compiling import kernel

DISCOUNT = 0.99  # of novelty
EPSILON = 0.05
_STALE_VISITS = 3  # to pairs whose count has doubled since the last plan
_MOST_SWEEPS = 40
_WORK_PER_STEP = 5_000  # entries that planning may touch for each sample
_UNTRIED = 1 / (1 - DISCOUNT)


class Wanderer:
    """Seeks the novelty `1 / sqrt(1 + count)` of pairs, on a table that grows with each step.

    Each pair heads a linked list of the states that it has led to. The last state, one past the
    real ones, stands for a restart: its list holds the states in which episodes began.
    """

    def __init__(self, source: LiveSource, rng: np.random.Generator) -> None:
        self._source, self._rng = source, rng
        states, self._actions = source.structure.states.size, source.structure.actions.size
        self._restart = states
        self._counts = np.zeros((states + 1, self._actions))
        self._planned = self._counts.copy()
        self._heads = np.full(self._counts.shape, -1)
        self._links = np.empty((1024, 3), np.int64)  # state reached, count, next link
        self._places: dict[tuple[int, int, int], int] = {}
        self._q = np.where(
            np.vstack([source.mask(), np.arange(self._actions) == 0]), _UNTRIED, -np.inf
        )
        self._values = np.full(states + 1, _UNTRIED)
        self._met: set[int] = set()
        self._rows, self._credit, self._calm = 0, 0.0, False

    def collect(self, steps: int, history: Log) -> Log:
        """Take more steps, given all the transitions so far."""
        source, structure = self._source, self._source.structure
        self._catch_up(history)
        self._credit += 100 * _WORK_PER_STEP
        self._plan()
        if self._calm:  # no count doubled in the last stretch, so one policy serves for this one
            policy = Policy(Dense(structure.states, self._q[:-1].argmax(axis=1)), structure.actions)
            log = source.collect(steps, policy, EPSILON)
            pairs = structure.states.index(log.states) * self._actions + log.choices
            visits = np.bincount(pairs, minlength=self._counts.size)
            self._calm = bool((visits <= 4 * self._counts.reshape(-1) + 10).all())
            return log
        rows, stale, since, plans = [], 0, 0, 0
        for explore, spot in self._rng.random((steps, 2)).tolist():
            state = source.state
            action = self._choose(state, explore < EPSILON, spot)
            cost, reached, ended = source.step(action)
            rows.append((state, action, cost, reached, ended))
            self._note(state, action, self._restart if ended else reached)
            if ended:
                self._note(self._restart, 0, source.state)
            self._rows, self._credit, since = (
                self._rows + 1,
                self._credit + _WORK_PER_STEP,
                since + 1,
            )
            stale += self._counts[state, action] > 2 * self._planned[state, action]
            if self._credit > 0 and (stale >= _STALE_VISITS or 10 * since > self._rows):
                plans += stale >= _STALE_VISITS
                stale = since = 0
                self._plan()
        self._calm = not plans and steps > 1000
        states, actions, costs, following, ends = map(np.array, zip(*rows, strict=True))
        multi_indices = structure.states.multi_indices
        log = replace(
            history[:0],
            states=multi_indices(states),
            actions=actions,
            costs=costs,
            next_states=multi_indices(following),
            terminated=ends,
            metrics={},
        )
        if structure.known:
            structure.check(log, source.samples - steps)
        return log

    def _catch_up(self, history: Log) -> None:
        """Count the rows that were collected some other way."""
        log, index = history[self._rows :], self._source.structure.states.index
        states = index(log.states)
        reached = np.where(log.terminated, self._restart, index(log.next_states))
        distinct, ranks = distinct_rows(np.column_stack([states, log.choices, reached]))
        counts = np.bincount(ranks).tolist()
        for (state, action, following), count in zip(distinct.tolist(), counts, strict=True):
            self._meet(state)
            self._note(state, action, following, count)
        for state in states[np.append(not self._rows, log.terminated)[:-1]].tolist():
            self._note(self._restart, 0, state)
        self._rows = len(history)

    def _meet(self, state: int) -> None:
        if state not in self._met:
            self._met.add(state)
            self._q[state, ~self._source.allowed(state)] = -np.inf

    def _choose(self, state: int, explore: bool, spot: float) -> int:
        self._meet(state)
        row = self._q[state].tolist()
        floor = -1.0 if explore else max(row)
        options = [action for action, value in enumerate(row) if value >= floor]
        return options[int(spot * len(options))]

    def _note(self, state: int, action: int, reached: int, count: int = 1) -> None:
        place = self._places.setdefault((state, action, reached), fresh := len(self._places))
        if place == fresh:
            if place == len(self._links):
                self._links = np.vstack([self._links, self._links])
            self._links[place] = reached, 0, self._heads[state, action]
            self._heads[state, action] = place
        self._links[place, 1] += count
        if not self._counts[state, action]:  # now second to those still untried
            self._q[state, action] -= 1
        self._counts[state, action] += count

    def _plan(self) -> None:
        sweeps = _improve(self._counts, self._heads, self._links, self._q, self._values)
        self._credit -= sweeps * (len(self._places) + self._q.size)
        self._planned[:] = self._counts


@kernel
def _improve(
    counts: np.ndarray, heads: np.ndarray, links: np.ndarray, q: np.ndarray, values: np.ndarray
) -> int:
    """Gauss-Seidel sweeps, forwards and backwards in turn, until they change little."""
    size = len(values)
    for sweep in range(_MOST_SWEEPS):
        change = 0.0
        for step in range(size):
            state = step if sweep % 2 else size - 1 - step
            best = -np.inf
            for action in range(q.shape[1]):
                link, count = heads[state, action], counts[state, action]
                if link >= 0 and q[state, action] > -np.inf:
                    ahead = stay = 0.0
                    while link >= 0:
                        if links[link, 0] == state:
                            stay = links[link, 1]
                        else:
                            ahead += links[link, 1] * values[links[link, 0]]
                        link = links[link, 2]
                    gain = count / np.sqrt(1 + count) if state < size - 1 else 0.0
                    # Solved for its own loop, a pair that stays put needs no slow decay.
                    q[state, action] = (gain + DISCOUNT * ahead) / (count - DISCOUNT * stay)
                best = max(best, q[state, action])
            change = max(change, abs(best - values[state]) / best)
            values[state] = best
        if change < 1e-4:
            return sweep + 1
    return _MOST_SWEEPS
