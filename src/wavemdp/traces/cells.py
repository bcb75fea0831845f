"""What the cells of a column mean, judged from a sample, and the SQL that converts them.

A conversion gives a float, NaN for a missing cell, and NULL for a cell it cannot read.
"""

import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import product
from typing import Literal

from wavemdp.traces.names import folded

Kind = Literal["number", "time", "text", "empty"]

MISSING = frozenset({
    "", "-", "--", "---", "\u2013", "\u2014", "?", "na", "n/a", "n.a.", "nan", "null", "<na>",
    "nat", "#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!",
})  # fmt: skip
NO_NUMBER = MISSING | {"none"}  # among words, "none" is one more word

DECIMAL_COMMA = re.compile(r"[-+\u2212]?\d[\d. \xa0\u202f]*,\d+(e[-+]?\d+)?", re.IGNORECASE)
_NUMBER = re.compile(
    r"[-+\u2212]?((\d+([., \xa0\u202f]\d{3})*([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|inf(inity)?)"
)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}([.,]\d{3})+")
_ISO = re.compile(
    r"\d{4}[-/]\d\d?[-/]\d\d?([ T]\d\d?:\d\d(:\d\d(\.\d+)?)?(?P<zone>Z|[-+][\d:]+)?)?"
)
_TIME_LIKE = re.compile(r"\d:\d\d|\d[-./ ]\w+[-./ ]\d|^\d{8}[_T -]\d{6}|^[A-Za-z]+ \d+, \d{4}")
_FIELD = re.compile(r"(?<=:\d\d)[-+]\d\d:?\d\d$|(?<= )[-+]\d{4}$|\d+|(?!UTC|GMT)\b[A-Za-z]{2,}")
_CLOCK = re.compile(r"%[HI]([-:.])%M(\1%S([.,:]%f)?)?|%M:%S[.,]%f")
# The fields of a date and of a clock, as `strptime` directives.
_DATES = (
    "Ymd", "dmY", "mdY", "dmy", "mdy", "ymd", "dbY", "dBY", "bdY", "BdY", "dby", "Ybd", "adbY",
    "abdY", "md", "dm", "bd", "abd", "",
)  # fmt: skip
_CLOCKS = ("HMS", "HMSf", "HM", "IMSp", "IMSfp", "IMp", "HMSz", "HMSfz", "HMSY", "MSf", "")


def literal(text: str) -> str:
    """`text` as an SQL string."""
    return "'" + text.replace("'", "''") + "'"


def is_value(cell: str) -> bool:
    """Whether a cell is a number or a time, and so no column's name."""
    return bool(_NUMBER.fullmatch(cell.lower()) or (cell[:1].isdigit() and _TIME_LIKE.search(cell)))


def present(cells: Iterable[str | None]) -> list[str]:
    """The cells that are not missing."""
    return [cell.strip() for cell in cells if cell is not None and folded(cell) not in MISSING]


def kind_of(cells: Sequence[str]) -> Kind:
    """What most of `cells` are.

    >>> kind_of(["7", "1,5", "oops"]), kind_of(["4G", "5G"]), kind_of(["2020.02.13_15.02.01"])
    ('number', 'text', 'time')
    """
    if not cells:
        return "empty"
    if any(_ISO.fullmatch(cell) or _time_formats(cell) for cell in cells[:3]):
        return "time"
    cells = [cell for cell in cells if cell.lower() not in NO_NUMBER]
    numbers = sum(cell.isdecimal() or bool(_NUMBER.fullmatch(cell.lower())) for cell in cells)
    return "number" if 2 * numbers > len(cells) else "text"


def uses_decimal_comma(cells: Iterable[str], delimiter: str) -> bool:
    """Whether a table's cells show that its comma is a decimal mark. `1,234` shows nothing."""
    marked = [cell for cell in cells if _NUMBER.fullmatch(cell.lower()) and not cell.isdigit()]
    clear = [cell for cell in marked if not _THOUSANDS.fullmatch(cell)]
    if any(DECIMAL_COMMA.fullmatch(cell) for cell in clear):
        return True
    return delimiter == ";" and any("," in c for c in marked) and not any("." in c for c in clear)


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


def time_sql(column: str, cells: Sequence[str]) -> list[str]:
    """Convert text to seconds: one conversion for each way to read it (day or month first)."""
    if iso := [match for cell in cells if (match := _ISO.fullmatch(cell))]:
        zoned = any(match["zone"] for match in iso)
        stamps = [f"TRY_CAST({column} AS {'TIMESTAMPTZ' if zoned else 'TIMESTAMP'})"]
    else:
        # A writer may leave out a zero fraction or a clock at midnight, so try each shape.
        shapes = {re.sub(r"\d+", "0", re.sub("[A-Za-z]+", "a", cell)): cell for cell in cells[::-1]}
        readings: dict[str, list[str]] = {}
        for cell in [*cells[:3], *list(shapes.values())[:8]]:
            for date, pattern in _time_formats(cell):
                readings.setdefault(date.replace("B", "b"), []).append(literal(pattern))
        stamps = [
            f"try_strptime(trim({column}), [{', '.join(dict.fromkeys(patterns))}])"
            for patterns in readings.values()
        ]
    return [f"coalesce(epoch_us({stamp}) / 1e6, {_missing_sql(column)})" for stamp in stamps]


def _missing_sql(column: str) -> str:
    words = ", ".join(map(literal, sorted(NO_NUMBER)))
    return (
        f"CASE WHEN {column} IS NULL OR lower(trim({column})) IN ({words}) THEN 'NaN'::DOUBLE END"
    )


def _time_formats(cell: str) -> list[tuple[str, str]]:
    """The orders of a date that read `cell`, each with its `strptime` pattern."""
    if not _TIME_LIKE.search(cell) or len(cell) > 50:
        return []
    if match := re.fullmatch(r"\d{8}([_T -])\d{6}(\.\d+)?(Z?)", cell):
        return [("Ymd", f"%Y%m%d{match[1]}%H%M%S{'.%f' if match[2] else ''}{match[3]}")]
    short = re.sub(r"(?<=\d{6})\d+", "", cell)  # Python reads no nanoseconds
    marks = _FIELD.split(short)  # the marks between the fields stay as they are
    found = []
    for date, clock in product(_DATES, _CLOCKS):
        if len(date + clock) == len(marks) - 1:
            fields = zip(date + clock, marks[1:], strict=True)
            pattern = marks[0] + "".join(f"%{field}{mark}" for field, mark in fields)
            if _reads(short, pattern):
                found.append((date, pattern if short == cell else pattern.replace("%f", "%n")))
    return found


def _reads(cell: str, pattern: str) -> bool:
    # "1.2.3" is no time, and a colon stands only inside a clock.
    if not re.search("%Y|%b|:|/", pattern) or re.search(":|%[HIMSf]", _CLOCK.sub("", pattern)):
        return False
    try:
        datetime.strptime(cell, pattern)
    except (ValueError, re.error):
        return False
    return True
