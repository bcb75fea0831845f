"""The default learner: find the sub-chains in the samples, fit them, and solve the fit exactly."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from wavemdp.core.arguments import CriterionOptions
from wavemdp.core.language.model import Model
from wavemdp.core.log import Log
from wavemdp.core.results import Learned, Solution, require_policy
from wavemdp.core.source import Source, check_listable
from wavemdp.core.support.errors import DataError, whole
from wavemdp.fitting.evidence import THIN, allowed_by_masks
from wavemdp.fitting.fit import Fit, Fitter
from wavemdp.fitting.history import History
from wavemdp.fitting.notes import evidence_notes
from wavemdp.learning.model_based import intervals
from wavemdp.learning.model_based.explore import Explorer
from wavemdp.sampling.simulator import simulate
from wavemdp.solvers.criteria.episodes import EndlessError
from wavemdp.solvers.exact import chosen_criterion, evaluate, solve

# A simulator that restarts anywhere does not show its true start. One sample in 100 is taken from
# there, up to 200, which puts each start probability within about 0.07.
_SAMPLES_PER_START, _MOST_STARTS = 100, 200
# A model-based interval needs 20 rows behind all but 2% of 20,000 slots of the policy.
_ENOUGH_ROWS, _MOST_THIN_TIME, _CHECKED_SLOTS = 4 * THIN, 0.02, 20_000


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
    options: CriterionOptions = {"discount": discount, "criterion": criterion, "horizon": horizon}
    chosen_criterion(Model(), **options)  # a mistake should show before any sample is spent
    level, rollouts = intervals.level_of(interval), whole("rollouts", rollouts, 2, 10**7)
    structure, history = source.structure, History(source, budgets, resume)
    fitter = Fitter(structure)
    check_listable(structure.actions)
    explorer = Explorer(source, fitter, history, rng) if source.live else None
    starts: list[np.ndarray] = []
    for before, budget in zip([0, *budgets], budgets, strict=False):
        wanted = min(math.ceil(budget / _SAMPLES_PER_START), _MOST_STARTS) * bool(source.trajectory)
        if explorer:
            explorer.run(budget - before - (wanted - len(starts)))
            starts += _from_the_start(source, history, wanted - len(starts))
        else:
            history.add(source.collect(budget - before))
        log = history.log
        fit = fitter.fit(
            log,
            discount=discount,
            allowed=allowed_by_masks(structure, history.masks),
            caution="if tabular" if explorer else "always",
            starts=np.array(starts) if starts else None,
        )
        try:
            solution = solve(fit.model, **options)
        except EndlessError as error:
            raise DataError(
                f"{len(log):,} samples do not show episodes that always end, which discount 1 "
                f"needs. Give more samples or a discount below 1. In the fitted model: {error}"
            ) from None
        thin = float((fit.evidence.at(fit.evidence.sample_states()) < THIN).any(axis=1).mean())
        details: dict[str, object] = {"thin_share": thin}
        details |= {} if solution.gain is None else {"gain": solution.gain}
        notes = [*fit.notes, *evidence_notes(thin, len(log))]
        if level and source.live:
            spent = source.samples
            details["interval"] = intervals.rolled_out(source, solution, rollouts, level)
            details["rollout_samples"] = source.samples - spent
            notes.append(f"the {level:.0%} interval comes from {rollouts:,} fresh rollouts")
        elif level:
            details["interval"], note = _model_based(
                fitter, fit, log, solution, options, level, rng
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


def _from_the_start(source: Source, history: History, count: int) -> list[np.ndarray]:
    """Add samples to the history that each begin at the true start, and return their states."""
    starts = []
    for _ in range(count):
        source.restart()
        history.add(log := source.collect(1))
        starts.append(log.states[0])
        source.restart(true_start=False)
    return starts


def _model_based(
    fitter: Fitter,
    fit: Fit,
    log: Log,
    solution: Solution,
    options: CriterionOptions,
    level: float,
    rng: np.random.Generator,
) -> tuple[tuple[float, float] | None, str]:
    """The fitted model's own interval, if the policy keeps to where the log has evidence."""
    run = simulate(fit.model, solution.policy, steps=_CHECKED_SLOTS, seed=rng)
    evidence = fit.evidence.at(run.states)[np.arange(len(run)), run.choices]
    if (share := float((evidence < _ENOUGH_ROWS).mean())) > _MOST_THIN_TIME:
        return None, f"no interval: the policy spends {share:.0%} of its time on thin evidence"

    def cost(result: Solution) -> float:
        return result.start_value if result.start_gain is None else result.start_gain

    def refit(weights: np.ndarray) -> float:
        model = fitter.fit(log, weights, search=False).model
        return cost(evaluate(model, solution.policy, **options))

    bounds = intervals.resampled(cost(solution), refit, len(log), level, rng)
    return bounds, f"the {level:.0%} interval is model-based: it holds only if the fit's form does"
