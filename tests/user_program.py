"""A user's program, which `mypy` checks from outside the package. It is never run."""

from typing import assert_type

import gymnasium
import numpy as np
from matplotlib.figure import Figure

import wavemdp as wm

model = wm.open_model("multi-access", {"transmitters": 1})
best = wm.solve(model, subject_to={"airtime": 0.5})
assert_type(best.error_bound, float)
assert_type(best.prices["airtime"], float)
assert_type(best.metrics["airtime"], float)
assert_type(wm.score(model, lambda buffer_0: 1).cost_gap, float)

log = wm.simulate(model, best, steps=100, seed=np.random.default_rng(0))
assert_type(wm.learn(log, structure=model).samples, int)
assert_type(wm.learn(gymnasium.make("Taxi-v4"), samples=1e4, epsilon=0.1), wm.Learned)
assert_type(wm.estimation_error(wm.estimate(model, policy=best, seed=1), best), float)
assert_type(wm.OnlineEstimator([4, 2], discount=0.9).result(), wm.Learned)

table = wm.compare(model, ["q", ("link", {"aggregation": 1}), best, lambda buffer_0: 1])
assert_type(wm.plots.curves(table), Figure)
wm.sweep(wm.models.arq, {"arrival": [0.1, 0.2]}, {"best": "exact"}, samples=[1e3, 1e4])

# With --warn-unused-ignores, each of these mistakes must be found.
wm.learn("multi-access")  # type: ignore[arg-type]
wm.learn(model, seed=0.5)  # type: ignore[arg-type]
wm.plots.save(table.to_csv, 3)  # type: ignore[arg-type]
_ = best.error_bond  # type: ignore[attr-defined]
wm.slove(model)  # type: ignore[attr-defined]
