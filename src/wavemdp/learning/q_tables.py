"""Compiled Q-learning: the table, its update, and epsilon-greedy actions.

A Q-function is a NamedTuple of arrays with a version of `value` and of `update`. `EpsilonGreedy`
makes any of them a learner that a source can drive.
"""

from typing import Any, NamedTuple

import numpy as np

from wavemdp.core.stepping import Sample, act, observe
from wavemdp.core.support.dispatch import generic, piece, version
from wavemdp.learning.cells import Cells, cell
from wavemdp.sampling.aliases import below, fraction
from wavemdp.sampling.stages import bits

READS_PER_CALL = 1 << 22  # Q-values read in one compiled call, so Ctrl-C waits well under 0.1 s


class Settings(NamedTuple):
    """The step size at the n-th visit of a pair is `first_step / (1 + decay * (n - 1))`."""

    discount: float
    epsilon: float
    first_step: float
    decay: float
    actions: int
    banned: np.ndarray  # (states, actions); empty if nothing can be


class QTable(NamedTuple):
    """Q(s, a) += step size * (cost + discount * min Q(s', .) - Q(s, a)).

    This is equation 2 of Bozkus and Mitra. Both arrays have one entry per cell.
    """

    values: np.ndarray
    visits: np.ndarray
    cells: Cells


class EpsilonGreedy(NamedTuple):
    """A learner that acts on a Q-function, and stops when every cell has its quota of visits."""

    q: tuple
    settings: Settings
    quota: np.ndarray  # the visits wanted of each cell (-1: no quota), and the cells still short
    registers: np.ndarray  # its own random numbers


@generic
def value(q: tuple, state: int, action: int) -> Any:
    """The cost-to-go of a pair, by which actions are chosen."""


@generic
def update(q: tuple, settings: Settings, sample: Sample, registers: np.ndarray) -> Any:
    """Learn from a sample. Returns the visits of the pair's cell."""


@piece
def allows(settings: Settings, state: int, action: int) -> bool:
    return not (len(settings.banned) and settings.banned[np.uint64(state), np.uint64(action)])


@piece
def greedy(q: tuple, settings: Settings, state: int, best: int, lowest: float) -> tuple[int, float]:
    """The first allowed action with the least value below `lowest`, and that value.

    If there is none, `(best, lowest)` come back unchanged.
    """
    action = 0
    while action < settings.actions:  # a `for` would be vectorised, which is slower on short rows
        found = value(q, state, action) if allows(settings, state, action) else np.inf
        best, lowest = (action if found < lowest else best), min(lowest, found)
        action += 1
    return best, lowest


@piece
def move_towards(table: QTable, settings: Settings, place: int, target: float) -> float:
    """Move a cell towards a target by its step size. Returns its visits."""
    visits = table.visits[place]
    step_size = settings.first_step / (1 + settings.decay * visits)
    table.values[place] += step_size * (target - table.values[place])
    table.visits[place] = visits + 1
    return visits + 1


@version(value)
def _value(table: QTable, state: int, action: int) -> float:
    return table.values[cell(table.cells, state, action)]


@version(update)
def _update(table: QTable, settings: Settings, sample: Sample, registers: np.ndarray) -> float:
    state, action, cost, reached, ended = sample
    ahead = 0.0 if ended else greedy(table, settings, reached, 0, np.inf)[1]
    place = cell(table.cells, state, action)
    return move_towards(table, settings, place, cost + settings.discount * ahead)


@version(act)
def _act(learner: EpsilonGreedy, state: int) -> int:
    """Draw an allowed action. Unless exploring, a strictly better one replaces it."""
    q, settings, random = learner.q, learner.settings, bits(learner.registers)
    action = np.int64(below(settings.actions, random))
    while not allows(settings, state, action):
        action = np.int64(below(settings.actions, bits(learner.registers)))
    bar = value(q, state, action) + (-np.inf if fraction(random) < settings.epsilon else 0.0)
    return greedy(q, settings, state, action, bar)[0]


@version(observe)
def _observe(learner: EpsilonGreedy, sample: Sample) -> bool:
    if update(learner.q, learner.settings, sample, learner.registers) != learner.quota[0]:
        return False
    learner.quota[1] -= 1
    return learner.quota[1] == 0
