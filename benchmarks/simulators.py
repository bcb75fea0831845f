"""Scores on third-party environments, learned with no wrapper, beside simple rules.

Run `python -m benchmarks.simulators`. The second part needs `pip install mobile-env`.
"""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

import gymnasium
import numpy as np

import wavemdp as wm

Env = gymnasium.Env[Any, Any]
Rule = Callable[[np.ndarray], object]
SAMPLES, SEEDS, EPISODES = 10_000, range(5), 40
STATIONS = (110, 130), (65, 80), (120, 30)  # as in the small scenario of mobile-env


def score(env: Env, act: Rule) -> float:
    """The mean total reward of some episodes, which are the same for every rule."""
    total = 0.0
    for episode in range(EPISODES):
        observation, over = env.reset(seed=10_000 + episode)[0], False
        while not over:
            observation, reward, terminated, truncated, _ = env.step(act(observation))
            total, over = total + float(reward), terminated or truncated
    return total / EPISODES


def report(make: Callable[[int], Env], rules: Mapping[str, Rule], **options: Any) -> None:
    results = [wm.learn(make(seed), samples=SAMPLES, seed=seed, **options) for seed in SEEDS]
    print("  learned:", sorted(round(score(make(99), each.act), 1) for each in results))
    for name, rule in rules.items():
        print(f"  {name}: {score(make(99), rule):.1f}")


def one_user(seed: int) -> Env:
    """It observes three connections, three relative SNRs and its utility, and toggles a link."""
    core, parts = (import_module(f"mobile_env.core.{name}") for name in ("base", "entities"))
    config = core.MComCore.default_config() | {"seed": seed, "reset_rng_episode": False}
    stations = [parts.BaseStation(i, place, **config["bs"]) for i, place in enumerate(STATIONS)]
    return core.MComCore(stations, [parts.UserEquipment(0, **config["ue"])], config)


def joining(count: int) -> Rule:
    """The rule that connects to the `count` strongest stations, the strongest first."""

    def act(seen: np.ndarray) -> np.ndarray:
        wanted = np.argsort(-seen[3:6], kind="stable")[:count]
        return np.array([next((station + 1 for station in wanted if not seen[station]), 0)])

    return act


if __name__ == "__main__":
    print("CartPole-v1")
    pushes: dict[str, Rule] = {
        "by the angle": lambda seen: int(seen[2] > 0),
        "by the angle plus its rate": lambda seen: int(seen[2] + seen[3] > 0),
    }
    report(lambda _: gymnasium.make("CartPole-v1"), pushes, bins=6, discount=0.99)
    print("mobile-env")
    rng = np.random.default_rng(0)
    joins = {
        "strongest": joining(1),
        "all": joining(3),
        "random": lambda _: rng.integers(4, size=1),
    }
    report(one_user, joins, bins=3, discount=0.9)
