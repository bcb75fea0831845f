"""Boxes, bins, masks and `act`, against environments whose best action is known."""

import itertools
import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import wavemdp as wm
from wavemdp.gym.interface import Interface
from wavemdp.gym.masks import joint_mask
from wavemdp.gym.source import GymSource

TWO, THREE = spaces.Discrete(2), spaces.Discrete(3)
REAL = spaces.Box(-np.inf, np.inf, (2,))


class Bandit(gymnasium.Env):
    """Observes at random, and pays `reward(observation, action)`. It spoils what it is sent."""

    def __init__(self, observations, actions=TWO, reward=lambda seen, action: action, info=None):
        self.observation_space, self.action_space = observations, actions
        self.reward, self.info, self.steps = reward, info or (lambda seen: {}), 0

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.seen = self.observation_space.sample()
        return self.seen, self.info(self.seen)

    def step(self, action):
        assert action in self.action_space
        self.steps += 1
        reward, self.seen = float(self.reward(self.seen, action)), self.observation_space.sample()
        if isinstance(action, np.ndarray):
            action[...] = 0
        return self.seen, reward, False, False, self.info(self.seen)


def learned(env, samples=600, **options):
    return wm.learn(env, samples=samples, discount=0.5, seed=0, **options)


def sign(seen, action):
    return action == (seen[0] > 0)


@pytest.mark.parametrize("method", ["auto", "q"])
def test_a_count_of_bins_on_infinite_bounds_is_paid_from_the_budget(method, tmp_path):
    result = learned(env := Bandit(REAL, reward=sign), 2000, bins=2, method=method)
    assert env.steps == result.samples == 2000
    assert abs(np.array(list(result.cuts.values()))).max() < 0.3  # the median of a normal
    result.save(tmp_path / "r.wmdp")
    for each in result, wm.load(tmp_path / "r.wmdp"), pickle.loads(pickle.dumps(result)):
        assert [each.act(x) for x in ([-1, 5], [1, -1e30], [np.inf, 0])] == [0, 1, 1]
    with pytest.raises(wm.DataError, match="no observation"):
        result.act([np.nan, 0])


def test_a_resumed_result_keeps_its_cuts():
    first = learned(env := Bandit(REAL, reward=sign), bins=3)
    second = learned(env, bins=3, resume=first)
    assert second.cuts == first.cuts
    assert env.steps == second.samples == 1200


@pytest.mark.parametrize(
    ("bins", "sizes"),
    [
        (3, (5, 3, 3)),
        ([-np.inf, 0, np.inf], (5, 2, 2)),
        ([4, 1], (5, 4, 1)),
        ([2, [0.1, 0.2]], (5, 2, 3)),
        (np.array([[0.0], [1.0]]), (5, 2, 2)),
        ({"snr": 2, "snr_1": [0, 1], "queue": [3]}, (2, 2, 3)),
    ],
)
def test_the_forms_of_bins(bins, sizes):
    env = Bandit(spaces.Dict(queue=spaces.Box(-1, 3, (), np.int8), snr=spaces.Box(0, 1, (2,))))
    assert Interface.of(env, bins=bins).observations.space.sizes == sizes


@pytest.mark.parametrize(
    ("observations", "bins", "message"),
    [
        (REAL, [2, 4], "could be cuts"),
        (REAL, [1.0, 0.5], "rising"),
        (REAL, 2.5, "whole number"),
        (REAL, [[0], [0], [0]], "3 entries"),
        (REAL, {"state_0": 2}, "unbounded in state_1"),
        (REAL, {"stat_0": 2}, "Did you mean"),
        (spaces.Box(0, np.inf, (1,), np.int32), None, "Give bins"),
        (TWO, 4, "observes none"),
        (spaces.Text(3), 4, "no fixed list"),
    ],
)
def test_bins_that_are_refused(observations, bins, message):
    with pytest.raises(wm.ModelError, match=message):
        learned(env := Bandit(observations), bins=bins)
    assert not env.steps


