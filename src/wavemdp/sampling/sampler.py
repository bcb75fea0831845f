"""One slot of any model, as kernels that learners build their own loops from."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from wavemdp.core.factors.blocks import Block, merge
from wavemdp.core.factors.tables import Conditionals, Table, ancestry, inputs
from wavemdp.core.factors.tensor import Tensor
from wavemdp.core.language.declarations import NEXT
from wavemdp.core.language.network import STOP, Network
from wavemdp.core.support.compiling import inlined
from wavemdp.core.support.dispatch import piece
from wavemdp.core.support.flat import ArrayPool
from wavemdp.sampling.stages import Stages, compile_stages, draw, indices

# After the generator's, registers hold: the steps since the last restart, the step at which the
# next one is forced (0: never), that limit for later episodes, whether the episode ended, and the
# phase of a policy's schedule. Then come the state variables, their next values, the action
# variables and the rest.
AGE, DEADLINE, TRAJECTORY, ENDED, PHASE, STATE = range(1, 7)
TIME, PHASE_NAME = "#time", "#phase"  # what a policy's table calls AGE and PHASE
_MOST_ENTRIES = 1 << 12  # of a merged stage, which then stays in the first-level cache
Measure = list[tuple[float, tuple[str, ...]]]  # a sum of weights times products of tables


class Sampler(NamedTuple):
    """A model compiled for sampling. All that changes is in the registers."""

    slot: Stages
    restart: Stages
    factors: np.ndarray  # (factors, 3): register, where its values begin, whether it ends a term
    measures: np.ndarray  # where each measure's factors begin; the first is the cost
    values: np.ndarray
    digits: np.ndarray  # (variables, 3): size; if it ends an axis, its size and first rank
    ranks: np.ndarray
    actions: np.ndarray  # (joint actions, action variables) value indices


def register_names(
    network: Network, tables: Iterable[str] | None = None, states: Sequence[str] | None = None
) -> dict[str, int]:
    """The register of every variable, and of some tables: by default all of `network.tables`.

    `states` gives the state variables another order than the model's.
    """
    states, tables = states or network.states.names, network.tables if tables is None else tables
    names = [*states, *(NEXT + name for name in states), *network.actions.names, *tables]
    places = {name: STATE + i for i, name in enumerate(dict.fromkeys(names))}
    return places | {STOP: ENDED, TIME: AGE, PHASE_NAME: PHASE}


def compile_sampler(network: Network, anywhere: bool, metrics: Sequence[str] = ()) -> Sampler:
    """The sampler of a network. It restarts from a uniformly drawn state if `anywhere`."""
    return network.derived(_compile, anywhere, tuple(metrics))


def _compile(network: Network, anywhere: bool, metrics: Sequence[str]) -> Sampler:
    registers, space = register_names(network), network.states
    measures = weighted_terms(network, metrics)
    needed = {*network.outputs, *(key for each in measures for _, term in each for key in term)}
    digits, first = [], 0
    for axis in space.axes:
        digits += [(space.sizes[position], 0, 0) for position in axis.positions[:-1]]
        digits.append((axis.ranks.shape[-1], len(axis.members), first))
        first += axis.ranks.size
    actions = network.actions
    return Sampler(
        compile_slot(network, needed),
        compile_stages(network.derived(start_blocks, anywhere), registers),
        *compile_measures(network, measures, registers),
        indices(digits),
        indices(np.concatenate([np.maximum(axis.ranks, 0).reshape(-1) for axis in space.axes])),
        indices(
            actions.multi_indices() if actions.numberable else np.empty((0, len(actions.names)))
        ),
    )


def weighted_terms(network: Network, metrics: Sequence[str]) -> list[Measure]:
    """The cost to minimise, and then some metrics."""
    terms = network.declared.measures
    return [
        [(weight, tuple(term)) for name, weight in weights.items() for term in terms[name]]
        for weights in (network.objective, *({name: 1.0} for name in metrics))
    ]


def compile_measures(
    network: Network, measures: Sequence[Measure], registers: Mapping[str, int]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The `factors`, `measures` and `values` of a `Sampler`."""
    factors, bounds, values = list[tuple[int, int, bool]](), [0], ArrayPool()
    for each in measures:
        for weight, term in each:
            for place, key in enumerate(term, start=1):
                own = numbers(network, key)
                first = values.add(own * weight if place == 1 and weight != 1 else own)
                factors.append((registers[key], first, place == len(term)))
        bounds.append(len(factors))
    return indices(factors).reshape(-1, 3), indices(bounds), values.joined(np.float64)


