"""Controllers with a memory, and the refusal of policies that read hidden states."""

from dataclasses import replace

import numpy as np
import pytest
from hidden_models import MIX, access, rate_control

import wavemdp as wm
from wavemdp.core.language.caps import capped


def lamp():
    """A lamp that never comes back on, and costs 1 to guess wrong."""
    m = wm.Model(0.9)
    m.chain("lamp", [[1, 0], [0.2, 0.8]])
    m.start(lamp=1)
    m.hide("lamp")
    m.action("guess", [0, 1])
    m.event("lit", lambda lamp: lamp)
    m.event("private", lambda lamp: lamp)
    m.observe("lit")
    m.cost("wrong", lambda guess, lamp: guess != lamp)
    return m


def test_a_memory_is_not_taken_for_a_capped_count():
    model = access(MIX[:3])
    attached = wm.evaluate(model, wm.plan(model, gap=0.01, seed=0)).model.network
    assert attached.states.sizes[-1] >= 4 and not capped(attached)


def test_an_impossible_observation_is_reported_and_the_controller_goes_on():
    controller = wm.plan(lamp(), seed=0).policy.controller()
    for lit, guess in (1, 1), (0, 1), (0, 0):
        assert controller.act() == guess
        controller.observe(lit=lit)
    controller.act()
    with pytest.raises(wm.DataError, match=r"impossible.*lit=1"):
        controller.observe(lit=1)
    assert controller.act() == 1  # it believes what it saw
    with pytest.raises(wm.ModelError, match="lit takes"):
        controller.observe(lit=7)
    controller.observe(lit=0)  # a correction
    assert controller.act() == 0
    with pytest.raises(wm.ModelError, match="Call observe"):
        controller.act()


def test_an_impossible_next_state_is_reported_once():
    controller = wm.plan(rate_control(), gap=0.05, seed=0).policy.controller()
    controller.act(queue=0)
    controller.observe(acked=0)
    with pytest.raises(wm.DataError, match="next_queue=9"):
        controller.act(queue=9)
    assert controller.act(queue=9) in (1, 2, 3)


def test_a_controller_is_no_function_of_the_state_and_fits_only_its_model():
    policy = wm.plan(lamp(), seed=0).policy
    with pytest.raises(wm.ModelError, match="controller"):
        policy()
    with pytest.raises(wm.ModelError, match="another model"):
        wm.simulate(rate_control(), policy, steps=5)
    (memory,) = policy.memories
    with pytest.raises(wm.ModelError, match="do not fit"):
        replace(policy, memories=[replace(memory, following=memory.following + 99)]).verify()


@pytest.mark.parametrize("policy", [lambda lamp: lamp, np.array([0, 1])])
def test_a_policy_that_reads_a_hidden_state_is_refused(policy):
    for call in wm.evaluate, lambda *given: wm.monte_carlo(*given, steps=10):
        with pytest.raises(wm.ModelError, match="'lamp', which is hidden"):
            call(lamp(), policy)


def test_a_priority_on_a_hidden_state_is_refused():
    with pytest.raises(wm.ModelError, match="'channel_0', which is hidden"):
        wm.simulate(access(MIX[:2]), wm.priority(lambda channel: channel), steps=5)


def test_a_users_controller_is_told_only_what_is_visible_or_observed():
    class Echo:
        def __init__(self):
            self.told = []

        def act(self, **state):
            assert not state
            return 1

        def observe(self, **events):
            self.told.append(events)

    class Spy(Echo):
        def observe(self, private):
            pass

    wm.simulate(lamp(), echo := Echo(), steps=1)
    assert echo.told == [{"lit": 1}]
    assert wm.evaluate(lamp(), np.array([0, 0])).start_value == pytest.approx(1 / (1 - 0.72))
    with pytest.raises(wm.ModelError, match="'private', which is not observed"):
        wm.simulate(lamp(), Spy(), steps=1)
