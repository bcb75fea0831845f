"""The closed classes of a chain whose matrix can be built, and direct solves with it."""

from typing import Any

import numpy as np

from wavemdp.core.errors import ConvergenceError
from wavemdp.core.kernels import kernel
from wavemdp.core.layout import Layout
from wavemdp.core.program import Program

_NEARLY_ONE = 1 - 1e-9
_LEAST_PIVOT = 1e-290


def stop_chances(chain: Program) -> np.ndarray:
    """The chance that the episode ends in each row. One minus the row's sum would be noisy."""
    ends = (chain.layout.places < 0).astype(np.int32)
    return Program(Layout(2, ends), chain.steps).apply(np.array([0.0, 1.0]))


class Classes:
    """I - P, factorised with one *anchor* state of each closed class held fixed.

    Pivots are sums of probabilities, never differences (Grassmann, Taksar and Heyman 1985). So
    rare events and bistable chains keep their relative accuracy.
    """

    def __init__(self, chain: Program) -> None:
        from scipy import sparse
        from scipy.sparse.csgraph import connected_components
        from scipy.sparse.linalg import splu

        matrix, stops, size = chain.matrix(), stop_chances(chain), chain.columns
        matrix.eliminate_zeros()
        count, labels = connected_components(matrix, connection="strong")
        rows, columns = matrix.nonzero()
        closed = np.ones(count, np.bool_)
        closed[labels[rows[labels[rows] != labels[columns]]]] = False
        closed[labels[stops > 0]] = False

        # The discounted system has the same pattern, and shows where each class is heaviest.
        system = (sparse.eye_array(size) - _NEARLY_ONE * matrix).tocsc()
        # Minimum degree fills in less, but is quadratic in the links of a state that many share.
        links = np.bincount(np.concatenate([rows, columns]), minlength=1).max()
        order = "COLAMD" if links > 10 * np.sqrt(size) else "MMD_AT_PLUS_A"
        guide = splu(system, order, diag_pivot_thresh=0, options={"SymmetricMode": True})
        ranked = np.lexsort((-guide.solve(np.ones(size), "T"), labels))
        self._anchors = ranked[np.searchsorted(labels[ranked], closed.nonzero()[0])]
        self._order, self._lower, self._upper = guide.perm_c.argsort(), *_factors(guide)
        self._leaving, self._entering = matrix[self._anchors], matrix[:, self._anchors]

        free = np.ones(size)
        free[self._anchors] = 0
        exits = np.where(free, stops + self._entering.sum(axis=1), 1.0)[self._order]
        inner = sparse.csr_array(matrix * free * free[:, None])[self._order][:, self._order]
        _eliminate(*_parts(inner), *self._lower, *self._upper, exits, np.zeros(size))
        pivots = self._upper[2][self._upper[0][:-1]]
        if (pivots[closed[labels[self._order]]] <= _LEAST_PIVOT).any():
            raise ConvergenceError(
                "This chain moves between its regimes with a chance too small for floating point, "
                "so its long run cannot be found. Use a discount, or fewer levels."
            )

        weights = self._solve(self._leaving.sum(axis=0), True) + (1 - free)
        (inside,) = closed[labels].nonzero()
        numbers = (closed.cumsum() - 1)[labels[inside]]
        shares = weights[inside] / np.bincount(numbers, weights[inside])[numbers]
        self._stationary = sparse.csr_array((shares, (numbers, inside)), (closed.sum(), size))
        self._certain = closed.sum() == 1 and not stops.any()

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
        result = np.array(vector, np.float64)
        result[self._anchors] = 0
        ordered = result[self._order]
        (_solve_left if transpose else _solve_right)(*self._lower, *self._upper, ordered)
        result[self._order] = ordered
        return result


Parts = tuple[np.ndarray, np.ndarray, np.ndarray]


def _parts(matrix: Any) -> Parts:
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), matrix.data


def _factors(factorised: Any) -> tuple[Parts, Parts]:
    """L and U by rows: the diagonal is last in a row of L, and first in a row of U."""
    return _parts(factorised.L.tocsr()), _parts(factorised.U.tocsr())


@kernel
def _eliminate(
    starts: np.ndarray,
    columns: np.ndarray,
    chances: np.ndarray,
    lower_starts: np.ndarray,
    lower_columns: np.ndarray,
    lower: np.ndarray,
    upper_starts: np.ndarray,
    upper_columns: np.ndarray,
    upper: np.ndarray,
    exits: np.ndarray,
    work: np.ndarray,
) -> None:
    """Fill the patterns of L and U. Entries off the diagonal are held without their minus."""
    for row in range(len(exits)):
        before = range(lower_starts[row], lower_starts[row + 1] - 1)
        after = range(upper_starts[row] + 1, upper_starts[row + 1])
        for entry in before:
            work[lower_columns[entry]] = 0.0
        for entry in after:
            work[upper_columns[entry]] = 0.0
        for entry in range(starts[row], starts[row + 1]):
            work[columns[entry]] = chances[entry]
        for entry in before:
            other = lower_columns[entry]
            lower[entry] = share = work[other] / upper[upper_starts[other]]
            exits[row] += share * exits[other]
            for place in range(upper_starts[other] + 1, upper_starts[other + 1]):
                work[np.uint32(upper_columns[np.uint64(place)])] += share * upper[np.uint64(place)]
        pivot = exits[row]
        for entry in after:
            upper[entry] = work[upper_columns[entry]]
            pivot += upper[entry]
        upper[upper_starts[row]] = max(pivot, _LEAST_PIVOT)


@kernel
def _solve_right(
    lower_starts: np.ndarray,
    lower_columns: np.ndarray,
    lower: np.ndarray,
    upper_starts: np.ndarray,
    upper_columns: np.ndarray,
    upper: np.ndarray,
    x: np.ndarray,
) -> None:
    for row in range(len(x)):
        for entry in range(lower_starts[row], lower_starts[row + 1] - 1):
            x[row] += lower[entry] * x[lower_columns[entry]]
    for row in range(len(x) - 1, -1, -1):
        for entry in range(upper_starts[row] + 1, upper_starts[row + 1]):
            x[row] += upper[entry] * x[upper_columns[entry]]
        x[row] /= upper[upper_starts[row]]


@kernel
def _solve_left(
    lower_starts: np.ndarray,
    lower_columns: np.ndarray,
    lower: np.ndarray,
    upper_starts: np.ndarray,
    upper_columns: np.ndarray,
    upper: np.ndarray,
    x: np.ndarray,
) -> None:
    for row in range(len(x)):
        x[row] /= upper[upper_starts[row]]
        for entry in range(upper_starts[row] + 1, upper_starts[row + 1]):
            x[upper_columns[entry]] += upper[entry] * x[row]
    for row in range(len(x) - 1, -1, -1):
        for entry in range(lower_starts[row], lower_starts[row + 1] - 1):
            x[lower_columns[entry]] += lower[entry] * x[row]
