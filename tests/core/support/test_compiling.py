"""Kernels are never stale, and run without the compiler and without the main thread."""

import os
import subprocess
import sys

import numpy as np
import pytest

import wavemdp as wm
from wavemdp.core.support.compiling import spread

FILES = {
    "constants": "SCALE = 2",
    "deep": """
from constants import SCALE
from wavemdp.core.support.dispatch import generic, piece

@piece
def scaled(x):
    return SCALE * x

@generic
def shifted(holder, x): ...
""",
    "middle": """
import deep
from wavemdp.core.support.compiling import inlined

@inlined
def twice(x):
    return deep.scaled(deep.scaled(x))
""",
    "holders": """
from typing import NamedTuple
from deep import shifted
from wavemdp.core.support.dispatch import version

class Holder(NamedTuple):
    by: int

@version(shifted)
def _shifted(holder: Holder, x):
    return x + holder.by
""",
    "kernels": """
from deep import shifted
from middle import twice
from wavemdp.core.support.compiling import kernel

@kernel
def calling(x):
    return twice(x)

@kernel
def dispatching(holder, x):
    return shifted(holder, x)
""",
}


def python(code, folder=None, **environment):
    settings = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"} | environment
    command = [sys.executable, "-W", "error", "-c", code]
    done = subprocess.run(command, cwd=folder, env=settings, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def test_an_edit_renews_just_the_kernels_that_it_reaches(tmp_path):
    def run(**edits):
        for name, text in FILES.items():
            (tmp_path / f"{name}.py").write_text(text.replace(*edits.get(name, ("", ""))))
        code = """
from holders import Holder
from kernels import calling, dispatching
print(calling(1), dispatching(Holder(5), 1))
print(*("cached" if k.stats.cache_hits else "compiled" for k in (calling, dispatching)))
"""
        return " ".join(python(code, tmp_path))

    assert run() == "4 6 compiled compiled"
    assert run(constants=("2", "3")) == "9 6 compiled cached"
    assert run(holders=("x +", "x -")) == "4 -4 cached compiled"
    assert run(deep=("SCALE * x", "SCALE + x")) == "5 6 compiled cached"


def test_results_are_the_same_without_the_compiler():
    code = """
import wavemdp as wm
model = wm.models.multi_access(2, 3, 2, channel_memory=0.5)
result = wm.solve(model)
print(result.start_value, wm.simulate(model, result.policy, steps=200, seed=0).costs.sum())
"""
    model = wm.models.multi_access(2, 3, 2, channel_memory=0.5)
    result = wm.solve(model)
    total = wm.simulate(model, result.policy, steps=200, seed=0).costs.sum()
    found = [float(word) for word in python(code, NUMBA_DISABLE_JIT="1")]
    assert found == pytest.approx([result.start_value, total], abs=1e-5)


@pytest.mark.parametrize("before", ["", "solve()"])
def test_a_thread_solves_after_the_main_one_has_ended(before):
    code = f"""
import threading
def solve():
    import wavemdp as wm
    return wm.solve(wm.models.multi_access(3, 8, 6)).start_value
{before}
threading.Thread(target=lambda: (threading.main_thread().join(), print(solve()))).start()
"""
    (found,) = python(code, NUMBA_NUM_THREADS="2")
    assert float(found) == pytest.approx(wm.solve(wm.models.multi_access(3, 8, 6)).start_value)


@pytest.mark.parametrize(("count", "work"), [(1, 1e9), (3, 1e10), (1000, 5e5), (1000, 1e9)])
def test_spread_covers_each_item_once(count, work):
    def visit(low, high, visits):
        visits[low:high] += 1

    spread(visit, count, work, visits := np.zeros(count))
    assert (visits == 1).all()
