"""Policies as points: their cost and metrics, found one weighted sum at a time."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from wavemdp.core.arrays import Dense
from wavemdp.core.language.model import Model
from wavemdp.core.policies.policy import Policy
from wavemdp.core.support import progress
from wavemdp.solvers.chains.occupancy import Visits, measure
from wavemdp.solvers.criteria.criterion import Criterion, Weights


class Column(NamedTuple):
    """A rule, where it spends its slots, and its cost followed by its metrics."""

    rule: np.ndarray
    visits: list[Visits]
    point: np.ndarray


class Search:
    """Finds the corners of the set of all (cost, metrics) that policies achieve.

    The set is convex, so the least weighted sum is at a corner, and one plain solve finds it.
    Each of `metrics` is a weighted sum of the model's own.
    """

    def __init__(self, model: Model, goal: Criterion, metrics: Sequence[Weights]) -> None:
        self.model, self.goal, self.operator = model, goal, goal.operator(model)
        self._sums = [model.network.objective, *metrics]
        self._costs = [self.operator.objective, *map(self.operator.costs, metrics)]
        self._warm: Any = None

    def corner(self, direction: np.ndarray, tol: float) -> tuple[Column, float]:
        """The column with the least `direction @ point`, and a floor under that least."""
        weights: Any = Counter()
        for factor, parts in zip(direction.tolist(), self._sums, strict=True):
            weights.update({name: factor * weight for name, weight in parts.items() if factor})
        with progress.watching(None):  # the search reports its own
            response = self.goal.respond(self.operator, weights, tol, self._warm)
        self._warm = response.warm if direction[0] else self._warm
        column = self.column(response.rule)
        return column, float(direction @ column.point) - response.loss

    def column(self, rule: np.ndarray) -> Column:
        visits = self.goal.visits(self.operator, rule, quick=True)
        return Column(rule, visits, self.point(visits))

    def point(self, visits: list[Visits]) -> np.ndarray:
        return np.array([measure(self.operator, visits, costs) for costs in self._costs])


def policy_of(model: Model, rule: np.ndarray, timed: bool) -> Policy:
    """The policy of a rule; it counts as randomised only if it is somewhere."""
    if rule.ndim > 1 + timed and np.count_nonzero(rule) == rule.size // rule.shape[-1]:
        rule = rule.argmax(axis=-1)
    return Policy(Dense(model.network.states, rule, timed), model.network.actions)
