"""Networks that were not used to tune the margins of a budget. Each has one metric."""

import wavemdp as wm


def underlay() -> wm.Model:
    """A device-to-device pair picks its power, and may put a nearby cellular user in outage."""
    m = wm.Model(discount=0.97)
    m.state("queue", range(12))
    m.add(wm.models.rayleigh(4, 0.04, name="link"))
    m.chain("nearness", [[0.9, 0.1, 0], [0.1, 0.8, 0.1], [0, 0.15, 0.85]])
    m.action("power", range(3))
    m.event("came", wm.bernoulli(0.45))
    m.event("sent", lambda power, link: wm.bernoulli(1 - 0.7 ** (power * (1 + link))))
    m.event("outage", lambda power, nearness: wm.bernoulli(power * (0.02, 0.08, 0.2)[nearness]))
    m.next("queue", lambda queue, sent, came: min(max(queue - sent, 0) + came, 11))
    m.cost("delay", lambda queue: queue)
    m.cost("energy", lambda power: 0.6 * power)
    m.metric("outages", lambda outage: outage)
    return m


def aggregating() -> wm.Model:
    """A Wi-Fi station waits to fill a frame, since each attempt may collide on a busy medium."""
    m = wm.Model(discount=0.96)
    m.state("packets", range(13))
    m.chain("contention", [[0.92, 0.08, 0], [0.1, 0.8, 0.1], [0, 0.12, 0.88]])
    m.chain("source", [[0.9, 0.1], [0.2, 0.8]])
    m.action("attempt", [0, 1])
    m.event("came", lambda source: wm.poisson((0.3, 1.2)[source], 3))
    m.event("clear", lambda contention: wm.bernoulli((0.9, 0.7, 0.45)[contention]))
    m.next(
        "packets",
        lambda packets, attempt, clear, came: min(max(packets - 6 * attempt * clear, 0) + came, 12),
    )
    m.cost("delay", lambda packets: 0.5 * packets)
    m.cost("airtime", lambda attempt: 1.5 * attempt)
    m.metric("collisions", lambda attempt, clear: attempt and not clear)
    return m


def tracking() -> wm.Model:
    """A sensor reports a drifting value over a bursty link, or else the estimate goes stale."""
    m = wm.Model(discount=0.95)
    m.state("error", range(-6, 7))
    m.add(wm.models.gilbert_elliott(0.1, 0.25))
    m.chain("restless", [[0.95, 0.05], [0.1, 0.9]])
    m.action("report", [0, 1])
    m.event("moved", lambda restless: wm.bernoulli((0.3, 0.9)[restless]))
    m.event("way", {-1: 0.5, 1: 0.5})
    m.event("heard", lambda report, channel: wm.bernoulli(report * (0.95, 0.4)[channel]))
    m.next(
        "error", lambda error, heard, moved, way: max(-6, min(error * (1 - heard) + moved * way, 6))
    )
    m.cost("distortion", lambda error: 1 + 0.5 * error**2)
    m.cost("energy", lambda report: 2 * report)
    m.metric("reports", lambda report: report)
    return m


MODELS = [underlay, aggregating, tracking]
