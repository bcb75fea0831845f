"""`export`: a policy as a table, as JSON, or as a C header."""

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from wavemdp.core.factors.tensor import Tensor, combine, sizes_of
from wavemdp.core.language.space import Values, bare
from wavemdp.core.policies.local import LocalPolicy
from wavemdp.core.policies.policy import BasePolicy, Policy
from wavemdp.core.policies.scores import ScorePolicy
from wavemdp.core.results import Result, require_policy
from wavemdp.core.support import frames, memory
from wavemdp.core.support.errors import DataError, ModelError, count
from wavemdp.core.support.files import PathLike, as_path, atomic
from wavemdp.exporting.c.header import Binned, c_header
from wavemdp.planning.result import Plan
from wavemdp.traces.chains.fitted import origins

MOST_ENTRIES = 10_000_000  # past this, a file of text runs to gigabytes
_CHUNK = 1 << 16  # rows that are Python objects at one time
_CELL_BYTES = 48  # for an index, its value and the copies that pandas makes
_Written = Callable[[object], object]


def export(
    policy: BasePolicy | Result | Plan, path: PathLike, *, name: str = "policy"
) -> int | None:
    """Write a policy, or a result's policy, to `path` as .csv, .tsv, .parquet, .json or a C header.

    Tables and JSON have a row for each state and each action taken there. For a plan of many parts,
    they have rows for each part. A `path` that ends in .h gets a C header whose identifiers begin
    with `name`, and the call then returns the bytes of its constant data. Given a whole result,
    JSON and C also get the cut points of the measurements that were binned.

    >>> import tempfile, wavemdp as wm
    >>> result = wm.solve(wm.models.multi_access(transmitters=1))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     wm.export(result, f"{folder}/policy.h")
    8
    """
    binned, model = {}, None
    if isinstance(policy, Result | Plan):
        binned, model = _binned(policy), policy.model
        policy = require_policy(policy) if isinstance(policy, Result) else policy.policy
    if not isinstance(policy, BasePolicy):
        raise ModelError(f"export takes a policy or a result, not a {type(policy).__name__}.")
    if not policy.actions.names:
        raise ModelError("The model has no action, so there is no policy to export.")
    suffix = as_path(path).suffix.lower()
    if suffix not in (known := (*frames.SUFFIXES, ".json", ".h")):
        raise DataError(f"Cannot export to {path}: the name must end in {', '.join(known)}.")
    if isinstance(policy, Policy):
        _require_few(policy.states.size * (len(policy.schedule) or policy.horizon or 1))
    binned = {name: each for name, each in binned.items() if name in policy.states.variables}
    if suffix in frames.SUFFIXES:
        frames.write_table(_frame(policy, lambda value: value), path)
        return None
    header = c_header(policy, name, binned, model) if suffix == ".h" else None
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines([header.text] if header else _json(policy, binned))
    return header.size if header else None


def _require_few(entries: int) -> None:
    if entries > MOST_ENTRIES:
        raise ModelError(f"The policy has {count(entries)} entries; export takes {MOST_ENTRIES:,}.")


def _binned(result: Result | Plan) -> dict[str, Binned]:
    """The state variables that are levels of a trace's column, or of an environment's `Box`."""
    found = {
        name: Binned(each.column, each.levels.cuts)
        for name, each in (origins(result.model) if result.model else {}).items()
        if each.levels.cuts is not None
    }
    return found | {name: Binned(name, cuts) for name, cuts in getattr(result, "cuts", {}).items()}


def _frame(policy: BasePolicy, written: _Written) -> pd.DataFrame:
    """The policy as rows of values, each as `written`."""
    if isinstance(policy, Policy):
        return _rows_by_state(policy, written)
    if isinstance(policy, LocalPolicy):
        kept = [Tensor(each.axes, each.data > 0) for each in policy.choices]
        return _rows_by_part(policy, policy.choices, kept, "probability", written)
    if isinstance(policy, ScorePolicy) and not policy.total:
        rules: dict[str, list[Tensor]] = {name: [] for name in policy.actions.names}
        for rule in policy.allow_rules:
            if len(acting := rules.keys() & rule.axes) == 1:
                rules[acting.pop()].append(rule)
        own = (
            [rule for name in each.axes for rule in rules.get(name, ())] for each in policy.scores
        )
        kept = [combine(np.logical_and, [Tensor((), np.array(True)), *each]) for each in own]
        return _rows_by_part(policy, policy.scores, kept, "score", written)
    raise ModelError(
        "Rows cannot hold a policy that has a memory, or whose scores depend on a total. Export "
        "it as a C header, or save it."
    )


