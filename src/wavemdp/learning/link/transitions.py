"""The transition matrix from counts (equation 7), for each independent component on its own."""

import math
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from wavemdp.core.factors.tables import linked
from wavemdp.core.language.space import Axis, Space
from wavemdp.core.structure import Structure
from wavemdp.core.support import memory
from wavemdp.core.support.dispatch import piece
from wavemdp.core.support.errors import ModelError
from wavemdp.core.support.flat import strides
from wavemdp.graphs.colink import block_circulant
from wavemdp.learning.counts import TransitionCounts, add
from wavemdp.sampling.stages import indices
from wavemdp.sampling.sums import Sums, sum_at, tabulate_sums

_MOST_DENSE = 96  # rows up to which dense products beat the overhead of sparse ones
Matrix: TypeAlias = np.ndarray | sparse.csr_array


@dataclass(frozen=True)
class Component:
    """Axes of the states and of the actions, with their sizes, that move apart from all others."""

    axes: dict[str, int]
    actions: dict[str, int]

    @property
    def size(self) -> int:
        return math.prod(self.axes.values())

    @property
    def choices(self) -> int:
        return math.prod(self.actions.values())


class ComponentCounts(NamedTuple):
    """Counts the transitions of all components, whose (action, state) rows follow each other."""

    states: Sums  # each component's own state
    offsets: np.ndarray  # (joint actions, components): its own action times its size
    firsts: np.ndarray  # where each component's rows begin, and then the end
    counts: TransitionCounts


def split(structure: Structure) -> list[Component]:
    """The components. The transition matrix is the Kronecker product of theirs."""
    states, actions = structure.states, structure.actions
    scopes = [_variables(space, axis) for space in (states, actions) for axis in space.axes]
    if structure.known:
        scopes += [(*block.names, *block.parents) for block in structure.blocks if block.names]
        scopes += [test.axes for test in structure.allowed]
    else:
        scopes.append((*states.names, *actions.names))

    def axes_in(space: Space, names: set[str]) -> dict[str, int]:
        return {a.name: len(a.members) for a in space.axes if _variables(space, a)[0] in names}

    groups = linked(dict(enumerate(scopes)))
    names = [{name for place in group for name in scopes[place]} for group in groups]
    components = [Component(axes_in(states, each), axes_in(actions, each)) for each in names]
    return [each for each in components if each.axes]


def _variables(space: Space, axis: Axis) -> tuple[str, ...]:
    return space.names[axis.positions.start : axis.positions.stop]


