"""What a learner may know of a network: its shape, and no probability or cost value."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from wavemdp.core.factors.blocks import Block, merge, sharing
from wavemdp.core.factors.tables import Conditionals, Table, ancestry, inputs, stochastic
from wavemdp.core.factors.tensor import Tensor, distinct_rows, ranges
from wavemdp.core.language import checks
from wavemdp.core.language.declarations import NEXT, Declarations
from wavemdp.core.language.model import Model, as_model
from wavemdp.core.language.network import STOP, Network
from wavemdp.core.language.space import Space
from wavemdp.core.log import Log
from wavemdp.core.operator import Operator
from wavemdp.core.policies.decisions import Decisions
from wavemdp.core.support.errors import DataError, ModelError, choose, instance

_MOST_ENTRIES = 1 << 24


@dataclass(frozen=True)
class Group:
    """A block: state variables whose next values share a random event, and what they read."""

    names: tuple[str, ...]
    parents: tuple[str, ...]  # state and action variables
    stops: bool  # whether the end of an episode shares those events too


@dataclass(frozen=True, eq=False, repr=False)
class Structure(Decisions):
    """Variables and allowed actions and, if `known`, what depends on what.

    Dependence is as declared, so it does not change with the values of a model's parameters.
    """

    copies: list[list[list[str]]] = field(default_factory=list)  # part, copy, variable
    cost_reads: Mapping[str, list[tuple[str, ...]]] = field(default_factory=dict)
    cost_masks: list[tuple[str, Tensor]] = field(default_factory=list)
    skeleton: Mapping[str, Table] = field(default_factory=dict)  # possible outcomes, made even

    @classmethod
    def of(cls, model: Model) -> "Structure":
        """The structure of a model.

        `cost_reads` gives, for each cost, the state and action variables of each of its factors.
        `cost_masks` pairs a state variable with the actions under which some cost depends on it.
        """
        network = as_model(model).network
        declared, tables = network.declared, network.tables
        reads = {
            name: [
                _reads(tables, [key], network) for term in declared.measures[name] for key in term
            ]
            for name in declared.costs
        }
        masks = [
            (name, _matters(factor, name, network.actions))
            for term in network.terms()
            for factor in term
            for name in factor.axes
            if name in declared.states
        ]
        skeleton = {n: _even(table) for n, table in ancestry(tables, network.outputs).items()}
        given = network.states, network.actions, network.allowed, declared.groups
        return cls(*given, declared.copies, reads, masks, skeleton)

    @property
    def known(self) -> bool:
        """Whether this came from a model, and not just from the sizes of some spaces."""
        return bool(self.skeleton)

    @property
    def can_stop(self) -> bool:
        return STOP in self.skeleton

    @cached_property
    def blocks(self) -> list[Group]:
        """The blocks, which move independently of each other given the state and the action."""
        outputs = {NEXT + name: name for name in self.states.names}
        random = stochastic(self.skeleton)
        tables = {
            n: t for n, t in self.skeleton.items() if n in random or n in outputs or n == STOP
        }
        return [
            Group(
                tuple(name for key, name in outputs.items() if key in group),
                _reads(self.skeleton, group, self),
                STOP in group,
            )
            for group in sharing(tables, random)
        ]

    def parents(self, name: str) -> tuple[str, ...]:
        """The state and action variables on which one variable's next value depends."""
        return _reads(self.skeleton, [NEXT + name], self)

    def support(self, names: Iterable[str], stop: bool = False) -> Block:
        """The possible joint next values of some variables, for each value of their parents.

        With `stop`, a last column says whether the episode ends. Probabilities are made even.
        """
        keys = [NEXT + name for name in names] + [STOP] * stop
        block = merge(ancestry(self.skeleton, keys), keys, _MOST_ENTRIES)
        if block is None:
            raise ModelError(f"{', '.join(keys)} have too many possible transitions to list.")
        even = _even(Table("", (), block.rows, block.conditionals))
        return Block(block.names, block.outcomes, even.rows, even.distributions)

    def moves(self, name: str) -> np.ndarray:
        """The boolean matrix of one variable's possible moves, under any allowed action."""
        size = len(choose("variable", name, self.states.variables))
        query = checks.Relation.where((name, NEXT + name), np.ones((size, size), np.bool_))
        tests = [checks.Relation.where(t.axes, t.data) for t in (*self.states.valid, *self.allowed)]
        tables = ancestry(self.skeleton, [NEXT + name])
        variables = {**self.states.variables, **self.actions.variables}
        sizes = {n: len(v) for n, v in variables.items()} | {
            n: len(t.values) for n, t in tables.items()
        }
        supports = [checks.support(key, table) for key, table in tables.items()]
        rows = checks.satisfying(query, tests + supports, sizes).rows
        result = np.zeros((size, size), np.bool_)
        result[rows[:, 0], rows[:, 1]] = True
        return result

    def graph(self) -> Any:
        """The sparse boolean matrix of possible transitions between whole states."""
        declared = Declarations(dict(self.states.variables), dict(self.actions.variables))
        declared.tables = dict(ancestry(self.skeleton, [NEXT + n for n in self.states.names]))
        network = Network(declared, 1.0)
        network.states = self.states
        operator = Operator(network, reduce=False)
        return operator.chain(self.mask().astype(np.float64)).matrix() > 0

    def check(self, log: Log, first_row: int = 0) -> None:
        """Raise for the first row of a log that the structure rules out."""
        instance("log", log, Log, "a Log")
        actions = self.actions.multi_indices(log.choices)
        columns = self.states.named(log.states) | self.actions.named(actions)
        valid = np.ones(len(log), np.bool_)
        for rule in self.states.valid:
            valid &= rule.at(columns) & rule.at(self.states.named(log.next_states))
        allowed = np.ones(len(log), np.bool_)
        for rule in self.allowed:
            allowed &= rule.at(columns)
        possible = self._possible(log) if self.known else valid
        for good, problem in (
            (valid, "has a state that is not valid"),
            (allowed, "takes an action that is not allowed"),
            (possible, "is a transition that the structure forbids"),
        ):
            if not good.all():
                row = int(good.argmin())
                under = (
                    f" under {self.actions.describe(actions[row])}" if self.actions.names else ""
                )
                raise DataError(
                    f"Row {first_row + row} {problem}: from {self.states.describe(log.states[row])}"
                    f"{under} to {self.states.describe(log.next_states[row])}."
                )

    def _possible(self, log: Log) -> np.ndarray:
        """Which rows can happen. Within a block, few differ, and only those are traced."""
        columns = self.states.named(log.states) | self.actions.named(
            self.actions.multi_indices(log.choices)
        )
        columns |= {NEXT + name: each for name, each in self.states.named(log.next_states).items()}
        possible = np.ones(len(log), np.bool_)
        for block in self.blocks:
            seen = [NEXT + name for name in block.names]
            names = [*block.parents, *seen]
            if seen:
                distinct, ranks = distinct_rows(np.array([columns[name] for name in names]).T)
                possible &= self._traced(dict(zip(names, distinct.T, strict=True)), seen)[ranks]
        return possible

    def _traced(self, given: Mapping[str, np.ndarray], seen: list[str]) -> np.ndarray:
        """Follow each row along every way that its slot can go, and see if one fits."""
        count = len(given[seen[0]])
        rows, paths = np.arange(count), dict[str, np.ndarray]()
        waiting = ancestry(self.skeleton, seen)
        for name in list(waiting):
            table = waiting.pop(name)
            columns = {p: paths[p] if p in paths else given[p][rows] for p in table.parents}
            conditionals = table.distributions
            picks = np.broadcast_to(table.rows.at(columns), len(rows))
            counts = conditionals.counts[picks]
            origins = np.arange(len(rows)).repeat(counts)
            values = conditionals.outcomes[ranges(conditionals.starts[picks], counts)].astype(
                np.int64
            )
            if name in seen:
                fits = values == given[name][rows[origins]]
                origins, values = origins[fits], values[fits]
            needed = inputs(waiting)
            live = {key: path[origins] for key, path in paths.items() if key in needed}
            live |= {name: values} if name in needed else {}
            merged = distinct_rows(np.column_stack([rows[origins], *live.values()]))[0]
            rows, paths = merged[:, 0], dict(zip(live, merged.T[1:], strict=True))
        return np.bincount(rows, minlength=count) > 0


def _reads(tables: Mapping[str, Table], keys: Iterable[str], where: Any) -> tuple[str, ...]:
    read = inputs(ancestry(tables, keys))
    return tuple(name for name in (*where.states.names, *where.actions.names) if name in read)


def _matters(factor: Tensor, name: str, actions: Space) -> Tensor:
    """Under which actions a cost factor changes with one state variable."""
    first = factor.data.take([0], axis=factor.axes.index(name))
    differs = ~np.isclose(factor.data, first, rtol=1e-12, atol=0)
    spots = tuple(i for i, axis in enumerate(factor.axes) if axis not in actions.variables)
    return Tensor(tuple(a for a in factor.axes if a in actions.variables), differs.any(axis=spots))


def _even(table: Table) -> Table:
    """The table with the same possible outcomes, all equally likely."""
    if table.conditionals is None:
        return Table(table.label, table.values, table.rows)
    counts = table.conditionals.counts
    conditionals, moved = Conditionals.of(
        counts, table.conditionals.outcomes, (1 / counts).repeat(counts)
    ).distinct()
    return Table(
        table.label, table.values, Tensor(table.parents, moved[table.rows.data]), conditionals
    )
