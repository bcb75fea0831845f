"""Everything that a model has declared, and how a part's declarations join the whole.

Every quantity has a *key*. That of a state, action or event is its name, and that of a state's
next value is `next_<name>`. Other tables have *private* keys, which contain a '#' so that no
user's name can clash with them.
"""

import copy
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, get_args

import numpy as np

from wavemdp.core.factors.tables import Table, Values
from wavemdp.core.language.rules import TRUTH, Argument, tabulate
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
    """One call of `Declarations.include`, which a saved file holds in place of what it added."""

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
        """The model's own entries and the additions, so that copies are saved once."""
        own: dict[str, object] = {"additions": self.additions, "start": self.start}
        for name in _JOINED:
            entries = getattr(self, name)
            added = {place for each in self.additions for place in each.spans.get(name, ())}
            left = [entry for place, entry in enumerate(entries) if place not in added]
            own[name] = {key: entries[key] for key in left} if isinstance(entries, dict) else left
        return own

    @classmethod
    def from_file(cls, additions: Sequence[Addition] = (), **own: Any) -> "Declarations":
        """Put the model's own entries back between those of its additions.

        Format 1 has no additions: its parts are among the model's own entries. It gives the kind
        of a test only in its key, as in "allow#test3".
        """
        declared, given = cls(), cls(**own)
        if "test_kinds" not in own:
            given.test_kinds = {
                key: kind
                for kind in get_args(Test)
                for key in given.tables
                if key.startswith(f"{kind}#test")
            }
        waiting = {name: iter(getattr(given, name)) for name in _JOINED}

        def fill(name: str, length: int | None) -> None:
            mine, theirs = getattr(declared, name), getattr(given, name)
            more = itertools.islice(waiting[name], None if length is None else length - len(mine))
            _extend(mine, {key: theirs[key] for key in more} if isinstance(mine, dict) else more)

        for each in additions:
            for name, span in each.spans.items():
                fill(name, span.start)
            declared.include(each.members, each.numbered, each.pooled)
        for name in _JOINED:
            fill(name, None)
        declared.start = given.start
        declared._verify(given)
        return declared

    def _verify(self, own: "Declarations") -> None:
        """Check the entries of a file that no part has checked. Kernels follow indices blindly."""

        def fits(key: str, size: int) -> bool:
            return len(self.values(key)) == size > 0

        for key, table in own.tables.items():
            _require(fits(key, len(table.values)), key)
            _require(all(map(fits, table.parents, table.rows.data.shape)), key)
        for key, total in own.totals.items():
            _require(all(map(fits, total.parents, map(len, total.steps))), key)
        for name, terms in own.measures.items():
            tables = {id(t.values): t for t in (self.tables[key] for term in terms for key in term)}
            _require(all(terms) and all(np.isfinite(t.values).all() for t in tables.values()), name)
        for key, kind in own.test_kinds.items():
            _require(tuple(self.tables[key].values) == TRUTH and kind in get_args(Test), key)
        for name, start in own.start.items():
            _require(
                all(i in range(len(self.states[name])) and p > 0 for i, p in start.items()), name
            )
        copied = [*own.groups.values(), *(each for copies in own.copies for each in copies)]
        for keys in *copied, *(limit.keys for limit in own.limits), own.states, own.actions:
            _require(all(isinstance(key, str) and len(self.values(key)) for key in keys), "a name")
        _require(all(name in self.measures for name in own.costs + own.durations), "the costs")
        _require(set(own.hidden) <= self.states.keys(), "hide")
        _require(all(map(self.is_event, own.observed)), "observe")
        _require(own.sees.keys() <= self.actions.keys(), "sees")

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

    def bound(self) -> "Declarations":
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

    def include(self, members: Sequence["Declarations"], numbered: bool, pooled: bool) -> None:
        """Add parts, with `_0`, `_1`, ... after their names if they are `numbered`.

        Learners share samples among `pooled` parts. A clash of names changes nothing.
        """
        added, bound = Declarations(), {id(each): each.bound() for each in dict.fromkeys(members)}
        local_names = {key: each.names() for key, each in bound.items()}
        serial = len(self.tables) + len(self.inputs)  # differs for each call that adds any
        groups: dict[str, list[str]] = {}
        sums: dict[str, Measure] = {}
        for number, member in enumerate(members):
            part, suffix = bound[id(member)], f"_{number}" if numbered else ""
            local = *part.states, *part.tables, *part.inputs
            names = {key: f"{key}/{serial}.{number}" for key in local}
            names |= {name: name + suffix for name in local_names[id(member)]}
            added._take(part, suffix, names)
            if not numbered:
                added.parts += [
                    replace(each, names={key: names[was] for key, was in each.names.items()})
                    for each in part.parts
                ]
                continue
            # A next value that the part leaves to the whole is not the part's own.
            lacking = {NEXT + name for name in part.states} - part.tables.keys()
            own = {key: names[key] for key in names if key not in lacking} if lacking else names
            added.parts.append(Part(part, suffix, own))
            for name, keys in part._bare_names(local_names[id(member)]):
                groups.setdefault(name, []).extend(names[key] for key in keys)
            for name in part.measures:
                stem, _, digits = name.rpartition("_")
                if not (digits.isdigit() and stem in part.measures):
                    sums.setdefault(name, []).extend(added.measures[name + suffix])
        added.claim(groups, sums)
        added.groups |= groups
        added.measures |= sums
        if pooled:
            variables = [*members[0].states, *members[0].actions]
            added.copies.append([[each.key(name) for name in variables] for each in added.parts])
        self.claim([*added.names(), *added.groups], added.measures)
        spans = {}
        for name in _JOINED:
            mine, theirs = getattr(self, name), getattr(added, name)
            spans[name] = range(len(mine), len(mine) + len(theirs))
            _extend(mine, theirs)
        self.start |= added.start
        self.parts += added.parts
        self.additions.append(Addition(members, numbered, pooled, spans))

    def _bare_names(self, names: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
        """The names that gather the copies of this part, each with the keys that it gathers.

        Those of the part's own copies are left out, since `x_0` will mean the `x` of copy 0.
        """
        inner = {key for keys in self.groups.values() for key in keys}
        yield from ((name, [name]) for name in names if name not in inner)
        yield from self.groups.items()

    def _take(self, part: "Declarations", suffix: str, names: Mapping[str, str]) -> None:
        """Add one part, whose keys become those in `names`."""

        def keys(local: Iterable[str]) -> list[str]:
            return [names[key] for key in local]

        of_copy = f" of copy {suffix[1:]}" if suffix else ""
        self.states |= {names[name]: values for name, values in part.states.items()}
        self.actions |= {names[name]: values for name, values in part.actions.items()}
        for key, table in part.tables.items():
            rows = table.rows.renamed(names)
            self.tables[names[key]] = replace(table, label=table.label + of_copy, rows=rows)
        for key, total in part.totals.items():
            self.totals[names[key]] = total.renamed(names)
        for key, (values, candidates) in part.inputs.items():
            own = [name + suffix for name in candidates if suffix]
            self.inputs[names[key]] = (values, own + candidates)
        for name, terms in part.measures.items():
            self.measures[name + suffix] = [keys(term) for term in terms]
        for name, members in part.groups.items():
            self.groups[name + suffix] = keys(members)
        for limit in part.limits:
            renamed = tuple(keys(limit.keys))
            self.limits.append(replace(limit, label=limit.label + of_copy, keys=renamed))
        self.test_kinds |= {names[key]: kind for key, kind in part.test_kinds.items()}
        self.costs += [name + suffix for name in part.costs]
        self.durations += [name + suffix for name in part.durations]
        self.hidden += keys(part.hidden)
        self.observed += keys(part.observed)
        self.sees |= {names[action]: keys(part.seen(action)) for action in part.sees}
        self.start |= {names[name]: start for name, start in part.start.items()}
        self.copies += [[keys(each) for each in copies] for copies in part.copies]


# The fields to which parts only ever append. A start, by contrast, can be set again.
_JOINED = [each.name for each in fields(Declarations) if each.init and each.name != "start"]


def _extend(entries: dict[str, object] | list[object], more: Any) -> None:
    if isinstance(entries, dict):
        entries.update(more)
    else:
        entries.extend(more)


def _require(holds: object, name: str) -> None:
    if not holds:
        raise ValueError(f"the entry for {shown(name)!r} is inconsistent")
