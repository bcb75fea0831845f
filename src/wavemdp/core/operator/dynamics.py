"""The transition probability as a product of blocks:

    P(s' | s, a) = sum over e of P(e | s, a) * product over k of P_k(s'_k | s, a, e)

Block k draws some of the next state's variables, s'_k, and reads a few variables of the state s,
the action a and the events e. Most events are summed out within one block; e is the rest.

Arrays run over *axes*. An axis is one variable, or several that a `valid` rule or a limit ties
together, and a space's `columns` give each tied variable as a function of its axis.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from wavemdp.core.factors.blocks import Block, partition
from wavemdp.core.factors.lists import summed
from wavemdp.core.factors.tables import Conditionals, Table, ancestry, identity
from wavemdp.core.factors.tensor import Tensor, compact, distinct_rows
from wavemdp.core.language.declarations import NEXT, shown
from wavemdp.core.language.network import Network
from wavemdp.core.language.space import Axis


class Dynamics:
    """A network's blocks and outside events, with its memoryless axes set apart if `reduce`.

    An axis is memoryless when it is drawn anew in each slot and no transition reads it, like an
    i.i.d. channel that only costs depend on. Solvers average it out and never store it.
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
        self.blocks, self.events = partition(tables, leaves, network.actions.columns)
        self.memoryless: dict[str, np.ndarray] = {}  # each such axis's distribution
        owners = {frozenset(shown(name) for name in block.names): block for block in self.blocks}
        for axis in space.axes if reduce else ():
            names = [space.names[position] for position in axis.positions]
            block = owners.get(frozenset(NEXT + name for name in names))
            drawn_afresh = block is not None and not block.rows.axes and read.isdisjoint(names)
            if block and drawn_afresh and len(self.blocks) > 1:  # a program needs one step
                self.blocks.remove(block)
                self.memoryless[axis.name] = _distribution(block, axis, names)
        self.stored_axes = {a: n for a, n in space.shape.items() if a not in self.memoryless}
        self.size = math.prod(self.stored_axes.values())

    def factors(self) -> tuple[list[Block], dict[str, Table]]:
        """The blocks and events as functions of the axes, with the events simplified."""
        actions = self.network.actions
        columns = self.network.states.columns | actions.columns
        blocks = [replace(block, rows=block.rows.take(columns)) for block in self.blocks]
        events = {name: replace(t, rows=t.rows.take(columns)) for name, t in self.events.items()}
        # An event that follows from the action alone, or from one other event, is written into
        # its readers. Carried as an axis, it would pair with actions that cannot give it.
        for name, event in list(events.items()):
            parents = set(event.parents)
            relabels = len(parents) == 1 and parents <= events.keys()
            if event.conditionals is None and (relabels or parents <= actions.shape.keys()):
                del events[name]
                for reader in _readers(name, blocks, events):
                    reader.rows = reader.rows.take({name: event.rows})
        for name in reversed(events):
            _lump(name, events[name], _readers(name, blocks, events))
        changed = zip(blocks, self.blocks, strict=True)
        return [new if new.rows is old.rows else new.reachable() for new, old in changed], events


def _readers(name: str, blocks: list[Block], events: Mapping[str, Table]) -> list[Block | Table]:
    factors: list[Block | Table] = [*blocks, *events.values()]
    return [factor for factor in factors if name in factor.rows.axes]


def _lump(name: str, event: Table, readers: list[Block | Table]) -> None:
    """Join, in place, the values of an event that none of its readers tells apart."""
    slices = [np.moveaxis(r.rows.data, r.rows.axes.index(name), 0) for r in readers]
    firsts: dict[bytes, int] = {}  # the first value that has each effect on the readers
    effects = (b"".join(each[v].tobytes() for each in slices) for v in range(len(event.values)))
    alike = [firsts.setdefault(effect, value) for value, effect in enumerate(effects)]
    kept, lumps = compact(np.array(alike), len(alike))
    if len(kept) == len(alike):
        return
    for reader in readers:
        reader.rows = reader.rows.take({name: Tensor((name,), kept)})
    event.values = range(len(kept))
    if (old := event.conditionals) is None:
        event.rows = Tensor(event.parents, np.asarray(lumps[event.rows.data]))
    else:
        new = Conditionals(old.starts.copy(), lumps[old.outcomes], old.probabilities.copy())
        event.conditionals = Conditionals(*summed(new.listed))


def conditioned(blocks: list[Block], name: str, event: Table) -> list[Block]:
    """The blocks with one case for each value of a random event, which they then do not read.

    One more block, with a single outcome, multiplies each case by its probability. The sum of
    the cases is then the whole transition probability (cutset conditioning; Pearl 1988).
    """
    count = len(event.values)
    chances = event.distributions.matrix(count).toarray().reshape(-1)
    numbers = np.add.outer(event.rows.data.astype(np.int64) * count, np.arange(count))
    single = Conditionals(np.arange(len(chances) + 1), np.zeros(len(chances)), chances)
    weight = Block((), np.empty((1, 0), int), Tensor((*event.parents, name), numbers), single)
    found = []
    for block in (*blocks, weight):
        if name in block.rows.axes:
            by_case, rows = distinct_along(block.rows, name)
            conditionals = block.conditionals.picked(by_case.T.reshape(-1))
            block = Block(block.names, block.outcomes, rows, conditionals, count)
        found.append(block)
    return found


def distinct_along(tensor: Tensor, axis: str) -> tuple[np.ndarray, Tensor]:
    """The distinct vectors along one axis, as rows, and their numbers over the other axes."""
    others = tensor.sizes
    width = others.pop(axis)
    vectors, numbers = distinct_rows(tensor.filled(others | {axis: width}).reshape(-1, width))
    return vectors, Tensor(tuple(others), numbers.reshape(tuple(others.values())))


def _distribution(block: Block, axis: Axis, names: list[str]) -> np.ndarray:
    """The distribution over an axis, from a block that draws its `names` and reads nothing."""
    _, entries = block.conditionals.entries(block.rows.data.reshape(1))
    outcomes = block.outcomes[block.conditionals.outcomes[entries]]
    columns = dict(zip(map(shown, block.names), outcomes.T, strict=True))
    ranks = axis.ranks[tuple(columns[NEXT + name] for name in names)]
    return np.bincount(ranks, block.conditionals.probabilities[entries], len(axis.members))