def test_act_speaks_the_formats_of_the_environment():
    observations = spaces.Dict(
        action=spaces.Discrete(2, start=254, dtype=np.uint8),
        hop=spaces.Box(-1, 0, (1,), np.int16),
        next_hop=TWO,
    )
    actions = spaces.Tuple([spaces.MultiBinary([1, 1]), spaces.Dict(power=spaces.Box(0, 2))])

    def reward(seen, action):
        return (action[0].item() == seen["action"] % 2) - (action[1]["power"].item() - 1) ** 2

    env = Bandit(observations, actions, reward, lambda seen: {"hop": 1.0, "action": 2})
    result = learned(env, bins=3)
    for seen in (observations.sample() for _ in range(20)):
        assert result.act(seen) in actions
        assert reward(seen, result.act(seen)) == 1
    with pytest.raises(wm.ModelError, match="from an environment"):
        wm.learn(wm.models.multi_access(1), samples=100, method="q").act(0)


@pytest.mark.parametrize("method", ["auto", "q"])
def test_an_environment_may_edit_its_action(method):
    env = Bandit(spaces.Discrete(1), spaces.MultiBinary(2), lambda seen, action: action.sum())
    assert learned(env, method=method).value(state=0) == pytest.approx(4, abs=0.3)


def ints(*numbers):
    return np.int8(numbers)


@pytest.mark.parametrize(
    ("space", "mask"),
    [
        (spaces.Discrete(3, start=-1), ints(0, 1, 1)),
        (THREE, ints(0, 0, 0)),
        (spaces.MultiDiscrete([2, 2]), (ints(1, 0), ints(1, 1))),
        (spaces.MultiDiscrete([[2], [3]]), ((ints(0, 0),), (ints(1, 0, 1),))),
        (spaces.MultiBinary(2), ints(1, 0)),
        (spaces.MultiBinary([2, 2]), ints([0, 2], [2, 1])),
        (spaces.Tuple([THREE, spaces.MultiBinary(1)]), (None, ints(1))),
        (
            spaces.Dict(b=THREE, a=spaces.Tuple([TWO, TWO])),
            {"a": (ints(0, 1), None), "b": ints(1, 1, 0)},
        ),
    ],
)
def test_a_mask_allows_what_gymnasium_draws_under_it(space, mask):
    env = Bandit(TWO, space, lambda *_: 0, lambda seen: {"action_mask": mask})
    source = GymSource(env, np.random.default_rng(0), None)
    space.seed(0)
    drawn = {Interface.of(env).actions.read(space.sample(mask)) for _ in range(100)}
    assert set(itertools.compress(source.joint_actions, source.allowed())) == drawn


@pytest.mark.parametrize(
    "mask", [[0, 0, 0, 1, 0, 1], [0, 1, 1, 0, 1], np.array([[0, 0, 0], [1, 0, 1]], bool)]
)
def test_other_layouts_of_a_mask(mask):
    found = joint_mask(spaces.MultiDiscrete([2, 3]), (2, 3), mask, False)
    assert np.argwhere(found).tolist() == [[1, 0], [1, 2]]


@pytest.mark.parametrize(
    ("space", "mask", "message"),
    [
        (spaces.MultiDiscrete([2, 2]), ints(1, 0, 1, 1), "could have an entry"),
        (spaces.MultiDiscrete([2, 2]), ints([1, 0], [1, 1]), "could have an entry"),
        (spaces.MultiBinary(2), np.array([True, False]), "could mean"),
        (TWO, np.array([0, -np.inf]), "does not fit"),
        (THREE, [0, 1, 2], "does not fit"),
        (THREE, 1, "does not fit"),
        (spaces.Dict(a=TWO, b=TWO), {"a": ints(1, 0)}, "does not fit"),
    ],
)
def test_masks_that_are_refused(space, mask, message):
    with pytest.raises(wm.DataError, match=message):
        learned(Bandit(TWO, space, lambda *_: 0, lambda seen: {"action_mask": mask}))


