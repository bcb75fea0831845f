"""The paper's estimators as methods of `wavemdp.estimate`."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from wavemdp.core.log import Log
from wavemdp.core.policies.policy import Policy
from wavemdp.core.results import Learned
from wavemdp.core.source import Source
from wavemdp.core.support import progress
from wavemdp.core.support.errors import DataError, ModelError
from wavemdp.estimation.counts import Steps
from wavemdp.estimation.estimator import Estimator, Setting
from wavemdp.estimation.lasso import Lasso
from wavemdp.estimation.ls_cs import LsCs
from wavemdp.estimation.plug_in import PlugIn
from wavemdp.estimation.td import TemporalDifference

ESTIMATORS: dict[str, Callable[..., Estimator]] = {
    "lasso": Lasso,
    "ls-cs": LsCs,
    "td": TemporalDifference,
    "plug-in": PlugIn,
}
_CHUNK = 1 << 18
_IMPLAUSIBLE = 6.0  # standard deviations


def options_of(estimator: Callable[..., Estimator]) -> list[inspect.Parameter]:
    """The options that an estimator takes."""
    return list(inspect.signature(estimator).parameters.values())[1:]


def _method(name: str) -> Callable[..., Iterator[Learned]]:
    own = options_of(ESTIMATORS[name])

    def run(
        source: Source,
        budgets: Sequence[int],
        discount: float,
        rng: np.random.Generator,
        *,
        policy: Policy | None = None,
        **options: Any,
    ) -> Iterator[Learned]:
        if policy is not None and policy.horizon:
            raise ModelError(
                "This policy changes with time, so it has no one cost-to-go to estimate."
            )
        seed = int(rng.integers(1 << 62))

        def build(log: Log | None) -> Estimator:
            return ESTIMATORS[name](Setting(source.structure, discount, seed, log=log), **options)

        # With no structure the basis comes from the samples, so each budget starts afresh.
        afresh = not source.structure.known and any(o.name == "basis" for o in own)
        kept: list[Log] = []
        estimator, used = None if afresh else build(None), 0
        for budget in budgets:
            while source.samples < budget:
                log = source.collect(min(budget - source.samples, _CHUNK), policy)
                if policy is not None and not source.live:
                    log = _following(log, policy)
                used += len(log)
                if afresh:
                    kept.append(log)
                elif estimator is not None and len(log):
                    estimator.add(Steps.of(log))
                progress.report("Estimating", source.samples, budgets[-1])
            if not used:
                raise DataError("No row of the log takes the action that the policy would take.")
            if afresh or estimator is None:
                estimator = build(log := Log.joined(kept))
                estimator.add(Steps.of(log))
            values, details, *_ = estimator.read()
            skipped = f"{budget - used:,} rows do not follow the policy and were left out."
            yield Learned(
                method=name,
                samples=budget,
                discount=discount,
                values=values,
                details=details,
                notes=(skipped,) * (used < budget),
            )

    # `estimate` checks the user's options against this signature.
    common = list(inspect.signature(run).parameters.values())[:-1]
    run.__dict__["__signature__"] = inspect.Signature(common + own)
    return run


lasso, ls_cs, td, plug_in = map(_method, ESTIMATORS)


def _following(log: Log, policy: Policy) -> Log:
    """The rows of a log that are samples of the policy's own chain."""
    choices = policy.choices.at(log.states)
    if choices.ndim == 1:
        return log[choices == log.choices]
    possible = choices[np.arange(len(log)), log.choices] > 0
    log, chances = log[possible], choices[possible]
    # Leaving rows out cannot mend the odds between actions that the policy mixes. Test them by
    # the count of each action, and by how often the likelier ones were taken.
    surprise = (log.choices[:, None] == np.arange(chances.shape[1])) - chances
    spread = (chances**3).sum() - ((chances**2).sum(axis=1) ** 2).sum()
    excess = np.r_[surprise.sum(axis=0), (surprise * chances).sum()]
    variance = np.r_[(chances * (1 - chances)).sum(axis=0), spread]
    if (excess**2 > _IMPLAUSIBLE**2 * (variance + 1)).any():
        raise DataError(
            "The log's actions were not drawn with this randomised policy's probabilities. "
            "Use method='auto', which fits a model and can evaluate any policy."
        )
    return log
