"""What every policy answers, the controller that runs one, and the policy that is a table."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from wavemdp.core.arguments import Seed, generator
from wavemdp.core.arrays import Dense, StateArray, state_and_time
from wavemdp.core.factors.tables import Table
from wavemdp.core.language.space import Space
from wavemdp.core.policies import thresholds
from wavemdp.core.support import memory, storage
from wavemdp.core.support.errors import ModelError, whole
from wavemdp.core.support.files import PathLike


class BasePolicy(ABC):
    """What every kind of policy can do: be called on a state, run as a controller, and be saved.

    A subclass without memory defines `distribution`, in which a state or an action has one value
    index for each variable. One with memory also overrides `controller`.
    """

    actions: Space

    @property
    @abstractmethod
    def states(self) -> Space: ...

    @property
    def horizon(self) -> int | None:
        """The number of slots of a policy that changes with time."""
        return None

    @abstractmethod
    def distribution(self, state: np.ndarray, time: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """The `(choices, action variables)` actions taken in a state, and their probabilities."""

    def draw(self, state: np.ndarray, rng: np.random.Generator, time: int = 0) -> np.ndarray:
        """One action for a state."""
        actions, chances = self.distribution(state, time)
        return actions[0 if len(actions) == 1 else rng.choice(len(actions), p=chances)]

    def __call__(self, time: int = 0, /, *unnamed: object, **state: object) -> Any:
        """The action's value in one state: a dict of values for several action variables.

        A copied name takes a sequence, as in `age=[3, 7]`. Where the policy randomises, the result
        is `{value: probability}`, with tuples for several action variables.
        """
        if unnamed:
            example = f"policy({self.states.names[0]}=...)"
            raise ModelError(f"Give the states by their names, as in {example}: {self.states}.")
        actions, chances = self.distribution(
            *state_and_time(self.states, self.horizon, state, time)
        )
        values = [action_value(self.actions, each) for each in actions]
        if len(values) == 1:
            return values[0]
        keys = values if len(self.actions.names) == 1 else [tuple(v.values()) for v in values]
        return dict(zip(keys, chances.tolist(), strict=True))

    def controller(self, seed: Seed = None) -> "Controller":
        """Return a `Controller`, which runs the policy slot by slot. `seed` fixes its draws.

        >>> import wavemdp as wm
        >>> policy = wm.solve(wm.models.multi_access(transmitters=1)).policy
        >>> policy.controller(seed=0).act(buffer_0=9, channel_0=0)
        1
        """
        return Controller(self, generator(seed))

    def save(self, path: PathLike) -> None:
        """Write the policy to a file that `wavemdp.load` opens."""
        storage.write(self, path)


class Controller:
    """Runs a policy slot by slot, in a loop of your own. `policy.controller()` makes one.

    It holds the policy's memory, if there is any, counts the slots, and draws the random choices.

    >>> import wavemdp as wm
    >>> controller = wm.solve(wm.models.multi_access(transmitters=1)).policy.controller(seed=0)
    >>> controller.act(buffer_0=9, channel_0=0), controller.time
    (1, 1)
    """

    def __init__(self, policy: BasePolicy, rng: np.random.Generator) -> None:
        self._policy, self._rng, self.time = policy, rng, 0

    def act(self, /, **state: object) -> Any:
        """This slot's action, from the visible states: a dict for several action variables."""
        policy = self._policy
        indices, time = state_and_time(policy.states, policy.horizon, state, self.time)
        self.time = time + 1
        return action_value(policy.actions, policy.draw(indices, self._rng, time))

    def observe(self, /, **events: object) -> None:
        """Take note of the slot's observed events. A policy without memory needs none."""

    def reset(self) -> None:
        """Begin a new episode. Only a horizon's clock starts again; a schedule's goes on."""
        if self._policy.horizon:
            self.time = 0


def foreign(policy: BasePolicy, states: Space, actions: Space) -> ModelError:
    """The error for a policy whose variables are not the model's."""
    return ModelError(
        f"The policy belongs to another model. It maps {policy.states} to {policy.actions}, and "
        f"this model has {states} and {actions}."
    )


def action_value(actions: Space, multi_index: np.ndarray) -> Any:
    """An action as users see it: its value, or a dict of values for several variables."""
    values = actions.decode(multi_index)
    return values[actions.names[0]] if len(values) == 1 else values


