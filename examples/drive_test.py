"""An uplink over a measured channel: the least backlog within a budget of airtime.

wavemdp fit trace.csv --column CQI --bins 7,11 --holdout 0.3 --out channel.wmdp
wavemdp solve drive_test.py channel=channel.wmdp --average --subject-to 'airtime<=0.35'
"""

import numpy as np

import wavemdp as wm


def model(channel: str = "channel.wmdp", arrival: float = 0.25, size: int = 10) -> wm.Model:
    """`channel` is a file saved by `wavemdp fit`, with its levels from worst to best."""
    fitted = wm.load(channel)
    levels = fitted.declared.states["channel"]
    success = dict(zip(levels, np.linspace(0.3, 0.95, len(levels)), strict=True))

    m = wm.Model(discount=0.99)
    m.state("queue", range(size + 1))
    m.add(fitted)
    m.action("send", [False, True])
    m.allow(lambda send, queue: queue > 0 or not send)
    m.event("arrived", wm.bernoulli(arrival))
    m.event("acked", lambda send, channel: wm.bernoulli(send * success[channel]))
    m.event("dropped", lambda queue, acked, arrived: queue - acked + arrived > size)
    m.next("queue", lambda queue, acked, arrived: min(queue - acked + arrived, size))
    m.cost("backlog", lambda queue: queue)
    m.cost("drop_penalty", lambda dropped: 100 * dropped)
    m.metric("airtime", lambda send: send)
    return m