class Transitions:
    """Counts the moves of every component, and turns them into matrices.

    With `per_action`, a matrix has a diagonal block for each of its component's actions. Otherwise
    it is their mean. A row with no samples stays where it is. `form` is "counts", or says what
    replaces the matrix of a buffer: its "circulant" estimate, or the saturated one of "pascal".
    """

    def __init__(self, structure: Structure, per_action: bool, form: str = "counts") -> None:
        space, self.components = structure.states, split(structure)
        self._per_action, self._form = per_action, form
        self._interiors = [
            range(0) if form == "counts" else _interior(structure, component)
            for component in self.components
        ]
        if form != "counts" and not any(self._interiors):
            raise ModelError(
                f"transitions={form!r} needs a structure with a buffer: a variable that moves on "
                "its own, by the same few steps from every level but those at its ends."
            )
        rows = [component.choices * component.size for component in self.components]
        memory.require(200 * sum(rows), f"Estimating {sum(rows):,} rows of transitions")
        weights = {name: np.zeros(len(rows), np.int64) for name in space.shape}
        chosen = structure.actions.ranks(structure.actions.multi_indices())
        offsets = np.zeros((structure.actions.size, len(rows)), np.int64)
        self.shares = []  # for each row of a matrix, what its component adds to the flat state
        for column, component in enumerate(self.components):
            share, own = np.zeros(component.size, np.int64), np.arange(component.size)
            for name, stride in strides(component.axes).items():
                weights[name][column] = stride
                share += own // stride % component.axes[name] * strides(space.shape)[name]
            for name, stride in strides(component.actions).items():
                offsets[:, column] += chosen[name] * stride * component.size
            self.shares.append(np.tile(share, component.choices if per_action else 1))
        self.offsets = indices(offsets * per_action)  # of a joint action's rows in each matrix
        counts = TransitionCounts(sum(rows), max(component.size for component in self.components))
        sums = tabulate_sums(space, weights)
        self.counter = ComponentCounts(sums, indices(offsets), np.cumsum([0, *rows]), counts)

    def reserve(self, samples: int) -> ComponentCounts:
        """The counter, with room for that many more samples."""
        counts = self.counter.counts.with_room(samples * len(self.components))
        self.counter = self.counter._replace(counts=counts)
        return self.counter

    def matrices(self) -> list[Matrix]:
        """Each component's estimate, as an array or, when large, a sparse one."""
        (rows, columns, counts), firsts = self.counter.counts.entries(), self.counter.firsts
        cuts, found = rows.searchsorted(firsts), []
        for place, component in enumerate(self.components):
            own = slice(cuts[place], cuts[place + 1])
            moves = rows[own] - firsts[place], columns[own], counts[own]
            if interior := self._interiors[place]:
                moves = self._repeated(component, interior, *moves)
            found.append(self._matrix(component, *moves))
        return found

    def _repeated(
        self,
        component: Component,
        interior: range,
        rows: np.ndarray,
        columns: np.ndarray,
        counts: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The counts of a buffer if every level behaved like those of its interior."""
        memory.require(
            32 * component.choices * component.size**2, f"A buffer of {component.size:,} levels"
        )
        if self._form == "pascal":
            full = np.eye(component.size) + np.roll(np.eye(component.size), 1, axis=1)
        else:
            blocks = np.zeros((component.choices, component.size, component.size))
            blocks.reshape(-1, component.size)[rows, columns] = counts
            full = np.vstack([block_circulant(block, 1, interior) for block in blocks])
        rows, columns = full.nonzero()
        return rows, columns, full[rows, columns]

    def _matrix(
        self, component: Component, rows: np.ndarray, columns: np.ndarray, counts: np.ndarray
    ) -> Matrix:
        """P(s' | s, a) = n(s, a, s') / n(s, a) or, averaged, its mean over the actions seen."""
        chances = counts / np.bincount(rows, counts)[rows]
        if self._per_action:
            size, columns = (
                component.choices * component.size,
                columns + rows - rows % component.size,
            )
        else:
            size, rows = component.size, rows % component.size
        totals = np.bincount(rows, chances, size)
        unseen = np.flatnonzero(totals == 0)
        chances = np.concatenate([chances / totals[rows], np.ones(len(unseen))])
        rows, columns = np.concatenate([rows, unseen]), np.concatenate([columns, unseen])
        if size > _MOST_DENSE:
            return sparse.csr_array((chances, (rows, columns)), (size, size))
        return np.bincount(rows * size + columns, chances, size**2).reshape(size, size)


def _interior(structure: Structure, component: Component) -> range:
    """The representative states of a buffer: the levels from which no step reaches past an end."""
    name, *others = component.axes
    if others or not structure.known or name not in structure.states.variables:
        return range(0)
    levels, reached = structure.moves(name).nonzero()
    steps = np.unique(reached - levels)
    reach = int(abs(steps).max())
    interior = range(reach, component.size - reach)
    alike = (np.bincount(levels, minlength=component.size)[interior] == len(steps)).all()
    return interior if reach and alike else range(0)


@piece
def count(counter: ComponentCounts, state: int, action: int, reached: int) -> None:
    """Count one transition in every component."""
    for component in range(counter.offsets.shape[1]):
        own = (
            sum_at(counter.states, state, component) + counter.offsets[np.uint64(action), component]
        )
        row = counter.firsts[component] + np.int64(own)
        column = np.int64(sum_at(counter.states, reached, component))
        add(counter.counts, row * counter.counts.columns + column, 1.0)
