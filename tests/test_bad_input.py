"""Every public call answers a wrong argument with the library's own error."""

import inspect

import numpy as np
import pytest

import wavemdp as wm


def queue(size=4, name="queue"):
    m = wm.Model(discount=0.9)
    m.state(name, range(size))
    m.action("send", [False, True])
    m.event("new", wm.bernoulli(0.3))
    reads = [name, "send", "new"]
    m.next(name, lambda held, send, new: min(max(held - send, 0) + new, size - 1), inputs=reads)
    m.cost("backlog", lambda held: held, inputs=[name])
    m.metric("airtime", lambda send: send)
    return m


def log(model):
    return wm.simulate(model, steps=200, seed=0)


FUNCTIONS = [
    function
    for function in [getattr(wm, name) for name in wm.__all__]
    + [getattr(wm.plots, name) for name in wm.plots.__all__]
    if inspect.isfunction(function)
]


@pytest.mark.parametrize("wrong", [None, float("nan"), [], -1], ids=repr)
@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_required_arguments_of_the_wrong_kind(function, wrong, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    parameters = inspect.signature(function).parameters.values()
    needed = [p.name for p in parameters if p.default is p.empty and "VAR" not in p.kind.name]
    with pytest.raises((wm.ModelError, wm.DataError)):
        function(**dict.fromkeys(needed, wrong))
    assert not list(tmp_path.iterdir())


MISTAKES = {
    r"bernoulli\(0.1\)": lambda m: m.stop(0.1),
    "rewards must be True or False": lambda m: wm.Model(rewards="false"),
    "inputs must be": lambda m: m.cost("c", lambda: 0, inputs=-1),
    "cannot be a name": lambda m: m.chain([1], [[1.0]]),
    "path must be": lambda m: m.save(None),
    "no .csv file": lambda m: wm.solve(m).save("result.csv"),
    "same variables": lambda m: wm.Log.joined([log(m), log(queue(name="battery"))]),
    "The estimate is over": lambda m: wm.estimation_error(wm.solve(m), wm.solve(queue(name="x"))),
    "1,000,000,000,000 samples needs": lambda m: wm.learn(m, samples=10**12),
    "budgets must be": lambda m: wm.learning_curve(m, 1000),
    "limit is 100,000": lambda m: wm.models.random_walk(10**6),
    "each size is": lambda m: wm.OnlineEstimator([10**12], discount=0.9),
    "must be a range or a list": lambda m: m.state("x", np.array(3)),
    "Did you mean 'queue'": lambda m: wm.Structure.of(m).parents("qeue"),
    "samples must be a whole number": lambda m: wm.learn(m, samples=10**400),
    "space must be": lambda m: wm.Log([0], [0], [1.0], [0], space={"queue": range(4)}),
    "indexed by rows": lambda m: log(m)["costs"],
    "not this Model": lambda m: wm.priority(m),
    r"as in policy\(queue=": lambda m: wm.solve(m).policy(1, 2),
    "typo": lambda m: wm.read_log(log(m).to_frame(), by="typo"),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_named(message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises((wm.ModelError, wm.DataError), match=message):
        MISTAKES[message](queue())


def test_commands_refuse_misleading_options(cli, tmp_path):
    assert "no .csv file" in cli.error("learn", "arq", "--out", tmp_path / "result.csv")
    assert "seed is not an option" in cli.error("learn", "arq", "--option", "seed=1")


def test_states_that_a_log_never_shows_count_as_thin():
    assert wm.learn(log(queue(4)), structure=queue(6)).thin_share >= 1 / 3


def test_users_text_stays_text_in_a_notebook():
    m = wm.Model(discount=0.5)
    m.chain("x", [[1.0]], values=["<b>"])
    assert "&lt;b&gt;" in m._repr_html_()
    assert "error_bound" in wm.solve(m)._repr_html_()


def test_a_priority_rule_serves_where_the_model_is_known():
    m, rule = queue(), wm.priority(lambda queue: queue)
    found, expected = (wm.estimate(m, policy=p, samples=200, seed=0) for p in (rule, rule.on(m)))
    np.testing.assert_array_equal(found.values, expected.values)
    rows = wm.simulate(m, rule, steps=200, seed=0)
    assert wm.learn(rows, structure=m, baseline=rule).policy(queue=1)
