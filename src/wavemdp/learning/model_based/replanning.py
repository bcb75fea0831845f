"""Planning again and again as samples arrive, in time that stays in proportion to the samples."""

import numpy as np

from wavemdp.core.operator import Operator
from wavemdp.solvers import policy_iteration

SOLVED_PAIRS = 1 << 16  # up to which solving a model takes only some milliseconds
_PAIRS_PER_STEP = 5_000  # backed up for each step that a plan will serve: about 20 microseconds
_FEWEST_BACKUPS, _MOST_BACKUPS = 5, 300  # the most looks three times as far as discount 0.99 does


def stretch(samples: int, growth: float, pairs: int) -> int:
    """The steps until the next plan: `growth` times the samples, or up to all of them again.

    The longer stretches are for large models, until the steps pay for the fewest backups.
    """
    return max(int(growth * samples), min(samples, _FEWEST_BACKUPS * pairs // _PAIRS_PER_STEP))


def backups(steps: int, pairs: int) -> int:
    """How many backups a plan is worth that will be followed for some `steps`."""
    return min(max(_PAIRS_PER_STEP * steps // pairs, _FEWEST_BACKUPS), _MOST_BACKUPS)


class Replanner:
    """Finds rough optimal values for a series of similar models, each from those of the last."""

    def __init__(self) -> None:
        self._axes: object = None
        self._values: np.ndarray | None = None

    def values(self, operator: Operator, discount: float, tol: float, steps: int) -> np.ndarray:
        """The values, up to a constant, for a policy that will be followed for some `steps`.

        A small model is solved to `tol`. A large one gets the backups that the steps pay for.
        """
        values = self._values if self._axes == operator.stored_axes else None
        pairs = operator.states * operator.actions
        if pairs <= SOLVED_PAIRS:
            values = policy_iteration.optimise(operator, discount, tol, start=values).values
        else:
            values = np.zeros(operator.size) if values is None else values
            for _ in range(backups(steps, pairs)):
                values = operator.backup(values, discount)[0]
        self._axes, self._values = operator.stored_axes, values
        return values
