"""Estimating the transition matrix from counts (equation 7), one independent part at a time."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from wavemdp.core.factors.tables import linked
from wavemdp.core.structure import Structure
from wavemdp.core.support import memory
from wavemdp.core.support.compiling import kernel
from wavemdp.core.support.dispatch import piece
from wavemdp.core.support.errors import ModelError
from wavemdp.graphs.colink import block_circulant
from wavemdp.sampling.aliases import below
from wavemdp.sampling.stages import indices, strides
from wavemdp.sampling.sums import Sums, sum_at, tabulate_sums

_MOST_DENSE = 96  # rows; larger matrices stay sparse


@dataclass(frozen=True)
class Part:
    """Axes of the state and action variables, with their sizes, that nothing else acts on."""

    axes: dict[str, int]
    actions: dict[str, int]

    @property
    def size(self) -> int:
        return math.prod(self.axes.values())

    @property
    def choices(self) -> int:
        return math.prod(self.actions.values())


class Counts(NamedTuple):
    """A hash table of moves. A key is `(first + action * size + state) * width + next state`."""

    states: Sums  # each part's own state
    offsets: np.ndarray  # (joint actions, parts): its own action times its size
    firsts: np.ndarray  # where each part's rows begin, and then the end
    width: int
    keys: np.ndarray  # -1 where free
    counts: np.ndarray


def split(structure: Structure) -> list[Part]:
    """The parts whose Kronecker product is the transition matrix, averaged over actions or not."""
    states, actions = structure.states, structure.actions
    scopes = [[states.names[place] for place in axis.positions] for axis in states.axes]
    if structure.known:
        scopes += [[*block.names, *block.parents] for block in structure.blocks if block.names]
        scopes += [list(rule.axes) for rule in structure.allowed]
    else:
        scopes.append([*states.names, *actions.names])
    parts = []
    for group in linked({str(place): scope for place, scope in enumerate(scopes)}):
        names = {name for place in group for name in scopes[int(place)]}
        axes = [axis for axis in states.axes if states.names[axis.positions[0]] in names]
        if axes:
            own = {name: size for name, size in actions.shape.items() if name in names}
            parts.append(Part({axis.name: len(axis.rows) for axis in axes}, own))
    return parts


class Transitions:
    """Counts the moves of every part, and turns them into matrices.

    With `per_action`, a matrix has a diagonal block for each of its part's actions. Otherwise it
    is their mean. A row with no samples stays where it is. `form` is "counts", or says what
    replaces the matrix of a buffer: its "circulant" estimate, or the saturated one of "pascal".
    """

    def __init__(self, structure: Structure, per_action: bool, form: str = "counts") -> None:
        space, self.parts = structure.states, split(structure)
        self._per_action, self._form = per_action, form
        self._interiors = [
            range(0) if form == "counts" else _interior(structure, part) for part in self.parts
        ]
        if form != "counts" and not any(self._interiors):
            raise ModelError(
                f"transitions={form!r} needs a structure with a buffer: a variable that moves on "
                "its own, by the same few steps from every level but those at its ends."
            )
        rows = [part.choices * part.size for part in self.parts]
        memory.require(200 * sum(rows), f"Estimating {sum(rows):,} rows of transitions")
        weights = {name: np.zeros(len(rows), np.int64) for name in space.shape}
        chosen = structure.actions.named(structure.actions.multi_indices())
        offsets = np.zeros((structure.actions.size, len(rows)), np.int64)
        self.shares = []  # for each row of a matrix, what its part adds to the flat state
        for column, part in enumerate(self.parts):
            share = np.zeros(part.size, np.int64)
            for name, stride in strides(part.axes).items():
                weights[name][column] = stride
                share += (
                    np.arange(part.size) // stride % part.axes[name] * strides(space.shape)[name]
                )
            for name, stride in strides(part.actions).items():
                offsets[:, column] += chosen[name] * stride * part.size
            self.shares.append(np.tile(share, part.choices if per_action else 1))
        self.offsets = indices(offsets * per_action)  # of a joint action's rows in each matrix
        self.table = Counts(
            tabulate_sums(space, weights),
            indices(offsets),
            np.cumsum([0, *rows]),
            max(part.size for part in self.parts),
            np.empty(0, np.int64),
            np.empty(0),
        )

    def reserve(self, samples: int) -> Counts:
        """The table, with room for that many more samples."""
        old = self.table
        possible = sum(part.choices * part.size**2 for part in self.parts)
        most = min(possible, int(np.count_nonzero(old.counts)) + samples * len(self.parts))
        if len(old.keys) < 2 * most:
            memory.require(48 * most, f"Counting {most:,} distinct transitions")
            self.table = old._replace(keys=np.full(3 * most, -1), counts=np.zeros(3 * most))
            _add_all(self.table, old.keys, old.counts)
        return self.table

    def matrices(self) -> list[Any]:
        """Each part's estimate, as an array or, when large, a sparse one."""
        table = self.table
        slots = np.flatnonzero(table.counts)
        slots = slots[table.keys[slots].argsort()]
        rows, columns = np.divmod(table.keys[slots], table.width)
        cuts, found = rows.searchsorted(table.firsts), []
        for place, part in enumerate(self.parts):
            own = slice(cuts[place], cuts[place + 1])
            moves = rows[own] - table.firsts[place], columns[own], table.counts[slots[own]]
            if interior := self._interiors[place]:
                moves = self._repeated(part, interior, *moves)
            found.append(self._matrix(part, *moves))
        return found

    def _repeated(
        self, part: Part, interior: range, rows: np.ndarray, columns: np.ndarray, counts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The counts of a buffer if every level behaved like those of its interior."""
        memory.require(32 * part.choices * part.size**2, f"A buffer of {part.size:,} levels")
        if self._form == "pascal":
            full = np.eye(part.size) + np.roll(np.eye(part.size), 1, axis=1)
        else:
            blocks = np.zeros((part.choices, part.size, part.size))
            blocks.reshape(-1, part.size)[rows, columns] = counts
            full = np.vstack([block_circulant(block, 1, interior) for block in blocks])
        rows, columns = full.nonzero()
        return rows, columns, full[rows, columns]

    def _matrix(self, part: Part, rows: np.ndarray, columns: np.ndarray, counts: np.ndarray) -> Any:
        chances = counts / np.bincount(rows, counts)[rows]
        if self._per_action:
            size, columns = part.choices * part.size, columns + rows - rows % part.size
        else:
            size, rows = part.size, rows % part.size
        totals = np.bincount(rows, chances, size)
        unseen = np.flatnonzero(totals == 0)
        chances = np.concatenate([chances / totals[rows], np.ones(len(unseen))])
        rows, columns = np.concatenate([rows, unseen]), np.concatenate([columns, unseen])
        if size > _MOST_DENSE:
            return sparse.csr_array((chances, (rows, columns)), (size, size))
        return np.bincount(rows * size + columns, chances, size**2).reshape(size, size)


def _interior(structure: Structure, part: Part) -> range:
    """The representative states of a buffer: the levels that its ends are out of reach of."""
    name, *others = part.axes
    if others or not structure.known or name not in structure.states.variables:
        return range(0)
    levels, reached = structure.moves(name).nonzero()
    steps = np.unique(reached - levels)
    reach = int(abs(steps).max())
    interior = range(reach, part.size - reach)
    alike = (np.bincount(levels, minlength=part.size)[interior] == len(steps)).all()
    return interior if reach and alike else range(0)


@piece
def _add(table: Counts, key: int, count: float) -> None:
    slot = np.uint64(key)  # if every key has a slot of its own, none collide
    if table.firsts[-1] * table.width > len(table.keys):
        slot = below(len(table.keys), slot * np.uint64(0x9E3779B97F4A7C15))
    while table.keys[slot] != key and table.keys[slot] >= 0:
        slot = (slot or np.uint64(len(table.keys))) - np.uint64(1)
    table.keys[slot] = key
    table.counts[slot] += count


@kernel
def _add_all(table: Counts, keys: np.ndarray, counts: np.ndarray) -> None:
    for slot in range(len(keys)):
        if keys[slot] >= 0:
            _add(table, keys[slot], counts[slot])


@piece
def count(table: Counts, state: int, action: int, reached: int) -> None:
    """Count one transition in every part."""
    for part in range(table.offsets.shape[1]):
        own = sum_at(table.states, state, part) + table.offsets[np.uint64(action), part]
        row = table.firsts[part] + np.int64(own)
        _add(table, row * table.width + np.int64(sum_at(table.states, reached, part)), 1.0)
