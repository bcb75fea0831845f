"""Merging tables that share random events into blocks, each with one joint distribution."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from wavemdp.core.factors.tables import Conditionals, Table, closure, inputs, linked, stochastic
from wavemdp.core.factors.tensor import Tensor, compact, distinct_rows, sizes_of

_MOST_ENTRIES = 1 << 18  # of a block; a larger one leaves the cache and is slower than its pieces
_FEW_PATHS = 1 << 10  # carrying this many costs less than looking for equal ones


@dataclass(slots=True, eq=False)
class Block:
    """The joint distribution of the quantities in `names`, given the axes of `rows`."""

    names: tuple[str, ...]
    outcomes: np.ndarray  # (outcomes, names): the value indices of each joint outcome
    rows: Tensor  # the number of a distribution in `conditionals`
    conditionals: Conditionals
    cases: int = 1  # as in `Step`


def merge(tables: Mapping[str, Table], names: Sequence[str], most: int) -> Block | None:
    """The block of `names`, with the other tables summed out; None past `most` entries.

    It follows every path, which is a value for each input and each table so far, with its
    probability. Paths join once they differ only in values that no later table reads, so the sum
    of n random events takes about n paths and not 2^n.
    """
    if len(tables) == 1:
        (table,) = tables.values()
        outcomes = np.arange(len(table.values))[:, None]
        return Block(tuple(names), outcomes, table.rows, table.distributions)
    sizes = inputs(tables)
    shape = tuple(sizes.values())
    if (count := math.prod(shape)) > most:
        return None
    tables = closure(tables, names)  # depth first, so that each event is drawn just before its use
    last_reader = {parent: name for name, table in tables.items() for parent in table.parents}
    origins = np.arange(count)  # each path's inputs, as a flat number
    probabilities: np.ndarray = np.ones(count)
    values = dict(zip(sizes, np.indices(shape).reshape(-1, count), strict=True))
    for name, table in tables.items():
        found = table.rows.at(values) if table.parents else table.rows.data.repeat(len(origins))
        done = [n for n in table.parents if last_reader[n] == name and n not in names]
        values = {n: v for n, v in values.items() if n not in done}
        if (conditionals := table.conditionals) is not None:
            if conditionals.counts[found].sum() > most:
                return None
            counts, entries = conditionals.entries(found)
            values = {n: v.repeat(counts) for n, v in values.items()}
            origins, found = origins.repeat(counts), conditionals.outcomes[entries]
            probabilities = probabilities.repeat(counts) * conditionals.probabilities[entries]
        values[name] = found
        if done and len(origins) > max(_FEW_PATHS, count) and name != next(reversed(tables)):
            paths, ranks = distinct_rows(np.array([origins, *values.values()]).T)
            origins, probabilities = paths[:, 0], np.bincount(ranks, probabilities)
            values = dict(zip(values, paths.T[1:], strict=True))
    outcomes, ranks = distinct_rows(np.array([values[name] for name in names], np.int64).T)
    conditionals, rows = summed(origins, ranks, probabilities, len(outcomes)).distinct()
    return Block(tuple(names), outcomes, Tensor(tuple(sizes), rows.reshape(shape)), conditionals)


def summed(
    owners: np.ndarray, outcomes: np.ndarray, probabilities: np.ndarray, width: int
) -> Conditionals:
    """The distributions of some entries, in order of `owners`. Equal outcomes add up."""
    keys, ranks = compact(owners * width + outcomes, (int(owners[-1]) + 1) * width)
    owners, outcomes = np.divmod(keys, width)
    return Conditionals.of(np.bincount(owners), outcomes, np.bincount(ranks, probabilities))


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
    blocks, groups = [], sharing(merged, random)
    while groups:
        group = groups.pop(0)
        names = [name for name in group if name in leaves]
        if block := names and merge(on_shorter_axes(group, tied), names, _MOST_ENTRIES):
            blocks.append(block)
        else:
            event, pieces = _split(group)
            del merged[event]
            groups = pieces + groups
    return blocks, {name: table for name, table in tables.items() if name not in merged}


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
