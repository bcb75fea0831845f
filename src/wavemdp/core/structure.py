"""What a learner may know of a network: its shape, and no probability or cost value."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from wavemdp.core.factors.blocks import Block, merge, sharing
from wavemdp.core.factors.tables import Conditionals, Table, closure, inputs, stochastic
from wavemdp.core.factors.tensor import Tensor, distinct_rows
from wavemdp.core.language import relations
from wavemdp.core.language.builder import Builder
from wavemdp.core.language.declarations import NEXT, Measure
from wavemdp.core.language.limits import Constraint, limits_of
from wavemdp.core.language.model import Model, as_model
from wavemdp.core.language.network import STOP, Network
from wavemdp.core.language.relations import Relation
from wavemdp.core.language.space import Space
from wavemdp.core.language.totals import Total, as_tables
from wavemdp.core.log import Log
from wavemdp.core.operator import Operator
from wavemdp.core.policies.decisions import Decisions
from wavemdp.core.support.errors import DataError, ModelError, choose, instance
from wavemdp.core.support.reach import reachable

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_MOST_ENTRIES = 1 << 24  # of a listed support, which takes about 100 bytes for each on the way


@dataclass(frozen=True)
class Group:
    """A block: state variables whose next values share a random event, and what they read."""

    names: tuple[str, ...]
    parents: tuple[str, ...]  # state and action variables
    stops: bool  # whether the end of an episode shares those events too


@dataclass(frozen=True, eq=False, repr=False)
class Structure(Decisions):
    """What a learner may know of a network: its variables, and what depends on what.

    It also holds the limits and the allowed actions, but no probability and no value of a cost.
    So it stays the same when a model's costs or probabilities change, as long as the same
    outcomes are possible. Make one with `Structure.of(model)`.
    """

    # For each use of `copies=`, the names of the states and actions of each copy.
    copies: list[list[list[str]]] = field(default_factory=list)
    nodes: Mapping[str, Table | Total] = field(default_factory=dict)  # the dynamics, made uniform
    depends: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # each table's parents
    terms: Mapping[str, Measure] = field(default_factory=dict)  # each cost's or metric's tables
    costs: tuple[str, ...] = ()
    # State variables, each with the actions under which some cost reads it.
    cost_masks: list[tuple[str, Tensor]] = field(default_factory=list)
    timed: bool = False  # whether the metric `duration` is each slot's length
    # Those of the `copies` that are parts of the model itself, and do not lie inside one part.
    twins: list[list[list[str]]] = field(default_factory=list)
    shared: frozenset[str] = frozenset()  # the tables that belong to no part

    def __post_init__(self) -> None:
        limits = limits_of(self.actions)
        if by_state := [each for each in limits if each.reads_state(self.actions.variables)]:
            object.__setattr__(self, "allowed", _WithLimits(self.allowed, by_state))

    @classmethod
    def of(cls, model: Model) -> "Structure":
        """The structure of a model, found in time linear in the number of its parts.

        >>> import wavemdp as wm
        >>> Structure.of(wm.models.multi_access()).parents("buffer_1")
        ('buffer_1', 'send_1')
        """
        network = as_model(model).network
        declared, nodes = network.declared, _without_numbers(network)
        depends = {key: node.parents for key, node in network.nodes.items()}
        factors = {n: [key for term in t for key in term] for n, t in declared.measures.items()}
        owners = network.owners
        return cls(
            network.states,
            network.actions,
            network.allow_rules,
            declared.groups,
            copies=declared.copies,
            nodes=nodes,
            depends=depends,
            terms=declared.measures,
            costs=tuple(declared.costs),
            cost_masks=_cost_masks(network, depends, factors),
            timed=bool(network.duration),
            twins=[c for c in declared.copies if len({owners.get(n[0]) for n in c if n}) == len(c)],
            shared=frozenset(depends.keys() - owners.keys()),
        )

    @property
    def allow_rules(self) -> Sequence[Tensor]:
        """What is `allowed`, apart from the limits."""
        return self.allowed.rules if isinstance(self.allowed, _WithLimits) else self.allowed

    @property
    def known(self) -> bool:
        """Whether this came from a model, and not just from the sizes of some spaces."""
        return bool(self.nodes)

    @property
    def can_stop(self) -> bool:
        """Whether episodes can end."""
        return STOP in self.nodes

    @cached_property
    def skeleton(self) -> dict[str, Table]:
        """The `nodes` as ordinary tables, in which all possible outcomes are equally likely."""
        return as_tables(self.nodes)

    @cached_property
    def blocks(self) -> list[Group]:
        """The blocks, which move independently of each other given the state and the action."""
        random, outputs = stochastic(self.skeleton), {NEXT + n: n for n in self.states.names}
        tables = {
            k: t for k, t in self.skeleton.items() if k in random or k in outputs or k == STOP
        }
        return [
            Group(
                self.in_order(outputs[key] for key in group if key in outputs),
                self.in_order(_roots(self.depends, group.keys() & self.nodes.keys())),
                STOP in group,
            )
            for group in sharing(tables, random)
        ]

    def parents(self, name: str) -> tuple[str, ...]:
        """The state and action variables on which one variable's next value depends."""
        choose("state", name, self.states.variables)
        return self.in_order(_roots(self.depends, [NEXT + name])) if self.known else ()

    def scopes(self, names: Iterable[str]) -> list[tuple[str, ...]]:
        """The state and action variables that each factor of some costs or metrics reads."""
        keys = (key for name in names for term in self.terms.get(name, ()) for key in term)
        return [self.in_order(read) for key in keys if (read := _roots(self.depends, [key]))]

    def support(self, names: Iterable[str], stop: bool = False) -> Block:
        """The possible joint next values of some variables, for each value of their parents.

        With `stop`, a last column says whether the episode ends. All are made equally likely.
        """
        keys = [NEXT + name for name in names] + [STOP] * stop
        block = merge(closure(self.skeleton, keys), keys, _MOST_ENTRIES)
        if block is None:
            raise ModelError(f"{', '.join(keys)} have too many possible transitions to list.")
        rows, conditionals = _uniform(block.rows.data, block.conditionals)
        return Block(block.names, block.outcomes, Tensor(block.rows.axes, rows), conditionals)

    def moves(self, name: str) -> np.ndarray:
        """The boolean matrix of one variable's possible moves, under any allowed action."""
        size, actions = len(choose("variable", name, self.states.variables)), self.actions
        tables = closure(self.skeleton, [NEXT + name])
        known = [Relation.where(t.axes, t.data) for t in (*self.states.valid, *self.allowed)]
        if limits_of(actions) and actions.numberable:
            known.append(Relation(actions.names, actions.multi_indices()))
        known += [relations.support(key, table) for key, table in tables.items()]
        values = {**self.states.variables, **actions.variables}
        values |= {key: table.values for key, table in tables.items()}
        query = Relation.where((name, NEXT + name), np.ones((size, size), np.bool_))
        found = relations.satisfying(query, known, {key: len(v) for key, v in values.items()})
        possible = np.zeros((size, size), np.bool_)
        possible[*found.rows.T] = True
        return possible

    def graph(self) -> "csr_array":
        """The sparse boolean matrix of possible transitions between whole states."""
        builder = Builder.over(Space(self.states.variables), self.actions)
        for key, table in closure(self.skeleton, [NEXT + n for n in self.states.names]).items():
            builder.table(key, table)
        network = builder.model.network
        network.states = self.states  # its valid rules need no second check
        return Operator(network, reduce=False).chain(self.mask().astype(np.float64)).matrix() > 0

    def check(self, log: Log, first_row: int = 0) -> None:
        """Raise for the first row of a log that the structure rules out."""
        if fault := self.sift(log, first_row)[1]:
            raise DataError(fault)

    def sift(self, log: Log, first_row: int = 0) -> tuple[np.ndarray, str | None]:
        """Which rows of a log fit the structure, and what is wrong with the first that does not."""
        instance("log", log, Log, "a Log")
        states, actions = self.states, log.action_indices
        if log.action_space.sizes != self.actions.sizes:  # the log has only flat action numbers
            actions = self.actions.multi_indices(log.choices)
        columns, reached = (
            states.named(log.states) | self.actions.named(actions),
            states.named(log.next_states),
        )
        valid, allowed, possible = np.ones((3, len(log)), np.bool_)
        for test in states.valid:
            valid &= test.at(columns) & (test.at(reached) | log.terminated)
        for test in self.allow_rules:
            allowed &= test.at(columns)
        for limit in limits_of(self.actions):
            allowed &= limit.holds(columns)
        columns |= {NEXT + name: column for name, column in reached.items()}
        for block in (block for block in self.blocks if block.names):
            following = [NEXT + name for name in block.names]
            names = [*block.parents, *following]  # few rows differ in these, so each is traced once
            distinct, ranks = distinct_rows(np.array([columns[name] for name in names]).T)
            possible &= self._possible(dict(zip(names, distinct.T, strict=True)), following)[ranks]
        for good, problem in (
            (valid, "has a state that is not valid"),
            (allowed, "takes an action that is not allowed"),
            (possible, "is a transition that the structure forbids"),
        ):
            if not good.all():
                row = int(good.argmin())
                under = f" under {self.actions.describe(actions[row])}" * bool(self.actions.names)
                return valid & allowed & possible, (
                    f"Row {first_row + row} {problem}: from {states.describe(log.states[row])}"
                    f"{under} to {states.describe(log.next_states[row])}."
                )
        return possible, None

    def _possible(self, columns: Mapping[str, np.ndarray], following: list[str]) -> np.ndarray:
        """Which rows can reach their `following` values, by some outcome of the slot's events.

        A *path* is a row together with values for the events so far that later tables still read.
        """
        count = len(columns[following[0]])
        rows, paths = np.arange(count), dict[str, np.ndarray]()
        waiting = closure(self.skeleton, following)
        for key in list(waiting):
            table = waiting.pop(key)
            given = {p: paths[p] if p in paths else columns[p][rows] for p in table.parents}
            conditionals = table.distributions
            counts, entries = conditionals.entries(np.broadcast_to(table.rows.at(given), len(rows)))
            origins = np.arange(len(rows)).repeat(counts)
            values = conditionals.outcomes[entries].astype(np.int64)
            if key in following:
                agrees = values == columns[key][rows[origins]]
                origins, values = origins[agrees], values[agrees]
            needed = inputs(waiting)
            paths = {name: path[origins] for name, path in paths.items() if name in needed}
            paths |= {key: values} if key in needed else {}
            merged = distinct_rows(np.column_stack([rows[origins], *paths.values()]))[0]
            rows, paths = merged[:, 0], dict(zip(paths, merged.T[1:], strict=True))
        return np.bincount(rows, minlength=count) > 0

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: i for i, name in enumerate((*self.states.names, *self.actions.names))}

    def roots(self, keys: Iterable[str]) -> set[str]:
        """The state and action variables that some tables read, directly or through others."""
        return _roots(self.depends, keys)

    def behind(self, keys: Iterable[str]) -> set[str]:
        """Some tables, with the tables and the variables that they read."""
        return set(reachable(keys, lambda key: self.depends.get(key, ())))

    def in_order(self, names: Iterable[str]) -> tuple[str, ...]:
        """Some variables as they were declared, with the states before the actions."""
        return tuple(sorted(names, key=self._places.__getitem__))


