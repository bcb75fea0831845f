"""Everything that a model has declared.

Every quantity has a *key*. That of a state, action or event is its name, and that of a state's
next value is `next_<name>`. Other tables have *private* keys, which contain a '#' so that no
user's name can clash with them.
"""

import copy
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal

import numpy as np

from wavemdp.core.factors.tables import Table, Values
from wavemdp.core.language.rules import Argument, tabulate
from wavemdp.core.language.space import MOST_SHOWN, bare, folded
from wavemdp.core.language.totals import Total
from wavemdp.core.support.errors import ModelError, unknown
from wavemdp.core.support.storage import saved

NEXT = "next_"
Test = Literal["allow", "valid", "stop"]
Measure = list[list[str]]  # a cost or metric: a sum of products of tables, given by their keys


def shown(key: str) -> str:
    """The name by which a user knows a key."""
    return key.partition("#")[0]


def is_private(key: str) -> bool:
    """Whether rules cannot read the key by name."""
    return "#" in key


def input_key(name: str) -> str:
    """An input has a private key, since it may have the name of the variable that it reads."""
    return f"{name}#input"


@saved("limit")
@dataclass(frozen=True)
class Limit:
    """Bounds that the sum of some quantities must keep in every slot."""

    label: str  # names the limit in messages
    keys: tuple[str, ...]
    at_least: float = -math.inf
    at_most: float = math.inf

    def __str__(self) -> str:
        bounds = ("at least", self.at_least), ("at most", self.at_most)
        words = " and ".join(f"{side} {bound:g}" for side, bound in bounds if math.isfinite(bound))
        return f"{self.label.removeprefix('The limit on ')} {words}"


@dataclass(frozen=True, eq=False, repr=False)
class Part:
    """One numbered part of a model. The copies of a part share one `declared`."""

    declared: "Declarations"  # under the part's own, local keys
    suffix: str  # such as "_3"
    names: Mapping[str, str]  # the global key of each local one

    def key(self, local: str) -> str:
        """The global key of a local one."""
        return self.names[local]

    def __repr__(self) -> str:
        return f"Part({', '.join(name + self.suffix for name in self.declared.states)})"


@saved("addition")
@dataclass(frozen=True, eq=False)
class Addition:
    """One call of `joining.include`, which a saved file holds in place of what it added."""

    members: "Sequence[Declarations]"
    numbered: bool
    pooled: bool
    spans: Mapping[str, range]  # for each field, the places of the entries that it added


