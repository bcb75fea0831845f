"""Delay against power: sending more packets in one slot costs more power for each.

wavemdp solve examples/delay_power.py --average --subject-to 'power<=1.5'
"""

import wavemdp as wm


def model(arrival: float = 0.5, size: int = 6) -> wm.Model:
    m = wm.Model(discount=0.99)
    m.state("queue", range(size + 1))
    m.action("send", range(3))
    m.allow(lambda queue, send: 0 <= queue - send <= size - 2)  # leave room for a burst
    m.event("arrived", {0: 1 - arrival, 2: arrival})
    m.next("queue", lambda queue, send, arrived: queue - send + arrived)
    m.cost("backlog", lambda queue: queue)
    m.metric("power", lambda send: send**2)
    return m
