"""Solving `x = b + discount * P x` from products with P alone."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from wavemdp.core.operator.layout import gathered
from wavemdp.core.operator.program import Program
from wavemdp.solvers.linear.aggregation import Aggregation
from wavemdp.solvers.linear.bicgstab import bicgstab
from wavemdp.solvers.linear.direct import SHORT_SIGHTED

_DEGREES = 8, 64  # of the polynomial preconditioner, each used once the one before it stalls
_DAMPING = 0.8  # of a sweep; a full one would never damp a periodic chain
_SMALL = 4096  # states; fewer gain nothing from streamlining


def solve(
    chain: Program,
    discount: float,
    rhs: np.ndarray,
    accuracy: float,
    *,
    centre: bool = False,
    transpose: bool = False,
    axes: Mapping[str, int] | None = None,
) -> np.ndarray:
    """An x whose residual is at most `accuracy` in every entry, or the best that was found.

    Callers measure the true residual, and solve again for what is left. With `centre`, which
    needs rows that sum to one, the system gains the term `discount * mean(x)` on the left. That
    shifts x by a constant and removes the slowest mode. `transpose` solves for a row vector,
    such as an occupancy measure. At discount 1 the system is singular; if it has solutions, x
    is the one with no part in the null space.

    Given the `axes` of the states, aggregation along the long ones speeds up the solve. Give them
    only for a system that is not singular.
    """
    size, layout = len(rhs), chain.layout
    chain, back = (chain.streamlined(), layout.inverse) if size > _SMALL else (chain, None)
    rhs = rhs if back is None else gathered(rhs, layout.places, np.empty(size))
    system = _System(chain.push if transpose else chain.apply, discount, discount * centre / size)
    order = None if back is None else layout.places
    if axes and discount > SHORT_SIGHTED and (levels := Aggregation.of(chain, axes, order)):
        inverse = levels.inverse(discount, centre, transpose)
        y, left, reached = bicgstab(partial(system.left, inverse), 1.0, 0.0, rhs, accuracy)
        x = inverse(y)
    else:
        x, left, reached = bicgstab(*system, rhs, accuracy)
    for degree in _DEGREES:
        if not reached:
            sweeps = _Sweeps(system, degree)
            y, left, reached = bicgstab(sweeps.residual, 1.0, 0.0, left, accuracy)
            x = x + sweeps.correction(y)
    x = x + left if reached else x  # one more sweep for free
    return x if back is None else gathered(x, back, np.empty(size))


class _System(NamedTuple):
    """A x = x - discount * P x + centring * sum(x), where `move(x, out)` gives P x."""

    move: Callable[..., np.ndarray]
    discount: float
    centring: float

    def left(
        self, inverse: Callable[[np.ndarray], np.ndarray], y: np.ndarray, out: np.ndarray
    ) -> np.ndarray:
        """y - A M y, which is the residual that a rough `inverse` M leaves of y."""
        x = inverse(y)
        self.move(x, out)
        out *= self.discount
        out += y
        out -= x
        out -= self.centring * x.sum()
        return out


class _Sweeps:
    """A polynomial preconditioner for A x = b: `degree` damped sweeps, S = I - damping * A.

    Its matrix M = damping * (I + S + ... + S^(degree - 1)) has A M = I - S^degree. Sweeps damp
    the cycles and carry values along the queues that stall a Krylov method.
    """

    def __init__(self, system: _System, degree: int) -> None:
        (self._move, self._discount, self._centring), self._degree = system, degree

    def residual(self, y: np.ndarray, out: np.ndarray) -> np.ndarray:
        """S^degree y, which is the residual that the sweeps leave of y."""
        out[:] = y
        for _ in range(self._degree):
            self._sweep(out)
        return out

    def correction(self, y: np.ndarray) -> np.ndarray:
        """M y, which is what the sweeps add to x."""
        total, y = np.zeros(len(y)), y.copy()
        for _ in range(self._degree):
            total += y
            self._sweep(y)
        return _DAMPING * total

    def _sweep(self, y: np.ndarray) -> None:
        moved, shift = self._move(y), _DAMPING * self._centring * y.sum()
        moved *= _DAMPING * self._discount
        y *= 1 - _DAMPING
        y += moved
        y -= shift
