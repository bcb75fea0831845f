"""One node's data, and the two ways in which its rows can share counts (parameter tying)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import xlogy

from wavemdp.core.factors.tables import Conditionals
from wavemdp.core.factors.tensor import Tensor, combine, compact
from wavemdp.core.language.declarations import NEXT, shown
from wavemdp.core.support.errors import DataError
from wavemdp.fitting.dataset import COPY, MOST_CELLS, Dataset
from wavemdp.fitting.dynamics.likelihood import Observations, tags_of
from wavemdp.fitting.dynamics.nodes import Node
from wavemdp.fitting.dynamics.supports import Support

_MOST_LEVELS = 256  # of a variable whose increment is a feature, which takes levels^2 cells


@dataclass(frozen=True, eq=False)
class Pooling:
    """Each row's outcome as a position in its list of possible next values.

    Lists in one pool have equal lengths, and share the counts of each position. A queue has the
    list (2, 3, 4) at level 3 and (6, 7, 8) at level 7. Pooled by increment, both are in one pool,
    in which position 0 is a departure.
    """

    support: Support
    pools: np.ndarray  # (lists,)
    outcomes: np.ndarray  # (rows,)


class NodeData:
    """The rows of one node, with those of its copies stacked below them.

    `features` are the candidate parents, as tensors of small whole numbers. The first are the
    `variables` themselves. The copy's number is one of these, so copies differ if the data say so.
    """

    def __init__(self, node: Node, rows: Dataset) -> None:
        names = dict.fromkeys([node.key, *node.candidates, *node.support.index.axes])
        columns = {
            name: np.concatenate([rows.columns[copy.get(name, name)] for copy in node.copies])
            for name in names
        }
        copies = len(node.copies)
        columns[COPY] = np.arange(copies).repeat(len(rows))
        sizes, weights = {**rows.sizes, COPY: copies}, np.tile(rows.weights, copies)
        no_costs = np.zeros(len(weights))
        self.node = node
        self.rows = Dataset(columns, sizes, weights, no_costs, no_costs).merged(list(columns))
        self.variables = [name for name in (*node.candidates, COPY) if sizes[name] > 1]
        self.features = [Tensor((name,), np.arange(sizes[name])) for name in self.variables]
        for name in self.variables:
            levels = np.arange(sizes[name])
            is_state = NEXT + name.removeprefix(NEXT) in sizes
            if is_state and len(levels) > 3:  # whether it is empty (0), between (1) or full (2)
                self.features.append(Tensor((name,), 1 * (levels > 0) + (levels == levels[-1])))
            if NEXT + name in self.variables and 2 < len(levels) <= _MOST_LEVELS:
                # Its increment, made an index: next - current + size - 1.
                self.features.append(Tensor((name, NEXT + name), levels + levels[::-1, None]))

    def observations(self, pooling: Pooling) -> Observations:
        """The rows that had more than one possible outcome; the others tell nothing."""
        widths = self.node.support.lists.counts[self.rows.read(self.node.support.index)]
        kept, pools = (
            np.flatnonzero(widths > 1),
            pooling.pools[self.rows.read(pooling.support.index)],
        )
        columns = pools, pooling.outcomes, widths, self.rows.weights
        outcomes = (each[kept] for each in columns)
        values = [self.rows.read(feature)[kept] for feature in self.features]
        return Observations([tag[kept] for tag in self._tags], *outcomes, values=values)

    @cached_property
    def _tags(self) -> list[np.ndarray]:
        tagged = (Tensor(f.axes, tags_of(f.data, place)) for place, f in enumerate(self.features))
        return [self.rows.read(each) for each in tagged]

    @cached_property
    def by_value(self) -> Pooling:
        """Rows that have the same possible next values are pooled."""
        support, size = self.node.support, len(self.node.values)
        lists, own_list = support.lists, self.rows.read(support.index)
        possible = np.arange(len(lists)).repeat(lists.counts) * size + lists.outcomes
        observed = own_list * size + self.rows.columns[self.node.key]
        entries = possible.searchsorted(observed).clip(max=len(possible) - 1)
        if (possible[entries] != observed).any():
            raise DataError(
                f"The samples show a value of {shown(self.node.key)!r} where the structure "
                "forbids it."
            )
        return Pooling(support, np.arange(len(lists)), entries - lists.starts[own_list])

    @cached_property
    def by_increment(self) -> Pooling | None:
        """Rows that have the same possible increments are pooled, as a queue's levels should be.

        A jump to one fixed value, as when an age is reset, counts as the same move at every level.
        None if the node has no such reading, or if its table would be too large.
        """
        node, size, name = self.node, len(self.node.values), self.node.key.removeprefix(NEXT)
        if size <= 2 or name not in node.candidates:
            return None
        level, index, lists = (
            Tensor((name,), np.arange(size)),
            node.support.index,
            node.support.lists,
        )
        if node.declared:  # one list for each pair of a declared list and a current level
            pairs = combine(np.add, [Tensor(index.axes, index.data * size), level])
            used, ranks = compact(pairs.data, len(lists) * size)
            if lists.counts[used // size].sum() > MOST_CELLS:
                return None
            lists = lists.picked(used // size)
            pools = _pools_of_moves(lists, used % size, size)
            return Pooling(Support(Tensor(pairs.axes, ranks), lists), pools, self.by_value.outcomes)
        # Otherwise every level may make each increment seen, and stops at the ends of the range.
        moves, target = _moves(self.rows, name, size)
        increments, outcomes = np.unique(moves, return_inverse=True)
        if lists.counts.tolist() != [size] or size * len(increments) > MOST_CELLS:
            return None
        reached = (level.data[:, None] + increments).clip(0, size - 1)
        reached = np.where(increments == size, target, reached).reshape(-1)
        lists = Conditionals.of(np.full(size, len(increments)), reached, np.ones(len(reached)))
        return Pooling(Support(level, lists), np.zeros(size, np.int64), outcomes)


def _pools_of_moves(lists: Conditionals, levels: np.ndarray, size: int) -> np.ndarray:
    """Number the lists by their moves from `levels`, with a jump if that makes fewer pools."""
    values = lists.outcomes.astype(np.int64)
    places = np.arange(len(values)) - lists.starts[:-1].repeat(lists.counts)
    increments = values - levels.repeat(lists.counts)
    jumps = np.where(values == np.bincount(values).argmax(), size + places, increments)
    tags = (np.add.reduceat(tags_of(moves), lists.starts[:-1]) for moves in (increments, jumps))
    return min((np.unique(each, return_inverse=True)[1] for each in tags), key=np.max)


def _moves(rows: Dataset, name: str, size: int) -> tuple[np.ndarray, int]:
    """Each row's increment, or `size` for a jump; and the value to which a jump goes.

    That is the value reached from most levels, if it makes the moves fewer and easier to predict.
    """
    levels, reached = rows.columns[name], rows.columns[NEXT + name]
    target = int(np.bincount(np.unique(levels * size + reached) % size).argmax())
    increments = reached - levels
    jumps = np.where(reached == target, size, increments)
    plain, jumping = (np.bincount(size + each, rows.weights) for each in (increments, jumps))
    if np.count_nonzero(jumping) >= np.count_nonzero(plain) or (
        xlogy(jumping, jumping).sum() <= xlogy(plain, plain).sum()
    ):
        return increments, target
    if (levels[jumps == 0] == size - 1).all():  # it stays only at the top, where it cannot rise
        jumps[jumps == 0] = 1
    return jumps, target
