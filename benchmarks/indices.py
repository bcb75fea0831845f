"""`whittle` against markovianbandit-pkg, in processor time on one thread.

Our time runs from a declared model, and the peer's from its dense matrices. Both test indexability.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from functools import partial
from io import StringIO
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import wavemdp as wm
from benchmarks.timing import Row, show

REPEATS = 3


def dense(states: int) -> wm.Model:
    rng = np.random.default_rng(0)
    matrices = rng.dirichlet(np.ones(states), (2, states))
    return wm.from_matrices(matrices, costs=rng.random((states, 2)))


def age(states: int) -> wm.Model:
    m = wm.Model()
    m.state("age", range(1, states + 1))
    m.action("send", [0, 1])
    m.event("heard", lambda send: wm.bernoulli(0.6 * send))
    m.next("age", lambda age, heard: 1 if heard else min(age + 1, states))
    m.cost("staleness", lambda age: age)
    return m


def downlink(states: int) -> wm.Model:
    m = wm.Model()
    m.add(wm.models.rayleigh(10, doppler=0.02))
    m.action("send", [0, 1])
    m.event("served", lambda send, channel: wm.bernoulli(send * (channel + 1) / 11))
    m.add(wm.models.buffer(states // 10 - 1, 0.2))
    m.cost("backlog", lambda queue: queue)
    return m


def least_time(prepare: Callable[[], Callable[[], Any]]) -> tuple[float, Any]:
    """The least processor time of some jobs, each prepared anew, and the last result."""
    times = []
    for _ in range(REPEATS):
        job, began = prepare(), time.process_time()
        result = job()
        times.append(time.process_time() - began)
    return min(times), result


def compare(arm: Callable[[int], wm.Model], states: int, discount: float, target: float) -> Row:
    with np.errstate():  # importing the peer changes NumPy's error settings
        from markovianbandit.markovianbandit import RestlessBandit

    model = arm(states)
    options = {"criterion": "average"} if discount == 1 else {"discount": discount}
    ours, index = least_time(lambda: partial(wm.whittle, model.copy(), **options))
    (passive, active), costs = wm.to_matrices(model)
    given = passive.toarray(), active.toarray(), *-costs.T
    with redirect_stdout(StringIO()):  # the peer prints its verdicts
        theirs, expected = least_time(
            lambda: partial(RestlessBandit.from_P0_P1_R0_R1(*given).whittle_indices, True, discount)
        )
    differs = np.abs(index - expected).max() / np.abs(index).max()
    agreement = f"equal to {differs:.0e}" if np.isfinite(differs) else "the peer finds no index"
    return Row(
        f"{arm.__name__}, {states:,} states, " + ("average" if discount == 1 else f"{discount}"),
        f"{ours:.3f} s against {theirs:.3f} s, {theirs / ours:.1f}x; {agreement}",
        f"{target}x",
        theirs > target * ours and not differs > 1e-6,
    )


def rows() -> Iterator[Row]:
    for arm, target in (dense, 3), (age, 6), (downlink, 6):
        for discount in 0.95, 1:
            yield compare(arm, 1000, discount, target)


if __name__ == "__main__":
    import scipy.linalg  # noqa: F401  (its BLAS must be loaded for the limit to reach it)

    with threadpool_limits(1):
        show(rows())
