"""Declaring models, and the messages for mistakes."""

import pickle

import numpy as np
import pytest

import wavemdp as wm


def queue(size=3):
    m = wm.Model(discount=0.9)
    m.state("queue", range(size + 1))
    m.action("send", [False, True])
    m.event("arrived", wm.bernoulli(0.4))
    m.cost("load", lambda queue, send: queue + 1.5 * send)
    return m


def served(size=3):
    m = queue(size)
    m.next("queue", lambda queue, send, arrived: min(max(queue - send, 0) + arrived, size))
    return m


def values(model):
    return np.asarray(wm.solve(model).values)


def test_rules_are_tabulated_when_declared():
    m, calls = wm.Model(discount=0.5), []
    m.chain("x", [[1.0]])
    for i in range(3):
        m.cost(f"c{i}", lambda x, scale=10: calls.append(x) or i * scale)  # noqa: B023
    calls.clear()
    assert values(pickle.loads(pickle.dumps(m))) == pytest.approx([60])
    wm.simulate(m, steps=10)
    assert not calls


def test_rules_receive_python_values_and_results_return_them():
    m = wm.Model(discount=0.5)
    m.state("link", ["down", "up"])
    m.action("power", np.array([0.5, 2.0]))
    m.next("link", lambda *, power: "up" if type(power) is float and power > 1 else "down")
    m.cost(
        "outage",
        lambda next_link, power: (
            {0: 0.5, 20 * (next_link == "down"): 0.5} if next_link == "down" else power
        ),
    )
    result = wm.solve(m)
    assert result.policy(link="down") == 2.0
    assert result.value(link="up") == pytest.approx(4)


def test_independent_copies_add_up():
    m, one = wm.Model(discount=0.9), values(served())
    m.add(served(), copies=2)
    result = wm.solve(m)
    np.testing.assert_allclose(result.values, np.add.outer(one, one).ravel(), atol=2e-6)
    assert result.policy(queue_0=0, queue_1=3) == {"send_0": False, "send_1": True}
    assert result.metrics["load"] == pytest.approx(result.metrics["load_0"] * 2)


def test_unlike_and_nested_parts():
    pair, m = wm.Model(), wm.Model(discount=0.9)
    pair.add([served(1), served(2)])
    m.add(pair, copies=2)
    m.metric("waiting", lambda queue, queue_1: len(queue) + len(queue_1) / 10)
    assert m.network.states.names == ("queue_0_0", "queue_1_0", "queue_0_1", "queue_1_1")
    assert values(m)[0] == pytest.approx(
        2 * (values(served(1))[0] + values(served(2))[0]), abs=1e-5
    )
    assert wm.solve(m).metrics["waiting"] == pytest.approx(4.2)


def test_an_input_binds_to_its_own_copy_first():
    part, m = wm.Model(), wm.Model(discount=0)
    part.input("price", [1, 2, 5])
    part.chain("x", [[1.0]])
    part.cost("paid", lambda price: price)
    m.event("price_1", 5)
    m.add(part, copies=3)
    m.event("price", {1: 0.5, 2: 0.5})
    m.metric("squared", lambda paid: paid**2)
    metrics = wm.solve(m).metrics
    assert [metrics[f"paid_{i}"] for i in range(3)] == pytest.approx([1.5, 5, 1.5])
    assert metrics["squared"] == pytest.approx((7**2 + 9**2) / 2)


def test_allow_may_read_an_event_that_the_actions_settle():
    m = wm.Model(discount=0.9)
    m.add(served(), copies=3)
    m.event("senders", lambda send: sum(send))
    m.allow(lambda senders: senders <= 1)
    assert set(np.asarray(wm.solve(m).policy).tolist()) == {0, 1, 2, 4}
    assert set(wm.simulate(m, steps=500, seed=0).actions.tolist()) == {0, 1, 2, 4}


def test_start_and_stop():
    m = wm.Model(discount=0.5)
    m.state("left", [1, 2, 3])
    m.next("left", lambda left: max(left - 1, 1))
    m.cost("slots", 1)
    m.stop(lambda left: left == 1)
    m.start(left={2: 0.25, 3: 0.75})
    result, log = wm.solve(m), wm.simulate(m, steps=4000, seed=0)
    np.testing.assert_allclose(result.values, [1, 1.5, 1.75], atol=1e-6)
    assert result.start_value == pytest.approx(0.25 * 1.5 + 0.75 * 1.75)
    assert (log.states[1:, 0][log.terminated[:-1]] == 2).mean() == pytest.approx(0.75, abs=0.05)


def test_a_result_keeps_the_model_as_it_was():
    m = served()
    result, before = wm.solve(m), values(m)
    m.cost("extra", 1)
    np.testing.assert_array_equal(result.values, before)
    np.testing.assert_allclose(values(m), before + 10, atol=2e-6)


def test_picking_one_of_many_channels_needs_chained_events():
    m = wm.Model(discount=0.9)
    m.add(wm.models.random_walk(6, name="gain"), copies=8)
    m.action("pick", range(8))
    with pytest.raises(wm.ModelError, match=r"13,436,928 combinations.*Chain events"):
        m.event("picked", lambda gain, pick: gain[pick])
    m.event("upto_0", lambda gain_0: gain_0)
    for i in range(1, 8):
        reads = [f"upto_{i - 1}", f"gain_{i}", "pick"]
        m.event(f"upto_{i}", lambda old, new, pick, i=i: new if pick == i else old, inputs=reads)
    m.cost("gain", lambda upto_7: upto_7)
    log = wm.simulate(m, steps=500, seed=0)
    assert (log.costs == log.states[np.arange(500), log.actions]).all()


