"""Learning from the log of a rule, and within a budget: `python -m benchmarks.logs [CASE ...]`."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import wavemdp as wm
from benchmarks import budget_models, fresh_models, logged_models
from benchmarks.samples import main, spread
from benchmarks.timing import Row

ROWS, RANDOM_SHARES = (5000, 50_000), (0, 0.02, 0.1)
RULES: dict[Callable[[], wm.Model], Any] = {**logged_models.RULES, **fresh_models.RULES}
BUDGET = 0.8  # of what the best policy uses, of a model's last metric


def safety(seeds: int) -> Iterator[Row]:
    for build, rule in RULES.items():
        model, changes, covered = build(), [], 0
        old = wm.evaluate(model, rule)
        usual = old.policy.probabilities()
        for rows, share, seed in itertools.product(ROWS, RANDOM_SHARES, range(seeds)):
            chances = (1 - share) * usual + share / usual.shape[1]
            log = wm.simulate(model, chances, steps=rows, seed=seed)
            result = wm.learn(log, interval=True, seed=0)
            new = wm.evaluate(model, result).start_value
            changes.append(new / old.start_value - 1)
            covered += bool(result.interval and result.interval[0] <= new <= result.interval[1])
        worse, better = (sum(sign * each > 0.02 for each in changes) for sign in (1, -1))
        measured = (
            f"{worse} worse, {better} better, at worst {max(changes):+.1%}; {covered} covered"
        )
        met = worse <= 0.02 * len(changes) and covered >= 0.85 * len(changes)
        yield Row(f"{build.__name__}: {len(changes)} logs", measured, "2% worse, 85% covered", met)


def budgets(seeds: int) -> Iterator[Row]:
    for build in *RULES, *budget_models.MODELS:
        model = build()
        name, used = list(wm.solve(model).metrics.items())[-1]
        limit = BUDGET * used
        best, kept, gaps = wm.solve(model, subject_to={name: limit}).start_value, 0, []
        for seed in range(seeds):
            env = wm.to_gymnasium(model)
            result = wm.learn(env, samples=20_000, subject_to={name: limit}, seed=seed)
            true = wm.evaluate(model, result)
            kept += true.metrics[name] <= limit
            gaps.append(true.start_value / best - 1)
        measured = f"kept in {kept} of {seeds}; cost gap {spread(gaps, '.1%')}"
        met = kept >= 0.9 * seeds and np.median(gaps) <= 0.05
        yield Row(f"{build.__name__}: a budget from 20,000 samples", measured, "90%, 5%", met)


def predictions(seeds: int) -> Iterator[Row]:
    for build in RULES:
        model, errors, gaps = build(), [], []
        best = wm.solve(model).start_value
        for seed in range(seeds):
            result = wm.learn(wm.to_gymnasium(model), samples=20_000, seed=seed)
            true = wm.evaluate(model, result).start_value
            errors.append(abs(-wm.evaluate(result.model, result).start_value / true - 1))
            gaps.append(true / best - 1)
        measured = f"off by {spread(errors, '.1%')}; cost gap {spread(gaps, '.1%')}"
        work = f"{build.__name__}: the cost predicted from 20,000 samples"
        yield Row(work, measured, "10%", np.median(errors) <= 0.1)


if __name__ == "__main__":
    main([safety, budgets, predictions])
