"""Opening each format with its library: Parquet, JSON, workbooks, MATLAB files and frames."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import duckdb
import numpy as np
from duckdb.sqltypes import DuckDBPyType

from wavemdp.core.support.errors import DataError, unknown
from wavemdp.core.support.frames import literal
from wavemdp.traces.reading import files
from wavemdp.traces.reading.cells import is_value
from wavemdp.traces.reading.names import matches
from wavemdp.traces.reading.relation import Relation, Request, explained, file_sql
from wavemdp.traces.reading.text import HEAD, TextRelation, count_lines, plain_copy

T = TypeVar("T")

MOST_ITEMS = 64  # of a list inside a row; each becomes a column
# Left to itself, DuckDB judges fields by the first rows, and guesses which of 01-02 is the day.
_JSON_OPTIONS = (
    "sample_size=-1, map_inference_threshold=-1, field_appearance_threshold=0, "
    "dateformat='%Y-%m-%d', timestampformat='%Y-%m-%dT%H:%M:%SZ', hive_partitioning=false"
)


def open_file(request: Request, path: Path) -> Relation:
    """Open a file in the format that its suffix names, or else as text."""
    title, suffix = str(path), files.suffix(path)
    with explained(title):
        if suffix in files.PARQUET:
            rows = f"read_parquet({file_sql(path)}, hive_partitioning=false)"
            return Relation(request, title, *_flattened(request, rows))
        if suffix in files.JSON:
            return _json(request, path)
        if suffix in files.WORKBOOKS:
            return _workbook(request, path)
        if suffix == ".mat":
            return open_frame(request, _matlab_columns(request, path), title)
        return TextRelation(request, title, path)


def open_frame(request: Request, source: Any, title: str = "the table") -> Relation:
    """Open a data frame of any library, a dict of columns, or an array."""
    import pandas as pd

    if hasattr(source, "columns") and not isinstance(source, pd.DataFrame):
        source = {name: np.asarray(source[name]) for name in source.columns}
    try:
        frame = pd.DataFrame(source)
    except (TypeError, ValueError) as error:
        raise DataError(
            f"Cannot read a table from this {type(source).__name__} ({error}). Pass the path "
            "of a file or a folder, a data frame, or a dict of columns."
        ) from error
    if frame.empty:
        raise DataError(f"There are no rows of data in {title}.")
    timed = isinstance(frame.index, pd.DatetimeIndex | pd.TimedeltaIndex)
    if timed or any(name not in frame.columns for name in frame.index.names if name):
        frame = frame.reset_index(allow_duplicates=True)
    names, view = [str(name) for name in frame.columns], f"frame{next(request.numbers)}"
    frame = frame.set_axis([f"c{i}" for i in range(len(names))], axis=1).infer_objects()
    # DuckDB would force mixed objects into the type of a few, so 2.6 among integers would be 3.
    mixed = [name for name, kind in frame.dtypes.items() if kind in ("O", "c8", "c16")]
    with explained(title):
        request.connection.register(view, frame.astype(dict.fromkeys(mixed, "string")))
    return Relation(request, title, names, f"FROM {view}")


def _json(request: Request, path: Path) -> Relation:
    """JSON Lines, or one JSON list of objects. Nested fields get names such as `uplink.rssi`."""
    copy, table = plain_copy(request, path), f"json{next(request.numbers)}"
    rows = f"read_json({file_sql(copy)}, {_JSON_OPTIONS})"
    try:
        request.connection.execute(f"CREATE TABLE {table} AS FROM {rows}")
    except duckdb.InvalidInputException as error:  # it names the copy
        raise duckdb.InvalidInputException(str(error).replace(str(copy), str(path))) from error
    relation = Relation(request, str(path), *_flattened(request, table))
    if files.suffix(path) != ".json":
        relation.lines = count_lines(copy)
    return relation


def _flattened(request: Request, rows: str) -> tuple[list[str], str]:
    """The names of all plain fields, however deeply nested, and the SQL that selects them."""

    def fields(name: str, sql: str, kind: DuckDBPyType) -> Iterator[tuple[str, str]]:
        if kind.id == "struct":
            for key, inner in kind.children:
                assert isinstance(inner, DuckDBPyType)
                yield from fields(f"{name}.{key}", f"{sql}[{literal(key)}]", inner)
        elif kind.id == "list" and isinstance(inner := kind.children[0][1], DuckDBPyType):
            longest = f"SELECT coalesce(max(len({sql})), 0) FROM {rows}"
            ((items,),) = request.connection.execute(longest).fetchall()
            for i in range(1, 1 + min(items, MOST_ITEMS)):
                yield from fields(f"{name}.{i}" if items > 1 else name, f"{sql}[{i}]", inner)
        else:  # a field of mixed types is JSON, in which text has quotes
            yield name, f"({sql} ->> '$')" if str(kind) == "JSON" else sql

    relation = request.connection.sql(f"FROM {rows}")
    found = [
        each
        for name, kind in zip(relation.columns, relation.types, strict=True)
        for each in fields(name, '"' + name.replace('"', '""') + '"', kind)
    ]
    select = ", ".join(f"{sql} AS c{i}" for i, (_, sql) in enumerate(found))
    return [name for name, _ in found], f"SELECT {select} FROM {rows}"


def _workbook(request: Request, path: Path) -> Relation:
    """Open a sheet as a text file, since it too may have titles, units and totals."""
    import pandas as pd

    with _library_errors(path), warnings.catch_warnings():
        # python-calamine warns about an argument of pandas' own call, which we cannot set.
        warnings.filterwarnings("ignore", ".*load_merged_cells", DeprecationWarning)
        sheets = pd.read_excel(path, None, header=None, engine="calamine", na_filter=False)
    filled = {name: sheet for name, sheet in sheets.items() if not sheet.empty}
    if "sheet" not in request.reading:  # a sheet of words alone, such as notes, is passed over
        cells = {name: sheet[:HEAD].to_numpy().ravel() for name, sheet in filled.items()}
        numeric = [name for name in filled if any(is_value(str(cell)) for cell in cells[name])]
        filled = {name: filled[name] for name in numeric or filled}
    copy = request.scratch_file()
    _chosen(request, path, "sheet", filled).to_csv(copy, header=False, index=False)
    reading = request.reading | {"separator": ",", "encoding": None}
    return TextRelation(replace(request, reading=reading), str(path), copy)


def _matlab_columns(request: Request, path: Path) -> dict[str, np.ndarray]:
    """Each vector is a column. A matrix `m` gives `m.1`, `m.2`, ..., with time on its long side."""
    from scipy.io import loadmat

    def columns(name: str, value: object) -> Iterator[tuple[str, np.ndarray]]:
        if isinstance(value, dict):
            for key, inner in value.items():
                yield from columns(f"{name}.{key}", inner)
        elif isinstance(value, list) and value and isinstance(value[0], dict):  # a struct array
            for key in value[0]:
                yield f"{name}.{key}", np.fromiter((each[key] for each in value), object)
        elif isinstance(value, np.ndarray) and value.ndim == 2:
            for i, vector in enumerate(value.T if len(value) >= len(value.T) else value):
                yield f"{name}.{i + 1}", vector
        elif isinstance(value, np.ndarray) and value.ndim == 1 and len(value) > 1:
            yield name, value

    with _library_errors(path):
        loaded = loadmat(path, simplify_cells=True)
    variables = {name: dict(columns(name, loaded[name])) for name in loaded if name[:2] != "__"}
    variables = {name: each for name, each in variables.items() if each}
    every = {name: vector for each in variables.values() for name, vector in each.items()}
    if "sheet" in request.reading or not every:
        every = _chosen(request, path, "variable", variables)
    named = [
        vector for name, vector in every.items() if any(matches(w, [name]) for w in request.wanted)
    ]
    if len(lengths := set(map(len, named or every.values()))) > 1:
        sizes = ", ".join(f"{name} ({len(vector):,})" for name, vector in list(every.items())[:12])
        raise DataError(
            f"The vectors of {path} differ in length: {sizes}. Name the column to read, or choose "
            "a variable with --read sheet=NAME."
        )
    return {name: vector for name, vector in every.items() if len(vector) in lengths}


def _chosen(request: Request, path: Path, kind: str, choices: Mapping[str, T]) -> T:
    """The sheet or variable that the user named, or the only one."""
    names = list(choices)
    if not names:
        raise DataError(f"There are no rows of data in {path}.")
    if (name := request.reading.get("sheet")) is not None:
        if not (found := matches(str(name), names)):
            raise DataError(unknown(kind, name, names))
        return choices[names[found[0]]]
    if len(names) > 1:
        raise DataError(
            f"{path} has the {kind}s {', '.join(names)}. Choose with --read sheet=NAME."
        )
    return choices[names[0]]


@contextmanager
def _library_errors(path: Path) -> Iterator[None]:
    """The readers of binary formats raise errors of many types at a damaged file."""
    try:
        yield
    except NotImplementedError as error:  # SciPy, at MATLAB's HDF5 format
        raise DataError(f"Cannot read {path}: save it in MATLAB with the option -v7.") from error
    except (ImportError, MemoryError):
        raise
    except Exception as error:
        raise DataError(f"Cannot read {path}: {str(error).rstrip('.')}.") from error
