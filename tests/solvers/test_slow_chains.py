"""Large chains that mix slowly, against closed forms and direct solves."""

import numpy as np
import pytest
from chains import walk
from scipy import sparse
from scipy.sparse.linalg import splu, spsolve

import wavemdp as wm
from wavemdp.solvers.linear import factors, systems

AVERAGE = {"criterion": "average"}


def two_queues(levels=120, load=0.9):
    """One of two independent queues moves in each slot. Also their stationary distribution."""
    one = walk(np.full(levels, load / 4), np.full(levels, 1 / 4))
    weights = load ** np.arange(levels)
    weights /= weights.sum()
    costs = np.add.outer(np.arange(levels), np.arange(levels)).ravel() / levels
    return sparse.csr_array(sparse.kronsum(one, one) / 2), costs, np.kron(weights, weights)


@pytest.fixture
def no_full_factors(monkeypatch):
    """Plain iteration stalls, and full factors are too large."""
    monkeypatch.setattr(factors, "MOST_FILL", 1000)
    monkeypatch.setattr(systems, "krylov", lambda chain, _, rhs, *a, **k: (0 * rhs, False))


@pytest.mark.usefixtures("no_full_factors")
def test_the_long_run_needs_no_full_factors():
    P, costs, stationary = two_queues()
    result = wm.evaluate(wm.from_matrices(P, costs=costs), **AVERAGE)
    assert abs(result.gain - stationary @ costs) <= result.error_bound <= 1e-6
    assert result.stationary == pytest.approx(stationary, abs=1e-11)


@pytest.mark.usefixtures("no_full_factors")
def test_discounted_values_need_no_full_factors():
    P, costs, _ = two_queues()
    result = wm.evaluate(wm.from_matrices(P, costs=costs), discount=0.9999)
    exact = spsolve(sparse.eye_array(len(costs)) - 0.9999 * P, costs)
    assert abs(np.asarray(result.values) - exact).max() <= result.error_bound + 1e-9
    assert result.metrics["cost"] == pytest.approx(exact[0] * 1e-4, rel=1e-7)


@pytest.mark.usefixtures("no_full_factors")
def test_episodes_need_no_full_factors():
    P, costs, _ = two_queues(80)
    model = wm.from_matrices(P, costs=costs, discount=1)
    model.stop(lambda state: state == 0)
    goes_on = sparse.diags_array(1.0 * (np.arange(len(costs)) > 0))
    exact = spsolve(sparse.eye_array(len(costs)) - goes_on @ P, costs)
    result = wm.evaluate(model, tol=1e-4)
    assert abs(np.asarray(result.values) - exact).max() <= result.error_bound


@pytest.mark.usefixtures("no_full_factors")
def test_several_classes_that_cannot_be_factorised_are_refused():
    P, costs, _ = two_queues(60)
    model = wm.from_matrices(sparse.block_diag([P, P]), costs=np.append(costs, 2 * costs))
    with pytest.raises(wm.ConvergenceError, match="too large to factorise"):
        wm.evaluate(model, **AVERAGE)


def test_the_fill_is_known_before_factorising(monkeypatch):
    P, costs, _ = two_queues(60)
    system = sparse.csc_array(sparse.eye_array(len(costs)) - 0.5 * P)
    direct = splu(system, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    fill = direct.L.nnz - len(costs)
    monkeypatch.setattr(factors, "MOST_FILL", fill)
    assert factors.superlu(system, diag_pivot_thresh=0).L.nnz == direct.L.nnz
    monkeypatch.setattr(factors, "MOST_FILL", fill - 1)
    with pytest.raises(factors.FillError):
        factors.superlu(system, diag_pivot_thresh=0)


def test_a_rare_move_between_large_regimes_counts():
    size, rng = 1200, np.random.default_rng(0)
    mixing = sum(sparse.eye_array(size, format="csr")[rng.permutation(size)] for _ in range(4)) / 4
    P = sparse.lil_array(sparse.block_diag([mixing, mixing]))
    P[0, size], P[size, 0] = 3e-18, 1e-18
    result = wm.evaluate(wm.from_matrices(P, costs=np.repeat([0.0, 1.0], size)), **AVERAGE)
    assert result.gain == pytest.approx(0.75)
    assert result.metrics["cost"] == pytest.approx(0.75)
