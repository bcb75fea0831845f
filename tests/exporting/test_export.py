"""Exported policies agree with the Python policy in every state."""

import itertools
import json
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import wavemdp as wm
from wavemdp.core.arrays import Dense
from wavemdp.core.language.space import Space

pytestmark = pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")

ODD = ['a "b" */ c', "a b c", "int", "/* ??/\n\\", "\u00e9\u0416"]
VALUES = [range(1, 4), [8, -2, 4], [False, True], ["x */", "X", "=1"], [0.5, -0.5]]


def awkward():
    m = wm.Model(discount=0.9)
    for name, values in zip(ODD, VALUES, strict=True):
        m.chain(name, np.eye(len(values)), values)
    m.valid(lambda a, b: a <= b or a == 1, inputs=ODD[:2])
    m.action("power */", [0, 20, -5])
    m.action("mode", ["idle", 'say "hi"'])
    return m


def drawn_policy(kind):
    network, rng = awkward().network, np.random.default_rng(0)
    size = network.states.size
    if kind == "randomised":
        weights = rng.integers(3, size=(size, 6)) + np.eye(6)[rng.integers(6, size=size)]
        data = weights / weights.sum(axis=1, keepdims=True)
    else:
        data = rng.integers(6, size=(3, size) if kind == "horizon" else size)
    return wm.Policy(Dense(network.states, data, kind == "horizon"), network.actions)


def printed(folder, calls):
    """What C expressions evaluate to, given policy.h."""
    lines = "".join(f'printf("%d\\n", (int){call});\n' for call in calls)
    includes = '#include "policy.h"\n#include "policy.h"\n#include <stdio.h>\n'
    (folder / "main.c").write_text(f"{includes}int main(void) {{\n{lines}return 0;\n}}\n")
    flags = ["-Wall", "-Wextra", "-Werror", "-Wconversion", "-std=c99", "-pedantic"]
    subprocess.run(["gcc", *flags, "main.c", "-o", "main"], cwd=folder, check=True)
    return [int(word) for word in subprocess.check_output([folder / "main"]).split()]


@pytest.mark.parametrize("kind", ["plain", "horizon", "randomised"])
def test_the_header_agrees_in_every_state(tmp_path, kind):
    policy = drawn_policy(kind)
    wm.export(policy, tmp_path / "policy.h")
    chances = policy.probabilities()
    draws = [0, 2**32 - 1, *np.random.default_rng(1).integers(2**32, size=8).tolist()]
    extras = {"plain": [None], "horizon": range(3), "randomised": draws}[kind]
    calls, expected = [], []
    for multi_index, extra in itertools.product(np.ndindex(policy.states.sizes), extras):
        words = [int(VALUES[i][multi_index[i]]) for i in range(3)] + list(multi_index[3:])
        words = {"plain": words, "horizon": [extra, *words], "randomised": [*words, f"{extra}u"]}
        calls.append(f"policy_lookup({', '.join(map(str, words[kind]))})")
        flat = policy.states.index(np.array(multi_index))
        row = chances[extra, flat] if kind == "horizon" else chances[flat]
        spot = (extra + 0.5) / 2**32 if kind == "randomised" else 0.5
        expected.append(-1 if flat < 0 else int(np.searchsorted(row.cumsum(), spot)))
    assert -1 in expected
    assert printed(tmp_path, calls) == expected


def test_the_header_decodes_actions_and_refuses_other_values(tmp_path):
    wm.export(drawn_policy("plain"), tmp_path / "policy.h", name="up")
    calls = [f"up_action_power({action})" for action in range(6)]
    calls += ["(up_action_mode(3) == UP_MODE_SAY_HI)", "up_action_mode(6)"]
    calls += ["up_lookup(0, 8, 0, 0, 0)", "up_lookup(1, 7, 0, 0, 0)", "up_lookup(1, 8, 0, 3, 0)"]
    assert printed(tmp_path, calls) == [0, 0, 20, 20, -5, -5, 1, -1, -1, -1, -1]


def test_the_header_bins_a_measurement_as_the_fit_did(tmp_path):
    m = wm.Model(discount=0.9)
    m.add(wm.fit_chain({"CQI */": [3, 7, 12, 3]}, bins=[7, 10.5]))
    m.action("send", [False, True])
    wm.export(wm.solve(m), tmp_path / "policy.h")
    calls = [f"policy_level_channel({x})" for x in (6.99, 7, 10.4, 10.5, 2147483647)]
    calls += [f"policy_level_channel_int({x})" for x in (6, 7, 10, 11, 2147483647)]
    assert printed(tmp_path, calls) == [0, 1, 1, 2, -1] * 2


@pytest.mark.parametrize("kind", ["plain", "horizon", "randomised"])
def test_json_and_csv_hold_the_policy(tmp_path, kind):
    policy = drawn_policy(kind)
    wm.export(policy, tmp_path / "p.json")
    wm.export(policy, tmp_path / "p.csv")
    rows = json.loads((tmp_path / "p.json").read_text("utf-8"))["rows"]
    rebuilt = np.zeros((policy.horizon or 1, policy.states.size, 6))
    for row in rows:
        state, action = (
            space.index(space.encode({name: row[name] for name in space.names}))
            for space in (policy.states, policy.actions)
        )
        rebuilt[row.get("time", 0), state, action] = row.get("probability", 1)
    np.testing.assert_array_equal(rebuilt.squeeze(), policy.probabilities())
    table = pd.read_csv(tmp_path / "p.csv").replace("'=1", "=1")
    pd.testing.assert_frame_equal(table, pd.DataFrame(rows))


