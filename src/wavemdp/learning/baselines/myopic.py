"""The policy that minimises the observed cost of a single slot."""

from collections.abc import Iterator, Sequence

import numpy as np

from wavemdp.core.results import Learned
from wavemdp.core.source import Source
from wavemdp.learning.cells import assign_cells
from wavemdp.learning.tabular import Trainer, held_bytes, learned, new_tables


def myopic(
    source: Source,
    budgets: Sequence[int],
    discount: float,
    rng: np.random.Generator,
    *,
    epsilon: float = 1.0,
) -> Iterator[Learned]:
    """The action of least mean observed cost. Its `values` and `q` are costs of one slot.

    Pairs that a structure shows to have the same cost pool their samples. A pair with none is
    given the mean of all samples.

    >>> import wavemdp as wm
    >>> model = wm.models.multi_access(combine="sum")
    >>> result = wm.learn(model, method="myopic", seed=0)
    >>> round(wm.score(model, result).policy_error, 1)
    0.2
    """
    cells = assign_cells(source.structure, float(source.structure.known), rng)
    _, (table,) = new_tables(cells, 1)
    trainer = Trainer(source, 0.0, rng, epsilon, "rescaled")  # at discount 0, a running mean
    sizes = {"table_cells": cells.size, "table_bytes": held_bytes(table, trainer.settings)}
    for budget in budgets:
        trainer.advance(table, budget, budgets[-1])
        overall = np.average(table.values, weights=table.visits)
        costs = trainer.array(cells, np.where(table.visits > 0, table.values, overall))
        yield learned(source, costs, discount, "myopic", (), **sizes)
