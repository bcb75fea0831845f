"""A finished model: inputs bound, tables in order of events, faults ruled out."""

from collections.abc import Callable, Hashable, Mapping
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Any, TypeVar, TypeVarTuple

import numpy as np

from wavemdp.core.factors.expectation import Term, expectation
from wavemdp.core.factors.tables import Table, ancestry, inputs, linked, stochastic
from wavemdp.core.factors.tensor import Tensor, combine
from wavemdp.core.language import checks
from wavemdp.core.language.declarations import NEXT, Declarations, shown
from wavemdp.core.language.rules import TRUTH
from wavemdp.core.language.space import Space
from wavemdp.core.support.errors import ModelError, choose, unknown

_Built = TypeVar("_Built")
_Options = TypeVarTuple("_Options")
STOP = "stop#any"
MOST_ACTIONS = 1 << 16


class Network:
    """What solvers and samplers read. `tables` lists parents before children."""

    def __init__(self, declared: Declarations, sign: float) -> None:
        self.declared = declared = declared.bound()
        self.sign = sign  # -1 when the costs are rewards
        _check_complete(declared)
        self.tables = _in_order(declared.tables | _any_stop(declared))
        self.can_stop = STOP in self.tables
        self.actions = Space(declared.actions)
        if self.actions.size > MOST_ACTIONS:
            raise ModelError(
                f"The model has {self.actions.size:,} joint actions, and the limit is "
                f"{MOST_ACTIONS:,}. Merge actions that exclude each other into one variable."
            )
        self.states = Space(declared.states, self._settled("valid", declared.states))
        self.allowed = self._settled("allow", declared.states | declared.actions)
        self.start = self._start()
        self._derived: dict[Hashable, Any] = {}
        checks.check(declared, self.tables, self.choices)

    def derived(
        self, build: Callable[["Network", *_Options], _Built], *options: *_Options
    ) -> _Built:
        """`build(self, *options)`, worked out once and held for as long as the network is."""
        if (key := (build, options)) not in self._derived:
            self._derived[key] = build(self, *options)
        return self._derived[key]

    @cached_property
    def lean(self) -> dict[str, Table]:
        """The tables without the parents that make no difference."""
        return {name: table.trimmed() for name, table in self.tables.items()}

    @property
    def outputs(self) -> list[str]:
        """The tables that say where a slot leads."""
        return [NEXT + name for name in self.states.names] + [STOP] * self.can_stop

    @cached_property
    def choices(self) -> list[Tensor]:
        """The allow rules, merged so that each action variable is in exactly one tensor."""
        sizes = zip(self.actions.names, self.actions.sizes, strict=True)
        tensors = [*self.allowed, *(Tensor((n,), np.ones(size, np.bool_)) for n, size in sizes)]
        scopes = {str(i): self.actions.variables.keys() & t.axes for i, t in enumerate(tensors)}
        return [combine(np.logical_and, [tensors[int(i)] for i in g]) for g in linked(scopes)]

    def terms(self, weights: Mapping[str, float] | None = None) -> list[Term]:
        """The expectation, given state and action, of a weighted sum of costs and metrics.

        By default it is the cost to minimise.
        """
        found = []
        for name, weight in (self.objective if weights is None else weights).items():
            for keys in choose("metric", name, self.declared.measures):
                factors = [Tensor((key,), np.asarray(self.tables[key].values)) for key in keys]
                factors[0].data = factors[0].data * weight
                found += expectation(factors, self.lean)
        return found

    @property
    def objective(self) -> dict[str, float]:
        """The weights of the cost to minimise."""
        return dict.fromkeys(self.declared.costs, self.sign)

    def _settled(self, kind: str, readable: Mapping[str, Any]) -> list[Tensor]:
        """The rules of one kind as boolean tensors over `readable` variables."""
        found = []
        for name in self.declared.tests(kind):
            used = ancestry(self.tables, [name])
            if wrong := [
                n
                for n in (*inputs(used), *used)
                if n in stochastic(used) or not (n in used or n in readable)
            ]:
                raise ModelError(
                    f"{used[name].label} depends on {shown(wrong[0])!r}, which is not known when "
                    "the slot begins."
                )
            ((factor,),) = expectation([Tensor((name,), np.array(TRUTH))], used)
            found.append(factor)
        return found

    def _start(self) -> dict[str, np.ndarray]:
        """The start distribution on each axis. A variable not set takes its first valid value."""
        found = {}
        for axis in self.states.axes:
            names = [self.states.names[position] for position in axis.positions]
            given = [i for i, name in enumerate(names) if name in self.declared.start]
            weights = np.zeros(len(axis.rows))
            weights[
                np.unique(axis.rows[:, given], axis=0, return_index=True)[1] if given else 0
            ] = 1
            for column in given:
                start = self.declared.start[names[column]]
                marginal = np.zeros(axis.ranks.shape[column])
                marginal[list(start)] = list(start.values())
                weights *= marginal[axis.rows[:, column]]
            if given and weights.sum() < 1 - 1e-9:
                raise ModelError(f"The start gives {', '.join(names)} values that are not valid.")
            found[axis.name] = weights
        return found


def _check_complete(declared: Declarations) -> None:
    if not declared.states:
        raise ModelError("The model has no state. Declare one with state or chain.")
    for key, (_, candidates) in declared.inputs.items():
        others = declared.variables().keys() - set(candidates)
        raise ModelError(
            f"Input {shown(key)!r} is unbound: the model that adds the part must declare "
            f"{' or '.join(map(repr, candidates))}. {unknown('name', shown(key), sorted(others))}"
        )
    for name in declared.states:
        if NEXT + name not in declared.tables:
            raise ModelError(
                f"State {name!r} has no next rule. Give it one with next({name!r}, ...)."
            )


def _any_stop(declared: Declarations) -> dict[str, Table]:
    """Tables that end in STOP, whose value index is 1 when any stop rule holds."""
    tables: dict[str, Table] = {}
    tests = declared.tests("stop")
    for place, test in enumerate(tests):
        before = tuple(tables)[-1:]
        rows = Tensor((test, *before), np.array([[1, 1], [0, 1]] if before else [1, 0]))
        name = STOP if place == len(tests) - 1 else f"{STOP}{place}"
        tables[name] = Table("The stop rules", (False, True), rows)
    return tables


def _in_order(tables: dict[str, Table]) -> dict[str, Table]:
    """Parents first, otherwise as declared, which keeps the tables of a part together."""
    ordered: dict[str, Table] = {}
    waiting = dict(tables)
    while waiting:
        before = len(waiting)
        for name, table in list(waiting.items()):
            if not any(parent in waiting for parent in table.parents):
                ordered[name] = waiting.pop(name)
        if len(waiting) == before:
            try:
                TopologicalSorter({name: t.parents for name, t in waiting.items()}).prepare()
            except CycleError as error:
                cycle = " -> ".join(shown(name) for name in error.args[1])
                raise ModelError(f"Rules read each other in a cycle: {cycle}.") from None
    return ordered
