"""From the columns of a log to variables and their value indices."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from wavemdp.core.factors.tables import Values
from wavemdp.core.language.space import Space
from wavemdp.core.support.errors import DataError
from wavemdp.traces.levels import Bins, Levels, find_levels
from wavemdp.traces.reading.measurements import Measurements
from wavemdp.traces.reading.names import matches

MOST_VALUES = 1_000_000
MOST_FRACTIONS = 64  # a column with more distinct fractional values is a measurement to bin

_UNNAMED = re.compile(r"(state|action)(_\d+)?")


def indexed_variables(
    groups: list[list[Measurements]], bins: Sequence[Bins], model: Space | None
) -> tuple[Space, list[np.ndarray]]:
    """The space of some variables, and value indices for each column of their groups."""
    names = [group[0].name for group in groups]
    if model is not None and len(model.names) == len(names):
        found = [matches(name, model.names)[:1] for name in names]
        # Columns with none of the model's names are its variables in order.
        names = [model.names[f[0] if f else i] for i, f in enumerate(found)]
        if len(set(names)) < len(names):
            raise DataError(f"The columns {[g[0].name for g in groups]} do not match {model}.")
    else:
        model = None
    variables, indices = {}, {}
    for name, group, given in zip(names, groups, bins, strict=True):
        levels = _levels(group, given, None if model is None else model.variables[name])
        values = levels.values if model is None else model.variables[name]
        counting = all(type(value) is int and value == i for i, value in enumerate(values))
        variables[name] = range(len(values)) if counting else values
        indices[name] = [levels.index(column) for column in group]
    if len(variables) < len(groups):
        raise DataError(f"A column is named twice among {names}.")
    space = model or Space(variables)
    columns = zip(*(indices[name] for name in space.names), strict=True)
    return space, [np.column_stack(each) for each in columns]


def _levels(group: list[Measurements], bins: Bins, declared: Values | None) -> Levels:
    first = group[0]
    if first.kind == "text":
        labels = dict.fromkeys(label for column in group for label in column.labels)
        whole = replace(first, labels=tuple({each.casefold(): each for each in labels}.values()))
    else:
        whole = replace(first, values=np.concatenate([column.values for column in group]))
    if bins is not None:
        levels = find_levels(whole, bins)
        if declared is not None and len(declared) != len(levels):
            raise DataError(
                f"The bins give {first.name!r} {len(levels)} levels; the model has {len(declared)}."
            )
        return levels
    fractional = first.kind != "text" and bool(np.any(whole.values % 1 > 0))
    most = MOST_FRACTIONS if fractional and declared is None else MOST_VALUES
    seen = find_levels(whole, None, most=most)
    # Columns called "state" and "action" hold value indices, unless the model has such values.
    counted = all(type(value) is int and 0 <= value < MOST_VALUES for value in seen.values)
    if counted and _UNNAMED.fullmatch(first.name):
        if declared is None:
            return Levels(tuple(range(int(np.nanmax(whole.values)) + 1)))
        if not set(seen.values) <= set(declared):
            return Levels(tuple(range(len(declared))))
    return seen if declared is None else Levels(tuple(declared))
