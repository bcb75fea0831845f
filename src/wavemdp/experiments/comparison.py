"""`compare`: methods by budgets by seeds, on one network."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd
from gymnasium import Env

import wavemdp as wm
from wavemdp.api import TRAJECTORY
from wavemdp.core.arguments import PolicyLike
from wavemdp.core.language.model import Model
from wavemdp.core.overview import is_small
from wavemdp.core.support.errors import ModelError, brief, count
from wavemdp.experiments.contenders import (
    Contender,
    Exact,
    Fixed,
    Learner,
    MethodsLike,
    Sampling,
    as_contenders,
    seeds_of,
)
from wavemdp.experiments.scoring import constraints_for, has_exact_scores
from wavemdp.experiments.terms import as_budgets, as_seeds, as_terms
from wavemdp.experiments.trials import Trial
from wavemdp.experiments.workers import Scheduler, rows_of
from wavemdp.methods import ESTIMATORS
from wavemdp.summaries import tidy

_DEFAULT_LEARNERS = "auto", "link", "q"
MYOPIC = "myopic, true costs"


def compare(
    model: Model | Env,
    methods: MethodsLike | None = None,
    *,
    samples: float | Sequence[float] = 100_000,
    seeds: int | Sequence[int] = 5,
    policy: PolicyLike | None = None,
    discount: float | None = None,
    criterion: str = "discounted",
    horizon: int | None = None,
    trajectory: int | None = TRAJECTORY,
    jobs: int | None = 1,
    dask: Scheduler = None,
) -> pd.DataFrame:
    """Run several methods on one network, on equal terms, and score each against the optimum.

    Returns a data frame with a row for each method, budget and seed. A run that fails leaves its
    message in the column `error`. A model that is too large to solve is scored by simulation,
    against the bound of `plan`.

    Args:
        model: A `Model`, or a Gymnasium environment that publishes its transitions as `P`.
        methods: A list, or a dict by label, of the kinds below. By default these are the learners
            "auto", "link" and "q", or else all the estimators. Learners are set beside the myopic
            policy.
        samples: A list of sample budgets, or the last budget of a curve.
        seeds: A list of seeds, or their number.
        policy: A policy whose cost-to-go is to be estimated. With one, or for a Markov chain,
            estimators are compared instead of learners.
        discount: As in `solve`, and so are `criterion` and `horizon`.
        trajectory: The steps between restarts from a uniformly drawn state; `None` for one path.
        jobs: The number of processes. `None` uses every core.
        dask: The address of a Dask scheduler to run on, or a client of one.

    A method is any of these:

    - a method's name or `"plan"`, or `(name, {option: value})`;
    - a fixed policy: a rule, an array, a `Policy`, a priority rule or a saved plan;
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
        if not isinstance(model, Env):
            raise ModelError(f"Expected a Model or a gymnasium.Env, not {brief(model)}.")
        env, model = model, wm.from_gymnasium(model, discount=discount)
    terms = as_terms(model, policy, discount, criterion, horizon, trajectory)
    if methods is None or terms.estimating:
        require_small(model, "" if terms.estimating else ' Name the methods, such as "plan".')
    exact = has_exact_scores(model)
    if env is not None:
        terms = replace(terms, sampling={})
    # Most methods know only a discount, and slots of equal length.
    discounted = horizon is None and criterion == "discounted" and not model.network.duration
    if methods is None:
        usual = [*ESTIMATORS] if terms.estimating else _DEFAULT_LEARNERS
        methods = usual if discounted else "auto"
    contenders = as_contenders(methods, terms.estimating)
    if any(isinstance(each, Exact) for each in contenders):
        raise ModelError("Scores are relative to the exact solution, which needs no row.")
    budgets, numbers = as_budgets(samples, curve=True), as_seeds(seeds)
    if exact and not terms.estimating:
        references: list[Contender] = [Learner("myopic", "myopic")] if discounted else []
        references.append(myopic(model))
        labels = {each.label for each in contenders}
        contenders += [each for each in references if each.label not in labels]

    trials = []
    for contender in contenders:
        constraints = constraints_for(contender, contenders)
        trial = Trial(model, contender, budgets, 0, terms, env, constraints).tabulated()
        if isinstance(contender, Sampling):  # refuse a misspelt option before anything runs
            contender.start(model if env is None else env, budgets, 0, trial.terms.arguments)
        trials += [replace(trial, seed=seed) for seed in seeds_of(contender, numbers)]
    return tidy(rows_of(trials, jobs, dask))


def require_small(model: Model, remedy: str = "") -> None:
    if not is_small(model):
        states = count(model.network.states.size)
        raise ModelError(
            f"Exact scores at every budget would take too long on {states} states.{remedy}"
        )


def myopic(model: Model) -> Fixed:
    """The policy of least true cost in one slot."""
    return Fixed(MYOPIC, wm.solve(model, discount=0).policy)
