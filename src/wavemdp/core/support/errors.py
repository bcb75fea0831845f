"""The library's exceptions, and the checks that raise them for plain arguments."""

import difflib
import math
import numbers
import sys
from collections.abc import Iterable, Mapping
from decimal import Decimal
from types import UnionType
from typing import Any, TypeGuard, TypeVar

T = TypeVar("T")
_MOST_CHOICES = 20  # listed in one message
_MOST_DIGITS = 15  # of a count that is written out


class ModelError(ValueError):
    """A fault in a model, or in what was asked of it."""


class ImpureRuleError(ModelError):
    """A function that was to be tabulated draws random numbers, or remembers earlier calls."""


class DataError(ValueError):
    """A fault in samples, a trace or a saved file."""


class ConvergenceError(RuntimeError):
    """A solver could not reach the tolerance asked for."""


def count(number: int) -> str:
    """A count for people, however large.

    >>> count(1681), count(2**512), count(10**400)
    ('1,681', '1.3e154', '1.0e400')
    """
    return f"{number:,}" if number < 10**_MOST_DIGITS else f"{Decimal(number):.1e}".replace("+", "")


def brief(value: object) -> str:
    """Show a wrong argument within one line of a message.

    >>> import wavemdp as wm
    >>> brief([1, 2]), brief(wm.models.arq())
    ('[1, 2]', 'this Model')
    """
    text = repr(value)
    return f"this {type(value).__name__}" if "\n" in text else text[:80]


def unknown(kind: str, name: object, known: Iterable[object]) -> str:
    """Say that `name` is no known `kind`, with the near miss or else the choices.

    >>> unknown("variable", "qeue", ["queue", "channel"])
    "Unknown variable 'qeue'. Did you mean 'queue'?"
    """
    names = {str(each).lower(): str(each) for each in known}
    if close := difflib.get_close_matches(str(name).lower(), names, n=1):
        return f"Unknown {kind} {name!r}. Did you mean {names[close[0]]!r}?"
    choices = ", ".join(list(names.values())[:_MOST_CHOICES]) + (
        ", ..." if len(names) > _MOST_CHOICES else ""
    )
    return f"Unknown {kind} {name!r}. " + (
        f"Choose from: {choices}." if names else "There are none."
    )


def choose(kind: str, name: object, choices: Mapping[str, T]) -> T:
    """Look `name` up, or raise with the near miss."""
    if not isinstance(name, str) or name not in choices:
        raise ModelError(unknown(kind, name, choices))
    return choices[name]


def instance(name: str, value: object, kind: type | UnionType, expected: str) -> Any:
    """Check an argument's type; `expected` says it in words."""
    if not isinstance(value, kind):
        raise ModelError(f"{name} must be {expected}, not {brief(value)}.")
    return value


def whole(name: str, value: object, least: int = 1, most: int = 2**62) -> int:
    """Check a count. `1e6` is as good as `1_000_000`."""
    if not (_is_number(value) and value == int(value) and value >= least):
        raise ModelError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    if value > most:
        raise ModelError(f"{name} is {count(int(value))}, and the limit is {most:,}.")
    return int(value)


def number(name: str, value: object, low: float = -math.inf, high: float = math.inf) -> float:
    """Check a finite number between `low` and `high`, both included."""
    if not (_is_number(value) and low <= value <= high):
        span = f" from {low:g} to {high:g}" if math.isfinite(high) else f" of at least {low:g}"
        limits = span if math.isfinite(low) else ""
        raise ModelError(f"{name} must be a finite number{limits}, not {value!r}.")
    return float(value)


def _is_number(value: object) -> TypeGuard[float]:
    if type(value) is int:  # it may be too large for `isfinite`
        return abs(value) <= sys.float_info.max
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)
