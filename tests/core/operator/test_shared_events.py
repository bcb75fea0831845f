"""Many sub-chains that read one event: the right answer, in the memory that was estimated."""

import tracemalloc
from functools import reduce

import numpy as np
import pytest

import wavemdp as wm
from wavemdp.core.operator import Operator
from wavemdp.core.operator.bellman import footprint


def queues(count, levels, loads, arrival):
    """Queues whose chance of an arrival follows one shared, uniform load."""
    queue = wm.Model()
    queue.state("queue", range(levels))
    queue.input("load", range(loads))
    queue.event("arrived", lambda load: wm.bernoulli(arrival(load / loads)))
    queue.event("served", wm.bernoulli(0.6))
    queue.next(
        "queue", lambda queue, arrived, served: min(max(queue - served, 0) + arrived, levels - 1)
    )
    queue.cost("delay", lambda queue: queue)
    m = wm.Model(discount=0.5)
    m.event("load", dict.fromkeys(range(loads), 1 / loads))
    m.add(queue, copies=count)
    return m


def graded(load):
    return load


def bursts(load):
    return 0.9 if load > 0.7 else 0.1


@pytest.mark.parametrize("arrival", [graded, bursts])
@pytest.mark.parametrize("conditioning", [False, True])
def test_the_matrix_is_the_mean_of_kronecker_products(arrival, conditioning, monkeypatch):
    monkeypatch.setattr("wavemdp.core.factors.blocks._MOST_ENTRIES", 500)
    monkeypatch.setattr("wavemdp.core.factors.blocks._ENTRIES_PER_ROW", 0)
    if conditioning:
        monkeypatch.setattr("wavemdp.core.operator.elimination._WORTH_CONDITIONING", 0)
        monkeypatch.setattr("wavemdp.core.operator.elimination._LEAST_SAVING", 1e-9)
    up, down = np.eye(4, k=1) + np.diag([0, 0, 0, 1]), np.eye(4, k=-1) + np.diag([1, 0, 0, 0])
    service = 0.6 * down + 0.4 * np.eye(4)
    chances = [arrival(load / 10) for load in range(10)]
    P = sum(reduce(np.kron, 3 * [service @ (p * up + (1 - p) * np.eye(4))]) for p in chances) / 10

    chain = Operator.of(queues(3, 4, 10, arrival).network).chain(np.zeros(64, int))
    assert chain.steps[0].cases == (len(set(chances)) if conditioning else 1)
    x = np.random.default_rng(0).random(64)
    np.testing.assert_allclose(chain.matrix().toarray(), P, atol=1e-14)
    np.testing.assert_allclose(chain.apply(x), P @ x)
    np.testing.assert_allclose(chain.push(x), x @ P)
    assert chain.entries() >= np.count_nonzero(P)


@pytest.mark.parametrize("arrival", [graded, bursts])
def test_a_shared_event_of_200_values_costs_no_memory(arrival):
    assert footprint(queues(7, 8, 200, arrival).network) < 250 * 8**7


@pytest.mark.parametrize(
    "model",
    [
        lambda: queues(4, 8, 200, graded),  # the event is carried as an axis
        lambda: queues(6, 8, 200, bursts),
        lambda: wm.models.arq(3, buffer_size=7),
        lambda: wm.models.multi_access(3, 12, 4, channel_memory=0.5),
        lambda: wm.models.multi_access(3, 50, 2),
    ],
)
def test_the_estimate_is_near_the_measured_peak(model):
    wm.solve(model())  # compiling is not to be traced
    model = model()
    estimate = footprint(model.network)
    tracemalloc.start()
    wm.solve(model)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0.9 * peak < estimate < 2 * peak
