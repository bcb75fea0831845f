"""Networks of about 1,000 states, on which the cost paid while learning is measured."""

import math

import wavemdp as wm

FADING = [[0.7, 0.3, 0, 0], [0.15, 0.7, 0.15, 0], [0, 0.15, 0.7, 0.15], [0, 0, 0.3, 0.7]]


def throttling() -> wm.Model:
    """Fast processing heats a modem, and a hot one drops to its slowest rate."""
    m = wm.Model(discount=0.98)
    m.state("backlog", range(16))
    m.state("heat", range(12))
    m.chain("traffic", FADING)
    m.action("clock", range(3))
    m.event("came", lambda traffic: wm.poisson(0.25 + 0.25 * traffic, 3))
    m.event("done", lambda clock, heat: wm.poisson(0.5 if heat > 9 else 0.5 + 0.7 * clock, 3))
    m.event("warmed", lambda clock: {-1: (0.6, 0.25, 0.1)[clock], 1: (0.4, 0.75, 0.9)[clock]})
    m.event("drifts", wm.bernoulli(0.3))
    m.next("backlog", lambda backlog, came, done: min(max(backlog - done, 0) + came, 15))
    m.next("heat", lambda heat, warmed, drifts: min(max(heat + warmed * drifts, 0), 11))
    m.cost("waiting", lambda backlog: 0.5 * backlog)
    m.cost("energy", lambda clock: 0.3 * clock**2)
    return m


def dozing() -> wm.Model:
    """A handset dozes to save power, and takes some slots to wake."""
    m = wm.Model(discount=0.98)
    m.state("buffer", range(14))
    m.state("depth", range(5))
    m.chain("burst", [[0.97, 0.03, 0], [0.1, 0.8, 0.1], [0, 0.2, 0.8]])
    m.chain("channel", FADING)
    m.action("doze", [0, 1])
    m.event("came", lambda burst: wm.bernoulli((0.02, 0.3, 0.8)[burst]))
    m.event("sent", lambda depth, channel: wm.bernoulli((depth == 0) * (0.4 + 0.18 * channel)))
    m.next("buffer", lambda buffer, came, sent: min(max(buffer - sent, 0) + came, 13))
    m.next("depth", lambda depth, doze: min(depth + 1, 4) if doze else max(depth - 1, 0))
    m.cost("power", lambda depth: 3 * 0.4**depth)
    m.cost("latency", lambda buffer: math.sqrt(buffer))
    return m


def splitting() -> wm.Model:
    """Send each packet over a steady slow path, or a fast one that gets blocked."""
    m = wm.Model(discount=0.98)
    m.state("slow", range(12))
    m.state("fast", range(12))
    m.chain("blockage", [[0.94, 0.06, 0], [0.1, 0.8, 0.1], [0, 0.1, 0.9]])
    m.chain("demand", [[0.9, 0.1], [0.1, 0.9]])
    m.action("path", ["slow", "fast", "refuse"])
    m.event("came", lambda demand: wm.bernoulli((0.4, 0.9)[demand]))
    m.event("left", wm.bernoulli(0.35))
    m.event("flew", lambda blockage: wm.bernoulli((0.95, 0.4, 0.05)[blockage]))
    for name, gone in ("slow", "left"), ("fast", "flew"):
        m.next(
            name,
            lambda n, out, came, path, own=name: min(max(n - out, 0) + came * (path == own), 11),
            inputs=[name, gone, "came", "path"],
        )
    m.cost("queueing", lambda slow, fast: 0.5 * (slow + fast))
    m.cost("refused", lambda came, path: 8 * came * (path == "refuse"))
    return m


