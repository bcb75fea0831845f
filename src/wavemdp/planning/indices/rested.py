"""The long-run index of a rested arm, which stands still while it is passive.

Every passive state of such an arm is a closed class, so relative values say nothing. Its index is
Gittins's: the best mean saving per active slot, over all ways of choosing when to stop. The state
with the best saving has that as its index. Nobody would stop there, so it is merged into the moves
that lead to it, and the next best is found (Sonin 2008). No step subtracts probabilities.
"""

import numpy as np

from wavemdp.core.support.progress import report
from wavemdp.planning.indices.tableau import ArmMatrices

_LEAK = 1e-100  # the chance of ending in each slot, which keeps the time in a closed class finite


def is_rested(arm: ArmMatrices) -> bool:
    """Whether both actions are always allowed, and the passive one stays put at one cost."""
    passive_costs, size = arm.costs[0], arm.costs.shape[1]
    if arm.can_stop or np.isinf(arm.costs).any() or np.ptp(passive_costs):
        return False
    return np.array_equal(arm.moves[:size].indices, np.arange(size))


def gittins(arm: ArmMatrices) -> np.ndarray:
    """The index of each state of a rested arm."""
    size = arm.costs.shape[1]
    moves = arm.moves[size:].toarray()
    # From each state until one that is still left: the saving, the slots, and the chance of ending.
    totals = np.column_stack([arm.costs[0] - arm.costs[1], np.ones(size), np.full(size, _LEAK)])
    indices, left = np.empty(size), np.ones(size, np.bool_)
    for done in range(size):
        rates = np.where(left, totals[:, 0] / totals[:, 1], -np.inf)
        best = rates.argmax()
        indices[best], left[best], moves[best, best] = rates[best], False, 0
        entering = np.flatnonzero(moves[:, best] * left)
        visits = moves[entering, best, None] / (moves[best].sum() + totals[best, 2])
        moves[entering] += visits * moves[best]
        moves[entering, best] = 0
        totals[entering] += visits * totals[best]
        report("Indexing", done, size)
    return indices
