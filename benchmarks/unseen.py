"""The default learner against tuned rivals: `python -m benchmarks.unseen`.

It sees each as a `gymnasium.Env` with no structure, which restarts anywhere every 5 steps.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

import wavemdp as wm
from benchmarks import fresh_models
from benchmarks.frequencies import SETTINGS, table_curve
from benchmarks.samples import curve, ladder, main, random_model, spread
from benchmarks.timing import Row
from benchmarks.unseen_models import MODELS

GAP = 0.01
Q_SETTINGS = {
    "trajectory": [5, None],
    "epsilon": [1.0, 0.3, 0.1],
    "step_size": ["rescaled", "harmonic", 0.1, 0.02],
}
Rival = Callable[..., Iterable[wm.Learned | wm.Policy]]  # takes a model, budgets, seed and setting


def needed(model: wm.Model, budgets: list[int], results: Iterable[wm.Learned | wm.Policy]) -> float:
    """The first budget at which the gap is small, and stays so up to four times the samples."""
    run, least = 0, wm.solve(model).start_value
    for place, result in enumerate(results):
        run = run + 1 if wm.evaluate(model, result).start_value <= (1 + GAP) * least else 0
        if run == 4:
            return budgets[place - 3]
    return np.inf


def rival_needs(
    rival: Rival, model: wm.Model, seed: int, most: float = np.inf, **setting: Any
) -> float:
    """The rivals run on the compiled simulator, since they take up to millions of steps."""
    budgets = [budget for budget in ladder(1e3, 4e7, 5) if budget <= 4 * most]
    results = rival(model, budgets, seed=seed, **setting) if budgets else ()
    return needed(model, budgets, results)


def tuned(rival: Rival, grid: Mapping[str, Any], model: wm.Model) -> dict[str, Any]:
    """The best of a rival's 24 settings, on two seeds that are not used again."""
    least, best = np.inf, {}
    for values in itertools.product(*grid.values()):
        setting, total = dict(zip(grid, values, strict=True)), 0.0
        for seed in 100, 101:
            total += rival_needs(rival, model, seed, least - total, **setting)
        if total < least:
            least, best = total, setting
    return best


def against_rivals(seeds: int) -> Iterator[Row]:
    budgets = ladder(100, 4e5, 5)
    rivals: dict[str, tuple[Rival, Mapping[str, Any]]] = {
        "Q-learning": (partial(wm.learning_curve, method="q"), Q_SETTINGS),
        "the table": (table_curve, SETTINGS),
    }
    for build in (*fresh_models.RULES, *MODELS):
        model = build()
        env = wm.to_gymnasium(model, trajectory=5)
        ours = [needed(model, budgets, curve(env, budgets, seed)) for seed in range(seeds)]
        work = f"{build.__name__}, {model.network.states.size:,} states: samples to stay within 1%"
        for name, (rival, grid) in rivals.items():
            best = tuned(rival, grid, model)
            theirs = [rival_needs(rival, model, seed, **best) for seed in range(seeds)]
            ratio = np.median(theirs) / np.median(ours)
            measured = f"{spread(ours, ',.0f')}; {name} {spread(theirs, ',.0f')} at {best}"
            target = 10 if name == "Q-learning" else 1
            yield Row(work, f"{measured}: {ratio:.1f}x fewer", f"{target}x", ratio >= target)


def against_tabular(seeds: int) -> Iterator[Row]:
    budgets = [5000, 20_000]
    for successors in 2, 10, 216:
        gaps = np.empty((2, len(budgets), seeds))
        for seed in range(seeds):
            model = random_model(successors, 1000 + seed)
            results = curve(wm.to_gymnasium(model, trajectory=5), budgets, seed)
            gaps[0, :, seed] = [wm.score(model, result).cost_gap for result in results]
            gaps[1, :, seed] = [
                wm.score(model, p).cost_gap for p in table_curve(model, budgets, seed)
            ]
        for budget, ours, plain in zip(budgets, *gaps, strict=True):
            work = f"Random MDPs with {successors} successors: cost gap at {budget:,}"
            ratio = np.median(ours) / np.median(plain)
            measured = f"{spread(ours, '.2%')}; tabular {spread(plain, '.2%')}: {ratio:.2f}x"
            yield Row(work, measured, "1.2x", ratio <= 1.2)


if __name__ == "__main__":
    main([against_rivals, against_tabular])
