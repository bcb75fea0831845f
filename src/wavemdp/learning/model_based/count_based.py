"""Count-based exploration, for a space with no parts, where every pair must be tried on its own.

The explorer maximises the discounted sum of the novelty 1 / sqrt(1 + n(s, a)), on the observed
transition frequencies (the bonus of Strehl and Littman 2008, without the rewards).
"""

import numpy as np

from wavemdp.core.arrays import Dense
from wavemdp.core.log import Log
from wavemdp.core.policies.policy import Policy
from wavemdp.core.source import Indices, Source
from wavemdp.core.support.compiling import kernel
from wavemdp.learning.counts import TransitionCounts

DISCOUNT = 0.99  # of novelty: a rare state is worth a walk of about 100 steps
EPSILON = 0.05  # the share of random actions, which find what a wrong fit hides
_UNTRIED = 1 / (1 - DISCOUNT)  # the value of an untried pair: novelty 1 for ever
_STALE_VISITS = 3  # plan again after this many visits to pairs whose count has since doubled
_MOST_SWEEPS, _SETTLED = 40, 1e-4  # a plan need not converge, since the next one goes on from it
# Planning is rationed by the entries that it touches, to about 10 microseconds a sample.
_WORK_PER_STEP = 5_000
_LONG_STRETCH = 1000  # steps with no stale plan, after which one plan serves for a whole stretch


class CountBasedExplorer:
    """Plans on a table of counts that grows with each step.

    One extra state, numbered last, stands for the end of an episode. Its action 0 leads to the
    states in which episodes have begun.
    """

    def __init__(self, source: Source, rng: np.random.Generator) -> None:
        self._source, self._rng = source, rng
        self._end, actions = source.structure.states.size, source.structure.actions.size
        self._visits = np.zeros((self._end + 1, actions))
        self._visits_at_plan = self._visits.copy()
        self._counts = TransitionCounts(self._visits.size, self._end + 1)
        self._pending: list[int] = []  # state, action and next state of what `_counts` lacks
        self._q = np.full(self._visits.shape, _UNTRIED)  # minus infinity where banned
        self._q[self._end, 1:] = -np.inf
        self._values = np.full(self._end + 1, _UNTRIED)
        self._masked: set[int] = set()  # the states whose action mask is in `_q`
        self._samples, self._work_left, self._steady = 0, 0, False

    def collect(self, steps: int, history: Log) -> Log:
        """Take more steps, given all the transitions so far."""
        source, structure = self._source, self._source.structure
        self._catch_up(history)
        self._work_left += 100 * _WORK_PER_STEP  # a stretch may begin with a few quick plans
        self._plan()
        if not self._steady:
            return self._explore(steps)
        policy = Policy(Dense(structure.states, self._q[:-1].argmax(axis=1)), structure.actions)
        log = source.collect(steps, policy, EPSILON)
        pairs = structure.states.index(log.states) * structure.actions.size + log.choices
        visits = np.bincount(pairs, minlength=self._visits.size)
        # A pair that takes far more visits than it ever had shows that the plan got stuck there.
        self._steady = bool((visits <= 4 * self._visits.reshape(-1) + 10).all())
        return log

    def _explore(self, steps: int) -> Log:
        """Step by step, planning again when counts have doubled or the samples grew by a tenth."""
        source, taken, stale, since_plan = self._source, [], 0, 0
        number, self._steady = source.state_number, steps > _LONG_STRETCH
        draws = iter(self._rng.random((steps, 2)).tolist())
        for step in source.play(steps, lambda state: self._choose(state, *next(draws))):
            taken.append(step)
            reached = self._end if step.terminated else number(step.reached)
            stale += self._note(number(step.state), source.action_number(step.action), reached)
            if step.terminated:
                self._note(self._end, 0, number(source.state))
            self._samples += 1
            self._work_left += _WORK_PER_STEP
            since_plan += 1
            if self._work_left > 0 and (stale >= _STALE_VISITS or 10 * since_plan > self._samples):
                self._steady &= stale < _STALE_VISITS
                stale = since_plan = 0
                self._plan()
        return source.logged(taken)

    def _choose(self, indices: Indices, explore: float, spot: float) -> Indices:
        """A best action or, with probability EPSILON, any allowed one. Two uniform draws decide."""
        source = self._source
        state = source.state_number(indices)
        if state in source.masks and state not in self._masked:
            self._masked.add(state)
            self._q[state, source.banned[state]] = -np.inf
        values = self._q[state].tolist()
        floor = -1.0 if explore < EPSILON else max(values)
        options = [action for action, value in enumerate(values) if value >= floor]
        return source.joint_actions[options[int(spot * len(options))]]

    def _note(self, state: int, action: int, reached: int) -> bool:
        """Count a transition. Returns whether its pair's count has doubled since the last plan."""
        self._pending += state, action, reached
        self._visits[state, action] = visits = self._visits.item(state, action) + 1
        if visits == 1:  # until the next plan, it ranks below the untried pairs
            self._q[state, action] -= 1
        return visits > 2 * self._visits_at_plan.item(state, action)

    def _catch_up(self, history: Log) -> None:
        """Count the rows that were collected some other way."""
        log, index = history[self._samples :], self._source.structure.states.index
        states = index(log.states)
        begun = states[np.append(not self._samples, log.terminated)[:-1]]
        reached = np.r_[np.where(log.terminated, self._end, index(log.next_states)), begun]
        pairs = np.r_[states, np.full(len(begun), self._end)] * self._visits.shape[1]
        pairs[: len(log)] += log.choices
        np.add.at(self._visits.reshape(-1), pairs, 1)
        self._counts, self._samples = self._counts.with_added(pairs, reached), len(history)
        if self._source.banned.size:
            self._q[:-1][self._source.banned] = -np.inf

    def _plan(self) -> None:
        states, actions, reached = np.array(self._pending, np.int64).reshape(-1, 3).T
        self._counts = self._counts.with_added(states * self._visits.shape[1] + actions, reached)
        self._pending.clear()
        pairs, reached, counts = self._counts.entries()
        starts = np.bincount(pairs + 1, minlength=self._visits.size + 1).cumsum()
        sweeps = _sweep(self._visits, starts, reached, counts, self._q, self._values)
        self._work_left -= sweeps * (len(pairs) + self._q.size)
        self._visits_at_plan[:] = self._visits


