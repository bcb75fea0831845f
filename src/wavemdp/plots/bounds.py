"""How a plan closed in on the optimum."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from wavemdp.core.support.errors import instance
from wavemdp.planning.result import Plan
from wavemdp.plots.style import axes


def bound_curve(plan: Plan, *, ax: Axes | None = None) -> Figure:
    """Plot what a plan's policy achieved, and its bound, against the time spent on planning.

    The optimum lies between the two lines.

    >>> import wavemdp as wm
    >>> figure = bound_curve(wm.plan(wm.models.multi_access(transmitters=1)))
    """
    instance("plan", plan, Plan, "a result of plan")
    seconds, achieved, bound = zip(*plan.history, strict=True)
    figure, ax = axes(ax)
    for label, figures in ("policy", achieved), ("bound", bound):
        ax.plot(seconds, figures, "o-", drawstyle="steps-post", markevery=[-1], label=label)
    ax.fill_between(seconds, achieved, bound, step="post", color="0.92")
    ax.set(xlabel="seconds", ylabel="gain" if plan.discount is None else "start value")
    early = len(seconds) // 4  # the very first figures are so crude that they would hide the rest
    shown = *achieved[early:], *bound[early:]
    if early and (margin := (max(shown) - min(shown)) / 4):
        ax.set_ylim(min(shown) - margin, max(shown) + margin)
    ax.legend(frameon=False, ncols=2, loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)
    return figure
