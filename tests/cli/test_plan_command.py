"""`wavemdp plan`."""

import json

import pytest

import wavemdp as wm
from wavemdp.cli.main import main


def test_a_plan_is_printed_saved_and_drawn(tmp_path, capsys):
    out, plot = tmp_path / "plan.wmdp", tmp_path / "plan.png"
    words = ["multi-access", "transmitters=12", "combine=sum", "--gap", "0.1", "--json"]
    with pytest.raises(SystemExit, match="0"):
        main(["plan", *words, "--out", str(out), "--plot", str(plot)])
    facts, saved = json.loads(capsys.readouterr().out), wm.load(out)
    assert (facts["achieved"], facts["bound"]) == (saved.achieved, saved.bound)
    assert facts["certified_gap"] <= 0.1
    assert "airtime" in facts["metrics"]
    assert "airtime_0" not in facts["metrics"]
    assert plot.read_bytes().startswith(b"\x89PNG")
