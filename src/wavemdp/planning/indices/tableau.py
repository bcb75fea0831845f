"""An arm as matrices, and how each state's choice bears on the choice in every other state."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack
from scipy.sparse.linalg import splu

from wavemdp.core.support.compiling import kernel

_SPARSE = 0.03  # the share of non-zeros up to which a sparse matrix beats the dense routines
_SINGULAR = 1e9  # a system that magnifies a vector this much has lost over half of its digits
_PIECE = 5e9  # multiplications between two looks at Ctrl-C: about 0.2 s
_QUICK = 1500  # states, up to which any factorisation ends before a user would interrupt it
Solver = Callable[[np.ndarray], None]  # overwrites each column b of a C-ordered array


class ArmMatrices(NamedTuple):
    """Row `a * states + s` of `moves` is P(. | s, a), where action 0 is passive and 1 is active.

    `costs` has shape (2, states), and is infinite where the action is not allowed. The rows of
    `moves` sum to one unless the arm `can_stop`.
    """

    moves: sparse.csr_array
    costs: np.ndarray
    can_stop: bool


class SeveralClassesError(ArithmeticError):
    """Without a discount, a policy's relative values do not settle the choice."""


def tableau(arm: ArmMatrices, discount: float, active: np.ndarray) -> np.ndarray:
    """The transpose of X = discount (P1 - P0) (I - discount P)^-1, shaped (states, states).

    P is the chain of the policy that is `active` in those states. X[i, s] is what a unit of cost
    in state s adds to Q(i, active) - Q(i, passive).

    A constant in the values cancels in that difference. So the value of state 0 is held at zero,
    and its column of the system stands for the gain. The system then stays regular at discount 1
    if P has one closed class (Puterman 1994, section 8.6).
    """
    size = len(active)
    is_sparse = arm.moves.nnz <= _SPARSE * 2 * size**2
    moves = arm.moves if is_sparse else arm.moves.toarray()
    columns, width = np.empty((size, size)), int(_PIECE / size**2)
    for low in range(0, size, width):
        changes = moves[size:, low : low + width] - moves[:size, low : low + width]
        changes *= discount
        columns[low : low + width] = changes.T.toarray(order="C") if is_sparse else changes.T
    if not arm.can_stop:
        columns[0] = 0
    chain = moves[np.arange(size) + size * active]
    chain *= -discount
    factorise = _sparse_solver if is_sparse else _dense_solver
    if size <= _QUICK:
        solve = factorise(chain, not arm.can_stop)
    else:  # the main thread only waits, so that it can answer Ctrl-C
        pool = ThreadPoolExecutor(1)
        job = pool.submit(factorise, chain, not arm.can_stop)
        pool.shutdown(wait=False)
        solve = job.result()
    if discount == 1:
        solve(probe := np.cos(np.arange(size))[:, None])
        if not np.abs(probe).max() < _SINGULAR:
            raise SeveralClassesError
    for low in range(0, size, width):
        solve(piece := np.ascontiguousarray(columns[:, low : low + width]))
        if width < size:
            columns[:, low : low + width] = piece
    return columns


def _dense_solver(system: np.ndarray, anchored: bool) -> Solver:
    """Solves with the transpose of I + `system`, whose first column is ones if `anchored`."""
    system[np.diag_indices_from(system)] += 1
    if anchored:
        system[:, 0] = 1
    factors, swaps, _ = lapack.dgetrf(system.T, overwrite_a=True)

    def solve(columns: np.ndarray) -> None:
        for row in np.flatnonzero(swaps != np.arange(len(swaps))):
            columns[[row, swaps[row]]] = columns[[swaps[row], row]]
        for lower in True, False:
            options = {"side": 1, "lower": lower, "trans_a": 1, "diag": lower, "overwrite_b": True}
            blas.dtrsm(1.0, factors, columns.T, **options)

    return solve


def _sparse_solver(system: sparse.csr_array, anchored: bool) -> Solver:
    """As `_dense_solver`."""
    size = system.shape[0]
    system = sparse.csc_array(system + sparse.eye_array(size))
    if anchored:
        system = sparse.hstack([sparse.csc_array(np.ones((size, 1))), system[:, 1:]], format="csc")
    try:
        factors = splu(system)
    except RuntimeError as error:
        raise SeveralClassesError from error
    # The transposed system has the factors U^T and L^T, whose rows are the columns of U and L.
    triangles = (factors.U, np.arange(size)), (factors.L, np.arange(size)[::-1].copy())

    def solve(columns: np.ndarray) -> None:
        ordered = columns[np.argsort(factors.perm_c)]
        for each, rows in triangles:
            _substitute(each.indptr, each.indices, each.data, rows, ordered)
        np.take(ordered, factors.perm_r, axis=0, out=columns, mode="clip")

    return solve


@kernel
def _substitute(
    starts: np.ndarray, places: np.ndarray, entries: np.ndarray, rows: np.ndarray, sides: np.ndarray
) -> None:
    """Solve a CSR triangle in place, in the order of `rows`, for each column of `sides`."""
    for row in rows:
        target, scale = sides[row], 1.0
        for entry in range(starts[row], starts[row + 1]):
            if places[entry] == row:
                scale = 1 / entries[entry]
            else:
                source, weight = sides[places[entry]], entries[entry]
                for column in range(len(target)):
                    target[column] -= weight * source[column]
        for column in range(len(target)):
            target[column] *= scale
