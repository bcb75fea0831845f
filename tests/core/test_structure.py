"""A structure shows a learner the shape of a model, and none of its numbers."""

import dataclasses
from collections.abc import Mapping

import numpy as np
import pytest

import wavemdp as wm


def plain(value):
    """Everything that a value holds, as nested lists that compare by content."""
    if dataclasses.is_dataclass(value):
        return [plain(getattr(value, each.name)) for each in dataclasses.fields(value)]
    if isinstance(value, Mapping):
        return plain(list(value.items()))
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    return value.tolist() if isinstance(value, np.ndarray) else value


def network(arrival, stay, power, weight, copies=3):
    user = wm.Model()
    user.state("queue", range(3))
    user.chain("channel", [[stay[0], 1 - stay[0]], [1 - stay[1], stay[1]]])
    user.action("send", [0, 1])
    user.event("arrived", lambda channel: wm.bernoulli(arrival[channel]))
    user.next("queue", lambda queue, send, arrived: min(max(queue - send, 0) + arrived, 2))
    user.metric("power", lambda channel, send: power[channel] * send)
    user.cost("bill", lambda power, queue: power + weight * queue)
    m = wm.Model(discount=0.9)
    m.add(user, copies=copies)
    m.limit("send", at_most=1)
    return m


@pytest.mark.parametrize(
    "numbers",
    [((0.5, 0.5), (0.5, 0.5), (0, 0), 0), ((0.9, 0.1), (0.2, 0.8), (7, 7), -1)],
)
def test_the_structure_is_the_same_whatever_the_probabilities_and_costs(numbers):
    usual = wm.Structure.of(network((0.1, 0.6), (0.9, 0.7), (1, 4), 2))
    assert plain(wm.Structure.of(network(*numbers))) == plain(usual)


def test_an_event_declares_under_which_actions_a_cost_reads_a_variable():
    for weight in 0, 0.5, 1:
        masks = wm.Structure.of(wm.models.multi_access(1, backlog_weight=weight)).cost_masks
        assert plain(masks[:2]) == [
            ["buffer_0", [["send_0"], [True, False]]],
            ["channel_0", [["send_0"], [False, True]]],
        ]


def test_moves_keep_to_the_limits_and_pass_through_totals():
    user = wm.Model()
    user.action("send", [0, 1])
    m = wm.Model()
    m.add(user, copies=4)
    m.limit("send", at_least=1, at_most=2)
    m.event("senders", wm.total("send"))
    m.state("heard", range(5))
    m.next("heard", lambda senders: senders)
    structure = wm.Structure.of(m)
    assert structure.parents("heard") == ("send_0", "send_1", "send_2", "send_3")
    assert structure.moves("heard").tolist() == [[False, True, True, False, False]] * 5


def test_a_structure_of_many_parts_lists_nothing_over_all_of_them():
    m = network((0.1, 0.6), (0.9, 0.7), (1, 4), 2, copies=500)
    m.limit("power", at_most=50)
    structure = wm.Structure.of(m)
    assert structure.parents("queue_499") == ("queue_499", "channel_499", "send_499")
    assert len(structure.blocks) == 1000
