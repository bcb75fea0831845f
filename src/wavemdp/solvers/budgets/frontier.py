"""The whole trade-off between the cost and one metric."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from wavemdp.core.language.model import Model
from wavemdp.core.policies.policy import Policy
from wavemdp.core.support import progress
from wavemdp.core.support.errors import ModelError, choose, number, whole
from wavemdp.core.support.files import PathLike
from wavemdp.core.support.frames import write_table
from wavemdp.solvers.budgets.candidates import Candidate, Search, policy_of
from wavemdp.solvers.budgets.master import EXCESS_TOLERANCE
from wavemdp.solvers.certificate import DEFAULT_AIM, Certificate
from wavemdp.solvers.exact import checked_tol, chosen_criterion

_ROUNDING = 1e-14  # of the largest budget or cost on the curve


@dataclass(frozen=True, eq=False, repr=False)
class Frontier:
    """The best cost for each budget on a metric: straight lines between corners.

    Corner i is reached by the deterministic `policies[i]`, which uses `budgets[i]` at `costs[i]`.
    Both are in the units of a solution's metrics. The first corner is the least achievable
    budget, and the last is the optimum with no budget. No policy beats the lines by more than
    `error_bound`.

    >>> import wavemdp as wm
    >>> curve = wm.frontier(wm.models.multi_access(transmitters=1), "airtime")
    >>> curve.metric, float(curve.budgets[0]), len(curve.policies) == len(curve.costs)
    ('airtime', 0.0, True)
    """

    metric: str
    objective: str  # the names of the costs
    budgets: np.ndarray
    costs: np.ndarray
    policies: tuple[Policy, ...]
    error_bound: float

    def cost(self, budget: float) -> float:
        """The best cost within a budget."""
        slack = EXCESS_TOLERANCE * abs(self.budgets[0]) + _ROUNDING * abs(self.budgets).max()
        if number("budget", budget) < self.budgets[0] - slack:
            raise ModelError(
                f"{self.metric} <= {budget:.10g} is infeasible: the least achievable "
                f"{self.metric} is {self.budgets[0]:.7g}."
            )
        return float(np.interp(budget, self.budgets, self.costs))

    def summary(self) -> dict[str, object]:
        """The corners and their accuracy, as plain values."""
        pairs = zip(self.budgets.tolist(), self.costs.tolist(), strict=True)
        corners = [{"budget": budget, "cost": cost} for budget, cost in pairs]
        facts = {"metric": self.metric, "objective": self.objective}
        return facts | {"error_bound": self.error_bound, "corners": corners}

    def save(self, path: PathLike) -> None:
        """Write the corners as a .csv, .tsv or .parquet table."""
        import pandas as pd

        write_table(pd.DataFrame(self.summary()["corners"]), path)

    def __repr__(self) -> str:
        pairs = zip(self.budgets, self.costs, strict=True)
        rows = [f"{budget:<14.7g} {cost:.7g}" for budget, cost in pairs]
        title = f"Frontier, within {self.error_bound:.2g}"
        return "\n  ".join([title, f"{self.metric:<14} {self.objective}", *rows])


def frontier(
    model: Model,
    metric: str,
    *,
    discount: float | None = None,
    criterion: str = "discounted",
    horizon: int | None = None,
    points: int = 100,
    tol: float | None = None,
) -> Frontier:
    """The least cost for every upper bound on `metric`, as a curve.

    `discount`, `criterion` and `horizon` are those of `solve`, and the result is a `Frontier`.
    It adds corners where the curve is least certain, until it is within `tol` or has used
    `points` solves. `error_bound` says how close it came.

    >>> import wavemdp as wm
    >>> curve = frontier(wm.models.multi_access(transmitters=1), "airtime", criterion="average")
    >>> round(curve.cost(0.0), 6), round(curve.cost(0.9), 4)
    (0.5, 0.0412)
    """
    under, tol = (
        chosen_criterion(model, discount, criterion, horizon),
        checked_tol(tol) or DEFAULT_AIM,
    )
    model.network.check_supported("frontier", duration=True)
    choose("metric", metric, model.network.declared.measures)
    points, search = whole("points", points, 2, 100_000), Search(model, under, [{metric: 1.0}])
    lines: list[tuple[float, float]] = []  # (price, floor): cost >= floor - price * budget

    def corner(weight: float, price: float) -> Candidate:
        candidate, floor = search.corner(np.array([weight, price]), tol / 4)
        if weight:
            if not np.isfinite(floor):
                Certificate(np.inf, abs(candidate.point[0])).require(None)
            lines.append((price, floor))
        return candidate._replace(occupancy=[])

    corners = [corner(0.0, 1.0), corner(1.0, 0.0)]
    for solves in range(2, points + 1):
        corners = _hull(corners)
        gaps = [_gap(left, right, np.array(lines)) for left, right in pairwise(corners)]
        gaps = gaps or [corners[0].point[0] - lines[0][1]]
        fresh = [
            (gap, price)
            for gap, pair in zip(gaps, pairwise(corners), strict=False)
            if (price := _slope(*pair)) not in dict(lines)
        ]
        gap, price = max(fresh, default=(0.0, 0.0))
        if solves == points or gap <= tol * min(1.0, max(abs(c.point[0]) for c in corners)):
            break
        corners.append(corner(1.0, price))
        progress.report("Tracing the frontier", solves, points)
    costs, budgets = np.array([candidate.point for candidate in corners]).T
    return Frontier(
        metric,
        " + ".join(model.network.declared.costs) or "cost",
        budgets,
        model.network.sign * costs + 0.0,
        tuple(
            policy_of(model, candidate.choices, under.horizon is not None) for candidate in corners
        ),
        float(max(*gaps, 0.0)),
    )


def _slope(left: Candidate, right: Candidate) -> float:
    """The cost that each further unit of budget saves."""
    saved, spent = left.point - right.point
    return float(-saved / spent)


def _hull(candidates: list[Candidate]) -> list[Candidate]:
    """The candidates that no mixture of the others matches, by rising budget."""
    noise = 1e-11 * abs(np.array([candidate.point for candidate in candidates])).max(axis=0)
    hull: list[Candidate] = []
    for candidate in sorted(candidates, key=lambda candidate: candidate.point[1]):
        if hull and candidate.point[0] >= hull[-1].point[0] - noise[0]:
            continue
        while hull and (
            candidate.point[1] <= hull[-1].point[1] + noise[1]
            or (len(hull) > 1 and _slope(*hull[-2:]) <= _slope(hull[-1], candidate) * (1 + 1e-9))
        ):
            hull.pop()
        hull.append(candidate)
    return hull


def _gap(left: Candidate, right: Candidate, lines: np.ndarray) -> float:
    """How far the chord between two candidates can lie above the true curve."""
    slope, ends = _slope(left, right), [left.point[1], right.point[1]]
    prices, floors = lines.T
    # The lines that are highest at either end make a floor, whose lowest point is their crossing.
    a, b = (floors[:, None] - prices[:, None] * ends).argmax(axis=0)
    crossing = (
        ends[0] if prices[a] == prices[b] else (floors[a] - floors[b]) / (prices[a] - prices[b])
    )
    budgets = np.append(ends, np.clip(crossing, *ends))
    below = (floors[[a, b], None] - prices[[a, b], None] * budgets).max(axis=0)
    above = float((left.point[0] - slope * (budgets - ends[0]) - below).max())
    parallel = floors[prices == slope].max(initial=-np.inf)
    return min(above, float(left.point[0] + slope * ends[0] - parallel))
