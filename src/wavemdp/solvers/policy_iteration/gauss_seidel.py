"""A head start on one large explicit matrix: Gauss-Seidel value iteration with action elimination.

Such a matrix is read at the speed of memory, so the aim is to read little of it. A sweep sets

    v(s) = min over a of [c(s, a) + discount * (sum over s' of P(s' | s, a) v(s') - mean(v))]

for each state in turn, so that later states use the new values (Puterman 1994, sections 6.3.3 and
6.7). Taking off the mean removes the slowest mode. Actions that fall far behind the best are
dropped. That is a guess: policy iteration takes over with full backups, and finds any missed one.
"""

import math
from typing import NamedTuple

import numpy as np

from wavemdp.core.factors.contractions import expected
from wavemdp.core.factors.lists import Listed
from wavemdp.core.operator import Operator
from wavemdp.core.support.compiling import kernel

_LEAST_ENTRIES = 1 << 20  # fewer stay in the cache
_ONE = np.uint64(1)  # indices stay unsigned, which spares the test for a negative one
_FAST = 0.7  # of the change, that a sweep may leave; on slower chains a Krylov method gains more
_WORTH_COPYING = 0.7  # of the distributions; with fewer in play, a compact copy is read faster
_WORTH_DROPPING = 1.02  # actions a state; fewer cost less than looking for more to drop


class _Pairs(NamedTuple):
    """The pairs of state and action that are still in play, state by state."""

    starts: np.ndarray  # (states + 1,): state s has the pairs from starts[s] to starts[s + 1]
    costs: np.ndarray  # (pairs,)
    distributions: np.ndarray  # (pairs,): the number of P(. | s, a) in a list of distributions
    q: np.ndarray  # (pairs,): Q(s, a) in the latest sweep
    least: np.ndarray  # (states,): each state's least Q-value in that sweep


def pays(operator: Operator) -> bool:
    """Whether the operator is one large matrix, which reads the values in their own order."""
    first, *others = operator.program.steps
    if others or operator.memoryless or len(first.conditionals.outcomes) < _LEAST_ENTRIES:
        return False
    return operator.program.layout.in_place and not operator.can_stop


def head_start(operator: Operator, discount: float, aim: float) -> np.ndarray:
    """Values from which policy iteration can start, up to a constant.

    The sweeps end when the Bellman residual looks smaller than `aim`, or when they stop gaining
    quickly, as they do on a chain that mixes slowly.
    """
    table, (step,) = operator.table(), operator.program.steps
    values, conditionals, count = table.min(axis=0), step.conditionals, table.size
    pairs = _Pairs(
        np.arange(0, count + 1, operator.actions, dtype=np.uint32),
        table.T.ravel(),
        step.distributions.take(operator.rows).T.ravel(),
        np.empty(count),
        np.empty(len(values)),
    )
    mean, change = values.mean(), values.std()
    while True:
        before = change
        mean, change, largest = _sweep(pairs, conditionals.listed, discount, mean, values)
        if not change < _FAST * before or (left := change / before) * largest < aim:
            return values
        if count > _WORTH_DROPPING * len(values):
            # If every sweep leaves that share of the change, no value will move by more than this.
            count = _drop(pairs, largest * left / (1 - left))
        if count < _WORTH_COPYING * len(conditionals):
            conditionals = conditionals.picked(pairs.distributions[:count])
            pairs.distributions[:count] = np.arange(count)


@kernel
def _sweep(
    pairs: _Pairs, listed: Listed, discount: float, mean: float, values: np.ndarray
) -> tuple[float, float, float]:
    """One sweep over `values`, which have this `mean`.

    Returns their new mean, the root mean square of their changes, and the largest change.
    """
    starts, costs, distributions, q, least = pairs
    squares, largest, share, pair = 0.0, 0.0, 1 / len(values), np.uint64(0)
    for state in range(np.uint64(len(values))):
        best, end = np.inf, np.uint64(starts[state + _ONE])
        while True:  # most states have one pair, and a counted loop would take longer to set up
            ahead = expected(listed, distributions[pair], values, np.uint64(0))
            q[pair] = own = costs[pair] + discount * ahead
            best, pair = min(best, own), pair + _ONE
            if pair == end:
                break
        least[state] = best
        change = best - discount * mean - values[state]
        values[state] += change
        mean += share * change
        squares, largest = squares + change * change, max(largest, abs(change))
    return mean, math.sqrt(share * squares), largest


@kernel
def _drop(pairs: _Pairs, margin: float) -> int:
    """Keep, in place, the pairs that are within `margin` of the best. Returns their number."""
    starts, costs, distributions, q, least = pairs
    first = kept = np.uint64(0)
    for state in range(len(least)):
        end, most = np.uint64(starts[state + 1]), least[state] + margin
        for pair in range(first, end):
            costs[kept], distributions[kept] = costs[pair], distributions[pair]
            kept += np.uint64(q[pair] <= most)
        first, starts[state + 1] = end, kept
    return int(kept)
