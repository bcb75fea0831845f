"""A transition matrix that is never built: a few sparse contractions, one after another."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from wavemdp.core import contractions, memory
from wavemdp.core.contractions import RUN, Contraction
from wavemdp.core.kernels import spread
from wavemdp.core.layout import Layout, gathered
from wavemdp.core.tables import Draws
from wavemdp.core.tensor import compact

_CACHED = 1 << 17  # entries; more are slow to read out of order
_SHORT = 20  # numbers in a row; up to here, setting up a vector loop costs more than it saves


@dataclass(eq=False)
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

    @cached_property
    def arrays(self) -> Contraction:
        """What the kernels read. Rows picked from a long list get a copy, to be read in order."""
        draws, rows = self.draws, len(self.picks)
        entries = draws.starts, draws.outcomes, draws.probabilities
        arrays = Contraction(self.sources, self.picks, *entries, self.width, self.length)
        if len(draws) <= 1.5 * rows or len(draws.outcomes) <= _CACHED:
            return arrays
        starts = np.empty(rows + 1, np.int64)
        contractions.count_picked(draws.starts, self.picks, starts)
        entries = starts, np.empty(starts[-1], np.uint32), np.empty(starts[-1])
        picks = np.arange(rows, dtype=np.uint32)
        copy = Contraction(self.sources, picks, *entries, self.width, self.length)
        spread(contractions.copy_picked, rows, 3 * starts[-1], arrays, copy)
        return copy

    @cached_property
    def _job(self) -> tuple[Callable[..., None], int, float, Contraction]:
        """The kernel that suits the step's shape, its items, their work, and its arrays."""
        draws, rows, arrays = self.draws, len(self.picks), self.arrays
        work = rows * self.length * (1 + len(draws.outcomes) / len(draws))
        if self.length > _SHORT or 1 < self.length < 4:
            return contractions.average_rows, rows * -(-self.length // RUN), work / 4, arrays
        if self.length > 1:
            return contractions.average_short, rows, work / 2, arrays
        if rows > 64 * len(draws) and 0 < draws.counts.min() <= draws.counts.max() <= 2:
            entries = np.column_stack([draws.starts[:-1], draws.starts[1:] - 1]).reshape(-1)
            shares = draws.probabilities[entries] * (draws.counts / 2).repeat(2)
            arrays = arrays._replace(outcomes=draws.outcomes[entries], probabilities=shares)
            return contractions.average_pairs, rows, work / 2, arrays
        return contractions.average_numbers, rows, work, arrays

    def run(self, source: np.ndarray, target: np.ndarray) -> None:
        spread(*self._job, source, target)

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

    Rows sum to one, or to less where the episode can end.
    """

    def __init__(self, layout: Layout, steps: Sequence[Step]) -> None:
        self.layout, self.steps = layout, steps
        self.columns, self.rows = layout.columns, steps[-1].size
        self._sizes = [len(layout.places), *(step.size for step in steps[:-1])]

    def apply(self, values: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """The matrix times `values`."""
        assert len(values) == self.columns
        layout, source = self.layout, values
        if not layout.in_place:
            source = gathered(values, layout.places, layout.scratch(0, self._sizes[0]))
        for place, step in enumerate(self.steps[:-1], start=1):
            step.run(source, source := layout.scratch(place % 2, self._sizes[place]))
        out = np.empty(self.rows) if out is None else out
        self.steps[-1].run(source, out)
        return out

    def push(self, weights: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """`weights` times the matrix: where a distribution over the rows goes in one slot."""
        layout = self.layout
        for place, step in reversed(list(enumerate(self.steps))):
            source = layout.scratch(place % 2, size := self._sizes[place])[:size]
            source.fill(0)
            contractions.scatter(step.arrays, source, weights)
            weights = source
        if not layout.in_place:
            weights = np.bincount(layout.places + 1, weights, self.columns + 1)[1:]
        return np.positive(weights, out=out)  # a copy, since the scratch is used again

    def streamlined(self) -> "Program":
        """The square map made quicker to apply many times.

        If the layout has an inverse, the new map takes and gives values in their places, so that
        nothing needs gathering.
        """
        layout, steps = self.layout, self.steps
        if layout.inverse is not None:
            layout, steps = layout.laid_out, self.select(layout.places).steps
        # A shared event is summed out last, after a step that still serves every action.
        if any(len(step.picks) > 3 * self.rows for step in steps[:-1]):
            steps = pruned(steps, np.arange(self.rows))[0]
        return Program(layout, steps)

    def select(self, rows: np.ndarray, choices: np.ndarray | None = None) -> "Program":
        """The map made of the given rows; with `choices`, row i is `rows[choices[i], i]`."""
        *earlier, last = self.steps
        rows = rows.reshape(1, -1) if choices is None else rows
        choices = np.zeros(rows.shape[1], np.uint8) if choices is None else choices
        sources, picks = np.empty((2, len(choices)), np.uint32)
        contractions.choose(
            np.asarray(rows, np.int32), choices, last.sources, last.picks, sources, picks
        )
        return Program(self.layout, [*earlier, Step(sources, picks, last.draws, last.width, 1)])

    def packed(self) -> "Program":
        """The same map, holding only the distributions of its own rows."""
        sources, picks, *entries, width, _ = self.steps[-1].arrays
        last = Step(sources, picks, Draws(*entries), width, 1)
        return Program(self.layout, [*self.steps[:-1], last])

    def mix(self, rows: np.ndarray, shares: np.ndarray) -> "Program":
        """The map whose row i is the sum over k of `shares[k, i]` times row `rows[k, i]`."""
        mixed, parts = shares.T.nonzero()
        count = shares.shape[1]
        draws = Draws.of(
            np.bincount(mixed, minlength=count), rows[parts, mixed], shares[parts, mixed]
        )
        last = Step(np.zeros(count, np.uint32), np.arange(count), draws, 1, 1)
        return Program(self.layout, [*self.steps, last])

    def entries(self) -> int:
        """An upper bound on the non-zeros of `matrix`, found without building it."""
        ones = [replace(s.draws, probabilities=np.ones(len(s.draws.outcomes))) for s in self.steps]
        steps = [replace(step, draws=draws) for step, draws in zip(self.steps, ones, strict=True)]
        paths = Program(self.layout, steps).apply(np.ones(self.columns))
        return int(np.minimum(paths, self.columns).sum())

    def matrix(self) -> Any:
        """The map as a SciPy CSR array."""
        entries = self.entries()
        memory.require(40 * entries, f"A transition matrix of {entries:,} entries")
        places = self.layout.places
        goes_on = places >= 0
        first = Draws.of(goes_on.astype(np.int64), places[goes_on], np.ones(goes_on.sum()))
        factors = [first.matrix(self.columns)]
        for step in self.steps:
            factors.append(step.matrix(factors[-1].shape[0]))
        result = factors.pop()
        while factors:
            result = result @ factors.pop()
        result.sum_duplicates()
        return result


def pruned(steps: Sequence[Step], needed: np.ndarray) -> tuple[list[Step], np.ndarray]:
    """Drop the rows that `needed` rows of the last step do not use; renumber `needed`."""
    rows, needed = compact(needed, len(steps[-1].picks))
    kept = []
    for place, step in reversed(list(enumerate(steps))):
        used = slice(None) if len(rows) == len(step.picks) else rows
        sources, picks, draws = step.sources[used], step.picks[used], step.draws
        if place and step.width > 1:
            rows, sources = compact(sources, len(steps[place - 1].picks))
        elif place:  # an event's step, whose outcomes name the rows before
            draws = draws.picked(picks)
            named = draws.outcomes + sources.repeat(draws.counts)
            rows, outcomes = compact(named, len(steps[place - 1].picks))
            draws = Draws(draws.starts, outcomes, draws.probabilities)
            sources, picks = np.zeros_like(sources), np.arange(len(picks))
        kept.append(Step(sources, picks, draws, step.width, step.length))
    return kept[::-1], needed
