"""Exploration that ignores cost: head for what the samples have shown least."""

from collections.abc import Mapping

import numpy as np

from wavemdp.core.arrays import Dense
from wavemdp.core.factors.tables import Table
from wavemdp.core.factors.tensor import Tensor
from wavemdp.core.log import Log
from wavemdp.core.operator.bellman import Operator, footprint
from wavemdp.core.policies.policy import Policy
from wavemdp.core.source import LiveSource
from wavemdp.core.support import progress
from wavemdp.fitting.assembly import assembled
from wavemdp.fitting.costs.selection import gathered
from wavemdp.fitting.coverage import mask_rule
from wavemdp.fitting.dynamics.nodes import MOST_CELLS
from wavemdp.fitting.fit import Fitter, beginnings
from wavemdp.fitting.history import History
from wavemdp.fitting.rows import Rows
from wavemdp.learning.model_based.count_based import DISCOUNT, EPSILON, Wanderer
from wavemdp.solvers import policy_iteration

_RANDOM_STEPS = 50
_SPARSEST = 50  # cells for each sample
_FEW_PAIRS = 4096
_MOST_PLANNED_PAIRS = 1 << 26
_MOST_PLANNED_BYTES = 1 << 28


class Explorer:
    """Collects samples in stretches, and plans each on the model fitted to those before."""

    def __init__(
        self, source: LiveSource, fitter: Fitter, history: History, rng: np.random.Generator
    ) -> None:
        self._source, self._fitter, self._history, self._rng = source, fitter, history, rng
        self._wanderer: Wanderer | None = None
        self._searched = 0  # samples at the last search for parents
        self._values: tuple[object, np.ndarray | None] = None, None

    def run(self, steps: int) -> None:
        """Add samples to the history."""
        source, history = self._source, self._history
        goal = len(history) + steps
        while (count := len(history)) < goal:
            steps = min(max(count // 4, _RANDOM_STEPS), goal - count)
            if count < _RANDOM_STEPS or source.structure.actions.size == 1:
                history.add(source.collect(steps))
                continue
            with progress.watching(None):
                history.add(self._stretch(steps))
            progress.report("Exploring", len(history), goal)

    def _stretch(self, steps: int) -> Log:
        fitter, log = self._fitter, self._history.log
        structure = fitter.structure
        # Once there are samples to spare for every pair, only counting pairs finds exceptions.
        if structure.states.size * structure.actions.size > min(len(log) // 2, _FEW_PAIRS):
            if search := len(log) >= 2 * self._searched:
                self._searched = len(log)
            if search or not fitter.flat:
                tables = fitter.dynamics(rows := Rows.of(log), search)
            if not fitter.flat:
                return self._source.collect(steps, self._plan(rows, tables), EPSILON)
        self._wanderer = self._wanderer or Wanderer(self._source, self._rng)
        return self._wanderer.collect(steps, log)

    def _plan(self, rows: Rows, tables: Mapping[str, Table]) -> Policy | None:
        """The policy that seeks rarely seen rows of each table; None if planning is too dear."""
        structure, log = self._fitter.structure, self._history.log
        states, actions = structure.states, structure.actions
        if states.size * actions.size > _MOST_PLANNED_PAIRS:
            return None
        given = (*states.names, *actions.names)
        scopes = [given, *(table.parents for table in tables.values())]
        scopes += [(name, *actions.names) for name in states.names]
        distinct = {tuple(name for name in given if name in scope) for scope in scopes}
        # Where nearly every cell is unseen, all are equally novel.
        most = min(MOST_CELLS, _SPARSEST * len(log))
        counts = [rows.table(names) for names in sorted(distinct) if rows.cells(names) <= most]
        if not counts:
            return None
        novelty = [Tensor(each.axes, np.asarray(-1 / np.sqrt(1 + each.data))) for each in counts]
        # An ended episode is worth zero, so zero must stand for a step of the usual novelty.
        usual = -sum(np.average(rows.read(each), weights=rows.weights) for each in novelty)
        costs = gathered([[each] for each in (*novelty, Tensor((), np.array(usual)))])
        model = assembled(structure, tables, costs, mask_rule(structure, self._history.masks))
        if footprint(model.network) > _MOST_PLANNED_BYTES:
            return None
        operator = Operator.of(model.network)
        # There is no use in planning beyond the next forced restart.
        cuts = len(beginnings(log)) - 1 - log.terminated[:-1].sum()
        discount = min(DISCOUNT, 1 - cuts / len(log))
        kept, start = self._values
        values, *_ = policy_iteration.optimise(
            operator,
            discount,
            0.02 * usual / (1 - discount),
            start=start if kept == operator.stored_axes else None,
        )
        self._values = operator.stored_axes, values
        return Policy(Dense(states, operator.greedy(operator.ahead(values, discount))), actions)