class _WithLimits(Sequence[Tensor]):
    """Allow rules, and then a mask for each limit. A mask can be huge, so it waits to be read."""

    def __init__(self, rules: Sequence[Tensor], limits: Sequence[Constraint]) -> None:
        self.rules, self.limits = rules, limits

    @cached_property
    def _tensors(self) -> list[Tensor]:
        return [*self.rules, *(limit.mask({}) for limit in self.limits)]

    def __len__(self) -> int:
        return len(self.rules) + len(self.limits)

    def __getitem__(self, place: int) -> Tensor:  # type: ignore[override]
        return self._tensors[place]


def _roots(depends: Mapping[str, tuple[str, ...]], keys: Iterable[str]) -> set[str]:
    return {key for key in reachable(keys, lambda key: depends.get(key, ())) if key not in depends}


def _cost_masks(
    network: Network, depends: Mapping[str, tuple[str, ...]], factors: Mapping[str, list[str]]
) -> list[tuple[str, Tensor]]:
    """Under which actions the costs read each state variable, judged without their values.

    A cost reads its parents under every action. But a parent may be an event that the state and
    the action settle, and that passes a state variable on under some actions only.
    """
    states, measured = network.states.variables, {key for keys in factors.values() for key in keys}
    costs = [key for name in network.declared.costs for key in factors[name]]
    masks, others = [], []
    for key in dict.fromkeys(parent for cost in costs for parent in depends.get(cost, [cost])):
        event = network.nodes.get(key)
        if (
            not isinstance(event, Table)
            or key in measured
            or event.conditionals
            or any(parent in depends for parent in event.parents)
        ):
            others.append(key)
            continue
        state_axes = tuple(i for i, name in enumerate(event.parents) if name in states)
        actions = tuple(name for name in event.parents if name not in states)
        for axis in state_axes:
            changes = np.diff(event.rows.data, axis=axis).any(axis=state_axes)
            masks.append((event.parents[axis], Tensor(actions, np.asarray(changes))))
    always = _roots(depends, others)
    return masks + [(name, Tensor((), np.array(True))) for name in states if name in always]


