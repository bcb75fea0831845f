"""Finite controllers by point-based policy iteration (after Ji, Parr, Li, Liao and Carin 2007).

A node has an action, and a vector that holds the cost-to-go of some policy from each hidden value.
A backup makes a node for each sampled belief b, from the nodes n_e that are best at each b M_e:

    v = c[x, a] + discount * sum over the signals e of a of M_e v[n_e].

Wiring the new nodes to each other gives a controller, whose sweeps cost far less than a backup.
Only the vectors that are best at some belief are kept, so the value at every belief only falls.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from wavemdp.planning.hidden.graphs import PolicyGraph
from wavemdp.planning.hidden.pomdp import Finding, Pomdp, grouped

_FAR_SIGHTED = 0.999  # the discount of the search under the average criterion
_NEW_POINTS, _GROWTH = 32, 0.4  # a round adds so many beliefs, and this share of the last round's
_MOST_ENTRIES = 1 << 24  # of the beliefs one slot on, which then take 130 MB
_BACKUPS, _SWEEPS = 4, 6  # backups in each round, and sweeps of the controller after each
_EXPLORE = 0.2  # the chance of a random action while points are sampled
_SLOTS = 40  # of one sampled path
_BLOCK = 1 << 18  # scores that are held at once, which fit the cache


class _Points(NamedTuple):
    """Beliefs, each with its visible value."""

    visible: np.ndarray
    beliefs: np.ndarray


class _Nodes(NamedTuple):
    """Each node has the belief that it was made for, its choice, and its vector."""

    beliefs: np.ndarray
    choice: np.ndarray
    vectors: np.ndarray

    def picked(self, places: np.ndarray) -> "_Nodes":
        return _Nodes(self.beliefs[places], self.choice[places], self.vectors[places])


class _Search:
    """Sampled points, and the nodes that are best at them. `work` counts about nanoseconds.

    Every set of points begins with one for each visible value, those of the start first.
    """

    def __init__(self, pomdp: Pomdp, discount: float, rng: np.random.Generator) -> None:
        self.pomdp, self.discount, self._rng, self.work = pomdp, discount, rng, 0.0
        begun = pomdp.target[pomdp.openings]
        visible = np.r_[begun, np.setdiff1d(np.arange(pomdp.size), begun)]
        weights = pomdp.start[visible]
        weights[len(begun) :] = 1
        self._first = self.points = _Points(visible, weights / weights.sum(axis=1, keepdims=True))
        worst = np.full(weights.shape, pomdp.costs.max() / (1 - discount))
        choices = visible * pomdp.actions + pomdp.allowed[visible].argmax(axis=1)
        self.nodes = _Nodes(self._first.beliefs, choices, worst)

    def add_points(self, count: int) -> None:
        """Sample more points, and list the beliefs that follow each allowed action at each."""
        pomdp = self.pomdp
        visible, beliefs = self.points = self._sampled(self.points, count, _EXPLORE)
        points, actions = pomdp.allowed[visible].nonzero()
        owners, signals = pomdp.signals_of(visible[points] * pomdp.actions + actions)
        self._owners, self._actions = points[owners], actions[owners]
        after, self._chances = pomdp.posteriors(beliefs[self._owners], signals)
        self._after = _Points(pomdp.target[signals], after)
        costs = np.einsum("pah,ph->pa", pomdp.costs[visible], beliefs)
        self._costs = np.where(pomdp.allowed[visible], costs, np.inf)
        self.work += 2 * pomdp.work(len(signals), len(pomdp.matrices))
        self.full = after.size * (1 + _GROWTH) > _MOST_ENTRIES

    def improve(self) -> None:
        """Back every point up, sweep the controller of the new nodes, and keep the best of all."""
        pomdp, old, (visible, beliefs) = self.pomdp, self.nodes, self.points
        best = self._best(old, self._after)
        ahead = np.einsum("eh,eh->e", self._after.beliefs, old.vectors[best]) * self._chances
        ahead = np.bincount(self._owners * pomdp.actions + self._actions, ahead, self._costs.size)
        actions = (self._costs + self.discount * ahead.reshape(self._costs.shape)).argmin(axis=1)
        choices, taken = visible * pomdp.actions + actions, actions[self._owners] == self._actions
        vectors = self._swept(PolicyGraph(pomdp, choices, best[taken], best[:0]), old.vectors)
        new = self._kept(_Nodes(beliefs, choices, vectors), old)
        graph, vectors = self._wired(new), new.vectors
        for _ in range(_SWEEPS):
            vectors = self._swept(graph, vectors)
        self.nodes = self._kept(new._replace(vectors=vectors), new)

    def controller(self, count: int) -> tuple[PolicyGraph, float]:
        """A controller and its value. Its nodes join the others, with their true vectors.

        It has a node for each of up to `count` beliefs that the best nodes lead to. A node moves
        to one that is good at the next belief b, and whose own belief p is near: the penalty
        |b - p|^2 is linear in b but for a constant. Moving just to the best one forgets too much,
        and on eight channels loses five times as much.
        """
        met = self._sampled(self._first, count, 0)
        nodes = self.nodes.picked(self._best(self.nodes, met))._replace(beliefs=met.beliefs)
        distances = (met.beliefs**2).sum(axis=1, keepdims=True) - 2 * met.beliefs
        penalised = nodes.vectors + np.ptp(self.pomdp.costs[self.pomdp.allowed]) * distances
        graph, kept = self._wired(nodes._replace(vectors=penalised)).reachable()
        value, vectors = graph.values(self.discount, nodes.vectors[kept])
        if value < np.inf:
            self.nodes = self._kept(nodes.picked(kept)._replace(vectors=vectors), self.nodes)
        return graph, value

    def _best(self, nodes: _Nodes, points: _Points) -> np.ndarray:
        """The node with the least cost-to-go at each point, among those of its visible value."""
        best, hidden = np.empty(len(points.visible), np.int64), self.pomdp.hidden
        candidates = dict(grouped(nodes.choice // self.pomdp.actions))
        for x, places in grouped(points.visible):
            own = candidates[x]
            vectors = nodes.vectors[own]
            centred = (vectors - vectors[0]).astype(np.float32).T  # so single precision will do
            for low in range(0, len(places), step := 1 + _BLOCK // len(own)):
                rows = places[low : low + step]
                best[rows] = own[(points.beliefs[rows].astype(np.float32) @ centred).argmin(axis=1)]
            self.work += len(places) * (len(own) * (0.5 + hidden / 40) + 3 * hidden + 60) + 30_000
        return best

    def _kept(self, *sets: _Nodes) -> _Nodes:
        """The nodes that are best at some point."""
        nodes = _Nodes(*map(np.concatenate, zip(*sets, strict=True)))
        return nodes.picked(np.unique(self._best(nodes, self.points)))

    def _wired(self, nodes: _Nodes) -> PolicyGraph:
        """The controller in which each node moves to those that are best after its own belief."""
        owners, signals = self.pomdp.signals_of(nodes.choice)
        after, _ = self.pomdp.posteriors(nodes.beliefs[owners], signals)
        successors = self._best(nodes, _Points(self.pomdp.target[signals], after))
        return PolicyGraph(self.pomdp, nodes.choice, successors, self._best(nodes, self._first))

    def _swept(self, graph: PolicyGraph, vectors: np.ndarray) -> np.ndarray:
        swept = graph.costs + self.discount * graph.ahead(vectors)
        self.work += graph.spent()
        return swept

    def _sampled(self, known: _Points, count: int, explore: float) -> _Points:
        """The `known` points, and up to `count` others from paths that follow the best nodes."""
        pomdp, rng, runs = self.pomdp, self._rng, 1 + 2 * count // _SLOTS
        begun = rng.choice(len(pomdp.openings), runs, p=pomdp.scale[pomdp.openings])
        # As much of the value as lies beyond one path is sampled onward from earlier points.
        later = rng.random(runs) < self.discount**_SLOTS
        begun[later] = rng.integers(len(self.points.visible), size=later.sum())
        now, met = _Points(self.points.visible[begun], self.points.beliefs[begun]), []
        for _ in range(_SLOTS):
            random = (rng.random((runs, pomdp.actions)) + pomdp.allowed[now.visible]).argmax(axis=1)
            best = self.nodes.choice[self._best(self.nodes, now)]
            choices = np.where(
                rng.random(runs) < explore, now.visible * pomdp.actions + random, best
            )
            owners, signals = pomdp.signals_of(choices)
            after, chances = pomdp.posteriors(now.beliefs[owners], signals)
            # Each run's chances sum to 1, so run i has the cumulative sums from i to i + 1.
            spots = np.arange(runs) + rng.uniform(1e-9, 1 - 1e-9, runs)
            drawn = chances.cumsum().searchsorted(spots)
            met.append(now := _Points(pomdp.target[signals[drawn]], after[drawn]))
            self.work += pomdp.work(len(signals), 6 + min(len(signals), len(pomdp.matrices)))
        visible, beliefs = map(np.concatenate, zip(known, *met, strict=True))
        held, marks = len(known.visible), visible + beliefs @ rng.random(pomdp.hidden)
        _, distinct = np.unique(marks.round(7), return_index=True)
        kept = np.r_[:held, rng.permutation(distinct[distinct >= held])[:count]]
        return _Points(visible[kept], beliefs[kept])


def controllers(pomdp: Pomdp, discount: float, rng: np.random.Generator) -> Iterator[Finding]:
    """The work of each backup and, after each round, a controller with its value.

    Discount 1 is the average criterion: the search is then far-sighted, and the value is the gain.
    """
    search, count = _Search(pomdp, discount if discount < 1 else _FAR_SIGHTED, rng), 0
    last = 0.0  # the work of the last controller; the next one takes about twice that
    while True:
        count += (more := _NEW_POINTS + int(_GROWTH * count))
        search.add_points(more)
        for left in reversed(range(_BACKUPS)):  # a round is of use only if it is finished
            search.improve()
            work, search.work = search.work, 0
            yield Finding(work, left * work + 2 * last)
        graph, value = search.controller(count)
        value = graph.gain() if discount == 1 else value
        last, search.work = search.work + graph.spent(), 0
        yield Finding(last, 2 * (_BACKUPS * work + last), achieved=value, policy=graph.controller)
        if search.full or graph.is_large() or count > _MOST_ENTRIES // _SLOTS:
            return
