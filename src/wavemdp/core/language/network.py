"""A finished model: inputs bound, tables in order of events, faults ruled out."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import TypeVar, TypeVarTuple, cast

import numpy as np

from wavemdp.core.factors.expectation import Term, expectation
from wavemdp.core.factors.tables import Table, Values, closure, inputs, linked, stochastic
from wavemdp.core.factors.tensor import Tensor, combine
from wavemdp.core.language import checks, feasibility, knowledge, parts
from wavemdp.core.language.declarations import NEXT, Declarations, Limit, Part, Test, shown
from wavemdp.core.language.limits import ActionSpace, Constraint
from wavemdp.core.language.space import MOST_COMBINATIONS, Axis, Space
from wavemdp.core.language.totals import Total, as_tables
from wavemdp.core.support.errors import ModelError, choose, count, unknown

_Built = TypeVar("_Built")
_Options = TypeVarTuple("_Options")
STOP = "stop#any"  # the key of the table that says whether the episode ends


class Network:
    """What solvers and samplers read. Making one takes time linear in the number of parts.

    `nodes` holds every table and total, parents before children. `allow_rules` and `limits`
    together say which actions may be taken. States are not numbered here, nor are joint
    actions unless they are few.

    `hidden` lists the states that no policy sees, and `observed` the events that it is told
    after a slot. `sees` gives each local action the states that it is chosen from. `duration`
    names the measure that is the slot's length, or is None.
    """

    def __init__(self, declared: Declarations, sign: float) -> None:
        self.declared = declared = declared.with_inputs_bound()
        self.sign = sign  # -1 when the costs are rewards
        _check_complete(declared)
        self.nodes = _in_order({**declared.tables, **declared.totals, **_any_stop(declared)})
        self.can_stop = STOP in self.nodes
        self._derived: dict[Hashable, object] = {}
        self._arrays: dict[int, np.ndarray] = {}
        self.hidden, self.observed = tuple(declared.hidden), tuple(declared.observed)
        self.sees = knowledge.views(declared)
        self.duration = next(iter(declared.durations), None)
        self.states = Space(declared.states, self._tests("valid", declared.states))
        variables = self.visible | declared.actions
        self.allow_rules = self._tests("allow", variables)
        self.limits = [self._constraint(limit, variables) for limit in declared.limits]
        self.actions = ActionSpace(declared.actions, limits=self.limits)
        # The start distribution on each axis of the states.
        self.start = {axis.name: self._start(axis) for axis in self.states.axes}
        checks.check(self)
        feasibility.check(self)

    @cached_property
    def visible(self) -> dict[str, Values]:
        """The states that are not hidden, with their values."""
        hidden = set(self.hidden)
        return {name: v for name, v in self.declared.states.items() if name not in hidden}

    def check_supported(
        self, call: str, *, hidden: bool = False, local: bool = False, duration: bool = False
    ) -> None:
        """Refuse hidden states, local actions and a duration, but for those that `call` honours."""
        if self.hidden and not hidden:
            has = f"hidden states, and {self.hidden[0]!r} is hidden"
        elif self.sees and not local:
            has = f"local actions, and {next(iter(self.sees))!r} is declared with sees="
        elif self.duration and not duration:
            raise ModelError(f"{call} does not take a model with a duration rule.")
        else:
            return
        remedy = "" if call.startswith("plan") else " Use plan."
        raise ModelError(f"{call} does not take {has}.{remedy}")

    def derived(
        self, build: Callable[["Network", *_Options], _Built], *options: *_Options
    ) -> _Built:
        """`build(self, *options)`, worked out once and held for as long as the network is."""
        if (key := (build, options)) not in self._derived:
            self._derived[key] = build(self, *options)
        return cast(_Built, self._derived[key])

    @cached_property
    def tables(self) -> dict[str, Table]:
        """The nodes as ordinary tables, parents before children: totals are running sums."""
        return as_tables(self.nodes)

    @cached_property
    def lean(self) -> dict[str, Table]:
        """The tables without the parents that make no difference."""
        lean, trimmed = {}, dict[int, tuple[list[int], np.ndarray]]()  # copies share their rows
        for key, table in self.tables.items():
            if id(table.rows.data) not in trimmed:
                rows = table.rows.trimmed()
                trimmed[id(table.rows.data)] = list(map(table.parents.index, rows.axes)), rows.data
            places, data = trimmed[id(table.rows.data)]
            rows = Tensor(tuple(table.parents[i] for i in places), data)
            lean[key] = Table(table.label, table.values, rows, table.conditionals)
        return lean

    @property
    def outputs(self) -> list[str]:
        """The tables that say where a slot leads."""
        return [NEXT + name for name in self.states.names] + [STOP] * self.can_stop

    @cached_property
    def allowed(self) -> list[Tensor]:
        """Boolean tensors that all hold where one of the listed joint actions may be taken.

        They are the allow rules, and each limit that reads the state as one tensor over all its
        variables. The other limits are kept by every joint action that `actions` lists.
        """
        by_state = [limit for limit in self.limits if limit.reads_state(self.actions.variables)]
        return [*self.allow_rules, *(limit.mask({}) for limit in by_state)]

    @cached_property
    def action_masks(self) -> list[Tensor]:
        """The allow rules, merged so that each action variable is in exactly one tensor."""
        actions, ruled = self.actions.variables, {n for t in self.allow_rules for n in t.axes}
        free = {size: np.ones(size, np.bool_) for size in set(self.actions.sizes)}
        tensors = [
            *self.allow_rules,
            *(Tensor((name,), free[len(v)]) for name, v in actions.items() if name not in ruled),
        ]
        scopes = {i: [name for name in t.axes if name in actions] for i, t in enumerate(tensors)}
        return [combine(np.logical_and, [tensors[i] for i in group]) for group in linked(scopes)]

    def terms(
        self, weights: Mapping[str, float] | None = None, tables: Mapping[str, Table] | None = None
    ) -> list[Term]:
        """The expectation, given state and action, of a weighted sum of costs and metrics.

        By default it is the cost to minimise, and the `tables` averaged over are the lean ones.
        """
        found = []
        for name, weight in (self.objective if weights is None else weights).items():
            for keys in choose("metric", name, self.declared.measures):
                factors = [Tensor((key,), self._numbers(self.nodes[key].values)) for key in keys]
                factors[0].data = factors[0].data * weight
                found += expectation(factors, self.lean if tables is None else tables)
        return found

    @property
    def objective(self) -> dict[str, float]:
        """The weights of the cost to minimise."""
        return dict.fromkeys(self.declared.costs, self.sign)

    @property
    def parts(self) -> list[Part]:
        """The numbered parts. A part's own parts are in its `declared`."""
        return self.declared.parts

    @cached_property
    def kinds(self) -> list[list[Part]]:
        """The parts, grouped by their tables. Sources, starts and hiding may still differ."""
        return parts.grouped(self.parts, parts.content)

    @cached_property
    def shapes(self) -> list[list[Part]]:
        """The parts, grouped by their variables' sizes and by what each rule reads."""
        return parts.grouped(self.parts, parts.shape)

    @cached_property
    def owners(self) -> dict[str, Part]:
        """The part that each key belongs to. Keys of no part are shared."""
        return {key: part for part in self.parts for key in part.names.values()}

    def sources(self, part: Part) -> dict[str, str]:
        """For the local key of each of a part's inputs, the global key that it reads."""
        return {key: self.nodes[part.key(key)].parents[0] for key in part.declared.inputs}

    def alone(self, part: Part) -> "Network":
        """One part as a network, under its local names, with its start and its share of the costs.

        A shared chain or event that it reads comes with it. Any other input, such as a total,
        becomes an action. Limits on several parts are left out.
        """
        return Network(parts.alone(self, part), self.sign)

    def _numbers(self, values: Values) -> np.ndarray:
        """Some table's values as an array, made once."""
        if id(values) not in self._arrays:
            self._arrays[id(values)] = np.asarray(values)
        return self._arrays[id(values)]

    def _tests(self, kind: Test, readable: Mapping[str, Values]) -> list[Tensor]:
        """The rules of one kind as boolean tensors over `readable` variables."""
        return self._settled(self.declared.tests(kind), readable, np.bool_)

    def _constraint(self, limit: Limit, readable: Mapping[str, Values]) -> Constraint:
        terms = self._settled(limit.keys, readable, np.float64, limit.label)
        if not any(name in self.declared.actions for term in terms for name in term.axes):
            raise ModelError(f"{limit.label} depends on no action. Rule out states with valid.")
        return Constraint(limit.label, terms, limit.at_least, limit.at_most)

    def _settled(
        self, keys: Iterable[str], readable: Mapping[str, Values], dtype: type, label: str = ""
    ) -> list[Tensor]:
        """The value of each key as a tensor over the `readable` variables, which must settle it."""
        found = []
        shared: dict[tuple[int, ...], Tensor] = {}  # by the arrays read, which copies share
        for key in keys:
            values, used = self.declared.values(key), as_tables(closure(self.nodes, [key]))
            read = inputs(used) if used else {key: len(values)}
            if wrong := [name for name in read if name not in readable] or list(stochastic(used)):
                first = next(name for name in (*read, *used) if name in wrong)
                why = "hidden" if first in self.hidden else "not known when the slot begins"
                raise ModelError(
                    f"{label or used[key].label} depends on {shown(first)!r}, which is {why}."
                )
            if (size := math.prod(read.values())) > MOST_COMBINATIONS:
                raise ModelError(
                    f"{label or used[key].label} depends on {count(size)} combinations of values, "
                    f"and the limit is {MOST_COMBINATIONS:,}. To bound a total, use limit."
                )
            if len(used) > 1:
                ((factor,),) = expectation([Tensor((key,), np.asarray(values, dtype))], used)
            else:
                arrays = id(values), *(id(table.rows.data) for table in used.values())
                if arrays not in shared:
                    own = Tensor((key,), np.asarray(values, dtype))
                    shared[arrays] = own.take({key: used[key].rows} if used else {})
                factor = Tensor(tuple(read), shared[arrays].data)
            found.append(factor)
        return found

    def _start(self, axis: Axis) -> np.ndarray:
        """The start distribution on one axis. A variable not set takes its first valid value."""
        names = self.states.names[axis.positions.start : axis.positions.stop]
        given = [i for i, name in enumerate(names) if name in self.declared.start]
        weights = np.zeros(len(axis.members))
        if not given:
            weights[0] = 1
        elif len(given) == len(names):
            weights[:] = 1
        else:
            weights[np.unique(axis.members[:, given], axis=0, return_index=True)[1]] = 1
        for column in given:
            start = self.declared.start[names[column]]
            marginal = np.zeros(axis.ranks.shape[column])
            marginal[list(start)] = list(start.values())
            weights *= marginal[axis.members[:, column]]
        if given and not math.isclose(weights.sum(), 1):
            raise ModelError(f"The start gives {', '.join(names)} values that are not valid.")
        return weights


