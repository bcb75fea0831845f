"""The Geo/Geo/1/K queue: serve, then admit. It has no action, so it is a Markov chain.

wavemdp solve examples/finite_queue.py --average
"""

import wavemdp as wm


def model(arrival: float = 0.3, service: float = 0.5, size: int = 5) -> wm.Model:
    m = wm.Model(discount=0.99)
    m.event("served", wm.bernoulli(service))
    m.add(wm.models.buffer(size, arrival))
    m.cost("backlog", lambda queue: queue)
    m.metric("empty", lambda queue: queue == 0)
    m.metric("loss", lambda queue, served: queue == size and not served)  # of an arriving packet
    return m
