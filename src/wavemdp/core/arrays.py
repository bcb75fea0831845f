"""Arrays over states that are computed on demand."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from wavemdp.core.language.space import Space, bare
from wavemdp.core.support import memory
from wavemdp.core.support.errors import ModelError, whole
from wavemdp.core.support.storage import saved

_CHUNK = 1 << 16  # states whose value indices are listed at once, which bounds the memory


@lru_cache(maxsize=8)
def copies_of(space: Space) -> dict[str, list[str]]:
    """The numbered variables of a space by their bare name: `age` for `age_0`, `age_1`, ..."""
    found: dict[str, list[str]] = {}
    for name in space.names:
        if (stem := bare(name)) not in space.variables:
            found.setdefault(stem, []).append(name)
    return found


def spelled_out(space: Space, values: Mapping[str, object]) -> dict[str, object]:
    """The values by variable, where a copied name may give a sequence for all its copies."""
    found, copies = dict[str, object](), copies_of(space)
    for name, value in values.items():
        if name in copies:
            each = value.tolist() if isinstance(value, np.ndarray) else value
            if not isinstance(each, list | tuple | range) or len(each) != len(copies[name]):
                raise ModelError(
                    f"{name} takes a sequence of {len(copies[name]):,} values, one for each copy, "
                    f"not {value!r:.80}."
                )
            found.update(zip(copies[name], each, strict=True))
        else:
            found[name] = value
    return found


def state_and_time(
    states: Space, horizon: int | None, values: Mapping[str, object], time: int
) -> tuple[np.ndarray, int]:
    """The value indices of a state given by its values, and the time, which may be among them."""
    values = spelled_out(states, values)
    given = time if "time" in states.variables else values.pop("time", time)
    return states.encode(values), whole("time", given, 0, 2**62 if horizon is None else horizon - 1)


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

    def entry(self, values: Mapping[str, object], time: int = 0) -> np.ndarray:
        """The entry of one state, given by its values. `time=` may stand among them."""
        state, time = state_and_time(self.states, self.horizon, values, time)
        return self.at(state[None], time)[0]

    def mean_over(self, distributions: Mapping[str, np.ndarray]) -> float:
        """The mean at time 0, given an independent distribution for each axis of the states."""
        used = [np.flatnonzero(distributions[axis.name]) for axis in self.states.axes]
        counts, total = [len(ranks) for ranks in used], 0.0
        for low in range(0, math.prod(counts), _CHUNK):
            spots = np.unravel_index(np.arange(low, min(low + _CHUNK, math.prod(counts))), counts)
            picks = list(zip(self.states.axes, map(np.take, used, spots), strict=True))
            chances = math.prod(distributions[axis.name][ranks] for axis, ranks in picks)
            total += float(
                chances @ self.at(np.hstack([axis.members[ranks] for axis, ranks in picks]))
            )
        return total

    @property
    def shape(self) -> tuple[int, ...]:
        times = () if self.horizon is None else (self.horizon,)
        return (*times, self.states.size, *self._sample().shape[1:])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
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

    def __iter__(self) -> Iterator[Any]:
        return iter(np.asarray(self))

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, int | np.integer):
            return np.asarray(self)[key]
        place = range(len(self))[int(key)]
        return self.full(place) if self.horizon else self.at(self.states.multi_indices([place]))[0]

    def __repr__(self) -> str:
        return f"<array of shape {self.shape}, built by np.asarray>"

    def _sample(self) -> np.ndarray:
        first = [index for axis in self.states.axes for index in axis.members[0]]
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
