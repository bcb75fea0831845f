"""A transition matrix that is never built: a product of a few sparse steps."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from wavemdp.core.factors import contractions
from wavemdp.core.factors.lists import summed
from wavemdp.core.factors.step import Step
from wavemdp.core.factors.tables import Conditionals
from wavemdp.core.factors.tensor import compact
from wavemdp.core.operator.layout import Layout, gathered
from wavemdp.core.support import memory

if TYPE_CHECKING:
    from scipy import sparse

_WORTH_PRUNING = 3  # a step with this many times the rows of the result has many that go unused


class Program:
    """The matrix P = S_n ... S_2 S_1 L, shaped (rows, columns), of the layout L and the steps S.

    A row is a distribution of the next stored state. It sums to one, or to less where the episode
    can end. If the steps have several cases, P is the sum of that product over the cases.
    """

    def __init__(self, layout: Layout, steps: Sequence[Step]) -> None:
        self.layout, self.steps = layout, steps
        self.columns, self.rows = layout.columns, steps[-1].size
        self._cases = max(step.cases for step in steps)
        self._source_sizes = [len(layout.places), *(step.size for step in steps[:-1])]

    def apply(self, values: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """P times `values`: each row's mean of the next state's value."""
        assert len(values) == self.columns
        out = self._apply(values, np.empty(self.rows) if out is None else out, 0)
        for case in range(1, self._cases):
            out += self._apply(values, np.empty(self.rows), case)
        return out

    def _apply(self, source: np.ndarray, out: np.ndarray, case: int) -> np.ndarray:
        layout, sizes = self.layout, self._source_sizes
        if not layout.in_place:
            source = gathered(source, layout.places, layout.scratch(0, sizes[0]))
        for following, step in enumerate(self.steps, start=1):
            target = layout.scratch(following, step.size) if following < len(sizes) else out
            step.run(source, target, case)
            source = target
        return out

    def push(self, weights: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """`weights` times P: where a distribution over the rows goes in one slot."""
        out = np.positive(self._push(weights, 0), out=out)  # a copy: the scratch is used again
        for case in range(1, self._cases):
            out += self._push(weights, case)
        return out

    def _push(self, target: np.ndarray, case: int) -> np.ndarray:
        layout = self.layout
        for number, size in reversed(list(enumerate(self._source_sizes))):
            source = layout.scratch(number, size)[:size]
            source.fill(0)
            self.steps[number].run_transposed(source, target, case)
            target = source
        if layout.in_place:
            return target
        return np.bincount(layout.places + 1, target, self.columns + 1)[1:]

    def select(self, rows: np.ndarray, choices: np.ndarray | None = None) -> "Program":
        """The matrix of the given rows; with `choices`, its row i is row `rows[choices[i], i]`."""
        *earlier, last = self.steps
        rows = np.asarray(rows.reshape(1, -1) if choices is None else rows, np.int32)
        choices = np.zeros(rows.shape[1], np.uint8) if choices is None else choices
        chosen = np.empty((2, len(choices)), np.uint32)
        contractions.choose(rows, choices, last.sources, last.distributions, chosen)
        last = Step(chosen[0], chosen[1], last.conditionals, last.width, 1, last.cases)
        return Program(self.layout, [*earlier, last])

    def mix(self, rows: np.ndarray, shares: np.ndarray) -> "Program":
        """The matrix whose row i is the sum over k of `shares[k, i]` times row `rows[k, i]`."""
        count, starts = np.count_nonzero(shares), np.empty(shares.shape[1] + 1, np.int64)
        mixtures = Conditionals(starts, np.empty(count, np.uint32), np.empty(count))
        contractions.list_mixtures(rows, shares, starts, mixtures.outcomes, mixtures.probabilities)
        return Program(self.layout, [*self.steps, Step.mixing(mixtures, 1)])

    def streamlined(self) -> "Program":
        """A square matrix, made quicker to apply many times.

        If the layout has an inverse, the new matrix takes and gives vectors in the layout's order,
        `x[layout.places]`, so that no product needs to permute its values.
        """
        layout, steps = self.layout, self.steps
        if layout.inverse is not None:
            layout, steps = layout.identity, self.select(layout.places).steps
        # Under one policy, the earlier steps still have the rows of every action.
        if any(step.rows > _WORTH_PRUNING * self.rows for step in steps[:-1]):
            steps = pruned(steps, np.arange(self.rows))[0]
        return Program(layout, steps)

    def entries(self) -> int:
        """An upper bound on the non-zeros of `matrix`: the paths through the steps, row by row."""
        if len(self.steps) == 1 and self._cases == 1:
            (step,) = self.steps
            return int(step.conditionals.counts.take(step.distributions).sum())
        steps = []
        for step in self.steps:
            ones = np.ones(len(step.conditionals.outcomes))
            steps.append(replace(step, conditionals=replace(step.conditionals, probabilities=ones)))
        paths = Program(self.layout, steps).apply(np.ones(self.columns))
        return int(np.minimum(paths, self.columns).sum())

    def matrix(self) -> "sparse.csr_array":
        """P itself, as a SciPy array."""
        entries = self.entries()
        # An entry takes 12 bytes, and SciPy's product holds about three copies.
        memory.require(40 * entries, f"A transition matrix of {entries:,} entries")
        result = self._matrix(0)
        for case in range(1, self._cases):
            result += self._matrix(case)
        result.sum_duplicates()
        result.eliminate_zeros()
        return result

    def _matrix(self, case: int) -> "sparse.csr_array":
        result = self.steps[-1].matrix(self._source_sizes[-1], case)
        for step, size in zip(self.steps[-2::-1], self._source_sizes[-2::-1], strict=True):
            result = result @ step.matrix(size, case)
        if self.layout.in_place:
            return result
        places = self.layout.places.take(result.indices)
        result.data[places < 0] = 0  # the episode ends
        rows = Conditionals(result.indptr, np.maximum(places, 0), result.data)
        return Conditionals(*summed(rows.listed)).matrix(self.columns)


def pruned(steps: Sequence[Step], needed: np.ndarray) -> tuple[list[Step], np.ndarray]:
    """The steps with just what the `needed` rows of the last one use, and `needed` renumbered."""
    used, needed = compact(needed, steps[-1].rows)
    kept = []
    for number, step in reversed(list(enumerate(steps))):
        if len(used) < step.rows:
            step = replace(step, sources=step.sources[used], distributions=step.distributions[used])
        if number and not step.is_mixing:
            used, sources = compact(step.sources, steps[number - 1].rows)
            step = replace(step, sources=sources)
        elif number:
            own = step.conditionals.picked(step.distributions)
            used, outcomes = compact(own.outcomes, steps[number - 1].rows)
            step = Step.mixing(replace(own, outcomes=outcomes), step.length)
        kept.append(step)
    return kept[::-1], needed
