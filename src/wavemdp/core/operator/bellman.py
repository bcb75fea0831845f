"""The Bellman operator of a model, on which every exact solver is written."""

from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np

from wavemdp.core.factors.expectation import Term, sum_of
from wavemdp.core.language import feasibility
from wavemdp.core.language.limits import TooManyActionsError
from wavemdp.core.language.network import Network
from wavemdp.core.operator import minimisation
from wavemdp.core.operator.costs import Costs, Split, bans, mean_costs, over_product
from wavemdp.core.operator.dynamics import Dynamics
from wavemdp.core.operator.elimination import Elimination
from wavemdp.core.operator.layout import gathered, is_identity
from wavemdp.core.operator.program import Program
from wavemdp.core.support import memory
from wavemdp.core.support.compiling import spread
from wavemdp.core.support.errors import ModelError, count

MOST_PAIRS = 10**12  # states times actions; one pass over that many takes minutes
_MOST_STORED_PAIRS = 2**31 - 1  # rows are numbered in 32 bits
_STATE_BYTES = 160  # the solver's twenty or so vectors over the stored states
_PAIR_BYTES = 20  # a row number, and two arrays like that of `ahead`
_SHARE_BYTES = 12  # more for each pair with memoryless axes: `shares`, and the chain made of them
_BAN_BYTES = 24  # more under a limit that reads the state, whose costs do not factor
_NO_VECTOR, _NO_MATRIX = np.empty(0), np.empty((0, 0))


def footprint(network: Network, reduce: bool = True) -> int:
    """About the most bytes that a discounted solve holds at once. No step is planned for it."""
    states, actions = network.states.size, network.actions.size
    per_state = _STATE_BYTES + _PAIR_BYTES * actions
    if _is_too_large(network, reduce):
        return per_state * states
    dynamics = network.derived(Dynamics, reduce)
    if dynamics.memoryless:
        per_state += _SHARE_BYTES * actions
    solver = per_state * dynamics.size
    if any(limit.reads_state(network.actions.variables) for limit in network.limits):
        solver += _BAN_BYTES * states * actions
    return network.derived(Elimination, reduce).peak_bytes(solver)


def _is_too_large(network: Network, reduce: bool) -> bool:
    """Whether a model is past exact solving, whatever the memory."""
    actions = network.actions.size
    return (
        not network.actions.numberable
        or network.states.size * actions > MOST_PAIRS
        or network.derived(Dynamics, reduce).size * actions > _MOST_STORED_PAIRS
    )


def _require_solvable(network: Network, reduce: bool) -> None:
    states, actions = network.states.size, network.actions
    what = f"Solving {count(states)} states"
    remedy = "Use plan, which gives a policy and a proved bound, or fewer levels or copies."
    if states > MOST_PAIRS and actions.limits:  # counting the joint actions would list them
        raise ModelError(f"{what} is too large a job. {remedy}")
    if not actions.numberable:
        raise TooManyActionsError if actions.limits else TooManyActionsError(count(actions.size))
    what += f" with {actions.size:,} joint actions" if actions.names else ""
    memory.require(footprint(network, reduce), what, remedy)
    if _is_too_large(network, reduce):
        raise ModelError(f"{what} is too large a job. {remedy}")
    if actions.limits:
        network.derived(feasibility.check_together)


