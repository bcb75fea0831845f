"""From the path of optimal policies to one price for each state, with or without a discount."""

from typing import NamedTuple

import numpy as np

from wavemdp.core.support.errors import ConvergenceError
from wavemdp.planning.indices.pivoting import NO_CHANGES, Path, SeveralClassesError, follow
from wavemdp.planning.indices.rested import gittins, is_rested
from wavemdp.planning.indices.tableau import ArmMatrices

_RATIO = 8  # of one value of 1 - discount to the next
_LEAKS = float(_RATIO) ** -np.arange(3, 12)  # 1 - discount, from 2e-3 to 1e-10
_TOLERANCE = 1e-9  # the relative error of a limit at which no larger discount is tried
_DIVERGES = 0.01  # how nearly an infinite index must grow as 1 / (1 - discount)
_APART = 1e-6  # two changes whose prices differ by more than this share are no tie
_SHARED_ROUNDING = 2e-17  # over 1 - discount: an error that comparing two estimates does not show
# An estimate replaces one with a smaller error if it has twice running moved by less than this
# share of their distance. Rounding grows with each discount, and so is seldom that steady.
_STEADY = 0.2
# Below this value of 1 - discount, rounding can be that steady too. Either estimate may then be the
# right one, so their distance counts as an error.
_LATE = 1e-8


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
    if discount == 1 and is_rested(arm):
        prices = gittins(arm)
        return Crossings(prices, 0 * prices, 0 * prices, NO_CHANGES)
    try:
        return _at(arm, discount)
    except SeveralClassesError as error:
        states, prices = error.path
    # A discount near 1 makes the same changes, up to those that tie with the last one.
    gaps = np.flatnonzero(np.diff(prices) > _APART * (1 + abs(prices[1:])))
    known = gaps[-1] + 1 if gaps.size else 0
    return _vanishing_discount(arm, Path(states[:known], prices[:known]))


def _at(
    arm: ArmMatrices, discount: float, reach: float = np.inf, after: Path = NO_CHANGES
) -> Crossings:
    """The thresholds on a path that begins as `after`. Misfits count prices within ±`reach`."""
    # At a negative price, a user who may send only when it has a packet keeps packets back, to be
    # paid for them later. That can happen under any `allow` or `stop` rule. A limit of "at most"
    # never has a negative price, so such an arm is tested from price zero only.
    from_zero = arm.can_stop or np.isinf(arm.costs).any()
    lowest = 0.0 if from_zero and not after.states.size else -np.inf
    path = follow(arm, discount, lowest, after=after)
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
        try:
            paid = follow(arm, discount, 0.0, direction=-1)
        except SeveralClassesError as error:
            raise SeveralClassesError(path) from error
        for state in unwanted:  # the least pay at which it is active
            changes = np.append(paid.prices[paid.states == state], np.inf)
            if (at_zero := np.count_nonzero(changes == 0)) % 2:
                prices[state] = -changes[at_zero]
    return Crossings(prices, misfits, np.zeros(len(prices)), path)


def _vanishing_discount(arm: ArmMatrices, known: Path) -> Crossings:
    """The thresholds' limit as e = 1 - discount falls to zero. Each path begins as `known`.

    Near zero, each is a rational function of e. If its limit is finite, two rounds of Richardson's
    extrapolation remove the terms in e and e^2. Rounding grows as e falls, so each state takes the
    estimate that differs least from the one before it (Ridders 1982). But a threshold changes to
    another rational function where two states swap places on the path. So a steady estimate far
    from the best one so far replaces it.
    """
    size = arm.costs.shape[1]
    best, errors = np.zeros((2, size)), np.full(size, np.inf)
    earlier: list[np.ndarray] = []  # the last values, and their extrapolations
    moved = np.full((3, size), np.inf)  # how far each of those was from the one before it
    disputed = np.zeros(size)
    for leak in _LEAKS:
        try:
            found = _at(arm, 1 - leak, leak**-0.75, known)  # every finite limit, but not 1 / e
        except ConvergenceError:
            if not earlier:
                raise
            break
        row = [np.array([found.prices, found.misfits])]
        again = np.intersect1d(known.states, found.path.states[len(known.states) :])
        errors[again[errors[again] == 0]] = np.inf  # their known change was not their last
        with np.errstate(invalid="ignore", divide="ignore"):
            for order, last in enumerate(earlier[:2], start=1):
                row.append(row[-1] + (row[-1] - last) / (_RATIO**order - 1))
            for order, (estimate, last) in enumerate(zip(row, earlier, strict=False)):
                error = (abs(estimate - last) / (1 + abs(estimate[0]))).max(axis=0)
                distance = abs(estimate[0] - best[0]) / (1 + abs(estimate[0]))
                doubt = error + _SHARED_ROUNDING / leak
                overturns = np.maximum(doubt, moved[order]) < _STEADY * distance
                moved[order] = error
                if leak < _LATE:
                    disputed = np.fmax(disputed, distance * (overturns & np.isfinite(distance)))
                better = (doubt < errors) | (overturns & np.isfinite(best[0]))
                best, errors = np.where(better, estimate, best), np.where(better, error, errors)
            if earlier:  # an index that grows as 1 / e is infinite
                error = abs(found.prices / earlier[0][0] / _RATIO - 1)
                error[np.isinf(found.prices) & (errors > _DIVERGES)] = 0
                infinite = (error < np.minimum(errors, _DIVERGES)) & (abs(found.prices) > 1)
                best[0, infinite] = np.copysign(np.inf, found.prices[infinite])
                best[1, infinite], errors[infinite] = row[-1][1, infinite], error[infinite]
        earlier = row
        if (errors < np.where(np.isinf(best[0]), _TOLERANCE**0.5, _TOLERANCE)).all():
            break
    return Crossings(best[0], best[1], np.maximum(errors, disputed), found.path)
