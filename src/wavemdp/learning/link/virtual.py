"""Virtual chains: simulators made of the estimated transitions and the observed costs."""

from typing import NamedTuple

import numpy as np

from wavemdp.core.stepping import Outcome, Sample, take_step
from wavemdp.core.support.dispatch import version
from wavemdp.graphs.colink_chain import Chain, move
from wavemdp.learning.cells import Cells, cell
from wavemdp.learning.link.fusion import Journalled
from wavemdp.learning.link.transitions import ComponentCounts, count
from wavemdp.learning.q_tables import Settings, update, value
from wavemdp.sampling.aliases import below
from wavemdp.sampling.sampler import AGE
from wavemdp.sampling.stages import bits, uniform
from wavemdp.sampling.sums import Sums, sum_at

FLAT_STATE = AGE + 1  # the register that holds a virtual chain's flat state


class Observer(NamedTuple):
    """The real chain's Q-function. It also gathers the costs and counts for the virtual ones."""

    q: Journalled
    totals: np.ndarray  # (cells, 2): the sum of the costs, and the number of episodes ended
    counter: ComponentCounts


class VirtualChain(NamedTuple):
    """A chain that restarts from a uniformly drawn state every `trajectory` steps."""

    chain: Chain
    components: Sums  # each component's own state
    offsets: np.ndarray  # (joint actions, components): where the action's rows begin
    cells: Cells
    means: np.ndarray  # (cells, 2): the cost, and the chance that the episode ends
    states: int
    trajectory: int


def observed_means(totals: np.ndarray, visits: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each cell's `totals / visits`; without visits its group's mean, or else the overall one.

    `totals` and the result have shape (cells, 2). `visits` and `groups` have shape (cells,).
    """
    seen, size = np.flatnonzero(visits > 0), groups.max() + 1
    sums, counts = totals[seen], visits[seen]
    pooled = np.column_stack([np.bincount(groups[seen], each, size) for each in (*sums.T, counts)])
    pooled[pooled[:, 2] == 0] = *sums.sum(axis=0), max(counts.sum(), 1)
    means = (pooled[:, :2] / pooled[:, 2:]).take(groups, axis=0)
    means[seen] = sums / counts[:, None]
    return means


@version(value)
def _value(observer: Observer, state: int, action: int) -> float:
    return value(observer.q, state, action)


@version(update)
def _update(observer: Observer, settings: Settings, sample: Sample, registers: np.ndarray) -> float:
    state, action, cost, reached, ended = sample
    place = cell(observer.q.table.cells, state, action)
    observer.totals[place, 0] += cost
    if ended:
        observer.totals[place, 1] += 1
    else:
        count(observer.counter, state, action, reached)
    return update(observer.q, settings, sample, registers)


@version(take_step)
def _take_step(virtual: VirtualChain, registers: np.ndarray, action: int) -> Outcome:
    state = registers[FLAT_STATE]
    for component in range(len(virtual.chain.rows)):
        own = sum_at(virtual.components, state, component)
        virtual.chain.rows[component] = own + virtual.offsets[np.uint64(action), component]
    place = cell(virtual.cells, state, action)
    reached = state = move(virtual.chain, registers)
    ended = virtual.means[place, 1] > 0 and uniform(registers) < virtual.means[place, 1]
    registers[AGE] += 1
    if ended or registers[AGE] == virtual.trajectory:
        state, registers[AGE] = np.int64(below(virtual.states, bits(registers))), 0
    registers[FLAT_STATE] = state
    return action, virtual.means[place, 0], reached, ended, state
