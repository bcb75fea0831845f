"""Budgets on a fitted model, tightened so that the true network keeps them too."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

import numpy as np

from wavemdp.core.arguments import CriterionOptions
from wavemdp.core.language.builder import Builder
from wavemdp.core.language.model import Model
from wavemdp.core.log import Log
from wavemdp.core.policies.policy import Policy
from wavemdp.core.results import Solution
from wavemdp.core.support.errors import DataError, ModelError
from wavemdp.fitting.dataset import Dataset
from wavemdp.learning.model_based.errors import resampled, shortfall
from wavemdp.solvers.budgets.generation import Bound, read_bounds
from wavemdp.solvers.exact import evaluate, solve

_MARGIN = 2.0  # standard errors: chance alone then breaks a budget about once in 40
_ROUNDING = 1e-9  # of a bound; a smaller margin is none


def metric_bounds(subject_to: object, metrics: Collection[str]) -> list[Bound]:
    """Check `subject_to` against the names of the metrics that the samples carry."""
    named = Model()
    named.chain("state", [[1.0]])
    for name in metrics:
        Builder(named).metric(name, [])
    return read_bounds(named, subject_to)


class Margins:
    """Solves fitted models within bounds, less a margin for the fit's error in each metric.

    `refit` gives the fitted model under weights on the rows of the `log`.
    """

    def __init__(
        self,
        bounds: list[Bound],
        options: CriterionOptions,
        refit: Callable[[np.ndarray], Model],
        log: Log,
        rng: np.random.Generator,
    ) -> None:
        self._bounds, self._options = bounds, options
        self._refit, self._log, self._rng = refit, log, rng
        self.sizes = dict.fromkeys((bound.metric for bound in bounds), 0.0)

    def solve(self, model: Model) -> Solution:
        """Solve once to see which policy's errors matter, and again with the margins."""
        first = _within(model, self._bounds, self.sizes, self._options)
        samples = len(self._log)

        def metrics(weights: np.ndarray) -> list[float]:
            found = evaluate(self._refit(weights), first.policy, **self._options).metrics
            return [found[name] for name in self.sizes]

        errors = dict(zip(self.sizes, resampled(metrics, samples, self._rng).tolist(), strict=True))
        self.sizes = {name: self._margin(first, name, error) for name, error in errors.items()}
        if all(
            sign * (limit - first.metrics[name]) >= self.sizes[name] - _ROUNDING * abs(limit)
            for name, sign, limit in self._bounds
        ):
            return first
        try:
            return _within(model, self._bounds, self.sizes, self._options)
        except ModelError as error:
            raise DataError(
                f"{samples:,} samples do not show a policy that surely keeps the budget. Give more "
                f"samples or a looser budget. With {self.note}: {error}"
            ) from None

    def _margin(self, solution: Solution, metric: str, error: float) -> float:
        """The margin for a metric whose refits have this standard `error`.

        Every refit has the same terms, so `error` misses a metric whose terms are wrong. The solver
        then favours the pairs at which the fit is too low. So the metric's samples at the policy's
        pairs are compared with the fit, which gives an excess and its standard error, the noise.
        Under a normal prior of width `error`, the true excess has the posterior mean

            excess * error^2 / (error^2 + noise^2),

        and that is added to the margin.
        """
        if solution.model.network.duration:  # its occupancy measure is of time, and not of slots
            return _MARGIN * error
        log, states = self._log, solution.policy.states
        rows = Dataset.of(replace(log, space=states, costs=log.metrics[metric], metrics={}))
        excess, noise = shortfall(rows, solution, metric)
        worst = max(sign * excess for name, sign, _ in self._bounds if name == metric)
        return _MARGIN * error + max(worst, 0) * error**2 / (error**2 + noise**2 or 1)

    @property
    def note(self) -> str:
        margins = ", ".join(f"{size:.3g} on {name}" for name, size in self.sizes.items())
        return f"a margin for the fit's error of {margins}"


def draft(model: Model, bounds: list[Bound], options: CriterionOptions) -> Policy | None:
    """The best policy within the bounds and with no margin, if an early fit has one."""
    try:
        return _within(model, bounds, defaultdict(float), options).policy
    except ModelError:
        return None


def _within(
    model: Model, bounds: list[Bound], margins: Mapping[str, float], options: CriterionOptions
) -> Solution:
    ranges = {bound.metric: [-np.inf, np.inf] for bound in bounds}
    for name, sign, limit in bounds:
        ranges[name][sign > 0] = limit - sign * margins[name]
    subject_to = {name: (low, high) for name, (low, high) in ranges.items()}
    return solve(model, subject_to=subject_to, **options)
