"""Networks on which learners are compared. No cost here is a polynomial."""

import math

import wavemdp as wm


def freshness() -> wm.Model:
    """Poll one of three sensors over bursty links. Stale data cost more and more, up to a limit."""
    m = wm.Model(discount=0.95)
    m.action("poll", range(3))
    for i, (weight, recovery) in enumerate([(1.0, 0.3), (2.0, 0.15), (0.6, 0.5)]):
        age, link, heard = f"age_{i}", f"link_{i}", f"heard_{i}"
        m.state(age, range(8))
        m.chain(link, [[0.85, 0.15], [recovery, 1 - recovery]])
        m.event(
            heard,
            lambda poll, down, i=i: wm.bernoulli((poll == i) * (0.25 if down else 0.9)),
            inputs=["poll", link],
        )
        m.next(age, lambda old, fresh: 0 if fresh else min(old + 1, 7), inputs=[age, heard])
        m.cost(f"stale_{i}", lambda old, w=weight: w / (1 + math.exp(3 - old)), inputs=[age])
    return m


def streaming() -> wm.Model:
    """Pick a video's bit rate. Quality is logarithmic; switches and stalls are paid for."""
    rates, speeds = (0.4, 1.0, 2.5, 5.0), (0.5, 1.2, 2.5, 4.0, 7.0)
    walk = [[0.0] * 5 for _ in speeds]
    for level, line in enumerate(walk):
        for step, chance in (-1, 0.15), (0, 0.7), (1, 0.15):
            line[min(max(level + step, 0), 4)] += chance
    m = wm.Model(discount=0.95)
    m.state("buffer", range(15))
    m.chain("speed", walk, speeds)
    m.state("last", rates)
    m.action("rate", rates)
    m.event("fetched", lambda speed, rate: wm.poisson(min(speed / rate, 2.5), 3))
    m.next("buffer", lambda buffer, fetched: min(max(buffer + fetched - 1, 0), 14))
    m.next("last", lambda rate: rate)
    m.cost("blur", lambda rate: math.log(5 / rate))
    m.cost("switch", lambda rate, last: 0.5 * abs(math.log(rate / last)))
    m.cost("stall", lambda buffer, fetched: 6 * (buffer + fetched == 0))
    return m


def handover() -> wm.Model:
    """Drive round a ring of three cells. The cost is Shannon rate lost, and more in a handover."""
    shadowing = [[0.8, 0.2, 0], [0.1, 0.8, 0.1], [0, 0.2, 0.8]]

    def lost(place: int, cell: int, shadow: int, target: int) -> float:
        distance = min((place - 8 * cell) % 24, (8 * cell - place) % 24)
        snr = 200 * 10 ** (shadow / 10) / (1 + distance) ** 2.5
        return 10 - (math.log2(1 + snr) if target == cell else -3)

    m = wm.Model(discount=0.95)
    m.state("place", range(24))
    m.chain("heading", [[0.95, 0.05], [0.05, 0.95]], [1, -1])
    m.chain("shadow", shadowing, [-6, 0, 6])
    m.state("cell", range(3))
    m.action("target", range(3))
    m.event("moved", wm.bernoulli(0.6))
    m.event("joined", wm.bernoulli(0.85))
    m.next("place", lambda place, heading, moved: (place + heading * moved) % 24)
    m.next("cell", lambda cell, target, joined: target if joined else cell)
    m.cost("lost", lost)
    return m


def sleeping() -> wm.Model:
    """Switch a site's carriers on and off. They warm up slowly, and delay soars near capacity."""
    m = wm.Model(discount=0.97)
    m.chain("busy", [[0.96, 0.04, 0], [0.03, 0.94, 0.03], [0, 0.05, 0.95]])
    m.state("users", range(21))
    m.state("carriers", range(1, 6))
    m.action("change", [-1, 0, 1])
    m.allow(lambda carriers, change: 1 <= carriers + change <= 5)
    m.event("came", lambda busy: wm.poisson((0.3, 0.9, 1.6)[busy], 4))
    m.event("left", lambda users, carriers: wm.poisson(0.45 * min(users, carriers), 4))
    m.event("warm", wm.bernoulli(0.4))
    m.next("users", lambda users, came, left: min(max(users - left, 0) + came, 20))
    m.next(
        "carriers", lambda carriers, change, warm: carriers + (change if warm else min(change, 0))
    )
    m.cost("power", lambda carriers, change: carriers**0.8 + 0.5 * (change > 0))
    m.cost("delay", lambda users, carriers: 4 * math.tanh(users / (4 * carriers)) ** 2)
    return m


MODELS = [freshness, streaming, handover, sleeping]
