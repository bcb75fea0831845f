"""A preconditioner for a chain that is both wide and long, such as a long queue on a fading link.

One product with P carries a value along a queue by about one level, so a Krylov method needs more
products than the queue has levels. Aggregation (Bertsekas and Castanon 1989) joins the states that
agree on the long axes into one *level*. The chain between levels is small enough to factorise, and
carries values along the whole queue at once. If Z, shaped (states, levels), marks each state's
level, and W, shaped (levels, states), averages over a level, then a system A has the rough inverse

    M = Z (W A Z)^-1 W + I - Z W.

W P Z is never formed. It is replaced by a birth-death chain whose moves along each long axis have
the same mean and the same mean square, which two products with P give.
"""

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from wavemdp.core.factors.tables import Conditionals
from wavemdp.core.factors.tensor import Tensor
from wavemdp.core.operator.program import Program

if TYPE_CHECKING:
    from scipy.sparse.linalg import SuperLU

_LONG = 32  # values of an axis; iteration soon crosses a shorter one
_SLOW = 80  # slots to cross an axis at its typical pace; with fewer, iteration alone is quicker
_MOST_LONG_AXES = 2  # the factors of a chain in three dimensions cost more than they save
_LEAST_MEMBERS = 32  # states in a level; with fewer, M costs as much as the products that it saves
_SETTLING = 8, 8, 16, 32, 64, 128  # further slots, after each of which the weights may be ready
_SETTLED = 0.25  # of the mean moves; a smaller change in twice the slots makes little difference
_STAYING = 0.1  # of a weight, added back in each slot so that no level is left empty
_LEAST_LEAK = 1e-8  # of the chain between levels; nearer to singular, rounding would spoil M

Map = Callable[[np.ndarray], np.ndarray]


def long_axes(axes: Mapping[str, int]) -> dict[str, int]:
    """Those of the states' axes that make the levels; none if there would be too many levels."""
    long = {axis: size for axis, size in axes.items() if size >= _LONG}
    few = _LEAST_MEMBERS * math.prod(long.values()) <= math.prod(axes.values())
    return long if few and len(long) <= _MOST_LONG_AXES else {}


class Aggregation(NamedTuple):
    """The levels of a chain, and how it moves between them."""

    chain: Program
    shape: tuple[int, ...]  # of the long axes
    levels: np.ndarray  # (states,): each state's flat number over the long axes
    going_on: np.ndarray  # (states,): the chance that the episode does not end
    moves: "list[_Moves]"  # along each long axis, from each state

    @classmethod
    def of(
        cls, chain: Program, axes: Mapping[str, int], order: np.ndarray | None = None
    ) -> "Aggregation | None":
        """The aggregation of a chain, or None if iteration alone would be quicker.

        The states run over `axes`. If the chain numbers them otherwise, its state i is `order[i]`.
        """
        if not (long := long_axes(axes)):
            return None
        count, shape = math.prod(long.values()), tuple(long.values())
        levels = Tensor(tuple(long), np.arange(count).reshape(shape)).filled(axes).reshape(-1)
        levels = levels if order is None else levels[order]
        going_on = chain.apply(np.ones(len(levels)))
        moves = [_Moves.of(chain, at.take(levels), going_on) for at in np.indices(shape, float)]
        paces = [math.sqrt(abs(each.squares.mean())) for each in moves]
        is_slow = any(size > _SLOW * pace for size, pace in zip(shape, paces, strict=True))
        return cls(chain, shape, levels, going_on, moves) if is_slow else None

    def inverse(self, discount: float, centre: bool, transpose: bool) -> Map:
        """M for A x = x - discount * (P x - centre * mean(x)), or the transpose of M."""
        weights, discount = self._weights(), min(discount, 1 - _LEAST_LEAK)
        members, counts = self.levels.argsort(kind="stable"), np.bincount(self.levels)
        average = Conditionals.of(counts, members, weights[members]).matrix(len(members))
        moves = [_Moves(average @ each.means, average @ each.squares) for each in self.moves]
        factors = _birth_death_factors(self.shape, moves, average @ self.going_on, discount)

        # Centring adds a matrix of rank one, so the Sherman-Morrison formula allows for it.
        def apply(y: np.ndarray) -> np.ndarray:
            solved = factors.solve(means := average @ y)
            solved -= centre * discount * solved.mean()
            return y + (solved - means).take(self.levels)

        def apply_transposed(y: np.ndarray) -> np.ndarray:
            sums = np.bincount(self.levels, y)
            solved = factors.solve(sums - centre * discount * sums.mean(), "T")
            return y + weights * (solved - sums).take(self.levels)

        return apply_transposed if transpose else apply

    def _weights(self) -> np.ndarray:
        """The entries of W: the chance of each state, given its level, after some slots.

        The mean move from a level is a small difference of arrivals and departures, and M is of
        no use if its sign is wrong. So the slots go on until it has settled.
        """
        chances, before = np.ones(len(self.levels)), np.array(np.inf)
        for slots in _SETTLING:
            for _ in range(slots):
                chances = self.chain.push(chances) + _STAYING * chances
            weights = chances / np.bincount(self.levels, chances)[self.levels]
            means = np.array([np.bincount(self.levels, weights * m.means) for m in self.moves])
            if abs(means - before).sum() <= _SETTLED * abs(means).sum():
                break
            before = means
        return weights


class _Moves(NamedTuple):
    """The mean and the mean square of one slot's move along an axis, from each state or level."""

    means: np.ndarray
    squares: np.ndarray

    @classmethod
    def of(cls, chain: Program, now: np.ndarray, going_on: np.ndarray) -> "_Moves":
        """From each state, given its place on the axis. An episode that ends makes no move."""
        then, stay = chain.apply(now), now * going_on
        return cls(then - stay, chain.apply(now * now) - now * (2 * then - stay))


def _birth_death_factors(
    shape: tuple[int, ...], moves: list[_Moves], going_on: np.ndarray, discount: float
) -> "SuperLU":
    """The factors of I - discount * C, where C moves by single steps along each axis."""
    from scipy import sparse
    from scipy.sparse.linalg import splu

    diagonals, stride = {0: 1 - discount * going_on}, len(going_on)
    places = np.indices(shape).reshape(len(shape), -1)
    for size, place, (means, squares) in zip(shape, places, moves, strict=True):
        stride //= size
        # An end has one neighbour, so only the mean can be matched there.
        squares = np.where((place == 0) | (place == size - 1), abs(means), squares)
        up = discount * (place < size - 1) * np.maximum(squares + means, 0) / 2
        down = discount * (place > 0) * np.maximum(squares - means, 0) / 2
        diagonals |= {0: diagonals[0] + up + down, stride: -up[:-stride], -stride: -down[stride:]}
    system = sparse.diags_array(list(diagonals.values()), offsets=list(diagonals), format="csc")
    return splu(system, permc_spec="MMD_AT_PLUS_A")
