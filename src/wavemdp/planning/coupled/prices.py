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
from wavemdp.planning.coupled.arms import Split
from wavemdp.planning.coupled.iteration import Solver

_GROUPS = (
    16  # of the kinds that share their rows, and one more for each row; more need fewer solves
)
_SERIOUS, _GOOD = 0.1, 0.5  # shares of the predicted rise that move the box, and that widen it
_MOST_STEPS = 500
# Work is counted in about nanoseconds: of a step, of a batch in a step, and of a pivot for each row
# and column of the programme.
_STEP, _BATCH, _PIVOT = 3e6, 3e5, 15


class Optimum(NamedTuple):
    """The best `prices` found. The mixture gives `shares[i]` of group `groups[i]` its best
    policy at the prices `found_at[i]`.
    """

    prices: np.ndarray
    value: float
    converged: bool
    groups: np.ndarray
    shares: np.ndarray
    found_at: list[np.ndarray]
    usage: sparse.csr_array  # (groups, rows), of that mixture


class Search:
    """Keeps every plane, so that a search with other levels begins where the last one ended.

    `groups` gives each solver's kinds their groups. No policy costs more than `ceiling`.
    """

    def __init__(self, split: Split, solvers: Sequence[Solver]) -> None:
        self.solvers, self._rows = solvers, split.rows
        self.groups, self._count = list[np.ndarray](), 0
        self._units, self.ceiling = np.zeros(split.rows), 0.0
        for batch in (solver.batch for solver in solvers):
            rows = [use.firsts.reshape(-1) for use in batch.uses]
            turn = np.arange(len(batch.kinds)) % (
                _GROUPS + sum(len(u.coupling.rows) for u in batch.uses)
            )
            numbers = np.unique(np.stack([turn, *rows]), axis=1, return_inverse=True)[1].reshape(-1)
            self.groups.append(self._count + numbers)
            self._count += int(numbers.max()) + 1
            for use in batch.uses:
                np.maximum.at(self._units, use.firsts + use.offsets, abs(use.amounts))
            most = np.where(np.isfinite(batch.costs), batch.costs, -np.inf).max(axis=(1, 2))
            self.ceiling += float(batch.counts @ most)
        self._lowest = np.zeros(split.rows)
        for coupling in split.couplings:
            rows_of = slice(coupling.rows.start, coupling.rows.stop)
            self._lowest[rows_of] = -np.inf if coupling.total else 0
            own = abs(coupling.level) / len(coupling.arms) if coupling.kind == "budget" else 0
            typical = (
                np.median(self._units[rows_of]) if coupling.total else self._units[rows_of].max()
            )
            self._units[rows_of] = own or typical or 1
        self._arms, self._work = len(split.arms), 0.0
        self._costs, self._usage = np.empty(0), sparse.csr_array((0, split.rows))
        self._owners, self._found_at = np.empty(0, np.int64), list[np.ndarray]()
        self.centre = np.zeros(split.rows)
        costs, usage = self._planes(self.centre)
        self._keep(self.centre, costs, usage, np.arange(self._count))
        # Costs are measured in those of one arm, and prices in such costs for each unit of a row.
        self._scale = float(abs(costs).sum()) / self._arms or abs(self.ceiling) / self._arms or 1.0

    @property
    def work(self) -> float:
        """About the nanoseconds that all searches have taken."""
        return self._work + sum(solver.work for solver in self.solvers)

    def allowance(self, work: float) -> Callable[[], bool]:
        """A `stop` for `maximise`, which is true after this much more work."""
        end = self.work + work
        return lambda: self.work > end

    def maximise(self, slack: np.ndarray, tol: float, stop: Callable[[], bool]) -> Optimum:
        """Search until the value is within the share `tol` of the highest, or until `stop()`.

        `slack` is added to the level of each row. A value above `ceiling` ends the search too:
        the couplings cannot then be met.
        """
        lowest = np.full(self._count, np.inf)
        np.minimum.at(lowest, self._owners, self._costs + self._usage @ self.centre)
        value, radius = float(lowest.sum() - slack @ self.centre), 1.0
        for step in range(_MOST_STEPS):
            prices, heights, shares, boxed = self._master(slack, radius)
            rise = float(heights.sum() - slack @ prices) - value
            wanted = tol * max(abs(value), 1e-3 * self._scale)
            converged = rise <= wanted and (not boxed or rise <= wanted * 1e-3)
            if converged or self.infeasible(value) or stop():
                break
            costs, usage = self._planes(prices)
            found = costs + usage @ prices
            self._keep(
                prices, costs, usage, (found < heights - wanted / self._count / 4).nonzero()[0]
            )
            gained = float(found.sum() - slack @ prices) - value
            if gained >= _SERIOUS * rise:
                self.centre, value = prices, value + gained
                radius *= 4 if boxed and gained >= _GOOD * rise else 1
            elif gained < -rise:
                radius /= 2
            progress.report("Pricing", step, step + 1 + max(np.log2(abs(rise) / wanted + 1), 0))
        used = shares.nonzero()[0]
        mixing = sparse.csr_array(
            (shares[used], (self._owners[used], used)), (self._count, len(self._costs))
        )
        found_at = [self._found_at[plane] for plane in used]
        given = self._owners[used], shares[used], found_at, mixing @ self._usage
        return Optimum(self.centre, value, converged, *given)

    def infeasible(self, value: float) -> bool:
        """Whether a bound is above what any policy costs."""
        return value > self.ceiling + 1e-6 * (abs(self.ceiling) + self._scale)

    def _planes(self, prices: np.ndarray) -> tuple[np.ndarray, sparse.csr_array]:
        """The cost and the (groups, rows) usage of each group's best policies at some prices."""
        costs, none = np.zeros(self._count), np.empty(0, np.int64)
        entries: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = [(np.empty(0), none, none)]
        for solver, groups in zip(self.solvers, self.groups, strict=True):
            solver.solve(prices)
            batch, choices = solver.batch, solver.iterate.choices
            weights = solver.iterate.occupancy * batch.counts[:, None]
            kinds, states = np.arange(len(choices))[:, None], np.arange(choices.shape[1])
            spent = (weights * batch.costs[kinds, states, choices]).sum(axis=1)
            costs += np.bincount(groups, spent, self._count)
            for use in batch.uses:
                width, amounts = (
                    len(use.coupling.rows),
                    weights * use.amounts[kinds, states, choices],
                )
                places = kinds * width + use.offsets[states, choices]
                used = np.bincount(places.reshape(-1), amounts.reshape(-1), len(groups) * width)
                rows = use.firsts[:, 0] + np.arange(width)
                entries.append((used, groups.repeat(width), rows.reshape(-1)))
        self._work += _BATCH * len(self.solvers)
        used, owners, rows = (np.concatenate(each) for each in zip(*entries, strict=True))
        usage = sparse.csr_array((used, (owners, rows)), shape=(self._count, self._rows))
        usage.eliminate_zeros()
        return costs, usage

    def _keep(
        self, prices: np.ndarray, costs: np.ndarray, usage: sparse.csr_array, groups: np.ndarray
    ) -> None:
        self._costs = np.append(self._costs, costs[groups])
        self._usage = sparse.vstack([self._usage, usage[groups]], format="csr")
        self._owners = np.append(self._owners, groups)
        self._found_at += [prices] * len(groups)

    def _master(
        self, slack: np.ndarray, radius: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, bool]:
        """The best prices in the box, each group's lowest plane there, the planes' multipliers,
        and whether the box held the prices back.
        """
        from scipy.optimize import linprog

        planes, rows, unit = len(self._costs), self._rows, self._scale / self._units
        heights = sparse.csr_array((np.ones(planes), self._owners, np.arange(planes + 1)))
        matrix = sparse.hstack([self._usage / -self._units, heights], format="csr")
        floor = (self._lowest - self.centre) / unit
        box = np.stack([np.maximum(floor, -radius), np.full(rows, radius)], axis=1)
        found = linprog(
            np.append(slack / self._units, -np.ones(self._count)),
            matrix,
            (self._costs + self._usage @ self.centre) / self._scale,
            bounds=np.vstack([box, np.tile([-np.inf, np.inf], (self._count, 1))]),
        )
        self._work += _STEP + _PIVOT * found.nit * sum(matrix.shape)
        pressure = abs(found.upper.marginals[:rows]) + found.lower.marginals[:rows] * (
            floor < -radius
        )
        prices = np.maximum(self.centre + found.x[:rows] * unit, self._lowest)
        shares = np.maximum(-found.ineqlin.marginals, 0)
        return prices, found.x[rows:] * self._scale, shares, bool(pressure.sum() > 1e-9)
