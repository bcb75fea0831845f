"""Q-learning and its double-estimator variants, from Table I of Bozkus and Mitra."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from wavemdp.core.results import Learned
from wavemdp.core.source import Source
from wavemdp.core.stepping import Sample
from wavemdp.core.support.dispatch import version
from wavemdp.core.support.errors import number
from wavemdp.learning.cells import assign_cells, cell
from wavemdp.learning.q_tables import QTable, Settings, allows, greedy, move_towards, update, value
from wavemdp.learning.tabular import Trainer, new_tables
from wavemdp.sampling.stages import uniform


def q_learning(
    source: Source,
    budgets: Sequence[int],
    discount: float,
    rng: np.random.Generator,
    *,
    epsilon: float = 0.25,
    step_size: str | float = "rescaled",
    aggregation: float = 0.0,
    min_visits: int | None = None,
) -> Iterator[Learned]:
    """Equation 2 of Bozkus and Mitra, with epsilon-greedy exploration.

    >>> import wavemdp as wm
    >>> model = wm.models.multi_access(transmitters=1)
    >>> wm.score(model, wm.learn(model, method="q", samples=500_000, seed=0)).policy_error < 0.1
    True
    """
    cells = assign_cells(source.structure, aggregation, rng)
    _, (table,) = new_tables(cells, 1)
    trainer = Trainer(source, discount, rng, epsilon, step_size)
    trainer.stop_at(min_visits, [table])
    return trainer.curve(
        "q", table, cells.size, budgets, lambda: trainer.array(cells, table.values)
    )


def weighted_double_q(
    source: Source,
    budgets: Sequence[int],
    discount: float,
    rng: np.random.Generator,
    *,
    c: float = 1.0,
    epsilon: float = 0.25,
    step_size: str | float = "rescaled",
    aggregation: float = 0.0,
    min_visits: int | None = None,
) -> Iterator[Learned]:
    """Weighted double Q-learning (Zhang, Pan and Kochenderfer 2017).

    A table trusts its own value of the next action by `gap / (c + gap)`, where the gap is the
    other table's difference between this one's best and worst action.
    """
    run = partial(_two_tables, "weighted-double-q", number("c", c, 0), source, budgets, discount)
    return run(
        rng, epsilon=epsilon, step_size=step_size, aggregation=aggregation, min_visits=min_visits
    )


class Double(NamedTuple):
    """Two tables, of which a coin picks the one to update. `c` is infinite for plain double Q."""

    tables: tuple[QTable, QTable]
    c: float


def _two_tables(
    method: str,
    c: float,
    source: Source,
    budgets: Sequence[int],
    discount: float,
    rng: np.random.Generator,
    *,
    epsilon: float = 0.25,
    step_size: str | float = "rescaled",
    aggregation: float = 0.0,
    min_visits: int | None = None,
) -> Iterator[Learned]:
    """Double Q-learning (van Hasselt 2010): one table picks an action, and the other values it."""
    cells = assign_cells(source.structure, aggregation, rng)
    values, (one, other) = new_tables(cells, 2)
    trainer = Trainer(source, discount, rng, epsilon, step_size)
    trainer.stop_at(min_visits, [one, other])
    learner = Double((one, other), c)
    return trainer.curve(
        method, learner, cells.size, budgets, lambda: trainer.array(cells, values.mean(axis=0))
    )


double_q = partial(_two_tables, "double-q", np.inf)


@version(value)
def _value(double: Double, state: int, action: int) -> float:
    return value(double.tables[0], state, action) + value(double.tables[1], state, action)


@version(update)
def _update(double: Double, settings: Settings, sample: Sample, registers: np.ndarray) -> float:
    """The target is cost + discount * (trust * own(s', a*) + (1 - trust) * other(s', a*)).

    Here a* is the own table's best action in the state reached, s'.
    """
    state, action, cost, reached, ended = sample
    own, other = double.tables
    if uniform(registers) < 0.5:
        own, other = other, own
    if not ended:
        best, lowest = greedy(own, settings, reached, 0, np.inf)
        worst, highest, second = best, lowest, value(other, reached, best)
        for each in range(settings.actions if double.c < np.inf else 0):
            if allows(settings, reached, each) and value(own, reached, each) > highest:
                worst, highest = each, value(own, reached, each)
        gap = abs(second - value(other, reached, worst))
        trust = gap / (double.c + gap) if double.c else 1.0
        cost += settings.discount * (second + trust * (lowest - second))
    place = cell(own.cells, state, action)
    return move_towards(own, settings, place, cost) + other.visits[place]
