"""The column that tells a row's time, and the unit that it counts in."""

import re

import numpy as np

from wavemdp.core.support.errors import DataError
from wavemdp.traces.reading.cells import rises
from wavemdp.traces.reading.measurements import Measurements
from wavemdp.traces.reading.names import caseless, unitless
from wavemdp.traces.reading.options import Duration, Reading, is_off
from wavemdp.traces.reading.records import Records

_UNITS = {"ns": 1e-9, "us": 1e-6, "\u03bcs": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0}
_UNIX_SECONDS = 9e8, 5e9  # from 1998 to 2128
_TIME_NAME = re.compile(
    r"(unix|utc|gps|sim|elapsed|epoch)?(t|ts|time|timestamp|datetime|date|elapsed|seconds)"
    r"([mun]?s|sec|utc)?"
)


def time_columns(records: Records) -> list[tuple[int, ...]]:
    """The columns that tell a row's time. A date beside a clock is one entry."""
    first = {i: records.sample(i)[0] for i in range(len(records.names)) if _tells_time(records, i)}
    clocks = [i for i in first if re.match(r"\d\d?:\d\d", first[i])]
    dates = [i for i in first if records.kind(i) == "time" and ":" not in first[i]]
    entries: list[tuple[int, ...]] = [(i,) for i in first]
    if len(clocks) == len(dates) == 1:
        entries = [(dates[0], clocks[0]), *((i,) for i in first if i not in clocks + dates)]
    # One that stands still is a label, such as the day of the test.
    return [each for each in entries if len(set(records.sample(each[-1]))) > 1] or entries[:1]


def chosen_clock(records: Records, reading: Reading) -> tuple[int, ...]:
    """The time column that the user named, or else the only one. Empty if there is none."""
    if is_off(time := reading.get("time")):
        return ()
    entries = time_columns(records)
    if isinstance(time, str):
        i = records.find(time)
        entries = [next((each for each in entries if i in each), (i,))]
    if len(entries) > 1:
        names = ", ".join(repr(records.names[each[-1]]) for each in entries)
        raise DataError(
            f"There are several time columns: {names}. Choose the one that shows gaps "
            "with --time NAME, or use row order alone with --time none."
        )
    if entries and (pattern := reading.get("time_format")):
        records.time_formats[entries[0][-1]] = pattern
    return entries[0] if entries else ()


def rising_column(records: Records) -> tuple[int, ...]:
    """The first column whose numbers grow, which may be a clock under another name or none."""
    return next(((i,) for i in range(len(records.names)) if rises(records.sample(i))), ())


def _tells_time(records: Records, i: int) -> bool:
    name, sample = records.names[i], records.sample(i)
    if not sample or records.kind(i) == "time":
        return bool(sample)
    if (usual := _TIME_NAME.fullmatch(unitless(name))) and len(usual[0]) > 2:
        # Times in a spelling we cannot read are refused later, so that no gap goes unseen.
        return any(letter.isdigit() for cell in sample[:3] for letter in cell)
    # "t" and "rx_time" may be a clock or a measurement. A clock keeps rising.
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return bool(usual or {"time", "timestamp", "ts"} & set(words)) and rises(sample)


def seconds_per_unit(clock: Measurements) -> float | None:
    """From the column's kind, its name, or the size that Unix times have in each unit."""
    if clock.kind == "time":
        return 1.0
    if named := re.search(rf"[\W_]({'|'.join(_UNITS)})\W*$", caseless(clock.name)):
        return _UNITS[named[1]]
    latest, (low, high) = np.fmax.reduce(clock.values[:1000]), _UNIX_SECONDS
    return next((unit for unit in (1, 1e-3, 1e-6, 1e-9) if low < latest * unit < high), None)


def duration(option: str, given: Duration) -> tuple[float, bool]:
    """The number in a step or a slot such as 0.25 or "250ms", and whether it is in seconds."""
    pattern = rf"(\d*[.,]?\d+(?:e[-+]?\d+)?) ?({'|'.join(_UNITS)})?"
    parts = re.fullmatch(pattern, caseless(str(given)))
    if not parts or not (size := float(parts[1].replace(",", "."))):
        raise DataError(f"A {option} is a positive number or a time such as 250ms, not {given!r}.")
    return size * _UNITS.get(parts[2], 1), bool(parts[2])
