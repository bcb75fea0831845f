"""Every format, and every way to name several files, gives the rows that were written."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

import wavemdp as wm

TIMES = pd.Timestamp("2024-03-15") + pd.to_timedelta([0, 1, 2, 3, 50, 51, 52, 53], "s")
LEVELS = [0, 0, 1, 1, 0, 1, 1, 0]
FRAME = pd.DataFrame({"time": TIMES, "x": LEVELS})
SPLIT = [[1, 2], [1, 2]]


def counts(source, column="x", **options):
    return wm.fit_chain(source, column, **options).counts.tolist()


def test_json_lines_with_nested_fields(tmp_path):
    rows = [
        {"at": f"{time:%Y-%m-%dT%H:%M:%S}.5+01:00", "up": {"rx": [{"x": x}], "y": [x, 1 - x]}}
        for time, x in zip(TIMES, LEVELS, strict=True)
    ]
    rows[2]["up"]["rx"][0]["x"] = "1"
    path = tmp_path / "up.jsonl.gz"
    path.write_bytes(gzip.compress("\n\n".join(map(json.dumps, rows)).encode()))
    assert counts(path) == counts(path, "up.y.1") == SPLIT
    assert wm.describe_trace(path).skipped == 7
    with pytest.raises(wm.DataError, match=r"fits 'up\.y\.1' .* and 'up\.y\.2'"):
        counts(path, "y")


@pytest.mark.filterwarnings("error::DeprecationWarning")
def test_a_workbook_with_a_title_and_a_choice_of_sheets(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "drive.xlsx") as book:
        FRAME.to_excel(book, sheet_name="Day 1", index=False, startrow=2)
        book.sheets["Day 1"]["A1"] = "Drive test"
        pd.DataFrame({"Notes": ["By car"]}).to_excel(book, sheet_name="Notes", index=False)
        FRAME.assign(x=1).to_excel(book, sheet_name="Day 2", index=False)
    with pytest.raises(wm.DataError, match=r"Day 1, Day 2\. .*sheet=NAME"):
        counts(path)
    assert counts(path, sheet="day 1") == SPLIT


def test_matlab_vectors_matrices_and_structs(tmp_path):
    seconds, path = (TIMES - TIMES[0]).total_seconds().to_numpy(), tmp_path / "a.mat"
    savemat(path, {"time": seconds, "log": {"x": LEVELS}, "fs": 1.0, "taps": [1, 2, 3]})
    assert counts(path) == SPLIT
    with pytest.raises(wm.DataError, match="differ in length"):
        wm.describe_trace(path)
    savemat(path, {"m": np.array([seconds, LEVELS])})
    assert counts(path, "m.2", time="m.1") == SPLIT


@pytest.mark.parametrize("suffix", [".xlsx", ".mat", ".jsonl", ".parquet"])
def test_a_damaged_file_is_named(tmp_path, suffix):
    (path := tmp_path / f"bad{suffix}").write_text("x\n1\n" * 99)
    with pytest.raises(wm.DataError, match=f"Cannot read .*bad{suffix}"):
        counts(path)


def test_mixed_objects_keep_their_values():
    costs = pd.Series([1, 2.5, None] + [1] * 3000, dtype=object)
    summary = wm.describe_trace({"x": costs}).columns[0]
    assert (summary.high, summary.missing) == (2.5, 1)


def test_a_folder_a_glob_and_a_list_are_runs_of_their_own(tmp_path, cli):
    FRAME[:4].to_csv(tmp_path / "d1.csv", index=False)
    second = FRAME[4:].assign(time=TIMES[:4] + pd.Timedelta("4s"), speed=0.5)
    second[["x", "speed", "time"]].rename(columns=str.upper).to_csv(
        tmp_path / "d2.csv", sep=";", index=False
    )
    (tmp_path / "map.png").touch()
    paths = sorted(map(str, tmp_path.glob("*.csv")))
    for source in tmp_path, tmp_path / "d?.csv", paths, [FRAME[:4], second]:
        assert counts(source) == SPLIT
    assert cli.json("fit", *paths, "--column", "x")["counts"] == SPLIT
    summary = wm.describe_trace(tmp_path)
    assert (summary.files, summary.columns[-1].missing) == (2, 4)
    assert "map.png" in summary.notes[0]
    with pytest.raises(wm.DataError, match=r"d1\.csv: Unknown column"):
        counts(tmp_path, "speed")
    with pytest.raises(wm.DataError, match="named twice"):
        counts([tmp_path, paths[0]])


def test_a_list_of_words_is_a_column():
    assert counts(["n/r", "lte", "lte", "n/r"], None) == [[1, 1], [1, 0]]
