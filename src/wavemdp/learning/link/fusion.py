"""Lines 5 to 11 of Algorithm 1: weighting the chains' tables and fusing them.

Done after every round, this visits all states for the sake of a few updates. But the fused table
forgets a round at the rate of the update ratio, and the weights do not steer the sampling. So each
table keeps a journal of its last updates, and only the rounds that still count are replayed when
a result is wanted.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from wavemdp.core.support import memory, progress
from wavemdp.core.support.compiling import kernel
from wavemdp.core.support.dispatch import piece, version
from wavemdp.learning.cells import Cells, cell
from wavemdp.learning.tabular import Rules, Table, allows, update, value

_SETTLING = 8  # rounds, in which the weights forget where they began
_MOST_PAIRS = 1 << 16  # past this, the weights are those of a fixed random sample of the states


class Journalled(NamedTuple):
    """A table, and a ring of the cells that its last updates changed with what they held before."""

    table: Table
    places: np.ndarray
    befores: np.ndarray
    clock: np.ndarray  # the number of updates


@version(value)
def _value(learner: Journalled, state: int, action: int) -> float:
    return value(learner.table, state, action)


@version(update)
def _update(learner: Journalled, rules: Rules, sample: Any, registers: np.ndarray) -> float:
    place = cell(learner.table.cells, sample[0], sample[1])
    slot = np.uint64(learner.clock[0] & (len(learner.places) - 1))
    learner.places[slot], learner.befores[slot] = place, learner.table.values[place]
    learner.clock[0] += 1
    return update(learner.table, rules, sample, registers)


class Fusion:
    """The weights and Q^it of tables that each take `length` updates a round, `most` in all.

    `values` holds the tables' values as its rows; the first `skipped` take no part. `scores` is
    `agreement` or `closeness`.
    """

    def __init__(
        self,
        values: np.ndarray,
        tables: Sequence[Table],
        skipped: int,
        rules: Rules,
        states: np.ndarray,
        scores: Callable[..., None],
        ratio: float,
        length: int,
        most: int,
    ) -> None:
        self._window = _SETTLING + (math.ceil(-53 / math.log2(ratio)) if ratio else 1)
        ring = 1 << (min(self._window * length, most) - 1).bit_length()
        memory.require(16 * ring * len(tables), f"Replaying {ring:,} updates of each chain")
        self._places = np.zeros((len(tables), ring), np.uint64)
        self._befores = np.zeros((len(tables), ring))
        self.learners = [
            Journalled(*each, np.zeros(1, np.int64))
            for each in zip(tables, self._places, self._befores, strict=True)
        ]
        self._values, self.values = values, values[skipped:]
        self._given = tables[0].cells, rules, states
        self._scores, self._ratio, self._length = scores, ratio, length
        self.weights = np.full(len(self.values), 1 / len(self.values))
        self.fused, self._done = np.zeros(values.shape[1]), 0

    def reweighted(self, weights: np.ndarray) -> np.ndarray:
        """Lines 5 to 8, on the tables as they stand."""
        scores, scratch = np.zeros(len(weights)), np.empty((len(weights), self._given[1].actions))
        self._scores(*self._given, self.values, weights, scratch, scores)
        powers = np.exp(scores / len(self._given[2]))
        return powers / powers.sum()

    def result(self, now: int) -> tuple[np.ndarray, np.ndarray]:
        """The weights and Q^it after `now` updates. A round cut short counts as the last."""
        length, ratio, journal = (
            self._length,
            self._ratio,
            (self._values, self._places, self._befores),
        )
        end = now - now % length
        begin = max(self._done, (-(-now // length) - self._window) * length)
        # A cell that is not in the journal stands still, so all its rounds add up to one sum.
        moving, kept, shares = np.unique(self._places), 1.0, np.zeros(len(self.values))
        fused = self.fused[moving]
        _exchange(*journal, now - 1, begin - 1, -1)
        for low in range(begin, end, length):
            _exchange(*journal, low, low + length, 1)
            self.weights = self.reweighted(self.weights)
            fused = ratio * fused + (1 - ratio) * self.weights @ self.values[:, moving]
            kept, shares = ratio * kept, ratio * shares + (1 - ratio) * self.weights
            progress.report("Fusing", low - begin, end - begin)
        self.fused, self._done = kept * self.fused + shares @ self.values, end
        self.fused[moving] = fused
        if end == now:
            return self.weights, self.fused
        _exchange(*journal, end, now, 1)
        weights = self.reweighted(self.weights)  # the round will go on, so neither is kept
        return weights, ratio * self.fused + (1 - ratio) * weights @ self.values


def judged_states(states: int, actions: int, rng: np.random.Generator) -> np.ndarray:
    """The flat states that the weights are computed from."""
    most = max(_MOST_PAIRS // actions, 256)
    return np.arange(states) if states <= most else np.sort(rng.integers(states, size=most))


@kernel
def _exchange(
    values: np.ndarray, places: np.ndarray, befores: np.ndarray, first: int, end: int, way: int
) -> None:
    """Swap cells with their journal entries, which undoes updates or, forward, redoes them."""
    for chain in range(len(values)):
        for time in range(first, end, way):
            slot = time & (places.shape[1] - 1)
            place = places[chain, slot]
            values[chain, place], befores[chain, slot] = befores[chain, slot], values[chain, place]


@piece
def _gather(cells: Cells, rules: Rules, state: int, values: np.ndarray, rows: np.ndarray) -> int:
    """Put each chain's values of the allowed actions at the front of `rows`, and count them."""
    count = 0
    for action in range(rules.actions):
        if allows(rules, state, action):
            place = cell(cells, state, action)
            for chain in range(len(rows)):
                rows[chain, np.uint64(count)] = values[chain, place]
            count += 1
    return count


@kernel
def agreement(
    cells: Cells,
    rules: Rules,
    states: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    rows: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Count the states in which each chain's greedy action is that of the weighted sum."""
    for state in states:
        count, best, lowest = _gather(cells, rules, state, values, rows), 0, np.inf
        for action in range(count):
            total = 0.0
            for chain in range(len(rows)):
                total += weights[chain] * rows[chain, action]
            best, lowest = (action if total < lowest else best), min(lowest, total)
        for chain in range(len(rows)):
            own, lowest = 0, np.inf
            for action in range(count):
                found = rows[chain, action]
                own, lowest = (action if found < lowest else own), min(lowest, found)
            scores[chain] += own == best


@kernel
def closeness(
    cells: Cells,
    rules: Rules,
    states: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    rows: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Sum one minus the Jensen-Shannon divergence, in bits, from the first chain's softmin."""
    for state in states:
        count = _gather(cells, rules, state, values, rows)
        for chain in range(len(rows)):
            lowest, total, divergence = np.inf, 0.0, 0.0
            for action in range(count):
                lowest = min(lowest, rows[chain, action])
            for action in range(count):
                rows[chain, action] = math.exp(max(lowest - rows[chain, action], -600.0))
                total += rows[chain, action]
            for action in range(count):
                rows[chain, action] /= total
                p, q = rows[0, action], rows[chain, action]
                if p != q:
                    divergence += p * math.log2(2 * p / (p + q)) + q * math.log2(2 * q / (p + q))
            scores[chain] += 1 - divergence / 2