def _check_complete(declared: Declarations) -> None:
    if not declared.states:
        raise ModelError("The model has no state. Declare one with state or chain.")
    for key, (_, candidates) in declared.inputs.items():
        others = sorted(set(declared.names()) - set(candidates))
        raise ModelError(
            f"Input {shown(key)!r} is unbound: the model that adds the part must declare "
            f"{' or '.join(map(repr, candidates))}. {unknown('name', shown(key), others)}"
        )
    if len(declared.durations) > 1:
        raise ModelError(
            "Several parts declare a duration, and a slot has one length. Declare it once, in the "
            "model that adds the parts."
        )
    for name in declared.states:
        if declared.next_table(name) is None:
            raise ModelError(
                f"State {name!r} has no next rule. Give it one with next({name!r}, ...)."
            )


def _any_stop(declared: Declarations) -> dict[str, Table]:
    """A running `or` of the stop rules. It ends in STOP, whose value index is 1 if any holds."""
    tables: dict[str, Table] = {}
    tests = declared.tests("stop")
    before: tuple[str, ...] = ()
    for place, test in enumerate(tests):
        rows = Tensor((test, *before), np.array([[1, 1], [0, 1]] if before else [1, 0]))
        before = (STOP if place == len(tests) - 1 else f"{STOP}{place}",)
        tables[before[0]] = Table("The stop rules", (False, True), rows)
    return tables


def _in_order(waiting: dict[str, Table | Total]) -> dict[str, Table | Total]:
    """Parents first, otherwise as declared, which keeps the tables of a part together."""
    ordered: dict[str, Table | Total] = {}
    while waiting:
        before = len(waiting)
        for key, node in list(waiting.items()):
            if waiting.keys().isdisjoint(node.parents):
                ordered[key] = waiting.pop(key)
        if len(waiting) == before:
            try:
                TopologicalSorter({key: node.parents for key, node in waiting.items()}).prepare()
            except CycleError as error:
                cycle = " -> ".join(shown(key) for key in error.args[1])
                raise ModelError(f"Rules read each other in a cycle: {cycle}.") from None
    return ordered
