"""The plots of distributions, transients and delays."""

import runpy

import numpy as np
import pytest

import wavemdp as wm


@pytest.fixture(scope="module")
def result():
    m = wm.Model()
    m.state("queue", range(12))
    m.chain("link", [[0.9, 0.1], [0.3, 0.7]], values=["$up$", "down"])
    m.event("arrived", wm.bernoulli(0.3))
    m.event("served", lambda link: link != "down")
    m.next("queue", lambda queue, served, arrived: min(max(queue - served, 0) + arrived, 11))
    m.cost("backlog", lambda queue: queue)
    return wm.evaluate(m, criterion="average")


def test_bars_have_the_probabilities_and_text_stays_text(result):
    (ax,) = wm.plots.distribution_bars(result.distribution("link")).axes
    assert [bar.get_height() for bar in ax.patches] == pytest.approx([0.75, 0.25])
    assert [label.get_text() for label in ax.get_xticklabels()] == [r"\$up\$", "down"]


def test_curves_have_the_means_and_the_tail(result):
    slots = result.transient(9)
    (ax,) = wm.plots.transient_curves({"a": slots, "b": 2 * slots}, "backlog").axes
    np.testing.assert_allclose(ax.lines[1].get_ydata(), 2 * slots.backlog)
    delay = result.delay("queue", arrivals="arrived", departures="served")
    (line,) = wm.plots.delay_tail(delay).axes[0].lines
    assert line.get_ydata()[:9] == pytest.approx([delay.late(each) for each in range(9)])
    with pytest.raises(wm.ModelError, match="a result of delay"):
        wm.plots.delay_tail(result)


@pytest.mark.parametrize("name", ["call_admission", "airtime", "packet_delay"])
def test_the_examples_draw_their_figures(name, examples, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(examples / f"{name}.py"), run_name="__main__")
    assert (tmp_path / f"{name.replace('_', '-')}.png").stat().st_size
