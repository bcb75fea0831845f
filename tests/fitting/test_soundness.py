"""What a fit must get right from few samples, and what it must notice."""

from dataclasses import replace

import numpy as np
import pytest

import wavemdp as wm
from wavemdp.fitting.dynamics.likelihood import Observations, tags_of
from wavemdp.fitting.fit import Fitter
from wavemdp.sampling.source import ModelSource


def fitted(model, rows, known=False):
    """The dense transitions and costs of a fit to uniformly drawn pairs, and the true ones."""
    log = ModelSource(model, np.random.default_rng(0), 1).collect(rows)
    structure = wm.Structure.of(model) if known else wm.Structure(log.space, log.action_space)
    both = map(wm.to_matrices, (Fitter(structure).fit(log).model, model))
    return [(np.array([each.toarray() for each in P]), costs) for P, costs in both]


def test_thinning_invents_no_dependence():
    contexts, outcomes = np.divmod(np.arange(60_000), 2)
    counts = np.random.default_rng(0).binomial(40, 0.5, 30_000).clip(1, 39)
    weights = np.column_stack([counts, 40 - counts]).ravel().astype(float)
    seen = Observations([tags_of(contexts)], 0 * outcomes, outcomes, 0 * outcomes + 2, weights)
    thinned = seen.thinned()
    assert len(thinned.weights) == 20_000
    assert thinned.score(frozenset()) > thinned.score(frozenset([0]))


@pytest.mark.parametrize("known", [False, True])
def test_one_chance_of_a_reset_serves_every_age(known):
    m = wm.Model()
    m.state("age", range(60))
    m.action("send", [0, 1])
    m.event("heard", lambda send: wm.bernoulli(0.7 * send))
    m.next("age", lambda age, heard: 0 if heard else min(age + 1, 59))
    m.cost("stale", lambda age: age)
    (found, _), (true, _) = fitted(m, 1000, known)
    assert abs(found - true)[:, :59].max() < 0.05  # each age alone would be off by up to 0.4


def test_a_threshold_is_learned_once_for_all_the_levels_above_it():
    m = wm.Model()
    m.chain("battery", np.full((30, 30), 1 / 30))
    m.state("up", [0, 1])
    m.action("send", [0, 1])
    m.next("up", lambda battery, send: wm.bernoulli(0.8 if send and battery >= 12 else 0.1))
    m.cost("time", 1)
    found, true = (P.reshape(2, 60, 30, 2)[..., 1].sum(axis=2) for P, _ in fitted(m, 1500))
    assert abs(found - true).mean() < 0.025  # bare frequencies give 0.05


def test_a_rare_penalty_is_expected_where_none_was_seen():
    m = wm.Model()
    for name in "load", "other":
        m.chain(name, np.full((16, 16), 1 / 16))
    m.event("breach", lambda load: wm.bernoulli(0.002 * max(load - 8, 0)))
    m.cost("penalty", lambda breach: 500 * breach)
    found, true = (costs.reshape(16, 16) for _, costs in fitted(m, 6000))
    assert found[:6].max() < 0.2
    assert found[12:].min() > 2
    assert found[12:].mean() == pytest.approx(true[12:].mean(), rel=0.4)


def bursty(stay):
    m = wm.Model(discount=0.9)
    m.state("queue", range(12))
    m.chain("busy", [[stay, 1 - stay], [1 - stay, stay]])
    m.event("arrived", lambda busy: wm.bernoulli(0.2 + 0.5 * busy))
    m.event("sent", wm.bernoulli(0.5))
    m.next("queue", lambda queue, arrived, sent: min(max(queue - sent, 0) + arrived, 11))
    m.cost("delay", lambda queue: queue)
    return wm.simulate(m, steps=10_000, seed=0)


def doubts(log):
    return [note for note in wm.estimate(log, discount=0.9).notes if "foretell" in note]


def test_a_hidden_variable_is_noticed_only_if_it_has_a_memory():
    def without_busy(log):
        return wm.Log(log.states[:, :1], None, log.costs, log.next_states[:, :1])

    assert not doubts(bursty(0.95))
    assert not doubts(without_busy(bursty(0.5)))
    (note,) = doubts(without_busy(bursty(0.95)))
    assert note.startswith("a hidden variable")
    assert note.endswith("in state")


def test_drift_is_noticed():
    log = bursty(0.5)
    noise = np.random.default_rng(0).normal(np.linspace(0, 0.5, len(log)))
    (note,) = doubts(replace(log, costs=log.costs + noise))
    assert note.startswith("the samples drift")
    assert note.endswith("in the cost")


def test_a_gradual_effect_is_fitted_as_a_trend():
    m = wm.Model()
    m.state("queue", range(12))
    m.chain("channel", np.eye(16))
    m.event("sent", lambda channel: wm.bernoulli(0.35 + 0.015 * channel))
    m.next("queue", lambda queue, sent: max(queue - sent, 0))
    m.cost("delay", lambda queue: queue)
    (found, _), (true, _) = fitted(m, 3000)
    # A frequency for each channel would be off by about 0.027.
    assert abs(found[0].diagonal() - true[0].diagonal()).mean() < 0.016
