"""Thresholds on sums, and the reasons for finding none."""

import pytest

import wavemdp as wm


def told(rule, size=8):
    m = wm.Model(discount=0.5)
    for name in "voice", "video":
        m.state(name, range(size))
        m.next(name, lambda: 0)
    m.chain("hour", [[0.5, 0.5]] * 2, values=["day", "night"])
    m.valid(lambda voice, video: voice + video < size + 2)
    m.action("admit", [0, 1])
    return wm.evaluate(m, rule).policy.thresholds()


@pytest.mark.parametrize(
    ("rule", "lines"),
    [
        (lambda voice, video: voice + video < 6, ["admit when voice + video <= 5"]),
        (lambda voice, video: voice + 3 * video < 9, ["admit when voice + 3 video <= 8"]),
        (lambda voice, video: voice > video, ["admit when voice - video >= 1"]),
        (
            lambda voice, video, hour: voice + video < (4 if hour == "day" else 7),
            [
                "hour = day: admit when voice + video <= 3",
                "hour = night: admit when voice + video <= 6",
            ],
        ),
    ],
)
def test_a_threshold_on_a_sum(rule, lines):
    assert told(rule) == lines


@pytest.mark.parametrize(
    ("rule", "size", "reason"),
    [
        (lambda voice: voice % 2, 8, "admit both rises and falls along voice."),
        (lambda voice, video: (voice + video) % 2, 8, "along each of voice, video, and no sum"),
        (lambda voice, video: voice**2 + video**2 < 6000, 120, "along voice, but too many to list"),
    ],
)
def test_no_thresholds_come_with_a_reason(rule, size, reason):
    found = told(rule, size)
    assert found == []
    assert reason in found.reason
    assert reason in repr(found)
