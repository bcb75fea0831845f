"""A fitted model keeps the named costs, the metrics and the limits of its source."""

from unittest import mock

import numpy as np
import pytest

import wavemdp as wm
from wavemdp.fitting import fit
from wavemdp.sampling.source import ModelSource


def link(rewards=False):
    sign = -1 if rewards else 1
    m = wm.Model(discount=0.9, rewards=rewards)
    m.state("queue", range(6))
    m.action("send", [0, 1])
    m.event("arrived", wm.bernoulli(0.4))
    m.next("queue", lambda queue, send, arrived: min(max(queue - send, 0) + arrived, 5))
    m.cost("delay", lambda queue: sign * queue)
    m.cost("energy", lambda send: sign * 0.5 * send)
    m.metric("airtime", lambda send: send)
    m.metric("drops", lambda queue, send, arrived: queue == 5 and arrived and not send)
    return m


@pytest.mark.parametrize("rewards", [False, True])
def test_the_fitted_model_takes_a_budget_and_reports_every_metric(rewards, tmp_path):
    model, budget = link(rewards), {"airtime": 0.2}
    wm.learn(model, samples=20_000, seed=0).save(tmp_path / "learned.wm")
    fitted = wm.load(tmp_path / "learned.wm").model
    found, true = (wm.solve(each, subject_to=budget).metrics for each in (fitted, model))
    assert {name: found[name] for name in true} == pytest.approx(dict(true), rel=0.1, abs=1e-3)
    assert found["reward" if rewards else "cost"] == pytest.approx(found["delay"] + found["energy"])


def test_metrics_are_fitted_once_and_only_when_the_model_is_read():
    with mock.patch.object(fit, "select_form", wraps=fit.select_form) as spy:
        result = wm.learn(link(), samples=300, seed=0)
        assert result.policy(queue=3) == 1
        assert "auto" in repr(result)
        assert spy.call_count == 1  # the total cost
        assert np.allclose(wm.solve(result.model).values, result.values)
        assert "airtime" in wm.solve(result.model).metrics
        assert spy.call_count == 1 + 4


def test_a_metric_may_have_any_name():
    log = wm.simulate(link(), steps=500, seed=0)
    ones = np.ones(len(log))
    metrics = {"cost": ones, "queue": 2 * ones, "next_queue": 3 * ones, "a.b#1": 4 * ones}
    log = wm.Log(
        log.states, log.actions, log.costs, log.next_states, metrics=metrics, space=log.space
    )
    found = wm.solve(wm.learn(log, discount=0.9).model).metrics
    assert [found[name] for name in metrics] == pytest.approx([1, 2, 3, 4])
    assert "total_cost" in found


@pytest.mark.parametrize("known", [False, True])
def test_episodes_may_end_in_a_state_that_is_not_valid(known):
    m = wm.Model(discount=1)
    m.state("step", range(5))
    m.valid(lambda step: step < 4)
    m.event("moved", wm.bernoulli(0.5))
    m.next("step", lambda step, moved: min(step + moved, 4))
    m.stop(lambda next_step: next_step == 4)
    m.cost("time", 1)
    result = wm.estimate(wm.simulate(m, steps=10_000, seed=0), structure=m if known else None)
    assert np.allclose(result.values, [8, 6, 4, 2], rtol=0.1)


def users(on):
    user = wm.Model()
    user.state("age", range(3))
    user.action("send", [0, 1])
    user.event("heard", lambda send: wm.bernoulli(0.8 * send))
    user.next("age", lambda age, heard: 0 if heard else min(age + 1, 2))
    user.metric("power", lambda age, send: send * (1 + (age == 2)))
    user.cost("stale", lambda age: age)
    m = wm.Model(discount=0.9)
    m.add(user, copies=4)
    m.limit(on, at_most=2)
    m.event("delivered", wm.total("heard"))
    m.cost("silence", lambda delivered: delivered == 0)
    return m


@pytest.mark.parametrize("on", ["send", "power"])
@pytest.mark.parametrize("from_log", [False, True])
def test_the_fitted_model_keeps_the_limits(on, from_log):
    model = users(on)
    source = ModelSource(model, np.random.default_rng(0), 1).collect(5000) if from_log else model
    result = wm.learn(source, samples=5000, seed=0)
    assert result.model.network.actions.size == 11
    assert wm.score(model, result).cost_gap < 0.02  # scoring refuses an action past a limit
