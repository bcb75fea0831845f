"""A policy in a few lines of words, where it switches at thresholds of a variable or a sum."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from wavemdp.core.factors.tensor import compact, distinct_rows
from wavemdp.core.language.space import Space, Values, bare

MOST_STATES = 5_000_000  # a search through this many takes a few seconds
_MOST_LINES = 24  # a longer description is no easier to read than a plot
_FEW_LINES = 2  # no sum is sought to shorten a description this short
_HEAVIEST = 4  # weight in a sum, as of a call that takes four channels
# Cells that the search for a sum may visit, and what one pass costs besides: under a second in all.
_MOST_WORK, _SUM_WORK = 10_000_000, 2_000
_PROBES = 64  # places from which sums are ruled out; each sum that is left costs a whole pass
_REMEDY = "See plots.policy_map or to_frame."
_INVALID = -1  # the label of a state that is not valid
_NEVER = "never "
# A range of each other variable, and the labels along the threshold variable inside those ranges.
_Box = tuple[list[tuple[int, int]], np.ndarray]


class Thresholds(list[str]):
    """Lines that tell a policy. If there are none, `reason` says why."""

    def __init__(self, lines: Iterable[str] = (), reason: str = "") -> None:
        super().__init__(lines)
        self.reason = reason

    def __repr__(self) -> str:
        return super().__repr__() + f"  # {self.reason}" * bool(self.reason)


def describe(states: Space, actions: Space, choices: np.ndarray) -> Thresholds:
    """One sentence for each action variable and setting of the other variables that it reads.

    `choices` holds action numbers or probabilities. The list is empty unless every action variable
    only rises or only falls along some state variable or sum of them, and few lines tell it.
    """
    valid, lines = np.zeros(states.sizes, np.bool_), list[str]()
    valid[tuple(states.multi_indices().T)] = True
    for name, values in actions.named(actions.multi_indices()).items():
        labels, meanings = _labels(choices, values, len(actions.variables[name]))
        grid = np.full(states.sizes, _INVALID, np.int32)
        grid[valid] = labels
        grid, names = _trimmed(grid, states.names)
        words = [_choice(name, actions.variables[name], row) for row in meanings]
        if not names:
            lines.append(_always(words[grid.item()]))
            continue
        variables = {each: states.variables[each] for each in names}
        options = [_lines(grid, variables, axis, meanings, words) for axis in range(grid.ndim)]
        if not any(0 < len(each) <= _FEW_LINES for each in options):
            options += [_lines(*each, -1, meanings, words) for each in _sums(grid, variables)]
        if not any(options):
            return Thresholds(reason=_reason(name, grid, names, meanings))
        lines += options[min((len(each), i) for i, each in enumerate(options) if each)[1]]
    if len(lines) > _MOST_LINES:
        reason = f"It has thresholds, but they take {len(lines):,} lines, and at most {_MOST_LINES}"
        return Thresholds(reason=f"{reason} are given. {_REMEDY}")
    return Thresholds(lines)


def _lines(
    grid: np.ndarray,
    variables: Mapping[str, Values],
    axis: int,
    meanings: np.ndarray,
    words: list[str],
) -> list[str]:
    """The sentences with thresholds along one axis of the grid, if there are such."""
    others = list(variables)
    variable, lines = others.pop(axis), []
    for spans, row in _along(grid, axis, meanings):
        parts = [_span(n, variables[n], *span) for n, span in zip(others, spans, strict=True)]
        where = ", ".join(part for part in parts if part)
        text = _sentence(variable, variables[variable], row, words)
        lines.append(f"{where}: {text}" if where else text)
    return lines


def _sums(
    grid: np.ndarray, variables: Mapping[str, Values]
) -> Iterator[tuple[np.ndarray, dict[str, Values]]]:
    """The grid with some variables replaced by a sum, as its last axis, where no more matters."""
    whole = [n for n, values in variables.items() if all(type(x) is int for x in values)]
    barred, work = _barred_ratios(grid, variables, whole), 0
    for weights in _weights(whole):
        for x, y in itertools.combinations(weights, 2):
            if weights[y] / weights[x] in barred[x, y]:
                break
        else:
            if found := _merged(grid, variables, weights):
                yield found
            if (work := work + grid.size + _SUM_WORK) > _MOST_WORK:
                return


def _barred_ratios(
    grid: np.ndarray, variables: Mapping[str, Values], whole: Sequence[str]
) -> dict[tuple[str, str], set[float]]:
    """For each pair x, y of the `whole` variables, ratios b / a that no sum a x + b y + ... has.

    If a move (dx, dy) changes the choice, it must change the sum, so b / a is not -dx / dy. Short
    moves from a few places where the choice changes rule out most sums, at next to no cost.
    """
    flat = grid.reshape(-1)
    changes = np.flatnonzero((flat[1:] != flat[:-1]) & (np.minimum(flat[1:], flat[:-1]) >= 0))
    places = changes[:: len(changes) // _PROBES + 1, None]
    offsets, moves = {}, {}  # in `flat` and in a variable's value; shape (places, moves)
    for axis, index in enumerate(np.unravel_index(places, grid.shape)):
        if (name := list(variables)[axis]) in whole:
            values = np.asarray(variables[name], float)
            moved = np.clip(index + np.arange(-_HEAVIEST, _HEAVIEST + 1), 0, len(values) - 1)
            offsets[name] = (moved - index) * math.prod(grid.shape[axis + 1 :])
            moves[name] = values[moved] - values[index]
    barred = {}
    for x, y in itertools.combinations(whole, 2):
        reached = flat[(places + offsets[x])[:, :, None] + offsets[y][:, None]]
        differs = (reached != flat[places, None]) & (reached != _INVALID) & (moves[y][:, None] != 0)
        place, i, j = differs.nonzero()
        barred[x, y] = set((-moves[x][place, i] / moves[y][place, j]).tolist())
    return barred


def _merged(
    grid: np.ndarray, variables: Mapping[str, Values], weights: Mapping[str, int]
) -> tuple[np.ndarray, dict[str, Values]] | None:
    """One of `_sums`, or None if cells with the same sum differ."""
    cells = np.nonzero(grid != _INVALID)
    columns, labels = dict(zip(variables, cells, strict=True)), grid[cells]
    terms = [w * np.asarray(variables[n])[columns[n]] for n, w in weights.items()]
    levels, ranks = np.unique(np.sum(terms, axis=0), return_inverse=True)
    others = {n: values for n, values in variables.items() if n not in weights}
    merged = np.full((*map(len, others.values()), len(levels)), _INVALID, np.int32)
    places = (*(columns[name] for name in others), ranks)
    merged[places] = labels
    if (merged[places] != labels).any():
        return None
    text = " ".join(f"{'+-'[w < 0]} {f'{abs(w)} ' * (abs(w) > 1)}{n}" for n, w in weights.items())
    return merged, others | {text.removeprefix("+ "): tuple(levels.tolist())}


def _weights(names: Sequence[str]) -> Iterator[dict[str, int]]:
    """The sums to try, likeliest first: of all, of copies, and of two or three with weights."""
    for chosen in (
        names,
        *([n for n in names if bare(n) == s] for s in dict.fromkeys(map(bare, names))),
    ):
        if len(chosen) > 1:
            yield dict.fromkeys(chosen, 1)
    sizes = range(1, _HEAVIEST + 1)
    for count, later in (2, [*sizes, *(-size for size in sizes)]), (3, [*sizes]):
        for weights in itertools.product(sizes, *[later] * (count - 1)):
            for chosen in itertools.combinations(names, count) if math.gcd(*weights) == 1 else ():
                yield dict(zip(chosen, weights, strict=True))


def _reason(action: str, grid: np.ndarray, names: Sequence[str], meanings: np.ndarray) -> str:
    """Why an action variable has no short form."""
    order = np.where(grid == _INVALID, np.nan, (meanings @ np.arange(meanings.shape[1]))[grid])
    for axis, name in enumerate(names):
        rows = np.moveaxis(order, axis, -1)
        falls = (rows < np.fmax.accumulate(rows, axis=-1)).any(axis=-1)
        if not (falls & (rows > np.fmin.accumulate(rows, axis=-1)).any(axis=-1)).any():
            return f"{action} has thresholds along {name}, but too many to list. {_REMEDY}"
    along = names[0] if len(names) == 1 else f"each of {', '.join(names)}, and no sum explains it"
    return (
        f"{action} both rises and falls along {along}. Tied actions and states that are never "
        f"visited can cause that. {_REMEDY}"
    )


def _labels(choices: np.ndarray, values: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """For one action variable: a label in each state, and each label's probabilities."""
    if choices.ndim == 1:
        used, labels = compact(values[choices], count)
        return labels, 1.0 * (used[:, None] == np.arange(count))
    chances = (choices @ (values[:, None] == np.arange(count))).round(6)
    levels, ranks = np.unique(chances, return_inverse=True)
    rows, labels = distinct_rows(ranks.reshape(chances.shape))
    return labels, levels[rows]


