"""Making a policy keep the long-run budgets.

The policy keeps the limits in every slot, so it uses more or less of a budget than the relaxation
does. The relaxation's budgets are therefore moved by what the simulation finds, again and again.
"""

import numpy as np

from wavemdp.planning.coupled.relaxation import Relaxation
from wavemdp.planning.coupled.schedulers import Schedulers, Style
from wavemdp.planning.coupled.trials import Trials
from wavemdp.planning.request import Request
from wavemdp.sampling.monte_carlo import Simulated
from wavemdp.solvers.budgets.generation import Bound

_MARGIN = 1.5  # half-widths of its interval by which a metric aims to stay within its budget
_ROUNDING = 1e-9  # of a budget
_SPARE = 1e-4  # of the bound; a budget whose unused rest is worth less is used up
_HALVINGS = 8  # of a move that leaves the relaxation infeasible
_SEARCH_WORK = 5e8  # about the nanoseconds that new prices may take


def excess(found: Simulated, budgets: list[Bound]) -> tuple[np.ndarray, np.ndarray]:
    """How far each simulated metric is over its budget, and the margin that its interval needs.

    A pair of bounds too close for that margin is kept if the interval reaches it.
    """
    over = np.array([b.sign * (found.metrics[b.metric] - b.limit) for b in budgets])
    noise = np.array([np.ptp(found.intervals[b.metric]) / 2 for b in budgets])
    for place, one in enumerate(budgets):
        others = [b.limit for b in budgets if b.metric == one.metric and b is not one]
        if others and abs(others[0] - one.limit) < 4 * _MARGIN * noise[place]:
            over[place], noise[place] = over[place] - noise[place] * (over[place] > 0), 0
    return over - _ROUNDING * np.abs([b.limit for b in budgets]), noise


class Adjuster:
    """Holds the latest `policy`, and the budgets of the relaxation that gave it."""

    def __init__(self, request: Request, relaxation: Relaxation, style: Style) -> None:
        self._request, self._relaxation, self._style = request, relaxation, style
        self._rows = slice(len(request.budgets))  # budgets have the first prices
        self._optimum, self._slack = relaxation.optimum, np.zeros(relaxation.split.rows)
        self.policy = relaxation.schedulers.policy(style)

    def adjust(self, trials: Trials, work: float, turns: int) -> Simulated:
        """Simulate and move up to `turns` times. Ends at the cheapest policy that surely keeps the
        budgets or, if there is none, at the nearest, and returns its figures.
        """
        request, seed, tried = self._request, trials.seed(), []
        sizes = np.array([abs(budget.limit) or 1 for budget in request.budgets])
        for turn in range(turns):
            found = trials.simulate(self.policy, work, seed)
            over, noise = excess(found, request.budgets)
            miss = max(float(((over + noise) / sizes).max()), 0)
            rank = miss, request.model.network.sign * found.achieved
            tried.append((rank, found, self.policy, self._optimum, self._slack))
            spare = np.maximum(-over - 2 * _MARGIN * noise, 0) @ self._optimum.prices[self._rows]
            kept = any(each[0][0] == 0 for each in tried)
            done = not miss and spare <= _SPARE * abs(self._optimum.value)
            if done or turn == turns - 1 or (kept and request.out_of_time()):
                break
            # Few parts use a budget in steps, so a move may change nothing. They then grow.
            if not self._tighten((over + _MARGIN * noise) * (1 if kept else 1.5**turn)):
                break
        _, found, self.policy, self._optimum, self._slack = min(tried, key=lambda each: each[0])
        return found

    def _tighten(self, step: np.ndarray) -> bool:
        """Lower the budgets by `step`, or by as much of it as the relaxation can meet."""
        search, before, slack = self._relaxation.search, self._optimum, self._slack.copy()
        used = np.minimum((before.shares @ before.planes.usage)[self._rows], slack[self._rows])
        levels = np.where(step > 0, used, slack[self._rows])
        for halvings in range(_HALVINGS):
            slack[self._rows] = levels - step / 2**halvings
            optimum = search.maximise(before.prices, slack, search.allowance(_SEARCH_WORK))
            if not search.infeasible(optimum.value):
                self._optimum, self._slack = optimum, slack
                schedulers = Schedulers(search, self._relaxation.split, optimum)
                self.policy = schedulers.policy(self._style)
                return True
        return False
