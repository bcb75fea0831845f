"""Drawing the tables of many parts at once.

Tables that have the same role in different parts, and do not read each other, form a batch. A batch
is drawn in a few passes over its tables, which the vector units run. On 1,000 users this is several
times as fast as drawing `Stages` one by one, and nothing has to be merged beforehand.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from wavemdp.core.factors.tables import Conditionals, Table
from wavemdp.core.language.totals import Total
from wavemdp.core.support.compiling import kernel
from wavemdp.core.support.dispatch import piece
from wavemdp.core.support.flat import ArrayPool, add_parent, read_column
from wavemdp.core.support.hashing import GOLDEN
from wavemdp.sampling.aliases import AliasBuilder, Aliases, pick
from wavemdp.sampling.stages import RANDOM, indices, scrambled

Node = Table | Total
# What a batch does with the row that each of its tables reads: look up the value, draw it by
# comparing with the cumulative probabilities, draw it by aliases, or add up the entries.
_LOOK_UP, _COMPARE, _PICK, _SUM = range(4)
_FEW_VALUES = 4  # up to this many, a comparison for each is faster than an alias table
_SCALE = 2**31  # of the random numbers that are compared
_NUMBERS = re.compile(r"\d+")


class Batches(NamedTuple):
    """A batch has columns, with an entry for each of its tables.

    They are the first row, a `read_column` for each parent, and one for the register written.
    """

    plan: np.ndarray  # (batches, 5): what it does, tables, parents, first column, comparisons
    columns: np.ndarray
    entries: np.ndarray  # of deterministic tables, of comparisons, and the steps of totals
    aliases: Aliases


def role(name: str) -> str:
    """A name without its numbers, which the same quantity of different parts shares.

    Quantities are grouped by it. That affects only the speed.
    """
    return _NUMBERS.sub("", name)


def in_batches(nodes: Mapping[str, Node]) -> list[list[str]]:
    """Group nodes, given parents first, so that each batch reads only earlier ones."""
    depths: dict[str, int] = {}
    found: dict[tuple[int, str, int, int], list[str]] = {}
    for name, node in nodes.items():
        depths[name] = depth = 1 + max([depths.get(each, 0) for each in node.parents], default=0)
        kind = name if isinstance(node, Total) else role(name)
        found.setdefault((depth, kind, _operation(node), len(node.parents)), []).append(name)
    return [found[key] for key in sorted(found, key=lambda key: key[0])]


def _operation(node: Node) -> int:
    if isinstance(node, Total):
        return _SUM
    if node.conditionals is None:
        return _LOOK_UP
    return _COMPARE if len(node.values) <= _FEW_VALUES else _PICK


def compile_batches(
    batches: Iterable[list[str]], nodes: Mapping[str, Node], registers: Mapping[str, int]
) -> Batches:
    """Lay the batches out for `draw_batches`."""
    plan, columns = [], [np.empty(0)]
    entries, aliases = ArrayPool(), AliasBuilder()
    for names in batches:
        head, tables = nodes[names[0]], [n for n in map(nodes.get, names) if isinstance(n, Table)]
        operation, comparisons = _operation(head), 1
        if isinstance(head, Total):  # one table for each parent, whose entries are added up
            firsts = np.array([entries.add(steps) for steps in head.steps])
            names, parents = names * len(firsts), list[tuple[str, ...]](zip(head.parents))
            shapes = np.ones((len(firsts), 1), np.int64)
        else:
            parents = [table.parents for table in tables]
            shapes = np.array([table.rows.data.shape for table in tables], np.int64)
        if operation == _LOOK_UP:
            firsts = np.array([entries.add(table.rows.data) for table in tables])
        elif operation == _COMPARE:
            conditionals, rows, firsts = _joined(tables)
            comparisons = max(int(conditionals.outcomes.max()), 1)
            firsts = entries.add(_cuts(conditionals, comparisons)[rows]) + firsts * comparisons
        elif operation == _PICK:
            conditionals, rows, firsts = _joined(tables)
            firsts += aliases.add(conditionals, np.arange(conditionals.outcomes.max() + 1), rows)
        plan.append((operation, len(names), shapes.shape[1], sum(map(len, columns)), comparisons))
        columns += [firsts, *parent_columns(parents, shapes, registers, comparisons)]
        columns.append(read_column([registers[name] for name in names], 0 * firsts))
    return Batches(
        np.array(plan, np.int64).reshape(-1, 5),
        indices(np.concatenate(columns)),
        entries.joined(np.int32),
        aliases.finished(),
    )


def parent_columns(
    parents: Sequence[Sequence[str]],
    shapes: np.ndarray,
    registers: Mapping[str, int],
    width: int = 1,
) -> list[np.ndarray]:
    """A `read_column` for each parent of some tables, whose rows have `width` entries each.

    `parents` and `shapes` have shape (tables, parents).
    """
    return [
        read_column([registers[name] for name in read], shapes[:, place + 1 :].prod(axis=1) * width)
        for place, read in enumerate(zip(*parents, strict=True))
    ]


def _joined(tables: list[Table]) -> tuple[Conditionals, np.ndarray, np.ndarray]:
    """Stochastic tables as one, equal ones once: the distributions, the rows, each one's first."""
    pool, lists, rows, firsts = ArrayPool(), list[Conditionals](), [], []
    known: dict[tuple[int, ...], int] = {}
    row_count = list_count = 0
    for table in tables:
        data, each = table.rows.data, table.distributions
        key = data.size, *map(pool.add, (data, each.starts, each.outcomes, each.probabilities))
        if key not in known:
            known[key] = row_count
            lists.append(each)
            rows.append(data.reshape(-1).astype(np.int64) + list_count)
            row_count, list_count = row_count + data.size, list_count + len(each)
        firsts.append(known[key])
    joined = Conditionals.of(
        np.concatenate([each.counts for each in lists]),
        np.concatenate([each.outcomes for each in lists]),
        np.concatenate([each.probabilities for each in lists]),
    )
    return joined, np.concatenate(rows), np.array(firsts)


