"""A model compiled for the stepping loop."""

from collections.abc import Collection
from functools import cached_property

import numpy as np

from wavemdp.core.factors.tables import closure
from wavemdp.core.language.network import Network
from wavemdp.core.support.flat import read_column
from wavemdp.sampling import sampler as slots
from wavemdp.sampling.actors import compile_actor
from wavemdp.sampling.batches import Batches, compile_batches, in_batches, job
from wavemdp.sampling.loop import Actor, Dynamics
from wavemdp.sampling.stages import Stages, compile_stages, indices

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
        needed = {*network.outputs, *events, *(key for term in terms for key in term)}
        self.names, slot, batches = _compile_slot(network, needed, recorded)
        # The loop's sums: first those that it works out as measures, then single tables.
        products = [term for term in terms if len(term) > 1]
        singles = [] if recorded else [term for term in terms if len(term) == 1]
        singles.sort(key=lambda term: (term[0] in network.states.variables, self.names[term[0]]))
        worked_out = measures if recorded else [[(1.0, term)] for term in products]
        sums = worked_out + [[(1.0, term)] for term in singles]
        factors, bounds, values = slots.compile_measures(network, sums, self.names)
        registers, starts, _ = factors[len(factors) - len(singles) :].astype(np.int64).T
        self.watching = Dynamics(
            slot,
            batches,
            compile_stages(network.derived(slots.start_blocks, anywhere), self.names),
            len(network.states.names),
            factors,
            bounds[: len(worked_out) + 1],
            values,
            indices(starts),
            read_column(registers, np.ones_like(registers)),
        )
        usual = sum(term[0] not in network.states.variables for term in singles)
        self.dynamics = self.watching._replace(
            term_starts=indices(starts[:usual]),
            term_reads=read_column(registers[:usual], np.ones_like(registers[:usual])),
        )
        self.state = np.array([self.names[name] for name in network.states.names], np.int64)
        self.action = np.array([self.names[name] for name in network.actions.names], np.int64)
        self.sums = len(sums)
        self.scratch = max(
            len(self.action), self.sums, int(batches.plan[:, 1].max()) if batches else 0
        )
        # The sparse matrix that makes measures of the sums of terms.
        places = {term: place for place, term in enumerate(products + singles)}
        entries = [
            (row, places[term], weight)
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
    network: Network, needed: Collection[str], in_order: bool
) -> tuple[dict[str, int], Stages, Batches | None]:
    """The registers, and what draws the `needed` tables: merged stages, or else batches.

    Batches are fastest with like states side by side, so those are moved unless `in_order`.
    """
    used = closure(network.nodes, needed)
    nodes = {key: node for key, node in network.nodes.items() if key in used}
    batches = in_batches(nodes)
    if len(nodes) < _WIDE * len(batches):
        return slots.register_names(network), slots.compile_slot(network, needed), None
    states = None if in_order else sorted(network.states.names, key=job)
    names = slots.register_names(network, [key for batch in batches for key in batch], states)
    return names, compile_stages([], names), compile_batches(batches, nodes, names)
