"""How many samples the default learner needs: `python -m benchmarks.samples [CASE ...]`.

Every source is a `gymnasium.Env` with no structure, whose steps a wrapper counts. Figures are
medians over the seeds, with the least and the largest in brackets.
"""

import argparse
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gymnasium
import numpy as np

import wavemdp as wm
from benchmarks.timing import Row, fastest, show


class Counted(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Counts steps, and adds Gaussian noise to the rewards."""

    def __init__(self, env: gymnasium.Env[Any, Any], noise: float, seed: int) -> None:
        super().__init__(env)
        self.steps, self._noise, self._rng = 0, noise, np.random.default_rng([seed, 1])

    def step(self, action: Any) -> Any:
        self.steps += 1
        observation, reward, *rest = self.env.step(action)
        return observation, reward + self._noise * self._rng.standard_normal(), *rest


def curve(
    env: gymnasium.Env[Any, Any],
    budgets: Sequence[int],
    seed: int,
    noise: float = 0,
    **options: Any,
) -> Iterator[wm.Learned]:
    """The results at each budget, checked against the steps that the environment saw."""
    counted = Counted(env, noise, seed)
    for result in wm.learning_curve(counted, budgets, seed=seed, **options):
        assert result.samples == counted.steps
        yield result


def settled(budgets: Sequence[int], gaps: Sequence[float], most: float) -> float:
    """The first budget from which the gap stays within `most`."""
    misses = [place for place, gap in enumerate(gaps) if gap > most]
    return [*budgets, np.inf][misses[-1] + 1 if misses else 0]


def ladder(low: float, high: float, per_decade: int) -> list[int]:
    count = round(per_decade * np.log10(high / low)) + 1
    return np.geomspace(low, high, count).round().astype(int).tolist()


def spread(figures: Any, form: str) -> str:
    return f"{np.median(figures):{form}} ({min(figures):{form}} to {max(figures):{form}})"


def row(work: str, figures: Any, target: float, form: str) -> Row:
    return Row(work, spread(figures, form), f"{target:{form}}", np.median(figures) <= target)


def scored(
    work: str,
    model: wm.Model,
    kind: str,
    targets: dict[int, float],
    seeds: int,
    trajectory: int | None = 5,
    noise: float = 0,
) -> Iterator[Row]:
    figures = [
        [
            getattr(wm.score(model, result), kind)
            for result in curve(
                wm.to_gymnasium(model, trajectory=trajectory), [*targets], seed, noise
            )
        ]
        for seed in range(seeds)
    ]
    for (budget, target), each in zip(targets.items(), np.transpose(figures), strict=True):
        name = f"{work}: {kind.replace('_', ' ')} at {budget:,}"
        yield row(name, each, target, ".3%" if kind == "cost_gap" else ".3f")


def restarts(seeds: int) -> Iterator[Row]:
    for combine in "sum", "product":
        for given in {}, {"channel_memory": 0.7}, {"transmitters": 3}:
            name = ", ".join([f"Multi-access, {combine}", *(f"{k}={v}" for k, v in given.items())])
            model = wm.models.multi_access(combine=combine, **given)
            yield from scored(name, model, "policy_error", {1000: 0.05, 5000: 0.025}, seeds)


def noisy(seeds: int) -> Iterator[Row]:
    summed, product = (wm.models.multi_access(combine=each) for each in ("sum", "product"))
    yield from scored("Noisy sum", summed, "policy_error", {5000: 0.035}, seeds, noise=0.05)
    yield from scored("Noisy product", product, "cost_gap", {20_000: 0.02}, seeds, noise=0.05)


def one_path(seeds: int) -> Iterator[Row]:
    for combine, targets in ("sum", {5000: 0.003}), ("product", {20_000: 0.02}):
        model = wm.models.multi_access(combine=combine)
        yield from scored(f"One trajectory, {combine}", model, "cost_gap", targets, seeds, None)


def correlated_model() -> wm.Model:
    """Two links that fade together or in turn. Each alone is the same under both actions."""
    m = wm.Model(discount=0.9)
    m.state("first", [0, 1])
    m.state("second", [0, 1])
    m.chain("load", [[0.6, 0.4, 0], [0.2, 0.6, 0.2], [0, 0.4, 0.6]])
    m.action("diverse", [0, 1])
    m.next("first", wm.bernoulli(0.5))
    m.next(
        "second", lambda next_first, diverse: wm.bernoulli(0.9 if next_first != diverse else 0.1)
    )
    m.cost("outage", lambda first, second, load: first * second * (1 + load))
    return m


def correlated(seeds: int) -> Iterator[Row]:
    yield from scored("Correlation only", correlated_model(), "policy_error", {5000: 0}, seeds)


def random_model(successors: int = 5, seed: int = 0) -> wm.Model:
    """A random MDP with 4 actions, whose 216 states are shown as three variables of 6 values."""
    rng, names = np.random.default_rng(seed), ["x", "y", "z"]
    moves = np.zeros((216 * 4, 216))
    for line in moves:
        line[rng.choice(216, successors, replace=False)] = rng.dirichlet(np.ones(successors))
    m = wm.Model(discount=0.9)
    for name in names:
        m.state(name, range(6))
    m.action("choice", range(4))
    m.event("reached", moves.reshape(6, 6, 6, 4, 216), inputs=[*names, "choice"])
    for name, unit in zip(names, (36, 6, 1), strict=True):
        m.next(name, lambda reached, unit=unit: reached // unit % 6)
    m.cost("cost", rng.random((6, 6, 6, 4)), inputs=[*names, "choice"])
    return m


def unstructured(seeds: int) -> Iterator[Row]:
    targets = {20_000: 0.013, 100_000: 0.003}
    yield from scored("Random MDP", random_model(), "cost_gap", targets, seeds)


def classics(seeds: int) -> Iterator[Row]:
    tasks = {
        "FrozenLake-v1": 10_000,
        "FrozenLake8x8-v1": 80_000,
        "CliffWalking-v1": 500,
        "Taxi-v4": 8000,
    }
    for name, target in tasks.items():
        model = wm.from_gymnasium(gymnasium.make(name), discount=0.99)
        budgets = ladder(target / 10, target * 10**0.5, 10)
        needs = []
        for seed in range(seeds):
            results = curve(gymnasium.make(name), budgets, seed, discount=0.99)
            needs.append(settled(budgets, [wm.score(model, r).cost_gap for r in results], 0.02))
        yield row(f"{name}: samples to stay within 2%", needs, target, ",.0f")


def arq(seeds: int) -> Iterator[Row]:
    model, targets = wm.models.arq(), {1000: 0.18, 10_000: 0.06}
    exact, errors = wm.evaluate(model), []
    for seed in range(4 * seeds):
        counted = Counted(wm.to_gymnasium(model), 0, seed)
        results = list(wm.estimation_curve(counted, [*targets], structure=model, seed=seed))
        assert counted.steps == results[-1].samples
        errors.append([wm.estimation_error(-np.asarray(r.values), exact) for r in results])
    for (budget, target), each in zip(targets.items(), np.transpose(errors), strict=True):
        yield row(f"ARQ with its structure: cost-to-go error at {budget:,}", each, target, ".3f")


def intervals(seeds: int) -> Iterator[Row]:
    access, lake = wm.models.multi_access(combine="sum"), gymnasium.make("FrozenLake-v1")
    cases = [
        ("Multi-access", access, wm.to_gymnasium(access), 300),
        ("Random MDP", random_model(), wm.to_gymnasium(random_model()), 1000),
        ("FrozenLake-v1", wm.from_gymnasium(lake, discount=0.99), lake, 3000),
    ]
    for name, model, env, budget in cases:
        hits = 0
        for seed in range(10 * seeds):
            (result,) = curve(env, [budget], seed, discount=model.discount, interval=0.9)
            truth = wm.evaluate(model, result).start_value * (1 if model.rewards else -1)
            hits += result.interval[0] <= truth <= result.interval[1]
        share = hits / (10 * seeds)
        work = f"{name} at {budget:,}: coverage of 90% intervals, {10 * seeds} seeds"
        yield Row(work, f"{share:.2f}", "at least 0.82", share >= 0.82)


def speed(seeds: int) -> Iterator[Row]:
    from quantecon.markov import DiscreteDP
    from scipy import sparse

    P, costs = wm.to_matrices(wm.models.multi_access(3, 8, 4))
    states, actions = np.indices(costs.shape).reshape(2, -1)
    moves = sparse.csr_matrix(sparse.vstack(P, format="csr")[actions * len(costs) + states])
    rival = DiscreteDP(-costs.reshape(-1), moves, 0.9, states, actions)
    known = fastest(lambda: rival.solve("modified_policy_iteration", epsilon=1e-6), 2)[0]
    for combine in "sum", "product":
        env, times = wm.to_gymnasium(wm.models.multi_access(3, combine=combine), trajectory=5), []
        wm.learn(env, samples=200, seed=0)
        for seed in range(seeds):
            began = time.perf_counter()
            np.asarray(wm.learn(env, samples=5000, seed=seed).policy)
            times.append((time.perf_counter() - began) / known)
        work = (
            f"5,000 samples at 216,000 states, {combine}, over QuantEcon's {known:.2f} s at 32,768"
        )
        yield row(work, times, 5, ".2f")


def main(cases: Sequence[Callable[[int], Iterator[Row]]]) -> None:
    named = {case.__name__: case for case in cases}
    parser = argparse.ArgumentParser()
    parser.add_argument("cases", nargs="*", help=", ".join(named))
    parser.add_argument("--seeds", type=int, default=10)
    given = parser.parse_args()
    show(each for name in given.cases or named for each in named[name](given.seeds))


if __name__ == "__main__":
    main([restarts, noisy, one_path, correlated, unstructured, classics, arq, intervals, speed])
