"""From recorded transitions to a `Model`: the one fit behind `learn` and `estimate`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from wavemdp.core.factors.expectation import Term
from wavemdp.core.factors.tables import Table
from wavemdp.core.factors.tensor import Tensor
from wavemdp.core.language.declarations import NEXT
from wavemdp.core.language.model import Model
from wavemdp.core.language.space import Space
from wavemdp.core.log import Log
from wavemdp.core.operator.bellman import MOST_PAIRS
from wavemdp.core.policies.decisions import Decisions
from wavemdp.core.structure import Structure
from wavemdp.core.support import progress
from wavemdp.core.support.errors import ModelError
from wavemdp.fitting.assembly import assembled, start_of
from wavemdp.fitting.costs import selection
from wavemdp.fitting.costs.regression import CostShape
from wavemdp.fitting.dataset import ENDED, JOINT, Dataset
from wavemdp.fitting.dynamics.nodes import MOST_CELLS, Child, children, free
from wavemdp.fitting.dynamics.pooling import Counts, Shape
from wavemdp.fitting.evidence import Evidence
from wavemdp.fitting.notes import cost_note, dynamics_notes

_MOST_CHAINED = 1 << 18  # cells of a table that reads everything; a joint one is then cheaper


@dataclass(frozen=True, eq=False)
class Fit:
    """A fitted model, what was found in words, and how well the rows cover it."""

    model: Model
    notes: tuple[str, ...]
    evidence: Evidence

    @property
    def coverage(self) -> Evidence:
        return self.evidence


class Fitter:
    """Fits models to logs of one source. It keeps what its last search found.

    >>> import wavemdp as wm
    >>> log = wm.simulate(wm.models.multi_access(transmitters=1), steps=2000, seed=0)
    >>> Fitter(Structure(log.space, log.action_space)).fit(log).notes[:2]
    ('buffer_0 depends on buffer_0, send_0', 'channel_0 depends on nothing')
    """

    def __init__(self, structure: Structure) -> None:
        states, actions = structure.states, structure.actions
        if states.size * actions.size > MOST_PAIRS:
            raise ModelError(
                f"{states.size:,} states with {actions.size:,} actions are too many to fit and "
                f"solve: the limit is {MOST_PAIRS:,} pairs. Use fewer variables or levels."
            )
        self.structure = structure
        self._given = (*states.names, *actions.names)
        self._children = children(structure)
        self._shapes: dict[Child, Shape] = {}
        self._cost: CostShape | None = None
        self.tabular = (
            False  # whether the dynamics showed no parts, so that each pair needs its rows
        )

    @property
    def flat(self) -> bool:
        return self.tabular

    def fit(
        self,
        log: Log,
        weights: np.ndarray | None = None,
        *,
        discount: float | None = None,
        search: bool = True,
        allowed: Sequence[Tensor] = (),
        caution: Literal["never", "if flat", "always"] = "never",
        starts: np.ndarray | None = None,
    ) -> Fit:
        """Fit a model to rows that each count by their weight.

        Without `search`, the last parents and cost terms are kept and only the numbers change.
        `allowed` adds allow rules. `caution` says when actions on no evidence are forbidden too.
        `starts` are states in which episodes begin; by default the log shows them.
        """
        structure = self.structure
        rows = Dataset.of(replace(log, space=structure.states), weights)
        tables = self.dynamics(rows, search)
        if search or self._cost is None:
            self._cost = selection.search(structure, rows)
        fitted = selection.Costs(structure, rows, self._cost.ahead, self._cost.base)
        terms, single = fitted.whole(self._cost, self.tabular)
        scopes = [*self._scopes(), *self._cost.tables]
        for scope in self._cost.scopes():  # a monomial carries over to any mix of levels seen
            scopes += [[name, *set(scope).intersection(structure.actions.names)] for name in scope]
        decisions = Decisions(structure.states, structure.actions, [*structure.allowed, *allowed])
        # A cost that only single pairs explain says nothing about the pairs never seen.
        read = {name for scope in self._cost.scopes() for name in scope}
        by_pair = self.tabular or (single and read.isdisjoint(structure.states.names))
        evidence = Evidence.of(decisions, rows, scopes + [self._given] * by_pair)
        wary = caution == "always" or (caution == "if flat" and self.tabular)
        rules = [*allowed, *(evidence.rule() if wary else ())]
        if self.tabular:
            final, terms = _unvisited(structure.states, rows, terms, wary)
            if final.data.any():
                stops = Tensor(final.axes, final.data.astype(np.int64))
                tables[f"{ENDED}.final"] = Table("The final states", (False, True), stops)
                evidence = replace(evidence, final=final)
        sign = -1.0 if log.rewards else 1.0
        signed = [
            [Tensor(first.axes, np.asarray(sign * first.data)), *rest] for first, *rest in terms
        ]
        model = assembled(structure, tables, signed, rules, log.rewards, discount)
        model.declared.start = start_of(
            structure.states, episode_starts(log) if starts is None else starts
        )
        notes = dynamics_notes(structure, self._shapes, tables)
        notes.append(cost_note(structure, self._cost, single, log.rewards))
        return Fit(model, tuple(notes), evidence)

    def dynamics(self, rows: Dataset, search: bool = True) -> dict[str, Table]:
        """The fitted tables of the next variables and, if episodes end, of `ENDED`."""
        states = self.structure.states
        fitted = list(self._children)
        if rows.columns[ENDED].any() and not self.structure.can_stop:
            fitted.append(
                free(ENDED, (False, True), [*self._given, *(NEXT + n for n in states.names)])
            )
        reached = np.column_stack([rows.columns[NEXT + name] for name in states.names])
        columns = {**rows.columns, JOINT: states.index(reached)}
        rows = replace(rows, columns=columns, sizes={**rows.sizes, JOINT: states.size})
        ending = any(child.key == ENDED for child in self._shapes)
        if not search and self._shapes and ending == (fitted[-1].key == ENDED):
            found = [Counts(child, rows).tables(shape) for child, shape in self._shapes.items()]
        else:
            found = self._search(fitted, rows)
        tables = {key: table for each in found for key, table in each.items()}
        if JOINT in tables:
            for name, column in states.named(states.multi_indices()).items():
                tables[NEXT + name] = Table(name, states.variables[name], Tensor((JOINT,), column))
        return tables

    def _search(self, fitted: Sequence[Child], rows: Dataset) -> list[dict[str, Table]]:
        shapes, tables = dict[Child, Shape](), dict[Child, dict[str, Table]]()
        for child in fitted:
            progress.report("Fitting", len(shapes), len(fitted))
            counts = Counts(child, rows)
            shapes[child] = counts.search()
            tables[child] = counts.tables(shapes[child])
        self._shapes, states = shapes, self.structure.states
        if rows.table_size(self._given) > MOST_CELLS:
            return list(tables.values())
        varying = {name for name in states.names if rows.sizes[name] > 1}
        revisited = bool(rows.weights.sum() >= 2 * len(rows.merged(self._given)))
        chain = [child for child in fitted if child.key != ENDED]
        widest = max(table.rows.data.size for child in chain for table in tables[child].values())
        if len(varying) > 1 and (revisited or widest > _MOST_CHAINED):
            counts = Counts(joint := free(JOINT, range(states.size), self._given), rows)
            shape = counts.search()
            if shape.score > sum(shapes[child].score for child in chain):
                self._shapes = {joint: shape} | {c: s for c, s in shapes.items() if c not in chain}
                tables[joint] = counts.tables(shape)
        self.tabular = (len(varying) <= 1 and not self.structure.known) or (
            revisited and any(varying <= shape.split for shape in self._shapes.values())
        )
        return [tables[child] for child in self._shapes]

    def _scopes(self) -> Iterable[Sequence[str]]:
        """For each table, the parents whose values share no counts; and each other one alone."""
        for child, shape in self._shapes.items():
            apart = shape.strong.union(() if shape.increments else child.support.where.axes)
            for names in child.copies:
                yield [names.get(name, name) for name in apart]
                yield from ([names.get(name, name)] for name in shape.split)


def episode_starts(log: Log) -> np.ndarray:
    """The states of the rows that do not continue the row before."""
    broken = (log.states[1:] != log.next_states[:-1]).any(axis=1) | log.terminated[:-1]
    return log.states[np.append(True, broken)]


beginnings = episode_starts


def _unvisited(
    states: Space, rows: Dataset, terms: list[Term], wary: bool
) -> tuple[Tensor, list[Term]]:
    """The states in which episodes have only ended, and the cost where no row leaves a state.

    Those final states cost nothing. If `wary`, the others have the worst cost seen.
    """
    names, following = states.names, [NEXT + name for name in states.names]
    left = rows.totals(names).data > 0
    ended = rows.totals(following, rows.weights * rows.columns[ENDED]).data
    final = ~left & (ended > 0) & (ended == rows.totals(following).data)
    unknown = ~left & ~final & wary
    if (final | unknown).any():
        usual, worst = Tensor(names, 1.0 * ~(final | unknown)), unknown * rows.costs.max()
        terms = [*([*term, usual] for term in terms), [Tensor(names, worst)]]
    return Tensor(names, final), terms
