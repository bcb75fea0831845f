"""The discounted criterion: policy iteration with inexact evaluation and two-sided bounds."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from wavemdp.core.lookahead import TIE
from wavemdp.core.operator import Operator
from wavemdp.core.operator.minimisation import Costs
from wavemdp.core.operator.program import Program
from wavemdp.core.support import progress
from wavemdp.core.support.errors import ConvergenceError
from wavemdp.solvers import action_elimination
from wavemdp.solvers.linear import systems

Backup = Callable[[np.ndarray], tuple[np.ndarray, Program]]
Gaps = tuple[float, float]
ROUNDING = 8 * np.finfo(np.float64).eps  # of one backup, relative to the largest number in it
_MOST_ROUNDS = 20_000


class Found(NamedTuple):
    """The values of the stored states are within `bound` of `values` plus the constant `shift`."""

    values: np.ndarray
    shift: float
    bound: float


def optimise(
    operator: Operator,
    discount: float,
    tol: float,
    costs: Costs | None = None,
    start: np.ndarray | None = None,
) -> Found:
    """The optimal values."""
    backup = partial(operator.backup, discount=discount, costs=costs)
    iterate = partial(_iterate, operator, discount, tol, improving=operator.actions > 1)
    # Looking for near ties pays where a sweep is cheap, and states are too few to be sure of one.
    looks = not operator.memoryless and operator.size * tol < 0.2
    if costs is None and start is None and action_elimination.pays(operator):
        few = action_elimination.Shortlist(
            operator, iterate(backup, None, rounds=2).values, discount
        )
        start = iterate(few.backup, few.values, doubt=(lambda *_: False) if looks else None).values
    return iterate(
        backup, start, doubt=partial(_doubt, operator, discount, costs) if looks else None
    )


def _doubt(
    operator: Operator, discount: float, costs: Costs | None, values: np.ndarray, gaps: Gaps
) -> bool:
    """Whether a state's first or last best action depends on which of the gaps counts as a tie."""
    greedy = partial(operator.greedy, operator.ahead(values, discount), costs)
    return any((greedy(side * gaps[0]) != greedy(side * gaps[1])).any() for side in (1, -1))


def follow(
    operator: Operator, chain: Program, means: np.ndarray, discount: float, tol: float
) -> Found:
    """The values under a fixed chain and cost."""
    return _iterate(
        operator,
        discount,
        tol,
        lambda values: (means + discount * chain.apply(values), chain),
        None,
        improving=False,
    )


def occupancy(chain: Program, discount: float, start: np.ndarray) -> np.ndarray:
    """The discounted number of visits to each stored state, from the weights `start`."""
    visits, left = np.zeros(len(start)), start
    for _ in range(20):
        if abs(left).sum() <= 1e-10 + ROUNDING * abs(visits).sum():
            return visits
        visits += systems.solve(
            chain, discount, left, 1e-11 / math.sqrt(len(start)) * 1e-2, transpose=True
        )
        left = start + discount * chain.push(visits) - visits
    raise ConvergenceError("The occupancy of the states did not converge.")


def _iterate(
    operator: Operator,
    discount: float,
    tol: float,
    backup: Backup,
    start: np.ndarray | None,
    improving: bool,
    doubt: Callable[[np.ndarray, Gaps], bool] | None = None,
    rounds: int | None = None,
) -> Found:
    """Newton's method on the Bellman equation.

    If one backup changes the values by between `low` and `high`, the fixed point lies between
    `low / (1 - discount)` and `high / (1 - discount)` above them (MacQueen 1966). An ended
    episode is one more state, whose change is zero. Otherwise a constant does not matter, so
    the values are kept near zero, where rounding is least. Given `rounds`, it stops there unsolved.

    The last evaluation goes well below `tol`, so that ties show as ties. Given `doubt`, it does
    that only if some gap between actions is wider than a tie and yet within the error.
    """
    centre = not operator.can_stop
    values = np.zeros(operator.size) if start is None else start - centre * start.mean()
    # How far an evaluation shrinks the residual: further, the dearer a backup is beside it.
    forcing = 0.2 * math.sqrt(operator.size / operator.states)
    first, best, stalls = 0.0, math.inf, 0
    for _ in range(rounds or _MOST_ROUNDS):
        backed, chain = backup(values)
        change = backed - values
        low, high = float(change.min()), float(change.max())
        low, high = (low, high) if centre else (min(low, 0.0), max(high, 0.0))
        middle, spread = (low + high) / 2, (high - low) / 2
        largest = float(abs(backed).max())
        scale = largest + abs(middle) / (1 - discount)
        noise = ROUNDING * (largest / (1 - discount) + scale)
        bound = spread / (1 - discount) + noise
        # With tiny costs, an absolute tolerance would accept any policy.
        wanted = min(tol, max(tol * scale, 2 * noise))
        tie = TIE * min(scale, 1)
        if bound <= wanted:
            blurred = improving and bound > max(tie, 4 * noise)
            if not (blurred and doubt and doubt(values, (tie / 2, 2 * bound))):
                shift = middle / (1 - discount)
                return Found(values, shift, bound) if centre else Found(values + shift, 0.0, bound)
            doubt = None  # go on, and finish closely
        if not math.isfinite(bound) or (noise > tol / 2 and bound <= 4 * noise and stalls > 2):
            break
        first = first or spread
        best, stalls = (spread, 0) if spread < best / 2 else (best, stalls + 1)
        goal = wanted * (1 - discount)
        progress.report("Solving", math.log(first / best), math.log(max(first / goal, 2)))
        if not improving:
            accuracy = goal / 2
        elif stalls > 8:  # close in on exact evaluation, which cannot cycle
            accuracy = max(goal / 1000, spread * forcing / 2.0 ** min(stalls, 1000))
        elif spread / first * max(operator.size, 10_000) > 10 and spread * forcing > 30 * goal:
            accuracy = spread * forcing * min(1, max(0.1, 50 * spread / first))
        else:  # few actions can still change, so finish
            accuracy = goal / 2 if doubt else min(goal / 2, max(goal / 1000, tie / 5))
        values += systems.solve(chain, discount, change - centre * middle, accuracy, centre=centre)
    if rounds:
        return Found(values, 0.0, math.inf)
    raise ConvergenceError(
        f"The error bound stopped at {bound:.2g}, above tol={tol:g}. Values reach {scale:.3g}, "
        "which limits their precision: raise tol, or scale the costs down."
    )
