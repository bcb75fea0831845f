"""Candidate policies as points: their cost and metrics, found one weighted sum at a time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wavemdp.core.arrays import Dense
from wavemdp.core.language.model import Model
from wavemdp.core.policies.policy import Policy
from wavemdp.core.support import progress
from wavemdp.solvers.chains.occupancy import Occupancy, measure
from wavemdp.solvers.criteria.criterion import Criterion, Weights
from wavemdp.solvers.policy_iteration.iterate import Iterate


class Candidate(NamedTuple):
    """A deterministic policy, where it spends its slots, and its cost followed by its metrics."""

    choices: np.ndarray
    occupancy: list[Occupancy]
    point: np.ndarray


class Search:
    """Finds the corners of the set of all points (cost, metrics) that policies achieve.

    The set is convex, so the least weighted sum is at a corner, and one plain solve finds it.
    Each of `metrics` is a weighted sum of the model's own.
    """

    def __init__(self, model: Model, criterion: Criterion, metrics: Sequence[Weights]) -> None:
        self.criterion, self.operator = criterion, criterion.operator(model)
        self.costs = [self.operator.objective, *map(self.operator.costs, metrics)]
        self._sums = [model.network.objective, *metrics]
        self._start: Iterate | None = None

    def corner(self, direction: np.ndarray, tol: float) -> tuple[Candidate, float]:
        """The candidate with the least `direction @ point`, and a proved floor under that least."""
        weights: dict[str, float] = {}
        for factor, parts in zip(direction.tolist(), self._sums, strict=True):
            for name, weight in parts.items() if factor else ():
                weights[name] = weights.get(name, 0.0) + factor * weight
        with progress.watching(None):  # the search reports its own
            found = self.criterion.minimise(self.operator, weights, tol, self._start)
        self._start = found.iterate if direction[0] else self._start
        return Candidate(found.choices, found.occupancy, self.point(found.occupancy)), found.floor

    def point(self, occupancy: list[Occupancy]) -> np.ndarray:
        return np.array([measure(self.operator, occupancy, costs) for costs in self.costs])


def points_of(candidates: Sequence[Candidate]) -> np.ndarray:
    """The candidates' points, shaped (candidates, 1 + metrics)."""
    return np.array([candidate.point for candidate in candidates])


def policy_of(model: Model, choices: np.ndarray, timed: bool) -> Policy:
    """The policy with these choices; it counts as randomised only if it is somewhere."""
    if choices.ndim > 1 + timed and np.count_nonzero(choices) == choices.size // choices.shape[-1]:
        choices = choices.argmax(axis=-1)
    return Policy(Dense(model.network.states, choices, timed), model.network.actions)
