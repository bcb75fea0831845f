"""`compare`: methods by budgets by seeds, on one network."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

import wavemdp as wm
from wavemdp.core.language.model import Model
from wavemdp.core.overview import is_small
from wavemdp.core.policies.decisions import Decisions
from wavemdp.core.support.errors import ModelError, whole
from wavemdp.experiments.contenders import Contender, contenders
from wavemdp.experiments.summaries import tidy
from wavemdp.experiments.trials import Row, Trial, as_budgets, shared_settings
from wavemdp.experiments.workers import MOST_RUNS, run_trials

LEARNERS = "auto", "link", "q"
ESTIMATORS = "auto", "lasso", "ls-cs", "plug-in", "td"
MYOPIC = "myopic, true costs"


def compare(
    model: Any,
    methods: Any = None,
    *,
    samples: float | Sequence[float] = 100_000,
    seeds: int | Sequence[int] = 5,
    policy: Any = None,
    discount: float | None = None,
    criterion: str = "discounted",
    horizon: int | None = None,
    trajectory: int | None = 5,
    jobs: int | None = 1,
    dask: Any = None,
) -> pd.DataFrame:
    """Run methods on equal terms and score them exactly: a row for each method, budget and seed.

    `model` is a `Model`, or a Gymnasium environment that has `P`. Learners are compared, beside
    the myopic policy; for a chain, or under a `policy`, estimators are. `samples` is a list of
    budgets or the last one, and `seeds` a list or a count. `jobs=None` uses every core, and `dask`
    a scheduler. A run that fails leaves its message in the column `error`.

    `methods` is a list, or a dict by label, of any of these:

    - a method's name, or `(name, {option: value})`;
    - a fixed policy: a rule, an array or a `Policy`;
    - a function `(env, samples, seed)` that trains on a Gymnasium environment and returns a policy;
    - a generator `(source, budgets, discount, rng)` that yields a policy at each budget.

    >>> import wavemdp as wm
    >>> model = wm.models.multi_access(transmitters=1)
    >>> methods = {"q": "q", "threshold": lambda buffer_0: int(buffer_0 > 0)}
    >>> table = wm.compare(model, methods, samples=[1_000, 100_000], seeds=3)
    >>> int(table.groupby("budget").cost_gap.min().idxmin())
    100000
    """
    env = None
    if not isinstance(model, Model):
        if not hasattr(model, "unwrapped"):
            raise ModelError(f"Expected a Model or a gymnasium.Env, not {model!r:.80}.")
        env, model = model, wm.from_gymnasium(model, discount=discount)
    require_small(model)
    settings = shared_settings(model, policy, discount, criterion, horizon, trajectory)
    if env is not None:
        settings.pop("trajectory", None)
    estimating = "policy" in settings
    default: Sequence[str] = ESTIMATORS if estimating else LEARNERS
    if horizon is not None or criterion == "average":
        default = default[:1]  # the others know only the discounted cost
    field = contenders(default if methods is None else methods, estimating)
    if any(each.exact for each in field):
        raise ModelError("Scores are relative to the exact solution, which needs no row.")
    if estimating:
        settings["policy"] = Decisions.of_network(model.network).policy(policy)
    base = Trial(model, field[0], as_budgets(samples, curve=True), 0, settings, env)
    if not estimating:
        references = [myopic(model)]
        if base.goal.keys() <= {"discount"}:
            references.insert(0, Contender("myopic", "myopic"))
        field += [each for each in references if each.label not in [c.label for c in field]]
    numbers = as_seeds(seeds)
    trials = []
    for contender in field:
        trial = replace(base, contender=contender)
        if contender.learns:
            trial.start(trial.budgets)  # refuses a misspelt option before anything runs
        trials += [replace(trial, seed=seed) for seed in (numbers if contender.learns else [0])]
    finished = dict(run_trials(trials, jobs, dask))
    return tidy(row for n, trial in enumerate(trials) for row in labelled(trial, finished[n]))


def require_small(model: Model) -> None:
    if not is_small(model):
        states = model.network.states.size
        raise ModelError(f"Exact scores at every budget would take too long on {states:,} states.")


def myopic(model: Model) -> Contender:
    """The policy of least true cost in one slot."""
    return Contender(MYOPIC, wm.solve(model, discount=0).policy)


def labelled(trial: Trial, rows: list[Row]) -> list[Row]:
    """A trial's rows with its method and seed."""
    seed = trial.seed if trial.contender.learns else None
    return [{"method": trial.contender.label, "seed": seed} | row for row in rows]


def as_seeds(seeds: Any) -> list[int]:
    """The seeds in a list, or as many as a count says."""
    if isinstance(seeds, str) or not hasattr(seeds, "__len__"):
        return list(range(whole("seeds", seeds, 1, MOST_RUNS)))
    whole("The number of seeds", len(seeds), 1, MOST_RUNS)
    return list(dict.fromkeys(whole("seed", seed, 0) for seed in seeds))
