"""Reading an environment's action mask.

Gymnasium gives each space its own format, the one that `space.sample(mask)` takes. That reading
comes first. Other layouts are common too, and one is accepted where it can mean only one thing.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import reduce
from typing import Any

import numpy as np
from gymnasium import spaces

from wavemdp.core.support.errors import DataError
from wavemdp.gym.spaces import subspaces

EACH, JOINT = "action_mask", "joint_action_mask"  # keys of `info`
_FREE = 2  # in a mask of a MultiBinary, the bit may be 0 or 1


def masks_by_variable(
    space: spaces.Space, sizes: tuple[int, ...], given: object
) -> list[np.ndarray] | None:
    """The allowed values of each action variable, if the mask has Gymnasium's format.

    As in Gymnasium, a variable with no allowed value takes its first.

    >>> masks_by_variable(spaces.MultiBinary(2), (2, 2), [0, 2])
    [array([ True, False]), array([ True,  True])]
    """
    try:
        found = list(_defined(space, given))
    except DataError:
        raise
    except (LookupError, TypeError, ValueError):
        return None
    pairs = zip(found, sizes, strict=True)
    return [np.ones(size, np.bool_) if each is None else _or_first(each) for each, size in pairs]


def joint_mask(space: spaces.Space, sizes: tuple[int, ...], given: Any, joint: bool) -> np.ndarray:
    """The allowed joint actions, with shape `sizes`. `joint` says that `given` lists just those.

    >>> (1 * joint_mask(spaces.MultiDiscrete([2, 3]), (2, 3), [1, 0, 0, 1, 1], False)).tolist()
    [[0, 1, 1], [0, 0, 0]]
    """
    if not joint and (each := masks_by_variable(space, sizes, given)):
        return reduce(np.logical_and.outer, each)
    readings = []
    with suppress(TypeError, ValueError):  # an entry for each joint action
        if (flags := _flags(given)).shape in (sizes, (math.prod(sizes),)) and not (
            isinstance(given, tuple) and flags.ndim > 1
        ):
            readings.append(_or_first(flags.ravel()).reshape(sizes))
    with suppress(TypeError, ValueError):  # the variables' masks as rows, or end to end
        rows = list(map(_flags, given))
        if not rows[0].ndim:
            rows = np.split(np.array(rows), np.cumsum(sizes[:-1], dtype=int))
        if not joint and [row.shape for row in rows] == [(size,) for size in sizes]:
            readings.append(reduce(np.logical_and.outer, map(_or_first, rows)))
    if not readings:
        raise unfit(space, given)
    if not np.array_equal(readings[0], readings[-1]):
        raise DataError(
            f"The action mask {given!r:.200} could have an entry for each joint action, or for "
            f"each value of each variable. Give the first as info[{JOINT!r}], or else use the "
            "format of action_space.sample(mask)."
        )
    return readings[0]


def unfit(space: spaces.Space, given: object) -> DataError:
    """The error for a mask that cannot be read."""
    return DataError(
        f"The action mask {given!r:.200} does not fit the action space, {space}. Use the format "
        "of action_space.sample(mask), in which 1 allows a value and 0 forbids it."
    )


def _defined(space: spaces.Space, given: Any) -> Iterator[np.ndarray | None]:
    """Each variable's mask, or None where there is none. Raises on any other format."""
    if isinstance(space, spaces.Tuple | spaces.Dict):
        inner = subspaces(space)
        if given is not None and (
            len(given) != len(inner) or not isinstance(given, tuple | list | Mapping)
        ):
            raise ValueError
        for key, each in inner.items():
            yield from _defined(each, None if given is None else given[key])
    elif given is None:
        yield from [None] * math.prod(space.shape or ())
    elif isinstance(space, spaces.Discrete):
        yield from _nested(given, np.asarray(space.n))
    elif isinstance(space, spaces.MultiDiscrete):
        yield from _nested(given, space.nvec)
    elif isinstance(space, spaces.MultiBinary) and np.shape(given) == space.shape:
        if (bits := np.asarray(given).ravel()).dtype == np.bool_:
            raise DataError(
                f"In the action mask {given!r:.200}, True could mean that a bit must be 1, or "
                "that it may be. Use whole numbers: 0 and 1 fix a bit, and 2 leaves it free."
            )
        _flags(np.where(bits == _FREE, 1, bits))
        yield from np.column_stack([bits != 1, bits != 0])
    else:
        raise ValueError


def _nested(given: Any, sizes: np.ndarray) -> Iterator[np.ndarray]:
    """The masks in tuples that are nested as the array of `sizes` is."""
    if sizes.ndim and isinstance(given, tuple | list):
        for inner, size in zip(given, sizes, strict=True):
            yield from _nested(inner, np.asarray(size))
    elif not sizes.ndim and np.shape(given) == (sizes,):
        yield _flags(given)
    else:
        raise ValueError


def _flags(given: Any) -> np.ndarray:
    """Which entries allow. They are 0 and 1, or probabilities; never logits or action numbers."""
    numbers = np.asarray(given, float)
    if not ((numbers >= 0) & (numbers <= 1)).all():
        raise ValueError
    return numbers > 0


def _or_first(mask: np.ndarray) -> np.ndarray:
    return mask if mask.any() else np.arange(len(mask)) == 0