def _without_numbers(network: Network) -> dict[str, Table | Total]:
    """The nodes behind the next state, with indices for values and with uniform distributions."""
    nodes = closure(network.nodes, network.outputs)
    done: dict[tuple[int, int], tuple[np.ndarray, Conditionals]] = {}  # copies share their arrays
    for key, node in nodes.items():
        indices = range(len(node.values))
        if isinstance(node, Total):
            nodes[key] = Total(node.label, indices, node.parents, node.steps)
        elif node.conditionals is None:
            nodes[key] = Table(node.label, indices, node.rows)
        else:
            if (arrays := (id(node.rows.data), id(node.conditionals))) not in done:
                done[arrays] = _uniform(node.rows.data, node.conditionals)
            rows, conditionals = done[arrays]
            nodes[key] = Table(node.label, indices, Tensor(node.parents, rows), conditionals)
    return nodes


def _uniform(rows: np.ndarray, conditionals: Conditionals) -> tuple[np.ndarray, Conditionals]:
    """The same possible outcomes, all equally likely. Distributions that become equal merge."""
    counts = conditionals.counts
    uniform = Conditionals.of(counts, conditionals.outcomes, (1 / counts).repeat(counts))
    distinct, numbers = uniform.distinct()
    return np.asarray(numbers[rows]), distinct
