"""`make bench`: every speed target, as a ratio measured in this run."""

import os
import platform
from importlib.metadata import version
from itertools import chain

from benchmarks import learners, long_run, solvers
from benchmarks.timing import show

if __name__ == "__main__":
    packages = [
        f"{name} {version(name)}" for name in ("numpy", "scipy", "numba", "quantecon", "mdpsolver")
    ]
    print(f"Python {platform.python_version()}, {', '.join(packages)}; {os.cpu_count()} cores\n")
    show(chain(solvers.rows(), map(long_run.versus, long_run.CASES), learners.rows()))
