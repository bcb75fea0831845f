"""A model as a Gymnasium environment."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np

from wavemdp.core import stepping
from wavemdp.core.factors.tensor import Tensor
from wavemdp.core.language.builder import Builder
from wavemdp.core.language.model import Model, as_model
from wavemdp.core.policies.decisions import Decisions
from wavemdp.core.support.errors import ModelError, whole
from wavemdp.gym.spaces import gym_space
from wavemdp.sampling import sampler as slots
from wavemdp.sampling.sampler import AGE, ENDED, STATE
from wavemdp.sampling.source import check_action, take_slot
from wavemdp.sampling.stages import new_registers

Info = dict[str, Any]


class ModelEnv(gymnasium.Env):
    """The environment that `to_gymnasium` returns, and whose formats it describes."""

    def __init__(self, model: Model, trajectory: int | None = None) -> None:
        model.network.check_supported("to_gymnasium", hidden=True)
        self._metrics = tuple(model.network.declared.measures)
        self._events = model.network.observed if model.network.hidden else ()
        model = _reporting(model, self._events)
        self._network = network = model.network
        self.discount, actions = model.discount, network.actions
        self._trajectory = 0 if trajectory is None else whole("trajectory", trajectory)
        measures = tuple(network.declared.measures)
        self._sampler = slots.compile_sampler(network, trajectory is not None, measures)
        self._count = max(slots.register_names(network).values()) + 1
        self._registers, self._measures = np.empty(0, np.int64), np.empty(1 + len(measures))
        self._visible = np.flatnonzero([name in network.visible for name in network.states.names])
        self._no_events = [len(network.nodes[key].values) for key in self._events]
        sizes = [*map(len, network.visible.values()), *(size + 1 for size in self._no_events)]
        self.observation_space, self.action_space = gym_space(sizes), gym_space([*actions.sizes])
        self._listed = actions.multi_indices() if actions.numberable else None  # value indices
        self._masked = actions.numberable and bool(network.allowed)
        # The elements of the action space, in the order of `_listed`.
        elements = [] if self._listed is None else self._listed.tolist()
        if elements and (actions.limits or not actions.names):
            self.action_space = gymnasium.spaces.Discrete(len(elements))
            elements = [[number] for number in range(len(elements))]
        self._numbers = {tuple(element): number for number, element in enumerate(elements)}

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        super().reset(seed=seed)
        self._registers = new_registers(self._count, self.np_random)
        slots.begin(self._sampler, self._registers)
        return self._observe({}, self._no_events)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Info]:
        if not len(registers := self._registers):
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        indices, first = self._indices(action), STATE + 2 * len(self._network.states.names)
        registers[first : first + len(indices)] = indices
        self._take_slot(registers, self._measures)
        cost, *measures = self._measures.tolist()
        info = dict(zip(self._metrics, measures, strict=False))
        observation, info = self._observe(info, measures[len(info) :])
        truncated = bool(registers[AGE] == self._trajectory)
        return observation, 0.0 - cost, bool(registers[ENDED]), truncated, info

    def __getstate__(self) -> dict[str, object]:
        return {name: each for name, each in vars(self).items() if name != "_take_slot"}

    @cached_property
    def _take_slot(self) -> Callable[[np.ndarray, np.ndarray], None]:
        return stepping.bound(take_slot, (self._sampler,), (self._registers, self._measures))

    def _state(self) -> np.ndarray:
        return self._registers[STATE : STATE + len(self._network.states.names)].copy()

    def _indices(self, action: Any) -> np.ndarray:
        """The value indices of the action to take, for an element of the action space."""
        given = tuple(np.asarray(action).ravel().tolist())
        if self._listed is None:
            check_action(self._network, self._state(), given)
            return np.array(given)
        number = self._numbers.get(given) if self._network.actions.names else 0
        if number is None:
            raise ModelError(f"The action {action!r} lies outside {self.action_space}.")
        if self._masked and not self._mask[number]:
            number = int(self._mask.argmax())
        return self._listed[number]

    def _observe(self, info: Info, events: Sequence[float]) -> tuple[Any, Info]:
        """The observation, and `info` with the action masks added."""
        state = self._state()
        if self._masked:
            self._mask = Decisions.of_network(self._network).mask(state[None])[0]
            info["action_mask"] = joint = self._mask.astype(np.int8)
            if isinstance(self.action_space, gymnasium.spaces.MultiDiscrete):
                sizes = self._network.actions.sizes
                grid = joint.reshape(sizes)
                each = (grid.swapaxes(0, i).reshape(n, -1).max(axis=1) for i, n in enumerate(sizes))
                info |= {"action_mask": tuple(each), "joint_action_mask": joint}
        if self._network.hidden:
            state = np.array([*state[self._visible], *events] or [0], np.int64)
        return state if len(state) > 1 else state[0], info


def _reporting(model: Model, events: Sequence[str]) -> Model:
    """The model with further metrics, which hold the value index of each of the `events`."""
    if not events:
        return model
    builder = Builder(model.copy())
    for key in events:
        indices = np.arange(len(model.network.nodes[key].values), dtype=np.float64)
        builder.metric(builder.private(key), [[Tensor((key,), indices)]])
    return builder.model


def to_gymnasium(model: Model, *, trajectory: int | None = None) -> gymnasium.Env:
    """Return a Gymnasium environment that simulates a model. Its reward is minus the cost.

    Observations and actions are value indices: `Discrete` for one variable, `MultiDiscrete` for
    several. Under a `limit`, the action is `Discrete` and numbers the joint actions that are left.
    `info` holds each cost and metric of the slot by name. `info["action_mask"]` shows what is
    allowed, and the first allowed action replaces any other. Past 65,536 joint actions the action
    is `MultiDiscrete`, there is no mask, and a forbidden action is an error.

    Hidden states are left out of the observation. It then ends with the observed events of the
    slot before, each of which has one more value, its last, for the start of an episode.

    With `trajectory`, episodes begin in a uniformly drawn state and are truncated after that many
    steps.

    >>> import wavemdp as wm
    >>> env = wm.to_gymnasium(wm.models.multi_access())
    >>> env.reset(seed=0)[0].tolist()
    [0, 0, 0, 0]
    """
    return ModelEnv(as_model(model), trajectory)
