"""A Gymnasium environment as a source of samples."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from numbers import Real
from typing import Any

import gymnasium
import numpy as np

from wavemdp.core import stepping
from wavemdp.core.arrays import Dense
from wavemdp.core.language.limits import limits_of, listable
from wavemdp.core.language.space import Space
from wavemdp.core.log import Log
from wavemdp.core.policies.policy import BasePolicy, Policy
from wavemdp.core.policies.randoms import RandomActions
from wavemdp.core.results import Learned
from wavemdp.core.source import REMEMBERED, Indices, Source, Step
from wavemdp.core.structure import Structure
from wavemdp.core.support import memory, progress
from wavemdp.core.support.errors import DataError, ModelError
from wavemdp.gym.bins import Bins
from wavemdp.gym.interface import UNREADABLE, Interface, Translator
from wavemdp.gym.masks import EACH, JOINT, joint_mask, masks_by_variable, unfit

_STEPS_PER_REPORT = 4096  # about 30 ms of a quick environment
_TRUE_PROBABILITY = "prob"  # where Gymnasium's toy environments give away their transitions
_NO_SAMPLE = -1, 0, 0.0, 0, False
# One sample in 10 goes to choosing cuts, up to 1,000. If they are independent, each bin's share is
# then right to about 0.03.
_SAMPLES_PER_PILOT, _LONGEST_PILOT = 10, 1000


class GymSource(Source):
    """Steps an environment, and resets it when an episode terminates or is truncated.

    Its metrics are the numbers in the `info` of the first step. Cuts that `bins` leaves open are
    chosen from a pilot of random steps, which is part of the first of the `budgets`. A result to
    `resume` brings its own cuts.
    """

    def __init__(
        self,
        env: gymnasium.Env,
        rng: np.random.Generator,
        structure: Structure | None,
        bins: "Bins | None" = None,
        budgets: Sequence[int] = (),
        resume: object = None,
    ) -> None:
        self._env, self._rng, self._first_info = env, rng, True
        self._parsed: dict[object, np.ndarray] = {}  # masks, by their bytes
        steps = budgets and min(budgets[0] // 2, budgets[-1] // _SAMPLES_PER_PILOT, _LONGEST_PILOT)
        observe = partial(self._run_pilot, structure, steps) if steps else None
        self._interface = Interface.of(env, structure, bins, observe, resume)
        self._states, self._actions = self._interface.observations, self._interface.actions
        super().__init__(structure or Structure(self._states.space, self._actions.space), True)
        self._listed = listable(self.structure.actions)
        self._numbered = self.structure.states.numberable
        states = self.structure.states
        self._is_valid = lru_cache(REMEMBERED)(partial(_is_valid, states)) if states.valid else None
        # The state and its mask, by observation and the bytes of the mask that came with it.
        self._known: dict[object, tuple[Indices, np.ndarray | None]] = {}
        self._reset(int(rng.integers(1 << 31)))

    def completed(self, result: Learned) -> Learned:
        details = {**result.details, "interface": self._interface}
        details |= {"cuts": self._interface.cuts} if self._interface.cuts else {}
        notes = [f"{self.pilot:,} of the samples went to choosing the cuts"] * bool(self.pilot)
        samples = result.samples + self.pilot
        return replace(result, samples=samples, details=details, notes=(*result.notes, *notes))

    @property
    def state(self) -> Indices:
        return self._state

    def step(self, action: Indices) -> Step:
        state = self._state
        if self._mask is not None and not self._mask[self.action_number(action)]:
            action = self.joint_actions[self.allowed().argmax()]  # the state's mask has narrowed
        cost, reached, terminated, truncated, info = self._advance(self._actions.write(action))
        info = info or {}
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
        write, joint = self._actions.write, self.joint_actions
        # An environment may edit an array that it is given, so only numbers are made beforehand.
        elements = list(map(write, joint)) if isinstance(self._actions.template, int) else None
        respond = stepping.bound(stepping.respond, (learner,), (_NO_SAMPLE, 0))
        complete = -1 if len(masks) == self.structure.states.size else self.structure.states.size
        state = number(self._state)
        action = respond(_NO_SAMPLE, state)
        for left in reversed(range(min(steps, _STEPS_PER_REPORT))):
            element = elements[action] if elements else write(joint[action])
            cost, indices, ended, _, _ = advance(element)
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
        if not self._listed and self._within_limits:
            return self._within_limits(self._state)
        if not self._listed:
            return self._draw_each(self.structure, self._actions, self._given)
        if self._mask is None and not self.structure.allowed:
            return self.joint_actions[int(spot * len(self.joint_actions))]
        options = self.allowed().nonzero()[0]
        return self.joint_actions[options[int(spot * len(options))]]

    @cached_property
    def _within_limits(self) -> RandomActions | None:
        known = self.structure
        if not (known.allow_rules or limits_of(known.actions)):
            return None
        return RandomActions(known.states, known.actions, known.allow_rules, self._rng)

    def _draw_each(
        self, structure: Structure | None, actions: Translator, given: object
    ) -> Indices:
        """A random action, drawn variable by variable, since joint actions are too many to list."""
        if structure and (structure.allowed or limits_of(structure.actions)):
            raise ModelError(
                "An environment with this many joint actions cannot be given random ones that keep "
                "the structure's rules and limits. Give bins as cuts."
            )
        space, sizes = self._env.action_space, actions.theirs.sizes
        if given is None:
            return actions.adopt(tuple(self._rng.integers(sizes).tolist()))
        if (masks := masks_by_variable(space, sizes, given)) is None:
            raise unfit(space, given)
        return actions.adopt(tuple(int(self._rng.choice(mask.nonzero()[0])) for mask in masks))

    def _run_pilot(
        self, structure: Structure | None, steps: int, actions: Translator
    ) -> Iterator[object]:
        """The observations of random steps. Those that end an episode are left out."""
        if structure and structure.allowed:
            raise ModelError("This structure's allow rules read the levels, so give bins as cuts.")
        self._actions = actions
        joint = actions.space.multi_indices().tolist() if listable(actions.space) else None
        observation, info = self._env.reset(seed=int(self._rng.integers(1 << 31)))
        while self.pilot < steps:
            yield observation
            given, is_joint = _mask_in(observation, info)
            if joint is None:
                action = self._draw_each(structure, actions, given)
            elif given is None:
                action = tuple(joint[self._rng.integers(len(joint))])
            else:
                action = tuple(joint[self._rng.choice(self._parse(given, is_joint).nonzero()[0])])
            observation, _, terminated, truncated, info = self._env.step(actions.write(action))
            self.pilot += 1
            if terminated or truncated:
                observation, info = self._env.reset()
            progress.report("Choosing cuts", self.pilot, steps)

    def _advance(self, element: object) -> tuple[float, Indices, bool, bool, dict[str, object]]:
        """Step the environment. Returns the cost, the state reached, both flags and the info."""
        observation, reward, terminated, truncated, info = self._env.step(element)
        self.samples += 1
        try:
            cost = -float(reward)
        except (TypeError, ValueError):  # with a `Box` of actions, it is often an array of one
            cost = -_or_nan(np.squeeze(reward) if isinstance(reward, np.ndarray) else None)
        if not math.isfinite(cost):
            raise DataError(f"Step {self.samples}: the reward is {reward!r}, not a finite number.")
        if not (terminated or truncated):
            self._enter(observation, info)
            self._fresh = False
            return cost, self._state, False, False, info
        if terminated:  # the state need not be valid, since no step is taken from it
            reached = self._read(observation)
        else:
            self._enter(observation, info, cut=True)
            reached = self._state
        self._reset(None)
        return cost, reached, bool(terminated), bool(truncated), info

    def _reset(self, seed: int | None) -> None:
        self._enter(*self._env.reset(seed=seed))
        self._fresh = True

    def _enter(self, observation: object, info: Mapping[str, Any], cut: bool = False) -> None:
        """Make an observation the current state, and note the action mask that came with it.

        Where an episode is `cut` short, a mask of zeros says only that it is over.
        """
        try:  # this runs in every step, so what was seen before costs one look-up
            if (given := info.get(JOINT)) is None:
                given = info.get(EACH)
            key = observation if given is None else (observation, given.tobytes())
            self._state, self._mask = self._known[key]
            self._given = given
            return
        except KeyError:
            is_key = not cut
        except (AttributeError, TypeError):  # the mask is no array, or the observation holds one
            is_key = False
        given, is_joint = _mask_in(observation, info)
        if cut and isinstance(given, np.ndarray) and not given.any():
            given = None
        self._given = given
        self._state, self._mask = self._read(observation), None
        if self._is_valid and not self._is_valid(self._state):
            raise DataError(f"Step {self.samples}: {observation!r} is not a valid state.")
        if self._listed and (given is not None or self.masks):
            self._mask = self._state_mask(given, is_joint)
        # An environment that has masks may leave one out, as `reset` often does, and give it later.
        settled = given is not None or (self.samples and not self.masks)
        if is_key and settled and len(self._known) < REMEMBERED:
            self._known[key] = self._state, self._mask

    def _read(self, observation: object) -> Indices:
        try:
            return self._states.read(observation)
        except UNREADABLE:
            raise DataError(
                f"Step {self.samples}: the observation {observation!r} lies outside its space, "
                f"{self._env.observation_space}."
            ) from None

    def _state_mask(self, given: object, is_joint: bool) -> np.ndarray | None:
        """The joint actions that every mask shown in the current state has allowed.

        A policy sees only the state, so no other action is safe for it to take.
        """
        if not self._numbered:
            return None if given is None else self._parse(given, is_joint)
        before = self.masks.get(state := self.state_number(self._state))
        if given is None or (mask := self._parse(given, is_joint)) is before:
            return before
        if before is not None and (mask >= before).all():
            return before
        if not (mask := mask if before is None else mask & before).any():
            raise DataError(
                f"Step {self.samples}: the action mask changes within the state "
                f"{self.structure.states.describe(np.array(self._state))}, and no action is always "
                "allowed. Put what decides the mask into the observation, or cut the bins there."
            )
        if before is not None or not self.masks:
            self._known.clear()
        self.masks[state] = mask
        if "banned" in vars(self):
            self.banned[state] |= ~mask
        return mask

    def _parse(self, given: object, is_joint: bool) -> np.ndarray:
        """A mask over `joint_actions`."""
        key = isinstance(given, np.ndarray) and (given.tobytes(), given.shape, is_joint)
        if (mask := self._parsed.get(key)) is None:
            grid = joint_mask(self._env.action_space, self._actions.theirs.sizes, given, is_joint)
            if not (mask := grid[*self._actions.their_indices.T]).any():
                raise DataError(f"The mask {given!r:.200} allows no action of the structure.")
            if key and len(self._parsed) < REMEMBERED:
                self._parsed[key] = mask
        return mask


def _mask_in(observation: object, info: Mapping[str, object] | None) -> tuple[Any, bool]:
    """The mask that comes with an observation, if any, and whether it is over joint actions."""
    if info and (given := info.get(JOINT)) is not None:
        return given, True
    if info and (given := info.get(EACH)) is not None:
        return given, False
    return observation.get(EACH) if isinstance(observation, dict) else None, False


def _is_valid(states: Space, state: Indices) -> bool:
    return all(test.at(states.named(np.array(state))) for test in states.valid)


def _or_nan(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        return math.nan