def test_a_model_too_large_to_solve_is_refused_and_still_simulates():
    m = wm.models.arq(terminals=12)
    with pytest.raises(wm.ModelError, match=r"2\.3e19 states.*needs about"):
        wm.solve(m)
    assert wm.simulate(m, steps=100, seed=0).states.shape == (100, 36)


def test_ready_made_parts():
    def matrix(part):
        return wm.to_matrices(part).P[0].toarray()

    assert matrix(wm.models.forward_counter(5))[3].tolist() == [0.25, 0.25, 0, 0.25, 0.25]
    assert matrix(wm.models.backward_counter(4))[[0, 2]].tolist() == [[0.25] * 4, [0, 0.5, 0.5, 0]]
    assert matrix(wm.models.random_walk(4))[0].tolist() == [0.5, 0.5, 0, 0]
    np.testing.assert_allclose(
        matrix(wm.models.gilbert_elliott(0.1, 0.3)), [[0.9, 0.1], [0.3, 0.7]]
    )
    fading = matrix(wm.models.rayleigh(2, 0.01))
    assert fading[0, 1] == pytest.approx(0.01 * np.sqrt(2 * np.pi * np.log(2)))
    m = wm.Model()
    m.add(wm.models.buffer(5, 0.3))
    m.event("served", wm.bernoulli(0.5))
    settled = np.linalg.matrix_power(matrix(m), 2000)[0]
    assert (settled[0], settled @ np.arange(6)) == pytest.approx((0.4035, 1.00012), abs=1e-6)


@pytest.mark.parametrize(("rate", "cap"), [(0, 3), (0.25, 5), (1e-3, 9), (900, 1000), (5, 0)])
def test_poisson(rate, cap):
    from scipy.stats import poisson

    found = wm.poisson(rate, cap)
    expected = [*poisson.pmf(range(cap), rate), poisson.sf(cap - 1, rate)]
    assert [found.get(count, 0) for count in range(cap + 1)] == pytest.approx(
        expected, rel=1e-7, abs=1e-300
    )


def test_bernoulli_forgives_rounding():
    assert wm.bernoulli(1.0000000000000002) == wm.bernoulli(np.True_) == {0: 0, 1: 1}


def needs(name):
    part = wm.Model()
    part.input(name, [0, 1])
    part.event(f"after_{name}", lambda x: x, inputs=[name])
    return part


MISTAKES = {
    "Unknown name 'qeue'. Did you mean 'queue'": lambda m: m.cost("c", lambda qeue: 0),
    "Unknown state 'Queue'. Did you mean 'queue'": lambda m: m.next("Queue", 0),
    "'send' is declared twice": lambda m: m.event("send", 0),
    "'next_queue' is declared twice": lambda m: m.state("next_queue", [0]),
    "'load' is declared twice": lambda m: m.metric("load", 0),
    "'queue' is declared twice": lambda m: m.add(served()),
    "two next rules": lambda m: m.next("queue", 0),
    "'x' has no next rule": lambda m: m.state("x", [0]),
    "all different": lambda m: m.state("x", [1, 1]),
    "must be a range or a list": lambda m: m.state("x", 5),
    "limit is 100,000,000": lambda m: m.state("x", range(10**30)),
    "sums to 0.9, not 1: row 1": lambda m: m.chain("x", [[1, 0], [0.5, 0.4]]),
    "sum to 0.9, not 1, at queue=2": lambda m: m.event(
        "e", lambda queue: {0: 1 - 0.1 * (queue == 2)}
    ),
    "Cost 'c' raises ZeroDivisionError.* at queue=0": lambda m: m.cost(
        "c", lambda queue: 1 / queue
    ),
    "Cost 'c' returns nan": lambda m: m.cost("c", lambda send: np.nan if send else 0),
    "Event 'e' returns None": lambda m: m.event("e", lambda send: send or None),
    r"not 1\.5, at queue=3": lambda m: m.event("e", lambda queue: wm.bernoulli(queue / 2)),
    "no allowed action at queue=3": lambda m: m.allow(lambda queue, send: queue < 3),
    "depends on 'arrived'": lambda m: m.allow(lambda arrived: arrived),
    "depends on 'send'": lambda m: m.valid(lambda send: send),
    "invalid state: next_queue=3, queue=2": lambda m: m.valid(lambda queue: queue < 3),
    "queue takes 0, 1, 2, 3, not 7": lambda m: m.start(queue=7),
    "Input 'arived' is unbound.*'arrived'": lambda m: m.add(needs("arived")),
    "input 'queue' returns 2": lambda m: m.add(needs("queue")),
    "cycle: ": lambda m: (m.add(needs("x")), m.event("x", lambda after_x: after_x)),
    "Give inputs": lambda m: m.cost("c", lambda *everything: 0),
    "copies must be": lambda m: m.add(served(), copies=0),
    "Unknown metric 'lod'": lambda m: m.cost("c", wm.product("lod")),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_named(message):
    m = served()
    with pytest.raises(wm.ModelError, match=message):
        MISTAKES[message](m)
        m.check()


def test_a_bad_value_counts_only_where_it_can_happen():
    m = queue()
    m.next("queue", lambda queue, send, arrived: min(queue - send + arrived, 3))
    with pytest.raises(wm.ModelError, match=r"'queue' returns -1.*queue=0, send=True, arrived=0"):
        m.check()
    m.allow(lambda queue, send: queue > 0 or not send)
    assert wm.solve(m).policy(queue=0) is False
