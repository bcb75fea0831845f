"""Beliefs on a regular grid, as an ordinary MDP whose optimum is a bound (Lovejoy 1991).

After each slot, the belief is replaced at random by a corner of its cell, with chances whose mean
is the belief itself. That is what extra information would do, so no real policy does better.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from wavemdp.core.factors.tables import Conditionals, Table
from wavemdp.core.factors.tensor import Tensor
from wavemdp.core.language.builder import Builder
from wavemdp.core.language.space import Space
from wavemdp.core.support.errors import ConvergenceError
from wavemdp.planning.hidden.graphs import every_number
from wavemdp.planning.hidden.pomdp import Finding, Pomdp
from wavemdp.solvers.exact import solve

POINT = "@point"  # the state of a grid's MDP, under a name that no user can declare
FINEST = 1 << 20  # divisions of a probability; a finer grid would gain less than the solver's error
_MOST_ENTRIES = 1 << 22  # transitions of a grid's MDP, whose listing takes about 400 MB
_ENTRY, _LAYER = 130, 300_000  # nanoseconds to list and solve a transition, and a layer of points
_LONG_RUN = 4  # how many times as long a solve takes under the average criterion


@dataclass(frozen=True, eq=False)
class Grid:
    """The points that can be reached from the start. Point i has `visible[i]` and `beliefs[i]`.

    Row `i * actions + a` of `moves` holds the chances of the next points. Each column of `nearest`
    holds a point, a signal, and the point nearest to the belief that follows; for an opening, the
    first of these is -1.
    """

    pomdp: Pomdp
    visible: np.ndarray
    beliefs: np.ndarray
    start: np.ndarray
    moves: Conditionals
    nearest: np.ndarray
    work: float  # about the nanoseconds that listing and solving it take

    def add_to(self, builder: Builder, actions: Space, copies: Iterable[tuple[str, ...]]) -> None:
        """Add the MDP, in costs, for each of the `copies`: the names of a point and its actions.

        `actions` are the POMDP's, or their flat numbers.
        """
        pomdp, points, numbers = self.pomdp, range(len(self.visible)), every_number(actions)
        rows = np.arange(len(self.moves)).reshape(len(points), -1)[:, numbers]
        costs = np.einsum("pah,ph->pa", pomdp.costs[self.visible], self.beliefs)[:, numbers]
        allowed = pomdp.allowed[self.visible][:, numbers] & (numbers >= 0)
        (begun,) = self.start.nonzero()
        start = dict(zip(begun.tolist(), self.start[begun].tolist(), strict=True))
        for axes in copies:
            builder.next(axes[0], Table("The belief", points, Tensor(axes, rows), self.moves))
            builder.cost(f"cost{axes[0]}", [[Tensor(axes, costs)]])
            builder.start({axes[0]: start})
            if not allowed.all():
                builder.allow(Tensor(axes, allowed))


class _Triangulation:
    """The Freudenthal triangulation of the beliefs whose entries are multiples of 1 / `divisions`.

    A point is held as the falling whole numbers v[i] = divisions * sum(belief[i + 1 :]), and
    numbered by the combinatorial number system: its rank is the sum of `terms[i, v[i]]`.
    """

    def __init__(self, hidden: int, divisions: int) -> None:
        self.divisions, self.count = divisions, math.comb(divisions + hidden - 1, hidden - 1)
        self._terms = np.empty((hidden - 1, divisions + 2), np.int64)
        row = np.arange(divisions + 2)
        for terms in self._terms[::-1]:
            terms[:], row = row, row.cumsum()

    def corners(self, beliefs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The ranks of the corners of each belief's cell, and the weights that give the belief."""
        tails = np.minimum(beliefs[:, :0:-1].cumsum(axis=1)[:, ::-1], 1) * self.divisions
        low, axes = tails.astype(np.int64), np.arange(len(self._terms))
        order = np.argsort(low - tails, axis=1, kind="stable")
        terms = self._terms[axes, low]
        rises = np.take_along_axis(self._terms[axes, low + 1] - terms, order, 1)
        ranks = np.column_stack([terms.sum(axis=1), rises]).cumsum(axis=1)
        return ranks, -np.diff(np.take_along_axis(tails - low, order, 1), prepend=1, append=0)

    def beliefs(self, ranks: np.ndarray) -> np.ndarray:
        tails = np.empty((len(ranks), len(self._terms)), np.int64)
        for axis, terms in enumerate(self._terms):
            tails[:, axis] = terms.searchsorted(ranks, "right") - 1
            ranks = ranks - terms[tails[:, axis]]
        return -np.diff(tails, prepend=self.divisions, append=0) / self.divisions


