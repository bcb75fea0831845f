"""Putting fitted tables together as an ordinary `Model`."""

from collections.abc import Mapping, Sequence

import numpy as np

from wavemdp.core.factors.expectation import Term
from wavemdp.core.factors.tables import Table
from wavemdp.core.factors.tensor import Tensor, distinct_rows
from wavemdp.core.language.declarations import Declarations
from wavemdp.core.language.model import Model
from wavemdp.core.language.rules import TRUTH, from_numbers
from wavemdp.core.language.space import Space
from wavemdp.core.structure import Structure
from wavemdp.fitting.dataset import ENDED


def assembled(
    structure: Structure,
    tables: Mapping[str, Table],
    terms: Sequence[Term],
    allowed: Sequence[Tensor] = (),
    rewards: bool = False,
    discount: float | None = None,
) -> Model:
    """The model with these dynamics, whose cost is a sum of products of tensors."""
    name = "reward" if rewards else "cost"
    declared = Declarations(
        dict(structure.states.variables), dict(structure.actions.variables), dict(tables)
    )
    declared.groups = {
        group: names
        for group, names in structure.groups.items()
        if set(names) <= declared.states.keys() | declared.actions.keys()
    }

    def add(prefix: str, table: Table) -> str:
        declared.tables[key := f"{prefix}{len(declared.tables)}"] = table
        return key

    ends = [Tensor((key,), np.array([False, True])) for key in tables if key.startswith(ENDED)]
    tests = {
        "valid": structure.states.valid,
        "allow": [*structure.allowed, *allowed],
        "stop": ends,
    }
    for kind, rules in tests.items():
        for rule in rules:
            fails = Tensor(rule.axes, np.asarray(~rule.data, np.int64))
            add(f"{kind}#test", Table(f"The {kind} rule", TRUTH, fails))
    declared.costs = [name]
    declared.measures[name] = [
        [add(f"{name}#measure", from_numbers(f"The fitted {name}", f.data, f.sizes)) for f in term]
        for term in terms
    ]
    return Model(discount, rewards=rewards, declared=declared)


def start_of(states: Space, multi_indices: np.ndarray) -> dict[str, dict[int, float]]:
    """Each variable's frequencies; for variables that validity ties, their commonest values."""
    start = {}
    for axis in states.axes:
        values, ranks = distinct_rows(multi_indices[:, list(axis.positions)])
        shares = np.bincount(ranks) / len(ranks)
        if len(axis.positions) > 1:
            values, shares = values[[shares.argmax()]], np.ones(1)
        for position, column in zip(axis.positions, values.T.tolist(), strict=True):
            start[states.names[position]] = dict(zip(column, shares.tolist(), strict=True))
    return start
