"""From the path of optimal policies to one price for each state, with or without a discount."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from wavemdp.core.support.errors import ConvergenceError
from wavemdp.planning.indices.pivoting import Path, follow
from wavemdp.planning.indices.tableau import ArmMatrices, SeveralClassesError

_RATIO = 8  # of one value of 1 - discount to the next
_LEAKS = float(_RATIO) ** -np.arange(3, 12)  # 1 - discount, from 2e-3 to 1e-10
_TOLERANCE = 1e-9  # the relative error of a limit at which no larger discount is tried
_DIVERGES = 0.01  # how nearly an infinite index must grow as 1 / (1 - discount)


class Crossings(NamedTuple):
    """For each state, the price that best separates those at which it is active from the rest.

    `misfits` are the lengths of the prices that still lie on the wrong side: all zero if the arm is
    indexable. `errors` estimate what extrapolation leaves. `path` is the last that was followed.
    """

    prices: np.ndarray
    misfits: np.ndarray
    errors: np.ndarray
    path: Path


def thresholds(arm: ArmMatrices, discount: float) -> Crossings:
    """The thresholds at a discount. Those at discount 1 are the limits of the discounted ones."""
    with suppress(SeveralClassesError):
        return _at(arm, discount)
    return _vanishing_discount(arm)


def _at(arm: ArmMatrices, discount: float, reach: float = np.inf) -> Crossings:
    """The thresholds on one path. Misfits count the prices from -`reach` to `reach`."""
    # At a negative price, a user who may send only when it has a packet keeps packets back, to be
    # paid for them later. That can happen under any `allow` or `stop` rule. A limit of "at most"
    # never has a negative price, so such an arm is tested from price zero only.
    from_zero = arm.can_stop or np.isinf(arm.costs).any()
    path = follow(arm, discount, 0.0 if from_zero else -np.inf)
    prices = np.where(np.isfinite(arm.costs[1]), np.inf, -np.inf)
    prices[path.states] = path.prices
    misfits = np.zeros(len(prices))
    for state in np.flatnonzero(np.bincount(path.states) > 1):
        changes = path.prices[path.states == state]
        if len(changes) % 2 == 0:  # it ends active
            changes = np.append(changes, np.inf)
        lengths = np.diff(changes.clip(-reach, reach))
        passive_below = np.append(0, lengths[::2].cumsum())
        active_above = np.append(lengths[1::2][::-1].cumsum()[::-1], 0)
        best = (passive_below + active_above).argmin()
        prices[state], misfits[state] = changes[2 * best], passive_below[best] + active_above[best]
    if from_zero and (unwanted := np.flatnonzero(prices == 0)).size:
        paid = follow(arm, discount, 0.0, direction=-1)
        for state in unwanted:  # the least pay at which it is active
            changes = np.append(paid.prices[paid.states == state], np.inf)
            if (at_zero := np.count_nonzero(changes == 0)) % 2:
                prices[state] = -changes[at_zero]
    return Crossings(prices, misfits, np.zeros(len(prices)), path)


def _vanishing_discount(arm: ArmMatrices) -> Crossings:
    """The limit of the thresholds as e = 1 - discount falls to zero.

    Near zero, each is a rational function of e. If its limit is finite, two rounds of Richardson's
    extrapolation remove the terms in e and e^2. Rounding grows as e falls, so each state takes the
    estimate that differs least from the one before it (Ridders 1982).
    """
    size = arm.costs.shape[1]
    best, errors = np.zeros((2, size)), np.full(size, np.inf)
    earlier: list[np.ndarray] = []  # the last values, and their extrapolations
    for leak in _LEAKS:
        try:
            found = _at(arm, 1 - leak, reach=leak**-0.75)  # every finite limit, but not 1 / e
        except ConvergenceError:
            if not earlier:
                raise
            break
        row = [np.array([found.prices, found.misfits])]
        with np.errstate(invalid="ignore", divide="ignore"):
            for order, last in enumerate(earlier[:2], start=1):
                row.append(row[-1] + (row[-1] - last) / (_RATIO**order - 1))
            for estimate, last in zip(row, earlier, strict=False):
                error = (abs(estimate - last) / (1 + abs(estimate[0]))).max(axis=0)
                best, errors = np.where(error < errors, estimate, best), np.fmin(error, errors)
            if earlier:  # an index that grows as 1 / e is infinite
                error = abs(found.prices / earlier[0][0] / _RATIO - 1)
                error[np.isinf(found.prices) & (errors > _DIVERGES)] = 0
                infinite = (error < np.minimum(errors, _DIVERGES)) & (abs(found.prices) > 1)
                best[0, infinite] = np.copysign(np.inf, found.prices[infinite])
                best[1, infinite], errors[infinite] = row[-1][1, infinite], error[infinite]
        earlier = row
        if (errors < np.where(np.isinf(best[0]), _TOLERANCE**0.5, _TOLERANCE)).all():
            break
    return Crossings(best[0], best[1], errors, found.path)
