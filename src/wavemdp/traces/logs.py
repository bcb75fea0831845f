"""`read_log`: from a table of states, actions and costs to a `Log`."""

import os
import re
import warnings
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from wavemdp.core import storage
from wavemdp.core.errors import DataError
from wavemdp.core.log import Log
from wavemdp.core.model import Model, as_model
from wavemdp.core.space import Space
from wavemdp.traces.cells import Kind
from wavemdp.traces.column import Column
from wavemdp.traces.levels import Bins, Levels, find_levels
from wavemdp.traces.names import Names, listed, matches
from wavemdp.traces.runs import Step, Time, read_runs
from wavemdp.traces.table import WORKBOOKS, Table

MOST_VALUES = 1_000_000
MOST_FRACTIONS = 64  # a column with more distinct fractional values is a measurement to bin

_UNNAMED = re.compile(r"(state|action)(_\d+)?")


def read_log(
    source: Any,
    *,
    state: Names = None,
    action: Names = None,
    cost: Names = None,
    reward: Names = None,
    next_state: Names = None,
    terminated: str | None = None,
    bins: Mapping[str, Bins] | Names = None,
    by: Names = None,
    time: Time = None,
    step: Step = None,
    structure: Model | None = None,
) -> Log:
    """Read transitions from a CSV, TSV or Parquet file, or a data frame.

    Each argument names columns; several costs add up. A table written by `Log.save` needs none.
    Next states come from the `next_state` columns, by default `next_<state>`, or else from the
    following row, within the runs that `by`, `time` and `step` give as in `fit_chain`. `bins`
    maps columns to cut points or numbers of levels. With a `structure`, variables take that
    model's values, seen or not. Rows with a missing cell are left out, with a warning.

    >>> import wavemdp as wm
    >>> table = {"snr": [2.5, 9.1, 7.7], "send": [0, 1, 1], "delay": [3, 1, 2]}
    >>> log = wm.read_log(table, state="snr", action="send", cost="delay", bins={"snr": [5]})
    >>> log.states.tolist(), log.next_states.tolist()
    ([[0], [1]], [[1], [1]])
    """
    if _is_saved(source):
        if not isinstance(saved := storage.read(source), Log):
            raise DataError(f"{source} holds a saved {type(saved).__name__}, not a log.")
        return saved
    if cost is not None and reward is not None:
        raise DataError("Name the costs or the rewards, not both.")
    table = Table(source, [part for name in listed(state) for part in name.split(",")])
    states, nexts = _state_columns(table, state, next_state)
    rewards = reward is not None or (cost is None and not matches("cost", table.names))
    totals = table.find_all(reward if rewards else cost) or matches(
        "reward" if rewards else "cost", table.names
    )
    if not totals:
        raise DataError(f"Name the cost column (--cost or --reward) among: {_listing(table)}.")
    actions = table.find_all(action) or _action_columns(table, states, totals, nexts)
    ends = table.find_all(terminated) or matches("terminated", table.names)
    cuts = [] if nexts else matches("truncated", table.names)
    metrics = [i for i, name in enumerate(table.names) if name.startswith("metric_")]

    numeric: dict[int, Kind] = dict.fromkeys([*totals, *ends, *cuts, *metrics], "number")
    wanted = list(dict.fromkeys([*states, *nexts, *actions, *numeric]))
    if nexts:  # each row stands alone
        by, time, step = None, False, None
    elif by is None:
        by = [table.names[i] for i in matches("episode", table.names)]
    read, runs = read_runs(table, wanted, by=by, time=time, step=step, kinds=numeric, exact=True)
    column = dict(zip(wanted, read, strict=True))

    network = None if structure is None else as_model(structure).network
    binned = {table.find(name): each for name, each in _bins_by_name(bins).items()}
    if stray := binned.keys() - {*states, *actions}:
        raise DataError(f"Column {table.names[stray.pop()]!r} has bins, and is no state or action.")
    groups = [[column[i] for i in each] for each in zip(states, nexts or states, strict=True)]
    space, (now, then) = _encoded(
        groups, [binned.get(i) for i in states], network.states if network else None
    )
    if not nexts:
        then = np.roll(now, -1, axis=0)
    action_space, taken = None, None
    if actions:
        groups = [[column[i]] for i in actions]
        given = [binned.get(i) for i in actions]
        action_space, (members,) = _encoded(groups, given, network.actions if network else None)
        taken = action_space.index(members)

    def total(columns: list[int]) -> np.ndarray:
        return sum((column[i].values for i in columns), np.zeros(len(now)))

    ended = total(ends) > 0
    usable = np.ones(len(now), bool)
    if not nexts:
        usable = ended | (np.append(runs.linked, False) & ~(total(cuts) > 0))
    then = np.where((ended & (not nexts or (then < 0).any(axis=1)))[:, None], now, then)
    needed = [column[i] for i in (*states, *actions, *totals)]
    keep = _complete(usable, then, needed, runs.order)
    for note in runs.notes:
        warnings.warn(note, stacklevel=2)
    kept = {table.names[i].removeprefix("metric_"): column[i].values[keep] for i in metrics}
    return Log(
        now[keep],
        None if taken is None else taken[keep],
        0.0 - total(totals)[keep] if rewards else total(totals)[keep],
        then[keep],
        terminated=ended[keep],
        metrics={name: each for name, each in kept.items() if np.isfinite(each).all()},
        space=space,
        action_space=action_space,
        rewards=rewards,
    )


