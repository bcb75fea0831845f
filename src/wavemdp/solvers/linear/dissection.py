"""The order in which Gaussian elimination removes states: nested dissection (George 1973).

States are removed in small groups. A group's *front* is the dense matrix over its own states
and its *boundary*, the remaining states that they are linked to. The order depends on the graph
alone, so one order serves every policy.
"""

from typing import NamedTuple

import numpy as np

from wavemdp.core.support.compiling import kernel
from wavemdp.solvers.linear.graph import Graph

_GROUP = 8  # states of a narrow piece that are removed together; fewer cost more in overhead
_NARROW = 24  # states across a long piece; up to here, removing it from end to end is cheapest
_WIDEST = 8192  # states of a front, which then takes 0.5 GB
_BOUNDARY_ROOM = 40  # places in boundaries for each state; a square grid needs about 8


class Fronts(NamedTuple):
    """The groups in order. Front k is over `states[starts[k]:starts[k + 1]]`, its group first."""

    ranks: np.ndarray  # (states,): each state's place in the order
    firsts: np.ndarray  # (fronts + 1,): the rank of each group's first state
    starts: np.ndarray  # (fronts + 1,)
    states: np.ndarray
    below: np.ndarray  # (fronts,): the front under this one on the stack of updates, or -1
    offsets: np.ndarray  # (fronts + 1,): where each front's update lies on that stack

    @property
    def sizes(self) -> tuple[np.ndarray, np.ndarray]:
        """The number of states in each group, and in each front."""
        return np.diff(self.firsts), np.diff(self.starts)


def dissect(graph: Graph) -> tuple[Fronts, int] | None:
    """The fronts, and about how many edges it takes to cross the graph; None if it is too wide."""
    degrees = np.diff(graph.starts).sum(axis=0)
    size = len(degrees)
    # A state that many others lead to, as after a reset, would hide every separator. It goes last.
    hubs = degrees > 5 * degrees.mean() + 2 * _GROUP
    order, ordinary = np.argsort(hubs, kind="stable"), size - int(hubs.sum())
    begins_group = np.zeros(size + 1, np.bool_)
    begins_group[[ordinary, size]] = True
    depth = _order(graph, order[:ordinary], begins_group, *np.zeros((4, size + 2), np.int64))
    if not depth or size - ordinary > _WIDEST:
        return None
    firsts, ranks = begins_group.nonzero()[0], np.empty(size, np.int64)
    ranks[order] = np.arange(size)
    starts, below, offsets, soonest = np.zeros((4, len(firsts)), np.int64)
    states = np.empty(_BOUNDARY_ROOM * (size + _WIDEST), np.uint32)
    fronts = Fronts(ranks, firsts, starts, states, below, offsets)
    if not _find_boundaries(graph, order, fronts, soonest, np.full(size, -1)):
        return None
    return fronts._replace(states=states[: starts[-1]].copy()), depth


@kernel
def _order(
    graph: Graph,
    order: np.ndarray,
    begins_group: np.ndarray,
    pieces: np.ndarray,
    waiting: np.ndarray,
    queue: np.ndarray,
    levels: np.ndarray,
) -> int:
    """Rearrange `order`, and mark its groups. Returns the depth, or 0 if a separator is too wide.

    Breadth-first search sorts a piece into levels. One level separates those before it from
    those after it; it goes last, and the two sides are ordered in the same way.
    """
    pieces[0], pieces[1], pending, depth = 0, len(order), 2, 0
    while pending:
        pending -= 2
        low, high = pieces[pending], pieces[pending + 1]
        begins_group[low] = True
        if high - low <= _GROUP and depth:
            continue
        count = _search(graph, order, low, high, waiting, queue, levels)
        depth, widest, cut, best = depth or count, 0, 0, np.inf
        for level in range(count):
            width = levels[level + 1] - levels[level]
            pairs_parted = (levels[level] - low) * (high - levels[level + 1])
            widest = max(widest, width)
            if width < best * pairs_parted and pairs_parted:
                cut, best = level, width / pairs_parted
        if widest <= _NARROW and count >= 4 * widest:
            cut = 0
            begins_group[low:high:_GROUP] = True
        first, last = (levels[cut], levels[cut + 1]) if cut else (high, high)
        if last - first > _WIDEST:
            return 0
        separator = high - (last - first)
        for place in range(low, high):
            shift = 0 if place < first else high - last if place < last else first - last
            order[place + shift] = queue[place]
        if cut:
            begins_group[separator] = True
            pieces[pending], pieces[pending + 1] = low, first
            pieces[pending + 2], pieces[pending + 3] = first, separator
            pending += 4
    return depth


@kernel
def _search(
    graph: Graph,
    order: np.ndarray,
    low: int,
    high: int,
    waiting: np.ndarray,
    queue: np.ndarray,
    levels: np.ndarray,
) -> int:
    """Sort `order[low:high]` into `queue` by levels, which begin at `levels`. Returns their number.

    The search starts from the last state, which the search before it found at an edge.
    """
    for place in range(low, high):
        waiting[order[place]] = 1
    done, found, count, root = low, low, 0, high - 1
    while done < high:
        if done == found:  # the next connected component
            while not waiting[order[root]]:
                root -= 1
            queue[found], waiting[order[root]] = order[root], 0
            found += 1
        levels[count], end = done, found
        for state in queue[done:end]:
            for side in range(2):
                for place in range(graph.starts[side, state], graph.starts[side, state + 1]):
                    other = graph.neighbours[place]
                    if waiting[other]:
                        queue[found], waiting[other] = other, 0
                        found += 1
        done, count = end, count + 1
    levels[count] = high
    return count


@kernel
def _find_boundaries(
    graph: Graph, order: np.ndarray, fronts: Fronts, soonest: np.ndarray, seen_in: np.ndarray
) -> bool:
    """Fill in the fronts; False if they are too large.

    Removing a group leaves an update for its boundary, which waits on a stack. A front takes
    the updates down to the deepest that involves its group: `soonest[k]` is the least rank in
    the updates from front k downward. Their boundaries join the group's own neighbours.
    """
    ranks, firsts, starts, states, below, offsets = fronts
    count = 0
    for front in range(len(firsts) - 1):
        end, under = firsts[front + 1], front - 1
        if count + len(ranks) > len(states):
            return False
        for state in order[firsts[front] : end]:
            states[count] = state
            count += 1
        boundary = count
        for state in order[firsts[front] : end]:
            for side in range(2):
                linked = graph.neighbours[graph.starts[side, state] : graph.starts[side, state + 1]]
                count = _extend(states, count, linked, ranks, end, seen_in)
        while under >= 0 and soonest[under] < end:
            inherited = states[starts[under] : starts[under + 1]]
            count, under = _extend(states, count, inherited, ranks, end, seen_in), below[under]
        if count - starts[front] > _WIDEST:
            return False
        starts[front + 1], below[front], soonest[front] = count, under, len(ranks)
        if under >= 0:
            width = starts[under + 1] - starts[under] - firsts[under + 1] + firsts[under]
            offsets[front], soonest[front] = offsets[under] + width * width, soonest[under]
        for state in states[boundary:count]:
            soonest[front] = min(soonest[front], ranks[state])
    return True


@kernel
def _extend(
    states: np.ndarray,
    count: int,
    offered: np.ndarray,
    ranks: np.ndarray,
    end: int,
    seen_in: np.ndarray,
) -> int:
    """Append the offered states of rank `end` or more, each once. Returns the new count."""
    for state in offered:
        if ranks[state] >= end and seen_in[state] != end:
            states[count], seen_in[state] = state, end
            count += 1
    return count
