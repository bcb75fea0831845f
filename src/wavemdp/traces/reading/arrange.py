"""`read_runs`: from records and a user's options to columns in time order, with their runs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from wavemdp.core.support.errors import DataError
from wavemdp.traces.reading.cells import Kind
from wavemdp.traces.reading.clock import chosen_clock, rising_column, seconds_per_unit
from wavemdp.traces.reading.measurements import Measurements
from wavemdp.traces.reading.options import Reading, given, is_off
from wavemdp.traces.reading.records import Extent, Records
from wavemdp.traces.reading.runs import Runs, cut_at_gaps, in_time_order
from wavemdp.traces.reading.slots import COUNT, cut_at_restarts, in_slots
from wavemdp.traces.reading.users import (
    interleaved_columns,
    names_users,
    user_columns,
    user_label,
    user_numbers,
    user_order,
)
from wavemdp.traces.reading.where import conditions, selected


def read_runs(
    records: Records,
    columns: Sequence[int],
    reading: Reading,
    *,
    kinds: Mapping[int, Kind] | None = None,
    per_slot: Mapping[int, str] | None = None,
    strict: bool = True,
    exact: bool = False,
) -> tuple[list[Measurements], Runs]:
    """Read `columns` by file, by user and in time order, and find their runs.

    With a slot, `per_slot` says how some columns are gathered, and the time column becomes the
    number of rows in each slot. Unless `strict`, doubts become notes and not errors.
    """
    reading = given(reading)
    by, step, slot = reading.get("by"), reading.get("step"), reading.get("slot")
    clock, guessed = find_clock(records, reading)
    keys = [] if isinstance(by, bool) or is_off(by) else records.find_all(by)
    keep = selected(records, reading.get("where"))
    as_text: dict[int, Kind] = {i: "text" for i in keys if i not in (*columns, *clock)}
    every, kinds = [*columns, *keys, *clock], {**as_text, **(kinds or {})}
    read, extent = records.read(every, kinds=kinds, keep=keep, strict=strict, exact=exact)
    column = dict(zip(every, read, strict=True))
    streams, runs = _streams(records, [column[i] for i in keys], extent, keep)
    if not keys and not is_off(by):
        runs = _refuse_interleaving(records, runs, columns, clock, extent, keep, strict)
    steps = None
    if clock:
        times, second = _times([column[i] for i in clock]), seconds_per_unit(column[clock[0]])
        runs = replace(runs, time=" + ".join(records.names[i] for i in clock))
        runs, steps = in_time_order(runs, times, streams)
        if slot is None:
            runs = cut_at_gaps(runs, times, steps, second, step)
        else:
            runs = cut_at_restarts(runs, times, steps)
        if guessed and runs.gaps and not second and strict:
            raise DataError(
                f"{records.title} has no header, and {runs.time} rises like a clock with gaps. "
                f"If it is one, say --time {runs.time}; if not, --time none."
            )
    if len(extent.restarts):
        block = np.searchsorted(extent.restarts, np.arange(sum(extent.sizes)), side="right")
        same = np.diff(_arranged(block if keep is None else block[keep], runs)) == 0
        runs = replace(runs, linked=runs.linked & same)
    chosen = [replace(column[i], values=_arranged(column[i].values, runs)) for i in columns]
    if keep is not None and slot is None:
        runs = _cut_at_rows_left_out(records, runs, reading, keys, keep, steps)
    if slot is not None:
        usual = {i: "last" if column[i].kind == "text" else "mean" for i in columns}
        usual = dict.fromkeys(usual, way) if (way := reading.get("per_slot")) else usual
        ways = usual | dict(per_slot or {}) | dict.fromkeys(clock, COUNT)
        arranged = _arranged(times, runs)
        chosen, runs = in_slots(chosen, [ways[i] for i in columns], runs, arranged, second, slot)
    if keep is not None:
        runs = replace(runs, order=_arranged(np.flatnonzero(keep), runs))
    return chosen, runs


def find_clock(records: Records, reading: Reading) -> tuple[tuple[int, ...], bool]:
    """The time column, and whether it was taken for one only because it rises."""
    clock, guessed = chosen_clock(records, reading), False
    if not clock and not is_off(reading.get("time")):
        headless = len(records.unnamed) == len(records.names) > 1
        if headless or ("slot" in reading and len(records.names) == 1):
            clock, guessed = rising_column(records), True
    if "step" in reading and "slot" in reading:
        raise DataError("Give a step or a slot, not both: slots follow one another without gaps.")
    for option in {"step", "slot"} & reading.keys() if not clock else ():
        raise DataError(
            f"A {option} needs a time column, and {records.title} has none. Name it (--time)."
        )
    if "per_slot" in reading and "slot" not in reading:
        raise DataError("per_slot needs the length of a slot (--slot).")
    return clock, guessed


def _times(clock: list[Measurements]) -> np.ndarray:
    if any(each.kind not in ("time", "number") for each in clock):
        raise DataError(
            f"Column {clock[-1].name!r} holds neither numbers nor times in a known spelling. Give "
            "its pattern with --read time_format=PATTERN, or use row order alone with --time none."
        )
    return clock[0].values if len(clock) == 1 else clock[0].values + clock[1].values


def _arranged(values: np.ndarray, runs: Runs) -> np.ndarray:
    return values if runs.order is None else values[runs.order]


def _streams(
    records: Records, keys: list[Measurements], extent: Extent, keep: np.ndarray | None
) -> tuple[np.ndarray | None, Runs]:
    """Number each row's stream, and arrange the rows one stream after another."""
    rows = sum(extent.sizes) if keep is None else int(np.count_nonzero(keep))
    skipped = sum(
        file.skipped(size) for file, size in zip(records.files, extent.sizes, strict=True)
    )
    notes = list(records.notes)
    if keep is not None:
        notes.append(f"Rows left out by --where: {len(keep) - rows:,} of {len(keep):,}.")
    file = None
    if len(records.files) > 1:
        file = np.repeat(np.arange(len(extent.sizes)), extent.sizes)
        file = file if keep is None else file[keep]
    streams = user_numbers([*([] if file is None else [file]), *(key.values for key in keys)])
    runs = Runs(np.ones(rows - 1, bool), np.zeros(1, np.intp), skipped=skipped, notes=tuple(notes))
    if streams is None:
        return None, runs
    order = user_order(streams) if keys else None
    ordered = streams if order is None else streams[order]
    same = (ordered[1:] == ordered[:-1]) & (ordered[1:] >= 0)
    starts = np.concatenate([[0], np.flatnonzero(~same) + 1])
    firsts = starts if order is None else order[starts]
    files = None if file is None else file[firsts]
    if keys or files is None:
        users = tuple(user_label(keys, row) if streams[row] >= 0 else None for row in firsts)
    else:
        users = tuple(records.files[n].title for n in files)
    return streams, replace(runs, linked=same, starts=starts, order=order, files=files, users=users)


