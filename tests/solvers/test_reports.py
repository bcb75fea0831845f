"""Thresholds, maps and the `solve` command."""

import io

import numpy as np
import pytest

import wavemdp as wm


def policy(rule, actions=(False, True)):
    m = wm.Model(discount=0.5)
    m.chain("queue", np.eye(6))
    m.chain("link", np.eye(3), values=["$down$", "weak", "up"])
    m.valid(lambda queue, link: queue < 5 or link == "up")
    m.action("send", actions)
    return wm.evaluate(m, rule).policy


@pytest.mark.parametrize(
    ("rule", "lines"),
    [
        (lambda queue: queue >= 3, ["send when queue >= 3"]),
        (lambda queue: queue < 2, ["send when queue <= 1"]),
        (lambda: True, ["always send"]),
        (lambda link: link != "$down$", ["send when link in (weak, up)"]),
        (lambda queue: queue % 2 == 1, []),
        (
            lambda queue, link: link == "up" and queue >= 2,
            ["link in ($down$, weak): never send", "link = up: send when queue >= 2"],
        ),
        (
            lambda queue: wm.bernoulli(0.25) if queue == 2 else queue > 2,
            ["send with probability 0.25 when queue = 2; send when queue >= 3"],
        ),
    ],
)
def test_thresholds(rule, lines):
    assert policy(rule).thresholds() == lines


def test_thresholds_of_several_levels():
    assert policy(lambda queue: min(queue // 2, 1) * 4, [0, 2, 4]).thresholds() == [
        "send = 0 when queue <= 1; send = 4 when queue >= 2"
    ]


def picture(*given, **options):
    figure = wm.plots.policy_map(*given, **options)
    figure.savefig(io.BytesIO(), dpi=20)
    return np.asarray(figure.axes[0].images[0].get_array())


def test_a_map_shows_actions_mixtures_and_invalid_states():
    drawn = picture(policy(lambda queue: wm.bernoulli(min(queue / 2, 1))), "queue", "link")
    assert drawn.shape == (3, 6, 4) and drawn[:, 5, 3].tolist() == [0, 0, 1]
    assert drawn[0, 1] == pytest.approx((drawn[0, 0] + drawn[0, 2]) / 2)
    assert (drawn[0, 0] != drawn[0, 2]).any()


def test_ties_do_not_speckle_a_map():
    result = wm.solve(wm.models.multi_access(combine="sum", collision_cost=9), tol=1e-3)
    drawn = picture(result, "channel_0", "channel_1", at={"buffer_0": 9, "buffer_1": 9})
    assert len(np.unique(drawn[range(3), range(3)], axis=0)) == 1


def test_a_chain_shows_its_values():
    result = wm.solve(wm.models.arq())
    at = {"attempt_0": 1, "sending_0": 0, "attempt_1": 1, "sending_1": 0}
    drawn = picture(result, "queue_0", "queue_1", at=at)
    assert drawn[1, 4] == pytest.approx(result.value(queue_0=4, queue_1=1, **at))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"x": "qeue"}, "Did you mean 'queue'"),
        ({"at": {"queue": 9}}, "queue takes"),
        ({"x": "queue", "at": {"queue": 1}}, "different variables"),
        ({"action": "sned"}, "Did you mean 'send'"),
    ],
)
def test_bad_maps(options, words):
    with pytest.raises(wm.ModelError, match=words):
        wm.plots.policy_map(policy(lambda: True), **options)


def test_the_command_within_a_budget(cli, examples, tmp_path):
    words = "solve", examples / "age_of_information.py", "--average", "--subject-to"
    facts = cli.json(*words, "attempts <= 0.35", "--plot", tmp_path / "map.png")
    assert (facts["gain"], facts["metrics"]["attempts"]) == pytest.approx((3.55, 0.35))
    assert (tmp_path / "map.png").stat().st_size
    assert "send when age >= 4" in cli(*words, "attempts<=0.4")
    assert "least achievable attempts is 0" in cli.error(*words, "attempts<=-1")
    assert "in quotes" in cli.error(*words, "attempts=0.3")
    assert "finite number" in cli.error(*words, "attempts<=0,3")


def test_the_command_over_a_horizon(cli, examples):
    facts = cli.json("solve", examples / "age_of_information.py", "--horizon", 2)
    assert facts["start_value"] == pytest.approx(1 + 1.5)


def test_the_command_traces_a_frontier(cli, examples, tmp_path):
    words = "solve", examples / "delay_power.py", "--average", "--frontier", "power"
    facts = cli.json(*words, "--out", tmp_path / "c.csv", "--plot", tmp_path / "c.svg")
    assert facts["corners"][0] == pytest.approx({"budget": 1.2, "cost": 3})
    table = np.loadtxt(tmp_path / "c.csv", delimiter=",", skiprows=1)
    assert table[-1] == pytest.approx([2, 1])
