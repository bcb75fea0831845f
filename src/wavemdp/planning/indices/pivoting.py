"""Following the optimal policy as the price of the active action rises: the parametric simplex.

Under a fixed policy, Q(s, active) - Q(s, passive) = extra[s] + price * work[s]. The policy stays
optimal until one of these lines crosses zero, and that state then changes its action. With X the
matrix of `tableau`, and sign = 1 if state s turns passive and -1 if it turns active, each column y
of X, and also `extra` and `work`, becomes

    y - u * y[s],  where u = sign * X[:, s] / (1 + sign * X[s, s]).

See Nino-Mora (2007), and Gast, Gaujal and Khun (2023). Here the updates of X wait until a block of
them makes one matrix product, and a state may turn active again, which ties can call for.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas

from wavemdp.core.support.compiling import inlined, kernel
from wavemdp.core.support.errors import ConvergenceError
from wavemdp.core.support.progress import report
from wavemdp.planning.indices.tableau import ArmMatrices, SeveralClassesError, tableau

_BLOCK = 48  # pivots in one matrix product
_MOST_PIVOTS = 50  # for each state; an indexable arm without ties takes one
# `work` and `extra` are of order one.
_ROUNDING = 1e-13  # a smaller value is zero
_FLAT = 1e-9  # without a discount, a line this near to zero leaves the choice open
_MOST_GROWTH = 1e6  # of a column without a discount; more shows a policy that is nearly multichain
_BLOCK_FULL, _FINISHED, _COLUMN_DROPPED, _DEGENERATE = range(4)


class Path(NamedTuple):
    """The states that change their action, in order, and the price at which each does."""

    states: np.ndarray
    prices: np.ndarray


class _Basis(NamedTuple):
    """A policy and its lines. Column s of X is `columns[rows[s]]`; a row of -1 was dropped."""

    signs: np.ndarray  # 1 where active, -1 where passive, and 0 where there is no choice
    extra: np.ndarray
    work: np.ndarray
    columns: np.ndarray
    rows: np.ndarray


def follow(arm: ArmMatrices, discount: float, price: float, direction: int = 1) -> Path:
    """Every change from being active wherever that is allowed, from a `price` of -inf or 0 upward.

    With `direction` -1, the price is paid to the arm instead. At discount 1, `SeveralClassesError`
    is raised if relative values do not settle the path.
    """
    allowed = np.isfinite(arm.costs)
    signs = allowed.all(axis=0).astype(np.float64)
    size, count = len(signs), 0
    room = _MOST_PIVOTS * size + _BLOCK
    path = Path(np.empty(room, np.int64), np.empty(room))
    updates = np.empty((_BLOCK, size))
    basis, keep_all = _basis(arm, discount, signs, direction), False
    while count < _MOST_PIVOTS * size:
        block = Path(path.states[count:], path.prices[count:])
        pivots, price, outcome = _pivot(basis, price, discount == 1, updates, block)
        count += pivots
        if outcome == _DEGENERATE:
            raise SeveralClassesError
        if outcome == _FINISHED:
            return Path(path.states[:count], path.prices[:count])
        if outcome == _COLUMN_DROPPED:
            basis, keep_all = _basis(arm, discount, signs, direction), True
        else:
            live = size if keep_all else _drop_passive(basis)
            _update(basis.columns[:live], updates, block.states[:_BLOCK])
        report("Indexing", int(np.sum(signs <= 0)), size)
    raise ConvergenceError("Rounding hides this arm's best action. Use a smaller discount.")


def _basis(arm: ArmMatrices, discount: float, signs: np.ndarray, direction: int) -> _Basis:
    active = (signs > 0) | np.isinf(arm.costs[0])
    columns = tableau(arm, discount, active)
    passive_costs, active_costs = np.where(np.isfinite(arm.costs), arm.costs, 0)
    extra = active_costs - passive_costs + np.where(active, active_costs, passive_costs) @ columns
    work = direction * (1 + active @ columns)
    return _Basis(signs, extra, work, columns, np.arange(len(signs)))


def _drop_passive(basis: _Basis) -> int:
    """Move the active states' columns to the front, and count them. This halves the products."""
    active = basis.signs > 0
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


@inlined
def _crossing(loss: float, slope: float, price: float) -> float:
    """The price from which a state's present action, which loses loss + price * slope, is worse."""
    if price == 0 and loss > _ROUNDING:  # a path from zero first mends its policy, worst first
        return -loss
    return -loss / slope if slope > _ROUNDING else np.inf


@kernel
def _pivot(
    basis: _Basis, price: float, undiscounted: bool, updates: np.ndarray, path: Path
) -> tuple[int, float, int]:
    """Fill `updates` and `path` with pivots. Return their number, the price, and why they end."""
    signs, extra, work, columns, rows = basis
    size = len(signs)
    for count in range(len(updates)):
        state, lowest = -1, np.inf
        for i in range(size):
            if undiscounted and signs[i] and abs(work[i]) + abs(extra[i]) < _FLAT:
                return count, price, _DEGENERATE
            crossing = _crossing(signs[i] * extra[i], signs[i] * work[i], price)
            if crossing < lowest:
                state, lowest = i, crossing
        if state < 0:
            return count, price, _FINISHED
        if rows[state] < 0:
            return count, price, _COLUMN_DROPPED
        column, stored = updates[count], columns[rows[state]]
        for i in range(size):
            column[i] = stored[i]
        for earlier in range(count):
            update, weight = updates[earlier], column[path.states[earlier]]
            for i in range(size):
                column[i] -= weight * update[i]
        pivot = 1 + signs[state] * column[state]
        if undiscounted:
            largest = 1.0
            for i in range(size):
                largest = max(largest, abs(column[i]))
            if not largest < _MOST_GROWTH * min(pivot, 1.0) or abs(work[state]) < _FLAT:
                return count, price, _DEGENERATE
        scale, own_extra, own_work = signs[state] / pivot, extra[state], work[state]
        for i in range(size):
            column[i] *= scale
            extra[i] -= own_extra * column[i]
            work[i] -= own_work * column[i]
        extra[state], work[state] = own_extra / pivot, own_work / pivot  # without cancellation
        signs[state], price = -signs[state], max(price, lowest)
        path.states[count], path.prices[count] = state, price
    return len(updates), price, _BLOCK_FULL
