"""Nodes that decide alone."""

import itertools
import runpy

import numpy as np
import pytest

import wavemdp as wm
from wavemdp.planning.local import exact, simulated

CLEAR = {"good": 0.95, "bad": 0.3}
AVERAGE = {"criterion": "average", "seed": 0}


def aloha(nodes, size):
    node = wm.Model()
    node.state("queue", range(size + 1))
    node.chain("channel", [[0.9, 0.1], [0.3, 0.7]], values=list(CLEAR))
    node.action("send", [0, 1], sees=["queue", "channel"])
    node.input("senders", range(nodes + 1))
    node.event("busy", lambda send, queue: int(send and queue > 0))
    node.event(
        "served",
        lambda busy, senders, channel: wm.bernoulli(CLEAR[channel] * busy * (senders == 1)),
    )
    node.event("arrived", wm.bernoulli(0.15))
    node.next("queue", lambda queue, served, arrived: min(queue - served + arrived, size))
    node.cost("backlog", lambda queue: queue)
    m = wm.Model(discount=0.95)
    m.add(node, copies=nodes)
    m.event("senders", wm.total("busy"))
    return m


def saturated(nodes, shared=True):
    node = wm.Model()
    node.chain("on", [[1]])
    node.action("send", [0, 1], sees=[])
    m = wm.Model(rewards=True)
    m.add(node, copies=nodes) if shared else m.add([node] * nodes)
    m.event("senders", wm.total("send"))
    m.cost("throughput", lambda senders: senders == 1)
    return m


@pytest.fixture
def short_search(monkeypatch):
    monkeypatch.setattr(simulated, "_DECISIONS", 200_000)
    monkeypatch.setattr(simulated, "_MOST_SLOTS", 30_000)
    monkeypatch.setattr(simulated, "_STEPS", 40)
    monkeypatch.setattr(simulated, "_TRIALS", 2)


def test_three_nodes_read_only_their_own_variables(examples, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(examples / "random_access.py"))["plan"].save("plan.wmdp")
    model, plan = aloha(3, 5), wm.load("plan.wmdp")
    assert plan.achieved < 47.2
    assert plan.bound == pytest.approx(15.573, abs=1e-3)
    node = plan.policy.node("send_1")
    assert node.states.names == ("queue_1", "channel_1")
    assert node(queue_1=3, channel_1="bad") == 0
    table = node.probabilities()

    def by_hand(queue, channel):  # the same table at each node, drawn in plain Python
        chances = [table[2 * q + (c == "bad"), 1] for q, c in zip(queue, channel, strict=True)]
        actions = list(itertools.product([0, 1], repeat=3))
        return {a: np.where(a, chances, 1 - np.array(chances)).prod() for a in actions}

    assert wm.evaluate(model, by_hand).start_value == pytest.approx(plan.achieved)
    assert wm.evaluate(model, plan).start_value == pytest.approx(plan.achieved)
    state = {"queue": [1, 0, 4], "channel": ["good", "bad", "good"]}
    expected = {action: p for action, p in by_hand(**state).items() if p}
    assert plan.policy(**state) == pytest.approx(expected)
    assert tuple(plan.policy.controller(seed=0).act(**state).values()) in expected
    runs = wm.monte_carlo(model, plan, steps=30_000, criterion="discounted", seed=0)
    assert runs.achieved == pytest.approx(plan.achieved, rel=0.04)


def test_copies_share_their_chance_and_listed_nodes_need_not():
    shared = wm.plan(saturated(2), **AVERAGE)
    assert shared.policy.node("send_0")() == pytest.approx({0: 0.5, 1: 0.5}, abs=1e-4)
    assert (shared.achieved, shared.bound) == pytest.approx((0.5, 1))
    assert shared.policy.thresholds() == ["send_0 with probability 0.5"]
    apart = wm.plan(saturated(2, shared=False), **AVERAGE)
    assert apart.achieved == pytest.approx(1)
    assert sorted(apart.policy(on=[0, 0]).values()) == [0, 1]


def test_fifty_saturated_nodes_send_once_in_fifty(short_search):
    plan = wm.plan(saturated(50), **AVERAGE)
    assert plan.policy.node("send_49")()[1] == pytest.approx(1 / 50, rel=0.1)
    assert plan.achieved == pytest.approx(0.98**49, rel=0.02)
    assert plan.bound >= 1 - 1e-9


@pytest.mark.parametrize("options", [AVERAGE, {"seed": 0}])
def test_simulated_returns_lead_where_exact_ones_do(options, short_search, monkeypatch):
    best = wm.plan(aloha(2, 2), **options).achieved
    monkeypatch.setattr(exact, "MOST_PAIRS", 0)
    assert best - 1e-6 <= wm.plan(aloha(2, 2), **options).achieved <= 1.02 * best


def test_short_idle_slots_call_for_fewer_attempts():
    model = saturated(4)
    model.duration(lambda senders: 10 if senders else 1)
    p = np.linspace(0, 1, 100_001)
    throughput = 4 * p * (1 - p) ** 3 / (10 - 9 * (1 - p) ** 4)
    plan = wm.plan(model, **AVERAGE)
    assert plan.achieved == pytest.approx(throughput.max(), rel=1e-6)
    assert plan.policy.node("send_0")()[1] == pytest.approx(p[throughput.argmax()], abs=1e-3)


def test_allow_rules_hold_and_hidden_states_stay_unseen():
    m = wm.Model(discount=0.9, rewards=True)
    m.chain("light", [[0.5, 0.5]] * 2)
    m.chain("fade", [[0.5, 0.5]] * 2)
    m.start(fade={0: 0.5, 1: 0.5})
    m.hide("fade")
    m.action("power", [0, 1, 2], sees=["light"])
    m.allow(lambda light, power: power <= 1 + light)
    m.cost("rate", lambda power, fade: power * (3 * fade - 1))
    plan = wm.plan(m, **AVERAGE)
    assert [plan.policy(light=light) for light in (0, 1)] == [1, 2]
    assert (plan.achieved, plan.bound) == pytest.approx((0.75, 1.5))
    assert wm.simulate(m, plan, steps=100, seed=0).actions.min() == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.limit("send", at_most=1), "ties 'send_0' to 'send_1'"),
        (lambda m: m.allow(lambda send_0, queue_1: send_0 <= queue_1), "'send_0' does not see"),
    ],
)
def test_what_nodes_cannot_keep_alone_is_refused(change, message):
    model = aloha(2, 2)
    change(model)
    with pytest.raises(wm.ModelError, match=message):
        wm.plan(model)


def test_a_search_that_is_cut_short_says_so():
    node = wm.Model()
    node.chain("light", [[0.5, 0.5]] * 2)
    node.action("send", [0, 1], sees=["light"])
    node.cost("wrong", lambda send, light: send != light)
    m = wm.Model(0.5)
    m.add(node, copies=30)
    assert any("cut short after 20 " in note for note in wm.plan(m, seconds=0, seed=0).notes)
