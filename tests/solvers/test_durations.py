"""Slots of unequal length, against closed forms and dense semi-Markov equations."""

import itertools
import math

import numpy as np
import pytest
from scipy.optimize import linprog

import wavemdp as wm

AVERAGE = {"criterion": "average"}
LENGTHS = np.array([0.5, 1.0, 3.0])


def trunks(lines, rates, fares, holding=1.0):
    """Call admission in continuous time. A slot lasts until the next arrival or departure."""
    m = wm.Model(rewards=True)
    m.state("busy", range(lines + 1))
    m.action("admit_cheap", [0, 1])

    def happens(busy):
        total = sum(rates) + busy * holding
        return {"dear": rates[0] / total, "cheap": rates[1] / total, "end": busy * holding / total}

    m.event("kind", happens)
    m.event(
        "carried",
        lambda busy, kind, admit_cheap: int(
            busy < lines and (kind == "dear" or (kind == "cheap" and admit_cheap))
        ),
    )
    m.next("busy", lambda busy, carried, kind: busy + carried - (kind == "end"))
    m.duration(lambda busy: 1 / (sum(rates) + busy * holding))
    m.cost("fares", lambda carried, kind: carried * fares[kind == "cheap"])
    m.metric("blocked", lambda kind, carried: kind != "end" and not carried)
    return m


def birth_death(births):
    weights = np.cumprod([1, *(np.array(births) / np.arange(1, len(births) + 1))])
    return weights / weights.sum()


def test_erlang_b():
    result = wm.evaluate(trunks(30, (15, 10), (1, 1)), lambda: 1, criterion="average")
    erlang = 25**30 / math.factorial(30) / sum(25**k / math.factorial(k) for k in range(31))
    assert result.metrics["blocked"] / 25 == pytest.approx(erlang, abs=1e-12)
    np.testing.assert_allclose(result.stationary, birth_death([25] * 30), atol=1e-12)


def test_trunk_reservation():
    def revenue(cut):
        shares = birth_death([15 + 10 * (busy < cut) for busy in range(20)])
        return 15 * 5 * shares[:20].sum() + 10 * shares[:cut].sum()

    best, result = max(range(21), key=revenue), wm.solve(trunks(20, (15, 10), (5, 1)), **AVERAGE)
    assert result.gain == pytest.approx(revenue(best), abs=1e-9)
    assert result.policy.thresholds() == [f"admit_cheap when busy <= {best - 1}"]


class Dense:
    """A random model whose duration is drawn together with the next state."""

    def __init__(self, seed, stops=0.0):
        rng = np.random.default_rng(seed)
        self.joint = rng.dirichlet(np.full(12, 0.4), (4, 2)).reshape(4, 2, 4, 3)  # s, a, s', T
        self.cost, self.use = rng.random((4, 2)), rng.random((4, 2)) + np.array([0, 1])
        self.cost[:, 1] -= 1
        self.p, self.tau = self.joint.sum(axis=3), self.joint.sum(axis=2) @ LENGTHS
        self.model = m = wm.Model()
        m.state("s", range(4))
        m.action("a", range(2))
        m.next("s", self.p, inputs=["s", "a"])
        m.event("kind", self.joint / self.p[..., None], inputs=["s", "a", "next_s"])
        m.duration(lambda kind: LENGTHS[kind])
        m.cost("cost", self.cost, inputs=["s", "a"])
        m.metric("use", self.use, inputs=["s", "a"])
        m.metric("lands_first", lambda next_s: next_s == 0)
        if stops:
            m.stop({True: stops, False: 1 - stops})

    def visits(self, policy, discount):
        """Pairs per unit of time, in the units of metrics."""
        if discount is None:
            chain = np.einsum("sa,sat->st", policy, self.p)
            pairs = np.linalg.matrix_power(chain, 4096)[0][:, None] * policy
            return pairs / (pairs * self.tau).sum()
        chain = np.einsum("sa,sat->st", policy, self.joint @ discount**LENGTHS)
        return (1 - discount) * np.linalg.inv(np.eye(4) - chain)[0][:, None] * policy

    def within(self, budget, discount):
        """The least cost within a budget, by the linear program over `visits`."""
        onward = self.p if discount is None else self.joint @ discount**LENGTHS
        rows = (np.eye(4)[:, None] - onward).reshape(8, 4).T
        if discount is None:
            rows, right = np.vstack([rows, self.tau.ravel()]), np.eye(5)[4]
        else:
            right = (1 - discount) * np.eye(4)[0]
        return linprog(self.cost.ravel(), [self.use.ravel()], [budget], rows, right).fun


