"""Intervals for the cost of a learned policy, from the start."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from wavemdp.core.results import Solution
from wavemdp.core.source import LiveSource
from wavemdp.core.support import progress
from wavemdp.core.support.errors import ModelError, number

_TAIL = 0.005  # a rollout stops when this share of the discounted weight is left
_LONGEST = 10_000  # steps of a rollout that no discount or horizon ends
_BATCH = 500  # steps in one batch of a long-run mean
_DRAWS = 60


def level_of(interval: Any) -> float | None:
    """The confidence level that the `interval` option asks for."""
    if interval is None or isinstance(interval, bool | np.bool_):
        return 0.9 if interval else None
    if not 0 < (level := number("interval", interval)) < 1:
        raise ModelError(f"interval must be True or a level such as 0.9, not {interval!r}.")
    return level


def rolled_out(
    source: LiveSource, solution: Solution, count: int, level: float
) -> tuple[float, float]:
    """A Student interval from fresh runs of a solution's policy, in its own unit.

    Where a run is cut short, the solution's value stands for the rest.
    """
    policy, states, timed = solution.policy, source.structure.states, bool(solution.horizon)
    assert policy is not None
    sign, discount = (
        -1.0 if source.rewards else 1.0,
        1.0 if solution.discount is None else solution.discount,
    )

    @cache
    def action(state: int, time: int) -> int:
        chosen, allowed = (
            policy.choices.at(states.multi_indices([state]), time)[0],
            source.allowed(state),
        )
        return int(chosen if allowed[chosen] else allowed.argmax())

    def batch() -> float:
        return sign * sum(source.step(action(source.state, 0))[0] for _ in range(_BATCH)) / _BATCH

    def episode() -> float:
        source.restart()
        total, weight = 0.0, 1.0
        for time in range(1, (solution.horizon or _LONGEST) + 1):
            cost, reached, ended = source.step(action(source.state, (time - 1) * timed))
            total, weight = total + weight * sign * cost, weight * discount
            if ended or time == solution.horizon:
                return total
            if weight < _TAIL or not source.age:
                break
        return total + weight * float(
            solution.values.at(states.multi_indices([reached]), time * timed)[0]
        )

    if solution.gain is not None:
        source.restart()
        batch()  # to forget the start
    results = _repeated(episode if solution.gain is None else batch, count, "Rolling out")
    return _around(results.mean(), results.std(ddof=1) / math.sqrt(count), count, level)


def resampled(
    centre: float,
    refit: Callable[[np.ndarray], float],
    rows: int,
    level: float,
    rng: np.random.Generator,
) -> tuple[float, float]:
    """An interval from a model's posterior: `refit` gives the cost under Dirichlet row weights."""
    results = _repeated(lambda: refit(rng.exponential(size=rows)), _DRAWS, "Resampling")
    return _around(centre, results.std(ddof=1), _DRAWS, level)


def _repeated(draw: Callable[[], float], count: int, task: str) -> np.ndarray:
    results = np.empty(count)
    for done in range(count):
        progress.report(task, done, count)
        with progress.watching(None):
            results[done] = draw()
    return results


def _around(centre: float, error: float, count: int, level: float) -> tuple[float, float]:
    from scipy.special import stdtrit

    half = stdtrit(count - 1, (1 + level) / 2) * error
    return float(centre - half), float(centre + half)
