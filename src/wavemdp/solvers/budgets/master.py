"""The best mixture of a few known policies: a linear programme with one row for each bound.

It is tiny and solved often. SciPy's `linprog` takes 0.7 ms for it, 17 times as long as this,
and its tolerance of 1e-7 cannot hold the share of 1e-13 that a bound on rare losses may need.
"""

from typing import NamedTuple

import numpy as np

from wavemdp.core.support.compiling import kernel
from wavemdp.core.support.errors import ConvergenceError

EXCESS_TOLERANCE = 1e-9  # a smaller excess over a bound counts as none
_ROUNDING = 1e-12  # of the terms of a sum; a smaller sum counts as zero


class Mixture(NamedTuple):
    """If the bounds cannot be met, `value` is the least excess over them; otherwise the cost."""

    feasible: bool
    shares: np.ndarray
    prices: np.ndarray  # how fast the value falls as each bound rises
    value: float


def best_mixture(points: np.ndarray, bounds: np.ndarray) -> Mixture:
    """Mix the rows of `points`, each a cost and then one number for each upper bound.

    >>> best_mixture(np.array([[0.0, 2.0], [4.0, 0.0]]), np.array([1.5])).shares.tolist()
    [0.75, 0.25]
    """
    count = len(bounds)
    # The unknowns are a slack for each bound, an excess that all bounds share, and the shares.
    # The rows are the bounds and the sum of the shares, and the last column is their right side.
    matrix = np.zeros((count + 1, count + len(points) + 2))
    matrix[:count, :count], matrix[:count, count] = np.eye(count), -1
    matrix[:count, count + 1 : -1], matrix[:count, -1] = points[:, 1:].T, bounds
    matrix[count, count + 1 :] = 1
    costs, basis = np.zeros(matrix.shape[1] - 1), np.arange(count + 1)
    basis[count], costs[count] = count + 1, 1
    if (over := points[0, 1:] - bounds).max() > 0:
        basis[over.argmax()] = count
    x, rates, tableau = _solve(costs, matrix, basis)
    if feasible := bool(x[count] <= EXCESS_TOLERANCE):
        for row in (basis == count).nonzero()[0]:  # swap the excess for a slack
            basis[row] = abs(tableau[row, :count]).argmax()
        matrix[:count, -1] += x[count]
        matrix[:, count], costs[count], costs[count + 1 :] = 0, 0, points[:, 0]
        x, rates, _ = _solve(costs, matrix, basis)
    return Mixture(feasible, x[count + 1 :], np.maximum(rates[:count], 0), float(costs @ x))


def _solve(
    costs: np.ndarray, matrix: np.ndarray, basis: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The solution, the reduced costs and the tableau, from a feasible basis that is updated."""
    tableau, rates = np.empty(matrix.shape), np.empty(len(costs))
    if not _simplex(costs, matrix, basis, tableau, rates):
        raise ConvergenceError("The search for the best mixture of policies went in a circle.")
    return np.bincount(basis, np.maximum(tableau[:, -1], 0), len(costs)), rates, tableau


@kernel
def _simplex(
    costs: np.ndarray, matrix: np.ndarray, basis: np.ndarray, tableau: np.ndarray, rates: np.ndarray
) -> bool:
    """Minimise costs @ x subject to matrix[:, :-1] @ x = matrix[:, -1] and x >= 0."""
    for _ in range(200 * len(costs)):
        _invert(matrix, basis, tableau)
        entering, steepest = -1, 0.0
        for column in range(len(costs)):
            rates[column], size = costs[column], abs(costs[column])
            for row in range(len(basis)):
                rates[column] -= costs[basis[row]] * tableau[row, column]
                size += abs(costs[basis[row]] * tableau[row, column])
            if rates[column] + _ROUNDING * size < steepest:
                entering, steepest = column, rates[column] + _ROUNDING * size
        leaving, shortest = -1, np.inf
        for row in range(len(basis) if entering >= 0 else 0):
            step = tableau[row, entering]
            if step > 0 and max(tableau[row, -1], 0.0) / step < shortest:
                leaving, shortest = row, max(tableau[row, -1], 0.0) / step
        if leaving < 0:
            return True
        basis[leaving] = entering
    return False


@kernel
def _invert(matrix: np.ndarray, basis: np.ndarray, tableau: np.ndarray) -> None:
    """Set `tableau` to B^-1 `matrix`, for the basis's columns B, afresh so that no error builds up.

    It is Gauss-Jordan elimination with complete pivoting, which may reorder `basis`.
    """
    rows, columns = matrix.shape
    for row in range(rows):
        for column in range(columns):
            tableau[row, column] = matrix[row, column]
    for done in range(rows):
        pivot_row, pivot, best = done, done, -1.0
        for row in range(done, rows):
            for place in range(done, rows):
                if abs(tableau[row, basis[place]]) > best:
                    pivot_row, pivot, best = row, place, abs(tableau[row, basis[place]])
        basis[done], basis[pivot] = basis[pivot], basis[done]
        scale = tableau[pivot_row, basis[done]]
        for column in range(columns):
            scaled = tableau[pivot_row, column] / scale
            tableau[pivot_row, column], tableau[done, column] = tableau[done, column], scaled
        for row in range(rows):
            factor = tableau[row, basis[done]] if row != done else 0.0
            for column in range(columns):
                left = tableau[row, column] - factor * tableau[done, column]
                tableau[row, column] = left * (abs(left) > _ROUNDING * abs(tableau[row, column]))
