"""Slots of unequal length, as ordinary models whose slots are all alike.

T is a slot's duration, and tau(s, a) its mean. Both models keep the states and the actions.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from wavemdp.core.factors.expectation import sum_of
from wavemdp.core.factors.tables import Conditionals, Table
from wavemdp.core.factors.tensor import Tensor
from wavemdp.core.language.builder import Builder
from wavemdp.core.language.declarations import NEXT
from wavemdp.core.language.model import Model
from wavemdp.core.language.network import Network
from wavemdp.core.language.rules import TRUTH

SLOTS = "slots#"  # a measure of `uniformised`: the chance that a tick ends a slot


class Uniformised(NamedTuple):
    """A model whose slots are ticks of equal length."""

    model: Model
    tick: float
    means: Tensor  # tau, over state and action variables


def uniformised(network: Network) -> Uniformised:
    """The model whose long-run cost per slot is this one's per unit of time (Schweitzer 1971).

    A tick lasts the least tau. It ends the slot with the chance tick / tau(s, a), and otherwise
    nothing moves. It costs c(s, a) / tau(s, a). Only means matter in the long run, so T may be
    correlated with the next state. Choosing a with the chance p(a | s) in each slot is choosing it
    in proportion to p(a | s) tau(s, a) in each tick.
    """
    assert network.duration is not None
    means = sum_of(network.terms({network.duration: 1.0})).trimmed()
    tick, builder = float(means.data.min()), _untimed(network)
    declared = builder.model.edit()
    levels, ranks = np.unique(tick / means.data, return_inverse=True)
    rows = Tensor(means.axes, ranks.reshape(means.data.shape))
    builder.table(ends := builder.private("ends"), _coin(rows, levels))
    for name, values in declared.states.items():
        stays = Tensor((name,), np.arange(len(values)))
        builder.next(name, _only_if(ends, declared.tables[NEXT + name], stays))
    for key in declared.tests("stop"):
        builder.table(key, _only_if(ends, declared.tables[key], Tensor((), np.array(1))))
    rate = Tensor(means.axes, np.asarray(1 / means.data))
    for name in network.declared.measures:  # as means, since they may read a next value
        builder.metric(name, [[*term, rate] for term in network.terms({name: 1.0})])
    builder.metric(SLOTS, [[Tensor(rate.axes, np.asarray(tick * rate.data))]])
    return Uniformised(builder.model, tick, means)


def killed(network: Network, discount: float) -> Model:
    """The model with a discount per slot whose values are this one's, at a discount per unit time.

    Its discount is that of the shortest slot, and after a longer one it goes on only with the
    chance discount**(T - shortest). That chance reads T itself, and so keeps its correlation with
    the next state. A policy means the same in both models.
    """
    assert network.duration is not None
    ((key,),) = network.declared.measures[network.duration]
    lengths = np.asarray(network.declared.values(key), np.float64)
    shortest, builder = float(lengths.min()), _untimed(network)
    builder.model.discount = discount**shortest
    if discount and lengths.max() > shortest:
        stops = -np.expm1((lengths - shortest) * np.log(discount))
        builder.model.edit().add_test("stop", _coin(Tensor((key,), np.arange(len(stops))), stops))
    return builder.model


def _untimed(network: Network) -> Builder:
    """A copy of a checked model, in which the duration is just a metric."""
    declared = network.declared.copy()
    declared.durations, declared.additions = [], []
    # The faults cannot happen, and a tick that moves nothing could make them seem to.
    declared.tables = {k: replace(t, faults=None, messages=()) for k, t in declared.tables.items()}
    return Builder(Model(rewards=network.sign < 0, declared=declared))


def _coin(rows: Tensor, chances: np.ndarray) -> Table:
    """The test that holds with the chance `chances[rows]`."""
    conditionals = Conditionals.from_dense(np.column_stack([chances, 1 - chances]))
    return Table("The duration", TRUTH, rows, conditionals)


def _only_if(test: str, table: Table, otherwise: Tensor) -> Table:
    """`table` where a test holds, and elsewhere the value index that `otherwise` gives."""
    conditionals = table.conditionals
    if conditionals is not None:
        otherwise = Tensor(otherwise.axes, otherwise.data + len(conditionals))
        certain = Conditionals.certain(len(table.values))
        conditionals = Conditionals.of(
            np.append(conditionals.counts, certain.counts),
            np.append(conditionals.outcomes, certain.outcomes),
            np.append(conditionals.probabilities, certain.probabilities),
        )
    sizes: Mapping[str, int] = table.rows.sizes | otherwise.sizes
    both = np.stack([table.rows.filled(sizes), otherwise.filled(sizes)])
    return Table(table.label, table.values, Tensor((test, *sizes), both), conditionals)
