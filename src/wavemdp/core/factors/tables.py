"""Tabulated rules: the one form that solvers, samplers and learners read."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from wavemdp.core.factors import lists
from wavemdp.core.factors.tensor import Tensor, compact, ranges
from wavemdp.core.support.compiling import spread
from wavemdp.core.support.storage import saved

Values = Sequence[Any] | np.ndarray  # of one variable, in order


@saved("draws")
@dataclass(eq=False)
class Conditionals:
    """A list of sparse distributions over outcome indices, laid out as CSR.

    Distribution i gives `outcomes[j]` the chance `probabilities[j]`, for each j in
    `range(starts[i], starts[i + 1])`.
    """

    starts: np.ndarray
    outcomes: np.ndarray
    probabilities: np.ndarray

    def __post_init__(self) -> None:
        # One set of types, so that each kernel compiles once; unsigned ones index faster.
        self.starts = np.ascontiguousarray(self.starts, np.int64)
        self.outcomes = np.ascontiguousarray(self.outcomes, np.uint32)
        self.probabilities = np.ascontiguousarray(self.probabilities, np.float64)

    def __getstate__(self) -> dict[str, np.ndarray]:
        return self.listed._asdict()  # without what is cached

    def verify(self) -> None:
        """Check loaded distributions."""
        if not (
            self.starts[0] == 0 < self.counts.min()
            and (self.starts[-1],) == self.outcomes.shape == self.probabilities.shape
            and self.probabilities.min() >= 0
            and np.allclose(np.add.reduceat(self.probabilities, self.starts[:-1]), 1)
        ):
            raise ValueError("a list of distributions is inconsistent")

    @classmethod
    def certain(cls, count: int) -> "Conditionals":
        """Distribution i always gives outcome i."""
        return cls(np.arange(count + 1), np.arange(count), np.ones(count))

    @classmethod
    def of(
        cls, counts: np.ndarray, outcomes: ArrayLike, probabilities: ArrayLike
    ) -> "Conditionals":
        """Distributions of `counts` entries each."""
        starts = np.zeros(len(counts) + 1, np.int64)
        counts.cumsum(out=starts[1:])
        return cls(starts, np.asarray(outcomes), np.asarray(probabilities))

    @classmethod
    def from_dense(cls, matrix: np.ndarray) -> "Conditionals":
        """One distribution for each row."""
        rows, columns = matrix.nonzero()
        return cls.of(np.bincount(rows, minlength=len(matrix)), columns, matrix[rows, columns])

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def counts(self) -> np.ndarray:
        """The number of outcomes of each distribution."""
        return self.starts[1:] - self.starts[:-1]

    @property
    def listed(self) -> lists.Listed:
        """The arrays, for a kernel."""
        return lists.Listed(self.starts, self.outcomes, self.probabilities)

    @cached_property
    def as_pairs(self) -> "Conditionals | None":
        """The same distributions with two entries each, if all have one or two. One is halved."""
        counts = self.counts
        if counts.min() < 1 or counts.max() > 2:
            return None
        entries = np.column_stack([self.starts[:-1], self.starts[1:] - 1]).reshape(-1)
        halved = self.probabilities[entries] * (counts / 2).repeat(2)
        return Conditionals(np.arange(0, len(entries) + 1, 2), self.outcomes[entries], halved)

    def entries(self, picks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The lengths of the picked distributions, and where all their entries lie."""
        counts = self.starts[1:][picks] - self.starts[picks]
        return counts, ranges(self.starts[picks], counts)

    def picked(self, picks: np.ndarray) -> "Conditionals":
        """The distributions whose numbers are `picks`, in that order."""
        picks, starts = np.ascontiguousarray(picks, np.uint32), np.empty(len(picks) + 1, np.int64)
        lists.count_entries(self.starts, picks, starts)
        copy = lists.Listed(starts, np.empty(starts[-1], np.uint32), np.empty(starts[-1]))
        spread(lists.copy_entries, len(picks), 3 * len(copy.outcomes), self.listed, picks, copy)
        return Conditionals(*copy)

    def distinct(self) -> tuple["Conditionals", np.ndarray]:
        """The list without repeats, and the new number of each distribution."""
        slots, firsts = np.full((2 * len(self), 2), -1, np.int32), np.empty(len(self), np.int64)
        lists.first_equals(self.listed, self.probabilities.view(np.uint64), slots, firsts)
        distinct, ranks = compact(firsts, len(self))
        return self.picked(distinct) if len(distinct) < len(self) else self, ranks

    def matrix(self, width: int) -> Any:
        """The distributions as the rows of a SciPy sparse array."""
        from scipy import sparse

        index = np.int32 if max(width, len(self.outcomes)) < 1 << 31 else np.int64
        outcomes = self.outcomes.view(index) if index is np.int32 else self.outcomes.astype(index)
        parts = self.probabilities, outcomes, self.starts.astype(index)
        return sparse.csr_array(parts, shape=(len(self), width))


