"""The long-run cost of queues, against SciPy policy iteration and HiGHS on a ready matrix.

wavemdp is timed from a declared model, with checks and planning. Times are processor times.
"""

import math
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

import wavemdp as wm
from benchmarks.timing import Row, peak_bytes, show

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
import queues  # the models that the tests check against an oracle

CASES = {
    "A queue of 100,000 levels": (lambda: queues.rate_control(100_000, 0.5, 10), {}),
    "A queue of 10,000 levels at load 1": (lambda: queues.rate_control(10_000, 1, 10), {}),
    "A faded queue, 2,000 x 8": (lambda: queues.faded(2_000, 0.9, 10, channels=8), {}),
    "A tandem, 100 x 100": (lambda: queues.tandem(100, 0.9, 10), {}),
    "Polling, 70 x 70 x 2": (lambda: queues.polling(70, 0.8, 1), {}),
    "A budget on 500 levels": (lambda: queues.rate_control(500, 0.5, 0), {"power": 0.26}),
    "The same at load 0.9": (lambda: queues.rate_control(500, 0.9, 0), {"power": 0.7}),
    "The same on a faded channel": (lambda: queues.faded(500, 0.7, 0), {"power": 0.45}),
    "A budget that cannot carry the load": (lambda: queues.single(500, 0.33, 0), {"air": 0.25}),
}


def policy_iteration(case: queues.Queueing, actions: np.ndarray) -> float:
    """The gain, from policy iteration at a discount of 1 - 1e-13 that begins with `actions`."""
    costs, discount = case.tables["cost"], 1 - 1e-13
    states = np.arange(costs.shape[1])
    identity = sparse.eye_array(len(states))
    while True:
        system = identity - discount * case.P[actions * len(states) + states]
        values = splu(system.tocsc()).solve(costs[actions, states])
        q = costs + discount * (case.P @ (values - values.min())).reshape(costs.shape)
        better = q.min(axis=0) < q[actions, states] - 1e-9 * abs(q.min(axis=0)) - 1e-15 * values
        if not better.any():
            return float(values.min() * (1 - discount))
        actions = np.where(better, q.argmin(axis=0), actions)


def timed(job: Callable[[], float | None]) -> tuple[float, float | None]:
    """The least processor time of up to 20 runs in about two seconds, and the answer."""
    times: list[float] = []
    while len(times) < 20 and sum(times) < 2:
        began = time.process_time()
        answer = job()
        times.append(time.process_time() - began)
    return min(times), answer


def ours(model: wm.Model, budgets: dict[str, float]) -> float | None:
    return wm.solve(model.copy(), criterion="average", subject_to=budgets).start_gain


def versus(work: str) -> Row:
    make, budgets = CASES[work]
    case = make()
    ours(case.model, budgets)  # loads the kernels
    seconds, gain = timed(lambda: ours(case.model, budgets))
    myopic = case.tables["cost"].argmin(axis=0)
    rivals = {} if budgets else {"SciPy": timed(partial(policy_iteration, case, myopic))}
    limit = min((2 * each[0] for each in rivals.values()), default=math.inf)
    rivals["HiGHS"] = timed(lambda: queues.linear_programme(case, 1e-7, limit, **budgets))
    best, name, theirs = min((t, name, g) for name, (t, g) in rivals.items() if g is not None)
    assert gain is not None and math.isclose(gain, theirs, rel_tol=0.03), (gain, theirs)
    measured = f"{best / seconds:.1f}x {name} ({1e3 * seconds:.3g} ms against {1e3 * best:,.0f} ms)"
    if not budgets:  # a user who knows the model can hand it a policy that is nearly optimal
        serving = np.full_like(myopic, len(case.tables["cost"]) - 1)
        measured += f"; {timed(partial(policy_iteration, case, serving))[0] / seconds:.1f}x if told"
    return Row(work, measured, "2x", best > 2 * seconds)


def growth() -> Iterator[Row]:
    before = None
    for levels in 100, 316, 1000:
        model = queues.priority(levels, 1, 1).model
        seconds, _ = timed(lambda model=model: ours(model, {}))
        grown = seconds / (before or seconds)
        measured = f"{seconds:.3g} s, {peak_bytes() / 1e9:.1f} GB"
        measured += f", {grown:.0f}x" * bool(before)
        work = f"Two priority queues of {levels:,} levels at load 1"
        yield Row(work, measured, "at most 50x the row above" * bool(before), grown <= 50)
        before = seconds


def rows() -> Iterator[Row]:
    yield from map(versus, CASES)
    yield from growth()


def check(count: int = 322) -> None:
    """Solve the whole seeded family, and compare each answer with HiGHS's."""
    faults = 0
    for seed in range(count):
        case, name, budgets = queues.drawn(seed)
        if fault := queues.fault(case, budgets):
            faults += 1
            print(f"{name} within {budgets}: {fault}", flush=True)
    print(f"{count - faults} of {count} models match.")


if __name__ == "__main__":
    check() if sys.argv[1:] == ["check"] else show(rows())
