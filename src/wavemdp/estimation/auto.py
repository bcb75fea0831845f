"""The default estimator: fit the sub-chains to the samples, and evaluate the fit exactly."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from wavemdp.core.language.space import Space
from wavemdp.core.log import Log
from wavemdp.core.policies.policy import Policy
from wavemdp.core.results import Learned
from wavemdp.core.source import Source
from wavemdp.core.structure import Structure
from wavemdp.fitting.coverage import THIN
from wavemdp.fitting.fit import Fitter
from wavemdp.fitting.history import History, tolerance
from wavemdp.fitting.notes import evidence_notes
from wavemdp.solvers.exact import evaluate


def estimate_structured(
    source: Source,
    budgets: Sequence[int],
    discount: float,
    rng: np.random.Generator,
    *,
    policy: Policy | None = None,
    resume: Learned | None = None,
    criterion: str = "discounted",
    horizon: int | None = None,
) -> Iterator[Learned]:
    """The cost-to-go of a policy; with none, that of whatever chose a log's actions."""
    structure, history = source.structure, History(source, budgets, resume)
    if policy is None and structure.actions.size > 1:
        structure = Structure(structure.states, Space({}))
    fitter = Fitter(structure)
    for budget in budgets:
        history.add(source.collect(budget - source.samples, policy))
        result = from_log(
            fitter, history.log, policy, discount, criterion=criterion, horizon=horizon
        )
        yield replace(result, samples=history.samples, details={**result.details, **history.kept()})


def from_log(
    fitter: Fitter,
    log: Log,
    policy: Policy | None,
    discount: float,
    weights: np.ndarray | None = None,
    *,
    search: bool = True,
    criterion: str = "discounted",
    horizon: int | None = None,
) -> Learned:
    """The estimate from rows that each count by their weight. See `Fitter.fit`."""
    if not fitter.structure.actions.names:
        log = replace(log, actions=None)
    fit = fitter.fit(log, weights, discount=discount, search=search)
    solution = evaluate(
        fit.model,
        policy,
        discount=discount,
        criterion=criterion,
        horizon=horizon,
        tol=tolerance(log),
    )
    multi_indices = fit.coverage.checked()
    evidence = fit.coverage.at(multi_indices)
    if policy is not None:
        chosen = policy.choices.at(multi_indices)
        taken = chosen > 0 if chosen.ndim > 1 else chosen[:, None] == np.arange(evidence.shape[1])
        evidence = np.where(taken, evidence, np.inf)
    details = {"thin_share": float((evidence < THIN).any(axis=1).mean())}
    details |= {} if solution.gain is None else {"gain": solution.gain}
    return Learned(
        method="auto",
        samples=len(log),
        discount=discount,
        values=solution.values,
        policy=policy,
        model=fit.model,
        details=details,
        notes=(*fit.notes, *evidence_notes(details["thin_share"], len(log))),
    )
