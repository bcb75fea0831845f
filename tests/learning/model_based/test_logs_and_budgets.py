"""From a log, the baseline is left only on evidence. A budget holds on the true network."""

from dataclasses import replace

import gymnasium
import numpy as np
import pytest

import wavemdp as wm


def link(rewards=False):
    """Fast sending pays from a queue of 2 up. A full queue is very dear."""
    sign = -1 if rewards else 1
    m = wm.Model(discount=0.95, rewards=rewards)
    m.state("queue", range(10))
    m.chain("channel", [[0.8, 0.2], [0.2, 0.8]])
    m.action("fast", [0, 1])
    m.event("arrived", wm.bernoulli(0.4))
    m.event("sent", lambda fast, channel: wm.bernoulli(0.3 + 0.5 * fast + 0.1 * channel))
    m.next("queue", lambda queue, sent, arrived: min(max(queue - sent, 0) + arrived, 9))
    m.cost("delay", lambda queue: sign * (queue + 200 * (queue == 9)))
    m.cost("power", lambda fast: sign * 2 * fast)
    m.metric("energy", lambda fast: fast)
    return m


LINK = link()


def logged(threshold, random_share, rows, model=LINK):
    rule = (np.arange(10).repeat(2) >= threshold).astype(int)
    chances = (1 - random_share) * np.eye(2)[rule] + random_share / 2
    return rule, wm.simulate(model, chances, steps=rows, seed=0)


def cost(policy, model=LINK, **goal):
    found = wm.evaluate(model, policy, **goal)
    return (found.gain or found.start_value) * (-1 if model.rewards else 1)


def test_a_rule_with_no_exploration_is_kept_even_beyond_the_logged_range():
    rule, log = logged(1, 0, 2000)
    result = wm.learn(log)
    assert log.states[:, 0].max() < 9
    assert np.array_equal(result.policy, rule)
    assert not len(result.departures)
    assert result.achieved == pytest.approx(result.baseline_achieved)
    assert result.achieved == pytest.approx(cost(rule), rel=0.1)


@pytest.mark.parametrize(
    ("rewards", "goal"),
    [(False, {}), (True, {}), (False, {"criterion": "average"}), (True, {"horizon": 30})],
)
def test_a_poor_rule_is_left_where_the_log_shows_a_gain(rewards, goal):
    model = link(rewards)
    rule, log = logged(5, 0.2, 8000, model)
    result = wm.learn(log, interval=0.99, seed=0, **goal)
    old, new = cost(rule, model, **goal), cost(result.policy, model, **goal)
    assert new < 0.95 * old
    assert np.array_equal(result.baseline, rule)
    assert [abs(result.baseline_achieved), abs(result.achieved)] == pytest.approx([old, new], 0.15)
    low, high = sorted(map(abs, result.interval))
    assert 0.6 * new < low < new < high


def test_departures_are_listed_and_saved(tmp_path):
    rule, log = logged(5, 0.2, 8000)
    wm.learn(log).save(tmp_path / "safe.wm")
    result = wm.load(tmp_path / "safe.wm")
    assert sorted(result.departures) == np.flatnonzero(np.asarray(result.policy) != rule).tolist()
    assert any("1 in place of 0" in note for note in result.notes)
    assert np.allclose(wm.evaluate(result.model, result.policy).values, result.values)


def test_a_given_baseline_holds_where_the_log_is_silent():
    _, log = logged(1, 0, 2000)
    result = wm.learn(log, baseline=lambda queue: int(0 < queue < 9))
    assert [result.policy(queue=queue, channel=0) for queue in (0, 1, 8, 9)] == [0, 1, 1, 0]
    with pytest.raises(wm.ModelError, match="this source is live"):
        wm.learn(LINK, baseline=lambda queue: 0)


def test_a_log_of_one_route_gives_that_route_at_discount_1():
    cliff = wm.from_gymnasium(gymnasium.make("CliffWalking-v1"), discount=1)
    log = wm.simulate(cliff, wm.solve(cliff), steps=200, seed=0)
    assert wm.learn(log).value(state=36) == pytest.approx(-13)


def test_a_budget_is_kept_on_the_true_network():
    budget = {"energy": 0.15}
    best = wm.solve(LINK, subject_to=budget).start_value
    for source in LINK, wm.to_gymnasium(LINK):
        result = wm.learn(source, samples=8000, subject_to=budget, seed=0)
        assert result.samples == 8000
        assert result.metrics["energy"] + result.margins["energy"] == pytest.approx(0.15)
        # The later samples follow the budgeted policy, and random actions would spend 0.5.
        assert result.log.metrics["energy"][4000:].mean() < 0.25
        true = wm.evaluate(LINK, result)
        assert true.metrics["energy"] <= 0.15
        assert true.start_value < 1.15 * best


def test_a_budget_from_a_log_and_rollouts_of_a_randomised_policy():
    _, log = logged(2, 0.4, 8000)
    assert wm.evaluate(LINK, wm.learn(log, subject_to={"energy": 0.2})).metrics["energy"] <= 0.2
    options = {"subject_to": {"energy": 0.15}, "interval": 0.99, "rollouts": 30}
    result = wm.learn(LINK, samples=2000, seed=0, **options)
    assert result.interval[0] < cost(result.policy) < result.interval[1]


def test_a_budget_that_cannot_be_kept_or_named_is_refused():
    with pytest.raises(wm.ModelError, match="Unknown metric 'enrgy'"):
        wm.learn(LINK, subject_to={"enrgy": 1})
    _, log = logged(2, 1, 1000)
    with pytest.raises(wm.DataError, match="surely keeps the budget"):
        wm.learn(log, subject_to={"energy": (0.3, 0.3001)}, seed=0)
    with pytest.raises(wm.ModelError, match="Unknown metric"):
        wm.learn(replace(log, metrics={}), subject_to={"energy": 1})


def test_where_the_log_is_silent_no_action_is_taken_that_mostly_does_nothing():
    taxi, rng, rows = gymnasium.make("Taxi-v4").unwrapped, np.random.default_rng(0), []
    state = taxi.reset(seed=0)[0]
    for action in rng.integers(6, size=10_000).tolist():
        reached, reward, ended, *_ = taxi.step(action)
        rows.append((state, action, -reward, reached, ended))
        state = taxi.reset()[0] if ended else reached
    *columns, ends = np.transpose(rows)
    result = wm.learn(wm.Log(*columns, terminated=ends, sizes=[500], discount=0.99))
    unseen = np.setdiff1d(range(500), columns[0])
    assert len(unseen) > 100
    assert np.asarray(result.policy)[unseen].max() < 4  # it drives: no pick-up or drop-off
