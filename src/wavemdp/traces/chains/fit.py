"""`fit_chain`: from a column of a trace to a Markov chain."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Unpack, overload

import numpy as np

from wavemdp.core.support.errors import DataError, number, whole
from wavemdp.traces.chains import evidence
from wavemdp.traces.chains.evidence import THIN
from wavemdp.traces.chains.fitted import FittedChain, Origin, declare_chain
from wavemdp.traces.chains.held_out import checksum, held_out_rows
from wavemdp.traces.chains.hidden import FittedHiddenChain, fit_hidden, hidden_check
from wavemdp.traces.chains.likelihood import MOST_STATES, LevelSequence
from wavemdp.traces.levels import MOST_UNBINNED, Bins, Levels, find_levels
from wavemdp.traces.reading.arrange import find_clock, read_runs
from wavemdp.traces.reading.clock import time_columns
from wavemdp.traces.reading.measurements import Measurements
from wavemdp.traces.reading.names import column_names
from wavemdp.traces.reading.options import Reading, given, is_off
from wavemdp.traces.reading.records import Records, open_records
from wavemdp.traces.reading.runs import Runs
from wavemdp.traces.reading.users import names_users, user_numbers
from wavemdp.traces.reading.where import conditions

PREVIEW = 4000  # rows that are stored for plots
_SHORTEST_BLOCK = 10  # rows on average; a column that changes faster labels rows, not blocks
_UNLIKE_BLOCKS = (
    "The trace holds users or links that differ, one after another, so the pooled chain fits none "
    "of them. Name their column with --by."
)


@overload
def fit_chain(
    source: object,
    column: str | None = None,
    bins: Bins = None,
    *,
    name: str = "channel",
    holdout: float = 0.0,
    hidden: None = None,
    **reading: Unpack[Reading],
) -> FittedChain: ...
@overload
def fit_chain(
    source: object,
    column: str | None = None,
    bins: Bins = None,
    *,
    name: str = "channel",
    holdout: float = 0.0,
    hidden: int,
    **reading: Unpack[Reading],
) -> FittedHiddenChain: ...
def fit_chain(
    source: object,
    column: str | None = None,
    bins: Bins = None,
    *,
    name: str = "channel",
    holdout: float = 0.0,
    hidden: int | None = None,
    **reading: Unpack[Reading],
) -> FittedChain | FittedHiddenChain:
    """Fit a Markov chain to one column of a measured trace, such as a channel's quality.

    Returns a `FittedChain`, which is a part for `Model.add` and prints the evidence for the fit. No
    step is counted across a missing value or a gap, or from one file or user to another.

    Args:
        source: A file, a folder, a glob, a list of them, a data frame, or a dict of columns.
        column: The column to fit. With a `slot` and no column, the rows in each slot are counted.
        bins: Cut points, each of which belongs to the bin above it, or a number of equally full
            levels. Text, and numbers with few values, need none.
        name: The name of the state. Its values are the bins' numbers from 0, or else the column's.
        holdout: The share of the files, or in one file of each user's last rows, that is kept from
            the fit for `replay`.
        hidden: A number of hidden states, such as 2 for a Gilbert-Elliott channel. The result is
            then a `FittedHiddenChain`, in which the column's level is the event `<name>_level`.
        **reading: The options of `Reading`, such as `by`, `where` and `encoding`.

    >>> import wavemdp as wm
    >>> chain = wm.fit_chain({"CQI": [3, 4, 9, 12, None, 10, 5, 8]}, "CQI", bins=[7])
    >>> chain.counts.tolist()
    [[1, 2], [1, 1]]
    >>> m = wm.Model(discount=0.9)
    >>> m.add(chain)
    >>> m.cost("outage", lambda channel: channel == 0)
    """
    holdout, reading = number("holdout", holdout, 0, 0.95), given(reading)
    hidden = None if hidden is None else whole("hidden", hidden, 2, MOST_STATES)
    with open_records(source, column_names(column), reading) as records:
        chosen = _only_column(records, reading) if column is None else records.find(column)
        (values,), runs = read_runs(records, [chosen], reading)
        in_blocks = None if "by" in reading else _in_blocks(records, chosen, runs)
    if "slot" not in reading and not is_off(reading.get("time")):
        _refuse_a_clock(values, runs)
    fitted = ~held_out_rows(runs, holdout)
    levels = find_levels(values, bins, fitted if holdout else None)
    index = levels.index(values)
    codes = evidence.pair_codes(index, runs.linked & fitted[:-1] & fitted[1:], len(levels))
    counts = evidence.count_pairs(codes, len(levels))
    _require_steps(counts, levels, index, values, holdout)
    files = [] if runs.files is None else runs.by_file()
    files = [rows for rows in files if fitted[rows].all()] if len(files) > 1 else []
    checked = evidence.CHECKED if files else holdout + (1 - holdout) * evidence.CHECKED
    later = runs.last(checked)
    users, user_counts, scores = _compared(codes, later[:-1], counts, runs)
    if in_blocks is not None:  # their differences must not pass for memory
        ends = in_blocks.last(evidence.CHECKED)
        if (fair := _compared(codes, ends[:-1], counts, in_blocks)[2]) and fair[0].per_user:
            later, scores = ends, fair
            users, user_counts, runs = (), None, runs.noting(_UNLIKE_BLOCKS)
    check = scores[0] if scores else None
    origin = _origin(values.name, levels, reading, holdout, index, files)
    shown = np.arange(0, len(index), -(-len(index) // PREVIEW))
    chain = FittedChain(
        name=name,
        origin=origin,
        counts=counts,
        held_out=check,
        missing=int(np.count_nonzero(index < 0)),
        placeholders=values.placeholders,
        runs=runs.count,
        gaps=runs.gaps,
        time=runs.time,
        step=runs.step,
        unit=runs.unit,
        notes=(*runs.notes, *_doubts(counts, levels, check)),
        preview=np.array([shown, values.values[shown]]),
        skipped=runs.skipped,
        users=users,
        user_counts=user_counts,
    )
    declare_chain(chain, name, origin, chain.matrix, chain.shares)
    if hidden is None:
        return chain
    if len(levels) == 1:
        raise DataError(f"Column {values.name!r} has one value only, which shows no hidden state.")
    sequence = LevelSequence.of(index, runs.linked).only(fitted)
    compared = scores and hidden_check(sequence, later[fitted], (hidden, len(levels)), *scores)
    return fit_hidden(chain, sequence, hidden, compared, runs.notes)


def _only_column(records: Records, reading: Reading) -> int:
    """With a slot, the time column, which counts the rows. Else the one that has no other use."""
    clock, _ = find_clock(records, reading)
    if "slot" in reading:
        return clock[-1]
    used = {*clock, *(i for entry in time_columns(records) for i in entry)}
    others = [i for i in range(len(records.names)) if i not in used] or list(used)
    if len(others) != 1:
        raise DataError(f"Name the column to fit. Choose from: {', '.join(records.names)}.")
    return others[0]


def _in_blocks(records: Records, chosen: int, runs: Runs) -> Runs | None:
    """The runs with a stream for each block of one user's rows, if some column names several."""
    named = [i for i, name in enumerate(records.names) if i != chosen and names_users(name)]
    keys = records.read(named, strict=False)[0] if named else []
    if not (
        keys := [key for key in keys if np.fmin.reduce(key.values) < np.fmax.reduce(key.values)]
    ):
        return None
    users = user_numbers([key.values for key in keys])
    assert users is not None
    users = users if runs.order is None else users[runs.order]
    starts = np.union1d(runs.starts, np.flatnonzero(np.diff(users)) + 1)
    if len(starts) > len(users) / _SHORTEST_BLOCK:
        return None
    return replace(runs, starts=starts, users=tuple(map(str, users[starts])))


