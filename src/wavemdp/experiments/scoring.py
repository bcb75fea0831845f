"""The columns of a result table that say how good a policy or an estimate is."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, TypeAlias

import wavemdp as wm
from wavemdp.core.arguments import PolicyLike, resolve_discount
from wavemdp.core.language.model import Model
from wavemdp.core.overview import is_small
from wavemdp.core.results import Solution
from wavemdp.core.support.errors import ConvergenceError, ModelError
from wavemdp.experiments.contenders import Contender
from wavemdp.experiments.terms import Terms
from wavemdp.planning.exact import LONG, is_quick
from wavemdp.planning.result import Plan, relative_gap
from wavemdp.sampling.monte_carlo import Simulated
from wavemdp.solvers.budgets.generation import read_bounds
from wavemdp.summaries import Row

SubjectTo: TypeAlias = Mapping[str, float | tuple[float | None, float | None]]
# A simulated run is as long as it takes to draw `_QUANTITIES` values, so that all runs together
# take a few seconds. It has between `_FEWEST` and `_MOST` slots.
_QUANTITIES, _FEWEST, _MOST = 20_000_000, 2_000, 20_000


def constraints_for(contender: Contender, contenders: Sequence[Contender]) -> list[SubjectTo]:
    """A method's own `subject_to` or, if it has none, each different one in its table."""
    setters = [contender] if contender.options.get("subject_to") else contenders
    given = [each.options["subject_to"] for each in setters if each.options.get("subject_to")]
    return [each for place, each in enumerate(given) if each not in given[:place]]


@dataclass(frozen=True)
class Scorer:
    """Scores a policy or an estimate against the exact solution.

    With one set of `constraints`, that is the optimum which keeps them. With several, no gap is
    given. Where the model is too large to solve, policies are simulated and set against a bound.
    """

    model: Model
    terms: Terms
    constraints: Sequence[SubjectTo]
    with_metrics: bool

    def __call__(self, found: Any) -> Row:
        """The scores of what a method returned. The calls below refuse what is no policy."""
        if self.terms.estimating:
            return {"value_error": wm.estimation_error(found, self._truth)}
        if self._simulated:
            return self._simulate(found)
        criterion = self.terms.criterion
        row: Row = {} if self.constraints else asdict(wm.score(self.model, found, **criterion))
        if self.constraints or self.with_metrics:
            solution = wm.evaluate(self.model, found, **criterion)
            row |= achieved(solution) if self.with_metrics else {}
            if len(self.constraints) == 1:
                row |= {"cost_gap": self._gap(solution), "overrun": self._overrun(solution)}
        return row

    def planned(self, plan: Plan) -> Row:
        """The scores of a plan. On a large model its own figures save a simulation."""
        row = self._figures(plan) if self._simulated else self(plan.policy) | self._figures(plan)
        return row | self._against(plan.achieved, plan.bound)

    @cached_property
    def _simulated(self) -> bool:
        """Whether policies are scored by simulation.

        A sweep (`with_metrics`) scores each policy only once, so it evaluates larger models exactly
        than a comparison does.
        """
        network = self.model.network
        exact = is_small(self.model) or (self.with_metrics and is_quick(network, LONG))
        return bool(network.hidden or network.sees or not exact)

    def _simulate(self, policy: PolicyLike) -> Row:
        if "horizon" in self.terms.criterion:
            raise ModelError("This model is scored by simulation, which takes no horizon.")
        steps = min(max(_QUANTITIES // len(self.model.network.nodes), _FEWEST), _MOST)
        found = wm.monte_carlo(self.model, policy, steps=steps, discount=self._discount, seed=0)
        return self._figures(found) | self._against(found.achieved, self._bound)

    def _figures(self, found: Plan | Simulated) -> Row:
        """What was achieved. `margin` is half the width of its interval."""
        low, high = found.interval
        row: Row = {"gain" if found.discount is None else "start_value": found.achieved}
        row |= {"margin": (high - low) / 2}
        if self.with_metrics:
            row |= {f"mean_{name}": found.metrics[name] for name in found.shown}
        if len(self.constraints) == 1:
            row |= {"overrun": self._overrun(found)}
        return row

    def _against(self, figure: float, bound: float | None) -> Row:
        """`bound_gap` is negative only by noise, or for a policy that breaks a budget."""
        if bound is None:
            return {}
        worse = self.model.network.sign * (figure - bound)
        return {"bound": bound, "bound_gap": math.copysign(relative_gap(figure, bound), worse)}

    @cached_property
    def _discount(self) -> float | None:
        options = self.terms.criterion
        return None if "criterion" in options else resolve_discount(options, self.model)

    @cached_property
    def _bound(self) -> float | None:
        """The bound of the Lagrangian relaxation, or None if the model has none."""
        from wavemdp.planning.coupled import relax

        try:
            budgets = read_bounds(self.model, self.constraints[0] if self.constraints else {})
            return relax(self.model, self._discount, budgets).bound
        except (ModelError, ConvergenceError):
            return None

    @cached_property
    def _truth(self) -> Solution:
        return wm.evaluate(self.model, self.terms.policy, **self.terms.criterion)

    @cached_property
    def _optimum(self) -> Solution | None:
        try:
            return wm.solve(self.model, subject_to=self.constraints[0], **self.terms.criterion)
        except ModelError:  # no policy keeps the bounds, which the overrun shows
            return None

    def _gap(self, solution: Solution) -> float | None:
        """(cost - least) / |least|, which is negative only for a policy that breaks a bound."""
        if (best := self._optimum) is None:
            return None
        least, error = best.achieved, best.error_bound
        extra = self.model.network.sign * (solution.achieved - least)
        if abs(extra) <= error + solution.error_bound:
            return 0.0
        return extra / abs(least) if abs(least) > error else math.copysign(math.inf, extra)

    def _overrun(self, solution: Solution | Plan | Simulated) -> float:
        """The most by which a metric passes its bound, as a share of a bound that is not zero."""
        shares = (
            bound.sign * (solution.metrics[bound.metric] - bound.limit) / (abs(bound.limit) or 1)
            for bound in read_bounds(self.model, self.constraints[0])
        )
        return max([0.0, *shares])


def has_exact_scores(model: Model) -> bool:
    """Whether a model is quick to solve, and all of its actions see the whole state."""
    return is_small(model) and not (model.network.hidden or model.network.sees)


def achieved(solution: Solution) -> Row:
    """What an evaluated policy achieves from the start."""
    row: Row = {"gain" if solution.criterion == "average" else "start_value": solution.achieved}
    if is_small(solution.model):
        row |= {f"mean_{name}": value for name, value in solution.metrics.items()}
    return row
