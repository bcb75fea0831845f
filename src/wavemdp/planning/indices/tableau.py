"""An arm as matrices, and how each state's choice bears on the choice in every other state.

The tableau of a policy with the chain P is X = discount (P1 - P0) (I - discount P)^-1. X[i, s] is
what a unit of cost in state s adds to Q(i, active) - Q(i, passive).

A constant in the values cancels in that difference. So the value of state 0 is held at zero, and
its column of the system I - discount P stands for the gain. The system then stays regular at
discount 1 if P has one closed class (Puterman 1994, section 8.6).
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack
from scipy.sparse.linalg import splu

from wavemdp.core.support.compiling import kernel

_SPARSE = 0.03  # the share of non-zeros up to which a sparse matrix beats the dense routines
_SINGULAR = 1e9  # a system that magnifies a vector this much has lost over half of its digits
_PIECE = 5e9  # multiplications between two looks at Ctrl-C: about 0.2 s
_QUICK = 1500  # states, up to which any factorisation ends before a user would interrupt it
_SIDES = 64  # columns in one sparse solve, so that they stay in the cache
# Keeping this many columns up to date costs about as much as factorising again: a fixed number,
# and more for each entry that the factors have for one state.
_WIDTH, _WIDTH_PER_ENTRY = 200, 4
Factors = TypeVar("Factors")


class ArmMatrices(NamedTuple):
    """Row `a * states + s` of `moves` is P(. | s, a), where action 0 is passive and 1 is active.

    `costs` has shape (2, states), and is infinite where the action is not allowed. The rows of
    `moves` sum to one unless the arm `can_stop`.
    """

    moves: sparse.csr_array
    costs: np.ndarray
    can_stop: bool


class DenseTableau:
    """X in full. `width`, the number of columns that are worth taking at once, is all of them."""

    def __init__(self, arm: ArmMatrices, discount: float) -> None:
        self._arm, self._discount, self.width = arm, discount, arm.moves.shape[1]

    def factorise(self, active: np.ndarray) -> bool:
        """Turn to the policy that is `active` in those states. False if its system is singular."""
        size, moves = len(active), self._arm.moves.toarray()
        system = moves[np.arange(size) + size * active]
        system *= -self._discount
        system[np.diag_indices(size)] += 1
        moves[size:] -= moves[:size]
        self._columns = np.multiply(moves[size:].T, self._discount, order="C")
        if not self._arm.can_stop:
            system[:, 0], self._columns[0] = 1, 0
        factors, swaps, _ = _interruptible(lambda: lapack.dgetrf(system.T, overwrite_a=True), size)

        def solve(sides: np.ndarray) -> np.ndarray:  # with the transposed system, in place
            for row in np.flatnonzero(swaps != np.arange(size)):
                sides[[row, swaps[row]]] = sides[[swaps[row], row]]
            for lower in True, False:
                options = {"side": 1, "lower": lower, "trans_a": 1, "diag": lower}
                blas.dtrsm(1.0, factors, sides.T, overwrite_b=True, **options)
            return sides

        if self._discount == 1 and _is_singular(solve, size):
            return False
        step = int(_PIECE / size**2)
        for low in range(0, size, step):
            piece = self._columns[:, low : low + step]
            piece[:] = solve(np.ascontiguousarray(piece))
        return True

    def times(self, vectors: np.ndarray) -> np.ndarray:
        """X v for each row v of `vectors`, as rows."""
        return vectors @ self._columns

    def columns(self, states: np.ndarray) -> np.ndarray:
        """The columns of X for these states, as rows."""
        return self._columns[states]


class SparseTableau:
    """X as sparse factors, which give columns on demand. It is used as a `DenseTableau` is."""

    def __init__(self, arm: ArmMatrices, discount: float) -> None:
        size, moves = arm.moves.shape[1], arm.moves * discount
        stay = sparse.eye_array(size, format="csr")
        self._systems = sparse.vstack([stay, stay], format="csr") - moves
        self._changes, self._discount = moves[size:] - moves[:size], discount
        if not arm.can_stop:
            gain = sparse.csr_array(np.ones((2 * size, 1)))
            self._systems = sparse.hstack([gain, self._systems[:, 1:]], format="csr")
            self._changes.data[self._changes.indices == 0] = 0

    def factorise(self, active: np.ndarray) -> bool:
        """Turn to the policy that is `active` in those states. False if its system is singular."""
        size = len(active)
        system = self._systems[np.arange(size) + size * active].tocsc()
        try:  # narrow panels suit factors this sparse, and take half the time
            factors = _interruptible(lambda: splu(system, relax=1, panel_size=4), size)
        except RuntimeError:
            return False
        lower, upper, order = factors.L, factors.U, np.arange(size)
        self._triangles = (lower, order), (upper, order[::-1].copy())
        self._equations, changes = factors.perm_r, self._changes
        self._reading = sparse.csr_array(  # discount (P1 - P0), on the factors' unknowns
            (changes.data, factors.perm_c[changes.indices], changes.indptr), changes.shape
        )
        self.width = _WIDTH + _WIDTH_PER_ENTRY * (lower.nnz + upper.nnz) // size
        return not (self._discount == 1 and _is_singular(self._solve, size))

    def times(self, vectors: np.ndarray) -> np.ndarray:
        sides = np.empty(vectors.shape[::-1])
        sides[self._equations] = vectors.T
        return (self._reading @ self._solve(sides)).T.copy()

    def columns(self, states: np.ndarray) -> np.ndarray:
        found = np.empty((len(states), len(self._equations)))
        for low in range(0, len(states), _SIDES):
            equations = self._equations[states[low : low + _SIDES]]
            sides = np.zeros((found.shape[1], len(equations)))
            sides[equations, np.arange(len(equations))] = 1
            found[low : low + _SIDES] = (self._reading @ self._solve(sides)).T
        return found

    def _solve(self, sides: np.ndarray) -> np.ndarray:
        """Solve for each column in place. Equations and unknowns are in the factors' order."""
        for each, order in self._triangles:
            _substitute(each.indptr, each.indices, each.data, order, sides)
        return sides


