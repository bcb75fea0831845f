import os
import subprocess
import sys
import time

import pandas as pd
import pytest

import wavemdp as wm
from wavemdp.cli.runs import values
from wavemdp.core.support.progress import watching

SMALL = {"transmitters": 1, "buffer_levels": 4, "channel_levels": 3}
MEASURED = ["seconds", "memory_bytes"]

COIN = """
import wavemdp as wm
from prices import PRICE

def model(p=0.5):
    m = wm.Model(discount=0.5)
    m.state("side", [0, 1])
    m.next("side", lambda: wm.bernoulli(p))
    m.cost("heads", lambda side: PRICE * side)
    return m
"""

# It notes each run that it begins, and hangs in the fourth.
STALLING = """
import pathlib, time
import numpy as np

def learner(source, budgets, discount, rng):
    notes = pathlib.Path("begun.txt")
    with notes.open("a") as file:
        print(rng.integers(1 << 60), file=file)
    if len(notes.read_text().split()) == 4:
        time.sleep(100)
    yield rng.integers(2, size=12)
"""


def run(methods="exact", arrival=(0.2, 0.8), **given):
    given = {"samples": 300, "seeds": 2, "jobs": 1} | given
    return wm.sweep("multi-access", {"arrival": arrival, **SMALL}, methods, **given)


def assert_same(table, other):
    pd.testing.assert_frame_equal(
        table.drop(columns=MEASURED), other.drop(columns=MEASURED), rtol=1e-12, atol=1e-12
    )


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def coin(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "coin.py").write_text(COIN)
    (tmp_path / "prices.py").write_text("PRICE = 3")
    yield tmp_path / "coin.py"
    sys.modules.pop("prices", None)


def test_exact_rows_match_a_closed_form_and_a_bad_point_is_recorded(cli, coin):
    code, out, err = cli.run("sweep", coin, "p=0.25:1.25:0.5", "--out", "out", "-j", 1)
    assert (code, out.splitlines()[-1]) == (1, "3 runs: 0 done before, 1 failed")
    assert "p=1.25" in err
    table = pd.read_csv("out/results.csv")
    assert table.p.tolist() == [0.25, 0.75, 1.25]
    assert table.start_value[:2].tolist() == pytest.approx([0.75, 2.25], abs=1e-5)
    assert table.mean_heads[:2].tolist() == pytest.approx([0.375, 1.125], abs=1e-5)
    assert table.error.notna().tolist() == [False, False, True]


def test_a_changed_model_is_refused(cli, coin):
    words = "sweep", coin, "p=0.1,0.2", "--out", "out", "-j", 1
    cli(*words)
    coin.write_text("# a note\n" + COIN.replace("PRICE * side", "side * PRICE"))
    assert cli.json(*words)["skipped"] == 2
    coin.with_name("prices.py").write_text("PRICE = 4")
    assert "model has changed" in cli.error(*words)


def test_other_settings_are_refused(tmp_path):
    def rule(level):
        return {"mine": lambda buffer_0: int(buffer_0 > level), "q": "q"}

    first = run(rule(1), out=tmp_path)
    for given, message in [
        ({"samples": 400}, r"samples was \[300\], and is now \[400\]"),
        ({"arrival": [0.2]}, "parameters was"),
        ({"seeds": 3}, "seeds was"),
        ({"discount": 0.5}, "options was"),
        ({"methods": rule(1) | {"q": ("q", {"epsilon": 1})}}, "methods was"),
        ({"methods": rule(2)}, "of your own has changed"),
    ]:
        with pytest.raises(wm.DataError, match=message):
            run(**{"methods": rule(1)} | given, out=tmp_path)
    pd.testing.assert_frame_equal(run(rule(1), out=tmp_path), first)
    with pytest.raises(wm.DataError, match="not a sweep's folder"):
        run(out=tmp_path / "runs")


def test_seeds_come_from_the_run_and_not_from_its_place():
    table = run("q")
    assert table.seed.is_unique
    other = run(["myopic", "q"], [0.8, 0.5], seeds=3)
    assert_same(table[2:].reset_index(drop=True), other[3:5].reset_index(drop=True))
    model, row = wm.models.multi_access(arrival=0.8, **SMALL), table.iloc[3]
    result = wm.learn(model, method="q", samples=300, seed=row.seed)
    assert wm.evaluate(model, result).metrics["backlog"] == row.mean_backlog


def test_failed_and_damaged_runs_are_tried_again(tmp_path):
    faults = [MemoryError("full")]

    def flaky(env, samples, seed):
        if faults:
            raise faults.pop()
        return [0] * 12

    assert run(flaky, out=tmp_path).error.dropna().tolist() == ["MemoryError: full"]
    table = run(flaky, out=tmp_path)
    assert (table.attrs["skipped"], table.error.count()) == (3, 0)
    next((tmp_path / "runs").iterdir()).write_text('{"rows": [{"meth')
    again = run(flaky, out=tmp_path)
    assert again.attrs["skipped"] == 3
    assert_same(again, table)


