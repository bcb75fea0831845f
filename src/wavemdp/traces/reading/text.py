"""The rows of a text file. DuckDB reads the file itself where it can, and else a tidied copy."""

import csv
import gzip
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TextIO, TypeVar

import numpy as np

from wavemdp.core.support.errors import DataError
from wavemdp.core.support.frames import literal, unguarded
from wavemdp.traces.reading import cells
from wavemdp.traces.reading.dialect import find_dialect
from wavemdp.traces.reading.options import NO_SEPARATOR, SPACES, WIDE_SPACES
from wavemdp.traces.reading.relation import Relation, Request, file_sql

T = TypeVar("T")

HEAD = 400  # lines in which the header is looked for
CHUNK = 1 << 18  # characters or bytes at a time, which stay in the cache
REPEATED = "repeated header"
RAGGED = "ragged row:"
MULTILINE = "parallel=false"  # what DuckDB's error asks for at a line break inside quotes
_TOTALS = ("Total", "TOTAL", "Totals")


class TextRelation(Relation):
    """The rows of a delimited or aligned text file, less blank lines, remarks and totals."""

    def __init__(self, request: Request, title: str, path: Path) -> None:
        encoding = request.reading.get("encoding")
        with _decoded(path, encoding) as file:
            top = "".join(islice(file, HEAD)).removeprefix("\ufeff")
        lines = [line + "\n" for line in _plain_line_ends(top).removesuffix("\n").split("\n")]
        if not top.strip():
            raise DataError(f"{title} is empty.")
        if lines[0].count("\0") > len(lines[0]) / 4:  # UTF-16 may be valid as UTF-8
            raise UnicodeError
        separator, self._header, self._skip = find_dialect(request, title, lines)
        self.separator = separator if len(self._header) > 1 else NO_SEPARATOR
        tidy = _tidier(self.separator, len(self._header), lines[self._skip :])
        # DuckDB checks no gzip checksum, and finds empty rows in a lone column of mixed line ends.
        odd = re.search("\r(?!\n)", top) or (self.separator == NO_SEPARATOR and _has_returns(path))
        if tidy or encoding or odd or path.suffix.lower() == ".gz":
            path = plain_copy(request, path, tidy)
        self.separator = {WIDE_SPACES: "\t"}.get(self.separator, self.separator)
        self._path, self._kept = path, "true"
        self._multiline = self._repeats = False  # until a query meets such a row
        super().__init__(request, title, list(map(unguarded, self._header)), self._rows())
        self._drop_totals_and_empty_rows()

    def query(self, select: str, rest: str = "") -> list[tuple]:
        return self._retried(partial(super().query, select, rest))

    def arrays(self, select: Sequence[str]) -> tuple[list[np.ndarray], np.ndarray]:
        def fetch() -> list[np.ndarray]:
            marked = [*select, "repeated"] if self._repeats else select
            return self._fetched(marked, self._rows(self._repeats))

        arrays = self._retried(fetch)
        if not self._repeats:
            return arrays, np.empty(0, np.intp)
        at = np.flatnonzero(repeated := arrays.pop())
        return [each[~repeated] for each in arrays], at - np.arange(len(at))

    def skipped(self, rows: int) -> int:
        lines = sum(1 for _ in self._records()) if self._multiline else count_lines(self._path)
        return max(lines - rows - any(self._header), 0)

    def text(self, cell: str) -> str:
        return unguarded(cell)

    def _drop_totals_and_empty_rows(self) -> None:
        columns, tests = range(len(self.names)), ["true"]
        if not any(row[0] in _TOTALS for row in self.head[:-1]):
            tests.append(f"c0 NOT IN {_TOTALS}")
        # Where no column tells time, a row of bare separators is a sample with all values missing.
        if columns[1:] and any(
            cells.kind_of(each[:3]) == "time" or cells.rises(each)
            for each in map(self.sample, columns)
        ):
            filled = " ".join(f"WHEN c{i} <> '' THEN true" for i in columns)
            tests.append(f"CASE {filled} END")
        self._kept = " AND ".join(tests)
        self.sql = self._rows()
        if any(row[0] in _TOTALS or not any(row) for row in self.head):
            self.head, self._samples = self.first_rows(), {}

    def _is_header(self) -> str:
        """The SQL test for a repeat of the header, as where files were joined."""
        named = [(i, name) for i, name in enumerate(self._header) if name]
        if all(cells.is_value(name) for _, name in named):
            return "false"
        # Most rows begin with a digit, and one comparison rules them out.
        same = (
            f"ltrim(rtrim(c{i}), '\ufeff#% ') = {literal(name.lstrip('#% '))}" for i, name in named
        )
        tests = " ".join(f"WHEN ({test}) IS NOT true THEN false" for test in same)
        return f"CASE WHEN c0 BETWEEN '0' AND ':' THEN false {tests} ELSE true END"

    def _rows(self, headers: bool = False) -> str:
        """Select the cells as text; fail at a row of the wrong length.

        With `headers`, repeats of the header stay in, and a last column marks them.
        """
        width, digit = len(self._header), "c0 BETWEEN '0' AND ':'"
        is_header = {self._is_header(): str(headers) if self._repeats else f"error('{REPEATED}')"}
        remark = "c0 ^@ '# ' OR c0 ^@ '% '"
        *columns, extra = (f"c{i}" for i in range(width + 1))  # one more, to catch long rows
        if width == 1:  # each line is one cell, and an empty line is a missing value
            cases = {digit: "true", **is_header, remark: "false", "true": "true"}
        else:
            last = columns[max((i for i, name in enumerate(self._header) if name), default=-1)]
            # A quote left open would swallow the rest of the file.
            broken = f"contains({columns[-1]}, chr(10))"
            cases = {
                f"{not self._multiline} AND {broken}": f"error('{MULTILINE}')",
                f"{last} IS NOT NULL AND {extra} IS NULL AND {digit}": "true",
                **is_header,
                remark: "false",
                f"{last} IS NOT NULL AND ({extra} IS NULL OR trim({extra}) = '')": self._kept,
                "c0 ^@ '#' OR c0 ^@ '%' OR c0 ^@ '```'": "false",
                "c1 IS NULL AND trim(coalesce(c0, ''), ' \t') = ''": "false",
                "true": f"error('{RAGGED}' || concat_ws('', {', '.join(columns)}, {extra}))",
            }
        test = " ".join(f"WHEN {when} THEN {then}" for when, then in cases.items())
        # With a null string that never occurs, NULL means that the row had ended.
        padding = "null_padding=true, nullstr='\x01', " * (width > 1)
        types = dict.fromkeys(columns + [extra] * (width > 1), "VARCHAR")
        columns += [f"{self._is_header()} AS repeated"] * headers
        # Strict mode refuses mixed line ends, but alone tells a cell of several lines from a
        # quote left open.
        return (
            f"SELECT {', '.join(columns)} FROM read_csv({file_sql(self._path)}, columns={types}, "
            f"delim={literal(self.separator)}, skip={self._skip}, quote='\"', escape='\"', "
            f"header=false, auto_detect=false, hive_partitioning=false, {padding}"
            f"strict_mode={self._multiline}, parallel={not self._multiline}) WHERE CASE {test} END"
        )

    def _retried(self, fetch: Callable[[], T]) -> T:
        """Fetch the quick way, and again if a header recurs or a quoted cell spans lines."""
        try:
            return fetch()
        except DataError as error:
            cause = str(error.__cause__)
            if RAGGED in cause:
                raise self._ragged(cause.partition(RAGGED)[2]) from None
            if REPEATED in cause and not self._repeats:
                self._repeats = True
            elif MULTILINE in cause and not self._multiline:
                self._multiline = True
            else:
                raise
        self.sql = self._rows()
        return self._retried(fetch)

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        with self._path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            records = csv.reader(file, delimiter=self.separator)
            yield from ((records.line_num, row) for row in records)

    def _ragged(self, cells_joined: str) -> DataError:
        """The error for the row of the wrong length whose cells run together as given."""
        width, wanted = len(self._header), "".join(cells_joined.split())
        for line, row in islice(self._records(), self._skip, None):
            if len(row) != width and "".join("".join(row[: width + 1]).split()) == wanted:
                return DataError(
                    f"{self.title} has ragged rows: line {line} has {len(row)} fields where "
                    f"{'the header has' if any(self._header) else 'most have'} {width}: "
                    f"{self.separator.join(row)[:80]!r}. Mend or remove that line, or correct "
                    "the reading with --read separator=MARK or --read header=LINE."
                )
        return DataError(f"{self.title} has ragged rows, or a quote that is never closed.")


