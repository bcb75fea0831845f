"""A table of transitions is used only if the environment, as it is wrapped, follows it."""

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers

import wavemdp as wm
from wavemdp.gym import conformance


@pytest.fixture(autouse=True)
def _short_walks(monkeypatch):
    monkeypatch.setattr(conformance, "_STEPS", 2000)


class Coin(gymnasium.Env):
    """Its table says heads 1 time in 4, for a reward of 1."""

    observation_space = action_space = gymnasium.spaces.Discrete(2)
    P = [[[(0.75, 0, 0.0, False), (0.25, 1, 1.0, False)]] * 2] * 2
    initial_state_distrib = (1.0, 0.0)

    def __init__(self, heads=0.25, prize=1.0, noise=0.0, start=0, ends=False):
        vars(self).update(heads=heads, prize=prize, noise=noise, start=start, ends=ends)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.start, {}

    def step(self, action):
        state = int(self.np_random.random() < self.heads)
        reward = state * self.prize + self.noise * self.np_random.normal()
        return state, reward, self.ends, self.np_random.random() < 0.1, {}


class Counting(gymnasium.Wrapper):
    steps = 0

    def step(self, action):
        self.steps += 1
        return super().step(action)


class Tiring(Counting):
    def step(self, action):
        return super().step(action if self.steps < 500 else 0)


def lake():
    return gymnasium.make("FrozenLake-v1", map_name="8x8")


@pytest.mark.parametrize("env", [Coin(), Coin(noise=1), Counting(Coin())])
def test_a_table_that_is_followed(env):
    assert wm.solve(wm.from_gymnasium(env, discount=0.5)).start_value == pytest.approx(0.5)
    assert not getattr(env, "steps", 0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Coin(heads=0.4), "probability 0.[27]5"),
        (lambda: Coin(prize=1.01), "listed as 1 is 1.01"),
        (lambda: Coin(prize=2, noise=1), "listed as 1"),
        (lambda: Coin(start=1), "a start"),
        (lambda: Coin(ends=True), "terminated=True"),
        (lambda: gymnasium.make("Taxi-v4", fickle_passenger=True), "fickle"),
        # Random steps never reach this lake's goal.
        (lambda: Counting(wrappers.ClipReward(lake(), 0, 0.5)), "wrapper ClipReward"),
        (lambda: wrappers.StickyAction(lake(), 0.1), "StickyAction"),
        (lambda: wrappers.FlattenObservation(lake()), "spaces"),
        (lambda: wrappers.TransformAction(lake(), np.sign, None), "TransformAction"),
        (lambda: Tiring(lake()), "Tiring"),
    ],
)
def test_a_table_that_is_not_followed(make, message):
    with pytest.raises(wm.ModelError, match=message):
        wm.from_gymnasium(make(), discount=0.9)


def test_learning_goes_on_with_no_score(cli):
    words = "gym:Taxi-v4", "fickle_passenger=true", "--samples", "100", "--method", "q"
    code, out, err = cli.run("learn", *words)
    assert (code, "cost_gap" in out, "no score" in err) == (0, False, True)
