"""The forms that a policy may take, and the lazy arrays of results."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import wavemdp as wm
from wavemdp.named import open_model


@pytest.fixture
def model(examples):
    return open_model(str(examples / "retransmit.py"))


def test_every_form_of_a_policy_gives_the_same_values():
    model = wm.models.multi_access(buffer_levels=3, channel_levels=2)
    buffers = model.network.states.multi_indices()[:, [0, 2]]
    array = (buffers > 1) @ [2, 1]
    forms = [
        lambda buffer: [each > 1 for each in buffer],
        lambda buffer_0, buffer_1: {"send_1": buffer_1 > 1, "send_0": buffer_0 > 1},
        lambda buffer: {(buffer[0] > 1, buffer[1] > 1): 1.0},
        np.eye(4)[array],
        wm.evaluate(model, array).policy,
    ]
    for form in forms:
        np.testing.assert_allclose(
            wm.evaluate(model, form).values, wm.evaluate(model, array).values, atol=2e-6
        )
        log = wm.simulate(model, form, steps=300, seed=0)
        assert (log.actions == array[log.space.index(log.states)]).all()


def test_a_randomised_rule(model):
    def rule(queue):
        return {True: 0.25, False: 0.75} if queue else False

    policy = wm.evaluate(model, rule).policy
    assert policy(queue=1, tries=0, channel=0) == {False: 0.75, True: 0.25}
    log = wm.simulate(model, policy, steps=20_000, seed=0)
    assert log.actions[log.states[:, 0] > 0].mean() == pytest.approx(0.25, abs=0.02)
    with pytest.raises(wm.ModelError, match="probabilities"):
        np.asarray(policy)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (None, "Give a policy"),
        (lambda: True, "send=True at queue=0.*not allowed"),
        (np.ones(66), "send=True at queue=0.*not allowed"),
        (lambda queue: queue, "returns 2.*queue=2"),
        (lambda qeue: 0, "Did you mean 'queue'"),
        (lambda next_queue: 0, "reads the current state"),
        (np.zeros(65), r"not \(65,\)"),
        (np.full(66, np.nan), "Entry 0"),
        (np.full((66, 2), 0.4), "not a distribution"),
        ("greedy", "array of numbers"),
    ],
)
def test_bad_policies(model, policy, message):
    with pytest.raises(wm.ModelError, match=message):
        wm.evaluate(model, policy)


def test_a_policy_of_another_model_is_refused(model):
    other = wm.solve(wm.models.multi_access(transmitters=1, buffer_levels=11))  # also 66 states
    for call in wm.evaluate, wm.score, lambda *given: wm.simulate(*given, steps=1):
        with pytest.raises(wm.ModelError, match="belongs to another model"):
            call(model, other.policy)


def test_variables_in_another_order_are_matched_by_name():
    def build(order):
        m = wm.Model(discount=0.9)
        for name in "xy"[::order]:
            m.chain(name, np.full((3, 3), 1 / 3), values=[0, 1, 2][::order])
        m.action("go", ["no", "yes"][::order])
        m.cost("c", lambda x, y, go: 2 * x - y - 0.5 if go == "yes" else 0)
        return m

    assert wm.score(build(1), wm.solve(build(-1))).policy_error == 0


def test_single_states_are_read_without_the_whole_array(model, monkeypatch):
    result = wm.solve(wm.models.multi_access(transmitters=4, buffer_levels=2, channel_levels=12))
    whole = np.asarray(result.values)
    monkeypatch.setattr("wavemdp.core.support.memory.ALWAYS_FITS", 0)
    monkeypatch.setattr("wavemdp.core.support.memory.available", lambda: 10**6)
    state = result.values.states.decode(result.values.states.multi_indices(12_345))
    assert (result.value(**state), result.values[12_345]) == pytest.approx([whole[12_345]] * 2)
    with pytest.raises(wm.ModelError, match=r"331,776 states needs about 2\.65 MB"):
        np.asarray(result.values)


def test_bad_states_are_named(model):
    result = wm.solve(model)
    for state, message in [
        ({"queue": 0, "tries": 0}, "Give a value for channel"),
        ({"queue": 11, "tries": 0, "channel": 0}, "not 11"),
        ({"queue": 0, "trys": 0, "channel": 0}, "Did you mean 'tries'"),
    ]:
        with pytest.raises(wm.ModelError, match=message):
            result.value(**state)
    with pytest.raises(wm.ModelError, match="not a valid state"):
        wm.evaluate(wm.models.arq(1)).value(queue_0=0, attempt_0=2, sending_0=0)


def test_several_threads_may_solve_one_model():
    model, discounts = wm.models.multi_access(3, 8, 4, channel_memory=0.5), [0.5, 0.6, 0.7, 0.8]

    def values(discount):
        return np.asarray(wm.solve(model, discount=discount).values)

    alone = list(map(values, discounts))
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(values, discounts)), alone)


def test_the_number_of_threads_changes_nothing():
    code = (
        "import zlib, numpy, wavemdp as wm\n"
        "for memory in 0, 0.7:\n"
        "    result = wm.solve(wm.models.multi_access(3, channel_memory=memory))\n"
        "    print(zlib.crc32(numpy.asarray(result.values)))"
    )
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", code], env=os.environ | {"NUMBA_NUM_THREADS": n}
        )
        for n in "13"
    }
    assert len(outputs) == 1
