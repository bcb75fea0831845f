"""Networks written after the tuning of the fit. Each has a simple rule, and one metric."""

import math

import wavemdp as wm


def combining() -> wm.Model:
    """Hybrid ARQ with power control. Retransmissions add up, and the fourth failure drops."""
    fading = [[0.7, 0.3, 0, 0], [0.2, 0.6, 0.2, 0], [0, 0.2, 0.6, 0.2], [0, 0, 0.3, 0.7]]
    m = wm.Model(discount=0.97)
    m.state("queue", range(9))
    m.state("tries", range(4))
    m.chain("gain", fading, [0.2, 0.6, 1.2, 2.5])
    m.action("watts", [0, 1, 3])
    m.event("used", lambda watts, queue: watts if queue else 0)
    m.event("ok", lambda used, gain, tries: wm.bernoulli(1 - math.exp(-used * gain * (1 + tries))))
    m.event("gone", lambda used, ok, tries: int(ok or (used > 0 and tries == 3)))
    m.event("came", wm.bernoulli(0.45))
    m.next("queue", lambda queue, gone, came: min(queue - gone + came, 8))
    m.next("tries", lambda tries, used, gone: 0 if gone else tries + (used > 0))
    m.cost("delay", lambda queue: queue)
    m.cost("dropped", lambda gone, ok: 25 * (gone and not ok))
    m.cost("battery", lambda used: 0.4 * used)
    m.metric("power", lambda used: used)
    return m


def borrowing() -> wm.Model:
    """A secondary user borrows one of two bands. Their owners may return within a slot."""
    m = wm.Model(discount=0.97)
    m.state("queue", range(10))
    m.chain("radar", [[0.92, 0.08], [0.3, 0.7]])
    m.chain("video", [[0.75, 0.25], [0.15, 0.85]])
    m.state("tuned", [1, 2])
    m.action("band", [0, 1, 2])  # 0 stays silent
    m.event("hit", lambda band, next_radar, next_video: (0, next_radar, next_video)[band])
    m.event(
        "ok",
        lambda band, hit, tuned: wm.bernoulli(
            0 if hit or not band else 0.9 if band == tuned else 0.6
        ),
    )
    m.event("came", wm.poisson(0.5, 2))
    m.next("queue", lambda queue, ok, band, came: min(max(queue - ok * band, 0) + came, 9))
    m.next("tuned", lambda tuned, band: band or tuned)
    m.cost("delay", lambda queue: queue)
    m.cost("sending", lambda band: 0.3 * (band > 0))
    m.metric("collisions", lambda hit: hit)
    return m


def offloading() -> wm.Model:
    """A phone uploads over patchy Wi-Fi, and may add a cellular link, which opens in a slot."""
    m = wm.Model(discount=0.98)
    m.state("backlog", range(16))
    m.chain("wifi", [[0.93, 0.07, 0], [0.1, 0.8, 0.1], [0, 0.06, 0.94]])
    m.chain("crowd", [[0.9, 0.1, 0], [0.1, 0.8, 0.1], [0, 0.1, 0.9]])
    m.state("connected", [0, 1])
    m.action("cellular", [0, 1])
    m.event("photos", {0: 0.7, 1: 0.15, 3: 0.15})
    m.event("free", lambda wifi: wm.bernoulli((0, 0.4, 0.9)[wifi]))
    m.event(
        "paid",
        lambda connected, cellular, crowd: (
            wm.poisson((1.8, 1.1, 0.5)[crowd], 3) if connected and cellular else 0
        ),
    )
    m.next(
        "backlog",
        lambda backlog, free, paid, photos: min(max(backlog - free - paid, 0) + photos, 15),
    )
    m.next("connected", lambda cellular: cellular)
    m.cost("delay", lambda backlog: 0.3 * backlog)
    m.cost("radio", lambda cellular, connected: cellular * (1 if connected else 2))
    m.metric("data", lambda backlog, free, paid: min(paid, max(backlog - free, 0)))
    return m


RULES = {
    combining: lambda queue: 3 if queue >= 4 else 1,
    borrowing: lambda queue, radar, video: 0 if not queue or (radar and video) else 1 + radar,
    offloading: lambda backlog, connected: int(backlog >= (2 if connected else 8)),
}
