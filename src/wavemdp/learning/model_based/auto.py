"""The default learner: find the sub-chains in the samples, fit them, and solve the fit exactly."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from wavemdp.core.language.model import Model
from wavemdp.core.log import Log
from wavemdp.core.results import Learned, Solution, require_policy
from wavemdp.core.source import LiveSource, Source
from wavemdp.core.support.errors import DataError, whole
from wavemdp.fitting.coverage import THIN, mask_rule
from wavemdp.fitting.fit import Fit, Fitter
from wavemdp.fitting.history import History, tolerance
from wavemdp.fitting.notes import evidence_notes
from wavemdp.learning.model_based import intervals
from wavemdp.learning.model_based.explore import Explorer
from wavemdp.sampling.sampler import AGE, DEADLINE, ENDED, STATE
from wavemdp.sampling.simulator import simulate
from wavemdp.sampling.source import ModelSource
from wavemdp.solvers.criteria.episodes import EndlessError
from wavemdp.solvers.exact import chosen_goal, evaluate, solve

_START_DRAWS = 200
_MOST_THIN_TIME = 0.02  # of the policy's slots, for a model-based interval


def learn_structured(
    source: Source,
    budgets: Sequence[int],
    discount: float,
    rng: np.random.Generator,
    *,
    resume: Learned | None = None,
    interval: bool | float = False,
    rollouts: int = 100,
    criterion: str = "discounted",
    horizon: int | None = None,
) -> Iterator[Learned]:
    """Explore, fit a `Model` and solve it.

    `resume` adds the samples of an earlier result. `interval` (True, or a level) bounds the
    policy's cost from the start, by `rollouts` further runs or, from a log, by the fitted model.
    """
    goal: dict[str, Any] = {"discount": discount, "criterion": criterion, "horizon": horizon}
    chosen_goal(Model(), **goal)  # a mistake should show before any sample is spent
    level, rollouts = intervals.level_of(interval), whole("rollouts", rollouts, 2, 10**7)
    structure, history = source.structure, History(source, budgets, resume)
    fitter = Fitter(structure)
    explorer = Explorer(source, fitter, history, rng) if isinstance(source, LiveSource) else None
    for before, budget in zip([0, *budgets], budgets, strict=False):
        if explorer:
            explorer.run(budget - before)
        else:
            history.add(source.collect(budget - before))
        log = history.log
        fit = fitter.fit(
            log,
            discount=discount,
            allowed=mask_rule(structure, history.masks),
            caution="if flat" if explorer else "always",
            starts=_starts(source),
        )
        try:
            solution = solve(fit.model, **goal, tol=tolerance(log))
        except EndlessError as error:
            raise DataError(
                f"{len(log):,} samples do not show episodes that always end, which discount 1 "
                f"needs. Give more samples or a discount below 1. In the fitted model: {error}"
            ) from None
        thin = float((fit.coverage.at(fit.coverage.checked()) < THIN).any(axis=1).mean())
        details: dict[str, Any] = {"thin_share": thin}
        details |= {} if solution.gain is None else {"gain": solution.gain}
        notes = [*fit.notes, *evidence_notes(thin, len(log))]
        if level and isinstance(source, LiveSource):
            spent = source.samples
            with _aside(source):
                details["interval"] = intervals.rolled_out(source, solution, rollouts, level)
            details["rollout_samples"] = source.samples - spent
            notes.append(f"the {level:.0%} interval comes from {rollouts:,} fresh rollouts")
        elif level:
            details["interval"], note = _model_based(fitter, fit, log, solution, goal, level, rng)
            notes.append(note)
        yield Learned(
            method="auto",
            samples=history.samples,
            discount=discount,
            policy=replace(require_policy(solution), guessed=not structure.known),
            values=solution.values,
            q=solution.q,
            model=fit.model,
            details=details | history.kept(),
            notes=tuple(notes),
        )


@contextmanager
def _aside(source: LiveSource) -> Iterator[None]:
    """Let a simulator go on afterwards with the restarts that it had."""
    if not isinstance(source, ModelSource):
        yield
        return
    saved = source.registers.copy()
    yield
    source.registers[STATE:] = saved[STATE:]
    source.registers[[AGE, DEADLINE, ENDED]] = saved[[AGE, DEADLINE, ENDED]]


def _starts(source: Source) -> np.ndarray | None:
    """Draws of a simulator's true start, which its samples do not show. They take no step."""
    if not isinstance(source, ModelSource):
        return None
    found = []
    with _aside(source):
        for _ in range(_START_DRAWS):
            source.restart()
            found.append(source.state)
    return source.structure.states.multi_indices(found)


def _model_based(
    fitter: Fitter,
    fit: Fit,
    log: Log,
    solution: Solution,
    goal: dict[str, Any],
    level: float,
    rng: np.random.Generator,
) -> tuple[tuple[float, float] | None, str]:
    """The fitted model's own interval, if the policy keeps to where the log has evidence."""
    run = simulate(fit.model, solution.policy, steps=20_000, seed=rng)
    evidence = fit.coverage.at(run.states)[np.arange(len(run)), run.choices]
    if (share := float((evidence < 4 * THIN).mean())) > _MOST_THIN_TIME:
        return None, f"no interval: the policy spends {share:.0%} of its time on thin evidence"

    def cost(result: Solution) -> float:
        return result.start_value if result.gain is None else result.gain

    def refit(weights: np.ndarray) -> float:
        model = fitter.fit(log, weights, search=False).model
        return cost(evaluate(model, solution.policy, **goal, tol=tolerance(log)))

    bounds = intervals.resampled(cost(solution), refit, len(log), level, rng)
    return bounds, f"the {level:.0%} interval is model-based: it holds only if the fit's form does"
