"""A policy in a few lines of words, where it switches at thresholds of one variable."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from wavemdp.core.factors.tensor import distinct_rows
from wavemdp.core.language.space import Space, Values

MOST_STATES = 5_000_000  # a search through this many takes a few seconds
_MOST_LINES = 24  # a longer description is no easier to read than a plot
_INVALID = -1  # the label of a state that is not valid
_NEVER = "never "
# A range of each other variable, and the labels along the threshold variable inside those ranges.
_Box = tuple[list[tuple[int, int]], np.ndarray]


def describe(states: Space, actions: Space, choices: np.ndarray) -> list[str]:
    """One sentence for each action variable and setting of the other variables that it reads.

    `choices` holds action numbers or probabilities. The list is empty unless every action variable
    only rises or only falls along some state variable, and few lines tell it.
    """
    multi_indices, lines = tuple(states.multi_indices().T), []
    for name, values in actions.named(actions.multi_indices()).items():
        labels, meanings = _labels(choices, values, len(actions.variables[name]))
        grid = np.full(states.sizes, _INVALID, np.int32)
        grid[multi_indices] = labels
        grid, names = _trimmed(grid, states.names)
        found = (_along(grid, axis, meanings) for axis in range(grid.ndim))
        options = [(len(groups), axis, groups) for axis, groups in enumerate(found) if groups]
        words = [_choice(name, actions.variables[name], row) for row in meanings]
        if not names:
            lines.append(_always(words[grid.item()]))
        elif not options:
            return []
        else:
            _, axis, groups = min(options, key=lambda option: option[:2])
            variable, others = names[axis], names[:axis] + names[axis + 1 :]
            for spans, row in groups:
                parts = [
                    _span(n, states.variables[n], *s) for n, s in zip(others, spans, strict=True)
                ]
                where = ", ".join(part for part in parts if part)
                text = _sentence(variable, states.variables[variable], row, words)
                lines.append(f"{where}: {text}" if where else text)
    return lines if len(lines) <= _MOST_LINES else []


def _labels(choices: np.ndarray, values: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """For one action variable: a label in each state, and each label's probabilities."""
    if choices.ndim == 1:
        used, labels = np.unique(values[choices], return_inverse=True)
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