def options(discount):
    return AVERAGE if discount is None else {"discount": discount}


@pytest.mark.parametrize("discount", [None, 0.8])
@pytest.mark.parametrize("seed", range(3))
def test_the_optimum_is_the_best_of_all_policies(seed, discount, tmp_path):
    dense = Dense(seed)
    policies = [np.eye(2)[list(each)] for each in itertools.product(range(2), repeat=4)]
    costs = [(dense.visits(each, discount) * dense.cost).sum() for each in policies]
    wm.solve(dense.model, **options(discount)).save(tmp_path / "result.wmdp")
    result = wm.load(tmp_path / "result.wmdp")
    found = result.gain if discount is None else result.start_value * (1 - discount)
    assert (found, result.metrics["cost"]) == pytest.approx((min(costs),) * 2, abs=1e-7)
    assert result.discount == discount
    onward = dense.p if discount is None else dense.joint @ discount**LENGTHS
    q = dense.cost - (result.gain or 0) * dense.tau + onward @ np.asarray(result.values)
    np.testing.assert_allclose(result.q, q, atol=1e-6)
    score = wm.score(dense.model, policies[0], **options(discount))
    assert score.cost_gap == pytest.approx((costs[0] - min(costs)) / abs(min(costs)))


@pytest.mark.parametrize("discount", [None, 0.8])
def test_a_randomised_policy_draws_once_in_each_slot(discount):
    dense = Dense(3)
    policy = np.random.default_rng(0).dirichlet([1, 1], 4)
    visits = dense.visits(policy, discount)
    expected = {"use": (visits * dense.use).sum(), "lands_first": (visits * dense.p[..., 0]).sum()}
    exact = wm.evaluate(dense.model, policy, **options(discount))
    runs = wm.monte_carlo(dense.model, policy, steps=50_000, seed=0, **options(discount))
    for name, value in expected.items():
        assert exact.metrics[name] == pytest.approx(value, abs=1e-10)
        assert runs.metrics[name] == pytest.approx(value, rel=0.01)
    assert runs.achieved == pytest.approx(exact.gain or exact.start_value, rel=0.03)
    time = (dense.visits(policy, None) * dense.tau).sum(axis=1)
    np.testing.assert_allclose(exact.stationary, time, atol=1e-10)


@pytest.mark.parametrize("discount", [None, 0.8])
def test_budgets_and_frontiers_are_per_unit_of_time(discount):
    dense = Dense(4)
    curve = wm.frontier(dense.model, "use", **options(discount))
    budget = 0.37 * curve.budgets[0] + 0.63 * curve.budgets[-1]
    result = wm.solve(dense.model, subject_to={"use": budget}, **options(discount))
    visits = dense.visits(result.policy.probabilities(), discount)
    assert result.policy.randomised
    assert (visits * dense.use).sum() == pytest.approx(budget)
    for cost in curve.cost(budget), (visits * dense.cost).sum(), result.metrics["cost"]:
        assert cost == pytest.approx(dense.within(budget, discount), abs=1e-7)


def test_regimes_that_take_turns_keep_a_budget_per_unit_of_time():
    m = wm.Model()
    m.state("queue", range(11))
    m.action("send", [0, 1])
    m.event("left", lambda send, queue: wm.bernoulli(0.9 * send * (queue > 0)))
    m.event("arrived", wm.bernoulli(0.3))
    m.next("queue", lambda queue, left, arrived: min(queue - left + arrived, 10))
    m.duration(lambda send: 1 + 3 * send)
    m.cost("backlog", lambda queue, duration: queue * duration)
    m.metric("air", lambda send, duration: send * duration)
    result = wm.solve(m, subject_to={"air": 0.4}, **AVERAGE)
    assert result.policy.schedule
    log = wm.simulate(m, result, steps=3_000_000, seed=0)
    assert log.metrics["air"].sum() / log.metrics["duration"].sum() == pytest.approx(0.4, rel=0.02)


def test_an_episode_has_a_total_time_and_no_horizon():
    dense = Dense(5, stops=0.2)
    policy = np.eye(2)[[0, 1, 1, 0]]
    visits = np.linalg.inv(np.eye(4) - 0.8 * np.einsum("sa,sat->st", policy, dense.p))[0]
    time = visits * (policy * dense.tau).sum(axis=1)
    result = wm.evaluate(dense.model, policy, discount=1)
    assert result.metrics["duration"] == pytest.approx(time.sum())
    np.testing.assert_allclose(result.stationary, time / time.sum())
    with pytest.raises(wm.ModelError, match="A horizon counts slots"):
        wm.solve(dense.model, horizon=5)
