"""Gymnasium's spaces as lists of coordinates, and their elements as lists of numbers."""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from gymnasium import spaces

from wavemdp.core.language.declarations import NEXT
from wavemdp.core.language.space import Space
from wavemdp.core.support.errors import ModelError

# An element of zeros. It holds all that is needed to take others apart and to build them.
Template: TypeAlias = "int | np.ndarray | tuple[Template, ...] | dict[Any, Template]"
_ARRAYS = spaces.MultiDiscrete, spaces.MultiBinary, spaces.Box
_MOST_UNBINNED = 1 << 20  # values of an integer box; larger bounds stand for "no bound"


class Coordinate(NamedTuple):
    """One number of an element, with its bounds."""

    low: float
    high: float
    whole: bool = True
    boxed: bool = False  # whether it is part of a `Box`

    @property
    def values(self) -> range | None:
        """Its values, unless it needs bins."""
        if self.boxed and not (self.whole and self.high - self.low < _MOST_UNBINNED):
            return None
        return range(int(self.low), int(self.high) + 1)


def coordinates(space: spaces.Space, kind: str, taken: set[str]) -> dict[str, Coordinate]:
    """The coordinates of a space by name. `kind` is "state" or "action".

    They are called `state`, or `state_0`, `state_1`, ...; the keys of a `Dict` name its own. A name
    that is `taken`, or that a model would read as a next value, gets an underscore at its end.

    >>> space = spaces.Dict(a=spaces.MultiBinary(2), b=spaces.Discrete(2))
    >>> list(coordinates(space, "state", {"b"}))
    ['a_0', 'a_1', 'b_']
    """
    found = list(_walk(space, "", kind))
    names = [name.replace("#", "_") for name, _ in found]
    if not isinstance(space, spaces.Dict):
        names = list(Space.anonymous(kind, [1] * len(names)).names)
    for place in sorted(range(len(names)), key=lambda place: len(names[place])):
        while not taken.isdisjoint(claimed := (names[place], NEXT + names[place])):
            names[place] += "_"
        taken.update(claimed)
    return {name: each for name, (_, each) in zip(names, found, strict=True)}


def _walk(space: spaces.Space, name: str, kind: str) -> Iterator[tuple[str, Coordinate]]:
    if isinstance(space, spaces.Discrete):
        yield name, Coordinate(int(space.start), int(space.start) + int(space.n) - 1)
    elif isinstance(space, spaces.Box):
        lows = np.where(space.bounded_below, space.low.astype(object), -np.inf).ravel()
        highs = np.where(space.bounded_above, space.high.astype(object), np.inf).ravel()
        for i, bounds in enumerate(zip(lows, highs, strict=True)):
            each = Coordinate(*bounds, whole=space.low.dtype.kind != "f", boxed=True)
            yield (name if len(lows) == 1 else f"{name}_{i}"), each
    elif isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary):
        starts = np.broadcast_to(getattr(space, "start", 0), space.shape).ravel().tolist()
        sizes = np.broadcast_to(getattr(space, "nvec", 2), space.shape).ravel().tolist()
        for i, (start, size) in enumerate(zip(starts, sizes, strict=True)):
            yield f"{name}_{i}", Coordinate(start, start + size - 1)
    elif isinstance(space, spaces.Tuple | spaces.Dict):
        for key, inner in subspaces(space).items():
            yield from _walk(inner, f"{name}_{key}" if name else str(key), kind)
    else:
        raise ModelError(
            f"The {'observation' if kind == 'state' else kind} space holds {space}, which is no "
            "fixed list of numbers. Use Discrete, MultiDiscrete, MultiBinary, Box, Tuple or Dict."
        )


def subspaces(space: spaces.Tuple | spaces.Dict) -> dict[Any, spaces.Space]:
    """The inner spaces, by key or by position."""
    return dict(space.spaces if isinstance(space, spaces.Dict) else enumerate(space.spaces))


def template_of(space: spaces.Space) -> Template:
    """The template of a space that `coordinates` accepts."""
    if isinstance(space, spaces.Tuple | spaces.Dict):
        parts = {key: template_of(inner) for key, inner in subspaces(space).items()}
        return parts if isinstance(space, spaces.Dict) else tuple(parts.values())
    return np.zeros(space.shape, space.dtype) if isinstance(space, _ARRAYS) else 0


def numbers_of(template: Template, element: Any) -> list[float]:
    """The coordinates of an element, in order."""
    if type(element) is int and type(template) is int:  # the usual case, far quicker without NumPy
        return [element]
    if isinstance(template, int | np.ndarray):
        return np.asarray(element).ravel().tolist()
    parts = template.items() if isinstance(template, dict) else enumerate(template)
    return [number for key, part in parts for number in numbers_of(part, element[key])]


def element_of(template: Template, numbers: Iterator[Any]) -> Any:
    """A new element, from the next of the `numbers`. An environment is free to edit it."""
    if isinstance(template, int):
        return next(numbers)
    if isinstance(template, np.ndarray):
        return np.fromiter(numbers, template.dtype, template.size).reshape(template.shape)
    if isinstance(template, dict):
        return {key: element_of(part, numbers) for key, part in template.items()}
    return tuple(element_of(part, numbers) for part in template)


def gym_space(sizes: list[int]) -> spaces.Space:
    """`Discrete` for up to one variable, otherwise `MultiDiscrete`."""
    if len(sizes) > 1:
        return spaces.MultiDiscrete(sizes)
    return spaces.Discrete(sizes[0] if sizes else 1)
