"""Any criterion but a horizon, for a model whose slots differ in length."""

from dataclasses import dataclass, field, replace

import numpy as np

from wavemdp.core.arrays import Dense
from wavemdp.core.language.durations import SLOTS, killed, uniformised
from wavemdp.core.language.model import Model
from wavemdp.core.operator import Operator
from wavemdp.core.policies.policy import Policy
from wavemdp.core.results import Solution
from wavemdp.core.support.storage import saved
from wavemdp.solvers.chains.occupancy import Occupancy, measure
from wavemdp.solvers.criteria.average import Average
from wavemdp.solvers.criteria.criterion import Criterion, Subproblem, Weights
from wavemdp.solvers.criteria.discounted import Discounted
from wavemdp.solvers.policy_iteration.iterate import Iterate


@saved("timed")
@dataclass(frozen=True)
class Timed(Criterion):
    """The criterion `plain`, per unit of time. It is met on a model of `core.language.durations`.

    The operator, the choices and the occupancy measures are that model's. Policies and solutions
    are those of `model`.
    """

    plain: Criterion
    model: Model = field(compare=False)
    horizon = None

    def __post_init__(self) -> None:
        self.__dict__.update(name=self.plain.name, discount=self.plain.discount)

    @property
    def slots(self) -> float:
        return self.plain.slots

    def operator(self, model: Model) -> Operator:
        criterion, even = self._even()
        return criterion.operator(even)

    def solve(self, model: Model, tol: float | None) -> Solution:
        criterion, even = self._even()
        return self._restored(criterion.solve(even, tol), None)

    def evaluate(self, model: Model, policy: Policy, tol: float | None) -> Solution:
        criterion, even = self._even()
        own = self._by_tick(policy) if self.discount is None else policy
        return self._restored(criterion.evaluate(even, own, tol), policy)

    def minimise(
        self, operator: Operator, weights: Weights, tol: float, start: Iterate | None
    ) -> Subproblem:
        found = self._even()[0].minimise(operator, weights, tol / self._scale, start)
        occupancy = self._scaled(found.occupancy)
        return found._replace(occupancy=occupancy, floor=found.floor * self._scale)

    def occupancy(self, operator: Operator, choices: np.ndarray) -> list[Occupancy]:
        return self._scaled(self._even()[0].occupancy(operator, choices))

    def choices(self, policy: Policy) -> np.ndarray:
        return super().choices(self._by_tick(policy) if self.discount is None else policy)

    def by_slot(self, choices: np.ndarray) -> np.ndarray:
        if self.discount is not None or choices.ndim == 1:
            return choices
        return _normalised(choices / self._mean_durations())

    def pace(self, operator: Operator, occupancy: Occupancy) -> float:
        return measure(operator, [occupancy], operator.costs({SLOTS: 1})) / occupancy.weights.sum()

    def stationary(self, model: Model, policy: Policy) -> np.ndarray:
        even = self.model.network.derived(uniformised).model
        return Average().stationary(even, self._by_tick(policy))

    def _even(self) -> tuple[Criterion, Model]:
        """The ordinary criterion and model that stand for these."""
        if self.discount is None:
            return self.plain, self.model.network.derived(uniformised).model
        if self.discount == 1:  # a total does not depend on how long it takes
            return self.plain, self.model
        even = self.model.network.derived(killed, self.discount)
        assert even.discount is not None
        return Discounted(even.discount), even

    @property
    def _scale(self) -> float:
        """A metric of this criterion, over the same metric of the ordinary one."""
        return self._even()[0].slots / self.slots

    def _scaled(self, occupancy: list[Occupancy]) -> list[Occupancy]:
        return [each._replace(weights=each.weights * self._scale) for each in occupancy]

    def _mean_durations(self) -> np.ndarray:
        """tau, shaped (states, actions)."""
        states, actions = self.model.network.states, self.model.network.actions
        means = self.model.network.derived(uniformised).means.take(states.columns | actions.columns)
        return means.filled(states.shape | actions.shape).reshape(states.size, -1)

    def _by_tick(self, policy: Policy) -> Policy:
        """The policy of the uniformised model that spends its time as this one does."""
        if not policy.randomised:
            return policy
        chances = _normalised(policy.probabilities() * self._mean_durations())
        return Policy(Dense(policy.states, chances), policy.actions)

    def _restored(self, found: Solution, policy: Policy | None) -> Solution:
        """A solution of the ordinary model as one of `model`.

        In the long run, the bias is h = tick * h', and Q = h + tau (Q' - h'), where the primed
        ones are the uniformised model's.
        """
        if self.discount is None:
            states, bias = self.model.network.states, np.asarray(found.values)
            values = self.model.network.derived(uniformised).tick * bias
            q = values[:, None] + self._mean_durations() * (np.asarray(found.q) - bias[:, None])
            found = replace(found, values=Dense(states, values), q=Dense(states, q))
        policy = policy or found.policy
        return replace(
            found, policy=policy, discount=self.discount, model=self.model, solved_under=self
        )


def _normalised(weights: np.ndarray) -> np.ndarray:
    return weights / weights.sum(axis=1, keepdims=True)
