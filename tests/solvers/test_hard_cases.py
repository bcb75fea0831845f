"""Cases that solvers often get wrong, and bad input."""

import math
import pickle
import subprocess
import sys

import numpy as np
import pytest
from chains import walk
from scipy import sparse

import wavemdp as wm

AVERAGE = {"criterion": "average"}
STAY, SWAP, END = np.eye(2), np.eye(2)[::-1], [[0, 1], [0, 1]]


def test_a_periodic_chain():
    result = wm.solve(wm.from_matrices(SWAP, costs=[0, 1]), **AVERAGE)
    assert (result.gain, *result.values, *result.stationary) == pytest.approx(
        [0.5, 0, 0.5, 0.5, 0.5]
    )


def test_large_closed_classes_keep_their_own_gains():
    rng = np.random.default_rng(0)
    shuffles = [sparse.eye_array(1500, format="csr")[rng.permutation(1500)] for _ in range(4)]
    block, costs = sum(shuffles) / 4, rng.random((3000, 2))  # uniform in the long run
    model = wm.from_matrices([sparse.block_diag([block, block])] * 2, costs=costs)
    model.start(state={0: 0.25, 2999: 0.75})
    result, gains = wm.solve(model, **AVERAGE), costs.min(axis=1).reshape(2, -1).mean(axis=1)
    assert abs(result.gain - gains.repeat(1500)).max() <= result.error_bound < 1e-6
    assert result.start_gain == pytest.approx(gains @ [0.25, 0.75])
    assert result.stationary == pytest.approx(np.repeat([0.25, 0.75], 1500) / 1500)
    assert "gain_range" in repr(result)


def test_a_bistable_chain():
    def wells(size):
        up = np.repeat([0.1, 0.6], size // 2)
        return wm.from_matrices(walk(up, 0.7 - up), costs=up > 0.5)

    assert wm.evaluate(wells(100), **AVERAGE).gain == pytest.approx(0.5, abs=1e-12)
    for size in 1000, 10_000:
        with pytest.raises(wm.ConvergenceError, match="too small for floating point"):
            wm.evaluate(wells(size), **AVERAGE)


def test_a_long_queue():
    ones, levels = np.ones(3000), np.arange(3000.0)
    model = wm.from_matrices([walk(0.3 * ones, s * ones) for s in (0.2, 0.6)], costs=levels)
    result = wm.solve(model, **AVERAGE)
    assert abs(result.gain - 1) <= result.error_bound <= 1e-6


@pytest.mark.parametrize("goal", [{"discount": 0}, {"discount": 1}, {"horizon": 3}, AVERAGE])
@pytest.mark.parametrize("P", [[[[1]]], [STAY, SWAP]])
def test_nothing_to_gain(P, goal):
    model = wm.from_matrices(P, costs=np.zeros(len(P[0])))
    for bounds in None, {"cost": 0}:
        result = wm.solve(model, subject_to=bounds, **goal)
        assert not np.any(result.values) and not np.any(result.policy) and not result.gain
        assert wm.score(model, result, **goal) == wm.Score(0, 0)


def test_an_absorbing_goal_ends_an_episode():
    model = wm.from_matrices([STAY, END], costs=[[1, 5], [0, 0]], discount=1)
    assert list(wm.solve(model).values) == [5, 0]
    assert wm.score(model, [0, 0]) == wm.Score(0.5, math.inf)
    with pytest.raises(wm.ModelError, match=r"never ends from state=0.*average"):
        wm.evaluate(model, [0, 0])


def test_waiting_for_free_is_chosen_only_when_it_is_best():
    for price, value, action in (5, 0, 0), (-5, -5, 1):
        result = wm.solve(wm.from_matrices([STAY, END], costs=[[0, price], [0, 0]]), discount=1)
        assert (result.values[0], result.policy(state=0)) == (value, action)


def test_a_distant_goal():
    states = np.arange(400)
    moves = [np.eye(400), np.eye(400)[np.minimum(states + 1, 399)]]
    result = wm.solve(wm.from_matrices(moves, costs=states < 399), discount=1)
    assert list(result.values) == (399 - states).tolist()


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (wm.models.multi_access(transmitters=1), "no policy ends"),
        (wm.from_matrices([STAY, END], costs=[[-1, 5], [0, 0]]), "pays never to end"),
    ],
)
def test_discount_one_without_an_end(model, words):
    with pytest.raises(wm.ModelError, match=f'{words}.*criterion="average"'):
        wm.solve(model, discount=1)


def test_a_horizon_changes_the_policy_with_time():
    model = wm.from_matrices([STAY, END], costs=[[1, 2.5], [0, 0]], discount=0.1)
    result = wm.solve(model, horizon=4)
    assert np.asarray(result.policy)[:, 0].tolist() == [1, 1, 0, 0]
    assert [result.value(time, state=0) for time in range(4)] == [2.5, 2.5, 2, 1]
    assert wm.solve(model, horizon=2, discount=0.5).start_value == 1.5
    assert wm.score(model, [0, 0], horizon=4) == wm.Score(0.25, pytest.approx(0.6))
    for call in lambda: result.stationary, lambda: wm.evaluate(model, result, horizon=5):
        with pytest.raises(wm.ModelError, match="changes with time"):
            call()


def two_regimes(move):
    model = wm.from_matrices([STAY, move], costs=[[1, 9], [0, 9]])
    model.metric("power", lambda state: state)
    return model


