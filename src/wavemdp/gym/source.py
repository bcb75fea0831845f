"""A Gymnasium environment as a source of samples."""

import math
from functools import reduce
from typing import Any

import gymnasium
import numpy as np

from wavemdp.core.language.space import Space
from wavemdp.core.log import Log
from wavemdp.core.policies.policy import Policy
from wavemdp.core.source import LiveSource
from wavemdp.core.structure import Structure
from wavemdp.core.support import memory, progress
from wavemdp.core.support.errors import DataError, ModelError
from wavemdp.gym.spaces import variables_of

_MOST_ACTIONS = 1 << 16


class GymSource(LiveSource):
    """Steps an environment, and resets it when an episode terminates or is truncated.

    `masks` holds the `action_mask` of each state in which the environment has given one.
    """

    def __init__(
        self, env: gymnasium.Env[Any, Any], rng: np.random.Generator, structure: Structure | None
    ) -> None:
        states, self._observations = variables_of(env.observation_space, "state")
        actions, layout = variables_of(env.action_space, "action")
        if actions.size > _MOST_ACTIONS:
            raise ModelError(
                f"{actions.size:,} joint actions are too many; the limit is {_MOST_ACTIONS:,}."
            )
        self._places: np.ndarray | None = None  # of the observations, among a structure's states
        multi_indices = actions.multi_indices()
        if structure is not None:
            self._places = _places(states, structure.states, "observation")
            multi_indices = multi_indices[_places(actions, structure.actions, "action").argsort()]
        super().__init__(structure or Structure(states, actions), rewards=True)
        self._actions = [
            layout.write(iter(actions.decode(each).values())) for each in multi_indices
        ]
        self._order = actions.index(multi_indices)
        self._digits = [(values[0], len(values)) for values in states.variables.values()]
        self._env, self._rng = env, rng
        self.masks: dict[int, np.ndarray] = {}
        self._numbers: dict[Any, int] = {}
        self._state = self._age = 0
        self._reset(int(rng.integers(1 << 31)))

    @property
    def state(self) -> int:
        return self._state

    @property
    def age(self) -> int:
        return self._age

    def step(self, action: int) -> tuple[float, int, bool]:
        observation, reward, terminated, truncated, info = self._env.step(self._actions[action])
        self.samples += 1
        self._age += 1
        try:
            cost = -float(reward)
        except (TypeError, ValueError):
            cost = math.nan
        if not math.isfinite(cost):
            raise DataError(f"Step {self.samples}: the reward is {reward!r}, not a finite number.")
        reached = self._state = self._observe(observation, info)
        if terminated or truncated:
            self._reset(None)
        return cost, reached, bool(terminated)

    def restart(self) -> None:
        if self._age:
            self._reset(None)

    def allowed(self, state: int) -> np.ndarray:
        multi_indices = (
            self.structure.states.multi_indices([state]) if self.structure.allowed else None
        )
        known = (
            self.structure.mask(multi_indices)[0]
            if multi_indices is not None
            else np.ones(len(self._actions), np.bool_)
        )
        return known & self.masks.get(state, True)

    def mask(self) -> np.ndarray:
        mask = self.structure.mask()
        for state, seen in self.masks.items():
            mask[state] &= seen
        return mask

    def collect(self, steps: int, policy: Policy | None = None, epsilon: float = 0.0) -> Log:
        space, first = self.structure.states, self.samples
        memory.require(40 * steps * (len(space.names) + 4), f"A log of {steps:,} steps")
        table = None if policy is None else policy.choices.full()
        rows = []
        for explore, spot in self._rng.random((steps, 2)).tolist():
            state = self._state
            entry = None if table is None or explore < epsilon else table[state]
            action = self._choose(state, entry, spot)
            rows.append((state, action, *self.step(action)))
            if not len(rows) % 1024:
                progress.report("Stepping", len(rows), steps)
        states, actions, costs, reached, ended = zip(*rows, strict=True) if rows else [()] * 5
        log = Log(
            space.multi_indices(states),
            actions,
            costs,
            space.multi_indices(reached),
            terminated=ended,
            space=space,
            action_space=self.structure.actions,
            rewards=True,
        )
        if self.structure.known:
            self.structure.check(log, first)
        return log

    def _choose(self, state: int, entry: Any, spot: float) -> int:
        """The policy's action where it is allowed, otherwise a uniformly drawn allowed one."""
        if state not in self.masks and not self.structure.allowed:
            if entry is None:
                return int(spot * len(self._actions))
            if not entry.ndim:
                return int(entry)
        weights = allowed = self.allowed(state)
        if entry is not None:
            if not entry.ndim and allowed[entry]:
                return int(entry)
            if entry.ndim and (entry * allowed).any():
                weights = entry * allowed
        totals = weights.cumsum()
        return int(totals.searchsorted(spot * totals[-1], side="right"))

    def _reset(self, seed: int | None) -> None:
        self._state, self._age = self._observe(*self._env.reset(seed=seed)), 0

    def _observe(self, observation: Any, info: dict[str, Any]) -> int:
        key = observation if type(observation) in (int, np.int64) else None  # quick to look up
        if (state := self._numbers.get(key)) is None:
            state = self._number(observation)
            if key is not None:
                self._numbers[key] = state
        if info and state not in self.masks:
            mask = info.get("joint_action_mask", info.get("action_mask"))
            if mask is not None:
                self._note(state, mask)
        return state

    def _number(self, observation: Any) -> int:
        state = 0
        try:
            for value, (low, size) in zip(
                self._observations.read(observation), self._digits, strict=True
            ):
                index = int(value) - low
                if not 0 <= index < size or index + low != value:
                    raise ValueError(value)
                state = state * size + index
            if self._places is not None and (state := int(self._places[state])) < 0:
                raise ValueError(observation)
        except (LookupError, OverflowError, TypeError, ValueError):
            raise DataError(
                f"Step {self.samples}: the observation {observation!r} lies outside its space, "
                f"{self._env.observation_space}"
                + ("." if self._places is None else ", or is not a valid state.")
            ) from None
        return state

    def _note(self, state: int, given: Any) -> None:
        parts = given if isinstance(given, tuple) else [given]
        mask = reduce(np.logical_and.outer, [np.asarray(part) != 0 for part in parts]).reshape(-1)
        if len(mask) != len(self._actions):
            raise DataError(
                f"Step {self.samples}: the action mask {given!r} does not fit the action space."
            )
        if mask.any():  # a terminal state may allow nothing
            self.masks[state] = mask[self._order]


def _places(theirs: Space, ours: Space, kind: str) -> np.ndarray:
    """The structure's flat number for each of the environment's; -1 where it is not valid."""
    if theirs.sizes == (ours.size,):
        return np.arange(ours.size)
    if not ours.resembles(theirs):
        raise ModelError(f"The {kind} space {theirs} does not match the structure's {ours}.")
    return ours.index(ours.adopt(theirs.multi_indices(), theirs))
