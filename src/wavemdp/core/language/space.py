"""Sets of states or joint actions: variables, their values, and flat numbering."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from wavemdp.core.factors.tables import Values
from wavemdp.core.factors.tensor import Tensor
from wavemdp.core.support import memory
from wavemdp.core.support.errors import DataError, ModelError, unknown
from wavemdp.core.support.storage import saved

_MOST_COMBINATIONS = 1 << 27


class Axis(NamedTuple):
    """Neighbouring variables that validity ties together, as one list of valid combinations."""

    name: str
    positions: range  # of its variables in the space
    rows: np.ndarray  # (combinations, variables) value indices
    ranks: np.ndarray  # over the variables' values: the row, or -1 where invalid


@saved("space")
@dataclass(frozen=True, eq=False, repr=False)
class Space:
    """Variables with their values, less the combinations that a `valid` tensor rules out.

    Members are numbered in C order over the variables, skipping invalid ones.

    >>> space = Space({"queue": range(3), "link": ("down", "up")})
    >>> space.size, int(space.index(space.encode({"queue": 1, "link": "up"})))
    (6, 3)
    """

    variables: Mapping[str, Values]
    valid: Sequence[Tensor] = ()

    @classmethod
    def anonymous(cls, kind: str, sizes: Sequence[int]) -> "Space":
        """A space known only by its sizes; `kind` is "state" or "action"."""
        names = [kind] if len(sizes) == 1 else [f"{kind}_{i}" for i in range(len(sizes))]
        return cls({name: range(int(size)) for name, size in zip(names, sizes, strict=True)})

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(self.variables)

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        """The number of values of each variable."""
        return tuple(len(values) for values in self.variables.values())

    @cached_property
    def size(self) -> int:
        """The number of valid members."""
        return math.prod(self.shape.values()) if self.valid else math.prod(self.sizes)

    @cached_property
    def shape(self) -> dict[str, int]:
        """The size of each axis. The space is their product."""
        return {axis.name: len(axis.rows) for axis in self.axes}

    @cached_property
    def axes(self) -> tuple[Axis, ...]:
        reach = list(range(len(self.names)))
        for rule in self.valid:
            spots = [self.names.index(name) for name in rule.axes] or [0]
            reach[min(spots)] = max(reach[min(spots)], *spots)
        axes, first, last = [], 0, 0
        for position, end in enumerate(reach):
            last = max(last, end)
            if position == last:
                axes.append(self._axis(range(first, last + 1)))
                first = last + 1
        return tuple(axes)

    def _axis(self, positions: range) -> Axis:
        names = tuple(self.names[i] for i in positions)
        shape = tuple(self.sizes[i] for i in positions)
        if math.prod(shape) > _MOST_COMBINATIONS:
            raise ModelError(
                f"{', '.join(names)}: {math.prod(shape):,} combinations must be listed, and the "
                f"limit is {_MOST_COMBINATIONS:,}. Declare the variables of a valid rule together."
            )
        rules = [rule for rule in self.valid if set(rule.axes) <= set(names)]
        if not rules:
            return Axis(names[0], positions, np.arange(shape[0])[:, None], np.arange(shape[0]))
        keep = np.ones(shape, np.bool_)
        for rule in rules:
            keep &= rule.on(names)
        if not keep.any():
            raise ModelError(f"No combination of {', '.join(names)} is valid.")
        ranks = np.where(keep, keep.cumsum().reshape(shape) - 1, -1)
        return Axis(f"({', '.join(names)})", positions, np.argwhere(keep), ranks)

    @cached_property
    def columns(self) -> dict[str, Tensor]:
        """For `Tensor.take`: each variable that is tied by validity, read off its axis."""
        return {
            self.names[position]: Tensor((axis.name,), axis.rows[:, column])
            for axis in self.axes
            if axis.name not in self.variables
            for column, position in enumerate(axis.positions)
        }

    def ranks(self, multi_indices: np.ndarray) -> dict[str, np.ndarray]:
        """The place on each axis of `(..., variables)` value indices; -1 where invalid."""
        return {
            axis.name: axis.ranks[tuple(multi_indices[..., i] for i in axis.positions)]
            for axis in self.axes
        }

    def index(self, multi_indices: np.ndarray) -> np.ndarray:
        """The flat numbers of `(..., variables)` value indices; -1 where invalid."""
        if self.size >= 1 << 63:
            raise ModelError(f"{self.size:,} states are too many to number.")
        flat = np.zeros(multi_indices.shape[:-1], np.int64)
        valid = np.ones(multi_indices.shape[:-1], np.bool_)
        for name, rank in self.ranks(multi_indices).items():
            flat = flat * self.shape[name] + rank
            valid &= rank >= 0
        return np.where(valid, flat, -1)

    def multi_indices(self, flat: Any = None) -> np.ndarray:
        """The `(..., variables)` value indices of flat numbers; of every member by default."""
        if flat is None:
            memory.require(8 * self.size * (len(self.names) + 3), f"Listing {self.size:,} states")
            flat = np.arange(self.size)
        rest = np.asarray(flat, np.int64)
        result = np.empty((*rest.shape, len(self.names)), np.int64)
        for axis in reversed(self.axes):
            rest, rank = np.divmod(rest, len(axis.rows))
            result[..., axis.positions.start : axis.positions.stop] = axis.rows[rank]
        return result

    def named(self, multi_indices: np.ndarray) -> dict[str, np.ndarray]:
        """The columns of `(..., variables)` value indices, by name, for `Tensor.at`."""
        return {name: multi_indices[..., i] for i, name in enumerate(self.names)}

    def position(self, name: str, value: Any) -> int:
        """The index of one variable's value."""
        if name not in self.variables:
            raise ModelError(unknown("variable", name, self.names))
        values = self.variables[name]
        try:
            return (values.tolist() if isinstance(values, np.ndarray) else values).index(value)
        except ValueError:
            raise ModelError(f"{name} takes {listed(values)}, not {value!r}.") from None

    def encode(self, values: Mapping[str, Any]) -> np.ndarray:
        """The value indices of one member, given by its values."""
        found = {name: self.position(name, value) for name, value in values.items()}
        if missing := [name for name in self.names if name not in found]:
            raise ModelError(f"Give a value for {', '.join(missing)}.")
        multi_index = np.array([found[name] for name in self.names], np.int64)
        if any(rank < 0 for rank in self.ranks(multi_index).values()):
            raise ModelError(f"{self.describe(multi_index)} is not a valid state.")
        return multi_index

    def decode(self, multi_index: np.ndarray) -> dict[str, Any]:
        """The values of one member, given by its value indices."""
        pairs = zip(self.variables.items(), multi_index, strict=True)
        return {name: values[int(index)] for (name, values), index in pairs}

    def describe(self, multi_index: np.ndarray) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self.decode(multi_index).items())

    @property
    def is_anonymous(self) -> bool:
        """Whether the variables have only default names, and count from zero."""
        return all(
            re.fullmatch(r"(state|action)(_\d+)?", name)
            and isinstance(values, range)
            and values == range(len(values))
            for name, values in self.variables.items()
        )

    def matches(self, other: "Space") -> bool:
        """Whether value indices mean the same in both. Anonymous variables match by size."""
        if self.sizes != other.sizes:
            return False
        if self is other or self.is_anonymous or other.is_anonymous:
            return True
        pairs = zip(self.variables.values(), other.variables.values(), strict=True)
        return self.names == other.names and all(list(a) == list(b) for a, b in pairs)

    def resembles(self, other: "Space") -> bool:
        """Whether both match, or have the same variables and values in another order."""
        return self.matches(other) or (
            self.variables.keys() == other.variables.keys()
            and all(set(values) == set(other.variables[n]) for n, values in self.variables.items())
        )

    def adopt(self, multi_indices: np.ndarray, other: "Space") -> np.ndarray:
        """Value indices of `other` as this space's: by name and value, or else by position."""
        if other.is_anonymous or self.matches(other):
            return multi_indices
        if set(self.names) != set(other.names):
            raise DataError(f"The variables {other} do not match the model's {self}.")
        columns = []
        for name in self.names:
            used, ranks = np.unique(other.named(multi_indices)[name], return_inverse=True)
            places = [self.position(name, other.variables[name][i]) for i in used.tolist()]
            columns.append(np.array(places, np.int64)[ranks])
        return np.stack(columns, axis=-1)

    def __repr__(self) -> str:
        parts = [f"{name}: {listed(values)}" for name, values in self.variables.items()]
        return f"({'; '.join(parts)})"


def listed(values: Values) -> str:
    """Values for a message.

    >>> listed(range(11)), listed(["off", "on"])
    ('0, 1, ..., 10', "'off', 'on'")
    """
    if len(values) > 6:
        return f"{values[0]!r}, {values[1]!r}, ..., {values[-1]!r}"
    return ", ".join(repr(value) for value in values)
