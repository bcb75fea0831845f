"""What the cells of a column mean, judged from a sample, and the SQL that converts them.

A conversion gives a float, NaN for a missing cell, and NULL for a cell it cannot read.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np

from wavemdp.core.support.frames import literal
from wavemdp.traces.reading import dates
from wavemdp.traces.reading.names import caseless

Kind = Literal["number", "time", "text", "empty"]

MISSING = frozenset({
    "", "-", "--", "---", "\u2013", "\u2014", "?", "na", "n/a", "n.a.", "nan", "null", "<na>",
    "nat", "#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!",
})  # fmt: skip
NO_NUMBER = MISSING | {"none"}  # among words, "none" is one more word

_DECIMAL_COMMA = re.compile(r"[-+\u2212]?\d[\d. \xa0\u202f]*,\d+(e[-+]?\d+)?", re.IGNORECASE)
_NUMBER = re.compile(
    r"[-+\u2212]?((\d+([., \xa0\u202f]\d{3})*([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|inf(inity)?)"
)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}([.,]\d{3})+")


def is_value(cell: str) -> bool:
    """Whether a cell is a number or a time, and so no column's name."""
    return bool(_NUMBER.fullmatch(cell.lower()) or (cell[:1].isdigit() and dates.LIKE.search(cell)))


def present(cells: Iterable[str | None]) -> list[str]:
    """The cells that are not missing."""
    # No mark of a missing value ends in a digit, and that is far quicker to test.
    return [x.strip() for x in cells if x and (x[-1].isdigit() or caseless(x) not in MISSING)]


def kind_of(cells: Sequence[str]) -> Kind:
    """What most of `cells` are.

    >>> kind_of(["7", "1,5", "oops"]), kind_of(["4G", "5G"]), kind_of(["2020.02.13_15.02.01"])
    ('number', 'text', 'time')
    """
    if not cells:
        return "empty"
    if any(dates.ISO.fullmatch(cell) or any(dates.patterns(cell)) for cell in cells[:3]):
        return "time"
    cells = [cell for cell in cells if cell.lower() not in NO_NUMBER]
    numbers = sum(cell.isdecimal() or bool(_NUMBER.fullmatch(cell.lower())) for cell in cells)
    return "number" if 2 * numbers > len(cells) else "text"


def uses_decimal_comma(cells: Iterable[str], separator: str) -> bool:
    """Whether a table's cells show that its comma is a decimal mark. `1,234` shows nothing."""
    marked = [cell for cell in cells if _NUMBER.fullmatch(cell.lower()) and not cell.isdigit()]
    clear = [cell for cell in marked if not _THOUSANDS.fullmatch(cell)]
    if any(_DECIMAL_COMMA.fullmatch(cell) for cell in clear):
        return True
    return separator == ";" and any("," in c for c in marked) and not any("." in c for c in clear)


def number_sql(column: str, cells: Sequence[str], decimal_comma: bool) -> str:
    """Convert text to numbers. A mark that may group thousands makes a cell unreadable."""
    pointed = [cell for cell in cells if "." in cell and not _THOUSANDS.fullmatch(cell)]
    if decimal_comma and (not pointed or any("," in cell for cell in cells)):
        quick = f"CASE WHEN NOT contains({column}, '.') THEN replace({column}, ',', '.') END"
    else:
        quick = column
    tidy = (
        f"regexp_replace(replace({quick}, '\u2212', '-'), '[\\s\xa0\u202f](\\d\\d\\d)', '\\1', 'g')"
    )
    flag = f"TRY_CAST(trim({column}) AS BOOLEAN)::DOUBLE"
    # COALESCE goes on only with the cells still unread, so clean cells cost one cast.
    steps = (f"TRY_CAST({quick} AS DOUBLE)", _missing_sql(column), f"TRY_CAST({tidy} AS DOUBLE)")
    words = {cell.lower() for cell in cells} <= {"true", "false", "yes", "no"}
    return f"coalesce({', '.join((*steps, flag) if cells and words else steps)})"


def time_sql(column: str, cells: Sequence[str], pattern: str | None = None) -> list[str]:
    """Convert text to seconds: one conversion for each order of day, month and year that fits."""
    if not pattern and (iso := [match for cell in cells if (match := dates.ISO.fullmatch(cell))]):
        zoned = any(match["zone"] for match in iso)
        stamps = [f"TRY_CAST({column} AS {'TIMESTAMPTZ' if zoned else 'TIMESTAMP'})"]
    else:
        orders = [[pattern]] if pattern else dates.patterns_by_order(cells)
        # With no pattern, ISO's (%c) leaves the cells unreadable.
        lists = [", ".join(map(literal, patterns)) for patterns in orders or [["%c"]]]
        stamps = [f"try_strptime(trim({column}), [{each}])::TIMESTAMP" for each in lists]
    return [f"coalesce(epoch_us({stamp}) / 1e6, {_missing_sql(column)})" for stamp in stamps]


def _missing_sql(column: str) -> str:
    words = ", ".join(map(literal, sorted(NO_NUMBER)))
    return (
        f"CASE WHEN {column} IS NULL OR lower(trim({column})) IN ({words}) THEN 'NaN'::DOUBLE END"
    )


def rises(cells: Sequence[str]) -> bool:
    """Whether cells hold numbers that grow, as those of a clock or a counter do."""
    try:
        steps = np.diff([float(cell.replace(",", ".")) for cell in cells])
    except ValueError:
        return False
    return int((steps > 0).sum()) > max(2, 9 * int((steps < 0).sum()))  # it may restart at times
