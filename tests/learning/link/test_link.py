import tracemalloc
from collections import defaultdict
from dataclasses import replace
from typing import Any, NamedTuple

import gymnasium
import numba
import numpy as np
import pytest
from scipy.spatial.distance import jensenshannon
from scipy.special import softmax

import wavemdp as wm
from wavemdp.core import stepping
from wavemdp.core.stepping import take_step
from wavemdp.core.structure import Structure
from wavemdp.core.support.dispatch import version
from wavemdp.graphs.colink import colink
from wavemdp.learning.cells import assign_cells, cells_of
from wavemdp.learning.link.virtual import VirtualChain
from wavemdp.sampling.source import ModelSource


class Tape(NamedTuple):
    """A world that writes down what happens in it."""

    world: Any
    rows: np.ndarray
    cursor: np.ndarray  # the next row, and the state


@version(take_step)
def _take_step(tape: Tape, registers, action):
    action, cost, reached, ended, following = take_step(tape.world, registers, action)
    row = tape.rows[tape.cursor[0]]
    row[0], row[1], row[2], row[3] = tape.cursor[1], action, cost, reached
    tape.cursor[0], tape.cursor[1] = tape.cursor[0] + 1, following
    return action, cost, reached, ended, following


cached_run = stepping.run
uncached_run = numba.njit(stepping.run.py_func, _nrt=False)


@pytest.fixture
def taped(monkeypatch):
    """The (state, action, cost, reached) samples of each virtual chain."""
    tapes = defaultdict(list)

    def run(steps, learner, simulator, registers, state, live):
        if not isinstance(simulator, VirtualChain):
            return cached_run(steps, learner, simulator, registers, state, live)
        tape = Tape(simulator, np.empty((steps, 4)), np.array([0, state]))
        result = uncached_run(steps, learner, tape, registers, state, live)
        rows = tape.rows.tolist()
        tapes[id(learner.q)] += [(int(s), int(a), c, int(to)) for s, a, c, to in rows]
        return result

    monkeypatch.setattr(stepping, "run", run)
    return tapes.values()


def small(**changes):
    given = {"buffer_levels": 4, "channel_levels": 3, "combine": "sum"}
    return wm.models.multi_access(**given | changes)


def restarted(model, steps):
    return ModelSource(model, np.random.default_rng(0), 5).collect(steps)


def algorithm_1(samples, shape, u, by_divergence):
    """The paper's listing, line by line. Yields after every round."""
    K = len(samples)
    Q, visits, Q_it = np.zeros((K, *shape)), np.zeros((K, *shape)), np.zeros(shape)
    w = np.full(K, 1 / K)
    for start in range(0, len(samples[0]), 5):
        for n in range(K):
            for s, a, cost, to in samples[n][start : start + 5]:
                visits[n, s, a] += 1
                alpha = 0.5 / visits[n, s, a]
                Q[n, s, a] = (1 - alpha) * Q[n, s, a] + alpha * (cost + 0.9 * Q[n, to].min())
        candidate = sum(w[n] * Q[n] for n in range(K)).argmin(axis=1)
        w = (Q.argmin(axis=2) == candidate).mean(axis=1)
        if by_divergence:
            policies = softmax(-Q, axis=2)
            distances = jensenshannon(policies, policies[:1], 2, axis=2)
            w = 1 - np.nan_to_num(distances**2).mean(axis=1)
        w = softmax(w)
        Q_it = u * Q_it + (1 - u) * np.tensordot(w, Q, 1)
        yield Q_it, np.tensordot(w, Q, 1), w, Q.copy()


