"""A table as a decision diagram, which stores equal sub-tables once (Bryant 1986).

The table's index has digits. Fixing the first k of them leaves a sub-table, and the distinct ones
are the nodes of level k. A *stage* is an array that leads from a node and the next few digits to a
node of a deeper level; the last stage leads to the entry. One stage alone is the plain table.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from wavemdp.core.factors.tensor import distinct_rows
from wavemdp.exporting.c.writer import READ_BYTES, Writer, bits_for

_BASE = 16  # a long axis is read as several digits, so that its runs are shared too
_LONGEST_AXIS = 64


class Digit(NamedTuple):
    """A C expression of type uint32_t, and the number of its values."""

    expression: str
    size: int


class Stage(NamedTuple):
    digits: Sequence[Digit]
    data: np.ndarray  # (nodes, combinations of the digits)


def look_up(writer: Writer, word: str, table: np.ndarray, digits: Sequence[Digit]) -> list[str]:
    """Store a table. Returns the statements that set `entry` to its entry at the `digits`."""
    statements, index = [], ""
    for stage in smallest_diagram(table, digits):
        for digit in stage.digits:
            index = f"({index} * {digit.size}u + {digit.expression})" if index else digit.expression
        if "{0}" in (read := writer.array(word, stage.data)):
            statements.append(f"entry = {index};")
        statements.append(f"entry = {read.format('entry')};")
        index = "entry"
    return statements


def smallest_diagram(table: np.ndarray, digits: Sequence[Digit]) -> list[Stage]:
    """The plain table, or a diagram in one of a few orders of the digits, whichever is smallest.

    >>> x, y = np.indices((60, 60))
    >>> stages = smallest_diagram(1 * (x >= 9) * (y >= 5), [Digit("x", 60), Digit("y", 60)])
    >>> [stage.data.shape for stage in stages]
    [(1, 60), (2, 60)]
    """
    table = table.reshape([digit.size for digit in digits])
    table = table.astype(np.min_scalar_type(int(table.max())))
    for axis in reversed(range(table.ndim)):  # digits that make no difference are not read
        if (table == (first := table.take([0], axis))).all():
            table, digits = first.squeeze(axis), [*digits[:axis], *digits[axis + 1 :]]
    found = [[Stage(digits, table.reshape(1, -1))]]
    # Like parts have like variables, so sorting by size brings those together.
    given = tuple(range(table.ndim))
    by_size = tuple(sorted(given, key=lambda axis: digits[axis].size))
    for order in dict.fromkeys([given, given[::-1], by_size, by_size[::-1]] if digits else []):
        found.append(_stages(*_split(table.transpose(order), [digits[axis] for axis in order])))
    return min(found, key=lambda stages: sum(_cost(s.data.size, int(s.data.max())) for s in stages))


def _cost(entries: int, most: int) -> float:
    return entries * bits_for(most) / 8 + 2 * READ_BYTES


def _split(table: np.ndarray, digits: list[Digit]) -> tuple[np.ndarray, list[Digit]]:
    """The same table with no long axis. One that is padded repeats its last entries."""
    for axis, (expression, size) in enumerate(digits):
        if size > _LONGEST_AXIS:
            high = Digit(f"({expression} / {_BASE}u)", math.ceil(size / _BASE))
            digits[axis : axis + 1] = high, Digit(f"({expression} % {_BASE}u)", _BASE)
            padded = table.take(np.arange(high.size * _BASE), axis, mode="clip")
            return _split(padded.reshape([digit.size for digit in digits]), digits)
    return table, digits


def _stages(table: np.ndarray, digits: list[Digit]) -> list[Stage]:
    """The cheapest stages for digits in this order: a shortest path through the levels."""
    last = len(digits)
    nodes = {last: table.reshape(-1)}  # by level: the node of each value of the digits before it
    most = {last: int(table.max())}
    best: dict[int, tuple[float, list[int]]] = {last: (0.0, [last])}  # the cost and path onward
    for level in reversed(range(last)):
        distinct, nodes[level] = distinct_rows(nodes[level + 1].reshape(-1, digits[level].size))
        most[level] = len(distinct) - 1
        best[level] = min(
            (
                _cost(len(distinct) * len(nodes[to]) // len(nodes[level]), most[to]) + cost,
                [level, *path],
            )
            for to, (cost, path) in best.items()
        )
    stages = []
    for level, to in pairwise(best[0][1]):
        examples = np.unique(nodes[level], return_index=True)[1]
        stages.append(Stage(digits[level:to], nodes[to].reshape(len(nodes[level]), -1)[examples]))
    return stages
