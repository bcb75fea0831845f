"""The learning curve of one run."""

from collections.abc import Mapping

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from wavemdp.core.results import Score
from wavemdp.plots.style import axes, plain


def score_curve(
    scores: Mapping[int, Score], label: str, myopic: Score | None = None, *, ax: Axes | None = None
) -> Figure:
    """Policy error against real samples, beside the myopic policy's."""
    figure, ax = axes(ax)
    ax.plot(list(scores), [each.policy_error for each in scores.values()], "o-", label=plain(label))
    if myopic is not None:
        ax.axhline(myopic.policy_error, color="grey", linestyle="--", label="myopic")
    ax.set(xscale="log", xlabel="Real samples", ylabel="Policy error", ylim=(0, None))
    ax.legend(frameon=False)
    return figure
