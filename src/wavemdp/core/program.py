"""A transition matrix that is never built: a few sparse contractions, one after another."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from wavemdp.core import memory
from wavemdp.core.kernels import kernel, spread
from wavemdp.core.tables import Draws
from wavemdp.core.tensor import compact

_RUN = 1024  # numbers of a row handled at a time, so that the rows in use stay in cache


@dataclass(slots=True, eq=False)
class Step:
    """Averages out the leading axis of an array shaped (sources, width, length).

    Row r of the result is the mean of `source[sources[r], j, :]` over the outcomes j of
    distribution `picks[r]`. A row stands for all states and actions that agree so far.
    """

    sources: np.ndarray
    picks: np.ndarray
    draws: Draws
    width: int
    length: int

    def __post_init__(self) -> None:
        self.sources = np.ascontiguousarray(self.sources, np.uint32)
        self.picks = np.ascontiguousarray(self.picks, np.uint32)

    @property
    def size(self) -> int:
        return len(self.picks) * self.length

    def run(self, source: np.ndarray, target: np.ndarray) -> None:
        draws, rows = self.draws, len(self.picks)
        work = rows * self.length * (1 + len(draws.outcomes) / len(draws))
        shared = self.sources, self.picks, draws.starts, draws.outcomes, draws.probabilities
        if self.length == 1:
            spread(_average_numbers, rows, 3 * work, *shared, self.width, source, target)
        else:
            runs = -(-self.length // _RUN)
            spread(
                _average_rows, rows * runs, work, *shared, self.width, self.length, source, target
            )

    def matrix(self, columns: int) -> Any:
        from scipy import sparse

        rows = self.draws.picked(self.picks)
        rows.outcomes += (self.sources * np.uint32(self.width)).repeat(rows.counts)
        matrix = rows.matrix(columns // self.length)
        return (
            sparse.kron(matrix, sparse.eye_array(self.length), "csr") if self.length > 1 else matrix
        )


class Program:
    """A linear map from values of the next state to their means, row by row.

    `layout` places the values for the first step; -1 stands for an ended episode, worth zero.
    Rows sum to one, or to less where the episode can end.
    """

    def __init__(self, columns: int, layout: np.ndarray, steps: Sequence[Step]) -> None:
        self.columns, self.layout, self.steps = columns, layout, steps
        self.rows = steps[-1].size

    @cached_property
    def _scratch(self) -> tuple[np.ndarray, np.ndarray]:
        sizes = [len(self.layout), *(step.size for step in self.steps[:-1])]
        memory.require(8 * (max(sizes[::2]) + max(sizes[1::2], default=0)), "One backup")
        return np.empty(max(sizes[::2])), np.empty(max(sizes[1::2], default=0))

    def apply(self, values: np.ndarray) -> np.ndarray:
        """The matrix times `values`."""
        source, target = self._scratch
        spread(_gather, len(self.layout), len(self.layout), self.layout, values, source)
        for step in self.steps[:-1]:
            step.run(source, target)
            source, target = target, source
        result = np.empty(self.rows)
        self.steps[-1].run(source, result)
        return result

    def push(self, weights: np.ndarray) -> np.ndarray:
        """`weights` times the matrix: where a distribution over the rows goes in one slot."""
        sizes = [len(self.layout), *(step.size for step in self.steps[:-1])]
        for step, size in zip(reversed(self.steps), reversed(sizes), strict=True):
            draws, source = step.draws, np.zeros(size)
            shared = step.sources, step.picks, draws.starts, draws.outcomes, draws.probabilities
            _scatter(*shared, step.width, step.length, source, weights)
            weights = source
        return np.bincount(self.layout + 1, weights, self.columns + 1)[1:]

    def select(self, rows: np.ndarray) -> "Program":
        """The map made of the given rows."""
        last = self.steps[-1]
        chosen = Step(last.sources[rows], last.picks[rows], last.draws, last.width, 1)
        return Program(self.columns, self.layout, [*self.steps[:-1], chosen])

    def mix(self, rows: np.ndarray, shares: np.ndarray) -> "Program":
        """The map whose row i is the sum over k of `shares[k, i]` times row `rows[k, i]`."""
        mixed, parts = shares.T.nonzero()
        count = shares.shape[1]
        draws = Draws.of(
            np.bincount(mixed, minlength=count), rows[parts, mixed], shares[parts, mixed]
        )
        last = Step(np.zeros(count, np.uint32), np.arange(count), draws, 1, 1)
        return Program(self.columns, self.layout, [*self.steps, last])

    def entries(self) -> int:
        """An upper bound on the non-zeros of `matrix`, found without building it."""
        ones = [replace(s.draws, probabilities=np.ones(len(s.draws.outcomes))) for s in self.steps]
        steps = [replace(step, draws=draws) for step, draws in zip(self.steps, ones, strict=True)]
        paths = Program(self.columns, self.layout, steps).apply(np.ones(self.columns))
        return int(np.minimum(paths, self.columns).sum())

    def matrix(self) -> Any:
        """The map as a SciPy CSR array."""
        entries = self.entries()
        memory.require(40 * entries, f"A transition matrix of {entries:,} entries")
        goes_on = self.layout >= 0
        first = Draws.of(goes_on.astype(np.int64), self.layout[goes_on], np.ones(goes_on.sum()))
        factors = [first.matrix(self.columns)]
        for step in self.steps:
            factors.append(step.matrix(factors[-1].shape[0]))
        result = factors.pop()
        while factors:
            result = result @ factors.pop()
        result.sum_duplicates()
        return result


def pruned(steps: list[Step], needed: np.ndarray) -> tuple[list[Step], np.ndarray]:
    """Drop the rows that `needed` rows of the last step do not use; renumber `needed`."""
    rows, needed = compact(needed, len(steps[-1].picks))
    kept = []
    for place in reversed(range(len(steps))):
        step = steps[place]
        sources, picks, draws = step.sources[rows], step.picks[rows], step.draws
        if place and step.width > 1:
            rows, sources = compact(sources, len(steps[place - 1].picks))
        else:  # its outcomes may name rows of the step before, which therefore stays whole
            rows = np.arange(len(steps[place - 1].picks))
        kept.append(Step(sources, picks, draws, step.width, step.length))
    return kept[::-1], needed


@kernel
def _gather(
    low: int, high: int, layout: np.ndarray, values: np.ndarray, target: np.ndarray
) -> None:
    for i in range(np.uint64(low), np.uint64(high)):
        target[i] = values[np.uint32(layout[i])] if layout[i] >= 0 else 0.0


@kernel
def _average_numbers(
    low: int,
    high: int,
    sources: np.ndarray,
    picks: np.ndarray,
    starts: np.ndarray,
    outcomes: np.ndarray,
    probabilities: np.ndarray,
    width: int,
    source: np.ndarray,
    target: np.ndarray,
) -> None:
    for row in range(np.uint64(low), np.uint64(high)):
        base = np.uint64(sources[row]) * np.uint64(width)
        pick = picks[row]
        entry, end = np.uint64(starts[pick]), np.uint64(starts[pick + 1])
        total = 0.0
        while entry < end:
            total += probabilities[entry] * source[base + outcomes[entry]]
            entry += np.uint64(1)
        target[row] = total


@kernel
def _average_rows(
    low: int,
    high: int,
    sources: np.ndarray,
    picks: np.ndarray,
    starts: np.ndarray,
    outcomes: np.ndarray,
    probabilities: np.ndarray,
    width: int,
    length: int,
    source: np.ndarray,
    target: np.ndarray,
) -> None:
    run, row = divmod(low, len(picks))
    for _ in range(low, high):
        count = np.uint64(min(_RUN, length - run * _RUN))
        base = np.int64(sources[row]) * width * length + run * _RUN
        out = np.uint64(row * length + run * _RUN)
        first, end = starts[picks[row]], starts[picks[row] + 1]
        # Two entries a pass halve the traffic to the target; an odd one is paired with zero.
        for entry in range(first, end, 2):
            other = min(entry + 1, end - 1)
            p, q = probabilities[entry], probabilities[other] if other > entry else 0.0
            a = np.uint64(base + outcomes[entry] * length)
            b = np.uint64(base + outcomes[other] * length)
            if entry == first:
                for i in range(count):
                    target[out + i] = p * source[a + i] + q * source[b + i]
            else:
                for i in range(count):
                    target[out + i] += p * source[a + i] + q * source[b + i]
        row += 1
        if row == len(picks):
            run, row = run + 1, 0


@kernel
def _scatter(
    sources: np.ndarray,
    picks: np.ndarray,
    starts: np.ndarray,
    outcomes: np.ndarray,
    probabilities: np.ndarray,
    width: int,
    length: int,
    source: np.ndarray,
    target: np.ndarray,
) -> None:
    for row in range(len(picks)):
        out = np.uint64(row * length)
        for entry in range(starts[picks[row]], starts[picks[row] + 1]):
            base = np.uint64((np.int64(sources[row]) * width + outcomes[entry]) * length)
            p = probabilities[entry]
            if length == 1:
                source[base] += p * target[out]
            else:
                for i in range(np.uint64(length)):
                    source[base + i] += p * target[out + i]
