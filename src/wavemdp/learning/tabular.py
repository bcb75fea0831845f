"""What all tabular learners share: feeding a Q-function from a source, and making its result."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from wavemdp.core.arrays import StateArray
from wavemdp.core.policies.policy import Policy
from wavemdp.core.results import Learned
from wavemdp.core.source import Source
from wavemdp.core.support import memory, progress
from wavemdp.core.support.errors import choose, number, whole
from wavemdp.learning.cells import Cells, DerivedFromQ, cells_of, q_array
from wavemdp.learning.q_tables import READS_PER_CALL, EpsilonGreedy, QTable, Settings
from wavemdp.sampling.stages import new_registers

_AVERAGE_DECAY = 0.1  # of the rescaled step where there is no discount: as at discount 0.9


class Trainer:
    """Feeds a Q-function from any source, until a budget is spent or every cell has its visits."""

    def __init__(
        self,
        source: Source,
        discount: float,
        rng: np.random.Generator,
        epsilon: float,
        step_size: str | float,
        average: bool = False,
    ) -> None:
        decay = _AVERAGE_DECAY if average else 1 - discount
        schedules = {"rescaled": (1.0, decay), "harmonic": (0.5, 1.0)}
        schedule = (
            choose("step_size", step_size, schedules)
            if isinstance(step_size, str)
            else (number("step_size", step_size, 0, 1), 0.0)
        )
        epsilon, actions = number("epsilon", epsilon, 0, 1), source.structure.actions.size
        self.source, self.finished = source, False
        self.settings = Settings(discount, epsilon, *schedule, actions, source.banned)
        self._registers, self._quota = new_registers(1, rng), no_quota()
        self._counted: Sequence[QTable] = ()

    def stop_at(self, min_visits: int | None, tables: Sequence[QTable]) -> None:
        """Finish when each cell of an allowed pair has had its visits, summed over `tables`."""
        if min_visits is not None:
            self._quota[0], self._counted = whole("min_visits", min_visits), tables
            self._count_short()

    def advance(self, q: tuple, until: int, total: int) -> None:
        """Learn until the source has handed out `until` samples, of a `total` to come."""
        source, most = self.source, max(READS_PER_CALL // max(self.settings.actions, 8), 1)
        learner = EpsilonGreedy(q, self.settings, self._quota, self._registers)
        while not self.finished and (steps := min(until - source.samples, most)):
            masks = len(source.masks)
            source.drive(learner, steps)
            if self._counted and len(source.masks) > masks:  # banned pairs need no visits
                self._count_short()
            self.finished = bool(self._counted) and not self._quota[1]
            progress.report("Learning", source.samples, total)

    def curve(
        self,
        method: str,
        q: tuple,
        cells: int,
        budgets: Sequence[int],
        read: Callable[[], StateArray],
    ) -> Iterator[Learned]:
        """A result at each budget, from the array of costs-to-go that `read` gives."""
        for budget in budgets:
            self.advance(q, budget, budgets[-1])
            yield self.result(method, read(), cells, held_bytes(q))

    def array(self, cells: Cells, values: np.ndarray) -> StateArray:
        """A copy of the values of some cells, as a (states, actions) array."""
        return q_array(self.source.structure.states, cells, values, self.settings.banned)

    def result(self, method: str, q: StateArray, cells: int, held: int, **more: object) -> Learned:
        """The result for some costs-to-go, given their number of cells and the bytes in use."""
        details = {"table_cells": cells, "table_bytes": held + self.settings.banned.nbytes}
        notes: tuple[str, ...] = ()
        if self._counted:
            details["min_visits_reached"] = self.finished
            if not self.finished:
                note = "The samples ran out with fewer than {:,.0f} visits in {:,.0f} of the cells."
                notes = (note.format(*self._quota),)
        return learned(self.source, q, self.settings.discount, method, notes, **details, **more)

    def _count_short(self) -> None:
        cells, banned = self._counted[0].cells, self.settings.banned
        short = sum(table.visits for table in self._counted) < self._quota[0]
        if banned.size:
            used = cells_of(cells, np.arange(len(banned)))[~banned]
            short &= np.bincount(used, minlength=cells.size) > 0
        self._quota[1] = np.count_nonzero(short)


def new_tables(cells: Cells, count: int, spare: int = 4) -> tuple[np.ndarray, list[QTable]]:
    """Empty tables, and their values as the rows of one array.

    They are refused unless `spare` more such rows fit in memory, for results and working copies.
    """
    memory.require(
        8 * cells.size * (2 * count + spare),
        f"Learning {count} Q-table{'s' * (count > 1)} of {cells.size:,} cells",
        'Use aggregation=1 or method="auto".',
    )
    values = np.zeros((count, cells.size))
    return values, [QTable(row, np.zeros(cells.size), cells) for row in values]


def no_quota() -> np.ndarray:
    """The `EpsilonGreedy.quota` of a learner that never stops by itself."""
    return np.array([-1.0, 0.0])


def held_bytes(*things: object) -> int:
    """The size of the distinct arrays in some nested tuples and lists."""

    def arrays(thing: object) -> Iterator[np.ndarray]:
        if isinstance(thing, np.ndarray):
            yield thing
        elif isinstance(thing, tuple | list):
            for each in thing:
                yield from arrays(each)

    return sum({id(array): array.nbytes for array in arrays(things)}.values())


def learned(
    source: Source,
    q: StateArray,
    discount: float,
    method: str,
    notes: tuple[str, ...] = (),
    **details: object,
) -> Learned:
    """The result whose policy is greedy for a (states, actions) array of costs-to-go."""
    structure = source.structure
    return Learned(
        method=method,
        samples=source.samples,
        discount=discount,
        policy=Policy(DerivedFromQ(q, "choices"), structure.actions, not structure.known),
        values=reported(source, q, "values"),
        q=reported(source, q),
        details=details,
        notes=notes,
    )


def reported(source: Source, q: StateArray, what: str = "q") -> StateArray:
    """Costs-to-go in the source's own sign, which may be that of rewards."""
    return DerivedFromQ(q, what, -1.0 if source.rewards else 1.0)
