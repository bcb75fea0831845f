"""The criterion of a discounted sum over all slots."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from wavemdp.core.language.model import Model
from wavemdp.core.lookahead import Lookahead
from wavemdp.core.operator import Operator
from wavemdp.core.policies.policy import Policy
from wavemdp.core.results import Solution
from wavemdp.core.support.errors import ConvergenceError
from wavemdp.core.support.storage import saved
from wavemdp.solvers import policy_iteration
from wavemdp.solvers.chains.occupancy import Visits, opening
from wavemdp.solvers.criteria.criterion import Criterion, Response, Weights


@saved("discounted")
@dataclass(frozen=True)
class Discounted(Criterion):
    discount: float
    horizon = None

    @property
    def slots(self) -> float:
        return 1 / (1 - self.discount)

    def solve(self, model: Model, tol: float) -> Solution:
        return self._solution(
            model, None, policy_iteration.optimise(self.operator(model), self.discount, tol)
        )

    def evaluate(self, model: Model, policy: Policy, tol: float) -> Solution:
        operator = self.operator(model)
        if operator.actions == 1:
            return self.solve(model, tol)
        rule = self.rule(policy)
        chain, means = operator.chain(rule), operator.mean(rule)
        return self._solution(
            model, policy, policy_iteration.follow(operator, chain, means, self.discount, tol)
        )

    def _solution(
        self, model: Model, policy: Policy | None, found: policy_iteration.Found
    ) -> Solution:
        lookahead = Lookahead(model, found.values, self.discount, -self.discount * found.shift)
        return self.read_off(lookahead, policy, found.bound)

    def respond(self, operator: Operator, weights: Weights, tol: float, warm: Any) -> Response:
        costs = operator.costs(weights)
        try:
            after, _, bound = policy_iteration.optimise(
                operator, self.discount, tol * self.slots / 2, costs, warm
            )
        except ConvergenceError:  # rounding forbids it; the loss tells the caller so
            if tol > 1e100:
                raise
            return self.respond(operator, weights, 100 * tol, warm)
        rule = operator.greedy(operator.ahead(after, self.discount), costs, tol / 100)
        return Response(rule, 2 * bound / self.slots + tol / 100, after)

    def visits(self, operator: Operator, rule: np.ndarray, quick: bool = False) -> list[Visits]:
        first, start = opening(operator, rule, self.discount)
        later = Visits(rule, policy_iteration.occupancy(operator.chain(rule), self.discount, start))
        return [each._replace(weights=each.weights / self.slots) for each in (*first, later)]
