"""`read_log`: from a table of states, actions and costs to a `Log`."""

import os
import warnings
import zipfile
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Unpack

import numpy as np

from wavemdp.core.language.model import Model, as_model
from wavemdp.core.language.space import Space
from wavemdp.core.log import SLOT_LENGTH, Log
from wavemdp.core.support import storage
from wavemdp.core.support.errors import DataError
from wavemdp.traces.levels import Bins
from wavemdp.traces.logs.variables import indexed_variables
from wavemdp.traces.reading.arrange import read_runs
from wavemdp.traces.reading.cells import Kind
from wavemdp.traces.reading.files import WORKBOOKS, suffix
from wavemdp.traces.reading.measurements import Measurements
from wavemdp.traces.reading.names import column_names, matches
from wavemdp.traces.reading.options import Names, Reading, given, is_off
from wavemdp.traces.reading.records import Records, open_records
from wavemdp.traces.reading.runs import Runs


@dataclass(frozen=True)
class _Roles:
    """The positions of the columns that hold the states, the actions, the costs, and so on."""

    states: list[int]
    nexts: list[int]
    actions: list[int]
    totals: list[int]
    ends: list[int]
    truncations: list[int]
    metrics: list[int]
    rewards: bool

    def kinds(self, records: Records, binned: Collection[int], modelled: bool) -> dict[int, Kind]:
        """The columns whose role settles whether they hold numbers or text."""
        numbers = [*self.totals, *self.ends, *self.truncations, *self.metrics]
        kinds: dict[int, Kind] = dict.fromkeys(numbers, "number")
        # A word among numbers is a value, such as "off", in an action or where a model can tell.
        for i in self.actions + (self.states + self.nexts) * modelled:
            if i not in binned and any(map(str.isalpha, records.sample(i))):
                kinds[i] = "text"
        return kinds

    def per_slot(self, state: str) -> dict[int, str]:
        """How each column is gathered into a slot. `state` says how the state columns are."""
        return (
            dict.fromkeys([*self.totals, *self.metrics, *self.ends, *self.truncations], "sum")
            | dict.fromkeys(self.actions, "first")
            | dict.fromkeys(self.states, state)
        )


def read_log(
    source: object,
    *,
    state: Names = None,
    action: Names = None,
    cost: Names = None,
    reward: Names = None,
    next_state: Names = None,
    terminated: str | None = None,
    metrics: Names = None,
    bins: Mapping[str, Bins] | Names = None,
    structure: Model | None = None,
    **reading: Unpack[Reading],
) -> Log:
    """Read a table of recorded states, actions and costs, and return it as a `Log` to learn from.

    A table that `Log.save` wrote needs no argument but `source`. Rows with a missing cell are left
    out, with a warning. A variable or a metric has its column's name. If that is no Python name,
    such as "Queue length", it has the name by which you asked for it, such as "queue_length".

    Args:
        source: A file, a folder, a glob, a list of them, a data frame, or a dict of columns.
        state: The column of the state, or a list of columns. `action` is alike.
        cost: The column of the cost. Several add up, and each is also kept as a metric.
        reward: The same for rewards, in place of `cost`.
        next_state: The columns of the next state, by default `next_<state>`. Without them, it is
            that of the following row, unless a gap or another user comes between.
        terminated: The column that is true where an episode ends.
        metrics: Further columns to keep, such as those that `subject_to` is to bound. Columns that
            are called `metric_<name>` are always kept.
        bins: For some columns, cut points or a number of levels.
        structure: A model whose variables' values are used, whether or not the log shows them all.
            It may declare just its states and actions.
        **reading: The options of `Reading`. With a `slot`, the state and the action are those of
            the slot's first row, and its costs add up.

    >>> import wavemdp as wm
    >>> table = {"snr": [2.5, 9.1, 7.7], "send": [0, 1, 1], "delay": [3, 1, 2]}
    >>> log = wm.read_log(table, state="snr", action="send", cost="delay", bins={"snr": [5]})
    >>> log.states.tolist(), log.next_states.tolist()
    ([[0], [1]], [[1], [1]])
    """
    reading = given(reading)
    if isinstance(source, str | os.PathLike) and _is_saved(source):
        if not isinstance(saved := storage.read(source), Log):
            raise DataError(f"{source} holds a saved {type(saved).__name__}, not a log.")
        if reading.keys() & {"where", "slot"}:
            raise DataError(f"{source} is a saved log, read whole. Save it as .csv to select rows.")
        return saved
    named = [part for name in column_names(state) for part in name.split(",")]
    with open_records(source, named, reading) as records:
        roles = _roles(records, state, next_state, action, cost, reward, terminated, metrics)
        spelled = _spellings(records, state, action, cost, reward, metrics)
        binned = {records.find(name): each for name, each in _bins_by_name(bins).items()}
        if stray := binned.keys() - {*roles.states, *roles.actions}:
            name = records.names[stray.pop()]
            raise DataError(f"Column {name!r} has bins, and is no state or action.")
        kinds = roles.kinds(records, binned, structure is not None)
        wanted = list(dict.fromkeys([*roles.states, *roles.nexts, *roles.actions, *kinds]))
        reading = _with_runs(records, roles, reading)
        per_slot = roles.per_slot(reading.get("per_slot") or "first")
        read, runs = read_runs(records, wanted, reading, kinds=kinds, per_slot=per_slot, exact=True)
    for note in (*runs.notes, *[f"Lines skipped: {runs.skipped:,}."] * bool(runs.skipped)):
        warnings.warn(note, stacklevel=2)
    column = dict(zip(wanted, read, strict=True))
    column |= {i: replace(column[i], name=name) for i, name in spelled.items()}
    return _log(column, roles, runs, binned, *_spaces(structure))


