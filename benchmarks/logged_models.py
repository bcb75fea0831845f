"""Networks on which learning from logs was tuned, each with a sensible rule and a budget."""

import wavemdp as wm

FADING = [[0.8, 0.2, 0, 0], [0.15, 0.7, 0.15, 0], [0, 0.15, 0.7, 0.15], [0, 0, 0.2, 0.8]]


def adaptation() -> wm.Model:
    """Pick a modulation. Three failures in a row, which are rare, drop the link."""
    delivery = (0.8, 0.95, 0.99, 0.99), (0.2, 0.6, 0.9, 0.97), (0.02, 0.2, 0.55, 0.9)
    m = wm.Model(discount=0.97)
    m.state("queue", range(12))
    m.chain("snr", FADING)
    m.state("failures", range(3))
    m.action("rate", [1, 2, 3])
    m.event("came", {0: 0.3, 1: 0.35, 2: 0.25, 3: 0.1})
    m.event("ok", lambda rate, snr, queue: wm.bernoulli(delivery[rate - 1][snr] if queue else 1))
    m.next("queue", lambda queue, rate, ok, came: min(max(queue - rate * ok, 0) + came, 11))
    m.next("failures", lambda failures, ok: 0 if ok else (failures + 1) % 3)
    m.cost("delay", lambda queue: queue)
    m.cost("dropped", lambda failures, ok: 40 * (failures == 2 and not ok))
    m.metric("power", lambda rate: rate - 1)
    return m


def dozing() -> wm.Model:
    """A receiver sleeps between bursts of traffic. Waking takes time, and being awake power."""
    m = wm.Model(discount=0.97)
    m.state("waiting", range(10))
    m.chain("burst", [[0.95, 0.05], [0.2, 0.8]])
    m.state("awake", [0, 1])
    m.action("wake", [0, 1])
    m.event("came", lambda burst: wm.bernoulli(0.7 if burst else 0.05))
    m.event("heard", lambda awake: wm.bernoulli(0.85 * awake))
    m.next("waiting", lambda waiting, heard, came: min(max(waiting - heard, 0) + came, 9))
    m.next("awake", lambda awake, wake: wm.bernoulli(wake * (1 if awake else 0.5)))
    m.cost("delay", lambda waiting: 0.4 * waiting)
    m.cost("radio", lambda awake, wake: awake + 1.5 * (wake > awake))
    m.metric("power", lambda awake: awake)
    return m


def slicing() -> wm.Model:
    """Share three blocks between urgent and bulk traffic. An urgent backlog may miss a deadline."""
    m = wm.Model(discount=0.97)
    m.state("urgent", range(7))
    m.state("bulk", range(12))
    m.chain("channel", FADING)
    m.action("blocks", range(4))
    m.event("alarms", {0: 0.6, 1: 0.3, 2: 0.1})
    m.event("files", wm.bernoulli(0.45))
    m.event("fast", lambda blocks: wm.bernoulli((0, 0.5, 0.8, 0.95)[blocks]))
    m.event("slow", lambda blocks, channel: wm.bernoulli((3 - blocks) * (0.12 + 0.06 * channel)))
    m.event("late", lambda urgent: wm.bernoulli(0.004 * max(urgent - 2, 0) ** 2))
    m.next("urgent", lambda urgent, fast, alarms: min(max(urgent - 2 * fast, 0) + alarms, 6))
    m.next("bulk", lambda bulk, slow, files: min(max(bulk - slow, 0) + files, 11))
    m.cost("delay", lambda urgent, bulk: urgent + 0.5 * bulk)
    m.cost("missed", lambda late: 100 * late)
    m.metric("power", lambda blocks: blocks)
    return m


RULES = {
    adaptation: lambda snr: (1, 1, 2, 2)[snr],
    dozing: lambda waiting, awake: int(waiting >= (1 if awake else 4)),
    slicing: lambda urgent: min(2 * urgent, 3),
}