def test_names_in_any_script_give_distinct_constants_with_the_prefix(tmp_path):
    m = wm.Model(discount=0.9)
    m.chain("\u4fe1\u9053", np.eye(2), ["\u597d", "\u574f"])
    m.action("?", ["+", "-"])
    m.cost("c", lambda c, a: (c == "\u597d") == (a == "+"), inputs=["\u4fe1\u9053", "?"])
    wm.export(wm.solve(m), tmp_path / "policy.h")
    assert "NONE" not in (tmp_path / "policy.h").read_text("ascii").upper()
    calls = [f"policy_lookup(POLICY_U4FE1_U9053_{value})" for value in ("U597D", "U574F")]
    assert printed(tmp_path, [*calls, "POLICY_X", "POLICY_X_2"]) == [1, 0, 0, 1]


def test_json_holds_infinite_values_as_text(tmp_path):
    m = wm.Model(discount=0.9)
    m.chain("deadline", np.eye(3), [-np.inf, 1, np.inf])
    m.action("window", [(0, np.inf), (0, 1)])
    m.cost("c", lambda deadline, window: (deadline == 1) != (window[1] == 1))
    wm.export(wm.solve(m), tmp_path / "p.json")
    saved = json.loads((tmp_path / "p.json").read_text("utf-8"), parse_constant=pytest.fail)
    assert saved["states"] == {"deadline": ["-Infinity", 1, "Infinity"]}
    assert saved["rows"][1:] == [
        {"deadline": 1, "window": [0, 1]},
        {"deadline": "Infinity", "window": [0, "Infinity"]},
    ]


def test_exports_number_only_the_joint_actions_within_the_limits(tmp_path):
    m = wm.Model()
    m.chain("turn", np.eye(12))
    m.action("mode", ["idle", "busy"])
    for name in "abc":
        m.action(name, [0, 1, 5])
    m.limit(["a", "b", "c"], at_most=5)
    joint = [
        (mode, *powers)
        for mode in range(2)
        for powers in itertools.product([0, 1, 5], repeat=3)
        if sum(powers) <= 5
    ]
    choices = np.arange(12) * 2 % len(joint) + 1
    policy = wm.Policy(Dense(m.network.states, choices), m.network.actions)
    wm.export(policy, tmp_path / "policy.h")
    wm.export(policy, tmp_path / "p.csv")
    expected = [value for choice in choices for value in joint[choice]]
    calls = [f"policy_action_{n}(policy_lookup({s}))" for s in range(12) for n in ["mode", *"abc"]]
    assert printed(tmp_path, [*calls, f"policy_action_a({len(joint)})"]) == [*expected, -1]
    table = pd.read_csv(tmp_path / "p.csv").assign(mode=lambda rows: rows["mode"] == "busy")
    assert table[["mode", *"abc"]].to_numpy(int).ravel().tolist() == expected


def test_a_schedule_is_exported_beside_the_probabilities(tmp_path):
    states, actions = Space({"x": range(2)}), Space({"go": range(3)})
    phases = (Dense(states, np.array([0, 1])), 2), (Dense(states, np.array([2, 0])), 1.5)
    policy = wm.Policy(Dense(states, np.full((2, 3), 1 / 3)), actions, schedule=phases)
    for suffix in "h", "json":
        wm.export(policy, tmp_path / f"policy.{suffix}")
    controller, slots = policy.controller(), range(15)
    calls = [f"policy_scheduled(policy_phase({slot}), {slot % 2})" for slot in slots]
    assert printed(tmp_path, calls) == [controller.act(x=slot % 2) for slot in slots]
    assert printed(tmp_path, [f"policy_lookup(0, {k * 2**30}u)" for k in range(4)]) == [0, 0, 1, 2]
    saved = json.loads((tmp_path / "policy.json").read_text("utf-8"))
    assert (saved["schedule"], saved["horizon"]) == ([2, 1.5], None)
    assert saved["randomised"]
    assert saved["rows"][2] == {"x": 0, "go": 2, "probability": 1 / 3, "phase_0": 0, "phase_1": 1.5}
    wm.export(policy, tmp_path / "policy.csv")
    table = pd.read_csv(tmp_path / "policy.csv")
    np.testing.assert_allclose(table.probability, [1 / 3] * 6)
    assert [table.go[table[f"phase_{n}"] > 0].tolist() for n in (0, 1)] == [[0, 1], [2, 0]]


def test_a_priority_rule_is_exported_part_by_part(tmp_path):
    user = wm.Model()
    user.chain("age", np.eye(3))
    user.action("send", [0, 1])
    user.allow(lambda age, send: age > 0 or not send)
    m = wm.Model()
    m.add(user, copies=100)
    m.limit("send", at_most=7)
    for suffix in "csv", "json":
        wm.export(wm.priority(lambda age: 2 * age).on(m), tmp_path / f"p.{suffix}")
    table = pd.read_csv(tmp_path / "p.csv")
    assert table.query("part == 99")[["age", "send", "score"]].to_numpy().tolist() == [
        [0, 0, 0], [1, 0, 0], [1, 1, 2], [2, 0, 0], [2, 1, 4]
    ]  # fmt: skip
    saved = json.loads((tmp_path / "p.json").read_text("utf-8"))
    assert saved["rows"] == table.to_dict("records")
    assert [limit["at_most"] for limit in saved["limits"]] == [7]


def test_what_cannot_be_exported_is_refused(tmp_path):
    policy = drawn_policy("plain")
    with pytest.raises(wm.DataError, match="must end in"):
        wm.export(policy, tmp_path / "p.txt")
    with pytest.raises(wm.ModelError, match="C identifier"):
        wm.export(policy, tmp_path / "p.h", name="my policy")
    with pytest.raises(wm.ModelError, match="policy or a result"):
        wm.export(awkward(), tmp_path / "p.h")
    assert not list(tmp_path.iterdir())
