"""Policy maps."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from wavemdp.plots.style import axes


def policy_map(result: Any, *, ax: Axes | None = None) -> Figure:
    """The action over the first two state variables, with the others at their first value."""
    import numpy as np

    figure, ax = axes(ax)
    policy = getattr(result, "policy", result)
    members = policy.states.members()
    shown = ~members[:, 2:].any(axis=1)
    ax.scatter(members[shown, 0], members[shown, :2][:, -1], c=np.asarray(policy)[shown])
    return figure
