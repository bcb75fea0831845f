"""Chains that are both long and wide, against SciPy's direct solver."""

import numpy as np
import pytest
from chains import walk
from scipy import sparse
from scipy.sparse.linalg import spsolve

import wavemdp as wm
from wavemdp.core.operator.program import Program

FADING = walk(np.full(8, 0.4), np.full(8, 0.4)).toarray()
LOAD = walk(np.full(4, 0.2), np.full(4, 0.2)).toarray()


def faded_queue(levels, arrival, load=LOAD):
    m = wm.Model()
    m.state("queue", range(levels))
    m.chain("channel", FADING)
    m.chain("load", load)
    m.action("send", [0, 1])
    m.event("came", lambda load: wm.bernoulli(arrival * (0.7 + 0.2 * load)))
    m.event("left", lambda send, channel: wm.bernoulli(send * (0.15 + 0.1 * channel)))
    m.next("queue", lambda queue, came, left: min(max(queue - left, 0) + came, levels - 1))
    m.cost("delay", lambda queue, send: queue + 5 * send)
    return m


def always_sending(model):
    P, costs = wm.to_matrices(model)
    return sparse.csr_array(P[1]), costs[:, 1]


@pytest.fixture(autouse=True)
def no_factors(monkeypatch):
    monkeypatch.setattr("wavemdp.solvers.linear.direct._analyse", lambda *_: None)


@pytest.mark.parametrize("arrival", [0.4, 0.5, 0.6])  # the link serves 0.5
def test_the_long_run_at_any_load(arrival):
    model = faded_queue(300, arrival)
    P, costs = always_sending(model)
    balance = (sparse.eye_array(len(costs)) - P).T.tocsc()
    anchor = 0 if arrival < 0.5 else len(costs) - 1
    pinned = sparse.coo_array(([1.0], ([anchor], [anchor])), balance.shape)
    stationary = spsolve(balance + pinned.tocsc(), 1.0 * (np.arange(len(costs)) == anchor))
    stationary /= stationary.sum()
    result = wm.evaluate(model, lambda: 1, criterion="average")
    assert abs(result.gain - stationary @ costs) <= result.error_bound + 1e-8 <= 2e-6
    assert result.stationary == pytest.approx(stationary, abs=1e-10)


@pytest.mark.parametrize("ends", [False, True])
def test_far_sighted_values_and_metrics(ends):
    model = faded_queue(150, 0.45)
    if ends:
        model.stop(lambda queue, channel: queue == 0 and channel == 7)
    P, costs = always_sending(model)
    exact = spsolve(sparse.eye_array(len(costs), format="csc") - 0.9995 * P, costs)
    result = wm.evaluate(model, lambda: 1, discount=0.9995)
    assert abs(np.asarray(result.values) - exact).max() <= result.error_bound + 1e-7
    assert result.metrics["delay"] == pytest.approx(exact[0] * 0.0005, rel=1e-7)


def test_closed_classes_keep_their_own_gains():
    model = faded_queue(150, 0.3, load=np.eye(4))
    gains = wm.evaluate(model, lambda: 1, criterion="average").gain.reshape(150, 8, 4)
    assert np.ptp(gains, axis=(0, 1)).max() < 1e-6 < np.diff(gains[0, 0]).min()


def test_the_number_of_products_does_not_grow_with_the_queue(monkeypatch):
    products, apply = [], Program.apply
    monkeypatch.setattr(Program, "apply", lambda *given: products.append(1) or apply(*given))
    counts = []
    for levels in 100, 600:
        products.clear()
        assert wm.solve(faded_queue(levels, 0.4), criterion="average").error_bound <= 1e-6
        counts.append(len(products))
    assert counts[1] < 2 * counts[0]
