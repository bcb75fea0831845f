"""Following the optimal policy as the price of the active action rises: the parametric simplex.

Under a fixed policy, Q(s, active) - Q(s, passive) = extra[s] + price * work[s]. The policy stays
optimal until one of these lines crosses zero, and that state then changes its action. With X the
matrix of `tableau`, and sign = 1 if state s turns passive and -1 if it turns active, each column y
of X, and also `extra` and `work`, becomes

    y - u * y[s],  where u = sign * X[:, s] / (1 + sign * X[s, s]).

See Nino-Mora (2007), and Gast, Gaujal and Khun (2023). Here the updates of X wait until a block of
them makes one matrix product, and a state may turn active again, which ties can call for.

Only the column of the state that changes is needed. So a sparse arm keeps just the columns of the
states whose lines cross first, and is factorised again when another state's turn comes.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas

from wavemdp.core.support.compiling import kernel
from wavemdp.core.support.errors import ConvergenceError
from wavemdp.core.support.progress import report
from wavemdp.planning.indices.tableau import ArmMatrices, Tableau, tableau

_BLOCK = 48  # pivots in one matrix product
_MOST_PIVOTS = 50  # for each state; an indexable arm without ties takes one
# `work` and `extra` are of order one.
_ROUNDING = 1e-13  # a smaller value is zero
_TIE = 1e-14  # crossings that differ by this share differ by rounding, and may come in any order
_FLAT = 1e-9  # without a discount, a line this near to zero leaves the choice open
_MOST_GROWTH = 1e6  # of a column without a discount; more shows a policy that is nearly multichain
_POOR_USE = 0.25  # of the kept columns; if fewer are used, twice as many are kept next
_BLOCK_FULL, _FINISHED, _COLUMN_MISSING, _DEGENERATE = range(4)


class Path(NamedTuple):
    """The states that change their action, in order, and the price at which each does."""

    states: np.ndarray
    prices: np.ndarray


NO_CHANGES = Path(np.empty(0, np.int64), np.empty(0))


class SeveralClassesError(ArithmeticError):
    """Without a discount, relative values do not settle the choice after the changes of `path`."""

    def __init__(self, path: Path) -> None:
        self.path = path


class _Basis(NamedTuple):
    """A policy and its lines. Column s of X is `columns[rows[s]]`, unless that row is -1."""

    signs: np.ndarray  # 1 where active, -1 where passive, and 0 where there is no choice
    extra: np.ndarray
    work: np.ndarray
    columns: np.ndarray
    rows: np.ndarray


def follow(
    arm: ArmMatrices, discount: float, price: float, direction: int = 1, after: Path = NO_CHANGES
) -> Path:
    """Every change from being active wherever that is allowed, from a `price` of -inf or 0 upward.

    With `direction` -1, the price is paid to the arm instead. The changes of `after` are taken as
    made, and begin the result. At discount 1, this may raise `SeveralClassesError`.
    """
    size, count = arm.costs.shape[1], len(after.states)
    signs = np.isfinite(arm.costs).all(axis=0) * (-1.0) ** np.bincount(after.states, minlength=size)
    room = _MOST_PIVOTS * size + _BLOCK
    path = Path(np.empty(room, np.int64), np.empty(room))
    path.states[:count], path.prices[:count] = after
    matrix, forced = tableau(arm, discount), np.isinf(arm.costs[0])
    if not matrix.factorise((signs > 0) | forced):
        raise SeveralClassesError(after)
    extra, work = _lines(arm, matrix, (signs > 0) | forced)
    work *= direction
    updates, width, keep_passive = np.empty((_BLOCK, size)), matrix.width, False
    while True:
        wanted = _soonest(signs, extra, work, price, keep_passive)[:width]
        basis = _Basis(signs, extra, work, matrix.columns(wanted), np.full(size, -1))
        basis.rows[wanted] = np.arange(len(wanted))
        began, outcome = count, _BLOCK_FULL
        while outcome == _BLOCK_FULL:
            if count >= _MOST_PIVOTS * size:
                raise ConvergenceError(
                    "Rounding hides this arm's best action. Use a smaller discount."
                )
            block = Path(path.states[count:], path.prices[count:])
            pivots, price, outcome = _pivot(basis, price, discount == 1, updates, block)
            count += pivots
            if outcome == _BLOCK_FULL:
                live = len(wanted) if keep_passive else _drop_passive(basis)
                _update(basis.columns[:live], updates, block.states[:_BLOCK])
            report("Indexing", int(np.sum(signs <= 0)), size)
        so_far = Path(path.states[:count], path.prices[:count])
        if outcome == _FINISHED:
            return so_far
        if outcome == _DEGENERATE or not matrix.factorise((signs > 0) | forced):
            raise SeveralClassesError(so_far)
        keep_passive |= bool(signs[path.states[count]] < 0)  # the state whose column is missing
        width = 2 * width if count - began < _POOR_USE * width else max(width // 2, matrix.width)


def _lines(arm: ArmMatrices, matrix: Tableau, active: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`extra` and `work` under the policy that `matrix` has factorised."""
    passive_costs, active_costs = np.where(np.isfinite(arm.costs), arm.costs, 0)
    extra, work = matrix.times(np.array([np.where(active, active_costs, passive_costs), active]))
    return active_costs - passive_costs + extra, 1 + work


