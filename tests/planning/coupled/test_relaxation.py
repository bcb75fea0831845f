"""The relaxation's bound and policy, against exact solutions and reference values."""

import itertools

import numpy as np
import pytest
import users
from coupled_models import COUPLINGS, coupled

import wavemdp as wm
from wavemdp.planning.coupled import relax
from wavemdp.solvers.budgets.generation import read_bounds


def figure(solution):
    return solution.start_value if solution.gain is None else solution.start_gain


def options(discount):
    return {"criterion": "average"} if discount is None else {"discount": discount}


@pytest.mark.parametrize(
    ("user", "bound", "price"),
    [(users.age_user, 183.813555, 172.06), (users.downlink_user, 4.513868, 31.65)],
)
def test_both_families_match_their_linear_programmes(user, bound, price):
    found = relax(users.network(user, 30), None)
    assert found.bound == pytest.approx(3 * bound, rel=1e-6)
    assert found.prices == {"send at most 3": pytest.approx(price, abs=0.01)}


@pytest.mark.parametrize("coupling", COUPLINGS)
@pytest.mark.parametrize(("seed", "discount"), [(0, None), (1, 0.9), (2, None)])
def test_the_optimum_lies_between_the_bound_and_the_policy(coupling, seed, discount):
    model = coupled(coupling, seed, rewards=seed == 2)
    sign, found = model.network.sign, relax(model, discount)
    best = sign * figure(wm.solve(model, **options(discount)))
    achieved = sign * figure(wm.evaluate(model, found.policy, **options(discount)))
    assert 0.75 * best < sign * found.bound <= best + 1e-6 <= achieved + 2e-6
    assert achieved < 1.3 * best


@pytest.mark.parametrize("discount", [None, 0.9])
def test_the_bound_holds_for_any_values_and_prices(discount):
    model, rng = coupled("capture", 3), np.random.default_rng(0)
    best, found = figure(wm.solve(model, **options(discount))), relax(model, discount)
    for noise in 1e-3, 0.1, 10:
        prices = found.optimum.prices + noise * rng.normal(size=found.split.rows)
        for solver in found.search.solvers:
            solver.iterate.values[:] += noise * rng.normal(size=solver.iterate.values.shape)
        floor = sum(solver.lower_bound(prices) for solver in found.search.solvers)
        assert floor / (1 - (discount or 0)) < best


def _ring(rng):
    """Deterministic moves, so that policies have periods and several closed classes."""
    part = wm.Model()
    part.state("place", range(5))
    part.chain("kind", np.eye(2))
    part.action("send", [0, 1])
    moves, costs = rng.integers(5, size=(5, 2)), rng.random((5, 2, 2))
    part.next("place", lambda place, send: int(moves[place, send]))
    part.cost("toll", costs, inputs=["place", "kind", "send"])
    part.start(kind={0: 0.3, 1: 0.7})
    return part


@pytest.mark.parametrize("seed", range(6))
def test_multichain_and_periodic_parts(seed):
    rng, model = np.random.default_rng(seed), wm.Model()
    model.add([_ring(rng) for _ in range(2)])
    free = figure(wm.solve(model, criterion="average"))
    assert relax(model, None).bound == pytest.approx(free, abs=1e-4)
    model.limit("send", at_most=1)
    assert free - 1e-4 < relax(model, None).bound <= figure(wm.solve(model, criterion="average"))


def test_long_queues_keep_their_accuracy():
    user = wm.Model()
    user.state("queue", range(3000))
    user.action("send", [0, 1])
    user.event("change", lambda send: {1: 0.245, -1: 0.25 * send, 0: 0.755 - 0.25 * send})
    user.next("queue", lambda queue, change: min(max(queue + change, 0), 2999))
    user.cost("backlog", lambda queue: queue)
    model = wm.Model()
    model.add(user, copies=100)
    model.limit("send", at_most=99)
    assert relax(model, None).bound == pytest.approx(100 * 0.98 / 0.02, rel=1e-5)


def test_a_price_follows_a_shared_chain():
    """Sending pays only in good weather, when just one of the ten may send."""
    user = wm.Model(rewards=True)
    user.input("good", [0, 1])
    user.action("send", [0, 1])
    user.cost("sent", lambda good, send: good * send)
    model = wm.Model(rewards=True)
    model.chain("good", [[0.9, 0.1], [0.3, 0.7]])
    model.add(user, copies=10)
    model.limit("send", at_most=1)
    assert relax(model, None).bound == pytest.approx(0.25)


def test_valid_states_allow_rules_and_starts_are_honoured():
    user = wm.Model()
    user.state("queue", range(4))
    user.state("tries", range(3))
    user.action("send", [0, 1])
    user.valid(lambda queue, tries: queue or not tries)
    user.allow(lambda queue, send: queue or not send)
    user.event("done", lambda send, tries: wm.bernoulli(send * (0.5, 0.7, 1)[tries]))
    user.event("arrived", wm.bernoulli(0.3))
    user.next("queue", lambda queue, done, arrived: min(queue - done + arrived, 3))
    user.next("tries", lambda tries, send, done: 0 if done else tries + send)
    user.cost("load", lambda queue, send: queue + send)
    user.start(queue={2: 0.5, 3: 0.5}, tries=1)
    model = wm.Model(discount=0.9)
    model.add(user, copies=2)
    assert relax(model, 0.9).bound == pytest.approx(wm.solve(model).start_value)


def test_the_total_is_the_best_over_k_of_the_top_k():
    policy = relax(coupled("primary", 0, parts=4), None).policy
    total, rng = policy.total, np.random.default_rng(0)
    actions = policy.actions.named(policy.actions.multi_indices())
    senders = sum(actions.values())
    for state in rng.integers(policy.states.sizes, size=(50, len(policy.states.sizes))):
        at = policy.states.named(state) | actions
        classes = total.spans[:, 1].searchsorted(senders)
        sums = sum(each.at(at | {total.name: classes}) for each in policy.scores)
        sums = sums + total.payoff.at(at | {total.name: senders})
        assert sums[policy.actions.index(policy.actions_at(state[None]))] == sums.max()


def test_pairs_of_neighbours_bound_as_their_clique_does():
    star = users.network(users.age_user, 6, at_most=1)
    pairs = users.network(users.age_user, 6, at_most=6)
    for i, j in itertools.combinations(range(6), 2):
        pairs.limit([f"send_{i}", f"send_{j}"], at_most=1)
    assert relax(pairs, None).bound == pytest.approx(relax(star, None).bound)


def test_scores_keep_the_units_of_the_costs_where_a_limit_has_no_price():
    user = wm.Model()
    user.state("buffer", range(13))
    user.action("blocks", [0, 1, 2])
    user.event("due", wm.bernoulli(0.2))
    user.event("got", lambda blocks: wm.bernoulli(0.45 * blocks))
    user.next("buffer", lambda buffer, due, got: min(max(buffer - due, 0) + got, 12))
    user.cost("stalls", lambda buffer, due: due and buffer == 0)
    user.metric("power", lambda blocks: blocks)
    m = wm.Model()
    m.add(user, copies=10)
    m.limit("blocks", at_most=15)
    relaxation = relax(m, None, read_bounds(m, {"power": 3}))
    assert relaxation.prices["blocks at most 15"] == 0
    assert 0 < max(each.data.max() for each in relaxation.policy.scores) < 10
