"""The best mixture of deterministic policies, by column generation (Dantzig and Wolfe 1960).

Prices on the bounds make a plain problem, whose solution is one more candidate. The best mixture
of the candidates so far sets the next prices. For any prices p >= 0, the least value of
cost + p (metrics - limits) is a floor under the constrained optimum.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from wavemdp.core.language.model import Model
from wavemdp.core.operator import Operator
from wavemdp.core.support import progress
from wavemdp.core.support.errors import ConvergenceError, ModelError, choose, number
from wavemdp.solvers.budgets.candidates import Search, points_of
from wavemdp.solvers.budgets.master import EXCESS_TOLERANCE, Mixture, best_mixture
from wavemdp.solvers.criteria.criterion import Criterion, Weights

Budgets = Mapping[str, float | tuple[float | None, float | None]]
_MOST_CANDIDATES = 1_000
_ROUGHLY = 1e-3  # of what is left to gain; early subproblems need no more accuracy
_ROUNDING = 1e-12  # of its size; a candidate that beats the known ones by less is one of them


class Bound(NamedTuple):
    """`sign` times the metric may not exceed `sign` times the limit."""

    metric: str
    sign: float
    limit: float

    def __str__(self) -> str:
        return f"{self.metric} {'<=' if self.sign > 0 else '>='} {self.limit:.10g}"


def read_bounds(model: Model, subject_to: object) -> list[Bound]:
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


def slot_size(operator: Operator, weights: Weights) -> float:
    """About the most that a weighted sum can be in one slot: the unit in which zero is judged."""
    terms = operator.terms(weights)
    sizes = [math.prod(float(abs(factor.data).max()) for factor in term) for term in terms]
    return sum(filter(math.isfinite, sizes)) or 1.0  # infinite terms ban actions


class Generation:
    """The `candidates`, their best `mixture`, and a proved `floor` within `aim` under its cost.

    Each metric is in `units` of its bound and has the bound's sign, so all `limits` are upper
    ones of size 1 or 0. Costs are in the units of metrics.
    """

    def __init__(self, model: Model, criterion: Criterion, bounds: list[Bound], aim: float) -> None:
        self.bounds, self._aim, self._axes = bounds, aim, np.eye(len(bounds) + 1)
        operator = criterion.operator(model)
        self.units = np.array([abs(b.limit) or slot_size(operator, {b.metric: 1}) for b in bounds])
        self.limits = np.array([bound.sign * bound.limit for bound in bounds]) / self.units
        pairs = zip(bounds, self.units.tolist(), strict=True)
        self.search = Search(model, criterion, [{b.metric: b.sign / unit} for b, unit in pairs])
        first, self.floor = self.search.corner(self._axes[0], aim / 4)
        self.candidates = [first]
        self.mixture = self._lower_the_cost(self._meet_the_bounds())

    def _meet_the_bounds(self) -> Mixture:
        """Add candidates with the least priced excess over the bounds, until a mixture has none."""
        while not (mixture := self._best()).feasible:
            floor, is_new = self._add(np.append(0.0, mixture.prices), _ROUGHLY * mixture.value)
            if floor > EXCESS_TOLERANCE or (floor > 0 and not is_new):
                raise self._infeasible(
                    mixture.shares @ points_of(self.candidates)[: len(mixture.shares)]
                )
            if not is_new:
                raise ConvergenceError("Rounding hides whether these bounds can be met.")
        return mixture

    def _lower_the_cost(self, mixture: Mixture) -> Mixture:
        """Add candidates with the least priced cost, until the floor is near the mixture's."""
        while True:
            size = abs(mixture.value) or float(abs(points_of(self.candidates)[:, 0]).max()) or 1
            wanted, gap = self._aim * min(1.0, size), mixture.value - self.floor
            if gap <= wanted:
                return mixture
            done = len(self.candidates)  # each one cuts the gap to about a tenth
            progress.report("Meeting the bounds", done, done + math.log10(gap / wanted))
            accuracy = max(wanted / 4, gap * _ROUGHLY / 10)
            floor, is_new = self._add(np.append(1.0, mixture.prices), accuracy)
            self.floor = max(self.floor, floor)
            left = mixture.value - self.floor
            if left <= wanted or (not is_new and (accuracy <= wanted / 4 or left > gap / 2)):
                del self.candidates[len(mixture.shares) :]
                return mixture
            mixture = self._best()

    def _best(self) -> Mixture:
        if len(self.candidates) > _MOST_CANDIDATES:
            raise ConvergenceError(f"The bounds were not settled by {_MOST_CANDIDATES:,} policies.")
        return best_mixture(points_of(self.candidates), self.limits)

    def _add(self, direction: np.ndarray, accuracy: float) -> tuple[float, bool]:
        """Solve one Lagrangian subproblem: its floor, and whether it gave a new candidate."""
        points = points_of(self.candidates)
        latest, floor = self.search.corner(direction, accuracy)
        known = (points @ direction - _ROUNDING * abs(points) @ direction).min()
        if is_new := bool(direction @ latest.point < known):
            self.candidates.append(latest)
        return floor - float(direction[1:] @ self.limits), is_new

    def _infeasible(self, closest: np.ndarray) -> ModelError:
        """The error that gives the best that each metric can reach by itself."""
        parts, alone = [], False
        for place, (bound, unit) in enumerate(zip(self.bounds, self.units, strict=True)):
            accuracy = EXCESS_TOLERANCE * max(abs(closest[place + 1]), 1)
            best = self.search.corner(self._axes[place + 1], accuracy)[0].point[place + 1]
            best = best if abs(best) > EXCESS_TOLERANCE else 0.0
            alone |= best > self.limits[place] + EXCESS_TOLERANCE
            word = "least" if bound.sign > 0 else "most"
            parts.append(
                f"the {word} achievable {bound.metric} is {bound.sign * best * unit + 0.0:.7g}"
            )
        asked = " and ".join(map(str, self.bounds))
        why = ": " if alone or len(parts) == 1 else " together. Taken one at a time, "
        verb = "is" if len(parts) == 1 else "are"
        return ModelError(f"{asked} {verb} infeasible{why}{'; '.join(parts)}.")
