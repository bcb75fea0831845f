"""What a trace holds: its columns, missing values, gaps and runs."""

from dataclasses import dataclass
from typing import Unpack

import numpy as np

from wavemdp.core.support.display import in_columns
from wavemdp.traces.reading.arrange import read_runs
from wavemdp.traces.reading.clock import time_columns
from wavemdp.traces.reading.measurements import Measurements
from wavemdp.traces.reading.options import Reading, given
from wavemdp.traces.reading.records import open_records
from wavemdp.traces.report import skipping, timing

BATCH = 12  # columns held in memory at once


@dataclass(frozen=True)
class ColumnSummary:
    """`missing` includes the placeholders and the unreadable cells."""

    name: str
    kind: str
    missing: int
    placeholders: int
    unreadable: int
    distinct: int
    low: float | None = None
    high: float | None = None
    labels: tuple[str, ...] = ()

    def cells(self) -> list[str]:
        """The column's line in the printed table."""
        counts = self.missing, self.placeholders, self.unreadable, self.distinct
        values = ", ".join(self.labels) + ", ..." * (self.distinct > len(self.labels) > 0)
        values = values[:60] if self.low is None else f"{self.low:.6g} to {self.high:.6g}"
        return [self.name, self.kind, *(f"{count:,}" for count in counts), values]


@dataclass(frozen=True)
class TraceSummary:
    """A trace's size, timing and columns. `step` is the median, in seconds if `unit` is "s"."""

    rows: int
    time: str | None
    step: float | None
    unit: str
    gaps: int
    longest_gap: float
    runs: int
    columns: tuple[ColumnSummary, ...]
    notes: tuple[str, ...]
    skipped: int  # lines that held no data
    files: int

    def __repr__(self) -> str:
        head = ["column", "kind", "missing", "placeholders", "unreadable", "distinct", "values"]
        runs = timing(self.time, self.step, self.unit, self.gaps, self.runs)
        longest = f" Longest gap: {self.longest_gap:,.10g} {self.unit}".rstrip() + "."
        table = in_columns([head, *(column.cells() for column in self.columns)])
        files = f" in {self.files:,} files" * (self.files > 1)
        rows = f"Rows: {self.rows:,}{files}.{skipping(self.skipped)}"
        return "\n".join([*table, rows, runs + longest * bool(self.gaps), *self.notes])


def describe_trace(source: object, **reading: Unpack[Reading]) -> TraceSummary:
    """List a trace's columns, missing values and gaps, to see what is in it before fitting it.

    `source` and the options of `Reading` are as in `fit_chain`. Returns a `TraceSummary`, which
    prints as a table.

    >>> summary = describe_trace({"time": [0, 1, 2, 60, 61], "cqi": [7, 8, None, 8, 9]})
    >>> summary.runs, summary.columns[1].missing
    (2, 1)
    """
    reading, notes = given(reading), []
    with open_records(source, (), reading) as records:
        if "time" not in reading and len(entries := time_columns(records)) > 1:
            names = ", ".join(repr(records.names[each[-1]]) for each in entries)
            notes.append(f"There are several time columns: {names}. Choose one with --time.")
            if "slot" not in reading:
                reading["time"] = False
        every, columns = range(len(records.names)), list[ColumnSummary]()
        for start in every[::BATCH]:
            batch = every[start : start + BATCH]
            if start and not reading.keys() & {"where", "slot"}:  # row order changes no summary
                read, _ = records.read(batch, strict=False)
            else:
                read, runs = read_runs(records, batch, reading, strict=False)
            columns += map(_summary, read)
    blank = [i for i in records.unnamed if not columns[i].distinct]
    if blank:
        notes.append(f"Columns with no name and no values, left out: {len(blank)}.")
    return TraceSummary(
        len(runs.linked) + 1,
        runs.time,
        runs.step,
        runs.unit,
        runs.gaps,
        runs.longest_gap,
        runs.count,
        tuple(column for i, column in enumerate(columns) if i not in blank),
        (*notes, *runs.notes),
        runs.skipped,
        len(records.files),
    )


def _summary(column: Measurements) -> ColumnSummary:
    known = column.values[~np.isnan(column.values)]
    distinct = np.unique(known)
    ranged = column.kind == "number" and len(known) > 0
    return ColumnSummary(
        column.name,
        column.kind,
        len(column.values) - len(known),
        column.placeholders,
        column.unreadable,
        len(distinct),
        float(distinct[0]) if ranged else None,
        float(distinct[-1]) if ranged else None,
        column.labels[:5],
    )