@kernel
def _sweep(
    visits: np.ndarray,
    starts: np.ndarray,
    reached: np.ndarray,
    counts: np.ndarray,
    q: np.ndarray,
    values: np.ndarray,
) -> int:
    """Gauss-Seidel value iteration, forwards and backwards in turn. Returns the sweeps taken.

    With n = visits[s, a] and c(t) the count of its transitions to t, each tried pair gets

        q[s, a] = (n / sqrt(1 + n) + DISCOUNT * sum of c(t) values[t] over t != s)
                  / (n - DISCOUNT * c(s)),

    which solves for its own self-loop, and values[s] = max of q[s]. `visits` and `q` have shape
    (states, actions). `starts`, `reached` and `counts` hold c as a CSR matrix with a row per pair.
    """
    size, actions = q.shape
    for sweep in range(_MOST_SWEEPS):
        change = 0.0
        for step in range(size):
            state = step if sweep % 2 else size - 1 - step
            best = -np.inf
            for action in range(actions):
                pair, n = state * actions + action, visits[state, action]
                if n and q[state, action] > -np.inf:
                    ahead = stay = 0.0
                    for entry in range(starts[pair], starts[pair + 1]):
                        if reached[entry] == state:
                            stay = counts[entry]
                        else:
                            ahead += counts[entry] * values[reached[entry]]
                    novelty = n / np.sqrt(1 + n) if state < size - 1 else 0.0
                    q[state, action] = (novelty + DISCOUNT * ahead) / (n - DISCOUNT * stay)
                best = max(best, q[state, action])
            change = max(change, abs(best - values[state]) / best)
            values[state] = best
        if change < _SETTLED:
            return sweep + 1
    return _MOST_SWEEPS
