"""Passes over every state and action, with the costs kept factored.

States split into outer and inner axes. A cost is then `shift[outer, action]` plus a few
products `scale[outer, action] * tile[inner, action]`, which a kernel evaluates on the fly along
runs of the inner kept axes. Memoryless axes are averaged out in the same pass.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from wavemdp.core.factors.expectation import Term
from wavemdp.core.factors.tensor import Tensor, combine, sizes_of
from wavemdp.core.support import memory
from wavemdp.core.support.compiling import kernel

RUN = 512  # states handled at a time; their working arrays stay in the first-level cache
_SHORTEST_RUN = 64
_LARGEST_TILE = 1 << 20


class Places(NamedTuple):
    """A state's flat number is an outer plus an inner offset."""

    outer: np.ndarray  # (outer kept, outer memoryless)
    inner: np.ndarray  # (inner memoryless, inner kept)


class Costs(NamedTuple):
    """A number for every state and action, in the form that the kernels read."""

    shift: np.ndarray  # (outer, action)
    scales: np.ndarray  # (products, outer, action)
    offsets: np.ndarray  # (products, outer): where the tile begins
    tiles: np.ndarray  # each (inner memoryless, action, inner kept), flattened


class Tiling:
    """The split of a model's axes into outer and inner ones."""

    def __init__(
        self,
        shape: Mapping[str, int],
        stored_axes: Mapping[str, int],
        actions: Mapping[str, int],
        scopes: Sequence[Sequence[str]],
    ) -> None:
        inner: set[str] = set()
        for name in reversed(list(stored_axes)):
            if math.prod(stored_axes[each] for each in inner) < _SHORTEST_RUN:
                inner.add(name)
        # A memoryless axis goes with the axes that it shares a cost with, which keeps tiles few.
        size = math.prod(actions.values()) * math.prod(stored_axes[each] for each in inner)
        for scope in sorted(scopes, key=len):
            for name in scope if inner.intersection(scope) else ():
                joins = name in shape and name not in stored_axes and name not in inner
                if joins and size * shape[name] <= _LARGEST_TILE:
                    inner.add(name)
                    size *= shape[name]

        def axes(is_inner: bool, is_kept: bool) -> dict[str, int]:
            return {
                n: size
                for n, size in shape.items()
                if (n in inner, n in stored_axes) == (is_inner, is_kept)
            }

        self.actions = dict(actions)
        self.outer_fresh, self.inner_fresh = axes(False, False), axes(True, False)
        self.outer = axes(False, True) | self.outer_fresh
        self.inner = self.inner_fresh | axes(True, True)
        self.tile = self.inner_fresh | self.actions | axes(True, True)
        self.outer_pairs = math.prod(self.outer.values()) * math.prod(actions.values())
        memory.require(32 * self.outer_pairs, f"A sweep over {math.prod(shape.values()):,} states")
        stride, offsets = math.prod(shape.values()), {}
        for name, count in shape.items():
            stride //= count
            offsets[name] = np.arange(count) * stride
        self.places = Places(
            _grid(np.add, offsets, self.outer).reshape(-1, math.prod(self.outer_fresh.values())),
            _grid(np.add, offsets, self.inner).reshape(math.prod(self.inner_fresh.values()), -1),
        )

    def chances(self, distributions: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The probabilities of the outer and of the inner memoryless axes."""
        outer = _grid(np.multiply, distributions, self.outer_fresh).astype(np.float64)
        return outer, _grid(np.multiply, distributions, self.inner_fresh).astype(np.float64)

    def costs(self, terms: Iterable[Term]) -> Costs:
        """Lay out a sum of products over the axes."""
        outer = self.outer | self.actions
        one = Tensor((), np.array(1.0))
        shifts, products, plain = [Tensor((), np.array(0.0))], [], []
        for term in terms:
            inside = [each for each in term if not self.inner.keys().isdisjoint(each.axes)]
            outside = [each for each in term if each not in inside]
            if not inside:
                shifts.append(combine(np.multiply, outside))
            elif any(axis in self.outer for each in outside for axis in each.axes):
                products.append((combine(np.multiply, outside), combine(np.multiply, inside)))
            else:
                plain.append(combine(np.multiply, term))
        # Tiles with no scale add up, each into one that reads at least the same outer axes.
        sums: list[tuple[set[str], list[Tensor]]] = []
        for tile in sorted(plain, key=lambda tile: -len(self.outer.keys() & tile.axes)):
            reads = self.outer.keys() & tile.axes
            if home := next((parts for axes, parts in sums if reads <= axes), None):
                home.append(tile)
            else:
                sums.append((reads, [tile]))
        products += [(one, combine(np.add, parts)) for _, parts in sums]
        products = products or [(one, shifts[0])]

        count, stride = math.prod(self.outer.values()), math.prod(self.tile.values())
        reading = [{a: n for a, n in sizes_of([t]).items() if a in self.outer} for _, t in products]
        total = stride * sum(math.prod(each.values()) for each in reading)
        memory.require(
            16 * (total + self.outer_pairs * (len(products) + 1)), "Laying out the costs"
        )
        tiles, offsets, begin = [], [], 0
        for (_, tile), reads_outer in zip(products, reading, strict=True):
            tiles.append(tile.filled(reads_outer | self.tile).reshape(-1))
            starts = np.arange(begin, begin + tiles[-1].size, stride)
            starts = starts.reshape(tuple(reads_outer.values()))
            offsets.append(Tensor(tuple(reads_outer), starts).filled(self.outer).reshape(count))
            begin += tiles[-1].size
        return Costs(
            combine(np.add, shifts).filled(outer).reshape(count, -1),
            np.array([scale.filled(outer).reshape(count, -1) for scale, _ in products]),
            np.array(offsets),
            np.concatenate(tiles),
        )


def _grid(
    operation: np.ufunc, vectors: Mapping[str, np.ndarray], axes: Iterable[str]
) -> np.ndarray:
    first = np.array([operation.identity], np.int64)
    return reduce(operation.outer, (vectors[axis] for axis in axes), first).reshape(-1)


def minimise(low: int, high: int, *arguments: object) -> None:
    """Run the minimising kernel on stored states `low` to `high`, with scratch of its own."""
    _minimise(low, high, np.empty(3 * RUN), *arguments)


@kernel
def _minimise(
    low: int,
    high: int,
    scratch: np.ndarray,
    costs: Costs,
    places: Places,
    outer_chances: np.ndarray,
    inner_chances: np.ndarray,
    ahead: np.ndarray,
    tie: float,
    means: np.ndarray,
    shares: np.ndarray,
    values: np.ndarray,
    actions: np.ndarray,
) -> None:
    """Minimise cost plus `ahead[action, stored state]`. Outputs of size zero are skipped.

    `means` and `shares` gain the minimum and the chosen action averaged over memoryless axes;
    `values` and `actions` get them for every state.
    """
    count, length = len(ahead), places.inner.shape[1]
    last = len(costs.scales) - 1
    best, chosen, partial = scratch[:RUN], scratch[RUN : 2 * RUN], scratch[2 * RUN :]
    while low < high:
        block, offset = divmod(low, length)
        size = min(RUN, length - offset, high - low)
        span = np.uint64(size)
        for inner in range(len(inner_chances)):
            for fresh in range(len(outer_chances)):
                outer = block * len(outer_chances) + fresh
                for i in range(span):
                    best[i] = np.inf
                    chosen[i] = 0.0
                for action in range(count):
                    within = (inner * count + action) * length + offset
                    base = ahead[action, low:]
                    for k in range(last):
                        tile = costs.tiles[costs.offsets[k, outer] + within :]
                        scale = costs.scales[k, outer, action]
                        if k == 0:
                            for i in range(span):
                                partial[i] = base[i] + scale * tile[i]
                        else:
                            for i in range(span):
                                partial[i] += scale * tile[i]
                    if last:
                        base = partial
                    tile = costs.tiles[costs.offsets[last, outer] + within :]
                    scale, shift = costs.scales[last, outer, action], costs.shift[outer, action]
                    label = float(action)  # a float keeps the loop in one vector type
                    for i in range(span):
                        q, old, was = base[i] + shift + scale * tile[i], best[i], chosen[i]
                        # Labels only grow, so a maximum serves. Adding zero stops the compiler
                        # from making a masked store of it, which takes twice as long.
                        chosen[i] = max(was, label if q + tie < old else 0.0) + 0.0
                        best[i] = min(q, old)
                chance = outer_chances[fresh] * inner_chances[inner]
                if len(means):
                    mean = means[low:]
                    for i in range(span):
                        mean[i] += chance * best[i]
                if len(shares):
                    for i in range(span):
                        shares[np.uint32(np.int32(chosen[i])), np.uint64(low) + i] += chance
                first, spots = places.outer[block, fresh], places.inner[inner, offset:]
                if len(values):
                    for i in range(span):
                        values[np.uint64(first + spots[i])] = best[i]
                if len(actions):
                    for i in range(span):
                        actions[np.uint64(first + spots[i])] = np.int32(chosen[i])
        low += size


@kernel
def follow(
    low: int,
    high: int,
    costs: Costs,
    places: Places,
    outer_chances: np.ndarray,
    inner_chances: np.ndarray,
    actions: np.ndarray,
    weights: np.ndarray,
    means: np.ndarray,
    shares: np.ndarray,
) -> None:
    """Add the cost of `actions[state]` to `means` and its chance to `shares`.

    Each state counts by `weights`. Arrays of size zero are skipped.
    """
    count, length = costs.shift.shape[1], places.inner.shape[1]
    while low < high:
        block, offset = divmod(low, length)
        size = min(length - offset, high - low)
        for fresh in range(len(outer_chances)):
            outer = block * len(outer_chances) + fresh
            for inner in range(len(inner_chances)):
                both = outer_chances[fresh] * inner_chances[inner]
                for i in range(size if both > 0 else 0):
                    state = places.outer[block, fresh] + places.inner[inner, offset + i]
                    chance = both * weights[state] if len(weights) else both
                    action = np.int64(actions[state])
                    if len(shares):
                        shares[action, low + i] += chance
                    if len(means) and chance > 0:
                        cost = costs.shift[outer, action]
                        within = (inner * count + action) * length + offset + i
                        for k in range(len(costs.scales)):
                            tile = costs.tiles[costs.offsets[k, outer] + within]
                            cost += costs.scales[k, outer, action] * tile
                        means[low + i] += chance * cost
        low += size
