"""A sensor that lives on harvested energy, and chooses how much to spend on each slot.

wavemdp solve examples/energy_harvesting.py --average --plot spending.png
"""

import math

import wavemdp as wm


def model(capacity: int = 20, harvest: float = 1.5, snr: float = 4.0) -> wm.Model:
    m = wm.Model(discount=0.99, rewards=True)
    m.state("battery", range(capacity + 1))
    m.chain("sky", [[0.95, 0.05], [0.1, 0.9]], values=["sun", "cloud"])
    m.add(wm.models.gilbert_elliott(to_bad=0.2, to_good=0.3))
    m.action("spend", range(5))
    m.allow(lambda battery, spend: spend <= battery)
    m.event("harvested", lambda sky: wm.poisson(harvest if sky == "sun" else harvest / 5, 6))
    m.event("charge", lambda battery, spend, harvested: battery - spend + harvested)
    m.next("battery", lambda charge: min(charge, capacity))
    m.cost("bits", lambda spend, channel: math.log2(1 + spend * snr * (1.0, 0.1)[channel]))
    m.metric("wasted", lambda charge: max(charge - capacity, 0))
    m.metric("empty", lambda battery: battery == 0)
    return m
