"""Exploration that ignores cost: head for what the samples have shown least."""

from collections.abc import Mapping

import numpy as np

from wavemdp.core.arrays import Dense
from wavemdp.core.factors.tables import Table
from wavemdp.core.factors.tensor import Tensor
from wavemdp.core.log import Log
from wavemdp.core.operator.bellman import Operator, footprint
from wavemdp.core.policies.policy import Policy
from wavemdp.core.source import Source
from wavemdp.core.support import progress
from wavemdp.fitting.assembly import assembled
from wavemdp.fitting.costs.terms import merge_terms
from wavemdp.fitting.dataset import MOST_CELLS, Dataset
from wavemdp.fitting.evidence import allowed_by_masks
from wavemdp.fitting.fit import Fitter, episode_starts
from wavemdp.fitting.history import History
from wavemdp.learning.model_based.count_based import DISCOUNT, EPSILON, CountBasedExplorer
from wavemdp.solvers import policy_iteration

_RANDOM_STEPS = 50  # before the first plan, which needs some counts; also the shortest stretch
_MOST_CELLS_PER_SAMPLE = 50  # in a larger table nearly every cell is unseen, so none stands out
_FEW_PAIRS = 4096  # up to which planning on single pairs is quick enough for every few steps
# Past either of these a plan for each stretch would take seconds, so actions are random.
_MOST_PLANNED_PAIRS = 1 << 26
_MOST_PLANNED_BYTES = 1 << 28
_PLANNING_ERROR = 0.02  # of the usual value; novelty is only a guide, so a rough plan will do


class Explorer:
    """Collects samples in stretches, and plans each on the model fitted to those before.

    A stretch adds a quarter to the samples.
    """

    def __init__(
        self, source: Source, fitter: Fitter, history: History, rng: np.random.Generator
    ) -> None:
        self._source, self._fitter, self._history, self._rng = source, fitter, history, rng
        self._count_based: CountBasedExplorer | None = None
        self._searched = 0  # samples at the last search for parents
        self._values: tuple[object, np.ndarray | None] = None, None

    def run(self, steps: int) -> None:
        """Add samples to the history."""
        source, history = self._source, self._history
        wanted = len(history) + steps
        while (count := len(history)) < wanted:
            steps = min(max(count // 4, _RANDOM_STEPS), wanted - count)
            if count < _RANDOM_STEPS or source.structure.actions.size == 1:
                history.add(source.collect(steps))
                continue
            with progress.watching(None):
                history.add(self._stretch(steps))
            progress.report("Exploring", len(history), wanted)

    def _stretch(self, steps: int) -> Log:
        fitter, log = self._fitter, self._history.log
        structure = fitter.structure
        # Once there are samples to spare for every pair, only counting pairs finds exceptions.
        if structure.states.size * structure.actions.size > min(len(log) // 2, _FEW_PAIRS):
            if search := len(log) >= 2 * self._searched:
                self._searched = len(log)
            if search or not fitter.tabular:
                tables = fitter.dynamics(rows := Dataset.of(log), search)
            if not fitter.tabular:
                return self._source.collect(steps, self._plan(rows, tables), EPSILON)
        self._count_based = self._count_based or CountBasedExplorer(self._source, self._rng)
        return self._count_based.collect(steps, log)

    def _plan(self, rows: Dataset, tables: Mapping[str, Table]) -> Policy | None:
        """The policy that seeks rarely seen rows of each table; None if planning is too slow.

        It maximises the discounted sum, over the tables, of 1 / sqrt(1 + the count of the row).
        """
        structure, log = self._fitter.structure, self._history.log
        states, actions = structure.states, structure.actions
        if states.size * actions.size > _MOST_PLANNED_PAIRS:
            return None
        given = (*states.names, *actions.names)
        scopes = [given, *(table.parents for table in tables.values())]
        scopes += [(name, *actions.names) for name in states.names]
        distinct = {tuple(name for name in given if name in scope) for scope in scopes}
        most = min(MOST_CELLS, _MOST_CELLS_PER_SAMPLE * len(log))
        counts = [
            rows.totals(names) for names in sorted(distinct) if rows.table_size(names) <= most
        ]
        if not counts:
            return None
        novelty = [Tensor(each.axes, np.asarray(-1 / np.sqrt(1 + each.data))) for each in counts]
        # Subtract the mean novelty, so that ending an episode, which is worth zero, is neutral.
        usual = -sum(np.average(rows.read(each), weights=rows.weights) for each in novelty)
        costs = merge_terms([[each] for each in (*novelty, Tensor((), np.array(usual)))])
        model = assembled(
            structure, tables, costs, allowed_by_masks(structure, self._history.masks)
        )
        if footprint(model.network) > _MOST_PLANNED_BYTES:
            return None
        operator = Operator.of(model.network)
        # There is no use in planning beyond the next forced restart.
        cuts = len(episode_starts(log)) - 1 - log.terminated[:-1].sum()
        discount = min(DISCOUNT, 1 - cuts / len(log))
        axes, start = self._values
        values, *_ = policy_iteration.optimise(
            operator,
            discount,
            _PLANNING_ERROR * usual / (1 - discount),
            start=start if axes == operator.stored_axes else None,
        )
        self._values = operator.stored_axes, values
        return Policy(Dense(states, operator.greedy(operator.ahead(values, discount))), actions)
