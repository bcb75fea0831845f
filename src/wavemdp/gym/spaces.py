"""Gymnasium's discrete spaces as variables, and their elements as value indices."""

from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache
from operator import getitem
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from wavemdp.core.language.limits import MOST_ACTIONS, ActionSpace
from wavemdp.core.language.space import Space
from wavemdp.core.source import REMEMBERED, Indices
from wavemdp.core.support.errors import ModelError


class Translator:
    """Turns the elements of a Gymnasium space into value indices of `space`, and back.

    `kind` is "state" or "action". The space's own variables, `theirs`, are called `state`, or
    `state_0`, `state_1`, ...; the keys of a `Dict` name its own. A structure's variables, `ours`,
    stand in for them: matched by name and value, by position, or as the digits of one flat number.
    """

    def __init__(self, space: spaces.Space, kind: str, ours: Space | None = None) -> None:
        self._codec = codec = _codec(space, "", kind)
        names = list(codec.variables)
        if not isinstance(space, spaces.Dict):
            names = list(Space.anonymous(kind, [1] * len(names)).names)
        self.theirs = theirs = Space(dict(zip(names, codec.variables.values(), strict=True)))
        self.space = ours = ours or theirs
        self._same = ours.matches(theirs)
        self._flat = len(theirs.sizes) == 1 and theirs.size == ours.size
        if not (self._flat or ours.resembles(theirs)):
            what = "observation" if kind == "state" else "action"
            raise ModelError(f"The {what} space {theirs} does not match the structure's {ours}.")
        self._ranges = list(codec.variables.values())
        self.write = lru_cache(REMEMBERED)(self._write)
        self._adopted = lru_cache(REMEMBERED)(self._adopt)

    @cached_property
    def their_numbers(self) -> np.ndarray:
        """For each member of `space` in turn, its flat number among `theirs`."""
        return self.theirs.index(self._as_theirs(self.space.multi_indices()))

    def read(self, element: object) -> Indices:
        """The value indices of an element. Raises ValueError or the like if it is none."""
        if len(values := self._codec.read(element)) != len(self._ranges):
            raise ValueError(element)
        indices = tuple(map(range.index, self._ranges, values))
        return indices if self._same else self._adopted(indices)

    def _write(self, indices: Indices) -> object:
        theirs = indices if self._same else self._as_theirs(np.array([indices], np.int64))[0]
        return self._codec.write(map(getitem, self._ranges, theirs))

    def _adopt(self, theirs: Indices) -> Indices:
        if self._flat:
            return tuple(self.space.multi_indices(theirs[0]).tolist())
        return tuple(self.space.adopt(np.array([theirs]), self.theirs)[0].tolist())

    def _as_theirs(self, ours: np.ndarray) -> np.ndarray:
        return (
            self.space.index(ours)[:, None] if self._flat else self.theirs.adopt(ours, self.space)
        )


class _Codec(NamedTuple):
    """The variables of a space, and how an element turns into their values and back."""

    variables: dict[str, range]
    read: Callable[[Any], list[int]]
    write: Callable[[Iterator[int]], object]


def _codec(space: spaces.Space, name: str, kind: str) -> _Codec:
    if isinstance(space, spaces.Discrete):
        values = range(int(space.start), int(space.start + space.n))
        return _Codec({name: values}, lambda element: [np.asarray(element).item()], next)
    if isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary):
        shape, dtype = space.shape, space.dtype
        lows = np.broadcast_to(getattr(space, "start", 0), shape).reshape(-1).tolist()
        sizes = np.broadcast_to(getattr(space, "nvec", 2), shape).reshape(-1).tolist()
        pairs = enumerate(zip(lows, sizes, strict=True))
        return _Codec(
            {f"{name}_{i}": range(low, low + size) for i, (low, size) in pairs},
            lambda element: np.asarray(element).ravel().tolist(),
            lambda values: np.fromiter(values, dtype, len(sizes)).reshape(shape),
        )
    if isinstance(space, spaces.Tuple | spaces.Dict):
        inner: Any = space.spaces
        keys = list(inner) if isinstance(space, spaces.Dict) else list(range(len(inner)))
        parts = {
            key: _codec(inner[key], f"{name}_{key}" if name else str(key), kind) for key in keys
        }

        def write(values: Iterator[int]) -> object:
            element = {key: part.write(values) for key, part in parts.items()}
            return element if isinstance(space, spaces.Dict) else tuple(element.values())

        return _Codec(
            {name: values for part in parts.values() for name, values in part.variables.items()},
            lambda element: [
                value for key, part in parts.items() for value in part.read(element[key])
            ],
            write,
        )
    what = "observation" if kind == "state" else "action"
    raise ModelError(
        f"The {what} space holds {space}, which is continuous or unbounded. Bin it into Discrete "
        f"or MultiDiscrete values first, as gymnasium.wrappers.Discretize{what.title()} does."
    )


def numberable(actions: Space) -> bool:
    """Whether joint actions are few enough to list. Under limits, counting them may be refused."""
    return actions.numberable if isinstance(actions, ActionSpace) else actions.size <= MOST_ACTIONS


def gym_space(space: Space) -> spaces.Space:
    """`Discrete` for up to one variable, otherwise `MultiDiscrete`."""
    if len(space.sizes) > 1:
        return spaces.MultiDiscrete(list(space.sizes))
    return spaces.Discrete(space.sizes[0] if space.sizes else 1)
