"""Matching the names that users type against the names in their files."""

import re
import unicodedata
from collections.abc import Sequence

from wavemdp.traces.reading.options import Names


def column_names(names: Names) -> list[str]:
    """Column names as a list."""
    if names is None:
        return []
    return [str(name) for name in names] if isinstance(names, list | tuple) else [str(names)]


def caseless(text: str) -> str:
    """`text` without differences of letter case, width, accent encoding or spacing."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def squeezed(name: str) -> str:
    """The letters and digits of a name.

    >>> squeezed("Radio Type") == squeezed("radio_type")
    True
    """
    return re.sub(r"[\W_]", "", caseless(name))


def unitless(name: str) -> str:
    """The letters and digits of a name, less a unit in brackets.

    >>> unitless("dl_buffer [bytes]")
    'dlbuffer'
    """
    return squeezed(re.sub(r"\[.*?\]|\(.*?\)", "", name))


def innermost(name: str) -> str:
    """The letters and digits of the last word in a nested field's name.

    >>> innermost("uplink.rx.1.rssi")
    'rssi'
    """
    return squeezed(re.sub(r"(\.\d+)+$", "", name).rpartition(".")[2])


def matches(name: str, names: Sequence[str]) -> list[int]:
    """The positions of the names most like `name`, if any is the same but for its spelling."""
    for spell in (str, squeezed, unitless, innermost):
        wanted = name if spell is str else squeezed(name)
        if wanted and (found := [i for i, each in enumerate(names) if spell(each) == wanted]):
            return found
    return []


def natural_order(text: str) -> list[int | str]:
    """A key that puts "16qam" before "256qam", and "drive2" before "drive10"."""
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"(\d{1,18})", text))]


def value_key(value: object) -> float | str:
    """One key for True, 1, 1.0, "1" and "TRUE"."""
    text = caseless(str(value))
    try:
        return float({"true": "1", "false": "0"}.get(text, text))
    except ValueError:
        return text