@storage.saved("policy")
@dataclass(frozen=True, eq=False, repr=False)
class Policy(BasePolicy):
    """A policy that is a table of what to do in each state. Call it with a state's values.

    `choices` holds the number of the joint action for each state, or a row of probabilities.
    `guessed` marks a policy that was learned without knowing which actions are allowed: where a
    model forbids its choice, it takes the first allowed action.

    A `schedule` lists phases, each with deterministic choices and a length in slots. Controllers
    and simulations then follow the phases in turn, from the start of the run, in place of
    `choices`, which must have the same long-run occupancy.

    >>> import wavemdp as wm
    >>> policy = wm.solve(wm.models.multi_access(transmitters=1)).policy
    >>> policy(buffer_0=9, channel_0=0), np.asarray(policy).shape
    (1, (60,))
    """

    choices: StateArray
    actions: Space
    guessed: bool = False
    schedule: tuple[tuple[StateArray, float], ...] = ()

    @property
    def states(self) -> Space:
        """The state variables and their values."""
        return self.choices.states

    @property
    def horizon(self) -> int | None:
        """The number of slots, if the table changes with time, and otherwise None."""
        return self.choices.horizon

    @property
    def randomised(self) -> bool:
        """Whether the table holds probabilities, and not one action for each state."""
        return len(self.choices.shape) == (2 if self.horizon is None else 3)

    def distribution(self, state: np.ndarray, time: int = 0) -> tuple[np.ndarray, np.ndarray]:
        (entry,) = self.choices.at(state[None], time)
        numbers = entry.nonzero()[0] if entry.ndim else entry[None]
        return self.actions.multi_indices(numbers), entry[numbers] if entry.ndim else np.ones(1)

    def draw(self, state: np.ndarray, rng: np.random.Generator, time: int = 0) -> np.ndarray:
        if not self.schedule:
            return super().draw(state, rng, time)
        choices, _ = self.schedule[self.phase(time)]
        return self.actions.multi_indices(choices.at(state[None])[0])

    def phase(self, time: int) -> int:
        """The phase of the `schedule` in the slot `time`, counted from the start of the run."""
        ends = np.cumsum([length for _, length in self.schedule])
        return int(ends.searchsorted(time % ends[-1], "right"))

    def verify(self) -> None:
        """Check the tables and the schedule, since kernels follow them without looking."""
        for choices in self.choices, *(phase for phase, _ in self.schedule):
            if not _fits(choices, self.actions):
                raise ModelError(
                    f"A policy holds action numbers from 0 to {self.actions.size - 1}, or a "
                    "probability for each."
                )
        if not all(0 <= length < math.inf for _, length in self.schedule) or (
            self.schedule and not any(length for _, length in self.schedule)
        ):
            raise ModelError("The phases of a schedule need finite lengths, and not all zero.")

    def probabilities(self) -> np.ndarray:
        """The probability of each joint action in each state."""
        if self.randomised:
            return np.asarray(self.choices)
        size = 9 * self.states.size * self.actions.size * (self.horizon or 1)
        memory.require(size, f"The action probabilities of {self.states.size:,} states")
        return (np.asarray(self.choices)[..., None] == np.arange(self.actions.size)).astype(float)

    def thresholds(self, time: int = 0) -> "thresholds.Thresholds":
        """The policy in words, such as "send when queue >= 3"; or else empty, with a `reason`.

        `time` is the slot to describe, of a policy for a finite horizon.

        >>> import wavemdp as wm
        >>> model = wm.models.multi_access(transmitters=1)
        >>> wm.evaluate(model, lambda buffer_0: int(buffer_0 > 2)).policy.thresholds()
        ['send_0 when buffer_0 >= 3']
        """
        if (size := math.prod(self.states.sizes)) > thresholds.MOST_STATES:
            raise ModelError(
                f"Thresholds are sought in up to {thresholds.MOST_STATES:,} combinations of state "
                f"values, and this policy has {size:,}. Draw a slice with plots.policy_map."
            )
        time = whole("time", time, 0, self.horizon - 1) if self.horizon else 0
        return thresholds.describe(self.states, self.actions, self.choices.full(time))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        if self.randomised:
            raise ModelError("A randomised policy has no array of actions: use probabilities().")
        memory.require(9 * self.states.size, f"An array of {self.states.size:,} actions")
        return np.asarray(self.choices, dtype or np.int64)

    def __repr__(self) -> str:
        kind = "randomised " if self.randomised else ""
        names = ", ".join(self.actions.names) or "no action"
        return f"<{kind}policy for {names} in {self.states.size:,} states>"


@storage.saved("rule choices")
@dataclass(frozen=True, eq=False, repr=False)
class RuleChoices(StateArray):
    """The choices of a rule that reads only some of the variables."""

    space: Space
    table: Table

    @property
    def states(self) -> Space:
        return self.space

    def at(self, multi_indices: np.ndarray, time: int = 0) -> np.ndarray:
        rows = np.broadcast_to(
            self.table.rows.at(self.space.named(multi_indices)), len(multi_indices)
        )
        if self.table.conditionals is None:
            return rows.copy()
        return self.table.conditionals.matrix(len(self.table.values))[rows].toarray()


def _fits(choices: StateArray, actions: Space) -> bool:
    """Whether stored choices name only these actions. Computed ones are right by construction."""
    if isinstance(choices, RuleChoices):
        table = choices.table
        return (
            table.rows.sizes.items() <= choices.space.named_sizes.items()
            and _are_indices(table.rows.data, len(table.distributions))
            and _are_indices(table.distributions.outcomes, actions.size)
        )
    if not isinstance(choices, Dense):
        return True
    if choices.data.ndim == 1 + choices.timed:
        return _are_indices(choices.data, actions.size)
    return choices.data.shape[1 + choices.timed :] == (actions.size,)


def _are_indices(data: np.ndarray, count: int) -> bool:
    return data.dtype.kind in "biu" and 0 <= data.min() <= data.max() < count
