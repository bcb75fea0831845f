import numpy as np
import pandas as pd
import pytest

import wavemdp as wm
from wavemdp.experiments.papers import link_claims, link_paper
from wavemdp.experiments.papers.study import Claim, Exhibit, Study
from wavemdp.named import open_model

TINY = {"buffer_levels": 3, "channel_levels": 2}


def test_every_figure_and_claim_of_link_learning():
    sizes = [wm.models.multi_access(transmitters, **TINY) for transmitters in (1, 2)]
    study = Study(sizes[1], sizes, TINY | {"buffer_levels": 10}, 100, 1, True, jobs=1)
    found = list(link_paper.findings(study))
    tables = {each.name: each.table for each in found if isinstance(each, Exhibit)}
    claims = [each for each in found if isinstance(each, Claim)]
    others = "baselines", "runtime", "table2", "solved"
    assert set(tables) == {*(f"figure{n}" for n in range(1, 5)), *others}
    assert "not measured" not in [each.verdict for each in claims]
    # The averaged buffer moves by at most one level, so n hops span 2n + 1 blocks.
    assert claims[0].measured.startswith("5, 7, 9")
    assert tables["figure4"].error.isna().all()
    assert set(tables["figure4"].states) == {6, 36}
    assert tables["table2"].cells.iloc[[0, -1]].tolist() == [(3 + 2) ** 2, 36 * 4]
    row = tables["figure3"].query("method == 'L(3) alone' and budget == 500").iloc[0]
    result = next(wm.learning_curve(sizes[1], [500], method="link", chains=[3], seed=0))
    assert row.policy_error == wm.score(sizes[1], result).policy_error


def test_full_aggregation_shrinks_the_memory_really_allocated():
    model = wm.models.multi_access()
    study = Study(model, [model], {}, 5000, 1, True)
    full, none = link_paper._weighed(study, 1), link_paper._weighed(study, 0)
    assert (full["cells"], none["cells"]) == (256, 14_400)
    assert none["peak"] > 4 * 8 * 14_400 > full["peak"]


@pytest.mark.parametrize(
    ("errors", "expected"),
    [([0.1, 0.05], "holds"), ([0.1, 0.6], "partly"), ([0.7, 0.6], "no"), ([], "not measured")],
)
def test_a_verdict_follows_the_measurements(errors, expected):
    rows = [(size, "Q", 0.5, None) for size in (10, 20)]
    rows += [(10 * n, link_claims.LINK, error, None) for n, error in enumerate(errors, 1)]
    table = pd.DataFrame(rows, columns=["states", "method", "policy_error", "error"])
    claim = next(link_claims.about_baselines(table, table))
    assert (claim.claim, claim.verdict) == ("80% less error than Q-learning", expected)


def test_the_estimation_figures_for_a_users_model(cli, examples, tmp_path):
    words = ["reproduce", "sparse-estimation", examples / "retransmit.py", "arrival=0.4"]
    words += ["--quick", "--samples", 300, "--seeds", 1, "--out", tmp_path, "-j", 1]
    claims = cli.json(*words)["claims"]
    for name in "figure4", "figure5", "figure6", "figure7":
        assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert (tmp_path / f"{name}.pdf").read_bytes().startswith(b"%PDF")
    assert pd.read_csv(tmp_path / "claims.csv").claim.tolist() == [c["claim"] for c in claims]
    model = open_model(str(examples / "retransmit.py"), {"arrival": 0.4})
    exact = pd.read_csv(tmp_path / "figure4.csv").exact
    np.testing.assert_allclose(exact, wm.solve(model).values, atol=1e-5)
    assert "--force" in cli.error(*words)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["link"], "link-learning"),
        (["link-learning", "arq"], "needs a model with actions"),
        (["link-learning", "arival=0.5"], "Did you mean 'arrival'"),
        (["link-learning", "--size", "arrival=0.1,0.2"], "another number of states"),
        (["link-learning", "--seeds", "0"], "seeds must be"),
        (["sparse-estimation", "--size", "terminals=1,2"], "against size"),
    ],
)
def test_bad_input_is_refused(cli, tmp_path, words, message):
    assert message in cli.error("reproduce", *words, "--out", tmp_path)