def test_a_killed_sweep_resumes_with_nothing_lost_or_repeated(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(STALLING)
    (notes := tmp_path / "begun.txt").touch()
    words = ["sweep", "multi-access", "arrival=0.2,0.8", *(f"{k}={v}" for k, v in SMALL.items())]
    words += ["-m", "mine.py:learner", "--seeds", "3", "-j", "1"]
    with subprocess.Popen([sys.executable, "-m", "wavemdp", *words, "--out", "out"]) as process:
        try:
            wait_for(lambda: len(notes.read_text().split()) == 4 or process.poll() is not None)
        finally:
            process.kill()
    resumed = cli.json(*words, "--out", "out")
    begun = notes.read_text().split()
    assert (resumed["skipped"], len(begun), len(set(begun)), begun[3]) == (3, 7, 6, begun[4])
    assert_same(pd.DataFrame(resumed["rows"]), pd.DataFrame(cli.json(*words)["rows"]))


def test_local_cores_give_the_serial_numbers_and_outlive_a_dying_worker():
    def dying(env, samples, seed):
        os._exit(1)

    given = {"arrival": [0.5], "seeds": 1}
    table = run({"dying": dying, "q": "q"}, jobs=2, **given)
    assert "died" in table.error[0]
    assert_same(table.drop(0).reset_index(drop=True), run("q", **given))


@pytest.fixture
def cluster(tmp_path):
    """The address of a scheduler on loopback, and the processes of its two workers."""
    distributed = pytest.importorskip("distributed")
    found, processes = tmp_path / "scheduler.json", []
    private = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"

    def start(*words):
        command = [sys.executable, "-m", "dask", *words, *private, "--scheduler-file", found]
        processes.append(subprocess.Popen(command, cwd=tmp_path))

    try:
        start("scheduler", "--port", "0")
        for threads in "1", "2":
            start("worker", "--no-nanny", "--nthreads", threads, "--local-directory", tmp_path)
        with distributed.Client(scheduler_file=found, timeout=60, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=60)
            yield client, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_cluster_gives_the_serial_numbers_even_if_a_worker_is_killed(cluster, tmp_path):
    client, workers = cluster
    address = client.scheduler.address
    given = {"methods": ["exact", "q"], "samples": 100_000, "seeds": 10}
    serial = run(**given)
    assert_same(run(**given, dask=address), serial)

    def kill(task, done, total):
        if (task, done) == ("Running", 2):
            workers[0].kill()

    with watching(kill):
        assert_same(run(**given, dask=address, out=tmp_path / "out"), serial)
    wait_for(lambda: len(client.nthreads()) == 1)
    assert len(list((tmp_path / "out" / "runs").iterdir())) == len(serial) == 22


def test_values_as_typed():
    assert values("0.1:0.9:0.1") == [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]
    assert values("10:1:-4") == [10, 6, 2]
    assert values("1e3:2e3:1e3") == [1000.0, 2000.0]
    assert values("true, False") == [True, False]
    assert values("[1,2]") == [[1, 2]]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["arrival=0.1:0.9:0"], "do not lead"),
        (["arrival=0.9:0.1:0.1"], "do not lead"),
        (["arrival=0.1:0.9"], "needs a step"),
        (["arrival=0:1:1e-9"], "limit"),
        (["arrival=0:1:0.001", "collision_cost=0:1:0.001"], "limit"),
        (["arrival=0.1,0.1"], "twice"),
        (["arival=0.1,0.2"], "Did you mean 'arrival'"),
        (["-m", "exact:tol=-1", "-j", "1"], "Every run failed"),
        (["--dask", "nonsense://127.0.0.1:1"], "Cannot reach"),
    ],
)
def test_bad_input_is_refused(cli, words, message):
    assert message in cli.error("sweep", "multi-access", *words)


@pytest.mark.parametrize("rewards", [False, True])
@pytest.mark.parametrize("criterion", ["discounted", "average"])
def test_with_a_bound_the_gap_is_to_the_best_policy_that_keeps_it(criterion, rewards):
    def link():
        m = wm.Model(0.9, rewards=rewards)
        m.chain("x", [[1.0]])
        m.action("send", [0, 1])
        m.cost("loss", lambda send: (send - 2) * (1 if rewards else -1))
        m.metric("airtime", lambda send: send)
        return m

    def swept(*limits):
        exact = {str(each): ("exact", {"subject_to": {"airtime": each}}) for each in limits}
        methods = {"never": lambda x: 0, "always": lambda x: 1} | exact
        return wm.sweep(link, {}, methods, criterion=criterion, jobs=1)[:2]

    # Within airtime 0.4 the least cost is 1.6 a slot; never sending costs 2, and always 1.
    table = swept(0.4)
    assert table.cost_gap.tolist() == pytest.approx([0.25, -0.375], abs=1e-5)
    assert table.overrun.tolist() == pytest.approx([0, 1.5], abs=1e-5)
    assert "policy_error" not in table
    assert "cost_gap" not in swept(0.4, 0.5)
    assert swept().cost_gap.tolist() == pytest.approx([1, 0])
    assert wm.plots.curves(table).axes[0].get_ylim()[0] < -0.375
