"""Policy iteration on every arm of a batch, and the proof of what its values bound.

An arm's value is V = h + g / leak, where leak = 1 - discount. The long run is solved with a tiny
leak, which makes no case of several closed classes or of periods. The proof uses none.
"""

from typing import NamedTuple

import numpy as np

from wavemdp.core.support.compiling import kernel, spread
from wavemdp.core.support.dispatch import piece
from wavemdp.planning.coupled.arms import Split
from wavemdp.planning.coupled.batches import Batch
from wavemdp.solvers.certificate import ROUNDING
from wavemdp.solvers.linear.dissection import Fronts, dissect
from wavemdp.solvers.linear.graph import Graph, Transitions
from wavemdp.solvers.linear.state_reduction import FactorPlan, factorise_fronts, substitute

_LONG_RUN_LEAK = 1e-10  # the bound then loses this share of the span of h where the arm mostly is
_MOST_MULTIPLICATIONS = 2e9  # in one factorisation, which Ctrl-C has to wait for
_MOST_ROUNDS = 200  # of policy iteration at one price; the next price goes on from there
_TIE = 1e-12  # of the terms of a Q-value; an action must gain more to replace another
_CALL = 5e7  # nanoseconds that a kernel may spend on one arm


class _Chains(NamedTuple):
    """What stays the same at all prices."""

    starts: np.ndarray
    columns: np.ndarray
    probabilities: np.ndarray
    start: np.ndarray
    edges: np.ndarray  # for each entry, its edge in `graph`; one past the last if it stays put
    graph: Graph
    fronts: Fronts
    places: np.ndarray
    leak: float


class Iterate(NamedTuple):
    """Each kind's latest policy and its figures. Arrays have shape (kinds, states) or (kinds,)."""

    choices: np.ndarray
    values: np.ndarray  # h
    gains: np.ndarray
    occupancy: np.ndarray  # from the start; it adds up to 1
    rounds: np.ndarray  # made at this price; negative once the policy has stopped changing


class BatchSolver:
    """Solves a batch at one price after another, each time from its last `iterate`.

    `work` counts about the nanoseconds that it has taken.
    """

    def __init__(self, split: Split, batch: Batch, discount: float | None) -> None:
        self.batch, self._leak = batch, 0.0 if discount is None else 1 - discount
        kinds, states, actions = batch.shape
        rows = np.arange(states * actions, dtype=np.int32).reshape(states, actions).T.copy()
        graph = Graph.of(Transitions(batch.starts, batch.columns, batch.probabilities[0], rows))
        dissected = dissect(graph)
        plan = FactorPlan(graph, dissected[0]) if dissected else None
        if plan is None or plan.multiplications > _MOST_MULTIPLICATIONS:
            raise split.too_large(batch.arm, f"has {states:,} states that are widely linked")
        self._plan, self._tails = plan, np.arange(states).repeat(np.diff(batch.starts[::actions]))
        count = int(graph.starts[0, -1])
        links = np.arange(states).repeat(np.diff(graph.starts[0])) * states
        order = np.argsort(links := links + graph.neighbours[:count])
        found = links[order].searchsorted(self._tails * states + batch.columns)
        edges = np.where(self._tails == batch.columns, count, np.append(order, count)[found])
        given = batch.starts, batch.columns, batch.probabilities, batch.start, edges
        self._chains = _Chains(
            *given, graph, plan.fronts, plan.places, self._leak or _LONG_RUN_LEAK
        )
        self._round = plan.multiplications + 8 * int(plan.places[-1]) + 3 * len(edges)
        values, occupancy = np.zeros((2, kinds, states))
        choices, rounds = batch.costs.argmin(axis=2), np.zeros(kinds, np.int64)
        self.iterate, self.work = Iterate(choices, values, np.zeros(kinds), occupancy, rounds), 0.0

    def solve(self, prices: np.ndarray) -> None:
        """Bring `iterate` to the optimum at these prices."""
        costs, rounds = self.batch.priced(prices), self.iterate.rounds
        states, step = self.batch.shape[1], min(int(_CALL / self._round) + 1, _MOST_ROUNDS)

        def solve_some(low: int, high: int, until: int) -> None:
            edges, numbers = np.empty(self._plan.graph.starts[0, -1] + 1), self._plan.places[-1]
            scratch = *map(np.empty, (numbers, *self._plan.scratch)), np.empty(states, np.uint32)
            vectors = *np.empty((3, states)), np.zeros(states, np.bool_)
            _iterate(low, high, until, self._chains, costs, self.iterate, edges, *scratch, *vectors)

        rounds[:] = 0
        for until in range(step, _MOST_ROUNDS + step, step):
            if rounds.max() >= 0:
                spread(solve_some, len(rounds), 4 * self._round * len(rounds), until)
        self.work += self._round * float(abs(rounds).sum())

    def ahead(self) -> tuple[np.ndarray, np.ndarray]:
        """discount * P h - h for every pair, and a bound on its rounding error."""
        batch, h, leak = self.batch, self.iterate.values, self._leak
        steps = (h[:, batch.columns] - h[:, self._tails]) * batch.probabilities
        mean, size = (np.add.reduceat(x, batch.starts[:-1], axis=1) for x in (steps, abs(steps)))
        size *= np.diff(batch.starts)
        mean, size, h = mean.reshape(batch.shape), size.reshape(batch.shape), h[:, :, None]
        return (1 - leak) * mean - leak * h, ROUNDING * (size + leak * abs(h))

    def lower_bound(self, prices: np.ndarray) -> float:
        """A proved lower bound on the arms' priced cost per slot, whatever `iterate` holds.

        Let r = T h - h, and g(s) be the least r among the states that s can reach. No move lowers
        g, so no policy has a gain under g (Odoni 1969), or a value under h + g / leak.
        """
        batch, (ahead, rounding) = self.batch, self.ahead()
        size = abs(np.where(np.isfinite(batch.costs), batch.costs, 0))
        size = sum((abs(use.paid(prices)) for use in batch.uses), size)
        q = batch.priced(prices) + ahead - rounding - ROUNDING * (1 + len(batch.uses)) * size
        floors = np.nan_to_num(q.min(axis=2), nan=-np.inf, neginf=-np.inf)
        _least_reached(self._chains, batch.costs, floors)
        floors += self._leak * self.iterate.values
        terms = batch.counts[:, None] * batch.start * np.where(batch.start > 0, floors, 0)
        return float(terms.sum() - ROUNDING * np.log2(2 * terms.size) * abs(terms).sum())


