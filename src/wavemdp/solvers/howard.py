"""Exact policy iteration over every state and action, for any class structure."""

from collections.abc import Callable
from typing import Any

import numpy as np

from wavemdp.core.arrays import Dense
from wavemdp.core.language.model import Model
from wavemdp.core.operator import Operator
from wavemdp.core.policies.policy import Policy
from wavemdp.core.results import Solution
from wavemdp.core.support import progress
from wavemdp.core.support.errors import ConvergenceError
from wavemdp.solvers.chains.longrun import LongRun
from wavemdp.solvers.criteria.criterion import Criterion
from wavemdp.solvers.policy_iteration import ROUNDING

_TIE = 1e-12  # a smaller improvement, relative to the numbers compared, is rounding
_MOST_ROUNDS = 10_000


def taken(table: np.ndarray, rule: np.ndarray) -> np.ndarray:
    """The mean entry of an (actions, states) table under a rule."""
    if rule.ndim == 1:
        return table[rule, np.arange(len(rule))]
    return (np.where(rule.T > 0, table, 0.0) * rule.T).sum(axis=0)


class Evaluation:
    """The gain and bias of one rule, and how each action compares with it.

    `settle` finds them from the rule's chain and mean costs.
    """

    def __init__(
        self,
        operator: Operator,
        table: np.ndarray,
        rule: np.ndarray,
        settle: Callable[[LongRun, np.ndarray], tuple[np.ndarray, np.ndarray]],
    ) -> None:
        self.rule, self.run = rule, LongRun(operator.chain(rule))
        means = taken(table, rule)
        self.gains, self.bias = settle(self.run, means)
        self.q = table + operator.ahead(self.bias, 1.0) - self.gains
        sizes = np.where(np.isfinite(table), abs(table), 0) + operator.ahead(abs(self.bias), 1.0)
        # Unlike a direct solve, Krylov's method spreads its error over all states.
        blur = 0.0 if self.run.direct else 100 * float(abs(self.bias).max())
        self.ties = _TIE * (sizes + taken(sizes, rule) + abs(self.gains) + blur)
        self._table, self._rounding = table, 2 * ROUNDING * sizes
        self.error = abs(taken(self.q, rule) - self.bias) + taken(self._rounding, rule)
        self.gain_tie = _TIE * (float(abs(means).max()) + blur) * bool(self.gains.any())
        self.rises = np.where(
            np.isfinite(table), operator.ahead(self.gains, 1.0) - self.gains, np.inf
        )

    @property
    def keeping(self) -> np.ndarray:
        """The Q-values of the actions that lose no gain; inf for the others."""
        return np.where(self.rises <= self.gain_tie, self.q, np.inf)

    def improved(self) -> np.ndarray:
        """A better rule, or the same: first by gain, and failing that by bias."""
        if (better := self.rises.min(axis=0) < -self.gain_tie).any():
            return np.where(better, self.rises.argmin(axis=0), self.rule)
        q = self.keeping
        better = (q + self.ties).min(axis=0) < taken(self.q, self.rule)
        return np.where(better, q.argmin(axis=0), self.rule)

    def first_best(self) -> np.ndarray:
        """The first action that is as good as the rule's."""
        return (self.keeping - self.ties <= taken(self.q, self.rule)).argmax(axis=0)

    def shortfall(self, shrink: float = 0.0) -> np.ndarray:
        """By how much an action may beat the bias in each state, if that shrinks by a share.

        A little shrinking gives dear states room for their rounding, and costs cheap ones little.
        """
        keeps = np.isfinite(self.keeping)
        margins = np.where(keeps, self.q - self.bias - self._rounding, np.inf)
        excess = np.where(keeps, self._table - self.gains, 0.0)
        return np.maximum(-((1 - shrink) * margins + shrink * excess).min(axis=0), 0)


def iterate(evaluate: Callable[[np.ndarray], Evaluation], rule: np.ndarray) -> Evaluation:
    """Improve a rule until nothing does (Howard 1960). It changes only where it gains."""
    for _ in range(_MOST_ROUNDS):
        found = evaluate(rule)
        rule = found.improved()
        if not (changed := int((rule != found.rule).sum())):
            return found
        progress.report("Solving", len(rule) - changed, len(rule))
    raise ConvergenceError(f"The policy still changed after {_MOST_ROUNDS:,} improvements.")


def listed(
    goal: Criterion,
    model: Model,
    values: np.ndarray,
    q: np.ndarray,
    policy: Policy | np.ndarray,
    bound: float,
    **more: Any,
) -> Solution:
    """The solution that holds these arrays, which are in costs."""
    network = model.network
    if not isinstance(policy, Policy):
        policy = Policy(Dense(network.states, policy), network.actions)
    return Solution(
        values=Dense(network.states, network.sign * values + 0.0),
        policy=policy,
        q=Dense(network.states, network.sign * q.T + 0.0),
        discount=goal.discount,
        model=model,
        error_bound=float(bound),
        goal=goal,
        **more,
    )


def require_bound(bound: float, tol: float, values: np.ndarray) -> None:
    """Raise unless the bound meets the tolerance."""
    if not bound <= tol:
        raise ConvergenceError(
            f"The error bound stopped at {bound:.2g}, above tol={tol:g}. Values reach "
            f"{abs(values).max():.3g}, which limits their precision: raise tol, or scale the "
            "costs down."
        )
