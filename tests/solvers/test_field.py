"""Jobs from the field, against values found by linear programming or in closed form."""

import runpy

import gymnasium
import numpy as np
import pytest

import wavemdp as wm
from wavemdp.named import open_model


@pytest.fixture
def example(examples):
    return lambda name, **given: open_model(str(examples / f"{name}.py"), given)


def within(model, **bounds):
    return wm.solve(model, criterion="average", subject_to=bounds)


def test_retransmission(example):
    assert within(example("retransmit")).gain == pytest.approx(0.44302, abs=5e-6)
    assert within(example("retransmit"), airtime=0.35).gain == pytest.approx(0.63980, abs=5e-6)


def test_delay_against_power(example):
    model = example("delay_power")
    curve = wm.frontier(model, "power", criterion="average")
    for budget, delay in (2, 1), (1.5, 1.5), (1.25, 2.5), (1.2, 3):
        assert within(model, power=budget).gain == pytest.approx(delay, abs=1e-9)
        assert curve.cost(budget) == pytest.approx(delay, abs=1e-9)
    for budget, cost, policy in zip(curve.budgets, curve.costs, curve.policies, strict=True):
        metrics = wm.evaluate(model, policy, criterion="average").metrics
        assert metrics == pytest.approx({"power": budget, "backlog": cost})
    for call in lambda: within(model, power=1.1), lambda: curve.cost(1.1):
        with pytest.raises(
            wm.ModelError, match=r"infeasible: the least achievable power is 1\.2\."
        ):
            call()


def test_age_of_information(example):
    sharp = within(example("age_of_information"), attempts=0.4)
    assert sharp.gain == pytest.approx(3.2, abs=1e-9)
    assert sharp.policy.thresholds() == ["send when age >= 4"]
    mixed = within(example("age_of_information"), attempts=0.35)
    assert mixed.gain == pytest.approx(3.55, abs=1e-9)
    assert mixed.prices == pytest.approx({"attempts": 7})  # the slope between thresholds 4 and 5
    assert [mixed.policy(age=age) for age in (3, 5)] == [False, True]
    assert mixed.policy(age=4) == pytest.approx({False: 5 / 7, True: 2 / 7})


def test_finite_queue(example):
    metrics = wm.evaluate(example("finite_queue"), criterion="average").metrics
    assert metrics["empty"] == pytest.approx(0.403500, abs=5e-7)
    assert metrics["backlog"] == pytest.approx(1.000120, abs=5e-7)
    assert metrics["loss"] == pytest.approx(0.00583391, abs=5e-9)


def test_rare_losses_keep_their_digits(example):
    shares = wm.evaluate(example("finite_queue", size=100)).stationary
    assert shares[-1] / shares[1] == pytest.approx((3 / 7) ** 99, rel=1e-10)


def test_bianchi(examples):
    throughput = runpy.run_path(str(examples / "bianchi.py"))["throughput"]
    assert [throughput(2), throughput(3)] == pytest.approx([0.84731, 0.83683], abs=5e-6)


def test_harvested_energy_is_spent_or_wasted(example):
    model = example("energy_harvesting")
    model.metric("balance", lambda harvested, spend: harvested - spend)
    best = wm.solve(model, criterion="average")
    assert best.metrics["balance"] == pytest.approx(best.metrics["wasted"])
    hasty = wm.evaluate(model, lambda battery: min(battery, 4), criterion="average")
    assert 0 < hasty.gain < best.gain == pytest.approx(best.metrics["bits"])
    assert within(model, empty=0.001).gain < best.gain


def test_rate_adaptation_agrees_with_simulation(example):
    model = example("rate_adaptation")
    result = within(model, failures=0.01)
    log = wm.simulate(model, result.policy, steps=1_000_000, seed=0)
    assert log.costs.mean() == pytest.approx(result.gain, rel=0.05)
    assert log.metrics["failures"].mean() == pytest.approx(0.01, rel=0.05)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("FrozenLake-v1", 0.8235294118), ("CliffWalking-v1", -13), ("Taxi-v4", 7.93)],
)
def test_gymnasium_at_discount_one(name, expected):
    model = wm.from_gymnasium(gymnasium.make(name), discount=1)
    result = wm.solve(model)
    found = result.start_value, wm.evaluate(model, result).start_value, result.metrics["reward"]
    assert found == pytest.approx([expected] * 3, abs=5e-11)


def test_stationary_distribution_without_the_matrix():
    result = wm.evaluate(wm.models.arq(terminals=3))
    assert result.stationary @ np.asarray(result.values) == pytest.approx(23.75696906, abs=1e-6)
