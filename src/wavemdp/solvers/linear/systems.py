"""Solving `x = b + discount * P x`, the linear system behind every policy's cost."""

from contextlib import suppress
from typing import Any

import numpy as np

from wavemdp.core.operator.layout import gathered
from wavemdp.core.operator.program import Program
from wavemdp.solvers.linear.bicgstab import bicgstab
from wavemdp.solvers.linear.factors import Factors, FillError, superlu

_MOST_BUILT = 30_000_000  # entries of a matrix that is built when Krylov stalls
_THICK = 100  # entries in a row; with more, an incomplete factorisation costs more than it saves
_PLAIN_SWEEPS = 2_000
_SMALL = 4096  # states; fewer are factorised in full, and gain nothing from streamlining


def solve(
    chain: Program,
    discount: float,
    rhs: np.ndarray,
    accuracy: float,
    *,
    centre: bool = False,
    transpose: bool = False,
) -> np.ndarray:
    """An x whose residual is at most `accuracy` in every entry, or the best that was found.

    Callers measure the true residual, and solve again for what is left. With `centre`, which
    needs rows that sum to one, the system gains the term `discount * mean(x)` on the left. That
    shifts x by a constant, removes the slowest mode, and at discount 1 makes the system regular
    for a chain with one closed class: mean(x) is then the gain. `transpose` solves for a row
    vector, such as an occupancy.
    """
    x, reached = krylov(chain, discount, rhs, accuracy, centre=centre, transpose=transpose)
    if reached:
        return x
    # Krylov methods stall until they have crossed the chain, which factors do in one step.
    options = {"centre": centre, "transpose": transpose}
    if len(rhs) > _SMALL:
        if is_thin(chain):
            helped = Preconditioned(chain, chain.matrix(), discount)
            x, reached = helped.solve(rhs, accuracy, **options)
        else:
            x, reached = krylov(chain, discount, rhs, accuracy, **options, patience=1000)
        if reached:
            return x
    if chain.entries() <= _MOST_BUILT / 10:
        matrix = chain.matrix()
        with suppress(FillError):
            return _factorised(matrix.T if transpose else matrix, discount, rhs, centre)
    apply = chain.push if transpose else chain.apply
    for _ in range(_PLAIN_SWEEPS):
        change = rhs + discount * (apply(x) - centre * x.mean()) - x
        if abs(change).max() <= accuracy:
            break
        x += change if discount < 1 else change / 2  # damped, or a periodic chain would cycle
    return x


def krylov(
    chain: Program,
    discount: float,
    rhs: np.ndarray,
    accuracy: float,
    *,
    centre: bool = False,
    transpose: bool = False,
    patience: int = 60,
) -> tuple[np.ndarray, bool]:
    """`solve` with no fallback: x, and whether it reached `accuracy`.

    It gives up after `patience` iterations that do not halve the residual.
    """
    size, layout = len(rhs), chain.layout
    chain, back = (chain.streamlined(), layout.inverse) if size > _SMALL else (chain, None)
    rhs = rhs if back is None else gathered(rhs, layout.places, np.empty(size))
    apply = chain.push if transpose else chain.apply
    x, left, reached = bicgstab(apply, discount, discount * centre / size, rhs, accuracy, patience)
    x = x + left if reached else x  # a plain sweep for free
    return x if back is None else gathered(x, back, np.empty(size)), reached


def is_thin(chain: Program) -> bool:
    """Whether incomplete factors of the chain's matrix are worth having."""
    return chain.entries() <= min(_MOST_BUILT, _THICK * chain.columns)


class Preconditioned:
    """`krylov` with the help of incomplete factors of the chain's `matrix`."""

    def __init__(self, chain: Program, matrix: Any, discount: float) -> None:
        self._chain, self._discount = chain, discount
        matrix = min(discount, 1 - 1e-7) * matrix  # the factors must stay regular
        self._factors = Factors(matrix, 1 - matrix.sum(axis=1))

    def solve(
        self, rhs: np.ndarray, accuracy: float, *, centre: bool, transpose: bool
    ) -> tuple[np.ndarray, bool]:
        move = self._chain.push if transpose else self._chain.apply

        def apply(y: np.ndarray, out: np.ndarray) -> np.ndarray:
            x = self._factors.solve(y.copy(), transpose)
            return np.add(y - x, self._discount * (move(x) - centre * x.mean()), out=out)

        y, _, reached = bicgstab(apply, 1.0, 0.0, rhs, accuracy, patience=200)
        return self._factors.solve(y.copy(), transpose), reached


def _factorised(matrix: Any, discount: float, rhs: np.ndarray, centre: bool) -> np.ndarray:
    from scipy import sparse

    size = len(rhs)
    system = sparse.eye_array(size) - discount * sparse.csr_array(matrix)
    if centre:  # a border keeps the system sparse: the last unknown is mean(x)
        column, row = np.full((size, 1), discount), np.full((1, size), 1 / size)
        system = sparse.block_array([[system, column], [row, [[-1.0]]]])
        rhs = np.append(rhs, 0.0)
    # The diagonal dominates; pivoting on the dense border instead would fill the factors.
    return superlu(system, diag_pivot_thresh=1e-8).solve(rhs)[:size]
