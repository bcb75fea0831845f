"""The learning curve of one run."""

from collections.abc import Mapping

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from wavemdp.core.results import Score
from wavemdp.core.support.errors import instance
from wavemdp.plots.style import axes, panel_grid, plain, sample_axis


def score_curve(
    scores: Mapping[int, Score], label: str, myopic: Score | None = None, *, ax: Axes | None = None
) -> Figure:
    """Cost gap and policy error against real samples, beside the myopic policy's.

    A given `ax` shows the cost gap alone.
    """
    for score in instance("scores", scores, Mapping, "a dict of samples and scores").values():
        instance("Each score", score, Score, "a result of score")
    figure, panels = (axes(ax)[0], [ax]) if ax else panel_grid(2, 3.8)
    for panel, name in zip(panels, ("cost_gap", "policy_error"), strict=False):
        found = [getattr(each, name) for each in scores.values()]
        panel.plot(list(scores), found, "o-", label=plain(label), clip_on=False)
        if myopic is not None:
            panel.axhline(getattr(myopic, name), color="grey", linestyle="--", label="myopic")
        sample_axis(panel, list(scores), "Real samples")
        panel.set(ylabel=name.replace("_", " ").capitalize(), ylim=(0, None))
    panels[0].yaxis.set_major_formatter(PercentFormatter(1))
    panels[0].legend(frameon=False)
    return figure
