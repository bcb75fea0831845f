"""Taking a model apart into arms: small MDPs that meet only through sums.

A state is *controlled* if an action or a total can move it. Controlled states and actions that one
rule reads belong to one arm, which is usually one part. Every arm has its own copy of the other
states and the events that it reads, and chooses the totals that it reads as if they were actions.
Each total also has a *hub*, the arm that chooses its exact value and pays the costs on it.

A `Coupling` then ties the arms together, but only on average. Any policy of the model gives each
arm an occupancy measure, and these meet every coupling. So the arms' best is a bound (Whittle 1988;
Adelman and Mersereau 2008).
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from wavemdp.core.factors.expectation import Term
from wavemdp.core.factors.tables import Table, closure
from wavemdp.core.factors.tensor import Tensor
from wavemdp.core.language.declarations import NEXT, shown
from wavemdp.core.language.network import Network
from wavemdp.core.language.totals import Total
from wavemdp.core.support.errors import ModelError, count
from wavemdp.core.support.reach import reachable
from wavemdp.planning.coupled.cliques import tightened_limits
from wavemdp.solvers.budgets.generation import Bound

MOST_PAIRS = 2_000_000  # of states and actions in one arm, which is solved at tens of prices
_MOST_CONTEXTS = 32  # values of the shared chains that a price may depend on
_ONE = Tensor((), np.array(1.0))
_COUPLINGS = "Parts may meet through limits, totals, and chains that no action moves."


class InseparableError(ModelError):
    """A model does not come apart into arms that are small enough to solve."""


@dataclass(eq=False)
class Coupling:
    """`sign` times the mean of the arms' terms is at most `sign` times `level`.

    Those of a total are equalities. It holds separately, and so has a price, for each value of the
    `context` states and each class of the `total`.
    """

    label: str
    kind: Literal["limit", "budget", "sum", "agreement"]
    sign: float = 1.0
    level: float = 0.0
    total: str | None = None
    arms: list["Arm"] = field(default_factory=list)
    context: tuple[str, ...] = ()
    rows: range = range(0)  # its constraints among those of all couplings; each has a price


@dataclass(eq=False)
class Arm:
    """One small MDP, under global keys. A `Term` here may read events and next values."""

    controlled: list[str] = field(default_factory=list)  # its own states, and its actions
    costs: list[Term] = field(default_factory=list)
    uses: dict[Coupling, list[Term]] = field(default_factory=dict)
    allow_rules: list[Tensor] = field(default_factory=list)
    hub_of: list[str] = field(default_factory=list)
    # These follow from the above:
    states: list[str] = field(default_factory=list)
    actions: list[str] = field(default_factory=list)
    totals: list[str] = field(default_factory=list)
    tables: dict[str, Table] = field(default_factory=dict)

    def use(self, coupling: Coupling, term: Term) -> None:
        """Add a term to the arm's side of a coupling."""
        if coupling not in self.uses:
            coupling.arms.append(self)
        self.uses.setdefault(coupling, []).append(term)


