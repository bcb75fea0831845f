"""Estimated cost-to-go functions: against the truth, against time, and as coefficients."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from wavemdp.core.results import Learned, Result, Solution
from wavemdp.core.support.errors import ModelError, instance
from wavemdp.estimation.accuracy import side_by_side
from wavemdp.learning.parts.values import SimulatedValues
from wavemdp.plots.style import axes, panel_grid, plain, sample_axis

_MOST_POINTS = 3000  # more would not show, and would bloat a PDF
_MOST_SIMULATED = 12  # states, where the value of each takes a simulation of its own


def against_truth(
    estimate: Result | ArrayLike, exact: Solution, *, ax: Axes | None = None
) -> Figure:
    """Plot estimated against exact values, with a larger dot for a state that is visited more.

    `estimate` is a result or an array over the states, and `exact` comes from `evaluate`.

    >>> import wavemdp as wm
    >>> chain = wm.models.arq(terminals=1)
    >>> figure = against_truth(wm.estimate(chain, method="td", seed=0), wm.evaluate(chain))
    """
    guess, truth, weights = side_by_side(estimate, exact)
    shown = np.argsort(weights, kind="stable")[-_MOST_POINTS:]
    figure, ax = axes(ax)
    sizes = 2 + 120 * np.sqrt(np.maximum(weights[shown], 0) / weights.max())
    ax.scatter(truth[shown], guess[shown], sizes, alpha=0.4, linewidths=0)
    ax.axline((truth[shown[-1]],) * 2, slope=1, color="grey", linestyle="--", linewidth=1)
    ax.set(xlabel="Exact cost-to-go", ylabel="Estimate")
    return figure


def error_curve(errors: Mapping[int, float], label: str, *, ax: Axes | None = None) -> Figure:
    """Plot the error of one estimator against the slots that it has observed.

    `errors` maps numbers of slots to values of `estimation_error`, and `label` names the line.

    >>> figure = error_curve({100: 0.9, 1000: 0.4, 10_000: 0.1}, "td")
    """
    instance("errors", errors, Mapping, "a dict of slots and errors")
    figure, ax = axes(ax)
    ax.plot(list(errors), list(errors.values()), "o-", label=plain(label))
    ax.axhline(1, color="grey", linestyle="--", linewidth=1)
    sample_axis(ax, list(errors), "Slots")
    ax.set(ylabel="Error (best constant = 1)", ylim=(0, None))
    ax.legend(frameon=False)
    return figure


def sorted_coefficients(result: Learned, *, ax: Axes | None = None) -> Figure:
    """Plot the sizes of a sparse estimate's wavelet coefficients, largest first.

    `result` comes from "lasso", "ls-cs" or `approximate`. The constant is left out.

    >>> import wavemdp as wm
    >>> chain = wm.models.arq(terminals=1)
    >>> figure = sorted_coefficients(wm.approximate(chain, sparsity=5))
    """
    if "coefficients" not in getattr(result, "details", {}):
        raise ModelError("Only the results of lasso, ls-cs and approximate have coefficients.")
    sizes = np.sort(np.abs(result.coefficients[np.setdiff1d(result.support, 0)]))[::-1]
    figure, ax = axes(ax)
    ax.plot(np.arange(1, len(sizes) + 1), sizes, "o-", markersize=3)
    ax.locator_params(axis="x", integer=True)
    ax.set(yscale="log" if len(sizes) else "linear", xlabel="Rank", ylabel="|Coefficient|")
    return figure


def sorted_values(result: Learned, *, ax: Axes | None = None) -> Figure:
    """Plot a result's values in rising order. Of many states, a fixed sample is shown.

    >>> import wavemdp as wm
    >>> chain = wm.models.arq(terminals=1)
    >>> figure = sorted_values(wm.evaluate(chain))
    """
    space = instance("result", result, Result, "a result").values.states
    most = _MOST_SIMULATED if isinstance(result.values, SimulatedValues) else _MOST_POINTS
    if space.size <= most:
        multi_indices = space.multi_indices()
    else:
        rng = np.random.default_rng(0)
        multi_indices = np.hstack([rng.choice(axis.members, most) for axis in space.axes])
    figure, ax = axes(ax)
    ax.plot(np.linspace(0, 1, len(multi_indices)), np.sort(result.values.at(multi_indices)))
    ax.set(xlabel="Share of states", ylabel="Estimated cost-to-go")
    return figure


def estimate_overview(
    result: Learned, exact: Solution | None = None, errors: Mapping[int, float] | None = None
) -> Figure:
    """Plot an estimate in up to three panels: its values, its error and its coefficients.

    The first panel is `against_truth` if `exact` is given, and otherwise `sorted_values`. With
    `errors` there is an `error_curve`, and a sparse estimate adds `sorted_coefficients`.

    >>> import wavemdp as wm
    >>> chain = wm.models.arq(terminals=1)
    >>> figure = estimate_overview(wm.estimate(chain, method="td", seed=0))
    """
    sparse = "coefficients" in instance("result", result, Result, "a result").details
    figure, panels = panel_grid(1 + bool(errors) + sparse, 3.6)
    if exact is None:
        sorted_values(result, ax=panels.pop(0))
    else:
        against_truth(result, exact, ax=panels.pop(0))
    if errors:
        error_curve(errors, getattr(result, "method", "estimate"), ax=panels.pop(0))
    if sparse:
        sorted_coefficients(result, ax=panels.pop(0))
    return figure