Tableau = DenseTableau | SparseTableau


def tableau(arm: ArmMatrices, discount: float) -> Tableau:
    """The form of X that suits the arm. Its `factorise` must be called first."""
    is_sparse = arm.moves.nnz <= _SPARSE * 2 * arm.moves.shape[1] ** 2
    return (SparseTableau if is_sparse else DenseTableau)(arm, discount)


def _is_singular(solve: Callable[[np.ndarray], np.ndarray], size: int) -> bool:
    return not np.abs(solve(np.cos(np.arange(size))[:, None])).max() < _SINGULAR


def _interruptible(factorise: Callable[[], Factors], size: int) -> Factors:
    """Factorise a large system on another thread, so that this one can answer Ctrl-C."""
    if size <= _QUICK:
        return factorise()
    pool = ThreadPoolExecutor(1)
    job = pool.submit(factorise)
    pool.shutdown(wait=False)
    return job.result()


@kernel
def _substitute(
    starts: np.ndarray, rows: np.ndarray, entries: np.ndarray, order: np.ndarray, sides: np.ndarray
) -> None:
    """Solve a CSC triangle in place, taking its columns in `order`, for each column of `sides`."""
    for unknown in order:
        source, scale, used = sides[unknown], 1.0, False
        for side in range(len(source)):
            used |= source[side] != 0
        if not used:
            continue
        for entry in range(starts[unknown], starts[unknown + 1]):
            if rows[entry] == unknown:
                scale = 1 / entries[entry]
        for side in range(len(source)):
            source[side] *= scale
        for entry in range(starts[unknown], starts[unknown + 1]):
            if rows[entry] != unknown:
                target, weight = sides[rows[entry]], entries[entry]
                for side in range(len(source)):
                    target[side] -= weight * source[side]
