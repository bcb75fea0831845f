"""Planning a backup: variable elimination, run once on row numbers instead of values.

`pointer` says, for each combination of what has been read so far, which row of the latest step
holds its partial mean. Combinations with equal histories share a row.
"""

import math
from collections.abc import Mapping

import numpy as np

from wavemdp.core.factors.blocks import Block, partition
from wavemdp.core.factors.step import Step
from wavemdp.core.factors.tables import Conditionals, Table, ancestry, identity
from wavemdp.core.factors.tensor import Tensor, combine, compact, distinct_rows
from wavemdp.core.language.declarations import NEXT, shown
from wavemdp.core.language.network import STOP, Network
from wavemdp.core.language.space import Space
from wavemdp.core.operator.layout import Layout
from wavemdp.core.operator.program import Program, pruned
from wavemdp.core.support import memory


class Dynamics:
    """A network's transitions as blocks, with its memoryless axes set apart.

    An axis is memoryless when it is drawn afresh in each slot and no transition reads it, like
    an i.i.d. channel that only costs depend on. Solvers average it out and never store it.
    """

    def __init__(self, network: Network, reduce: bool) -> None:
        self.network = network
        space = network.states
        tables = ancestry(network.lean, network.outputs)
        read = {parent for table in tables.values() for parent in table.parents}
        # Blocks end in tables that nothing reads, so a next value that is read gets a twin.
        leaves = [name + "#leaf" if name in read else name for name in network.outputs]
        for leaf in leaves:
            if leaf not in tables:
                tables[leaf] = identity(shown(leaf), tables[shown(leaf)].values)
        self.blocks, self.events = partition(tables, leaves)
        self.memoryless: dict[str, np.ndarray] = {}  # each axis's distribution
        owners = {frozenset(shown(name) for name in block.names): block for block in self.blocks}
        for axis in space.axes if reduce else ():
            names = [space.names[position] for position in axis.positions]
            block = owners.get(frozenset(NEXT + name for name in names))
            if block and not block.rows.axes and read.isdisjoint(names) and len(self.blocks) > 1:
                self.blocks.remove(block)
                conditionals = block.conditionals.picked(block.rows.data.reshape(1))
                columns = dict(zip(map(shown, block.names), block.outcomes.T, strict=True))
                ranks = axis.ranks[
                    tuple(columns[NEXT + name][conditionals.outcomes] for name in names)
                ]
                self.memoryless[axis.name] = np.bincount(
                    ranks, conditionals.probabilities, len(axis.rows)
                )
        self.stored_axes = {
            name: n for name, n in space.shape.items() if name not in self.memoryless
        }

    def plan(self) -> tuple[Program, np.ndarray]:
        """The backup, and its row for each action and stored state."""
        space = self.network.states
        blocks = [_on_axes(block, space) for block in self.blocks]
        events = {
            name: Table(name, table.values, table.rows.take(space.columns), table.conditionals)
            for name, table in self.events.items()
        }
        length = math.prod(len(block.outcomes) for block in blocks)
        memory.require(32 * length, f"Listing {length:,} next states")
        pointer = Tensor((), np.array(0))
        order: list[Block] = []
        steps: list[Step] = []
        while blocks:
            block = min(blocks, key=lambda block: _growth(block, pointer))
            blocks.remove(block)
            order.append(block)
            length //= len(block.outcomes)
            rows = block.rows
            while name := _finished(events, blocks, random=False):
                by = {name: events.pop(name).rows}
                pointer, rows = pointer.take(by), rows.take(by)
            sources, picks, pointer = _pairs(pointer, rows, len(block.conditionals))
            steps.append(Step(sources, picks, block.conditionals, len(block.outcomes), length))
            while name := _finished(events, blocks, random=True):
                pointer = _eliminate(pointer, name, events.pop(name), steps)
        sizes = self.network.actions.shape | self.stored_axes
        # The rows of a lone step are just those that the pointer uses.
        steps, needed = (
            pruned(steps, pointer.data) if steps[1:] or self.events else (steps, pointer.data)
        )
        places = Tensor(pointer.axes, needed.astype(np.int32)).filled(sizes)
        size = math.prod(self.stored_axes.values())
        layout = Layout(size, _layout(order, space, self.stored_axes))
        return Program(layout, steps), places.reshape(-1, size)


