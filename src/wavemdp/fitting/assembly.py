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

Start = dict[str, dict[int, float]]  # for each state variable, the chance of each value index


def assembled(
    structure: Structure,
    tables: Mapping[str, Table],
    cost: Sequence[Term],
    allowed: Sequence[Tensor] = (),
    *,
    metrics: Mapping[str, Sequence[Term]] | None = None,
    final: Tensor | None = None,
    start: Start | None = None,
    discount: float | None = None,
    rewards: bool = False,
) -> Model:
    """The model with these dynamics, whose cost and metrics are sums of products of tensors.

    `cost` is minimised, so with `rewards` its negative is declared. Episodes end in `final` states.
    """
    builder = Builder.over(structure.states, structure.actions, structure.groups, discount, rewards)
    for key, table in tables.items():
        builder.table(key, table)
    for holds in *structure.allowed, *allowed:
        builder.allow(holds)
    if ENDED in tables:
        builder.stop(Tensor((ENDED,), np.array([False, True])))
    if final is not None:
        builder.stop(final)
    if rewards:
        cost = [[Tensor(first.axes, np.asarray(-first.data)), *rest] for first, *rest in cost]
    total, metrics = "reward" if rewards else "cost", metrics or {}
    while total in metrics:
        total = f"total_{total}"
    builder.cost(total, cost)
    for name, terms in metrics.items():
        builder.metric(name, terms)
    builder.start(start or {})
    return builder.model


class _DeferredModel(Model):
    """A model that is built when its declarations are first read."""

    _build: Callable[[], Model]

    @cached_property
    def declared(self) -> Declarations:  # type: ignore[override]
        return self._build().declared


def deferred(like: Model, build: Callable[[], Model]) -> Model:
    """The model that `build` will give on first use. It has the discount and sign of `like`."""
    model = _DeferredModel(like.discount, rewards=like.rewards)
    del model.declared
    model._build = build
    return model


def start_distribution(states: Space, starts: np.ndarray) -> Start:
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