def _soonest(
    signs: np.ndarray, extra: np.ndarray, work: np.ndarray, price: float, keep_passive: bool
) -> np.ndarray:
    """The states that are active or may become so, in the order in which their lines cross."""
    crossings = np.empty(len(signs))
    _cross(signs, extra, work, price, crossings)
    states = np.flatnonzero((signs != 0) & (keep_passive | (signs > 0) | (crossings < np.inf)))
    return states[np.lexsort((-signs[states], crossings[states]))]


def _drop_passive(basis: _Basis) -> int:
    """Move the active states' columns to the front, and count them. This halves the products."""
    active = (basis.signs > 0) & (basis.rows >= 0)
    count = int(active.sum())
    moved = np.flatnonzero(active & (basis.rows >= count))
    freed = basis.rows[~active & (basis.rows >= 0) & (basis.rows < count)]
    basis.columns[freed] = basis.columns[basis.rows[moved]]
    basis.rows[moved], basis.rows[~active] = freed, -1
    return count


def _update(columns: np.ndarray, updates: np.ndarray, states: np.ndarray) -> None:
    """Apply y -= updates[k] * y[states[k]], for k = 0, 1, ..., to each row y of `columns`."""
    if len(columns):
        weights = blas.dtrsm(1.0, updates[:, states], columns[:, states], side=1, diag=1)
        blas.dgemm(-1.0, updates.T, weights, 1.0, columns.T, trans_b=1, overwrite_c=True)


@kernel
def _cross(
    signs: np.ndarray, extra: np.ndarray, work: np.ndarray, price: float, crossings: np.ndarray
) -> None:
    """Find the price from which each state's present action is the worse one.

    That action loses loss + price * slope. A path from zero first mends its policy, worst first.
    """
    for i in range(len(signs)):
        loss, slope = signs[i] * extra[i], signs[i] * work[i]
        crossing = -loss / slope if slope > _ROUNDING else np.inf
        crossings[i] = -loss if (price == 0) & (loss > _ROUNDING) else crossing


@kernel
def _pivot(
    basis: _Basis, price: float, undiscounted: bool, updates: np.ndarray, path: Path
) -> tuple[int, float, int]:
    """Fill `updates` and `path` with pivots. Return their number, the price, and why they end.

    A state whose column is missing is left in `path`, just after the pivots.
    """
    signs, extra, work, columns, rows = basis
    size = len(signs)
    for count in range(len(updates)):
        column, state, lowest, flat = updates[count], -1, np.inf, 0
        if undiscounted:
            for i in range(size):
                flat += (signs[i] != 0) & (abs(work[i]) + abs(extra[i]) < _FLAT)
            if flat:
                return count, price, _DEGENERATE
        _cross(signs, extra, work, price, column)
        for i in range(size):
            if column[i] < lowest:
                state, lowest = i, column[i]
        if state < 0:
            return count, price, _FINISHED
        if rows[state] < 0:  # a state that ties with it may have its column at hand
            highest = lowest + _TIE * abs(lowest)
            for i in range(size):
                if rows[i] >= 0 and column[i] <= highest:
                    state, highest = i, column[i]
        path.states[count] = state
        if rows[state] < 0:
            return count, price, _COLUMN_MISSING
        stored = columns[rows[state]]
        for i in range(size):
            column[i] = stored[i]
        for earlier in range(count):
            update, weight = updates[earlier], column[path.states[earlier]]
            for i in range(size):
                column[i] -= weight * update[i]
        pivot = 1 + signs[state] * column[state]
        if undiscounted:
            most, large = _MOST_GROWTH * min(pivot, 1.0), 0
            for i in range(size):
                large += not abs(column[i]) < most
            if large or most <= 1 or abs(work[state]) < _FLAT:
                return count, price, _DEGENERATE
        scale, own_extra, own_work = signs[state] / pivot, extra[state], work[state]
        for i in range(size):
            column[i] *= scale
            extra[i] -= own_extra * column[i]
            work[i] -= own_work * column[i]
        extra[state], work[state] = own_extra / pivot, own_work / pivot  # without cancellation
        signs[state], price = -signs[state], max(price, lowest)
        path.prices[count] = price
    return len(updates), price, _BLOCK_FULL
