"""The proof of every `error_bound`. Solvers propose values and policies; nothing here trusts them.

T is the Bellman backup, of the best action or of the policy that is returned. A bound comes
from applying it once more to the returned values, with an allowance for that one backup's
rounding. A horizon is the exception: its values are such backups already, so only their rounding
is bounded. Vectors have shape (states,), and are in costs.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wavemdp.core.operator import Operator
from wavemdp.core.operator.program import Program
from wavemdp.core.support.errors import ConvergenceError
from wavemdp.solvers.chains.drift import gain_drifts
from wavemdp.solvers.chains.long_run import Factorised, LongRun
from wavemdp.solvers.reachability import any_action, distances, stop_chances

ROUNDING = 8 * np.finfo(np.float64).eps  # of one backup, relative to the largest number in it
DEFAULT_AIM = 1e-6  # the error that solvers aim at when the user sets no `tol`
_DEFAULT_LIMIT = 1e-4  # of an answer's size; if rounding leaves a larger error, it is refused
_SAME_GAIN = 1e-12  # of the largest gain; classes that differ by less may do so from rounding

Map = Callable[[np.ndarray], np.ndarray]


class Certificate(NamedTuple):
    """A proved bound on an answer's error, and the size of the numbers in that answer."""

    error: float
    scale: float

    def passes(self, tol: float | None) -> bool:
        limit = _DEFAULT_LIMIT * self.scale if tol is None else tol
        return math.isfinite(self.scale) and self.error <= limit

    def require(self, tol: float | None) -> float:
        """The error bound, if it is within `tol` or, by default, small beside the answer."""
        if self.passes(tol):
            return float(self.error)
        if tol is not None and self.passes(None):
            raise ConvergenceError(
                f"The error bound stopped at {self.error:.2g}, above tol={tol:g}. The answer "
                f"reaches {self.scale:.3g}, and rounding limits its precision: raise tol, or "
                "leave it out."
            )
        raise ConvergenceError(
            f"No useful error bound could be proved: it stopped at {self.error:.2g}, for an answer "
            f"of size {self.scale:.3g}. The values are too far apart for floating point, as when "
            "a chain stays in one regime for an astronomical time. Use fewer levels or a horizon."
        )


def largest(vector: np.ndarray) -> float:
    """The largest absolute entry; inf if one is NaN."""
    size = max(float(vector.max()), -float(vector.min()))
    return math.inf if math.isnan(size) else size


def residual(backup: Map, values: np.ndarray, rate: float) -> float:
    """A bound on max |T v - v - rate|."""
    backed = backup(values)
    return largest(backed - values - rate) + ROUNDING * max(largest(backed), largest(values))


def discounted(backup: Map, values: np.ndarray, rate: float, discount: float) -> Certificate:
    """For V = v + rate / (1 - discount): max |V - V*| <= max |T V - V| / (1 - discount).

    The rate must be zero if episodes can end.
    """
    scale = largest(values) + abs(rate) / (1 - discount)
    return Certificate(residual(backup, values, rate) / (1 - discount) + ROUNDING * scale, scale)


def one_sided(
    backup: Map, values: np.ndarray, rate: float, side: int, poisson: Map
) -> tuple[np.ndarray, float]:
    """Nearby values u and a gap with side * (T u - u - rate) <= gap, where `side` is 1 or -1.

    The gap bounds the gain on that side, since min(T u - u) <= g <= max(T u - u) for any finite
    u (Odoni 1969). So does `residual`, but a long queue has huge values where it hardly ever
    goes, and their rounding would decide it. Here u is shifted by the relative values that
    `poisson` finds for the errors themselves, which leaves about their long-run mean in every
    state. A poor shift only loosens the bound.
    """

    def excess(u: np.ndarray) -> np.ndarray:
        """At least side * (T u - u - rate), in each state.

        A backup rounds by up to ROUNDING * (P |u| + |T u|). Shifting u towards `side` before
        the backup covers the first term, and the second is added after it.
        """
        backed = backup(u + side * ROUNDING * abs(u))
        return side * (backed - u - rate) + ROUNDING * abs(backed)

    # Twice the errors leaves room for those of the shifted values, which are of the same size.
    shifted = values + side * poisson(2 * abs(excess(values)) + ROUNDING * abs(values))
    return shifted, largest(np.maximum(excess(shifted), 0))


