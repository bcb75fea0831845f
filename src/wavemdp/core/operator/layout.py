"""The order in which a program reads the values of the next state."""

import threading
from functools import cached_property

import numpy as np

from wavemdp.core.factors import contractions
from wavemdp.core.support import memory
from wavemdp.core.support.compiling import aligned, spread


class Layout:
    """Where the values go for the first step; a place of -1 is an ended episode, worth zero.

    Programs made from one another share it, and with it their scratch space.
    """

    def __init__(self, columns: int, places: np.ndarray) -> None:
        self.columns, self.places = columns, places
        self._local = threading.local()

    @cached_property
    def in_place(self) -> bool:
        return in_order(self.places, self.columns)

    @cached_property
    def inverse(self) -> np.ndarray | None:
        """The place of each value, if the places merely shuffle them."""
        places, count = self.places, self.columns
        if self.in_place or len(places) != count or places.min() < 0:
            return None
        inverse = np.full(count, -1, np.int32)
        inverse[places] = self.laid_out.places
        return inverse if inverse.min() >= 0 else None

    @cached_property
    def laid_out(self) -> "Layout":
        """The layout of values that are in their places already."""
        layout = Layout(self.columns, np.arange(self.columns, dtype=np.int32))
        layout.in_place, layout._local = True, self._local
        return layout

    def scratch(self, side: int, size: int) -> np.ndarray:
        """One of the two buffers in which steps pass their rows. Each thread has its own."""
        buffers: dict[int, np.ndarray] = vars(self._local).setdefault("buffers", {})
        if side not in buffers or len(buffers[side]) < size:
            buffers.pop(side, None)
            memory.require(8 * size, "One backup")
            (buffers[side],) = aligned(1, size)
        return buffers[side]


def in_order(places: np.ndarray, count: int) -> bool:
    """Whether places below `count` are just 0, 1, 2, ..., so that gathering would only copy."""
    return len(places) == count and places[0] == 0 and bool((places[1:] > places[:-1]).all())


def gathered(values: np.ndarray, places: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Fill `target` with `values[places]`, and with zero where a place is -1."""
    spread(contractions.gather, len(places), len(places), places, values, target)
    return target
