"""Learning where slots differ in length, and what learners refuse."""

import pytest

import wavemdp as wm

AIRTIME, SUCCESS = {6: 0.002, 54: 0.0004}, {6: (0.9, 1.0), 54: (0.05, 0.7)}
AVERAGE = {"criterion": "average"}


def link(time_out=0.0005, sees=None):
    """The slow rate delivers more in a slot on both channels, but not in a second."""
    m = wm.Model(rewards=True)
    m.chain("channel", [[0.8, 0.2], [0.2, 0.8]])
    m.action("rate", [6, 54], sees=sees)
    m.event("acked", lambda rate, channel: wm.bernoulli(SUCCESS[rate][channel]))
    m.duration(lambda rate, acked: AIRTIME[rate] + time_out * (not acked))
    m.cost("frames", lambda acked: acked)
    m.metric("slow", lambda rate: AIRTIME[rate] * (rate == 6))
    return m


@pytest.mark.parametrize("from_a_log", [False, True])
def test_throughput_per_second_is_learned(from_a_log, tmp_path):
    model = link()
    wm.simulate(model, steps=5000, seed=0).save(tmp_path / "log.wmdp")
    source = wm.load(tmp_path / "log.wmdp") if from_a_log else model
    learned = wm.learn(source, samples=5000, seed=0, **AVERAGE)
    best = wm.solve(model, **AVERAGE)
    assert [learned.policy(channel=each) for each in (0, 1)] == [best.policy(channel=0), 54]
    assert learned.gain == pytest.approx(best.gain, rel=0.05)
    assert wm.solve(learned.model, **AVERAGE).gain == pytest.approx(learned.gain)


def test_a_budget_is_per_second_too():
    model = link()
    model.cost("fee", lambda rate: -0.3 * (rate == 54))
    learned = wm.learn(model, samples=5000, seed=0, subject_to={"slow": 0.3}, **AVERAGE)
    assert 0.25 < wm.evaluate(model, learned, **AVERAGE).metrics["slow"] < 0.31


def test_a_discount_needs_a_settled_duration():
    learned = wm.learn(link(0), samples=30_000, seed=0, discount=0.01)
    best = wm.solve(link(0), discount=0.01)
    assert learned.value(channel=0) == pytest.approx(best.value(channel=0), rel=0.03)
    with pytest.raises(wm.DataError, match="random duration"):
        wm.learn(link(), samples=500, seed=0, discount=0.01)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wm.learn(link(), method="q", discount=0.5), "only the default method"),
        (lambda: wm.estimate(wm.simulate(link(), steps=9), discount=0.5), "only the default"),
        (lambda: wm.learn(link(), interval=True, **AVERAGE), "interval= does not take"),
        (lambda: wm.learn(link(sees=[]), **AVERAGE), "learn does not take local actions"),
        (lambda: wm.to_matrices(link()), "to_matrices does not take a model with a duration"),
    ],
)
def test_what_would_ignore_a_declaration_refuses(call, message):
    with pytest.raises(wm.ModelError, match=message):
        call()


def test_a_log_saved_as_a_table_keeps_its_durations(tmp_path):
    model = wm.models.multi_access(1, buffer_levels=3, channel_levels=2)
    model.duration(lambda send_0: 1 + send_0)
    log = wm.simulate(model, steps=200, seed=0)
    log.save(tmp_path / "log.csv")
    read = wm.read_log(tmp_path / "log.csv")
    assert read.timed and read.metrics["duration"].tolist() == (1 + log.actions).tolist()


def test_a_budget_on_a_metric_that_can_be_zero_everywhere():
    m = wm.Model(discount=0.8)
    m.state("queue", range(3))
    m.chain("channel", [[0.8, 0.2], [0.3, 0.7]])
    m.action("send", [0, 1])
    m.event("new", wm.bernoulli(0.3))
    m.event("ok", lambda send, channel: wm.bernoulli(send * (0.9 if channel else 0.3)))
    m.next("queue", lambda queue, ok, new: min(max(queue - ok, 0) + new, 2))
    m.cost("load", lambda queue, send: queue + 0.2 * send)
    m.metric("airtime", lambda send: send)
    m.duration(lambda send: 1 + send)
    learned = wm.learn(m, samples=200, seed=0, subject_to={"airtime": 0.3})
    assert learned.metrics["airtime"] <= 0.3 + 1e-9
