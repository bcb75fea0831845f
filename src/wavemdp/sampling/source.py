"""A model as a source of samples."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from operator import contains

import numpy as np

from wavemdp.core import stepping
from wavemdp.core.language.model import Model
from wavemdp.core.language.network import Network
from wavemdp.core.log import Log
from wavemdp.core.policies.policy import BasePolicy, Policy
from wavemdp.core.source import Indices, Source, Step
from wavemdp.core.structure import Structure
from wavemdp.core.support.compiling import kernel
from wavemdp.core.support.dispatch import version
from wavemdp.core.support.errors import ModelError
from wavemdp.sampling import sampler as slots
from wavemdp.sampling.actors import fit_policy
from wavemdp.sampling.packed import WORD, compile_packed
from wavemdp.sampling.sampler import AGE, DEADLINE, ENDED, STATE, Sampler
from wavemdp.sampling.simulator import Simulator


class ModelSource(Source):
    """A simulated model. Its tables stay private: learners get only what they draw from it.

    It restarts from a uniformly drawn state every `trajectory` steps or, if that is None,
    follows one path from the start. Its metrics are all the model's costs and metrics.
    """

    def __init__(
        self,
        model: Model,
        rng: np.random.Generator,
        trajectory: int | None = None,
        structure: Structure | None = None,
    ) -> None:
        self._network = network = model.network
        super().__init__(
            structure or Structure(network.states, network.actions, network.allowed), model.rewards
        )
        self._rng, self.metrics = rng, tuple(network.declared.measures)
        self._simulator = simulator = Simulator(model, rng, trajectory, self.metrics)
        self.trajectory, self._registers = simulator.trajectory, simulator.registers
        count = len(network.states.names)
        self._state = self._registers[STATE:][:count]
        self._action = self._registers[STATE + 2 * count :][: len(network.actions.names)]
        self._measures = np.empty(1 + len(self.metrics))

    @property
    def state(self) -> Indices:
        return tuple(self._state.tolist())

    def step(self, action: Indices) -> Step:
        state, registers = self.state, self._registers
        check_action(self._network, self._state, action)
        self._action[:] = action
        self._take_slot()
        self.samples += 1
        flags = bool(registers[ENDED]), bool(registers[AGE] == registers[DEADLINE])
        step = Step(state, action, tuple(self._measures.tolist()), self.state, *flags)
        if any(flags):
            self.restart(true_start=False)
        return step

    def restart(self, true_start: bool = True) -> None:
        if true_start:
            self._simulator.restart()
        else:
            slots.begin(self._simulator.sampler, self._registers)

    def collect(self, steps: int, policy: BasePolicy | None = None, epsilon: float = 0.0) -> Log:
        # A table is taken to fit already, since checking it would visit every state.
        fitted = (
            policy if isinstance(policy, Policy) else fit_policy(policy, self._network, self._rng)
        )
        log = self._simulator.collect(steps, fitted, epsilon)
        self.samples += steps
        structure = self.structure
        return self._keep(replace(log, space=structure.states, action_space=structure.actions))

    def drive(self, learner: tuple, steps: int) -> None:
        network, state = self._network, self.state_number(self.state)
        simulator: tuple
        if packed := compile_packed(network, self.trajectory > 0):
            simulator, units = packed
            self._registers[WORD] = self._state @ units
        else:
            simulator = slots.compile_sampler(network, self.trajectory > 0)
        steps, state = stepping.run(steps, learner, simulator, self._registers, state, True)
        self._state[:] = network.states.multi_indices(state)
        self.samples += steps

    @cached_property
    def _take_slot(self) -> Callable[[], None]:
        return stepping.bound(take_slot, (self._simulator.sampler, self._registers, self._measures))


def check_action(network: Network, state: np.ndarray, action: Sequence[int]) -> None:
    """Raise unless `action` holds the value indices of a joint action allowed in `state`."""
    actions = network.actions
    if len(action) != len(actions.sizes) or not all(
        map(contains, map(range, actions.sizes), action)
    ):
        raise ModelError(f"{action} are not the value indices of an action among {actions}.")
    if network.allow_rules or network.limits:
        columns = network.states.named(state) | actions.named(np.array(action, np.int64))
        broken = [limit.label for limit in network.limits if not limit.holds(columns)]
        if broken or not all(test.at(columns) for test in network.allow_rules):
            raise ModelError(
                f"{broken[0] if broken else 'An allow rule'} forbids "
                f"{actions.describe(np.array(action))} at {network.states.describe(state)}."
            )


@kernel
def take_slot(sampler: Sampler, registers: np.ndarray, measures: np.ndarray) -> None:
    """Draw a slot under the action in the registers, and write down its cost and its metrics."""
    slots.move(sampler, registers)
    for which in range(len(measures)):
        measures[which] = slots.measure(sampler, registers, which)


@version(stepping.take_step)
def _take_step(sampler: Sampler, registers: np.ndarray, action: int) -> stepping.Outcome:
    cost, reached, ended, following = slots.step(sampler, registers, action)
    return action, cost, reached, ended, following
