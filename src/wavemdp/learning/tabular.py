"""Q-learning: one update rule, driven by the simulator, an environment or a log."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from wavemdp.core import memory, progress
from wavemdp.core.arrays import Dense
from wavemdp.core.errors import choose, number
from wavemdp.core.kernels import inlined, kernel
from wavemdp.core.policy import Policy
from wavemdp.core.results import Learned
from wavemdp.core.source import LiveSource, Source
from wavemdp.sampling import sampler as slots
from wavemdp.sampling.sampler import Sampler
from wavemdp.sampling.simulator import CHUNK, ModelSource
from wavemdp.sampling.stages import new_registers, uniform


class Rates(NamedTuple):
    """The step size at the n-th visit of a pair is `first / (1 + decay * (n - 1))`."""

    discount: float
    epsilon: float
    first: float
    decay: float


def q_learning(
    source: Source,
    budgets: Sequence[int],
    discount: float,
    rng: np.random.Generator,
    *,
    epsilon: float = 0.25,
    step_size: str | float = "rescaled",
) -> Iterator[Learned]:
    """Equation 2 of Bozkus and Mitra, with epsilon-greedy exploration."""
    schedules = {"rescaled": (1.0, 1 - discount), "harmonic": (0.5, 1.0)}
    schedule = (
        choose("step_size", step_size, schedules)
        if isinstance(step_size, str)
        else (number("step_size", step_size, 0, 1), 0.0)
    )
    rates = Rates(discount, number("epsilon", epsilon, 0, 1), *schedule)
    states, actions = source.structure.states.size, source.structure.actions.size
    memory.require(40 * states * actions, f"A Q-table of {states:,} states and {actions:,} actions")
    q = np.where(source.structure.mask(), 0.0, np.inf)
    visits, registers = np.zeros(q.shape), new_registers(1, rng)
    for budget in budgets:
        while steps := min(
            budget - source.samples, CHUNK if isinstance(source, ModelSource) else 4096
        ):
            if isinstance(source, ModelSource):
                _simulate(steps, q, visits, rates, source.sampler, source.registers)
                source.samples += steps
            elif isinstance(source, LiveSource):
                _interact(steps, q, visits, rates, source, registers)
            else:
                log = source.collect(steps)
                flat = log.space.index(log.states), log.space.index(log.next_states)
                _replay(q, visits, rates, flat[0], log.choices, log.costs, flat[1], log.terminated)
            progress.report("Learning", source.samples, budgets[-1])
        yield from_q(source, q, discount, "q")


def from_q(source: Source, q: np.ndarray, discount: float, method: str, **details: Any) -> Learned:
    """The result whose policy is greedy for a (states, actions) table of costs-to-go."""
    structure, sign = source.structure, -1.0 if source.rewards else 1.0
    return Learned(
        method=method,
        samples=source.samples,
        discount=discount,
        policy=Policy(
            Dense(structure.states, q.argmin(axis=1)), structure.actions, not structure.known
        ),
        values=Dense(structure.states, sign * q.min(axis=1)),
        q=Dense(structure.states, sign * q),
        details=details,
    )


def _interact(
    steps: int,
    q: np.ndarray,
    visits: np.ndarray,
    rates: Rates,
    source: LiveSource,
    registers: np.ndarray,
) -> None:
    seen: set[int] = set()

    def meet(state: int) -> None:
        seen.add(state)
        q[state, ~source.allowed(state)] = np.inf

    for _ in range(steps):
        state = source.state
        if state not in seen:
            meet(state)
        action = _choose(q, state, rates.epsilon, registers)
        cost, reached, ended = source.step(action)
        if reached not in seen:
            meet(reached)
        _update(q, visits, rates, state, action, cost, reached, ended)


@inlined
def _choose(q: np.ndarray, state: int, epsilon: float, registers: np.ndarray) -> int:
    count = q.shape[1]
    explore = uniform(registers) < epsilon
    action = np.int64(uniform(registers) * count)
    while q[state, action] == np.inf:
        action = np.int64(uniform(registers) * count)
    best, least = action, q[state, action]  # so ties go to a random action
    for other in range(count):
        better = q[state, other] < least
        best, least = (other if better else best), (q[state, other] if better else least)
    return action if explore else best


@inlined
def _update(
    q: np.ndarray,
    visits: np.ndarray,
    rates: Rates,
    state: int,
    action: int,
    cost: float,
    reached: int,
    ended: bool,
) -> None:
    ahead = q[reached, 0]
    for other in range(1, q.shape[1]):
        ahead = min(ahead, q[reached, other])
    target = cost if ended else cost + rates.discount * ahead
    q[state, action] += (
        rates.first / (1 + rates.decay * visits[state, action]) * (target - q[state, action])
    )
    visits[state, action] += 1


@kernel
def _simulate(
    steps: int,
    q: np.ndarray,
    visits: np.ndarray,
    rates: Rates,
    sampler: Sampler,
    registers: np.ndarray,
) -> None:
    state = slots.flat_state(sampler, registers)
    for _ in range(steps):
        action = _choose(q, state, rates.epsilon, registers)
        cost, reached, ended, following = slots.step(sampler, registers, action)
        _update(q, visits, rates, state, action, cost, reached, ended)
        state = following


@kernel
def _replay(
    q: np.ndarray,
    visits: np.ndarray,
    rates: Rates,
    states: np.ndarray,
    actions: np.ndarray,
    costs: np.ndarray,
    reached: np.ndarray,
    ended: np.ndarray,
) -> None:
    for row in range(len(states)):
        _update(q, visits, rates, states[row], actions[row], costs[row], reached[row], ended[row])
