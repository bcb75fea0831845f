"""One step of variable elimination: the mean of an array over one conditional distribution."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from wavemdp.core.factors import contractions
from wavemdp.core.factors.contractions import CHUNK, Contraction
from wavemdp.core.factors.tables import Conditionals
from wavemdp.core.support.compiling import spread

if TYPE_CHECKING:
    from scipy import sparse

_CACHED = 1 << 17  # entries that fit the second-level cache; more are slow to read out of order
_MOSTLY_UNUSED = 1.5  # distributions for each row, from which a copy of those in use pays
_MANY_USES = 64  # rows for each distribution, from which padding the list to pairs pays


@dataclass(eq=False)
class Step:
    """Takes a source shaped (source rows, width, length) to a target shaped (rows, length):

        target[r, :] = sum over j of P(j | distributions[r]) * source[sources[r], j, :]

    `width` counts the outcomes j that are summed out, and `length` the joint outcomes that later
    steps sum out. A step of width 0 mixes whole rows of the source: j is the number of a row.

    `conditionals` lists the distributions P. With several `cases`, it holds one such list after
    another, one for each value of the event that the program is conditioned on.
    """

    sources: np.ndarray
    distributions: np.ndarray
    conditionals: Conditionals
    width: int
    length: int
    cases: int = 1

    def __post_init__(self) -> None:
        self.sources = np.ascontiguousarray(self.sources, np.uint32)
        self.distributions = np.ascontiguousarray(self.distributions, np.uint32)
        self.rows = len(self.sources)
        self.size = self.rows * self.length

    @property
    def is_mixing(self) -> bool:
        return not self.width

    @classmethod
    def mixing(cls, mixtures: Conditionals, length: int) -> "Step":
        """The step whose row r is the mean of the source's rows under distribution r."""
        rows = len(mixtures)
        return cls(np.zeros(rows, np.uint32), np.arange(rows, dtype=np.uint32), mixtures, 0, length)

    def run(self, source: np.ndarray, target: np.ndarray, case: int = 0) -> None:
        """Fill the flat `target` from the flat `source`."""
        average, items, work, cases = self._job
        spread(average, items, work, cases[case % self.cases], source, target)

    def run_transposed(self, source: np.ndarray, target: np.ndarray, case: int = 0) -> None:
        """Add to `source` what the weights in `target` put on each of its numbers."""
        contractions.scatter(self._job[-1][case % self.cases], source, target)

    def matrix(self, columns: int, case: int = 0) -> "sparse.csr_array":
        """The step as a matrix, for a source of `columns` numbers."""
        from scipy import sparse

        first = case % self.cases * (len(self.conditionals) // self.cases)
        rows = self.conditionals.picked(first + self.distributions)
        if self.sources.any():
            rows.outcomes += (self.sources * np.uint32(self.width)).repeat(rows.counts)
        matrix = rows.matrix(columns // self.length)
        if self.length == 1:
            return matrix
        return sparse.kron(matrix, sparse.eye_array(self.length), "csr")

    @cached_property
    def _job(self) -> tuple[Callable[..., None], int, float, list[Contraction]]:
        """The kernel for the step's shape, its items, their nanoseconds, and each case's arrays."""
        listed, numbers, rows = self.conditionals, self.distributions, self.rows
        count, entries = len(listed), len(listed.outcomes)
        if count > _MOSTLY_UNUSED * rows and entries > _CACHED and self.cases == 1:
            # Under one policy of a large explicit matrix, a copy that is read in order makes each
            # product 7 times as fast, and costs half of a product without it.
            listed, numbers = listed.picked(numbers), np.arange(rows, dtype=np.uint32)
        average, items, work = contractions.average_numbers, rows, self.size * (1 + entries / count)
        if self.length > 1:
            average, items = contractions.average_rows, rows * -(-self.length // CHUNK)
            work /= 4
        elif rows * self.cases > _MANY_USES * count and listed.as_pairs:
            average, work, listed = contractions.average_pairs, work / 2, listed.as_pairs
        cases = [listed]
        if self.cases > 1:
            cases = [listed.picked(case) for case in np.arange(count).reshape(self.cases, -1)]
        arrays = [
            (self.sources, numbers, c.starts, c.outcomes, c.probabilities, self.width, self.length)
            for c in cases
        ]
        return average, items, work, arrays