class Operator:
    """The Bellman backup (Tv)(x) = sum over m of p(m) * min over a of Q(x, m, a), in which

        Q(x, m, a) = c(x, m, a) + discount * sum over x' of P(x' | x, a) * v(x').

    A state is a *stored* state x with a value m of the memoryless axes (see `Dynamics`). Vectors
    such as v run over the `size` stored states; if `reduce` is false, those are all the `states`.
    A policy's `choices` run over all states: flat action numbers, or (states, actions)
    probabilities. Costs are minimised, so rewards come negated. Row `rows[a, x]` of `program` is
    P(. | x, a). Results may be handed out again, so callers must not change them.
    """

    def __init__(self, network: Network, reduce: bool = True) -> None:
        _require_solvable(network, reduce)
        self.network, self.can_stop = network, network.can_stop
        self.states, self.actions = network.states.size, network.actions.size
        dynamics = network.derived(Dynamics, reduce)
        self.size, self.stored_axes = dynamics.size, dynamics.stored_axes
        self.memoryless = dynamics.memoryless
        self.program, self.rows = network.derived(Elimination, reduce).program()
        self._rows_in_order = is_identity(self.rows.reshape(-1), self.program.rows)
        self._terms, self._bans = mean_costs(network, network.objective), bans(network)
        scopes = [factor.axes for term in self._terms + self._bans for factor in term]
        self._split = Split(network.states.shape, self.stored_axes, network.actions.shape, scopes)
        self._states = self._split.states(self.memoryless)
        self._action_type = np.min_scalar_type(self.actions - 1)
        # A result, and its certificate, repeat the solver's last backup.
        self._latest_ahead: tuple[np.ndarray, np.ndarray] = _NO_VECTOR, _NO_MATRIX
        self._latest_backup: tuple[np.ndarray, Costs, tuple[np.ndarray, Program]] | None = None

    @staticmethod
    def of(network: Network, reduce: bool = True) -> "Operator":
        """The network's operator, planned once."""
        return network.derived(Operator, reduce)

    @cached_property
    def objective(self) -> Costs:
        """The model's own costs, which methods use unless they are given others."""
        return self._split.costs(self.terms())

    def costs(self, weights: Mapping[str, float] | None = None) -> Costs:
        """c as a weighted sum of costs and metrics, infinite where the action is not allowed."""
        return self.objective if weights is None else self._split.costs(self.terms(weights))

    def terms(self, weights: Mapping[str, float] | None = None) -> list[Term]:
        """`costs` as a sum of products of tensors over the axes of states and actions."""
        terms = self._terms if weights is None else mean_costs(self.network, weights)
        return terms + self._bans

    def table(self, weights: Mapping[str, float] | None = None) -> np.ndarray:
        """`costs` as an (actions, states) array, for an operator that stores every state."""
        total = sum_of(self.terms(weights))
        return total.filled(self.network.actions.shape | self.stored_axes).reshape(self.rows.shape)

    @cached_property
    def start(self) -> np.ndarray:
        """The distribution of x in the first slot. With `first=True`, methods start m too."""
        return over_product(np.multiply, (self.network.start[a] for a in self.stored_axes), 1.0)

    def ahead(self, values: np.ndarray, discount: float) -> np.ndarray:
        """Q less the cost: `discount` times the mean of v(x'), shaped (actions, stored states)."""
        scaled, latest = discount * values, self._latest_ahead
        last = scaled[-1]  # looking at one number usually settles both questions
        if len(latest[0]) and last == latest[0][-1] and (scaled == latest[0]).all():
            return latest[1]
        if not (last or scaled.any()):  # where solvers begin
            return np.zeros(self.rows.shape)
        self._latest_ahead = latest = _NO_VECTOR, _NO_MATRIX  # let go of the memory first
        self._latest_backup = None
        means = self.program.apply(scaled)
        if not self._rows_in_order:
            means = gathered(means, self.rows.reshape(-1), np.empty(self.rows.size))
        self._latest_ahead = latest = scaled, means.reshape(self.rows.shape)
        return latest[1]

    def backup(
        self, values: np.ndarray, discount: float, costs: Costs | None = None
    ) -> tuple[np.ndarray, Program]:
        """Tv, and the `chain` of a policy that attains it."""
        ahead, costs = self.ahead(values, discount), costs or self.objective
        if (latest := self._latest_backup) and latest[0] is ahead and latest[1] is costs:
            return latest[2]
        means = np.zeros(self.size)
        if self.memoryless:
            shares = np.zeros(ahead.shape)
            self._minimise(ahead, costs, means=means, shares=shares)
            result = means, self.program.mix(self.rows, shares)
        else:
            choices = np.empty(self.size, self._action_type)
            self._minimise(ahead, costs, means=means, choices=choices)
            result = means, self.program.select(self.rows, choices)
        self._latest_backup = ahead, costs, result
        return result

    def least(self, ahead: np.ndarray, costs: Costs | None = None) -> np.ndarray:
        """The least Q-value in every state, where Q is the cost plus `ahead`."""
        values = self._over_states(np.dtype(np.float64))
        self._minimise(ahead, costs, values=values)
        return values

    def greedy(self, ahead: np.ndarray, costs: Costs | None = None, tie: float = 0) -> np.ndarray:
        """Choices within `tie` of `least`: an action wins if it beats all before it by `tie`."""
        choices = self._over_states(self._action_type)
        self._minimise(ahead, costs, tie, choices=choices)
        return choices

    def chain(self, choices: np.ndarray, first: bool = False) -> Program:
        """A policy's transition matrix between stored states; in the `first` slot if asked."""
        if choices.ndim == 1 and not self.memoryless:
            return self.program.select(self.rows, self._compact(choices))
        return self.program.mix(self.rows, self.shares(choices, first))

    def shares(self, choices: np.ndarray, first: bool = False) -> np.ndarray:
        """A policy's probability of each action given x, shaped (actions, stored states)."""
        if not self.memoryless:
            taken = choices.T if choices.ndim == 2 else choices == np.arange(self.actions)[:, None]
            return np.array(taken, np.float64, order="C")
        shares = np.zeros(self.rows.shape)
        self._follow(choices, self.objective, first, _NO_VECTOR, shares)
        return shares

    def mean(
        self, choices: np.ndarray, costs: Costs | None = None, first: bool = False
    ) -> np.ndarray:
        """A policy's mean cost of one slot, in each stored state."""
        means = np.zeros(self.size)
        self._follow(choices, costs or self.objective, first, means, _NO_MATRIX)
        return means

    def _over_states(self, dtype: np.dtype) -> np.ndarray:
        remedy = "Ask for single states instead."
        memory.require(self.states * dtype.itemsize, f"An array of {self.states:,} states", remedy)
        return np.empty(self.states, dtype)

    def _compact(self, choices: np.ndarray) -> np.ndarray:
        """Flat action numbers in the one type that this operator's kernels are compiled for."""
        return np.require(choices, self._action_type, ["C", "W"])

    def _minimise(
        self,
        ahead: np.ndarray,
        costs: Costs | None,
        tie: float = 0,
        *,
        means: np.ndarray = _NO_VECTOR,
        shares: np.ndarray = _NO_MATRIX,
        values: np.ndarray = _NO_VECTOR,
        choices: np.ndarray | None = None,
    ) -> None:
        choices = np.empty(0, self._action_type) if choices is None else choices
        given = costs or self.objective, self._states, ahead, float(tie)
        work = self.states * (self.actions + 2)
        spread(minimisation.minimise, self.size, work, *given, means, shares, values, choices)

    def _follow(
        self, choices: np.ndarray, costs: Costs, first: bool, means: np.ndarray, shares: np.ndarray
    ) -> None:
        states = self._split.states(self.network.start) if first else self._states
        for actions, weights in self._weighted(choices):
            given = costs, states, actions, weights
            spread(minimisation.follow, self.size, 10 * self.states, *given, means, shares)

    def _weighted(self, choices: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """A policy as deterministic ones, each with its probability in every state."""
        if choices.ndim == 1:
            yield self._compact(choices), _NO_VECTOR
        else:
            for action, weights in enumerate(choices.T):
                yield np.full(self.states, action, self._action_type), weights.astype(np.float64)
