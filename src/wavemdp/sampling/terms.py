"""Summing many small tables over the slots of a run, each into a sum of its own."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from wavemdp.core.factors.tensor import Tensor
from wavemdp.core.support.dispatch import piece
from wavemdp.core.support.flat import ArrayPool
from wavemdp.sampling.batches import find_rows, parent_columns
from wavemdp.sampling.stages import indices


class Terms(NamedTuple):
    """Groups of tables. Those of one group have equally many parents, and are read together.

    A group's columns are where each table's values begin, and then its `parent_columns`.
    """

    plan: np.ndarray  # (groups, 3): tables, parents, first column
    columns: np.ndarray
    values: np.ndarray


def compile_terms(groups: Sequence[Sequence[Tensor]], registers: Mapping[str, int]) -> Terms:
    """Lay the groups out for `add_terms`."""
    plan, columns, values = [], [np.empty(0)], ArrayPool()
    for group in groups:
        plan.append((len(group), len(group[0].axes), sum(map(len, columns))))
        columns.append(np.array([values.add(term.data) for term in group]))
        shapes = np.array([term.data.shape for term in group], np.int64)
        columns += parent_columns([term.axes for term in group], shapes, registers)
    return Terms(
        np.array(plan, np.int64).reshape(-1, 3),
        indices(np.concatenate(columns)),
        values.joined(np.float64),
    )


@piece
def add_terms(
    terms: Terms, registers: np.ndarray, weight: float, scratch: np.ndarray, sums: np.ndarray
) -> None:
    """Add `weight` times each table's current value to its sum."""
    first = 0
    for group in range(len(terms.plan)):
        count, parents, column = terms.plan[group, 0], terms.plan[group, 1], terms.plan[group, 2]
        rows, own = scratch[:count], sums[first:]
        find_rows(rows, terms.columns[column:], parents, registers)
        for term in range(count):
            own[term] += weight * terms.values[rows[term]]
        first += count
