"""Limits and totals in the backup, against brute force over every joint action."""

import itertools
import tracemalloc

import numpy as np
import pytest
from random_models import value_iteration
from scipy import stats

import wavemdp as wm


def chance_full(full, send, senders):
    return 0.9 - 0.7 * send / max(senders, 1) if full else 0.2


def users(count, interfering=True):
    user = wm.Model()
    user.state("full", [0, 1])
    user.action("send", [0, 1])
    user.input("senders", range(count + 1))
    user.next(
        "full",
        lambda full, send, senders: wm.bernoulli(
            chance_full(full, send, senders if interfering else 1)
        ),
    )
    user.cost("waiting", lambda full: full)
    user.metric("power", lambda full, send: send * (1 + full))
    m = wm.Model(discount=0.8)
    m.add(user, copies=count)
    m.event("senders", wm.total("send"))
    m.cost("interference", lambda senders: 0.05 * senders**2)
    return m


def power(full, send):
    return np.dot(send, np.add(full, 1))


@pytest.mark.parametrize(
    ("limits", "allowed"),
    [
        ([("send", {"at_most": 2})], lambda full, send: sum(send) <= 2),
        ([("send", {"at_least": 3})], lambda full, send: sum(send) >= 3),
        ([("power", {"at_most": 3})], lambda full, send: power(full, send) <= 3),
        (
            [(["send_1", "send_2"], {"at_most": 1}), ("power", {"at_least": 2, "at_most": 4})],
            lambda full, send: send[1] + send[2] <= 1 and 2 <= power(full, send) <= 4,
        ),
    ],
)
def test_limits_agree_with_brute_force(limits, allowed):
    m, grid = users(4), list(itertools.product([0, 1], repeat=4))
    for names, bounds in limits:
        m.limit(names, **bounds)
    P, costs = np.zeros((16, 16, 16)), np.full((16, 16), np.inf)
    for (s, full), (a, send) in itertools.product(enumerate(grid), repeat=2):
        chances = [chance_full(*user, sum(send)) for user in zip(full, send, strict=True)]
        P[a, s] = np.where(grid, chances, np.subtract(1, chances)).prod(axis=1)
        if allowed(full, send):
            costs[s, a] = sum(full) + 0.05 * sum(send) ** 2
    q = value_iteration(P, costs, 0.8)
    result = wm.solve(m)
    listed = m.network.actions.multi_indices() @ [8, 4, 2, 1]
    np.testing.assert_allclose(result.values, q.min(axis=1), atol=1e-6)
    np.testing.assert_allclose(result.q, q[:, listed], atol=1e-6)
    np.testing.assert_allclose(result.q.at(np.array(grid)), q[:, listed], atol=1e-6)


def test_seventeen_users_are_solved_over_their_154_joint_actions():
    """Like users are exchangeable, so the number of full ones is a state of 18 values."""
    P, costs = np.zeros((3, 18, 18)), np.full((18, 3), np.inf)
    for full, served in itertools.product(range(18), range(3)):
        if served <= full:
            groups = (served, 0.2), (full - served, 0.9), (17 - full, 0.2)
            a, b, c = (stats.binom.pmf(np.arange(n + 1), n, p) for n, p in groups)
            P[served, full] = np.convolve(np.convolve(a, b), c)
            costs[full, served] = full + 0.05 * served**2
    truth = value_iteration(P, costs, 0.8).min(axis=1)

    m = users(17, interfering=False)
    m.limit("send", at_most=2)
    wm.solve(users(3))  # compiling is not to be traced
    tracemalloc.start()
    values = np.asarray(wm.solve(m).values)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert m.network.actions.size == 154
    np.testing.assert_allclose(values, truth[np.bitwise_count(np.arange(2**17))], atol=1e-6)
    assert peak < 700e6


@pytest.mark.parametrize("entries", [1, 1 << 18])
def test_totals_of_states_and_of_random_events_agree_with_brute_force(entries, monkeypatch):
    """Slotted ALOHA, in which a full user tries with a chance that falls with the backlog."""
    monkeypatch.setattr("wavemdp.core.factors.blocks._MOST_ENTRIES", entries)
    monkeypatch.setattr("wavemdp.core.factors.blocks._ENTRIES_PER_ROW", 0)
    monkeypatch.setattr("wavemdp.core.language.totals._FIRST_LINK_ENTRIES", entries)
    user = wm.Model()
    user.state("full", [0, 1])
    user.input("backlog", range(5))
    user.input("tries", range(5))
    user.event("tried", lambda full, backlog: wm.bernoulli(full / max(backlog, 1)))
    user.next(
        "full",
        lambda full, tried, tries: int(not tried or tries > 1) if full else wm.bernoulli(0.3),
    )
    m = wm.Model(discount=0.8)
    m.add(user, copies=4)
    m.event("backlog", wm.total("full"))
    m.event("tries", wm.total("tried"))
    m.cost("waiting", lambda backlog, tries: backlog + tries**2)
    grid = np.array(list(itertools.product([0, 1], repeat=4)))
    P, costs = np.zeros((16, 16)), np.zeros(16)
    for (s, full), tried in itertools.product(enumerate(grid), grid):
        p = stats.bernoulli.pmf(tried, full / max(full.sum(), 1)).prod()
        chances = np.where(full, (tried == 0) | (tried.sum() > 1), 0.3)
        P[s] += p * np.where(grid, chances, 1 - chances).prod(axis=1)
        costs[s] += p * (full.sum() + tried.sum() ** 2)
    truth = np.linalg.solve(np.eye(16) - 0.8 * P, costs)
    np.testing.assert_allclose(wm.solve(m).values, truth, atol=1e-6)


def test_a_total_of_many_random_events_is_not_listed():
    source = wm.Model()
    source.event("arrived", wm.bernoulli(0.01))
    m = wm.Model(discount=0.8)
    m.add(source, copies=100)
    m.event("arrivals", wm.total("arrived"))
    m.state("queue", range(12))
    m.next("queue", lambda queue, arrivals: min(max(queue - 1, 0) + arrivals, 11))
    m.cost("delay", lambda queue: queue)
    P = np.zeros((12, 12))
    for queue, arrivals in itertools.product(range(12), range(101)):
        P[queue, min(max(queue - 1, 0) + arrivals, 11)] += stats.binom.pmf(arrivals, 100, 0.01)
    truth = np.linalg.solve(np.eye(12) - 0.8 * P, np.arange(12))
    np.testing.assert_allclose(wm.solve(m).values, truth, atol=1e-6)


@pytest.mark.parametrize("at_most", [None, 1, 100])
def test_a_thousand_users_are_refused_briefly_and_unplanned(at_most, monkeypatch):
    m = users(1000, interfering=False)
    if at_most:
        m.limit("send", at_most=at_most)
    monkeypatch.delattr("wavemdp.core.operator.dynamics.partition")
    with pytest.raises(wm.ModelError, match=r"1\.1e301 (states|joint actions)") as refusal:
        wm.solve(m)
    assert len(str(refusal.value)) < 250
