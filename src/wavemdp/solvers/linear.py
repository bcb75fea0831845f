"""Solving `x = b + discount * P x`, the linear system behind every policy's cost."""

import math
from collections.abc import Callable

import numpy as np

from wavemdp.core.kernels import aligned, reducing
from wavemdp.core.layout import gathered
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
    size, layout = len(rhs), chain.layout
    chain, back = (chain.streamlined(), layout.inverse) if size > _SMALL else (chain, None)
    rhs = rhs if back is None else gathered(rhs, layout.places, np.empty(size))
    apply = chain.push if transpose else chain.apply
    x, reached = _bicgstab(apply, discount, discount * centre / size, rhs, accuracy, patience)
    return x.copy() if back is None else gathered(x, back, np.empty(size)), reached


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
    apply: Callable[[np.ndarray, np.ndarray], np.ndarray],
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
    first = mark = max(float(rhs.max()), -float(rhs.min()))
    accuracy = max(accuracy, 1e-14 * first)
    if first <= accuracy:
        return rhs, True
    x, residual, shadow, direction, v, t = aligned(6, len(rhs))
    x[:], residual[:] = 0.0, rhs
    # On a chain that mixes fast, plain sweeps gain more from each product than BiCGStab does.
    (total, rho), previous, waited = _sums(residual), math.inf, 0
    while rho < _FAST**2 * previous:
        previous, shift = rho, centring * total
        large, total, rho = _sweep(x, residual, apply(residual, v), discount, shift, accuracy)
        if not large:
            return np.add(x, residual, out=x), True
    shadow[:] = direction[:] = residual
    while waited < patience:
        along, _ = _system(apply(direction, v), direction, discount, centring * total, shadow)
        alpha = _ratio(rho, along)
        large, total = _half_step(residual, alpha, v, accuracy)
        if not large:
            return x + alpha * direction + residual, True
        omega = _ratio(*_system(apply(residual, t), residual, discount, centring * total, residual))
        previous = rho
        large, rho, square = _step(x, residual, alpha, direction, omega, t, shadow, accuracy)
        if not large:
            return np.add(x, residual, out=x), True
        total = _turn(direction, residual, v, _ratio(rho * alpha, previous * omega), omega)
        size = math.sqrt(square / len(x))
        if not size < 1e8 * first:  # a breakdown
            break
        mark, waited = (size, 0) if size < mark / 2 else (mark, waited + 1)
    return np.zeros(len(rhs)), False


def _ratio(top: float, bottom: float) -> float:
    return top / bottom if bottom else math.nan


# Each kernel is one pass, and gathers on its way the sums that the next one needs. `large` counts
# the entries of the residual that are above `accuracy`.


@reducing
def _sums(x: np.ndarray) -> tuple[float, float]:
    total, square = 0.0, 0.0
    for i in range(len(x)):
        total += x[i]
        square += x[i] * x[i]
    return total, square


@reducing
def _sweep(
    x: np.ndarray,
    residual: np.ndarray,
    moved: np.ndarray,
    discount: float,
    shift: float,
    accuracy: float,
) -> tuple[int, float, float]:
    """Add the residual to x, and find the next one from `moved`, which is P times this one."""
    large, total, square = 0, 0.0, 0.0
    for i in range(len(x)):
        x[i] += residual[i]
        residual[i] = left = discount * moved[i] - shift
        large += not abs(left) <= accuracy
        total += left
        square += left * left
    return large, total, square


@reducing
def _system(
    moved: np.ndarray, x: np.ndarray, discount: float, shift: float, other: np.ndarray
) -> tuple[float, float]:
    """Turn `moved`, which is P x, into the left side. Returns it times `other`, and squared."""
    along, square = 0.0, 0.0
    for i in range(len(x)):
        moved[i] = side = x[i] - discount * moved[i] + shift
        along += side * other[i]
        square += side * side
    return along, square


@reducing
def _half_step(
    residual: np.ndarray, alpha: float, v: np.ndarray, accuracy: float
) -> tuple[int, float]:
    large, total = 0, 0.0
    for i in range(len(residual)):
        residual[i] = left = residual[i] - alpha * v[i]
        large += not abs(left) <= accuracy
        total += left
    return large, total


@reducing
def _step(
    x: np.ndarray,
    residual: np.ndarray,
    alpha: float,
    direction: np.ndarray,
    omega: float,
    t: np.ndarray,
    shadow: np.ndarray,
    accuracy: float,
) -> tuple[int, float, float]:
    large, rho, square = 0, 0.0, 0.0
    for i in range(len(x)):
        half = residual[i]
        x[i] += alpha * direction[i] + omega * half
        residual[i] = left = half - omega * t[i]
        large += not abs(left) <= accuracy
        rho += shadow[i] * left
        square += left * left
    return large, rho, square


@reducing
def _turn(
    direction: np.ndarray, residual: np.ndarray, v: np.ndarray, beta: float, omega: float
) -> float:
    total = 0.0
    for i in range(len(direction)):
        direction[i] = turned = residual[i] + beta * (direction[i] - omega * v[i])
        total += turned
    return total
