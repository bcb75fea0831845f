"""Merging tables that share random events into blocks with one joint outcome."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from wavemdp.core.factors.tables import Conditionals, Table, ancestry, inputs, linked, stochastic
from wavemdp.core.factors.tensor import Tensor, compact, distinct_rows

_MOST_ENTRIES = 1 << 18


@dataclass(slots=True, eq=False)
class Block:
    """The joint distribution of some quantities, given the axes of `rows`."""

    names: tuple[str, ...]
    outcomes: np.ndarray  # (outcomes, names) value indices
    rows: Tensor  # the number of a distribution in `conditionals`
    conditionals: Conditionals


def merge(tables: Mapping[str, Table], names: Sequence[str], most: int) -> Block | None:
    """The block of `names`, the other tables summed out; None past `most` entries."""
    if len(tables) == 1:
        (table,) = tables.values()
        outcomes = np.arange(len(table.values))[:, None]
        return Block(tuple(names), outcomes, table.rows, table.distributions)
    sizes = inputs(tables)
    shape = tuple(sizes.values())
    count = math.prod(shape)
    if count > most:
        return None
    places = {name: place for place, name in enumerate([*sizes, *tables])}
    paths = np.zeros((len(places) + 1, count), np.int64)  # one column for each way a slot can go
    paths[: len(shape)] = np.indices(shape).reshape(-1, count)
    paths[-1] = np.arange(count)
    chances = np.ones(count)
    for name, table in tables.items():
        paths[places[name]] = table.rows.data[tuple(paths[places[p]] for p in table.parents)]
        if (conditionals := table.conditionals) is not None:
            if conditionals.counts[paths[places[name]]].sum() > most:
                return None
            counts, entries = conditionals.entries(paths[places[name]])
            paths = paths.repeat(counts, axis=1)
            paths[places[name]] = conditionals.outcomes[entries]
            chances = chances.repeat(counts) * conditionals.probabilities[entries]
    outcomes, ranks = distinct_rows(paths[[places[name] for name in names]].T)
    keys, ranks = compact(paths[-1] * len(outcomes) + ranks, count * len(outcomes))
    owners, entries = np.divmod(keys, len(outcomes))
    conditionals, rows = Conditionals.of(
        np.bincount(owners), entries, np.bincount(ranks, chances)
    ).distinct()
    return Block(tuple(names), outcomes, Tensor(tuple(sizes), rows.reshape(shape)), conditionals)


def sharing(tables: Mapping[str, Table], random: Collection[str]) -> list[dict[str, Table]]:
    """Group the tables that are linked through `random` ones."""
    scopes = {n: [n, *(p for p in t.parents if p in random)] for n, t in tables.items()}
    return [{name: tables[name] for name in group} for group in linked(scopes)]


def partition(
    tables: Mapping[str, Table], leaves: Collection[str]
) -> tuple[list[Block], dict[str, Table]]:
    """Blocks of `leaves`, independent given the tables that are left over and also returned.

    Left over are what the state and action settle, and the random events whose readers would
    make too large a block.
    """
    random = stochastic(tables)
    merged = {name: table for name, table in tables.items() if name in random or name in leaves}
    blocks, groups = [], sharing(merged, random)
    while groups:
        group = groups.pop(0)
        names = [name for name in group if name in leaves]
        if block := names and merge(group, names, _MOST_ENTRIES):
            blocks.append(block)
        else:
            hub, pieces = _split(group)
            del merged[hub]
            groups = pieces + groups
    return blocks, {name: table for name, table in tables.items() if name not in merged}


def _split(group: dict[str, Table]) -> tuple[str, list[dict[str, Table]]]:
    """Take out the first event that leaves the smallest pieces, or else has the most readers."""
    options = {}
    for name, table in group.items():
        if group.keys().isdisjoint(table.parents):
            rest = {other: each for other, each in group.items() if other != name}
            readers = sum(name in ancestry(group, [other]) for other in rest)
            pieces = sharing(rest, rest)
            options[name] = (max(map(len, pieces), default=0), -readers), pieces
    hub = min(options, key=lambda name: options[name][0])
    return hub, options[hub][1]
