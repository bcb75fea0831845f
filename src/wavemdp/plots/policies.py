"""Policy maps: what is done over one or two state variables, with the others held fixed."""

import textwrap
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FixedLocator, FuncFormatter, MaxNLocator

from wavemdp.core.language.space import Space, Values
from wavemdp.core.lookahead import GreedyActions
from wavemdp.core.policies.decisions import Decisions
from wavemdp.core.policies.local import LocalPolicy
from wavemdp.core.policies.policy import BasePolicy, Policy
from wavemdp.core.policies.scores import ScorePolicy
from wavemdp.core.results import Result, Solution
from wavemdp.core.support.errors import ModelError, choose, instance, whole
from wavemdp.planning.result import Plan
from wavemdp.plots.style import COLOURS, axes, plain

Reader = Callable[[np.ndarray], np.ndarray]  # from valid states to what is drawn for them
_MOST_CELLS = 100_000  # longer variables are thinned
_MOST_NUMBERS = 4_000_000  # cells times actions
_SAMPLES = 400  # random states on which each variable's influence is measured
_SLICES = 8  # slices tried, of which the first with enough variety is drawn
_MOST_LABELLED = 20  # values along an axis, beyond which text would not fit in a cell
_LEAST_WRITTEN = 0.005  # a smaller probability would be written as 0%
_PALETTE = "#E3E3E3", *COLOURS[:6], *COLOURS[8:], COLOURS[6]  # the first action is often idling


def policy_map(
    result: Result | Plan | Policy,
    x: str | None = None,
    y: str | None = None,
    *,
    at: Mapping[str, object] | None = None,
    action: str | None = None,
    time: int = 0,
    ax: Axes | None = None,
) -> Figure:
    """Plot the action over the state variables `x` and `y`, or the values if there is no action.

    A tie shows the first of its actions. A random choice mixes its actions' colours, and a small
    map also gives the probability of the last of them.

    Args:
        result: A policy that is a table, or a result that holds one.
        x: The variable along the horizontal axis. `y` is the one along the vertical axis. By
            default they are the two on which the action depends most.
        at: Values for the other variables. Those left out are set so that the map shows some
            variety. The title names them all.
        action: The one action variable to show, and not the joint action.
        time: The slot to show, of a policy for a finite horizon.

    >>> import wavemdp as wm
    >>> result = wm.solve(wm.models.multi_access(combine="sum"))
    >>> figure = policy_map(result, "buffer_0", "channel_0", at={"buffer_1": 3}, action="send_0")
    """
    instance("result", result, Result | Plan | BasePolicy, "a result or a policy")
    policy = result if isinstance(result, BasePolicy) else result.policy
    if not isinstance(policy, Policy | None):
        raise ModelError(f"policy_map draws a policy that is a table. {how_to_draw(policy)}")
    if isinstance(result, Result) and (policy is None or policy.actions.size == 1):
        values, actions, states = result.values, None, result.values.states
        time = _checked(time, values.horizon)
        read: Reader = lambda multi_indices: values.at(multi_indices, time)  # noqa: E731
    else:
        assert policy is not None
        states = policy.states
        actions, read = _actions(result, policy, action, _checked(time, policy.horizon))
    cells = _MOST_NUMBERS // max(policy.actions.size if policy else 1, _MOST_NUMBERS // _MOST_CELLS)
    named, model = [name for name in (x, y) if name is not None], getattr(result, "model", None)
    decisions = Decisions.of_network(model.network) if model and actions else None
    shown, base = _slice(states, read, named, at, cells, decisions)
    grid, valid = _grid(states, shown, base, cells)
    found = read(grid[valid])
    figure, ax = axes(ax)
    places = grid[..., shown[0]].reshape(-1, grid.shape[-2])[0]
    if len(shown) == 1:
        _line(ax, places, valid, found, actions)
    else:
        _image(ax, grid[-1, -1, shown], valid, found, actions)
    for axis, place in zip((ax.xaxis, ax.yaxis), shown, strict=False):
        name = states.names[place]
        label_axis(axis, name, states.variables[name])
    fixed = [f"{n}={v}" for i, (n, v) in enumerate(states.decode(base).items()) if i not in shown]
    fixed += [f"time={time}"] * bool(policy and policy.horizon)
    ax.set_title(plain(textwrap.fill(", ".join(fixed), 70, max_lines=4)), fontsize="medium")
    return figure


def how_to_draw(policy: BasePolicy | None) -> str:
    """Advice for a policy that was given to the wrong plot."""
    if isinstance(policy, ScorePolicy):
        return "This one ranks parts: use priorities."
    if isinstance(policy, LocalPolicy):
        return "This one has a table for each action: give policy.node(name) to policy_map."
    if isinstance(policy, Policy | None):
        return "Use policy_map."
    return "This one is a controller with memory, which no plot draws."


