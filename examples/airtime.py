"""Throughput per second when rates take different airtime, for each budget on the mean power.

python examples/airtime.py
"""

import wavemdp as wm

AIRTIME = {0: 0.001, 6: 0.0021, 24: 0.0006, 54: 0.0003}  # seconds for a frame, by Mbit/s; 0 waits
SUCCESS = {0: (0, 0, 0), 6: (0.9, 0.98, 1), 24: (0.1, 0.8, 0.97), 54: (0, 0.2, 0.9)}  # by channel


def model(power: float = 200) -> wm.Model:
    m = wm.Model(rewards=True)
    m.state("channel", range(3))
    m.action("rate", list(AIRTIME))
    m.event("acked", lambda rate, channel: wm.bernoulli(SUCCESS[rate][channel]))
    m.duration(lambda rate, acked: AIRTIME[rate] + 0.0005 * (rate and not acked))  # a time-out
    m.event("drift", lambda duration: {-1: 20 * duration, 0: 1 - 40 * duration, 1: 20 * duration})
    m.next("channel", lambda channel, drift: min(max(channel + drift, 0), 2))
    m.cost("Mbit", lambda acked: 0.012 * acked)
    m.metric("mW", lambda rate: power * AIRTIME[rate] * (rate > 0))  # mJ a slot, so mW
    return m


if __name__ == "__main__":
    best = wm.solve(model(), criterion="average")
    print(f"{best.gain:.2f} Mbit/s at {best.metrics['mW']:.0f} mW", best.policy.thresholds())
    budgets = {"mW": range(20, 201, 20)}
    table = wm.sweep(model, {}, subject_to=budgets, criterion="average", jobs=1)
    figure = wm.plots.curves(table, y="gain")
    figure.axes[0].set(xlabel="power budget (mW)", ylabel="throughput (Mbit/s)")
    wm.plots.save(figure, "airtime.png")
