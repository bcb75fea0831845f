"""The equal terms on which methods run: the criterion, the sample budgets and the seeds."""

from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass, field

from wavemdp.core.arguments import CriterionOptions, PolicyLike, is_average, resolve_discount
from wavemdp.core.language.model import Model
from wavemdp.core.support.errors import ModelError, whole

MOST_RUNS = 100_000  # of one call: the table, and a file for each, stay quick to read
_MOST_BUDGETS = 8  # on one curve


@dataclass(frozen=True)
class Terms:
    """The arguments that every method of a comparison or a sweep is given."""

    criterion: CriterionOptions = field(default_factory=CriterionOptions)
    sampling: Mapping[str, int | None] = field(default_factory=dict)  # options of every learner
    estimating: bool = False  # the task is the cost-to-go of `policy`, and not a good policy
    policy: PolicyLike | None = None

    @property
    def arguments(self) -> dict[str, object]:
        """The keyword arguments for `learn` or `estimate`."""
        task = {"policy": self.policy} if self.estimating else self.sampling
        return {**self.criterion, **task}


def as_terms(
    model: Model,
    policy: PolicyLike | None,
    discount: float | None,
    criterion: str,
    horizon: int | None,
    trajectory: int | None,
) -> Terms:
    """Check the arguments that `compare` and `sweep` share. Defaults are passed to no method."""
    options = CriterionOptions()
    if is_average(criterion):
        options["criterion"] = criterion
    if horizon is not None:
        options["horizon"] = whole("horizon", horizon)
    resolved = resolve_discount({**options, "discount": discount}, model)
    if discount is not None:  # otherwise each model of a sweep has its own
        options["discount"] = resolved
    sampling = {"trajectory": None if trajectory is None else whole("trajectory", trajectory)}
    return Terms(options, sampling, policy is not None or not model.declared.actions, policy)


def as_budgets(samples: float | Iterable[float], curve: bool) -> list[int]:
    """Rising budgets from a list or one number, which a `curve` reaches in steps of about 3.

    >>> as_budgets(20_000, True)
    [100, 300, 1000, 3000, 10000, 20000]
    """
    if isinstance(samples, str) or not isinstance(samples, Iterable):
        last = whole("samples", samples)
        steps = [factor * 10**power for power in range(2, 18) for factor in (1, 3)]
        return [*(step for step in steps if curve and 1.5 * step <= last), last][-_MOST_BUDGETS:]
    if not (budgets := sorted({whole("samples", each) for each in samples})):
        raise ModelError("samples must hold at least one budget.")
    return budgets


def as_seeds(seeds: int | Sequence[int]) -> list[int]:
    """The seeds in a list, or as many as a count says."""
    if isinstance(seeds, str) or not isinstance(seeds, Sized):
        return list(range(whole("seeds", seeds, 1, MOST_RUNS)))
    whole("The number of seeds", len(seeds), 1, MOST_RUNS)
    return list(dict.fromkeys(whole("seed", seed, 0) for seed in seeds))
