"""The `strptime` patterns of dates and clocks. pandas guesses the date; DuckDB applies them."""

import re
import warnings
from collections.abc import Sequence

ISO = re.compile(r"\d{4}[-/]\d\d?[-/]\d\d?([ T]\d\d?:\d\d(:\d\d(\.\d+)?)?(?P<zone>Z|[-+][\d:]+)?)?")
LIKE = re.compile(r"\d:\d\d|\d[-./ ]\w+[-./ ]\d\d|^\d{8}[_T -]\d{6}|^[A-Za-z]+ \d+, \d{4}")
# pandas finds no pattern for a clock alone, for one with dots, or for most with AM and PM.
_PARTS = re.compile(
    r"(?P<weekday>(Mon|Tue|Wed|Thu|Fri|Sat|Sun),? )?(?P<date>.*?)((?P<gap>^|[ ,_T:-]+)"
    r"(?P<clock>\d\d?:\d\d(:\d\d)?|(?<=\d[ _T-])\d\d(?P<mark>[.-]?)\d\d(?P=mark)\d\d)"
    r"(?P<fraction>[.,:]\d+)?(?P<half> ?[AaPp][Mm])?(?P<rest>( ?(Z|UTC|GMT|[-+]?[\d:]{4,5}))*))?"
)


def patterns(cell: str) -> list[str]:
    """The patterns that may read a date, a clock, or both.

    >>> patterns("2020.02.13_15.02.01"), patterns("1/2/2020 3:02 PM")
    (['%Y.%m.%d_%H.%M.%S'], ['%m/%d/%Y %I:%M %p', '%d/%m/%Y %I:%M %p'])
    """
    if len(cell) > 50 or not LIKE.search(cell) or not (part := _PARTS.fullmatch(cell)):
        return []
    text = part.groupdict("")
    minutes_first = text["fraction"] and text["clock"].count(":") == 1  # as in 12:30.5
    fields = iter(["%M", "%S"] if minutes_first else ["%I" if text["half"] else "%H", "%M", "%S"])
    clock = re.sub(r"\d\d?", lambda _: next(fields), text["clock"])
    clock += re.sub(r"\d+", "%n" if len(text["fraction"]) > 7 else "%f", text["fraction"])
    clock += re.sub(r"\w+", "%p", text["half"])
    clock += re.sub(r"\d{4}", "%Y", re.sub(r"[-+][\d:]+", "%z", text["rest"]))
    days = _date_patterns(text["date"].title()) if text["date"] else [""]
    return [re.sub(r"\w+", "%a", text["weekday"]) + day + text["gap"] + clock for day in days]


def patterns_by_order(cells: Sequence[str]) -> list[list[str]]:
    """The patterns of a column, in one list for each order of day, month and year."""
    # A writer may leave out a zero fraction or a clock at midnight, so try each shape of cell.
    shapes = {re.sub(r"\d+", "0", re.sub("[A-Za-z]+", "a", cell)): cell for cell in cells[::-1]}
    orders: dict[str, dict[str, None]] = {}
    for cell in [*cells[:3], *list(shapes.values())[:8]]:
        for pattern in patterns(cell):
            order = "".join(re.findall("%[dmby]", pattern.replace("%M", "").lower()))
            orders.setdefault(order, {})[pattern] = None
            orders[order][pattern.replace("%B", "%b")] = None  # "May" is both
            orders[order][pattern.replace("%b", "%B")] = None
    return [list(each) for each in orders.values()]


def _date_patterns(date: str) -> list[str]:
    from pandas.tseries.api import guess_datetime_format

    # pandas needs a year of four digits. Lend it one, and take that out of its pattern again.
    tries = [(date, "%Y", "%Y")]
    if not re.search(r"\d{4}", date):
        tries = [(f"{date[:-2]}20{date[-2:]}", "%Y", "%y"), (f"20{date}", "%Y", "%y")]
        tries = tries if len(re.findall(r"\w+", date)) > 2 else [(f"{date} 2000", " %Y", "")]
    with warnings.catch_warnings(action="ignore"):  # it warns when it overrules `dayfirst`
        found = [
            guess.replace(lent, own)
            for text, lent, own in tries
            for dayfirst in (False, True)
            if (guess := guess_datetime_format(text, dayfirst))
            and "%d" in guess
            and not re.match(r"%Y.?%d", guess)  # nobody writes year, day, month
        ]
    return list(dict.fromkeys(found))
