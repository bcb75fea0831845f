"""Which actions lead to states with a higher or a lower gain than a policy's own action does."""

import numpy as np

from wavemdp.core.operator import Operator
from wavemdp.solvers.reachability import stop_chances

_ROUNDING = 1e-14  # of two gains; a smaller difference between them may be rounding


def gain_drifts(
    operator: Operator, gains: np.ndarray, choices: np.ndarray, noise: float
) -> np.ndarray:
    """P g - g for each (action, state), less that of `choices`; zero where it may be an error.

    Iterated gains are uncertain by `noise`. Factorised ones have none, and are equal to the last
    bit within a closed class. For them the sum of p(s') (g(s') - g(s)) is judged beside its own
    terms, so that even the rarest move to another gain counts. An ended episode has gain zero.
    """
    states = np.arange(len(gains))
    if noise or not gains.any():
        drifts, doubts = operator.ahead(gains, 1.0) - gains, np.full(operator.rows.shape, noise)
    else:
        moves = operator.program.matrix()[operator.rows.reshape(-1)].tocoo()
        here, there = gains[moves.row % len(gains)], gains[moves.col]
        sizes = (here != there) * np.maximum(abs(here), abs(there))
        sums = (
            np.bincount(moves.row, moves.data * each, moves.shape[0])
            for each in (there - here, sizes)
        )
        drifts, doubts = (each.reshape(operator.rows.shape) for each in sums)
        stops = stop_chances(operator.program)[operator.rows]
        drifts, doubts = drifts - stops * gains, _ROUNDING * (doubts + stops * abs(gains))
    drifts = drifts - drifts[choices, states]
    return np.where(abs(drifts) > doubts + doubts[choices, states], drifts, 0.0)
