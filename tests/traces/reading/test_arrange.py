"""Selecting rows, gathering them into slots, and keeping users apart."""

import numpy as np
import pandas as pd
import pytest

import wavemdp as wm


def sticky(steps, seed):
    return np.cumsum(np.random.default_rng(seed).random(steps) < 0.05) % 2


def pairs(*runs):
    counts = np.zeros((2, 2), int)
    for run in runs:
        np.add.at(counts, (run[:-1], run[1:]), 1)
    return counts.tolist()


USERS = np.array([sticky(300, seed) for seed in range(3)])


def interleaved(name):
    return pd.DataFrame({"time": range(900), name: list("abc") * 300, "x": USERS.T.ravel()})


@pytest.mark.parametrize("name", ["IMSI", "node_id", "who"])
def test_users_who_take_turns_are_refused_until_named_or_waived(name):
    frame = interleaved(name)
    with pytest.raises(wm.DataError, match=f"--by {name}.*--by none"):
        wm.fit_chain(frame, "x")
    with pytest.raises(wm.DataError, match=f"--by {name}"):
        wm.read_log(frame.assign(cost=1), state="x")
    assert wm.fit_chain(frame, "x", by=name).counts.tolist() == pairs(*USERS)
    assert wm.fit_chain(frame, "x", by="none").counts.tolist() == pairs(frame.x.to_numpy())
    assert wm.fit_chain(frame, "x", where={name: "b"}).counts.tolist() == pairs(USERS[1])


def test_users_in_sequence_get_a_note():
    chain = wm.fit_chain({"link": np.repeat([1, 2, 3], 300), "x": USERS.ravel()}, "x")
    assert "'link' names several users" in chain.notes[0]


def test_counters_handovers_and_related_measurements_are_no_users():
    x, rng = sticky(900, 0), np.random.default_rng(0)
    frame = pd.DataFrame({"x": x, "subframe": np.arange(900) % 10, "rnti": np.arange(900) // 200})
    frame = frame.assign(cell_id=rng.integers(2, size=900), mcs=5 * x + rng.integers(3, size=900))
    assert wm.fit_chain(frame, "x").counts.tolist() == pairs(x)


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("where", [{"mode": "lte"}, "mode!=NR", ["speed<=30", "speed>0"]])
def test_no_step_spans_the_rows_that_are_left_out(where, timed):
    x, out = sticky(100, 3), np.isin(np.arange(100), [40, 41, 70])
    table = {"x": x, "mode": np.where(out, "NR", "LTE"), "speed": np.where(out, 50, 30)}
    chain = wm.fit_chain(table | ({"time": range(100)} if timed else {}), "x", where=where)
    assert chain.counts.tolist() == pairs(x[:40], x[42:70], x[71:])
    assert "3 of 100" in chain.notes[0]


def test_where_cuts_each_users_own_run():
    frame = interleaved("ue").assign(ok=np.arange(900) != 301)
    chain = wm.fit_chain(frame, "x", by="ue", where={"ok": True})
    assert chain.counts.tolist() == pairs(USERS[0], USERS[1, :100], USERS[1, 101:], USERS[2])


def test_slots_count_packets_as_a_histogram_does(tmp_path, cli):
    millis = np.sort(np.random.default_rng(0).integers(0, 60_000, 900))
    expected = np.bincount(millis // 100)[millis[0] // 100 :]
    millis[[50, 53]] = millis[[53, 50]]  # logged late
    np.savetxt(path := tmp_path / "packets.txt", millis / 1000, "%.3f")
    assert "--slot" in cli.error("fit", path, "--column", "column1", "--bins", "2")
    fit = cli.json("fit", path, "--slot", "0.1", "--bins", "2.0")
    assert fit["counts"] == pairs((expected >= 2).astype(int))


@pytest.mark.parametrize("way", ["mean", "sum", "min", "max", "first", "last"])
def test_a_column_in_slots_matches_pandas(way):
    rng = np.random.default_rng(1)
    times = pd.Timestamp("2024-03-15") + pd.to_timedelta(np.sort(rng.integers(0, 9000, 200)), "ms")
    frame = pd.DataFrame({"time": times, "x": rng.normal(size=200)})
    chain = wm.fit_chain(frame, "x", [0.0], slot="100ms", per_slot=way)
    expected = frame.resample("100ms", on="time").x.agg(way)
    np.testing.assert_allclose(chain.preview[1], expected, atol=1e-12)


def test_a_log_in_slots_takes_first_states_and_adds_costs():
    table = {"time": [0, 0.5, 1, 1.2, 1.7, 2], "state": [0, 1, 1, 0, 0, 0], "cost": range(6)}
    with pytest.warns(UserWarning, match="6 rows were gathered into 3 slots"):
        log = wm.read_log(table, slot=1)
    assert (log.states[:, 0].tolist(), log.costs.tolist()) == ([0, 1], [1, 9])


@pytest.mark.parametrize("start", [40, 1.7e9])
def test_rounding_makes_no_gap(start):
    times = (start + np.cumsum([0.004, 0.004, 0.02] * 100)).round(3)
    assert wm.fit_chain({"time": times, "x": sticky(300, 0)}, "x").gaps == 0


def test_an_unnamed_clock_with_a_gap(tmp_path):
    x, times, path = sticky(100, 3), np.r_[0:50, 900:950], tmp_path / "a.csv"
    np.savetxt(path, np.c_[times + 1.7e9, x], "%d", ",")
    assert wm.fit_chain(path).counts.tolist() == pairs(x[:50], x[50:])
    np.savetxt(path, np.c_[times, x], "%d", ",")
    with pytest.raises(wm.DataError, match="--time column1"):
        wm.fit_chain(path, "column2")
    assert wm.fit_chain(path, "column2", time="column1").runs == 2


def test_a_time_format_reads_any_spelling():
    table = {"time": [f"10h00m{s:02}s" for s in (0, 1, 2, 50, 51)], "x": [0, 1, 0, 1, 0]}
    with pytest.raises(wm.DataError, match="time_format"):
        wm.fit_chain(table, "x")
    assert wm.fit_chain(table, "x", time_format="%Hh%Mm%Ss").gaps == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": "ue"}, "written like"),
        ({"where": "ue=z"}, "No row is left.*a, b, c"),
        ({"where": "ue>a"}, "must compare numbers"),
        ({"where": "x=high"}, "compared with numbers"),
        ({"slot": "1s"}, "unit of 'time' is unknown"),
        ({"slot": 1e-6}, "the limit is"),
        ({"slot": 1, "step": 1}, "not both"),
        ({"slot": 1, "per_slot": "avg"}, "Unknown per_slot"),
        ({"wher": "ue=a"}, "Did you mean 'where'"),
    ],
    ids=range(9),
)
def test_a_fault_is_named(options, message):
    with pytest.raises(wm.DataError, match=message):
        wm.fit_chain(interleaved("ue"), "x", by="ue", **options)
