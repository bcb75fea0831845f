"""Putting fitted tables together as an ordinary `Model`."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np

from wavemdp.core.factors.expectation import Term
from wavemdp.core.factors.tables import Table
from wavemdp.core.factors.tensor import Tensor, distinct_rows
from wavemdp.core.language.builder import Builder
from wavemdp.core.language.declarations import Declarations
from wavemdp.core.language.model import Model
from wavemdp.core.language.space import Space
from wavemdp.core.structure import Structure
from wavemdp.fitting.dataset import ENDED

Metrics = Callable[[], Mapping[str, list[Term]]]


def assembled(
    structure: Structure,
    tables: Mapping[str, Table],
    cost: Sequence[Term],
    allowed: Sequence[Tensor] = (),
    discount: float | None = None,
    rewards: bool = False,
    name: str = "cost",
) -> Model:
    """The model with these dynamics, and one cost that is a sum of products of tensors.

    `cost` is minimised, so with `rewards` its negative is declared.
    """
    builder = Builder.over(structure.states, structure.actions, structure.groups, discount, rewards)
    for key, table in tables.items():
        builder.table(key, table)
    for holds in *structure.allowed, *allowed:
        builder.allow(holds)
    if ENDED in tables:
        builder.stop(Tensor((ENDED,), np.array([False, True])))
    if rewards:
        cost = [[Tensor(first.axes, np.asarray(-first.data)), *rest] for first, *rest in cost]
    builder.cost(name, cost)
    return builder.model


class _MeasuredModel(Model):
    """A model that gains its metrics when its declarations are first read."""

    _plain: Model
    _metrics: Metrics

    @cached_property
    def declared(self) -> Declarations:  # type: ignore[override]
        builder = Builder(self._plain.copy())
        for name, terms in self._metrics().items():
            builder.metric(name, terms)
        return builder.model.declared


def with_metrics(model: Model, metrics: Metrics) -> Model:
    """A copy of a model with further metrics. `metrics` is called only when the copy is used."""
    measured = _MeasuredModel(model.discount, rewards=model.rewards)
    del measured.declared
    measured._plain, measured._metrics = model, metrics
    return measured


def start_distribution(states: Space, starts: np.ndarray) -> dict[str, dict[int, float]]:
    """Each variable's frequencies in some (starts, variables) value indices.

    Variables under one valid rule get their commonest combination, as a mix might be invalid.
    """
    start = {}
    for axis in states.axes:
        values, ranks = distinct_rows(starts[:, list(axis.positions)])
        shares = np.bincount(ranks) / len(ranks)
        if len(axis.positions) > 1:
            values, shares = values[[shares.argmax()]], np.ones(1)
        for position, column in zip(axis.positions, values.T.tolist(), strict=True):
            start[states.names[position]] = dict(zip(column, shares.tolist(), strict=True))
    return start
