"""The one loop of all tabular learners, on a simulator, an environment, a log or a virtual chain.

A learner is a NamedTuple of arrays with a version of `value` and of `update`.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numba
import numpy as np

from wavemdp.core.arrays import StateArray
from wavemdp.core.policies.policy import Policy
from wavemdp.core.results import Learned
from wavemdp.core.source import LiveSource, Source
from wavemdp.core.support import memory, progress
from wavemdp.core.support.compiling import kernel
from wavemdp.core.support.dispatch import generic, piece, version
from wavemdp.core.support.errors import choose, number, whole
from wavemdp.learning.cells import Cells, ReadOff, cell, cells_of, q_table
from wavemdp.sampling.aliases import below, fraction
from wavemdp.sampling.sampler import take_step
from wavemdp.sampling.simulator import CHUNK
from wavemdp.sampling.source import ModelSource
from wavemdp.sampling.stages import bits, new_registers

_INTERACTIONS = 4096  # steps of an environment between progress reports


class Rules(NamedTuple):
    """The step size at the n-th visit of a pair is `first / (1 + decay * (n - 1))`."""

    discount: float
    epsilon: float
    first: float
    decay: float
    actions: int
    banned: np.ndarray  # (states, actions); empty if nothing can be


class Table(NamedTuple):
    """A Q-table, learned by equation 2 of Bozkus and Mitra."""

    values: np.ndarray
    visits: np.ndarray
    cells: Cells


@generic
def value(learner: Any, state: int, action: int) -> Any:
    """The learner's cost-to-go of a pair, by which it chooses its actions."""


@generic
def update(learner: Any, rules: Rules, sample: Any, registers: np.ndarray) -> Any:
    """Learn from `(state, action, cost, reached, ended)`. Returns the visits of the pair's cell."""


@piece
def allows(rules: Rules, state: int, action: int) -> bool:
    return not (len(rules.banned) and rules.banned[np.uint64(state), np.uint64(action)])


@piece
def least(learner: Any, rules: Rules, state: int, best: int, lowest: float) -> tuple[int, float]:
    """The first allowed action of least value and that value, unless the given pair is as good."""
    action = 0
    while action < rules.actions:  # a `for` would be vectorised, which short rows pay dearly for
        found = value(learner, state, action) if allows(rules, state, action) else np.inf
        best, lowest = (action if found < lowest else best), min(lowest, found)
        action += 1
    return best, lowest


@piece
def blend(table: Table, rules: Rules, place: int, target: float) -> float:
    """Move a cell towards a target. Returns its visits."""
    visits = table.visits[place]
    table.values[place] += rules.first / (1 + rules.decay * visits) * (target - table.values[place])
    table.visits[place] = visits + 1
    return visits + 1


@version(value)
def _value(table: Table, state: int, action: int) -> float:
    return table.values[cell(table.cells, state, action)]


@version(update)
def _update(table: Table, rules: Rules, sample: Any, registers: np.ndarray) -> float:
    state, action, cost, reached, ended = sample
    ahead = 0.0 if ended else least(table, rules, reached, 0, np.inf)[1]
    return blend(table, rules, cell(table.cells, state, action), cost + rules.discount * ahead)


@piece
def _choose(learner: Any, rules: Rules, state: int, registers: np.ndarray) -> int:
    """An epsilon-greedy action. The action drawn for exploring also wins ties."""
    random = bits(registers)
    action = np.int64(below(rules.actions, random))
    while not allows(rules, state, action):
        action = np.int64(below(rules.actions, bits(registers)))
    bar = value(learner, state, action) + (-np.inf if fraction(random) < rules.epsilon else 0.0)
    return least(learner, rules, state, action, bar)[0]


@piece
def _finishes(quota: np.ndarray, visits: float) -> bool:
    """Whether a visit was the last one wanted. `quota` is the visits wanted and the cells short."""
    if visits != quota[0]:
        return False
    quota[1] -= 1
    return quota[1] == 0


