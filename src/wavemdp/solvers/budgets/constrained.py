"""The least cost within bounds on metrics, by column generation (Dantzig and Wolfe 1960).

Prices on the bounds make a plain problem, whose solution is one more corner of what policies
achieve. The best mixture of the corners so far sets the next prices.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from wavemdp.core.language.model import Model
from wavemdp.core.results import Solution
from wavemdp.core.support import progress
from wavemdp.core.support.errors import ConvergenceError, ModelError, choose, number
from wavemdp.solvers.budgets import mixing
from wavemdp.solvers.budgets.candidates import Column, Search, policy_of
from wavemdp.solvers.budgets.master import SLACK, Mixture, best_mixture
from wavemdp.solvers.chains.longrun import fits
from wavemdp.solvers.criteria.criterion import Criterion

_MOST_COLUMNS = 1_000
_TIME_SHARING = (
    "The optimum shares its time between regimes that rarely or never meet, so a run of ordinary "
    "length sees only one. To meet the bounds over about n slots, solve with discount 1 - 1/n."
)


class Bound(NamedTuple):
    """`sign` times the metric may not exceed `sign` times the limit."""

    metric: str
    sign: float
    limit: float

    def __str__(self) -> str:
        return f"{self.metric} {'<=' if self.sign > 0 else '>='} {self.limit:.10g}"


def read_bounds(model: Model, subject_to: Any) -> list[Bound]:
    """Check what the user gave: an upper bound, or a (lower, upper) pair, for each metric."""
    if not isinstance(subject_to, Mapping):
        raise ModelError(
            f'subject_to maps metrics to bounds, like {{"airtime": 0.35}}, not {subject_to!r:.80}.'
        )
    bounds = []
    for name, given in subject_to.items():
        choose("metric", name, model.network.declared.measures)
        is_pair = isinstance(given, tuple | list) and len(given) == 2
        for sign, limit in zip((-1.0, 1.0), given if is_pair else (-math.inf, given), strict=True):
            if not (is_pair and limit is None) and not (
                isinstance(limit, float) and limit == sign * math.inf
            ):
                bounds.append(Bound(name, sign, number(f"The bound on {name}", limit)))
    return bounds


def solve_within(model: Model, goal: Criterion, bounds: list[Bound], tol: float) -> Solution:
    """The best policy that keeps the bounds, from the model's start."""
    problem = _Problem(model, goal, bounds, tol)
    apart = problem.overlap < 1e-4
    for rule in problem.candidates():
        policy = policy_of(model, rule, goal.horizon is not None)
        visits, evaluate = goal.trial(model, policy, tol / 2, quick=not apart)
        if (miss := problem.miss(problem.search.point(visits))) <= tol / 2:
            result = evaluate()
            prices = dict.fromkeys((bound.metric for bound in bounds), 0.0)
            for bound, price in zip(bounds, problem.mixture.prices / problem.units, strict=True):
                prices[bound.metric] += float(price)
            return replace(
                result,
                gain=result.start_gain,
                error_bound=result.error_bound + float(miss),
                details={"prices": prices},
                notes=result.notes + (_TIME_SHARING,) * apart,
            )
    if goal.criterion not in ("average", "total") or problem.miss(problem.mixed) > tol / 2:
        raise ConvergenceError(
            f"Rounding kept the bounds from being settled within tol={tol:g}. Raise tol, or scale "
            "the costs down."
        )
    raise ModelError(
        f"The best cost within these bounds, {problem.cost:.7g}, "
        "needs a choice at the start between policies that part for good, or all but. No single "
        "stationary policy was found that comes within tol of it. A discount below 1 or a "
        "horizon always has one; wavemdp.frontier gives the policies to choose between."
    )


