"""Which actions are known to be available, and how many rows speak for each of them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from wavemdp.core.factors.tensor import Tensor, combine, distinct_rows, sizes_of
from wavemdp.core.policies.decisions import Decisions
from wavemdp.core.support.errors import DataError
from wavemdp.fitting.dataset import Dataset
from wavemdp.fitting.dynamics.nodes import MOST_CELLS

THIN = 5  # fewer rows than this are thin evidence
_MOST_RULE_CELLS = 1 << 25
_MOST_CHECKED = 1 << 18  # pairs; past this, shares come from a random choice of states


def allowed_by_masks(decisions: Decisions, masks: Mapping[int, np.ndarray]) -> list[Tensor]:
    """An allow rule that gives the action masks seen, and reads as few variables as it can."""
    table = np.array(list(masks.values()))
    if table.all():  # or empty
        return []
    states, actions = decisions.states, decisions.actions
    multi_indices, kinds = (
        states.multi_indices(list(masks)),
        distinct_rows(table.astype(np.int64))[1],
    )
    kept = list(range(len(states.names)))
    for spot in sorted(kept, key=lambda spot: -states.sizes[spot]):
        rest = [each for each in kept if each != spot]
        with_kinds = np.column_stack([multi_indices[:, rest], kinds])
        if len(distinct_rows(with_kinds)[0]) == len(distinct_rows(multi_indices[:, rest])[0]):
            kept = rest
    shape = [states.sizes[spot] for spot in kept]
    _check_size(math.prod(shape) * actions.size, "The action masks")
    rule = np.ones((math.prod(shape), actions.size), np.bool_)
    rule[np.ravel_multi_index(multi_indices[:, kept].T, shape) if kept else [0] * len(table)] = (
        table
    )
    names = (*(states.names[spot] for spot in kept), *actions.names)
    return [Tensor(names, rule.reshape(*shape, *actions.sizes))]


@dataclass(frozen=True, eq=False)
class Evidence:
    """A pair's evidence is the least number of rows that agree with it on one of some scopes."""

    decisions: Decisions
    counts: Sequence[Tensor]
    final: Tensor | None = None  # the states in which episodes end, so that nothing is chosen

    @classmethod
    def of(cls, decisions: Decisions, rows: Dataset, scopes: Sequence[Sequence[str]]) -> "Evidence":
        """The joint action is one scope. The others are taken with each action variable in turn:
        where a log's actions follow from its states, none may seem to matter.
        """
        actions = decisions.actions.names
        given = *decisions.states.names, *actions
        names = {actions} | {
            tuple(name for name in given if name in scope or name == action)
            for scope in scopes
            for action in actions or [""]
        }
        small = [
            each for each in sorted(names) if each == actions or rows.table_size(each) <= MOST_CELLS
        ]
        return cls(decisions, [rows.totals(each) for each in small])

    def rule(self) -> list[Tensor]:
        """An allow rule that keeps the actions with evidence.

        A state that has none keeps those that were taken anywhere or, failing that, all.
        """
        gaps = [Tensor(each.axes, each.data > 0) for each in self.counts if not each.data.all()]
        if not gaps:
            return []
        actions, allowed = self.decisions.actions.names, list(self.decisions.allowed)
        sizes = sizes_of(gaps + allowed)
        _check_size(math.prod(sizes.values()), "The gaps in the samples")
        axes = tuple(sizes)
        spots = tuple(axes.index(name) for name in actions)
        anywhere = [Tensor(actions, c.data > 0) for c in self.counts if c.axes == actions]
        keep = np.ones(tuple(sizes.values()), np.bool_)
        for tests in anywhere, gaps:
            passes = combine(np.logical_and, tests + allowed).filled(sizes)
            keep = np.where(passes.any(axis=spots, keepdims=True), passes, keep)
        if allowed:  # what is forbidden anyway need not be forbidden again
            keep |= ~combine(np.logical_and, allowed).on(axes)
        return [] if keep.all() else [Tensor(axes, keep).trimmed()]

    def at(self, multi_indices: np.ndarray) -> np.ndarray:
        """The evidence for each action in some states; infinite where it is not allowed."""
        states, actions = self.decisions.states, self.decisions.actions
        columns = states.named(multi_indices[:, None]) | actions.named(actions.multi_indices())
        least = np.full((len(multi_indices), actions.size), np.inf)
        for counts in self.counts:
            least = np.minimum(least, counts.at(columns))
        if self.final is not None:
            least = np.where(self.final.at(columns), np.inf, least)
        return np.where(self.decisions.mask(multi_indices), least, np.inf)

    def sample_states(self) -> np.ndarray:
        """The states over which shares are taken."""
        states = self.decisions.states
        most = max(_MOST_CHECKED // self.decisions.actions.size, 1000)
        if states.size <= most:
            return states.multi_indices()
        return states.multi_indices(np.random.default_rng(0).integers(states.size, size=most))

    checked = sample_states


def _check_size(cells: int, what: str) -> None:
    if cells > _MOST_RULE_CELLS:
        raise DataError(
            f"{what} span {cells:,} pairs of state and action, and the limit is "
            f"{_MOST_RULE_CELLS:,}. Use fewer variables or levels."
        )
