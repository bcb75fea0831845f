"""`check`, `solve` and `learn`, and how every command treats mistakes."""

import io
import json
import signal
import subprocess
import sys

import gymnasium
import pytest
from hidden_models import tiger

import wavemdp as wm
from wavemdp.cli.main import main
from wavemdp.cli.output import emit


def test_check(cli, examples):
    facts = cli.json("check", examples / "retransmit.py", "arrival=0.2")
    assert (facts["states"], facts["actions"], facts["solvable"]) == (66, 2, True)
    assert "done reads send, acked, tries" in facts["order_of_events"]
    assert cli.json("check", "arq", "terminals=12")["solvable"] is False
    assert "3,600" in cli("check", "multi-access")


def test_solve_saves_and_draws(cli, tmp_path):
    out, plot = tmp_path / "result.wmdp", tmp_path / "map.png"
    facts = cli.json("solve", "multi-access", "combine=sum", "--out", out, "--plot", plot)
    assert facts["start_value"] == pytest.approx(1.400396220, abs=1e-6)
    assert wm.load(out).values[0] == pytest.approx(facts["start_value"])
    assert plot.read_bytes().startswith(b"\x89PNG")
    assert cli.json("solve", out)["start_value"] == facts["start_value"]


@pytest.mark.parametrize("source", ["multi-access", "gym:Taxi-v4", "retransmit.py"])
def test_learn_scores_its_policy(cli, examples, tmp_path, source):
    source = examples / source if source.endswith(".py") else source
    facts = cli.json("learn", source, "--samples", "1e4", "--plot", tmp_path / "curve.svg")
    assert facts["samples"] == 10_000
    assert facts["cost_gap"] < facts["myopic"]["cost_gap"] / 4
    assert facts["policy_error"] < facts["myopic"]["policy_error"]
    assert "<svg" in (tmp_path / "curve.svg").read_text()


def test_a_models_prints_stay_off_the_json(cli, tmp_path):
    path = tmp_path / "noisy.py"
    path.write_text(
        "import wavemdp as wm\nprint('hi')\ndef model():\n    return wm.models.arq(1)\n"
    )
    assert cli.json("solve", path, "discount=0.5")["discount"] == 0.5


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("solve multi-acess", "Did you mean 'multi-access'"),
        ("solve missing.py", "no file missing.py"),
        ("solve arq terminal=3", "Did you mean 'terminals'"),
        ("solve arq terminals", "Expected name=value"),
        ("solve arq terminals=two", "whole number"),
        ("solve arq terminals=9", "needs about"),
        ("solve arq arrival=nan", "finite number"),
        ("solve gym:Taxi-v99", "Cannot make"),
        ("solve gym:CartPole-v1", "Use learn"),
        ("learn gym:CartPole-v1", "Give bins"),
        ("learn multi-access --method lnk", "Did you mean 'link'"),
        ("learn multi-access --samples -5", "samples must be"),
        ("solve arq --out nowhere/x.wmdp", "no folder nowhere"),
        ("solve arq --plot x.gif", "use .png"),
        ("solv arq", "Did you mean 'solve'"),
    ],
)
def test_mistakes(cli, words, message):
    assert message in cli.error(*words.split())


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def model():\n    return 1 / 0\n", "line 2: ZeroDivisionError"),
        ("def model(:\n", "SyntaxError"),
        ("x = 1\n", "must define a function"),
        ("def model():\n    pass\n", "not None"),
        ("def model(size):\n    pass\n", "size"),
    ],
)
def test_a_broken_model_file(cli, tmp_path, code, message):
    (tmp_path / "mine.py").write_text(code)
    assert message in cli.error("check", tmp_path / "mine.py")


def test_an_existing_file_is_replaced_only_by_force(cli, tmp_path):
    (out := tmp_path / "kept").write_text("earlier")
    assert "--force" in cli.error("solve", "arq", "--out", out)
    assert out.read_text() == "earlier"
    cli("solve", "arq", "--out", out, "--force")
    assert isinstance(wm.load(out), wm.Solution)


