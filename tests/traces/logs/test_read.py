"""Logs from users' tables, and back from `Log.save`."""

import numpy as np
import pandas as pd
import pytest

import wavemdp as wm


def link():
    m = wm.Model(discount=0.9)
    m.state("queue", range(1, 4))
    m.chain("radio", [[0.8, 0.2], [0.3, 0.7]], ["good", "=bad"])
    m.action("send", [False, True])
    m.action("power", ["low", "high"])
    m.next(
        "queue", lambda queue, send: {max(queue - send, 1): 0.5, 3: 0.5} if queue < 3 else 3 - send
    )
    m.cost("backlog", lambda queue, power: queue / 3 + 255 * (power == "high"))
    m.stop(lambda queue: wm.bernoulli(0.1))
    return m


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".parquet", ".wmdp"])
def test_a_saved_log_reads_back_whole(tmp_path, suffix):
    log = wm.simulate(link(), steps=300, seed=0)
    log.save(path := tmp_path / f"log{suffix}")
    pd.testing.assert_frame_equal(wm.read_log(path).to_frame(), log.to_frame())
    same = wm.read_log(path, structure=link())
    np.testing.assert_array_equal(same.states, log.states)
    np.testing.assert_array_equal(same.actions, log.actions)


def test_unnamed_variables_keep_their_indices():
    log = wm.Log([[0, 2], [4, 2]], [3, 1], [1.0, -2.0], [[4, 2], [0, 5]], rewards=True)
    back = wm.read_log(log.to_frame())
    for name in "states", "actions", "costs", "next_states", "rewards":
        np.testing.assert_array_equal(getattr(back, name), getattr(log, name))


def test_next_states_stay_within_a_run():
    table = {
        "time": [0, 0, 1, 1, 2, 2, 3, 90, 91],
        "ue": list("abababaaa"),
        "q": [0, 5, 1, 6, 2, 7, 3, 4, 0],
        "delay": [1, 2, 3, None, 5, 6, 7, 8, 9],
        "energy": [10] * 9,
    }
    with pytest.warns(UserWarning, match="Left out 1 of 6 transitions.*row 4"):
        log = wm.read_log(table, state="Q", cost="delay,energy", by="ue")
    assert log.to_frame()[["q", "next_q", "cost"]].to_numpy().tolist() == [
        [0, 1, 11], [1, 2, 13], [2, 3, 15], [4, 0, 18], [5, 6, 12],
    ]  # fmt: skip


def test_an_action_fixed_in_each_run_is_called_out():
    table = {"time": [0, 1, 2, 90, 91, 92], "q": [0, 1, 0] * 2, "rule": list("aaabbb"), "c": 1}
    with pytest.warns(UserWarning, match="'rule' never changes within a run"):
        wm.read_log(table, state="q", action="rule", cost="c")


def test_a_word_among_an_actions_numbers_is_a_value():
    table = {"state": [0, 1, 0, 1], "power": ["off", "5", "10", "5"], "cost": 1}
    assert wm.read_log(table, action="power").to_frame()["power"].tolist() == ["off", "5", "10"]


def test_episodes_end_where_the_table_says():
    table = {
        "episode": [1, 1, 2, 2, 3],
        "state": [0, 1, 0, 1, 2],
        "reward": [1, 2, 3, 4, 5],
        "terminated": ["False", "True", "False", "False", "True"],
    }
    log = wm.read_log(table)
    assert log.costs.tolist() == [-1, -2, -3, -5]
    assert log.terminated.tolist() == [False, True, False, True]


def test_a_structure_gives_words_the_models_order():
    m = wm.Model(discount=0.9)
    m.chain("radio", np.full((3, 3), 1 / 3), ["LTE", "3G", "NR"])
    m.action("mode", ["wait", "send"])
    table = {"state": ["nr", "lte", "nr"], "action": ["send", "wait", "wait"], "cost": [1, 2, 3]}
    log = wm.read_log(table, structure=m)
    assert (log.states[:, 0].tolist(), log.actions.tolist(), log.sizes) == ([2, 0], [1, 0], (3,))
    with pytest.raises(wm.DataError, match="holds '2G'"):
        wm.read_log(table | {"state": ["2G", "lte", "nr"]}, structure=m)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cost": "c"}, "Name the state columns"),
        ({"state": "q"}, "Name the cost column"),
        ({"state": "qq", "cost": "c"}, "Did you mean 'q'"),
        ({"state": "snr", "cost": "c"}, "Give it bins"),
        ({"state": "snr", "cost": "c", "bins": "3"}, "which column"),
        ({"state": "q", "cost": "bad"}, "infinite in data row 100"),
    ],
)
def test_a_fault_is_named(options, message):
    table = {"q": [0, 1] * 50, "snr": np.arange(100) / 7, "c": 1.0, "bad": [0] * 99 + [np.inf]}
    with pytest.raises(wm.DataError, match=message):
        wm.read_log(table, **options)


def test_learning_from_a_file_on_the_command_line(cli, tmp_path):
    rng = np.random.default_rng(0)
    level, send = rng.integers(2, size=(2, 2000))
    frame = pd.DataFrame({"Level": level, "Send": send, "Loss": (level != send) + 0.5})
    frame.to_csv(tmp_path / "log.csv", sep=";", decimal=",", index=False)
    columns = "--state", "level", "--action", "send", "--cost", "loss"
    cli(
        "learn",
        tmp_path / "log.csv",
        *columns,
        "--method",
        "q",
        "--discount",
        0.1,
        "--out",
        tmp_path / "r",
    )
    assert np.asarray(wm.load(tmp_path / "r").policy).tolist() == [0, 1]


OPERATOR = {
    "Queue length": [0, 1, 2, 1] * 10,
    "Decision": ["hold", "hold", "send", "send"] * 10,
    "Energy (J)": [0.0, 0, 2, 2] * 10,
    "SLA penalty": [0.0, 1, 3, 1] * 10,
    "Heat": [1.0, 2, 3, 4] * 10,
}
ASKED = {"state": "queue_length", "action": "decision", "cost": "energy,sla_penalty"}


def test_columns_that_no_rule_could_name_take_the_names_typed():
    log = wm.read_log(OPERATOR, metrics="heat", **ASKED)
    assert (log.space.names, log.action_space.names) == (("queue_length",), ("Decision",))
    assert list(log.metrics) == ["energy", "sla_penalty", "Heat"]
    assert (log.metrics["energy"] + log.metrics["sla_penalty"]).tolist() == log.costs.tolist()
    as_written = wm.read_log(OPERATOR, **ASKED | {"state": "Queue length", "cost": "energy"})
    assert (as_written.space.names, as_written.metrics) == (("Queue length",), {})


def test_a_structure_may_declare_only_its_variables():
    m = wm.Model()
    m.state("queue_length", range(5))
    m.action("decision", ["send", "hold"])
    log = wm.read_log(OPERATOR, structure=m, **ASKED)
    assert (log.sizes, log.actions[:3].tolist()) == ((5,), [1, 1, 0])
