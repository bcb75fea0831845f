"""The prices that give the highest bound, by cutting planes in a trust region.

The bound is the sum over the arms of min over policies of (cost + prices . usage), which is concave
in the prices. Each solve of a group of arms gives a plane above its share. The next prices maximise
the sum of the lowest planes, within a box around the best so far (Marsten, Hogan and Blankenship
1975). The multipliers of that linear programme mix the policies so that the couplings are met.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from wavemdp.core.support import progress
from wavemdp.core.support.errors import ConvergenceError
from wavemdp.planning.coupled.arms import Split
from wavemdp.planning.coupled.batches import Batch
from wavemdp.planning.coupled.iteration import BatchSolver

# Kinds that use the same rows fall into this many groups, and one more for each row. More groups
# need fewer solves, and make a larger programme.
_GROUPS = 16
_SERIOUS, _GOOD = 0.1, 0.5  # shares of the predicted rise that move the box, and that widen it
_SMALLEST_BOX = 1 / 64  # of the first
_MOST_STEPS = 500
_TOLERANCE = 1e-6  # how near the highest value the search goes, as a share of it
_NEGLIGIBLE = 1e-6  # in the programme's units, in which an arm's cost and a row's use are about 1
# Work is counted in about nanoseconds: of a step, of a batch in a step, and of a pivot for each row
# and column of the programme.
_STEP, _BATCH, _PIVOT = 3e6, 3e5, 15


class Planes(NamedTuple):
    """Policies of groups of arms. At any prices, one costs `costs + usage @ prices`."""

    groups: np.ndarray
    costs: np.ndarray
    usage: sparse.csr_array  # (planes, rows)
    steps: np.ndarray  # where `Search.tried` has the prices at which each was best

    def take(self, picks: np.ndarray) -> "Planes":
        return Planes(self.groups[picks], self.costs[picks], self.usage[picks], self.steps[picks])

    def joined(self, other: "Planes") -> "Planes":
        return Planes(
            np.append(self.groups, other.groups),
            np.append(self.costs, other.costs),
            sparse.vstack([self.usage, other.usage], format="csr"),
            np.append(self.steps, other.steps),
        )


class Optimum(NamedTuple):
    """The best `prices` found, and the mixture that gives each of some `planes` its share."""

    prices: np.ndarray
    value: float
    converged: bool
    planes: Planes
    shares: np.ndarray


class Search:
    """Keeps every plane, so that a search with other levels needs few new ones.

    `groups` gives each solver's kinds their groups, and `tried` lists all prices that were solved.
    """

    def __init__(self, split: Split, solvers: Sequence[BatchSolver]) -> None:
        self.solvers, self.tried, self._work = solvers, list[np.ndarray](), 0.0
        self.groups, self._count = list[np.ndarray](), 0
        batches, self._ceiling = [solver.batch for solver in solvers], 0.0
        for batch in batches:
            turns = _GROUPS + sum(len(use.coupling.rows) for use in batch.uses)
            keys = [np.arange(len(batch.kinds)) % turns, *(u.firsts[:, 0, 0] for u in batch.uses)]
            numbers = np.unique(keys, axis=1, return_inverse=True)[1].reshape(-1)
            self.groups.append(self._count + numbers)
            self._count += int(numbers.max()) + 1
            highest = np.where(np.isfinite(batch.costs), batch.costs, -np.inf).max(axis=(1, 2))
            self._ceiling += float(batch.counts @ highest)
        self._units, self._ranges, self._tie_breaks = _describe_rows(split, batches)
        self._planes = first = self._solve(np.zeros(split.rows))
        total = float(abs(first.costs).sum()) or abs(self._ceiling) or 1.0
        self._scale = total / len(split.arms)
        for solver, groups in zip(solvers, self.groups, strict=True):
            if any(split.classes[key][-1] for key in solver.batch.arm.hub_of):
                self._planes = self._planes.joined(self._every_choice(solver, groups[0]))

    @property
    def work(self) -> float:
        """About the nanoseconds that all searches have taken."""
        return self._work + sum(solver.work for solver in self.solvers)

    def allowance(self, work: float) -> Callable[[], bool]:
        """A `stop` for `maximise`, which is true after this much more work."""
        end = self.work + work
        return lambda: self.work > end

    def infeasible(self, value: float) -> bool:
        """Whether a bound is above what any policy costs, so that none meets the couplings."""
        return value > self._ceiling + _NEGLIGIBLE * (abs(self._ceiling) + self._scale)

    def marked_up(self, prices: np.ndarray, rows: np.ndarray, markup: float) -> np.ndarray:
        """Prices with those of some `rows` raised alike, by `markup` times their usual size."""
        usual = max(prices[rows] @ self._units[rows] / max(len(rows), 1), 2 * self._scale)
        raised = prices.copy()
        raised[rows] += markup * usual / self._units[rows]
        return raised

    def maximise(self, centre: np.ndarray, slack: np.ndarray, stop: Callable[[], bool]) -> Optimum:
        """Search until the value is close to the highest, or until `stop()`.

        It begins at the prices `centre`, which were tried. `slack` is added to each row's level.
        """
        lowest, known = np.full(self._count, np.inf), self._planes
        np.minimum.at(lowest, known.groups, known.costs + known.usage @ centre)
        value, radius = float(lowest.sum() - slack @ centre), 1.0
        for step in range(_MOST_STEPS):
            prices, heights, shares, boxed = self._master(centre, radius, slack)
            rise = float(heights.sum() - slack @ prices) - value
            wanted = _TOLERANCE * max(abs(value), 1e-3 * self._scale)
            converged = rise <= wanted * (1e-3 * min(radius, 1) if boxed else 1)
            if converged or self.infeasible(value) or stop():
                break
            new = self._solve(prices)
            found = new.costs + new.usage @ prices
            lower = found < heights - wanted / self._count / 4
            self._planes = self._planes.joined(new.take(lower.nonzero()[0]))
            gained = float(found.sum() - slack @ prices) - value
            if gained >= _SERIOUS * rise or not lower.any():
                centre, value = prices, value + gained
                radius *= 4 if boxed and gained >= _GOOD * rise else 1
            elif gained < -rise:
                radius = max(radius / 2, _SMALLEST_BOX)
            progress.report("Pricing", step, step + 1 + np.log2(abs(rise) / wanted + 1))
        used = shares.nonzero()[0]
        return Optimum(centre, value, converged, self._planes.take(used), shares[used])

    def _solve(self, prices: np.ndarray) -> Planes:
        """Each group's best policy at some prices."""
        costs, entries = np.zeros(self._count), []
        for solver, groups in zip(self.solvers, self.groups, strict=True):
            solver.solve(prices)
            batch, choices = solver.batch, solver.iterate.choices
            weights = solver.iterate.occupancy * batch.counts[:, None]
            kinds, states = np.arange(len(choices))[:, None], np.arange(choices.shape[1])
            spent = (weights * batch.costs[kinds, states, choices]).sum(axis=1)
            costs += np.bincount(groups, spent, self._count)
            for use in batch.uses:
                width = len(use.coupling.rows)
                places = (kinds * width + use.offsets[states, choices]).reshape(-1)
                amounts = (weights * use.amounts[kinds, states, choices]).reshape(-1)
                used = np.bincount(places, amounts, len(groups) * width).reshape(-1, width)
                entries.append((groups[:, None], use.firsts[:, 0] + np.arange(width), used))
        self._work += _BATCH * len(self.solvers)
        self.tried.append(prices)
        steps = np.full(self._count, len(self.tried) - 1)
        usage = _matrix(entries, (self._count, len(prices)))
        return Planes(np.arange(self._count), costs, usage, steps)

    def _every_choice(self, hub: BatchSolver, group: int) -> Planes:
        """A hub's plane for each value of its total, which would otherwise take a step each."""
        batch, weights = hub.batch, hub.iterate.occupancy[0, :, None]  # no choice moves its states
        choices = np.arange(batch.shape[2])
        entries = [(choices, u.firsts[0] + u.offsets, weights * u.amounts[0]) for u in batch.uses]
        usage = _matrix(entries, (len(choices), len(self._units)))
        allowed = np.isfinite(batch.costs[0]).all(axis=0)
        costs = (weights * np.where(allowed, batch.costs[0], 0)).sum(axis=0)
        return Planes(0 * choices + group, costs, usage, 0 * choices).take(choices[allowed])

    def _master(
        self, centre: np.ndarray, radius: float, slack: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, bool]:
        """The best prices in the box, each group's lowest plane there, and the planes' shares.

        The last result says whether the box held the prices back.
        """
        from scipy.optimize import linprog

        planes, rows, unit = self._planes, len(centre), self._scale / self._units
        count = len(planes.costs)
        heights = sparse.csr_array((np.ones(count), planes.groups, np.arange(count + 1)))
        matrix = sparse.hstack([planes.usage / -self._units, heights], format="csr")
        room = (self._ranges - centre[:, None]) / unit[:, None]
        found = linprog(
            np.append(slack / self._units - self._tie_breaks, -np.ones(self._count)),
            matrix,
            (planes.costs + planes.usage @ centre) / self._scale,
            bounds=np.vstack([room.clip(-radius, radius), [[-np.inf, np.inf]] * self._count]),
        )
        if found.x is None:
            raise ConvergenceError(f"The search for prices failed: {found.message}")
        self._work += _STEP + _PIVOT * found.nit * sum(matrix.shape)
        pressures = abs(np.stack([found.lower.marginals, found.upper.marginals], axis=1)[:rows])
        boxed = (pressures * (abs(room) > radius) > 2 * self._tie_breaks[:, None] + 1e-9).any()
        prices = (centre + found.x[:rows] * unit).clip(*self._ranges.T)
        shares = np.maximum(-found.ineqlin.marginals, 0)
        return prices, found.x[rows:] * self._scale, shares, bool(boxed)