@kernel
def run(
    steps: int,
    learner: Any,
    rules: Rules,
    quota: np.ndarray,
    world: Any,
    registers: np.ndarray,
    state: int,
) -> tuple[int, int]:
    """Learn in a compiled world. Returns the steps taken and the state they ended in."""
    for step in range(steps):
        action = _choose(learner, rules, state, registers)
        cost, reached, ended, following = take_step(world, registers, action)
        visits = update(learner, rules, (state, action, cost, reached, ended), registers)
        state = following
        if _finishes(quota, visits):
            return step + 1, state
    return steps, state


@kernel
def _replay(learner: Any, rules: Rules, quota: np.ndarray, registers: np.ndarray, rows: Any) -> int:
    states, actions, costs, reached, ended = rows
    for row in range(len(states)):
        sample = states[row], actions[row], costs[row], reached[row], ended[row]
        if _finishes(quota, update(learner, rules, sample, registers)):
            return row + 1
    return len(states)


@kernel
def _respond(
    learner: Any, rules: Rules, quota: np.ndarray, registers: np.ndarray, sample: Any, state: int
) -> int:
    """Learn from a sample, if it has a state, and choose the next action; -1 when finished."""
    if sample[0] >= 0 and _finishes(quota, update(learner, rules, sample, registers)):
        return -1
    return _choose(learner, rules, state, registers)


def new_tables(cells: Cells, count: int, spare: int = 4) -> tuple[np.ndarray, list[Table]]:
    """Empty tables and the array of all their values, with room for `spare` more such rows."""
    memory.require(
        8 * cells.size * (2 * count + spare),
        f"Learning {count} Q-table{'s' * (count > 1)} of {cells.size:,} cells",
        'Use aggregation=1 or method="auto".',
    )
    values = np.zeros((count, cells.size))
    return values, [Table(row, np.zeros(cells.size), cells) for row in values]


def held_bytes(*things: Any) -> int:
    """The size of the distinct arrays in some nested tuples and lists."""

    def arrays(thing: Any) -> Iterator[np.ndarray]:
        if isinstance(thing, np.ndarray):
            yield thing
        elif isinstance(thing, tuple | list):
            for each in thing:
                yield from arrays(each)

    return sum({id(array): array.nbytes for array in arrays(things)}.values())


def banned_pairs(source: Source) -> np.ndarray:
    """`Rules.banned` at the start. An environment may show more with each state that it enters."""
    masked = isinstance(source, LiveSource) and not isinstance(source, ModelSource)
    if not (masked or source.structure.allowed):
        return np.zeros((0, 0), np.bool_)
    return ~source.structure.mask()


def learned(
    source: Source,
    table: StateArray,
    discount: float,
    method: str,
    notes: tuple[str, ...] = (),
    **details: Any,
) -> Learned:
    """The result whose policy is greedy for a (states, actions) table of costs-to-go."""
    structure = source.structure
    return Learned(
        method=method,
        samples=source.samples,
        discount=discount,
        policy=Policy(ReadOff(table, "choices"), structure.actions, not structure.known),
        values=reported(source, table, "values"),
        q=reported(source, table),
        details=details,
        notes=notes,
    )


def reported(source: Source, table: StateArray, what: str = "q") -> StateArray:
    """A table of costs in the source's own terms, which may be rewards."""
    return ReadOff(table, what, -1.0 if source.rewards else 1.0)


