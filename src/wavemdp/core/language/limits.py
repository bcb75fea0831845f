"""Limits on sums within a slot, and the joint actions that they leave."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wavemdp.core.factors.tensor import Tensor, combine
from wavemdp.core.language.space import Axis, Space, sortable
from wavemdp.core.support import memory
from wavemdp.core.support.errors import ModelError, count
from wavemdp.core.support.storage import saved

MOST_ACTIONS = 1 << 16  # joint actions that may be numbered; tables store them in 16 bits
# Where lower bounds conflict with upper ones, a listing passes through partial actions that lead
# nowhere, so it may hold more than it ends with.
_MOST_PARTIAL_ACTIONS = 4 * MOST_ACTIONS
# Bounds are widened by this share, so that 0.1 + 0.2 is at most 0.3. A sum of 10,000 terms is
# rounded by no more than 1e-12.
_ROUNDING = 1e-11


class TooManyActionsError(ModelError):
    """Joint actions were to be numbered, and there are too many."""

    def __init__(self, number: str = f"more than {MOST_ACTIONS:,}") -> None:
        super().__init__(number)

    def __str__(self) -> str:
        return (
            f"The model has {self.args[0]} joint actions, and the limit is {MOST_ACTIONS:,} "
            "wherever they are listed. Cut them down with limit, or use plan or monte_carlo, "
            "which list none."
        )


@saved("constraint")
@dataclass(frozen=True, eq=False)
class Constraint:
    """A limit in terms of the state and the action: `low <= sum(terms) <= high`."""

    label: str  # names the limit in messages
    terms: Sequence[Tensor]  # floats, over state and action variables
    at_least: float  # as declared, or else infinite
    at_most: float

    @cached_property
    def low(self) -> float:
        """`at_least`, widened for rounding."""
        return self.at_least - _ROUNDING * max(abs(self.at_least), self._largest)

    @cached_property
    def high(self) -> float:
        """`at_most`, widened for rounding."""
        return self.at_most + _ROUNDING * max(abs(self.at_most), self._largest)

    @cached_property
    def _largest(self) -> float:
        arrays = {id(term.data): term.data for term in self.terms}
        return max(float(abs(each).max()) for each in arrays.values())

    def reads_state(self, actions: Collection[str]) -> bool:
        """Whether some term reads a variable that is not one of the `actions`."""
        return any(name not in actions for term in self.terms for name in term.axes)

    def holds(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        """Whether the limit is kept, at the value indices that `columns` gives each variable."""
        return self._within(np.asarray(sum(term.at(columns) for term in self.terms)))

    def mask(self, by: Mapping[str, Tensor]) -> Tensor:
        """Where the limit is kept, as one tensor. `by` replaces variables as in `Tensor.take`."""
        use = combine(np.add, [term.take(by) for term in self.terms])
        return Tensor(use.axes, self._within(use.data))

    def _within(self, use: np.ndarray) -> np.ndarray:
        return np.asarray((self.low <= use) & (use <= self.high))


@saved("action space")
@dataclass(frozen=True, eq=False, repr=False)
class ActionSpace(Space):
    """The joint actions, less those that the limits rule out in every state.

    The variables of a limit are tied into one axis, which lists the combinations that are left.
    Whatever needs the axes refuses more than `MOST_ACTIONS` joint actions.

    >>> terms = [Tensor((name,), np.array([0.0, 1.0])) for name in "abc"]
    >>> one = Constraint("The limit", terms, 1, 1)
    >>> ActionSpace(dict.fromkeys("abc", (0, 1)), limits=[one]).multi_indices().tolist()
    [[0, 0, 1], [0, 1, 0], [1, 0, 0]]
    """

    limits: Sequence[Constraint] = ()

    @cached_property
    def size(self) -> int:
        """The number of joint actions. With limits, finding it lists them."""
        return math.prod(self.shape.values()) if self.limits else self.combinations

    @cached_property
    def numberable(self) -> bool:
        """Whether the joint actions are at most `MOST_ACTIONS`, since numbering lists them."""
        try:
            return self.size <= MOST_ACTIONS
        except TooManyActionsError:
            return False

    @cached_property
    def axes(self) -> tuple[Axis, ...]:
        if not self.limits and self.combinations > MOST_ACTIONS:
            raise TooManyActionsError(count(self.combinations))
        best = [self._best_case(limit) for limit in self.limits]
        scopes = [[name for least, _ in each for name in least.axes] for each in best]
        axes, size = [], 1
        for positions, inside in self._spans(scopes):
            if inside:
                rows = self._listed(positions, [(self.limits[i], best[i]) for i in inside])
                axes.append(Axis(self._axis_name(positions), positions, rows, np.empty(0)))
            else:
                axes.append(self._axis(positions, []))
            if (size := size * len(axes[-1].members)) > MOST_ACTIONS:
                raise TooManyActionsError
        return tuple(axes)

    def ranks(self, multi_indices: np.ndarray) -> dict[str, np.ndarray]:
        """The place on each axis of `(..., variables)` value indices; -1 where ruled out."""
        ranks = {}
        for axis in self.axes:
            given = multi_indices[..., axis.positions.start : axis.positions.stop]
            if axis.name in self.variables:
                ranks[axis.name] = given[..., 0]
            else:
                listed, wanted = self._sorted_members[axis.name], sortable(given)
                places = np.minimum(listed.searchsorted(wanted), len(listed) - 1)
                ranks[axis.name] = np.where(listed[places] == wanted, places, -1)
        return ranks

    def _require_member(self, multi_index: np.ndarray) -> None:
        columns = self.named(multi_index)
        for limit in self.limits:
            if not limit.reads_state(self.variables) and not limit.holds(columns):
                raise ModelError(f"{limit.label} forbids {self.describe(multi_index)}.")

    @cached_property
    def _sorted_members(self) -> dict[str, np.ndarray]:
        return {axis.name: sortable(axis.members) for axis in self.axes}

    def _best_case(self, limit: Constraint) -> list[tuple[Tensor, Tensor]]:
        """The least and the most of each term over all states, as tensors over actions."""
        pairs = []
        for term in limit.terms:
            states = [name for name in term.axes if name not in self.variables]
            pairs.append((term.reduced(np.minimum, states), term.reduced(np.maximum, states)))
        return pairs

    def _listed(
        self, positions: range, limits: Sequence[tuple[Constraint, list[tuple[Tensor, Tensor]]]]
    ) -> np.ndarray:
        """The `(combinations, variables)` value indices that may keep the limits, in C order.

        Variables are set one at a time. A partial action is dropped as soon as the terms that it
        settles, plus the least (or most) of the other terms, pass a limit.
        """
        names = self.names[positions.start : positions.stop]
        place = {name: i for i, name in enumerate(names)}
        # For each variable, the terms that it is the last to settle, under their limit's number.
        settled: list[list[tuple[int, Tensor, Tensor]]] = [[] for _ in names]
        for number, (_, pairs) in enumerate(limits):
            for least, most in pairs:
                last = max((place[name] for name in least.axes), default=0)
                settled[last].append((number, least, most))
        # For each limit, the least and the most that each partial action can still come to.
        floor = np.array([[sum(t.data.min() for t, _ in pairs)] for _, pairs in limits])
        ceiling = np.array([[sum(t.data.max() for _, t in pairs)] for _, pairs in limits])
        low, high = np.array([(limit.low, limit.high) for limit, _ in limits]).T[..., None]
        most_held = _MOST_PARTIAL_ACTIONS if np.isfinite(low).any() else MOST_ACTIONS
        trail: list[tuple[np.ndarray, np.ndarray]] = []  # each partial action's origin and value
        for name, terms in zip(names, settled, strict=True):
            size = len(self.variables[name])
            memory.require(40 * floor.size * size, "Listing the joint actions")
            origins, values = np.divmod(np.arange(floor.shape[1] * size), size)
            trail.append((origins, values))
            floor, ceiling = floor[:, origins], ceiling[:, origins]
            for number, least, most in terms:
                first = min((place[each] for each in least.axes), default=len(trail) - 1)
                columns = dict(zip(names[first:], _traced(trail[first:]), strict=False))
                floor[number] += least.at(columns) - least.data.min()
                ceiling[number] += most.at(columns) - most.data.max()
            keep = ((floor <= high) & (ceiling >= low)).all(axis=0)
            trail[-1] = origins[keep], values[keep]
            floor, ceiling = floor[:, keep], ceiling[:, keep]
            if floor.shape[1] > (most_held if terms else _MOST_PARTIAL_ACTIONS):
                raise TooManyActionsError
        if not floor.size:
            raise ModelError(f"{unmet([limit for limit, _ in limits])}, in any state.")
        if floor.shape[1] > MOST_ACTIONS:
            raise TooManyActionsError
        memory.require(16 * floor.shape[1] * len(names), "Listing the joint actions")
        return np.array(_traced(trail)).T


def limits_of(actions: Space) -> Sequence[Constraint]:
    """The limits on some actions. Those of an environment or a log have none."""
    return actions.limits if isinstance(actions, ActionSpace) else ()


def listable(actions: Space) -> bool:
    """Whether any joint actions, even those of an environment or a log, are few enough to list."""
    return actions.numberable and actions.size <= MOST_ACTIONS


def unmet(limits: Sequence[Constraint]) -> str:
    """The opening of a message about limits that no action can meet."""
    if len(limits) == 1:
        return f"{limits[0].label} cannot be met by any allowed action"
    labels = [limit.label[0].lower() + limit.label[1:] for limit in limits[:3]]
    return f"No allowed action meets {' and '.join(labels)}{' and others' * (len(limits) > 3)}"


def _traced(trail: Sequence[tuple[np.ndarray, np.ndarray]]) -> list[np.ndarray]:
    """For each step of a listing, the value that the latest partial actions took there."""
    columns, rows = [], np.arange(len(trail[-1][0]))
    for origins, values in reversed(trail):
        columns.append(values[rows])
        rows = origins[rows]
    return columns[::-1]
