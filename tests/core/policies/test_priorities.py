"""Priority rules and score policies, against a plain greedy choice and exact values."""

import numpy as np
import pytest
import users

import wavemdp as wm
from wavemdp.core.factors.tensor import Tensor
from wavemdp.core.policies.scores import ScorePolicy


def idle_users(count, values=(0, 1)):
    user = wm.Model()
    user.state("x", range(-2, 300))
    user.next("x", lambda x: x)
    user.action("send", values)
    user.metric("power", lambda x, send: send * (1 + x % 3))
    model = wm.Model(discount=0.9)
    model.add(user, copies=count)
    return model


def sent(policy, xs):
    return list(policy(x=xs).values())


@pytest.mark.parametrize("second_limit", [False, True])  # which takes the general kernel
@pytest.mark.parametrize(("low", "high"), [(None, 3), (3, 3), (2, 5), (4, None)])
def test_one_count_serves_the_highest_scores(low, high, second_limit):
    model = idle_users(9)
    model.allow(lambda x_0, send_0: x_0 != 1 or not send_0)
    model.limit("send", at_least=low, at_most=high)
    if second_limit:
        model.limit("power", at_most=100)
    policy, rng = wm.priority(lambda x: x).on(model), np.random.default_rng(0)
    for top in [1, 4, 300] * 30:
        xs = rng.integers(-2, top, 9)
        order = [i for i in np.argsort(-xs, kind="stable") if i or xs[0] != 1]
        count = np.clip((xs[order] > 0).sum(), low, high)
        assert np.flatnonzero(sent(policy, xs)).tolist() == sorted(order[:count])


def test_several_limits_and_neighbours_pass_over_who_does_not_fit():
    model = idle_users(8)
    model.limit("send", at_most=4)
    model.limit("power", at_most=6)
    for i in range(6):
        model.limit([f"send_{i}", f"send_{i + 1}"], at_most=1)
    model.allow(lambda send_0, send_7: not (send_0 and send_7))
    policy, rng = wm.priority(lambda x: x).on(model), np.random.default_rng(1)
    for xs in rng.integers(-2, 12, (200, 8)):
        send = np.zeros(8, int)
        for i in np.argsort(-xs, kind="stable"):
            send[i] = xs[i] > 0
            clash = (send[:6] & send[1:7]).any() or send[0] & send[7]
            if clash or send.sum() > 4 or send @ (1 + xs % 3) > 6:
                send[i] = 0
        assert sent(policy, xs) == send.tolist()


def test_a_lower_limit_is_met_before_others_use_up_the_room():
    model = idle_users(4)
    model.limit("send", at_most=2)
    model.limit(["send_2", "send_3"], at_least=1)
    assert sent(wm.priority(lambda x: x).on(model), [9, 8, -2, -1]) == [1, 0, 0, 1]


@pytest.mark.parametrize("values", [(0, 1, 2), (2, 1, 0)])
def test_parts_with_several_actions(values):
    model = idle_users(3, values)
    model.limit("send", at_most=3)
    assert sent(wm.priority(lambda x: x).on(model), [4, 9, 5]) == [0, 2, 1]
    assert sent(wm.priority(lambda x, send: min(x, send)).on(model), [1, 0, 1]) == [1, 0, 1]


def test_a_part_that_may_not_rest_uses_up_the_limit():
    model = idle_users(3)
    model.allow(lambda x_0, send_0: send_0 or x_0 != 0)
    model.limit("send", at_most=2)
    policy = wm.priority(lambda x: x).on(model)
    assert sent(policy, [0, 5, 7]) == [1, 0, 1]


def test_one_rule_for_each_part_and_shared_states():
    model = idle_users(2)
    model.chain("weather", np.eye(2))
    model.limit("send", at_most=1)
    policy = wm.priority([lambda x: x, lambda x, weather: x + 5 * weather]).on(model)
    assert [policy(x=[4, 1], weather=w)["send_1"] for w in (0, 1)] == [0, 1]


def test_exact_calls_take_a_priority_rule():
    model, oldest = users.network(users.age_user, 3, 1, oldest=5), wm.priority(lambda age: age)
    by_hand = wm.evaluate(model, lambda age: np.arange(3) == np.argmax(age), discount=0.9)
    np.testing.assert_allclose(wm.evaluate(model, oldest, discount=0.9).values, by_hand.values)
    assert wm.score(model, oldest, discount=0.9).cost_gap > 0


def test_a_score_policy_is_saved_and_acts_on_a_thousand_parts(tmp_path):
    model, rng = users.network(users.age_user, 1000), np.random.default_rng(0)
    q = rng.normal(size=(1000, 60, 2))
    scores = [Tensor((f"age_{i}", f"send_{i}"), each) for i, each in enumerate(q)]
    ScorePolicy.of(model.network, scores).save(tmp_path / "policy.wmdp")
    policy, ages = wm.load(tmp_path / "policy.wmdp"), rng.integers(1, 61, 1000)
    gains = np.diff(q[np.arange(1000), ages - 1])[:, 0]
    action = policy.controller(seed=0).act(age=ages)
    assert np.flatnonzero(list(action.values())).tolist() == sorted(np.argsort(-gains)[:100])
    assert (wm.simulate(model, policy, steps=5, seed=0).actions.sum(axis=1) == 100).all()
    with pytest.raises(wm.ModelError, match=r"at most 99.*uses 100"):
        wm.simulate(users.network(users.age_user, 1000, 99), policy, steps=5)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda y: y, "Unknown name 'y'"),
        (lambda x: 1 / x, "ZeroDivisionError.*x_0=0"),
        (lambda x: float("nan"), "not a finite number"),
        (lambda x: wm.bernoulli(0.5), "not a distribution"),
        ([lambda x: x] * 3, "3 rules, and 2 parts"),
        ("age", "a function or a list"),
    ],
)
def test_bad_priority_rules(rule, message):
    with pytest.raises(wm.ModelError, match=message):
        wm.priority(rule).on(idle_users(2))


def test_a_controller_draws_from_a_randomised_table():
    model = wm.models.multi_access(buffer_levels=2, channel_levels=2)
    policy = wm.evaluate(model, lambda: {(0, 1): 0.25, (1, 0): 0.75}).policy
    state = {"buffer": [0, 1], "channel": [1, 1]}
    assert policy(**state) == {(0, 1): 0.25, (1, 0): 0.75}
    draws = [
        [c.act(**state)["send_0"] for _ in range(800)]
        for c in (policy.controller(seed=1), policy.controller(seed=1))
    ]
    assert draws[0] == draws[1]
    assert np.mean(draws[0]) == pytest.approx(0.75, abs=0.05)
    with pytest.raises(wm.ModelError, match="sequence of 2 values"):
        policy(buffer=[0], channel=[1, 1])