def _describe_rows(
    split: Split, batches: Sequence[Batch]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's unit of use, the (rows, 2) range of its price, and a weight that breaks ties.

    Where several prices for a total's classes seem equally good, the weight picks the highest.
    Otherwise the arms would move to one underpriced class after another, and each takes a step.
    Arms need not agree on the class if it matters to them only while they add to the total, so
    the price of that agreement stays at zero.
    """
    units, ranges, tie_breaks = (
        np.zeros(split.rows),
        np.zeros((split.rows, 2)),
        np.zeros(split.rows),
    )
    for batch in batches:
        for use in batch.uses:
            rows, coupling = use.firsts + use.offsets, use.coupling
            if not batch.arm.hub_of:
                np.maximum.at(units, rows, abs(use.amounts))
            if coupling.kind != "agreement" or (
                coupling.total not in batch.arm.hub_of and batch.depends_on_class(coupling)
            ):
                ranges[rows] = -np.inf if coupling.total else 0, np.inf
    for coupling in split.couplings:
        own = slice(coupling.rows.start, coupling.rows.stop)
        share = abs(coupling.level) / len(coupling.arms) if coupling.kind == "budget" else 0
        units[own] = share or units[own].max() or 1
        if coupling.total and split.classes[coupling.total][-1]:
            tie_breaks[own] = _NEGLIGIBLE
    return units, ranges, tie_breaks


def _matrix(
    entries: Sequence[tuple[np.ndarray, np.ndarray, np.ndarray]], shape: tuple[int, int]
) -> sparse.csr_array:
    """The sum of some entries, each given by rows, columns and values that broadcast."""
    flat = [np.reshape(np.broadcast_arrays(*each), (3, -1)) for each in entries]
    rows, columns, values = np.hstack([np.empty((3, 0)), *flat])
    matrix = sparse.csr_array((values, (rows.astype(np.int64), columns.astype(np.int64))), shape)
    matrix.eliminate_zeros()
    return matrix
