"""Which combinations of values are possible together: joins and elimination over relations."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from wavemdp.core.factors.tables import Table
from wavemdp.core.factors.tensor import distinct_rows, ranges
from wavemdp.core.support import memory


@dataclass(eq=False)
class Relation:
    """The combinations of value indices that some variables can take together."""

    names: tuple[str, ...]
    rows: np.ndarray  # (combinations, names)

    @classmethod
    def where(cls, axes: tuple[str, ...], holds: np.ndarray) -> "Relation":
        """The combinations at which a boolean array over `axes` holds."""
        return cls(axes, np.argwhere(holds))

    def columns(self, names: Sequence[str]) -> np.ndarray:
        return self.rows[:, [self.names.index(name) for name in names]]

    def only(self, names: Sequence[str]) -> "Relation":
        """The projection on some of the variables."""
        return Relation(tuple(names), distinct_rows(self.columns(names))[0])

    def join(self, other: "Relation") -> "Relation":
        """The natural join: every pair of rows that agree on the variables of both."""
        shared = [name for name in other.names if name in self.names]
        extra = [name for name in other.names if name not in self.names]
        distinct, keys = distinct_rows(np.vstack([self.columns(shared), other.columns(shared)]))
        mine, theirs = keys[: len(self.rows)], keys[len(self.rows) :]
        sizes = np.bincount(theirs, minlength=len(distinct))
        counts = sizes[mine]
        names = (*self.names, *extra)
        # The result, its two halves and their indices: four arrays of 8 bytes an entry.
        memory.require(32 * int(counts.sum()) * len(names), f"Checking {', '.join(names)}")
        partners = theirs.argsort(kind="stable")[ranges((sizes.cumsum() - sizes)[mine], counts)]
        rows = np.hstack([self.rows.repeat(counts, axis=0), other.columns(extra)[partners]])
        return Relation(names, rows)


def support(name: str, table: Table, within: Mapping[str, np.ndarray] | None = None) -> Relation:
    """The parents and values that have positive probability together.

    A parent that is in `within` takes only the value indices given there.
    """
    rows, chosen = table.rows.data, {}
    for axis, parent in enumerate(table.parents):
        if within and parent in within:
            rows, chosen[axis] = rows.take(within[parent], axis), within[parent]
    parents = np.indices(rows.shape).reshape(rows.ndim, rows.size)
    for axis, indices in chosen.items():
        parents[axis] = indices[parents[axis]]
    drawn = table.distributions.picked(rows.reshape(-1))
    columns = np.vstack([parents.repeat(drawn.counts, axis=1), drawn.outcomes])
    return Relation((*table.parents, name), columns.T)


def satisfying(
    query: Relation, constraints: Sequence[Relation], sizes: Mapping[str, int]
) -> Relation:
    """The rows of `query` that some assignment of the other variables is consistent with.

    The other variables are eliminated in turn, each time the one with the smallest join.
    """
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