def _spellings(records: Records, *asked: Names) -> dict[int, str]:
    """For the columns whose names no rule could read, the readable names that the user typed."""
    typed = [part for names in asked for name in column_names(names) for part in name.split(",")]
    spelled = {i: n for n in typed if n.isidentifier() for i in matches(n, records.names)}
    used = (i for names in asked for i in records.find_all(names))
    return {i: spelled[i] for i in used if i in spelled and not records.names[i].isidentifier()}


def _spaces(structure: Model | None) -> tuple[Space | None, Space | None]:
    """A structure's states and actions. One with no rule at all need not pass for a model."""
    if structure is None:
        return None, None
    declared = as_model(structure).declared
    if not declared.tables:
        return Space(dict(declared.states)), Space(dict(declared.actions))
    return structure.network.states, structure.network.actions


def _with_runs(records: Records, roles: _Roles, reading: Reading) -> Reading:
    """The options, with the runs that suit the log: its episodes, or none if rows stand alone."""
    by, time = reading.get("by"), reading.get("time")
    if not roles.nexts:
        episodes = [records.names[i] for i in matches("episode", records.names)]
        return reading | {"by": episodes} if by is None and episodes else reading
    if "slot" in reading:
        raise DataError("A log with next states has one row for each slot already. Give no slot.")
    for names in by, time:  # unused here, but a misspelt name must not pass
        if not isinstance(names, bool) and not is_off(names):
            records.find_all(names)
    return reading | {"by": False, "time": False, "step": None}


def _log(
    column: Mapping[int, Measurements],
    roles: _Roles,
    runs: Runs,
    bins: Mapping[int, Bins],
    states: Space | None,
    actions: Space | None,
) -> Log:
    def total(columns: list[int]) -> np.ndarray:
        return sum((column[i].values for i in columns), np.zeros(len(runs.linked) + 1))

    twins = zip(roles.states, roles.nexts or roles.states, strict=True)
    groups, cuts = [[column[i], column[j]] for i, j in twins], [bins.get(i) for i in roles.states]
    space, (now, then) = indexed_variables(groups, cuts, states)
    action_space, taken = None, None
    if roles.actions:
        groups, cuts = [[column[i]] for i in roles.actions], [bins.get(i) for i in roles.actions]
        action_space, (multi_indices,) = indexed_variables(groups, cuts, actions)
        taken = action_space.index(multi_indices)
    ended = total(roles.ends) > 0
    if roles.nexts:
        usable, stay = np.ones(len(now), bool), ended & (then < 0).any(axis=1)
    else:
        follows = np.append(runs.linked, False) & ~(total(roles.truncations) > 0)
        usable, stay, then = ended | follows, ended, np.roll(now, -1, axis=0)
    then[stay] = now[stay]  # the end of an episode needs no next state
    needed = [column[i] for i in roles.states + roles.actions + roles.totals]
    keep = _complete(usable, then, needed, runs.order)
    if not roles.nexts:
        _warn_if_confounded([column[i] for i in roles.actions], runs)
    costs = total(roles.totals)[keep]
    metrics = {
        column[i].name.removeprefix("metric_"): column[i].values[keep] for i in roles.metrics
    }
    if timed := SLOT_LENGTH in metrics:
        metrics["duration"] = metrics.pop(SLOT_LENGTH)
    return Log(
        now[keep],
        None if taken is None else taken[keep],
        0.0 - costs if roles.rewards else costs,
        then[keep],
        terminated=ended[keep],
        metrics={name: each for name, each in metrics.items() if np.isfinite(each).all()},
        space=space,
        action_space=action_space,
        rewards=roles.rewards,
        timed=timed,
    )


