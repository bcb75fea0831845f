"""Drawing the tables of many parts at once.

Tables that do the same job in different parts, and do not read each other, form a batch. A batch is
drawn in a few passes over its tables, which the vector units run. On 1,000 users this is several
times as fast as drawing `Stages` one by one, and nothing has to be merged beforehand.
"""

import math
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from wavemdp.core.factors.tables import Conditionals, Table
from wavemdp.core.language.totals import Total
from wavemdp.core.support.compiling import kernel
from wavemdp.core.support.dispatch import piece
from wavemdp.core.support.flat import ArrayPool
from wavemdp.sampling.aliases import AliasBuilder, Aliases, pick
from wavemdp.sampling.stages import GOLDEN, RANDOM, indices, scrambled

Node = Table | Total
_LOOK_UP, _DRAW, _SUM = range(3)  # what a batch does with the row that each of its tables reads
_NUMBERS = re.compile(r"\d+")


class Batches(NamedTuple):
    """A batch has columns, with an entry for each of its tables.

    They are: the first row, the register written, and for each parent its register and stride.
    A column of registers is followed by whether they are consecutive.
    """

    plan: np.ndarray  # (batches, 4): what it does, its tables, their parents, its first column
    columns: np.ndarray
    entries: np.ndarray  # the rows of deterministic tables, and the steps of totals
    aliases: Aliases  # the rows of stochastic tables


def in_batches(nodes: Mapping[str, Node]) -> list[list[str]]:
    """Group nodes, given parents first, so that each batch reads only earlier ones.

    Names that differ only in their numbers mark the same job. That guess affects only the speed.
    """
    depths: dict[str, int] = {}
    found: dict[tuple[int, str, int, int], list[str]] = {}
    for name, node in nodes.items():
        depths[name] = depth = 1 + max([depths.get(each, 0) for each in node.parents], default=0)
        job = name if isinstance(node, Total) else _NUMBERS.sub("", name)
        found.setdefault((depth, job, _operation(node), len(node.parents)), []).append(name)
    return [found[key] for key in sorted(found, key=lambda key: key[0])]


def _operation(node: Node) -> int:
    if isinstance(node, Total):
        return _SUM
    return _LOOK_UP if node.conditionals is None else _DRAW


def compile_batches(
    batches: Iterable[list[str]], nodes: Mapping[str, Node], registers: Mapping[str, int]
) -> Batches:
    """Lay the batches out for `draw_batches`."""
    plan, columns = [], [np.empty(0)]
    entries, aliases = ArrayPool(), AliasBuilder()
    for names in batches:
        head, tables = nodes[names[0]], [n for n in map(nodes.get, names) if isinstance(n, Table)]
        if isinstance(head, Total):  # one table for each parent, whose entries are added up
            firsts = np.array([entries.add(steps) for steps in head.steps])
            names, parents = names * len(firsts), [[name] for name in head.parents]
            shapes = np.ones((len(firsts), 1), np.int64)
        else:
            if head.conditionals is None:
                firsts = np.array([entries.add(table.rows.data) for table in tables])
            else:
                firsts = _add_distributions(aliases, tables)
            parents = [list(table.parents) for table in tables]
            shapes = np.array([table.rows.data.shape for table in tables], np.int64)
        plan.append((_operation(head), len(names), shapes.shape[1], sum(map(len, columns))))
        columns += [firsts, _register_column(names, registers)]
        for place, read in enumerate(zip(*parents, strict=True)):
            columns += [_register_column(read, registers), shapes[:, place + 1 :].prod(axis=1)]
    return Batches(
        np.array(plan, np.int64).reshape(-1, 4),
        indices(np.concatenate(columns)),
        entries.joined(np.int32),
        aliases.finished(),
    )


def _register_column(names: Iterable[str], registers: Mapping[str, int]) -> np.ndarray:
    places = np.array([registers[name] for name in names])
    return np.append(places, (np.diff(places) == 1).all())


def _add_distributions(aliases: AliasBuilder, tables: list[Table]) -> np.ndarray:
    """Append the rows of stochastic tables, equal ones once. Returns each table's first row."""
    pool, distinct, firsts, size = ArrayPool(), list[Table](), [], 0
    known: dict[tuple[int, ...], int] = {}
    for table in tables:
        each = table.distributions
        key = tuple(
            map(pool.add, (table.rows.data, each.starts, each.outcomes, each.probabilities))
        )
        if key not in known:
            known[key] = size
            size += math.prod(table.rows.data.shape)
            distinct.append(table)
        firsts.append(known[key])
    lists = [table.distributions for table in distinct]
    joined = Conditionals.of(
        np.concatenate([each.counts for each in lists]),
        np.concatenate([each.outcomes for each in lists]),
        np.concatenate([each.probabilities for each in lists]),
    )
    shifts = np.cumsum([0, *map(len, lists)]).tolist()
    rows = [table.rows.data.reshape(-1) + n for table, n in zip(distinct, shifts, strict=False)]
    outcomes = np.arange(joined.outcomes.max() + 1)
    return aliases.add(joined, outcomes, np.concatenate(rows)) + np.array(firsts)


@piece
def _add_parent(rows: np.ndarray, column: np.ndarray, registers: np.ndarray) -> None:
    """Add one parent's value index, times its stride, to the row of each table."""
    count = len(rows)
    strides = column[count + 1 :]
    if column[count]:
        values = registers[column[0] :]
        for table in range(count):
            rows[table] += np.uint32(values[table]) * strides[table]
    else:
        for table in range(count):
            rows[table] += np.uint32(registers[column[table]]) * strides[table]


@kernel
def draw_batches(batches: Batches, registers: np.ndarray, scratch: np.ndarray) -> None:
    """Draw every batch once. `scratch` has an entry for each table of the widest."""
    plan, entries = batches.plan, batches.entries
    for batch in range(len(plan)):
        operation, count, columns = (
            plan[batch, 0],
            plan[batch, 1],
            batches.columns[plan[batch, 3] :],
        )
        rows, written = scratch[:count], columns[count:]
        for table in range(count):
            rows[table] = columns[table]
        for parent in range(plan[batch, 2]):
            _add_parent(rows, columns[(parent + 1) * (2 * count + 1) :], registers)
        if operation == _LOOK_UP:
            for table in range(count):
                registers[written[table]] = entries[rows[table]]
        elif operation == _DRAW:
            counter = np.uint64(registers[RANDOM])
            for table in range(count):
                counter += GOLDEN
                row = np.uint64(rows[table])
                registers[written[table]] = pick(batches.aliases, row, scrambled(counter))
            registers[RANDOM] = np.int64(counter)
        else:
            total = 0
            for table in range(count):
                total += entries[rows[table]]
            registers[written[0]] = total
