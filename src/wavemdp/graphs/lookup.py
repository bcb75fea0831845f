"""Numbering and finding states that are given as rows of value indices."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from wavemdp.core.arrays import StateArray
from wavemdp.core.language.space import Space, sortable
from wavemdp.core.support.storage import saved

States = NDArray[np.integer]  # (rows, variables)


class StateSet:
    """The distinct rows of `states`, in C order. Its memory does not depend on `sizes`.

    >>> seen = StateSet(np.array([[1, 0], [0, 2], [1, 0]]), (2, 3))
    >>> seen.numbers.tolist(), seen.find(np.array([[1, 0], [1, 1]])).tolist()
    ([1, 0, 1], [1, -1])
    """

    def __init__(self, states: States, sizes: Sequence[int]) -> None:
        self.sizes = tuple(sizes)
        self._keys, self.numbers = np.unique(self._key(states), return_inverse=True)
        example = np.empty(len(self._keys), np.intp)
        example[self.numbers] = np.arange(len(states))
        self.states: States = states[example]

    def __len__(self) -> int:
        return len(self._keys)

    def find(self, states: States) -> NDArray[np.intp]:
        """The number of each state, or -1 for one that is not in the set."""
        keys = self._key(states)
        places = np.minimum(np.searchsorted(self._keys, keys), len(self) - 1)
        return np.where(self._keys[places] == keys, places, -1)

    def _key(self, states: States) -> np.ndarray:
        """One sortable item for each state."""
        if math.prod(self.sizes) < 2**63:
            return states @ np.cumprod((1, *self.sizes[:0:-1]))[::-1]
        return sortable(states)  # there are too many states for an integer


@saved("lookup")
@dataclass(frozen=True, eq=False, repr=False)
class Lookup(StateArray):
    """One value for each of the states `seen`, which are in C order, and a default elsewhere."""

    space: Space
    seen: States
    data: NDArray[np.float64]
    default: float

    @property
    def states(self) -> Space:
        return self.space

    def verify(self) -> None:
        """Check loaded arrays."""
        if self.seen.shape != (*self.data.shape, len(self.space.sizes)):
            raise ValueError("the states of an estimate do not fit its values")

    @cached_property
    def _set(self) -> StateSet:
        return StateSet(self.seen, self.space.sizes)

    def at(self, multi_indices: np.ndarray, time: int = 0) -> np.ndarray:
        places = self._set.find(multi_indices)
        return np.where(places < 0, self.default, self.data[places])
