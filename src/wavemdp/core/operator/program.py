"""A transition matrix that is never built: a few sparse contractions, one after another."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from wavemdp.core.factors import contractions
from wavemdp.core.factors.step import Step
from wavemdp.core.factors.tables import Conditionals
from wavemdp.core.factors.tensor import compact
from wavemdp.core.operator.layout import Layout, gathered
from wavemdp.core.support import memory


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
        return Program(
            self.layout, [*earlier, Step(sources, picks, last.conditionals, last.width, 1)]
        )

    def packed(self) -> "Program":
        """The same map, holding only the distributions of its own rows."""
        sources, picks, *entries, width, _ = self.steps[-1].arrays
        last = Step(sources, picks, Conditionals(*entries), width, 1)
        return Program(self.layout, [*self.steps[:-1], last])

    def mix(self, rows: np.ndarray, shares: np.ndarray) -> "Program":
        """The map whose row i is the sum over k of `shares[k, i]` times row `rows[k, i]`."""
        mixed, parts = shares.T.nonzero()
        count = shares.shape[1]
        conditionals = Conditionals.of(
            np.bincount(mixed, minlength=count), rows[parts, mixed], shares[parts, mixed]
        )
        last = Step(np.zeros(count, np.uint32), np.arange(count), conditionals, 1, 1)
        return Program(self.layout, [*self.steps, last])

    def entries(self) -> int:
        """An upper bound on the non-zeros of `matrix`, found without building it."""
        ones = [
            replace(s.conditionals, probabilities=np.ones(len(s.conditionals.outcomes)))
            for s in self.steps
        ]
        steps = [
            replace(step, conditionals=conditionals)
            for step, conditionals in zip(self.steps, ones, strict=True)
        ]
        paths = Program(self.layout, steps).apply(np.ones(self.columns))
        return int(np.minimum(paths, self.columns).sum())

    def matrix(self) -> Any:
        """The map as a SciPy CSR array."""
        entries = self.entries()
        memory.require(40 * entries, f"A transition matrix of {entries:,} entries")
        places = self.layout.places
        goes_on = places >= 0
        first = Conditionals.of(goes_on.astype(np.int64), places[goes_on], np.ones(goes_on.sum()))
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
        sources, picks, conditionals = step.sources[used], step.picks[used], step.conditionals
        if place and step.width > 1:
            rows, sources = compact(sources, len(steps[place - 1].picks))
        elif place:  # an event's step, whose outcomes name the rows before
            conditionals = conditionals.picked(picks)
            named = conditionals.outcomes + sources.repeat(conditionals.counts)
            rows, outcomes = compact(named, len(steps[place - 1].picks))
            conditionals = Conditionals(conditionals.starts, outcomes, conditionals.probabilities)
            sources, picks = np.zeros_like(sources), np.arange(len(picks))
        kept.append(Step(sources, picks, conditionals, step.width, step.length))
    return kept[::-1], needed
