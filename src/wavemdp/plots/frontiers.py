"""Trade-off curves."""

from collections.abc import Mapping

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from wavemdp.core.results import Solution
from wavemdp.core.support.errors import choose, instance
from wavemdp.plots.style import axes, plain
from wavemdp.solvers.budgets.frontier import Frontier


def frontier_curve(
    frontier: Frontier, others: Mapping[str, Solution] | None = None, *, ax: Axes | None = None
) -> Figure:
    """Plot a result of `frontier`: the best cost against the budget.

    `others` maps labels to results of `evaluate`, such as heuristics, which are drawn as points.

    >>> import wavemdp as wm
    >>> model = wm.models.multi_access(transmitters=1)
    >>> greedy = wm.evaluate(model, lambda buffer_0: int(buffer_0 > 0))
    >>> figure = frontier_curve(wm.frontier(model, "airtime"), {"greedy": greedy})
    """
    instance("frontier", frontier, Frontier, "a result of frontier")
    for result in instance("others", others or {}, Mapping, "a dict of named results").values():
        instance("Each of others", result, Solution, "a result of evaluate or solve")
    figure, ax = axes(ax)
    ax.plot(frontier.budgets, frontier.costs, "o-", markersize=3.5, label="optimal")
    for label, result in (others or {}).items():
        cost = sum(result.metrics[name] for name in result.model.network.declared.costs)
        ax.plot(choose("metric", frontier.metric, result.metrics), cost, "s", label=plain(label))
    ax.set(xlabel=plain(frontier.metric), ylabel=plain(frontier.objective))
    if others:
        ax.legend(frameon=False)
    return figure
