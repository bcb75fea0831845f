"""The closed classes of a chain whose matrix can be built, and direct solves with it."""

from typing import Any

import numpy as np

from wavemdp.core.operator.layout import Layout
from wavemdp.core.operator.program import Program
from wavemdp.core.support.errors import ConvergenceError
from wavemdp.solvers.linear.factors import LEAST_PIVOT, Factors, superlu

_NEARLY_ONE = 1 - 1e-9


def stop_chances(chain: Program) -> np.ndarray:
    """The chance that the episode ends in each row. One minus the row's sum would be noisy."""
    ends = (chain.layout.places < 0).astype(np.int32)
    return Program(Layout(2, ends), chain.steps).apply(np.array([0.0, 1.0]))


def closed_classes(matrix: Any, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The communicating class of each state, and whether each class is closed."""
    from scipy.sparse.csgraph import connected_components

    matrix.eliminate_zeros()
    count, labels = connected_components(matrix, connection="strong")
    rows, columns = matrix.nonzero()
    closed = np.ones(count, np.bool_)
    closed[labels[rows[labels[rows] != labels[columns]]]] = False
    closed[labels[stops > 0]] = False
    return labels, closed


class Classes:
    """I - P, factorised in full with one *anchor* state of each closed class held fixed."""

    def __init__(self, chain: Program) -> None:
        from scipy import sparse

        matrix, stops, size = chain.matrix(), stop_chances(chain), chain.columns
        labels, closed = closed_classes(matrix, stops)

        # The discounted system has the same pattern, and shows where each class is heaviest.
        guide = superlu(sparse.eye_array(size) - _NEARLY_ONE * matrix, diag_pivot_thresh=0)
        ranked = np.lexsort((-guide.solve(np.ones(size), "T"), labels))
        self._anchors = ranked[np.searchsorted(labels[ranked], closed.nonzero()[0])]
        self._leaving, self._entering = matrix[self._anchors], matrix[:, self._anchors]

        free = np.ones(size)
        free[self._anchors] = 0
        exits = np.where(free, stops + self._entering.sum(axis=1), 1.0)
        self._factors = Factors(matrix * free * free[:, None], exits, guide)
        self._certain = closed.sum() == 1 and not stops.any()
        # An underflow shows as an endless way to the anchor, or as a start that leads nowhere.
        slots = self._solve(np.ones(size), False)[closed[labels]]
        lost = 0.0 if self._certain else abs(self._solve(exits, False) - free).max()
        if not ((slots < 0.1 / LEAST_PIVOT).all() and lost < 1e-6):
            raise ConvergenceError(
                "This chain moves between its regimes with a chance too small for floating point, "
                "so its long run cannot be found. Use a discount, or fewer levels."
            )

        weights = self._solve(self._leaving.sum(axis=0), True) + (1 - free)
        (inside,) = closed[labels].nonzero()
        numbers = (closed.cumsum() - 1)[labels[inside]]
        shares = weights[inside] / np.bincount(numbers, weights[inside])[numbers]
        self._stationary = sparse.csr_array((shares, (numbers, inside)), (closed.sum(), size))

    def limit(self, vector: np.ndarray, transpose: bool) -> np.ndarray:
        """The long-run mean of the powers of P, times `vector`."""
        if transpose:
            masses = vector[self._anchors] + self._solve(vector, True) @ self._entering
            return (vector.sum(keepdims=True) if self._certain else masses) @ self._stationary
        means = self._stationary @ vector
        if self._certain:
            return np.full(len(vector), means[0])
        result = self._solve(self._entering @ means, False)
        result[self._anchors] = means
        return result

    def deviation(self, vector: np.ndarray, transpose: bool) -> np.ndarray:
        """The x with (I - P) x = `vector` whose limit is zero, as the vector's must be."""
        found = self._solve(vector, transpose)
        return found - self.limit(found, transpose)

    def _solve(self, vector: np.ndarray, transpose: bool) -> np.ndarray:
        """Solve on the free states; the result is zero at the anchors."""
        vector = np.array(vector, np.float64)
        vector[self._anchors] = 0
        return self._factors.solve(vector, transpose)