class Trainer:
    """Feeds a learner from any source, until a budget is spent or every cell has its visits."""

    def __init__(
        self,
        source: Source,
        discount: float,
        rng: np.random.Generator,
        epsilon: float,
        step_size: str | float,
    ) -> None:
        schedules = {"rescaled": (1.0, 1 - discount), "harmonic": (0.5, 1.0)}
        schedule = (
            choose("step_size", step_size, schedules)
            if isinstance(step_size, str)
            else (number("step_size", step_size, 0, 1), 0.0)
        )
        epsilon, actions = number("epsilon", epsilon, 0, 1), source.structure.actions.size
        self.source, self.finished = source, False
        self.rules = Rules(discount, epsilon, *schedule, actions, banned_pairs(source))
        self._registers, self._quota = new_registers(1, rng), np.array([-1.0, 0.0])
        self._counted: Sequence[Table] = ()
        self._met, self._action = set[int](), -1

    def stop_at(self, min_visits: int | None, tables: Sequence[Table]) -> None:
        """Finish when each cell of an allowed pair has had its visits, summed over `tables`."""
        if min_visits is not None:
            self._quota[0], self._counted = whole("min_visits", min_visits), tables
            self._count_short()

    def advance(self, learner: Any, until: int, total: int) -> None:
        """Learn until the source has handed out `until` samples, of a `total` to come."""
        source, chunk = self.source, max(8 * CHUNK // max(self.rules.actions, 8), 1)
        while not self.finished and (steps := min(until - source.samples, chunk)):
            if isinstance(source, ModelSource):
                source.drive(partial(run, steps, learner, self.rules, self._quota))
            elif isinstance(source, LiveSource):
                self._interact(learner, source, min(steps, _INTERACTIONS))
            else:
                log = source.collect(steps)
                states, reached = log.space.index(log.states), log.space.index(log.next_states)
                rows = states, log.choices, log.costs, reached, log.terminated
                used = _replay(learner, self.rules, self._quota, self._registers, rows)
                source.samples -= steps - used
            self.finished = bool(self._counted) and not self._quota[1]
            progress.report("Learning", source.samples, total)

    def curve(
        self,
        method: str,
        learner: Any,
        cells: int,
        budgets: Sequence[int],
        read: Callable[[], StateArray],
    ) -> Iterator[Learned]:
        """A result at each budget, from the table of costs that `read` gives."""
        for budget in budgets:
            self.advance(learner, budget, budgets[-1])
            yield self.result(method, read(), cells, held_bytes(learner))

    def table(self, cells: Cells, values: np.ndarray) -> StateArray:
        """A copy of the values of some cells, as a (states, actions) array."""
        return q_table(self.source.structure.states, cells, values, self.rules.banned)

    def result(self, method: str, table: StateArray, cells: int, held: int, **more: Any) -> Learned:
        """The result for a table of costs, given its number of cells and the bytes in use."""
        details = {"table_cells": cells, "table_bytes": held + self.rules.banned.nbytes}
        notes: tuple[str, ...] = ()
        if self._counted:
            details["min_visits_reached"] = self.finished
            if not self.finished:
                note = "The samples ran out with fewer than {:,.0f} visits in {:,.0f} of the cells."
                notes = (note.format(*self._quota),)
        return learned(self.source, table, self.rules.discount, method, notes, **details, **more)

    def _count_short(self) -> None:
        cells, banned = self._counted[0].cells, self.rules.banned
        short = sum(table.visits for table in self._counted) < self._quota[0]
        if banned.size:
            used = cells_of(cells, np.arange(len(banned)))[~banned]
            short &= np.bincount(used, minlength=cells.size) > 0
        self._quota[1] = np.count_nonzero(short)

    def _interact(self, learner: Any, source: LiveSource, steps: int) -> None:
        given = learner, self.rules, self._quota, self._registers
        met, step, state, action = self._met, source.step, source.state, self._action
        nothing = -1, 0, 0.0, 0, False
        # The compiled function itself: finding it by the arguments' types would outlast the step.
        dispatcher: Any = _respond
        respond = partial(dispatcher.compile(numba.typeof((*given, nothing, 0)).types), *given)
        if action < 0:
            self._meet(source, state)
            action = respond(nothing, state)
        for _ in range(steps):
            cost, reached, ended = step(action)
            following = source.state
            if reached not in met or following not in met:
                self._meet(source, reached, following)
            action, state = respond((state, action, cost, reached, ended), following), following
            if action < 0:
                break
        self._action = action

    def _meet(self, source: LiveSource, *states: int) -> None:
        """Note the actions that the environment forbids in states that are new."""
        for state in set(states) - self._met:
            self._met.add(state)
            self.rules.banned[state] = ~source.allowed(state)
        if self._counted and len(self._met) == len(self.rules.banned):
            self._count_short()
