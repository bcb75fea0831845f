"""What waiting for a good channel does to a queue, to its first slots, and to a packet's delay.

python examples/packet_delay.py
"""

import matplotlib.pyplot as plt

import wavemdp as wm

m = wm.Model()
m.state("queue", range(31))
m.chain("channel", [[0.9, 0.1], [0.2, 0.8]], values=["good", "bad"])
m.action("send", [0, 1])
m.event("arrived", wm.bernoulli(0.35))
m.event("served", lambda send, channel: wm.bernoulli(send * (0.9 if channel == "good" else 0.4)))
m.next("queue", lambda queue, served, arrived: min(max(queue - served, 0) + arrived, 30))
m.cost("backlog", lambda queue: queue)

results = {
    "always": wm.evaluate(m, lambda: 1, criterion="average"),
    "when good": wm.evaluate(m, lambda channel: int(channel == "good"), criterion="average"),
}
delays = {k: r.delay("queue", arrivals="arrived", departures="served") for k, r in results.items()}
for name, delay in delays.items():
    print(f"{name}: 99% within {delay.percentile(99)} slots, {delay.late(20):.2g} later than 20")

figure, (left, middle, right) = plt.subplots(1, 3, figsize=(12, 3.4), layout="constrained")
wm.plots.distribution_bars({k: r.distribution("queue")[:11] for k, r in results.items()}, ax=left)
wm.plots.transient_curves({k: r.transient(100) for k, r in results.items()}, "backlog", ax=middle)
wm.plots.delay_tail(delays, ax=right)
wm.plots.save(figure, "packet-delay.png")
