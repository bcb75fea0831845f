"""One slot of any model, as kernels that learners build their own loops from."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from wavemdp.core.factors.blocks import Block, merge
from wavemdp.core.factors.tables import Conditionals, Table, ancestry, inputs
from wavemdp.core.factors.tensor import Tensor
from wavemdp.core.language.declarations import NEXT
from wavemdp.core.language.network import STOP, Network
from wavemdp.core.support.compiling import inlined
from wavemdp.core.support.dispatch import generic, version
from wavemdp.sampling.stages import Stages, compile_stages, draw, indices

# After the generator's, registers hold: the steps since the last restart, the step at which the
# next one is forced (0: never), that limit for later episodes, and whether the episode ended.
# Then come the state variables, their next values, the action variables and the rest.
AGE, DEADLINE, TRAJECTORY, ENDED, STATE = 1, 2, 3, 4, 5
_MOST_CELLS = 1 << 12  # of a merged stage, which then stays in the first-level cache


class Sampler(NamedTuple):
    """A model compiled for sampling. All that changes is in the registers."""

    slot: Stages
    restart: Stages
    factors: np.ndarray  # (factors, 3): register, where its values begin, whether it ends a term
    measures: np.ndarray  # where each measure's factors begin; the first is the cost
    values: np.ndarray
    digits: np.ndarray  # (variables, 3): size; if it ends an axis, the axis's size and ranks
    ranks: np.ndarray
    actions: np.ndarray  # (joint actions, action variables) value indices


def register_names(network: Network) -> dict[str, int]:
    """The register of every variable and table."""
    states = network.states.names
    names = [*states, *(NEXT + name for name in states), *network.actions.names, *network.tables]
    return {name: STATE + i for i, name in enumerate(dict.fromkeys(names))} | {STOP: ENDED}


def compile_sampler(network: Network, anywhere: bool, metrics: Sequence[str] = ()) -> Sampler:
    """The sampler of a network. It restarts from a uniformly drawn state if `anywhere`."""
    return network.derived(_compile, anywhere, tuple(metrics))


def _compile(network: Network, anywhere: bool, metrics: Sequence[str]) -> Sampler:
    registers, space = register_names(network), network.states
    factors, values, bounds = [], [np.empty(0)], [0]
    needed = list(network.outputs)
    for weights in network.objective, *({name: 1.0} for name in metrics):
        for name, weight in weights.items():
            for term in network.declared.measures[name]:
                needed += term
                for place, key in enumerate(term, start=1):
                    factors.append((registers[key], sum(map(len, values)), place == len(term)))
                    values.append(
                        np.multiply(network.tables[key].values, weight if place == 1 else 1)
                    )
        bounds.append(len(factors))
    dynamics = ancestry(network.lean, network.outputs)
    rest = {n: table for n, table in ancestry(network.lean, needed).items() if n not in dynamics}
    digits, begin = [], 0
    for axis in space.axes:
        digits += [(space.sizes[position], 0, 0) for position in axis.positions[:-1]]
        digits.append((axis.ranks.shape[-1], len(axis.rows), begin))
        begin += axis.ranks.size
    return Sampler(
        compile_stages(merged(dynamics | rest, set(needed)), registers),
        compile_stages(start_blocks(network, anywhere), registers),
        indices(factors).reshape(-1, 3),
        indices(bounds),
        np.concatenate(values),
        indices(digits),
        indices(np.concatenate([np.maximum(axis.ranks, 0).reshape(-1) for axis in space.axes])),
        indices(network.actions.multi_indices()),
    )


def start_blocks(network: Network, anywhere: bool) -> list[Block]:
    """Blocks that draw the model's start or, if `anywhere`, any state with equal chances."""
    space, blocks = network.states, list[Block]()
    for axis in space.axes:
        chances = np.ones(len(axis.rows)) if anywhere else network.start[axis.name]
        names = tuple(space.names[position] for position in axis.positions)
        rows, chances = axis.rows[chances > 0], chances[chances > 0] / chances.sum()
        if blocks and len(blocks[-1].outcomes) * len(rows) <= _MOST_CELLS:
            last = blocks.pop()
            old, new = np.divmod(np.arange(len(last.outcomes) * len(rows)), len(rows))
            names, rows = last.names + names, np.hstack([last.outcomes[old], rows[new]])
            chances = last.conditionals.probabilities[old] * chances[new]
        conditionals = Conditionals.of(np.array([len(rows)]), np.arange(len(rows)), chances)
        blocks.append(Block(names, rows, Tensor((), np.array(0)), conditionals))
    return blocks


