"""One large solve, in a process of its own so that its peak memory can be read."""

import json
import sys
import time

import numpy as np

import wavemdp as wm
from benchmarks.timing import peak_bytes


def measure(name, parameters, whole):
    """Seconds from the declared model to its values: all of them, or some on demand."""
    wm.solve(wm.models.multi_access(3, 8, 4, channel_memory=0.5)).values[0]  # loads the kernels
    np.asarray(wm.solve(wm.models.multi_access()).values)
    model = wm.models.BUILT_IN[name](**parameters)
    began = time.perf_counter()
    result = wm.solve(model)
    space = result.values.states
    multi_indices = space.multi_indices(np.random.default_rng(0).integers(space.size, size=20))
    if whole:
        np.asarray(result.values)
    else:
        for multi_index in multi_indices:
            result.value(**space.decode(multi_index)), result.policy(**space.decode(multi_index))
    seconds = time.perf_counter() - began
    peak = peak_bytes()
    return {
        "seconds": seconds,
        "bytes": peak,
        "bound": result.error_bound,
        "check": check(model, result),
    }


def check(model, result):
    """How many standard errors simulated slots lie from the Bellman equation. Under 4 is right.

    No other solver holds these models, and the simulator shares no arithmetic with the solver.
    """
    log = wm.simulate(model, steps=200_000, seed=0)
    q = result.q.at(log.states)[np.arange(len(log)), log.choices]
    surprise = log.costs + model.discount * result.values.at(log.next_states) - q
    return abs(surprise.mean()) / surprise.std() * np.sqrt(len(log))


if __name__ == "__main__":
    print(json.dumps(measure(*json.loads(sys.argv[1]))))
