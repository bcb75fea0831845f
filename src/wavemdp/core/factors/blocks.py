"""Merging tables that share random events into blocks, each with one joint distribution."""

import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from wavemdp.core.factors import lists
from wavemdp.core.factors.tables import Conditionals, Table, closure, inputs, linked, stochastic
from wavemdp.core.factors.tensor import Tensor, compact, distinct_pairs, distinct_rows, sizes_of
from wavemdp.core.support import memory

# A block with more entries leaves the cache, and is slower than its pieces if those are smaller.
_MOST_ENTRIES = 1 << 18
# Steps for the pieces would take about this many entries for each row of their tables.
_ENTRIES_PER_ROW = 4


@dataclass(slots=True, eq=False)
class Block:
    """The joint distribution of the quantities in `names`, given the axes of `rows`."""

    names: tuple[str, ...]
    outcomes: np.ndarray  # (outcomes, names): the value indices of each joint outcome
    rows: Tensor  # the number of a distribution in `conditionals`
    conditionals: Conditionals
    cases: int = 1  # as in `Step`

    def reachable(self) -> "Block":
        """The block less the distributions that its rows do not use, and their outcomes."""
        used, numbers = compact(self.rows.data, len(self.conditionals))
        conditionals = self.conditionals.picked(used)
        reached, outcomes = compact(conditionals.outcomes, len(self.outcomes))
        conditionals = Conditionals(conditionals.starts, outcomes, conditionals.probabilities)
        rows = Tensor(self.rows.axes, numbers)
        return Block(self.names, self.outcomes[reached], rows, conditionals)


def merge(tables: Mapping[str, Table], names: Sequence[str], most: int) -> Block | None:
    """The block of `names`, with the other tables summed out; None past `most` entries.

    The tables join the block one at a time, and each is summed out after its last reader. So the
    sum of n random events takes about n entries and not 2^n.
    """
    sizes = inputs(tables)
    if len(tables) > 1 and math.prod(sizes.values()) > most:
        return None
    tables = closure(tables, names)  # depth first, so that each event is drawn just before its use
    (name, table), *others = tables.items()
    block = Block((name,), np.arange(len(table.values))[:, None], table.rows, table.distributions)
    if not others:
        return block
    if table.parents or len(block.conditionals) > 1:  # it may list distributions that no row uses
        block = block.reachable()
    last_reader = {parent: name for name, table in others for parent in table.parents}
    for name, table in others:
        kept = [n for n in block.names if n in names or last_reader[n] != name]
        if (extended := _extended(block, name, table, kept, most)) is None:
            return None
        block = extended
    conditionals, numbers = block.conditionals.distinct()
    outcomes = block.outcomes[:, [block.names.index(name) for name in names]]
    rows = Tensor(block.rows.axes, np.asarray(numbers[block.rows.data])).filled(sizes)
    return Block(tuple(names), outcomes, Tensor(tuple(sizes), rows), conditionals)


