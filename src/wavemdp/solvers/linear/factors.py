"""Triangular factors of I - P, in full or incomplete."""

from typing import Any, NamedTuple

import numpy as np

from wavemdp.core.support import memory
from wavemdp.core.support.compiling import kernel
from wavemdp.core.support.errors import ConvergenceError

LEAST_PIVOT = 1e-290
MOST_FILL = 30_000_000  # entries of one factor
_LEAK = 0.05  # with none, pivots can vanish; with all, slow modes are left to the iteration


class _Rows(NamedTuple):
    """A sparse matrix as the kernels read it."""

    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray


class FillError(ConvergenceError):
    """The full factors would be too large."""


def superlu(system: Any, **options: Any) -> Any:
    """SciPy's factorisation, refused beforehand if it would fill in too far."""
    from scipy.sparse.linalg import spilu, splu

    system, size = system.tocsc(), system.shape[0]
    links = (abs(system) + abs(system.T)).tocsr()
    # Minimum degree fills in less, but is quadratic in the links of a state that many share.
    hub = np.diff(links.indptr).max() > 10 * np.sqrt(size)
    options |= {"permc_spec": "COLAMD" if hub else "MMD_AT_PLUS_A"}
    options |= {"options": {"SymmetricMode": True}}
    if size * size / 2 > MOST_FILL:
        # Factors that drop every entry cost little, and show the order that SciPy will take.
        pattern = system.copy()
        pattern.setdiag(abs(system).sum())
        order = spilu(pattern, drop_tol=1, fill_factor=1, **options).perm_c.argsort()
        fill = _fill(_rows(links[order][:, order]), *np.full((2, size), -1), MOST_FILL)
        if fill > MOST_FILL:
            raise FillError(f"The factors of this chain have over {MOST_FILL:,} entries.")
        memory.require(80 * fill, f"Factorising a chain of {size:,} states")
    return splu(system, **options)


class Factors:
    """L and U for a `matrix` whose rows fall short of one by `exits`.

    Pivots are sums of probabilities, never differences (Grassmann, Taksar and Heyman 1985), so
    rare events keep their relative accuracy. The factors take the patterns of a `guide` from
    `superlu`. With none they take the matrix's own, and are incomplete.
    """

    def __init__(self, matrix: Any, exits: np.ndarray, guide: Any = None) -> None:
        from scipy import sparse

        matrix = sparse.csr_array(matrix)
        if guide is None:
            own = matrix + sparse.eye_array(len(exits))
            self._order, patterns = slice(None), (sparse.tril(own), sparse.triu(own))
        else:
            self._order, patterns = guide.perm_c.argsort(), (guide.L, guide.U)
            matrix = matrix[self._order][:, self._order]
        # By rows: the diagonal is last in a row of L, and first in a row of U.
        self._lower, self._upper = map(_rows, patterns)
        given = exits[self._order].copy(), _LEAK * (guide is None), np.zeros(len(exits))
        _eliminate(_rows(matrix), self._lower, self._upper, *given)

    def solve(self, vector: np.ndarray, transpose: bool) -> np.ndarray:
        """Overwrite `vector` with the solution, and return it."""
        ordered = vector[self._order]
        (_solve_left if transpose else _solve_right)(self._lower, self._upper, ordered)
        vector[self._order] = ordered
        return vector


def _rows(matrix: Any) -> _Rows:
    matrix = matrix.tocsr()
    return _Rows(matrix.indptr.astype(np.uint32), matrix.indices.astype(np.uint32), matrix.data)


@kernel
def _fill(links: _Rows, parents: np.ndarray, marks: np.ndarray, most: int) -> int:
    """The entries of a symmetric pattern's lower factor, counted along its elimination tree."""
    count = 0
    for row in range(len(parents)):
        marks[row] = row
        for entry in range(links.starts[row], links.starts[row + 1]):
            node = np.int64(links.columns[entry])
            while node < row and marks[node] != row:
                if parents[node] < 0:
                    parents[node] = row
                marks[node], count = row, count + 1
                node = parents[node]
        if count > most:
            break
    return count


@kernel
def _eliminate(
    matrix: _Rows, lower: _Rows, upper: _Rows, exits: np.ndarray, leak: float, work: np.ndarray
) -> None:
    """Fill the patterns of L and U. Entries off the diagonal are held without their minus.

    Of the chances that fall outside the patterns, the share `leak` exits and the rest stay put.
    """
    for row in range(len(exits)):
        before = range(lower.starts[row], lower.starts[row + 1] - 1)
        after = range(upper.starts[row] + 1, upper.starts[row + 1])
        for entry in before:
            work[lower.columns[entry]] = 0.0
        for entry in after:
            work[upper.columns[entry]] = 0.0
        work[row] = dropped = 0.0
        for entry in range(matrix.starts[row], matrix.starts[row + 1]):
            work[matrix.columns[entry]] = matrix.values[entry]
            dropped += matrix.values[entry]
        for entry in before:
            other = lower.columns[entry]
            lower.values[entry] = share = work[other] / upper.values[upper.starts[other]]
            exits[row] += share * exits[other]
            dropped -= share * exits[other]
            for place in range(upper.starts[other] + 1, upper.starts[other + 1]):
                work[upper.columns[np.uint64(place)]] += share * upper.values[np.uint64(place)]
        onward = 0.0
        for entry in after:
            upper.values[entry] = work[upper.columns[entry]]
            onward += upper.values[entry]
        exits[row] += leak * max(dropped - onward - work[row], 0.0)
        upper.values[upper.starts[row]] = max(exits[row] + onward, LEAST_PIVOT)


@kernel
def _solve_right(lower: _Rows, upper: _Rows, x: np.ndarray) -> None:
    for row in range(len(x)):
        for entry in range(lower.starts[row], lower.starts[row + 1] - 1):
            x[row] += lower.values[entry] * x[lower.columns[entry]]
    for row in range(len(x) - 1, -1, -1):
        for entry in range(upper.starts[row] + 1, upper.starts[row + 1]):
            x[row] += upper.values[entry] * x[upper.columns[entry]]
        x[row] /= upper.values[upper.starts[row]]


@kernel
def _solve_left(lower: _Rows, upper: _Rows, x: np.ndarray) -> None:
    for row in range(len(x)):
        x[row] /= upper.values[upper.starts[row]]
        for entry in range(upper.starts[row] + 1, upper.starts[row + 1]):
            x[upper.columns[entry]] += upper.values[entry] * x[row]
    for row in range(len(x) - 1, -1, -1):
        for entry in range(lower.starts[row], lower.starts[row + 1] - 1):
            x[lower.columns[entry]] += lower.values[entry] * x[row]
