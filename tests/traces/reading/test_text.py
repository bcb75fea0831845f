"""Files as people save them read like clean ones, or are refused with the cause."""

import gzip

import numpy as np
import pandas as pd
import pytest

from wavemdp.core.support.errors import DataError
from wavemdp.core.support.frames import write_table
from wavemdp.traces.reading.records import open_records

CLEAN = "cqi,snr,mode\n7,1.5,LTE\n8,-2.25,LTE\n,3.5,NR\n12,0.5,NR\n"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def read(source, *names):
    with open_records(source, names) as records:
        return records.read([records.find(name) for name in names])[0]


@pytest.fixture
def save(tmp_path):
    def save(text, name="trace.csv"):
        path = tmp_path / name
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return save


SPELLINGS = {
    "decimal commas": GERMAN,
    "title over decimal commas": "Drive test, day one, Cork, by car\n\n" + GERMAN,
    "tabs": CLEAN.replace(",", "\t"),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "padded title": "Report,,\n,,\n" + CLEAN,
    "comments": "# by: me, 2024\n# v2\n" + CLEAN.replace("\n8", "\n# pause\n8"),
    "commented header": "# " + CLEAN,
    "units": CLEAN.replace("mode\n", "mode\n-,dB,\n"),
    "unnamed columns": "".join(f",{line},\n" for line in CLEAN.splitlines()),
    "spaces and case": CLEAN.replace(",", " , ").replace("cqi", "CQI").replace("5 , NR", "5,nr", 1),
    "dash": CLEAN.replace("\n,", "\n-,"),
    "NA": CLEAN.replace("\n,", "\n NA ,"),
    "placeholder": CLEAN.replace("\n,", "\n2147483647,"),
    "blank lines": CLEAN.replace("\n8", "\n\n  \n8") + "\n\n",
    "totals": CLEAN + "Total,3.25,\n",
    "minus sign": CLEAN.replace("-", "\u2212"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_file_reads_like_the_clean_one(save, spelling):
    cqi, snr, mode = read(save(SPELLINGS[spelling]), "cqi", "snr", "mode")
    np.testing.assert_array_equal(cqi.values, [7, 8, np.nan, 12])
    np.testing.assert_array_equal(snr.values, [1.5, -2.25, 3.5, 0.5])
    assert [mode.labels[int(i)].upper() for i in mode.values] == ["LTE", "LTE", "NR", "NR"]
    assert len(mode.labels) == 2
    assert cqi.placeholders == (spelling == "placeholder")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("snr\n1,5\n\n2,5\n", [1.5, np.nan, 2.5]),
        ("Title\nsnr\n1\n2\n", [1, 2]),
        ("snr;b\n1,5;2,5\n3,5;4,5\n", [1.5, 3.5]),
        ("a snr\n1 2.5\n3 4\n", [2.5, 4]),
        ("snr,b\n1,2\n,\n1,4\n", [1, np.nan, 1]),
        ("seq,snr\n1,5\n2,6\n,\n3,7\n4,8\n", [5, 6, 7, 8]),
        ('snr,note\n1,"two\nlines"\n2,x\n', [1, 2]),
        ("snr\n" + "-\n" * 1200 + "4\n", [np.nan] * 1200 + [4]),
        ("snr\n3\n255\n15\n", [3, np.nan, 15]),
        ("snr\n3\n255\n200\n", [3, 255, 200]),
    ],
    ids=range(10),
)
def test_small_tables(save, text, expected):
    np.testing.assert_array_equal(read(save(text), "snr")[0].values, expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,snr\n1,2\n3\n4,5\n", "ragged rows: line 3 has 1 fields"),
        ("a,snr\n" + "1,2\n" * 5000 + "1,2,3\n", "ragged rows: line 5002 has 3 fields"),
        ('snr,a\n1,x\n2,"open\n3,y\n', "never closed"),
        ("a,snr\n1,2\n2,3\n3,about 4\n", "'about 4' in data row 3"),
        ('a,snr\n1,2\n2,"1,234"\n', "thousands"),
        ("a;snr\n1;2,5\n2;1.234\n", "thousands"),
        ("a,snrr\n1,2\n", "Did you mean 'snrr'"),
        ("snr,snr\n1,2\n", "fits 'snr' .column 1. and"),
        ("a,snr\n", "no rows"),
        ("\n", "empty"),
        ("a,snr\n\xe9,2\n".encode("latin-1"), "UTF-8"),
    ],
    ids=range(11),
)
def test_a_fault_is_named(save, text, message):
    with pytest.raises(DataError, match=message):
        read(save(text), "snr")


def test_a_path_names_one_file(save, tmp_path):
    save("snr\n1\n", "a1.csv")
    assert read(save("snr\n2\n", "a[1].csv"), "snr")[0].values == [2]
    assert read(save(gzip.compress(b"snr\n3\n"), "it's.csv.gz"), "snr")[0].values == [3]
    with pytest.raises(DataError, match="no such file"):
        read(tmp_path / "b*.csv")


@pytest.mark.parametrize(
    "pattern",
    [
        "%Y-%m-%dT%H:%M:%S+01:00",
        "%Y.%m.%d_%H.%M.%S",
        "%d/%m/%Y %H:%M:%S",
        "%m/%d/%Y %I:%M:%S %p",
        "%d.%m.%y %H:%M:%S,%f",
        "%d %b %Y %H:%M:%S",
        "%a %b %d %H:%M:%S %Y",
        "%Y%m%d_%H%M%S",
    ],
)
def test_dates_run_on_over_midnight(pattern):
    times = pd.date_range("2024-02-03 23:59:58", periods=4, freq="s")
    (column,) = read({"when": times.strftime(pattern)}, "when")
    assert column.kind == "time"
    np.testing.assert_allclose(np.diff(column.values), 1)


def test_a_label_first_seen_late_is_kept():
    (column,) = read({"mode": ["64QAM"] * 2000 + ["256QAM", None]}, "mode")
    assert column.labels == ("64QAM", "256QAM")
    np.testing.assert_array_equal(column.values[-3:], [0, 1, np.nan])


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".parquet"])
def test_written_text_is_no_formula_and_comes_back(tmp_path, suffix):
    texts = ["=1+1", "+a", "-b", "@c", "'=d", "'e'", 'f,"g"']
    path = tmp_path / f"table{suffix}"
    write_table(pd.DataFrame({"=name": texts, "x": np.arange(7) / -3}), path)
    name, x = read(path, "=name", "x")
    assert [name.labels[int(i)] for i in name.values] == texts
    assert name.name == "=name"
    np.testing.assert_array_equal(x.values, np.arange(7) / -3)
    if suffix != ".parquet":
        assert not any(line.lstrip('"')[0] in "=+-@" for line in path.read_text().splitlines())


def test_a_table_is_not_written_under_another_suffix(tmp_path):
    with pytest.raises(DataError, match=r"\.csv, \.tsv, \.parquet"):
        write_table(pd.DataFrame({"a": [1]}), tmp_path / "a.xlsx")
    assert not list(tmp_path.iterdir())
