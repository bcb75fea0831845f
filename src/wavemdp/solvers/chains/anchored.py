"""A chain factorised up to its next visit to an *anchor*, one state that it often returns to.

Sums over the slots until then converge, even with no discount, and have no large part that
cancels. The cycles from an anchor back to itself give the long run (renewal reward).
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from wavemdp.solvers.linear.direct import ThinChain

_RARE = 1e3  # visits to some state in one cycle; an anchor that rare would lose three digits
_MATTERS = 1e-6  # a chance of leaking before the anchor
_MOVES = 8  # of the anchors; each lands where the cycle before it spent most slots


def _most_visited(visits: np.ndarray) -> np.ndarray:
    return visits.argmax(0, keepdims=True)


class Anchored:
    """The factors of I - Q, where Q is (1 - leak) P without the columns of the `anchors`.

    Anchors that are rarely visited move to the states that `heaviest` picks from `visits`, the
    expected number of visits to each state in one cycle.
    """

    def __init__(
        self,
        chain: ThinChain,
        leak: float,
        anchors: np.ndarray,
        heaviest: Callable[[np.ndarray], np.ndarray] = _most_visited,
    ) -> None:
        self.leak = leak
        for moves in range(1, _MOVES + 1):
            self.anchors, self.factors = anchors, chain.factors(leak, anchors)
            self.visits = self.factors.solve(np.bincount(anchors, minlength=len(chain.stops)), True)
            if self.visits.max() <= _RARE or moves == _MOVES:
                break
            anchors = heaviest(self.visits)
            del self.factors  # or two would be held at once

    def until_anchor(self, costs: np.ndarray) -> np.ndarray:
        """The expected total of `costs` before the chain is at an anchor."""
        totals = self.factors.solve(costs)
        totals[self.anchors] = 0
        return totals

    @cached_property
    def hitting_times(self) -> np.ndarray:
        """The expected slots before the chain is at an anchor; the leak caps them at 1 / leak."""
        return self.until_anchor(np.ones(len(self.visits)))

    @property
    def leaks(self) -> bool:
        """Whether some state is so slow to reach an anchor that the leak matters there."""
        return bool(self.hitting_times.max() * self.leak > _MATTERS)

    def relative_values(self, costs: np.ndarray) -> tuple[np.ndarray, float]:
        """The v and the rate with v + rate = costs + (1 - leak) P v, for one anchor or none.

        The rate is a cycle's cost per slot, and v is zero at the anchor. With no anchor the
        rate is zero.
        """
        rate = float((self.visits * costs).sum() / self.visits.sum()) if len(self.anchors) else 0.0
        return self.until_anchor(costs - rate), rate

    def poisson(self, costs: np.ndarray) -> np.ndarray:
        """Just the relative values: the solution of Poisson's equation."""
        return self.relative_values(costs)[0]
