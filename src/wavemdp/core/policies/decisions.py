"""Fitting what the user passed as a policy to a model's states and actions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from wavemdp.core.arrays import Dense, StateArray
from wavemdp.core.factors.tables import Table
from wavemdp.core.factors.tensor import Tensor, combine
from wavemdp.core.language import rules
from wavemdp.core.language.declarations import Declarations
from wavemdp.core.language.distributions import SUM_TOLERANCE
from wavemdp.core.language.network import Network
from wavemdp.core.language.space import Space
from wavemdp.core.policies.policy import Policy, RuleChoices
from wavemdp.core.support import memory
from wavemdp.core.support.errors import ModelError

_ONLY_ACTION = Table("The policy", range(1), Tensor((), np.array(0)))


@dataclass(frozen=True, eq=False)
class Decisions:
    """What a policy has to fit: states, actions, and the boolean tensors of allowed pairs."""

    states: Space
    actions: Space
    allowed: Sequence[Tensor] = ()
    groups: Mapping[str, list[str]] = field(default_factory=dict)  # copied names, for rules

    @staticmethod
    def of_network(network: Network) -> "Decisions":
        """The states, actions and allowed pairs of a checked model."""
        return Decisions(network.states, network.actions, network.allowed, network.declared.groups)

    def mask(self, multi_indices: np.ndarray | None = None) -> np.ndarray:
        """Which joint actions are allowed in some states; in all of them by default."""
        count = self.states.size if multi_indices is None else len(multi_indices)
        memory.require(3 * count * self.actions.size, f"The allowed actions of {count:,} states")
        mask = np.ones((count, self.actions.size), np.bool_)
        for rule in self.allowed:
            if multi_indices is None:
                sizes = self.states.shape | self.actions.shape
                mask &= rule.take(self.states.columns).filled(sizes).reshape(mask.shape)
            else:
                columns = self.states.named(multi_indices[:, None])
                mask &= rule.at(columns | self.actions.named(self.actions.multi_indices()))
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

    def policy(self, given: Any) -> Policy:
        """Check a Policy, a result, an array or a rule, and fit it to these states."""
        given = getattr(given, "policy", given)
        if given is None:
            if self.actions.size > 1:
                raise ModelError(f"Give a policy: the model has the actions {self.actions}.")
            given = Policy(RuleChoices(self.states, _ONLY_ACTION), self.actions)
        if isinstance(given, Policy):
            return self._allowed(self._moved(given), given.guessed)
        return self._allowed(self._tabulated(given) if callable(given) else self._array(given))

    def _moved(self, policy: Policy) -> StateArray:
        theirs, choices = policy.states, policy.choices
        flat = theirs.is_anonymous and theirs.sizes == (self.states.size,)
        flat_actions = policy.actions.is_anonymous and policy.actions.sizes == (self.actions.size,)
        if not (flat or self.states.resembles(theirs)) or not (
            flat_actions or self.actions.resembles(policy.actions)
        ):
            raise ModelError(
                f"The policy belongs to another model. It maps {theirs} to {policy.actions}, and "
                f"this model has {self.states} and {self.actions}."
            )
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
        if not flat_actions:
            own = self.actions.index(
                self.actions.adopt(policy.actions.multi_indices(), policy.actions)
            )
            data = data[..., own.argsort()] if policy.randomised else own[data]
        return Dense(self.states, data, timed)

    def _array(self, given: Any) -> StateArray:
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

    def _tabulated(self, rule: Any) -> StateArray:
        label, names = "The policy", self.actions.names
        states = dict(self.states.variables)
        groups = {name: each for name, each in self.groups.items() if states.keys() >= set(each)}
        declared, function = Declarations(states, groups=groups), rules.positional(rule)
        arguments = declared.arguments(label, rules.argument_names(label, rule, None))

        def call(*given: Any) -> Any:
            result = function(*given)
            if isinstance(result, dict) and result.keys() == set(names):
                result = [result[name] for name in names]
                return result[0] if len(names) == 1 else tuple(result)
            return tuple(result) if isinstance(result, list) else result

        def accept(value: Any) -> int:
            values = (value,) if len(names) == 1 else value
            if not isinstance(values, tuple) or len(values) != len(names):
                raise ModelError(f"returns {value!r}, and needs one value each for {names}")
            try:
                return int(
                    self.actions.index(self.actions.encode(dict(zip(names, values, strict=True))))
                )
            except ModelError as error:
                raise ModelError(f"returns {value!r}: {str(error).rstrip('.')}") from None

        table = rules.tabulate(label, call, arguments, accept, range(self.actions.size))
        if unknown := set(table.parents) - set(self.states.names):
            raise ModelError(f"A policy reads the current state, not {unknown.pop()!r}.")
        if table.faults is not None:
            where = self._example(Tensor(table.parents, table.faults >= 0))
            if where is not None:
                fault = Tensor(table.parents, table.faults).at(self.states.named(where))
                raise ModelError(
                    f"{label} {table.messages[int(fault)]}, at {self.states.describe(where)}."
                )
        return RuleChoices(self.states, table)

    def _example(self, holds: Tensor) -> np.ndarray | None:
        """A valid state in which a boolean tensor holds."""
        holds = holds.take(self.states.columns)
        if not holds.data.any():
            return None
        spot = np.unravel_index(holds.data.argmax(), holds.data.shape)
        ranks = dict(zip(holds.axes, spot, strict=True))
        return np.concatenate([axis.rows[ranks.get(axis.name, 0)] for axis in self.states.axes])

    def _allowed(self, choices: StateArray, guessed: bool = False) -> Policy:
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
        raise self._forbidden(self.states.multi_indices(state), action)

    def _check_rule(self, table: Table) -> None:
        conditionals = table.distributions
        for action in np.unique(conditionals.outcomes):
            owners = np.arange(len(conditionals)).repeat(conditionals.counts)[
                conditionals.outcomes == action
            ]
            takes = Tensor(table.parents, np.isin(table.rows.data, owners))
            values = self.actions.named(self.actions.multi_indices(action))
            for rule in self.allowed:
                banned = Tensor(rule.axes, ~rule.data).take(
                    {n: Tensor((), v) for n, v in values.items()}
                )
                if (where := self._example(combine(np.logical_and, [takes, banned]))) is not None:
                    raise self._forbidden(where, action)

    def _forbidden(self, multi_index: np.ndarray, action: int) -> ModelError:
        return ModelError(
            f"The policy takes {self.actions.describe(self.actions.multi_indices(action))} at "
            f"{self.states.describe(multi_index)}, where that is not allowed."
        )
