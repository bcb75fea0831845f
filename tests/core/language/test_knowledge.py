"""Hidden states, observed events, local actions and durations, as declarations."""

import numpy as np
import pytest

import wavemdp as wm
from wavemdp.core.overview import overview

FADING = [[0.8, 0.2], [0.2, 0.8]]


def user():
    part = wm.Model()
    part.action("send", [0, 1], sees=["queue", "beacon"])
    part.input("beacon", [0, 1])
    part.chain("queue", FADING)
    part.chain("channel", FADING)
    part.event("acked", lambda channel, send: channel * send)
    part.hide("channel")
    part.observe("acked")
    return part


def cell(copies=3):
    m = wm.Model(discount=0.9)
    m.chain("beacon", FADING)
    m.add(user(), copies=copies)
    m.event("senders", wm.total("send"))
    m.duration(lambda senders: 1 + senders)
    return m


def test_parts_carry_their_declarations_through_a_file(tmp_path):
    m = cell()
    m.hide("channel")  # again, which changes nothing
    m.observe("senders")
    m.save(tmp_path / "cell.wmdp")
    for network in m.network, wm.load(tmp_path / "cell.wmdp").network:
        assert network.hidden == ("channel_0", "channel_1", "channel_2")
        assert list(network.visible) == ["beacon", "queue_0", "queue_1", "queue_2"]
        assert network.observed == ("acked_0", "acked_1", "acked_2", "senders")
        assert network.sees == {f"send_{i}": (f"queue_{i}", "beacon") for i in range(3)}
        assert network.duration == "duration"


def test_repr_and_check_show_them():
    facts = {
        "hidden": "channel_0 to channel_49",
        "observed": "acked_0 to acked_49",
        "local": "send_0 to send_49 sees queue, beacon",
        "duration": "reads senders",
    }
    m = cell(50)
    assert facts.items() <= overview(m).items()
    assert all(f"{name}: {text}" in repr(m) for name, text in facts.items())


def test_a_part_alone_keeps_what_the_whole_hides():
    part = wm.Model()
    part.input("weather", [0, 1])
    part.chain("channel", FADING)
    part.event("acked", lambda channel, weather: channel * weather)
    m = wm.Model()
    m.chain("weather", FADING)
    m.add(part, copies=2)
    m.hide("channel_1", "weather")
    m.observe("acked")
    first, second = map(m.network.alone, m.network.parts)
    assert (first.hidden, second.hidden) == (("weather",), ("channel", "weather"))
    assert first.observed == ("acked",)
    network = cell().network
    assert network.alone(network.parts[1]).sees == {"send": ("queue", "beacon")}


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda m: m.allow(lambda channel_1, send_1: send_1 <= channel_1), "'channel_1'.* hidden"),
        (
            lambda m: (m.metric("use", lambda acked_0: acked_0), m.limit("use", at_most=1)),
            "limit on use depends on 'channel_0', which is hidden",
        ),
        (lambda m: m.hide("beacon"), "sees 'beacon', which is hidden"),
        (lambda m: m.hide("acked"), "not a state"),
        (lambda m: m.hide("chanel"), "Did you mean 'channel'"),
        (lambda m: m.hide(), "one or more"),
        (lambda m: m.observe("queue"), "not an event"),
        (lambda m: m.observe("next_beacon"), "not an event"),
        (lambda m: m.action("jam", [0, 1], sees=["senders"]), "not a state"),
        (lambda m: m.action("jam", [0, 1], sees=["becon"]), "Did you mean 'beacon'"),
        (lambda m: m.duration(lambda beacon: 1), "two duration rules"),
    ],
)
def test_mistakes_are_named(declare, message):
    m = cell()
    with pytest.raises(wm.ModelError, match=message):
        declare(m)
        m.check()


def test_a_slot_has_one_positive_length():
    part = wm.Model()
    part.chain("link", FADING)
    with pytest.raises(wm.ModelError, match="not above 0"):
        part.duration(np.array([1.0, 0.0]), inputs=["link"])
    broken = part.copy()
    broken.duration(lambda link: link)
    with pytest.raises(wm.ModelError, match="not above 0, at link=0"):
        broken.check()
    part.duration(lambda link: 1 + link)
    m = wm.Model()
    m.add(part, copies=2)
    with pytest.raises(wm.ModelError, match="one length"):
        m.check()


def test_a_call_refuses_what_it_does_not_honour():
    network = cell().network
    with pytest.raises(wm.ModelError, match=r"'channel_0' is hidden\. Use plan"):
        network.check_supported("solve")
    with pytest.raises(wm.ModelError, match="'send_0' is declared with sees="):
        network.check_supported("solve", hidden=True)
    with pytest.raises(wm.ModelError, match="whittle does not take a model with a duration"):
        network.check_supported("whittle", hidden=True, local=True)
    network.check_supported("plan", hidden=True, local=True, duration=True)
