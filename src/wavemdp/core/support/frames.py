"""Writing a table as CSV, TSV or Parquet."""

import re
from typing import TYPE_CHECKING, Any

from wavemdp.core.support.errors import DataError
from wavemdp.core.support.files import PathLike, as_path, atomic

if TYPE_CHECKING:
    import pandas as pd

SUFFIXES = (".csv", ".tsv", ".parquet")

# Spreadsheets run a cell that starts like this, unless an apostrophe comes first. Text that
# already has apostrophes there gets one more, so that taking one off is always right.
_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")


def write_table(frame: "pd.DataFrame", path: PathLike) -> None:
    """Write `frame`, without its index, in the format that the suffix of `path` names.

    In CSV and TSV, text that a spreadsheet would run as a formula gets a leading apostrophe,
    which `unguarded` takes off again.
    """
    suffix = as_path(path).suffix.lower()
    if suffix not in SUFFIXES:
        raise DataError(f"Cannot write {path}: a table's name ends in {', '.join(SUFFIXES)}.")
    import duckdb

    if suffix != ".parquet":
        text = frame.select_dtypes(exclude=["number", "bool"]).columns
        frame = frame.assign(**{name: _guarded_column(frame[name]) for name in text})
        frame = frame.rename(columns=_guarded)
    with atomic(path) as scratch, duckdb.connect() as connection:
        rows = connection.from_df(frame)
        try:
            if suffix == ".parquet":
                rows.write_parquet(str(scratch))
            else:
                rows.write_csv(str(scratch), sep="," if suffix == ".csv" else "\t", header=True)
        except duckdb.IOException as error:
            raise OSError(str(error)) from error


def unguarded(text: str) -> str:
    """The text that `write_table` was given for a cell.

    >>> unguarded("'=1+1"), unguarded("'quoted'")
    ('=1+1', "'quoted'")
    """
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def _guarded(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _guarded_column(column: "pd.Series") -> "pd.Series":
    return column.map(_guarded, na_action="ignore")
