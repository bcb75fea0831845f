"""Distributed Q-learning (Schneider, Wong, Moore and Riedmiller 1999)."""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from wavemdp.core.arrays import StateArray
from wavemdp.core.factors.tensor import distinct_rows
from wavemdp.core.results import Learned
from wavemdp.core.source import Source
from wavemdp.core.stepping import Sample
from wavemdp.core.structure import Structure
from wavemdp.core.support import memory
from wavemdp.core.support.dispatch import version
from wavemdp.learning.cells import Separate, check_tabular
from wavemdp.learning.q_tables import QTable, Settings, greedy, move_towards, update, value
from wavemdp.learning.tabular import Trainer, new_tables
from wavemdp.sampling.stages import indices


class Team(NamedTuple):
    """One learner per action variable. Their tables lie one after another in `table`."""

    table: QTable
    rows: np.ndarray  # (states, learners): where the row of the learner's own state begins
    columns: np.ndarray  # (joint actions, learners): the learner's own action


def distributed_q(
    source: Source,
    budgets: Sequence[int],
    discount: float,
    rng: np.random.Generator,
    *,
    epsilon: float = 0.25,
    step_size: str | float = "rescaled",
) -> Iterator[Learned]:
    """One Q-learner per action variable, each bootstrapping from the mean next value of all.

    A learner in a copied part sees its own copy and the variables outside that part; any other
    sees the whole state. All are told the joint cost. Together they take the allowed joint action
    of least mean value, which without a joint constraint is each one's own best.

    >>> import wavemdp as wm
    >>> wm.learn(wm.models.multi_access(), method="distributed-q", seed=0).table_cells
    240
    """
    structure, states, actions = source.structure, source.structure.states, source.structure.actions
    check_tabular(structure)
    memory.require(
        states.size * (32 * actions.size + 16 * (len(states.names) + len(actions.names))),
        f"A Q-table of {states.size:,} states and {actions.size:,} actions",
    )
    multi_indices, rows, size = states.multi_indices(), [], 0
    for name, count in zip(actions.names or [""], actions.sizes or [1], strict=True):
        distinct, ranks = distinct_rows(multi_indices[:, _visible(structure, name)])
        rows.append(size + count * ranks)
        size += count * len(distinct)
    _, (table,) = new_tables(Separate(size, 1), 1)
    own_actions = actions.multi_indices() if actions.names else [[0]]
    team = Team(table, indices(np.column_stack(rows)), indices(own_actions))
    trainer = Trainer(source, discount, rng, epsilon, step_size)

    def joint() -> StateArray:
        pairs = zip(team.rows.T, team.columns.T, strict=True)
        q = reduce(np.add, (table.values[row[:, None] + column] for row, column in pairs))
        return trainer.array(Separate(q.size, actions.size), q / len(rows))

    return trainer.curve("distributed-q", team, size, budgets, joint)


def _visible(structure: Structure, action: str) -> list[int]:
    """The places of the state variables that are not in another copy of the action's part."""
    hidden = {
        name
        for part in structure.copies
        if any(action in copy for copy in part)
        for copy in part
        if action not in copy
        for name in copy
    }
    return [place for place, name in enumerate(structure.states.names) if name not in hidden]


@version(value)
def _value(team: Team, state: int, action: int) -> float:
    total, rows, columns = 0.0, team.rows[np.uint64(state)], team.columns[np.uint64(action)]
    for learner in range(len(rows)):
        total += team.table.values[rows[learner] + columns[learner]]
    return total


@version(update)
def _update(team: Team, settings: Settings, sample: Sample, registers: np.ndarray) -> float:
    state, action, cost, reached, ended = sample
    rows, columns = team.rows[np.uint64(state)], team.columns[np.uint64(action)]
    ahead = 0.0 if ended else greedy(team, settings, reached, 0, np.inf)[1] / len(rows)
    target = cost + settings.discount * ahead
    for learner in range(len(rows)):
        move_towards(team.table, settings, rows[learner] + columns[learner], target)
    return 0.0  # no visits of joint pairs are kept
