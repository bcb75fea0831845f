"""The options of every call that reads a trace or a log."""

from collections.abc import Mapping, Sequence
from typing import TypedDict, cast

from wavemdp.core.support.errors import DataError, unknown

Names = str | Sequence[str] | None
Duration = float | str | None
Where = Mapping[str, object] | str | Sequence[str] | None

SPACES, WIDE_SPACES = " ", "  "  # any run of spaces; a run of two or more
NO_SEPARATOR = "\x1f"  # of a file with one column
SEPARATORS = {"space": SPACES, "tab": "\t", "\\t": "\t", "none": NO_SEPARATOR}  # by name


class Reading(TypedDict, total=False):
    """How to read a trace or a log. None, like leaving an option out, selects its default.

    Attributes:
        by: Columns that tell users or links apart. `False` insists that the rows are one user's.
        time: The time column. `False` goes by row order alone.
        step: Pair only rows this far apart, such as `1` or `"250ms"`.
        slot: Gather the rows, such as packets, into slots of this length.
        per_slot: A column's value in a slot: "mean", "sum", "min", "max", "first" or "last".
        where: The rows to use: `{"mode": "LTE"}`, `{"cell": [3, 4]}` or `"speed>30"`.
        encoding: The encoding of a text file that is not UTF-8, such as "cp1252" or "utf-16".
        separator: What stands between the cells of a text file. "space" is any run of spaces.
        header: The number of the line that names the columns, from 1. `False` if none does.
        sheet: The sheet of a workbook, or the variable of a MATLAB file.
        time_format: A `strptime` pattern for the time column, such as "%d/%m/%Y %H:%M".
    """

    by: Names | bool
    time: str | bool | None
    step: Duration
    slot: Duration
    per_slot: str | None
    where: Where
    encoding: str | None
    separator: str | None
    header: int | str | None
    sheet: str | None
    time_format: str | None


# For the command line: each option's name, and whether it may be given more than once.
REPEATABLE = {name: name in ("by", "where") for name in Reading.__annotations__}


def given(reading: Mapping[str, object]) -> Reading:
    """The options that are set. A name that is no option is refused."""
    for name in reading.keys() - REPEATABLE.keys():
        raise DataError(unknown("option", name, REPEATABLE))
    if len(mark := str(reading.get("separator") or "")) > 1 and mark not in SEPARATORS:
        raise DataError(f"A separator is one character, tab, space or none, not {mark!r}.")
    return cast(Reading, {name: value for name, value in reading.items() if value is not None})


def is_off(option: object) -> bool:
    """Whether an option is switched off: `False` in Python, or `none` on the command line."""
    if isinstance(option, list | tuple) and len(option) == 1:
        option = option[0]
    return option is False or (isinstance(option, str) and option.lower() == "none")
