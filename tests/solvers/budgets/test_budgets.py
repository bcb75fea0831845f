"""Budgets that hold in a run, and budgets at the edge of floating point."""

from fractions import Fraction

import numpy as np
import pytest
import queues
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

import wavemdp as wm
from wavemdp.solvers.budgets.master import best_mixture

AVERAGE = {"criterion": "average"}


@pytest.mark.parametrize(
    ("case", "budgets"),
    [
        (queues.single(11, 1 / 3, 0), {"air": 0.25}),
        (queues.single(300, 1 / 3, 0), {"air": 0.25}),
        (queues.never_idle(20, 0.5, 1), {"power": 0.1}),
        (queues.tandem(12, 0.7, 0), {"power": 0.4}),
        (queues.single(30, 0.5, 1000), {"loss": 0.01}),
    ],
)
def test_a_budget_that_cannot_carry_the_load_holds_in_a_run(case, budgets):
    result = wm.solve(case.model, subject_to=budgets, **AVERAGE)
    least = queues.linear_programme(case, **budgets)
    assert result.gain - result.error_bound == pytest.approx(least, rel=1e-6)
    assert "cannot carry the load" in repr(result)
    ((name, budget),) = budgets.items()
    assert result.metrics[name] == pytest.approx(budget)
    for seed in range(2):
        log = wm.simulate(case.model, result, steps=10**6, seed=seed)
        assert log.metrics[name].mean() < 1.05 * budget and log.costs.mean() < 1.05 * least


def test_regimes_of_a_wide_model_with_several_closed_classes_take_turns():
    model = wm.models.multi_access(transmitters=3, channel_levels=3)
    result = wm.solve(model, subject_to={"backlog": 10}, **AVERAGE)
    assert result.policy.schedule and result.error_bound < 0.03 * result.gain
    log = wm.simulate(model, result, steps=10**6, seed=0)
    assert log.metrics["backlog"].mean() == pytest.approx(10, rel=0.05)
    assert log.costs.mean() == pytest.approx(result.gain, rel=0.05)


def test_a_regime_with_a_tiny_share_is_left_out():
    result = wm.solve(queues.single(30, 0.5, 1000).model, subject_to={"loss": 1e-4}, **AVERAGE)
    assert not result.policy.schedule and result.metrics["loss"] < 1e-20
    assert result.error_bound < 1e-3 * result.gain and "stays in one regime" in result.notes[0]


@pytest.mark.parametrize("budget", [1e-9, 1e-15, 1e-25])
@pytest.mark.parametrize("criterion", [AVERAGE, {"discount": 0.99999}])
def test_a_tiny_budget_is_kept(budget, criterion):
    case = queues.single(41, 1 / 3, 1000, rates=(0.5, 0.7, 0.9))
    result = wm.solve(case.model, subject_to={"loss": budget}, **criterion)
    free = wm.solve(case.model, **criterion).metrics["loss"]
    assert result.metrics["loss"] == pytest.approx(min(budget, free), rel=1e-6)
    assert result.error_bound < 1e-8 * (result.gain or result.start_value)


def test_a_budget_on_episodes_that_always_end_costs_nothing_in_the_long_run():
    m = wm.Model()
    m.state("queue", range(3))
    m.action("send", [0, 1])
    m.event("came", wm.bernoulli(0.4))
    m.next("queue", lambda queue, came, send: min(max(queue - send, 0) + came, 2))
    m.cost("load", lambda queue, send: queue + 0.3 * send)
    m.metric("airtime", lambda send: send)
    m.stop(lambda next_queue: next_queue == 2)
    result = wm.solve(m, criterion="average", subject_to={"airtime": 0.3})
    assert abs(result.gain) <= result.error_bound <= 1e-9


def test_the_bound_holds_at_a_discount_near_one():
    # One state, in which a cheap action uses power. The optimum is a closed form in fractions.
    discount, model = 0.999999, wm.from_matrices([[[1]], [[1]]], costs=[[7, 0.3]])
    model.metric("power", lambda action: action)
    result = wm.solve(model, discount=discount, subject_to={"power": 0.3})
    exact = (7 * (1 - Fraction(0.3)) + Fraction(0.3) ** 2) / (1 - Fraction(discount))
    assert abs(Fraction(result.start_value) - exact) <= result.error_bound < 1e-5


@given(st.integers(0, 10**6))
def test_the_master_programme_agrees_with_highs(seed):
    rng = np.random.default_rng(seed)
    points = rng.integers(0, 4, (rng.integers(1, 10), rng.integers(2, 5))) * 1.0
    bounds = rng.integers(0, 4, points.shape[1] - 1) * 1.0
    mixture = best_mixture(points, bounds)
    found = linprog(points[:, 0], points[:, 1:].T, bounds, np.ones((1, len(points))), [1])
    assert mixture.feasible == found.success
    if found.success:
        dual = (points[:, 0] + (points[:, 1:] - bounds) @ mixture.prices).min()
        assert (mixture.value, dual) == pytest.approx((found.fun, found.fun))
