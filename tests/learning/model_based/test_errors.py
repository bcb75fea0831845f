"""What the samples say of a model that was fitted in the wrong form."""

from dataclasses import replace

import pytest

import wavemdp as wm
from wavemdp.fitting.dataset import Dataset
from wavemdp.learning.model_based.errors import shortfall


def link(collision_chances):
    m = wm.Model(discount=0.9)
    m.chain("busy", [[0.8, 0.2], [0.3, 0.7]])
    m.action("send", [0, 1])
    m.event("hit", lambda busy, send: wm.bernoulli(send * collision_chances[busy]))
    m.cost("silence", lambda send: 1 - send)
    m.metric("collisions", lambda hit: hit)
    return m


@pytest.mark.parametrize("options", [{}, {"criterion": "average"}, {"horizon": 3}])
def test_the_shortfall_of_a_metric_is_its_true_value_less_the_fitted_one(options):
    truth, fitted = link([0.1, 0.5]), link([0.3, 0.3])
    log = wm.simulate(truth, steps=20_000, seed=0)
    rows = Dataset.of(replace(log, costs=log.metrics["collisions"], metrics={}))
    solution, true = (wm.evaluate(each, lambda busy: busy, **options) for each in (fitted, truth))
    missing = true.metrics["collisions"] - solution.metrics["collisions"]
    excess, error = shortfall(rows, solution, "collisions")
    assert abs(excess - missing) < 3 * error < missing / 5


def test_noise_in_a_shortfall_does_not_use_up_a_budget():
    """Most pairs have few samples here, so their own means say little."""
    user = wm.Model()
    user.state("queue", range(6))
    user.action("send", [0, 1])
    user.event("came", wm.bernoulli(0.4))
    user.event("acked", lambda send: wm.bernoulli(0.8 * send))
    user.next("queue", lambda queue, came, acked: min(max(queue - acked, 0) + came, 5))
    user.cost("backlog", lambda queue: queue)
    user.metric("failures", lambda send, acked: send and not acked)
    m = wm.Model(discount=0.9)
    m.add(user, copies=2)
    m.limit("send", at_most=1)
    result = wm.learn(wm.to_gymnasium(m), samples=2000, subject_to={"failures": 0.06}, seed=3)
    assert 0.04 < wm.evaluate(m, result).metrics["failures"] <= 0.06
