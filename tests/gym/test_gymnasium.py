import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env

import wavemdp as wm
from wavemdp.core.policies.decisions import Decisions
from wavemdp.gym.source import GymSource
from wavemdp.gym.tabular import publishes_transitions
from wavemdp.named import open_model


class Echo(gymnasium.Env):
    """Observes at random, ends after three steps, and remembers what it was sent."""

    def __init__(self, observation_space, action_space, reward=1.0, wrong=None):
        self.observation_space, self.action_space = observation_space, action_space
        self.reward, self.wrong, self.taken = reward, wrong, []

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed or 0)
        return self.observation_space.sample(), {}

    def step(self, action):
        self.taken.append(action)
        seen = self.observation_space.sample() if self.wrong is None else self.wrong
        return seen, self.reward, False, len(self.taken) % 3 == 0, {}


def collect(env, steps=60, structure=None):
    return GymSource(env, np.random.default_rng(0), structure).collect(steps)


@pytest.mark.parametrize("name", ["multi-access", "arq", "gym:FrozenLake-v1", "retransmit.py"])
def test_models_pass_the_checker(name, examples):
    model = open_model(str(examples / name) if name.endswith(".py") else name)
    env = wm.to_gymnasium(model)
    check_env(env, skip_render_check=True)
    assert len(collect(env, structure=wm.Structure.of(model))) == 60  # and all are possible


def test_rewards_are_minus_the_costs_and_trajectories_are_truncated():
    model = wm.models.multi_access(transmitters=1)
    log = collect(wm.to_gymnasium(model, trajectory=5), 500)
    costs = wm.to_matrices(model).costs
    np.testing.assert_allclose(log.costs, costs[log.space.index(log.states), log.actions])
    breaks = np.flatnonzero((log.states[1:] != log.next_states[:-1]).any(axis=1))
    assert set((breaks % 5).tolist()) == {4}
    assert not log.terminated.any()


def test_masks_are_given_and_followed(examples):
    part, model = open_model(str(examples / "retransmit.py")), wm.Model()
    model.add(part, copies=2)
    for each in part, model:
        log = collect(wm.to_gymnasium(each), 300)
        assert (
            Decisions.of_network(each.network).mask(log.states)[np.arange(300), log.actions].all()
        )
        assert len(set(log.actions.tolist())) == each.network.actions.size


def test_nested_spaces_with_starts():
    inner = spaces.Tuple([spaces.Discrete(2, start=-1), spaces.MultiBinary(2)])
    space = spaces.Dict(a=spaces.MultiDiscrete([2, 3], start=[5, 1]), b=inner)
    env = Echo(space, space)
    log = collect(env)
    assert log.space.names == ("a_0", "a_1", "b_0", "b_1_0", "b_1_1")
    assert log.sizes == (2, 3, 2, 2, 2)
    assert all(space.contains(action) for action in env.taken)
    assert not log.terminated.any()


@pytest.mark.parametrize(
    ("env", "error", "message"),
    [
        (Echo(spaces.Box(0, 1), spaces.Discrete(2)), wm.ModelError, "continuous.*Give bins"),
        (Echo(spaces.Discrete(2), spaces.Box(0, 1)), wm.ModelError, "action space"),
        (Echo(spaces.Discrete(2), spaces.Discrete(2), np.nan), wm.DataError, "Step 1.*nan"),
        (Echo(spaces.Discrete(2), spaces.Discrete(2), wrong=2), wm.DataError, "Step 1.*outside"),
        (Echo(spaces.Discrete(2), spaces.Discrete(2), wrong=0.5), wm.DataError, "outside"),
    ],
)
def test_bad_environments(env, error, message):
    with pytest.raises(error, match=message):
        wm.learn(env, samples=100, discount=0.9)


def test_an_environment_without_a_table_cannot_be_solved():
    with pytest.raises(wm.ModelError, match="Use learn"):
        wm.from_gymnasium(Echo(spaces.Discrete(2), spaces.Discrete(2)))


@pytest.mark.parametrize(
    "power",
    [0.1, None, "max", [0.1, 0.2], {0: 1.0}, np.eye(2), np.full((2, 2, 4), 0.25), [[[], []]]],
)
def test_another_attribute_called_p_is_no_transition_table(power):
    env = Echo(spaces.Discrete(2), spaces.Discrete(2))
    env.P = power
    assert not publishes_transitions(env)
    with pytest.raises(wm.ModelError, match="does not publish its transitions"):
        wm.from_gymnasium(env)


def test_numbers_in_every_info_become_metrics():
    class Reporting(Echo):
        def step(self, action):
            *rest, _ = super().step(action)
            info = {"airtime": np.float32(action), "lost": action == 1, "name": "a", "prob": 0.3}
            return *rest, info | ({"delay": 2.0} if len(self.taken) < 9 else {})

    log = collect(Reporting(spaces.Discrete(2), spaces.Discrete(2)))
    assert list(log.metrics) == ["airtime", "lost"]
    assert (log.metrics["airtime"] == log.actions).all()
    assert (log.metrics["lost"] == log.actions).all()


def test_a_structure_may_list_variables_and_values_in_another_order():
    m = wm.Model()
    m.state("b", [2, 1, 0])
    m.state("a", [0, 1])
    m.action("y", [1, 0])
    m.action("x", [0, 1, 2])
    m.next("b", lambda x: x)
    m.next("a", lambda y: y)

    class Copier(Echo):
        def step(self, action):
            return {"a": action["y"], "b": action["x"]}, action["x"], False, False, {}

    two, three = spaces.Discrete(2), spaces.Discrete(3)
    env = Copier(spaces.Dict(a=two, b=three), spaces.Dict(x=three, y=two))
    frame = collect(env, structure=wm.Structure.of(m)).to_frame()
    assert (frame.next_b == frame.x).all() and (frame.next_a == frame.y).all()
    assert (frame.reward == frame.x).all()


def test_only_the_final_state_of_an_episode_may_be_invalid():
    m = wm.Model(discount=0.5)
    m.state("left", range(3))
    m.valid(lambda left: left > 0)
    m.next("left", lambda left: left - 1)
    m.stop(lambda left: left == 1)
    m.start(left=2)
    m.cost("time", lambda: 1)
    for source in m, wm.to_gymnasium(m):
        result = wm.learn(source, method="q", structure=m, samples=2000, seed=0)
        assert abs(np.asarray(result.values)) == pytest.approx([1, 1.5], abs=0.01)
    with pytest.raises(wm.DataError, match="0 is not a valid state"):
        collect(Echo(spaces.Discrete(3), spaces.Discrete(1), wrong=0), 5, wm.Structure.of(m))