def policy_gain_error(run: LongRun, costs: np.ndarray, g: np.ndarray, h: np.ndarray) -> float:
    """For one policy with mean `costs`, whose gains g may differ by state.

    The true gains are P* c, and P* (c + P h - h) = P* c, so the error is at most the residual
    plus |P* g - g|. Where rare moves make the bias too large for that, P* c is recomputed from
    factors, which round each probability about once for each state (O'Cinneide 1993).
    """
    if not np.isfinite(h).all():
        return math.inf
    error = residual(lambda h: costs + run.chain.apply(h) - g, h, 0.0) + ROUNDING * largest(g)
    if isinstance(run, Factorised):
        rounding = ROUNDING * (len(g) + 1) * largest(run.limit(abs(costs)))
        return min(error + largest(run.limit(g) - g), largest(run.limit(costs) - g) + rounding)
    if not _highest_is_closed(run.chain, g, error):
        return math.inf
    return error + (largest(run.limit(g) - g) if np.ptp(g) > error else float(np.ptp(g)))


def optimal_gain_error(
    operator: Operator,
    costs: np.ndarray,
    choices: np.ndarray,
    g: np.ndarray,
    h: np.ndarray,
    noise: float,
) -> float:
    """How far the optimal gains can lie below the gains g of a policy; inf if that is not proved.

    No policy beats g if P g >= g for all actions, and c + P h >= g + h for those with P g = g
    (Puterman 1994, theorem 9.1.2). `costs` has shape (actions, states), and `noise` is as in
    `gain_drifts`.
    """
    drifts = np.where(np.isfinite(costs), gain_drifts(operator, g, choices, noise), np.inf)
    if drifts.min() < 0 or not _highest_is_closed(any_action(operator), g, noise):
        return math.inf
    q = np.where(drifts == 0, costs + operator.ahead(h, 1.0), np.inf).min(axis=0)
    return largest(np.maximum(g + h - q, 0)) + ROUNDING * (largest(q) + largest(h))


def _highest_is_closed(moves: Program, gains: np.ndarray, noise: float) -> bool:
    """Whether some state of the highest gain cannot reach a lower one, as must be so.

    This catches gains that differ only because the way between two regimes is too unlikely to
    show in floating point.
    """
    if gains.max() < 0 and stop_chances(moves).any():  # an ended episode has the highest, zero
        return True
    lower = gains < gains.max() - noise - _SAME_GAIN * largest(gains)
    return bool(np.isinf(distances(moves, lower)).any())


def total(chain: Program, errors: np.ndarray, totals: np.ndarray) -> float:
    """The most that the `errors` of each slot add up to in an episode of the returned policy.

    If w >= 0 and w - P w >= errors, their expected sum is at most w. `totals` proposes a w,
    which is scaled until that holds. Errors must be zero where an episode is at rest.
    """
    w = np.maximum(totals, 0)
    drops = w - chain.apply(w)
    if not (drops[errors > 0] > 0).all() or drops.min() < -ROUNDING * largest(w):
        return math.inf
    return largest(w) * float((errors[errors > 0] / drops[errors > 0]).max(initial=0))


def horizon(values: np.ndarray, discount: float, can_stop: bool) -> Certificate:
    """For backward induction, whose values, shaped (slots + 1, states), only rounding can spoil.

    Each backup rounds in proportion to the spread of its values and to one slot's cost, since
    what all states share is carried apart, in extended precision.
    """
    low, high = values.min(axis=1), values.max(axis=1)
    shared = 0 * low if can_stop else (low + high) / 2
    sizes = np.maximum(high - shared, shared - low)[:-1] + abs(shared[:-1] - discount * shared[1:])
    errors = 2 * ROUNDING * sizes + float(np.finfo(np.longdouble).eps) * abs(shared[:-1])
    scale = max(largest(low), largest(high))
    added = errors.sum() if discount == 1 else min(errors.sum(), errors.max() / (1 - discount))
    return Certificate(float(added) + ROUNDING * scale, scale)