def plain_copy(request: Request, path: Path, tidy: Callable[[str], str] | None = None) -> Path:
    """A scratch copy of a text file: unpacked, in UTF-8, with plain line ends, and tidied."""
    copy = request.scratch_file()
    with (
        _decoded(path, request.reading.get("encoding")) as file,
        copy.open("w", encoding="utf-8", newline="") as out,
    ):
        while text := file.read(CHUNK) + file.readline():
            text = _plain_line_ends(text.removeprefix("\ufeff"))
            out.write(tidy(text) if tidy else text)
    return copy


def count_lines(path: Path) -> int:
    """The number of lines in a file, with or without a line end after the last."""
    ends, last = 0, b"\n"
    with path.open("rb", buffering=0) as file:
        while chunk := file.read(CHUNK):
            ends += int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == ord("\n")))
            last = chunk[-1:]
    return ends + (last != b"\n")


def _has_returns(path: Path) -> bool:
    with path.open("rb", buffering=0) as file:
        return any(b"\r" in chunk for chunk in iter(partial(file.read, CHUNK), b""))


def _decoded(path: Path, encoding: str | None) -> TextIO:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        return opener(path, "rt", encoding=encoding or "utf-8", newline="\n")
    except LookupError:
        raise DataError(f"Unknown encoding {encoding!r}. Try cp1252 or utf-16.") from None


def _plain_line_ends(text: str) -> str:
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def _tidier(separator: str, width: int, lines: list[str]) -> Callable[[str], str] | None:
    """What turns columns that are aligned by eye into cells with one separator between them."""
    if separator == SPACES:
        return _single_spaces
    if separator == WIDE_SPACES:
        return lambda text: re.sub(r" *\t[ \t]*| {2,}", "\t", re.sub(r"(?m)^[ \t]+", "", text))
    if separator == "\t" and any(line.rstrip().count("\t") >= width for line in lines):
        return lambda text: "\n".join(_without_stray_tabs(each, width) for each in text.split("\n"))
    return None


def _single_spaces(text: str) -> str:
    """Keep one space of each run, and none at the start of a line.

    >>> _single_spaces("  1   2\\n 3 \\t4")
    '1 2\\n3 4'
    """
    codes = np.frombuffer(("\n" + text).replace("\t", " ").encode(), np.uint8)
    space = codes == ord(" ")
    surplus = space[1:] & (space[:-1] | (codes[:-1] == ord("\n")))
    return (codes[1:][~surplus] if surplus.any() else codes[1:]).tobytes().decode()


def _without_stray_tabs(line: str, width: int) -> str:
    """Drop the blank cells of a long row, if just the right number of cells is left."""
    if line.count("\t") < width:
        return line
    filled = [cell for cell in line.split("\t") if cell.strip()]
    return "\t".join(filled) if len(filled) == width else line
