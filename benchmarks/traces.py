"""Fitting a long trace, against the time that DuckDB takes to load it."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import duckdb

import wavemdp as wm
from benchmarks.timing import Row, fastest, show

STAMP = "timestamp '2024-03-15' + to_milliseconds(range * 250)"
CQI = "(hash(range // 7) % 16)::INT"
CASES = {
    "CQI alone": (f"{CQI} AS x", "csv", {"bins": [7, 11]}),
    "seconds, CQI": (f"range AS time, {CQI} AS x", "csv", {"bins": [7, 11]}),
    "dates, CQI": (f"{STAMP} AS time, {CQI} AS x", "csv", {"bins": [7, 11]}),
    "Unix times, 8 more columns, `-` for missing": (
        f"1700000000000 + range * 250 AS time, if(range % 50 = 0, '-', {CQI}::TEXT) AS x, "
        + ", ".join(f"hash(range + {i}) % 999 / 10 AS c{i}" for i in range(8)),
        "csv",
        {"bins": [7, 11]},
    ),
    "a text column": (f"{STAMP} AS time, ['4G', '5G'][{CQI} % 2 + 1] AS x", "csv", {}),
    "50 interleaved users, 8 equal bins": (
        f"{STAMP} AS time, 'ue' || range % 50 AS ue, hash(range) % 9999 / 100 AS x",
        "csv",
        {"bins": 8, "by": "ue"},
    ),
    "Parquet: dates, CQI": (f"{STAMP} AS time, {CQI} AS x", "parquet", {"bins": [7, 11]}),
}


def load(path: Path) -> None:
    duckdb.connect().execute(f"FROM '{path}'").fetchnumpy()


def rows(folder: Path) -> Iterator[Row]:
    for name, (columns, suffix, options) in CASES.items():
        path, seconds = folder / f"trace.{suffix}", []
        for size in 1_000_000, 10_000_000:
            duckdb.connect().execute(f"COPY (SELECT {columns} FROM range({size})) TO '{path}'")
            seconds.append(fastest(partial(wm.fit_chain, path, "x", **options), 3)[0])
        (short, long), loading = seconds, fastest(partial(load, path), 3)[0]
        measured = (
            f"{long:.2f} s: {long / loading:.2f}x loading, {long / short:.1f}x 1 million rows"
        )
        yield Row(name, measured, "2x, 12x", long <= min(2 * loading, 12 * short))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        show(rows(Path(scratch)))
