"""Hidden chains fitted from traces."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest

import wavemdp as wm
from wavemdp.traces.chains import likelihood
from wavemdp.traces.chains.fitted import origins
from wavemdp.traces.chains.likelihood import LevelSequence, Parameters

MATRIX, LOSS = np.array([[0.98, 0.02], [0.1, 0.9]]), np.array([0.02, 0.6])


def losses(rows, seed=0):
    rng = np.random.default_rng(seed)
    stays = rng.geometric(1 - MATRIX.diagonal(), (rows // 20, 2)).ravel()
    bad = np.repeat(np.arange(len(stays)) % 2, stays)[:rows]
    return (rng.random(rows) < LOSS[bad]).astype(int)


def test_gilbert_elliott_is_recovered():
    chain = wm.fit_chain({"lost": losses(100_000)}, "lost", hidden=2)
    np.testing.assert_allclose(chain.matrix, MATRIX, rtol=0.1)
    np.testing.assert_allclose(chain.emissions[:, 1], LOSS, rtol=0.1)
    check = chain.held_out
    assert check.better == "hidden" and check.hidden_loss < check.markov_loss < check.iid_loss
    assert check.markov_loss == chain.plain.held_out.markov_loss and not chain.notes


def test_likelihood_and_gradient_are_those_of_all_paths(monkeypatch):
    monkeypatch.setattr(likelihood, "_PIECE", 50)  # two rows at a time
    rng = np.random.default_rng(0)
    at = Parameters(rng.dirichlet(np.ones(3), 3), rng.dirichlet(np.ones(2), 3))
    runs = [0, 1, -1, 1], [1, 0, 0]

    def enumerated(matrix, emissions):
        start, shown = np.linalg.matrix_power(matrix, 500)[0], np.c_[emissions, np.ones(3)]
        return sum(
            np.log(sum(
                start[x[0]] * matrix[x[:-1], x[1:]].prod() * shown[x, run].prod()
                for x in itertools.product(range(3), repeat=len(run))
            ))
            for run in runs
        )  # fmt: skip

    recursion = likelihood._Recursion(LevelSequence.of(np.concatenate(runs), np.arange(6) != 3), 3)
    assert recursion.forward(at) == pytest.approx(enumerated(*at))
    step = [1e-7 * (rng.dirichlet(np.ones(len(each.T)), 3) - each) for each in at]
    rise = enumerated(*(a + b for a, b in zip(at, step, strict=True))) - enumerated(*at)
    slope = sum((a * b).sum() for a, b in zip(recursion.gradient(at), step, strict=True))
    assert slope == pytest.approx(rise, rel=1e-4)


def test_no_hidden_state_is_claimed_where_there_is_none():
    rng = np.random.default_rng(0)
    for column in rng.random(3000) < 0.3, np.cumsum(rng.random(3000) < 0.1) % 2:
        chain = wm.fit_chain({"x": column}, "x", hidden=2)
        assert chain.held_out.better != "hidden" and "does not show" in chain.notes[-1]


def test_files_gaps_missing_values_and_held_out_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(likelihood, "_SEARCHED_ROWS", 4000)
    for n in range(4):
        lost = np.where(losses(8000, n), "lost", "ok") if n < 3 else np.full(8000, "lost")
        lost[::7] = "NA"
        times = np.arange(8000) + 100 * (np.arange(8000) // 500)
        pd.DataFrame({"time": times, "fate": lost}).to_csv(tmp_path / f"{n}.csv", index=False)
    chain = wm.fit_chain(tmp_path, "fate", hidden=2, holdout=0.25)
    assert chain.labels == ("lost", "ok") and chain.plain.gaps == 60
    np.testing.assert_allclose(chain.matrix, MATRIX[::-1, ::-1], rtol=0.2)
    np.testing.assert_allclose(chain.emissions[:, 0], LOSS[::-1], rtol=0.2)


def test_it_is_a_part_that_saves_and_loads(tmp_path, cli):
    pd.DataFrame({"rssi": -60 - 30 * losses(3000)}).to_csv(trace := tmp_path / "a.csv", index=False)
    saved, words = tmp_path / "chain.wmdp", ["fit", trace, "--column", "rssi", "--hidden", 2]
    printed = json.loads(cli(*words, "--json", "--out", saved, "--plot", tmp_path / "fit.png"))
    chain = wm.load(saved)
    assert printed["emissions"] == chain.emissions.tolist() and "shows -90" in repr(chain)
    m = wm.Model()
    m.add(chain, copies=2)
    m.cost("weak", lambda channel_level_1: channel_level_1 == -90)
    assert m.network.hidden == ("channel_0", "channel_1")
    assert list(origins(m)) == ["channel_level_0", "channel_level_1"]
    weak = wm.evaluate(m, criterion="average").gain
    assert weak == pytest.approx(chain.shares @ chain.emissions[:, 0])


def test_bad_requests_are_refused():
    for hidden in 1, 17, 2.5, True, "2":
        with pytest.raises(wm.ModelError, match="hidden"):
            wm.fit_chain([0, 1, 0, 1], hidden=hidden)
    with pytest.raises(wm.DataError, match="one value only"):
        wm.fit_chain([1, 1, 1], hidden=2)
    assert "Too few steps" in wm.fit_chain([0, 1, 1, 0], hidden=3).notes[-1]
