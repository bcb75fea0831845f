"""The learning curve of one run, and the regret of some."""

from collections.abc import Mapping
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from wavemdp.core.results import Learned, Score
from wavemdp.core.support.errors import DataError, instance, number
from wavemdp.plots.style import COLOURS, axes, panel_grid, plain, sample_axis

_MOST_POINTS = 1000  # of one line; more would not show, and would swell a PDF


def score_curve(
    scores: Mapping[int, Score], label: str, myopic: Score | None = None, *, ax: Axes | None = None
) -> Figure:
    """Plot one learner's cost gap and policy error against the samples that it has used.

    `scores` maps numbers of samples to results of `score`, and `label` names the line. The score of
    the `myopic` policy is drawn as a level line. A given `ax` shows the cost gap alone.

    >>> figure = score_curve({100: Score(0.4, 0.2), 1000: Score(0.1, 0.01)}, "q")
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


def regret_curve(
    results: Learned | Mapping[str, Learned], gain: float | None = None, *, ax: Axes | None = None
) -> Figure:
    """Plot the regret of online learning: the cost paid so far, less `gain` for each slot.

    `results` is a result of `learn(online=True)` or of an `Agent`, or a dict of them by label.
    `gain` is the least long-run cost per slot; with rewards, it is minus the most reward. Without
    it, the figure shows the mean cost per slot so far.

    >>> import wavemdp as wm
    >>> run = wm.learn(wm.models.multi_access(transmitters=1), online=True, samples=100, seed=0)
    >>> regret_curve(run, 0.1).axes[0].get_ylabel()
    'Regret'
    """
    figure, ax = axes(ax)
    runs = results if isinstance(results, Mapping) else {getattr(results, "method", ""): results}
    for (label, result), colour in zip(runs.items(), cycle(COLOURS)):
        if "paid" not in instance("Each result", result, Learned, "one of learn").details:
            raise DataError(f"{label!r} holds no costs paid. Learn with online=True, or an Agent.")
        paid = result.details["paid"]
        slots = np.unique(np.linspace(1, len(paid), _MOST_POINTS).round().astype(int))
        totals = paid.cumsum()[slots - 1]
        line = totals / slots if gain is None else totals - number("gain", gain) * slots
        ax.plot(slots, line, color=colour, label=plain(label))
    ax.set(xlabel="Slots", ylabel="Mean cost per slot so far" if gain is None else "Regret")
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.grid(alpha=0.25, linewidth=0.5)
    if len(runs) > 1:
        ax.legend(frameon=False)
    return figure
