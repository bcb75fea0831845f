"""Parts, limits and totals, against brute force."""

import itertools
import math
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import wavemdp as wm
from wavemdp.core.factors.tables import identity
from wavemdp.core.language import checks
from wavemdp.core.language.builder import Builder
from wavemdp.core.language.totals import Total
from wavemdp.core.overview import overview

seeds = st.integers(0, 2**32 - 1)


def user(success=0.8, levels=3, senders=None):
    """A queue whose sender shares the channel with the others, if it is told of them."""
    part = wm.Model()
    part.state("queue", range(levels))
    part.action("send", [0, 1])
    if senders is None:
        part.event("senders", 1)
    else:
        part.input("senders", range(senders + 1))
    part.allow(lambda queue, send: queue > 0 or not send)
    # It divides by zero where a user sends and nobody does, which only the total rules out.
    part.event("acked", lambda send, senders: wm.bernoulli(success / senders) if send else 0)
    part.event("arrived", wm.bernoulli(0.3))
    part.next("queue", lambda queue, acked, arrived: min(queue - acked + arrived, levels - 1))
    part.cost("backlog", lambda queue: queue)
    part.metric("power", lambda queue, send: send * 0.1 * (1 + queue))
    return part


def cell(count, part=None, rule=None):
    m = wm.Model(discount=0.9)
    m.add(part or user(senders=count), copies=count)
    if "senders" not in m.declared.groups:
        m.event("senders", rule or wm.total("send"))
    return m


def values(model):
    return np.asarray(wm.solve(model, tol=1e-9).values)


@settings(max_examples=150)
@given(seeds)
def test_the_listed_actions_are_those_that_keep_the_limits(seed):
    rng, m = np.random.default_rng(seed), wm.Model()
    m.chain("x", np.eye(2))
    choices = [rng.permutation(6)[: rng.integers(1, 4)] - 1 for _ in range(rng.integers(2, 6))]
    names = [f"a{i}" for i in range(len(choices))]
    for name, each in zip(names, choices, strict=True):
        m.action(name, each / 10)
    m.metric(
        "both", lambda first, last, x: first * last * 10 + x / 10, inputs=["a0", names[-1], "x"]
    )
    joint = np.array(list(itertools.product(*choices)))
    keep = np.ones((2, len(joint)), bool)
    for _ in range(rng.integers(1, 4)):
        picked = rng.permutation(len(names) + 1)[: rng.integers(1, 4)]
        columns = [np.column_stack([joint, joint[:, 0] * joint[:, -1] + x]) for x in (0, 1)]
        use = np.array(columns)[..., picked].sum(axis=-1)
        low, high = sorted(rng.choice(use[0], 2) + np.array([-1, 1]) * rng.integers(0, 3, 2))
        low, high = [(low, high), (None, high), (low, None)][rng.integers(3)]
        bounds = {k: v / 10 for k, v in {"at_least": low, "at_most": high}.items() if v is not None}
        m.limit([[*names, "both"][i] for i in picked], **bounds)
        keep &= (use >= (-99 if low is None else low)) & (use <= (99 if high is None else high))
    if not keep.any(axis=1).all():
        with pytest.raises(wm.ModelError, match=r"cannot be met|No allowed action meets"):
            m.check()
        return
    actions = m.network.actions
    listed, every = actions.multi_indices(), np.array(list(np.ndindex(*actions.sizes)))
    numbers = actions.index(every)
    assert numbers[numbers >= 0].tolist() == list(range(actions.size))
    assert listed.tolist() == every[numbers >= 0].tolist()
    for x in 0, 1:
        allowed = numbers >= 0
        for rule in m.network.allowed:
            allowed &= rule.at({"x": x} | actions.named(every))
        assert allowed.tolist() == keep[x].tolist()


def test_two_of_two_hundred_are_listed_and_more_are_refused():
    m = cell(200, user())
    with pytest.raises(wm.ModelError, match=r"1\.6e60 joint actions.*65,536"):
        m.network.actions.multi_indices()
    with pytest.raises(wm.ModelError, match=r"2\.7e95 states are too many"):
        m.network.states.multi_indices([0])
    m.limit("send", at_most=20)
    assert not m.network.actions.numberable
    m.limit("send", at_most=2)
    listed = m.network.actions.multi_indices()
    assert len(np.unique(listed, axis=0)) == len(listed) == 1 + 200 + math.comb(200, 2)
    assert listed.sum(axis=1).max() == 2


