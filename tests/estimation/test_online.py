import numpy as np
import pytest

import wavemdp as wm

METHODS = ["auto", "lasso", "ls-cs", "td", "plug-in"]


def network(arrival=0.4):
    return wm.models.arq(terminals=1, buffer_size=3, max_attempts=2, arrival=arrival)


def feed(online, log):
    for row in zip(log.states, log.costs, log.next_states, strict=True):
        online.update(*row)


@pytest.mark.parametrize("method", METHODS)
def test_any_way_of_feeding_gives_the_batch_estimate(method):
    model = network()
    log, online = wm.simulate(model, steps=600, seed=0), wm.OnlineEstimator(model, method=method)
    feed(online, log[:77])
    early = online.result()
    kept = np.asarray(early.values)
    online.extend(log[77:80])
    online.extend(log[80:500])
    feed(online, log[500:])
    batch = wm.estimate(log, structure=model, method=method)
    assert np.asarray(online.result().values) == pytest.approx(np.asarray(batch.values))
    assert (early.samples, online.samples) == (77, 600)
    assert np.array_equal(early.values, kept)


@pytest.mark.parametrize("method", METHODS)
def test_forgetting_follows_a_change_of_load(method):
    before, after = network(0.1), network(0.4)
    exact, errors = wm.evaluate(after), []
    for forgetting in 1, 0.9995:
        online = wm.OnlineEstimator(before, method=method, forgetting=forgetting)
        online.extend(wm.simulate(before, steps=40_000, seed=0))
        online.extend(wm.simulate(after, steps=12_000, seed=1))
        errors.append(wm.estimation_error(online.result(), exact))
    assert errors[1] < min(errors[0], 0.35)


def test_forgetting_weighs_each_slot_by_its_age():
    online = wm.OnlineEstimator([1], method="plug-in", discount=0.5, forgetting=0.9)
    costs = np.arange(10.0)
    for cost in costs:
        online.update(0, cost, 0)
        online.result()
    assert online.value(state=0) == pytest.approx(2 * np.average(costs, weights=0.9**-costs))


@pytest.mark.parametrize("method", METHODS)
def test_what_is_kept_does_not_grow_with_history(method):
    model = network()
    online, sizes = wm.OnlineEstimator(model, method=method), []
    for seed in range(2):
        online.extend(wm.simulate(model, steps=20_000, seed=seed))
        sizes.append(len(online._estimator) + len(online._waiting))
    assert max(sizes) <= 13 + 13**2


def test_forgotten_states_are_dropped():
    online = wm.OnlineEstimator([10**6], method="plug-in", discount=0.5, forgetting=0.9)
    path = np.arange(5001)
    online.extend(wm.Log(path[:-1], None, np.ones(5000), path[1:]))
    assert online.result().visited == 132  # 0.9 ** 132 is the first weight below 1e-6


def test_a_refused_observation_names_its_row_and_changes_nothing():
    online = wm.OnlineEstimator(network())
    with pytest.raises(wm.DataError, match="nothing has been observed"):
        online.result()
    empty = {"queue_0": 0, "attempt_0": 1, "sending_0": 0}
    online.update(empty, 1, empty)
    for bad, message in [
        ((empty | {"queue_0": 3}, 1, empty), "Row 1 .* forbids"),
        ((empty, np.nan, empty), "Row 1: the cost"),
        (([9, 0, 0], 1, empty), "Row 1: .* outside"),
        (([0.5, 0, 0], 1, empty), "Row 1: .* whole"),
    ]:
        with pytest.raises(wm.DataError, match=message):
            online.update(*bad)
    assert (online.samples, online.value(**empty)) == (1, pytest.approx(10))
