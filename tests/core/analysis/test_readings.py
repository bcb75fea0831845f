"""Distributions, transients, tables and delays, against matrix powers and closed forms."""

import collections
import itertools

import numpy as np
import pytest

import wavemdp as wm

AVERAGE = {"criterion": "average"}
CHANNEL, SUCCESS = np.array([[0.8, 0.2], [0.3, 0.7]]), (0.3, 0.9)


def link(size=5):
    """A queue on a fading channel, with batches of arrivals and a price drawn anew in each slot."""
    m = wm.Model(discount=0.9)
    m.state("queue", range(size))
    m.chain("channel", CHANNEL)
    m.chain("price", [[0.25, 0.75]] * 2, values=(1, 3))
    m.action("send", [0, 1])
    m.event("served", lambda send, channel: wm.bernoulli(send * SUCCESS[channel]))
    m.event("arrived", {0: 0.8, 1: 0.1, 2: 0.1})
    m.next("queue", lambda queue, served, arrived: min(max(queue - served, 0) + arrived, size - 1))
    m.cost("backlog", lambda queue: queue)
    m.metric("paid", lambda send, price, served: 0.1 * send * price * (1 + served))
    return m


def chance_to_send(queue, channel):
    return 0.9 if channel or queue > 2 else 0.4


def policy(queue, channel):
    return {1: chance_to_send(queue, channel), 0: 1 - chance_to_send(queue, channel)}


def by_hand():
    """The chain of `policy` in `link()`, and the distribution of `paid` in each state."""
    chain, paid = np.zeros((5, 2, 2, 5, 2, 2)), collections.defaultdict(lambda: np.zeros((5, 2, 2)))
    for q, c, p, send, served, arrived in itertools.product(*map(range, (5, 2, 2, 2, 2, 3))):
        sends, succeeds = chance_to_send(q, c), send * SUCCESS[c]
        chance = (sends if send else 1 - sends) * (succeeds if served else 1 - succeeds)
        chance *= (0.8, 0.1, 0.1)[arrived]
        after = min(max(q - served, 0) + arrived, 4)
        chain[q, c, p, after] += chance * np.outer(CHANNEL[c], [0.25, 0.75])
        paid[round(0.1 * send * (1, 3)[p] * (1 + served), 9)][q, c, p] += chance
    return chain.reshape(20, 20), {value: paid[value].ravel() for value in sorted(paid)}


def test_distributions_and_transients_are_matrix_powers():
    result, (chain, paid) = wm.evaluate(link(), policy), by_hand()
    shares = np.linalg.matrix_power(chain, 4096)[0]
    queue = shares.reshape(5, 4).sum(axis=1)
    np.testing.assert_allclose(result.distribution("queue"), queue, atol=1e-10)
    assert result.distribution("price").to_dict() == pytest.approx({1: 0.25, 3: 0.75})
    assert result.distribution("paid").to_dict() == pytest.approx(
        {value: shares @ chances for value, chances in paid.items()}
    )
    assert result.at_last == pytest.approx({"queue": queue[-1], "channel": 0.4, "price": 0.75})
    powers = np.array([np.linalg.matrix_power(chain, slot)[0] for slot in range(12)])
    means = [np.arange(5).repeat(4), sum(value * chances for value, chances in paid.items())]
    found = result.transient(12)[["backlog", "paid"]]
    np.testing.assert_allclose(found, powers @ np.transpose(means), atol=1e-12)


def test_a_horizon_has_a_transient_and_a_table_for_each_slot():
    model = link()
    model.cost("energy", lambda send: 0.5 * send)
    result = wm.solve(model, horizon=6)
    slots = result.transient(6)
    assert (slots.backlog + slots.energy).sum() == pytest.approx(result.start_value)
    assert result.to_frame(0).send.any()
    assert not result.to_frame(5).send.any()
    with pytest.raises(wm.ModelError, match="for 6 slots"):
        result.transient(7)


