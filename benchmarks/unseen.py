"""The default learner on models that it was not tuned on: `python -m benchmarks.unseen`.

It sees each as a `gymnasium.Env` with no structure, which restarts anywhere every 5 steps.
"""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

import wavemdp as wm
from benchmarks.samples import curve, ladder, main, random_model, spread
from benchmarks.timing import Row
from benchmarks.unseen_models import MODELS

GAP = 0.01


def needed(model: wm.Model, budgets: list[int], results: Iterable[wm.Learned]) -> float:
    """The first budget at which the gap is small, and stays so up to four times the samples."""
    run = 0
    for place, result in enumerate(results):
        run = run + 1 if wm.score(model, result).cost_gap <= GAP else 0
        if run == 4:
            return budgets[place - 3]
    return np.inf


def q_needs(model: wm.Model, seed: int, most: float = np.inf, **options: Any) -> float:
    """Q-learning runs on the compiled simulator, since it takes millions of steps."""
    budgets = [budget for budget in ladder(1e3, 4e7, 5) if budget <= 4 * most]
    results = wm.learning_curve(model, budgets, method="q", seed=seed, **options)
    return needed(model, budgets, results)


def tuned(model: wm.Model) -> dict[str, Any]:
    """The best of 24 settings of Q-learning, on two seeds that are not used again."""
    grid = {
        "trajectory": [5, None],
        "epsilon": [1.0, 0.3, 0.1],
        "step_size": ["rescaled", "harmonic", 0.1, 0.02],
    }
    least, best = np.inf, {}
    for values in itertools.product(*grid.values()):
        setting = dict(zip(grid, values, strict=True))
        if (total := sum(q_needs(model, seed, least, **setting) for seed in (100, 101))) < least:
            least, best = total, setting
    return best


def against_q(seeds: int) -> Iterator[Row]:
    budgets = ladder(100, 4e5, 5)
    for build in MODELS:
        model = build()
        env = wm.to_gymnasium(model, trajectory=5)
        ours = [needed(model, budgets, curve(env, budgets, seed)) for seed in range(seeds)]
        best = tuned(model)
        theirs = [q_needs(model, seed, **best) for seed in range(seeds)]
        ratio = np.median(theirs) / np.median(ours)
        work = f"{build.__name__}, {model.network.states.size:,} states: samples to stay within 1%"
        measured = f"{spread(ours, ',.0f')}; Q-learning {spread(theirs, ',.0f')} at {best}"
        yield Row(work, f"{measured}: {ratio:.0f}x fewer", "10x", ratio >= 10)


def tabular(model: wm.Model, samples: int, seed: int) -> np.ndarray:
    """The policy of the plain frequencies under random actions. An untried pair counts as worst."""
    env, space = wm.to_gymnasium(model, trajectory=5), model.network.states
    actions = np.random.default_rng(seed).integers(model.network.actions.size, size=samples)
    moves = np.zeros((model.network.actions.size, space.size, space.size))
    costs, seen = np.zeros(moves.shape[:2]), env.reset(seed=seed)[0]
    for action in actions:
        reached, reward, _, cut, _ = env.step(action)
        moves[action, space.index(seen), space.index(reached)] += 1
        costs[action, space.index(seen)] -= reward
        seen = env.reset()[0] if cut else reached
    visits = moves.sum(axis=2)
    costs = np.where(visits, costs / visits.clip(1), (costs / visits.clip(1)).max())
    moves = np.where(visits[..., None], moves / visits.clip(1)[..., None], np.eye(space.size))
    return np.asarray(
        wm.solve(wm.from_matrices(moves, costs=costs.T, discount=model.discount)).policy
    )


def against_tabular(seeds: int) -> Iterator[Row]:
    budgets = [5000, 20_000]
    for successors in 2, 10, 216:
        gaps = np.empty((2, len(budgets), seeds))
        for seed in range(seeds):
            model = random_model(successors, 1000 + seed)
            results = curve(wm.to_gymnasium(model, trajectory=5), budgets, seed)
            gaps[0, :, seed] = [wm.score(model, result).cost_gap for result in results]
            gaps[1, :, seed] = [wm.score(model, tabular(model, n, seed)).cost_gap for n in budgets]
        for budget, ours, plain in zip(budgets, *gaps, strict=True):
            work = f"Random MDPs with {successors} successors: cost gap at {budget:,}"
            ratio = np.median(ours) / np.median(plain)
            measured = f"{spread(ours, '.2%')}; tabular {spread(plain, '.2%')}: {ratio:.2f}x"
            yield Row(work, measured, "1.2x", ratio <= 1.2)


if __name__ == "__main__":
    main([against_q, against_tabular])
