"""Every public call and command, on a small input and on one ten times larger."""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import wavemdp as wm
from benchmarks import relay
from benchmarks.timing import command_seconds, fastest


def rule(source, relay):
    return "second" if relay else "first" if source else "idle"


def trace(rows):
    rng = np.random.default_rng(0)
    snr = np.convolve(rng.normal(10, 12, rows + 7), np.ones(8) / 8, "valid").round(1)
    pd.DataFrame({"time": np.arange(rows), "snr": snr}).to_csv("trace.csv", index=False)
    m = wm.Model(discount=0.9)
    m.add(wm.fit_chain("trace.csv", "snr", bins=[7, 13], holdout=0.3))
    m.action("send", [0, 1])
    m.add(wm.models.buffer(8, 0.3, served="send"))
    m.cost("cost", lambda queue, send, channel: queue + send * (3 - channel))
    wm.solve(m).save("sender.wmdp")
    return m


def calls(scale):
    """1,920 states and 10,000 samples or rows, times `scale`."""
    fresh, samples = partial(relay.model, 10 * scale), 10_000 * scale
    model, sender = fresh(), trace(samples)
    best, log = wm.solve(model), wm.simulate(model, steps=samples, seed=0)
    P, costs = wm.to_matrices(model)
    bounded = {"criterion": "average", "subject_to": {"airtime": 0.8}}
    yield "Declare and check", lambda: fresh().check()
    yield "`solve`", lambda: np.asarray(wm.solve(model.copy()).values)
    yield "`solve`, average cost", lambda: wm.solve(model.copy(), criterion="average")
    yield "`solve`, 100 slots", lambda: wm.solve(model.copy(), horizon=100)
    yield "`solve`, average cost within a budget", lambda: wm.solve(model.copy(), **bounded)
    yield (
        "`solve`, discounted within a budget",
        lambda: wm.solve(model.copy(), subject_to={"airtime": 0.4}),
    )
    yield "`frontier`", lambda: wm.frontier(model.copy(), "airtime")
    yield "`evaluate`, with metrics", lambda: dict(wm.evaluate(model.copy(), rule).metrics)
    yield "`stationary`", lambda: wm.evaluate(model.copy(), rule).stationary
    yield "`score`", lambda: wm.score(model.copy(), rule)
    yield "`to_matrices`", lambda: wm.to_matrices(model.copy())
    yield "`from_matrices`", lambda: wm.from_matrices(P, costs=costs)
    yield "`simulate`", lambda: wm.simulate(model.copy(), best, steps=samples, seed=0)
    for method in "auto", "link", "q", "distributed-q", "dqn":
        yield f"`learn`, {method}", partial(wm.learn, model, samples=samples, method=method, seed=0)
    yield "`learn` from a log", partial(wm.learn, log)
    yield (
        "`learn` from an environment",
        partial(wm.learn, wm.to_gymnasium(model), samples=samples, seed=0),
    )
    for method in "auto", "lasso", "ls-cs", "plug-in", "td":
        given = {"policy": rule, "samples": samples, "method": method, "seed": 0}
        yield f"`estimate`, {method}", partial(wm.estimate, model, **given)
    yield "`save` and `load`", lambda: (wm.solve(model).save("best.wmdp"), wm.load("best.wmdp"))
    yield "`Log.save` and `read_log`", lambda: (log.save("log.csv"), wm.read_log("log.csv"))
    yield "`fit_chain`", partial(wm.fit_chain, "trace.csv", "snr", bins=[7, 13])
    yield "`replay`", partial(wm.replay, sender, wm.solve(sender).policy, "trace.csv", seed=0)
    yield "`export`", partial(wm.export, best, "policy.h")
    yield "`policy_map`", lambda: wm.plots.save(wm.plots.policy_map(best), "map.png")
    named = f"{relay.__file__} size={10 * scale}"
    for words in (
        f"check {named}",
        f"solve {named}",
        f"learn {named} --samples {samples}",
        f"estimate {named} --samples {samples} --policy best.wmdp",
        f"compare {named} --samples {samples}",
        f"sweep {named} discount=0.9:0.98:0.01",
        "fit trace.csv --column snr --bins 7,13",
        "replay sender.wmdp trace.csv",
        "export best.wmdp --out policy.h --force",
    ):
        yield f"`wavemdp {words.split()[0]}`", partial(command, words)


def command(words, **environment):
    command_seconds([sys.executable, "-m", "wavemdp", *words.split()], 1, **environment)


def main():
    wanted = sys.argv[1:] or [""]
    seconds = {}
    for scale in 1, 10:
        for name, job in calls(scale):
            if any(word in name for word in wanted):
                first = fastest(job, 1)[0]  # a quick one may have gone on compiling, so repeat it
                best = first if first > 5 else min(first, fastest(job, 1)[0])
                seconds.setdefault(name, []).append(best)
    print("| Call | Small | Ten times larger | Growth |\n|---|---|---|---|")
    for name, (small, large) in seconds.items():
        print(f"| {name} | {small:.2g} s | {large:.2g} s | {large / small:.1f}x |")
    for name in ("solve", "learn") if wanted == [""] else ():
        job = partial(command, f"{name} multi-access", NUMBA_CACHE_DIR=str(Path(name).absolute()))
        first, later = fastest(job, 1)[0], fastest(job, 2)[0]
        print(f"`wavemdp {name}`: first run {first:.1f} s, then {later:.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main()