def _checked(time: int, horizon: int | None) -> int:
    return whole("time", time, 0, horizon - 1) if horizon else 0


def _actions(result: object, policy: Policy, name: str | None, time: int) -> tuple[Space, Reader]:
    """The actions to tell apart, and a reader of their numbers or their probabilities."""
    actions, numbers = policy.actions, np.arange(policy.actions.size)
    if name is not None:
        actions = Space({name: choose("action", name, policy.actions.variables)})
        numbers = policy.actions.named(policy.actions.multi_indices())[name]

    def read(multi_indices: np.ndarray) -> np.ndarray:
        choices = policy.choices
        if isinstance(result, Solution) and isinstance(choices, GreedyActions):
            # Differences within the solver's error are ties too, or they would speckle the map.
            q, tie = (
                choices.source.q(multi_indices, time),
                choices.source.tie + 2 * result.error_bound,
            )
            return numbers[(q <= q.min(axis=1, keepdims=True) + tie).argmax(axis=1)]
        chosen = choices.at(multi_indices, time)
        if chosen.ndim == 1:
            return numbers[chosen]
        return np.column_stack([chosen[:, numbers == i].sum(axis=1) for i in range(actions.size)])

    return actions, read


def _slice(
    states: Space,
    read: Reader,
    named: list[str],
    at: Mapping[str, object] | None,
    cells: int,
    decisions: Decisions | None,
) -> tuple[list[int], np.ndarray]:
    """The places of the variables to show, and a state that the slice passes through."""
    places = {name: place for place, name in enumerate(states.names)}
    shown = [choose("variable", name, places) for name in named]
    if not isinstance(at := {} if at is None else at, Mapping):
        raise ModelError(f'at maps variables to values, like {{"queue": 3}}, not {at!r}.')
    held = {choose("variable", name, places): states.position(name, at[name]) for name in at}
    if len(set(shown) - held.keys()) < len(shown) or len(held) == len(places):
        raise ModelError("x, y and at must name different variables, and leave one to draw.")
    rng = np.random.default_rng(0)
    samples, others = _sample(states, held, rng), _sample(states, held, rng)

    def influence(place: int) -> float:
        """How much what is drawn changes when this variable alone does."""
        moved = samples.copy()
        moved[:, place] = others[::-1, place]
        valid = _valid(states, moved)
        if decisions:  # a change that the allow rules force shows nothing about the policy
            valid &= (decisions.mask(samples) == decisions.mask(moved)).all(axis=1)
        before, after = read(samples)[valid], read(moved[valid]) if valid.any() else 0
        return float((abs(before - after) if before.dtype.kind == "f" else before != after).sum())

    free = [i for i in places.values() if i not in held and i not in shown]
    free = sorted(free, key=lambda i: (-influence(i), -states.sizes[i]))
    free = [i for i in free if states.sizes[i] > 1] or free[: 1 - len(shown)] * (not shown)
    shown += sorted(free[: max(2 - len(shown), 0)], key=lambda i: -states.sizes[i])

    def variety(base: np.ndarray) -> float:
        """The cells of the slice through `base` that differ from its commonest one."""
        grid, valid = _grid(states, shown, base, min(cells, _SAMPLES))
        found = read(grid[valid]) if valid.any() else np.zeros(1)
        counts = np.unique(found.round(9), axis=0, return_counts=True)[1]
        return float(counts.sum() - counts.max())

    scores = np.array([variety(base) for base in samples[:_SLICES]])
    return shown, samples[(scores >= scores.max() / 2).argmax()]


def _sample(states: Space, held: Mapping[int, int], rng: np.random.Generator) -> np.ndarray:
    """Valid states with the held values: the first one, and then random ones."""
    columns = []
    for axis in states.axes:
        rows = axis.members
        for column, place in enumerate(axis.positions):
            rows = rows[rows[:, column] == held[place]] if place in held else rows
        if not len(rows):
            raise ModelError(f"No valid state has the values that at gives to {axis.name}.")
        columns.append(rows[np.append(0, rng.integers(len(rows), size=_SAMPLES - 1))])
    return np.hstack(columns)


