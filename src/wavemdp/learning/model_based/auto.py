"""The default learner: find the sub-chains in the samples, fit them, and solve the fit exactly."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from wavemdp.core.arguments import CriterionOptions, PolicyLike
from wavemdp.core.language.model import Model
from wavemdp.core.log import Log
from wavemdp.core.results import Learned, Solution, require_policy
from wavemdp.core.source import LogSource, Source, check_listable
from wavemdp.core.support.errors import DataError, ModelError, whole
from wavemdp.fitting.evidence import allowed_by_masks
from wavemdp.fitting.fit import Fit, Fitter
from wavemdp.fitting.history import History
from wavemdp.fitting.notes import evidence_notes
from wavemdp.fitting.residuals import residual_notes
from wavemdp.learning.model_based import intervals
from wavemdp.learning.model_based.baseline import Baseline, given_baseline
from wavemdp.learning.model_based.budgets import Margins, draft, metric_bounds
from wavemdp.learning.model_based.explore import Explorer
from wavemdp.solvers.criteria.episodes import EndlessError
from wavemdp.solvers.exact import chosen_criterion, solve

# A simulator that restarts anywhere does not show its true start. One sample in 100 is taken from
# there, up to 200, which puts each start probability within about 0.07.
_SAMPLES_PER_START, _MOST_STARTS = 100, 200


def learn_structured(
    source: Source,
    budgets: Sequence[int],
    discount: float,
    rng: np.random.Generator,
    *,
    resume: Learned | Log | None = None,
    subject_to: Mapping[str, object] | None = None,
    baseline: PolicyLike | None = None,
    interval: bool | float = False,
    rollouts: int = 100,
    criterion: str = "discounted",
    horizon: int | None = None,
) -> Iterator[Learned]:
    """Explore, fit a `Model` and solve it.

    `resume` adds the samples of an earlier result. `interval` (True, or a level) bounds the
    policy's cost from the start, by `rollouts` further runs or, from a log, by the fitted model.
    `subject_to` is as in `solve`. `baseline` is the policy that wrote a log.
    """
    options: CriterionOptions = {"discount": discount, "criterion": criterion, "horizon": horizon}
    chosen_criterion(Model(), **options)  # a mistake should show before any sample is spent
    level, rollouts = intervals.level_of(interval), whole("rollouts", rollouts, 2, 10**7)
    structure, history = source.structure, History(source, budgets, resume)
    fitter = Fitter(structure)
    if level and (structure.timed or (isinstance(source, LogSource) and source.log.timed)):
        raise ModelError("interval= does not take slots that have a duration.")
    check_listable(structure.actions)
    if baseline is not None and source.live:
        raise ModelError("baseline= names the policy that wrote a Log, and this source is live.")
    given = None if baseline is None else given_baseline(structure, baseline)
    if first := int(subject_to is not None and source.live and not source.metrics):
        history.add(source.collect(first))  # an environment names its metrics in its first step
    bounds = [] if subject_to is None else metric_bounds(subject_to, source.metrics)
    explorer = Explorer(source, fitter, history, rng) if source.live else None
    starts: list[np.ndarray] = []

    def fitted(log: Log, weights: np.ndarray | None = None) -> Fit:
        """Search for a model or, given weights on the rows, refit the last one's numbers."""
        return fitter.fit(
            log,
            weights,
            search=weights is None,
            discount=discount,
            allowed=allowed_by_masks(structure, history.masks),
            caution="if tabular" if explorer else "states",
            starts=np.array(starts) if starts else None,
            measured=[bound.metric for bound in bounds],
        )

    for before, budget in zip([first, *budgets], budgets, strict=False):
        wanted = min(math.ceil(budget / _SAMPLES_PER_START), _MOST_STARTS) * bool(source.trajectory)
        steps = budget - before - (wanted - len(starts))
        starts += _from_the_start(source, history, wanted - len(starts))
        if explorer is None:
            history.add(source.collect(steps))
        elif bounds and horizon is None:
            # A budget is kept only if the fit is right where its policy goes.
            explorer.run(steps - steps // 2)
            explorer.run(steps // 2, draft(fitted(history.log).model, bounds, options))
        else:
            explorer.run(steps)
        log = history.log
        fit, refit = fitted(log), partial(_refitted, fitted, log)
        within = Margins(bounds, options, refit, log, rng) if bounds else None
        old = None if source.live or structure.actions.size == 1 else Baseline(fit, given, options)
        solution, details, remarks = _decided(fit, old, within, options)
        thin = fit.evidence.thin_share()
        details |= {"thin_share": thin} | ({} if solution.gain is None else {"gain": solution.gain})
        notes = [*fit.notes, *(explorer.notes if explorer else ()), *residual_notes(fit, log)]
        notes += [*remarks, *evidence_notes(thin, len(log))]
        if level and source.live:
            spent = source.samples
            details["interval"] = intervals.rolled_out(source, solution, rollouts, level, rng)
            details["rollout_samples"] = source.samples - spent
            notes.append(f"the {level:.0%} interval comes from {rollouts:,} fresh rollouts")
        elif level:
            details["interval"], note = intervals.from_log(
                fit, solution, refit, options, level, rng
            )
            notes.append(note)
        yield Learned(
            method="auto",
            samples=history.samples,
            discount=discount,
            policy=replace(require_policy(solution), guessed=not structure.known),
            values=solution.values,
            q=solution.q,
            model=fit.full_model,
            details=details | history.kept(),
            notes=tuple(notes),
        )


def _refitted(fitted: Callable[[Log, np.ndarray], Fit], log: Log, weights: np.ndarray) -> Model:
    return fitted(log, weights).model


def _decided(
    fit: Fit, old: Baseline | None, within: Margins | None, options: CriterionOptions
) -> tuple[Solution, dict[str, object], list[str]]:
    """The policy to recommend with its cost in the fitted model, and details and notes on it."""
    optimise = within.solve if within else partial(solve, **options)
    try:
        solution = old.improved(optimise) if old else optimise(fit.model)
        details, notes = old.report(solution) if old else ({}, [])
    except EndlessError as error:
        raise DataError(
            f"{fit.rows.weights.sum():,.0f} samples do not show episodes that always end, which "
            "discount 1 needs. Give more samples or a discount below 1. "
            f"In the fitted model: {error}"
        ) from None
    if old or within:
        details = {"achieved": solution.achieved, **details}
    if within:
        details["metrics"] = {name: solution.metrics[name] for name in within.sizes}
        details["margins"] = within.sizes
        notes.append(f"the budget has {within.note}")
    return solution, details, notes


def _from_the_start(source: Source, history: History, count: int) -> list[np.ndarray]:
    """Add samples to the history that each begin at the true start, and return their states."""
    starts = []
    for _ in range(count):
        source.restart()
        history.add(log := source.collect(1))
        starts.append(log.states[0])
        source.restart(true_start=False)
    return starts
