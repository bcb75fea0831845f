"""Many small arrays as one flat array, for kernels."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import DTypeLike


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
