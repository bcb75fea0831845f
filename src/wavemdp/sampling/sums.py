"""Functions of a flat state that are sums over its axes, without a table of all states."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from wavemdp.core.language.space import Space
from wavemdp.core.support.dispatch import piece


class Sums(NamedTuple):
    """The sums over the leading axes, and over the rest: a row per combination of their values."""

    high: np.ndarray
    low: np.ndarray


def tabulate_sums(space: Space, weights: Mapping[str, np.ndarray]) -> Sums:
    """One function per column: the sum over the axes of their weight times their value index."""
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
