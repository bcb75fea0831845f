"""What every optimality criterion provides, and what follows from that alone."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from wavemdp.core.arrays import Dense
from wavemdp.core.language.model import Model
from wavemdp.core.lookahead import ExactQ, ExactValues, GreedyActions, Lookahead
from wavemdp.core.operator import Operator
from wavemdp.core.policies.policy import Policy
from wavemdp.core.results import Metrics, Solution
from wavemdp.solvers.chains.long_run import long_run
from wavemdp.solvers.chains.occupancy import Occupancy, measure, opening
from wavemdp.solvers.policy_iteration.iterate import Iterate

Weights = Mapping[str, float]
_ENDED = 1e-9  # of the start's mass; if less stays in the long run, every episode ends


class Subproblem(NamedTuple):
    """The answer to a Lagrangian subproblem: the least weighted sum of costs and metrics."""

    choices: np.ndarray  # with a leading time axis for a horizon
    occupancy: list[Occupancy]
    floor: float  # proved: no policy has a smaller sum from the start, in the units of metrics
    iterate: Iterate | None  # a start for the next subproblem


class Criterion(ABC):
    """How the costs of many slots make one number. A `tol` of None is the default."""

    name: str
    discount: float | None
    horizon: int | None

    @property
    def slots(self) -> float:
        """The ratio of the criterion's own number to a metric."""
        return 1.0

    def operator(self, model: Model) -> Operator:
        return Operator.of(model.network)

    @abstractmethod
    def solve(self, model: Model, tol: float | None) -> Solution: ...

    @abstractmethod
    def evaluate(self, model: Model, policy: Policy, tol: float | None) -> Solution: ...

    @abstractmethod
    def minimise(
        self, operator: Operator, weights: Weights, tol: float, start: Iterate | None
    ) -> Subproblem:
        """Minimise a weighted sum of costs and metrics, aiming at `tol` in the units of metrics."""

    @abstractmethod
    def occupancy(self, operator: Operator, choices: np.ndarray) -> list[Occupancy]:
        """The weights that turn a cost into its metric, from the model's start."""

    def choices(self, policy: Policy) -> Any:
        """A policy in the form that `occupancy` takes."""
        array = policy.choices
        choices = array.data if isinstance(array, Dense) else array.full()
        return np.asfortranarray(choices)  # probabilities are read action by action

    def by_slot(self, choices: np.ndarray) -> np.ndarray:
        """The inverse of `choices`: what the policy does in the model's own slots."""
        return choices

    def pace(self, operator: Operator, occupancy: Occupancy) -> float:
        """The model's own slots that pass in one of the operator's, in the long run."""
        return 1.0

    def metrics(self, model: Model, policy: Policy) -> Metrics:
        operator = self.operator(model)
        occupancy = cache(lambda: self.occupancy(operator, self.choices(policy)))
        return Metrics(
            model.network.declared.measures,
            lambda name: measure(operator, occupancy(), operator.costs({name: 1.0})),
        )

    def stationary(self, model: Model, policy: Policy) -> np.ndarray:
        operator, choices = self.operator(model), policy.choices.full()
        run = long_run(operator, choices)
        first, start = opening(operator, choices, 1.0)
        slots = [Occupancy(choices, run.limit(start, transpose=True))]
        if slots[0].weights.sum() < _ENDED:  # the next episode starts afresh
            slots = [*first, Occupancy(choices, run.deviation(start, transpose=True))]
        weights = np.maximum(sum(each.everywhere(operator) for each in slots), 0)
        return weights / weights.sum()

    def from_lookahead(
        self, lookahead: Lookahead, policy: Policy | None, bound: float, gain: float | None = None
    ) -> Solution:
        """The solution whose arrays are read off a lookahead; without a policy, the greedy one."""
        return Solution(
            values=ExactValues(lookahead, policy),
            policy=policy or Policy(GreedyActions(lookahead), lookahead.model.network.actions),
            q=ExactQ(lookahead),
            discount=self.discount,
            model=lookahead.model,
            error_bound=bound,
            solved_under=self,
            gain=gain,
        )

    def from_arrays(
        self,
        model: Model,
        values: np.ndarray,
        q: np.ndarray,
        policy: Policy | np.ndarray,
        bound: float,
    ) -> Solution:
        """The solution that holds these values and (actions, states) Q-values, given in costs."""
        network = model.network
        if not isinstance(policy, Policy):
            policy = Policy(Dense(network.states, policy), network.actions)
        return Solution(
            values=Dense(network.states, network.sign * values + 0.0),
            policy=policy,
            q=Dense(network.states, network.sign * q.T + 0.0),
            discount=self.discount,
            model=model,
            error_bound=bound,
            solved_under=self,
        )