class _Problem:
    """The best mixture of deterministic policies. Each metric is in `units` of its bound."""

    def __init__(self, model: Model, goal: Criterion, bounds: list[Bound], tol: float) -> None:
        self.bounds, self.goal, self.tol = bounds, goal, tol / goal.slots
        self.units = np.array([abs(bound.limit) or 1.0 for bound in bounds])
        self.limits = np.array([bound.sign * bound.limit for bound in bounds]) / self.units
        pairs = zip(bounds, self.units.tolist(), strict=True)
        self.search = Search(model, goal, [{b.metric: b.sign / unit} for b, unit in pairs])
        self.axes = np.eye(len(bounds) + 1)
        self.latest, self.floor = self.search.corner(self.axes[0], self.tol / 16)
        self.columns = [self.latest]
        self.mixture = self._generate()
        (places,) = (self.mixture.shares > 1e-12).nonzero()
        self.used, self.shares = [self.columns[i] for i in places], self.mixture.shares[places]
        self.overlap = mixing.overlap(self.used) if goal.criterion == "average" else 1.0
        self.cost = model.network.sign * self.mixture.value
        self.mixed = self.shares @ np.array([column.point for column in self.used])

    def _generate(self) -> Mixture:
        for _ in range(_MOST_COLUMNS):
            points = np.array([column.point for column in self.columns])
            mixture = best_mixture(points, self.limits)
            wanted = self.tol / 4 * min(1.0, float(abs(points[:, 0]).max()) or 1.0)
            gap = mixture.value - self.floor
            if mixture.feasible and gap <= wanted:
                return mixture
            direction = np.append(float(mixture.feasible), mixture.prices)
            accuracy = max(wanted / 4, gap / 1e4) if mixture.feasible else mixture.value / 1000
            self.latest, floor = self.search.corner(direction, accuracy)
            floor -= float(mixture.prices @ self.limits)
            known = points @ direction
            stuck = direction @ self.latest.point >= (known - 1e-12 * abs(points) @ direction).min()
            if not mixture.feasible and (floor > SLACK or stuck):
                raise self._infeasible(mixture.shares @ points)
            if mixture.feasible:
                self.floor = max(self.floor, floor)
                done = len(points)  # each column cuts the gap to about a tenth
                progress.report("Meeting the bounds", done, done + math.log10(gap / wanted))
            if stuck and (accuracy <= wanted / 4 or mixture.value - self.floor > gap / 2):
                return mixture
            self.columns += [self.latest] * (not stuck)
        raise ConvergenceError(f"The bounds were not settled by {_MOST_COLUMNS:,} policies.")

    def _infeasible(self, closest: np.ndarray) -> ModelError:
        """The error that gives the best that each metric can reach by itself."""
        parts, alone = [], False
        for place, (bound, unit) in enumerate(zip(self.bounds, self.units, strict=True)):
            accuracy = 1e-9 * max(abs(closest[place + 1]), 1)
            best = self.search.corner(self.axes[place + 1], accuracy)[0].point[place + 1]
            best = best if abs(best) * unit > 1e-14 else 0.0
            alone |= best > self.limits[place] + SLACK
            word = "least" if bound.sign > 0 else "most"
            parts.append(
                f"the {word} achievable {bound.metric} is {bound.sign * best * unit + 0.0:.7g}"
            )
        asked = " and ".join(map(str, self.bounds))
        why = ": " if alone or len(parts) == 1 else " together. Taken one at a time, "
        verb = "is" if len(parts) == 1 else "are"
        return ModelError(f"{asked} {verb} infeasible{why}{'; '.join(parts)}.")

    def miss(self, point: np.ndarray) -> float:
        """How far a cost may be from the optimum; inf if its metrics break a bound."""
        over = np.maximum(point[1:] - self.limits, 0)
        if (over * self.units > 1e-13 + 1e-7 * self.units).any():
            return math.inf
        return self.goal.slots * (max(point[0] - self.floor, 0) + float(self.mixture.prices @ over))

    def candidates(self) -> Iterator[np.ndarray]:
        """Rules that may do what the mixture does.

        The first does, except in the long run: there, rules can have closed classes of their
        own, and the start must reach each one with the right chance.
        """
        operator, columns, shares = self.search.operator, self.used, self.shares
        visits = mixing.weighted(columns, shares)
        if self.goal.horizon is not None:
            slots = groupby(sorted(visits, key=lambda each: each.time), lambda each: each.time)
            rules = [mixing.blend(operator, list(v), self.latest.rule[t]) for t, v in slots]
            yield np.array(rules)
            return
        if self.overlap:
            yield mixing.blend(operator, visits, self.latest.rule)
        if self.goal.criterion != "average":
            return
        if len(columns) == 1:
            yield columns[0].rule
        if len(columns) > 1 and not fits(operator.chain(columns[0].rule)):
            raise ConvergenceError(
                f"The best cost within these bounds is {self.cost:.7g}. {_TIME_SHARING} This model "
                "is too large to check a policy that switches between them; wavemdp.frontier "
                "gives one for each."
            )
        yield self._joined(columns)
        way_in = mixing.blend(
            operator, mixing.approaches(operator, columns, shares), self.latest.rule
        )
        yield mixing.blend(operator, visits, way_in)

    def _joined(self, columns: list[Column]) -> np.ndarray:
        """The mixture, with as much of a tour between its classes as the tolerance allows."""
        tour = self.search.column(mixing.tour(self.search.operator, columns))
        points = np.array([column.point for column in columns])
        extra = tour.point[0] + self.mixture.prices @ (tour.point[1:] - self.limits)
        allowed = min(self.tol / 5, 1e-4 * abs(points[:, 0]).max() or math.inf)
        share = allowed / max(extra - self.mixture.value, 1000 * allowed)
        rest = best_mixture(points, (self.limits - share * tour.point[1:]) / (1 - share))
        visits = mixing.weighted([*columns, tour], [*(1 - share) * rest.shares, share])
        return mixing.blend(self.search.operator, visits, tour.rule)
