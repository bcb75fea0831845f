import json
import random
import tracemalloc

import gymnasium
import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

import wavemdp as wm
from wavemdp.summaries import interval

SMALL = ["multi-access", "transmitters=1", "buffer_levels=4", "channel_levels=3"]


@pytest.fixture(scope="module")
def model():
    return wm.models.multi_access(transmitters=1, buffer_levels=4, channel_levels=3)


def rows_of(table, method):
    return table[table.method == method]


def test_each_row_is_what_learn_and_score_give(model):
    table = wm.compare(model, ["q", "link"], samples=[200, 2000], seeds=[3, 8])
    assert set(table.method) == {"q", "link", "myopic", "myopic, true costs"}
    assert table.error.isna().all()
    assert len(rows_of(table, "q")) == 4
    for row in rows_of(table, "q").itertuples():
        score = wm.score(model, wm.learn(model, method="q", samples=row.budget, seed=row.seed))
        assert (row.policy_error, row.cost_gap) == (score.policy_error, score.cost_gap)
        assert (row.samples, row.virtual_samples) == (row.budget, 0)
    assert (rows_of(table, "link").virtual_samples > 0).all()
    assert rows_of(table, "q").groupby("seed").seconds.is_monotonic_increasing.all()


def test_memory_agrees_with_traced_allocations():
    model = wm.models.multi_access()
    held = rows_of(wm.compare(model, ["q"], samples=[100], seeds=1), "q").memory_bytes.item()
    wm.learn(model, method="q", samples=1)  # builds the simulator
    tracemalloc.start()
    curve = wm.learning_curve(model, [100], method="q")
    result = next(curve)
    traced = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held >= np.asarray(result.q).nbytes
    assert held == pytest.approx(traced, rel=0.1)


def test_users_policies_and_learners_take_part(model):
    def halves(source, budgets, discount, rng, *, action=0):
        for budget in budgets:
            source.collect(budget // 2 - source.samples)
            yield np.full(12, action)

    def agent(env, samples, seed):
        for _ in range(samples - 1):
            env.step(env.action_space.sample())
        return np.ones(12, int)

    methods = {
        "rule": lambda buffer_0: 1,
        "best": wm.solve(model),
        "halves": (halves, {"action": 1}),
        "agent": agent,
    }
    table = wm.compare(model, methods, samples=[10, 40], seeds=1)
    always = wm.score(model, np.ones(12, int)).cost_gap
    assert always > 0
    for name, samples in ("rule", [0]), ("halves", [5, 20]), ("agent", [9, 39]):
        assert rows_of(table, name).samples.tolist() == samples
        assert rows_of(table, name).cost_gap.tolist() == pytest.approx([always] * len(samples))
    assert rows_of(table, "best").policy_error.item() == 0


def test_a_failure_keeps_earlier_budgets_and_the_other_methods(model):
    def greedy(source, budgets, discount, rng):
        for _ in budgets:
            source.collect(10)
            yield np.zeros(12, int)

    def broken(env, samples, seed):
        return 1 / 0

    table = wm.compare(model, [greedy, broken, "q"], samples=[10, 15], seeds=1)
    assert rows_of(table, "greedy").error.isna().tolist() == [True, False]
    assert "took 20 samples" in rows_of(table, "greedy").error.iloc[1]
    assert rows_of(table, "broken").error.item() == "ZeroDivisionError: division by zero"
    assert "broken" not in set(wm.summarise(table).method)
    assert rows_of(table, "q").error.isna().all()


def test_estimators_are_compared_on_a_chain_or_under_a_policy(model):
    for network, policy in (wm.models.arq(terminals=1), None), (model, lambda channel_0: 1):
        table = wm.compare(network, ["plug-in"], samples=[500], seeds=1, policy=policy)
        result = wm.estimate(network, policy=policy, method="plug-in", samples=500, seed=0)
        expected = wm.estimation_error(result, wm.evaluate(network, policy))
        assert table.value_error.item() == pytest.approx(expected)


def test_an_environment_is_sampled_itself():
    env = gymnasium.make("FrozenLake-v1", is_slippery=False)
    table = wm.compare(env, ["q"], samples=[500], seeds=1, discount=0.9)
    result = wm.learn(env, method="q", samples=500, seed=0, discount=0.9)
    score = wm.score(wm.from_gymnasium(env, discount=0.9), result)
    assert rows_of(table, "q").policy_error.item() == score.policy_error


@pytest.mark.parametrize("count", [1, 2, 5, 7, 8, 10, 40, 1500])
def test_the_interval_is_the_narrowest_with_its_confidence(count):
    low, high = interval(np.arange(count)[::-1])
    assert low + high == count - 1
    assert count < 5 or 1 - 2 * binom.cdf(low, count, 0.5) >= 0.9
    assert 1 - 2 * binom.cdf(low + 1, count, 0.5) < 0.9


def test_curves_draw_medians_and_keep_labels_as_text(model, tmp_path):
    table = wm.compare(model, {r"_$\bad$": "q"}, samples=[100, 300], seeds=3)
    figure = wm.plots.curves(table)
    medians = rows_of(table, r"_$\bad$").groupby("budget").policy_error.median()
    assert figure.axes[0].lines[0].get_xydata().tolist() == [*map(list, medians.items())]
    assert len(figure.axes[0].get_legend().texts) == 3
    wm.plots.save(figure, tmp_path / "a.svg")
    with pytest.raises(wm.DataError, match="Did you mean 'cost_gap'"):
        wm.plots.curves(table, y="costgap")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"methods": ["lnk"]}, "Did you mean 'link'"),
        ({"methods": []}, "at least one"),
        ({"methods": ["q", "q"]}, "Two methods"),
        ({"methods": [("q", {"epsilom": 1})]}, "Did you mean 'epsilon'"),
        ({"methods": ["exact"]}, "needs no row"),
        ({"samples": []}, "at least one budget"),
        ({"samples": float("nan")}, "samples must be"),
        ({"seeds": 0}, "seeds must be"),
        ({"seeds": 10**9}, "limit"),
        ({"jobs": 0}, "jobs must be"),
        ({"criterion": "mean"}, "Unknown criterion"),
    ],
)
def test_bad_input_is_refused(model, given, message):
    with pytest.raises(wm.ModelError, match=message):
        wm.compare(model, **{"methods": ["q"]} | given)


