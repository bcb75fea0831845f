import numpy as np
import pytest

import wavemdp as wm

ARQ = "estimate", "arq", "terminals=1", "--samples", 800


@pytest.mark.parametrize("method", ["lasso", "td"])
def test_the_command_reports_the_error_of_what_it_saves(cli, tmp_path, method):
    out, plot = tmp_path / "estimate.wm", tmp_path / "estimate.svg"
    facts = cli.json(*ARQ, "--method", method, "--out", out, "--plot", plot)
    exact = wm.evaluate(wm.models.arq(terminals=1))
    assert facts["samples"] == 800
    assert facts["error"] == pytest.approx(wm.estimation_error(wm.load(out), exact))
    assert "Slots" in plot.read_text()
    assert ("Coefficient" in plot.read_text()) == (method == "lasso")


def test_a_saved_policy_or_a_rule_is_estimated(cli, tmp_path):
    given = "estimate", "multi-access", "transmitters=1", "--method", "plug-in"
    assert "Give a policy" in cli.error(*given)
    wm.solve(wm.models.multi_access(transmitters=1)).save(tmp_path / "best.wm")
    (tmp_path / "mine.py").write_text("def busy(buffer_0):\n    return int(buffer_0 > 0)\n")
    for policy in "best.wm", "mine.py:busy":
        assert cli.json(*given, "--policy", tmp_path / policy)["error"] < 0.5


def test_a_log_has_no_error_but_a_plot(cli, tmp_path):
    wm.simulate(wm.models.arq(terminals=1), steps=300, seed=0).save(tmp_path / "log.wm")
    facts = cli.json(
        "estimate", tmp_path / "log.wm", "--method", "ls-cs", "--plot", tmp_path / "a.svg"
    )
    assert (facts["samples"], facts["error"]) == (300, None)
    assert "Share of states" in (tmp_path / "a.svg").read_text()


def test_mistakes_get_one_message(cli):
    assert "Did you mean 'lasso'" in cli.error(*ARQ, "--method", "laso")
    large = "estimate", "arq", "terminals=4", "--method", "lasso", "--option", "basis=graph"
    assert "product basis" in cli.error(*large)


def test_plots_show_the_numbers_they_are_given():
    model = wm.models.arq(terminals=1)
    exact, result = wm.evaluate(model), wm.approximate(model, sparsity=5)
    points = wm.plots.against_truth(result, exact).axes[0].collections[0].get_offsets()
    expected = np.column_stack([exact.values, result.values])
    assert np.unique(np.asarray(points), axis=0) == pytest.approx(np.unique(expected, axis=0))
    sizes = wm.plots.sorted_coefficients(result).axes[0].lines[0].get_ydata()
    assert list(sizes) == sorted(abs(result.coefficients[1:]), reverse=True)[:4]


@pytest.mark.parametrize(
    ("words", "asked"),
    [(["--average"], {"criterion": "average"}), (["--horizon", 3], {"horizon": 3})],
)
def test_the_other_criteria(cli, tmp_path, words, asked):
    facts = cli.json(*ARQ, *words, "--out", tmp_path / "estimate.wm")
    exact = wm.evaluate(wm.models.arq(terminals=1), **asked)
    found = wm.load(tmp_path / "estimate.wm")
    assert found.criterion == exact.criterion
    assert facts["error"] == pytest.approx(wm.estimation_error(found, exact))
