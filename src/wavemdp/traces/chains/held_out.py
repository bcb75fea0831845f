"""Which rows a fit holds out, and finding them again for `replay`."""

import zlib
from collections import Counter
from collections.abc import Mapping

import numpy as np

from wavemdp.core.support.errors import DataError
from wavemdp.traces.chains.fitted import Origin
from wavemdp.traces.levels import Bins, find_levels
from wavemdp.traces.reading.arrange import read_runs
from wavemdp.traces.reading.options import Reading, given
from wavemdp.traces.reading.records import Records, open_records
from wavemdp.traces.reading.runs import Runs

_ARRANGING = ("by", "time", "step", "slot", "per_slot", "where")  # the options that move rows


def held_out_rows(runs: Runs, share: float) -> np.ndarray:
    """A mask of the last `share` of the files, or in one file of each user's rows."""
    if not share or runs.files is None or len(files := runs.by_file()) == 1:
        return runs.last(share)
    held = np.zeros(len(runs.linked) + 1, bool)
    count = min(max(round(share * len(files)), 1), len(files) - 1)
    held[np.concatenate(files[-count:])] = True
    return held


def checksum(index: np.ndarray) -> int:
    """Recognises a sequence of levels again, in whatever format its file was saved."""
    return zlib.crc32(np.ascontiguousarray(index).data)


def replayed_levels(
    trace: object, sources: Mapping[str, Origin], bins: Bins, reading: Reading, seen: bool
) -> tuple[np.ndarray, bool | None, list[str]]:
    """Levels by (slot, variable, now or next), whether they are held out, and remarks.

    `sources` are the variables to drive. Each is read as its fit read it, unless `reading` says
    otherwise. Rows that a fit saw are left out, unless `seen`.
    """
    reading = given(reading)
    first = next(iter(sources.values()))
    wanted = list(dict.fromkeys(origin.column for origin in sources.values()))
    # Variables that are read alike, such as copies of a channel, share one reading.
    read: dict[str, tuple[Runs, np.ndarray]] = {}
    usable: dict[str, np.ndarray] = {}
    pairs, keys, notes = [], [], list[str]()
    held_out = True if all(origin.rows for origin in sources.values()) else None
    with open_records(trace, wanted, first.reading | reading) as records:
        for name, origin in sources.items():
            options = origin.reading | reading
            if (key := repr((origin.column, origin.levels, origin.checksum, options))) not in read:
                read[key] = _read_levels(records, name, origin, bins, options)
            runs, index = read[key]
            notes += runs.notes
            used = _seen_rows(records, origin, options, runs, index)
            if used.any() and seen:
                held_out, used = False, np.zeros_like(used)
            if used.all():
                raise DataError(
                    f"{name!r} was fitted on all rows of this trace, so none is held out. Fit "
                    "with --holdout 0.3 and solve again, replay another trace, or accept "
                    "optimistic figures with --seen."
                )
            good = (index >= 0) & ~used & _own_rows(origin, runs)
            # Columns of the same rows must stay in step, so a row that one lacks is lost to all.
            rows = repr((origin.user, sorted(options.items(), key=str)))
            usable[rows] = usable.get(rows, runs.linked) & good[:-1] & good[1:]
            pairs.append(np.column_stack([index[:-1], index[1:]]))
            keys.append((origin.column, rows))
    slots = min(int(each.sum()) for each in usable.values())
    if not slots:
        raise DataError("No two consecutive rows are left to replay.")
    # Copies of one channel each begin elsewhere in the rows, or they would fade together.
    copies, placed, shifted = Counter(keys), Counter[tuple[str, str]](), []
    for which, each in zip(keys, pairs, strict=True):
        start = slots * placed[which] // copies[which]
        shifted.append(np.roll(each[usable[which[1]]][:slots], start, axis=0))
        placed[which] += 1
    if max(copies.values()) > 1:
        notes.append("Copies of a channel replay the same rows, each from another point.")
    if any(each.sum() > slots for each in usable.values()):
        notes.append("The channels have unequal numbers of rows, and all stop with the shortest.")
    if runs.skipped:
        notes.append(f"Lines skipped: {runs.skipped:,}.")
    return np.stack(shifted, axis=1), held_out, list(dict.fromkeys(notes))


def _read_levels(
    records: Records, name: str, origin: Origin, bins: Bins, reading: Reading
) -> tuple[Runs, np.ndarray]:
    (column,), runs = read_runs(records, [records.find(origin.column)], reading)
    levels = origin.levels if bins is None else find_levels(column, bins)
    if len(levels) != len(origin.levels):
        raise DataError(f"The bins give {len(levels)} levels; {name!r} has {len(origin.levels)}.")
    return runs, levels.index(column)


def _own_rows(origin: Origin, runs: Runs) -> np.ndarray | bool:
    """The rows of the one user that a part stands for."""
    if origin.user is None or not origin.by:
        return True
    if origin.user not in runs.users:
        raise DataError(f"This trace has no rows where {', '.join(origin.by)} is {origin.user}.")
    return np.repeat([user == origin.user for user in runs.users], runs.sizes)


def _seen_rows(
    records: Records, origin: Origin, reading: Reading, runs: Runs, index: np.ndarray
) -> np.ndarray:
    """The rows that the fit saw, even if it arranged or selected them otherwise."""
    as_fitted = origin.reading
    if not origin.rows or all(reading.get(name) == as_fitted.get(name) for name in _ARRANGING):
        return _recognised(origin, index, runs)
    try:
        then, levels = _read_levels(records, origin.column, origin, None, as_fitted)
    except DataError:  # it lacks the fit's columns or values, so it is another trace, or an extract
        return _recognised(origin, index, runs)
    used = np.flatnonzero(_recognised(origin, levels, then))
    if "slot" in as_fitted:  # a slot stands for many rows, of which only the first is on record
        return np.full(len(index), len(used) > 0)
    now = np.arange(len(index)) if runs.order is None else runs.order
    return np.isin(now, used if then.order is None else then.order[used])


def _recognised(origin: Origin, index: np.ndarray, runs: Runs) -> np.ndarray:
    """The rows that the fit saw, among rows that are arranged as they were for it."""
    used = np.zeros(len(index), bool)
    files = runs.by_file()
    # A fitted file may now be one of several, and fitted files may have been joined into one.
    for rows in files if len(files) == 1 else [*files, np.arange(len(index))]:
        levels = index[rows]
        for size, crc in origin.files:
            used[rows[:size]] |= size <= len(rows) and checksum(levels[:size]) == crc
        if 0 < origin.rows <= len(rows) and checksum(levels[: origin.rows]) == origin.checksum:
            if origin.files:
                used[rows[: sum(size for size, _ in origin.files)]] = True
            elif origin.by and origin.rows == len(rows):
                used[rows] = ~runs.last(origin.holdout)[rows]
            else:  # perhaps with rows appended since
                held = 0 if origin.by else round(origin.rows * origin.holdout)
                used[rows[: origin.rows - held]] = True
    return used
