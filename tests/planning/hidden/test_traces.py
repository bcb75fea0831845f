"""From a measured trace to a controller, and back onto the trace."""

import runpy
import shutil
import subprocess

import numpy as np
import pytest

import wavemdp as wm

MATRIX, LOSS = np.array([[0.98, 0.02], [0.1, 0.9]]), np.array([0.03, 0.8])
# Reads a loss for each slot, and prints the action that the exported controller takes in it.
PROGRAM = """#include "policy.h"
#include <stdio.h>
int main(void) {
    policy_controller c;
    int32_t action[1], acked[1];
    int lost;
    policy_reset(&c);
    while (scanf("%d", &lost) == 1) {
        if (policy_act(&c, NULL, action)) return 1;
        printf("%d\\n", (int)action[0]);
        acked[0] = action[0] && !lost;
        policy_observe(&c, acked);
    }
    return 0;
}
"""


def bursts(rng, matrix, slots):
    """A path of a two-state chain, drawn a stay at a time."""
    stays = rng.geometric([matrix[0, 1], matrix[1, 0]], size=(slots // 2, 2)).reshape(-1)
    return (np.arange(len(stays)) % 2).repeat(stays)[:slots]


def link(chain):
    m = wm.Model(rewards=True)
    m.add(chain)
    m.action("send", [0, 1])
    m.event("acked", lambda send, channel_level: int(send and channel_level == 0))
    m.observe("acked")
    m.cost("profit", lambda send, acked: acked - 0.6 * send)
    return m


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_losses_are_fitted_planned_replayed_and_exported(tmp_path):
    rng = np.random.default_rng(0)
    lost = (rng.random(100_000) < LOSS[bursts(rng, MATRIX, 100_000)]).astype(int)
    chain = wm.fit_chain({"lost": lost}, "lost", hidden=2)
    assert chain.matrix == pytest.approx(MATRIX, abs=0.01)
    assert chain.emissions[:, 1] == pytest.approx(LOSS, abs=0.02)
    plan = wm.plan(link(chain), criterion="average", gap=1e-3, seed=0)
    controller, actions = plan.policy.controller(), []
    for each in lost[:20_000].tolist():
        actions.append(controller.act())
        controller.observe(acked=actions[-1] * (1 - each))

    replayed = wm.replay(plan.model, plan, {"lost": lost[:20_001]}, seen=True, seed=0)
    assert replayed.metrics["profit"] == pytest.approx(np.mean(actions * (0.4 - lost[:20_000])))
    assert replayed.predicted["profit"] == pytest.approx(plan.achieved)
    assert replayed.metrics["profit"] > replayed.baselines["always send=1"]["profit"] + 0.01

    wm.export(plan, tmp_path / "policy.h")
    (tmp_path / "main.c").write_text(PROGRAM)
    subprocess.run(["gcc", "-std=c99", "main.c", "-o", "main"], cwd=tmp_path, check=True)
    printed = subprocess.check_output(
        [tmp_path / "main"], input=" ".join(map(str, lost)), text=True
    )
    assert list(map(int, printed.split()))[:20_000] == actions

    peeking = link(chain)
    peeking.metric("bad", lambda channel: channel)
    with pytest.raises(wm.ModelError, match="reads 'channel', which no trace records"):
        wm.replay(peeking, plan, {"lost": lost}, seen=True)


def test_of_several_columns_the_controller_sees_only_the_one_that_it_probes():
    rng, matrix = np.random.default_rng(1), np.array([[0.9, 0.1], [0.1, 0.9]])
    fitted, fresh = ({name: bursts(rng, matrix, 3000) for name in "ab"} for _ in range(2))
    m = wm.Model(0.9, rewards=True)
    for name in "ab":
        m.add(wm.fit_chain(fitted, name, name=name))
        m.start(**{name: {0: 0.5, 1: 0.5}})
    m.hide("a", "b")
    m.action("probe", ["a", "b"])
    m.event("found", lambda probe, a, b: a if probe == "a" else b)
    m.observe("found")
    m.cost("throughput", lambda found: found)
    plan = wm.plan(m, seed=0)
    controller, found = plan.policy.controller(), []
    for slot in range(2999):
        found.append(int(fresh[controller.act()][slot]))
        controller.observe(found=found[-1])
    replayed = wm.replay(m, plan, fresh, seed=0)
    assert replayed.metrics["throughput"] == pytest.approx(np.mean(found))
    assert np.mean(found) < np.maximum(fresh["a"], fresh["b"]).mean() - 0.02


def test_a_replay_counts_impossible_observations():
    m = wm.Model(0.9)
    m.chain("level", [[0.5, 0.5, 0], [0.3, 0.4, 0.3], [0, 0.5, 0.5]])
    m.start(level=0)
    m.hide("level")
    m.action("guess", range(3))
    m.event("seen", lambda level: level)
    m.observe("seen")
    m.cost("wrong", lambda guess, level: guess != level)
    replayed = wm.replay(m, wm.plan(m, seed=0), {"level": [0, 1, 2, 0, 1] * 4}, state="level")
    assert any("holds 4 of the observations impossible" in note for note in replayed.notes)


@pytest.mark.parametrize("name", ["opportunistic_access", "rate_from_acks"])
def test_the_examples_plan(examples, name):
    plan = wm.plan(runpy.run_path(str(examples / f"{name}.py"))["model"](), gap=0.03, seed=0)
    assert plan.certified_gap <= 0.03
    policy, bound = wm.plots.bound_curve(plan).axes[0].lines
    assert (policy.get_ydata()[-1], bound.get_ydata()[-1]) == (plan.achieved, plan.bound)
