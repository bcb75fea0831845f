"""The separator and the header of a text file, found from its first lines."""

import csv
import re
from collections.abc import Sequence
from statistics import median_low
from typing import NamedTuple, TypeVar

from wavemdp.core.support.errors import DataError, whole
from wavemdp.traces.reading.cells import is_value, kind_of, present
from wavemdp.traces.reading.names import matches
from wavemdp.traces.reading.options import is_off
from wavemdp.traces.reading.relation import Request, file_sql

T = TypeVar("T")

SPACES, WIDE_SPACES = " ", "  "  # any run of spaces; a run of two or more
NO_SEPARATOR = "\x1f"  # of a file with one column
_NAMED = {"space": SPACES, "tab": "\t", "\\t": "\t", "none": NO_SEPARATOR}
_REMARK = re.compile(r"^[#%] +")
_UNIT = re.compile(
    r"\[.*\]|\(.*\)|[mun\xb5]?s|sec|db[a-z]?|[kmg]?(hz|bps|bit/s|b)|m?w|k?m|km/h|m/s|%|bytes?|deg",
    re.IGNORECASE,
)


class Dialect(NamedTuple):
    """A separator, the header's cells (blank if there is none), and the rows above the data."""

    separator: str
    header: list[str]
    skip: int


def find_dialect(request: Request, title: str, lines: list[str]) -> Dialect:
    """Take the first likely separator under which a header is as wide as the data."""
    remarks = [bool(_REMARK.match(line)) for line in lines]
    trials = []
    for separator in _separators(request, lines):
        rows = _split(lines, separator)
        width = median_low(map(len, _lower_half([row for row in rows if any(row)] or rows)))
        at = _header(rows, remarks, width, request.wanted)
        fits = at is not None and len(rows[at]) == width
        fits = fits and not (at is not None and width == 1 and re.search("^[#%] |,", lines[at]))
        trials.append((fits, separator, rows, width, at))
    _, separator, rows, width, at = max(trials, key=lambda trial: trial[0])
    if (line := request.reading.get("header")) is not None:
        line = int(line) if isinstance(line, str) and line.isdecimal() else line
        at = None if is_off(line) else whole("header", line, 1, len(rows)) - 1
    elif at is not None and _is_stacked(rows, at):
        raise DataError(
            f"{title} holds several tables, one below the other. Save each as a file of its own, "
            f"or read from one header to the end, as with --read header={at + 1}."
        )
    if at is None:
        first = next((i for i, row in enumerate(rows) if _has_value(row) and not remarks[i]), 0)
        return Dialect(separator, [""] * width, first if line is None else 0)
    below = rows[at + 1 : at + 3]
    units = width > 1 and len(below) == 2 and _is_units(below[0]) and _has_value(below[1])
    return Dialect(separator, rows[at], at + 1 + units)


def _separators(request: Request, lines: list[str]) -> list[str]:
    """The separators that most lines of data hold, with the sniffer's choice first."""
    if chosen := request.reading.get("separator"):
        if chosen not in _NAMED and len(chosen.encode()) > 1:
            raise DataError(f"A separator is one character, tab or space, not {chosen!r}.")
        return [_NAMED.get(chosen, chosen)]
    body = _lower_half([line for line in lines if line.strip() and not _REMARK.match(line)])
    # The sniffer takes decimal commas for separators, so it is shown none. It tries no spaces.
    sample = request.scratch_file()
    sample.write_text(re.sub(r"(?<=\d),(?=\d)", ".", "".join(body)), encoding="utf-8")
    sniff = f"sniff_csv({file_sql(sample)}, quote='\"', strict_mode=false, ignore_errors=true)"
    ((sniffed,),) = request.connection.execute(f"SELECT Delimiter FROM {sniff}").fetchall()
    marks = dict.fromkeys(sniffed + ",;\t|")
    found = [mark for mark in marks if 2 * sum(mark in line for line in body) >= len(body)]
    spaced = sum(len(words) > 1 and _has_value(words) for words in map(str.split, body))
    if set(found) <= {"\t"} and 2 * spaced > len(body):
        found += [SPACES, WIDE_SPACES]
    return found + [NO_SEPARATOR] * (not found or kind_of(present(body)) != "text")


def _split(lines: list[str], separator: str) -> list[list[str]]:
    lines = [_REMARK.sub("", line) for line in lines]
    if separator in (SPACES, WIDE_SPACES):
        gap = r"\s+" if separator == SPACES else r"\s{2,}|\t"
        lines, separator = [re.sub(gap, "\t", line.strip()) for line in lines], "\t"
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return [[cell.strip() for cell in row] for row in rows]


def _header(
    rows: list[list[str]], remarks: list[bool], width: int, wanted: Sequence[str]
) -> int | None:
    """The fullest row of words above the data, unless another has the `wanted` names."""
    filled, valued = [len(present(row)) for row in rows], list(map(_has_value, rows))
    usual = median_low(_lower_half(filled))
    data = [valued[i] and filled[i] >= usual and not remarks[i] for i in range(len(rows))]
    end = next((i for i in range(len(rows)) if all(data[i : i + 3])), len(rows))

    def rank(i: int) -> tuple[bool, int, bool, int]:
        near = i if any(valued) else -i  # to the numbers; in a file of words, to the top
        return not any(rows[i][width:]), filled[i] * (not _is_units(rows[i])), not remarks[i], near

    # A header that is one cell short is kept, so that the rows below it are refused as ragged.
    words = [i for i in range(end) if filled[i] and not valued[i]]
    words = [i for i in words if len(rows[i]) >= max(width - 1, min(width, 2))]
    words = sorted((i for i in words if len(rows[i]) == width or not remarks[i]), key=rank)[::-1]
    for i in [*words, *range(len(rows))] if wanted else ():
        if all(matches(name, rows[i]) for name in wanted):
            return i
    return words[0] if words else None


def _is_stacked(rows: list[list[str]], at: int) -> bool:
    """Whether a table as wide stands above header `at`, or the header recurs below a caption."""
    full = [row for row in rows[:at] if len(present(row)) >= len(present(rows[at])) > 2]
    below = [row for row in rows[at:] if any(row)]
    captions = (below[i - 1] for i in range(2, len(below)) if below[i] == rows[at])
    return (bool(full) and not _has_value(full[0]) and _has_value(full[-1])) or any(
        not _has_value(row) and len(present(row)) == 1 < len(rows[at]) for row in captions
    )


def _lower_half(rows: list[T]) -> list[T]:
    """Rows that are data, whatever titles and remarks a file starts with."""
    return rows[len(rows) // 2 :]


def _has_value(row: list[str]) -> bool:
    return any(map(is_value, row))


def _is_units(row: list[str]) -> bool:
    return bool(cells := present(row)) and all(map(_UNIT.fullmatch, cells))