def test_a_copied_state_is_pooled_and_a_copied_metric_is_summed():
    part = wm.Model()
    part.chain("up", CHANNEL)
    part.metric("rate", lambda up: {0.1 * up: 0.5, 0.2 * up: 0.5} if up else 0)
    m = wm.Model()
    m.add(part, copies=6)
    result, expected = wm.evaluate(m, **AVERAGE), [1]
    for _ in range(6):
        expected = np.convolve(expected, [0.6, 0.2, 0.2])
    assert result.distribution("up").tolist() == pytest.approx([0.6, 0.4])
    assert result.distribution("rate").tolist() == pytest.approx(expected)
    with pytest.raises(wm.ModelError, match="Did you mean 'rate'"):
        result.distribution("rat")


def test_with_durations_states_count_by_time_and_events_by_slot():
    m = wm.Model()
    m.chain("channel", CHANNEL)
    m.event("retries", lambda channel: {0: 0.5, 2: 0.5} if channel else 0)
    m.duration(lambda retries: 1 + retries)
    result = wm.evaluate(m, **AVERAGE)
    assert result.distribution("channel").tolist() == pytest.approx([0.6 / 1.4, 0.8 / 1.4])
    assert result.distribution("channel", per="slot").tolist() == pytest.approx([0.6, 0.4])
    assert result.distribution("duration").to_dict() == pytest.approx({1: 0.8, 3: 0.2})
    assert result.distribution("retries", per="time")[2] == pytest.approx(0.6 / 1.4)


def test_the_table_has_a_row_for_each_action_taken():
    result = wm.solve(link())
    table = result.to_frame()
    assert list(table) == ["queue", "channel", "price", "send", "value"]
    for row in table.itertuples():
        state = {"queue": row.queue, "channel": row.channel, "price": row.price}
        assert (row.send, row.value) == pytest.approx(
            (result.policy(**state), result.value(**state))
        )
    mixed = wm.evaluate(link(), policy).to_frame().query("send == 1")
    assert mixed.probability.tolist() == list(map(chance_to_send, mixed.queue, mixed.channel))


@pytest.mark.parametrize("straight_through", [False, True])
def test_the_delay_of_geo_geo_1_is_geometric(straight_through):
    m = wm.Model()
    m.state("queue", range(80))
    m.event("arrived", wm.bernoulli(0.3))
    m.event("served", wm.bernoulli(0.5))
    if straight_through:
        m.next("queue", lambda queue, served, arrived: min(max(queue + arrived - served, 0), 79))
    else:
        m.next("queue", lambda queue, served, arrived: min(max(queue - served, 0) + arrived, 79))
    delay = wm.evaluate(m, **AVERAGE).delay("queue", arrivals="arrived", departures="served")
    stays, first = 0.5 / 0.7, 0 if straight_through else 1
    expected = (1 - stays) * stays ** np.arange(50)
    np.testing.assert_allclose(delay.distribution[first : first + 50], expected, atol=1e-12)
    assert delay.mean == pytest.approx(first + stays / (1 - stays), abs=1e-9)
    assert delay.late(10) == pytest.approx(stays ** (11 - first), abs=1e-12)
    assert (delay.percentile(0), delay.percentile(99)) == (first, first + 13)


def test_the_delay_under_a_policy_keeps_littles_law_and_matches_tagged_packets():
    model = link()
    model.metric("left", lambda queue, served: min(queue, served))
    result = wm.evaluate(model, policy, **AVERAGE)
    delay = result.delay("queue", arrivals="arrived", departures=lambda served: served)
    assert delay.rate == pytest.approx(result.metrics["left"]) == 0.3 * (1 - delay.lost)
    assert delay.mean == pytest.approx(result.metrics["backlog"] / delay.rate, abs=1e-9)
    log = wm.simulate(model, result, steps=300_000, seed=0)
    left = log.metrics["left"].astype(int)
    joined = np.diff(log.metrics["backlog"]).astype(int) + left[:-1]
    ends = np.flatnonzero(left)
    waits = ends - np.arange(len(joined)).repeat(joined)[: len(ends)]
    assert delay.late(8) == pytest.approx((waits > 8).mean(), abs=0.01)
    with pytest.raises(wm.ModelError, match="must count all that joins and leaves"):
        result.delay("queue", arrivals="arrived", departures=lambda: 0)


