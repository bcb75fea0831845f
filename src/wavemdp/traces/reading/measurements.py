"""A column of a user's file, once read."""

from dataclasses import dataclass

import numpy as np

from wavemdp.traces.reading.cells import Kind

# Modems report "no measurement" as the limit of an integer type. A short type's limit can also
# be a real value, so it counts only when it stands far from all other values.
_LONG_LIMITS = {2.0**31 - 1, -(2.0**31), 1 - 2.0**31, 2.0**32 - 1, 2.0**63, -(2.0**63), 2.0**64}
_SHORT_LIMITS = {255.0, 32767.0, -32768.0, 65535.0}
_FAR = 8  # times the size of every other value


@dataclass(frozen=True)
class Measurements:
    """One column as floats, NaN where missing: numbers, seconds, or indices into `labels`."""

    name: str
    kind: Kind
    values: np.ndarray
    labels: tuple[str, ...] = ()
    placeholders: int = 0
    unreadable: int = 0


def clear_placeholders(values: np.ndarray, exact: bool) -> int:
    """Turn placeholders into NaN, in place, and count them.

    In an `exact` column, such as a cost, a value like 255 is taken to be real. Only the limits of
    32-bit and 64-bit integers are placeholders there.
    """
    limits = _LONG_LIMITS if exact else _LONG_LIMITS | _SHORT_LIMITS | {np.inf, -np.inf}
    cleared = 0
    for extreme in (np.fmax, np.fmin):
        while (limit := extreme.reduce(values)) in limits:
            hits = values == limit
            if limit in _SHORT_LIMITS:
                others = np.abs(values[~hits & np.isfinite(values)])
                if not (len(others) and others.min() < others.max() < abs(limit) / _FAR):
                    break
            values[hits] = np.nan
            cleared += int(hits.sum())
    return cleared
