"""The online learner leaves a poor policy, and corrects what its fit has missed."""

import numpy as np

import wavemdp as wm
from wavemdp.core.language.space import Space
from wavemdp.learning.online.correction import ErrorRegression


def deep_sleep():
    """Asleep, the buffer fills for good. Only a long and costly waking shows that it can empty."""
    m = wm.Model(discount=0.98)
    m.state("buffer", range(10))
    m.state("depth", range(7))
    m.action("doze", [0, 1])
    m.event("came", wm.bernoulli(0.2))
    m.event("sent", lambda depth: wm.bernoulli(0.8 * (depth == 0)))
    m.next("buffer", lambda buffer, came, sent: min(max(buffer - sent, 0) + came, 9))
    m.next("depth", lambda depth, doze: min(depth + 2, 6) if doze else max(depth - 1, 0))
    m.cost("paid", lambda buffer, depth: 0.5 * buffer + 2 - depth / 3)
    m.start(buffer=9, depth=6)
    return m


def test_the_learner_finds_a_way_out_that_is_long_and_costly():
    model = deep_sleep()
    paid = wm.learn(wm.to_gymnasium(model), online=True, samples=4000, seed=0).paid
    best = wm.solve(model, criterion="average").gain  # staying asleep pays 4.5
    assert paid[3000:].mean() < best + 0.7 < 3


def test_the_regression_finds_a_small_effect_and_shrinks_the_noise():
    states, actions = Space({"queue": range(12), "heat": range(8)}), Space({"clock": range(3)})
    rng, heat = np.random.default_rng(0), states.multi_indices()[:, 1]
    truth = 0.5 * np.outer([-1, 0, 1], heat > 3)
    samples = rng.integers(3, size=1500), rng.integers(states.size, size=1500)
    regression, noise = (
        ErrorRegression(states, actions, samples, np.ones(1500)),
        rng.normal(size=1500),
    )
    # The plain mean of each pair's five samples would be out by about 0.45.
    assert (regression.means(truth[samples] + noise) - truth).std() < 0.15 < truth.std() / 1.5
    assert regression.means(noise).std() < 0.07
    assert not regression.means(0 * noise).any()