@pytest.mark.filterwarnings("ignore:invalid value encountered in sqrt")
@pytest.mark.parametrize(
    ("method", "u"), [("link", 0.5), ("link", 0.8), ("link", 0), ("neql", 0.5)]
)
def test_the_ensemble_is_algorithm_1_on_the_same_samples(method, u, taped):
    model, budgets = small(), [100, 1500, 1550, 4000]
    log = restarted(model, budgets[-1])
    # Like transmitters give values that tie but for rounding, which two argmins may break apart.
    log = replace(log, costs=log.costs + 1e-6 * np.random.default_rng(0).random(len(log)))
    given = {"method": method, "structure": model, "update_ratio": u, "seed": 0}
    results = list(wm.learning_curve(log, budgets, **given))
    flat = log.space.index
    real = list(zip(flat(log.states), log.actions, log.costs, flat(log.next_states), strict=True))
    rounds = list(algorithm_1([real, *taped], (144, 4), u, method == "neql"))
    for result in results:
        Q_it, Q_nonit, w, Q = rounds[result.samples // 5 - 1]
        assert np.array(result.chain_q) == pytest.approx(Q, abs=1e-12)
        assert result.weights[-1] == pytest.approx(w, abs=1e-12)
        assert np.asarray(result.q) == pytest.approx(Q_it, abs=1e-12)
        assert np.asarray(result.q_nonit) == pytest.approx(Q_nonit, abs=1e-12)
        assert np.asarray(result.policy).tolist() == np.asarray(result.q_it).argmin(axis=1).tolist()
        assert (result.method, result.virtual_samples) == (method, 3 * result.samples)


@pytest.mark.parametrize("links", ["averaged", "per-action", "powers"])
def test_virtual_samples_follow_their_matrix_and_the_observed_costs(links, taped):
    model = small(transmitters=1, buffer_levels=3, channel_levels=2, arrival=0.6)
    log = restarted(model, 80_000)
    wm.learn(log, method="link", structure=model, chains=[3], links=links, epsilon=1, seed=0)
    P, costs = wm.to_matrices(model)
    P = np.array([each.toarray() for each in P])
    expected = {
        "averaged": [colink(P.mean(axis=0), 3)] * 2,
        "per-action": [colink(each, 3) for each in P],
        "powers": np.linalg.matrix_power(P, 3),
    }[links]
    (rows,) = taped
    rows, counts = np.array(rows[20_000:]), np.zeros(P.shape)
    states, actions, reached = rows[:, [0, 1, 3]].T.astype(int)
    np.add.at(counts, (actions, states, reached), 1)
    assert counts / counts.sum(axis=2, keepdims=True) == pytest.approx(np.array(expected), abs=0.04)
    assert rows[:, 2] == pytest.approx(costs[states, actions])


def test_results_do_not_depend_on_the_earlier_budgets():
    alone = wm.learn(small(), method="link", samples=3003, seed=1)
    *_, last = wm.learning_curve(small(), [7, 503, 2999, 3001, 3003], method="link", seed=1)
    assert np.asarray(last.q) == pytest.approx(np.asarray(alone.q), abs=1e-12)
    assert last.weights_at[[0, -1]].tolist() == [0, 3003]


def test_link_learning_beats_q_learning_at_50_000_samples():
    model = wm.models.multi_access(combine="sum")

    def error(method, **options):
        runs = (wm.learn(model, method=method, samples=50_000, seed=s, **options) for s in range(5))
        return np.median([wm.score(model, run).policy_error for run in runs])

    assert error("link") < 0.75 * min(error("q"), error("q", step_size="harmonic"))


def test_single_chains_and_the_final_output():
    result = wm.learn(small(), method="link", chains=[3], output="final", seed=0)
    assert (result.chains, result.virtual_samples) == ((3,), 10_000)
    assert np.asarray(result.q) == pytest.approx(np.asarray(result.chain_q[0]))
    real = wm.learn(small(), method="link", chains=1, output="final", seed=0)
    plain = wm.learn(small(), method="q", step_size="harmonic", seed=0)
    assert np.asarray(real.q) == pytest.approx(np.asarray(plain.q))


def test_a_flat_model_with_episodes():
    model = wm.from_gymnasium(gymnasium.make("CliffWalking-v1"), discount=0.9)
    given = {"links": "powers", "chains": [2], "step_size": "rescaled"}
    q = np.asarray(wm.learn(model, method="link", samples=50_000, seed=0, **given).q)
    assert q[35, 2] == pytest.approx(-1, abs=0.05)  # the step into the goal, with nothing after it
    assert q[36, 1] < -90


def steps_of(source, rounds, **options):
    """The change per round in Q^it and in Q, with the real chain alone."""
    budgets = range(5, 5 * rounds + 1, 5)
    curve = list(wm.learning_curve(source, budgets, method="link", chains=1, seed=0, **options))
    tables = np.array([[r.q_it, r.chain_q[0]] for r in curve])
    return np.diff(tables, axis=0, prepend=0).swapaxes(0, 1)


def test_convergence_properties_1_and_2():
    fused, own = steps_of(small(transmitters=1, buffer_levels=2, channel_levels=2), 600)
    second = abs(np.diff(fused, axis=0)).reshape(599, -1).max(axis=1)
    assert second[-100:].max() < second[100:200].max() / 2 < second[:20].max() / 20
    assert (abs(fused) < abs(own).max(axis=0)).all()


def test_convergence_property_3():
    model = wm.from_matrices([[1.0]], costs=[1.0], discount=0.9)
    fused, own = abs(steps_of(model, 60, step_size=0.5)).reshape(2, -1)
    phi = (1 - 0.5 * 0.1) ** 5
    assert own[1:] == pytest.approx(phi * own[:-1])
    assert fused[-1] == pytest.approx(phi * fused[-2])
    assert fused[-1] < 1e-5


@pytest.mark.parametrize("combine", ["product", "sum"])
def test_groups_are_those_of_the_paper(combine):
    structure = Structure.of(wm.models.multi_access(combine=combine))
    cells = cells_of(assign_cells(structure, 1, np.random.default_rng(0)), np.arange(3600))
    pairs = {
        (a, h0 if a // 2 else b0, h1 if a % 2 else b1, cells[s, a])
        for s, (b0, h0, b1, h1) in enumerate(structure.states.multi_indices().tolist())
        for a in range(4)
    }
    assert len(pairs) == len(np.unique(cells)) == cells.max() + 1 == 256


def test_partial_aggregation_merges_that_fraction_of_the_groups():
    structure, rng = Structure.of(wm.models.multi_access()), np.random.default_rng(0)
    groups, cells = (cells_of(assign_cells(structure, r, rng), np.arange(3600)) for r in (1, 0.25))
    assert len(np.unique(cells)) == cells.max() + 1
    merged = [len(np.unique(cells[groups == group])) for group in range(256)]
    assert merged.count(1) == 64
    assert sum(merged) == cells.max() + 1 == 14_400 - 36 * 99 - 28 * 59


def test_aggregated_q_learning_shares_cells():
    model = small()
    log, q = restarted(model, 500), defaultdict(float)

    def key(multi_index, a):
        return a, multi_index[a // 2], multi_index[2 + a % 2]

    for s, a, cost, to in zip(log.states, log.actions, log.costs, log.next_states, strict=True):
        target = cost + 0.9 * min(q[key(to, other)] for other in range(4))
        q[key(s, a)] += 0.5 * (target - q[key(s, a)])
    result = wm.learn(log, method="q", structure=model, aggregation=1, step_size=0.5)
    expected = [
        [q[key(multi_index, a)] for a in range(4)] for multi_index in log.space.multi_indices()
    ]
    assert np.asarray(result.q) == pytest.approx(np.array(expected))


def test_aggregation_really_saves_memory_and_survives_saving(tmp_path):
    model, peaks = wm.models.multi_access(), {}
    for r in 0, 1:
        wm.learn(model, method="link", aggregation=r, samples=5)
        tracemalloc.start()
        result = wm.learn(model, method="link", aggregation=r, samples=2000, seed=0)
        peaks[result.table_cells] = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peaks[256] < peaks[14_400] / 5
    result.save(tmp_path / "result.wavemdp")
    loaded = wm.load(tmp_path / "result.wavemdp")
    assert np.array_equal(loaded.q, result.q)
    assert np.array_equal(loaded.policy, result.policy)
