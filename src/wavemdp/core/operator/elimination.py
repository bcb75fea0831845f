"""Variable elimination (Zhang and Poole 1994) over the blocks of `dynamics`.

With V_0 the values of the next state, step k sums out the variables s'_k of block k:

    V_k(what blocks 1..k read, s'_{k+1}, ...) = sum over s'_k of P_k(s'_k | ...) * V_{k-1}(...)

and an outside event is summed out once all its readers have been. The last V is E[V(s') | s, a].

Many states and actions give the blocks so far the same distributions, and so have equal entries
in V_k. They share one *row*. The elimination is therefore run once on row numbers, not on values:
`row_of` holds the row for each combination of the axes read so far. What comes out is a `Program`
that computes each distinct row once. (The `rows` of a block or a table are another thing: the
number of its distribution for each combination of what it reads.)
"""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from wavemdp.core.factors.blocks import Block
from wavemdp.core.factors.step import Step
from wavemdp.core.factors.tables import Conditionals, Table
from wavemdp.core.factors.tensor import Tensor, combine, distinct_pairs
from wavemdp.core.language.declarations import NEXT, shown
from wavemdp.core.language.network import STOP, Network
from wavemdp.core.operator.dynamics import Dynamics, conditioned, distinct_along
from wavemdp.core.operator.layout import Layout
from wavemdp.core.operator.program import Program, pruned

# Conditioning on an event saves the memory of its axis, but runs every step once for each value.
_WORTH_CONDITIONING = 1 << 27  # bytes; a smaller plan has little to save
_LEAST_SAVING = 2  # the factor by which conditioning must cut the memory


class _Stage(NamedTuple):
    """Summing out one block or one random event."""

    name: str | None  # of the event
    factor: Block | Table
    settled: dict[str, Table]  # events to replace by their parents first; children come first
    combinations: int  # of the axes of `row_of`, at its largest in this stage
    candidates: int  # pairs of an earlier row and a distribution; the rows are those that occur
    rows: int  # at most
    length: int  # of a row: the joint outcomes of the blocks still to come


class Elimination:
    """The order of elimination. It is chosen from sizes alone, so its memory is known first."""

    def __init__(self, network: Network, reduce: bool) -> None:
        self._dynamics = dynamics = network.derived(Dynamics, reduce)
        blocks, events = dynamics.factors()
        self._stages = list(_order(blocks, events))
        if not events or (carried := _peak(self._stages)) < _WORTH_CONDITIONING:
            return
        best = carried / _LEAST_SAVING
        for name, event in events.items():
            if event.conditionals and not any(name in each.parents for each in events.values()):
                others = {other: each for other, each in events.items() if other != name}
                stages = list(_order(conditioned(blocks, name, event), others))
                if (size := _peak(stages)) < best:
                    self._stages, best = stages, size

    def peak_bytes(self, solver: int) -> int:
        """About the most memory in use, if the solver that runs the program holds `solver`."""
        return _peak(self._stages, solver)

    def program(self) -> tuple[Program, np.ndarray]:
        """The steps, and the last one's row for each pair, shaped (actions, stored states)."""
        row_of, steps = Tensor((), np.array(0, np.int32)), list[Step]()
        for name, factor, settled, *_, length in self._stages:
            functions: dict[str, Tensor] = {}
            for event in reversed(settled):
                functions[event] = settled[event].rows.take(functions)
            row_of, given = row_of.take(functions), factor.rows.take(functions)
            if isinstance(factor, Block):
                count = len(factor.conditionals) // factor.cases
                sources, numbers, row_of = distinct_pairs(row_of, given, count)
                width = len(factor.outcomes)
                steps.append(
                    Step(sources, numbers, factor.conditionals, width, length, factor.cases)
                )
            else:
                mixtures, row_of = _mixtures(row_of, str(name), given, factor.distributions)
                steps.append(Step.mixing(mixtures, length))
        rows = row_of.data
        if self._dynamics.events:  # rows were made for values of events that cannot occur
            steps, rows = pruned(steps, rows)
        dynamics = self._dynamics
        pairs = dynamics.network.actions.shape | dynamics.stored_axes
        rows = Tensor(row_of.axes, rows.astype(np.int32, copy=False)).filled(pairs)
        blocks = [stage.factor for stage in self._stages if isinstance(stage.factor, Block)]
        layout = Layout(dynamics.size, _next_states(blocks, dynamics))
        return Program(layout, steps), rows.reshape(-1, dynamics.size)


