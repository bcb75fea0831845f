"""Limits and totals, through every learner and every kind of source."""

import copy
import pickle

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import wavemdp as wm
from wavemdp.sampling.packed import compile_packed

METHODS = "auto", "q", "double-q", "weighted-double-q", "distributed-q", "dqn", "myopic", "link"


def users(count=3, by_state=False):
    """Users who all gain by sending, so the limit binds. A total of the arrivals is charged."""
    user = wm.Model()
    user.state("full", [0, 1])
    user.action("send", [0, 1])
    user.event("arrived", wm.bernoulli(0.4))
    user.next("full", lambda full, send, arrived: int(arrived or (full and not send)))
    user.cost("waiting", lambda full, send: full * (1 - send))
    user.metric("power", lambda full, send: send * (1 + full))
    m = wm.Model(discount=0.6)
    m.add(user, copies=count)
    m.limit("power", at_most=2) if by_state else m.limit("send", at_most=1)
    m.event("arrivals", wm.total("arrived"))
    m.cost("burst", lambda arrivals: 0.1 * (arrivals > 1))
    return m


def use(model, states, actions, by_state):
    """What the limit counts, as a share of its bound."""
    sends = model.network.actions.multi_indices(actions)
    return (sends * (1 + states)).sum(axis=-1) / 2 if by_state else sends.sum(axis=-1)


def sources(model):
    yield model, {}
    yield wm.to_gymnasium(model, trajectory=5), {}
    yield wm.to_gymnasium(model, trajectory=5), {"structure": model}
    yield wm.simulate(model, steps=300, seed=0), {"structure": model}


@pytest.mark.parametrize("by_state", [False, True])
@pytest.mark.parametrize("method", METHODS)
def test_every_learner_keeps_a_limit(method, by_state):
    model = users(by_state=by_state)
    states = model.network.states.multi_indices()
    for source, given in sources(model):
        result = wm.learn(source, method=method, samples=300, seed=0, **given)
        assert result.q.shape == (8, 7 if by_state else 4)
        assert (use(model, states, np.asarray(result.policy), by_state) <= 1).all()
        assert wm.score(model, result).cost_gap >= 0


@pytest.mark.parametrize("by_state", [False, True])
@pytest.mark.parametrize("packed", [False, True])
def test_q_learning_converges_under_limits_and_totals(packed, by_state, monkeypatch):
    model = users(by_state=by_state)
    assert compile_packed(model.network, True)
    if not packed:
        monkeypatch.setattr("wavemdp.sampling.source.compile_packed", lambda *given: None)
    learned = wm.learn(model, method="q", samples=2_000_000, epsilon=1, seed=0)
    assert np.asarray(learned.q) == pytest.approx(np.asarray(wm.solve(model).q), abs=0.02)


@pytest.mark.parametrize("options", [{}, {"method": "neql"}, {"method": "q", "aggregation": 1}])
def test_the_best_policy_under_a_limit_is_found(options):
    assert wm.score(users(), wm.learn(users(), samples=20_000, seed=0, **options)).cost_gap < 1e-3


@pytest.mark.parametrize("by_state", [False, True])
def test_an_environment_keeps_the_limit_and_reports_the_total(by_state):
    model = users(by_state=by_state)
    check_env(env := wm.to_gymnasium(model), skip_render_check=True)
    env, bursts = pickle.loads(pickle.dumps(copy.deepcopy(env))), []
    env.action_space.seed(0)
    for _ in range(2000):  # the masks are ignored
        *_, info = env.step(env.action_space.sample())
        assert info["power"] <= 2
        bursts.append(info["burst"] > 0)
    assert np.mean(bursts) == pytest.approx(3 * 0.4**2 * 0.6 + 0.4**3, abs=0.04)
