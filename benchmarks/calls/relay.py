"""A half-duplex relay between two fading links. Nothing in the library is tuned to it."""

import wavemdp as wm


def model(size: int = 10) -> wm.Model:
    m = wm.Model(discount=0.97)
    m.state("source", range(size))
    m.state("relay", range(12))
    m.add(wm.models.rayleigh(4, 0.03, name="link"), copies=2)
    m.action("hop", ["idle", "first", "second"])
    m.event("new", wm.poisson(0.25, 2))
    m.event(
        "moved",
        lambda hop, source, relay, link_0: wm.bernoulli(
            (hop == "first" and source > 0 and relay < 11) * (0.3 + 0.2 * link_0)
        ),
    )
    m.event(
        "delivered",
        lambda hop, relay, link_1: wm.bernoulli(
            (hop == "second" and relay > 0) * (0.3 + 0.2 * link_1)
        ),
    )
    m.next("source", lambda source, moved, new: min(source - moved + new, size - 1))
    m.next("relay", lambda relay, moved, delivered: relay + moved - delivered)
    m.cost("backlog", lambda source, relay: source + relay)
    m.metric("airtime", lambda hop: hop != "idle")
    return m
