"""A model as a Gymnasium environment."""

from typing import Any

import gymnasium
import numpy as np

from wavemdp.core.language.model import Model, as_model
from wavemdp.core.policies.decisions import Decisions
from wavemdp.core.support.errors import ModelError, whole
from wavemdp.gym.spaces import gym_space
from wavemdp.sampling import sampler as slots
from wavemdp.sampling.sampler import AGE, ENDED, STATE
from wavemdp.sampling.source import take_slot
from wavemdp.sampling.stages import new_registers


class ModelEnv(gymnasium.Env[Any, Any]):
    """See `to_gymnasium`."""

    def __init__(self, model: Model, trajectory: int | None = None) -> None:
        self._network = network = model.network
        self.discount = model.discount
        self.observation_space = gym_space(network.states)
        self.action_space = gym_space(network.actions)
        self._trajectory = 0 if trajectory is None else whole("trajectory", trajectory)
        self._metrics = tuple(network.declared.measures)
        self._sampler = slots.compile_sampler(network, trajectory is not None, self._metrics)
        self._count = max(slots.register_names(network).values()) + 1
        self._numbers = {
            tuple(row): i for i, row in enumerate(network.actions.multi_indices().tolist())
        }
        self._listed = list(self._numbers)
        self._registers = np.empty(0, np.int64)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._registers = new_registers(self._count, self.np_random)
        slots.begin(self._sampler, self._registers)
        return self._observe()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not len(self._registers):
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        number = self._numbers.get(
            tuple(np.ravel(action).tolist()) if self._network.actions.names else ()
        )
        if number is None:
            raise ModelError(f"The action {action!r} lies outside {self.action_space}.")
        if self._network.allowed and not self._mask[number]:
            number = int(self._mask.argmax())
        first = STATE + 2 * len(self._network.states.names)
        self._registers[first:][: len(self._listed[number])] = self._listed[number]
        take_slot(self._sampler, self._registers, measures := np.empty(1 + len(self._metrics)))
        cost, *metrics = measures.tolist()
        observation, info = self._observe()
        truncated = bool(self._registers[AGE] == self._trajectory)
        return (
            observation,
            0.0 - cost,
            bool(self._registers[ENDED]),
            truncated,
            dict(zip(self._metrics, metrics, strict=True)) | info,
        )

    def _observe(self) -> tuple[Any, dict[str, Any]]:
        network, info = self._network, dict[str, Any]()
        state = self._registers[STATE : STATE + len(network.states.names)].copy()
        if network.allowed:
            self._mask = Decisions.of_network(network).mask(state[None])[0]
            info["action_mask"] = joint = self._mask.astype(np.int8)
            if len(sizes := network.actions.sizes) > 1:
                grid = joint.reshape(sizes)
                each = (grid.swapaxes(0, i).reshape(n, -1).max(axis=1) for i, n in enumerate(sizes))
                info = {"action_mask": tuple(each), "joint_action_mask": joint}
        return state if len(state) > 1 else state[0], info


def to_gymnasium(model: Model, *, trajectory: int | None = None) -> gymnasium.Env[Any, Any]:
    """An environment whose reward is minus the model's cost.

    Observations and actions are value indices: `Discrete` for one variable, `MultiDiscrete` for
    several. `info["action_mask"]` shows what is allowed, and the first allowed action replaces
    any other. With `trajectory`, episodes begin in a uniformly drawn state and are truncated
    after that many steps.

    >>> import wavemdp as wm
    >>> env = wm.to_gymnasium(wm.models.multi_access())
    >>> env.reset(seed=0)[0].tolist()
    [0, 0, 0, 0]
    """
    return ModelEnv(as_model(model), trajectory)
