"""Making what the user passed as a policy into a table over a model's states and actions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from wavemdp.core.arrays import Dense, StateArray
from wavemdp.core.factors.tables import Table
from wavemdp.core.factors.tensor import Tensor, combine, distinct_rows
from wavemdp.core.language import rules
from wavemdp.core.language.distributions import SUM_TOLERANCE
from wavemdp.core.language.limits import limits_of
from wavemdp.core.language.network import Network
from wavemdp.core.language.space import Space
from wavemdp.core.policies import functions
from wavemdp.core.policies.constraints import breach
from wavemdp.core.policies.local import LocalPolicy
from wavemdp.core.policies.policy import BasePolicy, Policy, RuleChoices, foreign
from wavemdp.core.policies.priorities import Priority
from wavemdp.core.policies.scores import ScorePolicy
from wavemdp.core.support import memory
from wavemdp.core.support.errors import ModelError

_ONLY_ACTION = Table("The policy", range(1), Tensor((), np.array(0)))
_CHUNK = 1 << 16  # states whose value indices are listed at once, which bounds the memory


@dataclass(frozen=True, eq=False)
class Decisions:
    """What a policy has to fit: states, actions, and the boolean tensors of allowed pairs."""

    states: Space
    actions: Space
    allowed: Sequence[Tensor] = ()
    groups: Mapping[str, list[str]] = field(default_factory=dict)  # copied names, for rules
    network: Network | None = field(default=None, kw_only=True)  # its parts, for priority rules

    @staticmethod
    def of_network(network: Network) -> "Decisions":
        """The states, actions and allowed pairs of a checked model."""
        given = network.states, network.actions, network.allowed, network.declared.groups
        return Decisions(*given, network=network)

    @property
    def hidden(self) -> tuple[str, ...]:
        """The states that no policy may read."""
        return self.network.hidden if self.network else ()

    def mask(self, multi_indices: np.ndarray | None = None) -> np.ndarray:
        """Which joint actions are allowed in some states; in all of them by default."""
        count = self.states.size if multi_indices is None else len(multi_indices)
        memory.require(3 * count * self.actions.size, f"The allowed actions of {count:,} states")
        mask = np.ones((count, self.actions.size), np.bool_)
        actions = self.actions.named(self.actions.multi_indices())
        for allow in self.allowed:
            if multi_indices is None:
                tied = allow.take(self.states.columns | self.actions.columns)
                mask &= tied.filled(self.states.shape | self.actions.shape).reshape(mask.shape)
            else:
                mask &= allow.at(self.states.named(multi_indices[:, None]) | actions)
        return mask

    def same(self, other: "Decisions") -> bool:
        """Whether both have the same valid states and allowed actions."""
        if not (self.states.matches(other.states) and self.actions.matches(other.actions)):
            return False
        mine, theirs = [*self.states.valid, *self.allowed], [*other.states.valid, *other.allowed]
        return len(mine) == len(theirs) and all(
            a.sizes == b.sizes and np.array_equal(a.data, b.on(a.axes))
            for a, b in zip(mine, theirs, strict=True)
        )

    def policy(self, given: object) -> Policy:
        """Check a policy, a result, an array, a function or a priority rule, and tabulate it."""
        given = getattr(given, "policy", given)
        if given is None:
            if self.actions.size > 1:
                raise ModelError(f"Give a policy: the model has the actions {self.actions}.")
            given = Policy(RuleChoices(self.states, _ONLY_ACTION), self.actions)
        if isinstance(given, Priority):
            if self.network is None:
                raise ModelError("A priority rule needs its model here: priority(...).on(model).")
            given = given.fitted(self.network)
        if isinstance(given, Policy):
            given.verify()
            phases = [(self.policy(Policy(c, given.actions)).choices, n) for c, n in given.schedule]
            choices = self._unseeing(self._moved(given))
            return replace(self._allowed(choices, given.guessed), schedule=tuple(phases))
        if isinstance(given, ScorePolicy):
            functions.refuse_hidden((n for each in given.scores for n in each.axes), self.hidden)
            return self._allowed(self._listed(given))
        if isinstance(given, LocalPolicy) and self.network is not None:
            return self._allowed(self._array(given.fitted(self.network).table(self.states)))
        if isinstance(given, BasePolicy) or hasattr(given, "act"):
            raise ModelError("A controller with memory is no table. Use monte_carlo or simulate.")
        if callable(given):
            return self._allowed(self._tabulated(given))
        return self._allowed(self._unseeing(self._array(given)))

    def _unseeing(self, choices: StateArray) -> StateArray:
        """Refuse choices that differ between two states which only a hidden variable parts."""
        if isinstance(choices, RuleChoices):
            functions.refuse_hidden(choices.table.parents, self.hidden)
        elif self.hidden:
            data = np.moveaxis(np.asarray(choices), int(choices.horizon is not None), 0)
            multi_indices = self.states.multi_indices()
            for name in self.hidden:
                others = np.delete(multi_indices, self.states.names.index(name), axis=1)
                _, groups = distinct_rows(others)
                examples = np.empty_like(data)
                examples[groups] = data
                functions.refuse_hidden([name] * bool((examples[groups] != data).any()), [name])
        return choices

    def _listed(self, policy: ScorePolicy) -> StateArray:
        """A score policy's action in every state."""
        if not (self.states.matches(policy.states) and self.actions.matches(policy.actions)):
            raise foreign(policy, self.states, self.actions)
        size = self.states.size
        memory.require(8 * size, "A table of the policy's actions", "Use monte_carlo.")
        numbers = np.empty(size, np.int64)
        for low in range(0, size, _CHUNK):
            states = self.states.multi_indices(np.arange(low, min(low + _CHUNK, size)))
            actions = policy.actions_at(states)
            found = numbers[low : low + _CHUNK] = self.actions.index(actions)
            if found.min() < 0:
                raise self._breach(states[found.argmin()], actions[found.argmin()])
        return Dense(self.states, numbers)

    def _moved(self, policy: Policy) -> StateArray:
        """A table's choices, renumbered for these states and actions."""
        theirs, choices = policy.states, policy.choices
        flat = theirs.is_anonymous and theirs.sizes == (self.states.size,)
        flat_actions = policy.actions.is_anonymous and policy.actions.sizes == (self.actions.size,)
        if not (flat or self.states.resembles(theirs)) or not (
            flat_actions or self.actions.resembles(policy.actions)
        ):
            raise foreign(policy, self.states, self.actions)
        if theirs is self.states and policy.actions is self.actions:
            return choices
        data, timed = np.asarray(choices), choices.horizon is not None
        if not flat and (theirs.valid or self.states.valid or not self.states.matches(theirs)):
            multi_indices = self.states.multi_indices()
            places = theirs.index(theirs.adopt(multi_indices, self.states))
            if places.min() < 0:
                where = self.states.describe(multi_indices[places.argmin()])
                raise ModelError(f"The policy belongs to another model: it lacks {where}.")
            data = data.take(places, axis=int(timed))
        if flat_actions:
            return Dense(self.states, data, timed)
        actions = self.actions.adopt(policy.actions.multi_indices(), policy.actions)
        own = self.actions.index(actions)  # -1 for those that this model's limits forbid
        if (wrong := (data > 0) & (own < 0) if policy.randomised else own[data] < 0).any():
            spot = tuple(np.argwhere(wrong)[0])
            action = actions[spot[-1] if policy.randomised else data[spot]]
            raise self._breach(self.states.multi_indices(spot[int(timed)]), action)
        if policy.randomised:
            chances, data = data, np.zeros((*data.shape[:-1], self.actions.size))
            data[..., own[own >= 0]] = chances[..., own >= 0]
        else:
            data = own[data]
        return Dense(self.states, data, timed)

    def _array(self, given: object) -> StateArray:
        data = rules.as_floats("A policy that is no Policy or function", given)
        states, actions = self.states.size, self.actions.size
        if data.shape == (states,):
            wrong = ~((data >= 0) & (data < actions) & (data == data.round()))
            problem = f"is not an action number from 0 to {actions - 1}"
        elif data.shape == (states, actions):
            wrong = ~((data >= 0).all(axis=1) & (abs(data.sum(axis=1) - 1) <= SUM_TOLERANCE))
            problem = "is not a distribution"
        else:
            raise ModelError(
                f"A policy array has shape ({states},) for action numbers or ({states}, {actions}) "
                f"for probabilities, not {data.shape}."
            )
        if wrong.any():
            raise ModelError(f"Entry {wrong.argmax()} of the policy, {data[wrong][0]}, {problem}.")
        single = data.ndim == 1
        return Dense(self.states, data.astype(np.int64) if single else data / data.sum(1)[:, None])

    def _tabulated(self, rule: Callable[..., object]) -> StateArray:
        arguments = functions.state_arguments(rule, self.states, self.groups, self.hidden)
        function, reader = rules.positional(rule), functions.ActionReader(self.actions)

        def number(action: object) -> int:
            if (found := int(self.actions.index(np.array(reader.indices(action), np.int64)))) < 0:
                raise ModelError(f"returns {action!r}, which breaks a limit")
            return found

        def call(*given: object) -> object:
            return reader.hashable(function(*given))

        table = rules.tabulate(functions.LABEL, call, arguments, number, range(self.actions.size))
        functions.refuse_faults(table, self.states, self.actions)
        return RuleChoices(self.states, table)

    def _allowed(self, choices: StateArray, guessed: bool = False) -> Policy:
        """The policy of these choices. Forbidden ones are refused, or replaced if `guessed`."""
        if not self.allowed:
            return Policy(choices, self.actions)
        if isinstance(choices, RuleChoices):  # checked on its own table, for models of any size
            self._check_rule(choices.table)
            return Policy(choices, self.actions)
        mask, data = self.mask(), np.asarray(choices)
        randomised = Policy(choices, self.actions).randomised
        taken = data > 0 if randomised else data[..., None] == np.arange(self.actions.size)
        wrong = taken & ~mask
        if not wrong.any():
            return Policy(choices, self.actions)
        if guessed and not randomised:
            data = np.where(wrong.any(axis=-1), mask.argmax(axis=1), data)
            return Policy(Dense(self.states, data, choices.horizon is not None), self.actions)
        *_, state, action = np.argwhere(wrong)[0]
        raise self._breach(self.states.multi_indices(state), self.actions.multi_indices(action))

    def _check_rule(self, table: Table) -> None:
        conditionals = table.distributions
        owners = np.arange(len(conditionals)).repeat(conditionals.counts)
        for number in np.unique(conditionals.outcomes):
            taking = np.isin(table.rows.data, owners[conditionals.outcomes == number])
            action = self.actions.multi_indices(number)
            fixed = {name: Tensor((), i) for name, i in self.actions.named(action).items()}
            for allow in self.allowed:
                banned = Tensor(allow.axes, ~allow.data).take(fixed)
                both = combine(np.logical_and, [Tensor(table.parents, taking), banned])
                if found := functions.valid_example(self.states, both):
                    raise self._breach(found[0], action)

    def _breach(self, state: np.ndarray, action: np.ndarray) -> ModelError:
        limits = limits_of(self.actions)
        allow_rules = self.network.allow_rules if self.network else self.allowed
        return breach(self.states, self.actions, allow_rules, limits, state, action)