def _rows_by_part(
    policy: BasePolicy,
    tensors: Sequence[Tensor],
    kept: Sequence[Tensor],
    heading: str,
    written: _Written,
) -> pd.DataFrame:
    """A row for each `kept` entry of each part's tensor. The copies of a name share a column."""
    variables = {**policy.states.variables, **policy.actions.variables}
    shapes = [sizes_of(pair) for pair in zip(tensors, kept, strict=True)]
    _require_few(sum(math.prod(sizes.values()) for sizes in shapes))
    stems = set(map(bare, variables)) | set(variables)
    first, last, pieces = _unused("part", stems), _unused(heading, stems), []
    for part, (tensor, keep, sizes) in enumerate(zip(tensors, kept, shapes, strict=True)):
        where = keep.filled(sizes).nonzero()
        short = [bare(name) for name in sizes]
        columns: dict[str, object] = {first: part}
        for name, stem, index in zip(sizes, short, where, strict=True):
            columns[stem if short.count(stem) == 1 else name] = _taken(
                variables[name], index, written
            )
        pieces.append(pd.DataFrame(columns | {last: tensor.filled(sizes)[where]}, copy=False))
    frame = pd.concat(pieces, ignore_index=True)
    return frame[[*frame.columns.drop(last), last]]


def _taken(values: Values, indices: np.ndarray, written: _Written) -> pd.Index:
    return pd.Index(list(map(written, values)), tupleize_cols=False).take(indices)


def _rows_by_state(policy: Policy, written: _Written) -> pd.DataFrame:
    """A row for each state and each action that is taken there.

    Each phase of a schedule adds a column: its length in the rows that it takes, and else 0.
    """
    states, actions = policy.states, policy.actions
    width = len(states.names) + len(actions.names) + len(policy.schedule)
    memory.require(_CELL_BYTES * width * states.size * (policy.horizon or 1), "The policy's table")
    choices = np.asarray(policy.choices)
    phases = [(np.asarray(each), float(length)) for each, length in policy.schedule]
    if policy.randomised:
        choices = choices.reshape(-1, actions.size)
        used = choices > 0
        for phase, _ in phases:
            used[np.arange(states.size), phase] = True
        entry, action = used.nonzero()
    else:
        entry, action = np.arange(choices.size), choices.reshape(-1)
    time, state = np.divmod(entry, states.size)
    taken = {*states.names, *actions.names}
    columns: dict[str, object] = {_unused("time", taken): time} if policy.horizon else {}
    for space, flat in (states, state), (actions, action):
        for name, index in space.named(space.multi_indices(flat)).items():
            columns[_unused(name, set(columns))] = _taken(space.variables[name], index, written)
    if policy.randomised:
        columns[_unused("probability", taken)] = choices[entry, action]
    for n, (phase, length) in enumerate(phases):
        columns[_unused(f"phase_{n}", taken)] = length * (phase[state] == action)
    return pd.DataFrame(columns, copy=False)


def _unused(name: str, taken: set[str]) -> str:
    return _unused(f"{name}_", taken) if name in taken else name


def _json(policy: BasePolicy, binned: Mapping[str, Binned]) -> Iterator[str]:
    """The text in pieces, with one row on each line."""
    frame = _frame(policy, _plain)
    head: dict[str, object] = {
        "states": {name: _plain(values) for name, values in policy.states.variables.items()},
        "actions": {name: _plain(values) for name, values in policy.actions.variables.items()},
        "bins": {name: each._asdict() for name, each in binned.items()},
        "horizon": policy.horizon,
    }
    if isinstance(policy, Policy):
        head["schedule"] = [float(length) for _, length in policy.schedule]
        head["randomised"] = policy.randomised
    else:  # a part has no entry for another kind of part's variables
        frame = frame.astype(object).where(frame.notna(), None)
    if isinstance(policy, ScorePolicy):
        head["limits"] = [
            {"name": each.label, "at_least": _plain(each.at_least), "at_most": _plain(each.at_most)}
            for each in policy.limits
        ]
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
