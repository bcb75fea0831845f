"""The Krylov method that solves `x = b + discount * P x` from products with P alone."""

import math
from collections.abc import Callable

import numpy as np

from wavemdp.core.support.compiling import aligned, reducing

_FAST = 0.6  # plain sweeps go on while each leaves less than this share of the residual
_PATIENCE = 60  # iterations that may fail to halve the residual
_BREAKDOWN = 1e6  # times the first residual; the rounding of larger ones would spoil the answer
_FINEST = 1e-14  # of the first residual; rounding hides any smaller one


def bicgstab(
    apply: Callable[[np.ndarray, np.ndarray], np.ndarray],
    discount: float,
    centring: float,
    rhs: np.ndarray,
    accuracy: float,
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Solve x - discount * P x + centring * sum(x) = rhs by BiCGStab (van der Vorst 1992).

    `apply(x, out)` gives P x. Returns x, its residual, and whether that is within `accuracy`.
    SciPy's version spends longer in Python than a small model's whole backup takes, and its dot
    products depend on the number of BLAS threads.
    """
    first = mark = max(float(rhs.max()), -float(rhs.min()))
    accuracy = max(accuracy, _FINEST * first)
    if first <= accuracy:
        return np.zeros(len(rhs)), rhs, True
    x, residual, shadow, direction, v, t = aligned(6, len(rhs))
    x[:], residual[:] = 0.0, rhs
    # On a chain that mixes fast, plain sweeps gain more from each product than BiCGStab does.
    (total, rho), previous, waited = _sums(residual), math.inf, 0
    opening_square = square = rho
    while rho < _FAST**2 * previous:
        previous, shift = rho, centring * total
        large, total, rho = _sweep(x, residual, apply(residual, v), discount, shift, accuracy)
        if not large:
            return x, residual, True
    shadow[:] = direction[:] = residual
    while waited < _PATIENCE:
        along, _ = _system(apply(direction, v), direction, discount, centring * total, shadow)
        alpha = _ratio(rho, along)
        large, total = _half_step(residual, alpha, v, accuracy)
        if not large:
            return x + alpha * direction, residual, True
        omega = _ratio(*_system(apply(residual, t), residual, discount, centring * total, residual))
        previous = rho
        large, rho, square = _step(x, residual, alpha, direction, omega, t, shadow, accuracy)
        if not large:
            return x, residual, True
        total = _turn(direction, residual, v, _ratio(rho * alpha, previous * omega), omega)
        size = math.sqrt(square / len(x))
        if not size < _BREAKDOWN * first:
            break
        mark, waited = (size, 0) if size < mark / 2 else (mark, waited + 1)
    return (x, residual, False) if square < opening_square else (np.zeros(len(rhs)), rhs, False)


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