class Split:
    """A network's `arms` and `couplings`.

    `classes[total]` gives each of a total's values a class. Neighbouring values share one if no
    arm but the hub can tell them apart. A total is `deterministic` if state and action decide it.
    """

    def __init__(self, network: Network, budgets: Sequence[Bound] = ()) -> None:
        if network.can_stop:
            raise InseparableError(f"plan cannot bound a model with a stop rule. {_COUPLINGS}")
        self.network, self.couplings = network, list[Coupling]()
        self._places = {key: i for i, key in enumerate((*network.declared.states, *network.nodes))}
        self._numbers: dict[tuple[int, float], np.ndarray] = {}
        costs = [
            term for name in network.declared.costs for term in self._terms(name, network.sign)
        ]
        sums = self._limits_and_budgets(budgets)
        terms = [*costs, *(term for _, term in sums), *([rule] for rule in network.allow_rules)]
        needed = reachable([key for term in terms for key in _read(term)], self._parents)
        totals = {k: n for k, n in network.nodes.items() if isinstance(n, Total) and k in needed}
        for key, total in totals.items():
            self.couplings.append(coupling := Coupling(total.label, "sum", total=key))
            pairs = zip(total.parents, total.steps, strict=True)
            sums += [(coupling, [Tensor((parent,), steps)]) for parent, steps in pairs]
        terms = [*costs, *(term for _, term in sums), *([rule] for rule in network.allow_rules)]
        self.totals = totals
        self.arms, homes, self.hubs = self._gather(needed, terms)
        home = iter(homes)
        for term in costs:
            next(home).costs.append(term)
        for coupling, term in sums:
            next(home).use(coupling, term)
        for rule in network.allow_rules:
            next(home).allow_rules.append(rule)
        for arm in self.arms:
            self._complete(arm)
        self.classes, self.deterministic = dict[str, np.ndarray](), set[str]()
        for coupling in list(self.couplings):
            if coupling.total:
                self._agree(coupling, coupling.total)
        self.rows = 0
        for coupling in self.couplings:
            self._set_context(coupling)
        for arm in self.arms:
            if (pairs_of_arm := math.prod(self.sizes(arm).values())) > MOST_PAIRS:
                raise self.too_large(arm, f"has {count(pairs_of_arm)} pairs of state and action")

    def sizes(self, arm: Arm) -> dict[str, int]:
        """The axes of an arm: its states, its actions, and then its choices of totals."""
        values = self.network.declared.values
        sizes = {key: len(values(key)) for key in (*arm.states, *arm.actions)}
        for key in arm.totals:
            classes = self.classes[key]
            sizes[key] = len(classes) if key in arm.hub_of else int(classes[-1]) + 1
        return sizes

    def too_large(self, arm: Arm, why: str) -> InseparableError:
        """The refusal of an arm, which names a rule that ties parts together if there is one."""
        network, own = self.network, set(arm.controlled)
        owners, measures = network.owners, network.declared.measures
        links = [
            (f"{name!r}, a product", term)
            for name, terms in measures.items()
            for term in terms
            if len(term) > 1 and term[0] in arm.tables
        ]
        links += [("an allow rule", list(rule.axes)) for rule in arm.allow_rules]
        for key, table in arm.tables.items():
            read = [p for p in table.parents if p in owners or p in own or p in arm.hub_of]
            links.append((table.label[0].lower() + table.label[1:], [key] * (key in owners) + read))
        for label, keys in links:
            if len({key if key in arm.hub_of else owners.get(key) for key in keys}) > 1:
                return InseparableError(
                    f"plan cannot bound {label}, which ties parts together. {_COUPLINGS}"
                )
        names = ", ".join(map(shown, (arm.states or arm.totals)[:4]))
        return InseparableError(f"The part with {names} is too large to plan: it {why}.")

    def _parents(self, key: str) -> Sequence[str]:
        """What a quantity follows from. A state follows from its next value, a slot earlier."""
        if node := self.network.nodes.get(key):
            return node.parents
        return (NEXT + key,) if key in self.network.declared.states else ()

    def _terms(self, measure: str, weight: float = 1.0) -> list[Term]:
        """A cost or metric times a weight. Copies share their arrays."""
        terms = []
        for keys in self.network.declared.measures[measure]:
            factors, scale = [], weight
            for key in keys:
                values = self.network.nodes[key].values
                if (id(values), scale) not in self._numbers:
                    self._numbers[id(values), scale] = scale * np.asarray(values, np.float64)
                factors.append(Tensor((key,), self._numbers[id(values), scale]))
                scale = 1.0
            terms.append(factors)
        return terms

    def _limits_and_budgets(self, budgets: Sequence[Bound]) -> list[tuple[Coupling, Term]]:
        """Add a coupling for each budget and each side of a limit, and return their terms."""
        sums = []
        for name, sign, level in budgets:
            self.couplings.append(coupling := Coupling(name, "budget", sign, level))
            sums += [(coupling, term) for term in self._terms(name)]
        for name, limit in tightened_limits(self.network):
            for sign, level in (1.0, limit.high), (-1.0, limit.low):
                if math.isfinite(level):
                    self.couplings.append(coupling := Coupling(name, "limit", sign, level))
                    sums += [(coupling, [term]) for term in limit.terms]
        return sums

    def _gather(
        self, needed: Collection[str], terms: Sequence[Term]
    ) -> tuple[list[Arm], list[Arm], dict[str, Arm]]:
        """The arms, the arm of each term, and the hub of each total."""
        network, totals = self.network, self.totals
        children: dict[str, list[str]] = {}
        for key in needed:
            for parent in self._parents(key):
                children.setdefault(parent, []).append(key)
        moved = reachable([*network.declared.actions, *totals], lambda key: children.get(key, ()))
        controlled = [key for key in network.declared.states if key in moved]
        controlled += network.declared.actions
        leaders = {key: key for key in (*controlled, *totals)}  # union-find

        def join(keys: Iterable[str]) -> str | None:
            first = None
            for key in keys:
                while leaders[key] != key:
                    leaders[key] = leaders[leaders[key]]
                    key = leaders[key]
                leaders[key] = first = first or key
            return first

        # For each quantity, a controlled variable that it reads within the slot, if any.
        reads = {key: key for key in controlled}
        for key, node in network.nodes.items():
            if key in moved and key not in totals:
                found = join(reads[parent] for parent in node.parents if parent in reads)
                reads |= {key: found} if found else {}
        for key in controlled:
            join([key, reads.get(NEXT + key, key)])
        anchors = []
        for term in terms:
            keys = _read(term)
            anchor = join(reads[key] for key in keys if key in reads)
            anchors.append(anchor or join(sorted(self._within_arm(keys) & totals.keys())))
        arms = {leader: Arm() for leader in dict.fromkeys(join([key]) for key in leaders)}
        for key in controlled:
            arms[join([key])].controlled.append(key)
        hubs = {key: arms[join([key])] for key in totals}
        for key, hub in hubs.items():
            hub.hub_of.append(key)
        homes = [arms[join([anchor])] if anchor else Arm() for anchor in anchors]
        return list(dict.fromkeys([*arms.values(), *homes])) or [Arm()], homes, hubs

    def _within_arm(self, keys: Iterable[str]) -> set[str]:
        """All that `keys` follow from, in any slot, without looking inside totals."""
        return set(reachable(keys, lambda key: () if key in self.totals else self._parents(key)))

    def _complete(self, arm: Arm, more: Iterable[str] = ()) -> None:
        """Find the variables and tables that an arm's terms need, and `more`."""
        declared, nodes = self.network.declared, self.network.nodes
        terms = [arm.allow_rules, *arm.costs, *(term for use in arm.uses.values() for term in use)]
        keys = self._within_arm(
            [*arm.controlled, *arm.hub_of, *arm.states, *arm.totals, *more]
            + [key for term in terms for key in _read(term)]
        )
        arm.actions = [key for key in arm.controlled if key in declared.actions]
        ordered = sorted(keys.difference(arm.actions), key=self._places.__getitem__)
        arm.states = [key for key in ordered if key not in nodes]
        arm.totals = [key for key in ordered if key in self.totals]
        arm.tables = {k: node for k in ordered if isinstance(node := nodes.get(k), Table)}

    def _agree(self, total_sum: Coupling, key: str) -> None:
        """Tie the arms' choices of a total to the hub's.

        In each class, the arms' terms add up to the hub's value, and the arms choose that class as
        often as the hub does. The second holds apart for arms that read it, add to it, or do both.
        """
        hub, size = self.hubs[key], len(self.totals[key].values)
        readers = dict.fromkeys(arm for arm in self.arms if key in arm.totals and arm is not hub)
        sources = closure(self.network.nodes, [key]).items()
        random = {name for name, node in sources if getattr(node, "conditionals", None)}
        if not random:
            self.deterministic.add(key)
        elif readers or not random.isdisjoint(hub.tables):
            raise InseparableError(
                f"plan cannot bound {key!r}, a total of random events that parts read. "
                "Let them read a total of actions or states."
            )
        self.classes[key] = _classes(key, size, readers)
        roles: dict[tuple[bool, bool], list[Arm]] = {}
        for arm in dict.fromkeys([*readers, *total_sum.arms]):
            if arm is not hub:
                roles.setdefault((arm in readers, total_sum in arm.uses), []).append(arm)
                arm.totals += [key] * (arm not in readers)
        hub.use(total_sum, [Tensor((key,), -np.arange(size, dtype=np.float64))])
        for arms in roles.values() if self.classes[key][-1] else ():
            self.couplings.append(agreement := Coupling(total_sum.label, "agreement", total=key))
            hub.use(agreement, [Tensor((), np.array(-float(len(arms))))])
            for arm in arms:
                arm.use(agreement, [_ONE])

    def _set_context(self, coupling: Coupling) -> None:
        """Let a coupling's price depend on the shared chains, and give it its rows.

        Those are the chains that most of its arms read, and any that sets its level or cost.
        """
        sizes, size = self.network.declared.states, 1
        if coupling.kind != "budget":
            readers = Counter(key for arm in coupling.arms for key in arm.states)
            shared = [key for key, n in readers.items() if 2 * n > len(coupling.arms) and n > 1]
            idle = [key for arm in coupling.arms if not arm.controlled for key in arm.states]
            for key in dict.fromkeys(shared + [k for k in idle if k not in self.network.owners]):
                if size * len(sizes[key]) <= _MOST_CONTEXTS:
                    coupling.context, size = (*coupling.context, key), size * len(sizes[key])
        for arm in coupling.arms if coupling.context else ():
            if not set(coupling.context) <= set(arm.states):
                self._complete(arm, coupling.context)
        size *= int(self.classes[coupling.total][-1]) + 1 if coupling.total else 1
        coupling.rows = range(self.rows, self.rows + size)
        self.rows += size


