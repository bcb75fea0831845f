"""The best mixture of a few known policies: a linear programme with one row for each bound.

It is solved here because it is tiny and solved often: importing SciPy's solver takes longer than
a whole constrained solve, and its tolerances are wider than a bound on rare losses.
"""

from typing import NamedTuple

import numpy as np

from wavemdp.core.support.errors import ConvergenceError

SLACK = 1e-9  # a smaller excess over a bound counts as none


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
    # Unknowns: a slack for each bound, an excess that all share, then the shares.
    top = np.hstack([np.eye(count), -np.ones((count, 1)), points[:, 1:].T])
    matrix = np.vstack([top, np.arange(top.shape[1]) > count])
    rhs, costs = np.append(bounds, 1.0), 1.0 * (np.arange(top.shape[1]) == count)
    basis = [*range(count), count + 1]
    if (over := points[0, 1:] - bounds).max() > 0:
        basis[over.argmax()] = count
    x, duals = _simplex(costs, matrix, rhs, basis)
    if feasible := bool(x[count] <= SLACK):
        if count in basis:  # swap the excess for a slack
            place = basis.index(count)
            basis[place] = int(abs(np.linalg.inv(matrix[:, basis])[place, :count]).argmax())
        rhs[:count] += x[count]
        matrix[:, count] = 0
        costs = np.append(np.zeros(count + 1), points[:, 0])
        x, duals = _simplex(costs, matrix, rhs, basis)
    return Mixture(feasible, x[count + 1 :], np.maximum(-duals[:count], 0) + 0.0, float(costs @ x))


def _simplex(
    costs: np.ndarray, matrix: np.ndarray, rhs: np.ndarray, basis: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    """The primal and dual solutions, from a feasible basis, which is changed in place."""
    for _ in range(200 * len(costs)):
        square = matrix[:, basis]
        duals = np.linalg.solve(square.T, costs[basis])
        rates = costs - duals @ matrix + 1e-12 * (abs(costs) + abs(duals) @ abs(matrix))
        rates[basis] = 0
        entering = int(rates.argmin())
        x, step = np.linalg.solve(square, np.column_stack([rhs, matrix[:, entering]])).T
        x, limiting = np.maximum(x, 0), step > 1e-12 * abs(step).max()
        if rates[entering] > -1e-14 * abs(costs[basis]).max() - 1e-300 or not limiting.any():
            return np.bincount(basis, x, len(costs)), duals
        ratios = np.divide(x, step, out=np.full(len(x), np.inf), where=limiting)
        basis[np.lexsort((-step, ratios))[0]] = entering
    raise ConvergenceError("The search for the best mixture of policies went round in a circle.")
