"""Sets of states or joint actions: variables, their values, and flat numbering."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from wavemdp.core.factors.tables import Values
from wavemdp.core.factors.tensor import Tensor
from wavemdp.core.support import memory
from wavemdp.core.support.errors import DataError, ModelError, count, unknown
from wavemdp.core.support.storage import saved

MOST_COMBINATIONS = 1 << 27  # of values in one table of a space; their ranks take 1 GB
MOST_SHOWN = 8  # items in one message; more are summed up


class Axis(NamedTuple):
    """Neighbouring variables that rules tie together, as one list of their valid combinations."""

    name: str
    positions: range  # of its variables in the space
    members: np.ndarray  # the valid combinations, as (members, variables) value indices
    # Indexed by the variables' value indices: the number of that member, or -1 if there is none. It
    # is empty on an axis that limits tie together, where it would be far too large.
    ranks: np.ndarray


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

    def verify(self) -> None:
        """Check a loaded space."""
        sizes = self.named_sizes
        if not (
            all(isinstance(name, str) and size for name, size in sizes.items())
            and all(t.data.dtype == bool and t.sizes.items() <= sizes.items() for t in self.valid)
        ):
            raise ValueError("a set of variables is inconsistent")

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(self.variables)

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        """The number of values of each variable."""
        return tuple(len(values) for values in self.variables.values())

    @property
    def named_sizes(self) -> dict[str, int]:
        """The number of values of each variable, by its name."""
        return dict(zip(self.names, self.sizes, strict=True))

    @cached_property
    def combinations(self) -> int:
        """The number of combinations of values, valid or not."""
        return math.prod(self.sizes)

    @cached_property
    def size(self) -> int:
        """The number of valid members."""
        return math.prod(self.shape.values()) if self.valid else self.combinations

    @cached_property
    def shape(self) -> dict[str, int]:
        """The size of each axis. The space is their product."""
        return {axis.name: len(axis.members) for axis in self.axes}

    @cached_property
    def axes(self) -> tuple[Axis, ...]:
        """One axis for each variable, but one in all for variables that a rule ties together."""
        spans = self._spans([rule.axes for rule in self.valid])
        return tuple(self._axis(span, [self.valid[i] for i in inside]) for span, inside in spans)

    def _spans(self, scopes: Sequence[Sequence[str]]) -> Iterator[tuple[range, list[int]]]:
        """The shortest runs of variables that split no scope, each with the scopes inside it."""
        place = {name: position for position, name in enumerate(self.names)}
        reach, opening = list(range(len(place))), dict[int, list[int]]()
        for number, scope in enumerate(scopes):
            positions = [place[name] for name in scope] or [0]
            reach[min(positions)] = max(reach[min(positions)], *positions)
            opening.setdefault(min(positions), []).append(number)
        first, last, inside = 0, 0, list[int]()
        for position, end in enumerate(reach):
            last = max(last, end)
            inside += opening.get(position, ())
            if position == last:
                yield range(first, last + 1), inside
                first, inside = last + 1, []

    def _axis(self, positions: range, rules: Sequence[Tensor]) -> Axis:
        names = self.names[positions.start : positions.stop]
        shape = self.sizes[positions.start : positions.stop]
        if not rules:
            every = np.arange(shape[0])
            return Axis(names[0], positions, every[:, None], every)
        name = self._axis_name(positions)
        if math.prod(shape) > MOST_COMBINATIONS:
            raise ModelError(
                f"{name[1:-1]}: {count(math.prod(shape))} combinations must be listed, and the "
                f"limit is {MOST_COMBINATIONS:,}. Declare the variables of a valid rule together."
            )
        keep = np.ones(shape, np.bool_)
        for rule in rules:
            keep &= rule.on(names)
        if not keep.any():
            raise ModelError(f"No combination of {name[1:-1]} is valid.")
        ranks = np.where(keep, keep.cumsum().reshape(shape) - 1, -1)
        return Axis(name, positions, np.argwhere(keep), ranks)

    def _axis_name(self, positions: range) -> str:
        names = self.names[positions.start : positions.stop]
        return f"({', '.join(names if len(names) <= MOST_SHOWN else [names[0], '...', names[-1]])})"

    @cached_property
    def columns(self) -> dict[str, Tensor]:
        """For `Tensor.take`: each variable that is tied to others, read off its axis."""
        return {
            self.names[position]: Tensor((axis.name,), axis.members[:, column])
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
        self._require_numbers()
        flat = np.zeros(multi_indices.shape[:-1], np.int64)
        valid = np.ones(multi_indices.shape[:-1], np.bool_)
        for name, rank in self.ranks(multi_indices).items():
            flat = flat * self.shape[name] + rank
            valid &= rank >= 0
        return np.where(valid, flat, -1)

    def multi_indices(self, flat: ArrayLike | None = None) -> np.ndarray:
        """The `(..., variables)` value indices of flat numbers; of every member by default."""
        self._require_numbers()
        if flat is None:
            memory.require(
                8 * self.size * (len(self.names) + 3), f"Listing {count(self.size)} states"
            )
            flat = np.arange(self.size)
        rest = np.asarray(flat, np.int64)
        result = np.empty((*rest.shape, len(self.names)), np.int64)
        for axis in reversed(self.axes):
            rest, rank = np.divmod(rest, len(axis.members))
            result[..., axis.positions.start : axis.positions.stop] = axis.members[rank]
        return result

    @property
    def numberable(self) -> bool:
        """Whether the members are few enough to have flat numbers."""
        return self.size < 1 << 63

    def _require_numbers(self) -> None:
        if self.axes and not self.numberable:
            raise ModelError(f"{count(self.size)} states are too many to number.")

    def named(self, multi_indices: np.ndarray) -> dict[str, np.ndarray]:
        """The columns of `(..., variables)` value indices, by name, for `Tensor.at`."""
        return {name: multi_indices[..., i] for i, name in enumerate(self.names)}

    def position(self, name: str, value: object) -> int:
        """The index of one variable's value."""
        if name not in self.variables:
            raise ModelError(unknown("variable", name, self.names))
        values = self.variables[name]
        try:
            return _finder(values)(value)
        except ValueError:
            raise ModelError(f"{name} takes {listed(values)}, not {value!r}.") from None

    def encode(self, values: Mapping[str, object]) -> np.ndarray:
        """The value indices of one member, given by its values."""
        try:  # a controller comes here in every slot
            found = [find(values[name]) for name, find in self._finders]
        except (KeyError, ValueError):
            self._refuse(values)
        if len(found) < len(values):
            self._refuse(values)
        multi_index = np.array(found, np.int64)
        self._require_member(multi_index)
        return multi_index

    @cached_property
    def _finders(self) -> list[tuple[str, Callable[[Any], int]]]:
        """For each variable, the function from a value to its index."""
        return [(name, _finder(values)) for name, values in self.variables.items()]

    def _refuse(self, values: Mapping[str, object]) -> NoReturn:
        """Name the first wrong variable or value, or else the variables that have none."""
        for name, value in values.items():
            self.position(name, value)
        missing = {name: "" for name in self.names if name not in values}
        raise ModelError(f"Give a value for {', '.join(folded(missing))}.") from None

    def _require_member(self, multi_index: np.ndarray) -> None:
        columns = self.named(multi_index) if self.valid else {}
        if not all(rule.at(columns) for rule in self.valid):
            raise ModelError(f"{self.describe(multi_index)} is not a valid state.")

    def decode(self, multi_index: np.ndarray) -> dict[str, Any]:
        """The values of one member, given by its value indices."""
        pairs = zip(self.variables.items(), multi_index, strict=True)
        return {name: values[int(index)] for (name, values), index in pairs}

    def describe(self, multi_index: np.ndarray) -> str:
        """One member in words."""
        return described(self.decode(multi_index))

    def summary(self) -> dict[str, str]:
        """The values of each variable in words, with copies shown once."""
        return folded({name: listed(values) for name, values in self.variables.items()})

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
        return f"({'; '.join(f'{name}: {text}' for name, text in self.summary().items())})"


