"""The long run of a slow chain whose matrix can be built, but not factorised in full."""

from functools import cached_property

import numpy as np

from wavemdp.core.operator.program import Program
from wavemdp.core.support.errors import ConvergenceError
from wavemdp.solvers.chains.classes import closed_classes, stop_chances
from wavemdp.solvers.linear.systems import Preconditioned

PRECISION = 2e-14  # of a residual, relative to the numbers in its system
_ATTEMPTS = 6


def too_slow(chain: Program) -> ConvergenceError:
    return ConvergenceError(
        f"This chain of {chain.columns:,} states mixes too slowly to find its long run by "
        "iteration, and is too large to factorise. Use a discount, or fewer levels."
    )


class Settling:
    """As `Classes`, for a chain that always settles in one closed class, or always ends.

    A preconditioner would shift weight between several classes, and no residual would show it.
    """

    def __init__(self, chain: Program) -> None:
        matrix, stops = chain.matrix(), stop_chances(chain)
        self._chain, self._ends = chain, bool(stops.any())
        if closed_classes(matrix, stops)[1].sum() + self._ends > 1:
            raise too_slow(chain)
        self._solver = Preconditioned(chain, matrix, 1.0)

    @cached_property
    def _stationary(self) -> np.ndarray:
        size = self._chain.columns
        if self._ends:
            return np.zeros(size)
        weights = np.maximum(self._solve(np.full(size, 1 / size), True), 0)
        return weights / weights.sum()

    def limit(self, vector: np.ndarray, transpose: bool) -> np.ndarray:
        if transpose:
            return vector.sum() * self._stationary
        return np.full(len(vector), (self._stationary * vector).sum())

    def deviation(self, vector: np.ndarray, transpose: bool) -> np.ndarray:
        found = self._solve(vector, transpose)
        return found - self.limit(found, transpose)

    def _solve(self, rhs: np.ndarray, transpose: bool) -> np.ndarray:
        move, centre = self._chain.push if transpose else self._chain.apply, not self._ends
        x, left = np.zeros(len(rhs)), rhs
        for _ in range(_ATTEMPTS):
            wanted = PRECISION * float(abs(x).max())
            if abs(left).max() <= wanted:
                return x
            accuracy = max(wanted / 10, 1e-8 * float(abs(left).max()))
            step, reached = self._solver.solve(left, accuracy, centre=centre, transpose=transpose)
            if not reached:
                break
            x += step
            left = rhs + move(x) - centre * x.mean() - x
        raise too_slow(self._chain)
