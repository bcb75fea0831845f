"""`fit_chain`: from a column of a trace to a Markov chain."""

from typing import Any

import numpy as np

from wavemdp.core.language.declarations import NEXT
from wavemdp.core.support.errors import DataError, number
from wavemdp.traces import evidence
from wavemdp.traces.column import Column
from wavemdp.traces.fitted import FittedChain, MeasuredTable, Origin, checksum
from wavemdp.traces.levels import Bins, Levels, find_levels
from wavemdp.traces.names import Names, listed
from wavemdp.traces.runs import Step, Time, read_runs, time_columns
from wavemdp.traces.table import Table

THIN = 30  # a level left for another fewer times than this has an uncertain length of stay
PREVIEW = 4000


def fit_chain(
    source: Any,
    column: str | None = None,
    bins: Bins = None,
    *,
    name: str = "channel",
    by: Names = None,
    time: Time = None,
    step: Step = None,
    holdout: float = 0.0,
) -> FittedChain:
    """Fit a Markov chain to a column of a CSV, TSV or Parquet file, a data frame, or an array.

    `bins` are cut points, each belonging to the bin above it, or a number of equally full levels.
    Text, and numbers with few values, need none. The state is called `name`; its values are the
    bins' numbers from 0, or else the column's own.

    No step is counted across a missing value, a gap, or from one `by` user to another. A gap is a
    step of over five times the median in the time column: `time` names that column (`False`:
    none), and `step`, such as `1` or `"250ms"`, keeps only rows that far apart. `holdout` is the
    share of each user's last rows that is kept from the fit, for `replay`.

    >>> import wavemdp as wm
    >>> chain = wm.fit_chain({"CQI": [3, 4, 9, 12, None, 10, 5, 8]}, "CQI", bins=[7])
    >>> chain.counts.tolist()
    [[1, 2], [1, 1]]
    >>> m = wm.Model(discount=0.9)
    >>> m.add(chain)
    >>> m.cost("outage", lambda channel: channel == 0)
    """
    holdout = number("holdout", holdout, 0, 0.95)
    table = Table(source, listed(column))
    chosen = _only_column(table) if column is None else table.find(column)
    (values,), runs = read_runs(table, [chosen], by=by, time=time, step=step)
    fitted = ~runs.last(holdout)
    levels = find_levels(values, bins, fitted if holdout else None)
    index = levels.index(values)
    codes = evidence.pair_codes(index, runs.linked & fitted[:-1] & fitted[1:], len(levels))
    counts = evidence.count_pairs(codes, len(levels))
    _require_steps(counts, levels, index, values, holdout)
    later = runs.last(holdout + (1 - holdout) * evidence.CHECKED)[:-1]
    check = evidence.held_out_check(codes, later, counts)
    origin = Origin(
        values.name, levels, tuple(listed(by)), time, step, holdout, len(index), checksum(index)
    )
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
    )
    chain.chain(name, chain.matrix, levels.values)
    chain.start(**{name: dict(zip(levels.values, chain.shares.tolist(), strict=True))})
    plain = chain.declared.tables[NEXT + name]
    chain.declared.tables[NEXT + name] = MeasuredTable(
        plain.label, plain.values, plain.rows, plain.conditionals, origin=origin
    )
    return chain


def _only_column(table: Table) -> int:
    times = {i for entry in time_columns(table) for i in entry}
    others = [i for i in range(len(table.names)) if i not in times]
    if len(others) != 1:
        raise DataError(f"Name the column to fit. Choose from: {', '.join(table.names)}.")
    return others[0]


def _require_steps(
    counts: np.ndarray, levels: Levels, index: np.ndarray, column: Column, holdout: float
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
