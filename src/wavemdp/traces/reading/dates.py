"""The `strptime` patterns of dates and clocks.

A pattern keeps the marks of a cell, and names the fields between them in one of the usual orders.
pandas judges whether it fits. Its own guesser knows no lone clock, dotted clock or short year.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import product

ISO = re.compile(r"\d{4}[-/]\d\d?[-/]\d\d?([ T]\d\d?:\d\d(:\d\d(\.\d+)?)?(?P<zone>Z|[-+][\d:]+)?)?")
LIKE = re.compile(r"\d:\d\d|\d[-./ ]\w+[-./ ]\d\d|^\d{8}[_T -]\d{6}|^[A-Za-z]+ \d+, \d{4}")
_ZONE = r"(?:\+|(?<=:\d\d|\d\d\d|\d\d )-)\d\d:?\d\d$"  # its minus follows a clock, unlike 1-2-2020
# A field is a zone, a year, a fraction, two digits (so that 150201 is three fields), or a word.
_FIELD = re.compile(_ZONE + r"|^\d{4}|(?<!\d)\d{4}(?!\d)|(?<=[.,:])\d+|\d\d?|[A-Za-z]{2,}")
_CLOCK = re.compile(r"%[HI]([-:.]?)%M(\1%S([.,:]%f)?)?|%M:%S[.,]%f")
# The fields of a date and of a clock, as directives.
_DATES = (
    "Ymd", "mdY", "dmY", "mdy", "dmy", "ymd", "dbY", "dBY", "bdY", "BdY", "dby", "Ybd", "adbY",
    "abdY", "md", "dm", "bd", "abd", "",
)  # fmt: skip
_CLOCKS = ("HMS", "HMSf", "HM", "IMSp", "IMSfp", "IMp", "HMSz", "HMSfz", "HMSY", "MSf", "")
_LONGEST = 50  # characters of a time


def patterns(cell: str) -> Iterator[tuple[str, str]]:
    """Each order of a date's fields that reads a cell, with its pattern.

    >>> dict(patterns("2020.02.13_15.02.01")), dict(patterns("1/2/2020 3:02 PM"))
    ({'Ymd': '%Y.%m.%d_%H.%M.%S'}, {'mdY': '%m/%d/%Y %I:%M %p', 'dmY': '%d/%m/%Y %I:%M %p'})
    """
    import pandas as pd

    if len(cell) > _LONGEST or re.search("[%{}]", cell) or not LIKE.search(cell):
        return
    template = _FIELD.sub(lambda field: field[0] if field[0] in ("UTC", "GMT") else "%{}", cell)
    for date, clock in product(_DATES, _CLOCKS):
        if len(set(fields := date + clock)) == len(fields) == template.count("%"):  # none twice
            pattern = template.format(*fields)
            # "1.2.3" is no time, and a colon stands only inside a clock or just before it.
            dated = re.search("%Y|%b|:|/", pattern)
            stray = re.search(":%[^z]|%[HIMSf]", _CLOCK.sub("", pattern))
            if dated and not stray and pd.notna(pd.to_datetime(cell, "coerce", format=pattern)):
                yield date.replace("B", "b"), pattern.replace("%f", "%n")  # DuckDB's nanoseconds


def patterns_by_order(cells: Sequence[str]) -> list[list[str]]:
    """The patterns of a column, in one list for each order of day, month and year."""
    # A writer may leave out a zero fraction or a clock at midnight, so try each shape of cell.
    shapes = {_FIELD.sub("0", cell): cell for cell in cells[::-1]}
    examples, orders = [*cells[:3], *list(shapes.values())[:8]], dict[str, list[str]]()
    for order, pattern in dict.fromkeys(each for cell in examples for each in patterns(cell)):
        orders.setdefault(order, []).append(pattern)
    return list(orders.values())