def test_help_imports_nothing_heavy():
    code = "import sys, wavemdp.cli.main; print({'numpy', 'numba', 'pandas'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_ctrl_c_stops_a_long_run_without_a_traceback():
    words = "learn", "multi-access", "--method", "q", "--samples", "1e12"
    command = [sys.executable, "-m", "wavemdp", *words]
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=restore) as run:
        try:
            assert "Learning" in run.stderr.readline()
            run.send_signal(signal.SIGINT)
            assert "Traceback" not in run.communicate(timeout=60)[1]
            assert run.returncode == 130
        finally:
            run.kill()


def test_a_pipe_that_lacks_a_letter_gets_its_escape(tmp_path, monkeypatch):
    m = wm.Model(0.5)
    m.chain("Δé", [[1.0]])
    m.save(tmp_path / "m.wmdp")
    monkeypatch.setattr(sys, "stdout", pipe := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    with pytest.raises(SystemExit, match="0"):
        main(["check", str(tmp_path / "m.wmdp")])
    pipe.seek(0)
    assert r"\u0394é" in pipe.read()


def test_a_thousand_copies_take_a_few_lines(capsys):
    facts = {"states": 60**3000, "metrics": {f"age_{i}": i / 2 for i in range(1000)}}
    facts |= {"variables": {f"age_{i}": "1 to 60" for i in range(1000)}}
    emit(facts | {"notes": [f"note {i}" for i in range(1000)]}, as_json=False)
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].split() == ["states:", "2.8e5334"]
    assert lines[2:5:2] == ["  age_0 to age_999: 0 (and others)", "  age_0 to age_999: 1 to 60"]
    assert lines[-1] == "  and 960 more"
    emit(facts, as_json=True)
    assert len(json.loads(capsys.readouterr().out)["metrics"]) == 1000


def test_a_log_may_be_a_folder_or_a_glob_in_any_encoding(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "arq").mkdir()
    rows = "".join(f"{n % 3},{n % 2},{n % 5},{'é' if n < 21 else 'x'}\n" for n in range(31))
    for day in "12":
        (tmp_path / "arq" / f"{day}.csv").write_text("queue,send,loss,site\n" + rows, "utf-16")
    words = ["--state", "queue", "--action", "send", "--cost", "loss", "--encoding", "utf-16"]
    assert cli.json("learn", "arq", *words)["samples"] == 60
    assert cli.json("estimate", "arq/*.csv", *words, "--where", "site=é")["samples"] == 40
    assert cli.json("estimate", "arq", "--method", "td")["states"] == 1681


def test_a_power_named_p_is_no_transition_table(cli):
    class Radio(gymnasium.Env):
        P = 0.1
        observation_space = action_space = gymnasium.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return 0, {}

        def step(self, action):
            return int(action), -self.P * action, False, False, {}

    gymnasium.register("Radio-v0", Radio)
    assert "cost_gap" not in cli.json("learn", "gym:Radio-v0", "--samples", 100, "--method", "q")


def test_learning_under_a_bound_is_scored_within_it(cli, tmp_path):
    small = "multi-access", "transmitters=1", "buffer_levels=4", "channel_levels=2"
    words = "--average", "--subject-to", "airtime<=0.1", "--out", tmp_path / "learned.wmdp"
    facts = cli.json("learn", *small, *words)
    model = wm.models.multi_access(1, buffer_levels=4, channel_levels=2)
    found = wm.evaluate(model, wm.load(words[-1]), criterion="average")
    best = wm.solve(model, criterion="average", subject_to={"airtime": 0.1})
    assert best.gain > 1.05 * wm.solve(model, criterion="average").gain
    assert facts["cost_gap"] == pytest.approx(found.gain / best.gain - 1)
    assert facts["overrun"] == pytest.approx(max(found.metrics["airtime"] / 0.1 - 1, 0))


def test_the_name_of_a_frontier_is_checked_before_the_model_is_opened(cli, tmp_path):
    words = "--frontier", "airtime", "--out", tmp_path / "curve.wmdp"
    assert "a table's name" in cli.error("solve", "no-such-model", *words)


def test_a_model_with_hidden_states_is_not_called_solvable(cli, tmp_path):
    tiger().save(tmp_path / "tiger.wmdp")
    assert cli.json("check", tmp_path / "tiger.wmdp")["solvable"] is False
