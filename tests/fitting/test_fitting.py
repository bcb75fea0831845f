import numpy as np
import pytest
from scipy.special import gammaln

import wavemdp as wm
from wavemdp.fitting.dynamics.likelihood import Observations, tags_of
from wavemdp.fitting.fit import Fitter
from wavemdp.sampling.source import ModelSource


def sampled(model, rows):
    """Independent rows from uniformly drawn pairs."""
    return ModelSource(model, np.random.default_rng(0), 1).collect(rows)


def fitted(log, **options):
    return Fitter(wm.Structure(log.space, log.action_space)).fit(log, **options)


def dense(model):
    P, costs = wm.to_matrices(model)
    return np.array([each.toarray() for each in P]), costs


def walkers(*rules):
    """Three variables that are drawn afresh, and costs on them."""
    m = wm.Model(discount=0.9)
    for name in "xyz":
        m.chain(name, np.full((7, 7), 1 / 7))
    m.action("go", [0, 1])
    m.event("hit", wm.bernoulli(0.01))
    for number, rule in enumerate(rules):
        m.cost(f"cost_{number}", rule)
    return m


def test_the_score_is_the_dirichlet_marginal_likelihood():
    rng = np.random.default_rng(0)
    parent, codes, weights = rng.integers(40, size=300), rng.integers(3, size=300), np.ones(300)
    weights[::7] = 2.5
    counts = np.zeros((40, 3))
    np.add.at(counts, (parent, codes), weights)
    expected = (gammaln(counts + 0.05) - gammaln(0.05)).sum()
    expected -= (gammaln(counts.sum(axis=1) + 0.15) - gammaln(0.15)).sum()
    outcomes = Observations([tags_of(parent)], 0 * codes, codes, np.full(300, 3), weights)
    assert outcomes.score(frozenset([0])) == pytest.approx(expected - 2)


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
@pytest.mark.parametrize(
    "rule",
    [
        lambda x, y, z, go: x * y * z if go else x * x,
        lambda x, y, go: np.sqrt(x) + (y > 3) * go + np.sin(y),
        lambda x, y, z: max(x, y) - np.log1p(z),
        lambda next_x, y: np.exp(next_x / 3) + y,
    ],
)
def test_costs_without_noise_are_found_at_pairs_never_seen(rule, unit):
    model = walkers(rule)
    log = sampled(model, 900)
    log = wm.Log(log.states, log.actions, unit * log.costs, log.next_states)
    found, true = dense(fitted(log).model)[1] / unit, dense(model)[1]
    # A cost on the next state is only as exact as the fitted chances.
    assert np.ptp(found - true) < 1e-3
    assert abs(found - true).max() < 0.3


def test_rare_spikes_do_not_drown_the_usual_cost():
    model = walkers(lambda x, go: 0.02 * x * go, lambda hit: 50 * hit)
    errors = dense(fitted(sampled(model, 3000)).model)[1] - dense(model)[1]
    assert np.ptp(errors) < 1e-6
    assert abs(errors).max() < 0.3


def test_pure_noise_finds_no_terms_or_parents():
    rng = np.random.default_rng(1)
    states, following = rng.integers(5, size=(2, 3000, 4))
    notes = fitted(
        wm.Log(states, rng.integers(3, size=3000), rng.normal(size=3000), following)
    ).notes
    assert notes == (*(f"state_{i} depends on nothing" for i in range(4)), "the cost has one value")


def test_a_model_with_no_structure_is_right_in_the_limit():
    rng = np.random.default_rng(0)
    P, costs = rng.dirichlet(np.full(27, 0.1), size=(2, 27)), rng.random((27, 2))
    log = sampled(wm.from_matrices(P, costs=costs), 200_000)
    shaped = [
        np.column_stack(np.unravel_index(s[:, 0], (3, 3, 3))) for s in (log.states, log.next_states)
    ]
    noisy = log.costs + rng.normal(0, 0.3, len(log))
    moves, means = dense(fitted(wm.Log(shaped[0], log.actions, noisy, shaped[1])).model)
    assert abs(moves - P).max() < 0.035
    assert abs(means - costs).max() < 0.02


def test_parents_that_matter_only_together_are_found():
    rng = np.random.default_rng(0)
    states, following = rng.integers(2, size=(2, 2000, 12))
    following[:, 0] = states[:, [3, 5, 8]].sum(axis=1) % 2
    notes = fitted(wm.Log(states, None, np.zeros(2000), following)).notes
    assert notes[0] == "state_0 depends on state_3, state_5, state_8"


def test_a_door_does_not_make_its_wall_leak():
    m = wm.Model()
    m.state("x", range(6))
    m.chain("y", np.full((12, 12), 1 / 12))
    m.event("step", {0: 0.2, 1: 0.8})
    m.next("x", lambda x, y, step: x if x == 2 and y != 7 else (x + step) % 6)
    m.cost("time", 1)
    crossing = dense(fitted(sampled(m, 1500)).model)[0].reshape(6, 12, 6, 12)[2, :, 3].sum(axis=1)
    assert np.flatnonzero(crossing).tolist() == [7]


def test_copies_are_pooled_unless_the_data_say_that_they_differ():
    def link(drop):
        part = wm.Model()
        part.chain("down", [[1 - drop, drop], [0.5, 0.5]])
        part.cost("outage", lambda down: down)
        return part

    alike, unlike = wm.Model(discount=0.9), wm.Model(discount=0.9)
    alike.add(link(0.1), copies=2)
    unlike.add([link(0.1), link(0.4)])
    same, other = (wm.estimate(m, structure=alike, samples=3000, seed=0) for m in (alike, unlike))
    assert same.value(down_0=0, down_1=1) == pytest.approx(same.value(down_0=1, down_1=0))
    assert "down_0, down_1 differ in their probabilities" in other.notes
    assert np.allclose(other.values, wm.evaluate(unlike).values, rtol=0.1)


def test_weights_count_as_repeated_rows():
    log = sampled(wm.models.multi_access(transmitters=1), 500)
    weights = np.random.default_rng(0).integers(3, size=500)
    weighted, repeated = fitted(log, weights=weights), fitted(log[np.arange(500).repeat(weights)])
    for ours, theirs in zip(dense(weighted.model), dense(repeated.model), strict=True):
        assert np.allclose(ours, theirs)
    with pytest.raises(wm.DataError, match="500 row weights"):
        fitted(log, weights=-weights)


@pytest.mark.parametrize("known", [True, False])
def test_estimates_keep_to_the_valid_states(known):
    model = wm.models.arq()
    log = wm.simulate(model, steps=20_000, seed=0)
    result = wm.estimate(log, structure=model if known else None)
    assert wm.estimation_error(result, wm.evaluate(model)) < 0.12


def test_a_log_estimates_its_own_policy_or_another():
    model = wm.models.multi_access(transmitters=1, buffer_levels=4, arrival=0.5)
    log, best = wm.simulate(model, steps=30_000, seed=0), wm.solve(model)
    uniform = wm.evaluate(model, np.full((24, 2), 0.5))
    assert np.allclose(wm.estimate(log).values, uniform.values, rtol=0.05)
    assert np.allclose(wm.estimate(log, policy=best).values, best.values, rtol=0.1)
