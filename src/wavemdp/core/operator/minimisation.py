"""The kernels that pass over every state, with the costs in the factored form of `costs`.

A state is a pair (x, m) of a stored state x and the value m of the memoryless axes, which has
probability p(m). Both kernels handle the stored states from `low` to `high`, and skip any output
that is given as an empty array.
"""

import numpy as np

from wavemdp.core.operator.costs import Costs, States
from wavemdp.core.support.compiling import kernel

_CHUNK = 512  # states handled at a time; their working arrays stay in the first-level cache


def minimise(low: int, high: int, costs: Costs, states: States, *others: object) -> None:
    """Run `_minimise` with scratch space of this thread's own."""
    _minimise(low, high, np.empty(3 * _CHUNK), costs[:], states[:], *others)


@kernel
def _minimise(
    low: int,
    high: int,
    scratch: np.ndarray,
    cost_arrays: tuple[np.ndarray, ...],  # plain tuples, which Numba passes faster than named ones
    state_arrays: tuple[np.ndarray, ...],
    ahead: np.ndarray,
    tie: float,
    means: np.ndarray,
    shares: np.ndarray,
    values: np.ndarray,
    choices: np.ndarray,
) -> None:
    """Minimise Q(x, m, a) = c(x, m, a) + ahead[a, x] over the actions a.

    values[x, m]  = min over a of Q(x, m, a)                     flat, over all states
    choices[x, m] = the last a that beats all before it by `tie`  flat, over all states
    means[x]     += sum over m of p(m) * values[x, m]
    shares[a, x] += sum over m of p(m) * (choices[x, m] == a)
    """
    costs, states = Costs(*cost_arrays), States(*state_arrays)
    actions, length = len(ahead), states.inner_numbers.shape[1]
    last = len(costs.scales) - 1
    best, chosen, partial = scratch[:_CHUNK], scratch[_CHUNK : 2 * _CHUNK], scratch[2 * _CHUNK :]
    while low < high:  # a chunk of stored states, which differ only in their inner axes
        outer_x, inner_x = divmod(low, length)
        size = min(_CHUNK, length - inner_x, high - low)
        span = np.uint64(size)
        for inner_m in range(len(states.inner_probabilities)):
            for outer_m in range(len(states.outer_probabilities)):
                outer = outer_x * len(states.outer_probabilities) + outer_m
                for i in range(span):
                    best[i] = np.inf
                    chosen[i] = 0.0
                for action in range(actions):
                    within = (inner_m * actions + action) * length + inner_x  # a tile
                    base = ahead[action, low:]
                    for k in range(last):  # the last tile is added in the loop that compares
                        tile = costs.tiles[costs.offsets[k, outer] + within :]
                        scale = costs.scales[k, outer, action]
                        if k == 0:
                            for i in range(span):
                                partial[i] = base[i] + scale * tile[i]
                        else:
                            for i in range(span):
                                partial[i] += scale * tile[i]
                    if last:
                        base = partial
                    tile = costs.tiles[costs.offsets[last, outer] + within :]
                    scale, shift = costs.scales[last, outer, action], costs.shift[outer, action]
                    label = float(action)  # a float keeps the loop in one vector type
                    for i in range(span):
                        q, old, was = base[i] + shift + scale * tile[i], best[i], chosen[i]
                        # Labels only grow, so a maximum serves. Adding zero stops the compiler
                        # from making a masked store of it, which takes twice as long.
                        chosen[i] = max(was, label if q + tie < old else 0.0) + 0.0
                        best[i] = min(q, old)
                p = states.outer_probabilities[outer_m] * states.inner_probabilities[inner_m]
                if len(means):
                    mean = means[low:]
                    for i in range(span):
                        mean[i] += p * best[i]
                if len(shares):
                    for i in range(span):
                        shares[np.uint32(np.int32(chosen[i])), np.uint64(low) + i] += p
                first = states.outer_numbers[outer_x, outer_m]
                numbers = states.inner_numbers[inner_m, inner_x:]
                if len(values):
                    for i in range(span):
                        values[np.uint64(first + numbers[i])] = best[i]
                if len(choices):
                    for i in range(span):
                        choices[np.uint64(first + numbers[i])] = np.int32(chosen[i])
        low += size


@kernel
def follow(
    low: int,
    high: int,
    costs: Costs,
    states: States,
    choices: np.ndarray,
    weights: np.ndarray,
    means: np.ndarray,
    shares: np.ndarray,
) -> None:
    """Take action `choices[x, m]` with probability w = `weights[x, m]`, or 1 if there are none.

    means[x]     += sum over m of p(m) * w * c(x, m, choices[x, m])
    shares[a, x] += sum over m of p(m) * w * (choices[x, m] == a)
    """
    actions, length = costs.shift.shape[1], states.inner_numbers.shape[1]
    while low < high:
        outer_x, inner_x = divmod(low, length)
        size = min(length - inner_x, high - low)
        for outer_m in range(len(states.outer_probabilities)):
            outer = outer_x * len(states.outer_probabilities) + outer_m
            first = states.outer_numbers[outer_x, outer_m]
            for inner_m in range(len(states.inner_probabilities)):
                p = states.outer_probabilities[outer_m] * states.inner_probabilities[inner_m]
                for i in range(size if p > 0 else 0):
                    state = first + states.inner_numbers[inner_m, inner_x + i]
                    weight = p * weights[state] if len(weights) else p
                    action = np.int64(choices[state])
                    if len(shares):
                        shares[action, low + i] += weight
                    if len(means) and weight > 0:  # a forbidden action's cost is infinite
                        cost = costs.shift[outer, action]
                        within = (inner_m * actions + action) * length + inner_x + i
                        for k in range(len(costs.scales)):
                            tile = costs.tiles[costs.offsets[k, outer] + within]
                            cost += costs.scales[k, outer, action] * tile
                        means[low + i] += weight * cost
        low += size
