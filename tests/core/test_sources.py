import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import wavemdp as wm
from wavemdp.core.source import LogSource, Source
from wavemdp.gym.source import GymSource
from wavemdp.sampling.source import ModelSource

KINDS = ["model", "environment", "log"]


def queue(rewards=False):
    m = wm.Model(discount=0.7, rewards=rewards)
    m.state("queue", range(4))
    m.action("send", [0, 1])
    m.allow(lambda send, queue: queue > 0 or not send)
    m.event("arrived", wm.bernoulli(0.4))
    m.next("queue", lambda queue, send, arrived: min(queue - send + arrived, 3))
    m.cost("waiting", lambda queue: queue / 4)
    m.cost("energy", lambda send: 1.5 * send)
    m.metric("backlog", lambda next_queue: next_queue)
    return m


def source_of(kind, model):
    rng = np.random.default_rng(0)
    if kind == "model":
        return ModelSource(model, rng, 5)
    if kind == "environment":
        return GymSource(wm.to_gymnasium(model, trajectory=5), rng, None)
    return LogSource(wm.simulate(model, steps=200, seed=0))


@pytest.mark.parametrize("rewards", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_steps_and_logs_carry_every_cost_and_metric(kind, rewards):
    source = source_of(kind, queue(rewards))
    steps = list(source.play(100, lambda state: (int(state[0] > 1),)))
    assert source.metrics == ("waiting", "energy", "backlog")
    assert {len(step.measures) for step in steps} == {4}
    for log in source.logged(steps), source.collect(100):
        waiting, energy = log.states[:, 0] / 4, 1.5 * log.actions
        assert log.metrics["waiting"] == pytest.approx(waiting)
        assert log.metrics["energy"] == pytest.approx(energy)
        assert log.metrics["backlog"] == pytest.approx(log.next_states[:, 0])
        assert log.costs == pytest.approx((waiting + energy) * (-1 if rewards else 1))
        assert energy.any()
    assert source.samples == 200


@pytest.mark.parametrize("kind", KINDS[:2])
def test_a_live_source_shows_nothing_beyond_the_common_interface(kind):
    def public(thing):
        return {name for name in dir(thing) if not name.startswith("_")}

    common = public(Source) | {"structure", "rewards", "samples", "masks"}
    assert public(source_of(kind, queue())) == common


@pytest.mark.parametrize("action", [(1,), (2,), (-1,), (0, 0), ()])
def test_a_model_refuses_an_action_that_it_does_not_allow(action):
    source = ModelSource(queue(), np.random.default_rng(0))
    with pytest.raises(wm.ModelError, match=r"forbids send=1 at queue=0|not the value indices"):
        source.step(action)
    assert source.samples == 0


def test_the_start_is_learned_from_counted_samples(monkeypatch):
    model, restart, seen = queue(), ModelSource.restart, []
    model.start(queue={1: 0.25, 3: 0.75})

    def watched(self, true_start=True):
        restart(self, true_start)
        if true_start:
            seen.append((self.samples, self.state[0]))

    monkeypatch.setattr(ModelSource, "restart", watched)
    result = wm.learn(model, samples=4000, seed=0)
    rows, states = np.transpose(seen)
    assert result.samples == len(result.log) == 4000
    assert len(set(rows)) == len(rows) == 40
    assert (result.log.states[rows, 0] == states).all()
    assert result.model.network.start["queue"] == pytest.approx(np.bincount(states) / 40)


class Counters(gymnasium.Env):
    """Thirty counters of ten values. Each action variable adds to the counter of its place."""

    def __init__(self, controls):
        self.observation_space = spaces.MultiDiscrete([10] * 30)
        self.action_space, self.steps = spaces.MultiBinary(controls), 0

    def reset(self, *, seed=None, options=None):
        self.state = np.full(30, 9)
        return self.state, {}

    def step(self, action):
        self.state = (self.state + np.pad(action, (0, 30 - len(action)))) % 10
        self.steps += 1
        return self.state, 0.0, False, False, {}


@pytest.mark.parametrize("controls", [2, 30])
def test_an_environment_with_1e30_states_is_collected_exactly(controls):
    log = GymSource(Counters(controls), np.random.default_rng(0), None).collect(50)
    added = np.pad(log.action_indices, ((0, 0), (0, 30 - controls)))
    assert (log.next_states == (9 + added.cumsum(axis=0)) % 10).all()
    assert 0.3 < added[:, :controls].mean() < 0.7


def test_a_model_with_1e30_states_steps_and_is_collected_exactly():
    counter, model = wm.Model(), wm.Model(discount=0.9)
    counter.state("count", range(10))
    counter.next("count", lambda count: (count - 1) % 10)
    model.add(counter, copies=30)
    source = ModelSource(model, np.random.default_rng(0))
    assert source.step(()).reached == (9,) * 30
    assert source.collect(2).next_states.tolist() == [[8] * 30, [7] * 30]
    with pytest.raises(wm.ModelError, match="e30 states are too many to number"):
        source.drive((), 10)
    assert source.samples == 3


@pytest.mark.parametrize("method", ["auto", "q", "distributed-q", "dqn", "myopic", "link"])
def test_what_needs_flat_numbers_is_refused_before_the_first_sample(method):
    with pytest.raises(wm.ModelError, match="too many"):
        wm.learn(env := Counters(2), method=method, discount=0.9)
    assert env.steps == 0


@pytest.mark.parametrize("kind", KINDS[:2])
def test_a_hundred_limited_users_are_collected_under_a_priority_rule(kind):
    user, model = wm.Model(), wm.Model(discount=0.9)
    user.state("age", range(20))
    user.action("send", [0, 1])
    user.next("age", lambda age, send: 0 if send else min(age + 1, 19))
    user.cost("staleness", lambda age: age)
    model.add(user, copies=100)
    model.limit("send", at_most=10)
    rng = np.random.default_rng(0)
    source = ModelSource(model, rng)
    if kind == "environment":
        source = GymSource(wm.to_gymnasium(model), rng, wm.Structure.of(model))
    log = source.collect(30, wm.priority(lambda age: age + 1).fitted(model.network))
    assert (log.action_indices.sum(axis=1) == 10).all()
    assert log.costs[-1] == log.metrics["staleness"][-1] == 10 * sum(range(10))
    with pytest.raises(wm.ModelError, match=r"limit.* forbids"):
        source.step((1,) * 100)
    assert source.samples == 30
