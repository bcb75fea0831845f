"""The directed graph of the moves that any allowed action can make, and a policy's use of it."""

from typing import NamedTuple

import numpy as np

from wavemdp.core.operator.program import Program
from wavemdp.core.support import memory
from wavemdp.core.support.compiling import kernel

_ORDERING_BYTES = 280  # for each state, which ordering the graph takes next


class Transitions(NamedTuple):
    """A program's CSR matrix. Action a in state s has row `rows[a, s]`, or -1 if not allowed."""

    starts: np.ndarray
    columns: np.ndarray
    probabilities: np.ndarray
    rows: np.ndarray

    @classmethod
    def of(cls, program: Program, rows: np.ndarray) -> "Transitions":
        matrix = program.matrix()
        starts, columns = matrix.indptr.astype(np.uint32), matrix.indices.astype(np.uint32)
        return cls(starts, columns, matrix.data, np.ascontiguousarray(rows, np.int32))


class Graph(NamedTuple):
    """Edges between different states, each listed at its tail and again at its head.

    State s leads to `neighbours[starts[0, s]:starts[0, s + 1]]`, and is entered from the same
    range of `starts[1]`. `edges` gives the number of the edge in each place of `neighbours`.
    """

    starts: np.ndarray
    neighbours: np.ndarray
    edges: np.ndarray

    @classmethod
    def of(cls, transitions: Transitions) -> "Graph":
        size = transitions.rows.shape[1]
        most = 2 * int(np.diff(transitions.starts)[transitions.rows].sum())
        memory.require(8 * most + _ORDERING_BYTES * size, f"The graph of {size:,} states")
        graph = cls(np.zeros((2, size + 1), np.uint32), *np.empty((2, most), np.uint32))
        _link(transitions, graph, np.full(size, -1))
        return graph

    def probabilities(self, transitions: Transitions, shares: np.ndarray) -> np.ndarray:
        """The probability of each edge if state s takes action a with chance `shares[a, s]`."""
        found = np.empty(self.starts[0, -1])
        _mix(transitions, self, shares, np.zeros(shares.shape[1]), found)
        return found


@kernel
def _link(transitions: Transitions, graph: Graph, last_tail: np.ndarray) -> None:
    starts, neighbours, edges = graph
    size, count = len(last_tail), 0
    for state in range(size):
        last_tail[state] = state
        for row in transitions.rows[:, state]:
            if row >= 0:
                for entry in range(transitions.starts[row], transitions.starts[row + 1]):
                    head = transitions.columns[entry]
                    if last_tail[head] != state:
                        last_tail[head], neighbours[count], edges[count] = state, head, count
                        starts[1, head] += 1
                        count += 1
        starts[0, state + 1] = count
    for state in range(size + 1):  # the end of each range, from which it is filled backwards
        count += starts[1, state]
        starts[1, state] = count
    for state in range(size):
        for edge in range(starts[0, state], starts[0, state + 1]):
            starts[1, neighbours[edge]] -= 1
            place = starts[1, neighbours[edge]]
            neighbours[place], edges[place] = state, edge


@kernel
def _mix(
    transitions: Transitions, graph: Graph, shares: np.ndarray, work: np.ndarray, out: np.ndarray
) -> None:
    for state in range(len(work)):
        for action in range(len(shares)):
            share, row = shares[action, state], transitions.rows[action, state]
            if share > 0 and row >= 0:
                for entry in range(transitions.starts[row], transitions.starts[row + 1]):
                    work[transitions.columns[entry]] += share * transitions.probabilities[entry]
        work[state] = 0.0
        for edge in range(graph.starts[0, state], graph.starts[0, state + 1]):
            out[edge], work[graph.neighbours[edge]] = work[graph.neighbours[edge]], 0.0
