"""Fitting a long trace, against the time that DuckDB takes to load it."""

import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import duckdb
import numpy as np

import wavemdp as wm
from benchmarks.timing import Row, show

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


def seconds(*jobs: Callable[[], object]) -> np.ndarray:
    """The least processor time and wall time of each job, over three rounds."""
    taken = np.empty((3, len(jobs), 2))
    for each in taken:
        for place, job in enumerate(jobs):
            began = np.array([time.process_time(), time.perf_counter()])
            job()
            each[place] = [time.process_time(), time.perf_counter()] - began
    return taken.min(axis=0)


def rows(folder: Path) -> Iterator[Row]:
    for name, (columns, suffix, options) in CASES.items():
        paths = [folder / f"{size}.{suffix}" for size in (1_000_000, 10_000_000)]
        for path in paths:
            duckdb.connect().execute(f"COPY (SELECT {columns} FROM range({path.stem})) TO '{path}'")
        fits = [partial(wm.fit_chain, path, "x", **options) for path in paths]
        short, long, loading = seconds(*fits, partial(load, paths[1]))
        ratio, growth = long / loading, long / short
        measured = (
            f"{long[0]:.1f} s; {ratio[0]:.2f}x loading (wall {ratio[1]:.2f}x); "
            f"{growth[0]:.1f}x 1 million rows (wall {growth[1]:.1f}x)"
        )
        yield Row(name, measured, "2x; 12x", ratio.max() <= 2 and growth.max() <= 12)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        show(rows(Path(scratch)))
