"""A base station serves a tenth of its users in each slot. Each has a queue and a fading channel.

wavemdp plan examples/fading_downlink.py users=1000 --average
"""

import wavemdp as wm

FADING = [[0.8, 0.2, 0], [0.1, 0.8, 0.1], [0, 0.2, 0.8]]
SUCCESS = 0.2, 0.6, 0.95


def user(arrival: float, weight: float, full: int = 15) -> wm.Model:
    m = wm.Model()
    m.state("queue", range(full + 1))
    m.chain("channel", FADING)
    m.action("send", [0, 1])
    m.event("served", lambda send, channel: wm.bernoulli(send * SUCCESS[channel]))
    m.event("arrived", wm.bernoulli(arrival))
    m.next("queue", lambda queue, served, arrived: min(max(queue - served, 0) + arrived, full))
    m.cost("backlog", lambda queue: weight * queue)
    m.cost("drops", lambda queue, served, arrived: 20 * (queue - served + arrived > full))
    m.metric("airtime", lambda send: send)
    return m


def model(users: int = 100) -> wm.Model:
    kinds = [user(0.04 + 0.06 * i / 9, 1 + 3 * i % 10 / 9) for i in range(10)]
    m = wm.Model(discount=0.99)
    m.add([kinds[i % 10] for i in range(users)])
    m.limit("send", at_most=max(users // 10, 1))
    return m


max_weight = wm.priority(lambda queue, channel: queue * SUCCESS[channel])
