"""Arrays over states that are computed on demand."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from wavemdp.core.language.space import Space
from wavemdp.core.support import memory
from wavemdp.core.support.errors import ModelError, whole
from wavemdp.core.support.storage import saved

_CHUNK = 1 << 16


class StateArray(NDArrayOperatorsMixin, ABC):
    """An entry, or a row of one per action, for every valid state. `np.asarray` builds it.

    With a `horizon`, there is a leading time axis.
    """

    @property
    @abstractmethod
    def states(self) -> Space: ...

    @abstractmethod
    def at(self, multi_indices: np.ndarray, time: int = 0) -> np.ndarray:
        """The entries of some valid states, given as `(rows, variables)` value indices."""

    @property
    def horizon(self) -> int | None:
        return None

    def full(self, time: int = 0) -> np.ndarray:
        """The entries of all states at one time, as a new array."""
        size, sample = self.states.size, self._sample()
        self._require(size * sample.nbytes)
        result = np.empty((size, *sample.shape[1:]), sample.dtype)
        for low in range(0, size, _CHUNK):
            flat = np.arange(low, min(low + _CHUNK, size))
            result[low : low + _CHUNK] = self.at(self.states.multi_indices(flat), time)
        return result

    def entry(self, values: dict[str, Any], time: int = 0) -> np.ndarray:
        """The entry of one state, given by its values. `time=` may stand among them."""
        if "time" not in self.states.variables:
            time = values.pop("time", time)
        last = 2**62 if self.horizon is None else self.horizon - 1
        return self.at(self.states.encode(values)[None], whole("time", time, 0, last))[0]

    def mean_over(self, distributions: Mapping[str, np.ndarray]) -> float:
        """The mean at time 0, given an independent distribution for each axis of the states."""
        used = [np.flatnonzero(distributions[axis.name]) for axis in self.states.axes]
        counts, total = [len(ranks) for ranks in used], 0.0
        for low in range(0, math.prod(counts), _CHUNK):
            spots = np.unravel_index(np.arange(low, min(low + _CHUNK, math.prod(counts))), counts)
            picks = list(zip(self.states.axes, map(np.take, used, spots), strict=True))
            chances = math.prod(distributions[axis.name][ranks] for axis, ranks in picks)
            total += float(
                chances @ self.at(np.hstack([axis.rows[ranks] for axis, ranks in picks]))
            )
        return total

    @property
    def shape(self) -> tuple[int, ...]:
        times = () if self.horizon is None else (self.horizon,)
        return (*times, self.states.size, *self._sample().shape[1:])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self.horizon is None:
            return np.asarray(self.full(), dtype)
        self._require(16 * math.prod(self.shape))
        return np.array([self.full(time) for time in range(self.horizon)], dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *given: Any, **options: Any) -> Any:
        arrays = [np.asarray(each) if isinstance(each, StateArray) else each for each in given]
        if any(isinstance(each, StateArray) for each in options.get("out", ())):
            return NotImplemented  # results are frozen
        return getattr(ufunc, method)(*arrays, **options)

    def __len__(self) -> int:
        return self.horizon or self.states.size

    def __iter__(self) -> Any:
        return iter(np.asarray(self))

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, int | np.integer):
            return np.asarray(self)[key]
        place = range(len(self))[int(key)]
        return self.full(place) if self.horizon else self.at(self.states.multi_indices([place]))[0]

    def __repr__(self) -> str:
        return f"<array of shape {self.shape}, built by np.asarray>"

    def _sample(self) -> np.ndarray:
        first = [index for axis in self.states.axes for index in axis.rows[0]]
        return self.at(np.array([first]))

    def _require(self, size: int) -> None:
        memory.require(size, f"An array of shape {self.shape}", "Ask for single states instead.")


@saved("dense")
@dataclass(frozen=True, eq=False, repr=False)
class Dense(StateArray):
    """An array that is held whole. If `timed`, its first axis is time."""

    space: Space
    data: np.ndarray
    timed: bool = False

    def __post_init__(self) -> None:
        if self.data.shape[self.timed : self.timed + 1] != (self.space.size,):
            raise ModelError(f"Shape {self.data.shape} does not fit {self.space.size:,} states.")

    @property
    def states(self) -> Space:
        return self.space

    @property
    def horizon(self) -> int | None:
        return len(self.data) if self.timed else None

    def at(self, multi_indices: np.ndarray, time: int = 0) -> np.ndarray:
        return (self.data[time] if self.timed else self.data)[self.space.index(multi_indices)]

    def full(self, time: int = 0) -> np.ndarray:
        return (self.data[time] if self.timed else self.data).copy()