def test_the_delay_on_a_fading_channel_is_that_of_a_tagged_packet_followed_by_hand():
    """`waiting[q, c, k]` is the rate of packets with k ahead of them, in queue q and channel c."""
    shares = np.linalg.matrix_power(by_hand()[0], 4096)[0].reshape(5, 2, 2).sum(axis=2)
    waiting, moves = np.zeros((5, 2, 5)), np.zeros((5, 2, 5, 5, 2, 5))
    for q, c, served, arrived in itertools.product(*map(range, (5, 2, 2, 3))):
        success, kept = chance_to_send(q, c) * SUCCESS[c], max(q - served, 0)
        chances = (success if served else 1 - success) * (0.8, 0.1, 0.1)[arrived] * CHANNEL[c]
        after = min(kept + arrived, 4)
        waiting[after, :, kept:after] += shares[q, c] * chances[:, None]
        for k in range(served, q):
            moves[q, c, k, after, :, k - served] += chances
    result = wm.evaluate(link(), policy, **AVERAGE)
    delay = result.delay("queue", arrivals="arrived", departures="served")
    for deadline in range(60):
        assert delay.late(deadline) == pytest.approx(waiting.sum() / delay.rate, abs=1e-11)
        waiting = np.tensordot(waiting, moves, 3)


def aged(users, cap):
    user = wm.Model()
    user.state("age", range(1, cap + 1))
    user.chain("channel", np.full((4, 4), 0.25))
    user.event("delivered", wm.bernoulli(1 / 70))
    user.next("age", lambda age, delivered: 1 if delivered else min(age + 1, cap))
    user.cost("staleness", lambda age: age)
    m = wm.Model()
    m.add(user, copies=users)
    return m


def test_a_cap_that_matters_is_pointed_out():
    share = (69 / 70) ** 29
    exact = wm.evaluate(aged(1, 30), **AVERAGE)
    assert exact.at_last["age_0"] == pytest.approx(share)
    assert "age_0 is at its last value, 30, 66% of the time" in repr(exact)
    assert "channel" not in repr(exact)
    assert not wm.evaluate(aged(1, 400), **AVERAGE).remarks
    model = aged(50, 30)
    runs = wm.monte_carlo(model, None, steps=6000, seed=0)
    assert np.mean(list(runs.at_last.values())) == pytest.approx(share, abs=0.01)
    assert "age (50 copies) is at its last value, 30, 66% of the time" in repr(runs)
    model = aged(1, 30)
    model.duration(lambda age_0: 3 if age_0 == 30 else 1)
    timed = wm.monte_carlo(model, None, steps=200_000, seed=0).at_last
    assert timed == pytest.approx({"age_0": 3 * share / (1 + 2 * share)}, abs=0.01)


def test_a_delay_among_copies_is_that_of_one_copy():
    user = wm.Model()
    user.chain("link", [[0.5, 0.5]] * 2, ["up", "down"])
    user.event("served", lambda link: link == "up")
    user.add(wm.models.buffer(1, 0.3))
    m = wm.Model()
    m.add(user, copies=2)
    result = wm.evaluate(m, criterion="average")
    counts = {"arrivals": "queue_arrivals_1", "departures": "served_1"}
    assert result.delay("queue_1", **counts).mean == pytest.approx(2)
    for queue, message in ("queue", "name a copy, as 'queue_0'"), ("link_1", "takes 'down', 'up'"):
        with pytest.raises(wm.ModelError, match=message):
            result.delay(queue, **counts)


def test_the_delay_in_a_long_buffer_that_is_rarely_full():
    m = wm.Model()
    m.state("queue", range(20_000))
    m.event("new", wm.bernoulli(0.4))
    m.event("served", wm.bernoulli(0.5))
    m.next("queue", lambda queue, served, new: min(max(queue - served, 0) + new, 19_999))
    m.cost("backlog", lambda queue: queue)
    delay = wm.evaluate(m, **AVERAGE).delay("queue", arrivals="new", departures="served")
    assert delay.late(30) == pytest.approx((0.5 / 0.6) ** 30, abs=1e-11)


def test_a_delay_of_too_many_slots_is_refused_from_its_mean():
    m = wm.Model()
    m.state("queue", range(2))
    m.event("new", wm.bernoulli(0.5))
    m.event("served", wm.bernoulli(1e-7))
    m.next("queue", lambda queue, served, new: min(max(queue - served, 0) + new, 1))
    with pytest.raises(wm.ConvergenceError, match="10,000,000 slots on average"):
        wm.evaluate(m, **AVERAGE).delay("queue", arrivals="new", departures="served")
