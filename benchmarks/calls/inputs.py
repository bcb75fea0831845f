"""What the calls are given. Each input is made when a call first asks for it."""

from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

import wavemdp as wm
from benchmarks.calls import networks, relay

BINS = [7, 13]  # of the trace's SNR, in dB


class Inputs:
    """At scale 1, the relay has 1,920 states, there are 100 users, and 10,000 samples or rows.

    All of these are multiplied by `scale`. A model or a solution is handed out afresh each time,
    so that no call gains from what an earlier one worked out.
    """

    def __init__(self, scale: int, folder: Path) -> None:
        self.scale, self.samples, self.users = scale, 10_000 * scale, 100 * scale
        self.folder = folder
        folder.mkdir()

    @property
    def relay(self) -> wm.Model:
        return relay.model(10 * self.scale)

    @property
    def checked(self) -> wm.Model:
        """The relay, with its rules already tabulated."""
        model = self.relay
        model.check()
        return model

    @property
    def best(self) -> wm.Solution:
        return wm.solve(self.relay)

    @cached_property
    def log(self) -> wm.Log:
        return wm.simulate(self.relay, steps=self.samples, seed=0)

    @property
    def like(self) -> wm.Model:
        return networks.model(self.users)

    @property
    def unlike(self) -> wm.Model:
        return networks.model(self.users, unlike=True)

    @cached_property
    def plan(self) -> wm.Plan:
        return wm.plan(self.unlike, gap=0.1, seed=0)

    @cached_property
    def hidden_plan(self) -> wm.Plan:
        return wm.plan(networks.jammed(6 * self.scale), gap=0.01, seed=0)

    @cached_property
    def trace(self) -> str:
        rng = np.random.default_rng(0)
        snr = np.convolve(rng.normal(10, 12, self.samples + 7), np.ones(8) / 8, "valid").round(1)
        pd.DataFrame({"time": np.arange(len(snr)), "snr": snr}).to_csv("trace.csv", index=False)
        return "trace.csv"

    @cached_property
    def sender(self) -> wm.Solution:
        """The solution of a queue on the channel that is fitted to the trace."""
        m = wm.Model(discount=0.9)
        m.add(wm.fit_chain(self.trace, "snr", bins=BINS, holdout=0.3))
        m.action("send", [0, 1])
        m.add(wm.models.buffer(8, 0.3, served="send"))
        m.cost("cost", lambda queue, send, channel: queue + send * (3 - channel))
        return wm.solve(m)