def _refuse_interleaving(
    records: Records,
    runs: Runs,
    columns: Sequence[int],
    clock: Sequence[int],
    extent: Extent,
    keep: np.ndarray | None,
    strict: bool,
) -> Runs:
    """Refuse rows in which users take turns. Pairing them would give a channel that nobody has."""
    masks = None if keep is None else np.split(keep, np.cumsum(extent.sizes)[:-1])
    if not (found := interleaved_columns(records, columns if strict else (), clock, masks)):
        several = [
            name for name in user_columns(records) if records.names.index(name) not in columns
        ]
        if keep is not None or not several:
            return runs
        return runs.noting(
            f"Column {several[0]!r} names several users or links. If they differ, that passes for "
            "memory here. Keep them apart with --by."
        )
    name = found[0] if found[0].isidentifier() else repr(found[0])
    message = (
        f"The rows of {records.title} take turns between users or links, going by "
        f"{' and '.join(map(repr, found[:3]))}. Keep them apart with --by {name}, pick one with "
        "--where, or insist on one run with --by none (by=False)."
    )
    if strict:
        raise DataError(message)
    return runs.noting(message)


def _cut_at_rows_left_out(
    records: Records,
    runs: Runs,
    reading: Reading,
    keys: list[int],
    keep: np.ndarray,
    steps: np.ndarray | None,
) -> Runs:
    """End a run where `where` leaves out a stretch of it, but not at other users' rows."""
    if all(names_users(records.names[records.find(c[0])]) for c in conditions(reading["where"])):
        return runs
    left_out = np.cumsum(~keep)
    if keys:  # count each user's own rows only
        read, _ = records.read(keys, kinds=dict.fromkeys(keys, "text"))
        users = user_numbers([key.values for key in read])
        assert users is not None
        order = user_order(users)
        left_out[order] = np.cumsum(~keep[order])
    cut = runs.linked & (np.diff(_arranged(left_out[keep], runs)) != 0)
    if steps is not None and (forward := steps[steps > 0]).size:
        cut &= steps >= 1.5 * np.median(forward)  # a usual step has nothing missing in it
    if 2 * np.count_nonzero(cut) > np.count_nonzero(runs.linked):
        return runs.noting("The rows kept alternate with others, and were paired across those.")
    return replace(runs, linked=runs.linked & ~cut)
