"""The criterion of a total over a fixed number of slots, by backward induction."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from wavemdp.core.language.model import Model
from wavemdp.core.lookahead import Lookahead
from wavemdp.core.operator import Operator
from wavemdp.core.operator.minimisation import Costs
from wavemdp.core.policies.policy import Policy
from wavemdp.core.results import Solution
from wavemdp.core.support import memory, progress
from wavemdp.core.support.errors import ConvergenceError, ModelError
from wavemdp.core.support.storage import saved
from wavemdp.solvers.chains.occupancy import Visits
from wavemdp.solvers.criteria.criterion import Criterion, Response, Weights
from wavemdp.solvers.policy_iteration import ROUNDING

MOST_SLOTS = 1_000_000


@saved("horizon")
@dataclass(frozen=True)
class Horizon(Criterion):
    horizon: int
    discount: float
    criterion = "horizon"

    @property
    def slots(self) -> float:
        return float((self.discount ** np.arange(self.horizon)).sum())

    def solve(self, model: Model, tol: float) -> Solution:
        values, bound = self._optimise(self.operator(model), None)
        return self._checked(model, values, None, bound, tol)

    def evaluate(self, model: Model, policy: Policy, tol: float) -> Solution:
        operator, rules = self.operator(model), self.rule(policy)
        known: list[Any] = []

        def step(time: int, after: np.ndarray) -> np.ndarray:
            if policy.horizon or not known:
                known[:] = operator.mean(rules[time]), operator.chain(rules[time])
            return known[0] + self.discount * known[1].apply(after)

        values, bound = self._backward(operator, step)
        return self._checked(model, values, policy, bound, tol)

    def respond(self, operator: Operator, weights: Weights, tol: float, warm: Any) -> Response:
        costs = operator.costs(weights)
        values, bound = self._optimise(operator, costs)
        self._require(operator.states * 2)
        rules = [
            operator.greedy(operator.ahead(after, self.discount), costs, tol / 100)
            for after in values[1:]
        ]
        return Response(np.array(rules), 2 * bound / self.slots + tol / 100, None)

    def rule(self, policy: Policy) -> Sequence[np.ndarray]:
        if policy.horizon is None:
            return [super().rule(policy)] * self.horizon
        return list(np.asarray(policy.choices))

    def visits(self, operator: Operator, rule: Any, quick: bool = False) -> list[Visits]:
        self._require(operator.size * 8)
        visits: list[Visits] = []
        weights = operator.start / self.slots
        for time, now in enumerate(rule):
            if time < 2 or now is not visits[-1].rule:
                chain = operator.chain(now, first=not time)
            visits.append(Visits(now, weights, not time, time))
            weights = self.discount * chain.push(weights)
        return visits

    def stationary(self, model: Model, policy: Policy) -> np.ndarray:
        if policy.horizon is not None and model.network.actions.size > 1:
            raise ModelError("This policy changes with time, so it has no stationary distribution.")
        return super().stationary(model, policy)

    def _optimise(self, operator: Operator, costs: Costs | None) -> tuple[np.ndarray, float]:
        return self._backward(
            operator, lambda _, after: operator.backup(after, self.discount, costs)[0]
        )

    def _backward(
        self, operator: Operator, step: Callable[[int, np.ndarray], np.ndarray]
    ) -> tuple[np.ndarray, float]:
        """The values of the stored states at each time, the end included, and their error."""
        self._require(operator.size * 8)
        values = np.zeros((self.horizon + 1, operator.size))
        # What all states share is carried apart, so that rounding does not grow with it.
        now, shared, error, bound = values[-1], np.longdouble(0), 0.0, 0.0
        for time in reversed(range(self.horizon)):
            now = step(time, now)
            low, high = float(now.min()), float(now.max())
            middle = 0.0 if operator.can_stop else (low + high) / 2
            now -= middle
            shared = self.discount * shared + middle
            values[time] = now + float(shared)
            error = self.discount * error + 2 * ROUNDING * max(-low, high)
            error += float(np.finfo(np.longdouble).eps * abs(shared))
            bound = max(bound, error + ROUNDING * abs(float(shared)))
            progress.report("Solving", self.horizon - time, self.horizon)
        return values, bound if np.isfinite(now).all() else math.inf

    def _checked(
        self, model: Model, values: np.ndarray, policy: Policy | None, bound: float, tol: float
    ) -> Solution:
        if bound > tol:
            raise ConvergenceError(
                f"Rounding over {self.horizon:,} slots may reach {bound:.2g}, above tol={tol:g}. "
                "Raise tol, or scale the costs down."
            )
        return self.read_off(Lookahead(model, values, self.discount), policy, bound)

    def _require(self, per_slot: int) -> None:
        remedy = "Use a shorter one, or the average criterion."
        memory.require(per_slot * self.horizon, f"A horizon of {self.horizon:,} slots", remedy)
