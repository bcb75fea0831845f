"""Finding the faults that can really happen, by elimination over the tables' supports.

A fault is first looked for *nearby*: among its own part's rules, the shared rules that touch
them, and what totals and limits say if the other parts are free. What cannot happen there cannot
happen at all, so a sound model is checked in linear time. A fault that is possible nearby is then
looked for in the whole model, unless that is too large.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from wavemdp.core.factors.tables import Table, closure
from wavemdp.core.factors.tensor import ranges
from wavemdp.core.language import parts
from wavemdp.core.language.declarations import NEXT, Part, Test, shown
from wavemdp.core.language.relations import Relation, satisfying, support
from wavemdp.core.language.totals import Total
from wavemdp.core.support.errors import ModelError

if TYPE_CHECKING:
    from wavemdp.core.language.network import Network

# A search of the whole model is quadratic, and takes about a second with this many tables.
MOST_TABLES_SEARCHED = 1000
# A limit whose terms have more distinct partial sums than this excuses no fault.
_MOST_PARTIAL_SUMS = 4096
_ACTING: tuple[Test, ...] = ("valid", "allow")  # the rules that bind any slot
_GOING_ON: tuple[Test, ...] = (*_ACTING, "stop")  # and those that bind a slot with a next one


def check(network: "Network") -> None:
    """Raise for the first fault that one slot can reach from a valid state."""
    declared = network.declared
    faulty = {key: table for key, table in declared.tables.items() if table.faults is not None}
    if not (faulty or network.allow_rules or network.states.valid):
        return
    search = _Search(network)
    for key in network.nodes:
        if key in faulty and search.stands_for_itself([key]):
            search.rule_fault(key, faulty[key])
    for mask in network.action_masks if network.allow_rules else ():
        if search.stands_for_itself(mask.axes):
            some = mask.reduced(np.logical_or, declared.actions)
            query = Relation.where(some.axes, ~some.data)
            if where := search.example(query, ("valid",), limited=False):
                raise ModelError(f"The allow rules leave no allowed action at {where}.")
    for key in declared.tests("valid"):
        if search.stands_for_itself([key]):
            search.invalid_next_state(key)


@dataclass(eq=False)
class _Sum:
    """A total or a limit. `amounts[key]` is what each value of that key adds to it."""

    name: str
    amounts: Mapping[str, np.ndarray]
    bounds: tuple[float, float] | None = None  # of a limit

    @cached_property
    def span(self) -> np.ndarray:
        """The least and the most that the terms can come to."""
        return _span(self.amounts.values())


def _span(amounts: Iterable[np.ndarray]) -> np.ndarray:
    return np.array([(0, 0), *((each.min(), each.max()) for each in amounts)]).sum(axis=0)


class _Search:
    """Looks for a slot that begins in a valid state and in which a given thing happens."""

    def __init__(self, network: "Network") -> None:
        self.network, self.declared, self.owners = network, network.declared, network.owners
        self.tables = dict(self.declared.tables)
        self.sizes: dict[str, int] = {}
        self.totals = {
            key: _Sum(key, dict(zip(total.parents, total.steps, strict=True)))
            for key, total in self.declared.totals.items()
        }
        self.limits = [
            _Sum(f"limit#{i}", self._amounts(limit.keys), (bounds.low, bounds.high))
            for i, (limit, bounds) in enumerate(
                zip(self.declared.limits, network.limits, strict=True)
            )
        ]
        self.kinds = self.declared.test_kinds
        # What binds each part, or under None the shared keys: its tests, and its terms of sums.
        self.tests: dict[Part | None, list[str]] = {}
        self.terms: dict[Part | None, list[tuple[_Sum, str]]] = {}
        self.readers: dict[str, list[str]] = {}  # the shared tests that depend on each key
        for key in self.kinds:
            if key in self.owners:
                self.tests.setdefault(self.owners[key], []).append(key)
            else:
                for name in self._ancestors([key]):
                    self.readers.setdefault(name, []).append(key)
        for each in *self.totals.values(), *self.limits:
            for key in each.amounts:
                self.terms.setdefault(self.owners.get(key), []).append((each, key))

    def stands_for_itself(self, keys: Iterable[str]) -> bool:
        """False if the keys belong to one part, and an interchangeable part is checked instead."""
        owners = {self.owners[key] for key in keys if key in self.owners}
        return len(owners) != 1 or owners <= self._representatives

    @cached_property
    def _representatives(self) -> set[Part]:
        """One of each set of parts that are alike, and that the rest of the model treats alike."""
        singled_out = {
            self.owners.get(parent)
            for key, table in self.declared.tables.items()
            for parent in table.parents
            if self.owners.get(parent) is not self.owners.get(key)
        }
        first: dict[Hashable, Part] = {}
        for number, group in enumerate(parts.grouped(self.network.parts, parts.support)):
            for part in group:
                local = {key: name for name, key in part.names.items()}
                sums = [(s, local[k], s.amounts[k].tobytes()) for s, k in self.terms.get(part, ())]
                # Bindings that fail differently have different arrays of faults.
                bindings = [self.tables[part.key(key)] for key in part.declared.inputs]
                role = number, *sums, *((each.parents, id(each.rows.data)) for each in bindings)
                first.setdefault(part if part in singled_out else role, part)
        return set(first.values())

    def rule_fault(self, key: str, table: Table) -> None:
        """Raise if a rule can be called where it failed."""
        assert table.faults is not None
        query = Relation.where(table.parents, table.faults >= 0)
        kinds = _GOING_ON if self.network.can_stop and key not in self._before_stop else _ACTING
        # A failed entry holds a placeholder, which must not decide whether a limit is kept.
        row = self._row(query, kinds, limited=key not in self._limited, near=[key])
        if row is not None:
            message = table.messages[table.faults[tuple(row)]]
            raise ModelError(f"{table.label} {message}, at {self._describe(query.names, row)}.")

    def invalid_next_state(self, test: str) -> None:
        """Raise if the next rules can enter a state that a valid rule forbids."""
        table = self._at_next_state(test)
        query = Relation.where(table.parents, table.rows.data != 0)
        if (row := self._row(query, _GOING_ON, True, [test])) is not None:
            # Widen the example by what the next rules read, to show how it comes about.
            query = Relation(query.names, row[None])
            for parent in filter(self.tables.__contains__, table.parents):
                query = query.join(support(parent, self.tables[parent]))
            raise ModelError(
                f"{table.label} forbids a state that the next rules can enter, an invalid "
                f"state: {self.example(query, _GOING_ON, True)}."
            )

    def example(self, query: Relation, kinds: Sequence[Test], limited: bool) -> str | None:
        """A row of `query` that can happen, in words."""
        row = self._row(query, kinds, limited, ())
        return None if row is None else self._describe(query.names, row)

    def _row(
        self, query: Relation, kinds: Sequence[Test], limited: bool, near: Sequence[str]
    ) -> np.ndarray | None:
        """A row of `query` that can happen under these kinds of rule and, if `limited`, limits."""
        if len(query.rows):
            owners = [self.owners.get(key) for key in (*near, *self._ancestors(query.names))]
            query = self._narrowed(query, [None, *owners], kinds, limited)
        if len(query.rows) and len(self.network.nodes) <= MOST_TABLES_SEARCHED:
            query = self._narrowed(query, None, kinds, limited)
        return query.rows[0] if len(query.rows) else None

    def _narrowed(
        self,
        query: Relation,
        owners: Sequence[Part | None] | None,
        kinds: Sequence[Test],
        limited: bool,
    ) -> Relation:
        """The rows of `query` that the rules of some `owners` permit; by default, all rules."""
        everywhere = owners is None
        scope = dict.fromkeys([None, *self.network.parts] if owners is None else owners)
        tests = (
            list(self.kinds) if everywhere else [k for o in scope for k in self.tests.get(o, ())]
        )
        terms: dict[_Sum, list[str]] = {}
        for each, key in (pair for owner in scope for pair in self.terms.get(owner, ())):
            terms.setdefault(each, []).append(key)
        sums = [each for each in terms if each.bounds and limited]
        roots = [*query.names, *tests, *(key for each in sums for key in terms[each])]
        tests += [test for key in self._ancestors(roots) for test in self.readers.get(key, ())]
        roots = [key for key in (*roots, *tests) if self.kinds.get(key, kinds[0]) in kinds]
        keys = self._ancestors(
            roots, {key: terms.get(each, []) for key, each in self.totals.items()}
        )
        self.sizes |= {key: len(self._values(key)) for key in keys}
        # A rule often fails at just a few values, such as an empty queue. Only those need listing.
        within = dict(zip(query.names, map(np.unique, query.rows.T), strict=True))
        constraints = [self._relation(key, within) for key in keys if key in self.tables]
        for each in *sums, *(self.totals[key] for key in keys if key in self.totals):
            constraints += self._sum_relations(each, terms.get(each, []), limited)
        return satisfying(query, constraints, self.sizes)

    def _ancestors(
        self, keys: Iterable[str], terms: Mapping[str, Sequence[str]] | None = None
    ) -> list[str]:
        """The keys and all that they depend on. A total depends only on its given `terms`."""
        found: dict[str, None] = {}
        waiting = list(keys)
        while waiting:
            if (key := waiting.pop()) not in found:
                found[key] = None
                waiting += self.tables[key].parents if key in self.tables else ()
                waiting += terms.get(key, ()) if terms else ()
        return list(found)

    def _relation(self, key: str, within: Mapping[str, np.ndarray]) -> Relation:
        table = self.tables[key]
        if self.kinds.get(key) in _ACTING:
            return Relation.where(table.parents, table.rows.data == 0)
        relation = support(key, table, within)
        if key in self.kinds:  # a stop rule, which is asked not to hold
            return Relation(table.parents, relation.rows[relation.rows[:, -1] == 1, :-1])
        return relation

    def _sum_relations(self, whole: _Sum, keys: Sequence[str], limited: bool) -> Iterator[Relation]:
        """A running sum over some terms, and how it bounds the whole sum if the others are free."""
        partial, name = np.zeros(1, np.int64), f"{whole.name}#partial"
        self.sizes[name] = 1
        for key in keys:
            sums = np.add.outer(partial, whole.amounts[key])
            partial, ranks = np.unique(sums.reshape(-1), return_inverse=True)
            if whole.bounds and len(partial) > _MOST_PARTIAL_SUMS:
                return
            rows = np.column_stack([*np.indices(sums.shape).reshape(2, -1), ranks])
            yield Relation((name, key, name := f"{whole.name}#partial {key}"), rows)
            self.sizes[name] = len(partial)
        least, most = whole.span - _span(whole.amounts[key] for key in keys)
        if whole.bounds:
            low, high = whole.bounds
            yield Relation.where((name,), (partial + least <= high) & (partial + most >= low))
            return
        counts = np.full(len(partial), most + 1)
        rows = np.column_stack([np.arange(len(partial)).repeat(counts), ranges(partial, counts)])
        yield Relation((name, whole.name), rows)
        for limit in self.limits if limited else ():
            if limit.bounds and limit.amounts.keys() == whole.amounts.keys():
                values = np.asarray(self._values(whole.name))
                low, high = limit.bounds
                yield Relation.where((whole.name,), (low <= values) & (values <= high))

    def _at_next_state(self, test: str) -> Table:
        """Add twins of a valid rule and of the events that it reads, which read the next state."""
        nodes = closure(self.network.nodes, [test])
        names = {key: f"{key}#next" for key in nodes}
        names |= {p: NEXT + p for node in nodes.values() for p in node.parents if p not in nodes}
        for key, node in nodes.items():
            twin = node.renamed(names)
            self.tables |= (
                twin.running_sum(names[key]) if isinstance(twin, Total) else {names[key]: twin}
            )
        return self.tables[names[test]]

    @cached_property
    def _before_stop(self) -> set[str]:
        """The tables that matter even in the last slot of an episode."""
        measured = (key for terms in self.declared.measures.values() for t in terms for key in t)
        return set(closure(self.network.nodes, [*measured, *self.kinds]))

    @cached_property
    def _limited(self) -> set[str]:
        """The tables that limits depend on."""
        return set(closure(self.network.nodes, (key for s in self.limits for key in s.amounts)))

    def _amounts(self, keys: Sequence[str]) -> dict[str, np.ndarray]:
        return {key: np.asarray(self.declared.values(key), np.float64) for key in keys}

    def _values(self, key: str) -> Sequence[object] | np.ndarray:
        return self.tables[key].values if key in self.tables else self.declared.values(key)

    def _describe(self, names: Sequence[str], row: np.ndarray) -> str:
        pairs = zip(names, row.tolist(), strict=True)
        return ", ".join(f"{shown(n)}={self._values(n)[i]!r}" for n, i in pairs) or "any state"
