"""Which actions are known to be available, and how many samples speak for each of them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from wavemdp.core.factors.tensor import Tensor, combine, distinct_rows, sizes_of
from wavemdp.core.language.declarations import NEXT
from wavemdp.core.policies.decisions import Decisions
from wavemdp.core.policies.policy import Policy
from wavemdp.core.support.errors import DataError
from wavemdp.fitting.dataset import ENDED, MOST_CELLS, Dataset

THIN = 5  # fewer samples than this are thin evidence, as in the rule for a chi-squared test
_MOST_MASK_CELLS = 1 << 25  # of a table of allowed pairs: 256 MB once it is in a model
_MOST_SAMPLED_PAIRS = 1 << 18  # past this, a share of the states is estimated from a sample
_FEWEST_SAMPLED_STATES = 1000  # which gives that share within about 3%


@dataclass(frozen=True, eq=False)
class Evidence:
    """How many samples stand behind the fit at each pair of a state and an action.

    A pair's evidence is the least, over some scopes, of the samples that agree with it there.
    """

    decisions: Decisions
    counts: Sequence[Tensor]  # one for each scope
    final: Tensor | None = None  # the states in which episodes end, so that nothing is chosen

    def at(self, multi_indices: np.ndarray) -> np.ndarray:
        """The (states, actions) evidence in some states; infinite where there is no such choice."""
        states, actions = self.decisions.states, self.decisions.actions
        columns = states.named(multi_indices[:, None]) | actions.named(actions.multi_indices())
        least = np.full((len(multi_indices), actions.size), np.inf)
        for counts in self.counts:
            least = np.minimum(least, counts.at(columns))
        if self.final is not None:
            least = np.where(self.final.at(columns), np.inf, least)
        return np.where(self.decisions.mask(multi_indices), least, np.inf)

    def thin_share(self, policy: Policy | None = None) -> float:
        """The share of states with thin evidence for an allowed action, or for the policy's own.

        If the states are many, it is that of a fixed random sample.
        """
        states, actions = self.decisions.states, self.decisions.actions.size
        most = max(_MOST_SAMPLED_PAIRS // actions, _FEWEST_SAMPLED_STATES)
        drawn = np.random.default_rng(0).integers(states.size, size=most)
        some = states.multi_indices(drawn) if states.size > most else states.multi_indices()
        thin = self.at(some) < THIN
        if policy is not None:
            choices = policy.choices.at(some)
            thin &= choices > 0 if choices.ndim > 1 else choices[:, None] == np.arange(actions)
        return float(thin.any(axis=1).mean())

    def supported(self) -> list[Tensor]:
        """A boolean tensor that allows only the pairs with evidence, unless all have some.

        A state with no such pair keeps the actions that were taken anywhere or, failing that, all.
        """
        within_limits = self.decisions.actions.columns
        seen = [
            Tensor(c.axes, c.data > 0) for c in self.counts if not c.take(within_limits).data.all()
        ]
        if not seen:
            return []
        actions, allowed = self.decisions.actions.names, list(self.decisions.allowed)
        sizes = sizes_of(seen + allowed)
        sizes |= zip(actions, self.decisions.actions.sizes, strict=True)
        check_size(math.prod(sizes.values()), "The gaps in the samples")
        axes = tuple(sizes)
        action_axes = tuple(axes.index(name) for name in actions)
        anywhere = [Tensor(actions, c.data > 0) for c in self.counts if c.axes == actions]
        keep = np.ones(tuple(sizes.values()), np.bool_)
        for tests in anywhere, seen:  # each overrules the last, in the states where it leaves any
            passes = combine(np.logical_and, tests + allowed).filled(sizes)
            keep = np.where(passes.any(axis=action_axes, keepdims=True), passes, keep)
        if allowed:  # what is forbidden anyway need not be forbidden again
            keep |= ~combine(np.logical_and, allowed).on(axes)
        return [] if keep.all() else [Tensor(axes, keep).trimmed()]


def evidence_counts(of: Decisions, rows: Dataset, scopes: Sequence[Sequence[str]]) -> list[Tensor]:
    """Count over the joint action, and over each scope with each action variable in turn.

    The action is added even to a scope that lacks it. If a log's actions follow from its states,
    the fit may credit a state with what an action did, and so miss that the action is a parent.
    """
    widened = {
        tuple(name for name in (*of.states.names, *of.actions.names) if name in (*scope, action))
        for scope in scopes
        for action in of.actions.names or [None]
    }
    kept = {of.actions.names, *(each for each in widened if rows.table_size(each) <= MOST_CELLS)}
    return [rows.totals(scope) for scope in sorted(kept)]


def dead_ends(of: Decisions, rows: Dataset) -> np.ndarray:
    """For each joint action, whether most of its repeated trials were in states it never left.

    A fit takes its doubt about an untried pair for a new draw in each slot, so it expects that
    trying again will work. If the action does nothing there, the policy repeats it for ever.
    """
    names = of.states.names
    moved = (rows.indices(names) != rows.indices([NEXT + name for name in names])).any(axis=1)
    pairs = replace(rows, costs=1.0 * (moved | (rows.columns[ENDED] > 0)))
    pairs = pairs.merged([*names, *of.actions.names])
    taken = of.actions.index(pairs.indices(of.actions.names))
    return np.bincount(taken, np.where(pairs.costs, -1, 1) * pairs.repeats, of.actions.size) > 0


def allowed_by_masks(decisions: Decisions, masks: Mapping[int, np.ndarray]) -> list[Tensor]:
    """A boolean tensor that agrees with an environment's action masks, unless they forbid nothing.

    `masks` has one for each flat state seen. To carry over to other states, the tensor reads few
    variables: each is dropped, the largest first, if the rest still determine the mask.
    """
    seen = np.array(list(masks.values()))  # (states seen, actions)
    if seen.all():
        return []
    states, actions = decisions.states, decisions.actions
    where, kinds = states.multi_indices(list(masks)), distinct_rows(seen.astype(np.int64))[1]
    kept = list(range(len(states.names)))
    for variable in sorted(kept, key=lambda each: -states.sizes[each]):
        rest = [each for each in kept if each != variable]
        with_kinds = np.column_stack([where[:, rest], kinds])
        if len(distinct_rows(with_kinds)[0]) == len(distinct_rows(where[:, rest])[0]):
            kept = rest
    shape = (*(states.sizes[each] for each in kept), *actions.sizes)
    check_size(math.prod(shape), "The action masks")
    allowed, (state, action) = np.ones(shape, np.bool_), np.nonzero(seen == 0)
    allowed[(*where[state][:, kept].T, *actions.multi_indices(action).T)] = False
    return [Tensor((*(states.names[each] for each in kept), *actions.names), allowed)]


def check_size(cells: int, what: str) -> None:
    """Refuse a table of allowed pairs that would be too large."""
    if cells > _MOST_MASK_CELLS:
        raise DataError(
            f"{what} span {cells:,} pairs of state and action, and the limit is "
            f"{_MOST_MASK_CELLS:,}. Use fewer variables or levels."
        )