def _refuse_a_clock(column: Measurements, runs: Runs) -> None:
    """Refuse a column that only rises, like the times of packets. Its chain would say nothing."""
    top = column.values[:PREVIEW]
    steps = np.diff(top)[runs.linked[: PREVIEW - 1]]
    rises, falls = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    # A counter such as an age rises too, but it comes back to its values.
    rising = rises > MOST_UNBINNED + 20 * falls and 2 * len(np.unique(top)) > rises
    if column.kind == "time" or (column.kind == "number" and rising):
        raise DataError(
            f"Column {column.name!r} keeps rising, like a clock. If each row is a packet, count "
            f"them in slots with --time {column.name} --slot LENGTH. To fit the column as it is, "
            "say --time none."
        )


def _compared(
    codes: np.ndarray, later: np.ndarray, counts: np.ndarray, runs: Runs
) -> tuple[tuple[str, ...], np.ndarray | None, tuple[evidence.Check, np.ndarray] | None]:
    """The users with any steps, their own counts, and the held-out check that is fair to them."""
    numbers = {user: n for n, user in enumerate(dict.fromkeys(runs.users))}
    if len(numbers) < 2 or len(numbers) * counts.size > evidence.MOST_COUNTS:
        return (), None, evidence.held_out_check(codes, later, counts)
    users = np.repeat([numbers[user] for user in runs.users], runs.sizes)[:-1]
    own = evidence.count_by_user(codes, users, (len(numbers), len(counts)))
    if evidence.users_differ(own):
        check = evidence.held_out_check(codes, later, own, users)
    else:
        check = evidence.held_out_check(codes, later, counts)
    seen = own.sum(axis=(1, 2)) > 0
    return tuple(str(user) for user, n in numbers.items() if seen[n]), own[seen], check


