"""Links that differ, and files that are held out whole."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2_contingency

import wavemdp as wm
from wavemdp.traces.chains.evidence import UNLIKE, users_differ
from wavemdp.traces.chains.fitted import origins
from wavemdp.traces.chains.held_out import replayed_levels


def links(rates, repeat=1, steps=600):
    draws = np.random.default_rng(0).random((steps, len(rates))) < rates
    ok = draws.repeat(repeat, axis=0).astype(int)
    return pd.DataFrame({"link": list(range(len(rates))) * len(ok), "ok": ok.ravel()})


def replayed(model, trace, **reading):
    return replayed_levels(trace, origins(model), None, reading, False)[0]


@pytest.mark.parametrize(
    ("rates", "repeat", "differ", "memory"),
    [([0.1, 0.9, 0.5], 1, True, False), ([0.1, 0.9], 4, True, True), ([0.5] * 3, 1, False, False)],
)
def test_differences_between_links_are_not_memory(rates, repeat, differ, memory):
    check = wm.fit_chain(links(rates, repeat), "ok", by="link").held_out
    assert (check.per_user, check.better == "markov") == (differ, memory)


def test_the_test_of_likeness_is_pearsons():
    for shift in range(0, 40, 2):
        rows = np.array([[50, 50], [50 + shift, 50 - shift], [30, 30]])
        counts = np.stack([rows, np.zeros_like(rows)], axis=1)
        assert users_differ(counts) == (chi2_contingency(rows).pvalue < UNLIKE)


def test_unlike_parts_have_their_own_chains_and_rows(tmp_path):
    frame = links([0.2, 0.9])
    wm.fit_chain(frame, "ok", by="link", holdout=0.25).save(tmp_path / "links.wmdp")
    chain = wm.load(tmp_path / "links.wmdp")
    m = wm.Model(discount=0.5)
    m.add(chain.unlike_parts())
    m.metric("first", lambda channel_0: channel_0)
    m.cost("second", lambda channel_1: channel_1)
    metrics = wm.solve(m, criterion="average").metrics
    assert (metrics["first"], metrics["second"]) == pytest.approx((0.2, 0.9), abs=0.04)
    np.testing.assert_array_equal(
        replayed(m, frame)[:, :, 0], frame.ok.to_numpy().reshape(-1, 2)[450:-1]
    )


def test_whole_files_are_held_out_and_known_again(tmp_path):
    drives = np.random.default_rng(0).integers(2, size=(4, 200))
    for n, drive in zip([1, 2, 9, 10], drives, strict=True):
        pd.DataFrame({"x": drive, "v": range(200)}).to_csv(tmp_path / f"d{n}.csv", index=False)
    chain = wm.fit_chain(tmp_path, "x", holdout=0.3)
    assert chain.counts.sum() == 3 * 199
    for trace in tmp_path, tmp_path / "d10.csv", [tmp_path / "d10.csv", tmp_path / "d2.csv"]:
        np.testing.assert_array_equal(replayed(chain, trace)[:, 0, 0], drives[3, :-1])
    np.testing.assert_array_equal(replayed(chain, tmp_path, where="v<50")[:, 0, 0], drives[3, :49])
    with pytest.raises(wm.DataError, match="none is held out"):
        replayed(chain, tmp_path / "d9.csv")


def test_replay_selects_rows_as_the_fit_did():
    frame = links([0.3, 0.6])
    chain = wm.fit_chain(frame, "ok", where={"link": 1}, holdout=0.5)
    np.testing.assert_array_equal(replayed(chain, frame)[:, 0, 0], frame.ok[1::2][300:-1])
    assert len(replayed(chain, frame, where="link=0")) == 599


@pytest.mark.parametrize(("repeat", "memory"), [(1, False), (4, True)])
def test_links_in_blocks_are_told_apart_without_by(repeat, memory):
    frame = links([0.1, 0.9, 0.1, 0.9], repeat, steps=2000).sort_values("link", kind="stable")
    chain = wm.fit_chain(frame, "ok")
    assert (chain.held_out.per_user, chain.held_out.better == "markov") == (True, memory)
    assert any("--by" in note for note in chain.notes)
    assert not wm.fit_chain(frame, "ok", by=False).held_out.per_user
    assert not wm.fit_chain(frame, "ok", where={"link": 1}).held_out.per_user
