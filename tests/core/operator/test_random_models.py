"""The factored machinery against an interpreter of the same rules."""

from contextlib import ExitStack
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from random_models import Drawn, value_iteration

import wavemdp as wm

seeds = st.integers(0, 10**6)


def tight_limits(entries, run, conditioning):
    """Small limits send small models down the paths that large ones take."""
    stack = ExitStack()
    stack.enter_context(mock.patch("wavemdp.core.factors.blocks._MOST_ENTRIES", entries))
    stack.enter_context(mock.patch("wavemdp.core.factors.blocks._ENTRIES_PER_ROW", 0))
    stack.enter_context(mock.patch("wavemdp.core.factors.expectation._SMALL", entries))
    stack.enter_context(mock.patch("wavemdp.core.operator.costs._SHORTEST_RUN", run))
    stack.enter_context(mock.patch("wavemdp.solvers.linear.iterative._SMALL", entries))
    if conditioning:
        stack.enter_context(mock.patch("wavemdp.core.operator.elimination._WORTH_CONDITIONING", 0))
        stack.enter_context(mock.patch("wavemdp.core.operator.elimination._LEAST_SAVING", 1e-9))
    return stack


@settings(max_examples=150)
@given(seeds, st.sampled_from([1, 30, 1 << 18]), st.sampled_from([2, 64]), st.booleans())
def test_solver_agrees_with_brute_force(seed, entries, run, conditioning):
    drawn = Drawn(seed)
    P, costs, _ = drawn.enumerate()
    q = value_iteration(P, costs, 0.8)
    with tight_limits(entries, run, conditioning):
        matrices = wm.to_matrices(drawn.model)
        result = wm.solve(drawn.model)
        np.testing.assert_allclose([each.toarray() for each in matrices.P], P, atol=1e-12)
        np.testing.assert_allclose(matrices.costs, costs, atol=1e-12)
        assert abs(result.values - q.min(axis=1)).max() <= result.error_bound + 1e-12 <= 1.1e-6
        np.testing.assert_allclose(result.q, q, atol=1e-6)
        multi_indices = result.values.states.multi_indices()
        np.testing.assert_allclose(result.q.at(multi_indices), q, atol=1e-6)
        assert (
            result.policy.choices.at(multi_indices).tolist() == np.asarray(result.policy).tolist()
        )
        assert wm.score(drawn.model, result).policy_error == 0

        mixed = np.random.default_rng(seed).random(q.shape) * np.isfinite(costs)
        mixed /= mixed.sum(axis=1, keepdims=True)
        chain = np.einsum("sa,ast->st", mixed, P)
        means = (np.where(mixed > 0, costs, 0) * mixed).sum(axis=1)
        truth = np.linalg.solve(np.eye(len(q)) - 0.8 * chain, means)
        followed = wm.evaluate(drawn.model, mixed)
        np.testing.assert_allclose(followed.values, truth, atol=1e-6)
        total = sum(followed.metrics[name] for name in drawn.model.declared.costs)
        assert total == pytest.approx(0.2 * truth[0], abs=1e-6)


@settings(max_examples=40)
@given(seeds)
def test_simulator_agrees_with_brute_force(seed):
    drawn = Drawn(seed)
    going, costs, ending = drawn.enumerate()
    log = wm.simulate(drawn.model, steps=40_000, seed=seed)
    states, reached = log.space.index(log.states), log.space.index(log.next_states)
    counts = np.zeros((2, *going.shape))
    np.add.at(counts, (log.terminated.astype(int), log.choices, states, reached), 1)
    truth, visits = np.array([going, ending]), counts.sum(axis=(0, 3))
    assert not counts[truth == 0].any()
    expected = truth * visits[None, :, :, None]
    assert (abs(counts - expected) <= 5.5 * np.sqrt(expected) + 4).all()
    surprise = log.costs - costs[states, log.choices]
    assert abs(surprise.mean()) <= 5 * surprise.std() / np.sqrt(len(log)) + 1e-12
    assert (states[1:] == np.where(log.terminated, 0, reached)[:-1]).all()


@settings(max_examples=40)
@given(seeds)
def test_structure_knows_exactly_the_possible_transitions(seed):
    drawn = Drawn(seed)
    going, _, ending = drawn.enumerate()
    possible, structure = going + ending > 0, wm.Structure.of(drawn.model)
    assert (structure.graph().toarray() == possible.any(axis=0)).all()

    def log(rows):
        multi_indices = structure.states.multi_indices
        spaces = {"space": structure.states, "action_space": structure.actions}
        return wm.Log(
            multi_indices(rows[:, 1]), rows[:, 0], rows[:, 0], multi_indices(rows[:, 2]), **spaces
        )

    structure.check(log(np.argwhere(possible)))
    for row in np.argwhere(~possible)[::7][:5]:
        with pytest.raises(wm.DataError, match="Row 0"):
            structure.check(log(row[None]))


@settings(max_examples=200)
@given(seeds)
def test_a_fault_is_raised_exactly_when_it_can_be_reached(seed):
    try:
        drawn = Drawn(seed, faulty=True)
    except wm.ModelError:  # every input that events can supply is broken
        return
    if drawn.enumerate() is None:
        with pytest.raises(wm.ModelError, match=r"99|invalid"):
            drawn.model.check()
    else:
        drawn.model.check()
