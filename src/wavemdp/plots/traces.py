"""A fitted chain beside its trace, and a replay beside its prediction."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from wavemdp.core.support.errors import choose, instance
from wavemdp.plots.style import COLOURS, axes, new_figure, plain, styled
from wavemdp.traces.chains.fitted import FittedChain
from wavemdp.traces.chains.hidden import FittedHiddenChain

if TYPE_CHECKING:
    from wavemdp.traces.replay import Replay

MOST_BARS = 6  # levels; a larger chain is drawn as a matrix


def chain_fit(chain: FittedChain | FittedHiddenChain, *, ax: Axes | None = None) -> Figure:
    """Plot a result of `fit_chain`: the trace with its cut points, and the fitted probabilities.

    For a plain chain these are the transition probabilities, with their intervals. For a hidden
    chain they are those of each level in each hidden state. A given `ax` shows them alone.

    >>> import wavemdp as wm
    >>> figure = chain_fit(wm.fit_chain({"cqi": [3, 4, 9, 12, 10, 5, 8]}, "cqi", [7]))
    """
    instance("chain", chain, FittedChain | FittedHiddenChain, "a result of fit_chain")
    if ax is None:
        top, ax = map(styled, new_figure(7.5, 6).subplots(2, height_ratios=[2, 3]))
        _trace(chain.plain if isinstance(chain, FittedHiddenChain) else chain, top)
    figure, ax = axes(ax)
    if isinstance(chain, FittedHiddenChain):
        _emissions(chain, ax)
    elif len(chain.labels) <= MOST_BARS:
        _bars(chain, ax)
    else:
        image = ax.imshow(chain.matrix, cmap="Blues", vmin=0, aspect="auto", origin="lower")
        figure.colorbar(image, ax=ax, label="Probability")
        ticks = range(0, len(chain.labels), -(-len(chain.labels) // 16))
        labels = [plain(chain.labels[i]) for i in ticks]
        ax.set_xticks(ticks, labels, rotation=45, ha="right")
        ax.set_yticks(ticks, labels)
        ax.set(xlabel="Next level", ylabel="Level")
    return figure


def replay_bars(result: "Replay", metric: str | None = None, *, ax: Axes | None = None) -> Figure:
    """Plot a result of `replay`: the policy and its baselines, with the model's prediction.

    There is a panel for each of the first six metrics, or just for `metric`. A given `ax` shows
    one: by default the total cost.

    >>> import wavemdp as wm
    >>> m = wm.models.multi_access(transmitters=1)
    >>> replayed = wm.replay(m, wm.solve(m), {"channel_0": [0, 1, 2] * 9}, state="channel_0")
    >>> figure = replay_bars(replayed, "backlog")
    """
    from wavemdp.traces.replay import Replay  # its reader is slow to import

    instance("result", result, Replay, "a result of replay")
    if metric is not None:
        choose("metric", metric, result.metrics)
    names = list(result.metrics) if metric is None else [metric]
    if ax is None:
        names = names[:6]
        figure = new_figure(2.2 + 2.2 * len(names), 1.6 + 0.35 * len(result.baselines))
        panels = list(map(styled, figure.subplots(1, len(names), sharey=True, squeeze=False)[0]))
    else:
        figure, panels = axes(ax)[0], [ax]
    rows = {"policy": result.metrics, **result.baselines}
    for name, panel in zip(names, panels, strict=False):
        colours = [COLOURS[0], *["0.75"] * len(result.baselines)]
        means = np.array([each[name] for each in rows.values()])
        # One hopeless baseline must not flatten the rest, so its bar is cut short and hatched.
        reach = 5 * np.abs([means[0], *result.predicted_range[name]]).max() or 1.0
        bars = panel.barh(range(len(rows)), means.clip(-reach, reach), 0.6, color=colours)
        for cut in np.flatnonzero(abs(means) > reach):
            bars[cut].set(hatch="//", facecolor="white", edgecolor="0.6")
        panel.bar_label(bars, [f"{mean:.3g}" for mean in means], padding=3, fontsize="small")
        panel.plot(result.predicted_range[name], [-0.5, -0.5], color=COLOURS[1])
        panel.plot(
            result.predicted[name], -0.5, "o", color=COLOURS[1], label="predicted, 95% range"
        )
        panel.margins(x=0.25)
        panel.set_yticks(range(len(rows)), map(plain, rows))
        panel.set(xlabel=plain(name), ylim=(len(rows) - 0.5, -0.8))
    panels[0].legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0)
    return figure


def _trace(chain: FittedChain, ax: Axes) -> None:
    origin, (rows, values) = chain.origin, chain.preview
    ax.plot(rows, values, linewidth=0.6, drawstyle="steps-post")
    for cut in origin.levels.cuts or ():
        ax.axhline(cut, color=COLOURS[1], linewidth=0.8, linestyle="--")
    if isinstance(origin.levels.values[0], str | bool) and len(chain.labels) <= 16:
        ax.set_yticks(range(len(chain.labels)), map(plain, chain.labels))
    if origin.holdout and not origin.by:
        first = origin.rows * (1 - origin.holdout)
        ax.axvspan(first, origin.rows, color="0.92", zorder=0)
        ax.text(first, 1, " held out", transform=ax.get_xaxis_transform(), va="bottom")
    ax.set(xlabel="Row", ylabel=plain(origin.column), xlim=(0, origin.rows))


def _emissions(chain: FittedHiddenChain, ax: Axes) -> None:
    levels, width = np.arange(len(chain.labels)), 0.8 / len(chain.matrix)
    for state, chances in enumerate(chain.emissions):
        stay = 1 / (1 - chain.matrix[state, state])
        label = f"state {state}: {chain.shares[state]:.0%} of slots, {stay:.3g} at a time"
        ax.bar(levels - 0.4 + (state + 0.5) * width, chances, width, label=label)
    ticks = levels[:: -(-len(levels) // 16)]
    ax.set_xticks(ticks, [plain(chain.labels[i]) for i in ticks])
    ax.set(xlabel="Level", ylabel="Probability in each hidden state", ylim=(0, 1))
    ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))


def _bars(chain: FittedChain, ax: Axes) -> None:
    count, matrix = len(chain.labels), chain.matrix
    width = 0.8 / count
    for level, label in enumerate(chain.labels):
        places = np.arange(count) + (level - (count - 1) / 2) * width
        reach = np.abs(chain.intervals[:, level].T - matrix[:, level])
        ax.bar(places, matrix[:, level], width, yerr=reach, capsize=2, label=f"to {plain(label)}")
        iid = np.full(count, chain.shares[level])
        marks = ax.plot(places, iid, "D", color="white", markeredgecolor="black", markersize=4)
    marks[0].set_label("if i.i.d.")
    steps = chain.counts.sum(axis=1)
    ticks = [
        f"from {plain(label)}\n{n:,} steps" for label, n in zip(chain.labels, steps, strict=True)
    ]
    ax.set_xticks(range(count), ticks, fontsize="small" if count > 4 else None)
    ax.set(ylabel="Probability, with 95% interval", ylim=(0, 1))
    ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
