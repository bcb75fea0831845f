"""Arms as arrays. Those that differ only in their numbers are tabulated together."""

import math
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from scipy import sparse

from wavemdp.core.factors.expectation import Term
from wavemdp.core.factors.tables import Table, closure
from wavemdp.core.factors.tensor import Tensor, distinct_rows
from wavemdp.core.language.declarations import NEXT
from wavemdp.core.support import memory
from wavemdp.core.support.flat import ArrayPool
from wavemdp.planning.coupled.arms import Arm, Coupling, Split

_T = TypeVar("_T")
_OUTCOME_BYTES = 40  # for each arm and outcome of a slot: its probability, and some temporaries


class Use(NamedTuple):
    """A batch's side of one coupling for each kind. A pair uses the row `firsts + offsets`."""

    coupling: Coupling  # that of the first kind; the others' are of the same sort
    amounts: np.ndarray  # (kinds, states, actions): with its sign, less a share of its level
    firsts: np.ndarray  # (kinds, 1, 1)
    offsets: np.ndarray  # (states, actions)

    def paid(self, prices: np.ndarray) -> np.ndarray:
        """What each kind pays at each pair."""
        return self.amounts * prices[self.firsts + self.offsets]


class Batch:
    """Arms with the same variables and possible outcomes. Equal arms are one of its `kinds`.

    An action here includes the choices of totals. `costs` has shape (kinds, states, actions), and
    is infinite where the action is not allowed; `start` has shape (kinds, states). The pair (s, a)
    is row s * actions + a of a CSR matrix with `starts`, `columns` and, for each kind, a row of
    `probabilities`.
    """

    def __init__(self, split: Split, kinds: list[list[Arm]], starts: list[list[Tensor]]) -> None:
        self.kinds, self.counts = kinds, np.array([len(arms) for arms in kinds], np.float64)
        arms = self._arms = [each[0] for each in kinds]
        self.arm, self.sizes = arms[0], split.sizes(arms[0])
        pairs, states = math.prod(self.sizes.values()), len(self.arm.states)
        size = math.prod(list(self.sizes.values())[:states])
        shape = self.shape = len(arms), size, pairs // size
        self.own_sizes = [self.sizes[key] for key in (*self.arm.states, *self.arm.actions)]
        self.own_actions = math.prod(self.own_sizes[states:])
        self._require(pairs * (len(self.arm.uses) + 2))
        indices = np.indices(tuple(self.sizes.values())).reshape(len(self.sizes), pairs)
        self._pairs = dict(zip(self.sizes, indices, strict=True))
        for key in set(self.arm.totals) - set(self.arm.hub_of):  # a class's first value
            self._pairs[key] = split.classes[key].searchsorted(self._pairs[key])
        self._tables = dict(
            zip(self.arm.tables, _columns(a.tables.values() for a in arms), strict=True)
        )
        self._banned = np.zeros((pairs, len(arms)), np.bool_)

        origins, columns, chances = self._outcomes([NEXT + key for key in self.arm.states])
        self.starts = origins.searchsorted(np.arange(pairs + 1)).astype(np.uint32)
        self.columns = np.zeros(len(origins), np.uint32)
        for key in self.arm.states:
            self.columns = (self.columns * self.sizes[key] + columns[NEXT + key]).astype(np.uint32)
        self.probabilities = np.ascontiguousarray(chances.T)
        self.start = np.ascontiguousarray(self._mean([[each] for each in starts])[:, :, 0])
        self.costs = self._mean([arm.costs for arm in arms])
        self.uses = [self._use(split, each) for each in _columns(arm.uses for arm in arms)]
        allowed = self._mean([[arm.allow_rules] for arm in arms]) > 0
        allowed &= ~self._banned.T.reshape(shape)
        allowed[~allowed.any(axis=2)] = True  # only in states that the model never enters
        self.costs[~allowed] = np.inf
        del self._pairs, self._banned, self._tables

    def priced(self, prices: np.ndarray) -> np.ndarray:
        """The costs plus the price of all that is used."""
        return sum((use.paid(prices) for use in self.uses), self.costs)

    def by_totals(self, array: np.ndarray) -> np.ndarray:
        """An array over the pairs, shaped (kinds, states, own actions, choices of totals)."""
        return array.reshape(*self.shape[:2], self.own_actions, -1)

    def depends_on_class(self, agreement: Coupling) -> bool:
        """Whether a total's class can matter to an arm in a slot in which it adds nothing to it.

        Transitions are compared by the mean of random numbers. A miss only loosens the bound.
        """
        numbers = np.random.default_rng(0).random(self.shape[1])[self.columns]
        means = np.add.reduceat(self.probabilities * numbers, self.starts[:-1], axis=1)
        others = [use for use in self.uses if use.coupling.total != agreement.total]
        idle = np.ones(self.shape, np.bool_)
        for use in self.uses:
            if (use.coupling.kind, use.coupling.total) == ("sum", agreement.total):
                idle = use.amounts == 0
        shape, axis = (-1, *self.sizes.values()), 1 + list(self.sizes).index(str(agreement.total))
        for array in means, self.costs, *(use.amounts for use in others):
            own = np.where(idle, array.reshape(self.shape), 0).reshape(shape)
            if not np.allclose(own, own.take([0], axis), rtol=1e-12, atol=0):
                return True
        return False

    def _use(self, split: Split, couplings: Sequence[Coupling]) -> Use:
        coupling, arms = couplings[0], self._arms
        amounts = self._mean([arm.uses[each] for arm, each in zip(arms, couplings, strict=True)])
        offsets = np.zeros(len(self._banned), np.int64)
        for key in coupling.context:
            offsets = offsets * self.sizes[key] + self._pairs[key]
        if key_of_total := coupling.total:
            classes = split.classes[key_of_total]
            chosen = classes[self._pairs[key_of_total]]
            offsets = offsets * (classes[-1] + 1) + chosen
            if coupling.kind == "sum" and key_of_total in split.deterministic:
                highest = classes.searchsorted(chosen, "right") - 1  # the arm's own term must fit
                self._banned |= (amounts.reshape(len(arms), -1) > highest).T
        numbers = np.array([(c.sign, c.level / len(c.arms), c.rows.start) for c in couplings])
        signs, shares, firsts = numbers.T[:, :, None, None]
        offsets = offsets.reshape(self.shape[1:])
        return Use(coupling, signs * (amounts - shares), firsts.astype(np.int64), offsets)

    def _mean(self, sums: Sequence[Sequence[Term]]) -> np.ndarray:
        """For a sum of terms for each kind, its mean given the state and the action."""
        total = np.zeros(self._banned.shape)
        for terms in _columns(sums):
            origins, columns, values = self._outcomes([k for each in terms[0] for k in each.axes])
            for factors in _columns(terms):
                stacked = np.stack([each.data for each in factors], axis=-1)
                values = values * stacked[tuple(columns[key] for key in factors[0].axes)]
            total += _added(origins, values, len(total))
        return np.ascontiguousarray(total.T).reshape(self.shape)

    def _outcomes(self, keys: list[str]) -> tuple[np.ndarray, dict[str, np.ndarray], np.ndarray]:
        """Every outcome of some quantities from every pair, in order of the pairs.

        Returns each outcome's pair, its value index for each key, and the (outcomes, kinds)
        probabilities. A pair from which a rule can fail is banned, since the model rules it out.
        """
        tables = closure(self.arm.tables, keys)
        origins, chances = np.arange(len(self._banned)), np.ones(self._banned.shape)
        drawn: dict[str, np.ndarray] = {}

        def read(names: Iterable[str]) -> dict[str, np.ndarray]:
            return {k: drawn[k] if k in drawn else self._pairs[k][origins] for k in names}

        for place, (key, table) in enumerate(tables.items(), start=1):
            parents = read(table.parents)
            rows = np.broadcast_to(table.rows.at(parents), origins.shape)
            if table.faults is not None:
                fails = np.reshape(Tensor(table.parents, table.faults).at(parents) >= 0, (-1, 1))
                self._banned |= _added(origins, chances * fails, len(self._banned)) > 0
            if table.conditionals is not None:
                self._require(int(table.conditionals.counts[rows].sum()))
                counts, entries = table.conditionals.entries(rows)
                each = [own.distributions.probabilities for own in self._tables[key]]
                origins, rows = origins.repeat(counts), table.conditionals.outcomes[entries]
                chances = chances.repeat(counts, axis=0) * np.stack(each, axis=-1)[entries]
                drawn = {name: column.repeat(counts) for name, column in drawn.items()}
            drawn[key] = rows.astype(np.int64)
            live = {*keys, *(p for later in list(tables.values())[place:] for p in later.parents)}
            if not live.issuperset(drawn):  # outcomes that now look the same are merged
                names = [name for name in drawn if name in live]
                merged, ranks = distinct_rows(np.stack([origins, *map(drawn.__getitem__, names)]).T)
                origins, drawn = merged[:, 0], dict(zip(names, merged.T[1:], strict=True))
                chances = _added(ranks, chances, len(merged))
        return origins, read(keys), chances

    def _require(self, outcomes: int) -> None:
        size = _OUTCOME_BYTES * outcomes * (len(self.kinds) + len(self.sizes))
        memory.require(size, f"Planning {len(self.kinds):,} unlike parts", "Use fewer levels.")


