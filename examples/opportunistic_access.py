"""Opportunistic access: a radio senses a few of many channels, and sees only those.

wavemdp plan examples/opportunistic_access.py channels=100 sensed=10 --average --gap 0.03
"""

import wavemdp as wm


def channel(to_free: float, to_busy: float) -> wm.Model:
    free = to_free / (to_free + to_busy)
    part = wm.Model(rewards=True)
    part.chain("free", [[1 - to_free, to_free], [to_busy, 1 - to_busy]])
    part.start(free={0: 1 - free, 1: free})
    part.hide("free")
    part.action("sense", [0, 1])
    part.event("sent", lambda sense, free: sense * free)
    part.observe("sent")
    part.cost("throughput", lambda sent: sent)
    return part


def model(channels: int = 4, sensed: int = 1) -> wm.Model:
    m = wm.Model(discount=0.95, rewards=True)
    m.add([channel(0.1 + 0.05 * (i % 4), 0.2 - 0.05 * (i % 3)) for i in range(channels)])
    m.limit("sense", at_most=sensed)
    return m
