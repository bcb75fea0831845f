"""A Gymnasium environment as a source of samples."""

import copy
import math
from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache, partial, reduce
from numbers import Real
from typing import Any

import gymnasium
import numpy as np

from wavemdp.core import stepping
from wavemdp.core.arrays import Dense
from wavemdp.core.language.space import Space
from wavemdp.core.log import Log
from wavemdp.core.policies.policy import BasePolicy, Policy
from wavemdp.core.source import REMEMBERED, Indices, Source, Step
from wavemdp.core.structure import Structure
from wavemdp.core.support import memory, progress
from wavemdp.core.support.errors import DataError, ModelError
from wavemdp.gym.spaces import Translator, numberable

_STEPS_PER_REPORT = 4096  # about 30 ms of a quick environment
_TRUE_PROBABILITY = "prob"  # where Gymnasium's toy environments give away their transitions
_NUMBERS = int, np.int64  # observations that can be looked up in a dict, unlike arrays
_NO_SAMPLE = -1, 0, 0.0, 0, False


class GymSource(Source):
    """Steps an environment, and resets it when an episode terminates or is truncated.

    Its metrics are the numbers in the `info` of the first step.
    """

    def __init__(
        self, env: gymnasium.Env, rng: np.random.Generator, structure: Structure | None
    ) -> None:
        ours = (structure.states, structure.actions) if structure else (None, None)
        self._states = Translator(env.observation_space, "state", ours[0])
        self._actions = Translator(env.action_space, "action", ours[1])
        super().__init__(structure or Structure(self._states.space, self._actions.space), True)
        self._env, self._rng, self._first_info = env, rng, True
        self._listed = numberable(self.structure.actions)
        self._numbered = self.structure.states.size < 1 << 63
        states = self.structure.states
        self._is_valid = lru_cache(REMEMBERED)(partial(_is_valid, states)) if states.valid else None
        self._known: dict[object, tuple[Indices, np.ndarray | None]] = {}  # state and mask
        self._reset(int(rng.integers(1 << 31)))

    @property
    def state(self) -> Indices:
        return self._state

    def step(self, action: Indices) -> Step:
        state = self._state
        cost, reached, terminated, truncated, info = self._advance(self._actions.write(action))
        if self._first_info:
            numbers = (name for name, each in info.items() if isinstance(each, Real | np.bool_))
            self.metrics = tuple(
                name for name in numbers if isinstance(name, str) and name != _TRUE_PROBABILITY
            )
            self._first_info = False
        measures = (cost, *map(_or_nan, map(info.get, self.metrics))) if self.metrics else (cost,)
        return Step(state, action, measures, reached, terminated, truncated)

    def restart(self, true_start: bool = True) -> None:
        if not self._fresh:
            self._reset(None)

    def collect(self, steps: int, policy: BasePolicy | None = None, epsilon: float = 0.0) -> Log:
        structure, taken = self.structure, list[Step]()
        numbers = len(structure.states.names) + len(structure.actions.names) + len(self.metrics)
        memory.require(40 * steps * (numbers + 8), f"A log of {steps:,} steps")
        draws = iter(self._rng.random((steps, 2)).tolist())
        act = None if policy is None else self._acting(policy)

        def choose(state: Indices) -> Indices:
            explore, spot = next(draws)
            if act and explore >= epsilon and self._permits(action := act(state)):
                return action
            return self._random_action(spot)

        for step in self.play(steps, choose):
            taken.append(step)
            if not len(taken) % _STEPS_PER_REPORT:
                progress.report("Stepping", len(taken), steps)
        return self.logged(taken)

    def drive(self, learner: tuple, steps: int) -> None:
        """Stops early to let progress be reported, and once every state has shown its mask."""
        number, masks, advance = self.state_number, self.masks, self._advance
        elements = list(map(self._actions.write, self.joint_actions))
        respond = stepping.bound(stepping.respond, (learner,), (_NO_SAMPLE, 0))
        complete = -1 if len(masks) == self.structure.states.size else self.structure.states.size
        state = number(self._state)
        action = respond(_NO_SAMPLE, state)
        for left in reversed(range(min(steps, _STEPS_PER_REPORT))):
            cost, indices, ended, _, _ = advance(elements[action])
            sample = state, action, cost, (reached := number(indices)), ended
            state = number(self._state) if self._fresh else reached
            if not left or len(masks) == complete:
                respond(sample, -1)
                return
            if (action := respond(sample, state)) < 0:
                return

    def allowed(self) -> np.ndarray:
        return super().allowed() if self._mask is None else super().allowed() & self._mask

    @cached_property
    def banned(self) -> np.ndarray:
        banned = ~self.structure.mask()
        for state, mask in self.masks.items():
            banned[state] |= ~mask
        return banned

    def _acting(self, policy: BasePolicy) -> Callable[[Indices], Indices]:
        """The function from a state to the policy's action. A plain table is read directly."""
        table = policy.choices if isinstance(policy, Policy) else None
        if isinstance(table, Dense) and table.data.ndim == 1:
            return lambda state: self.joint_actions[table.data.item(self.state_number(state))]
        return lambda state: tuple(policy.draw(np.array(state), self._rng, self.samples).tolist())

    def _permits(self, action: Indices) -> bool:
        """Whether an action is allowed, as far as a mask over the joint actions can tell."""
        unmasked = self._mask is None and not (self._listed and self.structure.allowed)
        return unmasked or self.allowed()[self.action_number(action)]

    def _random_action(self, spot: float) -> Indices:
        """A uniformly drawn allowed action, given a `spot` that is uniform in [0, 1)."""
        if not self._listed:
            return self._actions.read(self._own_action_space.sample(self._given))
        if self._mask is None and not self.structure.allowed:
            return self.joint_actions[int(spot * len(self.joint_actions))]
        options = self.allowed().nonzero()[0]
        return self.joint_actions[options[int(spot * len(options))]]

    @cached_property
    def _own_action_space(self) -> gymnasium.Space:
        if self.structure.allowed or getattr(self.structure.actions, "limits", ()):
            raise ModelError(
                "An environment with this many joint actions cannot be given random ones that keep "
                "the structure's rules and limits. Give a policy, with epsilon 0."
            )
        space = copy.deepcopy(self._env.action_space)  # seeding it must not touch the user's
        space.seed(int(self._rng.integers(1 << 31)))
        return space

    def _advance(self, element: object) -> tuple[float, Indices, bool, bool, dict[str, object]]:
        """Step the environment. Returns the cost, the state reached, both flags and the info."""
        observation, reward, terminated, truncated, info = self._env.step(element)
        self.samples += 1
        if not math.isfinite(cost := -_or_nan(reward)):
            raise DataError(f"Step {self.samples}: the reward is {reward!r}, not a finite number.")
        self._enter(observation, info, terminated)
        reached, self._fresh = self._state, False
        if terminated or truncated:
            self._reset(None)
        return cost, reached, bool(terminated), bool(truncated), info or {}

    def _reset(self, seed: int | None) -> None:
        self._enter(*self._env.reset(seed=seed))
        self._fresh = True

    def _enter(self, observation: object, info: Mapping[str, object], final: bool = False) -> None:
        """Make an observation the current state, and note the action mask that came with it.

        The `final` state of an episode need not be valid, since no step is taken from it.
        """
        if type(observation) in _NUMBERS and (known := self._known.get(observation)):
            self._state, self._mask = known
            return
        try:
            self._state = self._states.read(observation)
        except (LookupError, OverflowError, TypeError, ValueError):
            raise DataError(
                f"Step {self.samples}: the observation {observation!r} lies outside its space, "
                f"{self._env.observation_space}."
            ) from None
        if self._is_valid and not self._is_valid(self._state):
            if final:
                return
            raise DataError(f"Step {self.samples}: {observation!r} is not a valid state.")
        given = info.get("joint_action_mask", info.get("action_mask")) if info else None
        self._given = given
        self._mask = self._joint_mask(given) if self._listed else None
        # An environment that has masks may leave one out, as `reset` often does, and give it later.
        settled = self._mask is not None or (given is None and self.samples and not self.masks)
        if type(observation) in _NUMBERS and settled and len(self._known) < REMEMBERED:
            self._known[observation] = self._state, self._mask

    def _joint_mask(self, given: object) -> np.ndarray | None:
        """The current state's mask over `joint_actions`, if it has shown one now or before.

        A tuple holds one mask per action variable.
        """
        if given is None and not self.masks:
            return None
        state = self.state_number(self._state) if self._numbered else -1
        if given is None or state in self.masks:
            return self.masks.get(state)
        parts = given if isinstance(given, tuple) else [given]
        mask = reduce(np.logical_and.outer, [np.asarray(part) != 0 for part in parts]).reshape(-1)
        if len(mask) != self._actions.theirs.size:
            raise DataError(
                f"Step {self.samples}: the action mask {given!r} does not fit the action space."
            )
        if not (mask := mask[self._actions.their_numbers]).any():  # as in a terminal state
            return None
        if self._numbered:
            self.masks[state] = mask
            if "banned" in vars(self):
                self.banned[state] |= ~mask
        return mask


def _is_valid(states: Space, state: Indices) -> bool:
    return all(test.at(states.named(np.array(state))) for test in states.valid)


def _or_nan(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        return math.nan
