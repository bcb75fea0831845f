"""Which files a source names: a path, a folder, a glob, or a list of them."""

import glob
import os
from pathlib import Path

from wavemdp.core.support.errors import DataError
from wavemdp.traces.reading.names import natural_order

PARQUET = (".parquet", ".pq")
JSON = (".jsonl", ".ndjson", ".json")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".log", ".mat", *PARQUET, *JSON, *WORKBOOKS)


def suffix(path: str | Path) -> str:
    """The suffix that names a file's format.

    >>> suffix("Drive.CSV.gz")
    '.csv'
    """
    return os.path.splitext(str(path).lower().removesuffix(".gz"))[1]


def names_files(text: str) -> bool:
    """Whether `text` is a folder, or a glob that some file matches."""
    return os.path.isdir(text) or (
        not os.path.exists(text) and any(glob.iglob(text, recursive=True))
    )


def find_files(source: object) -> tuple[list[Path], list[str]]:
    """The files of a source, and notes on those left out. Data in memory names no files."""
    given = source if isinstance(source, list | tuple) else [source]
    if not given or not all(isinstance(each, str | os.PathLike) for each in given):
        return [], []
    items = [os.fspath(each) for each in given if isinstance(each, str | os.PathLike)]
    # A list of texts may also be one column, such as ["4G", "5G"].
    if given is source and isinstance(given[0], str) and suffix(items[0]) not in SUFFIXES:
        found_all = all(os.path.exists(x) or (os.sep in x and names_files(x)) for x in items)
        if not found_all:
            return [], []
    paths, notes = [], []
    for item in map(Path, items):
        if item.is_dir():
            shown = [each for each in item.iterdir() if not each.name.startswith((".", "~$"))]
            found = [each for each in shown if each.is_file() and suffix(each) in SUFFIXES]
            if not found:
                raise DataError(f"The folder {item} holds no file ending in {', '.join(SUFFIXES)}.")
            if others := sorted(each.name for each in {*shown} - {*found}):
                notes.append(
                    f"Not read in {item}: {', '.join(others[:5])}{', ...' * (len(others) > 5)}."
                )
        else:
            matched = [item] if item.exists() else map(Path, glob.glob(str(item), recursive=True))
            if not (found := [each for each in matched if each.is_file()]):
                raise DataError(f"Cannot read {item}: there is no such file.")
        paths += sorted(found, key=lambda each: natural_order(str(each)))
    seen = set()
    for path in paths:
        if path.resolve() in seen:
            raise DataError(f"{path} is named twice, so its rows would count twice.")
        seen.add(path.resolve())
    return paths, notes