def _cuts(conditionals: Conditionals, count: int) -> np.ndarray:
    """For each distribution, `count` cuts. The outcome is how many a random number exceeds."""
    dense = np.zeros((len(conditionals), count + 1))
    owners = np.arange(len(conditionals)).repeat(conditionals.counts)
    dense[owners, conditionals.outcomes] = conditionals.probabilities
    cumulative = dense.cumsum(axis=1)
    return (cumulative[:, :-1] / cumulative[:, -1:] * _SCALE).round().astype(np.int64) - 1


@piece
def find_rows(rows: np.ndarray, columns: np.ndarray, parents: int, registers: np.ndarray) -> None:
    """Find each table's current row. `columns` are their first rows, and their `parent_columns`."""
    count = len(rows)
    for table in range(count):
        rows[table] = columns[table]
    for parent in range(parents):
        add_parent(rows, columns[count + parent * (2 * count + 1) :], registers)


@kernel
def draw_batches(batches: Batches, registers: np.ndarray, scratch: np.ndarray) -> None:
    """Draw every batch once. `scratch` has three rows, with an entry for each table of a batch."""
    plan, entries, drawn, values = batches.plan, batches.entries, scratch[1], scratch[2]
    for batch in range(len(plan)):
        operation, count, parents = plan[batch, 0], plan[batch, 1], plan[batch, 2]
        columns, rows = batches.columns[plan[batch, 3] :], scratch[0][:count]
        written, counter = (
            columns[count + parents * (2 * count + 1) :],
            np.uint64(registers[RANDOM]),
        )
        registers[RANDOM] = np.int64(counter + GOLDEN * np.uint64(count))
        find_rows(rows, columns, parents, registers)
        if operation == _COMPARE:
            half = (count + 1) // 2  # 64 random bits serve two tables
            second = drawn[count - half :]
            for table in range(half):
                counter += GOLDEN
                random = scrambled(counter)
                drawn[table], second[table] = (
                    random >> np.uint64(33),
                    random & np.uint64(_SCALE - 1),
                )
            for table in range(count):
                values[table] = np.int32(drawn[table]) > entries[rows[table]]
            for comparison in range(1, plan[batch, 4]):
                cuts = entries[comparison:]
                for table in range(count):
                    values[table] += np.int32(drawn[table]) > cuts[rows[table]]
        elif operation == _PICK:
            for table in range(count):
                counter += GOLDEN
                values[table] = pick(batches.aliases, np.uint64(rows[table]), scrambled(counter))
        else:
            for table in range(count):
                values[table] = entries[rows[table]]
        if operation == _SUM:
            total = 0
            for table in range(count):
                total += values[table]
            registers[written[0]] = total
        elif written[2 * count]:
            consecutive = registers[written[0] :]
            for table in range(count):
                consecutive[table] = values[table]
        else:
            for table in range(count):
                registers[written[table]] = values[table]