def _grid(
    states: Space, shown: Sequence[int], base: np.ndarray, cells: int
) -> tuple[np.ndarray, np.ndarray]:
    """The states of a slice, with x along the last axis but one, and which of them are valid."""
    sizes = [states.sizes[place] for place in shown]
    most = max(int(cells**0.5), cells // min(sizes)) if len(shown) == 2 else cells
    steps = [np.linspace(0, size - 1, min(size, most)).round() for size in sizes]
    coordinates = np.meshgrid(*steps)
    grid = np.tile(base, (*coordinates[0].shape, 1))
    grid[..., shown] = np.stack(coordinates, axis=-1)
    return grid, _valid(states, grid)


def _valid(states: Space, multi_indices: np.ndarray) -> np.ndarray:
    return np.all([rank >= 0 for rank in states.ranks(multi_indices).values()], axis=0)


def _line(
    ax: Axes, places: np.ndarray, valid: np.ndarray, found: np.ndarray, actions: Space | None
) -> None:
    places, marker = places[valid], "o" if len(found) <= 70 else ""
    if actions is None:
        ax.plot(places, found, marker=marker, markersize=3.5)
        ax.set_ylabel("Value")
    elif found.ndim == 1:
        ax.step(places, found, where="mid", marker=marker, markersize=3.5)
        names = [
            ", ".join(map(str, actions.decode(row).values())) for row in actions.multi_indices()
        ]
        label_axis(ax.yaxis, ", ".join(actions.names), names)
    else:
        used = np.flatnonzero(found.any(axis=0))
        edges = np.append(places, places[-1] + 1) - 0.5
        heights = np.vstack([found, found[-1]]).T[used]
        # The first action is often idling. On top, it lets the chance of acting be read off.
        ax.stackplot(edges, heights[::-1], step="post", colors=_key(ax, actions, used)[::-1])
        ax.set(ylabel="Probability", xlim=(edges[0], edges[-1]), ylim=(0, 1))


def _image(
    ax: Axes, last: np.ndarray, valid: np.ndarray, found: np.ndarray, actions: Space | None
) -> None:
    if actions is None:
        picture = np.full(valid.shape, np.nan)
        picture[valid] = found
    else:
        used = np.unique(found) if found.ndim == 1 else np.flatnonzero(found.any(axis=0))
        colours, picture = _key(ax, actions, used), np.zeros((*valid.shape, 4))
        mixed = colours[used.searchsorted(found)] if found.ndim == 1 else found[:, used] @ colours
        picture[valid] = mixed.clip(0, 1)
        if found.ndim == 2 and max(valid.shape) <= _MOST_LABELLED:
            _write_chances(ax, np.argwhere(valid), found)
    if not valid.all():  # invalid states show the hatching behind the picture
        ax.patch.set(hatch="//", edgecolor="0.8")
    extent = -0.5, last[0] + 0.5, -0.5, last[1] + 0.5
    image = ax.imshow(picture, origin="lower", aspect="auto", extent=extent, interpolation="none")
    if actions is None:
        ax.figure.colorbar(image, ax=ax, label="Value")


def _write_chances(ax: Axes, spots: np.ndarray, chances: np.ndarray) -> None:
    """Where the choice is random, write the probability of the last action that it may take."""
    for (y, x), row in zip(spots, chances, strict=True):
        if row.max() < 1 - _LEAST_WRITTEN:
            chance = row[row > 0][-1]
            ax.text(x, y, f"{chance:.0%}", ha="center", va="center", fontsize="x-small")


def _key(ax: Axes, actions: Space, used: np.ndarray) -> np.ndarray:
    """The colours of the used actions, explained in a legend or, for many, a colour bar."""
    names = plain(", ".join(actions.names))
    if len(used) > len(_PALETTE):
        scale = ScalarMappable(Normalize(0, actions.size - 1), colormaps["viridis"])
        ax.figure.colorbar(scale, ax=ax, label=f"Action number ({names})")
        return scale.to_rgba(used)
    # Where they suffice, each action keeps its colour from one map to the next.
    slots = used if actions.size <= len(_PALETTE) else np.arange(len(used))
    colours = to_rgba_array([_PALETTE[slot] for slot in slots])
    labels = [
        ", ".join(map(str, actions.decode(row).values())) for row in actions.multi_indices(used)
    ]
    handles = [Patch(color=c, label=plain(text)) for c, text in zip(colours, labels, strict=True)]
    title = textwrap.fill(names, 18)
    ax.legend(handles=handles, title=title, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return colours


def label_axis(axis: Axis, name: str, values: Values) -> None:
    """Name an axis that runs over value indices, and write the values at its ticks."""

    def text(place: float, _: int) -> str:
        if place != int(place) or not 0 <= place < len(values):
            return ""
        value = values[int(place)]
        return plain(f"{value:.4g}" if isinstance(value, float) else value)

    axis.set_label_text(plain(name))
    locator = MaxNLocator(12 if len(values) < 1000 else 6, integer=True, min_n_ticks=1)
    ticks = np.asarray(locator.tick_values(*axis.get_view_interval()))
    axis.set_major_locator(FixedLocator(ticks[(ticks >= 0) & (ticks < len(values))].tolist()))
    axis.set_major_formatter(FuncFormatter(text))
