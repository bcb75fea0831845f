"""From recorded transitions to a `Model`: the one fit behind `learn` and `estimate`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from wavemdp.core import progress
from wavemdp.core.decisions import Decisions
from wavemdp.core.declarations import NEXT, Declarations, shown
from wavemdp.core.errors import ModelError
from wavemdp.core.expectation import Term
from wavemdp.core.log import Log
from wavemdp.core.model import Model
from wavemdp.core.operator import MOST_PAIRS
from wavemdp.core.rules import TRUTH, from_numbers
from wavemdp.core.space import Space
from wavemdp.core.structure import Structure
from wavemdp.core.tables import Table, inputs
from wavemdp.core.tensor import Tensor, distinct_rows
from wavemdp.fitting import costs
from wavemdp.fitting.children import MOST_CELLS, Child, children, free
from wavemdp.fitting.coverage import Coverage
from wavemdp.fitting.dynamics import COPY, Counts, Shape
from wavemdp.fitting.regression import CostShape
from wavemdp.fitting.rows import ENDED, Rows

JOINT = "state#fit"  # the whole next state, where it does not split into parts
_MOST_CHAINED = 1 << 18  # cells of a table that reads everything; a joint one is then cheaper


@dataclass(frozen=True, eq=False)
class Fit:
    """A fitted model, what was found in words, and how well the rows cover it."""

    model: Model
    notes: tuple[str, ...]
    coverage: Coverage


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

    @property
    def flat(self) -> bool:
        """Whether the dynamics showed no parts: each state then needs rows of its own."""
        states = self.structure.states
        varying = {name for name, size in zip(states.names, states.sizes, strict=True) if size > 1}
        if states.size * self.structure.actions.size > MOST_CELLS:
            return False
        return (len(varying) <= 1 and not self.structure.known) or any(
            varying <= shape.exact for shape in self._shapes.values()
        )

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
        rows = Rows.of(replace(log, space=structure.states), weights)
        tables = self.dynamics(rows, search)
        if search or self._cost is None:
            self._cost = costs.search(structure, rows, self.flat)
        terms, single = costs.Costs(structure, rows, self._cost.ahead).terms(self._cost, self.flat)
        scopes = [*self._scopes(tables), *self._cost.tables]
        scopes += [(name,) for scope in self._cost.scopes() for name in scope]
        decisions = Decisions(structure.states, structure.actions, [*structure.allowed, *allowed])
        coverage = Coverage.of(decisions, rows, scopes + [structure.states.names] * self.flat)
        wary = caution == "always" or (caution == "if flat" and self.flat)
        rules = [*allowed, *(coverage.rule() if wary else ())]
        if self.flat:
            terms = _unvisited(structure.states, rows, terms, tables, wary)
        sign = -1.0 if log.rewards else 1.0
        signed = [
            [Tensor(first.axes, np.asarray(sign * first.data)), *rest] for first, *rest in terms
        ]
        model = self.model(tables, signed, rules, log.rewards, discount)
        model.declared.start = _start(
            structure.states, beginnings(log) if starts is None else starts
        )
        return Fit(model, self._notes(tables, self._cost, single, log.rewards), coverage)

    def dynamics(self, rows: Rows, search: bool = True) -> dict[str, Table]:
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
            for name, column in states.named(states.members()).items():
                tables[NEXT + name] = Table(name, states.variables[name], Tensor((JOINT,), column))
        return tables

    def model(
        self,
        tables: Mapping[str, Table],
        terms: Sequence[Term],
        allowed: Sequence[Tensor] = (),
        rewards: bool = False,
        discount: float | None = None,
    ) -> Model:
        """The model with these dynamics, whose cost is a sum of products of tensors."""
        structure, name = self.structure, "reward" if rewards else "cost"
        declared = Declarations(
            dict(structure.states.variables), dict(structure.actions.variables), dict(tables)
        )
        declared.groups = {
            group: names
            for group, names in structure.groups.items()
            if set(names) <= set(self._given)
        }

        def add(prefix: str, table: Table) -> str:
            declared.tables[key := f"{prefix}{len(declared.tables)}"] = table
            return key

        ends = [Tensor((key,), np.array([False, True])) for key in tables if key.startswith(ENDED)]
        tests = {
            "valid": structure.states.valid,
            "allow": [*structure.allowed, *allowed],
            "stop": ends,
        }
        for kind, rules in tests.items():
            for rule in rules:
                fails = Tensor(rule.axes, np.asarray(~rule.data, np.int64))
                add(f"{kind}#test", Table(f"The {kind} rule", TRUTH, fails))
        declared.costs = [name]
        declared.measures[name] = [
            [
                add(f"{name}#measure", from_numbers(f"The fitted {name}", f.data, f.sizes))
                for f in term
            ]
            for term in terms
        ]
        return Model(discount, rewards=rewards, declared=declared)

    def _search(self, fitted: Sequence[Child], rows: Rows) -> list[dict[str, Table]]:
        shapes, tables = {}, {}
        for child in fitted:
            progress.report("Fitting", len(shapes), len(fitted))
            counts = Counts(child, rows)
            shapes[child] = counts.search()
            tables[child] = counts.tables(shapes[child])
        self._shapes, states = shapes, self.structure.states
        chain = [child for child in fitted if child.key != ENDED]
        widest = max(table.rows.data.size for child in chain for table in tables[child].values())
        tangled = self.flat or widest > _MOST_CHAINED
        if tangled and len(states.names) > 1 and rows.cells(self._given) <= MOST_CELLS:
            counts = Counts(joint := free(JOINT, range(states.size), self._given), rows)
            shape = counts.search()
            better = shape.score > sum(shapes[child].score for child in chain)
            if better or (self.flat and widest > _MOST_CHAINED):
                self._shapes = {joint: shape} | {c: s for c, s in shapes.items() if c not in chain}
                tables[joint] = counts.tables(shape)
        return [tables[child] for child in self._shapes]

    def _scopes(self, tables: Mapping[str, Table]) -> Iterable[Sequence[str]]:
        """For each table, the parents whose values share no counts."""
        for child, shape in self._shapes.items():
            for names in child.copies:
                read = tables[names.get(child.key, child.key)].parents
                if shape.increments:
                    read = tuple(names.get(name, name) for name in shape.exact)
                yield from (read, *((name,) for name in read))

    def _notes(
        self, tables: Mapping[str, Table], cost: CostShape, single: bool, rewards: bool
    ) -> tuple[str, ...]:
        order = [*self._given, *(NEXT + name for name in self.structure.states.names), ENDED]

        def listed(names: Iterable[str]) -> str:
            return ", ".join(shown(name) for name in order if name in set(names)) or "nothing"

        titles = {NEXT + name: name for name in self.structure.states.names if JOINT not in tables}
        titles |= {JOINT: "the whole next state", ENDED: "the end of an episode"}
        notes = [
            f"{title} depends on {listed(inputs({key: tables[key]}))}"
            for key, title in titles.items()
            if key in tables
        ]
        for child, shape in self._shapes.items():
            names = [titles[copy.get(child.key, child.key)] for copy in child.copies]
            if len(names) > 1:
                verb = "differ in" if COPY in shape.exact else "share"
                notes.append(f"{', '.join(names)} {verb} their probabilities")
            if shape.increments and names[0] not in shape.exact:
                notes.append(f"levels of {', '.join(names)} share their increments")
        scopes = {frozenset(scope) for scope in cost.scopes()}
        widest = sorted(f"({listed(s)})" for s in scopes if s and not any(s < t for t in scopes))
        parts = [f"terms in {', '.join(widest)}"] * bool(widest) + [
            "a value for each pair"
        ] * single
        notes.append(
            f"the {'reward' if rewards else 'cost'} has {' and '.join(parts) or 'one value'}"
        )
        return tuple(notes)


def beginnings(log: Log) -> np.ndarray:
    """The states of the rows that do not continue the row before."""
    broken = (log.states[1:] != log.next_states[:-1]).any(axis=1) | log.terminated[:-1]
    return log.states[np.append(True, broken)]


def _start(states: Space, members: np.ndarray) -> dict[str, dict[int, float]]:
    """Each variable's frequencies; for variables that validity ties, their commonest values."""
    start = {}
    for axis in states.axes:
        values, ranks = distinct_rows(members[:, list(axis.positions)])
        shares = np.bincount(ranks) / len(ranks)
        if len(axis.positions) > 1:
            values, shares = values[[shares.argmax()]], np.ones(1)
        for position, column in zip(axis.positions, values.T.tolist(), strict=True):
            start[states.names[position]] = dict(zip(column, shares.tolist(), strict=True))
    return start


def _unvisited(
    states: Space, rows: Rows, terms: list[Term], tables: dict[str, Table], cautious: bool
) -> list[Term]:
    """Settle the states that no row leaves, in a model with no parts.

    Those in which episodes have only ended cost nothing and end one, by a table added here. If
    `cautious`, the others have the worst cost seen.
    """
    names, following = states.names, [NEXT + name for name in states.names]
    left = rows.table(names).data > 0
    ended = rows.table(following, rows.weights * rows.columns[ENDED]).data
    final = ~left & (ended > 0) & (ended == rows.table(following).data)
    unknown = ~left & ~final & cautious
    if final.any():
        stops = Tensor(names, final.astype(np.int64))
        tables[f"{ENDED}.final"] = Table("The final states", (False, True), stops)
    if not (final | unknown).any():
        return terms
    usual = Tensor(names, 1.0 * ~(final | unknown))
    return [*([*term, usual] for term in terms), [Tensor(names, unknown * rows.costs.max())]]
