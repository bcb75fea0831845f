"""Intervals for the cost of a learned policy, from the start."""

import itertools
import math
from collections.abc import Callable
from functools import cache

import numpy as np

from wavemdp.core.results import Solution
from wavemdp.core.source import Indices, Source
from wavemdp.core.support import progress
from wavemdp.core.support.errors import ModelError, number

_TAIL = 0.005  # a rollout stops when this share of the discounted weight is left
_LONGEST = 10_000  # steps of a rollout that no discount or horizon ends
_BATCH = 500  # steps in one batch of a long-run mean, so that batches are nearly independent
_REFITS = 60  # which gives their standard deviation to within about 10%


def level_of(interval: bool | float | None) -> float | None:
    """The confidence level that the `interval` option asks for."""
    if interval is None or isinstance(interval, bool | np.bool_):
        return 0.9 if interval else None
    if not 0 < (level := number("interval", interval)) < 1:
        raise ModelError(f"interval must be True or a level such as 0.9, not {interval!r}.")
    return level


def rolled_out(source: Source, solution: Solution, count: int, level: float) -> tuple[float, float]:
    """A Student interval from fresh runs of a solution's policy, in its own unit.

    Where a run is cut short, the solution's value stands for the rest.
    """
    choices, timed = solution.policy.choices, int(bool(solution.horizon))
    sign = -1.0 if source.rewards else 1.0
    discount = 1.0 if solution.discount is None else solution.discount

    @cache
    def choose(state: Indices, time: int = 0) -> Indices:
        action, allowed = choices.at(np.array([state]), time)[0], source.allowed()
        return source.joint_actions[action if allowed[action] else allowed.argmax()]

    def batch() -> float:
        return sign * sum(step.measures[0] for step in source.play(_BATCH, choose)) / _BATCH

    def episode() -> float:
        source.restart()
        total, weight, times = 0.0, 1.0, itertools.count(step=timed)
        steps = source.play(solution.horizon or _LONGEST, lambda state: choose(state, next(times)))
        for time, step in enumerate(steps, start=1):
            total, weight = total + weight * sign * step.measures[0], weight * discount
            if step.terminated or time == solution.horizon:
                return total
            if weight < _TAIL or step.truncated:
                break
        return total + weight * float(solution.values.at(np.array([step.reached]), time * timed)[0])

    if solution.gain is not None:
        source.restart()
        batch()  # to forget the start
    results = _repeated(episode if solution.gain is None else batch, count, "Rolling out")
    source.restart(true_start=False)
    return _around(results.mean(), results.std(ddof=1) / math.sqrt(count), count, level)


def resampled(
    centre: float,
    refit: Callable[[np.ndarray], float],
    rows: int,
    level: float,
    rng: np.random.Generator,
) -> tuple[float, float]:
    """An interval from a model's posterior: `refit` gives the cost under Dirichlet row weights."""
    results = _repeated(lambda: refit(rng.exponential(size=rows)), _REFITS, "Resampling")
    return _around(centre, results.std(ddof=1), _REFITS, level)


def _repeated(draw: Callable[[], float], count: int, task: str) -> np.ndarray:
    results = np.empty(count)
    for done in range(count):
        progress.report(task, done, count)
        with progress.watching(None):
            results[done] = draw()
    return results


def _around(centre: float, error: float, count: int, level: float) -> tuple[float, float]:
    """Student's interval for a standard `error` that was estimated from `count` draws."""
    from scipy.special import stdtrit

    half = stdtrit(count - 1, (1 + level) / 2) * error
    return float(centre - half), float(centre + half)