def _trimmed(grid: np.ndarray, names: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    """The grid of labels without the variables that make no difference, and the names left."""
    needed: list[str] = []
    for name in names:
        merged = grid.max(axis=len(needed), keepdims=True)
        if ((grid == merged) | (grid == _INVALID)).all():
            grid = merged.squeeze(len(needed))
        else:
            needed.append(name)
    return grid, needed


def _along(grid: np.ndarray, axis: int, meanings: np.ndarray) -> list[_Box]:
    """The boxes of the other variables and their rows, if all rows are monotone and few."""
    table = np.moveaxis(grid, axis, -1)
    if table.size // table.shape[-1] > 100 * _MOST_LINES:
        return []
    order = meanings @ np.arange(meanings.shape[1])
    groups = []
    for spans, row in _boxes(table):
        steps = np.diff(order[row[row != _INVALID]])
        if (steps > 0).any() and (steps < 0).any():
            return []
        if np.count_nonzero(steps) >= _MOST_LINES:
            return []
        groups.append((spans, row))
        if len(groups) > _MOST_LINES:
            return []
    return groups


def _boxes(table: np.ndarray) -> Iterator[_Box]:
    """The rows of a table, with equal neighbours merged into ranges."""
    if table.ndim == 1:
        if (table != _INVALID).any():
            yield [], table
        return
    for _, run in itertools.groupby(range(len(table)), lambda i: table[i].tobytes()):
        places = list(run)
        for spans, row in _boxes(table[places[0]]):
            yield [(places[0], places[-1]), *spans], row


def _always(words: str) -> str:
    return words if " " in words else f"always {words}"


def _sentence(variable: str, values: Values, row: np.ndarray, words: list[str]) -> str:
    (valid,) = (row != _INVALID).nonzero()
    starts = valid[np.append(True, np.diff(row[valid]) != 0)].tolist()
    if len(starts) == 1:
        return _always(words[row[starts[0]]])
    ends = [*(start - 1 for start in starts[1:]), len(row) - 1]
    runs = zip(row[starts], [0, *starts[1:]], ends, strict=True)
    # For an on/off action, the ranges in which it is off are left out.
    parts = [
        f"{words[label]} when {_span(variable, values, low, high)}"
        for label, low, high in runs
        if not words[label].startswith(_NEVER)
    ]
    return "; ".join(parts)


def _span(name: str, values: Values, low: int, high: int) -> str:
    """A range of a variable's values in words; nothing if it is all of them."""
    last = len(values) - 1
    if (low, high) == (0, last):
        return ""
    rising = all(isinstance(each, int | float) for each in values) and min(np.diff(values)) > 0
    if low == high and not (rising and high == last > 1):
        return f"{name} = {values[low]}"
    if not rising:
        return f"{name} in ({', '.join(str(each) for each in values[low : high + 1])})"
    if high == last:
        return f"{name} >= {values[low]}"
    return f"{values[low]} <= {name} <= {values[high]}" if low else f"{name} <= {values[high]}"


def _choice(name: str, values: Values, chances: np.ndarray) -> str:
    """What is done with one action variable."""
    (options,) = chances.nonzero()
    if len(values) == 2 and set(values) == {0, 1}:
        chance = chances[list(values).index(1)]
        return {0: _NEVER + name, 1: name}.get(chance, f"{name} with probability {chance:g}")
    if len(options) == 1:
        return f"{name} = {values[options[0]]}"
    return f"{name} = " + " or ".join(f"{values[i]} ({chances[i]:g})" for i in options.tolist())