def _columns(rows: Iterable[Iterable[_T]]) -> list[tuple[_T, ...]]:
    return list(zip(*rows, strict=True))


def _added(groups: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    """The sum of the `rows` in each of `count` groups."""
    members = np.ones(len(groups)), groups, np.arange(len(groups) + 1)
    return sparse.csc_array(members, shape=(count, len(groups))) @ rows


def in_batches(split: Split) -> list[Batch]:
    """Group the arms by all that `Batch` reads of one of them, and into kinds by the rest."""
    network, pool = split.network, ArrayPool()
    tied = network.states.columns
    supports: dict[tuple[int, ...], Hashable] = {}
    found: dict[Hashable, dict[Hashable, tuple[list[Arm], list[Tensor]]]] = {}

    def support(table: Table) -> Hashable:
        drawn, faults = table.conditionals, table.faults
        if (known := (id(table.rows.data), id(drawn), id(faults))) not in supports:
            arrays = [table.rows.data, faults, *((drawn.starts, drawn.outcomes) if drawn else ())]
            supports[known] = tuple(None if a is None else (a.shape, a.tobytes()) for a in arrays)
        return supports[known]

    for arm in split.arms:
        sizes = split.sizes(arm)
        local = {key: place for place, key in enumerate((*sizes, *arm.tables))}.__getitem__
        start = [Tensor((key,), network.start[key]) for key in arm.states if key not in tied]
        start += _tied_starts(split, [key for key in arm.states if key in tied])
        sums = [[start], [arm.allow_rules], arm.costs, *arm.uses.values()]
        shape = (
            (*sizes.values(), len(arm.states), len(arm.actions), *arm.totals, *arm.hub_of),
            tuple(local(NEXT + key) for key in arm.states),
            tuple((tuple(map(local, t.parents)), support(t)) for t in arm.tables.values()),
            tuple(
                tuple(tuple((*map(local, f.axes), f.data.shape) for f in term) for term in terms)
                for terms in sums
            ),
            tuple((c.kind, c.total, *map(local, c.context)) for c in arm.uses),
        )
        numbers = [t.conditionals.probabilities for t in arm.tables.values() if t.conditionals]
        numbers += [factor.data for terms in sums for term in terms for factor in term]
        kind = *map(pool.add, numbers), *arm.uses
        found.setdefault(shape, {}).setdefault(kind, ([], start))[0].append(arm)
    return [
        Batch(split, [arms for arms, _ in kinds.values()], [start for _, start in kinds.values()])
        for kinds in found.values()
    ]


def _tied_starts(split: Split, keys: list[str]) -> list[Tensor]:
    """The start of some states that valid rules tie to others, with a tensor for each axis."""
    network, tensors = split.network, []
    columns = network.states.columns
    for axis in dict.fromkeys(columns[key].axes[0] for key in keys):
        own = tuple(key for key in keys if columns[key].axes[0] == axis)
        chances = np.zeros([len(network.states.variables[key]) for key in own])
        np.add.at(chances, tuple(columns[key].data for key in own), network.start[axis])
        tensors.append(Tensor(own, chances))
    return tensors
