"""A log as its distinct transitions, and the counting that every fit does on them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from wavemdp.core.factors.tensor import Tensor, distinct_rows
from wavemdp.core.language.declarations import NEXT
from wavemdp.core.log import Log
from wavemdp.core.support.errors import DataError

ENDED = "ended#fit"  # the column that says whether the episode ended
JOINT = "state#fit"  # the whole next state, where it does not split into parts
MOST_CELLS = 1 << 22
MOST_SEARCHED = 20_000  # rows on which a search runs; the numbers are fitted on all of them


@dataclass(frozen=True, eq=False)
class Dataset:
    """Distinct rows of value indices. Each has a weight, a mean cost and a scatter around it."""

    columns: Mapping[str, np.ndarray]
    sizes: Mapping[str, int]
    weights: np.ndarray
    costs: np.ndarray
    scatter: np.ndarray  # the weighted sum of squared deviations

    @classmethod
    def of(cls, log: Log, weights: np.ndarray | None = None) -> "Dataset":
        """The columns are the states, the actions, `next_x` for each state, and `ENDED`."""
        weights = np.ones(len(log)) if weights is None else np.asarray(weights, np.float64)
        if weights.shape != (len(log),) or not (np.isfinite(weights) & (weights >= 0)).all():
            raise DataError(f"Give {len(log):,} row weights, all finite and none negative.")
        if not weights.any():
            raise DataError("There is no row to fit.")
        if not weights.all():
            log, weights = log[weights > 0], weights[weights > 0]
        states, actions = log.space, log.action_space
        columns = states.named(log.states) | actions.named(actions.multi_indices(log.choices))
        columns |= {NEXT + name: column for name, column in states.named(log.next_states).items()}
        columns[ENDED] = log.terminated.astype(np.int64)
        sizes = dict(zip(columns, (*states.sizes, *actions.sizes, *states.sizes, 2), strict=True))
        return cls(columns, sizes, weights, log.costs, np.zeros(len(log))).merged(list(columns))

    def __len__(self) -> int:
        return len(self.weights)

    def merged(self, names: Sequence[str]) -> "Dataset":
        """The rows that remain distinct in some of the columns."""
        table = np.array([self.columns[name] for name in names], np.int64).reshape(-1, len(self))
        distinct, ranks = distinct_rows(table.T)
        weights = np.bincount(ranks, self.weights)
        costs = np.bincount(ranks, self.weights * self.costs) / weights
        scatter = self.scatter + self.weights * (self.costs - costs[ranks]) ** 2
        columns = dict(zip(names, np.ascontiguousarray(distinct.T), strict=True))
        return Dataset(columns, self.sizes, weights, costs, np.bincount(ranks, scatter))

    def picked(self, rows: np.ndarray) -> "Dataset":
        columns = {name: column[rows] for name, column in self.columns.items()}
        return Dataset(
            columns, self.sizes, self.weights[rows], self.costs[rows], self.scatter[rows]
        )

    def table_size(self, names: Sequence[str]) -> int:
        """The size of a table over some of the columns."""
        return math.prod(self.sizes[name] for name in names)

    def places(self, names: Sequence[str]) -> np.ndarray:
        """Each row's cell in a table over some of the columns."""
        flat = np.zeros(len(self), np.int64)
        for name in names:
            flat = flat * self.sizes[name] + self.columns[name]
        return flat

    def totals(self, names: Sequence[str], amounts: np.ndarray | None = None) -> Tensor:
        """The sum of the rows' weights, or of other amounts, in each cell."""
        amounts = self.weights if amounts is None else amounts
        sums = np.bincount(self.places(names), amounts, self.table_size(names))
        return Tensor(tuple(names), sums.reshape([self.sizes[name] for name in names]))

    table, cells = totals, table_size

    def read(self, tensor: Tensor) -> np.ndarray:
        """A tensor's entry for each row."""
        return np.broadcast_to(tensor.at(self.columns), len(self))


def searched(count: int) -> np.ndarray:
    """The rows that a search looks at: all of them, or a fixed random choice."""
    if count <= MOST_SEARCHED:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, MOST_SEARCHED, replace=False))


def scrambled(numbers: np.ndarray, salt: int = 0) -> np.ndarray:
    """A random-looking 64-bit tag for each number (SplitMix64). Sums of tags name sets."""
    x = (numbers.astype(np.int64) + ((salt + 1) << 40)).view(np.uint64)
    x = x * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))
