"""Written tables keep their names, numbers and text, and DuckDB lets Ctrl-C through."""

import signal
import threading

import numpy as np
import pandas as pd
import pytest

from wavemdp.core.support.errors import DataError
from wavemdp.core.support.frames import database, write_table
from wavemdp.traces.reading.records import open_records
from wavemdp.traces.reading.relation import explained


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".parquet"])
def test_written_text_is_no_formula_and_comes_back(tmp_path, suffix):
    texts = ["=1+1", "+a", "-b", "@c", "'=d", "'e'", 'f,"g"']
    path = tmp_path / f"table{suffix}"
    write_table(pd.DataFrame({"=name": texts, "x": np.arange(7) / -3}), path)
    with open_records(path) as records:
        (name, x), _ = records.read([0, 1])
    assert [name.labels[int(i)] for i in name.values] == texts
    assert name.name == "=name"
    np.testing.assert_array_equal(x.values, np.arange(7) / -3)
    if suffix != ".parquet":
        assert not any(line.lstrip('"')[0] in "=+-@" for line in path.read_text().splitlines())


def test_a_table_is_not_written_under_another_suffix(tmp_path):
    with pytest.raises(DataError, match=r"\.csv, \.tsv, \.parquet"):
        write_table(pd.DataFrame({"a": [1]}), tmp_path / "a.xlsx")
    assert not list(tmp_path.iterdir())


def test_names_may_differ_in_case_alone(tmp_path):
    frame = pd.DataFrame({"P": [1], "p": [2]})
    write_table(frame, tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text() == "P,p\n1,2\n"
    write_table(frame[:0], tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text() == "P,p\n"
    with pytest.raises(DataError, match="letter case"):
        write_table(frame, tmp_path / "a.parquet")


def test_a_rare_fraction_is_not_rounded(tmp_path):
    write_table(pd.DataFrame({"a": [(2, 1), (2, 0.6)] + [(2, 1)] * 5000}), tmp_path / "a.csv")
    assert "0.6" in (tmp_path / "a.csv").read_text().splitlines()[2]


def test_ctrl_c_in_a_query_is_a_keyboard_interrupt():
    timer = threading.Timer(0.2, signal.raise_signal, [signal.SIGINT])
    with pytest.raises(KeyboardInterrupt), database() as connection, explained("a file"):
        timer.start()
        connection.execute("SELECT sum(hash(range)) FROM range(10000000000)").fetchall()
