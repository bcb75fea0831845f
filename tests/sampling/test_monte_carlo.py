"""`monte_carlo` against exact values and a plain NumPy simulator."""

import itertools
import json

import numba
import numpy as np
import pytest
import users

import wavemdp as wm
from wavemdp.cli.main import main

USERS, STEPS, RUNS = 1000, 500, 20
A, B = users.traits(np.arange(USERS))


def queue(arrival=0.4, levels=30, stop=0.0, rewards=False):
    m = wm.Model(rewards=rewards)
    m.state("queue", range(levels))
    m.event("change", {1: arrival, -1: 0.5, 0: 0.5 - arrival})
    m.next("queue", lambda queue, change: min(max(queue + change, 0), levels - 1))
    m.cost("backlog", lambda queue: queue)
    if stop:
        m.stop(wm.bernoulli(stop))
    return m


def highest(scores):
    send = np.zeros(USERS, bool)
    send[np.argsort(-scores, kind="stable")[: USERS // 10]] = True
    return send


def plain_age(choose, rng):
    age = np.ones(USERS)
    for slot in range(STEPS):
        yield (1 + 2 * B) @ age
        delivered = choose(age, slot) & (rng.random(USERS) < 0.3 + 0.6 * A)
        age = np.where(delivered, 1, np.minimum(age + 1, 60))


def plain_downlink(rng):
    backlog, channel = np.zeros((2, USERS), int)
    for _ in range(STEPS):
        success = np.take(users.SUCCESS, channel)
        served = highest(backlog * success) & (rng.random(USERS) < success)
        after = np.maximum(backlog - served, 0) + (rng.random(USERS) < 0.04 + 0.06 * A)
        yield (1 + B) @ backlog + 20 * (after > 15).sum()
        backlog = np.minimum(after, 15)
        channel = (rng.random((USERS, 1)) > np.cumsum(users.FADING, axis=1)[channel, :2]).sum(1)


def in_turn(slot):
    return np.arange(USERS) // 100 == slot % 10


@pytest.mark.parametrize("name", ["MaxWeight", "oldest first", "round robin"])
def test_a_thousand_users_agree_with_a_plain_simulator(name):
    rng, clock = np.random.default_rng(0), itertools.count()
    user, policy, plain = {
        "MaxWeight": (
            users.downlink_user,
            wm.priority(lambda queue, channel: queue * users.SUCCESS[channel]),
            lambda: plain_downlink(rng),
        ),
        "oldest first": (
            users.age_user,
            wm.priority(lambda age: age),
            lambda: plain_age(lambda age, _: highest(age), rng),
        ),
        "round robin": (
            users.age_user,
            lambda: in_turn(next(clock)),
            lambda: plain_age(lambda _, slot: in_turn(slot), rng),
        ),
    }[name]
    result = wm.monte_carlo(users.network(user, USERS), policy, steps=STEPS, runs=RUNS, seed=0)
    expected = np.mean([list(plain())[STEPS // 5 :] for _ in range(RUNS)])
    low, high = result.interval  # its width is about three standard errors of the difference
    assert abs(result.achieved - expected) < high - low < 0.1 * expected
    assert len(repr(result).splitlines()) < 8
    total = result.shown[0]
    own = [result.metrics[f"{total}_{i}"] for i in range(USERS)]
    assert sum(own) == pytest.approx(result.metrics[total])


def test_totals_and_products_on_many_parts_match_closed_forms():
    node = wm.Model()
    node.chain("on", [[0.98, 0.02], [0.98, 0.02]])
    node.input("senders", range(51))
    node.metric("off", lambda on: 1 - on)
    node.metric("alone", lambda on, senders: on and senders == 1)
    m = wm.Model()
    m.add(node, copies=50)
    m.event("senders", wm.total("on"))
    m.cost("silence", wm.product("off"))
    result = wm.monte_carlo(m, None, steps=5000, seed=0)
    assert result.achieved == pytest.approx(0.98**50, abs=0.006)
    assert result.metrics["alone"] == pytest.approx(0.98**49, abs=0.006)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (queue(), {"criterion": "average"}),
        (queue(rewards=True), {"discount": 0.95}),
        (queue(stop=0.05), {"discount": 0.99}),
        (queue(stop=0.05), {"discount": 1}),
    ],
)
def test_intervals_cover_the_exact_values(model, options):
    exact = wm.evaluate(model, **options)
    truth = exact.start_value if exact.gain is None else exact.gain
    results = [wm.monte_carlo(model, None, steps=3000, seed=n, **options) for n in range(200)]
    assert 0.9 <= np.mean([r.interval[0] <= truth <= r.interval[1] for r in results]) < 0.99
    mean = np.mean([r.metrics["backlog"] for r in results])
    assert mean == pytest.approx(exact.metrics["backlog"], rel=0.01)
    assert sum(bool(r.notes) for r in results) <= 4


def test_a_long_run_says_that_it_restarts_episodes():
    model = queue(stop=0.05)
    result = wm.monte_carlo(model, None, steps=3000, seed=0)
    shares = wm.evaluate(model, discount=1).distribution("backlog")
    assert result.metrics["backlog"] == pytest.approx(shares @ shares.index, rel=0.1)
    assert "start afresh" in result.notes[-1]


def test_a_class_and_an_index_are_no_policies():
    class Idle:
        def act(self):
            return 0

    arm = wm.models.multi_access(1, 3, 2)
    for given, remedy in (Idle, r"Idle\(\)"), (wm.whittle(arm), r"priority\(index\)"):
        with pytest.raises(wm.ModelError, match=remedy):
            wm.monte_carlo(arm, given, steps=10)


@pytest.mark.parametrize("discount", [1, 0.8])
def test_a_policy_with_a_horizon(discount):
    model = wm.models.multi_access(transmitters=1)
    exact = wm.solve(model, horizon=7, discount=discount)
    result = wm.monte_carlo(model, exact, steps=20_000, discount=discount, seed=0)
    assert result.achieved == pytest.approx(exact.start_value, rel=0.02)
    assert result.metrics["backlog"] == pytest.approx(exact.metrics["backlog"], rel=0.02)


def test_runs_that_have_not_settled_say_so():
    assert "not settled" in wm.monte_carlo(queue(0.49, 300), None, steps=1000, seed=0).notes[0]
    assert "cut off" in wm.monte_carlo(queue(), None, steps=100, discount=1, seed=0).notes[0]


def test_the_number_of_threads_changes_nothing(monkeypatch):
    model, results = users.network(users.age_user, 50), []
    for threads in 1, 3:
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", threads)
        results.append(wm.monte_carlo(model, wm.priority(lambda age: age), steps=2000, seed=0))
    assert results[0] == results[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"runs": 1}, "at least 2"),
        ({"steps": 5}, "at least 10"),
        ({"criterion": "mean"}, "Unknown"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(wm.ModelError, match=message):
        wm.monte_carlo(queue(), None, **{"steps": 100} | options)


def test_the_command(tmp_path, capsys):
    (tmp_path / "p.py").write_text(
        "import wavemdp as wm\nbusy = wm.priority(lambda buffer: buffer)"
    )
    out = tmp_path / "result.wmdp"
    words = ["simulate", "multi-access", "--policy", f"{tmp_path}/p.py:busy", "--json"]
    with pytest.raises(SystemExit, match="0"):
        main([*words, "--steps", "1e3", "--out", str(out)])
    facts = json.loads(capsys.readouterr().out)
    assert facts["metrics"]["throughput"] == pytest.approx(1.8, abs=0.02)
    assert "throughput_0" not in facts["metrics"]
    assert wm.load(out).achieved == facts["achieved"]


def test_a_long_run_of_a_discounted_result_says_that_it_is_one():
    model = queue(arrival=0.1)
    result = wm.evaluate(model, discount=0.9)
    printed = str(wm.monte_carlo(model, result, steps=1000, seed=0))
    assert "in the long run" in printed
    assert "pass discount=0.9" in printed
    assert not wm.monte_carlo(model, result, steps=1000, discount=0.9, seed=0).notes


def test_each_unlike_users_costs_are_summed_in_its_own_units():
    def user(weight):
        m = wm.Model()
        m.state("turn", range(4))
        m.next("turn", lambda turn: (turn + 1) % 4)
        m.cost("linear", lambda turn: -weight * turn)
        m.cost("curved", lambda turn: weight * turn**0.5)
        m.metric("nothing", lambda: 0)
        return m

    weights, model = np.linspace(0.1, 7, 20), wm.Model()
    model.add([user(weight) for weight in weights.tolist()])
    found = wm.monte_carlo(model, None, steps=40, runs=2, seed=0).metrics
    assert [found[f"linear_{i}"] for i in range(20)] == pytest.approx(-1.5 * weights)
    assert found["curved"] == pytest.approx(weights.sum() * np.sqrt(range(4)).mean())
    assert found["nothing"] == 0