def combining() -> wm.Model:
    """Hybrid ARQ: the receiver adds up the attempts at a packet, which is dropped after four."""
    gains, powers = (0.3, 0.8, 1.5, 3.0), (0, 1, 4)
    m = wm.Model(discount=0.98)
    m.state("queue", range(12))
    m.state("gathered", range(5))  # fifths of the information that decoding needs
    m.state("attempts", range(4))
    m.chain("channel", FADING, gains)
    m.action("power", powers)
    m.event("came", wm.bernoulli(0.3))
    m.event("sends", lambda queue, power: int(queue > 0 and power > 0))
    m.event("faded", {0.5: 0.25, 1.0: 0.5, 1.5: 0.25})
    m.event(
        "total",
        lambda gathered, sends, power, channel, faded: min(
            gathered + sends * round(2 * math.log2(1 + power * channel * faded)), 5
        ),
    )
    m.event("dropped", lambda total, sends, attempts: int(total < 5 and attempts + sends == 4))
    m.event("over", lambda total, dropped: int(total == 5 or dropped))
    m.next("queue", lambda queue, over, came: min(queue - over + came, 11))
    m.next("gathered", lambda total, over: 0 if over else total)
    m.next("attempts", lambda attempts, sends, over: 0 if over else attempts + sends)
    m.cost("delay", lambda queue: 0.4 * queue)
    m.cost("energy", lambda power: 0.5 * power)
    m.cost("lost", lambda dropped: 10 * dropped)
    return m


def sounding() -> wm.Model:
    """A beamformer's channel estimate goes stale, faster at speed. A pilot takes a whole slot."""
    m = wm.Model(discount=0.98)
    m.state("queue", range(14))
    m.state("staleness", range(8))
    m.chain("speed", [[0.98, 0.02, 0], [0.02, 0.96, 0.02], [0, 0.04, 0.96]], (0.04, 0.12, 0.3))
    m.chain("load", [[0.95, 0.05, 0], [0.05, 0.9, 0.05], [0, 0.1, 0.9]], (0.3, 0.6, 0.9))
    m.action("streams", range(3))  # none means a pilot
    m.event("came", lambda load: wm.poisson(load, 2))
    m.event(
        "decoded",
        lambda streams, staleness, speed: wm.bernoulli(
            0.95 * math.exp(-speed * staleness * streams**2 / 2)
        ),
    )
    m.next(
        "queue",
        lambda queue, streams, decoded, came: min(max(queue - streams * decoded, 0) + came, 13),
    )
    m.next("staleness", lambda staleness, streams: min(staleness + 1, 7) if streams else 0)
    m.cost("delay", lambda queue: 0.5 * queue)
    m.cost("energy", lambda streams, queue: 0.3 * streams * (queue > 0) if streams else 0.8)
    return m


def ferrying() -> wm.Model:
    """A drone carries a sensor field's data along a line to a gateway, against gusts of wind."""
    near = (0.95, 0.7, 0.3, 0.05, 0, 0, 0)  # a link's chance of delivery, by its length
    m = wm.Model(discount=0.98)
    m.state("place", range(7))
    m.state("waiting", range(9))
    m.state("carried", range(8))
    m.chain("windy", [[0.95, 0.05], [0.1, 0.9]])
    m.action("fly", [-1, 0, 1])
    m.event("sensed", wm.bernoulli(0.2))
    m.event("moved", lambda windy: wm.bernoulli((0.95, 0.6)[windy]))
    m.event(
        "picked",
        lambda place, waiting, carried: wm.bernoulli(near[place] * (waiting > 0 and carried < 7)),
    )
    m.event("handed", lambda place, carried: wm.bernoulli(near[6 - place] * (carried > 0)))
    m.next("place", lambda place, fly, moved: min(max(place + fly * moved, 0), 6))
    m.next("waiting", lambda waiting, picked, sensed: min(waiting - picked + sensed, 8))
    m.next("carried", lambda carried, picked, handed: carried + picked - handed)
    m.cost("delay", lambda waiting, carried: 0.4 * (waiting + carried))
    m.cost("flight", lambda fly: 0.5 * abs(fly))
    m.cost("lost", lambda waiting, picked, sensed: 10 * (waiting - picked + sensed > 8))
    return m


TUNED_ON = [throttling, dozing, splitting]  # among those that the agent's constants were chosen on
UNSEEN = [combining, sounding, ferrying]  # written afterwards
