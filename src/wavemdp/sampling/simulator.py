"""Simulating a model slot by slot, into a log."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from wavemdp.core.factors.blocks import Block
from wavemdp.core.factors.tables import Conditionals
from wavemdp.core.factors.tensor import Tensor, distinct_rows
from wavemdp.core.language.model import Model, as_model
from wavemdp.core.language.network import Network
from wavemdp.core.log import Log
from wavemdp.core.policies.decisions import Decisions
from wavemdp.core.policies.policy import Policy, RuleChoices
from wavemdp.core.support import memory, progress
from wavemdp.core.support.compiling import kernel
from wavemdp.core.support.errors import whole
from wavemdp.sampling import sampler as slots
from wavemdp.sampling.sampler import AGE, DEADLINE, ENDED, STATE, TRAJECTORY, Sampler
from wavemdp.sampling.stages import (
    Stages,
    compile_stages,
    draw,
    generator,
    new_registers,
    uniform,
)

CHUNK = 1 << 19  # steps in one kernel call, which Ctrl-C has to wait for
TIME = "#time"


class Simulator:
    """A model compiled for sampling, and the registers of one path through it.

    It restarts from a uniformly drawn state every `trajectory` steps or, if that is None,
    follows one path from the start.
    """

    def __init__(
        self,
        model: Model,
        rng: np.random.Generator,
        trajectory: int | None = None,
        metrics: Sequence[str] = (),
    ) -> None:
        self._network = network = model.network
        self._rewards = model.rewards
        self._names = slots.register_names(network) | {TIME: AGE}
        self._metrics, self._discount = metrics, model.discount
        self._random = compile_stages(uniform_blocks(network), self._names)
        self.sampler = slots.compile_sampler(network, trajectory is not None, metrics)
        self.registers = new_registers(max(self._names.values()) + 1, rng)
        self.trajectory = 0 if trajectory is None else whole("trajectory", trajectory)
        self.registers[TRAJECTORY] = self.trajectory
        slots.begin(self.sampler, self.registers)

    def restart(self) -> None:
        slots.begin(slots.compile_sampler(self._network, False, self._metrics), self.registers)
        self.registers[DEADLINE] = 0

    def collect(self, steps: int, policy: Policy | None = None, epsilon: float = 0.0) -> Log:
        network, count = self._network, len(self._network.states.names)
        memory.require(
            20 * steps * (2 * count + 3 + len(self._metrics)), f"A log of {steps:,} steps"
        )
        chosen = (
            self._random
            if policy is None
            else compile_stages([policy_block(policy, network)], self._names)
        )
        states, reached = np.empty((2, steps, count), np.int64)
        actions, ended = np.empty(steps, np.int64), np.empty(steps, np.bool_)
        measures = np.empty((1 + len(self._metrics), steps))
        sizes = np.array(network.actions.sizes, np.int64)
        chunk = max(CHUNK // len(self._names) * 8, 1)
        for low in range(0, steps, chunk):
            given = self.sampler, self.registers, chosen, self._random, float(epsilon), sizes
            _record(low, min(low + chunk, steps), *given, states, actions, measures, reached, ended)
            progress.report("Simulating", low, steps)
        return Log(
            states,
            actions if network.actions.names else None,
            measures[0],
            reached,
            terminated=ended,
            metrics=dict(zip(self._metrics, measures[1:], strict=True)),
            space=network.states,
            action_space=network.actions,
            discount=self._discount,
            rewards=self._rewards,
        )


def simulate(model: Model, policy: Any = None, *, steps: int, seed: Any = None) -> Log:
    """Follow one path from the start, and begin again whenever an episode ends.

    With no policy, actions are drawn uniformly from the allowed ones. The log holds every cost
    and metric of every slot.

    >>> import wavemdp as wm
    >>> log = wm.simulate(wm.models.arq(), steps=100_000, seed=1)
    >>> round(float(log.metrics["throughput"].mean()), 1)
    0.5
    """
    network = as_model(model).network
    fitted = None if policy is None else Decisions.of_network(network).policy(policy)
    simulator = Simulator(model, generator(seed), metrics=list(network.declared.measures))
    if fitted is not None and fitted.horizon:
        simulator.registers[[DEADLINE, TRAJECTORY]] = fitted.horizon
    return simulator.collect(whole("steps", steps), fitted)


def uniform_blocks(network: Network) -> list[Block]:
    """Blocks that draw a uniformly chosen allowed action."""
    blocks = []
    for choice in network.choices:
        actions = {n: size for n, size in choice.sizes.items() if n in network.actions.variables}
        states = {n: size for n, size in choice.sizes.items() if n not in actions}
        if actions:
            outcomes = np.argwhere(np.ones(tuple(actions.values())))
            masks, rows = distinct_rows(choice.filled(states | actions).reshape(-1, len(outcomes)))
            masks[~masks.any(axis=1)] = True  # only in invalid states
            conditionals = Conditionals.from_dense(masks / masks.sum(axis=1, keepdims=True))
            where = Tensor(tuple(states), rows.reshape(tuple(states.values())))
            blocks.append(Block(tuple(actions), outcomes, where, conditionals))
    return blocks


def policy_block(policy: Policy, network: Network) -> Block:
    """The block that draws a policy's action."""
    space, actions = network.states, network.actions
    if isinstance(policy.choices, RuleChoices):
        rows, conditionals = policy.choices.table.rows, policy.choices.table.distributions
    else:
        sizes = ({TIME: policy.horizon} if policy.horizon else {}) | space.shape
        memory.require(
            64 * space.size * (policy.horizon or 1), f"A policy for {space.size:,} states"
        )
        data, conditionals = np.asarray(policy.choices), Conditionals.certain(actions.size)
        if policy.randomised:
            conditionals = Conditionals.from_dense(data.reshape(-1, actions.size))
            data = np.arange(len(conditionals))
        spread = {
            axis.name: Tensor(
                tuple(space.names[i] for i in axis.positions), np.maximum(axis.ranks, 0)
            )
            for axis in space.axes
            if axis.name not in space.variables
        }
        rows = Tensor(tuple(sizes), data.reshape(tuple(sizes.values()))).take(spread)
    return Block(actions.names, actions.multi_indices(), rows, conditionals)


@kernel
def _record(
    low: int,
    high: int,
    sampler: Sampler,
    registers: np.ndarray,
    chosen: Stages,
    random: Stages,
    epsilon: float,
    sizes: np.ndarray,
    states: np.ndarray,
    actions: np.ndarray,
    measures: np.ndarray,
    reached: np.ndarray,
    ended: np.ndarray,
) -> None:
    count = states.shape[1]
    for row in range(low, high):
        draw(random if uniform(registers) < epsilon else chosen, registers)
        actions[row] = 0
        for variable, size in enumerate(sizes):
            actions[row] = actions[row] * size + registers[STATE + 2 * count + variable]
        for variable in range(count):
            states[row, variable] = registers[STATE + variable]
        slots.move(sampler, registers)
        for variable in range(count):
            reached[row, variable] = registers[STATE + variable]
        for which in range(len(measures)):
            measures[which, row] = slots.measure(sampler, registers, which)
        ended[row] = registers[ENDED]
        if slots.is_over(registers):
            slots.begin(sampler, registers)
