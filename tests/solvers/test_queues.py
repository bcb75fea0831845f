"""The long run of realistic queues, against HiGHS and closed forms.

`python -m benchmarks.long_run check` runs the whole family; a quick share of it runs here.
"""

import numpy as np
import pytest
import queues

import wavemdp as wm

AVERAGE = {"criterion": "average"}


@pytest.mark.parametrize("seed", range(42))
def test_the_family_matches_a_linear_programme(seed):
    case, _, budgets = queues.drawn(seed, most_levels=300)
    assert queues.fault(case, budgets) is None


def backlog(arrival, service):
    """The mean of a Geo/Geo/1 queue with no limit."""
    return arrival * (1 - arrival) / (service - arrival)


@pytest.mark.parametrize("levels", [100, 500, 3000])
@pytest.mark.parametrize("weight", [100, 370, 1000])
def test_dear_energy_serves_everything_or_nothing(levels, weight):
    result = wm.solve(queues.single(levels, 1 / 3, weight).model, **AVERAGE)
    serving = backlog(0.3, 0.9) + weight * 0.81 / 3
    assert abs(result.gain - min(serving, levels - 1)) <= result.error_bound <= 1e-6
    assert np.isfinite(result.values).all()
    assert wm.evaluate(result.model, result, **AVERAGE).gain == pytest.approx(result.gain)


def test_regimes_with_exactly_the_same_gain():
    weight = (29 - backlog(0.45, 0.9)) / (0.81 / 2)
    result = wm.solve(queues.single(30, 0.5, weight).model, **AVERAGE)
    assert abs(result.gain - 29) <= result.error_bound + 1e-12 <= 1e-6


@pytest.mark.parametrize("levels", [300, 20_000])
def test_load_one(levels):
    # Every level above zero is equally likely, and ten times as likely as zero.
    top, result = levels - 1, wm.solve(queues.single(levels, 1, 0).model, **AVERAGE)
    assert abs(result.gain - top * levels / 2 / (top + 0.1)) <= result.error_bound < 1e-5 * top


def test_a_long_queue_is_solved_as_closely_as_a_short_one():
    result = wm.solve(queues.single(30_000, 0.5, 0).model, **AVERAGE)
    assert abs(result.gain - backlog(0.45, 0.9)) <= result.error_bound < 1e-8


def test_each_frozen_channel_has_its_own_gain():
    m, services = wm.Model(), (0.9, 0.5, 0.4)
    m.chain("h", np.eye(3))
    m.state("q", range(500))
    m.action("on", [0, 1])
    m.event("a", wm.bernoulli(0.3))
    m.event("d", lambda on, h, q: wm.bernoulli(on * (q > 0) * services[h]))
    m.next("q", lambda q, a, d: min(q - d + a, 499))
    m.cost("all", lambda q, on: q + 700 * on)
    result = wm.solve(m, **AVERAGE)
    gains = [min(backlog(0.3, each) + 700 * 0.3 / each, 499) for each in services]
    assert abs(result.gain - np.repeat(gains, 500)).max() <= result.error_bound <= 1e-6


def test_the_frontier_of_a_long_queue():
    case = queues.rate_control(300, 0.2, 0)
    curve = wm.frontier(case.model, "power", **AVERAGE)
    for budget in 0.02, 0.06, 0.09, 0.15:
        excess = curve.cost(budget) - queues.linear_programme(case, power=budget)
        assert -1e-6 <= excess <= curve.error_bound + 1e-6


def test_a_policy_whose_bias_overflows_is_refused():
    model = queues.single(600, 0.3, 0).model
    with pytest.raises(wm.ConvergenceError, match="too small for floating point"):
        wm.evaluate(model, lambda q: 0.9 * (q < 500), **AVERAGE)


@pytest.mark.parametrize("unit", [1e-15, 1e9])
@pytest.mark.parametrize(
    "criterion", [{"discount": 0.9}, {"discount": 0.99999}, {"horizon": 30}, AVERAGE]
)
@pytest.mark.parametrize("budgets", [None, {"power": 0.3}])
def test_units_change_nothing(unit, criterion, budgets):
    def model(unit):
        case = queues.rate_control(20, 0.5, 5)
        m = wm.from_matrices(np.split(case.P.toarray(), 4), costs=unit * case.tables["cost"].T)
        m.metric("power", case.tables["power"].T, inputs=["state", "action"])
        return m

    plain, scaled = (wm.solve(model(u), subject_to=budgets, **criterion) for u in (1, unit))
    assert scaled.metrics["cost"] / unit == pytest.approx(plain.metrics["cost"], rel=1e-6)
    assert scaled.policy.probabilities() == pytest.approx(plain.policy.probabilities(), abs=1e-3)
    idle = [wm.score(model(u), np.zeros(20, int), **criterion) for u in (1, unit)]
    assert idle[1].policy_error == idle[0].policy_error > 0
    assert idle[1].cost_gap == pytest.approx(idle[0].cost_gap)


def test_a_tolerance_that_is_set_stays_absolute():
    model = wm.from_matrices([np.eye(2)[::-1]], costs=[1e12, 3e12], discount=0.99)
    assert wm.solve(model).start_value == pytest.approx((1e12 + 0.99 * 3e12) / (1 - 0.99**2))
    with pytest.raises(wm.ConvergenceError, match=r"above tol=0\.001.*leave it out"):
        wm.solve(model, tol=1e-3)
