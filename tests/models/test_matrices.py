"""Explicit matrices, with the cases that solvers tend to get wrong."""

import numpy as np
import pytest
from random_models import value_iteration
from scipy import sparse

import wavemdp as wm

SWAP = [[0, 1], [1, 0]]


def values(P, **given):
    return np.asarray(wm.solve(wm.from_matrices(P, **given)).values)


def test_formats_may_be_mixed_and_are_left_unchanged():
    rng = np.random.default_rng(0)
    P, costs = rng.dirichlet(np.ones(5), (5, 5)), rng.random((5, 5))
    given = [
        P[0],
        P[1].tolist(),
        sparse.coo_matrix(P[2]),
        sparse.lil_array(P[3]),
        sparse.csr_array(P[4] * 1.000001),
    ]
    before = P.copy(), costs.copy(), given[4].copy()
    expected = value_iteration(P, costs, 0.9).min(axis=1)
    np.testing.assert_allclose(values(given, costs=costs, discount=0.9), expected, atol=1e-6)
    np.testing.assert_allclose(values(P, rewards=-costs, discount=0.9), -expected, atol=1e-6)
    assert (before[0] == P).all()
    assert (costs == before[1]).all()
    assert (given[4] != before[2]).nnz == 0


def test_a_model_does_not_follow_later_changes_to_the_arrays():
    costs, P = np.ones((2, 1)), sparse.csr_array(np.array(SWAP, float))
    model = wm.from_matrices([P], costs=costs, discount=0.5)
    costs[:], P.data[:] = 7, 0
    np.testing.assert_allclose(wm.solve(model).values, 2)


@pytest.mark.parametrize(
    "row", [[0.3333333333] * 3, np.float32([0.1, 0.2, 0.7]), [0.1, 0.2, 0.7000000000000002]]
)
def test_rounded_rows_are_fine(row):
    np.testing.assert_allclose(
        values([[row] * 3], costs=[1, 1, 1], discount=0.999), 1000, atol=1e-6
    )


def test_degenerate_problems():
    assert values([[[1.0]]], costs=[[2]], discount=0.5) == pytest.approx([4])
    assert values([SWAP, SWAP], costs=np.zeros((2, 2)), discount=0.9).tolist() == [0, 0]
    assert values([SWAP, SWAP], costs=[[1, 2], [4, 3]], discount=0) == pytest.approx([1, 3])
    assert values(np.eye(3), costs=[0, 1, 2], discount=0.99) == pytest.approx([0, 100, 200])


def test_tiny_costs_still_get_the_right_policy():
    rng = np.random.default_rng(1)
    P, costs = rng.dirichlet(np.ones(30) / 9, (3, 30)), rng.random((30, 3))
    policy = wm.solve(wm.from_matrices(P, costs=costs * 1e-12, discount=0.95)).policy
    assert np.asarray(policy).tolist() == value_iteration(P, costs, 0.95).argmin(axis=1).tolist()


def test_a_long_cycle_is_solved_and_never_made_dense():
    size, discount = 200_000, 0.9999
    cycle = sparse.coo_array((np.ones(size), (np.arange(size), (np.arange(size) + 1) % size)))
    found = values(cycle, costs=np.arange(size) == 0, discount=discount)
    expected = discount ** (-np.arange(size) % size) / (1 - discount**size)
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("successors", [1, 2, 8])  # with few, sweeps stall or miss actions
def test_a_head_start_changes_no_answer(successors, monkeypatch):
    monkeypatch.setattr("wavemdp.solvers.policy_iteration.gauss_seidel._LEAST_ENTRIES", 0)
    monkeypatch.setattr("wavemdp.core.factors.step._CACHED", 0)
    rng = np.random.default_rng(successors)
    P, costs = np.zeros((6, 200, 200)), rng.random((200, 6))
    np.put_along_axis(P, rng.integers(200, size=(6, 200, successors)), rng.random(successors), 2)
    P /= P.sum(axis=2, keepdims=True)
    costs[::3, 1] = np.inf
    expected = value_iteration(P, costs, 0.95).min(axis=1)
    np.testing.assert_allclose(values(P, costs=costs, discount=0.95), expected, atol=1e-6)


def test_forbidden_actions_need_no_row_or_cost():
    P = [SWAP, [[0, 0], [0, 1]]]
    given = {"costs": [[1, np.nan], [1, 0]], "allowed": [[1, 0], [1, 1]], "discount": 0.9}
    assert values(P, **given) == pytest.approx([1, 0], abs=1e-6)
    back = wm.to_matrices(wm.from_matrices(P, **given))
    assert back.allowed.tolist() == [[True, False], [True, True]]
    assert values(back.P, costs=back.costs, discount=0.9) == pytest.approx([1, 0], abs=1e-6)


def test_an_unreachable_tolerance_raises():
    with pytest.raises(wm.ConvergenceError, match="raise tol"):
        wm.solve(wm.models.multi_access(), tol=1e-18)


@pytest.mark.parametrize(
    ("P", "given", "message"),
    [
        ([SWAP, [[0.5, 0.4], [0, 1]]], {"costs": [0, 0]}, r"sums to 0.9.*action=1, state=0"),
        ([[[1.5, -0.5], [0, 1]]], {"costs": [0, 0]}, "negative probability.*state=0"),
        ([[[np.nan, 1], [0, 1]]], {"costs": [0, 0]}, "sums to nan"),
        ([SWAP], {"costs": [0, np.nan]}, "nan.*state=1"),
        ([SWAP], {"costs": [0, 0, 0]}, r"shape \(3,\)"),
        ([SWAP], {}, "either costs or rewards"),
        ([SWAP, [[1.0]]], {"costs": [0, 0]}, "differ in shape"),
        ([[[1, 0]]], {"costs": [0]}, "square"),
        ([], {"costs": []}, "list of square matrices"),
        ("P", {"costs": [0]}, "list of square matrices"),
        ([SWAP], {"costs": [0, 0], "allowed": [[1], [0]]}, "no allowed action at state=1"),
        ([SWAP], {"costs": [0, 0], "discount": 1.5}, "discount"),
    ],
)
def test_bad_matrices(P, given, message):
    with pytest.raises(wm.ModelError, match=message):
        wm.from_matrices(P, **given)
