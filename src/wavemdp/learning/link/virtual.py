"""Virtual chains: worlds made of the estimated transitions and the observed costs."""

from typing import Any, NamedTuple

import numpy as np

from wavemdp.core.support.compiling import kernel
from wavemdp.core.support.dispatch import version
from wavemdp.graphs.colink_chain import Chain, move
from wavemdp.learning.cells import Cells, cell
from wavemdp.learning.link.fusion import Journalled
from wavemdp.learning.link.transitions import Counts, count
from wavemdp.learning.tabular import Rules, update, value
from wavemdp.sampling.aliases import below
from wavemdp.sampling.sampler import AGE, take_step
from wavemdp.sampling.stages import bits, uniform
from wavemdp.sampling.sums import Sums, sum_at

PLACE = AGE + 1  # the register that holds a virtual chain's flat state


class Observer(NamedTuple):
    """The learner of the real chain, which also gathers what the virtual ones are made of."""

    learner: Journalled
    totals: np.ndarray  # (cells, 2): the sum of the costs, and the number of episodes ended
    moves: Counts


class Virtual(NamedTuple):
    """A chain that restarts from a uniformly drawn state every `trajectory` steps."""

    chain: Chain
    parts: Sums  # each part's own state
    offsets: np.ndarray  # (joint actions, parts): where the action's rows begin
    cells: Cells
    means: np.ndarray  # (cells, 2): the cost, and the chance that the episode ends
    states: int
    trajectory: int


def observed_means(totals: np.ndarray, visits: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each cell's mean of `totals`; without samples its group's, or else the overall one."""
    pooled, means = np.zeros((groups.max() + 2, 3)), np.empty_like(totals)
    _pool(totals, visits, groups, pooled, means)
    return means


@kernel
def _pool(
    totals: np.ndarray,
    visits: np.ndarray,
    groups: np.ndarray,
    pooled: np.ndarray,
    means: np.ndarray,
) -> None:
    """`pooled` takes the two totals and the visits of each group, and last of all groups."""
    for place in range(len(groups)):
        if visits[place]:
            for group in np.int64(groups[place]), len(pooled) - 1:
                pooled[group, 0] += totals[place, 0]
                pooled[group, 1] += totals[place, 1]
                pooled[group, 2] += visits[place]
    for place in range(len(groups)):
        cost, ends, seen = totals[place, 0], totals[place, 1], visits[place]
        if not seen:
            group = np.int64(groups[place]) if pooled[groups[place], 2] else len(pooled) - 1
            cost, ends, seen = pooled[group, 0], pooled[group, 1], max(pooled[group, 2], 1.0)
        means[place, 0], means[place, 1] = cost / seen, ends / seen


@version(value)
def _value(observer: Observer, state: int, action: int) -> float:
    return value(observer.learner, state, action)


@version(update)
def _update(observer: Observer, rules: Rules, sample: Any, registers: np.ndarray) -> float:
    state, action, cost, reached, ended = sample
    place = cell(observer.learner.table.cells, state, action)
    observer.totals[place, 0] += cost
    if ended:
        observer.totals[place, 1] += 1
    else:
        count(observer.moves, state, action, reached)
    return update(observer.learner, rules, sample, registers)


@version(take_step)
def _take_step(world: Virtual, registers: np.ndarray, action: int) -> tuple[float, int, bool, int]:
    state = registers[PLACE]
    for part in range(len(world.chain.rows)):
        own = sum_at(world.parts, state, part)
        world.chain.rows[part] = own + world.offsets[np.uint64(action), part]
    place = cell(world.cells, state, action)
    reached = state = move(world.chain, registers)
    ended = world.means[place, 1] > 0 and uniform(registers) < world.means[place, 1]
    registers[AGE] += 1
    if ended or registers[AGE] == world.trajectory:
        state, registers[AGE] = np.int64(below(world.states, bits(registers))), 0
    registers[PLACE] = state
    return world.means[place, 0], reached, ended, state
