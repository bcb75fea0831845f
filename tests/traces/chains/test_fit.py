"""Counts, runs, bins and evidence of fitted chains."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import wavemdp as wm

ROW = st.tuples(
    st.sampled_from("ab"), st.sampled_from([1, 1, 1, 2, 60]), st.sampled_from([3, 7, 9, None])
)


def path(matrix, steps, seed):
    m = wm.Model()
    m.chain("x", matrix)
    return wm.simulate(m, steps=steps, seed=seed).states[:, 0]


@settings(max_examples=15)
@given(st.lists(ROW, max_size=30))
def test_counts_match_a_plain_loop(tail):
    rows = [(user, 1, cqi) for cqi in [3, 3, 9, 9] * 10 for user in "ab"] + tail
    clock, last, table, expected = {"a": 0, "b": 0}, {}, [], np.zeros((2, 2), int)
    for user, step, cqi in rows:
        clock[user] += step
        table.append((clock[user], user, cqi))
        if cqi and last.get(user) and step <= 5:
            expected[int(last[user] >= 7), int(cqi >= 7)] += 1
        last[user] = cqi
    frame = pd.DataFrame(table, columns=["time", "ue", "cqi"])
    np.testing.assert_array_equal(wm.fit_chain(frame, "cqi", [7], by="ue").counts, expected)


def test_the_real_traces(shared, cli):
    ucc, colosseum, gophers = (
        next((shared / "traces").glob(f"{name}*.csv"))
        for name in ("ucc5g", "colosseum", "5gophers")
    )
    fit = cli.json("fit", ucc, "--column", "CQI", "--bins", "7,11")
    assert fit["counts"] == [[386, 109, 38], [105, 828, 138], [42, 134, 1190]]
    assert fit["missing"] == 602
    exact = wm.fit_chain(ucc, "cqi", [7, 11], step=1)
    assert exact.counts.tolist() == [[284, 74, 32], [78, 600, 90], [26, 93, 867]]
    assert cli.json("fit", ucc)["columns"][-1]["placeholders"] == 312
    assert wm.describe_trace(colosseum).runs == 10
    assert "collapse: 54%" in cli.error("fit", colosseum, "--column", "dl_buffer", "--bins", "4")
    radio = wm.fit_chain(gophers, "radio_type")
    assert radio.counts.tolist() == [[303, 11], [11, 277]]
    assert radio.intervals[0, 1, 1] > 3 * radio.intervals[0, 1, 0]
    assert "Too little evidence" in str(radio)


LEVELS = [0, 0, 1, 1, 0, 1, 1, 0]
TIMES = np.array([0, 1, 2, 3, 50, 51, 52, 53])
SPLIT, WHOLE = [[1, 2], [1, 2]], [[1, 2], [2, 2]]


@pytest.mark.parametrize(
    ("columns", "options", "expected"),
    [
        ({"Time (s)": TIMES}, {}, SPLIT),
        ({"rx_time": TIMES}, {}, SPLIT),
        ({"time": TIMES}, {"time": False}, WHOLE),
        ({"slot": TIMES}, {}, WHOLE),
        ({"slot": TIMES}, {"time": "slot"}, SPLIT),
        ({"wait_time": [1, 90, 2, 1, 80, 3, 1, 2]}, {}, WHOLE),
        ({"time": [0, 1, 2, 3, 0, 1, 2, 3]}, {}, SPLIT),
        ({"time": [0, 0, 0, 1, 1, 1, 2, 2]}, {}, WHOLE),
        ({"time": [0, 1, 2, 3, 5, 6, 7, 8]}, {"step": 1}, SPLIT),
        ({"ts": 1.7e12 + 250 * TIMES + [0, 9, 0, 9] * 2}, {"step": "250ms"}, SPLIT),
        ({"ts": 1.7e12 + 250 * TIMES}, {"step": 0.25}, SPLIT),
        ({"ts": 1.7e12 + 250 * TIMES}, {"step": 250}, SPLIT),
        ({"at": pd.to_datetime(TIMES, unit="s")}, {"step": 1}, SPLIT),
        (
            {
                "day": ["2024-03-15"] * 4 + ["2024-03-16"] * 4,
                "clock": [f"10:00:0{i}" for i in range(8)],
            },
            {},
            SPLIT,
        ),
    ],
    ids=range(14),
)
def test_time_columns(columns, options, expected):
    assert wm.fit_chain(columns | {"x": LEVELS}, "x", **options).counts.tolist() == expected


@pytest.mark.parametrize("order", [range(7, -1, -1), [5, 0, 7, 2, 1, 6, 4, 3]])
def test_rows_out_of_order_are_sorted(order):
    frame = pd.DataFrame({"time": TIMES, "x": LEVELS}).iloc[list(order)]
    assert wm.fit_chain(frame, "x").counts.tolist() == SPLIT


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ({}, {"bins": [0.5, 3]}, r"Level 2 of 'x' \(>= 3\) is never seen"),
        ({}, {"bins": [1, 1]}, "must rise"),
        ({}, {"bins": "a,b"}, "cut points"),
        ({}, {"bins": [np.nan]}, "finite"),
        ({}, {"bins": 1}, "from 2 to"),
        ({"x": [0] * 6 + [1, 2, 3]}, {"bins": 3}, "collapse: 67%"),
        ({"x": [0, 0, 0, 1]}, {}, "end of a run"),
        ({"x": np.sin(np.arange(99))}, {}, "Give it bins"),
        ({"x": ["a", "b", "a"]}, {"bins": 2}, "holds text"),
        ({"x": ["-", "NA"]}, {"bins": 2}, "no values"),
        ({"x": [1, None, 1]}, {}, "no two consecutive"),
        ({"time": TIMES, "gps_time": TIMES}, {}, "several time columns"),
        ({"time": TIMES}, {"step": 9}, "median step is 1"),
        ({"time": TIMES}, {"step": -1}, "positive"),
        ({"time": [f"day {i}" for i in TIMES]}, {}, "known spelling"),
        ({}, {"step": 1}, "needs a time column"),
    ],
    ids=range(16),
)
def test_a_fault_is_named(table, options, message):
    with pytest.raises(wm.DataError, match=message):
        wm.fit_chain({"x": LEVELS} | table, "x", **options)


def test_a_number_of_levels_fills_them_equally_from_the_fitted_rows():
    values = np.random.default_rng(0).normal(size=4000)
    values[2000:] += 50
    chain = wm.fit_chain(values, bins=4, holdout=0.5)
    np.testing.assert_allclose(chain.shares, 0.25, atol=0.002)
    assert chain.counts.sum() == 1999


def test_intervals_are_wilsons():
    chain = wm.fit_chain(path([[0.9, 0.1], [0.3, 0.7]], 500, 0))
    for (i, j), count in np.ndenumerate(chain.counts):
        oracle = stats.binomtest(count, chain.counts[i].sum()).proportion_ci(method="wilson")
        np.testing.assert_allclose(chain.intervals[i, j], oracle)


def test_the_held_out_check_finds_memory_only_where_there_is_some():
    sticky = wm.fit_chain(path([[0.9, 0.1], [0.1, 0.9]], 50_000, 1)).held_out
    assert sticky.better == "markov"
    assert sticky.markov_loss == pytest.approx(stats.entropy([0.9, 0.1], base=2), abs=0.02)
    assert sticky.iid_loss == pytest.approx(1, abs=0.01)
    assert wm.fit_chain(path([[0.4, 0.6]] * 2, 50_000, 1)).held_out.better != "markov"


def test_a_chain_is_a_part_and_survives_saving(tmp_path):
    chain = wm.fit_chain({"radio": ["4G", "4g", "5G", "5G", "5G", "4G"]}, name="radio")
    chain.save(tmp_path / "radio.wmdp")
    loaded = wm.load(tmp_path / "radio.wmdp")
    assert loaded.summary() == chain.summary()
    m = wm.Model(discount=0.5)
    m.add(loaded)
    m.cost("slow", lambda radio: radio == "4G")
    expected = np.linalg.solve(np.eye(2) - 0.5 * np.array([[1 / 2, 1 / 2], [1 / 3, 2 / 3]]), [1, 0])
    np.testing.assert_allclose(wm.solve(m).values, expected, atol=1e-6)


def test_a_description_counts_what_a_fit_would_refuse():
    table = {"time": TIMES, "cqi": ["1", "2", "-", "oops", "2147483647", "3", "4", "5"]}
    summary = wm.describe_trace(table)
    cqi = summary.columns[1]
    assert (summary.runs, summary.longest_gap) == (2, 47)
    assert (cqi.missing, cqi.placeholders, cqi.unreadable, cqi.high) == (3, 1, 1, 5)
