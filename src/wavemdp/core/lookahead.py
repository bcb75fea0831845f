"""Values, Q-values and actions of an exact solution, read off its small vector of stored states."""

import math
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np

from wavemdp.core.arrays import StateArray
from wavemdp.core.factors.tensor import Tensor, combine
from wavemdp.core.language.model import Model
from wavemdp.core.language.space import Space
from wavemdp.core.operator import Operator
from wavemdp.core.operator.dynamics import Dynamics
from wavemdp.core.policies.policy import Policy
from wavemdp.core.support.errors import number
from wavemdp.core.support.storage import saved

TIE = 1e-9  # actions whose Q-values are closer than this count as equally good
_ROUNDED_TIE = 1e-14  # of the values; about what rounding leaves between two equal Q-values


def tie_width(scale: float) -> float:
    """`TIE` for values of some size: smaller for tiny costs, and larger where rounding needs it."""
    return TIE * min(scale, 1) + _ROUNDED_TIE * scale


@saved("lookahead")
@dataclass(frozen=True, eq=False, repr=False)
class Lookahead:
    """Q is the cost, less `offset`, plus the discounted mean of `after` one slot on.

    `after` runs over the operator's stored states. For a horizon it has a row for the start of
    each slot, and one for the end. Values and Q-values are reported less `zero`.
    """

    model: Model
    after: np.ndarray
    discount: float
    offset: float = 0.0
    fixed_tie: float | None = None
    zero: float = 0.0

    def verify(self) -> None:
        """Check a loaded vector, since kernels read it without looking at its length."""
        size = self.model.network.derived(Dynamics, True).size
        if self.after.dtype != np.float64 or self.after.shape[self.after.ndim == 2 :] != (size,):
            raise ValueError("the values do not fit the model")
        for name in "discount", "offset", "tie", "zero":
            number(name, getattr(self, name))

    @property
    def operator(self) -> Operator:
        return Operator.of(self.model.network)

    @cached_property
    def tie(self) -> float:
        """Q-values that are closer than this count as equal; by default it suits their size."""
        if self.fixed_tie is not None:
            return self.fixed_tie
        return tie_width(float(abs(self.after).max()) + abs(self.offset))

    def ahead(self, time: int) -> np.ndarray:
        time = time if self.after.ndim == 2 else 0
        latest = self.__dict__.get("latest")
        if latest is None or latest[0] != time:
            after = self.after[time + 1] if self.after.ndim == 2 else self.after
            ahead = self.operator.ahead(after, self.discount) - self.offset
            latest = self.__dict__["latest"] = time, ahead
        return latest[1]

    def q(self, multi_indices: np.ndarray, time: int) -> np.ndarray:
        """The Q-values of some states, in costs; infinite where the action is not allowed."""
        network, stored_axes = self.model.network, self.operator.stored_axes
        ranks = network.states.ranks(multi_indices)
        columns = {axis: rank[:, None] for axis, rank in ranks.items()}
        columns |= network.actions.ranks(network.actions.multi_indices())
        flat = np.zeros(len(multi_indices), np.int64)
        for axis, size in stored_axes.items():
            flat = flat * size + ranks[axis]
        q = self.ahead(time)[:, flat].T
        for term in self.operator.terms():
            q = q + reduce(np.multiply, (factor.at(columns) for factor in term))
        return q

    def __getstate__(self) -> dict[str, Any]:
        return {name: self.__dict__[name] for name in self.__dataclass_fields__}


@dataclass(frozen=True, eq=False, repr=False)
class _View(StateArray):
    source: Lookahead

    @property
    def states(self) -> Space:
        return self.source.model.network.states

    @property
    def horizon(self) -> int | None:
        return len(self.source.after) - 1 if self.source.after.ndim == 2 else None

    def _signed(self, costs: np.ndarray) -> np.ndarray:
        zero = self.source.zero
        return zero - costs if self.source.model.rewards else costs - zero if zero else costs


@saved("exact q")
@dataclass(frozen=True, eq=False, repr=False)
class ExactQ(_View):
    def at(self, multi_indices: np.ndarray, time: int = 0) -> np.ndarray:
        return self._signed(self.source.q(multi_indices, time))

    def full(self, time: int = 0) -> np.ndarray:
        operator, network = self.source.operator, self.source.model.network
        sizes = network.states.shape | network.actions.shape
        self._require(16 * math.prod(sizes.values()))
        order = network.actions.shape | operator.stored_axes
        q = Tensor(tuple(order), self.source.ahead(time).reshape(tuple(order.values()))).filled(
            sizes
        )
        for term in operator.terms():
            q += combine(np.multiply, term).on(tuple(sizes))
        return self._signed(q.reshape(operator.states, -1))


@saved("exact values")
@dataclass(frozen=True, eq=False, repr=False)
class ExactValues(_View):
    """The least Q-value or, given a `policy`, the one that it takes."""

    policy: Policy | None = None

    def at(self, multi_indices: np.ndarray, time: int = 0) -> np.ndarray:
        q = self.source.q(multi_indices, time)
        if self.policy is None:
            return self._signed(q.min(axis=1))
        rule = self.policy.choices.at(multi_indices, time)
        if rule.ndim == 1:
            return self._signed(q[np.arange(len(q)), rule])
        return self._signed((np.where(rule > 0, q, 0.0) * rule).sum(axis=1))

    def full(self, time: int = 0) -> np.ndarray:
        if self.policy is not None:
            return super().full(time)
        return self._signed(self.source.operator.least(self.source.ahead(time)))


@saved("greedy actions")
@dataclass(frozen=True, eq=False, repr=False)
class GreedyActions(_View):
    def at(self, multi_indices: np.ndarray, time: int = 0) -> np.ndarray:
        # The same test as the sweep's: an action wins if it beats all before it by the tie.
        q = self.source.q(multi_indices, time)
        wins = q[:, 1:] + self.source.tie < np.minimum.accumulate(q, axis=1)[:, :-1]
        return (wins * np.arange(1, q.shape[1])).max(axis=1, initial=0)

    def full(self, time: int = 0) -> np.ndarray:
        source = self.source
        return source.operator.greedy(source.ahead(time), tie=source.tie)
