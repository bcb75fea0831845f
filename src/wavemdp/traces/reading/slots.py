"""`slot=`: from a row for each packet to a row for each slot."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from wavemdp.core.support.errors import DataError, unknown
from wavemdp.traces.reading.clock import duration
from wavemdp.traces.reading.measurements import Measurements
from wavemdp.traces.reading.options import Duration
from wavemdp.traces.reading.runs import Runs, rounding

MOST_SLOTS = 50_000_000  # about 2 GB while they are counted
LATE = 0.01  # of the trace's span; a clock that goes back further has restarted
# The ways to gather a column's values in a slot. The time column itself becomes a count of rows.
COUNT = "count"
WAYS = ("mean", "sum", "min", "max", "first", "last")


def cut_at_restarts(runs: Runs, times: np.ndarray, steps: np.ndarray) -> Runs:
    """End a run where the clock restarts, and sort the packets that are merely logged late."""
    span = np.fmax.reduce(times) - np.fmin.reduce(times)
    linked = steps >= -LATE * span
    if restarts := np.count_nonzero(steps < -LATE * span):
        runs = runs.noting(f"Time goes back at {restarts:,} rows; each starts a new run.")
    if untimed := np.count_nonzero(np.isnan(times)):
        runs = runs.noting(f"Rows with no time, each of which ends a run: {untimed:,}.")
    if (steps[linked] < 0).any():
        order = np.arange(len(times)) if runs.order is None else runs.order
        run = np.concatenate([[0], np.cumsum(~linked)])
        runs = replace(runs, order=order[np.lexsort((times[order], run))])
    return replace(runs, linked=linked)


def in_slots(
    columns: Sequence[Measurements],
    ways: Sequence[str],
    runs: Runs,
    times: np.ndarray,
    second: float | None,
    slot: Duration,
) -> tuple[list[Measurements], Runs]:
    """Gather arranged rows into the slots [k * slot, (k + 1) * slot) of the clock.

    Each of `runs` becomes the slots from its first row to its last. A silence in it is no gap:
    its slots have a count and a sum of 0, and no other value.
    """
    size, in_seconds = duration("slot", slot)
    if in_seconds and not second:
        raise DataError(
            f"The unit of {runs.time!r} is unknown, so give the slot as a plain number."
        )
    length = size / (second or 1) if in_seconds else size
    # A time on a slot's edge, such as 0.3 in slots of 0.1, must not be rounded into the one before.
    ticks = np.floor((times + min(2 * rounding(times), length / 100)) / length)
    advance = np.where(runs.linked, np.diff(ticks), 1)
    if (total := advance.sum() + 1) > MOST_SLOTS:
        raise DataError(
            f"Slots of {slot} would number {total:,.0f}, and the limit is {MOST_SLOTS:,}. Use "
            "longer slots, or leave out a long pause with --where."
        )
    where = np.concatenate([[0], np.cumsum(advance)]).astype(np.intp)
    linked = np.ones(where[-1], bool)
    linked[where[:-1][~runs.linked]] = False
    scale, unit = second or 1.0, "s" if second else ""
    notes = [f"{len(times):,} rows were gathered into {int(total):,} slots."]
    if (silence := advance.max(initial=0) - 1) > max(total / 4, 100):
        notes.append(
            f"One silence fills {silence:,.0f} slots. If the logger was off, split the file there."
        )
    gathered = [_gathered(each, way, where) for each, way in zip(columns, ways, strict=True)]
    source_rows = np.arange(len(times)) if runs.order is None else runs.order
    order = source_rows[np.searchsorted(where, np.arange(where[-1] + 1))]
    runs = replace(runs, linked=linked, starts=where[runs.starts], order=order)
    return gathered, replace(runs, step=length * scale, unit=unit).noting(*notes)


def _gathered(column: Measurements, way: str, where: np.ndarray) -> Measurements:
    """`where` is each row's slot, and never falls."""
    slots = where[-1] + 1
    if way == COUNT:
        return Measurements(column.name, "number", np.bincount(where).astype(float))
    if way not in WAYS:
        raise DataError(unknown("per_slot", way, WAYS))
    if column.kind == "text" and way not in ("first", "last"):
        raise DataError(f"Column {column.name!r} holds text, which has no {way} in a slot.")
    known = ~np.isnan(column.values)
    values, at = column.values[known], where[known]
    gathered = np.full(slots, np.nan)
    if way == "sum":  # a sum with a term missing is missing
        gathered = np.bincount(where, column.values)
    elif len(values):
        firsts = np.flatnonzero(np.diff(at, prepend=-1))
        counts = np.diff(firsts, append=len(at))
        if way in ("first", "last"):
            gathered[at[firsts]] = values[firsts if way == "first" else firsts + counts - 1]
        else:
            reduce = {"mean": np.add, "min": np.minimum, "max": np.maximum}[way].reduceat
            gathered[at[firsts]] = reduce(values, firsts) / (counts if way == "mean" else 1)
    return replace(column, values=gathered)
