"""The one stepping loop, behind logs, Monte Carlo estimates and replays of traces."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from wavemdp.core.policies.constraints import Constraints, all_hold
from wavemdp.core.policies.greedy import KEYS, Greedy, choose, read_keys
from wavemdp.core.support.compiling import kernel
from wavemdp.core.support.dispatch import piece
from wavemdp.sampling.aliases import below, fraction
from wavemdp.sampling.batches import Batches, draw_batches
from wavemdp.sampling.sampler import AGE, ENDED, PHASE, STATE, begin_from, enter, is_over, measure
from wavemdp.sampling.stages import Stages, bits, draw, uniform
from wavemdp.sampling.terms import Terms, add_terms

# A run's tallies: the weight of its next slot, the episodes that it has finished, how many of those
# a deadline cut short, and whether it stopped at a forbidden action. Its sums follow.
WEIGHT, EPISODES, CUT, BREACHED, SUMS = range(5)


class Dynamics(NamedTuple):
    """A model compiled for the loop. A slot is drawn by `batches`, or else by `slot`."""

    slot: Stages
    batches: Batches | None
    restart: Stages
    variables: int  # of the state
    factors: np.ndarray  # these three give measures that are recorded and summed, as in `Sampler`
    measures: np.ndarray
    values: np.ndarray
    terms: Terms  # the tables that are only summed


class Actor(NamedTuple):
    """A policy compiled for the loop. With no stage and no `greedy`, Python writes the actions."""

    stages: Stages
    phase_ends: np.ndarray  # of a schedule, in slots; empty if there is none
    greedy: Greedy | None
    shuffled: bool  # whether the moves are made in random order instead of by their keys
    checked: Constraints  # what its actions are still to be checked against


class RunStates(NamedTuple):
    """All that changes, with a leading axis over the runs."""

    registers: np.ndarray
    tallies: np.ndarray
    work: np.ndarray  # scratch for `choose` and `draw_batches`
    totals: np.ndarray  # (runs, 2, constraints) scratch


class Course(NamedTuple):
    """How the runs go."""

    epsilon: float  # the chance of a random action in place of the policy's
    discount: float
    driven: np.ndarray  # (variables, 2): the registers of a recorded variable, now and next
    levels: np.ndarray  # (slots, variables, 2): what they hold


class Tape(NamedTuple):
    """The columns of a log of one run. They have no rows if nothing is recorded."""

    states: np.ndarray
    actions: np.ndarray
    measures: np.ndarray  # (measures, rows)
    next_states: np.ndarray
    terminated: np.ndarray

    @staticmethod
    def empty(rows: int, states: int, actions: int, measures: int) -> "Tape":
        return Tape(
            np.empty((rows, states), np.int64),
            np.empty((rows, actions), np.int64),
            np.empty((measures, rows)),
            np.empty((rows, states), np.int64),
            np.empty(rows, np.bool_),
        )


# Numba drops the branch of an argument that is None, so a loop compiles only the kernels it needs.
@piece
def _draw_batches(batches: Batches | None, registers: np.ndarray, work: np.ndarray) -> None:
    if batches is not None:
        draw_batches(batches, registers, work)


@piece
def _choose_greedily(
    greedy: Greedy | None,
    shuffled: bool,
    registers: np.ndarray,
    work: np.ndarray,
    totals: np.ndarray,
) -> bool:
    """If `shuffled`, each allowed move gets a random key, which gains with a random chance.

    The chance is drawn anew in each slot, so that few active parts occur as well as many.
    """
    if greedy is None:
        return True
    read_keys(greedy, registers, work)
    if shuffled:
        keys, chance, spread = work[KEYS], uniform(registers), greedy.gaining - 1
        gains = False
        for move in range(len(greedy.firsts)):
            random = bits(registers)
            if move == 0 or greedy.parts[move] != greedy.parts[move - 1]:
                gains = fraction(random) < chance
            if 0 < keys[move] < greedy.forced:
                keys[move] = 1 + np.int64(below(spread, random)) + spread * gains
    return choose(greedy, registers, work, totals)


@piece
def _act(
    actor: Actor, slot: int, registers: np.ndarray, work: np.ndarray, totals: np.ndarray
) -> bool:
    """Write an action to the registers, and return whether it is allowed."""
    if len(actor.phase_ends):
        clock, phase = slot % actor.phase_ends[-1], 0
        while clock >= actor.phase_ends[phase]:
            phase += 1
        registers[PHASE] = phase
    draw(actor.stages, registers)
    if not _choose_greedily(actor.greedy, actor.shuffled, registers, work, totals):
        return False
    return all_hold(actor.checked, registers, totals[0])


@kernel
def act_once(actor: Actor, registers: np.ndarray, work: np.ndarray, totals: np.ndarray) -> bool:
    """`_act` as a kernel of its own, for random actions."""
    return _act(actor, 0, registers, work, totals)


@kernel
def advance(
    low: int,
    high: int,
    first: int,
    last: int,
    finishing: bool,
    dynamics: Dynamics,
    policy: Actor,
    random: Actor | None,
    course: Course,
    runs: RunStates,
    tape: Tape,
) -> None:
    """Take runs `low` to `high` through slots `first` to `last`, ends excluded.

    Slot t of an episode adds discount**t times each measure and term to its sum. A run stops at a
    forbidden action and, if `finishing`, at the end of its episode.
    """
    count, measures, recording = (
        dynamics.variables,
        len(dynamics.measures) - 1,
        len(tape.states) > 0,
    )
    for run in range(low, high):
        registers, tallies = runs.registers[run], runs.tallies[run]
        work, totals = runs.work[run], runs.totals[run]
        states, actions = registers[STATE:], registers[STATE + 2 * count :]
        sums, term_sums, weight = tallies[SUMS:], tallies[SUMS + measures :], tallies[WEIGHT]
        for slot in range(first, last):
            if finishing and registers[AGE] == 0:
                break
            if random is not None and uniform(registers) < course.epsilon:
                allowed = act_once(random, registers, work, totals)
            else:
                allowed = _act(policy, slot, registers, work, totals)
            if not allowed:
                tallies[BREACHED] = True
                break
            draw(dynamics.slot, registers)
            _draw_batches(dynamics.batches, registers, work)
            for which in range(measures):
                value = measure(dynamics, registers, which)
                sums[which] += weight * value
                if recording:
                    tape.measures[which, slot] = value
            add_terms(dynamics.terms, registers, weight, work[KEYS], term_sums)
            if recording:
                row = np.uint64(slot)
                for variable in range(count):
                    tape.states[row, variable] = states[variable]
                    tape.next_states[row, variable] = states[np.uint64(count + variable)]
                for variable in range(tape.actions.shape[1]):
                    tape.actions[row, variable] = actions[variable]
                tape.terminated[row] = registers[ENDED]
            enter(registers, count)
            weight *= course.discount
            if is_over(registers):
                tallies[EPISODES] += 1
                tallies[CUT] += registers[ENDED] == 0
                weight = 1.0
                begin_from(dynamics.restart, registers)
            if slot + 1 < len(course.levels):
                for variable in range(len(course.driven)):
                    registers[course.driven[variable, 0]] = course.levels[slot + 1, variable, 0]
                    registers[course.driven[variable, 1]] = course.levels[slot + 1, variable, 1]
        tallies[WEIGHT] = weight


@kernel
def slot_by_slot(
    first: int, dynamics: Dynamics, policy: Actor, course: Course, runs: RunStates, tape: Tape
) -> Iterator[float]:
    """`advance` the first run by a slot at each `next`, which gives whether it was stopped.

    Resuming a generator takes a hundredth of the time of passing all these arrays to a kernel.
    """
    while True:
        advance(0, 1, first, first + 1, False, dynamics, policy, None, course, runs, tape)
        first += 1
        yield runs.tallies[0, BREACHED]
