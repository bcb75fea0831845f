"""`solve`, `evaluate` and `score`."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from wavemdp.core.language.model import Model, as_model
from wavemdp.core.language.network import Network
from wavemdp.core.lookahead import TIE
from wavemdp.core.policies.decisions import Decisions
from wavemdp.core.policies.policy import Policy
from wavemdp.core.results import Score, Solution
from wavemdp.core.support.errors import ModelError, choose, number, whole
from wavemdp.solvers.budgets.constrained import read_bounds, solve_within
from wavemdp.solvers.chains.occupancy import measure
from wavemdp.solvers.criteria.average import Average
from wavemdp.solvers.criteria.criterion import Criterion
from wavemdp.solvers.criteria.discounted import Discounted
from wavemdp.solvers.criteria.episodes import EndlessError, Episodes
from wavemdp.solvers.criteria.horizon import MOST_SLOTS, Horizon


def solve(
    model: Model,
    *,
    discount: float | None = None,
    criterion: str = "discounted",
    horizon: int | None = None,
    subject_to: Mapping[str, Any] | None = None,
    tol: float = 1e-6,
) -> Solution:
    """The optimal policy and its cost-to-go, with no value off by more than `tol`.

    It minimises the discounted sum of costs (discount 1 needs episodes that end), the long-run
    cost per slot with `criterion="average"`, or the total of `horizon` slots. Those two ignore
    the model's own discount. `subject_to` maps metrics to upper bounds, or to (lower, upper)
    pairs; the policy may then randomise.

    >>> import wavemdp as wm
    >>> model = wm.models.multi_access(combine="sum")
    >>> round(wm.solve(model).value(buffer_0=0, channel_0=0, buffer_1=0, channel_1=0), 4)
    1.4004
    >>> result = wm.solve(model, criterion="average", subject_to={"airtime": 1.0})
    >>> round(result.metrics["airtime"], 6)
    1.0
    """
    goal, tol = chosen_goal(model, discount, criterion, horizon), number("tol", tol, 1e-300)
    if subject_to is not None and (bounds := read_bounds(model, subject_to)):
        return solve_within(model.frozen(), goal, bounds, tol)
    return goal.solve(model.frozen(), tol)


def evaluate(
    model: Model,
    policy: Any = None,
    *,
    discount: float | None = None,
    criterion: str = "discounted",
    horizon: int | None = None,
    tol: float = 1e-6,
) -> Solution:
    """The cost-to-go of a policy: a `Policy`, a result, an array or a rule. A chain needs none.

    The criteria are those of `solve`. A policy that changes with time brings its own horizon.

    >>> import wavemdp as wm
    >>> model = wm.models.multi_access(transmitters=1)
    >>> result = wm.evaluate(model, lambda buffer_0: int(buffer_0 >= 3), criterion="average")
    >>> round(result.metrics["throughput"], 6), result.stationary.shape
    (0.9, (60,))
    """
    goal, fitted = _fitted(model, policy, discount, criterion, horizon)
    return goal.evaluate(model.frozen(), fitted, number("tol", tol, 1e-300))


def score(
    model: Model,
    policy: Any,
    *,
    discount: float | None = None,
    criterion: str = "discounted",
    horizon: int | None = None,
) -> Score:
    """How far a policy, given as to `evaluate`, is from the optimum under a criterion.

    >>> import wavemdp as wm
    >>> model = wm.models.multi_access(combine="sum")
    >>> wm.score(model, wm.solve(model))
    Score(policy_error=0.0, cost_gap=0.0)
    """
    goal, fitted = _fitted(model, policy, discount, criterion, horizon)
    optimal, least = model.network.derived(_optimum, goal)
    error = (fitted.probabilities() * ~optimal).sum(axis=-1).mean()
    extra = _cost(goal, model, fitted) - least
    if extra <= 1e-9 * abs(least) + 1e-13:
        return Score(float(error), 0.0)
    return Score(float(error), extra / abs(least) if abs(least) > 1e-13 else math.inf)


def chosen_goal(
    model: Model, discount: float | None, criterion: str, horizon: int | None
) -> Criterion:
    """The criterion that the arguments of a call describe."""
    own = as_model(model).discount
    given = None if discount is None else number("discount", discount, 0, 1)
    if choose("criterion", criterion, {"discounted": False, "average": True}):
        if horizon is not None or given not in (None, 1):
            raise ModelError("The average criterion takes neither a horizon nor a discount.")
        return Average()
    if horizon is not None:
        return Horizon(whole("horizon", horizon, 1, MOST_SLOTS), 1.0 if given is None else given)
    if (given := own if given is None else given) is None:
        raise ModelError(
            'Give a discount, to the model or to this call; or criterion="average" (--average), '
            "or a horizon."
        )
    return Episodes() if given == 1 else Discounted(given)


def _fitted(
    model: Model, policy: Any, discount: float | None, criterion: str, horizon: int | None
) -> tuple[Criterion, Policy]:
    fitted = Decisions.of_network(as_model(model).network).policy(policy)
    if fitted.horizon is not None:
        if criterion == "average" or horizon not in (None, fitted.horizon):
            raise ModelError(f"This policy changes with time, and is for horizon={fitted.horizon}.")
        horizon = fitted.horizon
    if (discount, model.discount, criterion, horizon) == (None, None, "discounted", None):
        discount = getattr(policy, "discount", None)  # a result knows what it was made for
    return chosen_goal(model, discount, criterion, horizon), fitted


def _optimum(network: Network, goal: Criterion) -> tuple[np.ndarray, float]:
    """Which actions are optimal in each state, and the optimal cost from the start."""
    model = Model(rewards=network.sign < 0, declared=network.declared)
    model.__dict__["network"] = network
    best = goal.solve(model, 1e-6)
    q = network.sign * np.asarray(best.q)
    least = q.min(axis=-1, keepdims=True)
    return q <= least + TIE + 1e-13 * abs(least), _cost(goal, model, best.policy)


def _cost(goal: Criterion, model: Model, policy: Policy) -> float:
    """The cost from the start, in the units of metrics."""
    operator = goal.operator(model)
    try:
        return measure(operator, goal.visits(operator, goal.rule(policy)), operator.objective)
    except EndlessError:
        return math.inf
