"""The cost of every state and action, kept factored so that no array over all of them exists.

The last few stored axes, with the memoryless axes that share a cost with them, are the *inner*
ones, and the rest are *outer*. A *tile* is an array over the inner axes and the actions. Then

    c(outer, inner, a) = shift[outer, a] + sum over k of scales[k, outer, a] * tile_k[inner, a]

The kernels of `minimisation` loop over the outer axes and the actions, and evaluate this with
vector instructions along the inner axes. A term that reads both kinds of axis in one factor has a
tile for each value of the outer axes that it reads.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from wavemdp.core.factors.blocks import on_shorter_axes
from wavemdp.core.factors.expectation import Term
from wavemdp.core.factors.tables import closure
from wavemdp.core.factors.tensor import Tensor, combine
from wavemdp.core.language.network import Network
from wavemdp.core.support import memory

_SHORTEST_RUN = 64  # inner stored states; along fewer, starting a vector loop outweighs running it
_LARGEST_TILE = 1 << 20  # numbers; a tile is read again for each outer state, so it must stay near


def mean_costs(network: Network, weights: Mapping[str, float]) -> list[Term]:
    """A weighted sum of costs and metrics, with the events averaged out, over the axes."""
    return [
        [first if weight == 1 else Tensor(first.axes, np.asarray(first.data * weight)), *others]
        for name, weight in weights.items()
        for first, *others in network.derived(_mean_measure, name)
    ]


def _mean_measure(network: Network, name: str) -> list[Term]:
    """One cost or metric, with the events averaged out, over the axes."""
    tables, tied = network.lean, network.actions.columns
    if tied:  # a cost that reads a total of limited actions must not list their whole product
        tables = dict(tables)
        for keys in network.declared.measures.get(name, ()):
            tables |= on_shorter_axes(closure(network.lean, keys), tied)
    columns = network.states.columns | tied
    return [
        [factor.take(columns) for factor in term] for term in network.terms({name: 1.0}, tables)
    ]


def bans(network: Network) -> list[Term]:
    """Costs that are infinite where a rule or a limit forbids a listed action, and else zero."""
    actions = network.actions
    columns = network.states.columns | actions.columns
    masks = [rule.take(columns) for rule in network.allow_rules]
    masks += [each.mask(columns) for each in network.limits if each.reads_state(actions.variables)]
    return [[Tensor(mask.axes, np.where(mask.data, 0.0, np.inf))] for mask in masks]


class Costs(NamedTuple):
    """The arrays of the module's equation. `outer` is (outer stored, outer memoryless), flat."""

    shift: np.ndarray  # (outer, action)
    scales: np.ndarray  # (k, outer, action)
    offsets: np.ndarray  # (k, outer): where tile k begins in `tiles`
    tiles: np.ndarray  # each is (inner memoryless, action, inner stored), flat


class States(NamedTuple):
    """All states, as a product. A flat number is a sum of two parts, a probability a product."""

    outer_numbers: np.ndarray  # (outer stored, outer memoryless)
    inner_numbers: np.ndarray  # (inner memoryless, inner stored)
    outer_probabilities: np.ndarray  # (outer memoryless,)
    inner_probabilities: np.ndarray  # (inner memoryless,)


