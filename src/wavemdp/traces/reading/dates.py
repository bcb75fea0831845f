"""The `strptime` patterns of dates and clocks. pandas guesses the date; DuckDB applies them."""

import re
import warnings
from collections.abc import Sequence

ISO = re.compile(r"\d{4}[-/]\d\d?[-/]\d\d?([ T]\d\d?:\d\d(:\d\d(\.\d+)?)?(?P<zone>Z|[-+][\d:]+)?)?")
LIKE = re.compile(r"\d:\d\d|\d[-./ ]\w+[-./ ]\d\d|^\d{8}[_T -]\d{6}|^[A-Za-z]+ \d+, \d{4}")
# pandas finds no pattern for a clock alone, for one with dots, or for most with AM and PM. So a
# cell is split into a weekday, a date, a gap, a clock and the rest, and pandas gets the date.
_PARTS = re.compile(
    r"((?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? )?(.*?)(?:(^|[ ,_T:-]+)"
    r"(\d\d?:\d\d(?::\d\d)?|(?<=\d[ _T-])\d\d[.-]?\d\d[.-]?\d\d)"
    r"((?:[.,:]\d+)?(?: ?(?:[AaPp][Mm]|Z|UTC|GMT|[-+][\d:]{2,5})| \d{4})*))?"
)
# What may follow a clock: nanoseconds, a shorter fraction, a zone, a year, AM or PM.
_AFTER = {
    r"\d{7,}": "%n",
    r"(?<=^[.,:])\d+": "%f",
    r"[-+][\d:]+": "%z",
    r"\d{4}": "%Y",
    "(?i)[AP]M": "%p",
}


def patterns(cell: str) -> list[str]:
    """The patterns that may read a date, a clock, or both.

    >>> patterns("2020.02.13_15.02.01"), patterns("1/2/2020 3:02 PM")
    (['%Y.%m.%d_%H.%M.%S'], ['%m/%d/%Y %I:%M %p', '%d/%m/%Y %I:%M %p'])
    """
    if len(cell) > 50 or not LIKE.search(cell) or not (part := _PARTS.fullmatch(cell)):
        return []
    weekday, date, gap, clock, rest = part.groups("")
    if ":" in date or not re.search(r"\d{4}|[/:A-Za-z]", cell):  # an address, or a version
        return []
    for text, directive in _AFTER.items():
        rest = re.sub(text, directive, rest)
    hours = [] if "%f" in rest and len(clock) < 6 else ["%I" if "%p" in rest else "%H"]  # 12:30.5
    fields = iter([*hours, "%M", "%S"])
    clock = gap + re.sub(r"\d\d?", lambda _: next(fields), clock) + rest
    days = _date_patterns(date.title()) if date else [""]
    return [re.sub(r"\w+", "%a", weekday) + day + clock for day in days]


def patterns_by_order(cells: Sequence[str]) -> list[list[str]]:
    """The patterns of a column, in one list for each order of day, month and year."""
    # A writer may leave out a zero fraction or a clock at midnight, so try each shape of cell.
    shapes = {re.sub(r"\d+", "0", re.sub("[A-Za-z]+", "a", cell)): cell for cell in cells[::-1]}
    orders: dict[str, list[str]] = {}
    examples = [*list(shapes.values())[:8], *cells[:3]]
    for pattern in dict.fromkeys(p for cell in examples for p in patterns(cell)):
        order = re.sub("%[^dmbyBY]|[^dmbyBY]", "", pattern).lower()
        orders.setdefault(order, []).append(pattern)
    # "May" is both a full name and a short one.
    return [each + [p.replace("%B", "%b") for p in each if "%B" in p] for each in orders.values()]


def _date_patterns(date: str) -> list[str]:
    from pandas.tseries.api import guess_datetime_format

    # pandas needs a year of four digits. Lend it one, and take that out of its pattern again.
    tries = [(date, "", "")]
    if not re.search(r"\d{4}", date):
        short = [(f"{date[:-2]}20{date[-2:]}", "%Y", "%y"), (f"20{date}", "%Y", "%y")]
        tries = short if len(re.findall(r"\w+", date)) > 2 else [(f"{date} 2000", " %Y", "")]
    with warnings.catch_warnings(action="ignore"):  # it warns when it overrules `dayfirst`
        guesses = [
            (guess_datetime_format(text, dayfirst) or "").replace(lent, own)
            for text, lent, own in tries
            for dayfirst in (False, True)
        ]
    # Nobody writes the year, then the day, then the month.
    return [p for p in dict.fromkeys(guesses) if "%d" in p and not re.match("%[Yy].?%d", p)]
