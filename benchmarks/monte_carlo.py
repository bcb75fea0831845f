"""`monte_carlo` with `priority`, against a Numba loop written for each model, on one thread.

    NUMBA_NUM_THREADS=1 python -m benchmarks.monte_carlo

Our time runs from the declared model: it includes checking it and laying out its tables. Neither
side's time includes Numba's compilation. The loops select the senders in linear time, with
`argpartition`, and draw only the random numbers that they need. They break ties in no fixed order,
which moves the gain of unlike users. The last rows count how often the intervals hold the exact
value.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import TypeVar

import numba
import numpy as np

import wavemdp as wm
from benchmarks.timing import Row, show

FADING = np.array([[0.8, 0.2, 0], [0.1, 0.8, 0.1], [0, 0.2, 0.8]])
SUCCESS = np.array([0.2, 0.6, 0.95])
STEPS, RUNS = 10_000, 20
_Result = TypeVar("_Result")


def age_user(a: float, b: float) -> wm.Model:
    user = wm.Model()
    user.state("age", range(1, 61))
    user.action("send", [0, 1])
    user.event("delivered", lambda send: wm.bernoulli(send * (0.3 + 0.6 * a)))
    user.next("age", lambda age, delivered: 1 if delivered else min(age + 1, 60))
    user.cost("staleness", lambda age: (1 + 2 * b) * age)
    return user


def downlink_user(a: float, b: float) -> wm.Model:
    user = wm.Model()
    user.state("queue", range(16))
    user.chain("channel", FADING)
    user.action("send", [0, 1])
    user.event("served", lambda send, channel: wm.bernoulli(send * SUCCESS[channel]))
    user.event("arrived", wm.bernoulli(0.04 + 0.06 * a))
    user.next("queue", lambda queue, served, arrived: min(max(queue - served, 0) + arrived, 15))
    user.cost("backlog", lambda queue: (1 + b) * queue)
    user.cost("drops", lambda queue, served, arrived: 20 * (queue - served + arrived > 15))
    return user


@numba.njit
def age_loop(a: np.ndarray, b: np.ndarray, steps: int, rng: np.random.Generator) -> float:
    users, total = len(a), 0.0
    ages, success, weights = np.ones(users, np.int64), 0.3 + 0.6 * a, 1 + 2 * b
    for slot in range(steps):
        senders, cost = np.argpartition(-ages, users // 10)[: users // 10], 0.0
        for i in range(users):
            cost += weights[i] * ages[i]
            ages[i] = min(ages[i] + 1, 60)
        for i in senders:
            if rng.random() < success[i]:
                ages[i] = 1
        total += cost * (slot >= steps // 5)
    return total / (steps - steps // 5)


@numba.njit
def downlink_loop(a: np.ndarray, b: np.ndarray, steps: int, rng: np.random.Generator) -> float:
    users, total = len(a), 0.0
    queues, channels = np.zeros(users, np.int64), np.zeros(users, np.int64)
    scores, arrival, weights = np.empty(users), 0.04 + 0.06 * a, 1 + b
    for slot in range(steps):
        cost = 0.0
        for i in range(users):
            scores[i] = -queues[i] * SUCCESS[channels[i]]
            cost += weights[i] * queues[i]
        for i in np.argpartition(scores, users // 10)[: users // 10]:
            if queues[i] > 0 and rng.random() < SUCCESS[channels[i]]:
                queues[i] -= 1
        for i in range(users):
            if rng.random() < arrival[i]:
                cost += 20 * (queues[i] == 15)
                queues[i] = min(queues[i] + 1, 15)
            u, row = rng.random(), channels[i]
            channels[i] = (u > FADING[row, 0]) + (u > 1 - FADING[row, 2])
        total += cost * (slot >= steps // 5)
    return total / (steps - steps // 5)


FAMILIES = {
    "Oldest first": (age_user, lambda age: age, age_loop),
    "MaxWeight": (downlink_user, lambda queue, channel: queue * SUCCESS[channel], downlink_loop),
}


def timed(job: Callable[[], _Result]) -> tuple[float, _Result]:
    began = time.process_time()
    result = job()
    return time.process_time() - began, result


def race(family: str, users: int, kinds: int, steps: int, runs: int) -> tuple[float, ...]:
    """Our processor time, the loop's, and our relative distance from its gain."""
    user, rule, loop = FAMILIES[family]
    kind, rng = np.arange(users) % kinds, np.random.default_rng(0)
    a, b = kind / (kinds - 1), 3 * kind % kinds / (kinds - 1)
    parts = [user(a[i], b[i]) for i in range(kinds)]
    model = wm.Model()
    model.add([parts[i] for i in kind])
    model.limit("send", at_most=users // 10)
    ours, result = timed(
        partial(wm.monte_carlo, model, wm.priority(rule), steps=steps, runs=runs, seed=0)
    )
    theirs, gain = timed(lambda: np.mean([loop(a, b, steps, rng) for _ in range(runs)]))
    return ours, theirs, result.achieved / gain - 1


def speeds() -> Iterator[Row]:
    for family in FAMILIES:
        race(family, 10, 10, 10, 2)  # compiles both
        for users, kinds in (1000, 10), (1000, 1000), (10_000, 10), (10_000, 10_000):
            ours, theirs, apart = race(family, users, kinds, STEPS, RUNS)
            each = ours / (users * STEPS * RUNS) * 1e9
            yield Row(
                f"{family}, {users:,} users of {kinds:,} kinds",
                f"{theirs / ours:.1f}x ({each:.1f} ns per user and slot; gain {apart:+.1%})",
                "2x",
                theirs >= 2 * ours,
            )


def coverages(trials: int = 1000) -> Iterator[Row]:
    for work, load, steps, discount in (
        ("A queue at load 0.8", 0.8, 2000, None),
        ("A queue at load 0.95", 0.95, 20_000, None),
        ("A queue at load 0.95, discount 0.99", 0.95, 2000, 0.99),
    ):
        model = wm.Model()
        model.state("queue", range(100))
        model.event("change", {1: load / 2, -1: 0.5, 0: (1 - load) / 2})
        model.next("queue", lambda queue, change: min(max(queue + change, 0), 99))
        model.cost("backlog", lambda queue: queue)
        if discount:
            exact = wm.evaluate(model, discount=discount).start_value
        else:
            exact = float(np.average(np.arange(100), weights=load ** np.arange(100)))
        ends = np.array(
            [
                wm.monte_carlo(model, None, steps=steps, discount=discount, seed=seed).interval
                for seed in range(trials)
            ]
        )
        share = np.mean((ends[:, 0] <= exact) & (exact <= ends[:, 1]))
        yield Row(work, f"covered in {share:.1%}", "93% to 97%", bool(0.93 <= share <= 0.97))


if __name__ == "__main__":
    show(chain(speeds(), coverages()))
