"""Which rows of a table follow one another: time columns, interleaved users, gaps and runs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from wavemdp.core.support.errors import DataError
from wavemdp.traces.cells import Kind
from wavemdp.traces.column import Column
from wavemdp.traces.names import Names, folded, unitless
from wavemdp.traces.table import Table

GAP = 5  # a step of more than this many median steps is a gap

Time = str | bool | None
Step = float | str | None

_ENOUGH_STEPS = 200_000  # drawn from a longer trace to find its median
_UNITS = {"ns": 1e-9, "us": 1e-6, "\u03bcs": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0}
_TIME_NAME = re.compile(
    r"(unix|utc|gps|sim|elapsed|epoch)?(t|ts|time|timestamp|datetime|date|elapsed|seconds)"
    r"([mun]?s|sec|utc)?"
)


@dataclass(frozen=True)
class Runs:
    """How rows in time order, one user after another, fall into unbroken runs."""

    linked: np.ndarray  # whether row i + 1 follows row i
    starts: np.ndarray  # the first row of each user
    order: np.ndarray | None = None  # the file's row numbers, if they were rearranged
    time: str | None = None
    step: float | None = None  # the median, in seconds where `unit` is "s"
    unit: str = ""
    gaps: int = 0
    longest_gap: float = 0.0
    notes: tuple[str, ...] = ()

    @property
    def count(self) -> int:
        """The number of runs."""
        return len(self.linked) + 1 - int(np.count_nonzero(self.linked))

    def last(self, share: float) -> np.ndarray:
        """A mask of the last `share` of each user's rows."""
        sizes = np.diff(self.starts, append=len(self.linked) + 1)
        held = np.round(sizes * share).astype(np.intp)
        lengths = np.column_stack([sizes - held, held]).ravel()
        return np.repeat(np.tile([False, True], len(sizes)), lengths)


def time_columns(table: Table) -> list[tuple[int, ...]]:
    """The columns that tell a row's time. A date beside a clock is one entry."""
    found = [i for i in range(len(table.names)) if _tells_time(table, i)]
    clocks = [i for i in found if re.match(r"\d\d?:\d\d", table.sample(i)[0])]
    dates = [i for i in found if table.kind(i) == "time" and ":" not in table.sample(i)[0]]
    entries: list[tuple[int, ...]] = [(i,) for i in found]
    if len(clocks) == len(dates) == 1:
        entries = [(dates[0], clocks[0]), *((i,) for i in found if i not in clocks + dates)]
    if len(entries) > 1:  # one that stands still is a label, such as the day of the test
        entries = [each for each in entries if len(set(table.sample(each[-1]))) > 1] or entries[:1]
    return entries


def read_runs(
    table: Table,
    columns: Sequence[int],
    *,
    by: Names = None,
    time: Time = None,
    step: Step = None,
    kinds: Mapping[int, Kind] | None = None,
    strict: bool = True,
    exact: bool = False,
) -> tuple[list[Column], Runs]:
    """Read `columns` in time order, one user after another, and find their runs."""
    clock = _chosen_time(table, time)
    if step is not None and not clock:
        raise DataError(
            f"A step needs a time column, and {table.title} has none. Name it (--time)."
        )
    keys = table.find_all(by)
    as_text: dict[int, Kind] = {i: "text" for i in keys if i not in (*columns, *clock)}
    every = [*columns, *keys, *clock]
    read = table.read(every, kinds={**as_text, **(kinds or {})}, strict=strict, exact=exact)
    column = dict(zip(every, read, strict=True))
    users = _users([column[i] for i in keys])
    if clock:
        runs = _timed_runs([column[i] for i in clock], users, step)
    else:
        order = None if users is None else _user_order(users)
        same = _same_user(users, order, len(read[0].values))
        runs = Runs(same, _starts(same), order)
    chosen = read[: len(columns)]
    if runs.order is not None:
        chosen = [replace(each, values=each.values[runs.order]) for each in chosen]
    return chosen, runs


def _tells_time(table: Table, i: int) -> bool:
    if not table.sample(i) or table.kind(i) == "time":
        return bool(table.sample(i))
    name = table.names[i]
    if _TIME_NAME.fullmatch(unitless(name)) and len(unitless(name)) > 2:
        # Times in a spelling we cannot read are refused later, so that no gap goes unseen.
        return any(letter.isdigit() for letter in table.sample(i)[0])
    # "t" and "rx_time" may be a clock or a measurement. A clock keeps rising.
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
    named = _TIME_NAME.fullmatch(unitless(name)) or {"time", "timestamp", "ts"} & set(words)
    return bool(named) and table.rises(i)


def _chosen_time(table: Table, time: Time) -> tuple[int, ...]:
    if time is False or (isinstance(time, str) and time.lower() == "none"):
        return ()
    entries = time_columns(table)
    if time is not None and time is not True:
        i = table.find(time)
        return next((each for each in entries if i in each), (i,))
    if len(entries) > 1:
        names = ", ".join(repr(table.names[each[-1]]) for each in entries)
        raise DataError(
            f"There are several time columns: {names}. Choose the one that shows gaps "
            "with --time NAME, or use row order alone with --time none."
        )
    return entries[0] if entries else ()


