"""Intervals for the cost of a learned policy, from the start."""

import itertools
import math
from collections.abc import Callable
from functools import cache

import numpy as np

from wavemdp.core.arguments import CriterionOptions
from wavemdp.core.language.model import Model
from wavemdp.core.results import Solution
from wavemdp.core.source import Indices, Source
from wavemdp.core.support.errors import ModelError, number
from wavemdp.fitting.evidence import THIN
from wavemdp.fitting.fit import Fit
from wavemdp.learning.model_based.errors import (
    REFITS,
    doubly_robust,
    repeated,
    resampled,
    visits,
)
from wavemdp.solvers.exact import evaluate

_TAIL = 0.005  # a rollout stops when this share of the discounted weight is left
_LONGEST = 10_000  # steps of a rollout that no discount or horizon ends
_BATCH = 500  # steps in one batch of a long-run mean, so that batches are nearly independent
_MOST_THIN_TIME = 0.25  # past this share of a policy's slots, a log says too little about it


def level_of(interval: bool | float | None) -> float | None:
    """The confidence level that the `interval` option asks for."""
    if interval is None or isinstance(interval, bool | np.bool_):
        return 0.9 if interval else None
    if not 0 < (level := number("interval", interval)) < 1:
        raise ModelError(f"interval must be True or a level such as 0.9, not {interval!r}.")
    return level


def rolled_out(
    source: Source, solution: Solution, count: int, level: float, rng: np.random.Generator
) -> tuple[float, float]:
    """A Student interval from fresh runs of a solution's policy, in its own unit.

    Where a run is cut short, the solution's value stands for the rest.
    """
    choices, timed = solution.policy.choices, int(bool(solution.horizon))
    sign = -1.0 if source.rewards else 1.0
    discount = 1.0 if solution.discount is None else solution.discount

    @cache
    def entry(state: Indices, time: int) -> tuple[np.ndarray, np.ndarray]:
        return choices.at(np.array([state]), time)[0], source.allowed()

    def choose(state: Indices, time: int = 0) -> Indices:
        choice, allowed = entry(state, time)
        action = rng.choice(len(choice), p=choice) if choice.ndim else int(choice)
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
    results = repeated(episode if solution.gain is None else batch, count, "Rolling out")
    source.restart(true_start=False)
    return _around(results.mean(), results.std(ddof=1) / math.sqrt(count), count, level)


def from_log(
    fit: Fit,
    solution: Solution,
    refit: Callable[[np.ndarray], Model],
    options: CriterionOptions,
    level: float,
    rng: np.random.Generator,
) -> tuple[tuple[float, float] | None, str]:
    """An interval with no fresh samples, and a note. `refit` gives the model under row weights.

    The doubly robust error allows for a wrong form of the fit. The resampled one allows for
    errors that many unseen pairs share. The larger is taken.
    """
    thin = fit.evidence.at(solution.policy.states.multi_indices()) < THIN
    times = [(w @ (chances * thin).sum(axis=1), w.sum()) for _, w, chances in visits(solution)]
    if (share := np.divide(*np.sum(times, axis=0))) > _MOST_THIN_TIME:
        return None, f"no interval: the policy spends {share:.0%} of its time on thin evidence"

    def cost(weights: np.ndarray) -> float:
        return evaluate(refit(weights), solution.policy, **options).achieved

    centre, error = doubly_robust(fit.rows, solution)
    error = max(error, float(resampled(cost, round(fit.rows.weights.sum()), rng)))
    note = f"the {level:.0%} interval is model-based: it misses any event that the log never shows"
    return _around(centre, error, REFITS, level), note


def _around(centre: float, error: float, count: int, level: float) -> tuple[float, float]:
    """Student's interval for a standard `error` that was estimated from `count` draws."""
    from scipy.special import stdtrit

    half = stdtrit(count - 1, (1 + level) / 2) * error
    return float(centre - half), float(centre + half)
