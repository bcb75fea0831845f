"""A controller as a graph: what it costs, where it goes, and its tables."""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

from wavemdp.core.factors.tables import Table
from wavemdp.core.factors.tensor import Tensor
from wavemdp.core.language.network import Network
from wavemdp.core.language.space import Space
from wavemdp.core.policies.finite import FiniteController, Memory
from wavemdp.core.policies.policy import Policy, RuleChoices
from wavemdp.planning.hidden.pomdp import Pomdp, grouped

MEMORY = "@memory"  # no user can declare a state of this name
_MOST_ENTRIES = 1 << 22  # of a memory's table, past which no larger controller is sought
_ALMOST_ONE = 1 - 1e-7  # a discount that ranks controllers as their gains do
# Of the Krylov solver, whose figures only guide the search.
_TOLERANCE, _MOST_ITERATIONS = 1e-7, 1000


class PolicyGraph:
    """Node n takes `choice[n]`. Each of its signals has one of the `successors`, node after node.

    `begin` holds the first node for each visible value, those of the openings first. With the
    hidden value, the nodes form a Markov chain P. Its vectors have shape (nodes, hidden values).
    """

    def __init__(
        self, pomdp: Pomdp, choice: np.ndarray, successors: np.ndarray, begin: np.ndarray
    ) -> None:
        self.pomdp, self.choice, self.successors, self.begin = pomdp, choice, successors, begin
        self.edges = pomdp.signals_of(choice)  # the node and the signal of each successor
        self.costs = pomdp.costs.reshape(-1, pomdp.hidden)[choice]
        self._work = 0.0

    @cached_property
    def _products(self) -> tuple[list[tuple[np.ndarray, np.ndarray]], sparse.csr_array]:
        """Each matrix with the distinct nodes that it multiplies, and what sums those products."""
        (nodes, signals), count = self.edges, int(self.successors.max()) + 1
        pairs = self.pomdp.kind[signals] * count + self.successors
        distinct, columns = np.unique(pairs, return_inverse=True)
        kinds, read = np.divmod(distinct, count)
        groups = [(self.pomdp.matrices[kind], read[places]) for kind, places in grouped(kinds)]
        self._work += 300_000 + 150 * len(nodes)
        return groups, sparse.csr_array((self.pomdp.scale[signals], (nodes, columns)))

    @cached_property
    def _start(self) -> np.ndarray:
        start, begun = np.zeros(self.costs.shape), self.pomdp.target[self.pomdp.openings]
        start[self.begin[: len(begun)]] = self.pomdp.start[begun]
        return start

    def spent(self) -> float:
        """About the nanoseconds of the products since this was last asked."""
        work, self._work = self._work, 0.0
        return work

    def ahead(self, vectors: np.ndarray) -> np.ndarray:
        """P v."""
        groups, sums = self._products
        self._work += self.pomdp.work(sums.shape[1], len(groups) / 2 + 3)
        return sums @ np.vstack([vectors[nodes] @ matrix.T for matrix, nodes in groups])

    def values(self, discount: float, guess: np.ndarray) -> tuple[float, np.ndarray]:
        """The value from the start s, and the vectors V; infinite if the solver fails.

        Solving (I - discount P) v + discount (s v) = c removes the eigenvalue near zero. Then
        V = v + discount (s v) / (1 - discount).
        """
        start, costs = self._start.reshape(-1), self.costs.reshape(-1)

        def product(v: np.ndarray) -> np.ndarray:
            return v - discount * (self.ahead(v.reshape(guess.shape)).reshape(-1) - start @ v)

        near = guess.reshape(-1) + start @ (costs - product(guess.reshape(-1)))
        operator = linalg.LinearOperator((guess.size,) * 2, product, dtype=np.float64)
        v, failed = linalg.bicgstab(
            operator, costs, near, rtol=_TOLERANCE, maxiter=_MOST_ITERATIONS
        )
        value = np.inf if failed else float(start @ v) / (1 - discount)
        return value, v.reshape(guess.shape) + discount * value

    def gain(self) -> float:
        """The long-run cost per slot, nearly."""
        return self.values(_ALMOST_ONE, self.costs)[0] * (1 - _ALMOST_ONE)

    def reachable(self) -> tuple["PolicyGraph", np.ndarray]:
        """The graph of the nodes that can be reached, and their old numbers."""
        (nodes, _), count = self.edges, len(self.choice)
        ends = np.r_[nodes, np.full(len(self.begin), count)], np.r_[self.successors, self.begin]
        links = sparse.csr_array((np.ones(len(ends[0])), ends), (count + 1, count + 1))
        kept = np.sort(csgraph.breadth_first_order(links, count, return_predecessors=False)[1:])
        successors = kept.searchsorted(self.successors[np.isin(nodes, kept)])
        return PolicyGraph(
            self.pomdp, self.choice[kept], successors, kept.searchsorted(self.begin)
        ), kept

    def is_large(self) -> bool:
        """Whether the table of its memory is as large as is sought."""
        values = np.bincount(self.choice // self.pomdp.actions).max()
        return values * len(self.pomdp.choice) > _MOST_ENTRIES

    def controller(self) -> FiniteController:
        """The graph as a policy."""
        pomdp, (visible, actions) = self.pomdp, np.divmod(self.choice, self.pomdp.actions)
        memory, values = memory_of(pomdp, visible, self.begin, *self.edges, self.successors)
        choices = pomdp.allowed.argmax(axis=1)[:, None].repeat(len(memory.following), axis=1)
        choices[visible, values] = actions
        network, rows = pomdp.network, by_memory(pomdp, choices)
        states = Space({**network.visible, MEMORY: range(len(memory.following))})
        table = Table("The policy", range(pomdp.actions), rows)
        decision = Policy(RuleChoices(states, table), network.actions)
        return FiniteController(pomdp.visible, network.actions, told(network), [memory], decision)


def told(network: Network) -> Space:
    """The observed events."""
    return Space({name: network.declared.values(name) for name in network.observed})


def by_memory(pomdp: Pomdp, table: np.ndarray) -> Tensor:
    """An (x, memory) array as a tensor with an axis for each visible state."""
    return Tensor((*pomdp.visible.names, MEMORY), table[every_number(pomdp.visible)])


def every_number(space: Space) -> np.ndarray:
    """The flat number of every combination of values, with an axis for each; -1 if ruled out."""
    return space.index(np.moveaxis(np.indices(space.sizes), 0, -1))


def memory_of(
    pomdp: Pomdp,
    visible: np.ndarray,
    begin: np.ndarray,
    nodes: np.ndarray,
    signals: np.ndarray,
    successors: np.ndarray,
) -> tuple[Memory, np.ndarray]:
    """The memory that takes `nodes` to `successors` on `signals`, and its value at each node.

    Node n has the value `visible[n]`, which the policy sees anyway. So the memory only tells apart
    the nodes of one visible value, and is 0 at those in `begin`.
    """
    order = np.lexsort((~np.isin(np.arange(len(visible)), begin), visible))
    values = np.empty_like(order)
    values[order] = np.arange(len(order)) - visible[order].searchsorted(visible[order])
    # Find the hidden values that each node can be met with, and so the signals that can follow.
    support = np.zeros((len(visible), pomdp.hidden), np.bool_)
    start = pomdp.start[visible[begin]] > 0
    support[begin] = start | ~start.any(axis=1, keepdims=True)
    possible, changed = np.zeros(len(nodes), np.bool_), np.asarray(support.any(axis=1))
    while len(edges := np.flatnonzero(changed[nodes])):
        after, chances = pomdp.posteriors(support[nodes[edges]].astype(float), signals[edges])
        possible[edges], before = chances > 0, support.copy()
        rows, hidden = (after * chances[:, None]).nonzero()
        support[successors[edges[rows]], hidden] = True
        changed = np.asarray((support != before).any(axis=1))
    possible |= ~support[nodes].any(axis=1)  # met only after an impossible signal
    steps, numbers, count = _signal_steps(pomdp)
    tables = np.zeros((2, values.max() + 1, count + 1), np.int32)
    tables[:, values[nodes], numbers[signals]] = values[successors], possible
    following, known = tables[:, :, :count]
    return Memory(MEMORY, tuple(pomdp.reads), steps, following.copy(), known > 0), values


def _signal_steps(pomdp: Pomdp) -> tuple[list[np.ndarray], np.ndarray, int]:
    """A memory's `steps`, its number for each signal, and their count; that count if never told."""
    prefixes, steps, count = np.zeros(len(pomdp.seen), np.int64), [], 1
    for size, column in zip(pomdp.reads.values(), pomdp.seen.T, strict=True):
        distinct, prefixes = np.unique(prefixes * size + column, return_inverse=True)
        steps.append(np.full((count, size), len(distinct), np.int32))
        steps[-1].reshape(-1)[distinct] = np.arange(len(distinct))
        count = len(distinct) + 1
    numbers = np.full(len(pomdp.choice), count)
    numbers[pomdp.told] = prefixes
    return steps, numbers, count
