import gymnasium
import numpy as np
import pytest
from sklearn.linear_model import Lasso

import wavemdp as wm

METHODS = ["lasso", "ls-cs", "td", "plug-in"]


@pytest.fixture(scope="module")
def arq():
    return wm.models.arq()


@pytest.fixture(scope="module")
def small():
    return wm.models.arq(terminals=1, buffer_size=3, max_attempts=2, arrival=0.4)


def queue(rewards=False):
    m = wm.Model(discount=0.8, rewards=rewards)
    m.state("queue", range(4))
    m.action("send", [False, True])
    m.event("arrived", wm.bernoulli(0.4))
    m.event("acked", lambda send: wm.bernoulli(0.8 * send))
    m.next("queue", lambda queue, arrived, acked: min(max(queue - acked, 0) + arrived, 3))
    m.cost("load", lambda queue, send: queue + send)
    return m


def frequencies(log, space):
    """Equations 7-8, dense."""
    here, there = space.index(log.states), space.index(log.next_states)
    counts = np.zeros((space.size, space.size))
    np.add.at(counts, (here, there), 1)
    visits = counts.sum(axis=1)
    shares = 1 / np.maximum(visits, 1)
    return visits, counts * shares[:, None], np.bincount(here, log.costs, space.size) * shares


@pytest.mark.parametrize("method", METHODS)
def test_error_falls_towards_zero(small, method):
    exact = wm.evaluate(small)
    curve = wm.estimation_curve(small, [300, 300_000], method=method, seed=0)
    early, late = (wm.estimation_error(result, exact) for result in curve)
    assert late < min(early, 0.06)


@pytest.mark.parametrize(("method", "most"), [("lasso", 0.42), ("ls-cs", 0.55)])
def test_a_thousand_slots_are_enough_for_arq(arq, method, most):
    exact = wm.evaluate(arq)
    results = (wm.estimate(arq, samples=1000, method=method, seed=seed) for seed in range(3))
    assert np.median([wm.estimation_error(result, exact) for result in results]) < most


def test_the_refit_removes_the_bias_of_states_seen_once():
    model = wm.models.arq(terminals=3)
    exact, given = wm.evaluate(model), {"method": "lasso", "atoms": 200, "seed": 0}
    assert wm.estimation_error(wm.estimate(model, **given), exact) < 0.4
    assert wm.estimation_error(wm.estimate(model, refit=False, **given), exact) > 0.7


def test_a_network_too_large_to_list_is_estimated():
    model = wm.models.arq(terminals=12)
    result = wm.estimate(model, samples=500, method="lasso", atoms=100, seed=0)
    state = model.network.states.decode(np.zeros(36, int))
    assert 110 < result.value(**state) < 121  # nearly all 12 deliver nothing, over 10 slots


def test_plug_in_solves_equations_7_and_8(small):
    log, space = wm.simulate(small, steps=25, seed=3), small.network.states
    visits, P, costs = frequencies(log, space)
    assert (visits == 0).any()
    costs[visits == 0] = log.costs.mean() / 0.1
    expected = np.linalg.solve(np.eye(space.size) - 0.9 * P, costs)
    assert np.asarray(wm.estimate(log, method="plug-in").values) == pytest.approx(expected)


@pytest.mark.parametrize("start", ["mean", "zero"])
def test_td_follows_its_update_rule(small, start):
    log, space = wm.simulate(small, steps=200, seed=0), small.network.states
    values = np.full(space.size, log.costs.mean() / 0.1 if start == "mean" else 0.0)
    visits = np.zeros(space.size)
    for s, cost, t in zip(
        space.index(log.states), log.costs, space.index(log.next_states), strict=True
    ):
        visits[s] += 1
        values[s] += visits[s] ** -0.6 * (cost + 0.9 * values[t] - values[s])
    assert np.asarray(wm.estimate(log, method="td", start=start).values) == pytest.approx(values)