def _users(keys: list[Column]) -> np.ndarray | None:
    """A number for each row's user, or -1 where that is missing."""
    import pandas as pd

    users = None
    for key in keys:
        codes, distinct = pd.factorize(key.values)
        if users is not None:
            both = pd.factorize(users * len(distinct) + codes)[0]
            codes = np.where((users < 0) | (codes < 0), -1, both)
        users = codes
    return users


def _user_order(users: np.ndarray) -> np.ndarray:
    # NumPy sorts 16-bit integers by radix, in linear time.
    return np.argsort(users.astype(np.int16) if users.max() < 2**15 else users, kind="stable")


def _same_user(users: np.ndarray | None, order: np.ndarray | None, rows: int) -> np.ndarray:
    if users is None:
        return np.ones(rows - 1, bool)
    ordered = users[order]
    return (ordered[1:] == ordered[:-1]) & (ordered[1:] >= 0)


def _starts(same_user: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.flatnonzero(~same_user) + 1])


def _timed_runs(clock: list[Column], users: np.ndarray | None, step: Step) -> Runs:
    name = " + ".join(each.name for each in clock)
    if any(each.kind not in ("time", "number") for each in clock):
        raise DataError(
            f"Column {name!r} holds neither numbers nor times in a known spelling. Write them "
            "like 2024-03-15 10:00:00, or use row order alone with --time none."
        )
    times = clock[0].values if len(clock) == 1 else clock[0].values + clock[1].values
    order = None if users is None else _user_order(users)
    same = _same_user(users, order, len(times))
    notes = []

    def steps_in(order: np.ndarray | None) -> np.ndarray:
        steps = np.diff(times if order is None else times[order])
        if users is not None:
            steps[~same] = np.nan
        return steps

    steps = steps_in(order)
    forward, backward = int(np.count_nonzero(steps > 0)), int(np.count_nonzero(steps < 0))
    if 3 * backward > forward:
        # Newest first, or shuffled. Runs that each restart the clock must not be merged, though.
        newest_first = backward > 9 * forward
        rows = np.arange(len(times)) * (-1 if newest_first else 1)
        resorted = np.lexsort((rows, times) if users is None else (rows, times, users))
        if newest_first or np.count_nonzero(steps_in(resorted) == 0) < len(steps) / 2:
            order, steps, backward = resorted, steps_in(resorted), 0
            forward = int(np.count_nonzero(steps > 0))
            notes.append(f"The rows were not in the order of {name!r}, and were sorted by it.")
    if untimed := np.count_nonzero(np.isnan(times)):
        notes.append(f"Rows with no time, which join no pair: {untimed:,}.")
    if backward:
        notes.append(f"Time goes back at {backward:,} rows; each starts a new run.")
    if forward < len(steps) * 2 / 3 and 3 * np.count_nonzero(steps == 0) > len(steps):
        notes.append(
            f"{np.mean(steps == 0):.0%} of rows have the time of the row before. If the file "
            "interleaves users or links, name their column with --by."
        )
    median = _median_step(steps, forward)
    second = _seconds_per_unit(clock[0], times)
    linked = steps <= GAP * median
    if backward:
        linked &= steps >= 0
    breaks = steps[~linked]
    gaps = breaks[breaks > 0]
    unit = "s" if second else ""
    if step is not None:
        wanted = _parsed_step(step, second, median)
        linked, gaps = np.abs(steps - wanted) < wanted / 2, steps[steps >= 1.5 * wanted]
        if not linked.any():
            raise DataError(
                f"No two consecutive rows are a step of {step} apart in {name!r}; the median "
                f"step is {median * (second or 1):g} {unit}".rstrip()
                + "."
            )
    scale = second or 1.0
    longest = float(gaps.max(initial=0)) * scale
    return Runs(
        linked, _starts(same), order, name, median * scale, unit, len(gaps), longest, tuple(notes)
    )


def _median_step(steps: np.ndarray, forward: int) -> float:
    """The median of the `forward` steps. A coarse clock repeats itself, which says nothing."""
    if len(steps) > _ENOUGH_STEPS and forward > len(steps) / 10:
        steps = np.random.default_rng(0).choice(steps, _ENOUGH_STEPS)
    return float(np.quantile(steps[steps > 0], 0.5, method="lower")) if forward else 0.0


def _seconds_per_unit(clock: Column, times: np.ndarray) -> float | None:
    """From the column's kind, its name, or the size that Unix times have in each unit."""
    if clock.kind == "time":
        return 1.0
    named = re.search(r"[\W_](ns|us|\u03bcs|ms|s|min|h)\W*$", folded(clock.name))
    if named:
        return _UNITS[named[1]]
    latest = np.fmax.reduce(times[:1000])
    return next((unit for unit in (1, 1e-3, 1e-6, 1e-9) if 9e8 < latest * unit < 5e9), None)


def _parsed_step(step: Step, second: float | None, median: float) -> float:
    """A step such as 1, 0.25 or "250ms", in the unit of the time column."""
    parts = re.fullmatch(rf"(\d*[.,]?\d+(?:e[-+]?\d+)?) ?({'|'.join(_UNITS)})?", folded(str(step)))
    if not parts or not (size := float(parts[1].replace(",", "."))):
        raise DataError(f"A step is a positive number or a time such as 250ms, not {step!r}.")
    if parts[2]:
        return size * _UNITS[parts[2]] / (second or 1)
    # On a clock in milliseconds, 250 and 0.25 can each mean just one thing.
    return min(size, size / (second or 1), key=lambda each: abs(np.log(each / (median or each))))