@pytest.mark.parametrize(("name", "bound"), [("send", 1), ("senders", 2), ("power", 0.3)])
def test_a_limit_solves_as_the_same_allow_rule_does(name, bound):
    limited, ruled = cell(3), cell(3, rule=lambda send: sum(send))
    limited.limit(name, at_most=bound)
    ruled.allow(lambda use: np.sum(use) <= bound + 1e-9, inputs=[name])
    np.testing.assert_allclose(values(limited), values(ruled), atol=1e-7)


def test_a_limit_inside_a_part_holds_in_each_copy():
    pair, m = cell(2, user(levels=2)), wm.Model(0.9)
    pair.limit("send", at_most=1)
    m.add(pair, copies=2)
    assert m.network.actions.size == 9
    np.testing.assert_allclose(values(m), np.add.outer(values(pair), values(pair)).ravel())


@pytest.mark.parametrize("count", [3, 300])
def test_limits_that_cannot_be_met_name_the_state(count):
    m = cell(count)
    m.limit("send", at_least=1)
    with pytest.raises(wm.ModelError, match=r"limit on send cannot be met.*at queue_0.*=0"):
        m.check()


def test_only_the_states_that_can_be_together_must_meet_a_limit():
    def needing(need):
        part = wm.Model()
        part.input("phase", [0, 1])
        part.action("on", [0, 1])
        part.allow(lambda phase, on: on or phase != need)
        return part

    m = wm.Model()
    m.chain("phase", np.full((2, 2), 0.5))
    m.add([needing(0)] * 30 + [needing(1)] * 40)
    m.limit("on", at_most=40)
    m.check()
    m.limit("on", at_most=39)
    with pytest.raises(wm.ModelError, match="at phase=1"):
        m.check()


