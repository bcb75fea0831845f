"""Time every public call and command, on a small input and on one ten times larger.

    python -m benchmarks.calls               # all of them
    python -m benchmarks.calls plan whittle  # those whose names hold one of these words

`jobs.py` lists the calls, and `inputs.py` says what grows.
"""

import argparse
import gc
import os
import resource
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.calls.inputs import Inputs
from benchmarks.calls.jobs import JOBS, Job, run_command
from benchmarks.timing import fastest

LONG = 2  # seconds; a longer call on the large input is timed only once


def processor_time() -> float:
    """That of this process, and of the commands that it has run."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def seconds(job: Job, inputs: Inputs, clock: Callable[[], float]) -> float:
    """The time of one call. Its arguments are made first, and are not timed."""
    os.chdir(inputs.folder)
    call = job(inputs)
    gc.collect()
    began = clock()
    call()
    return clock() - began


def show_growth(names: list[str], folder: Path, clock: Callable[[], float]) -> None:
    """Print the lesser of two times on each input. The very first run may also compile."""
    small, large = Inputs(1, folder / "small"), Inputs(10, folder / "large")
    print("| Call | Small | Ten times larger | Growth |\n|---|---|---|---|")
    for name in names:
        short = min(seconds(JOBS[name], small, clock) for _ in range(2))
        long = seconds(JOBS[name], large, clock)
        if long < LONG or long > 20 * short:  # a larger input may compile other kernels
            long = min(long, seconds(JOBS[name], large, clock))
        times = " | ".join(f"{float(f'{each:.2g}'):g} s" for each in (short, long))
        print(f"| {name} | {times} | {long / short:.1f}x |", flush=True)


def show_first_runs(folder: Path) -> None:
    """Print the wall time of some commands with no compiled kernels, and then with them."""
    for name in "solve", "learn":

        def run(name: str = name) -> None:
            run_command(f"{name} multi-access", NUMBA_CACHE_DIR=str(folder / name))

        first, later = fastest(run, 1)[0], fastest(run, 2)[0]
        print(f"`wavemdp {name}`: first run {first:.1f} s, then {later:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.calls")
    parser.add_argument("words", nargs="*", help="time only the calls with one in their name")
    parser.add_argument("--processor", action="store_true", help="processor time, not wall time")
    given = parser.parse_args()
    names = [name for name in JOBS if any(word in name for word in given.words or [""])]
    if not names:
        parser.error("no call has such a name. They are:\n" + "\n".join(JOBS))
    with tempfile.TemporaryDirectory() as folder:
        show_growth(names, Path(folder), processor_time if given.processor else time.perf_counter)
        if not given.words:
            show_first_runs(Path(folder))


if __name__ == "__main__":
    main()
