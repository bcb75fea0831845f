"""Where the table lies in a text file. DuckDB finds the separator and reads the rows."""

import csv
import glob
import gzip
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import median_low

import duckdb

from wavemdp.core.support.errors import DataError
from wavemdp.core.support.frames import unguarded
from wavemdp.traces.cells import DECIMAL_COMMA, is_value, literal, present
from wavemdp.traces.names import matches

HEAD = 400  # lines in which the header is looked for
RAGGED = "ragged row:"
MULTILINE = "parallel=false"  # what DuckDB's error asks for at a line break inside quotes

_UNIT = re.compile(
    r"\[.*\]|\(.*\)|[mun\xb5]?s|sec|db[a-z]?|[kmg]?(hz|bps|bit/s|b)|m?w|k?m|km/h|m/s|%|bytes?|deg",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Layout:
    """A text file's separator, its column names, and the number of records above its data."""

    path: Path
    delimiter: str
    names: list[str]
    skip: int

    def sql(self, multiline: bool, keep: str) -> str:
        """Select the cells as text columns c0, c1, ...; fail at a row of the wrong length.

        Rows that begin with a digit are data. The others must pass the test `keep`.
        """
        width, digit = len(self.names), "c0 BETWEEN '0' AND ':'"
        keep = f"NOT c0 ^@ '# ' AND {keep}"
        if width == 1:  # each line is one cell, and an empty line is a missing value
            return "FROM " + self._read(["c0"], "\x1f", multiline)
        *columns, extra = (f"c{i}" for i in range(width + 1))  # one more, to catch long rows
        last = columns[max((i for i, name in enumerate(self.names) if name), default=width - 1)]
        cases = {
            # A quote left open would swallow the rest of the file.
            f"{not multiline} AND contains({columns[-1]}, chr(10))": f"error('{MULTILINE}')",
            f"{last} IS NOT NULL AND {extra} IS NULL AND {digit}": "true",
            f"{last} IS NOT NULL AND ({extra} IS NULL OR trim({extra}) = '')": keep,
            "c0 ^@ '#' OR c0 ^@ '```'": "false",
            "c1 IS NULL AND trim(coalesce(c0, ''), ' \t') = ''": "false",
            "true": f"error('{RAGGED}' || concat_ws('', {', '.join(columns)}, {extra}))",
        }
        test = " ".join(f"WHEN {when} THEN {then}" for when, then in cases.items())
        rows = self._read([*columns, extra], self.delimiter, multiline)
        return f"SELECT {', '.join(columns)} FROM {rows} WHERE CASE {test} END"

    def _read(self, columns: list[str], delimiter: str, multiline: bool) -> str:
        # With a null string that never occurs, NULL means that the row had ended.
        padding = "null_padding=true, nullstr='\x01', " if len(columns) > 1 else ""
        # Strict mode refuses mixed line ends, but alone tells a cell of several lines from a
        # quote left open.
        return (
            f"read_csv({file_sql(self.path)}, delim={literal(delimiter)}, skip={self.skip}, "
            f"columns={dict.fromkeys(columns, 'VARCHAR')}, quote='\"', escape='\"', header=false, "
            f"auto_detect=false, hive_partitioning=false, {padding}"
            f"strict_mode={multiline}, parallel={not multiline})"
        )

    def ragged(self, cells_joined: str) -> DataError:
        """The error for the row of the wrong length whose cells run together as given."""
        width, wanted = len(self.names), "".join(cells_joined.split())
        records = csv.reader(_lines(self.path), delimiter=self.delimiter)
        for cells in islice(records, self.skip, None):
            if len(cells) != width and "".join("".join(cells[: width + 1]).split()) == wanted:
                return DataError(
                    f"{self.path} has ragged rows: line {records.line_num} has {len(cells)} "
                    f"fields where the header has {width}: {self.delimiter.join(cells)[:80]!r}. "
                    "Mend or remove that line."
                )
        return DataError(f"{self.path} has ragged rows, or a quote that is never closed.")


def file_sql(path: Path) -> str:
    """`path` as an SQL string that names this local file and no other."""
    return literal(glob.escape(str(path.absolute())))


def find_layout(connection: duckdb.DuckDBPyConnection, path: Path, wanted: Sequence[str]) -> Layout:
    """Find the separator and the header. Columns that the caller `wanted` settle any doubt."""
    lines = list(islice(_lines(path), HEAD))
    if not any(line.strip() for line in lines):
        raise DataError(f"{path} is empty.")
    delimiter = _delimiter(connection, path, lines)
    records = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = [[cell.strip() for cell in cells] for cells in records]
    width = median_low(len(row) for row in _lower_half([row for row in rows if any(row)]) or [[]])
    header = _header(rows, width, wanted)
    if header is None:
        first = next((i for i, row in enumerate(rows) if any(map(is_value, row))), 0)
        return Layout(path, delimiter, [""] * max(width, 1), first)
    names, skip = _names(rows[header]), header + 1
    has_units = (
        len(names) > 1
        and skip < len(rows) - 1
        and all(map(_UNIT.fullmatch, present(rows[skip])))
        and any(map(is_value, rows[skip + 1]))
    )
    return Layout(path, delimiter, names, skip + has_units)


def _lines(path: Path) -> Iterator[str]:
    opener = gzip.open if path.suffix == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig") as file:
        yield from file


def _lower_half(rows: list) -> list:
    """Rows that are data, whatever titles and remarks a file starts with."""
    return rows[len(rows) // 2 :]


def _delimiter(connection: duckdb.DuckDBPyConnection, path: Path, lines: list[str]) -> str:
    filled = [i for i, line in enumerate(lines) if line.strip()]
    data = [lines[i].strip() for i in _lower_half(filled)]
    # The sniffer takes decimal commas for separators when they outnumber the real ones.
    for mark in ";\t":
        if all(mark in line for line in data[:5]):
            cells = [cell.strip(' "') for cell in data[0].split(mark)]
            if all(DECIMAL_COMMA.fullmatch(cell) for cell in cells if "," in cell):
                return mark
    sniffed = connection.sql(
        f"SELECT Delimiter FROM sniff_csv({file_sql(path)}, skip={_lower_half(filled)[0]}, "
        f"sample_size={HEAD}, all_varchar=true, null_padding=true, strict_mode=false, "
        "quote='\"', parallel=false)"
    )
    found = sniffed.fetchall()[0][0]
    if any(found in line for line in data):
        return str(found)
    # It names some separator even where it finds none, and never tries a space.
    spaced = all(" " in line and any(map(is_value, line.split())) for line in data)
    return " " if spaced and "," not in data[0] else ","


def _header(rows: list[list[str]], width: int, wanted: Sequence[str]) -> int | None:
    """The fullest row of words above the data, or else the first that has the wanted names."""
    filled = [len(present(row)) for row in rows]
    valued = [any(map(is_value, row)) for row in rows]
    usual = median_low(_lower_half(filled))
    data = [valued[i] and filled[i] >= usual for i in range(len(rows))]
    end = next((i for i in range(len(rows)) if all(data[i : i + 3])), len(rows))

    def rank(i: int) -> tuple[bool, int, bool, int]:
        fits = len(rows[i]) >= width - 1 and not any(rows[i][width:])
        # Of equals, take the nearest to the numbers. In a table of words, take the first.
        near = i if any(valued) else -i
        return fits, 0 if _is_units(rows[i]) else filled[i], rows[i][0][:1] != "#", near

    words = [i for i in range(end) if filled[i] and not valued[i]]
    words = [i for i in words if len(rows[i]) == width or rows[i][0][:1] != "#"]
    best = max(words, key=rank, default=None)
    for i in [*([] if best is None else [best]), *range(len(rows))]:
        if all(matches(name, _names(rows[i])) for name in wanted):
            return i if wanted else best
    return best


def _names(row: list[str]) -> list[str]:
    return [unguarded(cell.removeprefix("# ") if i == 0 else cell) for i, cell in enumerate(row)]


def _is_units(row: list[str]) -> bool:
    cells = present(row)
    return bool(cells) and all(map(_UNIT.fullmatch, cells))
