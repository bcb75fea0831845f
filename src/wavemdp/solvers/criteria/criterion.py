"""What every criterion provides, and what follows from that alone."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from wavemdp.core.arrays import Dense
from wavemdp.core.language.model import Model
from wavemdp.core.lookahead import ExactQ, ExactValues, GreedyActions, Lookahead
from wavemdp.core.operator import Operator
from wavemdp.core.policies.policy import Policy
from wavemdp.core.results import Metrics, Solution
from wavemdp.solvers.chains.longrun import LongRun
from wavemdp.solvers.chains.occupancy import Visits, measure, opening

Weights = Mapping[str, float]


class Response(NamedTuple):
    """The best rule for a weighted sum of costs and metrics."""

    rule: np.ndarray  # with a leading time axis for a horizon
    loss: float  # it misses the least sum by at most this, in the units of metrics
    warm: Any  # speeds up the next search, if that has similar weights


class Criterion(ABC):
    """A criterion: how the costs of many slots make one number."""

    criterion = "discounted"
    discount: float | None
    horizon: int | None

    @property
    def slots(self) -> float:
        """The ratio of the criterion's own number to a metric."""
        return 1.0

    def operator(self, model: Model) -> Operator:
        return Operator.of(model.network)

    @abstractmethod
    def solve(self, model: Model, tol: float) -> Solution: ...

    @abstractmethod
    def evaluate(self, model: Model, policy: Policy, tol: float) -> Solution: ...

    @abstractmethod
    def respond(self, operator: Operator, weights: Weights, tol: float, warm: Any) -> Response:
        """Minimise a weighted sum of costs and metrics, to `tol` in the units of metrics."""

    @abstractmethod
    def visits(self, operator: Operator, rule: np.ndarray, quick: bool = False) -> list[Visits]:
        """The weights that turn a cost into its metric. `quick` avoids direct solves."""

    def trial(
        self, model: Model, policy: Policy, tol: float, quick: bool
    ) -> tuple[list[Visits], Callable[[], Solution]]:
        """A policy's visits, and a call that evaluates it; they may share their work."""
        visits = self.visits(self.operator(model), self.rule(policy), quick)
        return visits, lambda: self.evaluate(model, policy, tol)

    def rule(self, policy: Policy) -> Any:
        """A policy in the form that `visits` takes."""
        choices = policy.choices
        rule = choices.data if isinstance(choices, Dense) else choices.full()
        return np.asfortranarray(rule)  # probabilities are read action by action

    def metrics(self, model: Model, policy: Policy) -> Metrics:
        operator = self.operator(model)
        visits = cache(lambda: self.visits(operator, self.rule(policy)))
        return Metrics(
            model.network.declared.measures,
            lambda name: measure(operator, visits(), operator.costs({name: 1.0})),
        )

    def stationary(self, model: Model, policy: Policy) -> np.ndarray:
        operator, rule = self.operator(model), policy.choices.full()
        run = LongRun(operator.chain(rule))
        first, start = opening(operator, rule, 1.0)
        visits = [Visits(rule, run.limit(start, transpose=True))]
        if visits[0].weights.sum() < 1e-9:  # every episode ends, and the next one starts afresh
            visits = [*first, Visits(rule, run.deviation(start, transpose=True))]
        weights = np.maximum(sum(each.everywhere(operator) for each in visits), 0)
        return weights / weights.sum()

    def read_off(
        self, lookahead: Lookahead, policy: Policy | None, bound: float, **more: Any
    ) -> Solution:
        """The solution whose arrays are read off a lookahead; without a policy, the greedy one."""
        return Solution(
            values=ExactValues(lookahead, policy),
            policy=policy or Policy(GreedyActions(lookahead), lookahead.model.network.actions),
            q=ExactQ(lookahead),
            discount=self.discount,
            model=lookahead.model,
            error_bound=float(bound),
            goal=self,
            **more,
        )
