"""Headers are small, need no floating point, and take the same actions as Python."""

import ctypes
import platform
import re
import shutil
import subprocess
import zlib
from dataclasses import replace

import numpy as np
import pytest

import wavemdp as wm
from wavemdp.core.arrays import Dense
from wavemdp.core.factors.tables import Table
from wavemdp.core.factors.tensor import Tensor
from wavemdp.core.language.space import Space
from wavemdp.core.policies.finite import FiniteController, Memory
from wavemdp.core.policies.local import LocalPolicy
from wavemdp.core.policies.policy import RuleChoices
from wavemdp.core.policies.scores import ScorePolicy, TotalChoice
from wavemdp.exporting.c.writer import passed

pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="needs gcc and g++")

STRICT = ["-Wall", "-Wextra", "-Werror", "-Wconversion", "-Wshadow", "-pedantic"]
NO_FLOAT = ["-mgeneral-regs-only"] * (platform.machine() in ("x86_64", "aarch64"))
CONTROLLER = """
static policy_controller c;
void reset(void) { policy_reset(&c); }
int32_t act(const int32_t *state, int32_t *action) { return policy_act(&c, state, action); }
"""


class Firmware:
    """An exported policy and some C of the test's, built strictly and loaded."""

    def __init__(self, policy, folder, code):
        self.size = wm.export(policy, folder / "policy.h")
        self.text = (folder / "policy.h").read_text("ascii")
        (folder / "main.c").write_text(f'#define POLICY_NO_FLOAT\n#include "policy.h"\n{code}\n')
        for build in (
            ["gcc", "-std=c99", "-shared", "-fPIC", "-o", "main.so", *NO_FLOAT],
            ["g++", "-std=c++11", "-fsyntax-only", "-xc++"],
        ):
            subprocess.run([*build, *STRICT, "main.c"], cwd=folder, check=True)
        self._library = ctypes.CDLL(str(folder / "main.so"))

    def __call__(self, function, *arrays):
        return getattr(self._library, function)(*(each.ctypes for each in arrays))


def in_c(space, indices):
    columns = [passed(v)[i] for v, i in zip(space.variables.values(), indices.T, strict=True)]
    return np.array(columns, np.int32).T.copy()


def looked_up(policy, folder):
    """The firmware, and its action in every state."""
    states, width = policy.states, len(policy.states.names)
    arguments = ", ".join(f"s[{width} * i + {k}]" for k in range(width))
    loop = f"int32_t i; for (i = 0; i < {states.size}; i++) a[i] = policy_lookup({arguments});"
    firmware = Firmware(policy, folder, f"void all(const int32_t *s, int32_t *a) {{ {loop} }}")
    firmware("all", in_c(states, states.multi_indices()), found := np.empty(states.size, np.int32))
    return firmware, found


def test_a_large_policy_with_structure_takes_a_few_kilobytes(tmp_path):
    policy = wm.solve(wm.models.multi_access(3, buffer_levels=8, combine="sum")).policy
    firmware, found = looked_up(policy, tmp_path)
    np.testing.assert_array_equal(found, np.asarray(policy))
    assert firmware.size < 3000