class Split:
    """The split of the state's axes into outer and inner ones.

    `shape`, `stored` and `actions` give the sizes of all the state's axes, of those that are not
    memoryless, and of the action's. `scopes` are the axes of each factor of the costs.
    """

    def __init__(
        self,
        shape: Mapping[str, int],
        stored: Mapping[str, int],
        actions: Mapping[str, int],
        scopes: Sequence[Sequence[str]],
    ) -> None:
        inner, run = set(), 1
        for axis in reversed(list(stored)):
            if run < _SHORTEST_RUN:
                inner.add(axis)
                run *= stored[axis]
        # A memoryless axis goes with the axes that it shares a cost with, which keeps tiles few.
        tile = run * math.prod(actions.values())
        for scope in sorted(scopes, key=len):
            for axis in scope if inner.intersection(scope) else ():
                joins = axis in shape and axis not in stored and axis not in inner
                if joins and tile * shape[axis] <= _LARGEST_TILE:
                    inner.add(axis)
                    tile *= shape[axis]

        def sizes(is_inner: bool, is_stored: bool) -> dict[str, int]:
            kind = is_inner, is_stored
            return {a: n for a, n in shape.items() if (a in inner, a in stored) == kind}

        self._shape, self._actions = shape, dict(actions)
        self._outer_memoryless, self._inner_memoryless = sizes(False, False), sizes(True, False)
        self._outer = sizes(False, True) | self._outer_memoryless
        self._inner = self._inner_memoryless | sizes(True, True)
        self._tile = self._inner_memoryless | self._actions | sizes(True, True)
        self._outer_pairs = math.prod(self._outer.values()) * math.prod(actions.values())
        memory.require(32 * self._outer_pairs, f"A sweep over {math.prod(shape.values()):,} states")

    def states(self, distributions: Mapping[str, np.ndarray]) -> States:
        """The states, when each memoryless axis follows its entry in `distributions`."""
        stride, numbers = math.prod(self._shape.values()), {}
        for axis, size in self._shape.items():
            stride //= size
            numbers[axis] = np.arange(0, size * stride, stride)
        outer, inner = (
            over_product(np.multiply, [distributions[axis] for axis in axes], 1.0)
            for axes in (self._outer_memoryless, self._inner_memoryless)
        )
        return States(
            over_product(np.add, [numbers[a] for a in self._outer], 0).reshape(-1, len(outer)),
            over_product(np.add, [numbers[a] for a in self._inner], 0).reshape(len(inner), -1),
            outer,
            inner,
        )

    def costs(self, terms: Iterable[Term]) -> Costs:
        """Lay out a sum of products of tensors over the axes."""
        shift, products = self._grouped(terms)
        count, stride = math.prod(self._outer.values()), math.prod(self._tile.values())
        reads = [{a: n for a, n in t.sizes.items() if a in self._outer} for _, t in products]
        numbers = stride * sum(math.prod(axes.values()) for axes in reads)
        numbers += self._outer_pairs * (len(products) + 1)
        memory.require(16 * numbers, "Laying out the costs")  # each number is copied once
        tiles, offsets, begin = [], [], 0
        for (_, tile), axes in zip(products, reads, strict=True):
            tiles.append(tile.filled(axes | self._tile).reshape(-1))
            starts = np.arange(begin, begin + tiles[-1].size, stride).reshape(tuple(axes.values()))
            offsets.append(Tensor(tuple(axes), starts).filled(self._outer).reshape(count))
            begin += tiles[-1].size
        pairs = self._outer | self._actions
        return Costs(
            shift.filled(pairs).reshape(count, -1),
            np.array([scale.filled(pairs).reshape(count, -1) for scale, _ in products]),
            np.array(offsets),
            np.concatenate(tiles),
        )

    def _grouped(self, terms: Iterable[Term]) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
        """The terms as a shift and at least one pair of a scale and a tile."""
        zero, one = Tensor((), np.array(0.0)), Tensor((), np.array(1.0))
        shifts, products, unscaled = [zero], [], []
        for term in terms:
            inside = [each for each in term if not self._inner.keys().isdisjoint(each.axes)]
            outside = [each for each in term if each not in inside]
            if not inside:
                shifts.append(combine(np.multiply, outside))
            elif any(axis in self._outer for each in outside for axis in each.axes):
                products.append((combine(np.multiply, outside), combine(np.multiply, inside)))
            else:
                unscaled.append(combine(np.multiply, term))
        # Tiles with no scale add up, each into one that reads at least the same outer axes.
        sums: list[tuple[set[str], list[Tensor]]] = []
        for tile in sorted(unscaled, key=lambda tile: -len(self._outer.keys() & tile.axes)):
            reads = self._outer.keys() & tile.axes
            if parts := next((parts for axes, parts in sums if reads <= axes), None):
                parts.append(tile)
            else:
                sums.append((reads, [tile]))
        products += [(one, combine(np.add, parts)) for _, parts in sums]
        return combine(np.add, shifts), products or [(one, zero)]


def over_product(operation: np.ufunc, vectors: Iterable[np.ndarray], empty: float) -> np.ndarray:
    """The outer sum or product of some vectors, flat; `[empty]` for none.

    >>> over_product(np.add, [np.array([0, 10]), np.array([1, 2])], 0).tolist()
    [1, 2, 11, 12]
    """
    return reduce(operation.outer, vectors, np.array([empty])).reshape(-1)
