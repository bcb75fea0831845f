"""State reduction in the dissection order, against dense solves."""

import numpy as np
import pytest
from chains import walk
from scipy import sparse

import wavemdp as wm
from wavemdp.core.operator import Operator
from wavemdp.solvers.linear.direct import thin_chain, thin_model


def shapes():
    rng = np.random.default_rng(0)
    line = walk(rng.random(25) / 2, rng.random(25) / 2)
    yield "line", walk(rng.random(300) / 2, rng.random(300) / 2)
    yield "grid", sparse.kron(line, line)
    yield "pieces", sparse.block_diag([line, sparse.eye_array(30), line, np.full((40, 40), 1 / 40)])
    resets = 0.7 * sparse.eye_array(200, k=1, format="lil")
    resets[:, 0], resets[199, 199] = 0.3, 0.7
    yield "hub", resets
    yield (
        "random",
        sum(sparse.eye_array(150, format="csr")[rng.permutation(150)] / 3 for _ in "abc"),
    )


@pytest.mark.parametrize(
    ("name", "P"), list(shapes()), ids=lambda each: each if isinstance(each, str) else ""
)
@pytest.mark.parametrize("anchors", [[], [3, 17]])
def test_factors_solve_both_ways(name, P, anchors):
    size = P.shape[0]
    operator = Operator.of(wm.from_matrices(sparse.csr_array(P), costs=np.ones(size)).network)
    factors = thin_chain(operator, np.zeros(size, int)).factors(1e-3, np.array(anchors, int))
    Q, b = 0.999 * P.toarray(), np.random.default_rng(1).normal(size=size)
    Q[:, anchors] = 0
    assert factors.solve(b) == pytest.approx(np.linalg.solve(np.eye(size) - Q, b), rel=1e-8)
    assert factors.solve(b, True) == pytest.approx(np.linalg.solve(np.eye(size) - Q.T, b), rel=1e-8)


def test_rare_states_keep_their_relative_accuracy():
    model = wm.from_matrices(walk(np.full(200, 0.6), np.full(200, 0.2)), costs=np.ones(200))
    weights = 3.0 ** np.arange(200)
    stationary = wm.evaluate(model, criterion="average").stationary
    np.testing.assert_allclose(stationary, weights / weights.sum(), rtol=1e-12)


def test_queues_are_thin_and_random_graphs_are_wide():
    line, rng = walk(np.full(80, 0.3), np.full(80, 0.4)), np.random.default_rng(0)
    shuffled = sum(sparse.eye_array(6400, format="csr")[rng.permutation(6400)] / 4 for _ in "abcd")
    for P, thin in (sparse.kron(line, line, "csr"), True), (shuffled, False):
        operator = Operator.of(wm.from_matrices(P, costs=np.ones(6400)).network)
        assert (thin_model(operator) is not None) == thin
        assert thin_model(operator, 0.9) is None