def _finder(values: Values) -> Callable[[Any], int]:
    return (values.tolist() if isinstance(values, np.ndarray) else values).index


def sortable(multi_indices: np.ndarray) -> np.ndarray:
    """Each `(..., variables)` list of value indices as one string of bytes, which sorts alike."""
    width = 4 * multi_indices.shape[-1]
    return np.ascontiguousarray(multi_indices, ">u4").view(f"S{width}")[..., 0]


def bare(name: str) -> str:
    """A name without the numbers of copies: `queue` for `queue_0_3`."""
    return re.sub(r"(?<=.)(_\d+)+$", "", name)


def folded(facts: Mapping[str, str]) -> dict[str, str]:
    """Texts by name, with the copies of a name shown once.

    A few copies whose texts differ are all shown.

    >>> folded({"age_0": "1, 2", "age_1": "1, 2", "age_2": "1, 2", "link": "0, 1"})
    {'age_0 to age_2': '1, 2', 'link': '0, 1'}
    """
    groups: dict[tuple[str, bool], list[str]] = {}
    for name in facts:
        groups.setdefault((stem := bare(name), stem == name), []).append(name)
    found: dict[str, str] = {}
    for names in groups.values():
        texts = list(dict.fromkeys(facts[name] for name in names))
        if len(names) == 1 or (len(texts) > 1 and len(names) <= MOST_SHOWN):
            found |= {name: facts[name] for name in names}
        else:
            found[f"{names[0]} to {names[-1]}"] = texts[0] + " (and others)" * (len(texts) > 1)
    return found


def described(values: Mapping[str, object]) -> str:
    """Variables and their values for a message. Of very many, copies are shown once."""
    texts = {name: repr(value) for name, value in values.items()}
    texts = folded(texts) if len(texts) > 4 * MOST_SHOWN else texts
    return ", ".join(f"{name}={text}" for name, text in texts.items())


def listed(values: Values) -> str:
    """Values for a message.

    >>> listed(range(11)), listed(["off", "on"])
    ('0, 1, ..., 10', "'off', 'on'")
    """
    if len(values) > 6:
        return f"{values[0]!r}, {values[1]!r}, ..., {values[-1]!r}"
    return ", ".join(repr(value) for value in values)
