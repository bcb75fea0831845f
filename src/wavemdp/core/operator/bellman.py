"""The Bellman operator of a model, on which every exact solver is written."""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property, reduce

import numpy as np

from wavemdp.core.factors.expectation import Term
from wavemdp.core.factors.tensor import Tensor, combine
from wavemdp.core.language.network import Network
from wavemdp.core.operator import minimisation
from wavemdp.core.operator.elimination import Dynamics
from wavemdp.core.operator.layout import gathered, in_order
from wavemdp.core.operator.minimisation import Costs, Tiling
from wavemdp.core.operator.program import Program
from wavemdp.core.support import memory
from wavemdp.core.support.compiling import spread
from wavemdp.core.support.errors import ModelError

MOST_PAIRS = 10**12  # states times actions; one sweep of that many takes minutes
_MOST_KEPT_PAIRS = 2**31 - 1
_NO_VECTOR, _NO_MATRIX = np.empty(0), np.empty((0, 0))


def footprint(network: Network, reduce: bool = True) -> int:
    """About how many bytes solving takes."""
    return math.prod(network.derived(Dynamics, reduce).stored_axes.values()) * (
        64 * network.actions.size + 160
    )


class Operator:
    """Backups of a model whose joint transition matrix is never built.

    Vectors run over the *kept* states: memoryless axes are averaged out, unless `reduce` is
    false. A *rule* runs over all states: flat action numbers, or (states, actions) probabilities.
    Costs are minimised; rewards come negated.
    """

    def __init__(self, network: Network, reduce: bool = True) -> None:
        self.network = network
        dynamics = network.derived(Dynamics, reduce)
        self.stored_axes, self.memoryless = dynamics.stored_axes, dynamics.memoryless
        self.size = math.prod(self.stored_axes.values())
        self.states, self.actions = network.states.size, network.actions.size
        self.can_stop = network.can_stop
        what = f"Solving {self.states:,} states with {self.actions:,} actions"
        remedy = "Use fewer levels or copies, or simulate the model."
        memory.require(footprint(network, reduce), what, remedy)
        if self.states * self.actions > MOST_PAIRS or self.size * self.actions > _MOST_KEPT_PAIRS:
            raise ModelError(f"{what} is too large a job. {remedy}")
        self.program, self.rows = dynamics.plan()
        self._rows_in_order = in_order(self.rows.reshape(-1), self.program.rows)
        self._latest = _NO_VECTOR, _NO_VECTOR
        self._terms = self._on_axes(network.terms())
        self._bans = self._on_axes(
            [[Tensor(rule.axes, np.where(rule.data, 0.0, np.inf))] for rule in network.allowed]
        )
        scopes = [factor.axes for term in self._terms + self._bans for factor in term]
        self._tiling = Tiling(network.states.shape, self.stored_axes, network.actions.shape, scopes)
        self._chances = self._tiling.chances(self.memoryless)
        self._action_type = np.min_scalar_type(self.actions - 1)

    @staticmethod
    def of(network: Network, reduce: bool = True) -> "Operator":
        """The network's operator, planned once."""
        return network.derived(Operator, reduce)

    @cached_property
    def objective(self) -> Costs:
        """The model's own costs."""
        return self.costs()

    def costs(self, weights: Mapping[str, float] | None = None) -> Costs:
        """A weighted sum of costs and metrics, infinite where the action is not allowed."""
        return self._tiling.costs(self.terms(weights))

    def terms(self, weights: Mapping[str, float] | None = None) -> list[Term]:
        """The same as a sum of products of tensors over the axes."""
        terms = self._terms if weights is None else self._on_axes(self.network.terms(weights))
        return terms + self._bans

    def table(self, weights: Mapping[str, float] | None = None) -> np.ndarray:
        """The same as an (actions, states) array, for an operator that keeps every state."""
        sizes = self.network.actions.shape | self.stored_axes
        total = combine(
            np.add,
            [
                Tensor((), np.array(0.0)),
                *(combine(np.multiply, term) for term in self.terms(weights)),
            ],
        )
        return total.filled(sizes).reshape(self.rows.shape)

    @cached_property
    def start(self) -> np.ndarray:
        """The start distribution of the stored states; `first=True` gives the rest its own."""
        starts = (self.network.start[axis] for axis in self.stored_axes)
        return reduce(np.multiply.outer, starts, np.ones(1)).reshape(-1)

    def ahead(self, values: np.ndarray, discount: float) -> np.ndarray:
        """The discounted mean of `values` after one slot, for each action and stored state.

        The array may be handed out again, so it must not be changed.
        """
        if not values.any():  # where solvers begin
            return np.zeros(self.rows.shape)
        scaled, (before, means) = discount * values, self._latest
        if not np.array_equal(scaled, before):  # a result is read off the solver's last backup
            means = self.program.apply(scaled)
            if not self._rows_in_order:
                means = gathered(means, self.rows.reshape(-1), np.empty(self.rows.size))
            self._latest = scaled, means
        return means.reshape(self.rows.shape)

    def backup(
        self, values: np.ndarray, discount: float, costs: Costs | None = None
    ) -> tuple[np.ndarray, Program]:
        """One Bellman backup, and the transitions of the policy that attains it."""
        ahead, means = self.ahead(values, discount), np.zeros(self.size)
        if self.memoryless:
            shares = np.zeros(ahead.shape)
            self._minimise(ahead, costs, means=means, shares=shares)
            return means, self.program.mix(self.rows, shares)
        actions = np.empty(self.size, self._action_type)
        self._minimise(ahead, costs, means=means, actions=actions)
        return means, self.chain(actions)

    def least(self, ahead: np.ndarray, costs: Costs | None = None) -> np.ndarray:
        """The least cost plus `ahead` in every state."""
        values = self._everywhere(np.dtype(np.float64))
        self._minimise(ahead, costs, values=values)
        return values

    def greedy(self, ahead: np.ndarray, costs: Costs | None = None, tie: float = 0) -> np.ndarray:
        """The rule that attains `least`: the first action, among those within `tie`."""
        actions = self._everywhere(self._action_type)
        self._minimise(ahead, costs, tie, actions=actions)
        return actions

    def chain(self, rule: np.ndarray, first: bool = False) -> Program:
        """The transitions between stored states under a rule; in the `first` slot if asked."""
        if rule.ndim == 1 and not self.memoryless:
            return self.program.select(self.rows, np.require(rule, self._action_type, ["C", "W"]))
        shares = np.zeros((self.actions, self.size))
        self._follow(rule, self.objective, first, _NO_VECTOR, shares)
        return self.program.mix(self.rows, shares)

    def mean(self, rule: np.ndarray, costs: Costs | None = None, first: bool = False) -> np.ndarray:
        """The mean cost of one slot under a rule, in each stored state."""
        means = np.zeros(self.size)
        self._follow(rule, costs or self.objective, first, means, _NO_MATRIX)
        return means

    def _on_axes(self, terms: list[Term]) -> list[Term]:
        return [[factor.take(self.network.states.columns) for factor in term] for term in terms]

    def _everywhere(self, dtype: np.dtype) -> np.ndarray:
        remedy = "Ask for single states instead."
        memory.require(self.states * dtype.itemsize, f"An array of {self.states:,} states", remedy)
        return np.empty(self.states, dtype)

    def _minimise(
        self,
        ahead: np.ndarray,
        costs: Costs | None,
        tie: float = 0,
        *,
        means: np.ndarray = _NO_VECTOR,
        shares: np.ndarray = _NO_MATRIX,
        values: np.ndarray = _NO_VECTOR,
        actions: np.ndarray | None = None,
    ) -> None:
        actions = np.empty(0, self._action_type) if actions is None else actions
        given = costs or self.objective, self._tiling.places, *self._chances, ahead, float(tie)
        work = self.states * (self.actions + 2)
        spread(minimisation.minimise, self.size, work, *given, means, shares, values, actions)

    def _follow(
        self, rule: np.ndarray, costs: Costs, first: bool, means: np.ndarray, shares: np.ndarray
    ) -> None:
        chances = self._tiling.chances(self.network.start) if first else self._chances
        for actions, weights in self._layers(rule):
            given = costs, self._tiling.places, *chances, actions, weights
            spread(minimisation.follow, self.size, 10 * self.states, *given, means, shares)

    def _layers(self, rule: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """A rule as one or more arrays of actions, each with its weights."""
        if rule.ndim == 1:
            yield np.require(rule, self._action_type, ["C", "W"]), _NO_VECTOR
        else:
            for action, weights in enumerate(rule.T):
                yield np.full(self.states, action, self._action_type), weights.astype(np.float64)