def test_the_command(cli, tmp_path):
    (tmp_path / "mine.py").write_text("def always(buffer_0):\n    return 1\n")
    own, out, plot = f"{tmp_path / 'mine.py'}:always", tmp_path / "a.csv", tmp_path / "a.png"
    words = ["compare", *SMALL, "-m", f"q:epsilon=1,{own}", "--samples", "1e3", "-j", 1]
    lines = cli(*words, "--out", out, "--plot", plot).splitlines()
    assert [line.split("  ")[0] for line in lines[3:5]] == ["q:epsilon=1", own]
    assert plot.stat().st_size > 10_000
    saved, printed = pd.read_csv(out), pd.DataFrame(cli.json(*words)["rows"])
    assert saved.cost_gap.tolist() == pytest.approx(printed.cost_gap.tolist())
    assert set(rows_of(saved, "q:epsilon=1").budget) == {100, 300, 1000}
    assert "--force" in cli.error(*words, "--out", out)
    assert "comma separates" in cli.error("compare", *SMALL, "--samples", "10,000")
    assert "Name a function" in cli.error("compare", *SMALL, "-m", "mine.py")


def test_the_command_tells_a_script_that_runs_failed(cli, tmp_path):
    (tmp_path / "mine.py").write_text("def broken(env, samples, seed):\n    print('hi')\n    1 / 0")
    words = "-m", f"{tmp_path / 'mine.py'}:broken", "--samples", 100, "--seeds", 1, "-j", 1
    code, out, err = cli.run("compare", *SMALL, *words, "--json")
    assert (code, len(json.loads(out)["rows"])) == (1, 3)
    assert "ZeroDivisionError" in err


@pytest.mark.parametrize(
    "rule",
    [
        lambda env: env,  # a state's name, and no environment
        lambda *, env: {0: 0.25, 1: 0.75},
        lambda env: 7,
        lambda typo: 0,
        lambda env: wm.bernoulli(random.random()),
    ],
)
def test_a_function_is_taken_or_refused_as_evaluate_does(rule):
    m = wm.Model(0.9)
    m.chain("env", [[0.5, 0.5], [0.2, 0.8]])
    m.action("send", [0, 1])
    m.cost("loss", lambda env, send: 1 + env * send)
    tables = wm.compare(m, rule, samples=[100], seeds=1), wm.sweep(lambda: m, {}, rule, jobs=1)
    for row in (rows_of(table, "<lambda>").iloc[0] for table in tables):
        try:
            assert wm.score(m, rule).cost_gap == pytest.approx(row.cost_gap)
        except wm.ModelError as error:
            assert row.error[:30] == str(error)[:30]


def test_slots_of_unequal_length_are_scored_per_unit_of_time():
    timed = wm.models.multi_access(1, buffer_levels=3, channel_levels=2)
    timed.duration(lambda send_0: 1 + 3 * send_0)
    methods = {"auto": "auto", "always": lambda: 1}
    table = wm.compare(timed, methods, samples=2000, seeds=1, criterion="average")
    assert table.error.isna().all()
    assert rows_of(table, "auto").cost_gap.iloc[-1] < 0.01
    expected = wm.score(timed, methods["always"], criterion="average").cost_gap
    assert rows_of(table, "always").cost_gap.item() == pytest.approx(expected)
