"""The figures of the two papers that are not plain curves, and panels of those that are."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from wavemdp.core.results import Learned, Solution
from wavemdp.plots.curves import curves, share_legend
from wavemdp.plots.estimates import against_truth
from wavemdp.plots.style import COLOURS, new_figure, panel_grid, plain, styled

_MOST_POINTS = 5000  # more would not show, and would bloat a PDF


def titled_curves(*panels: tuple[str, pd.DataFrame, str, str]) -> Figure:
    """A panel of `curves` for each (title, table, x, y), with one legend."""
    figure, axes = panel_grid(len(panels), 4.0)
    for ax, (title, table, x, y) in zip(axes, panels, strict=True):
        curves(table, x, y, ax=ax)
        ax.set_title(plain(title), fontsize="medium")
    share_legend(figure)
    return figure


def colink_matrices(networks: Mapping[str, Mapping[int, np.ndarray]]) -> Figure:
    """For each network, a row of its L(n) in shades of grey."""
    columns = max(map(len, networks.values()))
    figure = new_figure(2.2 * columns, 2.25 * len(networks))
    grid = figure.subplots(len(networks), columns, squeeze=False)
    for row, (name, matrices) in zip(grid, networks.items(), strict=True):
        row[0].set_ylabel(plain(name), fontsize="small")
        for ax, (order, matrix) in zip(row, matrices.items(), strict=True):
            # A root scale, or all but the likeliest channel level would be white.
            ax.imshow(matrix, cmap="Greys", norm=PowerNorm(0.3, vmin=0))
            ax.set(title=f"$L^{{({order})}}$", xticks=[], yticks=[])
    return figure


def q_matrices(tables: Mapping[str, np.ndarray]) -> Figure:
    """Each (states, actions) table in shades of grey."""
    figure, axes = panel_grid(len(tables), 3.6)
    for ax, (name, q) in zip(axes, tables.items(), strict=True):
        image = ax.imshow(q, cmap="Greys", aspect="auto", interpolation="nearest")
        ax.set(xlabel="Joint action", ylabel="State")
        ax.set_title(plain(name), fontsize="medium")
        ax.locator_params(integer=True)
        figure.colorbar(image, ax=ax, label="Q")
    return figure


def memory_trade_off(table: pd.DataFrame) -> Figure:
    """Table II: memory and policy error against the share of aggregation, beside the paper's."""
    figure, (left, right) = panel_grid(2, 3.9)
    sides: dict[Axes, dict[str, str]] = {
        left: {
            "paper_reduction": "paper",
            "cells_reduction": "cells of a table",
            "held_reduction": "bytes held",
            "peak_reduction": "bytes at the peak",
        },
        right: {
            "paper_error": "paper",
            "error_at_budget": "at equal samples",
            "error_at_stop": "at the stopping rule",
        },
    }
    for ax, columns in sides.items():
        ax.set_prop_cycle(color=["black", *COLOURS[:3]], marker=[*"xos^"], linestyle=[*":---"])
        for column, label in columns.items():
            ax.plot(table["aggregation"], table[column], markersize=4, label=label)
        ax.set_xlabel("Share of groups aggregated, r")
        ax.grid(alpha=0.25, linewidth=0.5)
        ax.legend(frameon=False, fontsize="small", loc="lower right")
    left.set_ylabel("Memory saved")
    left.yaxis.set_major_formatter("{x:.0%}")
    right.set(ylabel="Policy error", ylim=(0, None))
    return figure


def reconstructions(exact: Solution, fits: Mapping[str, Learned]) -> Figure:
    """Each sparse fit beside the exact cost-to-go: state by state, and one against the other."""
    figure = new_figure(9.0, 2.5 * len(fits) + 0.5)
    grid = figure.subplots(len(fits), 2, sharey=True, squeeze=False, width_ratios=[3, 1])
    truth = np.asarray(exact.values)
    states = np.arange(0, len(truth), 1 + len(truth) // _MOST_POINTS)
    for (ax, side), (name, fit) in zip(grid, fits.items(), strict=True):
        styled(ax).plot(states, truth[states], color="0.6", linewidth=1, label="exact")
        values = np.asarray(fit.values)[states]
        ax.plot(states, values, color=COLOURS[0], linewidth=0.6, label="reconstructed")
        ax.set_title(f"{name}: {fit.sparsity} atoms, error {fit.error:.2f}", fontsize="medium")
        ax.set(xlabel="State", ylabel="Cost-to-go", xlim=(0, len(truth)))
        against_truth(fit, exact, ax=styled(side))
    share_legend(figure)
    return figure


def sparsity(table: pd.DataFrame) -> Figure:
    """For each basis, the sorted coefficients of a fit, and the error of a fit of so many atoms."""
    figure, (left, right) = panel_grid(2, 3.9)
    for name, rows in table.groupby("basis", sort=False):
        left.plot(rows["atoms"], rows["magnitude"], label=name)
        fitted = rows.dropna(subset="value_error")
        right.plot(fitted["atoms"], fitted["value_error"], "o-", markersize=4, label=name)
    left.set(xlabel="Rank", ylabel="Magnitude of the coefficient", yscale="log")
    right.set(xlabel="Active atoms", ylabel="Error of the cost-to-go", ylim=(0, None))
    for ax in left, right:
        ax.grid(alpha=0.25, linewidth=0.5)
    share_legend(figure)
    return figure