@pytest.mark.parametrize("method", ["auto", "q"])
def test_a_mask_that_changes_within_a_bin_is_never_broken(method):
    def reward(seen, action):
        assert action < 2 or seen[0] > -1
        return action

    env = Bandit(REAL, THREE, reward, lambda seen: {"action_mask": ints(1, 1, seen[0] > -1)})
    result = learned(env, 2000, bins=[2, 1], method=method)
    assert [result.act([-0.5, 0]), result.act([1, 0])] == [1, 2]
    env = Bandit(REAL, info=lambda seen: {"action_mask": ints(seen[0] < 0, seen[0] > 0)})
    with pytest.raises(wm.DataError, match="no action is always allowed"):
        learned(env, bins=1, method=method)


def test_an_empty_mask_at_the_end_of_an_episode_forbids_nothing():
    class Ending(Bandit):
        def step(self, action):
            over = self.steps % 3 == 2
            return *super().step(action)[:3], over, {"action_mask": ints(0, 1, 1) * (not over)}

    assert learned(Ending(TWO, THREE), method="q").act(0) == 2


def test_masks_hold_among_too_many_actions_to_list():
    mask = ints(*[0, 1, 2] * 10)
    env = Bandit(TWO, spaces.MultiBinary(30), lambda *_: 0, lambda seen: {"action_mask": mask})
    actions = GymSource(env, np.random.default_rng(0), None).collect(50).action_indices
    assert [set(column) for column in actions.T.tolist()] == [{0}, {1}, {0, 1}] * 10


def test_hidden_states_are_not_shown():
    m = wm.Model()
    m.chain("channel", np.eye(5))
    m.chain("turn", [[0, 1], [1, 0]])
    m.start(channel=3, turn=0)
    m.hide("channel")
    m.action("rate", range(5))
    m.event("acked", lambda rate, channel: rate <= channel)
    m.observe("acked")
    env = wm.to_gymnasium(m)
    assert env.observation_space == spaces.MultiDiscrete([2, 3])
    steps = [env.reset(seed=0), env.step(3), env.step(4)]
    assert [step[0].tolist() for step in steps] == [[0, 2], [1, 1], [0, 0]]
    assert not any(step[-1] for step in steps)


@pytest.mark.parametrize("ending", ["", "env = Link()", "def env(gain=1): return Link(gain)"])
def test_an_environment_from_a_file(cli, tmp_path, ending):
    (path := tmp_path / "link.py").write_text(f"""
import gymnasium
class Link(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1), gymnasium.spaces.Discrete(2)
    def __init__(self, gain=1):
        self.gain = gain
    def reset(self, *, seed=None, options=None):
        return [0.5], {{}}
    def step(self, action):
        return [0.5], self.gain * action, False, False, {{}}
{ending}""")
    words = [] if "Link()" in ending else ["gain=-1"]
    out = tmp_path / "r.wmdp"
    printed = cli.json("learn", path, *words, "--bins", "2", "--samples", "200", "--out", out)
    assert printed["samples"] == 200
    assert wm.load(out).act([0.5]) == (not words)


def test_act_keeps_to_the_mask_of_an_observation_that_was_never_met():
    observations = spaces.Dict(x=spaces.Discrete(300), action_mask=spaces.MultiBinary(3))
    result = learned(Bandit(observations, spaces.Discrete(3, start=5)), 20, method="q")
    taken = {result.act({"x": x, "action_mask": np.int8([0, 1, 0])}) for x in range(20)}
    assert taken == {6}


def test_a_reward_may_be_an_array_of_one_number():
    env = gymnasium.wrappers.TransformReward(Bandit(TWO), lambda reward: np.array([reward]))
    assert np.asarray(learned(env, method="q").policy).tolist() == [1, 1]
