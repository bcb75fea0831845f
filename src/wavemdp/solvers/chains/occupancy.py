"""A policy's occupancy measure: where it spends its slots. Every metric follows from it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from wavemdp.core.factors.tensor import Tensor, combine
from wavemdp.core.operator import Operator
from wavemdp.core.operator.costs import Costs
from wavemdp.core.support import memory
from wavemdp.core.support.errors import ConvergenceError
from wavemdp.solvers.linear import iterative
from wavemdp.solvers.linear.direct import thin_chain

_TOLERANCE = 1e-13  # of the iterated weights' sum
_MOST_SOLVES = 20


class Occupancy(NamedTuple):
    """The weight of each stored state over some slots, and the policy's choices in those slots.

    In the `first` slot, memoryless axes are as the model starts them.
    """

    choices: np.ndarray
    weights: np.ndarray
    first: bool = False
    time: int = 0

    def everywhere(self, operator: Operator) -> np.ndarray:
        """The weight of every state."""
        memory.require(24 * operator.states, f"A distribution over {operator.states:,} states")
        memoryless = operator.network.start if self.first else operator.memoryless
        return on_all_states(operator, self.weights, memoryless)


def on_all_states(
    operator: Operator, vector: np.ndarray, distributions: Mapping[str, np.ndarray] | None = None
) -> np.ndarray:
    """A vector over the stored states, repeated along the memoryless axes or weighted by them."""
    if not operator.memoryless:
        return vector
    axes = operator.stored_axes
    stored = Tensor(tuple(axes), vector.reshape(tuple(axes.values())))
    parts = [Tensor((axis,), distributions[axis]) for axis in operator.memoryless if distributions]
    return combine(np.multiply, [*parts, stored]).filled(operator.network.states.shape).ravel()


def measure(operator: Operator, occupancy: list[Occupancy], costs: Costs) -> float:
    """The sum over the slots and states of weight times mean cost."""
    total, last = 0.0, None
    for each in occupancy:
        if last is None or each.choices is not last.choices or each.first != last.first:
            means = operator.mean(each.choices, costs, each.first)
        total, last = total + float((each.weights * means).sum()), each
    return total


def opening(
    operator: Operator, choices: np.ndarray, discount: float
) -> tuple[list[Occupancy], np.ndarray]:
    """The first slot if it is unlike the others, and the weights from which those go on."""
    start = operator.network.start
    if all(np.array_equal(start[axis], own) for axis, own in operator.memoryless.items()):
        return [], operator.start
    second = discount * operator.chain(choices, first=True).push(operator.start)
    return [Occupancy(choices, operator.start, first=True)], second


def discounted_visits(
    operator: Operator, choices: np.ndarray, discount: float, start: np.ndarray, quick: bool = False
) -> np.ndarray:
    """start (I - discount P)^-1: the discounted number of visits to each stored state."""
    if thin := thin_chain(operator, choices, discount, quick):
        return thin.factors(1 - discount, np.empty(0, np.int64)).solve(start, transpose=True)
    chain, visits, left = operator.chain(choices), np.zeros(len(start)), start
    for _ in range(_MOST_SOLVES):
        if abs(left).sum() <= _TOLERANCE * (abs(start).sum() + abs(visits).sum()):
            # Unless episodes end, the total is known, and it is where most of the error lies.
            total = start.sum() / (1 - discount)
            return visits if operator.can_stop or not total else visits * (total / visits.sum())
        accuracy = _TOLERANCE / np.sqrt(len(start))
        visits += iterative.solve(
            chain, discount, left, accuracy, transpose=True, axes=operator.stored_axes
        )
        left = start + discount * chain.push(visits) - visits
    raise ConvergenceError("The occupancy of the states did not converge.")
