"""One sparse contraction: the mean of an array over one conditional distribution."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from wavemdp.core.factors import contractions
from wavemdp.core.factors.contractions import RUN, Contraction
from wavemdp.core.factors.tables import Conditionals
from wavemdp.core.support.compiling import spread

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
    conditionals: Conditionals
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
        conditionals, rows = self.conditionals, len(self.picks)
        entries = conditionals.starts, conditionals.outcomes, conditionals.probabilities
        arrays = Contraction(self.sources, self.picks, *entries, self.width, self.length)
        if len(conditionals) <= 1.5 * rows or len(conditionals.outcomes) <= _CACHED:
            return arrays
        starts = np.empty(rows + 1, np.int64)
        contractions.count_picked(conditionals.starts, self.picks, starts)
        entries = starts, np.empty(starts[-1], np.uint32), np.empty(starts[-1])
        picks = np.arange(rows, dtype=np.uint32)
        copy = Contraction(self.sources, picks, *entries, self.width, self.length)
        spread(contractions.copy_picked, rows, 3 * starts[-1], arrays, copy)
        return copy

    @cached_property
    def _job(self) -> tuple[Callable[..., None], int, float, Contraction]:
        """The kernel that suits the step's shape, its items, their work, and its arrays."""
        conditionals, rows, arrays = self.conditionals, len(self.picks), self.arrays
        work = rows * self.length * (1 + len(conditionals.outcomes) / len(conditionals))
        if self.length > _SHORT or 1 < self.length < 4:
            return contractions.average_rows, rows * -(-self.length // RUN), work / 4, arrays
        if self.length > 1:
            return contractions.average_short, rows, work / 2, arrays
        if (
            rows > 64 * len(conditionals)
            and 0 < conditionals.counts.min() <= conditionals.counts.max() <= 2
        ):
            entries = np.column_stack(
                [conditionals.starts[:-1], conditionals.starts[1:] - 1]
            ).reshape(-1)
            shares = conditionals.probabilities[entries] * (conditionals.counts / 2).repeat(2)
            arrays = arrays._replace(outcomes=conditionals.outcomes[entries], probabilities=shares)
            return contractions.average_pairs, rows, work / 2, arrays
        return contractions.average_numbers, rows, work, arrays

    def run(self, source: np.ndarray, target: np.ndarray) -> None:
        spread(*self._job, source, target)

    def matrix(self, columns: int) -> Any:
        from scipy import sparse

        rows = self.conditionals.picked(self.picks)
        rows.outcomes += (self.sources * np.uint32(self.width)).repeat(rows.counts)
        matrix = rows.matrix(columns // self.length)
        return (
            sparse.kron(matrix, sparse.eye_array(self.length), "csr") if self.length > 1 else matrix
        )