def numbers(network: Network, key: str) -> np.ndarray:
    """What each value of a factor counts for. A state counts as 1 at its last value, else 0."""
    if key in network.nodes:
        return np.asarray(network.nodes[key].values, np.float64)
    size = len(network.states.variables[key])
    return 1.0 * (np.arange(size) == size - 1)


def compile_slot(network: Network, needed: Collection[str]) -> Stages:
    """Stages that draw the `needed` tables. Those that move the state come first."""
    return network.derived(_compile_slot, frozenset(needed))


def _compile_slot(network: Network, needed: frozenset[str]) -> Stages:
    tables = ancestry(network.lean, network.outputs) | ancestry(network.lean, needed)
    return compile_stages(merged(tables, set(needed)), register_names(network))


def start_blocks(network: Network, anywhere: bool) -> list[Block]:
    """Blocks that draw the model's start or, if `anywhere`, any state with equal chances."""
    space, fixed = network.states, dict[str, int]()
    runs: list[tuple[tuple[str, ...], np.ndarray, np.ndarray]]  # names, values, chances
    runs = [((), np.empty((1, 0), np.int64), np.ones(1))]
    for axis in space.axes:
        chances = np.ones(len(axis.members)) if anywhere else network.start[axis.name]
        names, (used,) = space.names[axis.positions.start : axis.positions.stop], chances.nonzero()
        if len(used) == 1:
            fixed.update(zip(names, axis.members[used[0]].tolist(), strict=True))
            continue
        rows, chances = axis.members[used], chances[used] / chances.sum()
        if len(runs[-1][1]) * len(rows) <= _MOST_ENTRIES:
            old_names, old_rows, old_chances = runs.pop()
            old, new = np.divmod(np.arange(len(old_rows) * len(rows)), len(rows))
            names, rows = old_names + names, np.hstack([old_rows[old], rows[new]])
            chances = old_chances[old] * chances[new]
        runs.append((names, rows, chances))
    runs.append((tuple(fixed), np.array([list(fixed.values())], np.int64), np.ones(1)))
    return [
        Block(names, rows, Tensor((), np.array(0)), Conditionals.from_dense(chances[None]))
        for names, rows, chances in runs
        if names
    ]


def merged(tables: Mapping[str, Table], needed: set[str]) -> list[Block]:
    """Runs of neighbouring tables as single blocks, so that a slot takes few draws."""
    runs: list[dict[str, Table]] = [{}]
    for name, table in tables.items():
        run = runs[-1] | {name: table}
        if _entries(run) <= _MOST_ENTRIES:
            runs[-1] = run
            continue
        # A table takes along the events that only it reads, so its draw need not wait for theirs.
        own = ancestry(run, [name])
        rest = {other: each for other, each in run.items() if other not in own}
        apart = _entries(own) <= _MOST_ENTRIES and own.keys().isdisjoint(inputs(rest))
        runs[-1:] = [rest, own] if apart else [runs[-1], {name: table}]
    blocks, needed = [], set(needed)
    for run in filter(None, reversed(runs)):
        block = merge(run, [name for name in run if name in needed], _MOST_ENTRIES)
        assert block is not None
        blocks.append(block)
        needed.update(inputs(run))
    return blocks[::-1]


def _entries(tables: Mapping[str, Table]) -> int:
    """A bound on the size of the block that the tables would merge into."""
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


@piece
def enter(registers: np.ndarray, count: int) -> None:
    """Make the next values of the `count` state variables the current ones."""
    variable, end = np.uint64(STATE), np.uint64(STATE + count)
    while variable < end:
        registers[variable] = registers[variable + np.uint64(count)]
        variable += np.uint64(1)
    registers[AGE] += 1


@inlined
def move(sampler: Sampler, registers: np.ndarray) -> None:
    """Draw a slot under the action in the registers, and enter the next state."""
    draw(sampler.slot, registers)
    enter(registers, len(sampler.digits))


@inlined
def begin_from(restart: Stages, registers: np.ndarray) -> None:
    """Begin an episode in a state that `restart` draws."""
    draw(restart, registers)
    registers[AGE], registers[DEADLINE] = 0, registers[TRAJECTORY]


@inlined
def begin(sampler: Sampler, registers: np.ndarray) -> None:
    """Begin an episode."""
    begin_from(sampler.restart, registers)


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
