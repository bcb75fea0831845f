"""Solving `x = b + discount * P x`, the linear system behind every policy's cost."""

import math
from collections.abc import Callable

import numpy as np

from wavemdp.core.kernels import kernel, reducing
from wavemdp.core.program import Program

_THIN = 5  # entries in a row
_MOST_FACTORISED = 3_000_000  # entries of a matrix that is built when Krylov stalls
_PLAIN_SWEEPS = 2_000
_FAST = 0.6  # of the residual is left after one sweep
_SMALL = 4096  # states; streamlining fewer saves less than it costs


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
    # Krylov methods stall until they have crossed the chain. A thin chain factorises more
    # cheaply than that, and the factors of a dense one fill in.
    entries = chain.entries()
    if entries > _THIN * len(rhs) and len(rhs) > _SMALL:
        x, reached = krylov(
            chain, discount, rhs, accuracy, centre=centre, transpose=transpose, patience=1000
        )
        if reached:
            return x
    if entries <= _MOST_FACTORISED:
        matrix = chain.matrix()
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
    chain, order = chain.streamlined() if len(rhs) > _SMALL else (chain, slice(None))
    apply, x = chain.push if transpose else chain.apply, np.empty(len(rhs))
    x[order], reached = _bicgstab(
        apply, discount, discount * centre / len(rhs), rhs[order], accuracy, patience
    )
    return x, reached


def _factorised(matrix: object, discount: float, rhs: np.ndarray, centre: bool) -> np.ndarray:
    from scipy import sparse
    from scipy.sparse.linalg import splu

    size = len(rhs)
    system = sparse.eye_array(size) - discount * sparse.csr_array(matrix)
    if centre:  # a border keeps the system sparse: the last unknown is mean(x)
        column, row = np.full((size, 1), discount), np.full((1, size), 1 / size)
        system = sparse.block_array([[system, column], [row, [[-1.0]]]])
        rhs = np.append(rhs, 0.0)
    # The diagonal dominates; pivoting on the dense border instead would fill the factors.
    return splu(system.tocsc(), diag_pivot_thresh=1e-8).solve(rhs)[:size]


def _bicgstab(
    apply: Callable[[np.ndarray], np.ndarray],
    discount: float,
    centring: float,
    rhs: np.ndarray,
    accuracy: float,
    patience: int,
) -> tuple[np.ndarray, bool]:
    """BiCGStab (van der Vorst 1992), and whether it got there.

    SciPy's spends longer in Python than a small model's whole backup takes, and its dot products
    depend on the number of BLAS threads. Adding the last residual is a plain sweep for free.
    """
    x, residual = np.zeros(len(rhs)), rhs.copy()
    first = mark = float(abs(rhs).max())
    accuracy = max(accuracy, 1e-14 * first)
    if first <= accuracy:
        return residual, True
    # On a chain that mixes fast, plain sweeps gain more from each product than BiCGStab does.
    rho, previous, waited = _dot(rhs, rhs), math.inf, 0
    while rho < _FAST**2 * previous:
        residual, previous = apply(swept := residual), rho
        large, rho = _sweep(x, swept, residual, discount, centring * swept.sum(), accuracy)
        if not large:
            return x + residual, True
    shadow, direction = residual.copy(), residual.copy()
    while waited < patience:
        _system(v := apply(direction), direction, discount, centring)
        alpha = _ratio(rho, _dot(shadow, v))
        if _advance(x, residual, alpha, direction, v, accuracy) == 0:
            return x + residual, True
        _system(t := apply(residual), residual, discount, centring)
        omega = _ratio(_dot(t, residual), _dot(t, t))
        if _advance(x, residual, omega, residual, t, accuracy) == 0:
            return x + residual, True
        previous, rho = rho, _dot(shadow, residual)
        beta = _ratio(rho * alpha, previous * omega)
        size = math.sqrt(_turn(direction, residual, v, beta, omega) / len(x))
        if not size < 1e8 * first:  # a breakdown
            break
        mark, waited = (size, 0) if size < mark / 2 else (mark, waited + 1)
    return np.zeros(len(rhs)), False


def _ratio(top: float, bottom: float) -> float:
    return top / bottom if bottom else math.nan


@reducing
def _dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@reducing
def _system(moved: np.ndarray, x: np.ndarray, discount: float, centring: float) -> None:
    """Turn `moved`, which is P x, into the system's left side."""
    total = 0.0
    for i in range(len(x)):
        total += x[i]
    for i in range(len(x)):
        moved[i] = x[i] - discount * moved[i] + centring * total


@reducing
def _sweep(
    x: np.ndarray,
    step: np.ndarray,
    moved: np.ndarray,
    discount: float,
    shift: float,
    accuracy: float,
) -> tuple[int, float]:
    """Add the residual `step` to x, and turn `moved`, which is P `step`, into the next residual.

    Returns how many of its entries are still too large, and its squared length.
    """
    large, total = 0, 0.0
    for i in range(len(x)):
        x[i] += step[i]
        moved[i] = left = discount * moved[i] - shift
        large += not abs(left) <= accuracy
        total += left * left
    return large, total


@kernel
def _advance(
    x: np.ndarray,
    residual: np.ndarray,
    length: float,
    direction: np.ndarray,
    image: np.ndarray,
    accuracy: float,
) -> int:
    """Take a step, and count the entries of the residual that are still too large."""
    for i in range(len(x)):
        x[i] += length * direction[i]
    large = 0
    for i in range(len(x)):
        residual[i] -= length * image[i]
        large += not abs(residual[i]) <= accuracy
    return large


@reducing
def _turn(
    direction: np.ndarray, residual: np.ndarray, v: np.ndarray, beta: float, omega: float
) -> float:
    """Set the next direction, and return the squared length of the residual."""
    total = 0.0
    for i in range(len(direction)):
        direction[i] = residual[i] + beta * (direction[i] - omega * v[i])
        total += residual[i] * residual[i]
    return total