def _is_saved(source: Any) -> bool:
    if not isinstance(source, str | os.PathLike):
        return False
    return Path(source).suffix.lower() not in WORKBOOKS and zipfile.is_zipfile(source)


def _listing(table: Table) -> str:
    return ", ".join(table.names[:40]) + ", ..." * (len(table.names) > 40)


def _state_columns(table: Table, state: Names, next_state: Names) -> tuple[list[int], list[int]]:
    twins = [matches(f"next_{name}", table.names) for name in table.names]
    states = table.find_all(state) or [i for i, twin in enumerate(twins) if twin]
    states = states or matches("state", table.names)
    if not states:
        raise DataError(f"Name the state columns (--state) among: {_listing(table)}.")
    nexts = table.find_all(next_state)
    if nexts and len(nexts) != len(states):
        raise DataError(f"There are {len(states)} state columns and {len(nexts)} for next states.")
    return states, nexts or ([twins[i][0] for i in states] if all(twins[i] for i in states) else [])


def _action_columns(
    table: Table, states: list[int], totals: list[int], nexts: list[int]
) -> list[int]:
    """As `Log.save` lays them out, between the states and the cost; or else called "action"."""
    as_saved = states == list(range(len(states))) and nexts[:1] == [totals[0] + 1]
    if as_saved and table.names[nexts[-1] + 1 :][:1] == ["terminated"]:
        return list(range(len(states), totals[0]))
    return matches("action", table.names)


def _bins_by_name(bins: Mapping[str, Bins] | Names) -> Mapping[str, Bins]:
    if isinstance(bins, Mapping):
        return bins
    parts = [text.rpartition("=") for text in listed(bins)]
    if not all(name for name, _, _ in parts):
        raise DataError(f"Say which column the bins are for, as in cqi=7,11, not {bins!r}.")
    return {name: each for name, _, each in parts}


def _encoded(
    groups: list[list[Column]], bins: Sequence[Bins], model: Space | None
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


def _levels(group: list[Column], bins: Bins, declared: Any) -> Levels:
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
            return Levels(tuple(range(seen.values[-1] + 1)))
        if not set(seen.values) <= set(declared):
            return Levels(tuple(range(len(declared))))
    return seen if declared is None else Levels(tuple(declared))


def _complete(
    usable: np.ndarray, then: np.ndarray, needed: list[Column], order: np.ndarray | None
) -> np.ndarray:
    """The usable rows that lack nothing."""

    def first_row(mask: np.ndarray) -> int:
        return 1 + int(mask.argmax() if order is None else order[mask].min())

    keep = usable & (then >= 0).all(axis=1)
    for column in needed:
        if (endless := np.isinf(column.values)).any():
            raise DataError(f"Column {column.name!r} is infinite in data row {first_row(endless)}.")
        keep &= ~np.isnan(column.values)
    if not keep.any():
        raise DataError("No row has a state, an action, a cost and a next state with none missing.")
    if (lost := usable & ~keep).any():
        placeholders = sum(column.placeholders for column in needed)
        warnings.warn(
            f"Left out {lost.sum():,} of {usable.sum():,} transitions for missing values "
            f"({placeholders:,} placeholders among them), the first at data row {first_row(lost)}.",
            stacklevel=3,
        )
    return keep