def _read(term: Term) -> list[str]:
    return [key for factor in term for key in factor.axes]


def _classes(total: str, size: int, readers: Iterable[Arm]) -> np.ndarray:
    """Number the runs of a total's values over which the readers' tables stay the same."""
    changes, seen = np.zeros(size - 1, np.bool_), set[tuple[int, int, bytes]]()
    for arm in readers:
        # What is a function of the total alone, such as an input: its value at each of the total's.
        follows = {total: np.arange(size)}
        readings = [factor for term in arm.costs for factor in term]
        readings += [factor for use in arm.uses.values() for term in use for factor in term]
        for key, table in arm.tables.items():
            plain = table.conditionals is None and table.faults is None and not key.startswith(NEXT)
            if plain and len(table.parents) == 1 and table.parents[0] in follows:
                follows[key] = table.rows.data[follows[table.parents[0]]]
            else:
                readings.append(table.rows)
                readings += [] if table.faults is None else [Tensor(table.parents, table.faults)]
        for tensor in readings:
            for place, axis in enumerate(tensor.axes):
                if axis not in follows:
                    continue
                if (known := (id(tensor.data), place, follows[axis].tobytes())) not in seen:
                    seen.add(known)
                    slices = np.moveaxis(tensor.data, place, 0)[follows[axis]].reshape(size, -1)
                    changes |= (slices[1:] != slices[:-1]).any(axis=1)
    return np.append(0, changes.cumsum())
