"""Networks that are too large to solve, learned and estimated part by part."""

import gymnasium
import numpy as np
import pytest
import users

import wavemdp as wm
from wavemdp.core.policies.randoms import RandomActions
from wavemdp.core.structure import Structure
from wavemdp.learning.parts.split import kinds_of


def ages():
    return users.network(users.age_user, 14, at_most=2, oldest=20)


def gain(model, policy):
    return wm.monte_carlo(model, policy, steps=3000, seed=1).achieved


def shared_channel(copies=30):
    """Copies that earn rewards, on one chain, under a limit that reads the state."""
    user = wm.Model(rewards=True)
    user.input("good", [0, 1])
    user.state("full", [0, 1, 2])
    user.action("send", [0, 1])
    user.event("sent", lambda send, good, full: wm.bernoulli(send * (full > 0) * (0.2, 0.9)[good]))
    user.event("arrived", wm.bernoulli(0.1))
    user.next("full", lambda full, sent, arrived: min(full - sent + arrived, 2))
    user.cost("room", lambda full: 2 - full)
    user.metric("power", lambda send, full: send * (1 + (full == 2)))
    m = wm.Model(discount=0.9, rewards=True)
    m.chain("good", [[0.8, 0.2], [0.1, 0.9]])
    m.add(user, copies=copies)
    m.limit("power", at_most=5)
    return m


def test_unlike_users_are_planned_as_well_as_with_the_model(tmp_path):
    model = ages()
    result = wm.learn(model, samples=2000, criterion="average", seed=0)
    best = gain(model, wm.plan(model, criterion="average", seed=0))
    assert gain(model, result) < 1.02 * best
    assert result.gain == pytest.approx(best, rel=0.05)
    result.save(tmp_path / "parts.wm")
    assert sum(wm.load(tmp_path / "parts.wm").policy(age=[5] * 14).values()) == 2


def test_the_cost_to_go_is_estimated_from_a_log_with_only_the_total_cost():
    model, oldest = ages(), wm.priority(lambda age: age)
    full = wm.simulate(model, oldest, steps=3000, seed=0)
    columns = full.states, full.action_indices, full.costs, full.next_states
    log = wm.Log(*columns, space=full.space, action_space=full.action_space)
    result = wm.estimate(log, policy=oldest, structure=model, discount=0.8, seed=0)
    assert "regression" in " ".join(result.notes)
    model.start(**{f"age_{i}": 9 for i in range(14)})
    true = wm.monte_carlo(model, oldest, steps=2000, discount=0.8, seed=0).achieved
    assert result.value(age=[9] * 14) == pytest.approx(true, rel=0.02)


def test_a_shared_chain_rewards_and_a_limit_on_power():
    model = shared_channel()
    result = wm.learn(model, samples=1500, trajectory=None, criterion="average", seed=0)
    best = gain(model, wm.plan(model, criterion="average", seed=0))
    assert gain(model, result) > 0.97 * best
    assert result.gain == pytest.approx(best, rel=0.1)


def test_an_agent_for_copies_keeps_the_limit_and_beats_random_actions():
    model = wm.Model()
    model.add(users.age_user(0.5, 0.5, oldest=20), copies=20)
    model.limit("send", at_most=3)
    assert [len(kind.members) for kind in kinds_of(Structure.of(model))] == [20]
    agent, rng = wm.Agent(model, criterion="average", seed=0), np.random.default_rng(0)
    age, paid = np.ones(20, int), []
    for _ in range(400):
        send = np.array(list(agent.act(age=age).values()))
        assert send.sum() <= 3
        agent.observe(cost=2 * age.sum())
        paid.append(2 * age.sum())
        age = np.where(rng.random(20) < 0.6 * send, 1, np.minimum(age + 1, 20))
    assert np.mean(paid[200:]) < 1.08 * gain(model, wm.priority(lambda age: age))


def test_parts_that_a_cost_ties_together_are_refused_before_a_sample():
    env = gymnasium.wrappers.RecordEpisodeStatistics(wm.to_gymnasium(model := ages()))
    model.event("senders", wm.total("send"))
    model.cost("noise", lambda senders: senders**2)
    with pytest.raises(wm.ModelError, match="too many to fit"):
        wm.learn(env, structure=model, criterion="average")
    assert not env.episode_lengths


def test_an_environment_gets_random_actions_within_the_limit():
    model = users.network(users.age_user, 30, at_most=6, oldest=10)
    env = wm.to_gymnasium(model)
    result = wm.learn(env, structure=model, samples=600, criterion="average", seed=0)
    assert result.log.action_indices.sum(axis=1).max() == 6
    assert -result.gain == pytest.approx(gain(model, result), rel=0.05)


def test_random_actions_keep_a_limit_and_favour_no_part():
    network = ages().network
    draw = RandomActions(network.states, network.actions, [], np.random.default_rng(0))
    actions = np.array([draw([0] * 14) for _ in range(2000)])
    assert actions.sum(axis=1).max() == 2
    assert actions.mean(axis=0) == pytest.approx(2 / 14, abs=0.03)
