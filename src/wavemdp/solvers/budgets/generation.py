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
from wavemdp.core.support import progress
from wavemdp.core.support.errors import ConvergenceError, ModelError, choose, number
from wavemdp.solvers.budgets.candidates import Search, points_of
from wavemdp.solvers.budgets.master import SLACK, Mixture, best_mixture
from wavemdp.solvers.criteria.criterion import Criterion

Budgets = Mapping[str, float | tuple[float | None, float | None]]
_MOST_CANDIDATES = 1_000
_NEW = 1e-12  # of its size; a candidate that beats the known ones by less is one of them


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


class Generation:
    """The `candidates`, their best `mixture`, and a proved `floor` within `aim` under its cost.

    Each metric is in `units` of its bound and has the bound's sign, so all `limits` are upper
    ones of size 1 or 0. Costs are in the units of metrics.
    """

    def __init__(self, model: Model, criterion: Criterion, bounds: list[Bound], aim: float) -> None:
        self.bounds, self._aim, self._axes = bounds, aim, np.eye(len(bounds) + 1)
        self.units = np.array([abs(bound.limit) or 1.0 for bound in bounds])
        self.limits = np.array([bound.sign * bound.limit for bound in bounds]) / self.units
        pairs = zip(bounds, self.units.tolist(), strict=True)
        self.search = Search(model, criterion, [{b.metric: b.sign / unit} for b, unit in pairs])
        first, self.floor = self.search.corner(self._axes[0], aim / 4)
        self.candidates = [first]
        self.mixture = self._generate()

    def _generate(self) -> Mixture:
        for _ in range(_MOST_CANDIDATES):
            points = points_of(self.candidates)
            mixture = best_mixture(points, self.limits)
            wanted = self._aim * min(1.0, abs(mixture.value) or float(abs(points[:, 0]).max()) or 1)
            gap = mixture.value - self.floor
            if mixture.feasible and gap <= wanted:
                return mixture
            direction = np.append(float(mixture.feasible), mixture.prices)
            accuracy = max(wanted / 4, gap / 1e4) if mixture.feasible else mixture.value / 1000
            latest, floor = self.search.corner(direction, accuracy)
            floor -= float(mixture.prices @ self.limits)
            known = (points @ direction - _NEW * abs(points) @ direction).min()
            stuck = direction @ latest.point >= known
            if not mixture.feasible and (floor > SLACK or stuck):
                raise self._infeasible(mixture.shares @ points)
            if mixture.feasible:
                self.floor = max(self.floor, floor)
                done = len(points)  # each candidate cuts the gap to about a tenth
                progress.report("Meeting the bounds", done, done + math.log10(gap / wanted))
                if mixture.value - self.floor <= wanted:
                    return mixture
            if stuck and (accuracy <= wanted / 4 or mixture.value - self.floor > gap / 2):
                return mixture
            self.candidates += [latest] * (not stuck)
        raise ConvergenceError(f"The bounds were not settled by {_MOST_CANDIDATES:,} policies.")

    def _infeasible(self, closest: np.ndarray) -> ModelError:
        """The error that gives the best that each metric can reach by itself."""
        parts, alone = [], False
        for place, (bound, unit) in enumerate(zip(self.bounds, self.units, strict=True)):
            accuracy = SLACK * max(abs(closest[place + 1]), 1)
            best = self.search.corner(self._axes[place + 1], accuracy)[0].point[place + 1]
            best = best if abs(best) > SLACK else 0.0
            alone |= best > self.limits[place] + SLACK
            word = "least" if bound.sign > 0 else "most"
            parts.append(
                f"the {word} achievable {bound.metric} is {bound.sign * best * unit + 0.0:.7g}"
            )
        asked = " and ".join(map(str, self.bounds))
        why = ": " if alone or len(parts) == 1 else " together. Taken one at a time, "
        verb = "is" if len(parts) == 1 else "are"
        return ModelError(f"{asked} {verb} infeasible{why}{'; '.join(parts)}.")
