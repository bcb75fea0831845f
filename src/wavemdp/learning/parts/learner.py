"""`learn` and `estimate` on a network of many parts: fit each part, and then plan or simulate."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from wavemdp.core.language.model import Model
from wavemdp.core.log import Log
from wavemdp.core.policies.policy import BasePolicy
from wavemdp.core.results import Learned
from wavemdp.core.source import Source
from wavemdp.core.support.errors import ModelError
from wavemdp.fitting.history import History
from wavemdp.learning.model_based.count_based import EPSILON
from wavemdp.learning.online.parts import PartsOptimist
from wavemdp.learning.parts.fit import PartsFitter
from wavemdp.learning.parts.split import kinds_of
from wavemdp.learning.parts.values import SimulatedValues
from wavemdp.planning.planner import plan
from wavemdp.sampling.monte_carlo import monte_carlo
from wavemdp.solvers.exact import chosen_criterion

_SLOTS = 10_000  # of each of the 20 runs behind an estimate
_FIRST_STRETCH, _GROWTH = 200, 4  # random slots, and the growth of the samples between two plans
# From a fitted model and its discount: a policy, and what it achieves there.
Judge = Callable[[Model, float | None], tuple[Any, float]]


def learn_parts(
    source: Source,
    budgets: Sequence[int],
    discount: float,
    rng: np.random.Generator,
    *,
    resume: Learned | Log | None = None,
    criterion: str = "discounted",
) -> Iterator[Learned]:
    """Explore, fit each part, and `plan` on the fit."""

    def planned(model: Model, discount: float | None) -> tuple[BasePolicy, float]:
        found = plan(model, discount=discount, criterion=criterion, seed=rng)
        return found.policy, found.achieved

    return _results(source, budgets, checked(discount, criterion), rng, resume, None, planned)


def estimate_parts(
    source: Source,
    budgets: Sequence[int],
    discount: float,
    rng: np.random.Generator,
    *,
    policy: BasePolicy | None,
    resume: Learned | Log | None = None,
    criterion: str = "discounted",
) -> Iterator[Learned]:
    """Follow a policy, fit each part, and simulate the policy on the fit."""

    def simulated(model: Model, discount: float | None) -> tuple[BasePolicy | None, float]:
        return policy, monte_carlo(
            model, policy, steps=_SLOTS, discount=discount, seed=rng
        ).achieved

    return _results(source, budgets, checked(discount, criterion), rng, resume, policy, simulated)


def checked(discount: float, criterion: str) -> float | None:
    """The discount as the planner takes it. A mistake should show before any sample is spent."""
    chosen_criterion(Model(), discount, criterion, None)
    if criterion != "average" and discount == 1:
        raise ModelError('Many parts need a discount below 1, or criterion="average".')
    return None if criterion == "average" else discount


def _results(
    source: Source,
    budgets: Sequence[int],
    discount: float | None,
    rng: np.random.Generator,
    resume: Learned | Log | None,
    sampled: BasePolicy | None,
    judge: Judge,
) -> Iterator[Learned]:
    history, fitter = (
        History(source, budgets, resume),
        PartsFitter(source.structure, kinds_of(source.structure)),
    )
    # Restarts from anywhere show every state of a part. On one path, it takes a plan to get there.
    explores = sampled is None and source.live and bool(source.structure.actions.names)
    explorer = PartsOptimist(source.structure, rng) if explores and not source.trajectory else None
    for before, budget in zip([0, *budgets], budgets, strict=False):
        if explorer:
            _explore(source, history, explorer, budget - before)
        elif budget > before:
            history.add(source.collect(budget - before, sampled))
        log = history.log
        fits = [fit for fit, _ in fitter.fit(log)]
        model = fitter.joined(fits, [fit.cost for fit in fits], log, discount)
        policy, achieved = judge(model, discount)
        copies = [len(kind.members) for kind in fitter.kinds]
        thin = [fit.evidence.thin_share() for fit in fits]
        details = {"achieved": achieved, "thin_share": float(np.average(thin, weights=copies))}
        details |= {"gain": achieved} if discount is None else {}
        notes = [f"{sum(copies):,} parts of {len(copies):,} kinds were fitted; in the first:"]
        notes += fits[0].notes
        if not fitter.named:
            notes.append("the samples do not name each part's cost, so regression split the total")
        if explores and source.trajectory:
            notes.append("exploration took random actions within the limits, from random states")
        yield Learned(
            method="auto",
            samples=history.samples,
            discount=1.0 if discount is None else discount,
            policy=policy,
            values=SimulatedValues(model, policy, discount, int(rng.integers(1 << 63))),
            model=model,
            details=details | history.kept(),
            notes=tuple(notes),
        )


def _explore(source: Source, history: History, explorer: PartsOptimist, steps: int) -> None:
    """Add samples in stretches. Each follows the optimistic plan, with some random slots."""
    wanted = len(history) + steps
    while (count := len(history)) < wanted:
        if count >= _FIRST_STRETCH:
            explorer.replan(history.log, {}, search=True)
        steps = min(max((_GROWTH - 1) * count, _FIRST_STRETCH), wanted - count)
        history.add(source.collect(steps, explorer.policy, EPSILON))
