"""Rate adaptation over Rayleigh fading: a denser constellation carries more, and fails more.

wavemdp solve examples/rate_adaptation.py --average --frontier failures --plot curve.png
"""

import math

import wavemdp as wm


def model(
    snr_db: float = 20.0, levels: int = 8, doppler: float = 0.02, arrival: float = 1.0
) -> wm.Model:
    def acked(channel: int, rate: int) -> dict[int, float]:
        """Whether a frame of 200 symbols of square QAM gets through, at the level's median SNR."""
        snr = -(10 ** (snr_db / 10)) * math.log(1 - (channel + 0.5) / levels)
        points = 4**rate
        wrong = (1 - points**-0.5) * math.erfc(math.sqrt(1.5 * snr / (points - 1))) if rate else 1
        return wm.bernoulli((1 - wrong) ** 400)

    m = wm.Model(discount=0.99)
    m.add(wm.models.rayleigh(levels, doppler))
    m.action("rate", range(4))  # packets in a frame: none, QPSK, 16-QAM or 64-QAM
    m.event("acked", acked)
    m.event("served", lambda rate, acked: rate * acked)
    m.add(wm.models.buffer(15, wm.poisson(arrival, 6)))
    m.allow(lambda rate, queue: rate <= queue)
    m.cost("backlog", lambda queue: queue)
    m.metric("failures", lambda rate, acked: rate > 0 and not acked)
    return m
