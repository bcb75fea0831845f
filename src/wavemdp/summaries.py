"""The table that `compare` and `sweep` return, and its medians over seeds."""

from collections.abc import Iterable, Sequence
from math import comb
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from wavemdp.core.language.space import bare
from wavemdp.core.support.errors import DataError, unknown

Row: TypeAlias = dict[str, float | str | None]

EFFORT = "samples", "virtual_samples", "seconds", "memory_bytes"
# A table's columns, in order. A sweep's parameters come before them, and its metrics after `gain`.
COLUMNS = (
    *("method", "budget", "seed"),
    *("policy_error", "cost_gap", "overrun", "value_error", "start_value", "gain"),
    *EFFORT,
    "error",
)
_WHOLE = "budget", "seed", "samples", "virtual_samples", "memory_bytes"
_ALWAYS = "method", "budget", "seed", "error"
_CONFIDENCE = 0.9  # which five seeds, the default, can reach


def tidy(rows: Iterable[Row], parameters: Sequence[str] = ()) -> pd.DataFrame:
    """The table of some runs' rows."""
    table = pd.DataFrame(list(rows))
    ours = [name for name in COLUMNS if name in table or name in _ALWAYS]
    metrics = [name for name in table if name not in (*parameters, *ours)]
    cut = ours.index("samples" if "samples" in ours else "error")
    table = table.reindex(columns=[*parameters, *ours[:cut], *metrics, *ours[cut:]])
    return table.astype({name: "Int64" for name in _WHOLE if name in table} | {"error": "string"})


def parameters_of(table: pd.DataFrame) -> list[str]:
    """The parameters that vary in a table."""
    names = list(table)[: list(table).index("method")]
    return [name for name in names if table[name].nunique(dropna=False) > 1]


def summarise(table: pd.DataFrame, column: str | None = None) -> pd.DataFrame:
    """Return the medians over seeds of a table from `compare` or `sweep`.

    There is a row for each method, budget and parameter value. Runs that failed are left out. The
    columns `low` and `high` bound the median of `column` with 90% confidence; with seven seeds or
    fewer they are its range. `column` defaults to the first measure.

    >>> import wavemdp as wm
    >>> table = wm.compare(wm.models.multi_access(transmitters=1), ["q"], samples=[1000], seeds=3)
    >>> summarise(table)[["method", "seeds"]].values.tolist()
    [['q', 3], ['myopic', 3], ['myopic, true costs', 1]]
    """
    names = measures_of(table)
    column = names[0] if column is None else column
    if column not in names:
        raise DataError(unknown("measure", column, names))
    worked = table[table["error"].isna()].astype(dict.fromkeys(names, float))
    keys = [*parameters_of(table), "method", "budget"]
    groups = worked.groupby(keys, sort=False, dropna=False, observed=True)
    low, high = (groups[column].agg(lambda x, end=end: interval(x)[end]) for end in (0, 1))
    summary = groups[names].median().assign(low=low, high=high, seeds=groups.size())
    cut = names.index(column) + 1
    return summary[["seeds", *names[:cut], "low", "high", *names[cut:]]].reset_index()


def measures_of(table: pd.DataFrame) -> list[str]:
    """The columns that were measured."""
    if not isinstance(table, pd.DataFrame) or not set(_ALWAYS) <= set(table):
        raise DataError("Expected a table from compare or sweep.")
    if table["error"].notna().all():
        raise DataError("The table holds no run that succeeded.")
    return [name for name in list(table)[list(table).index("seed") + 1 :] if name != "error"]


def headline(table: pd.DataFrame) -> list[str]:
    """The measures of quality: no effort, and no single copy's metric beside its total."""
    names = measures_of(table)
    totals = {name: bare(name) for name in names}
    shown = [name for name, total in totals.items() if total == name or total not in totals]
    return [name for name in shown if name not in EFFORT]


def interval(values: ArrayLike) -> tuple[float, float]:
    """The narrowest pair of order statistics that holds the median with 90% confidence.

    With k of n values dropped at each end, it misses with probability 2 P(Binomial(n, 1/2) <= k).

    >>> interval(range(1, 11))
    (2.0, 9.0)
    """
    ordered = np.sort(np.asarray(values, float))
    count, dropped, tail = len(ordered), 0, 1
    while (tail := tail + comb(count, dropped + 1)) / 2 ** (count - 1) <= 1 - _CONFIDENCE:
        dropped += 1
    return float(ordered[dropped]), float(ordered[-1 - dropped])
