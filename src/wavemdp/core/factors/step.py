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

    def packed(self) -> "Step":
        """The same step; if it uses a part of a long list, with a copy that is read in order.

        Under one policy of a large explicit matrix, that makes each product 7 times as fast, and
        the copy costs half of a product without it.
        """
        listed = self.conditionals
        if len(listed) <= 1.5 * self.rows or len(listed.outcomes) <= _CACHED or self.cases > 1:
            return self
        own = listed.picked(self.distributions)
        return Step(self.sources, np.arange(self.rows), own, self.width, self.length)

    @cached_property
    def _job(self) -> tuple[Callable[..., None], int, float, list[Contraction]]:
        """The kernel for the step's shape, its items, their nanoseconds, and each case's arrays."""
        step = self.packed()
        listed, rows = step.conditionals, self.rows
        work = self.size * (1 + len(listed.outcomes) / len(listed))
        if self.length > 1:
            chunks = rows * -(-self.length // CHUNK)
            return contractions.average_rows, chunks, work / 4, step._contractions(listed)
        if rows * self.cases > _MANY_USES * len(listed) and (pairs := _as_pairs(listed)):
            return contractions.average_pairs, rows, work / 2, step._contractions(pairs)
        return contractions.average_numbers, rows, work, step._contractions(listed)

    def _contractions(self, listed: Conditionals) -> list[Contraction]:
        """What the kernels read in each case, with `listed` as the list of distributions."""
        given, shape = (self.sources, self.distributions), (self.width, self.length)
        if self.cases == 1:
            return [
                Contraction(*given, listed.starts, listed.outcomes, listed.probabilities, *shape)
            ]
        numbers = np.arange(len(listed)).reshape(self.cases, -1)
        lists = (listed.picked(case) for case in numbers)
        return [Contraction(*given, c.starts, c.outcomes, c.probabilities, *shape) for c in lists]


def _as_pairs(listed: Conditionals) -> Conditionals | None:
    """The same distributions with two entries each, if all have one or two. One is halved."""
    counts = listed.counts
    if counts.min() < 1 or counts.max() > 2:
        return None
    entries = np.column_stack([listed.starts[:-1], listed.starts[1:] - 1]).reshape(-1)
    probabilities = listed.probabilities[entries] * (counts / 2).repeat(2)
    return Conditionals(np.arange(0, len(entries) + 1, 2), listed.outcomes[entries], probabilities)
