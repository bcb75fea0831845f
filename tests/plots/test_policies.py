"""Each kind of policy is drawn by the plot that suits it, and the other plot says which."""

import numpy as np
import pytest

import wavemdp as wm
from wavemdp.learning.parts.values import SimulatedValues


@pytest.fixture(scope="module")
def model():
    return wm.models.multi_access(transmitters=1, buffer_levels=3, channel_levels=2)


def test_a_plan_that_holds_a_table_is_mapped(model):
    plan = wm.plan(model)
    drawn, solved = (wm.plots.policy_map(each).axes[0] for each in (plan, wm.solve(model)))
    np.testing.assert_array_equal(drawn.images[0].get_array(), solved.images[0].get_array())
    with pytest.raises(wm.ModelError, match="Use policy_map"):
        wm.plots.priorities(plan)


def test_a_ranking_is_sent_to_priorities(model):
    policy = wm.priority(lambda buffer: buffer).on(model)
    with pytest.raises(wm.ModelError, match="use priorities"):
        wm.plots.policy_map(policy)
    with pytest.raises(wm.ModelError, match="at must be a dict"):
        wm.plots.priorities(policy, at=3)


@pytest.mark.parametrize("plot", [wm.plots.policy_map, wm.plots.priorities])
def test_no_plot_is_suggested_for_a_controller(plot):
    m = wm.Model(discount=0.5)
    m.chain("channel", [[0.9, 0.1], [0.1, 0.9]])
    m.start(channel=0)
    m.hide("channel")
    m.action("guess", [0, 1])
    m.event("right", lambda channel, guess: channel == guess)
    m.observe("right")
    m.cost("missed", lambda right: not right)
    with pytest.raises(wm.ModelError, match="controller with memory"):
        plot(wm.plan(m, gap=0.5, seed=0))


def test_random_choices_give_their_probability(model):
    result = wm.evaluate(model, lambda buffer_0: {0: 0.7, 1: 0.3} if buffer_0 == 1 else 0)
    ax = wm.plots.policy_map(result, "buffer_0", "channel_0").axes[0]
    written = [(text.get_position(), text.get_text()) for text in ax.texts]
    assert written == [((1, 0), "30%"), ((1, 1), "30%")]
    assert ax.get_xticks().tolist() == [0, 1, 2]


def test_few_values_are_drawn_where_each_takes_a_simulation(monkeypatch):
    model = wm.models.multi_access(transmitters=3)
    values = SimulatedValues(model, None, 0.9, 0)
    monkeypatch.setattr(SimulatedValues, "_from", lambda _, state, discount: sum(state))
    result = wm.Learned(values=values, method="auto", samples=1)
    assert len(wm.plots.sorted_values(result).axes[0].lines[0].get_ydata()) <= 20
