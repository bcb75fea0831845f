"""Inexact policy iteration, for wide chains and for discounts that forget quickly.

Policy iteration is Newton's method on the Bellman equation. Each round finds the residual
T v - v with one backup, and corrects v by solving (I - discount P) x = residual with the greedy
policy's P, only as closely as the next round can use.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from wavemdp.core.lookahead import TIE
from wavemdp.core.operator import Operator
from wavemdp.core.operator.costs import Costs
from wavemdp.core.operator.program import Program
from wavemdp.core.support import progress
from wavemdp.solvers.certificate import ROUNDING, largest
from wavemdp.solvers.linear import iterative
from wavemdp.solvers.policy_iteration import gauss_seidel
from wavemdp.solvers.policy_iteration.iterate import Iterate

Backup = Callable[[np.ndarray], tuple[np.ndarray, Program]]
NearTie = Callable[[np.ndarray, float, float], bool]
_PATIENCE = 200  # rounds that may bring no smaller residual, as while a threshold moves
_PATIENCE_AT_ROUNDING = 2
_FORCING = 0.2  # of the residual, which an early correction may leave
_SLOW_ROUNDS = 8  # that do not halve the residual, after which corrections get ever closer
_CLOSELY = 1e-3  # of the aim; the closest that a correction goes
_CLEAR_OF_TIES = 0.2  # of the aim; a head start that goes this far seldom leaves a near tie
_FIRST_PULL, _LEAST_PULL = 1e-3, 1e-14  # of the average criterion's proximal term


def optimise(
    operator: Operator, discount: float, tol: float, costs: Costs | None, start: np.ndarray | None
) -> Iterate:
    """The optimal discounted values."""
    backup = partial(operator.backup, discount=discount, costs=costs)
    # Looking for near ties pays where a backup is cheap, and there is likely none: about
    # size * tol states have a gap under tol.
    looks = not operator.memoryless and operator.size * tol < 0.2
    if costs is None and start is None and gauss_seidel.pays(operator):
        aim = tol * (1 - discount) * (_CLEAR_OF_TIES if looks else _CLOSELY)
        start = gauss_seidel.head_start(operator, discount, aim)
    near_tie = partial(_near_tie, operator, discount, costs) if looks else None
    return _iterate(operator, discount, tol, backup, start, operator.actions > 1, near_tie)


def evaluate(
    operator: Operator, chain: Program, means: np.ndarray, discount: float, tol: float
) -> Iterate:
    """The discounted values of a fixed chain, whose states cost `means`."""

    def backup(values: np.ndarray) -> tuple[np.ndarray, Program]:
        return means + discount * chain.apply(values), chain

    return _iterate(operator, discount, tol, backup, None, improving=False)


def _near_tie(
    operator: Operator,
    discount: float,
    costs: Costs | None,
    values: np.ndarray,
    narrow: float,
    wide: float,
) -> bool:
    """Whether some state has an action that is between `narrow` and `wide` from its best."""
    greedy = partial(operator.greedy, operator.ahead(values, discount), costs)
    first, last = greedy(wide), greedy(-wide)  # of the actions within `wide` of the best
    if np.array_equal(first, last):
        return False
    return not (np.array_equal(first, greedy(narrow)) and np.array_equal(last, greedy(-narrow)))


def _iterate(
    operator: Operator,
    discount: float,
    tol: float,
    backup: Backup,
    start: np.ndarray | None,
    improving: bool,
    near_tie: NearTie | None = None,
) -> Iterate:
    """Newton's method, until the error looks smaller than `tol`.

    The middle of the residual's range is the rate, and half that range over 1 - discount is the
    error (MacQueen 1966). If episodes can end, a constant matters, so the rate stays zero.

    The last correction goes well below `tol`, so that ties show as ties. Given `near_tie`, it
    does that only if some gap between actions is wider than a tie and yet within the error.
    """
    centre = not operator.can_stop
    values = np.zeros(operator.size) if start is None else start - centre * start.mean()
    first, best, stalls, rate = 0.0, math.inf, 0, 0.0
    while True:
        backed, chain = backup(values)
        change = backed - values
        rate, spread = _middle(change) if centre else (0.0, largest(change))
        size = largest(backed)
        if size < ROUNDING * first:  # the answer may be zero, which no relative error would reach
            values, first, best = np.zeros(operator.size), 0.0, math.inf
            continue
        scale = size + abs(rate) / (1 - discount)
        noise = ROUNDING * (size / (1 - discount) + scale)
        error = spread / (1 - discount) + noise
        # With tiny costs, an absolute tolerance would accept any policy.
        wanted, tie = min(tol, max(tol * scale, 2 * noise)), TIE * min(scale, 1)
        if error <= wanted:
            blurred = improving and error > max(tie, 4 * noise)
            if not (blurred and near_tie and near_tie(values, tie / 2, 2 * error)):
                break
            near_tie = None  # go on, and finish closely
        patience = _PATIENCE_AT_ROUNDING if error <= 4 * noise else _PATIENCE
        if not 0 < spread < math.inf or stalls > patience:
            break
        first = first or spread
        best, stalls = (spread, 0) if spread < best / 2 else (best, stalls + 1)
        aim = max(wanted, noise / 4) * (1 - discount)
        progress.report("Solving", math.log(first / best), math.log(max(first / aim, 2)))
        closely = aim / 2 if near_tie else min(aim / 2, max(aim * _CLOSELY, tie / 5))
        accuracy = _accuracy(operator, spread, first, stalls, aim) if improving else aim / 2
        accuracy = accuracy or closely
        values = values + iterative.solve(
            chain, discount, change - rate, accuracy, centre=centre, axes=operator.stored_axes
        )
    return Iterate(values, rate)


def _accuracy(
    operator: Operator, spread: float, first: float, stalls: int, aim: float
) -> float | None:
    """The residual that a round's correction should leave; None if it should be the last.

    The residual is now `spread`, was `first`, and must reach `aim`. The shares were chosen by
    timing, and change only the speed.
    """
    # A backup that averages over memoryless axes is dear, so more is asked of each correction.
    forcing, left = _FORCING * math.sqrt(operator.size / operator.states), spread / first
    if stalls > _SLOW_ROUNDS:  # close in on exact evaluation, which cannot cycle
        return max(aim * _CLOSELY, spread * forcing / 2.0**stalls)
    changing = left * max(operator.size, 10_000)  # about how many actions can still change
    if changing > 10 and spread * forcing > 30 * aim:
        return spread * forcing * min(1, max(0.1, 50 * left))  # ever tighter near the end
    return None


def optimise_gain(
    operator: Operator, tol: float, costs: Costs | None, start: np.ndarray | None
) -> Iterate:
    """The optimal bias and gain. The residual stays large if the gains differ by state.

    Newton's system is singular for a policy with several closed classes. So the rounds solve
    T h - h - g = pull * (h - target), a discounted problem (a proximal step). Whenever that is
    roughly solved, the target moves to h and the pull weakens.
    """
    values = np.zeros(operator.size) if start is None else start - start.mean()
    target, pull, first, stalls = values, _FIRST_PULL, 0.0, 0
    best, least = Iterate(values, 0.0), math.inf
    while True:
        backed, chain = operator.backup(values, 1.0, costs)
        gain, spread = _middle(backed - values)
        noise = 2 * ROUNDING * largest(backed)
        stalls = 0 if spread + noise < 0.9 * least else stalls + 1
        if spread + noise < least:
            best, least = Iterate(values, gain), spread + noise
        first = first or spread
        wanted = max(tol * min(1.0, first + abs(gain)), 2 * noise)  # tiny costs need a tiny tol
        patience = _PATIENCE_AT_ROUNDING if spread < 100 * noise else _PATIENCE
        if not spread > wanted or stalls > patience:
            return best
        done = math.log(max(first / least, 1))
        progress.report("Solving", done, math.log(max(first / wanted, 2)))
        change = backed - values - gain
        left = change - pull * (values - target)
        if np.ptp(left) < spread:
            target, left, pull = values, change, pull / 100
            if pull < max(_LEAST_PULL, 1e-8 * spread / first):  # it never helped the residual
                return best
        discount = 1 / (1 + pull)
        left = discount * (left - left.mean())
        accuracy = max(spread * min(0.01, spread / first), wanted / 4)
        values = values + iterative.solve(
            chain, discount, left, accuracy, centre=True, axes=operator.stored_axes
        )


def _middle(change: np.ndarray) -> tuple[float, float]:
    """The middle of a vector's range, and half that range."""
    low, high = float(change.min()), float(change.max())
    return (low + high) / 2, (high - low) / 2