def _origin(
    column: str,
    levels: Levels,
    reading: Reading,
    holdout: float,
    index: np.ndarray,
    files: list[np.ndarray],
) -> Origin:
    """What `replay` needs to read the trace alike, in plain values that can be saved."""
    by, where = reading.get("by"), reading.get("where")
    options = {key: value for key, value in reading.items() if key not in ("by", "time", "step")}
    if isinstance(where, Mapping):
        options["where"] = {name: values for name, _, values in conditions(where)}
    if is_off(by):
        options["by"] = False
    return Origin(
        column,
        levels,
        () if isinstance(by, bool) or is_off(by) else tuple(column_names(by)),
        reading.get("time"),
        reading.get("step"),
        holdout,
        len(index),
        checksum(index),
        tuple((len(rows), checksum(index[rows])) for rows in files),
        options,
    )


def _require_steps(
    counts: np.ndarray, levels: Levels, index: np.ndarray, column: Measurements, holdout: float
) -> None:
    """Refuse a level from which no step was seen: its row would be invented."""
    if not counts.any():
        raise DataError(
            f"Column {column.name!r} has no two consecutive values to count a step from: they "
            "are parted by missing cells or gaps. If it interleaves users, name their column "
            "with --by."
        )
    for level in np.flatnonzero(counts.sum(axis=1) == 0):
        label = f"Level {level} of {column.name!r} ({levels.labels[level]})"
        if not (seen := np.count_nonzero(index == level)):
            low, high = np.nanmin(column.values), np.nanmax(column.values)
            raise DataError(
                f"{label} is never seen; the values run from {low:g} to {high:g}. Move or remove "
                "a cut point."
            )
        where = "held out or " * bool(holdout) + "at the end of a run"
        raise DataError(
            f"{label} is seen only in rows that are {where} ({seen:,}), so nothing shows where it "
            "leads. Merge it with another level, or use a longer trace."
        )


def _doubts(counts: np.ndarray, levels: Levels, check: evidence.Check | None) -> list[str]:
    notes = []
    left = counts.sum(axis=1) - counts.diagonal()
    if len(levels) == 1:
        notes.append("The column has one value only, so the chain never moves.")
    elif thin := [f"{levels.labels[i]!r} ({left[i]})" for i in np.flatnonzero(left < THIN)]:
        notes.append(
            f"Too little evidence: fewer than {THIN} moves to another level were seen from "
            f"{', '.join(thin[:8])}{', ...' * (len(thin) > 8)}. Go by the intervals."
        )
    if (unseen := np.count_nonzero(counts == 0)) > 0:
        notes.append(f"Transitions never seen, which have probability 0 here: {unseen:,}.")
    if check is None:
        notes.append("Too few steps for a held-out check.")
    return notes