def _on_axes(block: Block, space: Space) -> Block:
    """The block as read from the axes, less the outcomes that only invalid states lead to."""
    rows = block.rows.take(space.columns)
    if rows is block.rows:
        return block
    used, picks = compact(rows.data, len(block.conditionals))
    conditionals = block.conditionals.picked(used)
    reached, outcomes = compact(conditionals.outcomes, len(block.outcomes))
    conditionals = Conditionals(conditionals.starts, outcomes, conditionals.probabilities)
    return Block(block.names, block.outcomes[reached], Tensor(rows.axes, picks), conditionals)


def _growth(block: Block, pointer: Tensor) -> tuple[float, float]:
    """How much taking this block next multiplies the array; then the dearer block goes first."""
    new = math.prod(size for name, size in block.rows.sizes.items() if name not in pointer.axes)
    return new / len(block.outcomes), -len(block.conditionals.outcomes) / len(block.conditionals)


def _finished(events: Mapping[str, Table], blocks: list[Block], random: bool) -> str | None:
    """An event that nothing still to come reads."""
    if not events:
        return None
    read = {name for block in blocks for name in block.rows.axes}
    read |= {name for table in events.values() for name in table.parents}
    ready = (
        n for n, table in events.items() if n not in read and (random or table.conditionals is None)
    )
    return next(ready, None)


def _pairs(pointer: Tensor, rows: Tensor, count: int) -> tuple[np.ndarray, np.ndarray, Tensor]:
    """The distinct pairs of source row and distribution, and the pointer to them."""
    if not pointer.axes:
        picks, ranks = compact(rows.data, count)
        return np.full(len(picks), pointer.data, np.uint32), picks, Tensor(rows.axes, ranks)
    scaled = Tensor(pointer.axes, np.multiply(pointer.data, count, dtype=np.int64))
    keys = combine(np.add, [scaled, rows])
    distinct, ranks = compact(keys.data, int(scaled.data.max()) + count)
    return *np.divmod(distinct, count), Tensor(keys.axes, ranks)


def _eliminate(pointer: Tensor, name: str, table: Table, steps: list[Step]) -> Tensor:
    if table.conditionals is None or name not in pointer.axes:
        return pointer.take({name: table.rows})
    others = pointer.sizes
    width = others.pop(name)
    options, ranks = distinct_rows(pointer.filled(others | {name: width}).reshape(-1, width))
    option = Tensor(tuple(others), ranks.reshape(tuple(others.values())))
    sources, picks, pointer = _pairs(option, table.rows, len(table.conditionals))
    memory.require(
        40 * int(table.conditionals.counts[picks].sum()), f"Averaging over {shown(name)!r}"
    )
    conditionals = table.conditionals.picked(picks)
    conditionals = Conditionals(
        conditionals.starts,
        options[sources.repeat(conditionals.counts), conditionals.outcomes],
        conditionals.probabilities,
    )
    steps.append(
        Step(np.zeros(len(picks)), np.arange(len(picks)), conditionals, 1, steps[-1].length)
    )
    return pointer


def _layout(blocks: list[Block], space: Space, stored_axes: Mapping[str, int]) -> np.ndarray:
    """The stored state for each combination of the blocks' outcomes; -1 if it ends the episode."""
    sizes = {f"#{i}": len(block.outcomes) for i, block in enumerate(blocks)}
    columns = {
        (name if name == STOP else shown(name).removeprefix(NEXT) + "#next"): Tensor(
            (axis,), column
        )
        for axis, block in zip(sizes, blocks, strict=True)
        for name, column in zip(block.names, block.outcomes.T, strict=True)
    }
    offsets, stride = [], math.prod(stored_axes.values())
    for axis in space.axes:
        if axis.name in stored_axes:
            stride //= len(axis.rows)
            names = tuple(space.names[position] + "#next" for position in axis.positions)
            # No allowed action enters an invalid state, so any stand-in will do for those.
            offsets.append(Tensor(names, np.maximum(axis.ranks, 0) * stride).take(columns))
    layout = combine(np.add, [Tensor((), np.array(0)), *offsets]).filled(sizes)
    if STOP in columns:
        layout = np.where(columns[STOP].on(tuple(sizes)), -1, layout)
    return layout.reshape(-1).astype(np.int32)
