"""`plan` on models that are too large to solve."""

import numpy as np
import pytest
import users
from coupled_models import coupled

import wavemdp as wm
from wavemdp.planning.coupled import planner

AVERAGE = {"criterion": "average", "seed": 0}


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    """A twentieth of the usual simulation."""
    for name in "_SHORT", "_CHOOSING", "_USUAL", "_MOST":
        monkeypatch.setattr(planner, name, getattr(planner, name) / 20)


@pytest.fixture(scope="module")
def ages():
    return users.network(users.age_user, 100)


def test_a_hundred_users_get_a_certified_gap(ages):
    found = wm.plan(ages, gap=0.015, **AVERAGE)
    assert found.method == "relaxation"
    assert found.bound == pytest.approx(1838.13555, rel=1e-6)
    assert found.gap <= found.certified_gap <= 0.015
    assert found.metrics["staleness"] == pytest.approx(found.achieved)
    assert not any("gap" in note for note in found.notes)
    assert wm.simulate(ages, found, steps=50, seed=0).action_indices.sum(axis=1).max() == 10


def test_a_seed_repeats_a_plan(ages):
    first, second = (wm.plan(ages, gap=0.02, **AVERAGE) for _ in range(2))
    assert (first.interval, first.bound) == (second.interval, second.bound)


def test_the_papers_network_is_planned_to_one_percent():
    found = wm.plan(wm.models.multi_access(transmitters=100, combine="sum"), gap=0.01, seed=0)
    assert found.certified_gap <= 0.01


def test_a_gap_that_is_out_of_reach_is_reported():
    found = wm.plan(users.network(users.downlink_user, 10), gap=0.01, **AVERAGE)
    assert 0.9 < found.gap < 1.3
    assert "not reached" in found.notes[0]
    assert "anywhere between" in found.notes[1]


def test_no_time_still_gives_a_true_bound(ages):
    found = wm.plan(ages, seconds=0, **AVERAGE)
    assert found.bound < 1838.136 < found.achieved
    assert any("cut short" in note for note in found.notes)


@pytest.mark.parametrize("coupling", ["capture", "power"])
def test_a_saved_plan_acts_the_same(coupling, tmp_path):
    model = coupled(coupling, 0, parts=14)
    found = wm.plan(model, gap=10, **AVERAGE)
    found.save(tmp_path / "plan.wmdp")
    loaded = wm.load(tmp_path / "plan.wmdp")
    assert repr(loaded) == repr(found)
    logs = [wm.simulate(each.model, each, steps=100, seed=0) for each in (found, loaded)]
    assert np.array_equal(logs[0].action_indices, logs[1].action_indices)
    assert logs[0].action_indices.any()


def test_a_budget_is_kept_by_like_users():
    user = users.age_user(0.5, 0, oldest=30)
    user.metric("airtime", lambda send: send)
    one = wm.solve(user, criterion="average", subject_to={"airtime": 0.14})
    model = wm.Model()
    model.add(user, copies=50)
    found = wm.plan(model, subject_to={"airtime": 7}, **AVERAGE)
    assert found.bound == pytest.approx(50 * one.gain, rel=1e-6)
    assert found.prices["airtime"] == pytest.approx(one.prices["airtime"], rel=1e-3)
    assert found.intervals["airtime"][1] <= 7
    assert found.gap < 0.03


def test_a_budget_that_nothing_meets_is_named(ages):
    with pytest.raises(wm.ModelError, match=r"staleness <= 1000 and send at most 10"):
        wm.plan(ages, subject_to={"staleness": 1000}, **AVERAGE)


def test_a_product_cost_is_refused_by_name():
    with pytest.raises(wm.ModelError, match="cannot bound 'joint_load'"):
        wm.plan(wm.models.multi_access(transmitters=100))


def test_a_rule_that_ties_neighbours_is_refused_by_name(ages):
    model = ages.copy()
    for i in range(10):
        model.cost(f"clash{i}", lambda a, b: a * b, inputs=[f"send_{i}", f"send_{i + 1}"])
    with pytest.raises(wm.ModelError, match="cannot bound cost 'clash0'"):
        wm.plan(model, **AVERAGE)


def test_an_action_that_all_parts_read_is_refused_by_name():
    user = users.age_user(0, 0)
    user.input("awake", [0, 1])
    user.cost("missed", lambda awake, send: send * (1 - awake))
    model = wm.Model()
    model.action("awake", [0, 1])
    model.add(user, copies=20)
    with pytest.raises(wm.ModelError, match=r"cannot bound .*'awake'"):
        wm.plan(model, **AVERAGE)


def test_solve_names_plan(ages):
    with pytest.raises(wm.ModelError, match="plan"):
        wm.solve(ages, criterion="average")


def test_compare_scores_a_large_model_against_the_bound(monkeypatch):
    monkeypatch.setattr("wavemdp.experiments.scoring._MOST", 2000)
    methods = {"plan": ("plan", {"gap": 0.1}), "oldest": wm.priority(lambda age: age)}
    table = wm.compare(users.network(users.age_user, 10), methods, criterion="average")
    assert table.bound.tolist() == pytest.approx([183.813555] * 2)
    assert table.bound_gap.tolist() == pytest.approx([0.053, 0.135], abs=0.02)


def test_a_sweep_plans_small_and_large_networks(tmp_path):
    def family(count):
        return users.network(users.age_user, count, at_most=1, oldest=12)

    options = {"criterion": "average", "jobs": 1, "out": tmp_path}
    table = wm.sweep(family, {"count": [2, 10]}, [("plan", {"gap": 0.1})], **options)
    assert table.error.isna().all()
    assert table.margin[0] == table.cost_gap[0] == 0 < table.margin[1]
    assert table.mean_staleness.tolist() == pytest.approx(table.gain.tolist())
    assert wm.sweep(family, {"count": [2, 10]}, [("plan", {"gap": 0.1})], **options).attrs[
        "skipped"
    ]

    assert wm.plots.against_bound(table).axes[0].lines[0].get_ydata()[1] == table.bound_gap[1]


def test_priorities_are_drawn_from_the_scores(ages):

    (line,) = wm.plots.priorities(wm.plan(ages, gap=0.1, **AVERAGE), 7).axes[0].lines
    assert (np.diff(line.get_ydata()[:30]) > 0).all()


def test_runs_that_are_too_short_to_fill_a_queue_are_owned_up():
    user = wm.Model()
    user.state("queue", range(500))
    user.event("arrived", wm.bernoulli(0.0001))
    user.next("queue", lambda queue, arrived: min(queue + arrived, 499))
    user.cost("backlog", lambda queue: queue)
    model = wm.Model()
    model.add(user, copies=20)
    found = wm.plan(model, **AVERAGE)
    assert found.bound == pytest.approx(20 * 499, rel=1e-3)
    assert any("beats the bound" in note for note in found.notes)


def test_a_model_without_costs_has_no_gap():
    model = wm.Model()
    model.add(wm.models.random_walk(5), copies=40)
    assert wm.plan(model, **AVERAGE).gap == 0
