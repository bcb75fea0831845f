"""Triangular factors of I - Q, for a substochastic Q, with no subtraction.

Removing state k reroutes the paths through it: Q[i, j] += Q[i, k] Q[k, j] / d[k]. The pivot
d[k] = 1 - Q[k, k] is found as the sum of the other ways out of k (Grassmann, Taksar and Heyman
1985), so the rarest events keep their relative accuracy. The work is done on dense fronts
(Duff and Reid 1983). SciPy's SuperLU subtracts, and takes 2 to 7 times as long on the queues of
`benchmarks/long_run.py`, since it orders the states again for each policy.
"""

from itertools import pairwise

import numpy as np

from wavemdp.core.support import memory
from wavemdp.core.support.compiling import inlined, reducing
from wavemdp.solvers.linear.dissection import Fronts
from wavemdp.solvers.linear.graph import Graph

_PANEL = 32  # pivot rows used at a time, so that they stay in the cache
_PIECE = 1e9  # multiplications in one kernel call, which Ctrl-C has to wait for


class FactorPlan:
    """What factorising any chain on a graph takes."""

    def __init__(self, graph: Graph, fronts: Fronts) -> None:
        self.graph, self.fronts = graph, fronts
        groups, widths = fronts.sizes
        boundaries = widths - groups
        work = np.cumsum(groups * (widths * boundaries + groups * groups / 3))
        self.multiplications = float(work[-1])
        self.pieces = [0, *(np.diff(work // _PIECE).nonzero()[0] + 1).tolist(), len(work)]
        # A front stores its group's rows in full, and then the boundary's columns for the group.
        self.places = np.append(0, np.cumsum(groups * (widths + boundaries)))
        self.scratch = int(widths.max()) ** 2, int((fronts.offsets[:-1] + boundaries**2).max())
        self.bytes = 8 * (int(self.places[-1]) + sum(self.scratch))


class Factors:
    """The factors for the Q with `probabilities` on the edges, whose rows lack `exits` of one.

    Every exit must be positive. A move into one of the `anchors`, a mask over the states, counts
    as an exit too, so Q has zeros in their columns.
    """

    def __init__(
        self, plan: FactorPlan, probabilities: np.ndarray, exits: np.ndarray, anchors: np.ndarray
    ) -> None:
        memory.require(plan.bytes, f"Factorising a chain of {len(exits):,} states")
        self._plan, self._numbers = plan, np.empty(plan.places[-1])
        scratch = *map(np.empty, plan.scratch), np.empty(len(exits), np.uint32)
        chain = plan.graph, probabilities, exits.copy(), anchors
        for low, high in pairwise(plan.pieces):
            factorise_fronts(low, high, *chain, plan.fronts, plan.places, self._numbers, *scratch)

    def solve(self, vector: np.ndarray, transpose: bool = False) -> np.ndarray:
        """The x with (I - Q) x = `vector` or, transposed, with x (I - Q) = `vector`."""
        plan, x = self._plan, np.array(vector, np.float64)
        substitute(plan.fronts, plan.places, self._numbers, transpose, x, np.empty(len(x)))
        return x


@reducing
def factorise_fronts(
    low: int,
    high: int,
    graph: Graph,
    probabilities: np.ndarray,
    exits: np.ndarray,
    anchors: np.ndarray,
    fronts: Fronts,
    places: np.ndarray,
    numbers: np.ndarray,
    matrix: np.ndarray,
    stack: np.ndarray,
    spots: np.ndarray,
) -> None:
    """Assemble, reduce and store fronts `low` to `high`. `spots` finds a state in the front."""
    ranks, firsts, starts, _, below, offsets = fronts
    for front in range(low, high):
        states = fronts.states[starts[front] : starts[front + 1]]
        group, width = firsts[front + 1] - firsts[front], len(states)
        matrix[: width * width] = 0.0
        for spot, state in enumerate(states):
            spots[state] = spot
        for state in states[:group]:
            for side in range(2):
                for place in range(graph.starts[side, state], graph.starts[side, state + 1]):
                    other = graph.neighbours[place]
                    if ranks[other] > ranks[state]:
                        tail, head = (other, state) if side else (state, other)
                        if anchors[head]:
                            exits[tail] += probabilities[graph.edges[place]]
                        else:
                            entry = np.uint64(spots[tail] * width + spots[head])
                            matrix[entry] = probabilities[graph.edges[place]]
        child = front - 1
        while child != below[front]:
            begin = starts[child] + firsts[child + 1] - firsts[child]
            boundary, entry = fronts.states[begin : starts[child + 1]], np.uint64(offsets[child])
            for tail in boundary:
                row = matrix[spots[tail] * width :]
                for head in boundary:
                    row[spots[head]] += stack[entry]
                    entry += np.uint64(1)
            child = below[child]

        _reduce(matrix, states, group, exits, anchors)

        stored, update, rest = numbers[places[front] :], stack[offsets[front] :], width - group
        _copy(matrix, stored, group * width)
        for spot in range(rest):
            row = matrix[(group + spot) * width :]
            _copy(row, stored[group * (width + spot) :], group)
            _copy(row[group:], update[spot * rest :], rest)


@inlined
def _copy(source: np.ndarray, target: np.ndarray, count: int) -> None:
    for i in range(np.uint64(count)):
        target[i] = source[i]


@reducing
def _reduce(
    matrix: np.ndarray, states: np.ndarray, group: int, exits: np.ndarray, anchors: np.ndarray
) -> None:
    """Remove the first `group` states of a front, in place.

    Afterwards the diagonal holds 1 / d[k], and the entries under it Q[i, k] / d[k].
    """
    width = len(states)
    for panel in range(0, group, _PANEL):
        for i in range(panel, width):
            row, k, end = matrix[i * width : (i + 1) * width], panel, min(panel + _PANEL, group, i)
            while k < end:
                # Four pivot rows are added in one pass, once their multipliers are known.
                after, needed = min(k + 4, end), False
                for pivot in range(k, after):
                    if row[pivot]:
                        row[pivot] = share = row[pivot] * matrix[pivot * width + pivot]
                        exits[states[i]] += share * exits[states[pivot]]
                        needed = True
                        for j in range(pivot + 1, after):
                            row[j] += share * matrix[pivot * width + j]
                if needed:
                    a, first = _pivot_row(matrix, row, width, k, after)
                    b, second = _pivot_row(matrix, row, width, k + 1, after)
                    c, third = _pivot_row(matrix, row, width, k + 2, after)
                    d, fourth = _pivot_row(matrix, row, width, k + 3, after)
                    for at in range(np.uint64(after), np.uint64(width)):
                        row[at] += a * first[at] + b * second[at] + c * third[at] + d * fourth[at]
                k = after
            if i < min(panel + _PANEL, group):
                leaving = exits[states[i]]
                for at in range(np.uint64(i + 1), np.uint64(width)):
                    leaving += row[at]
                row[i] = 1.0 if anchors[states[i]] else 1 / leaving


@inlined
def _pivot_row(
    matrix: np.ndarray, row: np.ndarray, width: int, pivot: int, end: int
) -> tuple[float, np.ndarray]:
    """A pivot's multiplier, which is zero from `end` on, and its row."""
    return row[pivot] if pivot < end else 0.0, matrix[min(pivot, end - 1) * width :]


@reducing
def substitute(
    fronts: Fronts,
    places: np.ndarray,
    numbers: np.ndarray,
    transpose: bool,
    x: np.ndarray,
    local: np.ndarray,
) -> None:
    """Solve in place with the first triangular factor, and then in reverse with the second."""
    count = len(places) - 1
    for turn in range(2 * count):
        forward = turn < count
        front = turn if forward else 2 * count - 1 - turn
        states = fronts.states[fronts.starts[front] : fronts.starts[front + 1]]
        group, width = fronts.firsts[front + 1] - fronts.firsts[front], len(states)
        stored = numbers[places[front] :]
        for spot, state in enumerate(states):
            local[spot] = x[state]
        lower = forward != transpose
        rows = width if lower else group
        for step in range(rows):
            i = step if forward else rows - 1 - step
            row = stored[i * width if i < group else group * (width + i - group) :]
            begin, end = (0, min(i, group)) if lower else (i + 1, width)
            scale = 1.0 if lower else row[i]
            if transpose:
                local[i] = value = local[i] * scale
                for j in range(np.uint64(begin), np.uint64(end if value else begin)):
                    local[j] += value * row[j]
            else:
                value = local[i]
                for j in range(np.uint64(begin), np.uint64(end)):
                    value += row[j] * local[j]
                local[i] = value * scale
        for spot, state in enumerate(states):
            x[state] = local[spot]
