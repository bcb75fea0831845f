"""The cost paid while learning: `python -m benchmarks.regret`.

The agent sees an environment's spaces and no structure. These networks were written after its
constants had been chosen.
"""

import itertools
import math
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

import wavemdp as wm
from benchmarks.samples import main, spread
from benchmarks.timing import Row

SLOTS = 20_000
FADING = [[0.7, 0.3, 0, 0], [0.15, 0.7, 0.15, 0], [0, 0.15, 0.7, 0.15], [0, 0, 0.3, 0.7]]


def throttling() -> wm.Model:
    """Fast processing heats a modem, and a hot one drops to its slowest rate."""
    m = wm.Model(discount=0.98)
    m.state("backlog", range(16))
    m.state("heat", range(12))
    m.chain("traffic", FADING)
    m.action("clock", range(3))
    m.event("came", lambda traffic: wm.poisson(0.25 + 0.25 * traffic, 3))
    m.event("done", lambda clock, heat: wm.poisson(0.5 if heat > 9 else 0.5 + 0.7 * clock, 3))
    m.event("warmed", lambda clock: {-1: (0.6, 0.25, 0.1)[clock], 1: (0.4, 0.75, 0.9)[clock]})
    m.event("drifts", wm.bernoulli(0.3))
    m.next("backlog", lambda backlog, came, done: min(max(backlog - done, 0) + came, 15))
    m.next("heat", lambda heat, warmed, drifts: min(max(heat + warmed * drifts, 0), 11))
    m.cost("waiting", lambda backlog: 0.5 * backlog)
    m.cost("energy", lambda clock: 0.3 * clock**2)
    return m


def dozing() -> wm.Model:
    """A handset dozes to save power, and takes some slots to wake."""
    m = wm.Model(discount=0.98)
    m.state("buffer", range(14))
    m.state("depth", range(5))
    m.chain("burst", [[0.97, 0.03, 0], [0.1, 0.8, 0.1], [0, 0.2, 0.8]])
    m.chain("channel", FADING)
    m.action("doze", [0, 1])
    m.event("came", lambda burst: wm.bernoulli((0.02, 0.3, 0.8)[burst]))
    m.event("sent", lambda depth, channel: wm.bernoulli((depth == 0) * (0.4 + 0.18 * channel)))
    m.next("buffer", lambda buffer, came, sent: min(max(buffer - sent, 0) + came, 13))
    m.next("depth", lambda depth, doze: min(depth + 1, 4) if doze else max(depth - 1, 0))
    m.cost("power", lambda depth: 3 * 0.4**depth)
    m.cost("latency", lambda buffer: math.sqrt(buffer))
    return m


def splitting() -> wm.Model:
    """Send each packet over a steady slow path, or a fast one that gets blocked."""
    m = wm.Model(discount=0.98)
    m.state("slow", range(12))
    m.state("fast", range(12))
    m.chain("blockage", [[0.94, 0.06, 0], [0.1, 0.8, 0.1], [0, 0.1, 0.9]])
    m.chain("demand", [[0.9, 0.1], [0.1, 0.9]])
    m.action("path", ["slow", "fast", "refuse"])
    m.event("came", lambda demand: wm.bernoulli((0.4, 0.9)[demand]))
    m.event("left", wm.bernoulli(0.35))
    m.event("flew", lambda blockage: wm.bernoulli((0.95, 0.4, 0.05)[blockage]))
    for name, gone in ("slow", "left"), ("fast", "flew"):
        m.next(
            name,
            lambda n, out, came, path, own=name: min(max(n - out, 0) + came * (path == own), 11),
            inputs=[name, gone, "came", "path"],
        )
    m.cost("queueing", lambda slow, fast: 0.5 * (slow + fast))
    m.cost("refused", lambda came, path: 8 * came * (path == "refuse"))
    return m


MODELS = [throttling, dozing, splitting]


def live(model: wm.Model, seed: int) -> tuple[float, float]:
    """An agent's mean cost per slot, and its microseconds of processor time per slot."""
    env = wm.to_gymnasium(model)
    agent, observation = wm.Agent(env, seed=seed), env.reset(seed=seed)[0]
    paid, began = 0.0, time.process_time()
    for _ in range(SLOTS):
        action = agent.act(observation)
        before = time.process_time()
        observation, reward, *_ = env.step(action)
        began += time.process_time() - before
        agent.observe(reward=reward)
        paid -= float(reward)
    return paid / SLOTS, 1e6 * (time.process_time() - began) / SLOTS


def q_pays(model: wm.Model, seed: int, setting: dict[str, Any]) -> float:
    result = wm.learn(model, method="q", online=True, samples=SLOTS, seed=seed, **setting)
    return float(result.details["paid"].mean())


def tuned(model: wm.Model) -> dict[str, Any]:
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


def against_q(seeds: int) -> Iterator[Row]:
    ratios = []
    for build in MODELS:
        model = build()
        best, setting = wm.solve(model, criterion="average").start_gain or 0.0, tuned(model)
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


if __name__ == "__main__":
    main([against_q])
