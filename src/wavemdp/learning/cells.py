"""Where a Q-table keeps each state-action pair.

A *cell* is one stored Q-value. A pair has a cell of its own or, under aggregation, shares one with
the other pairs of its group.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from wavemdp.core.arrays import Dense, StateArray
from wavemdp.core.language.space import Space
from wavemdp.core.source import check_listable
from wavemdp.core.structure import Structure
from wavemdp.core.support import memory
from wavemdp.core.support.dispatch import generic, version
from wavemdp.core.support.errors import ModelError, count, number
from wavemdp.core.support.flat import strides
from wavemdp.core.support.storage import saved
from wavemdp.sampling.stages import indices
from wavemdp.sampling.sums import Sums, sum_at, tabulate_sums

MOST_CELLS = (1 << 32) - 1  # also the most states, since kernels number both in 32 bits


class Separate(NamedTuple):
    """A cell for every pair, in C order."""

    size: int
    actions: int


class Grouped(NamedTuple):
    """One cell for each aggregated group, and one per pair in each of the other groups.

    A pair at place p of group g has the cell min(firsts[g] + p, firsts[g + 1] - 1).
    """

    size: int
    sums: Sums  # two columns per action: the pair's group, and its place in that group
    firsts: np.ndarray  # where each group's cells begin, and then the end


Cells = Separate | Grouped


@generic
def cell(cells: Cells, state: int, action: int) -> Any:
    """The cell of a pair."""


@version(cell)
def _own_cell(cells: Separate, state: int, action: int) -> np.uint64:
    return np.uint64(state * cells.actions + action)


@version(cell)
def _group_cell(cells: Grouped, state: int, action: int) -> np.uint64:
    group = sum_at(cells.sums, state, 2 * action)
    first, end = np.uint64(cells.firsts[group]), cells.firsts[group + np.uint64(1)]
    return min(first + sum_at(cells.sums, state, 2 * action + 1), end - np.uint64(1))


def check_tabular(structure: Structure) -> None:
    """Refuse states or joint actions that are too many to number."""
    check_listable(structure.actions)
    if (size := structure.states.size) > MOST_CELLS:
        raise ModelError(
            f"{count(size)} states are too many for a tabular method; the limit "
            f'is {MOST_CELLS:,}. Use method="auto".'
        )


def assign_cells(structure: Structure, aggregation: float, rng: np.random.Generator) -> Cells:
    """The cells when a fraction of the groups is aggregated, the largest groups first.

    A group (section III-A of Bozkus and Mitra) is a joint action together with the values of the
    variables that the cost depends on under that action.
    """
    states, actions = structure.states, structure.actions.size
    check_tabular(structure)
    if not number("aggregation", aggregation, 0, 1):
        return Separate(states.size * actions, actions)
    if not structure.known:
        raise ModelError("aggregation needs to know what the cost depends on: give structure=.")
    weights = {name: np.zeros(2 * actions, np.int64) for name in states.shape}
    counts = []
    for action, read in enumerate(_cost_axes(structure)):
        inner = {name: size for name, size in states.shape.items() if name not in read}
        for column, sizes in enumerate([read, inner], start=2 * action):
            for name, stride in strides(sizes).items():
                weights[name][column] = stride
        counts.append(math.prod(read.values()))
    memory.require(
        32 * sum(counts) + 32 * actions * (max(states.shape.values()) + math.isqrt(states.size)),
        f"An index of {sum(counts):,} groups",
    )
    lengths = np.repeat([states.size // each for each in counts], counts)
    order = np.lexsort([rng.random(len(lengths)), -lengths])
    lengths[order[: round(aggregation * len(lengths))]] = 1
    if lengths.sum() > MOST_CELLS:
        raise ModelError(f"{lengths.sum():,} cells are too many; the limit is {MOST_CELLS:,}.")
    sums = tabulate_sums(states, weights)
    sums.high[:, ::2] += indices(np.cumsum([0, *counts[:-1]]))
    return Grouped(int(lengths.sum()), sums, indices(np.r_[0, lengths.cumsum()]))


def _cost_axes(structure: Structure) -> list[dict[str, int]]:
    """For each joint action, the sizes of the axes that the cost depends on."""
    states, actions = structure.states, structure.actions
    chosen = actions.named(actions.multi_indices())
    axes = {states.names[place]: axis.name for axis in states.axes for place in axis.positions}
    matters = {name: np.zeros(actions.size, np.bool_) for name in states.shape}
    for variable, mask in structure.cost_masks:
        matters[axes[variable]] |= mask.at(chosen)
    return [
        {name: size for name, size in states.shape.items() if matters[name][action]}
        for action in range(actions.size)
    ]


def cells_of(cells: Cells, states: np.ndarray) -> np.ndarray:
    """The (states, actions) cells of some flat states."""
    if isinstance(cells, Separate):
        return states[:, None] * cells.actions + np.arange(cells.actions)
    high, low = np.divmod(states, len(cells.sums.low))
    sums = cells.sums.high[high] + cells.sums.low[low]
    groups, places = sums[:, ::2], sums[:, 1::2].astype(np.int64)
    return np.minimum(cells.firsts[groups] + places, cells.firsts[groups + 1] - 1)


def groups_of(cells: Cells, structure: Structure, rng: np.random.Generator) -> np.ndarray:
    """The group of every cell. Without a structure, all are in one."""
    if isinstance(cells, Grouped):
        return indices(np.arange(len(cells.firsts) - 1).repeat(np.diff(cells.firsts)))
    if not structure.known:
        return np.zeros(cells.size, np.uint32)
    everything = np.arange(structure.states.size)
    return indices(cells_of(assign_cells(structure, 1, rng), everything).reshape(-1))


def q_array(space: Space, cells: Cells, values: np.ndarray, banned: np.ndarray) -> StateArray:
    """A copy of a table as a (states, actions) array that is infinite where an action is banned."""
    if isinstance(cells, Grouped):
        return Aggregated(space, *cells.sums, cells.firsts, values.copy(), banned.copy())
    table = values.reshape(space.size, -1)
    return Dense(space, np.where(banned, np.inf, table) if banned.size else table.copy())


@saved("aggregated")
@dataclass(frozen=True, eq=False, repr=False)
class Aggregated(StateArray):
    """A Q-table that holds only its cells."""

    space: Space
    high: np.ndarray
    low: np.ndarray
    firsts: np.ndarray
    values: np.ndarray
    banned: np.ndarray  # (states, actions), or empty

    def verify(self) -> None:
        """Check that every pair of a loaded table has a cell."""
        numbers = self.high, self.low, self.firsts
        pairs = self.space.size, self.high.shape[1] // 2
        last_group = (self.high.max(axis=0) + self.low.max(axis=0))[::2].max()
        if (
            any(each.dtype.kind not in "iu" or each.min() < 0 for each in numbers)
            or (self.firsts[1:] <= self.firsts[:-1]).any()
            or len(self.high) * len(self.low) != self.space.size
            or len(self.firsts) != last_group + 2
            or self.firsts[-1] != len(self.values)
            or (self.banned.size and self.banned.shape != pairs)
        ):
            raise ModelError("The cells of an aggregated table do not fit its states.")

    @property
    def states(self) -> Space:
        return self.space

    def at(self, multi_indices: np.ndarray, time: int = 0) -> np.ndarray:
        flat = self.space.index(multi_indices)
        cells = Grouped(len(self.values), Sums(self.high, self.low), self.firsts)
        rows = self.values[cells_of(cells, flat)]
        return np.where(self.banned[flat], np.inf, rows) if self.banned.size else rows


@saved("read off q")
@dataclass(frozen=True, eq=False, repr=False)
class DerivedFromQ(StateArray):
    """An array that is worked out from a `table` of Q-values, which are costs.

    `what` is "choices" for the greedy actions, "values" for the least Q-value of each state, or "q"
    for the table itself. The last two are multiplied by `sign`.
    """

    table: StateArray
    what: str
    sign: float = 1.0

    @property
    def states(self) -> Space:
        return self.table.states

    def at(self, multi_indices: np.ndarray, time: int = 0) -> np.ndarray:
        rows = self.table.at(multi_indices)
        if self.what == "choices":
            return rows.argmin(axis=1)
        return self.sign * (rows if self.what == "q" else rows.min(axis=1))
