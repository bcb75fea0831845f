"""The argument `bins`: which coordinates of a `Box` are cut into levels, and where."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np

from wavemdp.core.language.space import folded
from wavemdp.core.support.errors import ModelError, brief, unknown, whole
from wavemdp.gym.spaces import Coordinate

Cuts: TypeAlias = tuple[float, ...]
Bins: TypeAlias = "int | np.ndarray | Sequence[float | Bins] | Mapping[str, Bins]"
MOST_LEVELS = 1000  # as for a trace


def requested(
    bins: "Bins | None", states: Mapping[str, Coordinate], actions: Mapping[str, Coordinate]
) -> dict[str, int | Cuts]:
    """A number of levels, or the cuts, for each coordinate that is to be binned.

    >>> requested([3, [0]], dict.fromkeys("xy", Coordinate(-1, 1, False, True)), {})
    {'x': 3, 'y': (0.0,)}
    """
    boxed = {name: each for name, each in {**states, **actions}.items() if each.boxed}
    needed = [name for name, each in boxed.items() if each.values is None]
    found: dict[str, int | Cuts] = {}
    if isinstance(bins, Mapping):
        for key in sorted(bins, key=lambda key: len(str(key))):  # a longer name overrides
            inside = [name for name in boxed if name.startswith(f"{key}_")]
            if not (names := [key] if key in boxed else inside):
                raise ModelError(f"bins: {unknown('coordinate of a Box', key, boxed)}")
            found |= _spread(bins[key], names)
    elif bins is not None:
        if not (names := needed or [name for name in boxed if name in states]):
            raise ModelError("bins= cuts a Box into levels, and this environment observes none.")
        if not isinstance(bins, Real):  # a list is about the observation, if that needs one
            names = [name for name in names if name in states] or names
        found = _spread(bins, names)
    if missing := [name for name in needed if name not in found]:
        raise ModelError(
            f"The {'observation' if missing[0] in states else 'action'} space is continuous or "
            f"unbounded in {', '.join(folded(dict.fromkeys(missing, '')))}. Give bins (--bins): a "
            "number of levels, a list of cuts, or a dict of these by name."
        )
    return found


def _spread(bins: Any, names: list[str]) -> dict[str, int | Cuts]:
    """The same bins for all the `names`, or an entry of a list for each."""
    bins = bins.tolist() if isinstance(bins, np.ndarray) else bins
    if isinstance(bins, Sequence) and not isinstance(bins, str):
        nested = any(isinstance(each, Sequence | np.ndarray) for each in bins)
        counts = len(bins) == len(names) > 1 and all(
            isinstance(each, Integral) and int(each) > 0 for each in bins
        )
        if counts and all(a < b for a, b in pairwise(bins)):
            raise ModelError(
                f"bins={bins} could be cuts, or a number of levels for each coordinate. Write cuts "
                f"as {[float(each) for each in bins]}, and numbers of levels as "
                f"{dict(zip(names, bins, strict=True))}."
            )
        if nested and len(bins) != len(names):
            raise ModelError(f"bins has {len(bins)} entries, for {len(names)} coordinates to bin.")
        if nested or counts:
            return {name: _checked(each) for name, each in zip(names, bins, strict=True)}
    return dict.fromkeys(names, _checked(bins))


def _checked(bins: Any) -> int | Cuts:
    if isinstance(bins, Integral):
        return whole("The number of levels in bins", bins, 1, MOST_LEVELS)
    listed = isinstance(bins, Sequence | np.ndarray) and all(isinstance(x, Real) for x in bins)
    cuts = [float(cut) for cut in bins] if listed else [math.nan]
    if len(cuts) > MOST_LEVELS or any(not a < b for a, b in pairwise(cuts)) or np.isnan(cuts).any():
        raise ModelError(
            f"Bins are a whole number of levels, or a list of up to {MOST_LEVELS} rising cuts "
            f"such as [-0.5, 0.5], not {brief(bins)}."
        )
    return tuple(filter(math.isfinite, cuts))  # the first and last bins are open anyway


def chosen_cuts(name: str, coordinate: Coordinate, levels: int, seen: np.ndarray) -> Cuts:
    """Cuts into bins that the values `seen` fill equally. Ties may leave fewer `levels`.

    If those values show no spread, the bins are equally wide between the bounds.

    >>> unit = Coordinate(0, 1, False, True)
    >>> chosen_cuts("x", unit, 2, np.array([0, 0.25, 0.5, 1]))
    (0.375,)
    >>> chosen_cuts("x", unit, 4, np.ones(9))
    (0.25, 0.5, 0.75)
    """
    distinct, counts = np.unique(seen[np.isfinite(seen)], return_counts=True)
    if len(distinct) > 1:
        gaps = (distinct[:-1] + distinct[1:]) / 2
        if len(distinct) <= levels:
            return tuple(gaps.tolist())
        below = counts.cumsum()[:-1] / counts.sum()  # the share of the values below each gap
        nearest = abs(below - np.arange(1, levels)[:, None] / levels).argmin(axis=1)
        return tuple(gaps[np.unique(nearest)].tolist())
    if levels == 1 or math.isfinite(coordinate.high - coordinate.low):
        steps = range(1, levels if coordinate.high > coordinate.low else 1)
        return tuple(
            coordinate.low + (coordinate.high - coordinate.low) * i / levels for i in steps
        )
    if not len(distinct):
        raise ModelError(f"{name} has no bounds, and no samples to go by. Give its bins as cuts.")
    value = float(distinct[0])
    return (value, math.nextafter(value, math.inf))[1 - levels :]  # below it, at it, above it


def action_values(name: str, coordinate: Coordinate, bins: int | Cuts) -> tuple[float, ...]:
    """The values that a continuous action may take: those listed, or evenly spaced ones."""
    low, high = coordinate.low, coordinate.high
    if isinstance(bins, int):
        if not math.isfinite(high - low):
            raise ModelError(f"{name} has no bounds. List its values: bins={{{name!r}: [...]}}.")
        spaced = np.linspace(low, high, bins) if bins > 1 else np.array([(low + high) / 2])
        bins = tuple(np.unique(spaced.round() if coordinate.whole else spaced).tolist())
    # Bounds of 32 bits lie a little inside a typed value such as 0.7.
    inside = [np.float32(low) <= np.float32(value) <= np.float32(high) for value in bins]
    if not (bins and all(inside)) or (coordinate.whole and any(value % 1 for value in bins)):
        kind = "whole numbers" if coordinate.whole else "numbers"
        raise ModelError(f"{name} takes {kind} from {low:g} to {high:g}, not {list(bins)}.")
    return tuple(map(int, bins)) if coordinate.whole else bins
