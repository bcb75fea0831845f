"""Exploration that ignores cost: head for what the samples have shown least."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial

import numpy as np

from wavemdp.core.arrays import Dense
from wavemdp.core.factors.tables import Table
from wavemdp.core.factors.tensor import Tensor
from wavemdp.core.log import Log
from wavemdp.core.lookahead import TIE
from wavemdp.core.operator.bellman import Operator, footprint
from wavemdp.core.policies.decisions import Decisions
from wavemdp.core.policies.policy import Policy
from wavemdp.core.source import Indices, Source
from wavemdp.core.support import memory, progress
from wavemdp.fitting.assembly import assembled
from wavemdp.fitting.costs.terms import merge_terms
from wavemdp.fitting.dataset import MOST_CELLS, Dataset
from wavemdp.fitting.evidence import allowed_by_masks
from wavemdp.fitting.fit import Fitter, restart_rate
from wavemdp.fitting.history import History
from wavemdp.learning.model_based.count_based import DISCOUNT, EPSILON, CountBasedExplorer
from wavemdp.learning.model_based.replanning import SOLVED_PAIRS, Replanner, stretch

_RANDOM_STEPS = 50  # before the first plan, which needs some counts; also the shortest stretch
_MOST_CELLS_PER_SAMPLE = 50  # in a larger table nearly every cell is unseen, so none stands out
_FEW_PAIRS = 4096  # up to which planning on single pairs is quick enough for every few steps
_MOST_PLANNED_PAIRS = 1 << 26  # past this, a plan for each stretch would take many seconds
_SHORT_TRAJECTORY = 10  # steps; every pair then gets a tenth or more of an even share of samples
_PLANNING_ERROR = 0.02  # of the usual value; novelty is only a guide, so a rough plan will do


class Explorer:
    """Collects samples in stretches, and plans each on the model fitted to those before.

    A stretch adds a quarter to the samples, or more while they are few for the model's size.
    """

    def __init__(
        self, source: Source, fitter: Fitter, history: History, rng: np.random.Generator
    ) -> None:
        self._source, self._fitter, self._history, self._rng = source, fitter, history, rng
        self._count_based: CountBasedExplorer | None = None
        self._searched = 0  # samples at the last search for parents
        self._pairs = fitter.structure.states.size * fitter.structure.actions.size
        self._planner = Replanner()
        # Where plans are only rough, the parents need not be as fresh either.
        self._search_growth = 2 if self._pairs <= SOLVED_PAIRS else 4
        # A restart from a uniformly drawn state gives every pair the same chance. If restarts are
        # frequent, plans add little to that, and on a large model they would take most of the time.
        covered = 0 < source.trajectory <= _SHORT_TRAJECTORY and self._pairs > SOLVED_PAIRS
        self._at_random = covered or source.structure.actions.size == 1
        self.notes: list[str] = []

    def run(self, steps: int, policy: Policy | None = None) -> None:
        """Add samples to the history. A `policy` is followed, but for some random actions."""
        source, history = self._source, self._history
        wanted = len(history) + steps
        if policy is not None and steps > 0:
            if source.trajectory:  # restarts from anywhere would hide where the policy goes
                source.restart()
            history.add(source.collect(steps, policy, EPSILON))
            if source.trajectory:
                source.restart(true_start=False)
        elif self._at_random and steps > 0:
            history.add(source.collect(steps))
        while (count := len(history)) < wanted:
            steps = min(max(stretch(count, 1 / 4, self._pairs), _RANDOM_STEPS), wanted - count)
            if count < _RANDOM_STEPS:
                history.add(source.collect(steps))
                continue
            with progress.watching(None):
                history.add(self._stretch(steps))
            progress.report("Exploring", len(history), wanted)

    def _stretch(self, steps: int) -> Log:
        fitter, log = self._fitter, self._history.log
        # Once there are samples to spare for every pair, only counting pairs finds exceptions.
        if self._pairs > min(len(log) // 2, _FEW_PAIRS):
            if search := len(log) >= self._search_growth * self._searched:
                self._searched = len(log)
            if search or not fitter.tabular:
                tables = fitter.dynamics(rows := Dataset.of(log), search)
            if not fitter.tabular:
                return self._seek_novelty(steps, rows, tables)
        self._count_based = self._count_based or CountBasedExplorer(self._source, self._rng)
        return self._count_based.collect(steps, log)

    def _seek_novelty(self, steps: int, rows: Dataset, tables: Mapping[str, Table]) -> Log:
        """Follow the plan that maximises the discounted sum of `_novelty`."""
        source, structure, log = self._source, self._fitter.structure, self._history.log
        novelty = _novelty(structure, rows, tables)
        # Subtract the mean novelty, so that ending an episode, which is worth zero, is neutral.
        usual = -sum(np.average(rows.read(each), weights=rows.weights) for each in novelty)
        costs = merge_terms([[each] for each in (*novelty, Tensor((), np.array(usual)))])
        masks = allowed_by_masks(structure, self._history.masks)
        network = assembled(structure, tables, costs, masks).network
        if self._pairs > _MOST_PLANNED_PAIRS or footprint(network) > memory.available() / 2:
            self.notes = ["the model is so large that exploration looked only one slot ahead"]
            return source.logged(list(source.play(steps, partial(self._most_novel, novelty))))
        # There is no use in planning beyond the next forced restart.
        discount = min(DISCOUNT, 1 - restart_rate(log))
        tol, operator = _PLANNING_ERROR * usual / (1 - discount), Operator.of(network)
        values = self._planner.values(operator, discount, tol, steps)
        choices = Dense(structure.states, operator.greedy(operator.ahead(values, discount)))
        return source.collect(steps, Policy(choices, structure.actions), EPSILON)

    def _most_novel(self, novelty: Sequence[Tensor], state: Indices) -> Indices:
        """The allowed action whose rows were seen least or, with chance EPSILON, any."""
        source, structure = self._source, self._fitter.structure
        costs = self._rng.random(structure.actions.size)
        if self._rng.random() >= EPSILON:
            columns = structure.states.named(np.array(state)) | self._joint_actions
            costs = sum((each.at(columns) for each in novelty), TIE * costs)
        return source.joint_actions[np.where(source.allowed(), costs, np.inf).argmin()]

    @cached_property
    def _joint_actions(self) -> dict[str, np.ndarray]:
        actions = self._fitter.structure.actions
        return actions.named(actions.multi_indices())


def _novelty(of: Decisions, rows: Dataset, tables: Mapping[str, Table]) -> list[Tensor]:
    """Minus 1 / sqrt(1 + count), for each table's rows, each variable's actions, and all pairs."""
    given = (*of.states.names, *of.actions.names)
    scopes = [given, *(table.parents for table in tables.values())]
    scopes += [(name, *of.actions.names) for name in of.states.names]
    distinct = {tuple(name for name in given if name in scope) for scope in scopes}
    most = min(MOST_CELLS, _MOST_CELLS_PER_SAMPLE * rows.weights.sum())
    small = [names for names in sorted(distinct) if rows.table_size(names) <= most]
    counts = map(rows.totals, small or [of.actions.names[:1]])
    return [Tensor(each.axes, np.asarray(-1 / np.sqrt(1 + each.data))) for each in counts]
