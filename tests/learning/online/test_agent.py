"""Learning that keeps down the cost paid, through `learn` and in the user's own loop."""

import gymnasium
import numpy as np
import pytest

import wavemdp as wm
from wavemdp.plots.scores import regret_curve

BEST = 0.6 + 0.5  # fast whenever a packet waits: the mean queue, and the share of such slots


def link(service=(0.1, 0.8), rewards=False):
    """A queue whose dearer rate pays off once a packet waits."""
    m = wm.Model(discount=0.95, rewards=rewards)
    m.state("queue", range(10))
    m.action("rate", ["slow", "fast"])
    m.event("sent", lambda rate: wm.bernoulli(service[rate == "fast"]))
    m.event("arrived", wm.bernoulli(0.4))
    m.next("queue", lambda queue, sent, arrived: min(max(queue - sent, 0) + arrived, 9))
    m.cost("paid", lambda queue, rate: (-1 if rewards else 1) * (queue + (rate == "fast")))
    return m


def drive(agent, slots, seed=0):
    """The same link, written by hand. Returns the states and costs of all slots."""
    rng, queue, seen = np.random.default_rng(seed), 0, []
    for _ in range(slots):
        fast = agent.act(queue=queue) == "fast"
        agent.observe(cost=queue + fast, airtime=fast)
        seen.append((queue, queue + fast))
        queue = min(max(queue - (rng.random() < (0.1, 0.8)[fast]), 0) + (rng.random() < 0.4), 9)
    return np.array(seen).T


@pytest.mark.parametrize("rewards", [False, True])
def test_online_learning_pays_little_more_than_the_optimum(rewards):
    for source in link(rewards=rewards), wm.to_gymnasium(link(rewards=rewards)):
        result = wm.learn(source, online=True, samples=3000, seed=0)
        assert result.samples == len(result.paid) == 3000
        assert result.paid.mean() < BEST + 0.5  # random actions pay BEST + 2.6
        assert result.paid[-900:].mean() < BEST + 0.2
        assert np.array_equal(result.log.states[1:], result.log.next_states[:-1])  # one path
        assert np.asarray(result.policy)[:3].tolist() == [0, 1, 1]


def test_an_agent_sees_no_probability_and_resumes_from_a_file(tmp_path):
    agent, misled = (wm.Agent(link(each), seed=0) for each in [(0.1, 0.8), (0.9, 0.2)])
    queues, costs = drive(agent, 600)
    assert np.array_equal(costs, drive(misled, 600)[1])
    assert agent.samples == 599  # the last slot has not shown where it led
    assert np.array_equal(agent.log.states[:, 0], queues[:-1])
    agent.save(tmp_path / "agent.wm")
    loaded = wm.load(tmp_path / "agent.wm")
    assert drive(loaded, 1000, seed=1)[1].mean() < BEST + 0.2
    result = loaded.result()
    assert result.samples == 599 + 999
    assert result.policy(queue=2) == "fast"
    assert result.log.metrics["airtime"].mean() == pytest.approx(0.5, abs=0.15)
    line = regret_curve(result, BEST).axes[0].lines[0]
    assert line.get_ydata()[-1] == pytest.approx(result.log.costs.sum() - BEST * 1598)


def test_an_agent_in_an_environments_loop(tmp_path):
    env = gymnasium.make("CliffWalking-v1", max_episode_steps=100)
    agent, totals = wm.Agent(env, discount=0.99, seed=0), []
    for episode in range(100):
        observation, total, over = env.reset(seed=episode)[0], 0, False
        while not over:
            action = agent.act(observation, [1, 1, 1, 0])
            assert action != 3
            observation, reward, ended, cut, _ = env.step(action)
            agent.observe(reward=reward, reached=observation, terminated=ended, truncated=cut)
            total, over = total + reward, ended or cut
        totals.append(total)
    assert np.median(totals[-10:]) >= -20  # the best is -13
    agent.save(tmp_path / "agent.wm")
    assert wm.load(tmp_path / "agent.wm").result().act(36) == 0


def test_mistakes_are_named_and_lose_nothing():
    agent = wm.Agent(link(), seed=0)
    with pytest.raises(wm.ModelError, match="Call act first"):
        agent.observe(cost=1)
    with pytest.raises(wm.ModelError, match="queue takes"):
        agent.act(queue=12)
    agent.act(queue=0)
    with pytest.raises(wm.ModelError, match="Call observe"):
        agent.act(queue=0)
    with pytest.raises(wm.ModelError, match="finite"):
        agent.observe(cost=float("nan"))
    with pytest.raises(wm.ModelError, match="reached="):
        agent.observe(cost=1, terminated=True)
    with pytest.raises(wm.ModelError, match="Did you mean truncated="):
        agent.observe(cost=1, truncate=True)
    agent.observe(cost=1, reached={"queue": 5})  # which the structure forbids
    with pytest.raises(wm.DataError, match="Row 0 is a transition"):
        drive(agent, 100)
    assert (agent.samples, len(agent.log)) == (30, 29)  # all but the impossible slot
    with pytest.raises(wm.ModelError, match="as recorded"):
        wm.learn(agent.log, online=True, discount=0.9)


def test_q_learning_under_the_average_criterion():
    model = link()
    best = wm.solve(model, criterion="average")
    result = wm.learn(model, method="q", criterion="average", online=True, samples=1e6, seed=0)
    assert result.gain == pytest.approx(best.gain, rel=0.1)
    assert np.asarray(result.policy)[:4].tolist() == [0, 1, 1, 1]
    noisy = 0.75 * best.policy.probabilities() + 0.125
    explored = wm.evaluate(model, noisy, criterion="average").gain
    assert result.paid.mean() == pytest.approx(explored, rel=0.05)


def test_the_command_draws_the_regret(cli, tmp_path):
    words = "learn", "multi-access", "transmitters=1", "--online", "--samples", 200
    assert 0 < cli.json(*words, "--plot", tmp_path / "regret.png")["mean_cost_paid"] < 1
    assert (tmp_path / "regret.png").read_bytes().startswith(b"\x89PNG")


def test_an_impossible_slot_is_reported_once_and_loses_nothing(tmp_path):
    agent, level = wm.Agent(wm.models.multi_access(transmitters=1), seed=0), 0
    for slot in range(10):
        level = min(level + 1, 9) - agent.act(buffer_0=level, channel_0=0)
        level = level if slot != 2 else 8  # a jump that one arrival cannot make
        agent.observe(cost=1.0)
    with pytest.raises(wm.DataError, match=r"Row 2 is a transition.*left out"):
        agent.save(tmp_path / "agent.wmdp")
    agent.save(tmp_path / "agent.wmdp")
    assert len(wm.load(tmp_path / "agent.wmdp").log) == len(agent.log) == 8