@saved("declarations")
@dataclass(eq=False)
class Declarations:
    """A model's declarations and those of its parts, all under their global keys."""

    states: dict[str, Values] = field(default_factory=dict)
    actions: dict[str, Values] = field(default_factory=dict)
    tables: dict[str, Table] = field(default_factory=dict)
    # Each unbound input's values, and the names that it may read, in order of preference.
    inputs: dict[str, tuple[Values, list[str]]] = field(default_factory=dict)
    measures: dict[str, Measure] = field(default_factory=dict)
    costs: list[str] = field(default_factory=list)  # the measures that are minimised
    start: dict[str, dict[int, float]] = field(default_factory=dict)  # by value index
    groups: dict[str, list[str]] = field(default_factory=dict)  # a copied name and its copies
    # For each use of `copies=`, the names of the states and actions of each copy.
    copies: list[list[list[str]]] = field(default_factory=list)
    totals: dict[str, Total] = field(default_factory=dict)
    limits: list[Limit] = field(default_factory=list)
    test_kinds: dict[str, Test] = field(default_factory=dict)  # by the key of the test's table
    hidden: list[str] = field(default_factory=list)  # the states that no policy sees
    observed: list[str] = field(default_factory=list)  # the events that a policy is told
    # What each local action is chosen from: names as declared, or the keys that they became.
    sees: dict[str, list[str]] = field(default_factory=dict)
    durations: list[str] = field(default_factory=list)  # the measure that is the slot's length
    parts: list[Part] = field(default_factory=list, init=False)
    additions: list[Addition] = field(default_factory=list, init=False)

    def to_file(self) -> dict[str, object]:
        from wavemdp.core.language.stored import own_entries  # which needs this class

        return own_entries(self)

    @staticmethod
    def from_file(**entries: Any) -> "Declarations":
        from wavemdp.core.language.stored import rejoined

        return rejoined(**entries)

    def copy(self) -> "Declarations":
        """Declarations that can be extended without changing these. Tables are shared."""
        twin = Declarations()
        for each in fields(self):
            setattr(twin, each.name, copy.copy(getattr(self, each.name)))
        return twin

    def tests(self, kind: Test) -> list[str]:
        """The tables of the "allow", "valid" or "stop" rules."""
        return [key for key, each in self.test_kinds.items() if each == kind]

    def private(self, name: str) -> str:
        """A private key for the next table or state to be added."""
        return f"{name}#{len(self.tables) + len(self.states)}"

    def add_test(self, kind: Test, table: Table) -> None:
        """Add an allow, valid or stop rule."""
        key = self.private(kind)
        self.tables[key], self.test_kinds[key] = table, kind

    def set_table(self, key: str, table: Table) -> None:
        """Add a table or replace one. If it was a part's, all parts become the model's own."""
        if key in self.tables:
            self.additions = []  # they would bring the old table back on loading
            if any(key in part.names.values() for part in self.parts):
                self.parts = []
        self.tables[key] = table

    def next_table(self, state: str) -> Table | None:
        """The table of a state's next value, if it has one yet."""
        return self.tables.get(NEXT + state)

    def values(self, key: str) -> Values:
        """The values of any key."""
        for variables in self.states, self.actions:
            if key in variables:
                return variables[key]
        if key in self.inputs:
            return self.inputs[key][0]
        if key.startswith(NEXT) and key.removeprefix(NEXT) in self.states:
            return self.states[key.removeprefix(NEXT)]
        return (self.totals.get(key) or self.tables[key]).values

    def key(self, name: str) -> str | None:
        """The key of the variable that a rule reads by `name`, if there is one."""
        if name in self.states or name in self.actions or name in self.totals:
            return name
        if name in self.tables and not is_private(name):
            return name
        if name.startswith(NEXT) and name.removeprefix(NEXT) in self.states:
            return name
        return input_key(name) if input_key(name) in self.inputs else None

    def is_event(self, key: str) -> bool:
        """Whether the key is that of a declared event."""
        following = key.startswith(NEXT) and key.removeprefix(NEXT) in self.states
        return (key in self.tables or key in self.totals) and not (is_private(key) or following)

    def seen(self, action: str) -> list[str]:
        """The keys that a local action is chosen from. They may be declared after the action."""
        label = f"Action {action!r} (sees=)"
        return [
            key
            for name in self.sees[action]
            for key in ([name] if is_private(name) else self.members(label, name))
        ]

    def names(self) -> list[str]:
        """The names of the states, their next values, the actions and the events."""
        keys = *self.states, *self.actions, *self.tables, *self.totals
        every = dict.fromkeys((*keys, *(NEXT + name for name in self.states)))
        return [key for key in every if not is_private(key)]

    def members(self, label: str, name: str) -> list[str]:
        """The keys behind a name: a variable, the copies of one, or the terms of a measure."""
        if key := self.key(name):
            return [key]
        if name in self.groups:
            return self.groups[name]
        if name not in self.measures:
            known = [*self.names(), *map(shown, self.inputs), *self.groups, *self.measures]
            raise ModelError(
                f"{label}: {unknown('name', name, known)} A name must be declared before its use."
            )
        if any(len(term) != 1 for term in self.measures[name]):
            raise ModelError(f"{label} reads {name!r}, a product, which rules cannot read.")
        return [key for (key,) in self.measures[name]]

    def arguments(self, label: str, names: Iterable[str]) -> list[Argument]:
        """What each argument of a rule reads: a copied name is a tuple, and a measure a sum."""
        return [
            Argument(
                {key: self.values(key) for key in self.members(label, name)},
                None if self.key(name) else tuple if name in self.groups else sum,
            )
            for name in names
        ]

    def measure_names(self) -> tuple[list[str], list[str]]:
        """The names of the costs, and those of the other measures, with copies shown once."""
        costs = dict.fromkeys(self.costs, "")
        others = [
            name for name in self.measures if name not in costs and name not in self.durations
        ]
        metrics = dict.fromkeys((name for name in others if bare(name) == name), "")
        sums = {bare(name) for name in costs}
        metrics |= {name: "" for name in others if bare(name) not in metrics}
        return list(folded(costs)), [name for name in folded(metrics) if name not in sums]

    def limit_texts(self) -> list[str]:
        """The limits in words. Past a few, the rest are counted."""
        texts = [str(limit) for limit in self.limits[:MOST_SHOWN]]
        rest = len(self.limits) - len(texts)
        return [*texts, f"and {rest:,} more"] if rest else texts

    def claim(self, names: Iterable[str], measures: Iterable[str] = ()) -> None:
        """Refuse names that are taken. Measures have their own names, apart from variables."""
        clashes = [name for name in names if self.key(name) or name in self.groups]
        if clashes := clashes or [name for name in measures if name in self.measures]:
            raise ModelError(f"The name {clashes[0]!r} is declared twice.")

    def with_inputs_bound(self) -> "Declarations":
        """These declarations, where each input that has a source is a table that reads it."""
        if not self.inputs:
            return self
        bound = self.copy()
        bound.additions = []  # their spans no longer hold once inputs have become tables
        shared: dict[object, Table] = {}  # so that n copies of a total's reader cost O(n)
        for key, (values, candidates) in self.inputs.items():
            source = next(filter(None, map(self.key, candidates)), key)
            if source != key:
                given, label = self.values(source), f"The source of input {shown(key)!r}"
                pair = label, *(id(v) if isinstance(v, np.ndarray) else v for v in (given, values))
                if pair not in shared:
                    shared[pair] = tabulate(
                        label, lambda x: x, [Argument({"": given})], None, values
                    )
                bound.tables[key] = replace(shared[pair].renamed({"": source}), values=values)
                del bound.inputs[key]
        return bound
