"""A saved run is used again exactly when it would come out the same."""

import os
import subprocess
import sys

import pytest
from hidden_models import tiger

import wavemdp as wm
from wavemdp.experiments import sweeps
from wavemdp.experiments.fingerprints import fingerprint
from wavemdp.named import open_function

SMALL = {"transmitters": 1, "buffer_levels": 4, "channel_levels": 3, "arrival": [0.2, 0.8]}

# Each reads LEVEL, which is 0 or 1 in the file itself and in its neighbour.
READERS = {
    "nested": "def level():\n    return (lambda: [LEVEL for _ in 'x'])()[0]",
    "list": "LEVELS = [{'a': [LEVEL]}]\ndef level():\n    return LEVELS[0]['a'][0]",
    "module": "import knobs\ndef level():\n    return knobs.LEVEL",
    "function": "from knobs import level",
    "late import": "def level():\n    from knobs import level\n    return level()",
    "class": "class A:\n    x = LEVEL\n    @classmethod\n    def f(c): return c.x\nlevel = A().f",
    "property": "class A:\n    x = property(lambda _: LEVEL)\na = A()\nlevel = lambda: a.x",
    "partial": "from functools import partial\nlevel = partial(abs, LEVEL)",
    "cached": "from functools import cache\nlevel = cache(lambda: LEVEL)",
    "array": "import numpy\nA = numpy.full(3, LEVEL)\nlevel = lambda: int(A[1])",
    "attribute": "def level():\n    return level.x\nlevel.x = LEVEL",
    "deep": "L = LEVEL\nfor _ in range(5000): L = [L]\n"
    "def level(x=L):\n    while isinstance(x, list): x = x[0]\n    return x",
    "dict": "class D(dict): __getattr__ = dict.__getitem__\nd = D(x=LEVEL)\nlevel = lambda: d.x",
    "default": "def level(x=LEVEL):\n    return x",
}
USERS = """
def policy(buffer_0):
    return int(buffer_0 > level())

def learner(env, samples, seed):
    return [level()] * 12
"""


def run(methods, out, **given):
    return wm.sweep("multi-access", SMALL, methods, samples=10, seeds=1, jobs=1, out=out, **given)


@pytest.mark.parametrize("kind", ["policy", "learner"])
@pytest.mark.parametrize("reader", READERS)
def test_a_changed_constant_is_seen_and_a_new_comment_is_not(reader, kind, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def opened(level, comment=""):
        sys.modules.pop("knobs", None)
        (tmp_path / "knobs.py").write_text(f"LEVEL = {level}\ndef level():\n    return LEVEL\n")
        (tmp_path / "mine.py").write_text(f"{comment}LEVEL = {level}\n{READERS[reader]}{USERS}")
        return open_function(tmp_path / "mine.py", kind)

    assert run(opened(0), tmp_path / "out").error.isna().all()
    assert run(opened(0, "# a note\n"), tmp_path / "out").attrs["skipped"] == 2
    with pytest.raises(wm.DataError, match="of your own has changed"):
        run(opened(1), tmp_path / "out")


def test_the_order_of_a_set_changes_no_fingerprint():
    code = """
import wavemdp as wm
from wavemdp.experiments.fingerprints import fingerprint
import numba
from random import choice
from numpy.random import rand
compiled = numba.njit(lambda: 1)
NAMES = {"red", "green", "blue", "grey"}
m = wm.Model(0.5)
m.state("x", sorted(NAMES))
m.next("x", lambda: {name: 0.25 for name in NAMES})
for name in NAMES:
    m.cost(name, lambda x: x in {"red", "blue", "pink"})
def learner(env, samples, seed):
    choice([rand(), compiled()])
    return [name in {"red", "blue", "pink"} for name in NAMES]
print(fingerprint(m), fingerprint(learner), *NAMES)
"""
    first, second = (
        subprocess.check_output([sys.executable, "-c", code], env=os.environ | seed).split()
        for seed in ({"PYTHONHASHSEED": "1"}, {"PYTHONHASHSEED": "2"})
    )
    assert first[:2] == second[:2]
    assert first[2:] != second[2:]


def test_equal_models_have_one_fingerprint_whatever_was_done_with_them():
    used = wm.models.multi_access(transmitters=1)
    wm.solve(used)
    assert fingerprint(used) == fingerprint(wm.models.multi_access(transmitters=1))
    assert fingerprint(used) != fingerprint(wm.models.multi_access(transmitters=1, arrival=0.11))


def test_a_learner_may_keep_notes_and_a_broken_one_may_be_mended(tmp_path):
    calls = []

    def counting(env, samples, seed):
        calls.append(seed)
        return [0] * 12

    assert run({"a": counting, "b": lambda env, n, seed: 1 / 0}, tmp_path).error.count() == 2
    table = run({"a": counting, "b": lambda env, n, seed: [1] * 12}, tmp_path)
    assert (table.attrs["skipped"], table.error.count(), len(calls)) == (2, 0, 2)


def test_another_estimated_policy_or_library_is_refused(tmp_path, monkeypatch):
    run("td", tmp_path, policy=lambda buffer_0: 1)
    assert run("td", tmp_path, policy=lambda buffer_0: 2 - 1).attrs["skipped"] == 2
    with pytest.raises(wm.DataError, match="the policy has changed"):
        run("td", tmp_path, policy=lambda buffer_0: 0)
    monkeypatch.setattr(sweeps, "library_version", lambda: f"{wm.__version__}+other")
    with pytest.raises(wm.DataError, match="version was"):
        run("td", tmp_path, policy=lambda buffer_0: 1)


def test_each_model_file_gets_its_own_neighbour(tmp_path):
    for levels in 2, 3:
        (folder := tmp_path / str(levels)).mkdir()
        (folder / "sizes.py").write_text(f"N = {levels}")
        (folder / "net.py").write_text(
            "import wavemdp as wm, sizes\n"
            "model = lambda: wm.models.multi_access(1, buffer_levels=sizes.N, channel_levels=2)"
        )
        assert wm.open_model(folder / "net.py").network.states.size == 2 * levels


def test_running_a_controller_leaves_its_fingerprint(tmp_path):
    model = tiger()
    wm.plan(model, gap=0.5, seed=0).save(tmp_path / "plan.wmdp")
    before = fingerprint(plan := wm.load(tmp_path / "plan.wmdp"))
    wm.monte_carlo(model, plan, steps=10, runs=2, seed=0)
    assert fingerprint(plan) == before
    plan.policy.memories[0].following[0, 0] += 1
    assert fingerprint(plan) != before
