"""Large chains that mix slowly, factorised and iterated, against closed forms and SciPy."""

import numpy as np
import pytest
import queues
from chains import walk
from scipy import sparse
from scipy.sparse.linalg import spsolve

import wavemdp as wm

AVERAGE = {"criterion": "average"}


def two_queues(levels, load=0.9):
    """One of two independent queues moves in each slot. Also their stationary distribution."""
    one = walk(np.full(levels, load / 4), np.full(levels, 1 / 4))
    weights = load ** np.arange(levels)
    weights /= weights.sum()
    costs = np.add.outer(np.arange(levels), np.arange(levels)).ravel() / levels
    return sparse.csr_array(sparse.kronsum(one, one) / 2), costs, np.kron(weights, weights)


@pytest.fixture(params=["thin", "wide"])
def either_way(request, monkeypatch):
    if request.param == "wide":
        monkeypatch.setattr("wavemdp.solvers.linear.direct._analyse", lambda *_: None)


@pytest.mark.usefixtures("either_way")
def test_the_long_run():
    P, costs, stationary = two_queues(80)
    result = wm.evaluate(wm.from_matrices(P, costs=costs), **AVERAGE)
    assert abs(result.gain - stationary @ costs) <= result.error_bound <= 1e-6
    assert result.stationary == pytest.approx(stationary, abs=1e-11)


@pytest.mark.usefixtures("either_way")
def test_discounted_values():
    P, costs, _ = two_queues(80)
    result = wm.evaluate(wm.from_matrices(P, costs=costs), discount=0.9999)
    exact = spsolve(sparse.eye_array(len(costs)) - 0.9999 * P, costs)
    assert abs(np.asarray(result.values) - exact).max() <= result.error_bound + 1e-9
    assert result.metrics["cost"] == pytest.approx(exact[0] * 1e-4, rel=1e-7)


@pytest.mark.usefixtures("either_way")
def test_episodes():
    P, costs, _ = two_queues(60)
    model = wm.from_matrices(P, costs=costs, discount=1)
    model.stop(lambda state: state == 0)
    goes_on = sparse.diags_array(1.0 * (np.arange(len(costs)) > 0))
    exact = spsolve(sparse.eye_array(len(costs)) - goes_on @ P, costs)
    result = wm.evaluate(model, tol=1e-4)
    assert abs(np.asarray(result.values) - exact).max() <= result.error_bound


@pytest.mark.usefixtures("either_way")
def test_several_closed_classes():
    P, costs, stationary = two_queues(40)
    model = wm.from_matrices(sparse.block_diag([P, P]), costs=np.append(costs, 2 * costs))
    result = wm.evaluate(model, **AVERAGE)
    gains = np.repeat([1, 2], 1600) * (stationary @ costs)
    assert abs(result.gain - gains).max() <= result.error_bound <= 1e-6


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("budgets", [{}, {"air": 0.5}])
def test_the_optimum_with_dear_energy(budgets):
    assert queues.fault(queues.priority(16, 0.6, 10), budgets) is None


@pytest.mark.usefixtures("either_way")
def test_a_chain_that_goes_round_in_long_cycles():
    size = 150
    P = sparse.csr_array(sparse.eye_array(size, k=1) + sparse.eye_array(size, k=1 - size))
    result = wm.evaluate(
        wm.from_matrices(0.98 * P + 0.02 * P @ P, costs=np.arange(size)), **AVERAGE
    )
    assert abs(result.gain - (size - 1) / 2) <= result.error_bound <= 1e-6


@pytest.mark.usefixtures("either_way")
def test_a_gain_of_zero():
    drains = walk(np.zeros(50), np.full(50, 0.3))
    result = wm.evaluate(wm.from_matrices(drains, costs=np.arange(50)), **AVERAGE)
    assert abs(result.gain) <= result.error_bound <= 1e-6


def rarely_joined(size):
    rng = np.random.default_rng(0)
    mixing = sum(sparse.eye_array(size, format="csr")[rng.permutation(size)] for _ in range(4)) / 4
    P = sparse.lil_array(sparse.block_diag([mixing, mixing]))
    P[0, size], P[size, 0] = 3e-18, 1e-18
    return wm.from_matrices(P, costs=np.repeat([0.0, 1.0], size))


def test_a_rare_move_between_large_regimes_counts():
    result = wm.evaluate(rarely_joined(1200), **AVERAGE)
    assert (result.gain, result.metrics["cost"]) == pytest.approx((0.75, 0.75))


def test_a_rare_move_that_iteration_misses_is_not_certified():
    with pytest.raises(wm.ConvergenceError, match="No useful error bound"):
        wm.evaluate(rarely_joined(6000), **AVERAGE)
