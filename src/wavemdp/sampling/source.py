"""A model as a source of samples."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from wavemdp.core.language.model import Model
from wavemdp.core.log import Log
from wavemdp.core.policies.policy import Policy
from wavemdp.core.source import LiveSource
from wavemdp.core.structure import Structure
from wavemdp.sampling import sampler as slots
from wavemdp.sampling.packed import WORD, compile_packed
from wavemdp.sampling.sampler import AGE, STATE
from wavemdp.sampling.simulator import Simulator


class ModelSource(LiveSource):
    """The compiled simulator. Learners' kernels may drive `sampler` and `registers` directly.

    It restarts from a uniformly drawn state every `trajectory` steps or, if that is None,
    follows one path from the start.
    """

    def __init__(
        self,
        model: Model,
        rng: np.random.Generator,
        trajectory: int | None = None,
        structure: Structure | None = None,
        metrics: Sequence[str] = (),
    ) -> None:
        self._network = network = model.network
        super().__init__(
            structure or Structure(network.states, network.actions, network.allowed), model.rewards
        )
        self._simulator = Simulator(model, rng, trajectory, metrics)
        self.sampler, self.registers = self._simulator.sampler, self._simulator.registers
        self.trajectory = self._simulator.trajectory

    @property
    def state(self) -> int:
        return slots.flat_state(self.sampler, self.registers)

    @property
    def age(self) -> int:
        return int(self.registers[AGE])

    def step(self, action: int) -> tuple[float, int, bool]:
        self.samples += 1
        return slots.step(self.sampler, self.registers, int(action))[:3]

    def drive(self, loop: Callable[[Any, np.ndarray, int], tuple[int, int]]) -> int:
        """Run `loop(world, registers, state)`, which calls `take_step` on the fastest simulator.

        The loop returns how many steps it took, which are counted, and the state it ended in.
        """
        state, space = self.state, self._network.states
        variables = self.registers[STATE : STATE + len(space.names)]
        if compiled := compile_packed(self._network, self.trajectory > 0):
            self.registers[WORD] = variables @ compiled[1]
        steps, state = loop(compiled[0] if compiled else self.sampler, self.registers, state)
        variables[:] = space.multi_indices(state)
        self.samples += steps
        return steps

    def restart(self) -> None:
        self._simulator.restart()

    def allowed(self, state: int) -> np.ndarray:
        return self.structure.mask(self.structure.states.multi_indices([state]))[0]

    def collect(self, steps: int, policy: Policy | None = None, epsilon: float = 0.0) -> Log:
        log = self._simulator.collect(steps, policy, epsilon)
        self.samples += steps
        return replace(log, space=self.structure.states, action_space=self.structure.actions)