def merged(tables: Mapping[str, Table], needed: set[str]) -> list[Block]:
    """Runs of neighbouring tables as single blocks, so that a slot takes few draws."""
    runs: list[dict[str, Table]] = [{}]
    for name, table in tables.items():
        run = runs[-1] | {name: table}
        if _cells(run) <= _MOST_CELLS:
            runs[-1] = run
            continue
        # A table takes along the events that only it reads, so its draw need not wait for theirs.
        own = ancestry(run, [name])
        rest = {other: each for other, each in run.items() if other not in own}
        apart = _cells(own) <= _MOST_CELLS and own.keys().isdisjoint(inputs(rest))
        runs[-1:] = [rest, own] if apart else [runs[-1], {name: table}]
    blocks = []
    for run in filter(None, reversed(runs)):
        block = merge(run, [name for name in run if name in needed], _MOST_CELLS)
        assert block is not None
        blocks.append(block)
        needed = needed | inputs(run).keys()
    return blocks[::-1]


def _cells(tables: Mapping[str, Table]) -> int:
    branches = (
        int(t.conditionals.counts.max()) for t in tables.values() if t.conditionals is not None
    )
    return math.prod(inputs(tables).values()) * math.prod(branches)


@inlined
def measure(sampler: Sampler, registers: np.ndarray, which: int) -> float:
    """A measure of the slot just drawn: 0 is the cost, and the metrics follow."""
    total, term = 0.0, 1.0
    factor, end = np.uint64(sampler.measures[which]), sampler.measures[which + 1]
    while factor < end:
        index = np.uint64(registers[sampler.factors[factor, 0]])
        term *= sampler.values[sampler.factors[factor, 1] + index]
        if sampler.factors[factor, 2]:
            total, term = total + term, 1.0
        factor += np.uint64(1)
    return total


@inlined
def flat_state(sampler: Sampler, registers: np.ndarray) -> np.int64:
    """The flat number of the current state."""
    flat, raw = np.uint64(0), np.uint64(0)
    for variable in range(len(sampler.digits)):
        raw = raw * sampler.digits[variable, 0] + np.uint64(registers[np.uint64(STATE + variable)])
        if sampler.digits[variable, 1]:
            rank = sampler.ranks[sampler.digits[variable, 2] + raw]
            flat, raw = flat * sampler.digits[variable, 1] + rank, np.uint64(0)
    return np.int64(flat)


@inlined
def move(sampler: Sampler, registers: np.ndarray) -> None:
    """Draw a slot under the action in the registers, and enter the next state."""
    draw(sampler.slot, registers)
    count = len(sampler.digits)
    variable, end = np.uint64(STATE), np.uint64(STATE + count)
    while variable < end:
        registers[variable] = registers[variable + np.uint64(count)]
        variable += np.uint64(1)
    registers[AGE] += 1


@inlined
def begin(sampler: Sampler, registers: np.ndarray) -> None:
    """Begin an episode."""
    draw(sampler.restart, registers)
    registers[AGE], registers[DEADLINE] = 0, registers[TRAJECTORY]


@inlined
def is_over(registers: np.ndarray) -> bool:
    """Whether the last slot ended the episode or the trajectory."""
    return registers[ENDED] != 0 or registers[AGE] == registers[DEADLINE]


@inlined
def act(sampler: Sampler, registers: np.ndarray, action: int) -> float:
    """Take a flat joint action, and return the slot's cost."""
    first = STATE + 2 * len(sampler.digits)
    for variable in range(sampler.actions.shape[1]):
        registers[np.uint64(first + variable)] = sampler.actions[np.uint64(action), variable]
    move(sampler, registers)
    return measure(sampler, registers, 0)


@inlined
def step(sampler: Sampler, registers: np.ndarray, action: int) -> tuple[float, int, bool, int]:
    """Take one step, and restart if it is due.

    Returns the cost, the state reached, whether the episode terminated, and the state in which
    the next step begins.
    """
    cost = act(sampler, registers, action)
    reached = state = flat_state(sampler, registers)
    if is_over(registers):
        begin(sampler, registers)
        state = flat_state(sampler, registers)
    return cost, reached, registers[ENDED] != 0, state


@generic
def take_step(world: Any, registers: np.ndarray, action: int) -> Any:
    """`step`, for any compiled source of samples."""


@version(take_step)
def _take_step(sampler: Sampler, registers: np.ndarray, action: int) -> Any:
    return step(sampler, registers, action)
