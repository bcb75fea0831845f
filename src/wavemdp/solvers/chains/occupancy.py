"""Where a policy spends its slots, from which every metric follows."""

from typing import NamedTuple

import numpy as np

from wavemdp.core.factors.tensor import Tensor, combine
from wavemdp.core.operator import Operator
from wavemdp.core.operator.minimisation import Costs
from wavemdp.core.support import memory


class Visits(NamedTuple):
    """The weight of each stored state over some slots, and the rule followed in them.

    In the `first` slot, memoryless axes are as the model starts them.
    """

    rule: np.ndarray
    weights: np.ndarray
    first: bool = False
    time: int = 0

    def everywhere(self, operator: Operator) -> np.ndarray:
        """The weight of every state."""
        memory.require(24 * operator.states, f"A distribution over {operator.states:,} states")
        fresh = operator.network.start if self.first else operator.memoryless
        parts = [Tensor((axis,), fresh[axis]) for axis in operator.memoryless]
        stored_axes = Tensor(
            tuple(operator.stored_axes), self.weights.reshape(tuple(operator.stored_axes.values()))
        )
        return (
            combine(np.multiply, [*parts, stored_axes])
            .filled(operator.network.states.shape)
            .ravel()
        )


def measure(operator: Operator, visits: list[Visits], costs: Costs) -> float:
    """The weighted sum of a cost over the visits."""
    total, last = 0.0, None
    for each in visits:
        if last is None or each.rule is not last.rule or each.first != last.first:
            means = operator.mean(each.rule, costs, each.first)
        total, last = total + float((each.weights * means).sum()), each
    return total


def opening(operator: Operator, rule: np.ndarray, weight: float) -> tuple[list[Visits], np.ndarray]:
    """The first slot if it is unlike the others, and the weights from which those go on."""
    start = operator.network.start
    if all(np.array_equal(start[axis], own) for axis, own in operator.memoryless.items()):
        return [], operator.start
    second = weight * operator.chain(rule, first=True).push(operator.start)
    return [Visits(rule, operator.start, first=True)], second
