"""The paper's closed forms, corrected, against the matrices."""

import math

import numpy as np
import pytest
from sklearn.linear_model import Lasso

from wavemdp.core.support.errors import ModelError
from wavemdp.graphs.analysis import (
    coherence,
    isometry_constant,
    natural_walk,
    sample_bound,
    support_thresholds,
)


def backward_counter(n):
    graph = np.eye(n) + np.eye(n, k=-1)
    graph[0] = 1
    return natural_walk(graph)


def forward_counter(n):
    graph = np.eye(n) + np.eye(n, k=1)
    graph[:, :2] = 1
    return natural_walk(graph)


def random_walk(n, reach):
    return natural_walk(abs(np.subtract.outer(range(n), range(n))) <= reach)


@pytest.mark.parametrize("n", [4, 9, 50])
def test_counters_match_equations_14_15_18_and_19(n):
    backward, forward = coherence(backward_counter(n)), coherence(forward_counter(n))
    assert backward.mean_product == pytest.approx(1 / n**2 + 1 / (2 * n))
    assert backward.mean_square == pytest.approx(1 / 2 - 1 / (2 * n) + 1 / n**2)
    assert forward.mean_product == pytest.approx((9 * n - 5) / (12 * n * (n - 1)))
    assert forward.mean_square == pytest.approx(1 / 4 + 5 / (12 * n))


@pytest.mark.parametrize("reach", [1, 2, 5])
def test_random_walks_match_equations_16_and_20(reach):
    n, found = 300, coherence(random_walk(300, reach))
    assert found.mean_product == pytest.approx(2 * reach / (2 * reach + 1) / (n - 1), rel=0.005)
    assert 0 < n * (found.mean_square - 1 / (2 * reach + 1)) < 1


def test_any_chain_ties_the_two_means():
    found = coherence(np.random.default_rng(0).dirichlet(np.ones(7), 7))
    assert found.mean_product == pytest.approx((1 - found.mean_square) / 6)


def test_a_product_matches_its_built_matrix():
    chains = backward_counter(4), forward_counter(5), random_walk(6, 1)
    built = np.kron(np.kron(*chains[:2]), chains[2])
    gram, apart = built.T @ built, ~np.eye(120, dtype=bool)
    squares = gram.diagonal()
    cosines = gram / np.sqrt(np.outer(squares, squares))
    expected = gram[apart].mean(), squares.mean(), squares.max(), cosines[apart].max()
    assert coherence(*chains) == pytest.approx(expected)


def test_the_isometry_constant_of_pairs_is_the_mutual_coherence():
    matrix = np.eye(20) - 0.9 * random_walk(20, 2)
    exact = isometry_constant(matrix, 2)
    assert exact == pytest.approx(coherence(matrix).largest_cosine)
    assert 0 < isometry_constant(matrix, 2, trials=20, seed=0) <= exact


def test_the_isometry_fails_without_normalised_columns():
    matrix = np.eye(30) - 0.9 * forward_counter(30)
    assert isometry_constant(matrix, 1, normalize=False) > 1
    assert isometry_constant(matrix, 1) == pytest.approx(0)


def test_more_random_rows_come_closer_to_an_isometry():
    few, many = (isometry_constant(np.eye(30), 2, projection=k, seed=0) for k in (20, 2000))
    assert many < 0.1 < 0.4 < few


def test_the_sample_bound_is_where_equation_60_meets_its_target():
    n, sparsity, delta, c1 = 10**6, 5, 0.5, 0.001

    def margin(k):  # log of n^3 exp(-K^2 delta^2 / (64 n S^2)) over exp(-c1 K^2 / (n S^2))
        return 3 * math.log(n) - k**2 * (delta**2 / 64 - c1) / (n * sparsity**2)

    rows = sample_bound(n, sparsity, delta, c1=c1)
    assert margin(rows) <= 0 < margin(rows - 1)
    with pytest.raises(ModelError, match="c1 < delta"):
        sample_bound(n, sparsity, delta, c1=delta**2 / 64)


def lasso(matrix, costs, penalty):
    solver = Lasso(penalty / len(costs), fit_intercept=False, tol=1e-12, max_iter=10**5)
    return solver.fit(matrix, costs).coef_


def root_lasso(matrix, costs, penalty):
    """Equation 23, as the LASSO whose penalty is scaled by its own residual."""
    x = np.zeros(matrix.shape[1])
    for _ in range(25):
        x = lasso(matrix, costs, penalty * np.linalg.norm(costs - matrix @ x))
    return x


def test_theorem_1_fails_as_printed():
    matrix, costs = np.diag([0.5, 0.1]), np.array([0.5, 0])
    longer, more = np.vstack([matrix, [0, 0]]), np.r_[costs, 0]
    (threshold,) = support_thresholds(longer, more, [0])
    assert threshold**2 <= 0.3 < threshold  # the printed condition holds, the corrected one not
    assert root_lasso(longer, more, 0.3) == pytest.approx([1, 0], abs=1e-4)  # the support stays
    # Equation 22 at the same lambda has another solution.
    assert lasso(matrix, costs, 0.3 / 2) == pytest.approx([0.4, 0])


@pytest.mark.parametrize("seed", range(8))
def test_a_penalty_past_the_threshold_changes_the_support(seed):
    rng = np.random.default_rng(seed)
    matrix, noise = rng.normal(size=(12, 5)), rng.normal(size=12)
    costs = matrix[:, :2] @ [2, -1] + noise
    support = np.flatnonzero(root_lasso(matrix, costs, 0.8))
    threshold = support_thresholds(matrix, costs, support).min()
    assert threshold >= 0.8  # or this support could not have been the solution
    assert list(np.flatnonzero(root_lasso(matrix, costs, 1.01 * threshold))) != list(support)
