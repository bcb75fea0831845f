"""`where=`: which rows to use."""

import operator
import re
from collections.abc import Iterable, Mapping

import numpy as np

from wavemdp.core.support.errors import DataError
from wavemdp.traces.reading.measurements import Measurements
from wavemdp.traces.reading.names import column_names, value_key
from wavemdp.traces.reading.options import Where, is_off
from wavemdp.traces.reading.records import Records

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_CONDITION = re.compile(r"(.+?)\s*(<=|>=|!=|==|=|<|>)\s*(.+)")

Condition = tuple[str, str, list[str]]  # a column's name, a comparison, and values as text


def conditions(where: Where) -> list[Condition]:
    """The conditions that a row must all meet.

    >>> conditions({"cell": [3, 4]}), conditions("speed > 30")
    ([('cell', '=', ['3', '4'])], [('speed', '>', ['30'])])
    """
    if isinstance(where, Mapping):
        return [(str(name), "=", _texts(values)) for name, values in where.items()]
    found = []
    for text in [] if is_off(where) else column_names(where):
        if not (parts := _CONDITION.fullmatch(text.strip())):
            raise DataError(f"A condition is written like mode=LTE or speed>30, not {text!r}.")
        values = [each.strip(" '\"") for each in parts[3].split(",")]
        found.append((parts[1], parts[2].replace("==", "="), values))
    return found


def selected(records: Records, where: Where) -> np.ndarray | None:
    """A mask of the rows that meet every condition, or None if there is no condition."""
    if not (tests := conditions(where)):
        return None
    columns, _ = records.read([records.find(name) for name, _, _ in tests], exact=True)
    keep = np.ones(len(columns[0].values), bool)
    for (name, sign, values), column in zip(tests, columns, strict=True):
        keep &= _meets(column, sign, values) & ~np.isnan(column.values)
        if not keep.any():
            held = ", ".join(dict.fromkeys(records.sample(records.find(name), search=True)))
            raise DataError(
                f"No row is left where {name}{sign}{','.join(values)}. The column's first values "
                f"are {held[:80]}."
            )
    return keep


def _meets(column: Measurements, sign: str, texts: list[str]) -> np.ndarray:
    if column.kind == "text" and sign not in _ORDERS:
        wanted = set(map(value_key, texts))
        numbers = [float(n) for n, label in enumerate(column.labels) if value_key(label) in wanted]
    elif column.kind == "text" or (sign in _ORDERS and len(texts) > 1):
        raise DataError(f"{column.name}{sign}{','.join(texts)} must compare numbers with a number.")
    else:
        numbers = [_number(column, text) for text in texts]
    if sign in _ORDERS:
        return _ORDERS[sign](column.values, numbers[0])
    return np.isin(column.values, numbers, invert=sign == "!=")


def _number(column: Measurements, text: str) -> float:
    if column.kind == "time" and re.match(r"\d{4}-\d\d-\d\d", text):
        import pandas as pd

        if not pd.isna(stamp := pd.to_datetime(text, errors="coerce", utc=True)):
            return float(stamp.timestamp())
    if column.kind == "time" or isinstance(number := value_key(text), str):
        holds = "times, such as 2024-03-15 10:00" if column.kind == "time" else "numbers"
        raise DataError(f"Column {column.name!r} is compared with {holds}, and not with {text!r}.")
    return number


def _texts(values: object) -> list[str]:
    if isinstance(values, Iterable) and not isinstance(values, str):
        return [str(each) for each in values]
    return [str(values)]
