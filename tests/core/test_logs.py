import numpy as np
import pytest

import wavemdp as wm

GOOD = {"states": [[0], [1]], "actions": [0, 1], "costs": [1.0, 2.0], "next_states": [[1], [0]]}


def test_the_same_seed_gives_the_same_log():
    first, again, other = (wm.simulate(wm.models.arq(), steps=200, seed=s) for s in (1, 1, 2))
    assert first.actions is None
    assert (first.states == again.states).all()
    assert (first.states != other.states).any()
    np.testing.assert_array_equal(first.costs, 2 - first.metrics["throughput"])


def test_rows_can_be_picked_and_joined():
    log = wm.simulate(wm.models.multi_access(), steps=50, seed=0)
    assert wm.Log.joined([log[:20], log[20:]]).to_frame().equals(log.to_frame())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"costs": [1, np.inf]}, "Row 1: the cost is inf"),
        ({"states": [[0], [-1]]}, "Row 1: the state"),
        ({"states": [[0.5], [1]]}, "Row 0: the state"),
        ({"states": [[0], [1, 2]]}, "rectangular"),
        ({"states": ["a", "b"]}, "array of numbers"),
        ({"actions": [0]}, "1 rows"),
        ({"next_states": [[0, 0], [0, 0]]}, "shape"),
        ({"sizes": [1]}, "Row 1.*outside"),
        ({"sizes": [2, 2]}, "should have 2"),
    ],
)
def test_bad_logs(change, message):
    with pytest.raises(wm.DataError, match=message):
        wm.Log(**GOOD | change)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"method": "lnk"}, "Did you mean 'link'"),
        ({"method": "q", "epsilom": 0.1}, "Did you mean 'epsilon'"),
        ({"samples": 0}, "samples must be"),
        ({"samples": 3}, "the log has 2 rows"),
        ({"samples": float("nan")}, "samples must be"),
        ({"discount": None}, "Give a discount"),
        ({"discount": -1}, "discount must be"),
        ({"seed": "one"}, "seed must be"),
        ({"trajectory": 5}, "applies to a Model"),
        ({"structure": "arq"}, "Expected a wavemdp Model"),
    ],
)
def test_bad_arguments_of_learn(given, message):
    with pytest.raises(ValueError, match=message):
        wm.learn(wm.Log(**GOOD), **{"discount": 0.9} | given)


def test_bad_sources():
    with pytest.raises(wm.DataError, match="empty"):
        wm.learn(wm.Log([], [], [], []), discount=0.9)
    with pytest.raises(wm.ModelError, match="The source must be"):
        wm.learn("multi-access")
    with pytest.raises(wm.ModelError, match="The structure must have"):
        wm.learn(wm.models.multi_access(), structure=wm.models.multi_access(3))
