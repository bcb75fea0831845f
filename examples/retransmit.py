"""A queue that sends over a two-state channel, and gives a packet three tries."""

import wavemdp as wm


def model(arrival: float = 0.3) -> wm.Model:
    m = wm.Model(discount=0.95)
    m.state("queue", range(11))
    m.state("tries", range(3))
    m.chain("channel", [[0.9, 0.1], [0.3, 0.7]])
    m.action("send", [False, True])
    m.allow(lambda send, queue: queue > 0 or not send)
    m.event("arrived", wm.bernoulli(arrival))
    m.event("acked", lambda send, channel: wm.bernoulli(send * (0.9, 0.4)[channel]))
    m.event("done", lambda send, acked, tries: acked or (send and tries == 2))
    m.next("queue", lambda queue, done, arrived: min(queue - done + arrived, 10))
    m.next("tries", lambda tries, send, done: 0 if done else tries + send)
    m.cost("backlog", lambda queue: queue)
    m.metric("airtime", lambda send: send)
    return m
