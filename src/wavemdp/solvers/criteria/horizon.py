"""The criterion of a total over a fixed number of slots, by backward induction."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from wavemdp.core.language.model import Model
from wavemdp.core.lookahead import Lookahead, tie_width
from wavemdp.core.operator import Operator
from wavemdp.core.operator.costs import Costs
from wavemdp.core.operator.program import Program
from wavemdp.core.policies.policy import Policy
from wavemdp.core.results import Solution
from wavemdp.core.support import memory, progress
from wavemdp.core.support.errors import ModelError
from wavemdp.core.support.storage import saved
from wavemdp.solvers import certificate
from wavemdp.solvers.chains.occupancy import Occupancy, measure
from wavemdp.solvers.criteria.criterion import Criterion, Subproblem, Weights
from wavemdp.solvers.policy_iteration.iterate import Iterate

MOST_SLOTS = 1_000_000


@saved("horizon")
@dataclass(frozen=True)
class Horizon(Criterion):
    horizon: int
    discount: float
    name = "horizon"

    @property
    def slots(self) -> float:
        return float((self.discount ** np.arange(self.horizon)).sum())

    def solve(self, model: Model, tol: float | None) -> Solution:
        return self._solution(model, self._optimise(self.operator(model), None), None, tol)

    def evaluate(self, model: Model, policy: Policy, tol: float | None) -> Solution:
        operator, choices = self.operator(model), self.choices(policy)

        @lru_cache(1)
        def slot(time: int) -> tuple[np.ndarray, Program]:
            return operator.mean(choices[time]), operator.chain(choices[time])

        def backup(time: int, after: np.ndarray) -> np.ndarray:
            means, chain = slot(time if policy.horizon else 0)
            return means + self.discount * chain.apply(after)

        return self._solution(model, self._backward(operator, backup), policy, tol)

    def minimise(
        self, operator: Operator, weights: Weights, tol: float, start: Iterate | None
    ) -> Subproblem:
        costs = operator.costs(weights)
        values = self._optimise(operator, costs)
        self._require(operator.states * 2)
        proof = certificate.horizon(values, self.discount, operator.can_stop)
        tie = min(tol / 100, tie_width(proof.scale))
        aheads = (operator.ahead(after, self.discount) for after in values[1:])
        choices = np.array([operator.greedy(ahead, costs, tie) for ahead in aheads])
        occupancy = self.occupancy(operator, choices)
        later = float((occupancy[1].weights * values[1]).sum()) if self.horizon > 1 else 0.0
        floor = measure(operator, occupancy[:1], costs) + later - (proof.error + tie) / self.slots
        return Subproblem(choices, occupancy, floor, None)

    def choices(self, policy: Policy) -> Sequence[np.ndarray]:
        if policy.horizon is None:
            return [super().choices(policy)] * self.horizon
        return list(np.asarray(policy.choices))

    def occupancy(
        self, operator: Operator, choices: np.ndarray | Sequence[np.ndarray]
    ) -> list[Occupancy]:
        self._require(operator.size * 8)
        slots: list[Occupancy] = []
        weights = operator.start / self.slots
        for time, now in enumerate(choices):
            if time < 2 or now is not slots[-1].choices:
                chain = operator.chain(now, first=not time)
            slots.append(Occupancy(now, weights, not time, time))
            weights = self.discount * chain.push(weights)
        return slots

    def stationary(self, model: Model, policy: Policy) -> np.ndarray:
        if policy.horizon is not None and model.network.actions.size > 1:
            raise ModelError("This policy changes with time, so it has no stationary distribution.")
        return super().stationary(model, policy)

    def _optimise(self, operator: Operator, costs: Costs | None) -> np.ndarray:
        return self._backward(
            operator, lambda _, after: operator.backup(after, self.discount, costs)[0]
        )

    def _backward(
        self, operator: Operator, backup: Callable[[int, np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """V[t] = backup(t, V[t + 1]) from V[horizon] = 0, shaped (horizon + 1, stored states)."""
        self._require(operator.size * 8)
        values = np.zeros((self.horizon + 1, operator.size))
        # What all states share is carried apart, so that rounding does not grow with it.
        now, shared = values[-1], np.longdouble(0)
        for time in reversed(range(self.horizon)):
            now = backup(time, now)
            middle = 0.0 if operator.can_stop else (float(now.min()) + float(now.max())) / 2
            now, shared = now - middle, self.discount * shared + middle
            values[time] = now + float(shared)
            progress.report("Solving", self.horizon - time, self.horizon)
        return values

    def _solution(
        self, model: Model, values: np.ndarray, policy: Policy | None, tol: float | None
    ) -> Solution:
        bound = certificate.horizon(values, self.discount, model.network.can_stop).require(tol)
        return self.from_lookahead(Lookahead(model, values, self.discount), policy, bound)

    def _require(self, per_slot: int) -> None:
        remedy = "Use a shorter one, or the average criterion."
        memory.require(per_slot * self.horizon, f"A horizon of {self.horizon:,} slots", remedy)
