"""`solve`, `evaluate` and `score`."""

from functools import cache
from typing import Any

import numpy as np

from wavemdp.core.errors import ModelError, number
from wavemdp.core.lookahead import TIE, ExactQ, ExactValues, GreedyActions, Lookahead
from wavemdp.core.model import Model, as_model
from wavemdp.core.operator import Operator
from wavemdp.core.policy import Policy
from wavemdp.core.results import Metrics, Score, Solution
from wavemdp.solvers import discounted


def solve(model: Model, *, discount: float | None = None, tol: float = 1e-6) -> Solution:
    """The optimal policy and its cost-to-go, with no value off by more than `tol`.

    >>> import wavemdp as wm
    >>> result = wm.solve(wm.models.multi_access(combine="sum"))
    >>> round(result.value(buffer_0=0, channel_0=0, buffer_1=0, channel_1=0), 4)
    1.4004
    """
    model, discount = _prepared(model, discount)
    operator = Operator.of(model.network)
    after, bound = discounted.optimise(operator, discount, number("tol", tol, 1e-300))
    return _solution(Lookahead(model, after, discount), None, bound)


def evaluate(
    model: Model, policy: Any = None, *, discount: float | None = None, tol: float = 1e-6
) -> Solution:
    """The cost-to-go of a policy: a `Policy`, an array or a rule. A chain needs none."""
    model, discount = _prepared(model, discount)
    operator = Operator.of(model.network)
    fitted = model.network.decisions.policy(policy)
    if operator.actions == 1:
        return solve(model, discount=discount, tol=tol)
    rule = fitted.choices.full()
    chain, means = operator.chain(rule), operator.mean(rule)
    after, bound = discounted.follow(operator, chain, means, discount, number("tol", tol, 1e-300))
    return _solution(Lookahead(model, after, discount), fitted, bound)


def score(model: Model, policy: Any, *, discount: float | None = None) -> Score:
    """How far a policy is from the optimum."""
    model, discount = _prepared(model, discount)
    network = model.network
    if ("optimum", discount) not in network.cache:
        best = solve(model, discount=discount)
        q = network.sign * np.asarray(best.q)
        network.cache["optimum", discount] = q <= q.min(axis=1)[:, None] + TIE, best.start_value
    optimal, least = network.cache["optimum", discount]
    fitted = network.decisions.policy(policy)
    error = (fitted.probabilities() * ~optimal).sum(axis=1).mean()
    extra = max(network.sign * (evaluate(model, fitted, discount=discount).start_value - least), 0)
    return Score(float(error), extra / abs(least) if least else np.inf if extra > 2e-6 else 0.0)


def _prepared(model: Model, discount: float | None) -> tuple[Model, float]:
    discount = as_model(model).discount if discount is None else number("discount", discount, 0, 1)
    if discount is None:
        raise ModelError("Give a discount, to the model or to this call.")
    return model.frozen(), discount


def _solution(lookahead: Lookahead, policy: Policy | None, bound: float) -> Solution:
    model, operator, discount = lookahead.model, lookahead.operator, lookahead.discount
    network, values = model.network, ExactValues(lookahead, policy)
    policy = policy or Policy(GreedyActions(lookahead), network.actions)

    @cache
    def visits() -> tuple[np.ndarray, np.ndarray]:
        """The rule, and the discounted visits to each kept state after the first slot."""
        rule = policy.choices.full()
        second = discount * operator.chain(rule, first=True).push(operator.start)
        return rule, discounted.occupancy(operator.chain(rule), discount, second)

    def measure(name: str) -> float:
        (rule, later), costs = visits(), operator.costs({name: 1.0})
        first = operator.start @ operator.mean(rule, costs, first=True)
        return (1 - discount) * (first + later @ operator.mean(rule, costs))

    return Solution(
        values=values,
        policy=policy,
        q=ExactQ(lookahead),
        discount=discount,
        model=model,
        error_bound=bound,
        metrics=Metrics(network.declared.measures, measure),
    )