def test_regimes_that_do_not_meet_are_joined():
    model = two_regimes(SWAP)
    result = wm.solve(model, subject_to={"power": 0.25}, tol=1e-6, **AVERAGE)
    assert 0 < result.gain - 0.75 <= result.error_bound <= 1e-6
    assert wm.evaluate(model, result, **AVERAGE).stationary == pytest.approx([0.75, 0.25])
    assert "regimes" in repr(result)


def test_a_step_of_no_return_has_no_stationary_optimum():
    with pytest.raises(wm.ModelError, match=r"0\.75, needs a choice"):
        wm.solve(two_regimes(END), subject_to={"power": 0.25}, **AVERAGE)


def test_the_start_tosses_between_closed_classes():
    model = wm.from_matrices([np.eye(3)[[1, 1, 2]], np.eye(3)[[2, 1, 2]]], costs=[0, 1, 0])
    model.metric("power", lambda state: state == 2)
    result = wm.solve(model, subject_to={"power": 0.25}, **AVERAGE)
    assert result.policy(state=0) == pytest.approx({0: 0.75, 1: 0.25})


def test_lower_bounds_and_bounds_that_clash():
    model = wm.models.multi_access(transmitters=1)
    assert wm.solve(model, subject_to={"airtime": (0.95, None)}).metrics[
        "airtime"
    ] == pytest.approx(0.95)
    with pytest.raises(wm.ModelError, match=r"together.*least achievable airtime is 0; the most"):
        wm.solve(model, subject_to={"airtime": 0.3, "throughput": (0.5, None)})


@pytest.mark.parametrize("goal", [{}, {"horizon": 3}, AVERAGE])
@pytest.mark.parametrize("bounds", [None, {"airtime": 0.3}])
def test_results_survive_saving(tmp_path, goal, bounds):
    result = wm.solve(wm.models.multi_access(transmitters=1), subject_to=bounds, **goal)
    result.save(tmp_path / "result")
    for twin in wm.load(tmp_path / "result"), pickle.loads(pickle.dumps(result)):
        assert (repr(twin), twin.metrics) == (repr(result), result.metrics)
        assert np.array_equal(twin.policy.probabilities(), result.policy.probabilities())


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"criterion": "avrage"}, "Did you mean 'average'"),
        ({"criterion": "average", "horizon": 3}, "neither a horizon"),
        ({"criterion": "average", "discount": 0.9}, "nor a discount"),
        ({"horizon": 0}, "at least 1"),
        ({"horizon": 2.5}, "whole number"),
        ({"horizon": 10**12}, "the limit is"),
        ({"tol": 0}, "tol must be"),
        ({"subject_to": "airtime<=1"}, "maps metrics to bounds"),
        ({"subject_to": {"airtme": 1}}, "Did you mean 'airtime'"),
        ({"subject_to": {"airtime": math.nan}}, "bound on airtime"),
        ({"subject_to": {"airtime": None}}, "bound on airtime"),
        ({"subject_to": {"airtime": -1}}, "least achievable airtime is 0"),
    ],
)
def test_bad_arguments(given, words):
    with pytest.raises(wm.ModelError, match=words):
        wm.solve(wm.models.multi_access(transmitters=1), **given)


def test_a_plain_solve_loads_no_sparse_solver():
    # With an older SciPy, Numba itself loads them.
    code = (
        "import sys, numba.np.arraymath; before = set(sys.modules); import wavemdp as wm; "
        "wm.solve(wm.models.multi_access()); print(*sys.modules.keys() - before)"
    )
    assert "scipy.sparse.linalg" not in subprocess.check_output(
        [sys.executable, "-c", code], text=True
    )


def test_closed_classes_with_the_same_gain_have_an_ordinary_bias():
    result = wm.solve(wm.from_matrices([STAY, STAY], costs=[[1e3, 2e3]] * 2), tol=1e-8, **AVERAGE)
    assert (result.gain, *result.values) == (1e3, 0, 0)


@pytest.mark.parametrize(
    ("chance", "price", "there", "action", "gain"),
    [(1e-9, 2, 0, 1, 0), (1e-9, 0.5, 5, 0, 1), (1e-13, 0.5, 5, 0, 1)],
)
def test_a_rare_move_to_another_gain_counts(chance, price, there, action, gain):
    leaving = np.eye(3)
    leaving[0, :2] = 1 - chance, chance
    model = wm.from_matrices([np.eye(3), leaving], costs=[[1, price], [there] * 2, [1e4] * 2])
    result = wm.solve(model, **AVERAGE)
    assert result.policy(state=0) == action
    assert abs(result.gain - [gain, there, 1e4]).max() <= result.error_bound < 1e-4


def test_a_budget_of_zero_follows_the_units_of_its_metric():
    model = wm.from_matrices([[[1]], [[1]]], costs=[[0, 1]])
    model.metric("loss", lambda action: 1e-10 * (action == 0))
    assert wm.solve(model, subject_to={"loss": 0}, **AVERAGE).gain == pytest.approx(1)


def test_hidden_states_are_left_to_plan():
    model = wm.models.multi_access(transmitters=1)
    model.hide("channel")
    for call, more in (wm.solve, ()), (wm.frontier, ["airtime"]), (wm.score, [lambda: 0]):
        with pytest.raises(wm.ModelError, match=r"'channel_0' is hidden.*Use plan"):
            call(model, *more)
