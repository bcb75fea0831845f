"""Values computed outside the library, and QuantEcon as a second opinion."""

import gymnasium
import numpy as np
import pytest
from scipy import sparse

import wavemdp as wm


@pytest.mark.parametrize(
    ("parameters", "states", "first", "last", "mean"),
    [
        ({"transmitters": 1}, 60, 0.217122562, 1.009931312, 0.590736497),
        ({}, 3_600, 0.018330208, 0.313443442, 0.068220249),
        ({"combine": "sum"}, 3_600, 1.400396220, 3.706208440, 2.627089835),
        ({"combine": "sum", "channel_memory": 0.7}, 3_600, 1.449654590, 4.681544651, 3.053320806),
        ({"combine": "sum", "discount": 0.99}, 3_600, 23.018214270, 27.927914753, 25.685037654),
        ({"transmitters": 3}, 216_000, 0.002443286, 0.135327367, 0.009995516),
        ({"transmitters": 3, "combine": "sum"}, 216_000, 2.621630525, 5.671373466, 4.262759659),
    ],
)
def test_multi_access(parameters, states, first, last, mean):
    values = np.asarray(wm.solve(wm.models.multi_access(**parameters)).values)
    assert values.shape == (states,)
    assert (values[0], values[-1], values.mean()) == pytest.approx((first, last, mean), abs=1e-6)


@pytest.mark.parametrize(
    ("terminals", "states", "empty", "mean", "deviation", "throughput"),
    [
        (1, 41, 8.20199720, 7.53213005, 0.71292797, 0.24678699),
        (2, 1_681, 16.69499240, 15.23570259, 0.82528354, 0.47642974),
        (3, 68_921, 25.63585223, 23.75696906, 0.49373428, 0.62430309),
    ],
)
def test_arq(terminals, states, empty, mean, deviation, throughput):
    result = wm.evaluate(wm.models.arq(terminals))
    values, weights = np.asarray(result.values), np.asarray(result.stationary)
    found = weights @ values
    assert values.shape == (states,)
    assert (values[0], found) == pytest.approx((empty, mean), abs=1e-6)
    assert np.sqrt(weights @ (values - found) ** 2) == pytest.approx(deviation, abs=1e-6)
    assert terminals - 0.1 * found == pytest.approx(throughput, abs=1e-6)


def test_arq_with_four_terminals():
    values = wm.evaluate(wm.models.arq(4)).values
    assert (len(values), values[0]) == pytest.approx((2_825_761, 35.09259463), abs=1e-6)


def test_arq_has_the_expected_number_of_transitions():
    assert wm.to_matrices(wm.models.arq()).P[0].nnz == 142_129


@pytest.mark.parametrize(
    ("name", "returns"),
    [
        ("FrozenLake-v1", (0.0688909049, 0.5420259320)),
        ("CliffWalking-v1", (-7.4581341717, -12.2478977001)),
        ("Taxi-v4", (-1.2633230990, 6.3274643149)),
    ],
)
def test_gymnasium(name, returns):
    env = gymnasium.make(name)
    for discount, expected in zip((0.9, 0.99), returns, strict=True):
        result = wm.solve(wm.from_gymnasium(env, discount=discount))
        from_start = env.unwrapped.initial_state_distrib @ np.asarray(result.values)
        assert (from_start, result.start_value) == pytest.approx((expected, expected), abs=1e-6)


@pytest.mark.parametrize("discount", [0.5, 0.999])
def test_quantecon_agrees_on_a_random_sparse_mdp(discount):
    from quantecon.markov import DiscreteDP

    rng, states, actions = np.random.default_rng(0), 20_000, 3
    rows = np.arange(states * actions).repeat(4)
    chances = rng.dirichlet(np.ones(4), states * actions).ravel()
    stacked = sparse.csr_matrix((chances, (rows, rng.integers(states, size=len(rows)))))
    rewards = rng.normal(size=(states, actions))
    pairs = np.arange(states).repeat(actions), np.tile(np.arange(actions), states)
    theirs = DiscreteDP(rewards.ravel(), stacked, discount, *pairs).solve("mpi", epsilon=1e-7)
    P = [stacked[action::actions] for action in range(actions)]
    ours = wm.solve(wm.from_matrices(P, rewards=rewards, discount=discount))
    np.testing.assert_allclose(ours.values, theirs.v, atol=1e-6)
    assert (np.asarray(ours.policy) == theirs.sigma).all()


def test_ties_take_the_first_action():
    result = wm.solve(wm.models.multi_access(combine="sum", channel_memory=0.7))
    actions = np.asarray(result.policy).reshape(60, 60).diagonal()  # both transmitters alike
    assert 1 in actions
    assert 2 not in actions


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("extra", "best"), [(-2e-8, 1), (0, 0), (2e-8, 0)])
def test_a_gap_below_the_tolerance_still_decides(seed, extra, best):
    """State 0 may enter a slow ring, or pay what that costs and rest in state 1."""
    size, discount = 200, 0.9
    P = np.zeros((2, size, size))
    ring = np.arange(2, size)
    P[:, ring, np.roll(ring, 1)] = 0.9
    P[:, ring, ring] = 0.1
    P[:, 1, 1] = P[0, 0, 2] = P[1, 0, 1] = 1
    costs = np.zeros((size, 2))
    costs[ring] = np.random.default_rng(seed).random((len(ring), 1))
    costs[0, 1] = np.linalg.solve(np.eye(size) - discount * P[0], costs[:, 0])[0] + extra
    result = wm.solve(wm.from_matrices(list(P), costs=costs), discount=discount)
    assert np.asarray(result.policy)[0] == best
