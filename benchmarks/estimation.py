"""Cost-to-go estimation on the ARQ network: `python -m benchmarks.estimation [PART...]`.

The parts are approximation, accuracy, loads, large and online. Errors are medians over seeds 0-39,
with the quartiles in brackets. Every method runs on its defaults, which were tuned on other seeds.
"""

import json
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import wavemdp as wm
from benchmarks.timing import Row, isolated, peak_bytes, show

SEEDS = range(40)
GOAL = 0.3


def errors(model: wm.Model, budgets: Sequence[int], **options: Any) -> np.ndarray:
    """The (seeds, budgets) errors of one method."""
    exact = wm.evaluate(model)
    curves = (wm.estimation_curve(model, budgets, seed=seed, **options) for seed in SEEDS)
    return np.array([[wm.estimation_error(result, exact) for result in run] for run in curves])


def error_row(work: str, found: Any, most: float | None = None) -> Row:
    low, median, high = np.quantile(found, [0.25, 0.5, 0.75])
    text = f"{median:.3f}" + (f" ({low:.3f}-{high:.3f})" if np.size(found) > 1 else "")
    return Row(work, text, f"at most {most}" if most else "", not most or median <= most)


def slots_to_goal(budgets: Sequence[int], found: np.ndarray) -> float:
    """Where the median error last falls through the goal, interpolated on log scales."""
    medians = np.median(found, axis=0)
    last = np.flatnonzero(medians > GOAL)[-1]
    pair = [last + 1, last]
    return np.exp(np.interp(np.log(GOAL), np.log(medians[pair]), np.log(np.take(budgets, pair))))


def approximation() -> Iterator[Row]:
    model = wm.models.arq()
    for basis, most in ("graph", 0.4), ("product", 0.2):
        yield error_row(f"15 atoms, {basis} basis", wm.approximate(model, basis=basis).error, most)
        for method in "omp", "lasso":
            error = wm.approximate(model, basis=basis, method=method, target="bellman").error
            yield error_row(f"The same, by {method} on the Bellman residual", error)
    yield error_row("15 atoms, four terminals", wm.approximate(wm.models.arq(terminals=4)).error)


def accuracy() -> Iterator[Row]:
    model, slots = wm.models.arq(), {}
    short = [100, 200, 400, 1000, 2000, 5000, 10_000]
    long = [1000, 10_000, 20_000, 50_000, 100_000]
    for name, options, budgets, targets in [
        ("ls-cs", {"method": "ls-cs"}, short, (0.55, 0.32)),
        ("ls-cs, 400 atoms", {"method": "ls-cs", "basis": "graph"}, short[3:], (0.55, 0.32)),
        ("lasso", {"method": "lasso"}, short, (0.42, 0.18)),
        ("lasso, no refit", {"method": "lasso", "refit": False}, short, (None, None)),
        ("lasso, 400 atoms", {"method": "lasso", "basis": "graph"}, short, (None, None)),
        ("plug-in", {"method": "plug-in"}, long, (None, None)),
        ("td", {"method": "td"}, long, (None, None)),
        ("default", {}, [50, *short[:4], 10_000], (0.18, 0.06)),
    ]:
        found = errors(model, budgets, **options)
        for budget, most in zip((1000, 10_000), targets, strict=True):
            yield error_row(f"{name}, {budget:,} slots", found[:, budgets.index(budget)], most)
        slots[name] = slots_to_goal(budgets, found)
        yield Row(f"{name}, slots to reach {GOAL}", f"{slots[name]:,.0f}", "", True)
    for rival, least in ("ls-cs, 400 atoms", 15), ("td", 100):
        ratio = slots[rival] / slots["default"]
        yield Row(f"Fewer slots than {rival}", f"{ratio:.0f}x", f"{least}x", ratio >= least)


def loads() -> Iterator[Row]:
    for name, value in ("arrival", 0.1), ("arrival", 0.45), ("discount", 0.99):
        for method in "lasso", "ls-cs":
            found = errors(wm.models.arq(**{name: value}), [1000, 10_000, 100_000], method=method)
            medians = np.median(found, axis=0)
            yield Row(
                f"{method}, {name}={value}: 1,000, 10,000 and 100,000 slots",
                ", ".join(f"{median:.3f}" for median in medians),
                "falling; at most 0.5 at 10,000",
                medians[1] <= 0.5 and (np.diff(medians) < 0).all(),
            )


def large() -> Iterator[Row]:
    methods = {"auto": GOAL, "lasso": None}
    for method in methods:
        seconds, peak = isolated("benchmarks.estimation", method)
        work = f"{method}, four terminals: every value"
        yield Row(work, f"{seconds:.1f} s, {peak:.2f} GB", "2 GB", peak <= 2)
    for method, most in methods.items():
        found = errors(wm.models.arq(terminals=4), [10_000], method=method)
        yield error_row(f"{method}, four terminals, 10,000 slots", found, most)
    for refit in True, False:
        found = errors(wm.models.arq(terminals=3), [10_000], method="lasso", refit=refit)
        yield error_row(f"lasso, three terminals, refit={refit}", found)


def footprint(method: str) -> tuple[float, float]:
    """The processor seconds and the peak gigabytes of one large estimate."""
    np.asarray(wm.estimate(wm.models.arq(terminals=4), method=method, seed=0).values)
    return time.process_time(), peak_bytes() / 1e9


def online() -> Iterator[Row]:
    model = wm.models.arq()
    estimator, log = wm.OnlineEstimator(model), wm.simulate(model, steps=3_100_000, seed=0)
    costs = []
    for history in 300_000, 3_000_000:
        estimator.extend(log[estimator.samples : history])
        rows = log[history : history + 100_000]
        began = time.process_time()
        for row in zip(rows.states, rows.costs, rows.next_states, strict=True):
            estimator.update(*row)
        fed = time.process_time()
        estimator.result()
        costs.append((fed - began) / len(rows))
        text = f"{costs[-1] * 1e6:.0f} us an update, {time.process_time() - fed:.2f} s a reading"
        yield Row(
            f"Online default after {history:,} slots", text, "no growth", costs[-1] < 1.5 * costs[0]
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (approximation, accuracy, loads, large, online)}
    if sys.argv[1:] and sys.argv[1].startswith("["):
        print(json.dumps(footprint(*json.loads(sys.argv[1]))))
    else:
        show(row for name in sys.argv[1:] or parts for row in parts[name]())
