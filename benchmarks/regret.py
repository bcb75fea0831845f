"""The cost paid while learning: `python -m benchmarks.regret`.

The agent sees an environment's spaces and no structure.
"""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

import wavemdp as wm
from benchmarks.live_models import TUNED_ON, UNSEEN
from benchmarks.samples import main, spread
from benchmarks.timing import Row

SLOTS = 20_000


def live(model: wm.Model, seed: int, slots: int = SLOTS) -> tuple[float, float]:
    """An agent's mean cost per slot, and its microseconds of processor time per slot."""
    env = wm.to_gymnasium(model)
    agent, observation = wm.Agent(env, seed=seed), env.reset(seed=seed)[0]
    paid, began = 0.0, time.process_time()
    for _ in range(slots):
        action = agent.act(observation)
        before = time.process_time()
        observation, reward, *_ = env.step(action)
        began += time.process_time() - before
        agent.observe(reward=reward)
        paid -= float(reward)
    return paid / slots, 1e6 * (time.process_time() - began) / slots


def q_pays(model: wm.Model, seed: int, setting: dict[str, Any]) -> float:
    result = wm.learn(model, method="q", online=True, samples=SLOTS, seed=seed, **setting)
    return float(result.details["paid"].mean())


def best_setting(model: wm.Model) -> dict[str, Any]:
    """The best of 48 settings of Q-learning for this model, on seeds that are not used again."""
    aims: list[dict[str, Any]] = [
        {"discount": 0.8},
        {"discount": 0.9},
        {},
        {"criterion": "average"},
    ]
    grid = itertools.product(aims, [0, 0.02, 0.1], ["rescaled", "harmonic", 0.1, 0.3])
    settings = [aim | {"epsilon": epsilon, "step_size": step} for aim, epsilon, step in grid]
    return min(settings, key=lambda each: sum(q_pays(model, s, each) for s in (100, 101, 102)))


def against_q(builders: Sequence[Callable[[], wm.Model]], seeds: int) -> Iterator[Row]:
    ratios = []
    live(builders[0](), 0, 1000)  # so that no compilation is timed
    for build in builders:
        model = build()
        best, setting = wm.solve(model, criterion="average").start_gain or 0.0, best_setting(model)
        paid, micros = np.array([live(model, seed) for seed in range(seeds)]).T
        ours, theirs = (
            paid - best,
            np.array([q_pays(model, s, setting) for s in range(seeds)]) - best,
        )
        ratios.append(ratio := theirs.mean() / ours.mean())
        name = f"{build.__name__}, {model.network.states.size:,} states"
        measured = f"{ours.mean():.2f} [{spread(ours, '.2f')}]; Q-learning {theirs.mean():.2f}"
        yield Row(f"{name}: regret per slot", f"{measured}: {ratio:.1f}x less", "1x", ratio >= 1)
        quick = bool(micros.mean() < 100)
        yield Row(f"{name}: microseconds a slot", spread(micros, ".0f"), "100", quick)
    mean = float(np.exp(np.log(ratios).mean()))
    yield Row("Regret, geometric mean", f"{mean:.1f}x less than Q-learning", "8x", mean >= 8)


def tuned_on(seeds: int) -> Iterator[Row]:
    return against_q(TUNED_ON, seeds)


def unseen(seeds: int) -> Iterator[Row]:
    return against_q(UNSEEN, seeds)


if __name__ == "__main__":
    main([tuned_on, unseen])
