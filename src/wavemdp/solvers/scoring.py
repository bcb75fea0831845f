"""`score`: how far a policy is from the optimum."""

import math
from typing import NamedTuple

import numpy as np

from wavemdp.core.arguments import PolicyLike
from wavemdp.core.language.model import Model, as_model
from wavemdp.core.lookahead import TIE
from wavemdp.core.policies.policy import Policy
from wavemdp.core.results import Score
from wavemdp.solvers.certificate import largest
from wavemdp.solvers.chains.occupancy import measure
from wavemdp.solvers.criteria.criterion import Criterion
from wavemdp.solvers.criteria.episodes import EndlessError
from wavemdp.solvers.exact import fitted_policy

_ROUNDING = 1e-13  # of the optimal values; what is smaller counts as zero


class _Optimum(NamedTuple):
    optimal: np.ndarray  # which actions are, in each state
    cost: float  # from the start, in the units of metrics
    noise: float  # in that cost


def score(
    model: Model,
    policy: PolicyLike,
    *,
    discount: float | None = None,
    criterion: str = "discounted",
    horizon: int | None = None,
) -> Score:
    """How far a policy, given as to `evaluate`, is from the optimum under a criterion.

    `discount`, `criterion` and `horizon` are those of `solve`. It returns a `Score`: the share of
    states in which the policy takes no optimal action, and its relative extra cost from the start.

    >>> import wavemdp as wm
    >>> model = wm.models.multi_access(combine="sum")
    >>> wm.score(model, wm.solve(model))
    Score(policy_error=0.0, cost_gap=0.0)
    """
    as_model(model).network.check_supported("score", duration=True)
    under, fitted = fitted_policy(model, policy, discount, criterion, horizon)
    optima = model.network.derived(_optima)
    if under not in optima:
        optima[under] = _optimum(model, under)
    optimal, least, noise = optima[under]
    error = float((fitted.probabilities() * ~optimal).sum(axis=-1).mean())
    extra = _cost(under, model, fitted) - least
    if extra <= TIE * abs(least) + noise:
        return Score(error, 0.0)
    return Score(error, extra / abs(least) if abs(least) > noise else math.inf)


def _optima(_: object) -> dict[Criterion, _Optimum]:
    """The optima found for one network, since a learning curve scores many policies on it."""
    return {}


def _optimum(model: Model, criterion: Criterion) -> _Optimum:
    best = criterion.solve(model.frozen(), None)
    q = model.network.sign * np.asarray(best.q)
    least = q.min(axis=-1, keepdims=True)
    gain = abs(best.start_gain or 0.0)
    scale = largest(least) + gain
    optimal = q <= least + TIE * min(scale, 1) + _ROUNDING * (abs(least) + gain)
    noise = _ROUNDING * min(scale / criterion.slots, 1)
    return _Optimum(optimal, _cost(criterion, model, best.policy), noise)


def _cost(criterion: Criterion, model: Model, policy: Policy) -> float:
    operator = criterion.operator(model)
    try:
        occupancy = criterion.occupancy(operator, criterion.choices(policy))
    except EndlessError:
        return math.inf
    return measure(operator, occupancy, operator.objective)
