"""Everything that a model has declared, and how a part's declarations join the whole."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from wavemdp.core.factors.tables import Table
from wavemdp.core.language.rules import Argument, tabulate
from wavemdp.core.language.space import Values
from wavemdp.core.support.errors import ModelError, unknown
from wavemdp.core.support.storage import saved

NEXT = "next_"


def shown(name: str) -> str:
    """The user's name for a table; hidden ones carry a tag after '#'."""
    return name.partition("#")[0]


@saved("declarations")
@dataclass(eq=False)
class Declarations:
    """Tables are keyed by an event's name, by `next_x`, or by a name with a '#' tag."""

    states: dict[str, Values] = field(default_factory=dict)
    actions: dict[str, Values] = field(default_factory=dict)
    tables: dict[str, Table] = field(default_factory=dict)
    inputs: dict[str, tuple[Values, list[str]]] = field(default_factory=dict)  # and what may bind
    measures: dict[str, list[list[str]]] = field(default_factory=dict)  # sums of table products
    costs: list[str] = field(default_factory=list)  # the measures that are minimised
    start: dict[str, dict[Any, float]] = field(default_factory=dict)
    groups: dict[str, list[str]] = field(default_factory=dict)  # a copied name and its copies
    copies: list[list[list[str]]] = field(default_factory=list)  # part, copy, variable

    def verify(self) -> None:
        """Check loaded tables, since kernels follow their indices without looking."""
        sizes = {key: len(values) for key, values in self.variables().values()}
        sizes |= {key: len(values) for key, (values, _) in self.inputs.items()}
        for key, table in self.tables.items():
            sizes.setdefault(key, len(table.values))
        for key, table in self.tables.items():
            rows, conditionals = table.rows, table.distributions
            if not (
                rows.sizes.items() <= sizes.items()
                and 0 <= rows.data.min() <= rows.data.max() < len(conditionals)
                and conditionals.starts[0] == 0 < conditionals.counts.min()
                and conditionals.starts[-1]
                == len(conditionals.outcomes)
                == len(conditionals.probabilities)
                and conditionals.outcomes.max() < len(table.values) == sizes[key]
            ):
                raise ValueError(f"the table {shown(key)!r} is inconsistent")

    def tests(self, kind: str) -> list[str]:
        """The tables of the "allow", "valid" or "stop" rules."""
        return [name for name in self.tables if name.startswith(f"{kind}#test")]

    def variables(self) -> dict[str, tuple[str, Values]]:
        """The key and the values of each name that a rule may read."""
        found = {name: (name, values) for name, values in (self.states | self.actions).items()}
        found |= {n: (n, table.values) for n, table in self.tables.items() if "#" not in n}
        found |= {NEXT + name: (NEXT + name, values) for name, values in self.states.items()}
        own = [(key, values) for key, (values, _) in self.inputs.items() if key.endswith("#input")]
        return found | {shown(key): (key, values) for key, values in own}

    def arguments(self, label: str, names: Iterable[str]) -> list[Argument]:
        """What each argument of a rule reads."""
        variables = self.variables()
        found = []
        for name in names:
            terms = self.measures.get(name, [])
            if name in variables:
                found.append(Argument(dict([variables[name]])))
            elif name in self.groups:
                found.append(Argument(dict(variables[each] for each in self.groups[name]), tuple))
            elif terms and all(len(term) == 1 for term in terms):
                found.append(Argument({key: self.tables[key].values for (key,) in terms}, sum))
            elif terms:
                raise ModelError(f"{label} reads {name!r}, a product, which rules cannot read.")
            else:
                known = [*variables, *self.groups, *self.measures]
                raise ModelError(
                    f"{label}: {unknown('name', name, known)} A rule reads names declared earlier."
                )
        return found

    def claim(self, names: Iterable[str], measures: Iterable[str] = ()) -> None:
        """Refuse names that are taken."""
        taken = self.variables().keys() | self.groups.keys()
        clashes = [n for n in names if n in taken] + [n for n in measures if n in self.measures]
        if clashes:
            raise ModelError(f"The name {clashes[0]!r} is declared twice.")

    def bound(self) -> "Declarations":
        """A copy in which each input that can be bound is a table that reads its source."""
        variables = self.variables()
        tables, inputs = dict(self.tables), {}
        for key, (values, candidates) in self.inputs.items():
            sources = [variables[name] for name in candidates if name in variables]
            if sources and sources[0][0] != key:
                source = [Argument(dict(sources[:1]))]
                label = f"The source of input {shown(key)!r}"
                tables[key] = tabulate(label, lambda x: x, source, None, values)
            else:
                inputs[key] = (values, candidates)
        return replace(self, tables=tables, inputs=inputs)

    def include(self, parts: Sequence["Declarations"], numbered: bool) -> None:
        """Add parts, with `_0`, `_1`, ... after their names if they are `numbered`."""
        groups: dict[str, list[str]] = {}
        totals: dict[str, list[list[str]]] = {}
        for number, part in enumerate(parts):
            suffix = f"_{number}" if numbered else ""
            measures = self._include(part, suffix)
            for name, members in part.groups.items():
                groups[name + suffix] = [each + suffix for each in members]
            if not numbered:
                continue
            # Of a part's own copies only the bare name is gathered, as `x_0` now means part 0's.
            inner = {each for members in part.groups.values() for each in members}
            alone = {name: [name] for name in part.names() if name not in inner}
            for name, members in (alone | part.groups).items():
                groups.setdefault(name, []).extend(each + suffix for each in members)
            for name, terms in measures.items():
                bare, _, digits = name.rpartition("_")
                if not (digits.isdigit() and bare in measures):
                    totals.setdefault(name, []).extend(terms)
        self.claim(groups, totals)
        self.groups |= groups
        self.measures |= totals

    def names(self) -> list[str]:
        """The names of the states, their next values, the actions and the events."""
        return [name for name, (key, _) in self.variables().items() if key == name]

    def _include(self, part: "Declarations", suffix: str) -> dict[str, list[list[str]]]:
        part = part.bound()
        tag = f".{len(self.tables)}.{len(self.inputs)}"  # differs for each part that has any
        names = {name: name + suffix for name in part.names()}
        self.claim(names.values(), (name + suffix for name in part.measures))
        for key in [*part.tables, *part.inputs]:
            names.setdefault(key, key + tag)
        self.states |= {names[name]: values for name, values in part.states.items()}
        self.actions |= {names[name]: values for name, values in part.actions.items()}
        for key, table in part.tables.items():
            label = f"{table.label} of copy {suffix[1:]}" if suffix else table.label
            self.tables[names[key]] = replace(table.renamed(names), label=label)
        for key, (values, candidates) in part.inputs.items():
            own = [name + suffix for name in candidates if suffix]
            self.inputs[names[key]] = (values, own + candidates)
        measures = {
            name: [[names[key] for key in term] for term in terms]
            for name, terms in part.measures.items()
        }
        self.measures |= {name + suffix: terms for name, terms in measures.items()}
        self.costs += [name + suffix for name in part.costs]
        self.start |= {names[name]: start for name, start in part.start.items()}
        self.copies += [[[names[n] for n in copy] for copy in each] for each in part.copies]
        return measures
