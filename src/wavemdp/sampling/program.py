"""A model compiled for the stepping loop."""

from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np

from wavemdp.core.factors.tables import Table, closure
from wavemdp.core.factors.tensor import Tensor
from wavemdp.core.language.network import Network
from wavemdp.core.language.totals import Total
from wavemdp.sampling import sampler as slots
from wavemdp.sampling.actors import compile_actor
from wavemdp.sampling.batches import Batches, compile_batches, in_batches, role
from wavemdp.sampling.loop import Actor, Dynamics
from wavemdp.sampling.stages import Stages, compile_stages
from wavemdp.sampling.terms import compile_terms

_WIDE = 6  # from this many tables per batch on average, a slot is drawn in batches


class Program:
    """A model's `dynamics`, the register of each of its `names`, and what the loop sums.

    The measures are the cost to minimise, and then `metrics`. If `recorded`, each is worked out in
    every slot, for a log. Otherwise each distinct term is summed by itself, so that a metric and
    its total over the copies cost no more than one of them. `events` are drawn even if nothing
    reads them. Episodes begin at the start or, if `anywhere`, in a uniformly drawn state.

    Each `capped` state adds a last measure, the time at its last value. Summing those slows the
    loop by a third, so it is sure to happen only with `watching` in place of `dynamics`.
    """

    def __init__(
        self,
        network: Network,
        metrics: tuple[str, ...],
        recorded: bool,
        anywhere: bool = False,
        events: tuple[str, ...] = (),
        capped: tuple[str, ...] = (),
    ) -> None:
        self.network, self.metrics = network, metrics
        measures = slots.weighted_terms(network, metrics)
        clock = network.declared.measures[network.duration][0] if network.duration else []
        measures += [[(1.0, (name, *clock))] for name in capped]
        self.columns = len(measures)
        terms = dict.fromkeys(term for each in measures for _, term in each)
        # The loop's sums: first those that it works out as measures, then single tables.
        products = [term for term in terms if len(term) > 1]
        worked_out = measures if recorded else [[(1.0, term)] for term in products]
        singles = [] if recorded else [term[0] for term in terms if len(term) == 1]
        needed = {*network.outputs, *events}
        needed.update(key for each in worked_out for _, term in each for key in term)
        self.names, slot, batches = _compile_slot(network, needed, singles, recorded)
        groups, units = _grouped(network, singles, self.names, batches is not None)
        summed = compile_terms([list(group.values()) for group in groups], self.names)
        self.watching = Dynamics(
            slot,
            batches,
            compile_stages(network.derived(slots.start_blocks, anywhere), self.names),
            len(network.states.names),
            *slots.compile_measures(network, worked_out, self.names),
            summed,
        )
        usual = sum(group.keys().isdisjoint(capped) for group in groups)
        self.dynamics = self.watching._replace(terms=summed._replace(plan=summed.plan[:usual]))
        self.state = np.array([self.names[name] for name in network.states.names], np.int64)
        self.action = np.array([self.names[name] for name in network.actions.names], np.int64)
        self.sums = len(worked_out) + len(singles)
        self.scratch = max(
            len(self.action), self.sums, int(batches.plan[:, 1].max()) if batches else 0
        )
        # The sparse matrix that makes measures of the sums of terms.
        in_order = products + [(key,) for group in groups for key in group]
        places = {term: place for place, term in enumerate(in_order)}
        entries = [
            (row, places[term], weight * (units[term[0]] if len(term) == 1 else 1))
            for row, each in enumerate([] if recorded else measures)
            for weight, term in each
        ]
        rows, columns, self._weights = np.array(entries, np.float64).reshape(-1, 3).T
        self._rows, self._columns = rows.astype(np.int64), columns.astype(np.int64)

    @cached_property
    def random(self) -> Actor:
        """The actor that draws any allowed action."""
        return compile_actor(None, self.network, self.names)

    def measures(self, sums: np.ndarray) -> np.ndarray:
        """The `(runs, columns)` measures from the loop's `(runs, sums)`, if not recorded."""
        count, weighted = self.columns, sums[:, self._columns] * self._weights
        return np.array([np.bincount(self._rows, run, count) for run in weighted], np.float64)


def _compile_slot(
    network: Network, needed: set[str], summed: Sequence[str], in_order: bool
) -> tuple[dict[str, int], Stages, Batches | None]:
    """The registers, and what draws the `needed` and `summed` tables: merged stages, or batches.

    Batches leave out a deterministic table that is only summed, since its value can be looked up
    from its parents. They are fastest with like states side by side, so those are moved unless
    `in_order`.
    """
    used = closure(network.nodes, [*needed, *summed])
    nodes = {key: node for key, node in network.nodes.items() if key in used}
    batches = in_batches(nodes)
    if len(nodes) < _WIDE * len(batches):
        return slots.register_names(network), slots.compile_slot(network, {*needed, *summed}), None
    drawn = needed.union(*(node.parents for node in nodes.values()))
    drawn.update(k for k, n in nodes.items() if isinstance(n, Total) or n.conditionals is not None)
    batches = [own for batch in batches if (own := [key for key in batch if key in drawn])]
    states = None if in_order else sorted(network.states.names, key=role)
    names = slots.register_names(network, [key for batch in batches for key in batch], states)
    return names, compile_stages([], names), compile_batches(batches, nodes, names)


def _grouped(
    network: Network, keys: Sequence[str], drawn: Collection[str], by_role: bool
) -> tuple[list[dict[str, Tensor]], dict[str, float]]:
    """Each key's value as a table over what is `drawn`, and the unit in which that table counts.

    The tables come in groups, and those of states are last.
    """
    groups: dict[tuple[bool, str, int], dict[str, Tensor]] = {}
    known: dict[object, tuple[float, np.ndarray]] = {}  # copies share their arrays
    units = {}
    for key in keys:
        node = network.nodes.get(key)
        rows = node.rows if isinstance(node, Table) and key not in drawn else None
        arrays = key if node is None else (id(node.values), None if rows is None else id(rows.data))
        if arrays not in known:
            unit, counts = _in_whole_units(slots.numbers(network, key))
            known[arrays] = unit, counts if rows is None else np.asarray(counts[rows.data])
        (units[key], data), axes = known[arrays], (key,) if rows is None else rows.axes
        group = groups.setdefault((node is None, role(key) * by_role, len(axes)), {})
        group[key] = Tensor(axes, data)
    return [groups[kind] for kind in sorted(groups)], units


def _in_whole_units(values: np.ndarray) -> tuple[float, np.ndarray]:
    """A unit and whole numbers whose products are exactly `values`; or else 1 and `values`.

    Users who weight the same count differently then share one table, which stays in the cache.
    With 10,000 unlike users, a slot takes 15% less time.
    """
    unit = min((abs(value) for value in values.tolist() if value), default=1.0)
    with np.errstate(over="ignore"):
        counts = np.rint(values / unit)
    return (unit, counts) if (counts * unit == values).all() else (1.0, values)
