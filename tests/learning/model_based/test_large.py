"""Large jobs are refused before the first sample or explored with a plan, and lose no sample."""

import gymnasium
import numpy as np
import pytest

import wavemdp as wm
from wavemdp.learning.model_based import explore, replanning


class Counted(gymnasium.Env):
    """Digits that count up in turn. It raises `error` in place of step `fails`."""

    def __init__(self, digits=2, fails=None, error=OSError):
        self.observation_space = gymnasium.spaces.MultiDiscrete([10] * digits)
        self.action_space = gymnasium.spaces.Discrete(2)
        self.fails, self.error, self.rewards = fails, error, []

    def reset(self, *, seed=None, options=None):
        self.state = np.zeros(self.observation_space.shape, int)
        return self.state.copy(), {}

    def step(self, action):
        if len(self.rewards) == self.fails:
            raise self.error("the testbed went away")
        self.state[action] = (self.state[action] + 1) % 10
        self.rewards.append(-float(self.state.sum()))
        return self.state.copy(), self.rewards[-1], False, False, {}


def ladder(rungs=25):
    """Random actions all but never reach the top, since a step down falls to the ground."""
    m = wm.Model(discount=0.98)
    m.state("rung", range(rungs))
    m.chain("wind", np.full((6, 6), 0.1) + 0.4 * np.eye(6))
    m.chain("rain", np.full((16, 16), 0.05) + 0.2 * np.eye(16))
    m.action("climb", [0, 1])
    m.next("rung", lambda rung, climb: min(rung + 1, rungs - 1) * climb)
    m.cost("low", lambda rung: rung < rungs - 1)
    return m


@pytest.mark.parametrize("digits", [11, 14])
def test_a_job_too_large_to_solve_takes_no_sample(digits):
    env = Counted(digits)
    with pytest.raises(wm.ModelError, match="fewer variables"):
        wm.learn(env, discount=0.9)
    with pytest.raises(wm.ModelError, match="fewer variables"):
        wm.estimate(env, policy=lambda state_0: 0, discount=0.9)
    assert not env.rewards


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
@pytest.mark.parametrize("fails", [7, 333])
def test_an_error_carries_every_sample(fails, error):
    first = wm.learn(earlier := Counted(), samples=60, discount=0.9, seed=0)
    env = Counted(fails=fails, error=error)
    with pytest.raises(error, match="testbed") as caught:
        wm.learn(env, samples=1000, resume=first, seed=0)
    assert (-caught.value.log.costs).tolist() == earlier.rewards + env.rewards
    assert len(env.rewards) == fails


def test_an_error_of_the_solver_carries_every_sample():
    with pytest.raises(wm.DataError, match="discount") as caught:
        wm.learn(Counted(), samples=200, discount=1, seed=0)
    assert len(caught.value.log) == 200


def test_a_few_backups_a_stretch_explore_deeply(monkeypatch):
    monkeypatch.setattr(replanning, "SOLVED_PAIRS", 0)
    assert wm.learn(ladder(), samples=1500, trajectory=None, seed=0).log.states[:, 0].max() == 24


def test_with_no_plan_the_rarer_action_is_taken(monkeypatch):
    monkeypatch.setattr(explore, "_MOST_PLANNED_PAIRS", 0)
    first = wm.learn(wm.simulate(ladder(), lambda rung: 0, steps=400, seed=0), structure=ladder())
    more = wm.learn(ladder(), samples=100, trajectory=None, resume=first, seed=0).log[400:]
    assert more.choices[more.states[:, 0] == 0].mean() > 0.9
    assert more.choices.mean() > 0.8
