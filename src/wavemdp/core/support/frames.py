"""Connecting to DuckDB, and writing a frame as CSV, TSV or Parquet."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from wavemdp.core.support.errors import DataError
from wavemdp.core.support.files import PathLike, as_path, atomic

if TYPE_CHECKING:
    import duckdb
    import pandas as pd

SUFFIXES = (".csv", ".tsv", ".parquet")

# Spreadsheets run a cell that starts like this, unless an apostrophe comes first. Text that
# already has apostrophes there gets one more, so that taking one off is always right.
_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")


@contextmanager
def database() -> Iterator["duckdb.DuckDBPyConnection"]:
    """A connection that downloads nothing, spills nothing to disk, and lets Ctrl-C through."""
    import duckdb

    connection = duckdb.connect(
        config={"autoinstall_known_extensions": False, "temp_directory": ""}
    )
    try:
        connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        yield connection
    except (RuntimeError, duckdb.Error) as error:
        if is_interrupt(error):
            raise KeyboardInterrupt from None
        raise
    finally:
        connection.interrupt()  # or closing would wait for a query that Ctrl-C left running
        connection.close()


def is_interrupt(error: BaseException) -> bool:
    """Whether an error is DuckDB's report of Ctrl-C, which it does not pass on as Python's."""
    return str(error).startswith(("Query interrupted", "INTERRUPT Error")) or isinstance(
        error.__cause__, KeyboardInterrupt
    )


def table_suffix(path: PathLike) -> str:
    """The suffix of a table that is to be written. Any but those of `SUFFIXES` is refused."""
    if (suffix := as_path(path).suffix.lower()) not in SUFFIXES:
        raise DataError(f"Cannot write {path}: a table's name ends in {', '.join(SUFFIXES)}.")
    return suffix


def write_table(frame: "pd.DataFrame", path: PathLike) -> None:
    """Write `frame`, without its index, in the format that the suffix of `path` names.

    In CSV and TSV, text that a spreadsheet would run as a formula gets a leading apostrophe,
    which `unguarded` takes off again.
    """
    suffix = table_suffix(path)
    import duckdb

    names = [str(name) for name in frame.columns]
    if suffix == ".parquet":
        if len({name.lower() for name in names}) < len(names):
            raise DataError(
                f"Cannot write {path}: among {', '.join(names)}, Parquet columns would differ only "
                "in letter case. Rename one, or write a .csv file."
            )
        options = "FORMAT parquet"
    else:
        # DuckDB would rename "p" beside "P", so it gets numbered columns and a ready header.
        frame = frame.set_axis([f"c{i}" for i in range(len(names))], axis=1)
        text = frame.select_dtypes(exclude=["number", "bool"]).columns
        frame = frame.assign(**{name: _guarded_column(frame[name]) for name in text})
        separator, header = "," if suffix == ".csv" else "\t", io.StringIO()
        csv.writer(header, delimiter=separator, lineterminator="\n").writerow(map(_guarded, names))
        options = f"FORMAT csv, DELIMITER '{separator}', HEADER false, "
        prefix = header.getvalue() if len(frame) else header.getvalue()[:-1]
        options += f"PREFIX {literal(prefix)}, SUFFIX '\n'"
    with atomic(path) as scratch, database() as connection:
        # By default a sample of the objects settles a column's type, and the rest are rounded.
        connection.execute(f"SET pandas_analyze_sample = {max(len(frame), 1)}")
        connection.register("frame", frame)
        try:
            connection.execute(
                f"COPY frame TO {literal(str(scratch.absolute()))} ({options}, USE_TMP_FILE false)"
            )
        except duckdb.IOException as error:
            raise OSError(str(error)) from error


def literal(text: str) -> str:
    """`text` as an SQL string."""
    return "'" + text.replace("'", "''") + "'"


def unguarded(text: str) -> str:
    """The text that `write_table` was given for a cell.

    >>> unguarded("'=1+1"), unguarded("'quoted'")
    ('=1+1', "'quoted'")
    """
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def _guarded(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _guarded_column(column: "pd.Series") -> "pd.Series":
    return column.map(_guarded, na_action="ignore")
