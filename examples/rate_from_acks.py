"""Rate control from acknowledgements: the sender sees its queue, but never the channel.

wavemdp plan examples/rate_from_acks.py --seconds 3 --plot bounds.png
"""

import wavemdp as wm

# For each number of packets in a frame, the chance of an acknowledgement at each channel level.
ACKED = {1: [0.5, 0.85, 0.97, 0.99], 2: [0.05, 0.4, 0.85, 0.97], 3: [0, 0.05, 0.4, 0.9]}


def model(doppler: float = 0.02, arrival: float = 0.9) -> wm.Model:
    m = wm.Model(discount=0.95)
    m.add(wm.models.rayleigh(4, doppler))
    m.start(channel=dict.fromkeys(range(4), 0.25))
    m.hide("channel")
    m.action("rate", range(4))
    m.event("acked", lambda rate, channel: wm.bernoulli(ACKED[rate][channel] if rate else 0))
    m.observe("acked")
    m.event("served", lambda rate, acked: rate * acked)
    m.add(wm.models.buffer(9, wm.poisson(arrival, 3)))
    m.allow(lambda rate, queue: rate <= queue)
    m.cost("backlog", lambda queue: queue)
    return m
