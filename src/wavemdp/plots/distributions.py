"""Distributions, transients and delays. Each plot takes one, or a dict of several to compare."""

from collections.abc import Mapping
from typing import TypeVar

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from wavemdp.core.analysis.delay import Delay
from wavemdp.core.support.errors import ModelError, choose, instance
from wavemdp.plots.style import axes, plain

_Drawn = TypeVar("_Drawn")
_BARS = 0.8  # of the space between two values, which their bars fill
_RAREST = 1e-6  # the chance at which a delay's tail is cut off


def distribution_bars(
    distributions: pd.Series | Mapping[str, pd.Series], *, ax: Axes | None = None
) -> Figure:
    """Plot a result of `Solution.distribution` as bars, or a dict of several by label.

    >>> import wavemdp as wm
    >>> result = wm.solve(wm.models.multi_access(transmitters=1))
    >>> figure = distribution_bars(result.distribution("buffer_0"))
    """
    named = _named(distributions, pd.Series, "a result of distribution")
    table, (figure, ax) = pd.concat(named.values(), axis=1), axes(ax)
    table = table[(table > 0).any(axis=1)]
    if table.index.dtype.kind in "iuf":
        places = table.index.to_numpy(float)
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=not (places % 1).any()))
    else:
        places = np.arange(len(table))
        ax.set_xticks(places, [plain(value) for value in table.index])
    width = _BARS * min(np.diff(np.sort(places)), default=1) / len(named)
    for i, label in enumerate(named):
        shift = (i - (len(named) - 1) / 2) * width
        ax.bar(places + shift, table.iloc[:, i].fillna(0), width, label=plain(label))
    return _labelled(figure, ax, table.index.name or "value", "probability")


def transient_curves(
    transients: pd.DataFrame | Mapping[str, pd.DataFrame], *metrics: str, ax: Axes | None = None
) -> Figure:
    """Plot the mean of some `metrics` in each slot; by default, of all.

    `transients` is a result of `Solution.transient`, or a dict of several by label.

    >>> import wavemdp as wm
    >>> result = wm.solve(wm.models.multi_access(transmitters=1))
    >>> figure = transient_curves(result.transient(20), "backlog")
    """
    named, (figure, ax) = _named(transients, pd.DataFrame, "a result of transient"), axes(ax)
    for label, frame in named.items():
        for name in metrics or frame:
            column = choose("metric", name, dict(frame.items()))
            text = f"{label}: {name}" if label and len(metrics) != 1 else label or name
            ax.plot(column.index, column, label=plain(text))
    return _labelled(figure, ax, "slot", f"mean {metrics[0]}" if len(metrics) == 1 else "mean")


def delay_tail(delays: Delay | Mapping[str, Delay], *, ax: Axes | None = None) -> Figure:
    """Plot the probability that a packet misses each deadline, on a log scale.

    `delays` is a result of `Solution.delay`, or a dict of several by label.

    >>> import wavemdp as wm
    >>> result = wm.solve(wm.models.multi_access(transmitters=1))
    >>> figure = delay_tail(result.delay("buffer_0", arrivals="arrived_0", departures="send_0"))
    """
    named, (figure, ax) = _named(delays, Delay, "a result of delay"), axes(ax)
    for label, delay in named.items():
        late = delay.distribution.to_numpy()[:0:-1].cumsum()[::-1]
        shown = late[late >= _RAREST]
        ax.step(np.arange(len(shown)), shown, where="post", label=plain(label))
    ax.set(yscale="log", ylim=(_RAREST, 1.5))
    return _labelled(figure, ax, "deadline (slots)", "chance of a longer delay")


def _named(given: _Drawn | Mapping[str, _Drawn], kind: type, expected: str) -> dict[str, _Drawn]:
    named = given if isinstance(given, Mapping) else {"": given}
    if not named:
        raise ModelError(f"Give {expected}, or a dict of one or more.")
    return {key: instance("What is drawn", each, kind, expected) for key, each in named.items()}


def _labelled(figure: Figure, ax: Axes, x: object, y: str) -> Figure:
    ax.set(xlabel=plain(x), ylabel=plain(y))
    if len(ax.get_legend_handles_labels()[1]) > 1:
        ax.legend(frameon=False)
    return figure
