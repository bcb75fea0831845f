"""Following the packets of a first-in-first-out queue from slot to slot, until they have left.

F[s, k] is the share of the packets that are in state s, with k others ahead of them. A step has
the chance P_d(s, s') of a move to s' in which d packets leave. Those with k < d are then done, and
F'[s', k] is the sum over s and d of P_d(s, s') F[s, k + d].

Most of F is zero or negligible: k is below the queue's length, and long queues are rare. So each
state keeps only a window of the k that matter.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from wavemdp.core.support import memory, progress
from wavemdp.core.support.compiling import inlined, prefetch, reducing
from wavemdp.core.support.errors import ConvergenceError

TAIL = 1e-13  # of the packets; when fewer still wait, the distribution ends
NEGLIGIBLE = 1e-15  # over the number of states: a share of time or of packets that is left out
# Multiplications, with `_SLOT_WORK` more for each slot. This many take up to about a minute.
_MOST_WORK, _SLOT_WORK = 1e11, 40_000
_ENTRY_WORK = 20  # what visiting a move costs, beside its multiplications
_AHEAD = 12  # rows; loading them this early saves a quarter of the time once F outgrows the cache
_LANES = 8  # places are added in whole multiples of this, which the vector units take at once


class Step(NamedTuple):
    """A list of moves, by the flat numbers of their states."""

    sources: np.ndarray
    targets: np.ndarray
    chances: np.ndarray
    departures: np.ndarray


class Joining(NamedTuple):
    """The `shares` of the packets that join a queue in these `states`, at these `places`."""

    states: np.ndarray
    places: np.ndarray
    shares: np.ndarray


class _Moves(NamedTuple):
    """The moves into row s of F are the entries from `starts[s]` to `starts[s + 1]`."""

    starts: np.ndarray
    sources: np.ndarray
    chances: np.ndarray
    departures: np.ndarray


class _Waiting(NamedTuple):
    """F as `shares`. Row s is zero outside `windows[s, 0] <= k < windows[s, 1]`."""

    shares: np.ndarray  # (states, places in the queue and a margin of zeros)
    windows: np.ndarray  # (states, 2)


def leaving(steps: Sequence[Step], joining: Joining, mean: float, queue: str) -> Iterator[float]:
    """The share of the packets that leave in their first slot, in their second, and so on.

    A slot is the `steps` in turn. There are at least as many slots as the `mean` delay, which shows
    early that the work will be too much.
    """
    states = np.unique(np.concatenate([ends for step in steps for ends in step[:2]]))
    longest = int(joining.places.max(initial=0)) + 1
    stages = [_moves(step, states, longest) for step in steps]
    shape = len(states), longest + max(int(each.departures.max()) for each in stages) + _LANES
    memory.require(16 * math.prod(shape), f"Following a packet through {queue}")
    now = _Waiting(np.zeros(shape), np.tile([0, longest], (len(states), 1)))
    later = _Waiting(np.zeros(shape), np.zeros_like(now.windows))
    np.add.at(now.shares, (states.searchsorted(joining.states), joining.places), joining.shares)
    still, slots, work, slot_work = float(joining.shares.sum()), 0, 0, 0
    while still > TAIL:
        if work + max(mean - slots, 0) * slot_work > _MOST_WORK:
            raise ConvergenceError(
                f"A packet waits in {queue} for {mean:,.0f} slots on average, and following it to "
                "the end would take too long. Use a shorter queue or fewer states."
            )
        progress.report("Following a packet", -math.log(still), -math.log(TAIL))
        left, slot_work = 0.0, _SLOT_WORK
        for moves in stages:
            done, spent = _take_step(moves, now, later, NEGLIGIBLE / len(states))
            now, later, left, slot_work = later, now, left + done, slot_work + spent
        still, slots, work = _total(now), slots + 1, work + slot_work
        yield left


def _moves(step: Step, states: np.ndarray, longest: int) -> _Moves:
    order = step.targets.argsort(kind="stable")
    starts = np.append(step.targets[order].searchsorted(states), len(order))
    departures = np.minimum(step.departures[order], longest)
    return _Moves(starts, states.searchsorted(step.sources[order]), step.chances[order], departures)


@reducing
def _take_step(
    moves: _Moves, now: _Waiting, later: _Waiting, negligible: float
) -> tuple[float, int]:
    """Overwrite `later` with what becomes of `now`. Returns the share that leaves, and the work."""
    done, work = 0.0, 0
    for state in range(len(later.shares)):
        ahead = min(state + _AHEAD, len(later.shares) - 1)
        _load(later, ahead)
        _load(now, moves.sources[max(moves.starts[ahead + 1] - 1, 0)])  # the last, so the newest
        row, begin, end = later.shares[state], moves.starts[state], moves.starts[state + 1]
        for place in range(np.uint64(later.windows[state, 0]), np.uint64(later.windows[state, 1])):
            row[place] = 0.0
        low, high = len(row), 0
        for entry in range(begin, end):
            source, left = moves.sources[entry], moves.departures[entry]
            first, last = now.windows[source, 0], now.windows[source, 1]
            if first < last:
                low, high = min(low, first - left), max(high, last - left)
                while first < left:
                    done += moves.chances[entry] * now.shares[source, first]
                    first += 1
        low = max(low, 0)
        work += (end - begin) * (_ENTRY_WORK + max(high - low, 0))
        if low < high:
            places = range(np.uint64(low), np.uint64(high + (low - high) % _LANES))
            for entry in range(begin, end, 3):
                a, one = _source(moves, now, entry, end)
                b, two = _source(moves, now, entry + 1, end)
                c, three = _source(moves, now, entry + 2, end)
                for place in places:
                    row[place] += a * one[place] + b * two[place] + c * three[place]
        while low < high and row[low] < negligible:
            row[low], low = 0.0, low + 1
        while low < high and row[high - 1] < negligible:
            row[high - 1], high = 0.0, high - 1
        later.windows[state, 0], later.windows[state, 1] = low, max(low, high)
    return done, work


@inlined
def _load(waiting: _Waiting, state: int) -> None:
    """Start loading a state's window into the cache."""
    for place in range(waiting.windows[state, 0], waiting.windows[state, 1] + _LANES, _LANES):
        prefetch(waiting.shares[state], place)


@inlined
def _source(moves: _Moves, now: _Waiting, entry: int, end: int) -> tuple[float, np.ndarray]:
    """A move's chance, which is zero from `end` on, and its source's packets that stay."""
    last = min(entry, end - 1)
    staying = now.shares[moves.sources[last]][moves.departures[last] :]
    return moves.chances[last] if entry < end else 0.0, staying


@reducing
def _total(now: _Waiting) -> float:
    total = 0.0
    for state in range(len(now.shares)):
        for place in range(np.uint64(now.windows[state, 0]), np.uint64(now.windows[state, 1])):
            total += now.shares[state, place]
    return total
