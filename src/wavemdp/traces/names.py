"""Matching the names that users type against the names in their files."""

import re
import unicodedata
from collections.abc import Sequence

from wavemdp.core.support.errors import DataError, unknown

Names = str | Sequence[str] | None


def listed(names: Names) -> list[str]:
    """Column names as a list."""
    if names is None:
        return []
    return [str(name) for name in names] if isinstance(names, list | tuple) else [str(names)]


def folded(text: str) -> str:
    """`text` without differences of letter case, width, accent encoding or spacing."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def squeezed(name: str) -> str:
    """The letters and digits of a name.

    >>> squeezed("Radio Type") == squeezed("radio_type")
    True
    """
    return re.sub(r"[\W_]", "", folded(name))


def unitless(name: str) -> str:
    """The letters and digits of a name, less a unit in brackets.

    >>> unitless("dl_buffer [bytes]")
    'dlbuffer'
    """
    return squeezed(re.sub(r"\[.*?\]|\(.*?\)", "", name))


def matches(name: str, names: Sequence[str]) -> list[int]:
    """The positions of the names most like `name`, if any is the same but for its spelling."""
    for spell, wanted in ((str, name), (squeezed, squeezed(name)), (unitless, squeezed(name))):
        if wanted and (found := [i for i, each in enumerate(names) if spell(each) == wanted]):
            return found
    return []


def position(name: object, names: Sequence[str]) -> int:
    """The position of the one column that `name` means."""
    found = matches(str(name), names)
    if not found:
        raise DataError(unknown("column", name, names))
    if len(found) > 1:
        listed = " and ".join(f"{names[i]!r} (column {i + 1})" for i in found)
        raise DataError(f"The name {name!r} fits {listed}. Use the full name, or rename one.")
    return found[0]
