"""Lines 5 to 11 of Algorithm 1: weighting the chains' tables and fusing them.

After each round the paper reweights the chains and sets

    Q^it = u Q^it + (1 - u) * sum over the chains n of w[n] Q[n],

which visits all states for the sake of a few updates. But Q^it forgets a round at the rate u, and
the weights do not steer the sampling. So each table keeps a journal of its last updates, and only
the rounds that still count are replayed when a result is wanted.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from wavemdp.core.stepping import Sample
from wavemdp.core.support import memory, progress
from wavemdp.core.support.compiling import kernel
from wavemdp.core.support.dispatch import piece, version
from wavemdp.learning.cells import Cells, cell
from wavemdp.learning.q_tables import QTable, Settings, allows, update, value

_WARM_UP = 8  # extra rounds that are replayed, in which the weights forget where they began
_PRECISION = 53  # the bits of a float: a round that weighs under 2^-53 no longer counts
_MOST_PAIRS = 1 << 16  # past this, the weights are those of a fixed random sample of the states
_FEWEST_STATES = 256  # in that sample, which puts a share of agreement within about 0.03
_LEAST_EXPONENT = -600.0  # keeps every softmin probability above zero, for its logarithm


class Journalled(NamedTuple):
    """A table and its journal: a ring of the cells last updated, and their values before that."""

    table: QTable
    places: np.ndarray
    befores: np.ndarray
    clock: np.ndarray  # the number of updates


@version(value)
def _value(q: Journalled, state: int, action: int) -> float:
    return value(q.table, state, action)


@version(update)
def _update(q: Journalled, settings: Settings, sample: Sample, registers: np.ndarray) -> float:
    place = cell(q.table.cells, sample[0], sample[1])
    slot = np.uint64(q.clock[0] & (len(q.places) - 1))
    q.places[slot], q.befores[slot] = place, q.table.values[place]
    q.clock[0] += 1
    return update(q.table, settings, sample, registers)


class Fusion:
    """The weights and Q^it of tables that each take `length` updates a round, `most` in all.

    `values` has shape (tables, cells); the first `skipped` take no part. `scores` is `agreement`
    or `closeness`, over the flat `states`. `ratio` is u.
    """

    def __init__(
        self,
        values: np.ndarray,
        tables: Sequence[QTable],
        skipped: int,
        settings: Settings,
        states: np.ndarray,
        scores: Callable[..., None],
        ratio: float,
        length: int,
        most: int,
    ) -> None:
        self._window = _WARM_UP + (math.ceil(-_PRECISION / math.log2(ratio)) if ratio else 1)
        ring = 1 << (min(self._window * length, most) - 1).bit_length()
        memory.require(16 * ring * len(tables), f"Replaying {ring:,} updates of each chain")
        self._places = np.zeros((len(tables), ring), np.uint64)
        self._befores = np.zeros((len(tables), ring))
        self.tables = [
            Journalled(*each, np.zeros(1, np.int64))
            for each in zip(tables, self._places, self._befores, strict=True)
        ]
        self._values, self.values = values, values[skipped:]
        self._given = tables[0].cells, settings, states
        self._scores, self._ratio, self._length = scores, ratio, length
        self.weights = np.full(len(self.values), 1 / len(self.values))
        self.fused, self._done = np.zeros(values.shape[1]), 0

    def reweighted(self, weights: np.ndarray) -> np.ndarray:
        """Lines 5 to 8: the softmax of each chain's mean score over the judged states."""
        scores, scratch = np.zeros(len(weights)), np.empty((len(weights), self._given[1].actions))
        self._scores(*self._given, self.values, weights, scratch, scores)
        powers = np.exp(scores / len(self._given[2]))
        return powers / powers.sum()

    def result(self, now: int, stepped: int) -> tuple[np.ndarray, np.ndarray]:
        """The weights and Q^it after `now` updates of the first `stepped` tables.

        The other tables count as constant. A round cut short counts as the last.
        """
        length, ratio = self._length, self._ratio
        journal = self._values[:stepped], self._places, self._befores
        end = now - now % length
        begin = max(self._done, (-(-now // length) - self._window) * length)
        # A cell that is not in the journal is constant over these rounds. Its Q^it is then
        # `kept` times its old one plus `shares` times the chains' values.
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
    most = max(_MOST_PAIRS // actions, _FEWEST_STATES)
    return np.arange(states) if states <= most else np.sort(rng.integers(states, size=most))


@kernel
def _exchange(
    values: np.ndarray, places: np.ndarray, befores: np.ndarray, first: int, end: int, way: int
) -> None:
    """Swap cells with their journal entries: `way` -1 undoes updates, and 1 redoes them."""
    for chain in range(len(values)):
        for time in range(first, end, way):
            slot = time & (places.shape[1] - 1)
            place = places[chain, slot]
            values[chain, place], befores[chain, slot] = befores[chain, slot], values[chain, place]


@piece
def _gather(
    cells: Cells, settings: Settings, state: int, values: np.ndarray, rows: np.ndarray
) -> int:
    """Put each chain's values of the allowed actions at the front of `rows`, and count them."""
    count = 0
    for action in range(settings.actions):
        if allows(settings, state, action):
            place = cell(cells, state, action)
            for chain in range(len(rows)):
                rows[chain, np.uint64(count)] = values[chain, place]
            count += 1
    return count


@kernel
def agreement(
    cells: Cells,
    settings: Settings,
    states: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    rows: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Count in `scores` the states in which a chain's greedy action is that of the weighted sum.

    `values` has shape (chains, cells), and `rows` is scratch space of shape (chains, actions).
    """
    for state in states:
        count, best, lowest = _gather(cells, settings, state, values, rows), 0, np.inf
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
    settings: Settings,
    states: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    rows: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Like `agreement`, but sum 1 - JS(p, q), for the softmin policies of chain 0 and each chain.

    JS(p, q) is half the sum over the actions of p log2(2p / (p + q)) + q log2(2q / (p + q)).
    """
    for state in states:
        count = _gather(cells, settings, state, values, rows)
        for chain in range(len(rows)):
            lowest, total, divergence = np.inf, 0.0, 0.0
            for action in range(count):
                lowest = min(lowest, rows[chain, action])
            for action in range(count):
                rows[chain, action] = math.exp(max(lowest - rows[chain, action], _LEAST_EXPONENT))
                total += rows[chain, action]
            for action in range(count):
                rows[chain, action] /= total
                p, q = rows[0, action], rows[chain, action]
                if p != q:
                    divergence += p * math.log2(2 * p / (p + q)) + q * math.log2(2 * q / (p + q))
            scores[chain] += 1 - divergence / 2
