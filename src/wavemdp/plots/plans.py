"""A part's priorities, and policies against the bound as a network grows."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from wavemdp.core.factors.tensor import Tensor
from wavemdp.core.policies.policy import BasePolicy
from wavemdp.core.policies.scores import ScorePolicy, Usage
from wavemdp.core.results import Learned, Result
from wavemdp.core.support.errors import ModelError, choose, instance, whole
from wavemdp.planning.result import Plan
from wavemdp.plots.curves import curves
from wavemdp.plots.policies import how_to_draw, label_axis
from wavemdp.plots.style import COLOURS, axes, plain

if TYPE_CHECKING:
    import pandas as pd


def priorities(
    plan: Plan | Learned | ScorePolicy,
    part: int = 0,
    *,
    at: Mapping[str, object] | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot how highly one part ranks in each of its states: what acting gains over resting.

    `plan` is a policy that ranks parts, or a result that holds one, and `part` is the part's
    number. Its longest state variable is the x axis, and the next has a line for each value. `at`
    fixes variables by their full names; any others are held at their first values.

    >>> import wavemdp as wm
    >>> model = wm.models.multi_access(transmitters=12, combine="sum")
    >>> priorities(wm.plan(model, gap=0.1, seed=0), 3).axes[0].get_xlabel()
    'buffer_3'
    """
    instance("plan", plan, Plan | Result | BasePolicy, "a result or a policy")
    policy = plan if isinstance(plan, BasePolicy) else plan.policy
    if not isinstance(policy, ScorePolicy):
        raise ModelError(f"Only a policy that ranks parts has priorities. {how_to_draw(policy)}")
    states, actions = policy.states, policy.actions
    acting = [each for each in policy.scores if not actions.variables.keys().isdisjoint(each.axes)]
    gains = _gains(policy, acting[whole("part", part, 0, len(acting) - 1)])
    fixed = {}
    for name, value in instance("at", at or {}, Mapping, "a dict of values").items():
        choose("variable", name, gains.sizes)
        fixed[name] = states.position(name, value)
    free = sorted((name for name in gains.axes if name not in fixed), key=lambda n: -gains.sizes[n])
    if not free:
        raise ModelError("The part has no state left to draw its priority over.")
    fixed |= dict.fromkeys(free[2:], 0)
    gains = gains.take({name: Tensor((), np.array(index)) for name, index in fixed.items()})
    lines = gains.on(free[:2]).reshape(gains.sizes[free[0]], -1).T
    figure, ax = axes(ax)
    for index in np.unique(np.linspace(0, len(lines) - 1, len(COLOURS)).round().astype(int)):
        label = plain(f"{free[1]}={states.variables[free[1]][index]}") if free[1:] else None
        ax.plot(lines[index], marker="o" if lines.shape[1] < 40 else "", markersize=3, label=label)
    label_axis(ax.xaxis, free[0], states.variables[free[0]])
    title = ", ".join(f"{name}={states.variables[name][index]}" for name, index in fixed.items())
    ax.set(ylabel="Priority", title=plain(title))
    if free[1:]:
        ax.legend(frameon=False)
    return figure


def _gains(policy: ScorePolicy, score: Tensor) -> Tensor:
    """Over a part's states, its best score less that at rest, in the best class of any total."""
    acting = [name for name in score.axes if name in policy.actions.variables]
    others = tuple(name for name in score.axes if name not in acting)
    joint = Usage(policy.actions, policy.limits).ordered(acting)
    table = score.on((*others, *acting))[(..., *joint.T)]
    gains = Tensor(others, table[..., min(1, len(joint) - 1) :].max(axis=-1) - table[..., 0])
    return gains.reduced(np.maximum, [policy.total.name] if policy.total else [])


def against_bound(table: "pd.DataFrame", x: str | None = None, *, ax: Axes | None = None) -> Figure:
    """Plot how far each method of a sweep is from the bound, against the parameter `x`.

    The table needs the column `bound_gap`, which plans and all simulated rows have.

    >>> import wavemdp as wm
    >>> table = wm.sweep("multi-access", {"transmitters": [1, 2]}, "plan", jobs=1)
    >>> figure = against_bound(table)
    """
    figure, ax = axes(ax)
    curves(table, x, "bound_gap", ax=ax)
    low, high = ax.dataLim.intervalx
    ax.set(ylabel="Distance from the bound", xscale="log" if high > 16 * low > 0 else "linear")
    ax.axhline(0, color="0.35", linewidth=1)
    ax.yaxis.set_major_formatter(lambda value, _: f"{100 * value:g}%")
    return figure