def _order(blocks: list[Block], events: Mapping[str, Table]) -> Iterator[_Stage]:
    """A greedy order: an event as soon as it can go, or else the block that grows V_k least.

    In the loop, `name` is the next event, or None when a block is next. An event is *settled* if
    it is deterministic given its parents; it takes no step, and only renames axes of `row_of`.
    The sizes that are yielded are upper bounds, for the memory estimate.
    """
    blocks, events = list(blocks), dict(events)
    axes: dict[str, int] = {}  # of `row_of`
    rows, length = 1, math.prod(len(block.outcomes) for block in blocks)
    while True:
        name = next(_unread(blocks, events), None)
        if name is not None and name not in axes:
            del events[name]  # nothing depends on it after all
            continue
        if name is None and not blocks:
            return
        factor: Block | Table
        if name is None:
            factor = min(blocks, key=lambda block: _growth(block, axes))
            blocks.remove(factor)
            length //= len(factor.outcomes)
            candidates = rows * (len(factor.conditionals) // factor.cases)
        else:
            factor = events.pop(name)
        axes |= factor.rows.sizes
        settled = {}
        while done := [n for n in _unread(blocks, events) if events[n].conditionals is None]:
            settled[done[0]] = event = events.pop(done[0])
            if axes.pop(done[0], None):
                axes |= event.rows.sizes
        combinations = math.prod(axes.values())
        if name is not None:
            candidates = combinations // axes.pop(name)
        rows = min(candidates, combinations)
        yield _Stage(name, factor, settled, combinations, candidates, rows, length)


def _unread(blocks: list[Block], events: Mapping[str, Table]) -> Iterator[str]:
    """The events that no block or event still to come reads."""
    if events:
        read = {name for block in blocks for name in block.rows.axes}
        read.update(name for event in events.values() for name in event.parents)
        yield from (name for name in events if name not in read)


def _growth(block: Block, axes: Mapping[str, int]) -> tuple[float, float]:
    """The factor by which this block would grow V_k. Among equals, the denser block goes first."""
    if not block.rows.axes and len(block.outcomes) == 1:
        return 0, 0  # a mere weight, which costs least while there is one row
    new = math.prod(size for name, size in block.rows.sizes.items() if name not in axes)
    return new / len(block.outcomes), -len(block.conditionals.outcomes) / len(block.conditionals)


def _peak(stages: list[_Stage], solver: int = 0) -> int:
    """The bytes of the steps, plus the larger of what making them and running them take."""
    held = making = 0
    sizes = [math.prod(len(s.factor.outcomes) for s in stages if isinstance(s.factor, Block))]
    for _, factor, _, combinations, candidates, rows, length in stages:
        entries = rows * int(factor.distributions.counts.max()) if isinstance(factor, Table) else 0
        held += 8 * rows + 12 * entries  # two indices for a row; an index and a number for an entry
        # `compact` finds the rows by marking each candidate, or by sorting where that is less.
        # The keys and ranks take 24 bytes a combination, marks 5 a candidate, and a sort 40.
        numbering = 24 * combinations + min(5 * candidates, 40 * combinations)
        making = max(making, numbering + 48 * entries)  # entries are picked by 64-bit indices
        sizes.append(rows * length)
    # The layout, and the two buffers in which steps pass their rows.
    running = 12 * sizes[0] + 8 * (max(sizes[::2]) + max(sizes[1::2]))
    if isinstance(last := stages[-1].factor, Block):
        # Two or three policies at a time each hold a copy of their share (see `Step.packed`).
        running += 8 * len(last.conditionals.outcomes)
    return held + max(making, running + solver)


def _mixtures(
    row_of: Tensor, event: str, distribution_of: Tensor, conditionals: Conditionals
) -> tuple[Conditionals, Tensor]:
    """Sum out an event: the new rows, as distributions over the old ones, and their numbers."""
    by_value, vector_of = distinct_along(row_of, event)  # (vectors, values): the old rows
    vectors, numbers, row_of = distinct_pairs(vector_of, distribution_of, len(conditionals))
    picked = conditionals.picked(numbers)
    old_rows = by_value[vectors.repeat(picked.counts), picked.outcomes]
    return Conditionals(picked.starts, old_rows, picked.probabilities), row_of


def _next_states(blocks: list[Block], dynamics: Dynamics) -> np.ndarray:
    """The stored state for each joint outcome of the blocks, flat; -1 if it ends the episode."""
    space = dynamics.network.states
    sizes = {f"#{i}": len(block.outcomes) for i, block in enumerate(blocks)}
    drawn = {
        name if name == STOP else shown(name): Tensor((axis,), column)
        for axis, block in zip(sizes, blocks, strict=True)
        for name, column in zip(block.names, block.outcomes.T, strict=True)
    }
    offsets, stride = [], dynamics.size
    for axis in space.axes:
        if axis.name in dynamics.stored_axes:
            stride //= len(axis.members)
            names = tuple(NEXT + space.names[position] for position in axis.positions)
            # No allowed action enters an invalid state, so any stand-in will do for those.
            offset = (np.maximum(axis.ranks, 0) * stride).astype(np.int32)
            offsets.append(Tensor(names, offset).take(drawn))
    states = combine(np.add, offsets or [Tensor((), np.array(0, np.int32))]).filled(sizes)
    if STOP in drawn:
        states = np.where(drawn[STOP].on(tuple(sizes)), np.int32(-1), states)
    return states.reshape(-1)
