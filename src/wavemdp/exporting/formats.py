"""`export`: a policy as a table, as JSON, or as a C header."""

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from wavemdp.core.arrays import Dense
from wavemdp.core.policies.decisions import Decisions
from wavemdp.core.policies.policy import BasePolicy, Policy
from wavemdp.core.results import Result, require_policy
from wavemdp.core.support import frames, memory
from wavemdp.core.support.errors import DataError, ModelError, count
from wavemdp.core.support.files import PathLike, as_path, atomic
from wavemdp.exporting.c_header import c_header
from wavemdp.traces.chains.fitted import Origin, origins

MOST_ENTRIES = 10_000_000  # past this, a file of text runs to gigabytes
_CHUNK = 1 << 16  # rows that are Python objects at one time
_CELL_BYTES = 48  # for an index, its value and the copies that pandas makes


def export(policy: BasePolicy | Result, path: PathLike, *, name: str = "policy") -> None:
    """Write a policy in the format that the suffix names: .csv, .tsv, .parquet, .json or .h.

    Tables and JSON have a row for each state and each action taken there. A C header has a
    look-up function, and its identifiers begin with `name`. Given a whole result, JSON and C also
    get the cut points of the channels that were fitted from a trace. A policy with a schedule
    is written phase by phase.

    >>> import tempfile, wavemdp as wm
    >>> result = wm.solve(wm.models.multi_access(transmitters=1))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     wm.export(result, f"{folder}/policy.h")
    """
    measured = {}
    if isinstance(policy, Result):
        measured = origins(policy.model) if policy.model else {}
        policy = require_policy(policy)
    if not isinstance(policy, BasePolicy):
        raise ModelError(f"export takes a policy or a result, not a {type(policy).__name__}.")
    if not policy.actions.names:
        raise ModelError("The model has no action, so there is no policy to export.")
    suffix = as_path(path).suffix.lower()
    if suffix not in (known := (*frames.SUFFIXES, ".json", ".h")):
        raise DataError(f"Cannot export to {path}: the name must end in {', '.join(known)}.")
    phases = policy.schedule if isinstance(policy, Policy) else ()
    if (entries := policy.states.size * (len(phases) or policy.horizon or 1)) > MOST_ENTRIES:
        raise ModelError(f"The policy has {count(entries)} entries; export takes {MOST_ENTRIES:,}.")
    if not isinstance(policy, Policy):
        policy = Decisions(policy.states, policy.actions).policy(policy)
    if lengths := [float(length) for _, length in phases]:  # phases are laid out as times are
        stacked = np.array([np.asarray(choices) for choices, _ in phases])
        policy = Policy(Dense(policy.states, stacked, True), policy.actions)
    if suffix in frames.SUFFIXES:
        frames.write_table(_frame(policy, lengths), path)
        return
    binned = {n: each for n, each in measured.items() if each.levels.cuts is not None}
    text = (
        c_header(policy, lengths, name, binned)
        if suffix == ".h"
        else _json(policy, lengths, binned)
    )
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(text)


def _frame(
    policy: Policy, lengths: Sequence[float], written: Callable[[object], object] = lambda x: x
) -> pd.DataFrame:
    """A row of values, as `written`, for each state and each action that is taken there."""
    states, actions = policy.states, policy.actions
    width = len(states.names) + len(actions.names)
    memory.require(_CELL_BYTES * width * states.size * (policy.horizon or 1), "The policy's table")
    choices = np.asarray(policy.choices)
    if policy.randomised:
        choices = choices.reshape(-1, actions.size)
        entry, action = choices.nonzero()
    else:
        entry, action = np.arange(choices.size), choices.reshape(-1)
    time, state = np.divmod(entry, states.size)
    taken = {*states.names, *actions.names}
    columns: dict[str, object] = {_unused("time", taken): time} if policy.horizon else {}
    if lengths:
        columns = {_unused("phase", taken): time, _unused("slots", taken): np.take(lengths, time)}
    for space, flat in (states, state), (actions, action):
        for name, index in space.named(space.multi_indices(flat)).items():
            values = pd.Index(list(map(written, space.variables[name])), tupleize_cols=False)
            columns[_unused(name, set(columns))] = values.take(index)
    if policy.randomised:
        columns[_unused("probability", taken)] = choices[entry, action]
    return pd.DataFrame(columns, copy=False)


def _unused(name: str, taken: set[str]) -> str:
    return _unused(f"{name}_", taken) if name in taken else name


def _json(policy: Policy, lengths: Sequence[float], binned: Mapping[str, Origin]) -> Iterator[str]:
    """The text in pieces, with one row on each line."""
    frame = _frame(policy, lengths, _plain)
    head = {
        "states": {name: _plain(values) for name, values in policy.states.variables.items()},
        "actions": {name: _plain(values) for name, values in policy.actions.variables.items()},
        "bins": {n: {"column": o.column, "cuts": o.levels.cuts} for n, o in binned.items()},
        "horizon": None if lengths else policy.horizon,
        "schedule": lengths,
        "randomised": policy.randomised,
    }
    encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=str).encode
    yield encode(head)[:-1] + ', "rows": ['
    for low in range(0, len(frame), _CHUNK):
        rows = frame.iloc[low : low + _CHUNK].to_dict("records")
        yield (",\n" if low else "\n") + ",\n".join(map(encode, rows))
    yield "\n]}\n"


def _plain(value: object) -> object:
    """A value that JSON can hold. It has no infinite number, so that is the text "Infinity"."""
    if isinstance(value, tuple | list | range | np.ndarray):
        return tuple(map(_plain, value))
    value = value.item() if isinstance(value, np.generic) else value
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value
