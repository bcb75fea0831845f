"""The order in which a program's first step reads the values of the next state."""

import threading
from functools import cached_property

import numpy as np

from wavemdp.core.factors import contractions
from wavemdp.core.support import memory
from wavemdp.core.support.compiling import aligned, spread


class Layout:
    """The first step reads `values[places]`, where `values` has `columns` numbers.

    `places` has the next state for each joint outcome of the blocks, in their order of
    elimination. A place of -1 is an ended episode, whose value is zero. Programs made from one
    another share their layout, and with it their scratch space.
    """

    def __init__(self, columns: int, places: np.ndarray) -> None:
        self.columns, self.places = columns, places
        self._local = threading.local()

    @cached_property
    def in_place(self) -> bool:
        """Whether the first step can read the values as they are."""
        return is_identity(self.places, self.columns)

    @cached_property
    def inverse(self) -> np.ndarray | None:
        """The inverse of `places`, if that is a permutation other than the identity."""
        places, count = self.places, self.columns
        if self.in_place or len(places) != count or places.min() < 0:
            return None
        inverse = np.full(count, -1, np.int32)
        inverse[places] = self.identity.places
        return inverse if inverse.min() >= 0 else None

    @cached_property
    def identity(self) -> "Layout":
        """The layout for values that have been permuted already. It shares the scratch space."""
        layout = Layout(self.columns, np.arange(self.columns, dtype=np.int32))
        layout.in_place, layout._local = True, self._local
        return layout

    def scratch(self, step: int, size: int) -> np.ndarray:
        """Room for the source of a step. Steps take turns at two buffers of their thread."""
        buffers, side = self._local.__dict__, ("even", "odd")[step % 2]
        if side not in buffers or len(buffers[side]) < size:
            buffers.pop(side, None)
            memory.require(8 * size, "One backup")
            (buffers[side],) = aligned(1, size)
        return buffers[side]


def is_identity(places: np.ndarray, count: int) -> bool:
    """Whether places below `count` are just 0, 1, 2, ..., so that gathering would only copy."""
    return len(places) == count and places[0] == 0 and bool((places[1:] > places[:-1]).all())


def gathered(values: np.ndarray, places: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Fill `target` with `values[places]`, and with zero where a place is -1."""
    spread(contractions.gather, len(places), len(places), places, values, target)
    return target
