"""The separator and the header of a text file, found from its first lines."""

import csv
import re
from collections.abc import Sequence
from statistics import median_high
from typing import NamedTuple

from wavemdp.core.support.errors import DataError, whole
from wavemdp.traces.reading.cells import is_value, kind_of, present
from wavemdp.traces.reading.names import matches
from wavemdp.traces.reading.options import NO_SEPARATOR, SEPARATORS, SPACES, WIDE_SPACES, is_off
from wavemdp.traces.reading.relation import Request

_REMARK = re.compile(r"^[#%] +")
_UNIT = re.compile(
    r"\[.*\]|\(.*\)|[mun\xb5]?s|sec|db[a-z]?|[kmg]?(hz|bps|bit/s|b)|m?w|k?m|km/h|m/s|%|bytes?|deg"
    r"|[-=:]+",  # the last underlines a name
    re.IGNORECASE,
)


class Dialect(NamedTuple):
    """A separator, the header's cells (blank if there is none), and the rows above the data."""

    separator: str
    header: list[str]
    skip: int


def find_dialect(request: Request, title: str, lines: list[str]) -> Dialect:
    """Take the first likely separator under which some row is a header, or else the likeliest."""
    chosen = request.reading.get("separator")
    marks = [SEPARATORS.get(chosen, chosen)] if chosen else _separators(lines)
    splits = {mark: _split(lines, mark) for mark in marks}
    headers = {mark: _header(rows, lines, request.wanted) for mark, rows in splits.items()}
    separator = max(splits, key=lambda mark: headers[mark][0])
    rows, at = splits[separator], headers[separator][1]
    first = next((i for i, row in enumerate(rows) if _has_value(row)), 0)
    if (line := request.reading.get("header")) is not None:
        line = int(line) if str(line).isdecimal() else line
        at, first = None if is_off(line) else whole("header", line, 1, len(rows)) - 1, 0
    else:
        _refuse_doubt(title, rows, lines, at, first)
    if at is None:
        return Dialect(separator, [""] * median_high(map(len, _body(rows))), first)
    below = [*rows[at + 1 : at + 3], [], []]
    units = len(rows[at]) > 1 and _is_units(below[0]) and _has_value(below[1])
    return Dialect(separator, rows[at], at + 1 + units)


def _separators(lines: list[str]) -> list[str]:
    """The separators that most lines of data hold, the commonest first.

    The sniffers of DuckDB and `csv` take decimal commas for separators, and see no header.
    """
    body = [line for (line,) in _body([[x.strip(" \n")] for x in lines if not _REMARK.match(x)])]
    found = [mark for mark in ",;\t|" if 2 * sum(mark in line for line in body) >= len(body)]
    found.sort(key=re.sub(r'"[^"]*"|(?<=\d),(?=\d)', "", "\n".join(body)).count, reverse=True)
    if set(found) <= {"\t"} and len(words := body[-1].split()) > 1 and _has_value(words):
        found += [SPACES, WIDE_SPACES]
    return found + [NO_SEPARATOR] * (not found or kind_of(present(body)) != "text")


def _split(lines: list[str], separator: str) -> list[list[str]]:
    """The cells of each line. A remark may be the header, unless it holds a number."""
    bare = [_REMARK.sub("", line.removeprefix("\ufeff")) for line in lines]
    if gap := {SPACES: r"\s+(?![\s(\[])", WIDE_SPACES: r"\s{2,}|\t"}.get(separator):
        bare, separator = [re.sub(gap, "\t", line.strip()) for line in bare], "\t"
    cells = csv.reader(bare, delimiter=separator, skipinitialspace=True)
    rows = zip(([cell.strip() for cell in row] for row in cells), lines, strict=False)
    return [[] if _REMARK.match(line) and _has_value(row) else row for row, line in rows]


def _header(
    rows: list[list[str]], lines: list[str], wanted: Sequence[str]
) -> tuple[tuple[int, ...], int | None]:
    """Find the row with the `wanted` names, or else the fullest row of words as wide as the data.

    Returns how good it is, and its number. Separators are compared by the first, which is a pair:
    whether the row has the names, and whether it is as wide as the data.
    """
    width, usual = (median_high(map(size, _body(rows))) for size in (len, _filled))
    data = [_has_value(row) and _filled(row) >= usual for row in rows]
    end = next((i for i in range(len(rows)) if all(data[i : i + 3])), len(rows))
    ranks = {}
    for i, row in enumerate(rows[: end + 1]):
        named = bool(wanted) and all(matches(name, row) for name in wanted)
        remark = bool(_REMARK.match(lines[i]))
        # Commas in a lone column are decimal marks only below a plain name that has none.
        commas = width == 1 and ("," in lines[i] or (remark and "," in lines[-1]))
        fits = usual <= len(row) and not (any(row[width:]) or commas or _has_value(row))
        if named or (fits and (_filled(row) > 1 or any(present(row[width - 1 :])))):
            near = i if any(data) else -i  # to the numbers; in a file of words, to the top
            ranks[i] = named, fits, not _is_units(row), _filled(row), not remark, near
    best = max(ranks, key=ranks.__getitem__, default=None)
    return ((), None) if best is None else (ranks[best][:2], rows.index(rows[best]))


def _refuse_doubt(
    title: str, rows: list[list[str]], lines: list[str], at: int | None, first: int
) -> None:
    """Refuse a header `at`, or data from row `first` with none, that may not be the true top."""
    if at is None:
        unfit = first and _filled(rows[first - 1]) > 1 and not _REMARK.match(lines[first - 1])
        doubts = [f"line {first} may be a header, but does not fit the rows"] if unfit else []
    else:
        full = max(_filled(rows[at]), 3)  # a title may be a name and a value
        above = (i for i in range(at) if _has_value(rows[i]) and _filled(rows[i]) >= full)
        again = (i for i in range(at + 2, len(rows)) if rows[i] == rows[at] and len(rows[i]) > 2)
        doubts = [f"line {i + 1} is data, above a header in line {at + 1}" for i in above]
        doubts += [f"line {i} begins another table" for i in again if _filled(rows[i - 1]) == 1]
    if doubts:
        raise DataError(
            f"Cannot tell where the table in {title} begins: {doubts[0]}. Keep one table in a "
            "file, or settle it with --read header=LINE (or none) or --read separator=MARK."
        )


def _body(rows: list[list[str]]) -> list[list[str]]:
    """Rows that are data, whatever titles and remarks a file starts with: the lower half."""
    filled = [row for row in rows if any(row)] or [[""]]
    return filled[len(filled) // 2 :]


def _filled(row: list[str]) -> int:
    return len(present(row))


def _is_units(row: list[str]) -> bool:
    return all(map(_UNIT.fullmatch, present(row)))


def _has_value(row: list[str]) -> bool:
    return any(map(is_value, row))
