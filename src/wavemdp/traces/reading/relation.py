"""One file or frame as DuckDB sees it: rows whose columns are called c0, c1, ..."""

import csv
import glob
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from pathlib import Path

import duckdb
import numpy as np

from wavemdp.core.support.errors import DataError
from wavemdp.core.support.frames import is_interrupt, literal
from wavemdp.traces.reading import cells
from wavemdp.traces.reading.options import Reading

_TIME_TYPE = re.compile("TIME|DATE|INTERVAL")
_NUMBER_TYPE = re.compile(r"(U?[A-Z]*INT(EGER)?|FLOAT|DOUBLE|DECIMAL.*|BOOLEAN)$")


@dataclass(frozen=True)
class Request:
    """What the files of one call share. `wanted` are column names that the caller will ask for."""

    connection: duckdb.DuckDBPyConnection
    folder: Path  # for scratch files
    wanted: Sequence[str]
    reading: Reading
    sample_rows: int
    numbers: Iterator[int] = field(default_factory=count)

    def scratch_file(self) -> Path:
        """A new name in the scratch folder."""
        return self.folder / f"{next(self.numbers)}.txt"


class Relation:
    """The rows that `sql` selects. `head` holds the first of them, as text."""

    separator = ""  # between the cells of a text file
    lines = 0  # of the file, less its header; 0 if its format has no lines

    def __init__(self, request: Request, title: str, names: Sequence[str], sql: str) -> None:
        self.request, self.title, self.sql = request, title, sql
        self.names = [name.strip() or f"column{i + 1}" for i, name in enumerate(names)]
        self.unnamed = [i for i, name in enumerate(names) if not name.strip()]
        self._samples: dict[int, list[str]] = {}
        self.head = self.first_rows()
        if not self.head:
            raise DataError(f"There are no rows of data in {title}.")

    def first_rows(self) -> list[tuple[str | None, ...]]:
        """The rows from which columns are judged."""
        select = ", ".join(f"c{i}::VARCHAR" for i in range(len(self.names)))
        return self.query(select, f"LIMIT {self.request.sample_rows}")

    def query(self, select: str, rest: str = "") -> list[tuple]:
        """Select from the rows."""
        with explained(self.title):
            sql = f"SELECT {select} FROM ({self.sql}) {rest}"
            return self.request.connection.execute(sql).fetchall()

    def arrays(self, select: Sequence[str]) -> tuple[list[np.ndarray], np.ndarray]:
        """An array for each SQL expression, and the rows that follow a repeated header."""
        return self._fetched(select, self.sql), np.empty(0, np.intp)

    def skipped(self, rows: int) -> int:
        """The number of lines that are neither the header nor one of the `rows` of data."""
        return max(self.lines - rows, 0)

    def text(self, cell: str) -> str:
        """A cell as its writer meant it."""
        return cell

    def sample(self, i: int, search: bool = False) -> list[str]:
        """Cells from the top of column `i` that are not missing; with `search`, from further on."""
        if i not in self._samples:
            self._samples[i] = cells.present(row[i] for row in self.head)
        if search and not self._samples[i]:
            missing = ", ".join(map(literal, cells.MISSING))
            rest = f"WHERE lower(trim(c{i}::VARCHAR)) NOT IN ({missing}) LIMIT {len(self.head)}"
            self._samples[i] = cells.present(cell for (cell,) in self.query(f"c{i}::VARCHAR", rest))
        return self._samples[i]

    def is_time_type(self, i: int) -> bool:
        """Whether the format itself says that column `i` holds times."""
        return bool(_TIME_TYPE.match(self._types[i]))

    def conversions(self, i: int, kind: cells.Kind, time_format: str | None) -> list[str]:
        """SQL for column `i` as floats, or as hashes of text. Dates may have several readings."""
        if kind == "text":  # hashes spare us a Python string for each row
            return [f"hash(c{i})"]
        if self.is_time_type(i):
            return [f"coalesce(epoch(c{i}), 'NaN'::DOUBLE)"]
        if _NUMBER_TYPE.match(self._types[i]) and not time_format:
            return [f"coalesce(c{i}::DOUBLE, 'NaN'::DOUBLE)"]
        if kind == "time":
            return cells.time_sql(f"c{i}::VARCHAR", self.sample(i, search=True), time_format)
        return [cells.number_sql(f"c{i}::VARCHAR", self.sample(i, True), self.decimal_comma)]

    @cached_property
    def decimal_comma(self) -> bool:
        """Whether a comma in a number is its decimal mark."""
        every = {cell.strip() for row in self.head for cell in row if cell}
        return cells.uses_decimal_comma([x for x in every if "," in x or "." in x], self.separator)

    def _fetched(self, select: Sequence[str], rows: str) -> list[np.ndarray]:
        named = ", ".join(f"{sql} AS r{n}" for n, sql in enumerate(select))
        with explained(self.title):
            found = self.request.connection.execute(f"SELECT {named} FROM ({rows})")
            return list(map(np.asanyarray, found.fetchnumpy().values()))

    @cached_property
    def _types(self) -> list[str]:
        return [str(kind) for kind in self.request.connection.sql(self.sql).types]


def file_sql(path: Path) -> str:
    """`path` as an SQL string that names this local file and no other."""
    return literal(glob.escape(str(path.absolute())))


@contextmanager
def explained(title: str) -> Iterator[None]:
    """Turn the errors of reading a file into a `DataError` that names it."""
    try:
        yield
    except (duckdb.Error, csv.Error, OSError, EOFError, UnicodeError, zlib.error) as error:
        if is_interrupt(error):
            raise
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0].rstrip(". ")
        if isinstance(error, UnicodeError) or "not utf-8 encoded" in str(error):
            cause = (
                f"it is not {getattr(error, 'encoding', 'utf-8').upper()} text. Name its encoding "
                "with --encoding, such as cp1252 or utf-16"
            )
        raise DataError(f"Cannot read {title}: {cause}.") from error
