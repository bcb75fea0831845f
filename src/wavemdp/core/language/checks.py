"""Finding the faults that can really happen, by elimination over the tables' supports."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from wavemdp.core.factors.tables import Table, ancestry, inputs
from wavemdp.core.factors.tensor import Tensor, distinct_rows, ranges
from wavemdp.core.language.declarations import NEXT, Declarations, shown
from wavemdp.core.support import memory
from wavemdp.core.support.errors import ModelError


@dataclass(eq=False)
class Relation:
    """The combinations of value indices that some variables can take together."""

    names: tuple[str, ...]
    rows: np.ndarray

    @classmethod
    def where(cls, axes: tuple[str, ...], holds: np.ndarray) -> "Relation":
        return cls(axes, np.argwhere(holds))

    def columns(self, names: Sequence[str]) -> np.ndarray:
        return self.rows[:, [self.names.index(name) for name in names]]

    def only(self, names: Sequence[str]) -> "Relation":
        return Relation(tuple(names), distinct_rows(self.columns(names))[0])

    def join(self, other: "Relation") -> "Relation":
        shared = [name for name in other.names if name in self.names]
        extra = [name for name in other.names if name not in self.names]
        distinct, keys = distinct_rows(np.vstack([self.columns(shared), other.columns(shared)]))
        mine, theirs = keys[: len(self.rows)], keys[len(self.rows) :]
        sizes = np.bincount(theirs, minlength=len(distinct))
        counts = sizes[mine]
        names = (*self.names, *extra)
        memory.require(32 * int(counts.sum()) * len(names), f"Checking {', '.join(names)}")
        partners = theirs.argsort(kind="stable")[ranges((sizes.cumsum() - sizes)[mine], counts)]
        rows = np.hstack([self.rows.repeat(counts, axis=0), other.columns(extra)[partners]])
        return Relation(names, rows)


def support(name: str, table: Table) -> Relation:
    """The parents and values that have positive probability together."""
    counts, entries = (conditionals := table.distributions).entries(table.rows.data.reshape(-1))
    parents = np.argwhere(np.ones(table.rows.data.shape, np.bool_)).repeat(counts, axis=0)
    return Relation(
        (*table.parents, name), np.column_stack([parents, conditionals.outcomes[entries]])
    )


def satisfying(
    query: Relation, constraints: Sequence[Relation], sizes: Mapping[str, int]
) -> Relation:
    """The rows of `query` that some assignment of the other variables is consistent with."""
    pending = list(constraints)
    while len(query.rows) and pending:
        if inside := [each for each in pending if set(each.names) <= set(query.names)]:
            for each in inside:
                pending.remove(each)
                query = query.join(each)
            continue
        scopes: dict[str, set[str]] = {}
        for each in pending:
            for name in each.names:
                scopes.setdefault(name, set()).update(each.names)
        hidden = [name for name in scopes if name not in query.names]
        name = min(hidden, key=lambda name: math.prod(sizes[other] for other in scopes[name]))
        joined, *others = sorted((r for r in pending if name in r.names), key=lambda r: len(r.rows))
        for each in others:
            joined = joined.join(each)
        pending = [each for each in pending if name not in each.names]
        needed = set(query.names).union(*(each.names for each in pending))
        joined = joined.only([other for other in joined.names if other in needed])
        if len(joined.rows) < math.prod(sizes[other] for other in joined.names):
            pending.append(joined)  # otherwise it rules nothing out
    return query


def check(declared: Declarations, tables: Mapping[str, Table], choices: Sequence[Tensor]) -> None:
    """Raise for the first fault that one slot can reach from a valid state."""
    valid, allow = declared.tests("valid"), declared.tests("allow")
    values = declared.states | declared.actions | {n: table.values for n, table in tables.items()}
    # The valid rules again, reading the next state.
    again = ancestry(tables, valid)
    names = {name: name + "#next" for name in again} | {n: NEXT + n for n in inputs(again)}
    tables = {**tables, **{names[name]: table.renamed(names) for name, table in again.items()}}
    values |= {names[name]: table.values for name, table in again.items()}
    sizes = {name: len(each) for name, each in values.items()}

    @cache
    def relation(name: str) -> Relation:
        table = tables[name]
        if name in valid or name in allow:
            return Relation.where(table.parents, table.rows.data == 0)
        return support(name, table)

    def example(query: Relation, tests: Sequence[str]) -> np.ndarray | None:
        if not len(query.rows):
            return None
        constraints = [relation(name) for name in ancestry(tables, [*query.names, *tests])]
        rows = satisfying(query, constraints, sizes).rows
        return rows[0] if len(rows) else None

    def describe(names: Sequence[str], row: np.ndarray) -> str:
        pairs = zip(names, row.tolist(), strict=True)
        return ", ".join(f"{shown(n)}={values[n][index]!r}" for n, index in pairs) or "any state"

    for name, table in tables.items():
        if table.faults is not None and not name.endswith("#next"):
            query = Relation.where(table.parents, table.faults >= 0)
            if (row := example(query, valid + allow)) is not None:
                message = table.messages[table.faults[tuple(row)]]
                raise ModelError(f"{table.label} {message}, at {describe(table.parents, row)}.")
    for choice in choices if allow else ():
        states = tuple(name for name in choice.axes if name in declared.states)
        spots = tuple(i for i, name in enumerate(choice.axes) if name not in states)
        if (
            row := example(Relation.where(states, np.logical_not(choice.data.any(spots))), valid)
        ) is not None:
            raise ModelError(f"The allow rules leave no allowed action at {describe(states, row)}.")
    for name in valid:
        table = tables[names[name]]
        query = Relation.where(table.parents, table.rows.data != 0)
        if (row := example(query, valid + allow)) is not None:
            # Widen the example by what the next rules read, to show how it comes about.
            query = Relation(query.names, row[None])
            for parent in table.parents:
                query = query.join(relation(parent))
            cause = example(query, valid + allow)
            assert cause is not None
            raise ModelError(
                f"{table.label} forbids a state that the next rules can enter, an invalid "
                f"state: {describe(query.names, cause)}."
            )
