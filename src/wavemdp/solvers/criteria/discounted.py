"""The criterion of a discounted sum over all slots."""

from dataclasses import dataclass

import numpy as np

from wavemdp.core.language.model import Model
from wavemdp.core.lookahead import Lookahead, tie_width
from wavemdp.core.operator import Operator
from wavemdp.core.operator.costs import Costs
from wavemdp.core.policies.policy import Policy
from wavemdp.core.results import Solution
from wavemdp.core.support.storage import saved
from wavemdp.solvers import certificate, policy_iteration
from wavemdp.solvers.certificate import DEFAULT_AIM, ROUNDING, largest
from wavemdp.solvers.chains.anchored import Anchored
from wavemdp.solvers.chains.occupancy import Occupancy, discounted_visits, measure, opening
from wavemdp.solvers.criteria.criterion import Criterion, Subproblem, Weights
from wavemdp.solvers.linear.direct import thin_chain
from wavemdp.solvers.policy_iteration import inexact
from wavemdp.solvers.policy_iteration.iterate import Iterate


@saved("discounted")
@dataclass(frozen=True)
class Discounted(Criterion):
    discount: float
    name = "discounted"
    horizon = None

    @property
    def slots(self) -> float:
        return 1 / (1 - self.discount)

    def solve(self, model: Model, tol: float | None) -> Solution:
        operator = self.operator(model)
        found = policy_iteration.optimise(operator, self.discount, tol or DEFAULT_AIM)
        proof = certificate.discounted(self._backup(operator, None), *found[:2], self.discount)
        return self._solution(model, None, found, proof.require(tol))

    def evaluate(self, model: Model, policy: Policy, tol: float | None) -> Solution:
        operator, discount = self.operator(model), self.discount
        if operator.actions == 1:
            return self.solve(model, tol)
        choices = self.choices(policy)
        chain, means = operator.chain(choices), operator.mean(choices)
        if thin := thin_chain(operator, choices, discount):
            anchors = np.arange(not operator.can_stop)
            found = Iterate(*Anchored(thin, 1 - discount, anchors).relative_values(means))
        else:
            found = inexact.evaluate(operator, chain, means, discount, tol or DEFAULT_AIM)
        proof = certificate.discounted(
            lambda values: means + discount * chain.apply(values), *found[:2], discount
        )
        return self._solution(model, policy, found, proof.require(tol))

    def minimise(
        self, operator: Operator, weights: Weights, tol: float, start: Iterate | None
    ) -> Subproblem:
        costs = operator.costs(weights)
        found = policy_iteration.optimise(
            operator, self.discount, tol * self.slots / 2, costs, start
        )
        backup, values, rate = self._backup(operator, costs), found.values, found.rate
        gap = certificate.residual(backup, values, rate)
        if found.anchored and gap > tol:
            values, gap = certificate.one_sided(backup, values, rate, -1, found.anchored.poisson)
        least = values + (rate - gap - ROUNDING * abs(rate)) * self.slots  # under the optimum
        tie = min(tol / 100, tie_width(largest(least)))
        choices = operator.greedy(operator.ahead(found.values, self.discount), costs, tie)
        first, later = opening(operator, choices, self.discount)
        floor = measure(operator, first, costs) - tie + float((later * least).sum())
        occupancy = self._occupancy(operator, choices, first, later, quick=True)
        return Subproblem(choices, occupancy, floor / self.slots, found)

    def occupancy(self, operator: Operator, choices: np.ndarray) -> list[Occupancy]:
        return self._occupancy(operator, choices, *opening(operator, choices, self.discount))

    def _occupancy(
        self,
        operator: Operator,
        choices: np.ndarray,
        first: list[Occupancy],
        start: np.ndarray,
        quick: bool = False,
    ) -> list[Occupancy]:
        later = Occupancy(
            choices, discounted_visits(operator, choices, self.discount, start, quick)
        )
        return [each._replace(weights=each.weights / self.slots) for each in (*first, later)]

    def _backup(self, operator: Operator, costs: Costs | None) -> certificate.Map:
        return lambda values: operator.backup(values, self.discount, costs)[0]

    def _solution(
        self, model: Model, policy: Policy | None, found: Iterate, bound: float
    ) -> Solution:
        offset = -self.discount * found.rate * self.slots
        lookahead = Lookahead(model, found.values, self.discount, offset)
        return self.from_lookahead(lookahead, policy, bound)
