"""What the benchmarks share."""

import gc
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple


class Row(NamedTuple):
    work: str
    measured: str
    target: str
    met: bool


def fastest(job: Callable[[], Any], repeats: int) -> tuple[float, Any]:
    """The least wall time of some runs, and the last result."""
    best = float("inf")
    for _ in range(repeats):
        gc.collect()  # the run before may have left garbage
        began = time.perf_counter()
        result = job()
        best = min(best, time.perf_counter() - began)
    return best, result


def isolated(module: str, *arguments: Any) -> Any:
    """What a benchmark module prints as JSON in a process of its own, whose memory is its own."""
    command = [sys.executable, "-m", module, json.dumps(arguments)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def peak_bytes() -> int:
    """This process's peak memory, on Linux. The figure of getrusage would include its parent's."""
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def command_seconds(words: Sequence[Any], repeats: int, **environment: str) -> float:
    """The least wall time of a program, with Python's bytecode cached as after an install."""
    settings = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | environment
    return fastest(
        lambda: subprocess.run(words, check=True, capture_output=True, env=settings), repeats
    )[0]


def show(rows: Iterable[Row]) -> None:
    """Print a Markdown table, a row as soon as it is measured."""
    print("| Work | Measured | Target | Met |\n|---|---|---|---|")
    for row in rows:
        print(
            f"| {row.work} | {row.measured} | {row.target} | {'yes' if row.met else 'NO'} |",
            flush=True,
        )