@saved("table", conditionals="draws")
@dataclass(slots=True, eq=False)
class Table:
    """How one quantity follows from its parents, which are the axes of `rows`.

    An entry of `rows` is the number of a distribution in `conditionals` or, if that is None,
    the index of the value itself. Where the rule failed, `faults` holds the number of a message
    and `rows` a placeholder; elsewhere `faults` is -1.
    """

    label: str  # names the rule in messages
    values: Values
    rows: Tensor
    conditionals: Conditionals | None = None
    faults: np.ndarray | None = None
    messages: Sequence[str] = ()

    def verify(self) -> None:
        """Check a loaded table, since kernels follow its indices without looking."""
        rows, faults, conditionals = self.rows.data, self.faults, self.conditionals
        count = len(self.values if conditionals is None else conditionals)
        if not (
            isinstance(self.label, str)
            and isinstance(self.values, tuple | list | range | np.ndarray)
            and rows.dtype.kind in "iu"
            and 0 <= rows.min() <= rows.max() < count
            and (conditionals is None or conditionals.outcomes.max() < len(self.values))
            and (faults is None or (faults.shape == rows.shape and faults.dtype.kind == "i"))
            and (faults is None or faults.max() < len(self.messages))
        ):
            raise ValueError(f"the table {self.label!r} is inconsistent")

    @property
    def parents(self) -> tuple[str, ...]:
        return self.rows.axes

    @property
    def distributions(self) -> Conditionals:
        """What `rows` points into, whether or not the rule is random."""
        return (
            Conditionals.certain(len(self.values))
            if self.conditionals is None
            else self.conditionals
        )

    def renamed(self, names: Mapping[str, str]) -> "Table":
        """The table with those parents renamed that are in `names`."""
        return replace(self, rows=self.rows.renamed(names))


def identity(parent: str, values: Values) -> Table:
    """The table that repeats its one parent."""
    return Table(parent, values, Tensor((parent,), np.arange(len(values))))


def ancestry(tables: Mapping[str, Table], names: Iterable[str]) -> dict[str, Table]:
    """The tables that `names` depend on, their own included, in the order of `tables`."""
    needed = set(names)
    for name in reversed(list(tables)):
        if name in needed:
            needed.update(tables[name].parents)
    return {name: table for name, table in tables.items() if name in needed}


class _Node(Protocol):
    @property
    def parents(self) -> tuple[str, ...]: ...


_N = TypeVar("_N", bound=_Node)
_Key = TypeVar("_Key", bound=Hashable)


def closure(tables: Mapping[str, _N], names: Iterable[str]) -> dict[str, _N]:
    """The same tables as `ancestry`, depth first with parents before children.

    It takes time in proportion to the result, however many other tables there are.
    """
    found: dict[str, _N] = {}
    path = [("", iter(names))]  # each table that waits for its parents, and those still to visit
    while True:
        for name in path[-1][1]:
            if name in tables and name not in found:
                path.append((name, iter(tables[name].parents)))
                break
        else:
            name, _ = path.pop()
            if not path:
                return found
            found[name] = tables[name]


def stochastic(tables: Mapping[str, Table]) -> set[str]:
    """The tables whose value is not settled by the state and the action."""
    found: set[str] = set()
    for name, table in tables.items():
        if table.conditionals is not None or not found.isdisjoint(table.parents):
            found.add(name)
    return found


def inputs(tables: Mapping[str, Table]) -> dict[str, int]:
    """The sizes of what the tables read from outside themselves."""
    sizes = (item for table in tables.values() for item in table.rows.sizes.items())
    return {name: size for name, size in sizes if name not in tables}


def linked(scopes: Mapping[_Key, Collection[Hashable]]) -> list[list[_Key]]:
    """Group the keys whose scopes overlap, directly or through others; order is kept.

    >>> linked({"a": "xy", "b": "z", "c": "yw"})
    [['a', 'c'], ['b']]
    """
    leader = {key: key for key in scopes}  # union-find

    def find(key: _Key) -> _Key:
        while leader[key] != key:
            leader[key] = leader[leader[key]]
            key = leader[key]
        return key

    first: dict[Hashable, _Key] = {}
    for key, scope in scopes.items():
        for member in scope:
            leader[find(key)] = find(first.setdefault(member, key))
    groups: dict[_Key, list[_Key]] = {}
    for key in scopes:
        groups.setdefault(find(key), []).append(key)
    return list(groups.values())