@pytest.mark.parametrize(
    ("sizes", "actions", "rule", "most"),
    [
        ((7, 90, 5), 200, None, 3150),  # no structure: a byte for each state
        ((67, 3, 11), 3, None, 553),  # and two bits
        ((9, 4), 70_000, None, 144),
        ((10_001,), 3, lambda x: (x > 777) * 1 + (x > 5000), 200),
        ((30, 5, 300), 2, lambda x, _, z: (z > 3 * x) * 1, 700),
        ((4, 5), 3, lambda x, y: 0 * x + 2, 0),
    ],
)
def test_tables_of_any_shape(tmp_path, sizes, actions, rule, most):
    drawn = np.random.default_rng(0).integers(actions, size=sizes)
    choices = (rule(*np.indices(sizes)) if rule else drawn).ravel()
    policy = wm.Policy(
        Dense(Space.anonymous("state", sizes), choices), Space({"a": range(actions)})
    )
    firmware, found = looked_up(policy, tmp_path)
    np.testing.assert_array_equal(found, choices)
    arrays = re.findall(r"const u?int(\d+)_t \w+\[(\d+)\]", firmware.text)
    assert firmware.size == sum(int(bits) // 8 * int(count) for bits, count in arrays) <= most


def test_the_header_says_what_it_is(tmp_path):
    name = "q */ ??/"
    m = wm.Model(0.9, title="uplink */ #error\n")
    m.add(wm.fit_chain({"cqi": [3, 7, 12, 3]}, bins=[7]))
    m.chain(name, np.eye(5))
    m.action("send", [0, 1])
    m.cost("wrong", lambda q, send: send != (q >= 3), inputs=[name, "send"])
    code = "int32_t level(void) { return policy_level_channel_int(7); }"
    firmware = Firmware(wm.solve(m), tmp_path, code)
    assert firmware("level") == 1
    top, checksum, rest = re.split(r"#define POLICY_CHECKSUM (\w+)u .*\n", firmware.text)
    assert int(checksum, 16) == zlib.crc32(rest.encode())
    for words in "Model: uplink", f'"{wm.__version__}"', "send when q", ">= 3", "minimises: wrong":
        assert words in top


@pytest.mark.parametrize("lengths", [(2, 0, 3), (1e4 / 3, 0.1, 977.77), (0.3, 0.4), (1e13, 5e12)])
def test_phases_are_exact_in_whole_numbers(tmp_path, lengths):
    states = Space({"x": range(1)})
    phases = tuple((Dense(states, np.array([i])), each) for i, each in enumerate(lengths))
    policy = wm.Policy(phases[0][0], Space({"go": range(3)}), schedule=phases)
    code = "int32_t at(const uint64_t *t) { return policy_scheduled(policy_phase(*t), 0); }"
    firmware, rng = Firmware(policy, tmp_path, code), np.random.default_rng(0)
    for slot in [*range(20), *range(3330, 3340), *rng.integers(2**50, size=200).tolist()]:
        assert firmware("at", np.uint64([slot])) == policy.draw(np.zeros(1, int), rng, slot)[0]


def users(copies, powers=(0, 1)):
    user = wm.Model()
    user.state("queue", [0, 1, 2, 4, 8])
    user.chain("link", [[0.8, 0.2], [0.3, 0.7]], ["bad", "good"])
    user.action("power", powers)
    user.event("arrived", wm.bernoulli(0.2))
    user.next("queue", lambda queue, power, arrived: min(2 * queue or 1, 8) if arrived else 0)
    user.cost("backlog", lambda queue, power: queue * (not power))
    user.metric("heat", lambda power, link: power * (0.1 if link == "good" else 0.7))
    m = wm.Model()
    m.chain("weather", np.full((3, 3), 1 / 3))
    m.add(user, copies=copies)
    return m


def by_queue(m):
    return wm.priority(lambda queue, link, weather: queue * (link == "good") - weather).on(m)


def counted():
    m = users(1000)
    m.limit("power", at_least=330, at_most=360)
    return by_queue(m)


def tangled():
    m = users(9, [0, 0.5, 2.5])
    m.limit("heat", at_most=1.3)
    m.limit(["power_0", "power_1", "power_2"], at_least=1, at_most=3)
    m.allow(lambda power_3, power_4: not (power_3 and power_4))
    m.allow(lambda power_5, queue_5: power_5 > 0 or queue_5 < 8)
    m.allow(lambda power_6, link_6: power_6 < 1 or link_6 == "good")
    return wm.priority(lambda queue, power: queue * power**0.5 - power).on(m)


def upgrading():
    """The last of a part's moves that fits replaces its earlier ones."""
    m = users(9, [0, 1, 3])
    m.limit("power", at_most=11)
    return replace(wm.priority(lambda queue, power: power and queue / power).on(m), upgrades=True)


def colliding():
    """Scores and a payoff that depend on the number of senders, with many ties."""
    m, rng = users(12), np.random.default_rng(1)
    m.limit(["power_0", "power_1"], at_least=1, at_most=1)
    m.allow(lambda power_5, queue_5: power_5 > 0 or queue_5 < 8)
    scores = [
        Tensor((f"queue_{i}", "k", f"power_{i}"), rng.integers(-3, 4, (5, 3, 2)) / 4)
        for i in range(12)
    ]
    terms = [Tensor((f"power_{i}",), np.array([0.0, 1])) for i in range(12)]
    payoff = Tensor(("weather", "k"), rng.integers(8, size=(3, 13)) / 2)
    total = TotalChoice("k", terms, np.array([[0, 1], [2, 5], [6, 12]]), payoff)
    return replace(by_queue(m), scores=scores, total=total)


@pytest.mark.parametrize(
    "make", [counted, tangled, upgrading, colliding, lambda: by_queue(users(1))]
)
def test_priorities_choose_as_in_python(tmp_path, make):
    policy = make()
    firmware, action = Firmware(policy, tmp_path, CONTROLLER), np.empty(1000, np.int32)
    assert firmware.size < 4000
    states = np.random.default_rng(0).integers(
        policy.states.sizes, size=(200, len(policy.states.names))
    )
    firmware("reset")
    for state, given in zip(states, in_c(policy.states, states), strict=True):
        try:
            (expected,) = in_c(policy.actions, policy.actions_at(state[None]))
        except wm.ModelError:
            assert firmware("act", given, action) == -2
        else:
            assert firmware("act", given, action) == 0
            np.testing.assert_array_equal(action[: len(expected)], expected)
    given[1] = 3  # no queue has this length
    assert firmware("act", given, action) == -1


def drawn_controller(scored):
    """Two memories with random tables, which read a state, an action, an event and a next state."""
    rng, visible = np.random.default_rng(0), Space({"queue": range(2, 5)})
    actions, events = Space({"a": (0, 7), "b": ("x", "y", "z")}), Space({"ack": (True, False)})

    def memory(name, size, **reads):
        steps = [rng.integers(5, size=(5, values)) for values in reads.values()]
        following, possible = rng.integers(size, size=(size, 5)), rng.random((size, 5)) < 0.9
        return Memory(name, tuple(reads), steps, following, possible)

    memories = [memory("m#_0", 300, queue=3, a=2, ack=2), memory("m#_1", 4, b=3, next_queue=3)]
    states = Space({**visible.variables, "m#_0": range(300), "m#_1": range(4)})
    rows = Tensor(("m#_1", "queue", "m#_0"), rng.integers(6, size=(4, 3, 300)))
    scores = [
        Tensor(("m#_0", "a"), rng.random((300, 2))),
        Tensor(("m#_1", "b"), rng.random((4, 3))),
    ]
    table = wm.Policy(RuleChoices(states, Table("", range(6), rows)), actions)
    decision = ScorePolicy(states, actions, scores) if scored else table
    return FiniteController(visible, actions, events, memories, decision)


@pytest.mark.parametrize("scored", [False, True])
def test_a_controller_remembers_as_in_python(tmp_path, scored):
    policy, rng = drawn_controller(scored), np.random.default_rng(1)
    code = "int32_t observe(const int32_t *event) { return policy_observe(&c, event); }"
    firmware, controller = Firmware(policy, tmp_path, CONTROLLER + code), policy.controller()
    action, statuses = np.empty(2, np.int32), set()
    for slot in range(300):
        if not slot % 50:
            firmware("reset"), controller.reset()
            surprised = False
        queue, ack = int(rng.integers(2, 5)), bool(rng.integers(2))
        try:
            expected = controller.act(queue=queue)
        except wm.DataError:
            expected, surprised = controller.act(queue=queue), True
        assert firmware("act", np.int32([queue]), action) == surprised
        assert action.tolist() == [expected["a"], "xyz".index(expected["b"])]
        statuses.add(surprised)
        assert [firmware("act", np.int32([each]), action) for each in (5, queue)] == [-1, -3]
        assert [firmware("observe", np.int32([each])) for each in (2, ack)] == [-1, 0]
        try:
            surprised = bool(controller.observe(ack=ack))
        except wm.DataError:
            surprised = True
    assert statuses == {False, True}


def test_each_node_has_its_own_look_up(tmp_path):
    states = Space({"q_0": range(1, 4), "q_1": range(1, 4)})
    actions = Space({"go_0": (0, 5), "go_1": (0, 5), "beacon": ("off", "on")})
    table = np.array([[1, 0], [0.25, 0.75], [0, 1]])
    choices = [Tensor((f"q_{i}", f"go_{i}"), table) for i in range(2)]
    policy = LocalPolicy(states, actions, [*choices, Tensor(("beacon",), np.array([0.0, 1]))])
    code = """
int32_t go(const int32_t *x)
{ return policy_action_go_1(policy_lookup_go_1(x[0], (uint32_t)x[1])); }
int32_t on(void) { return policy_action_beacon(policy_lookup_beacon()) == POLICY_BEACON_ON; }"""
    firmware = Firmware(policy, tmp_path, code)
    cases = [1, -1], [2, 2**30 - 1], [2, 2**30], [3, 0], [4, 0]
    assert [firmware("go", np.int32(case)) for case in cases] == [0, 0, 5, 5, -1]
    assert firmware("on")
