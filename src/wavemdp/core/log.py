"""Recorded transitions."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from wavemdp.core.language.space import Space
from wavemdp.core.support import storage
from wavemdp.core.support.errors import DataError, brief, instance
from wavemdp.core.support.files import PathLike, as_path

if TYPE_CHECKING:
    import pandas as pd

_MOST_VALUES = 100_000_000  # of one variable, as in a model

SLOT_LENGTH = "slot_duration"  # the column of a table that marks slots of unequal length


@storage.saved("log")
@dataclass(frozen=True, eq=False, repr=False, init=False)
class Log:
    """Recorded transitions, one in each row, to learn or to estimate from.

    `simulate` and `read_log` make logs. The rows need not be consecutive slots. A variable's
    value is given by its *index*: its position among that variable's values.

    Args:
        states: The value indices, with shape `(rows, variables)`. `next_states` is alike.
        actions: The number of each joint action, or `(rows, variables)` value indices, or `None`.
            The attribute holds numbers, unless the joint actions are too many to number.
        costs: The cost that was paid in each row.
        sizes: Each state variable's number of values. By default, the largest index seen decides.
        terminated: Whether the episode ended in each row.
        metrics: Further columns of numbers, by name.
        space: The state variables' names and values, as in `model.network.states`.
        action_space: The same for the actions.
        discount: The discount that `learn` and `estimate` use by default.
        rewards: Whether the costs are negated rewards, so that results are reported in rewards.
        timed: Whether the metric `duration` is each slot's length.

    >>> log = Log([[0], [1]], [1, 0], [0.5, 2.0], [[1], [0]])
    >>> len(log), log.sizes
    (2, (2,))
    """

    states: np.ndarray
    actions: np.ndarray | None
    costs: np.ndarray
    next_states: np.ndarray
    _: KW_ONLY
    terminated: np.ndarray
    metrics: Mapping[str, np.ndarray] = field(default_factory=dict)
    space: Space
    action_space: Space
    discount: float | None = None
    rewards: bool = False
    timed: bool = False

    def __init__(
        self,
        states: ArrayLike,
        actions: ArrayLike | None,
        costs: ArrayLike,
        next_states: ArrayLike,
        *,
        sizes: Sequence[int] | None = None,
        terminated: ArrayLike | None = None,
        metrics: Mapping[str, ArrayLike] | None = None,
        space: Space | None = None,
        action_space: Space | None = None,
        discount: float | None = None,
        rewards: bool = False,
        timed: bool = False,
    ) -> None:
        for name, given in ("space", space), ("action_space", action_space):
            instance(name, given, Space | None, "a model's network.states or network.actions")
        costs = _numbers("cost", costs, None)
        rows = len(costs)
        states = _indices("state", states, rows)
        next_states = _indices("next state", next_states, rows)
        if states.shape != next_states.shape:
            raise DataError(f"States have shape {states.shape}, next states {next_states.shape}.")
        if space is None:
            if sizes is None:
                sizes = (np.maximum(states, next_states).max(axis=0, initial=0) + 1).tolist()
            space = Space.anonymous("state", _indices("size", np.ravel(sizes), None)[:, 0].tolist())
        _check_inside("state", states, space.sizes)
        _check_inside("next state", next_states, space.sizes)
        if actions is None:
            action_space = Space({})
        else:
            actions, action_space = _actions(actions, action_space, rows)
        instance("metrics", metrics, Mapping | None, "a dict of columns")
        ended = np.zeros(rows) if terminated is None else _numbers("terminated", terminated, rows)
        self.__dict__.update(
            states=states,
            actions=actions,
            costs=costs,
            next_states=next_states,
            terminated=ended != 0,
            metrics={name: _numbers(name, each, rows) for name, each in (metrics or {}).items()},
            space=space,
            action_space=action_space,
            discount=discount,
            rewards=rewards,
            timed=timed,
        )

    @property
    def sizes(self) -> tuple[int, ...]:
        """The number of values of each state variable."""
        return self.space.sizes

    @property
    def choices(self) -> np.ndarray:
        """The flat action numbers, with zeros where there are no actions."""
        if self.actions is None:
            return np.zeros(len(self), np.int64)
        return self.actions if self.actions.ndim == 1 else self.action_space.index(self.actions)

    @property
    def action_indices(self) -> np.ndarray:
        """The actions as `(rows, action variables)` value indices, on a model of any size."""
        if self.actions is not None and self.actions.ndim == 2:
            return self.actions
        return self.action_space.multi_indices(self.choices)

    def __len__(self) -> int:
        return len(self.costs)

    def __getitem__(self, rows: int | slice | np.ndarray | list[int]) -> "Log":
        """The rows picked by a slice, a mask or an array of numbers."""
        if isinstance(rows, str):
            raise DataError(f"A log is indexed by rows. For a column, use to_frame()[{rows!r}].")
        rows = [rows] if isinstance(rows, int | np.integer) else rows
        columns = {name: column[rows] for name, column in self._columns().items()}
        return replace(self, metrics={k: v[rows] for k, v in self.metrics.items()}, **columns)

    @staticmethod
    def joined(logs: Iterable["Log"]) -> "Log":
        """The rows of several logs of one source, in order."""
        logs = list(instance("logs", logs, Iterable, "a list of logs"))
        first = instance("The first log", logs[0] if logs else None, Log, "a Log")
        for log in logs:
            if not (
                isinstance(log, Log)
                and log.space.matches(first.space)
                and log.action_space.matches(first.action_space)
            ):
                raise DataError(f"Only logs with the same variables join, not {first} and {log}.")
        parts = [log._columns() for log in logs]
        columns: Any = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        shared = [name for name in logs[0].metrics if all(name in log.metrics for log in logs)]
        metrics = {name: np.concatenate([log.metrics[name] for log in logs]) for name in shared}
        return replace(logs[0], metrics=metrics, **columns)

    def to_frame(self) -> "pd.DataFrame":
        """Return a data frame of values: the states, actions, cost, next states, and the rest."""
        import pandas as pd

        def decoded(space: Space, multi_indices: np.ndarray, prefix: str = "") -> dict[str, Any]:
            return {
                prefix + name: pd.Index(list(values), tupleize_cols=False).take(column)
                for (name, values), column in zip(
                    space.variables.items(), multi_indices.T, strict=True
                )
            }

        columns = decoded(self.space, self.states)
        columns |= decoded(self.action_space, self.action_indices)
        total = {"reward": 0.0 - self.costs} if self.rewards else {"cost": self.costs}
        rest = total | decoded(self.space, self.next_states, "next_")
        rest["terminated"] = self.terminated
        if clashes := columns.keys() & rest.keys():
            raise DataError(f"A variable named {clashes.pop()!r} clashes with a column of the log.")
        columns |= rest
        metrics = {f"metric_{name}": column for name, column in self.metrics.items()}
        if self.timed and "duration" in self.metrics:
            metrics[SLOT_LENGTH] = metrics.pop("metric_duration")
        return pd.DataFrame(columns | metrics)

    def save(self, path: PathLike) -> None:
        """Write a .csv, .tsv or .parquet table; under any other suffix, a file for `load`."""
        from wavemdp.core.support import frames

        if as_path(path).suffix.lower() in frames.SUFFIXES:
            frames.write_table(self.to_frame(), path)
        else:
            storage.write(self, path)

    def __repr__(self) -> str:
        return (
            f"<Log of {len(self):,} transitions: states {self.space}, actions {self.action_space}>"
        )

    def _columns(self) -> dict[str, Any]:
        names = ["states", "costs", "next_states", "terminated"]
        return {
            name: getattr(self, name) for name in names + ["actions"] * (self.actions is not None)
        }


def _actions(given: ArrayLike, space: Space | None, rows: int) -> tuple[np.ndarray, Space]:
    """The actions as a log holds them, and their space."""
    actions = _indices("action", given, rows)
    space = space or Space.anonymous("action", actions.max(axis=0, initial=0) + 1)
    if actions.shape[1] == 1 and (np.ndim(given) == 1 or len(space.names) != 1):
        _check_inside("action", actions, [space.size])
        return actions[:, 0], space
    _check_inside("action", actions, space.sizes)
    if not space.numberable:
        return actions, space
    if (numbers := space.index(actions)).min(initial=0) < 0:
        row = numbers.argmin()
        raise DataError(f"Row {row}: the action {space.describe(actions[row])} breaks a limit.")
    return numbers, space


def _array(kind: str, given: ArrayLike, rows: int | None) -> np.ndarray:
    try:
        data = np.array(given)
    except ValueError as error:
        raise DataError(f"The {kind} column is not a rectangular array: {error}") from None
    if data.dtype.kind not in "biuf" or data.ndim == 0:
        raise DataError(f"The {kind} column must be an array of numbers, not {brief(given)}.")
    if rows is not None and len(data) != rows:
        raise DataError(f"The {kind} column has {len(data):,} rows, and the costs have {rows:,}.")
    return data


def _numbers(kind: str, given: ArrayLike, rows: int | None) -> np.ndarray:
    data = _array(kind, given, rows).astype(np.float64, copy=False)
    if data.ndim != 1:
        raise DataError(f"The {kind} column must be flat; its shape is {data.shape}.")
    if not (finite := np.isfinite(data)).all():
        row = finite.argmin()
        raise DataError(f"Row {row}: the {kind} is {data[row]}, which is not a finite number.")
    return data


def _indices(kind: str, given: ArrayLike, rows: int | None) -> np.ndarray:
    data = _array(kind, given, rows)
    data = data[:, None] if data.ndim == 1 else data
    if data.ndim != 2 or not data.shape[1]:
        raise DataError(f"The {kind} column must be (rows, variables); its shape is {data.shape}.")
    good = (data >= 0) & (data <= _MOST_VALUES)
    if data.dtype.kind == "f":
        good &= data == data.round()
    if not good.all():
        row = good.all(axis=1).argmin()
        raise DataError(
            f"Row {row}: the {kind} {data[row].tolist()} must be value indices, which are whole "
            f"numbers from 0 to {_MOST_VALUES:,}."
        )
    return data.astype(np.int64, copy=False)


def _check_inside(kind: str, data: np.ndarray, sizes: Sequence[int]) -> None:
    if data.shape[1] != len(sizes):
        raise DataError(f"Each {kind} has {data.shape[1]} numbers, and should have {len(sizes)}.")
    if (outside := data >= np.array(sizes)).any():
        row = outside.any(axis=1).argmax()
        raise DataError(
            f"Row {row}: the {kind} {data[row].tolist()} lies outside the sizes {list(sizes)}."
        )