MISTAKES = {
    "at_most= or at_least=": lambda m: m.limit("send"),
    "at_least=2 is above at_most=1": lambda m: m.limit("send", at_least=2, at_most=1),
    "at_least=3 is above at_most=2": lambda m: (
        m.limit("send", at_least=3),
        m.limit("senders", at_most=2),
    ),
    "at_most must be a finite number": lambda m: m.limit("send", at_most="2"),
    "Did you mean 'send'": lambda m: m.limit("sedn", at_most=1),
    "counts 'send_1' twice": lambda m: m.limit(["send", "send_1"], at_most=1),
    "depends on 'acked_0', which is not known": lambda m: m.limit("acked", at_most=1),
    "depends on no action": lambda m: m.limit("queue", at_most=1),
    "'mode' takes 'on', 'off'": lambda m: (
        m.action("mode", ["on", "off"]),
        m.limit("mode", at_most=1),
    ),
    "a product can only be a cost": lambda m: m.event("all", wm.product("power")),
    "To bound a total, use limit": lambda m: m.allow(lambda senders: senders < 2),
    "limit is 10,000": lambda m: m.add(wm.models.random_walk(2), copies=10_001),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_named(message):
    m = cell(40)
    with pytest.raises(wm.ModelError, match=message):
        MISTAKES[message](m)
        m.check()


@settings(max_examples=50)
@given(seeds)
def test_a_total_and_its_running_sum_add_up(seed):
    rng = np.random.default_rng(seed)
    unit = rng.choice([1, 2, 0.1, 1 / 3, 1e-9])
    terms = {f"x{i}": tuple((rng.permutation(9)[:4] - 2) * unit) for i in range(rng.integers(1, 9))}
    total = Total.over("The total", terms)
    columns = {name: rng.integers(4, size=50) for name in terms}
    expected = sum(np.array(terms[name])[column] for name, column in columns.items())
    index = sum(steps[columns[name]] for name, steps in zip(terms, total.steps, strict=True))
    for key, table in total.running_sum("total").items():
        columns[key] = table.rows.at(columns)
    assert columns["total"].tolist() == index.tolist()
    np.testing.assert_allclose(np.array(total.values)[index] / unit, expected / unit, atol=1e-9)


def test_a_total_of_values_with_no_common_step_is_refused():
    with pytest.raises(wm.ModelError, match="common step"):
        Total.over("The total", {"a": (0, 1), "b": (0, math.pi)})


@pytest.mark.parametrize("name", ["send", "queue", "arrived", "power"])
def test_a_total_solves_as_a_table_over_the_copies_does(name):
    solved = []
    for rule, reads in (wm.total(name), None), (lambda each: np.sum(each), [name]):
        m = cell(3)
        m.event("sum", rule, inputs=reads)
        m.cost("square", lambda sum: sum**2)
        solved.append(values(m))
    np.testing.assert_allclose(*solved, atol=1e-7)


def test_a_total_of_many_random_events_has_its_binomial_moments():
    source, m = wm.Model(), wm.Model(discount=0)
    source.event("on", wm.bernoulli(0.3))
    m.chain("x", [[1]])
    m.add(source, copies=100)
    m.event("load", wm.total("on"))
    m.cost("square", lambda load: load**2)
    m.metric("mean", wm.total("on"))
    assert dict(wm.solve(m).metrics) == pytest.approx({"square": 21 + 30**2, "mean": 30})


@pytest.mark.parametrize("searched", [0, checks.MOST_TABLES_SEARCHED])
def test_faults_are_judged_with_totals_and_limits(searched, monkeypatch):
    monkeypatch.setattr(checks, "MOST_TABLES_SEARCHED", searched)
    m = cell(5, user(senders=2))
    with pytest.raises(wm.ModelError, match=r"input 'senders' returns 3.*at senders=3"):
        m.check()
    m.limit("send", at_most=2)
    m.cost("spare", lambda send_3, queue_3: 1 / queue_3 if send_3 else 0)
    m.check()
    with pytest.raises(wm.ModelError, match=r"ZeroDivisionError.*send_0=1, senders=0"):
        cell(5, rule=wm.total("arrived")).check()


def test_a_copy_that_is_treated_differently_is_checked_too():
    part, m = wm.Model(), wm.Model()
    part.chain("x", [[1]])
    part.input("gain", [0, 1])
    part.cost("loss", lambda gain: 1 / gain)
    m.add(part, copies=600)
    m.event("gain", 1)
    m.check()
    m.event("gain_599", wm.bernoulli(0.5))
    with pytest.raises(wm.ModelError, match="Cost 'loss' of copy 599 raises ZeroDivisionError"):
        m.check()


def test_parts_know_their_kind_shape_and_sources():
    m = wm.Model(0.9)
    m.add(
        [
            user(0.8, senders=4),
            user(0.5, senders=4),
            user(0.8, senders=4),
            user(levels=4, senders=4),
        ]
    )
    m.event("senders", wm.total("send"))
    network = m.network
    assert [[p.suffix for p in kind] for kind in network.kinds] == [["_0", "_2"], ["_1"], ["_3"]]
    assert [len(shape) for shape in network.shapes] == [3, 1]
    part = network.parts[1]
    assert (part.key("queue"), network.owners["acked_1"]) == ("queue_1", part)
    assert list(network.sources(part).values()) == ["senders"]
    # Alone, a part chooses the total too, among those that its own action can be part of.
    (mask,) = network.alone(part).action_masks
    assert mask.on(["queue", "send", "senders"])[1].tolist() == [[1, 1, 1, 1, 0], [0, 1, 1, 1, 1]]


def test_a_part_alone_keeps_its_shared_chain_start_and_costs():
    def paying(weight):
        part = wm.Model()
        part.chain("on", [[0.5, 0.5], [0.1, 0.9]])
        part.input("price", [1, 3])
        part.metric("bill", lambda on, price: weight * on * price)
        return part

    m = wm.Model(0.9)
    m.chain("price", [[0.7, 0.3], [0.4, 0.6]], values=[1, 3])
    m.add([paying(1), paying(2)])
    m.cost("paid", wm.total("bill"))
    m.start(price=3, on_1=1)
    alone = [wm.Model(0.9, declared=m.network.alone(part).declared) for part in m.network.parts]
    shares = [wm.solve(each, tol=1e-9).start_value for each in alone]
    assert sum(shares) == pytest.approx(wm.solve(m, tol=1e-9).start_value)


def test_thousands_of_copies_are_held_shown_and_saved_once(tmp_path):
    m = cell(2000)
    m.limit("send", at_most=200)
    nodes = m.network.nodes.values()
    assert len({id(node.rows.data) for node in nodes if not isinstance(node, Total)}) < 10
    assert "state queue_0 to queue_1999: 0, 1, 2" in repr(m)
    assert max(map(len, map(str, [m, m._repr_html_(), m.network.states, overview(m)]))) < 1000
    m.save(path := tmp_path / "cell.wmdp")
    assert path.stat().st_size < 60_000  # mostly the 2,000 chances of success
    assert [len(kind) for kind in wm.load(path).network.kinds] == [2000]


def test_a_saved_model_keeps_its_parts_in_their_place(tmp_path):
    m = wm.Model(0.9)
    m.chain("before", [[0.5, 0.5], [0.2, 0.8]])
    m.add(cell(2))
    m.chain("between", [[0.9, 0.1], [0.2, 0.8]])
    m.add([wm.models.random_walk(2), wm.models.random_walk(3)])
    m.cost(
        "extra", lambda before, between, level, senders: before + 2 * between * senders + level[1]
    )
    m.limit("power", at_most=0.3)
    m.start(queue=1)
    (result := wm.solve(m)).save(tmp_path / "result.wmdp")
    for back in wm.load(tmp_path / "result.wmdp"), pickle.loads(pickle.dumps(result)):
        assert list(back.model.network.nodes) == list(m.network.nodes)
        assert len(back.model.network.parts) == 4
        assert wm.solve(back.model).start_value == result.start_value
        np.testing.assert_array_equal(back.policy, result.policy)


@pytest.mark.parametrize(("state", "parts"), [("channel", 2), ("level_1", 0)])
def test_a_table_that_the_builder_replaces_is_saved(state, parts, tmp_path):
    m = wm.Model()
    m.add(wm.models.gilbert_elliott(0.1, 0.3))
    m.add(wm.models.random_walk(2), copies=2)
    Builder(m).next(state, identity(state, range(2)))
    assert len(m.network.parts) == parts
    m.save(tmp_path / "model.wmdp")
    assert wm.load(tmp_path / "model.wmdp").declared.next_table(state).conditionals is None


def test_the_builder_carries_limits_over():
    (m := cell(4)).limit("power", at_most=0.2)
    builder = Builder.over(m.network.states, m.network.actions)
    for name, levels in m.network.states.variables.items():
        builder.next(name, identity(name, levels))
    built = builder.model.network
    assert built.actions.multi_indices().tolist() == m.network.actions.multi_indices().tolist()
    assert (built.allowed[-1].data == m.network.allowed[-1].data).all()


def test_a_clash_of_names_leaves_the_model_as_it_was():
    m = cell(2)
    before = repr(m), values(m).tolist()
    with pytest.raises(wm.ModelError, match="declared twice"):
        m.add([wm.models.random_walk(2), user()])
    assert (repr(m), values(m).tolist()) == before


def test_no_next_value_is_needed_after_a_stop():
    def counter(last):
        m = wm.Model(0.9)
        m.state("slot", range(3))
        m.stop(lambda slot: slot == last)
        m.next("slot", lambda slot: slot + 1)
        m.cost("time", 1)
        return m

    np.testing.assert_allclose(values(m := counter(2)), [2.71, 1.9, 1])
    m.metric("read", lambda next_slot: next_slot)
    for faulty in m, counter(1):
        with pytest.raises(wm.ModelError, match="returns 3"):
            faulty.check()


def test_the_built_in_networks_take_hundreds_of_users():
    assert wm.models.arq(300).network.states.size == 41**300
    assert wm.models.multi_access(300, combine="sum").network.actions.size == 2**300