@piece
def _rise(chains: _Chains, kind: int, pair: int, state: int, h: np.ndarray) -> float:
    """discount * P h - h at one pair. Differences keep it accurate where h is large."""
    mean, chances = 0.0, chains.probabilities[kind]
    for entry in range(chains.starts[pair], chains.starts[pair + 1]):
        mean += chances[entry] * (h[chains.columns[entry]] - h[state])
    return (1 - chains.leak) * mean - chains.leak * h[state]


@kernel
def _iterate(
    low: int,
    high: int,
    until: int,
    chains: _Chains,
    costs: np.ndarray,
    iterate: Iterate,
    edges: np.ndarray,
    numbers: np.ndarray,
    matrix: np.ndarray,
    stack: np.ndarray,
    spots: np.ndarray,
    exits: np.ndarray,
    x: np.ndarray,
    local: np.ndarray,
    anchors: np.ndarray,
) -> None:
    """Evaluate and improve the policies of kinds `low` to `high`, up to round `until`."""
    _, states, actions = costs.shape
    fronts, places, leak = chains.fronts, chains.places, chains.leak
    for kind in range(low, high):
        choices, h, cost = iterate.choices[kind], iterate.values[kind], costs[kind]
        start, origin = chains.start[kind], 0
        while start[origin] == 0:
            origin += 1
        while 0 <= iterate.rounds[kind] < until:
            iterate.rounds[kind] += 1
            edges[:] = 0.0
            for state in range(states):
                pair, exits[state] = state * actions + choices[state], leak
                for entry in range(chains.starts[pair], chains.starts[pair + 1]):
                    edges[chains.edges[entry]] += (1 - leak) * chains.probabilities[kind, entry]
            given = chains.graph, edges, exits, anchors, fronts, places, numbers
            factorise_fronts(0, len(places) - 1, *given, matrix, stack, spots)
            for _ in range(2):  # a change of g / leak hides the digits of h, until the second pass
                for state in range(states):
                    rise = _rise(chains, kind, state * actions + choices[state], state, h)
                    x[state] = cost[state, choices[state]] + rise - iterate.gains[kind]
                substitute(fronts, places, numbers, False, x, local)
                shift = x[origin]
                iterate.gains[kind] += leak * shift
                for state in range(states):
                    h[state] += x[state] - shift
            last, changed = iterate.rounds[kind] >= _MOST_ROUNDS, False
            for state in range(0 if last else states):
                own = choices[state]
                rise = _rise(chains, kind, state * actions + own, state, h)
                tie = _TIE * (abs(cost[state, own]) + abs(rise)) + 4 * ROUNDING * abs(h[state])
                best = cost[state, own] + rise - tie
                for action in range(actions):
                    if action != own:
                        rise = _rise(chains, kind, state * actions + action, state, h)
                        if cost[state, action] + rise < best:
                            best, choices[state], changed = cost[state, action] + rise, action, True
            if not changed:
                iterate.rounds[kind] *= -1
                for state in range(states):
                    x[state] = leak * start[state]
                substitute(fronts, places, numbers, True, x, local)
                for state in range(states):
                    iterate.occupancy[kind, state] = x[state]


@kernel
def _least_reached(chains: _Chains, costs: np.ndarray, floors: np.ndarray) -> None:
    """Lower each of the (kinds, states) `floors` to the least that allowed actions can reach."""
    kinds, states, actions = costs.shape
    for kind in range(kinds):
        own, changed = floors[kind], True
        while changed:
            changed = False
            for turn in range(2 * states):  # down and up, so that a queue needs few sweeps
                state = max(states - 1 - turn, turn - states)
                for action in range(actions):
                    pair = state * actions + action
                    if costs[kind, state, action] < np.inf:
                        for entry in range(chains.starts[pair], chains.starts[pair + 1]):
                            other = own[chains.columns[entry]]
                            if other < own[state] and chains.probabilities[kind, entry] > 0:
                                own[state], changed = other, True
