"""`simulate` with every kind of policy, on small and large models."""

import itertools

import numpy as np
import pytest
import users

import wavemdp as wm
from wavemdp.core.arrays import Dense


@pytest.fixture(scope="module")
def many():
    return users.network(users.downlink_user, 1000)


@pytest.fixture
def one():
    return wm.models.multi_access(transmitters=1)


def test_a_function_may_keep_memory(one):
    turn = itertools.cycle([0, 1, 1])
    assert wm.simulate(one, lambda: next(turn), steps=9).actions.tolist() == [0, 1, 1] * 3


def test_a_function_may_return_a_distribution(one):
    log = wm.simulate(one, lambda: {1: 0.3, 0: 0.7}, steps=10_000, seed=0)
    assert log.actions.mean() == pytest.approx(0.3, abs=0.02)


def test_a_controller_is_told_the_events_that_it_names(one):
    class Echo:
        last = 0

        def act(self):
            return self.last

        def observe(self, arrived_0):
            self.last = arrived_0

    one.metric("came", lambda arrived_0: arrived_0)
    log = wm.simulate(one, Echo(), steps=200, seed=0)
    assert (log.actions[1:] == log.metrics["came"][:-1]).all()


def test_longest_queue_first_as_a_function_and_as_a_priority(many):
    def longest(queue):
        send = np.zeros(1000, int)
        send[np.argsort(np.negative(queue), kind="stable")[:100]] = 1
        return {"send": send * np.greater(queue, 0)}

    logs = [
        wm.simulate(many, p, steps=60, seed=0) for p in (longest, wm.priority(lambda queue: queue))
    ]
    assert logs[0].actions.sum(axis=1).max() == 100
    np.testing.assert_array_equal(logs[0].actions, logs[1].actions)
    np.testing.assert_array_equal(logs[0].costs, logs[1].costs)


def test_the_log_of_a_large_model(many, tmp_path):
    log = wm.simulate(many, steps=40, seed=0)
    assert log.actions.shape == (40, 1000)
    assert log.actions.sum(axis=1).max() == 100
    frame = log[10:].to_frame()
    assert (frame["send_999"] == log.actions[10:, 999]).all()
    np.testing.assert_allclose(frame["metric_backlog"] + frame["metric_drops"], frame["cost"])
    log.save(tmp_path / "log.wmdp")
    np.testing.assert_array_equal(wm.load(tmp_path / "log.wmdp").action_indices, log.actions)


def test_random_actions_reach_all_that_the_limits_and_allow_rules_leave():
    model = users.network(users.age_user, 4, 2, oldest=2)
    model.limit("send", at_least=1)
    model.allow(lambda age_0, send_0: age_0 == 2 or not send_0)
    log = wm.simulate(model, steps=3000, seed=0)
    seen = {(s[0], *a) for s, a in zip(log.states, log.action_indices, strict=True)}
    every = itertools.product([0, 1], repeat=5)
    assert seen == {x for x in every if 1 <= sum(x[1:]) <= 2 and (x[0] or not x[1])}


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (lambda: [1, 1, 0], r"at most 1.*uses 2.*send_0=1.* at age_0=1"),
        (lambda: [1, 0, 0], r"send_0=1.* at age_0=1.*not allowed"),
        (lambda: [0, 2, 0], "send_1 takes 0, 1, not 2, at age_0=1"),
        (lambda: np.array([0, -1, 0]), "send_1 takes 0, 1, not -1"),
        (lambda: [0, 0], "one value each"),
        (lambda: {"send_0": 0}, "no value for send_1"),
        (lambda: {(0, 0, 0): 0.5}, "sum to 0.5"),
        (lambda: [[0], 0, 0], "age_0=1"),
        (lambda age: 1 / (age[0] - 1), "ZeroDivisionError.*age_0=1"),
        (lambda next_age: 0, "reads the current state"),
        (lambda agee: 0, "Did you mean 'age'"),
    ],
)
def test_bad_actions_are_refused_with_the_state(policy, message):
    model = users.network(users.age_user, 3, 1, oldest=3)
    model.allow(lambda age_0, send_0, send_1: age_0 > 1 or not send_0 or send_1)
    with pytest.raises(wm.ModelError, match=message):
        wm.simulate(model, policy, steps=5)


def test_a_table_is_held_to_the_limits_of_the_model_that_it_runs_in():
    free = users.network(users.age_user, 3, 3, oldest=3)
    limited = users.network(users.age_user, 3, 1, oldest=3)
    with pytest.raises(wm.ModelError, match=r"at most 1.*uses 3.* at age_0="):
        wm.simulate(limited, wm.evaluate(free, lambda: (1, 1, 1), discount=0.5), steps=5)
    mild = wm.evaluate(free, lambda: {(0, 0, 1): 0.5, (1, 0, 0): 0.5}, discount=0.5)
    assert not wm.simulate(limited, mild, steps=50, seed=0).action_indices[:, 1].any()


def test_a_schedule_is_followed_by_the_clock(one, tmp_path):
    states, actions = one.network.states, one.network.actions
    phases = tuple((Dense(states, np.full(60, a)), n) for a, n in ((1, 1.5), (0, 1.0)))
    wm.Policy(Dense(states, np.full((60, 2), 0.5)), actions, schedule=phases).save(tmp_path / "p")
    policy, expected = wm.load(tmp_path / "p"), [1, 1, 0, 1, 0] * 2
    assert wm.simulate(one, policy, steps=10).actions.tolist() == expected
    controller = policy.controller()
    assert [controller.act(buffer_0=0, channel_0=0) for _ in range(10)] == expected


@pytest.mark.parametrize("data", [np.full(60, 2), np.full(60, -1), np.ones((60, 3)) / 3])
def test_a_table_that_names_no_action_is_refused(one, data):
    with pytest.raises(wm.ModelError, match="action numbers from 0 to 1"):
        wm.simulate(one, wm.Policy(Dense(one.network.states, data), one.network.actions), steps=1)


def test_batches_draw_each_part_from_its_own_distribution():
    rng, model, parts, truths = np.random.default_rng(0), wm.Model(), [], []
    for size in [2, 3, 4, 7] * 10:  # unlike sizes, on both sides of the switch to alias tables
        matrix = rng.dirichlet(np.ones(size), size) * (rng.random((size, size)) < 0.7) + np.eye(
            size
        )
        truths.append(matrix / matrix.sum(axis=1, keepdims=True))
        parts.append(wm.Model())
        parts[-1].chain("x", truths[-1])
        parts[-1].start(x=dict.fromkeys(range(size), 1 / size))
    model.add(parts)
    model.stop(wm.bernoulli(0.5))
    log = wm.simulate(model, steps=30_000, seed=0)
    for i, truth in enumerate(truths):
        counts = np.zeros(truth.shape)
        np.add.at(counts, (log.states[:, i], log.next_states[:, i]), 1)
        assert not counts[truth == 0].any()
        np.testing.assert_allclose(counts / counts.sum(axis=1, keepdims=True), truth, atol=0.04)


def test_a_function_with_only_keywords_is_given_every_state(one):
    policy = wm.solve(one).policy
    logs = [wm.simulate(one, p, steps=50, seed=0) for p in (policy, lambda **s: policy(**s))]
    for log in logs:
        assert (log.actions == np.asarray(policy)[log.space.index(log.states)]).all()
