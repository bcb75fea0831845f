import functools

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

from wavemdp.core.support.errors import ModelError
from wavemdp.graphs.basis import GraphBasis, ProductBasis
from wavemdp.graphs.lookup import StateSet
from wavemdp.graphs.wavelets import DiffusionWavelets


def path(n):
    return np.eye(n) + np.eye(n, k=1)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(1, 25), st.floats(0, 0.6), st.integers(0, 99))
def test_any_graph_gets_an_invertible_basis_that_starts_constant(n, density, seed):
    rng = np.random.default_rng(seed)  # sparse draws are disconnected or bipartite
    tree = DiffusionWavelets(sp.csr_array(rng.random((n, n)) < density))
    signal = rng.normal(size=(n, 2))
    assert tree.analyze(signal) == pytest.approx(np.linalg.solve(tree.atoms, signal))
    assert tree.synthesize(tree.analyze(signal)) == pytest.approx(signal)
    assert tree.atoms[:, 0] == pytest.approx(n**-0.5)
    assert np.linalg.norm(tree.atoms, axis=0) == pytest.approx(1)


def test_diffusion_smooths_each_wavelet_away_at_its_scale():
    links = np.sign(path(60) + path(60).T)
    walk = links / links.sum(axis=1, keepdims=True)  # equation 9
    tree = DiffusionWavelets(path(60))
    assert list(tree.scales) == sorted(tree.scales, reverse=True)
    assert len(tree.levels) > 5
    for atom, scale in zip(tree.atoms.T[1:], tree.scales[1:], strict=True):
        assert np.linalg.norm(np.linalg.matrix_power(walk, int(scale)) @ atom) < 0.01


def test_a_smooth_signal_needs_few_atoms():
    tree = DiffusionWavelets(path(100))
    signal = np.cos(np.pi * np.linspace(0, 2, 100))
    coefficients = tree.analyze(signal)
    assert tree.select(10) @ coefficients[:10] == pytest.approx(signal, abs=0.01)


def test_the_root_keeps_what_never_decays():
    two_pieces = sp.block_diag([path(5), sp.coo_array(np.eye(4, k=1))])  # the second is bipartite
    assert DiffusionWavelets(two_pieces).levels[-1] == 3


def test_only_the_places_of_links_matter():
    weighted = path(12).T * np.random.default_rng(0).uniform(0.1, 9, (12, 12))
    assert np.array_equal(DiffusionWavelets(weighted).atoms, DiffusionWavelets(path(12)).atoms)


def test_the_product_basis_is_the_kronecker_product():
    sizes = (4, 3, 2)
    basis = ProductBasis([path(n) for n in sizes])
    built = functools.reduce(np.kron, [DiffusionWavelets(path(n)).atoms for n in sizes]) * 24**0.5
    states = np.indices(sizes).reshape(3, -1).T
    columns = np.ravel_multi_index(basis.ranks.T, sizes)
    assert sorted(columns) == list(range(24))
    assert basis.at(states, np.arange(24)) == pytest.approx(built[:, columns])
    grid = np.random.default_rng(0).normal(size=sizes)
    assert basis.synthesize(grid).ravel() == pytest.approx(built @ grid.ravel())
    assert basis.analyze(basis.synthesize(grid)) == pytest.approx(grid)


def test_selection_agrees_with_sorting_all_products():
    basis = ProductBasis([path(6)] * 4, atoms=50)
    every = np.indices((6,) * 4).reshape(4, -1).T
    weight = lambda ranks: np.where(ranks, ranks + 4, 1).prod(axis=1)  # noqa: E731
    assert list(weight(basis.ranks)) == sorted(weight(every))[:50]


def test_graph_atoms_follow_their_states_in_any_order():
    tree, states = DiffusionWavelets(path(3)), np.array([[4], [0], [2]])
    values = GraphBasis(tree, states, (5,)).at(np.array([[0], [4], [1]]), np.arange(3))
    assert values[:2] == pytest.approx(tree.atoms[[1, 0]] * 3**0.5)
    assert list(values[2]) == [1, 0, 0]


@pytest.mark.parametrize("size", [300, 2**30])
def test_state_sets_sort_in_c_order_however_large_the_space(size):
    states = np.random.default_rng(0).choice([0, 1, 256], (200, 4))
    seen = StateSet(states, (size,) * 4)
    assert np.array_equal(seen.states, np.unique(states, axis=0))
    assert np.array_equal(seen.states[seen.find(states)], states)
    assert list(seen.find(np.array([[299] * 4, [0, 0, 0, 2]]))) == [-1, -1]


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (sp.eye_array(10**6), "product basis"),
        (np.ones((2, 3)), "square"),
        ([[1, np.nan], [1, 1]], "finite"),
        ([], "at least one"),
        ("ring", "numbers"),
    ],
)
def test_bad_graphs_are_refused(graph, message):
    with pytest.raises(ModelError, match=message):
        DiffusionWavelets(graph)