def _extended(block: Block, name: str, table: Table, kept: list[str], most: int) -> Block | None:
    """The block of the `kept` names and one more, whose table may read any name of the block.

        P(kept, v | inputs) = sum over the dropped names of P(old | inputs) P(v | old, inputs)

    `heads` lists the distinct values of the kept names, shaped (heads, kept), and `prefixes` gives
    each old outcome's head. A new outcome has the key head * width + v. None past `most` entries.
    """
    drawn, width = table.distributions, len(table.values)
    row_of, columns, lookup = _lookup(table, block, len(drawn))
    sources, rows, pairs = distinct_pairs(block.rows, row_of, len(lookup))
    heads, prefixes = block.outcomes, np.arange(len(block.outcomes))
    if len(kept) < len(block.names):
        heads, prefixes = distinct_rows(heads[:, [block.names.index(each) for each in kept]])
    bound = len(heads) * width
    index: type[np.integer] = np.uint32 if bound < 1 << 32 else np.int64
    given = sources, rows, columns, prefixes.astype(index) * width, lookup
    room = min(most, len(rows) * int(block.conditionals.counts.max()) * int(drawn.counts.max()))
    memory.require(32 * room, f"Listing the outcomes of {table.label}")  # and their numbering
    paths = lists.Listed(np.empty(len(rows) + 1, np.int64), np.empty(room, index), np.empty(room))
    if not lists.branch(block.conditionals.listed, *given, drawn.listed, paths):
        return None
    starts, outcomes, probabilities = lists.summed(paths)
    keys, ranks = compact(outcomes, bound)
    conditionals = Conditionals(starts, ranks, probabilities)
    outcomes = np.empty((len(keys), len(kept) + 1), np.int64)
    outcomes[:, :-1], outcomes[:, -1] = heads[keys // width], keys % width
    return Block((*kept, name), outcomes, pairs, conditionals)


def _lookup(table: Table, block: Block, count: int) -> tuple[Tensor, np.ndarray, np.ndarray]:
    """A table's rows as a matrix, with the row for its inputs and the column for each outcome.

    The outcomes are those of the block, and `count` is the number of the table's distributions.
    """
    outside, inside = table.rows.sizes, {}
    columns = np.zeros(len(block.outcomes), np.int64)
    for name, values in zip(block.names, block.outcomes.T, strict=True):
        if name in outside:
            inside[name] = outside.pop(name)
            columns = columns * inside[name] + values
    if inside:
        lookup = table.rows.filled(outside | inside).reshape(-1, math.prod(inside.values()))
        row_of = Tensor(tuple(outside), np.arange(len(lookup)).reshape(tuple(outside.values())))
    else:  # inputs with the same distribution share a row
        row_of, lookup = table.rows, np.arange(count)[:, None]
    return row_of, columns.astype(np.uint32), lookup.astype(np.uint32)


def sharing(tables: Mapping[str, Table], random: Collection[str]) -> list[dict[str, Table]]:
    """Group the tables that are linked through `random` ones."""
    scopes = {n: [n, *(p for p in t.parents if p in random)] for n, t in tables.items()}
    return [{name: tables[name] for name in group} for group in linked(scopes)]


def partition(
    tables: Mapping[str, Table], leaves: Collection[str], tied: Mapping[str, Tensor]
) -> tuple[list[Block], dict[str, Table]]:
    """Blocks of `leaves`, and the events given which those blocks are independent.

    The events are those that the state and the action settle, and the random ones whose readers
    would make too large a block. `tied` is as in `on_shorter_axes`.
    """
    random = stochastic(tables)
    merged = {name: table for name, table in tables.items() if name in random or name in leaves}
    blocks, groups, merger = [], sharing(merged, random), _Merger()
    while groups:
        group = groups.pop(0)
        names = [name for name in group if name in leaves]
        shorter = on_shorter_axes(group, tied)
        pieces_take = _ENTRIES_PER_ROW * sum(table.rows.data.size for table in shorter.values())
        if block := names and merger.merge(shorter, names, max(_MOST_ENTRIES, pieces_take)):
            blocks.append(block)
        else:
            event, pieces = _split(group)
            del merged[event]
            groups = pieces + groups
    return blocks, {name: table for name, table in tables.items() if name not in merged}


class _Merger:
    """Calls `merge` once for all copies of a part, whose tables share their arrays."""

    def __init__(self) -> None:
        # A block, the names in its group, and its tables, which are held so that their ids last.
        self._done: dict[Hashable, tuple[Block | None, list[str], Mapping[str, Table]]] = {}

    def merge(self, tables: Mapping[str, Table], names: Sequence[str], most: int) -> Block | None:
        if len(tables) == 1:
            return merge(tables, names, most)
        mentioned = [each for name, table in tables.items() for each in (name, *table.parents)]
        arrays = [(id(t.rows.data), id(t.conditionals), len(t.values)) for t in tables.values()]
        places = {name: place for place, name in enumerate(mentioned)}
        pattern = *arrays, *(places[name] for name in (*mentioned, *names))  # free of the names
        if pattern not in self._done:
            self._done[pattern] = merge(tables, names, most), mentioned, tables
        block, original, _ = self._done[pattern]
        if block is None or original is mentioned:
            return block
        rows = block.rows.renamed(dict(zip(original, mentioned, strict=True)))
        return Block(tuple(names), block.outcomes, rows, block.conditionals)


def on_shorter_axes(group: dict[str, Table], tied: Mapping[str, Tensor]) -> dict[str, Table]:
    """The tables, reading the axes of `tied` variables if those have fewer combinations.

    `tied` gives each such variable as a function of the axis that lists the allowed combinations.
    """
    read = {name: size for name, size in inputs(group).items() if name in tied} if tied else {}
    if math.prod(read.values()) <= math.prod(sizes_of(tied[name] for name in read).values()):
        return group
    return {name: replace(table, rows=table.rows.take(tied)) for name, table in group.items()}


def _split(group: dict[str, Table]) -> tuple[str, list[dict[str, Table]]]:
    """An event to take out of the group, and the independent pieces that this leaves.

    It is the first of the roots that leave the smallest pieces and then affect the most tables.
    """
    options = {}
    for name, table in group.items():
        if group.keys().isdisjoint(table.parents):
            rest = {other: each for other, each in group.items() if other != name}
            affected = {name}
            for other, each in rest.items():
                if not affected.isdisjoint(each.parents):
                    affected.add(other)
            pieces = sharing(rest, rest)
            options[name] = (max(map(len, pieces), default=0), -len(affected)), pieces
    event = min(options, key=lambda name: options[name][0])
    return event, options[event][1]
