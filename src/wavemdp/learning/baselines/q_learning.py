"""Q-learning and its double-estimator variants, from Table I of Bozkus and Mitra."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from wavemdp.core.arguments import is_average
from wavemdp.core.results import Learned
from wavemdp.core.source import Source
from wavemdp.core.stepping import Sample
from wavemdp.core.support import memory
from wavemdp.core.support.dispatch import version
from wavemdp.core.support.errors import ModelError, number
from wavemdp.learning.cells import assign_cells, cell
from wavemdp.learning.q_tables import QTable, Settings, allows, greedy, move_towards, update, value
from wavemdp.learning.tabular import Trainer, held_bytes, new_tables
from wavemdp.sampling.stages import uniform

_ENDED = 'Q-learning under criterion="average" needs a network whose episodes never end.'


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
    criterion: str = "discounted",
    online: bool = False,
) -> Iterator[Learned]:
    """Equation 2 of Bozkus and Mitra, with epsilon-greedy exploration.

    Under the "average" `criterion` it is differential Q-learning. With `online`, the result has
    the cost `paid` in each slot.

    >>> import wavemdp as wm
    >>> model = wm.models.multi_access(transmitters=1)
    >>> wm.score(model, wm.learn(model, method="q", samples=500_000, seed=0)).policy_error < 0.1
    True
    """
    if average := is_average(criterion):
        if discount != 1:
            raise ModelError("The average criterion takes no discount.")
        if source.structure.can_stop:
            raise ModelError(_ENDED)
    cells = assign_cells(source.structure, aggregation, rng)
    _, (table,) = new_tables(cells, 1)
    trainer = Trainer(source, discount, rng, epsilon, step_size, average)
    trainer.stop_at(min_visits, [table])
    memory.require(16 * online * budgets[-1], f"The costs of {budgets[-1]:,} slots")
    paid = np.zeros(online * budgets[-1])
    q = Differential(table, average / cells.size, np.zeros(2), paid, np.zeros(2, np.int64))
    sign = -1 if source.rewards else 1

    def results() -> Iterator[Learned]:
        for budget in budgets:
            trainer.advance(q if average or online else table, budget, budgets[-1])
            if average and q.counts[1]:
                raise ModelError(_ENDED)
            more: dict[str, object] = {"gain": sign * float(q.gain[1])} if average else {}
            more |= {"paid": paid[: source.samples].copy()} if online else {}
            values = trainer.array(cells, table.values)
            yield trainer.result("q", values, cells.size, held_bytes(table), **more)

    return results()


class Differential(NamedTuple):
    """Q-learning on the costs less an estimate g of the gain (Wan, Naik and Sutton 2021).

    Whenever a Q-value moves, g moves `gain_step` times as far. At 0, this is plain Q-learning. At
    1 / cells, g is the table's mean, as in RVI Q-learning (Abounadi, Bertsekas and Borkar 2001).
    """

    table: QTable
    gain_step: float
    gain: np.ndarray  # g, and the mean of cost + min Q(s', .) - Q(s, a), which settles much sooner
    paid: np.ndarray  # the cost of each slot; empty if they are not kept
    counts: np.ndarray  # the slots, and the episodes ended


@version(value)
def _differential_value(q: Differential, state: int, action: int) -> float:
    return value(q.table, state, action)


@version(update)
def _differential_update(
    q: Differential, settings: Settings, sample: Sample, registers: np.ndarray
) -> float:
    state, action, cost, reached, ended = sample
    if len(q.paid):
        q.paid[q.counts[0]] = cost
    q.counts[0] += 1
    q.counts[1] += ended
    before = value(q.table, state, action)
    shown = cost + greedy(q.table, settings, reached, 0, np.inf)[1] - before
    q.gain[1] += (shown - q.gain[1]) * 2 / (1 + q.counts[0])  # slot t has a weight of t
    visits = update(q.table, settings, (state, action, cost - q.gain[0], reached, ended), registers)
    q.gain[0] += q.gain_step * (value(q.table, state, action) - before)
    return visits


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
