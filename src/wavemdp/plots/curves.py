"""Curves with intervals, from the table of a comparison or a sweep."""

import math
from typing import TYPE_CHECKING

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from wavemdp.core.support.errors import DataError, instance, unknown
from wavemdp.plots.style import COLOURS, axes, panel_grid, plain

if TYPE_CHECKING:
    import pandas as pd

_LABELS = {
    "budget": "Real samples",
    "samples": "Real samples",
    "virtual_samples": "Virtual samples",
    "policy_error": "Policy error",
    "cost_gap": "Cost gap",
    "overrun": "Overrun of the bounds",
    "value_error": "Error of the cost-to-go",
    "start_value": "Value at the start",
    "gain": "Gain",
    "seconds": "CPU seconds",
    "memory_bytes": "Memory (bytes)",
    "states": "States",
}
_LOGARITHMIC = "budget", "samples", "seconds", "memory_bytes", "states", "value_error"
_MARKERS = "os^Dv<>PXh"
_DASHES = "--", ":", "-."
_LEAST_GAP = 1e-4  # the axis is linear below it, so that a gap of zero shows


def curves(
    table: "pd.DataFrame", x: str | None = None, y: str | None = None, *, ax: Axes | None = None
) -> Figure:
    """Plot a table from `compare` or `sweep`: a line through each method's medians over seeds.

    Each line lies in a band of 90% confidence. The column `x` defaults to a sweep's first
    parameter, and otherwise to the budget. `y` defaults to the first measure. A fixed policy, which
    has no budget, is a level line.

    >>> import wavemdp as wm
    >>> table = wm.compare(wm.models.multi_access(transmitters=1), ["q"], samples=1000, seeds=3)
    >>> curves(table, y="cost_gap").axes[0].get_ylabel()
    'Cost gap'
    """
    from wavemdp.summaries import measures_of, parameters_of, summarise  # pandas is slow to load

    for name in x, y:
        instance("x and y", name, str | None, "column names")
    measures = measures_of(table)
    y, parameters = y or measures[0], parameters_of(table)
    x, summary = x or [*parameters, "budget"][0], summarise(table, y)
    if x not in table or x in ("method", "seed", "error"):
        raise DataError(unknown("column", x, [*parameters, "budget", *measures]))
    if x not in summary:  # a parameter with one value
        summary[x] = table[x].iloc[0]
    swept, others = x not in ("budget", *measures), [name for name in parameters if name != x]
    if swept and summary.duplicated([x, *others, "method"]).any():
        others.append("budget")
    figure, ax = axes(ax)
    lines = summary.groupby(["method", *others], sort=False, dropna=False, observed=True)
    # Categories give a method the same look in every figure.
    fixed = [] if others else list(getattr(table["method"].dtype, "categories", ()))
    drawn = level = 0
    for (method, *values), line in lines:
        named = [f"{name} {value}" for name, value in zip(others, values, strict=True)]
        label = plain(", ".join([method, *named]).removesuffix(", budget <NA>"))
        if not swept and line["budget"].isna().all():
            shade, dashes = str(0.35 * (level // 3 % 3)), _DASHES[level % 3]
            ax.axhline(line[y].iloc[0], color=shade, linestyle=dashes, linewidth=1, label=label)
            level += 1
        else:
            _draw(ax, line, x, y, label, fixed.index(method) if fixed else drawn)
            drawn += 1
    ax.set(xlabel=_label(x), ylabel=_label(y))
    _scale(ax, x, y, summary)
    ax.grid(alpha=0.25, linewidth=0.5)
    if drawn + level > 1:
        ax.legend(frameon=False, fontsize="small")
    return figure


def _draw(ax: Axes, line: "pd.DataFrame", x: str, y: str, label: str, number: int) -> None:
    if line[y].isna().all():
        return
    words = line[x].dtype.kind not in "iuf"
    line = line if words else line.sort_values(x)
    at = line[x].map(plain) if words else line[x].astype(float)
    turn, place = divmod(number, len(COLOURS))
    colour, marker, dashes = COLOURS[place], _MARKERS[place], ("-", *_DASHES)[turn % 4]
    ax.plot(at, line[y], marker=marker, markersize=4, linestyle=dashes, color=colour, label=label)
    ax.fill_between(at, line["low"], line["high"], color=colour, alpha=0.15, linewidth=0)


def panels(table: "pd.DataFrame", x: str | None = None, *ys: str) -> Figure:
    """Plot `curves` side by side, one for each of the columns `ys`; by default, the main ones.

    `table` and `x` are as in `curves`.

    >>> import wavemdp as wm
    >>> table = wm.sweep(wm.models.arq, {"terminals": 1, "arrival": [0.1, 0.2]}, jobs=1)
    >>> len(panels(table, "arrival", "mean_throughput", "mean_backlog").axes)
    2
    """
    from wavemdp.summaries import headline

    ys = ys or tuple(headline(table))
    columns = len(ys) if len(ys) <= 3 else 2 if len(ys) == 4 else 3
    figure, grid = panel_grid(len(ys), 3.7, columns)
    for ax, y in zip(grid, ys, strict=True):
        curves(table, x, y, ax=ax)
    share_legend(figure)
    return figure


def share_legend(figure: Figure) -> None:
    """Replace the panels' legends by one below them."""
    entries: dict[str, Artist] = {}
    for ax in figure.axes:
        if legend := ax.get_legend():
            legend.remove()
        for handle, label in zip(*ax.get_legend_handles_labels(), strict=True):
            entries.setdefault(label, handle)
    if len(entries) > 1:
        # The width of the legend in one row: a handle and about 0.065 inches a letter for each.
        inches = sum(0.6 + 0.065 * len(label) for label in entries)
        rows = math.ceil(1.15 * inches / figure.get_figwidth())
        figure.legend(
            entries.values(),
            entries.keys(),
            loc="outside lower center",
            ncols=math.ceil(len(entries) / rows),
            frameon=False,
            fontsize="small",
        )


def _label(column: str) -> str:
    return _LABELS.get(column) or plain(column.replace("_", " ").strip().capitalize())


def _scale(ax: Axes, x: str, y: str, summary: "pd.DataFrame") -> None:
    for name, axis, set_scale in (x, ax.xaxis, ax.set_xscale), (y, ax.yaxis, ax.set_yscale):
        low, high = (
            summary[name].astype(float).agg(["min", "max"]) if name in _LOGARITHMIC else (0, 0)
        )
        if high > 16 * low > 0:
            set_scale("log")
            axis.set_minor_formatter("")
            if high < 200 * low:  # too few powers of ten to read the axis by
                axis.set_major_locator(LogLocator(subs=(1, 3)))
                axis.set_major_formatter("{x:,.10g}")
    if y == "cost_gap":
        ax.set_yscale("symlog", linthresh=_LEAST_GAP, linscale=0.5)
        ax.yaxis.set_major_formatter(lambda value, _: f"{100 * value:g}%")
        ax.autoscale(axis="y")
        if not (summary[y] < 0).any():  # a policy that breaks a bound may cost less
            ax.set_ylim(max(ax.get_ylim()[0], -_LEAST_GAP / 5), None)
    if y == "policy_error":
        ax.set_ylim(-0.02 * ax.get_ylim()[1], None)
