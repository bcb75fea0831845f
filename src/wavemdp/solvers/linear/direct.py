"""Choosing, from a model's structure alone, whether its chains are factorised or iterated.

A *thin* chain, such as one or two long queues, has small separators. Its factors are cheap,
while iteration needs more sweeps than the queues have levels. A *wide* chain is the reverse.
"""

import math
from dataclasses import dataclass

import numpy as np

from wavemdp.core.language.network import Network
from wavemdp.core.operator import Operator
from wavemdp.core.operator.program import Program
from wavemdp.solvers.linear.aggregation import long_axes
from wavemdp.solvers.linear.dissection import dissect
from wavemdp.solvers.linear.graph import Graph, Transitions
from wavemdp.solvers.linear.state_reduction import FactorPlan, Factors
from wavemdp.solvers.reachability import MOST_ENTRIES, allowed_pairs, stop_chances

SHORT_SIGHTED = 0.995  # up to this discount, iteration converges fast on any chain
# Iteration takes about as long as this many multiplications in a front, for each state and for
# each edge across the graph.
_ITERATION_WORK = 600
# With aggregation, it takes as long as at a depth of about 40. Factors are more accurate, and are
# preferred until they take four times as long.
_AGGREGATED_DEPTH = 160
_ALWAYS_CHEAP = 2e6  # multiplications, which take under a millisecond
_WORTH_THE_ACCURACY = 1e9  # multiplications, about 0.1 s, for the one chain that a user reads
# Slots of spreading from one state, which show a wide chain before it is built: the usual number,
# and the most if it is on course to look wide by then.
_GLANCE, _LONGEST_GLANCE = 8, 32


@dataclass(frozen=True, eq=False)
class Thin:
    """Everything that the factorisations of one model's chains share."""

    transitions: Transitions
    stops: np.ndarray | None  # (actions, states): the chance that the episode ends
    plan: FactorPlan
    depth: int  # about how many moves it takes to cross the graph

    def chain(self, shares: np.ndarray) -> "ThinChain":
        """The chain that takes action a in state s with chance `shares[a, s]`."""
        probabilities = self.plan.graph.probabilities(self.transitions, shares)
        stops = np.zeros(shares.shape[1]) if self.stops is None else (shares * self.stops).sum(0)
        return ThinChain(self.plan, probabilities, stops)


@dataclass(frozen=True, eq=False)
class ThinChain:
    """One policy's probabilities on the edges, and its chance to stop in each state."""

    plan: FactorPlan
    probabilities: np.ndarray
    stops: np.ndarray

    def factors(self, leak: float, anchors: np.ndarray) -> Factors:
        """The factors of I - (1 - leak) P, where P has lost the columns of the `anchors`."""
        is_anchor = np.zeros(len(self.stops), np.bool_)
        is_anchor[anchors] = True
        exits = leak + (1 - leak) * self.stops
        return Factors(self.plan, (1 - leak) * self.probabilities, exits, is_anchor)


def thin_model(operator: Operator, discount: float = 1.0) -> Thin | None:
    """What factorises the chain of any policy; None if iteration is quicker."""
    if discount <= SHORT_SIGHTED:
        return None
    return operator.network.derived(_thin_model, bool(operator.memoryless))


def thin_chain(
    operator: Operator, choices: np.ndarray, discount: float = 1.0, quick: bool = False
) -> ThinChain | None:
    """One policy's chain, ready to factorise; None if it is to be iterated.

    Only factors keep the relative accuracy of rare events, so in the long run they may cost
    more than iteration. That is left out if `quick`, as for the many chains of a search.
    """
    if thin := thin_model(operator, discount):
        return thin.chain(operator.shares(choices))
    if quick or discount <= SHORT_SIGHTED:
        return None
    rows = np.arange(operator.size)[None]
    affordable = _WORTH_THE_ACCURACY if discount == 1 else _ALWAYS_CHEAP
    thin = _analyse(operator.chain(choices), rows, operator.can_stop, affordable)
    return thin.chain(np.ones(rows.shape)) if thin else None


def long_run_bytes(network: Network) -> int:
    """The memory that factors add to a solve in the long run, or at a discount near one."""
    if not (thin := thin_model(Operator.of(network))):
        return 0
    graph, fronts = thin.plan.graph, thin.plan.fronts
    shared = sum(array.nbytes for array in (*thin.transitions, *graph, *fronts))
    return shared + thin.plan.bytes


def _thin_model(network: Network, reduce: bool) -> Thin | None:
    operator = Operator.of(network)
    operator = operator if reduce or not operator.memoryless else Operator.of(network, False)
    rows = np.where(allowed_pairs(operator), operator.rows, -1)
    deepest = _AGGREGATED_DEPTH if long_axes(operator.stored_axes) else math.inf
    return _analyse(operator.program, rows, operator.can_stop, _ALWAYS_CHEAP, deepest)


def _analyse(
    program: Program, rows: np.ndarray, can_stop: bool, affordable: float, deepest: float = math.inf
) -> Thin | None:
    """What factorises these rows, if that takes `affordable` multiplications or beats iteration.

    Iteration gets no slower once the graph is `deepest` edges across.
    """
    size = program.columns
    if size**3 > affordable and _looks_wide(program, rows, affordable):
        return None
    transitions = Transitions.of(program, rows)
    graph = Graph.of(transitions)
    if not (dissected := dissect(graph)):
        return None
    plan, depth = FactorPlan(graph, dissected[0]), dissected[1]
    if plan.multiplications > max(affordable, _ITERATION_WORK * size * min(depth, deepest)):
        return None
    return Thin(transitions, stop_chances(program)[rows] if can_stop else None, plan, depth)


def _looks_wide(program: Program, rows: np.ndarray, affordable: float) -> bool:
    """Whether the states that the first one reaches spread too fast for small separators.

    If a slot adds w new states, fronts are at least that wide and the graph is at most
    `size / w` deep. Its work is then compared as in `_analyse`.
    """
    size, width = program.columns, 0
    wide = max(math.sqrt(3 * affordable / size), (3 * _ITERATION_WORK * size) ** (1 / 3))
    reached = np.arange(size) == 0
    for slot in range(1, _LONGEST_GLANCE + 1):
        used = np.zeros(program.rows + 1)  # the last entry takes the actions that are not allowed
        used[rows[:, reached]] = 1
        new = (program.push(used[:-1]) > 0) & ~reached
        reached, growth, width = reached | new, int(new.sum()) - width, int(new.sum())
        if width > wide:
            return True
        on_course = width + growth * (_LONGEST_GLANCE - slot) > wide
        if growth <= 0 or (slot >= _GLANCE and not on_course):
            break
    return program.entries() > MOST_ENTRIES
