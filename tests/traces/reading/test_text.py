"""Files as people save them read like clean ones, or are refused with the cause."""

import gzip

import numpy as np
import pandas as pd
import pytest

import wavemdp as wm
from wavemdp.core.support.errors import DataError
from wavemdp.traces.reading.records import open_records

CLEAN = "cqi,snr,mode\n7,1.5,LTE\n8,-2.25,LTE\n,3.5,NR\n12,0.5,NR\n"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def read(source, *names, **options):
    with open_records(source, names, options) as records:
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
    "an underlined header": CLEAN.replace("mode\n", "mode\n----,====,---:\n"),
    "spaces above tabs": CLEAN.replace("\n,", "\n-,").replace(",", " ", 2).replace(",", "\t"),
    "doubled returns": CLEAN.replace("\n", "\r\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "a header marked with %": "% " + CLEAN.replace(",", "\t"),
    "aligned": "  cqi   snr mode\n    7   1.5  LTE\n    8 -2.25  LTE \n"
    "    -   3.5   NR\n   12   0.5   NR\n",
    "aligned, with spaces in cells": "at           cqi  snr (dB)  mode\n"
    + "".join(
        f"1 May 10:0{i}  {row}\n"
        for i, row in enumerate(["7  1.5  LTE", "8  -2.25  LTE", "-  3.5  NR", "12  0.5  NR"])
    ),
    "stray tabs": CLEAN.replace("\n,", "\n-,").replace(",", "\t").replace("\tLTE", "\t\tLTE"),
    "joined files": CLEAN.replace("\n,", "\n\ufeffcqi,snr,mode\n,"),
    "a separator after each row": CLEAN.replace("E\n", "E,\n").replace("R\n", "R,\n"),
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


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_the_header_is_found_unaided_and_every_other_line_is_counted(save, spelling):
    text = SPELLINGS[spelling]
    summary = wm.describe_trace(save(text))
    assert [each.name.lower()[:3] for each in summary.columns][-3:] == ["cqi", "snr", "mod"]
    assert summary.rows == 4
    assert summary.skipped == len(text.replace("\r\r", "\r").splitlines()) - 5


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("1,5;2,5\n3,5;4,5\n", [(1.5, 3.5), (2.5, 4.5)]),
        ("# by hand\n1,5\n3,6\n", [(1, 3), (5, 6)]),
        ("My drive\n1,5,7\n3,6,8\n", [(1, 3), (5, 6), (7, 8)]),
        ("  1.0e+00  -9.0e+01\n  2.0e+00  -6.0e+01\n", [(1, 2), (-90, -60)]),
        ("Title\nsnr\n1,5\n2,5\n", [(1.5, 2.5)]),
        ("a,b\n1,2;3;4\n2,5;6;7\n", [(1, 2), (None, None)]),
        ("Phone,Pixel\nRows,2\na,b\n1,5\n3,6\n2,5\n", [(1, 3), (5, 6)]),
    ],
    ids=range(7),
)
def test_ranges_of_files_with_little_to_go_by(save, text, columns):
    assert [(each.low, each.high) for each in wm.describe_trace(save(text)).columns] == columns


@pytest.mark.parametrize(
    "text",
    [
        "near,,\nlink,a,b\nx,1,2\nfar,,\nlink,a,b\nx,3,4\n",
        "near,,\nlink,a,b\n" + "x,1,2\n" * 5 + "far,,\nlink,a,b\n" + "x,3,4\n" * 5,
        "a,b\n" + "x,1,2\n" * 4,
    ],
    ids=["short stacked tables", "long stacked tables", "a short header"],
)
def test_a_doubtful_header_is_refused(save, text):
    with pytest.raises(DataError, match="--read header=LINE"):
        wm.describe_trace(save(text))


def test_options_settle_the_dialect(save):
    path = save("2412:2437\n1:5\n2:6\n")
    assert read(path, "2437", separator=":", header=1)[0].values.tolist() == [5, 6]
    assert read(path, "column1", separator=":", header=False)[0].values.tolist() == [2412, 1, 2]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_an_encoding_is_asked_for_and_then_used(save, encoding):
    path = save(("a\tsnr\n" + "x\t1\n" * 500 + "\xe9\t2\n").encode(encoding))
    with pytest.raises(DataError, match="--encoding"):
        read(path, "a")
    assert read(path, "a", encoding=encoding)[0].labels == ("x", "\xe9")


def test_far_down_a_lone_column_line_ends_may_change_and_the_header_recur(save):
    path = save("snr\n" + "1\n2\n" * 1000 + "snr\r\n" + "1\r\n2\r\n" * 1000)
    chain = wm.fit_chain(path)
    assert (chain.counts.tolist(), chain.skipped) == ([[0, 2000], [1998, 0]], 1)


def test_a_gzip_file_must_match_its_checksum(save):
    packed = bytearray(gzip.compress(b"snr\n" + b"1\n2\n" * 50_000))
    packed[-6] ^= 1
    with pytest.raises(DataError, match="CRC"):
        read(save(bytes(packed), "trace.csv.gz"), "snr")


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
        "%d %b %Y %I:%M:%S %p",
        "%B %d, %Y %H:%M:%S",
        "%y/%m/%d %H:%M:%S",
        "%m-%d %H:%M:%S.%f",
        "%Y-%m-%d %H:%M:%S.%f123 +0100",
        "%d/%b/%Y:%H:%M:%S",
        "%d/%b/%Y:%H:%M:%S.%f-0500",
        "%a, %d %b %Y %H:%M:%S GMT",
    ],
)
def test_dates_run_on_over_midnight(pattern):
    times = pd.date_range("2024-02-03 23:59:58", periods=4, freq="s")
    (column,) = read({"when": times.strftime(pattern)}, "when")
    assert column.kind == "time"
    np.testing.assert_allclose(np.diff(column.values), 1)


@pytest.mark.parametrize("cell", ["1.10.22", "10.0.0.1", "00:11:22:33:44:55", "10:15-11:15"])
def test_versions_and_addresses_are_no_times(cell):
    assert read({"a": [cell]}, "a")[0].kind == "text"


def test_fractions_of_a_second_may_differ_in_length():
    ends = "00.5", "00.75", "01", "01.125000001"
    (column,) = read({"when": [f"13/02/2020 10:00:{end}" for end in ends]}, "when")
    np.testing.assert_allclose(np.diff(column.values), [0.25, 0.25, 0.125])


def test_a_header_may_name_the_last_column_alone(save):
    assert wm.describe_trace(save(",snr\n0,5\n1,6\n")).columns[1].name == "snr"


def test_a_label_first_seen_late_is_kept():
    (column,) = read({"mode": ["64QAM"] * 2000 + ["256QAM", None]}, "mode")
    assert column.labels == ("64QAM", "256QAM")
    np.testing.assert_array_equal(column.values[-3:], [0, 1, np.nan])