def reachable_grid(pomdp: Pomdp, divisions: int, most: int = _MOST_ENTRIES) -> Grid | None:
    """The grid of this fineness, by breadth-first search; None past `most` transitions."""
    hidden, actions = pomdp.hidden, pomdp.actions
    if math.comb(divisions + hidden, hidden - 1) * pomdp.size >= 1 << 62:
        return None
    cells, numbers = _Triangulation(hidden, divisions), dict[int, int]()
    signals, rows = pomdp.openings, np.full(len(pomdp.openings), -1)
    beliefs = np.eye(1, hidden).repeat(len(signals), axis=0)
    moves, nearest, listed = [], [], 0
    while len(signals):
        moved, chances = pomdp.posteriors(beliefs, signals)
        ranks, weights = cells.corners(moved)
        places, corners = weights.nonzero()
        keys = pomdp.target[signals[places]] * cells.count + ranks[places, corners]
        distinct, inverse = np.unique(keys, return_inverse=True)
        known = len(numbers)
        found = np.array([numbers.setdefault(key, len(numbers)) for key in distinct.tolist()])
        ranks[places, corners] = found[inverse]
        moves.append((rows[places], found[inverse], chances[places] * weights[places, corners]))
        closest = ranks[np.arange(len(ranks)), weights.argmax(axis=1)]
        nearest.append(np.array([rows // actions, signals, closest]))
        visible, ranks = np.divmod(distinct[found >= known], cells.count)
        points, taken = pomdp.allowed[visible].nonzero()
        places, signals = pomdp.signals_of(visible[points] * actions + taken)
        if (listed := listed + len(signals) * hidden) > most:
            return None
        rows, beliefs = ((known + points) * actions + taken)[places], cells.beliefs(ranks)
        beliefs = beliefs[points[places]]
    visible, ranks = np.divmod(np.fromiter(numbers, np.int64), cells.count)
    start = np.bincount(moves[0][1], moves[0][2], len(numbers))
    resting = np.flatnonzero(~pomdp.allowed[visible])  # a forbidden action still needs a row
    moves[0] = resting, resting // actions, np.ones(len(resting))
    rows, points, chances = (np.concatenate(each) for each in zip(*moves, strict=True))
    order = np.flatnonzero(chances)
    order = order[rows[order].argsort(kind="stable")]
    matrix = Conditionals.of(np.bincount(rows[order]), points[order], chances[order])
    work = _ENTRY * listed + _LAYER * len(moves)
    return Grid(pomdp, visible, cells.beliefs(ranks), start, matrix, np.hstack(nearest), work)


def grid_bounds(pomdp: Pomdp, discount: float) -> Iterator[Finding]:
    """The bounds of ever finer grids, while those fit. Discount 1 is the average criterion."""
    divisions, flat = 2, Space({"action": range(pomdp.actions)})
    before = math.inf
    criterion = "average" if discount == 1 else "discounted"
    while divisions <= FINEST and (grid := reachable_grid(pomdp, divisions)):
        builder = Builder.over(Space({POINT: range(len(grid.visible))}), flat)
        grid.add_to(builder, flat, [(POINT, "action")])
        try:
            found = solve(builder.model, discount=discount, criterion=criterion)
        except ConvergenceError:
            return
        divisions *= 2
        error = found.error_bound + pomdp.rounding(np.asarray(found.values), discount)
        work = grid.work * (_LONG_RUN if discount == 1 else 1)
        yield Finding(work, work * max(work / before, 2), found.achieved - error)
        before = work
