"""Gymnasium's discrete spaces as variables, and their elements as value indices."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from wavemdp.core.language.space import Space
from wavemdp.core.support.errors import ModelError


class Layout(NamedTuple):
    """The variables of a space, and how an element turns into their values and back."""

    variables: dict[str, range]
    read: Callable[[Any], list[Any]]
    write: Callable[[Iterator[int]], Any]


def variables_of(space: spaces.Space[Any], kind: str) -> tuple[Space, Layout]:
    """Variables are `state`, or `state_0`, `state_1`, ...; the keys of a `Dict` name its own."""
    layout = _layout(space, "", kind)
    names = list(layout.variables)
    if not isinstance(space, spaces.Dict):
        names = list(Space.anonymous(kind, [1] * len(names)).names)
    return Space(dict(zip(names, layout.variables.values(), strict=True))), layout


def _layout(space: spaces.Space[Any], name: str, kind: str) -> Layout:
    if isinstance(space, spaces.Discrete):
        values = range(int(space.start), int(space.start + space.n))
        return Layout({name: values}, lambda element: [element], next)
    if isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary):
        shape, dtype = space.shape, space.dtype
        lows = np.broadcast_to(getattr(space, "start", 0), shape).reshape(-1).tolist()
        sizes = np.broadcast_to(getattr(space, "nvec", 2), shape).reshape(-1).tolist()
        pairs = enumerate(zip(lows, sizes, strict=True))
        return Layout(
            {f"{name}_{i}": range(low, low + size) for i, (low, size) in pairs},
            lambda element: np.ravel(element).tolist(),
            lambda values: np.fromiter(values, dtype, len(sizes)).reshape(shape),
        )
    if isinstance(space, spaces.Tuple | spaces.Dict):
        inner: Any = space.spaces
        keys = list(inner) if isinstance(space, spaces.Dict) else list(range(len(inner)))
        parts = {
            key: _layout(inner[key], f"{name}_{key}" if name else str(key), kind) for key in keys
        }

        def write(values: Iterator[int]) -> Any:
            element = {key: part.write(values) for key, part in parts.items()}
            return element if isinstance(space, spaces.Dict) else tuple(element.values())

        return Layout(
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


def gym_space(space: Space) -> spaces.Space[Any]:
    """`Discrete` for up to one variable, otherwise `MultiDiscrete`."""
    if len(space.sizes) > 1:
        return spaces.MultiDiscrete(list(space.sizes))
    return spaces.Discrete(space.sizes[0] if space.sizes else 1)