def _roles(
    records: Records,
    state: Names,
    next_state: Names,
    action: Names,
    cost: Names,
    reward: Names,
    terminated: Names,
    metrics: Names,
) -> _Roles:
    """The columns that the user named, or else those with a usual name, such as "cost"."""
    if cost is not None and reward is not None:
        raise DataError("Name the costs or the rewards, not both.")
    states, nexts = _state_columns(records, state, next_state)
    rewards = reward is not None or (cost is None and not matches("cost", records.names))
    named, usual = (reward, "reward") if rewards else (cost, "cost")
    if not (totals := records.find_all(named) or matches(usual, records.names)):
        raise DataError(f"Name the cost column (--cost) among: {_listing(records)}.")
    kept = [i for i, n in enumerate(records.names) if n.startswith("metric_") or n == SLOT_LENGTH]
    kept = totals * (len(totals) > 1) + kept + records.find_all(metrics)
    return _Roles(
        states,
        nexts,
        records.find_all(action) or _action_columns(records, states, totals, nexts),
        totals,
        records.find_all(terminated) or matches("terminated", records.names),
        [] if nexts else matches("truncated", records.names),
        list(dict.fromkeys(kept)),
        rewards,
    )


def _is_saved(path: str | os.PathLike[str]) -> bool:
    return suffix(os.fspath(path)) not in WORKBOOKS and zipfile.is_zipfile(path)


def _listing(records: Records) -> str:
    return ", ".join(records.names[:40]) + ", ..." * (len(records.names) > 40)


def _state_columns(
    records: Records, state: Names, next_state: Names
) -> tuple[list[int], list[int]]:
    twins = [matches(f"next_{name}", records.names) for name in records.names]
    states = records.find_all(state) or [i for i, twin in enumerate(twins) if twin]
    states = states or matches("state", records.names)
    if not states:
        raise DataError(f"Name the state columns (--state) among: {_listing(records)}.")
    nexts = records.find_all(next_state)
    if nexts and len(nexts) != len(states):
        raise DataError(f"There are {len(states)} state columns and {len(nexts)} for next states.")
    return states, nexts or ([twins[i][0] for i in states] if all(twins[i] for i in states) else [])


def _action_columns(
    records: Records, states: list[int], totals: list[int], nexts: list[int]
) -> list[int]:
    """As `Log.save` lays them out, between the states and the cost; or else called "action"."""
    as_saved = states == list(range(len(states))) and nexts[:1] == [totals[0] + 1]
    if as_saved and records.names[nexts[-1] + 1 :][:1] == ["terminated"]:
        return list(range(len(states), totals[0]))
    return matches("action", records.names)


def _bins_by_name(bins: Mapping[str, Bins] | Names) -> Mapping[str, Bins]:
    if isinstance(bins, Mapping):
        return bins
    parts = [text.rpartition("=") for text in column_names(bins)]
    if not all(name for name, _, _ in parts):
        raise DataError(f"Say which column the bins are for, as in cqi=7,11, not {bins!r}.")
    return {name: each for name, _, each in parts}


def _warn_if_confounded(actions: list[Measurements], runs: Runs) -> None:
    for column in actions:
        if not (np.abs(np.diff(column.values)[runs.linked]) > 0).any():
            warnings.warn(
                f"Too little evidence: {column.name!r} never changes within a run, so its effect "
                "cannot be told from whatever else differs between runs. This log cannot say "
                "which setting is better.",
                stacklevel=4,
            )


def _complete(
    usable: np.ndarray, then: np.ndarray, needed: list[Measurements], order: np.ndarray | None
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
            stacklevel=4,
        )
    return keep
