from functools import reduce

import numba
import numpy as np
import pytest
from numpy.linalg import matrix_power
from scipy import sparse, stats

import wavemdp as wm
from wavemdp.core.structure import Structure
from wavemdp.graphs.colink import block_circulant, colink, decomposed, pascal, walks
from wavemdp.graphs.colink_chain import compile_chain, move
from wavemdp.learning.link.transitions import Transitions, count, split
from wavemdp.learning.link.virtual import observed_means
from wavemdp.sampling.source import ModelSource
from wavemdp.sampling.stages import new_registers


def stochastic(size, rng):
    """A random chain in which nothing leads to the last state."""
    matrix = rng.random((size, size)) * (rng.random((size, size)) < 0.6)
    matrix[:, 0], matrix[:, -1] = matrix[:, 0] + 0.1, 0
    return matrix / matrix.sum(axis=1, keepdims=True)


def equation_3(P, n):
    return sum(
        matrix_power(P, n - k - 1) @ matrix_power(P.T, k + 1)
        + matrix_power(P.T, n - k - 1) @ matrix_power(P, k + 1)
        for k in range(n - 1)
    )


def mean_matrix(model):
    P = wm.to_matrices(model).P
    return sum(P).toarray() / len(P)


@numba.njit
def tally_moves(chain, registers, counts, draws):
    for _ in range(draws):
        counts[move(chain, registers)] += 1


@numba.njit
def count_all(table, states, actions, reached):
    for row in range(len(states)):
        count(table, states[row], actions[row], reached[row])


def estimated(model, log, *options):
    estimate, flat = Transitions(Structure.of(model), *options), log.space.index
    for piece in log[:10], log[10:]:  # the table grows in between
        table = estimate.reserve(len(piece))
        count_all(table, flat(piece.states), piece.choices, flat(piece.next_states))
    return estimate.matrices()


def everywhere(model, steps):
    return ModelSource(model, np.random.default_rng(0), 1).collect(steps)


@pytest.mark.parametrize("order", [2, 3, 4, 5])
def test_colink_is_equation_3(order):
    P = stochastic(5, np.random.default_rng(order))
    expected = equation_3(P, order)
    assert colink(sparse.csr_array(P), order, normalise=False) == pytest.approx(expected)
    assert colink(P, order) == pytest.approx(expected / expected.sum(axis=1, keepdims=True))


@pytest.mark.parametrize("order", [2, 3, 4])
@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_the_mixture_samples_the_colink_of_the_product(order, kind):
    rng = np.random.default_rng(0)
    A, B = stochastic(3, rng), stochastic(4, rng)
    chain = compile_chain([kind(A), B], [4 * np.arange(3), np.arange(4)], walks(order))
    registers, counts, draws = new_registers(1, rng), np.zeros((12, 12)), 20_000
    for state, row in enumerate(counts):
        chain.rows[:] = divmod(state, 4)
        tally_moves(chain, registers, row, draws)
    law = stats.binom(draws, colink(np.kron(A, B), order))
    assert min(law.cdf(counts).min(), law.sf(counts - 1).min()) > 1e-6
    assert abs(counts / draws - np.kron(colink(A, order), colink(B, order))).max() > 0.03


@pytest.mark.parametrize("order", [2, 3, 4])
def test_equation_6_and_pascal(order):
    def circulant(arrival):
        model = wm.models.multi_access(transmitters=1, buffer_levels=11, arrival=arrival)
        return block_circulant(mean_matrix(model), 6)

    P = circulant(0.9)
    B, H = P.reshape(11, 6, 11, 6)[:, 0].sum(axis=2), P[:6].reshape(6, 11, 6).sum(axis=1)
    assert decomposed(B, H, order) == pytest.approx(colink(P, order))
    blocks = colink(P, order)[0].reshape(11, 6).sum(axis=1)
    assert np.count_nonzero(blocks) == 2 * order + 1

    saturated = colink(circulant(1.0), order)[0].reshape(11, 6).sum(axis=1)[: order + 1]
    assert pascal(order) == {2: [2, 1, 0], 3: [6, 4, 1, 0], 4: [14, 11, 5, 1, 0]}[order]
    assert saturated / saturated[0] == pytest.approx(np.divide(pascal(order), pascal(order)[0]))


def test_estimates_of_the_parts_multiply_to_the_mean_matrix():
    model = wm.models.multi_access(buffer_levels=3, channel_levels=2, channel_memory=0.5)
    log = everywhere(model, 60_000)
    assert reduce(np.kron, estimated(model, log, False)) == pytest.approx(
        mean_matrix(model), abs=0.01
    )
    buffer = estimated(model, log, True)[0]
    silent = [[0.1, 0.9, 0], [0, 0.1, 0.9], [0, 0, 1]]
    sending = [[1, 0, 0], [0.1, 0.9, 0], [0, 1, 0]]
    assert buffer == pytest.approx(
        sparse.block_diag([sparse.coo_array(silent), sending]).toarray(), abs=0.01
    )


def test_coupled_terminals_are_estimated_together_by_equation_7():
    model = wm.models.arq(buffer_size=3, max_attempts=2)
    log = wm.simulate(model, steps=3000, seed=0)
    assert [part.size for part in split(Structure.of(model))] == [169]
    counts = np.zeros((169, 169))
    np.add.at(counts, (log.space.index(log.states), log.space.index(log.next_states)), 1)
    counts += np.diag(counts.sum(axis=1) == 0)
    (found,) = estimated(model, log, False)
    assert found.toarray() == pytest.approx(counts / counts.sum(axis=1, keepdims=True))


def test_one_block_row_is_enough_for_the_circulant_estimate():
    model = wm.models.multi_access(transmitters=1, buffer_levels=6, channel_levels=3)
    log = everywhere(model, 60_000)
    log = log[log.states[:, 0] == 2]
    expected = block_circulant(mean_matrix(model), 3)
    assert np.kron(*estimated(model, log, False, "circulant")) == pytest.approx(expected, abs=0.02)
    row = colink(estimated(model, log, False, "pascal")[0], 3)[0, :4]
    assert 6 * row / row[0] == pytest.approx(pascal(3))


def test_an_unseen_pair_takes_its_group_mean_or_the_overall_one():
    totals, visits = np.array([[6.0, 0], [0, 0], [1, 1], [9, 0], [0, 0]]), np.r_[2.0, 0, 1, 1, 0]
    means = observed_means(totals, visits, np.uint32([0, 0, 0, 1, 2]))
    assert means[:, 0] == pytest.approx([3, 7 / 3, 1, 9, 4])
    assert means[:, 1] == pytest.approx([0, 1 / 3, 1, 0, 1 / 4])


@pytest.mark.parametrize(
    "call",
    [
        lambda: colink([[1, 0]], 2),
        lambda: colink([[np.nan]], 2),
        lambda: colink([[1]], 0),
        lambda: block_circulant(np.eye(5), 2),
        lambda: block_circulant(np.eye(4), 2, [2]),
        lambda: pascal(1),
    ],
)
def test_bad_matrices_and_orders_are_refused(call):
    with pytest.raises(wm.ModelError):
        call()
