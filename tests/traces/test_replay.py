"""Replay against closed forms, and the way from a trace to a header."""

import runpy

import numpy as np
import pandas as pd
import pytest

import wavemdp as wm

CQI = np.random.default_rng(0).choice([3, 12], 400, p=[0.3, 0.7]).repeat(5)
GOOD = CQI > 7


def link(channel):
    m = wm.Model(discount=0.9)
    m.add(channel)
    m.action("send", [False, True])
    m.event("acked", lambda send, channel: wm.bernoulli(send * (0.2, 0.9)[channel]))
    m.cost("loss", lambda acked: 1 - acked)
    m.metric("airtime", lambda send: send)
    m.metric("drop", lambda channel, next_channel: channel > next_channel)
    return m


def when_good(channel):
    return channel == 1


def test_held_out_rows_drive_the_channel():
    chain = wm.fit_chain(CQI, bins=[7], holdout=0.25)
    result = wm.replay(
        link(chain), when_good, CQI, baselines={"bad": lambda channel: not channel}, seed=0
    )
    good = GOOD[1500:-1].mean()
    assert (result.slots, result.held_out) == (499, True)
    assert result.metrics["airtime"] == pytest.approx(good)
    assert result.metrics["drop"] == pytest.approx(np.mean(GOOD[1500:-1] > GOOD[1501:]))
    assert result.metrics["loss"] == pytest.approx(1 - 0.9 * good, abs=0.003)
    up, down = chain.matrix[0, 1], chain.matrix[1, 0]
    assert result.predicted["airtime"] == pytest.approx(up / (up + down), abs=1e-5)
    low, high = result.predicted_range["airtime"]
    spread = np.sqrt(up * down * (2 - up - down) / (up + down) ** 3 / 499)
    assert high - low == pytest.approx(3.92 * spread, rel=0.1)
    always = 0.2 + 0.7 * good
    losses = {name: each["loss"] for name, each in result.baselines.items()}
    expected = {
        "blind to the channel": 1 - good * always,
        "always send=False": 1,
        "always send=True": 1 - always,
        "random": 1 - always / 2,
        "bad": 1 - 0.2 * (1 - good),
    }
    assert losses == pytest.approx(expected, abs=0.003)


def test_rows_that_the_fit_saw_are_used_only_on_request():
    table = {"time": np.arange(len(CQI)), "cqi": CQI}
    m = link(wm.fit_chain(table, "cqi", [7]))
    for options in {}, {"time": False}:
        with pytest.raises(wm.DataError, match="none is held out"):
            wm.replay(m, when_good, table, **options)
    assert wm.replay(m, when_good, table, seen=True).held_out is False
    assert wm.replay(m, when_good, {"cqi": [*CQI, 3, 3, 12]}).slots == 2
    other = wm.replay(m, when_good, {"cqi": [3, 3, None, 3, 3] * 100})
    assert (other.slots, other.metrics["airtime"]) == (299, 0)
    assert "Outside the model's range" in str(other)


def test_any_state_can_be_driven():
    m = link(wm.models.gilbert_elliott(0.1, 0.1))
    with pytest.raises(wm.ModelError, match="--state"):
        wm.replay(m, when_good, {"cqi": CQI})
    result = wm.replay(m, when_good, {"cqi": CQI}, state="channel", column="cqi", bins=[7])
    assert result.metrics["airtime"] == pytest.approx(GOOD[:-1].mean())
    assert result.held_out is None


def test_copies_do_not_fade_together():
    m = wm.Model(discount=0.9)
    m.add(wm.fit_chain(CQI, bins=[7], holdout=0.9), copies=2)
    m.cost("both", lambda channel: all(channel))
    assert wm.replay(m, None, CQI).metrics["both"] == pytest.approx(GOOD.mean() ** 2, abs=0.05)


def test_from_a_trace_to_a_header(cli, examples, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(examples / "drive_test_trace.py"))["trace"]().to_csv("t.csv", index=False)
    assert "Runs: 2" in cli("fit", "t.csv")
    fit = "fit", "t.csv", "--column", "cqi", "--bins", "7,11", "--holdout", 0.3
    assert "predicts better" in cli(*fit, "--out", "channel.wmdp", "--plot", "fit.png")
    cli(
        "solve",
        examples / "drive_test.py",
        "--average",
        "--subject-to",
        "airtime<=0.35",
        "--out",
        "r",
    )
    replayed = cli.json("replay", "r", "t.csv", "--plot", "replay.png")
    assert replayed["predicted"]["airtime"] == pytest.approx(0.35, abs=1e-4)
    assert replayed["metrics"]["airtime"] == pytest.approx(0.35, abs=0.03)
    assert cli.json("export", "r", "--out", "policy.csv")["randomised"]
    assert pd.read_csv("policy.csv")["probability"].sum() == pytest.approx(33)
    assert "--force" in cli.error("export", "r", "--out", "policy.csv")
    assert "no policy" in cli.error("replay", "channel.wmdp", "t.csv")
    assert "--column" in cli.error("fit", "t.csv", "--bins", "3")
