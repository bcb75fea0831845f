"""The accuracy and speed of link learning and Q-learning: `python -m benchmarks.learners`.

Times are CPU times, the least of several runs, with warm caches.
"""

import random
import time
from bisect import bisect
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from unittest import mock

import gymnasium
import numba
import numpy as np

import wavemdp as wm
from benchmarks.timing import Row, show

LEVELS, CHANNELS, ARRIVAL, DISCOUNT, EPSILON, TRAJECTORY = 10, 6, 0.9, 0.9, 0.25, 5


def seconds_each(job: Callable[[int], Any], steps: int, repeats: int = 3) -> float:
    job(100)
    times = []
    for _ in range(repeats):
        began = time.process_time()
        job(steps)
        times.append(time.process_time() - began)
    return min(times) / steps


def by_hand(q: np.ndarray, costs: np.ndarray, steps: int) -> None:
    """Q-learning on the network (10, 6, 2) and no other, in plain Python over NumPy tables."""
    visits, own, draw = np.zeros(q.shape), LEVELS * CHANNELS, random.Random(0).random
    cuts = (1 - np.exp(-np.arange(1.0, CHANNELS))).tolist()
    state = 0
    for step in range(steps):
        if step % TRAJECTORY == 0:
            state = int(draw() * len(q))
        action = int(draw() * 4) if draw() < EPSILON else int(q[state].argmin())
        reached = 0
        for part, send in ((state // own, action // 2), (state % own, action % 2)):
            level = max(min(part // CHANNELS + (draw() < ARRIVAL), LEVELS - 1) - send, 0)
            reached = reached * own + level * CHANNELS + bisect(cuts, draw())
        target = costs[state, action] + DISCOUNT * q[reached].min()
        rate = 1 / (1 + (1 - DISCOUNT) * visits[state, action])
        q[state, action] += rate * (target - q[state, action])
        visits[state, action] += 1
        state = reached


@numba.njit(error_model="numpy")
def compiled_by_hand(q: np.ndarray, costs: np.ndarray, rng: Any, steps: int) -> None:
    """The same, tuned for Numba: sizes are constants, and rows are scanned without branches."""
    visits, cuts = np.zeros(q.shape), 1 - np.exp(-np.arange(1.0, CHANNELS))
    state = first = second = 0
    for step in range(steps):
        if step % TRAJECTORY == 0:
            state = int(rng.random() * len(q))
            first, second = state // (LEVELS * CHANNELS**2), state // CHANNELS % LEVELS
        action, least, spot = 0, q[state, 0], rng.random()
        for other in range(1, 4):
            action, least = (
                other if q[state, other] < least else action,
                min(least, q[state, other]),
            )
        action = int(spot * (4 / EPSILON)) if spot < EPSILON else action
        first = max(min(first + (rng.random() < ARRIVAL), LEVELS - 1) - (action >> 1), 0)
        second = max(min(second + (rng.random() < ARRIVAL), LEVELS - 1) - (action & 1), 0)
        one, two, fades, also = 0, 0, rng.random(), rng.random()
        for level in range(CHANNELS - 1):
            one, two = one + (fades > cuts[level]), two + (also > cuts[level])
        reached = ((first * CHANNELS + one) * LEVELS + second) * CHANNELS + two
        ahead = min(min(q[reached, 0], q[reached, 1]), min(q[reached, 2], q[reached, 3]))
        rate = 1 / (1 + (1 - DISCOUNT) * visits[state, action])
        q[state, action] += rate * (costs[state, action] + DISCOUNT * ahead - q[state, action])
        visits[state, action] += 1
        state = reached


def step_alone(env: gymnasium.Env[Any, Any], steps: int) -> None:
    env.reset(seed=0)
    for action in np.random.default_rng(0).integers(env.action_space.n, size=steps).tolist():
        _, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            env.reset()


def learn(source: Any, method: str, steps: int) -> None:
    wm.learn(source, method=method, samples=steps, discount=DISCOUNT, seed=0)


def rows() -> Iterator[Row]:
    model = wm.models.multi_access(combine="sum")
    costs, rng = np.ascontiguousarray(wm.to_matrices(model).costs), np.random.default_rng(0)
    python = seconds_each(lambda n: by_hand(np.zeros(costs.shape), costs, n), 100_000)
    tuned = seconds_each(lambda n: compiled_by_hand(np.zeros(costs.shape), costs, rng, n), 10**7)
    q = seconds_each(partial(learn, model, "q"), 10**7)
    link = seconds_each(partial(learn, model, "link"), 5 * 10**6) / 4
    for work, ours, rival, theirs, target in [
        ("Q-learning", q, "a Python loop", python, 100),
        ("Q-learning", q, "a Numba loop for this model", tuned, 0.5),
        ("Link learning, all chains,", link, "a Python loop", python, 50),
    ]:
        rates = f"{1e-6 / ours:.3g} against {1e-6 / theirs:.3g} million updates a second"
        ratio = theirs / ours
        label = f"{work} on (10,6,2) against {rival}"
        yield Row(label, f"{ratio:.3g}x ({rates})", f"{target}x", ratio >= target)
    with mock.patch("wavemdp.sampling.source.compile_packed", return_value=None):
        ratio = seconds_each(partial(learn, model, "q"), 10**7) / q
    work = "Q-learning on (10,6,2): the packed simulator against the plain one"
    yield Row(work, f"{ratio:.2f}x", "1.5x", ratio >= 1.5)
    for name in "Taxi-v4", "FrozenLake-v1":
        env = gymnasium.make(name)
        alone = seconds_each(partial(step_alone, env), 50_000)
        ratio = seconds_each(partial(learn, env, "q"), 50_000) / alone
        measured = f"{ratio:.2f}x the time ({alone * 1e6:.1f} µs a step alone)"
        yield Row(f"Q-learning on {name} against stepping it", measured, "1.5x", ratio <= 1.5)


def accuracy() -> Row:
    """Against Q-learning at the better of its two step sizes."""
    model, errors = wm.models.multi_access(combine="sum"), []
    for method, step_size in ("link", "harmonic"), ("q", "harmonic"), ("q", "rescaled"):
        run = partial(wm.learn, model, method=method, step_size=step_size, samples=50_000)
        errors.append([wm.score(model, run(seed=seed)).policy_error for seed in range(10)])
    link, q = errors[0], min(errors[1:], key=np.median)
    ratio = np.median(link) / np.median(q)
    shown = [f"{np.median(each):.3f} ({min(each):.3f} to {max(each):.3f})" for each in (link, q)]
    work = "Median policy error at 50,000 samples, 10 seeds: link learning against Q-learning"
    return Row(work, f"{ratio:.2f}x: {' against '.join(shown)}", "0.75x", ratio < 0.75)


if __name__ == "__main__":
    show([accuracy(), *rows()])
