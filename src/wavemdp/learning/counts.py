"""Counts of transitions, in a sparse matrix that compiled loops can add to."""

from typing import NamedTuple

import numpy as np

from wavemdp.core.support import memory
from wavemdp.core.support.compiling import kernel
from wavemdp.core.support.dispatch import piece
from wavemdp.core.support.hashing import FREE, find_slot


class TransitionCounts(NamedTuple):
    """A matrix of shape (rows, columns) as a hash table, whose keys are `row * columns + column`.

    >>> table = TransitionCounts(5, 3).with_added(np.array([4, 0, 4]), np.array([1, 2, 1]))
    >>> [each.tolist() for each in table.entries()]
    [[0, 4], [2, 1], [1.0, 2.0]]
    """

    rows: int
    columns: int
    keys: np.ndarray = np.empty(0, np.int64)
    counts: np.ndarray = np.empty(0)

    def with_room(self, more: int) -> "TransitionCounts":
        """The table or a larger copy, which `more` new entries leave at most half full."""
        most = min(self.rows * self.columns, int(np.count_nonzero(self.keys != FREE)) + more)
        if len(self.keys) >= 2 * most:
            return self
        memory.require(48 * most, f"Counting {most:,} distinct transitions")
        larger = self._replace(keys=np.full(3 * most, FREE), counts=np.zeros(3 * most))
        _add_all(larger, self.keys, self.counts)
        return larger

    def with_added(self, rows: np.ndarray, columns: np.ndarray) -> "TransitionCounts":
        """The table or a larger copy, with one more count for each (row, column)."""
        table = self.with_room(len(rows))
        _add_all(table, rows * self.columns + columns, np.ones(len(rows)))
        return table

    def entries(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The row, the column and the count of each entry, in C order."""
        slots = np.flatnonzero(self.keys != FREE)
        slots = slots[self.keys[slots].argsort()]
        keys = self.keys[slots]
        rows = keys // self.columns
        return rows, keys - rows * self.columns, self.counts[slots]


@piece
def add(table: TransitionCounts, key: int, count: float) -> None:
    """Add to one entry. The table must have room for it."""
    roomy = table.rows * table.columns <= len(table.keys)  # then each key has a slot of its own
    slot = np.uint64(key) if roomy else find_slot(table.keys, key)
    table.keys[slot] = key
    table.counts[slot] += count


@kernel
def _add_all(table: TransitionCounts, keys: np.ndarray, counts: np.ndarray) -> None:
    for place in range(len(keys)):
        if keys[place] != FREE:
            add(table, keys[place], counts[place])
