"""Plans for hidden state, against the figures of SARSOP (APPL) after 30 s of processor time.

    OMP_NUM_THREADS=1 NUMBA_NUM_THREADS=1 python -m benchmarks.hidden

Here the clock is the processor's too, so other programs on the machine change nothing.
"""

import sys
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np

import wavemdp as wm
from benchmarks.timing import Row, show

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from hidden_models import MIX, POS, access, rate_control

SECONDS, SEEDS, NEAR = 3, range(2), 0.01
SARSOP = {  # the model, and the peer's lower and upper bounds
    "mix 2": (lambda: access(MIX[:2]), 13.624, 13.625),
    "pos 2": (lambda: access(POS[:2]), 13.632, 13.633),
    "mix 4": (lambda: access(MIX[:4]), 14.795, 14.856),
    "pos 4": (lambda: access(POS[:4]), 14.865, 15.104),
    "mix 6": (lambda: access(MIX[:6]), 15.241, 16.057),
    "pos 6": (lambda: access(POS[:6]), 15.009, 15.837),
    "mix 8": (lambda: access(MIX), 15.246, 16.414),
    "pos 8": (lambda: access(POS), 15.092, 16.261),
    "Rate control": (rate_control, -56.944, -55.399),
}


def beam_tracking() -> wm.Model:
    """A user drifts round 12 beams. A wide beam covers three of them, at a third of the rate."""
    m, ring = wm.Model(0.95, rewards=True), np.eye(12)
    m.chain("angle", 0.8 * ring + 0.12 * np.roll(ring, 1, 1) + 0.08 * np.roll(ring, -1, 1))
    m.start(angle=dict.fromkeys(range(12), 1 / 12))
    m.hide("angle")
    m.action("beam", range(12))
    m.action("width", [1, 3])
    m.event("covered", lambda angle, beam, width: (angle - beam + width // 2) % 12 < width)
    m.event("acked", lambda covered: wm.bernoulli(0.9 if covered else 0.02))
    m.observe("acked")
    m.cost("rate", lambda acked, width: acked * 3 / width)
    return m


def harvesting_sensor() -> wm.Model:
    """A sensor keeps its data fresh on harvested energy. A probe costs a third of a packet."""
    energy = {"sleep": 0, "probe": 1, "send": 3}
    m = wm.Model(0.97)
    m.state("age", range(1, 13))
    m.state("battery", range(8))
    m.chain("channel", [[0.85, 0.15, 0], [0.1, 0.8, 0.1], [0, 0.15, 0.85]])
    m.start(channel={0: 0.3, 1: 0.4, 2: 0.3})
    m.hide("channel")
    m.action("do", list(energy))
    m.allow(lambda do, battery: energy[do] <= battery)
    m.event("acked", lambda do, channel: wm.bernoulli([0.1, 0.5, 0.95][channel] * (do == "send")))
    m.event("probed", lambda do, channel: channel if do == "probe" else -1)
    m.observe("acked", "probed")
    m.event("harvest", lambda: wm.bernoulli(0.7))
    m.next("battery", lambda battery, do, harvest: min(battery - energy[do] + harvest, 7))
    m.next("age", lambda age, acked: 1 if acked else min(age + 1, 12))
    m.cost("staleness", lambda age: age)
    return m


def late_reports() -> wm.Model:
    """Link adaptation over five Rayleigh levels, from ACKs and a report three slots old."""
    m = wm.Model(0.95, rewards=True)
    fading = wm.models.rayleigh(5, 0.04)
    fading.start(channel=0)
    m.add(wm.models.delayed_report(fading, delay=3))
    m.action("rate", range(1, 6))
    m.event("acked", lambda rate, channel: wm.bernoulli(1 / (1 + 20.0 ** (rate - channel - 1.5))))
    m.observe("acked")
    m.cost("throughput", lambda rate, acked: rate * acked)
    return m


def against_sarsop() -> Iterator[Row]:
    """The worst of the seeds, and the latest time at which one first met each target."""
    for name, (make, low, high) in SARSOP.items():
        plans = [wm.plan(make(), seconds=SECONDS, seed=seed) for seed in SEEDS]
        policy = max(
            min((t for t, x, _ in p.history if x >= low - NEAR), default=np.inf) for p in plans
        )
        gap = max(
            min((t for t, x, y in p.history if y - x <= high - low), default=np.inf) for p in plans
        )
        measured = (
            f"{min(p.achieved for p in plans):.3f} to {max(p.bound for p in plans):.3f}; "
            f"policy at {policy:.2f} s, gap at {gap:.2f} s; "
            f"returned at {max(p.history[-1][0] for p in plans):.1f} s"
        )
        yield Row(name, measured, f"{low} to {high} in {SECONDS} s", max(policy, gap) <= SECONDS)


def others() -> Iterator[Row]:
    """Models that played no part in choosing the methods' constants, and many channels."""
    for make in beam_tracking, harvesting_sensor, late_reports:
        plan = wm.plan(make(), seconds=SECONDS, seed=0)
        yield Row(
            make.__name__, f"{plan.achieved:.3f} to {plan.bound:.3f}, {plan.gap:.2%}", "", True
        )
    for name, channels in ("pos", POS), ("mix", MIX):
        for criterion in "discounted", "average":
            plan = wm.plan(access((channels * 13)[:100], 10), criterion=criterion, gap=0.03, seed=0)
            measured = f"{plan.certified_gap:.2%} in {plan.history[-1][0]:.2f} s"
            yield Row(f"10 of 100 {name}, {criterion}", measured, "3%", plan.certified_gap <= 0.03)


def main() -> None:
    for warming in access(MIX[:4]), access(MIX * 2), rate_control():  # load the kernels
        wm.plan(warming, gap=0.1, seed=0)
    with mock.patch("time.perf_counter", time.process_time):
        show(row for rows in (against_sarsop(), others()) for row in rows)


if __name__ == "__main__":
    main()
