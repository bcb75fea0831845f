import numpy as np
import pytest

import wavemdp as wm
from wavemdp.models import delayed_report, gilbert_elliott


@pytest.mark.parametrize("delay", [1, 3])
def test_a_report_is_the_level_of_some_slots_ago(delay):
    channel = wm.Model()
    channel.chain("link", [[0.7, 0.3], [0.4, 0.6]], ["up", "down"])
    channel.start(link="down")
    late = delayed_report(channel, delay)
    assert list(late.network.visible) == ["link_report"] and not channel.network.hidden
    late.cost("both_up", lambda link, link_report: link == link_report == "up")
    expected = 4 / 7 * np.linalg.matrix_power([[0.7, 0.3], [0.4, 0.6]], delay)[0, 0]
    assert wm.evaluate(late, criterion="average").gain == pytest.approx(expected)
    assert wm.evaluate(late, horizon=delay + 1).start_value == 0


def test_what_cannot_be_reported_is_refused():
    channel = gilbert_elliott(0.1, 0.3)
    for part, delay in (channel, 0), (delayed_report(channel, 1), 1), (wm.Model(), 1), ([[1]], 1):
        with pytest.raises(wm.ModelError):
            delayed_report(part, delay)