@pytest.mark.parametrize("atoms", [6, 13])  # more equations than atoms, and fewer
def test_plain_lasso_minimises_its_stated_objective(small, atoms):
    log, space = wm.simulate(small, steps=2000, seed=0), small.network.states
    basis = wm.graphs.wavelet_basis(small, "graph", atoms=atoms)
    visits, P, costs = frequencies(log, space)
    W, root = basis.at(space.multi_indices(), np.arange(atoms)), np.sqrt(visits)
    A, y = root[:, None] * (W - 0.9 * P @ W)[:, 1:], root * costs
    outside = np.eye(space.size) - np.outer(root, root) / visits.sum()
    scales = np.sqrt(((outside @ A) ** 2).sum(axis=0) + 10)
    solver = Lasso(0.5 * log.costs.std() / len(y), fit_intercept=False, tol=1e-10, max_iter=10**5)
    x = solver.fit(outside @ A / scales, outside @ y).coef_ / scales
    expected = W[:, 1:] @ x + root @ (y - A @ x) / visits.sum() / 0.1
    result = wm.estimate(log, structure=small, method="lasso", basis=basis, refit=False)
    assert np.asarray(result.values) == pytest.approx(expected, abs=0.01)


def test_row_sampling_and_projection_approach_the_full_fit(small):
    def values(**options):
        return np.asarray(wm.estimate(small, method="lasso", seed=0, **options).values)

    full = values()
    assert values(rows=13) == pytest.approx(full)
    assert abs(values(rows=4) - full).max() > 0.1
    assert abs(values(projection=2000) - full).max() < 0.05 < abs(values(projection=4) - full).max()


@pytest.mark.parametrize("method", METHODS)
def test_units_and_offsets_of_the_cost_do_not_matter(small, method):
    log = wm.simulate(small, steps=500, seed=1)

    def values(costs):
        given = wm.Log(log.states, None, costs, log.next_states)
        return np.asarray(wm.estimate(given, structure=small, method=method).values)

    base = values(log.costs)
    assert values(log.costs * 1e-9) * 1e9 == pytest.approx(base, abs=1e-4)
    assert values(log.costs + 1e6) - 1e7 == pytest.approx(base, abs=1e-3)
    assert values(0 * log.costs + 2) == pytest.approx(20)


@pytest.mark.parametrize("method", METHODS)
def test_one_sample_gives_the_constant(small, method):
    result = wm.estimate(small, samples=1, method=method, seed=0)
    assert np.asarray(result.values) == pytest.approx(10)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("rewards", [False, True])
def test_a_policy_is_estimated_from_every_source(method, rewards):
    model, rule = queue(rewards), lambda queue: queue > 1
    expected = np.asarray(wm.evaluate(model, rule).values)
    random_actions = wm.simulate(model, steps=40_000, seed=0)
    for source in model, random_actions:
        result = wm.estimate(source, policy=rule, samples=40_000, method=method, seed=0)
        # The policy never returns to an empty queue.
        assert np.asarray(result.values)[1:] == pytest.approx(expected[1:], rel=0.05)
    assert "left out" in result.notes[0]


def test_a_randomised_policy_needs_a_log_of_its_own():
    model, odds = queue(), np.tile([0.2, 0.8], (4, 1))
    log = wm.simulate(model, odds, steps=20_000, seed=0)
    result = wm.estimate(log, policy=odds, method="plug-in")
    assert np.asarray(result.values) == pytest.approx(
        np.asarray(wm.evaluate(model, odds).values), rel=0.05
    )
    with pytest.raises(wm.DataError, match="not drawn with"):
        wm.estimate(log, policy=odds[:, ::-1], method="plug-in")


@pytest.mark.parametrize("method", METHODS)
def test_episodes_of_an_environment_end(method):
    env = gymnasium.make("CliffWalking-v1")  # every step costs the same; only the ending differs
    policy = wm.solve(wm.from_gymnasium(env), discount=0.9).policy
    result = wm.estimate(env, policy=policy, samples=5000, method=method, discount=0.9, seed=0)
    assert result.values[36] == pytest.approx(-(1 - 0.9**13) / 0.1, rel=0.03)
    assert result.values[35] == pytest.approx(-1, abs=0.2)


