"""Trials in other processes and on threads run as they do in this one."""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gymnasium.envs.toy_text import FrozenLakeEnv
from threadpoolctl import threadpool_info, threadpool_limits

import wavemdp as wm
from wavemdp.experiments.contenders import EnvLearner
from wavemdp.experiments.parcels import parcels
from wavemdp.experiments.terms import Terms
from wavemdp.experiments.trials import Trial

LAKE = """
import numpy as np
from gymnasium.envs.toy_text import FrozenLakeEnv

ACTION = 0

class Lake(FrozenLakeEnv):
    def __init__(self):
        super().__init__()
        self.visits = np.zeros(200_000)

    def step(self, action):
        self.visits[self.s] += 1
        return super().step(action)

def learner(env, samples, seed):
    return [ACTION] * 16
"""


def test_workers_write_to_large_arrays_and_see_the_users_file_as_it_is_here(tmp_path, monkeypatch):
    (tmp_path / "my_lake.py").write_text(LAKE)
    monkeypatch.syspath_prepend(tmp_path)
    import my_lake

    my_lake.ACTION = 1
    given = {"methods": ["q", my_lake.learner], "samples": [100], "seeds": 1, "discount": 0.9}
    serial, spread = (wm.compare(my_lake.Lake(), **given, jobs=jobs) for jobs in (1, 2))
    assert spread.error.isna().all()
    assert spread.cost_gap.tolist() == pytest.approx(serial.cost_gap.tolist())


def test_trials_on_threads_share_no_environment_and_leave_the_process_as_it_was():
    def learner(env, samples, seed):
        env.unwrapped.owner = threading.get_ident()
        time.sleep(0.1 * (1 + seed))  # the first to begin is the first to end
        assert env.unwrapped.owner == threading.get_ident()
        return np.zeros(16, int)

    env, contender = FrozenLakeEnv(), EnvLearner("mine", learner)
    model = wm.from_gymnasium(env, discount=0.9)
    packed = parcels([Trial(model, contender, [10], seed, Terms(), env) for seed in range(3)])
    packed[0].run()  # loads every library
    with threadpool_limits(2), ThreadPoolExecutor(3) as threads:
        before = sys.stdout, threadpool_info()
        rows = [row for each in threads.map(lambda parcel: parcel.run(), packed) for row in each]
        assert (sys.stdout, threadpool_info()) == before
    assert [row.get("error") for row in rows] == [None] * 3
    assert "The worker has wavemdp" in packed[0]._replace(version="0.0").run()[0]["error"]


def test_what_cannot_be_sent_is_refused_with_the_remedy():
    (env := FrozenLakeEnv()).lock = threading.Lock()
    with pytest.raises(wm.ModelError, match="Use jobs=1"):
        wm.compare(env, ["q"], samples=[100], discount=0.9, jobs=2)
