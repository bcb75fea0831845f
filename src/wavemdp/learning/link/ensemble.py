"""Link learning (Bozkus and Mitra, EUSIPCO 2022): Q-learning on real and virtual chains, fused."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from wavemdp.core import stepping
from wavemdp.core.results import Learned
from wavemdp.core.source import Source
from wavemdp.core.support.errors import ModelError, choose, number, whole
from wavemdp.graphs.colink import HIGHEST_ORDER, walks
from wavemdp.graphs.colink_chain import compile_chain
from wavemdp.learning.cells import assign_cells, groups_of
from wavemdp.learning.link.fusion import Fusion, agreement, closeness, judged_states
from wavemdp.learning.link.solved import SolvedChains
from wavemdp.learning.link.transitions import Transitions
from wavemdp.learning.link.virtual import FLAT_STATE, Observer, VirtualChain, observed_means
from wavemdp.learning.q_tables import READS_PER_CALL, EpsilonGreedy
from wavemdp.learning.tabular import Trainer, held_bytes, new_tables, no_quota, reported
from wavemdp.sampling.stages import new_registers

_TRAJECTORY = 5  # the paper's length, for the virtual chains where the source has none
# The virtual chains are rebuilt at 20 real samples, and whenever those have grown by half. All
# the rebuilding then costs only a few times the last.
_FIRST_ESTIMATE, _GROWTH = 20, 1.5
_READS_PER_REAL_STEP = 16  # about what a real step costs, counted in Q-values read
_RESERVED = READS_PER_CALL // _READS_PER_REAL_STEP  # real steps whose counts get room at once


def link_learning(
    source: Source,
    budgets: Sequence[int],
    discount: float,
    rng: np.random.Generator,
    *,
    chains: int | Sequence[int] = 4,
    links: str = "averaged",
    virtual: str = "sampled",
    weights: str = "agreement",
    transitions: str = "counts",
    update_ratio: float = 0.5,
    output: str = "iterative",
    epsilon: float = 0.25,
    step_size: str | float = "harmonic",
    aggregation: float = 0.0,
    min_visits: int | None = None,
) -> Iterator[Learned]:
    """Algorithm 1. Chain 1 is the source; chain n is L(n) of the transitions estimated so far.

    `chains` is their number, or a list of their orders. `links` makes chain n the co-link of the
    matrix "averaged" over actions or of each action's ("per-action"), or each action's n-step
    matrix ("powers"). The `virtual` chains are "sampled", one step for each real one, or "solved"
    to convergence. `weights` are by "agreement" or "jensen-shannon". `output` picks Q^it
    ("iterative") or Q^nonit ("final") for the policy; the details hold both.

    >>> import wavemdp as wm
    >>> result = wm.learn(wm.models.multi_access(), method="link", aggregation=1, seed=0)
    >>> result.table_cells, result.samples, result.virtual_samples
    (256, 10000, 30000)
    """
    structure, orders = source.structure, _orders(chains)
    per_action = choose("links", links, {"averaged": False, "per-action": True, "powers": True})
    scores = choose("weights", weights, {"agreement": agreement, "jensen-shannon": closeness})
    chosen = choose("output", output, {"iterative": "q_it", "final": "q_nonit"})
    choose("transitions", transitions, dict.fromkeys(["counts", "circulant", "pascal"]))
    if (solved := choose("virtual", virtual, {"sampled": False, "solved": True})) and discount == 1:
        raise ModelError('virtual="solved" needs a discount below 1.')
    if transitions == "pascal" and per_action:
        raise ModelError('Pascal\'s coefficients are those of links="averaged".')
    if (ratio := number("update_ratio", update_ratio, 0, 1)) == 1:
        raise ModelError("update_ratio must be below 1, or the fused table would never change.")
    terms = [[">" * n] if links == "powers" else walks(n) for n in orders if n > 1]
    length = source.trajectory or _TRAJECTORY

    cells = assign_cells(structure, aggregation, rng)
    values, tables = new_tables(cells, 1 + len(terms), spare=14 + len(terms))
    trainer = Trainer(source, discount, rng, epsilon, step_size)
    trainer.stop_at(min_visits, tables[:1])
    judged = judged_states(structure.states.size, structure.actions.size, rng)
    given = trainer.settings, judged, scores, ratio, length, budgets[-1]
    fusion = Fusion(values, tables, int(1 not in orders), *given)
    estimate = Transitions(structure, per_action, transitions)
    ensemble = _Ensemble(trainer, fusion, estimate, terms, length, solved, rng)

    for budget in budgets:
        ensemble.advance(budget, budgets[-1])
        final, fused = fusion.result(source.samples, 1 if solved else len(tables))
        ensemble.history[source.samples] = final
        found = {"q_it": fused, "q_nonit": final @ fusion.values}
        costs = {name: trainer.array(cells, each) for name, each in found.items()}
        yield trainer.result(
            "neql" if (links, weights) == ("powers", "jensen-shannon") else "link",
            costs[chosen],
            cells.size,
            ensemble.held_bytes(),
            virtual_samples=0 if solved else source.samples * len(terms),
            chains=tuple(orders),
            chain_q=[reported(source, trainer.array(cells, each)) for each in fusion.values],
            weights=np.array(list(ensemble.history.values())),
            weights_at=np.array(list(ensemble.history)),
            **{name: reported(source, each) for name, each in costs.items()},
        )


# The authors' later choices, following their description of nEQL in arXiv 2402.05476.
neql = partial(link_learning, links="powers", weights="jensen-shannon")


def _orders(chains: int | Sequence[int]) -> list[int]:
    if not isinstance(chains, list | tuple | range | np.ndarray):
        return list(range(1, whole("chains", chains, 1, HIGHEST_ORDER) + 1))
    orders = sorted(whole("The order of a chain", order, 1, HIGHEST_ORDER) for order in chains)
    if not orders or len(set(orders)) < len(orders):
        raise ModelError(f"chains must be a number, or a list of distinct orders, not {chains!r}.")
    return orders


class _Ensemble:
    """Runs the real chain and the virtual ones (lines 2 to 4 of Algorithm 1).

    Each virtual chain takes one step for every real one, unless it is `solved`.
    """

    def __init__(
        self,
        trainer: Trainer,
        fusion: Fusion,
        estimate: Transitions,
        terms: list[list[str]],
        trajectory: int,
        solved: bool,
        rng: np.random.Generator,
    ) -> None:
        self._trainer, self._fusion, self._estimate = trainer, fusion, estimate
        self._terms, self._trajectory = terms, trajectory
        self._real, structure = fusion.tables[0], trainer.source.structure
        self._groups = groups_of(self._real.table.cells, structure, rng)
        self._totals = np.zeros((len(self._groups), 2))
        self._registers = [new_registers(FLAT_STATE + 1, rng) for _ in terms]
        for registers in self._registers:
            registers[FLAT_STATE] = rng.integers(structure.states.size)
        self._chains, self._due = list[VirtualChain](), 0
        given = estimate, self._real.table.cells, trainer.settings, structure.states.size
        self._solver = SolvedChains(*given) if solved else None
        self._tracked = fusion.weights
        self.history: dict[int, np.ndarray] = {}  # the weights, by the number of real samples

    def advance(self, until: int, total: int) -> None:
        """Bring all tables up to `until` real samples, of a `total` to come."""
        if self._solver is None:
            self._sample(until, total)
        else:
            self._solve(self._solver, until, total)

    def _solve(self, solver: SolvedChains, until: int, total: int) -> None:
        trainer, source, estimate = self._trainer, self._trainer.source, self._estimate
        while (steps := min(until - source.samples, _RESERVED)) and not trainer.finished:
            observer = Observer(self._real, self._totals, estimate.reserve(steps))
            trainer.advance(observer, source.samples + steps, total)
        matrices = estimate.matrices()
        means = observed_means(self._totals, self._real.table.visits, self._groups)
        for q, terms in zip(self._fusion.tables[1:], self._terms, strict=True):
            solver.solve(matrices, terms, means, q.table.values)

    def _sample(self, until: int, total: int) -> None:
        trainer, source = self._trainer, self._trainer.source
        work = sum(trainer.settings.actions + len(terms) for terms in self._terms)
        while source.samples < until and not trainer.finished:
            if (before := source.samples) == self._due:
                self._rebuild()
            end = min(
                until, self._due, before + 1 + READS_PER_CALL // (_READS_PER_REAL_STEP + work)
            )
            observer = Observer(self._real, self._totals, self._estimate.reserve(end - before))
            trainer.advance(observer, end, total)
            for q, chain, registers in zip(
                self._fusion.tables[1:], self._chains, self._registers, strict=True
            ):
                learner = EpsilonGreedy(q, trainer.settings, no_quota(), registers)
                state = int(registers[FLAT_STATE])
                stepping.run(source.samples - before, learner, chain, registers, state, True)

    def held_bytes(self) -> int:
        """The size of every table, estimate and index."""
        kept = self._fusion.tables, self._fusion.fused, self._groups, self._totals
        return held_bytes(*kept, self._estimate.counter, self._chains)

    def _rebuild(self) -> None:
        """Make the virtual chains anew from all real samples so far."""
        source, estimate, table = self._trainer.source, self._estimate, self._real.table
        self._due = max(math.ceil(source.samples * _GROWTH), _FIRST_ESTIMATE)
        self._tracked = self._fusion.reweighted(self._tracked)
        self.history.setdefault(source.samples, self._tracked)
        self._chains.clear()
        matrices = estimate.matrices()
        means = observed_means(self._totals, table.visits, self._groups)
        shared = estimate.counter.states, estimate.offsets, table.cells, means
        for terms in self._terms:
            chain = compile_chain(matrices, estimate.shares, terms)
            self._chains.append(
                VirtualChain(chain, *shared, source.structure.states.size, self._trajectory)
            )
