"""Many small tables as one flat array, and finding their rows in a kernel."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from wavemdp.core.support.dispatch import piece


def strides(sizes: Mapping[str, int]) -> dict[str, int]:
    """How far one step along each axis moves in a C-ordered array.

    >>> strides({"queue": 10, "channel": 6})
    {'queue': 6, 'channel': 1}
    """
    lengths = list(sizes.values())
    return {name: math.prod(lengths[place + 1 :]) for place, name in enumerate(sizes)}


class ArrayPool:
    """Joins arrays end to end. Equal ones are stored once, so like parts share their tables.

    >>> pool = ArrayPool()
    >>> [pool.add(np.array(each)) for each in ([1, 2], [3], [1, 2])], pool.joined(int).tolist()
    ([0, 2, 0], [1, 2, 3])
    """

    def __init__(self) -> None:
        self._arrays: list[np.ndarray] = []
        self._size = 0
        self._by_identity: dict[int, tuple[int, np.ndarray]] = {}  # holding it keeps its id taken
        self._by_content: dict[tuple[np.dtype, bytes], int] = {}

    def add(self, array: np.ndarray) -> int:
        """Where the array's entries begin, in C order."""
        if known := self._by_identity.get(id(array)):
            return known[0]
        content = array.dtype, array.tobytes()
        if content not in self._by_content:
            self._by_content[content] = self._size
            self._arrays.append(array.reshape(-1))
            self._size += array.size
        self._by_identity[id(array)] = self._by_content[content], array
        return self._by_content[content]

    def joined(self, dtype: DTypeLike) -> np.ndarray:
        return np.concatenate([np.empty(0, dtype), *self._arrays], dtype=dtype, casting="unsafe")


def read_column(registers: ArrayLike, steps: ArrayLike) -> np.ndarray:
    """For `add_parent`: where each of many tables finds one parent, and that parent's stride.

    The last entry says whether the registers are consecutive and the strides equal.
    """
    regular = (np.diff(registers) == 1).all() and not np.diff(steps).any()
    return np.concatenate([registers, steps, [regular]]).astype(np.uint32)


@piece
def add_parent(rows: np.ndarray, column: np.ndarray, registers: np.ndarray) -> None:
    """Add one parent's value index, times its stride, to the row of each table."""
    count = len(rows)
    steps = column[count:]
    if count and steps[count]:  # the vector units run this form
        values, step = registers[column[0] :], steps[0]
        for table in range(count):
            rows[table] += np.uint32(values[table]) * step
    else:
        for table in range(count):
            rows[table] += np.uint32(registers[column[table]]) * steps[table]
