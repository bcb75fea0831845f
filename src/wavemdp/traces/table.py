"""A user's table, from a file or a data frame, read column by column into arrays."""

import csv
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from wavemdp.core.support.errors import DataError
from wavemdp.core.support.frames import unguarded
from wavemdp.traces import cells
from wavemdp.traces.column import Column, clear_placeholders
from wavemdp.traces.delimited import MULTILINE, RAGGED, Layout, file_sql, find_layout
from wavemdp.traces.names import Names, folded, listed, matches, position

SAMPLE = 1000  # rows from which a column's kind is judged
WORKBOOKS = (".xlsx", ".xls", ".ods")


class Table:
    """CSV, TSV or Parquet at a path, a data frame, a dict of columns, or one array.

    >>> table = Table({"CQI": ["7", "-", "2147483647"]})
    >>> column = table.read([table.find("cqi")])[0]
    >>> column.values, column.placeholders
    (array([ 7., nan, nan]), 1)
    """

    def __init__(self, source: Any, wanted: Sequence[str] = ()) -> None:
        settings: dict[str, Any] = {"autoinstall_known_extensions": False, "temp_directory": ""}
        self._connection = duckdb.connect(config=settings)
        self._connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        self._layout: Layout | None = None
        self._multiline = False
        self._filter = "true"
        self._samples: dict[int, list[str]] = {}
        is_file = isinstance(source, str | os.PathLike)
        self.title = os.fspath(source) if is_file else "the table"
        with self._explained():
            names = self._open_file(Path(source), wanted) if is_file else self._open_frame(source)
        self.names = [name.strip() or f"column{i + 1}" for i, name in enumerate(names)]
        self.unnamed = [i for i, name in enumerate(names) if not name.strip()]
        self._types = [str(kind) for kind in self._connection.sql(self._rows()).types]
        self._head = self._query("COLUMNS(*)::VARCHAR", f"LIMIT {SAMPLE}")
        if not self._head:
            raise DataError(f"There are no rows of data in {self.title}.")
        if self._layout:
            self._filter = self._data_rows()

    def find(self, name: object) -> int:
        """The position of a column, whatever the letter case or spacing of its name."""
        return position(name, self.names)

    def find_all(self, names: Names) -> list[int]:
        """The positions of some columns. One text may name several, parted by commas."""
        split = [[name] if matches(name, self.names) else name.split(",") for name in listed(names)]
        return [self.find(name) for each in split for name in each]

    def sample(self, i: int) -> list[str]:
        """Cells from the top of column `i` that are not missing."""
        if i not in self._samples:
            self._samples[i] = cells.present(row[i] for row in self._head)
        return self._samples[i]

    def kind(self, i: int) -> cells.Kind:
        """What the top of column `i` holds."""
        if re.match("TIME|DATE|INTERVAL", self._types[i]):
            return "time"
        return cells.kind_of(self.sample(i))

    def read(
        self,
        columns: Sequence[int],
        *,
        kinds: Mapping[int, cells.Kind] | None = None,
        strict: bool = True,
        exact: bool = False,
    ) -> list[Column]:
        """Read columns in one pass. Unless `strict`, an unreadable cell is counted as missing."""
        chosen = {i: (kinds or {}).get(i) or self._settled_kind(i) for i in columns}
        ways = {i: self._conversions(i, kind) for i, kind in chosen.items()}
        select = [f"{sql} AS r{i}_{n}" for i in ways for n, sql in enumerate(ways[i])]
        arrays = self._query(", ".join(select), arrays=True)
        read = {}
        for i, kind in chosen.items():
            readings = [arrays.pop(f"r{i}_{n}") for n in range(len(ways[i]))]
            if kind == "text":
                read[i] = self._text(i, readings[0])
            else:
                read[i] = self._numbers(i, kind, readings, strict, exact)
        return [read[i] for i in columns]

    def _open_file(self, path: Path, wanted: Sequence[str]) -> list[str]:
        if not path.is_file():
            raise DataError(f"Cannot read {path}: there is no such file.")
        if path.suffix.lower() in WORKBOOKS:
            raise DataError(f"{path} is a workbook. Save the sheet as CSV, or pass a data frame.")
        if path.suffix.lower() in (".parquet", ".pq"):
            query = f"FROM read_parquet({file_sql(path)}, hive_partitioning=false)"
            rows = self._connection.sql(query)
            rows.create_view("source")
            self._width = len(rows.columns)
            return rows.columns
        self._layout = find_layout(self._connection, path, wanted)
        return self._layout.names

    def _open_frame(self, source: Any) -> list[str]:
        import pandas as pd

        if hasattr(source, "columns") and not isinstance(source, pd.DataFrame):
            source = {name: np.asarray(source[name]) for name in source.columns}
        try:
            frame = pd.DataFrame(source)
        except (TypeError, ValueError) as error:
            raise DataError(
                f"Cannot read a table from this {type(source).__name__} ({error}). Pass the path "
                "of a CSV, TSV or Parquet file, a data frame, or a dict of columns."
            ) from error
        if frame.empty:
            raise DataError("There are no rows of data in the table.")
        timed = isinstance(frame.index, pd.DatetimeIndex | pd.TimedeltaIndex)
        if timed or any(name not in frame.columns for name in frame.index.names if name):
            frame = frame.reset_index(allow_duplicates=True)
        self._width = frame.shape[1]
        self._connection.register("source", frame.set_axis(range(self._width), axis=1))
        return [str(name) for name in frame.columns]

    def _rows(self) -> str:
        if self._layout:
            return self._layout.sql(self._multiline, self._filter)
        return f"FROM source AS t({', '.join(f'c{i}' for i in range(self._width))})"

    def _data_rows(self) -> str:
        """The SQL test that drops a spreadsheet's row of totals and its rows of bare separators."""
        tests = ["true"]
        if not any(row[0] in ("Total", "TOTAL", "Totals") for row in self._head[:-1]):
            tests.append("c0 NOT IN ('Total', 'TOTAL', 'Totals')")
        # In a table of measurements alone, an empty row is a sample with all of them missing.
        width = len(self.names)
        if width > 1 and any(self.kind(i) == "time" or self.rises(i) for i in range(width)):
            filled = " ".join(f"WHEN c{i} <> '' THEN true" for i in range(width))
            tests.append(f"CASE {filled} ELSE false END")
        return " AND ".join(tests)

    def rises(self, i: int) -> bool:
        """Whether the top of column `i` holds numbers that grow, as a clock or a counter does."""
        try:
            steps = np.diff([float(cell.replace(",", ".")) for cell in self.sample(i)])
        except ValueError:
            return False
        return int((steps > 0).sum()) > max(2, 9 * int((steps < 0).sum()))

    def _query(self, select: str, rest: str = "", arrays: bool = False) -> Any:
        """Select from the data rows, as a list of tuples or a dict of arrays."""
        with self._explained():
            try:
                result = self._connection.execute(f"SELECT {select} FROM ({self._rows()}) {rest}")
                return result.fetchnumpy() if arrays else result.fetchall()
            except duckdb.Error as error:
                if self._multiline or MULTILINE not in str(error):
                    raise
        self._multiline = True
        return self._query(select, rest, arrays)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (duckdb.Error, csv.Error, OSError, EOFError, UnicodeError) as error:
            text = str(error)
            if self._layout and RAGGED in text:
                raise self._layout.ragged(text.partition(RAGGED)[2]) from None
            if isinstance(error, UnicodeError) or "not utf-8 encoded" in text:
                text = "it is not UTF-8 text. Save it as UTF-8 CSV"
            cause = getattr(error, "strerror", None) or text.partition("\n")[0]
            raise DataError(f"Cannot read {self.title}: {cause}.") from error

    def _settled_kind(self, i: int) -> cells.Kind:
        """The kind of a column, looking further down if its top is all missing."""
        if self.kind(i) == "empty":
            missing = ", ".join(map(cells.literal, cells.MISSING))
            rest = f"WHERE lower(trim(c{i}::VARCHAR)) NOT IN ({missing}) LIMIT {SAMPLE}"
            later = self._query(f"c{i}::VARCHAR", rest)
            self._samples[i] = cells.present(cell for (cell,) in later)
        return self.kind(i)

    @cached_property
    def _decimal_comma(self) -> bool:
        every = {cell for i in range(len(self.names)) for cell in self.sample(i)}
        return cells.uses_decimal_comma(every, self._layout.delimiter if self._layout else "")

    def _conversions(self, i: int, kind: cells.Kind) -> list[str]:
        if kind == "text":  # hashes spare us a Python string for each row
            return [f"hash(c{i})"]
        if re.match("TIME|DATE|INTERVAL", self._types[i]):
            return [f"coalesce(epoch(c{i}), 'NaN'::DOUBLE)"]
        if re.match(r"(U?[A-Z]*INT(EGER)?|FLOAT|DOUBLE|DECIMAL.*|BOOLEAN)$", self._types[i]):
            return [f"coalesce(c{i}::DOUBLE, 'NaN'::DOUBLE)"]
        if kind == "time":
            return cells.time_sql(f"c{i}::VARCHAR", self.sample(i))
        return [cells.number_sql(f"c{i}::VARCHAR", self.sample(i), self._decimal_comma)]

    def _numbers(
        self, i: int, kind: cells.Kind, readings: list[Any], strict: bool, exact: bool
    ) -> Column:
        # Day first or month first? A trace is one stretch of time, so take the shorter reading.
        best = readings[0] if len(readings) == 1 else min(readings, key=_faults_then_span)
        unreadable = int(np.ma.count_masked(best)) if np.ma.is_masked(best) else 0
        if unreadable and strict:
            row = int(np.argmax(best.mask))
            ((cell,),) = self._query(f"c{i}::VARCHAR", f"LIMIT 1 OFFSET {row}")
            raise DataError(
                f"Column {self.names[i]!r} holds {cell!r} in data row {row + 1}, which is not a "
                f"{'time like those above it' if kind == 'time' else 'plain number'} "
                f"(such cells: {unreadable:,}). {_remedy(cell, kind)}"
            )
        values = np.ma.filled(best, np.nan)
        placeholders = clear_placeholders(values, exact) if kind == "number" else 0
        return Column(self.names[i], kind, values, (), placeholders, unreadable)

    def _text(self, i: int, hashes: np.ndarray) -> Column:
        import pandas as pd

        codes, distinct = pd.factorize(hashes)
        select = f"hash(c{i}), c{i}::VARCHAR"
        spelling = dict(self._query(select, f"LIMIT {SAMPLE}"))
        if not spelling.keys() >= set(distinct.tolist()):
            spelling = dict(self._query(f"DISTINCT {select}"))
        texts = [(spelling[each] or "").strip("\0").strip() for each in distinct.tolist()]
        keys = ["" if key in cells.MISSING else key.rstrip(".") for key in map(folded, texts)]
        # Spellings that differ in letter case or a full stop are one label: the commonest.
        label_of: dict[str, str] = {}
        for code in np.argsort(-np.bincount(codes), kind="stable"):
            if key := keys[code]:
                label_of.setdefault(key, unguarded(texts[code]) if self._layout else texts[code])
        index = {key: n for n, key in enumerate(sorted(label_of, key=_natural_order))}
        values = np.array([index.get(key, np.nan) for key in keys], float)[codes]
        return Column(self.names[i], "text", values, tuple(label_of[key] for key in index))


def _faults_then_span(seconds: Any) -> tuple[int, float]:
    known = np.ma.masked_invalid(seconds).compressed()
    return -len(known), float(np.ptp(known)) if len(known) else 0.0


def _remedy(cell: str, kind: cells.Kind) -> str:
    if kind == "number" and re.search(r"\d[.,]\d{3}(?!\d)", cell):
        return "Its mark may group thousands: save the numbers without thousands separators."
    return "Mend the cell, or leave it empty."


def _natural_order(label: str) -> list[Any]:
    """A key that puts "16qam" before "256qam"."""
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"(\d{1,18})", label))]
