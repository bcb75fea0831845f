"""Feeding an estimator from a source, as `wavemdp.estimate` does."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from wavemdp.core.log import Log
from wavemdp.core.policies.policy import Policy
from wavemdp.core.results import Learned
from wavemdp.core.source import Source
from wavemdp.core.support import progress
from wavemdp.core.support.errors import DataError, ModelError
from wavemdp.estimation.estimator import Estimator, Problem
from wavemdp.methods import ESTIMATORS, find

_CHUNK = 1 << 18  # rows in memory at once
_IMPLAUSIBLE = 6.0  # standard deviations: an honest log is refused about once in 10^8 times


def estimates(
    method: str,
    source: Source,
    budgets: Sequence[int],
    discount: float,
    rng: np.random.Generator,
    *,
    policy: Policy | None,
    **options: object,
) -> Iterator[Learned]:
    """The result of a built-in estimator at each budget."""
    kind: type[Estimator] = find(method, ESTIMATORS)
    if policy is not None and policy.horizon and not kind.model_based:
        raise ModelError("This policy changes with time, so it has no one cost-to-go to estimate.")
    seed = int(rng.integers(1 << 62))
    problem = Problem(
        method, source.structure, discount, seed, policy=policy, source=source, budgets=budgets
    )
    # With no structure, a basis comes from the samples, so each budget needs a new estimator.
    afresh = kind.uses_basis and not source.structure.known
    estimator = None if afresh else kind(problem, **options)
    logs, used = list[Log](), 0
    take = logs.append if estimator is None else estimator.add
    for budget in budgets:
        while source.samples < budget:
            log = source.collect(min(budget - source.samples, _CHUNK), policy)
            if policy is not None and not source.live and not kind.model_based:
                log = _on_policy(log, policy)
            if len(log):
                take(log)
            used += len(log)
            progress.report("Estimating", source.samples, budgets[-1])
        if not used:
            raise DataError("No row of the log takes the action that the policy would take.")
        if afresh or estimator is None:
            log = Log.joined(logs)
            estimator = kind(replace(problem, log=log), **options)
            estimator.add(log)
        result = estimator.result(budget)
        if used < budget:
            note = f"{budget - used:,} rows do not follow the policy and were left out."
            result = replace(result, notes=(note,))
        yield result


def _on_policy(log: Log, policy: Policy) -> Log:
    """The rows of a log that are samples of the policy's own chain."""
    choices = policy.choices.at(log.states)
    if choices.ndim == 1:
        return log[choices == log.choices]
    possible = choices[np.arange(len(log)), log.choices] > 0
    log, p = log[possible], choices[possible]  # p has shape (rows, actions)
    # Leaving rows out cannot mend the odds between actions that the policy mixes, so test them.
    # Over the rows, the count of action a has variance sum p_a (1 - p_a), and the probability of
    # the action taken has variance sum (sum_a p_a^3 - (sum_a p_a^2)^2).
    deviations = (log.choices[:, None] == np.arange(p.shape[1])) - p
    excess = np.r_[deviations.sum(axis=0), (deviations * p).sum()]
    variance = np.r_[(p * (1 - p)).sum(axis=0), (p**3).sum() - ((p**2).sum(axis=1) ** 2).sum()]
    if (excess**2 > _IMPLAUSIBLE**2 * (variance + 1)).any():
        raise DataError(
            "The log's actions were not drawn with this randomised policy's probabilities. "
            "Use method='auto', which fits a model and can evaluate any policy."
        )
    return log
