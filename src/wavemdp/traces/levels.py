"""Turning a column into a few levels."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from wavemdp.core.support.errors import DataError
from wavemdp.core.support.storage import saved
from wavemdp.traces.reading.measurements import Measurements
from wavemdp.traces.reading.names import caseless, value_key

MOST_LEVELS = 1000
MOST_UNBINNED = 32  # distinct numbers that a channel may have without bins
_FEW_CUTS = 24  # up to which comparing with each beats a binary search

Bins = int | float | str | Sequence[float] | np.ndarray | None


@saved("levels")
@dataclass(frozen=True)
class Levels:
    """The values that a state takes, and the cut points between them if they are bins.

    >>> Levels((0, 1, 2), (7.0, 11.0)).labels
    ('< 7', '[7, 11)', '>= 11')
    """

    values: tuple[Hashable, ...]
    cuts: tuple[float, ...] | None = None

    def __len__(self) -> int:
        return len(self.values)

    def verify(self) -> None:
        """Check, on loading, that the values differ, and that rising cuts lie between them."""
        cuts = np.array(self.cuts or (), np.float64)
        parted = len(cuts) == len(self) - 1 > 0 and np.isfinite(cuts).all()
        if not 0 < len(set(self.values)) == len(self) or not (
            self.cuts is None or (parted and (np.diff(cuts) > 0).all())
        ):
            raise ValueError("a trace's levels do not match their cut points")

    @property
    def labels(self) -> tuple[str, ...]:
        """What each level means in the file."""
        if self.cuts is None:
            return tuple(map(str, self.values))
        cuts = [f"{cut:.10g}" for cut in self.cuts]
        return (f"< {cuts[0]}", *(f"[{a}, {b})" for a, b in pairwise(cuts)), f">= {cuts[-1]}")

    def index(self, column: Measurements) -> np.ndarray:
        """The level of each row, or -1 where it is missing."""
        missing = np.isnan(column.values)
        if self.cuts is not None:
            _require_numbers(column)
            found = _bin(column.values, self.cuts)
        else:
            found = self._look_up(column, missing)
        found[missing] = -1
        return found

    def _look_up(self, column: Measurements, missing: np.ndarray) -> np.ndarray:
        import pandas as pd

        codes, distinct = pd.factorize(column.values)
        cells = [column.labels[int(x)] if column.labels else _plain(x) for x in distinct]
        known = {value_key(value): i for i, value in enumerate(self.values)}
        for code, cell in enumerate(cells):
            if value_key(cell) not in known:
                shown = ", ".join(map(repr, self.values[:12])) + (", ..." * (len(self) > 12))
                raise DataError(
                    f"Column {column.name!r} holds {cell!r} in {np.sum(codes == code):,} rows, "
                    f"which is none of its values: {shown}."
                )
        return np.array([*(known[value_key(cell)] for cell in cells), -1], np.int32)[codes]


def find_levels(
    column: Measurements, bins: Bins, rows: np.ndarray | None = None, most: int = MOST_UNBINNED
) -> Levels:
    """Cut at `bins`, or into that many bins that `rows` fill equally, or else keep the values."""
    if np.isnan(np.fmax.reduce(column.values)):
        raise DataError(f"Column {column.name!r} has no values: all its cells are missing.")
    if bins is None:
        return _own_levels(column, most)
    _require_numbers(column)
    # As typed, "4" is a number of levels, while "7,11" and "4.0" are cut points.
    if str(bins).strip().isdecimal():
        cuts = _quantile_cuts(column, int(str(bins)), rows)
    else:
        cuts = _given_cuts(bins.strip("[], ").split(",") if isinstance(bins, str) else bins)
    return Levels(tuple(range(len(cuts) + 1)), tuple(cuts.tolist()))


def _bin(values: np.ndarray, cuts: Sequence[float]) -> np.ndarray:
    if len(cuts) > _FEW_CUTS:
        return np.searchsorted(cuts, values, side="right").astype(np.int16)
    found = np.zeros(len(values), np.int8)
    for cut in cuts:
        found += values >= cut
    return found


def _plain(number: float) -> int | float:
    return int(number) if float(number).is_integer() else float(number)


def _require_numbers(column: Measurements) -> None:
    if column.kind == "text":
        shown = ", ".join(map(repr, column.labels[:3]))
        raise DataError(f"Column {column.name!r} holds text ({shown}), which takes no bins.")


def _own_levels(column: Measurements, most: int) -> Levels:
    import pandas as pd

    if column.kind == "text":
        if len(column.labels) > max(most, MOST_LEVELS):
            raise DataError(
                f"Column {column.name!r} has {len(column.labels):,} different texts; the limit "
                f"is {max(most, MOST_LEVELS):,} levels."
            )
        truths = {caseless(label) for label in column.labels} == {"false", "true"}
        return Levels((False, True) if truths else column.labels)
    distinct = pd.unique(column.values)
    distinct = np.sort(distinct[~np.isnan(distinct)])
    if len(distinct) > most:
        raise DataError(
            f"Column {column.name!r} has {len(distinct):,} different numbers, from "
            f"{distinct[0]:g} to {distinct[-1]:g}. Give it bins (--bins): cut points, or a "
            "number of levels."
        )
    return Levels(tuple(map(_plain, distinct)))


def _given_cuts(bins: Bins | list[str]) -> np.ndarray:
    try:
        cuts = np.atleast_1d(np.asarray(bins, float))
    except (TypeError, ValueError):
        cuts = np.empty(0)
    if cuts.ndim > 1 or not 0 < len(cuts) < MOST_LEVELS or not np.isfinite(cuts).all():
        raise DataError(
            f"Bins are a number of levels, or a list of 1 to {MOST_LEVELS - 1} finite cut points "
            f"such as [7, 11], not {str(bins)[:60]!r}."
        )
    if (np.diff(cuts) <= 0).any():
        raise DataError(f"Cut points must rise, and {cuts.tolist()} do not: a bin would collapse.")
    return cuts


def _quantile_cuts(column: Measurements, levels: int, rows: np.ndarray | None) -> np.ndarray:
    if not 2 <= levels <= MOST_LEVELS:
        raise DataError(
            f"The number of levels must be from 2 to {MOST_LEVELS}, not {levels}. For one cut "
            f"point at {levels}, write {levels}.0 or [{levels}]."
        )
    ordered = np.sort(column.values if rows is None else column.values[rows])
    ordered = ordered[: np.searchsorted(ordered, np.nan)]
    if not len(ordered):
        raise DataError(f"Column {column.name!r} has values only in the rows that are held out.")
    cuts = ordered[np.arange(1, levels) * len(ordered) // levels]
    edges = np.concatenate([ordered[:1], cuts])
    if (np.diff(edges) > 0).all():
        return cuts
    distinct = ordered[np.concatenate([[True], np.diff(ordered) > 0])]
    if len(distinct) == levels:
        return distinct[1:]
    tied = edges[np.argmin(np.diff(edges) > 0)]
    advice = f"It has only {len(distinct)} different values, so it needs no bins."
    if len(distinct) > levels:
        usable = distinct[np.unique(np.searchsorted(distinct, [*cuts, tied], "right") - 1)]
        example = sorted({*usable[usable > distinct[0]], *distinct[distinct > tied][:1]})
        advice = f"Give cut points instead, such as {','.join(str(float(x)) for x in example)}."
    raise DataError(
        f"The {levels} bins of {column.name!r} collapse: {np.mean(ordered == tied):.0%} of its "
        f"values equal {tied:g}, so equally full bins do not exist. {advice}"
    )