@pytest.mark.parametrize("basis", ["product", "graph"])
def test_with_no_structure_the_graph_comes_from_the_log(small, basis):
    log, exact = wm.simulate(small, steps=20_000, seed=0), wm.evaluate(small)
    bare = wm.Log(log.states, None, log.costs, log.next_states)
    result = wm.estimate(bare, method="lasso", basis=basis, discount=0.9)
    assert wm.estimation_error(result, exact) < 0.1


@pytest.mark.parametrize("method", METHODS)
def test_results_save_and_load(small, method, tmp_path):
    result = wm.estimate(small, samples=300, method=method, seed=0)
    result.save(tmp_path / "estimate.wm")
    assert np.array_equal(wm.load(tmp_path / "estimate.wm").values, result.values)


@pytest.mark.parametrize("method", METHODS)
def test_bad_logs_are_refused(small, method):
    log = wm.simulate(small, steps=20, seed=0)
    states, reached = log.states.copy(), log.next_states.copy()
    states[7], reached[7] = (3, 0, 0), (0, 0, 0)
    with pytest.raises(wm.DataError, match=r"Row 7 .* forbids"):
        wm.estimate(wm.Log(states, None, log.costs, reached), structure=small, method=method)
    with pytest.raises(wm.DataError, match="empty"):
        wm.estimate(log[:0], method=method)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"basis": "graph"}, "68,921 states .* product basis"),
        ({"basis": "prodcut"}, "Did you mean 'product'"),
        ({"row": 5}, "Did you mean 'rows'"),
        ({"rows": 0}, "rows must be"),
        ({"atoms": 10**9}, "atoms must be at most"),
        ({"projection": 10**9}, "projection must be"),
        ({"penalty": float("nan")}, "penalty must be"),
        ({"discount": 1}, "below 1"),
        ({"basis": wm.graphs.ProductBasis([np.eye(2)])}, "sizes"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(wm.ModelError, match=message):
        wm.estimate(wm.models.arq(terminals=3), samples=10, method="lasso", **options)


def test_the_error_is_relative_to_the_stationary_spread():
    model = wm.from_matrices([[0.9, 0.1], [0.3, 0.7]], costs=[0, 1], discount=0)
    # The stationary distribution is (0.75, 0.25), and the values are the costs.
    expected = (0.75 * 0.1**2 / (0.75 * 0.25)) ** 0.5
    assert wm.estimation_error([0.1, 1], wm.evaluate(model)) == pytest.approx(expected)


@pytest.mark.parametrize("target", ["values", "bellman"])
@pytest.mark.parametrize("method", ["omp", "lasso"])
def test_more_atoms_approximate_better(small, method, target):
    one, few, every = (
        wm.approximate(small, sparsity=n, method=method, target=target, basis="graph")
        for n in (1, 4, 13)
    )
    assert (one.sparsity, few.sparsity) == (1, 4)
    assert one.error == pytest.approx(1, abs=1e-4)
    assert every.error < 0.01 < few.error < 1


def test_fifteen_product_atoms_represent_arq(arq):
    result = wm.approximate(arq, sparsity=15)
    assert np.count_nonzero(result.coefficients) == 15
    assert result.error < 0.2


@pytest.mark.parametrize("goal", [{"criterion": "average"}, {"horizon": 4}])
def test_the_error_is_defined_under_every_criterion(goal):
    model = wm.models.arq(terminals=1)
    result, exact = wm.estimate(model, samples=5000, seed=0, **goal), wm.evaluate(model, **goal)
    assert 0 < wm.estimation_error(result, exact) < 0.3
    with pytest.raises(wm.ModelError):
        wm.estimation_error(result, wm.evaluate(model))
