"""A log as its distinct transitions, and the counting that every fit does on them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from wavemdp.core.factors.tensor import Tensor, distinct_rows
from wavemdp.core.language.builder import Builder
from wavemdp.core.language.declarations import NEXT
from wavemdp.core.language.model import Model
from wavemdp.core.language.space import Space
from wavemdp.core.log import Log
from wavemdp.core.support.errors import DataError

# Columns that the fit adds, under names that no variable can have.
_private = Builder(Model()).private
ENDED = _private("ended")  # whether the episode ended
JOINT = _private("state")  # the whole next state, where it does not split into parts
ACTION = _private("action")  # the number of the joint action
COPY = _private("copy")  # which copy of a part a row is about

MOST_CELLS = 1 << 22  # of one fitted table: 32 MB of numbers
MOST_TERM_CELLS = 1 << 16  # of one term of a cost; more cells would need too many samples
MOST_SEARCHED = 20_000  # rows on which a greedy search runs, since it passes over them often

Scope = tuple[str, ...]  # the columns that a table or a term reads


@dataclass(frozen=True, eq=False)
class Dataset:
    """Distinct rows of value indices, with sufficient statistics of the samples in each.

    All arrays have shape (rows,).
    """

    columns: Mapping[str, np.ndarray]
    sizes: Mapping[str, int]  # the number of values of each column
    weights: np.ndarray  # the number of samples, or their total weight
    costs: np.ndarray  # their mean cost
    scatter: np.ndarray  # the weighted sum of their squared deviations from that mean
    patched: bool = False  # whether some next states were replaced; see `in_order`

    @classmethod
    def of(cls, log: Log, weights: np.ndarray | None = None) -> "Dataset":
        """The distinct rows of `in_order`."""
        rows = cls.in_order(log, weights)
        return replace(rows.merged(list(rows.columns)), patched=rows.patched)

    @classmethod
    def in_order(cls, log: Log, weights: np.ndarray | None = None) -> "Dataset":
        """A row for each sample: the states, the actions, `next_x` for each state, and `ENDED`.

        An episode may end in a state that is not valid. It then counts as ending where it was.
        """
        weights = np.ones(len(log)) if weights is None else np.asarray(weights, np.float64)
        if weights.shape != (len(log),) or not (np.isfinite(weights) & (weights >= 0)).all():
            raise DataError(f"Give {len(log):,} row weights, all finite and none negative.")
        if not weights.any():
            raise DataError("There is no row to fit.")
        if not weights.all():
            log, weights = log[weights > 0], weights[weights > 0]
        states, actions = log.space, log.action_space
        columns = states.named(log.states) | actions.named(log.action_indices)
        invalid = np.zeros(len(log), np.bool_)
        for valid in states.valid:
            invalid |= ~valid.at(states.named(log.next_states))
        reached = (
            np.where(invalid[:, None], log.states, log.next_states)
            if invalid.any()
            else log.next_states
        )
        columns |= {NEXT + name: column for name, column in states.named(reached).items()}
        columns[ENDED] = log.terminated.astype(np.int64)
        sizes = dict(zip(columns, (*states.sizes, *actions.sizes, *states.sizes, 2), strict=True))
        return cls(columns, sizes, weights, log.costs, np.zeros(len(log)), bool(invalid.any()))

    def __len__(self) -> int:
        return len(self.weights)

    def indices(self, names: Sequence[str]) -> np.ndarray:
        """Some columns as one (rows, names) array."""
        return np.array([self.columns[name] for name in names], np.int64).reshape(-1, len(self)).T

    def with_joint(self, key: str, space: Space, prefix: str = "") -> "Dataset":
        """The rows with one more column: the flat number of a space's values."""
        flat = space.index(self.indices([prefix + name for name in space.names]))
        columns, sizes = {**self.columns, key: flat}, {**self.sizes, key: space.size}
        return replace(self, columns=columns, sizes=sizes)

    def merged(self, names: Sequence[str]) -> "Dataset":
        """Keep only some columns, and merge the rows that are then equal."""
        distinct, ranks = distinct_rows(self.indices(names))
        weights = np.bincount(ranks, self.weights)
        costs = np.bincount(ranks, self.weights * self.costs) / weights
        scatter = self.scatter + self.weights * (self.costs - costs[ranks]) ** 2
        columns = dict(zip(names, np.ascontiguousarray(distinct.T), strict=True))
        return Dataset(columns, self.sizes, weights, costs, np.bincount(ranks, scatter))

    def picked(self, rows: np.ndarray) -> "Dataset":
        """The rows with some numbers, or under a mask."""
        columns = {name: column[rows] for name, column in self.columns.items()}
        statistics = self.weights[rows], self.costs[rows], self.scatter[rows]
        return Dataset(columns, self.sizes, *statistics)

    @property
    def repeats(self) -> np.ndarray:
        """Each row's samples after the first: the degrees of freedom of its scatter."""
        return (self.weights - 1).clip(0)

    @property
    def noise(self) -> float:
        """The pooled variance of the cost within rows; infinite if no row was repeated."""
        repeats = self.repeats.sum()
        return self.scatter.sum() / repeats if repeats else math.inf

    def table_size(self, names: Sequence[str]) -> int:
        """The number of cells of a table over some of the columns."""
        return math.prod(self.sizes[name] for name in names)

    def cell_of(self, names: Sequence[str]) -> np.ndarray:
        """Each row's cell in a table over some of the columns, numbered in C order."""
        flat = np.zeros(len(self), np.int64)
        for name in names:
            flat = flat * self.sizes[name] + self.columns[name]
        return flat

    def totals(self, names: Sequence[str], amounts: np.ndarray | None = None) -> Tensor:
        """The sum of the rows' weights, or of other amounts, in each cell of a table."""
        amounts = self.weights if amounts is None else amounts
        sums = np.bincount(self.cell_of(names), amounts, self.table_size(names))
        return Tensor(tuple(names), sums.reshape([self.sizes[name] for name in names]))

    def read(self, tensor: Tensor) -> np.ndarray:
        """A tensor's entry for each row."""
        return np.broadcast_to(tensor.at(self.columns), len(self))


def search_subset(count: int) -> np.ndarray:
    """The numbers of the rows that a greedy search sees: all, or a fixed random choice."""
    if count <= MOST_SEARCHED:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, MOST_SEARCHED, replace=False))
