"""Linear functions of a state's value indices, read off its flat number in one division.

With the flat number written as high * width + low, f(state) = f(high) + f(low). The two tables each
have about sqrt(states) rows, where one table of f would have a row for every state.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from wavemdp.core.language.space import Space
from wavemdp.core.support.dispatch import piece


class Sums(NamedTuple):
    """Both tables have a row per combination of their axes' values, and a column per function."""

    high: np.ndarray  # over the leading axes
    low: np.ndarray  # over the rest


def tabulate_sums(space: Space, weights: Mapping[str, np.ndarray]) -> Sums:
    """Function j is the sum over the axes of `weights[axis][j]` times the index on that axis."""
    names, sizes = list(space.shape), list(space.shape.values())
    cut = min(range(len(names)), key=lambda i: math.prod(sizes[:i]) + math.prod(sizes[i:]))
    matrix = np.array([weights[name] for name in names], np.int64)

    def half(axes: slice) -> np.ndarray:
        values = np.indices(sizes[axes]).reshape(-1, math.prod(sizes[axes]))
        return np.ascontiguousarray(values.T @ matrix[axes], np.uint32)

    return Sums(half(slice(cut)), half(slice(cut, None)))


@piece
def sum_at(sums: Sums, state: int, column: int) -> np.uint64:
    """One function's value in a flat state, which is below 2**32."""
    flat, width = np.uint32(state), np.uint32(len(sums.low))
    high, place = np.uint32(flat // width), np.uint64(column)
    return np.uint64(sums.high[high, place] + sums.low[np.uint32(flat - high * width), place])
