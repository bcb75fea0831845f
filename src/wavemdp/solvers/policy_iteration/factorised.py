"""Policy iteration with exact evaluation (Howard 1960), for models whose chains are thin.

A *regime* is a set of states that a policy leaves never or hardly ever, such as a full buffer
that it does not serve. On the way to the optimum a policy may have several, and its bias then does
not exist, or overflows. So the average criterion is solved with a discount that is closer to 1
than rounding can tell, and yet keeps all values finite.
"""

import math
from typing import NamedTuple

import numpy as np

from wavemdp.core.operator import Operator
from wavemdp.core.operator.costs import Costs
from wavemdp.core.support import progress
from wavemdp.solvers.certificate import ROUNDING
from wavemdp.solvers.chains.anchored import Anchored
from wavemdp.solvers.chains.occupancy import on_all_states
from wavemdp.solvers.linear.direct import Thin
from wavemdp.solvers.policy_iteration.iterate import Iterate
from wavemdp.solvers.reachability import heading

_LEAK = 1e-20  # one minus that discount
_SAME = 1e-11  # of the rate; a smaller improvement changes no action
_SHARE_OF_TOL = 1 / 16  # that such improvements may use; the rest is left for ties and rounding
_OPENING_SWEEPS = 3  # enough for a packet's path through a few queues to show in the values
_SWEEP_WORK = 10, 1e5  # multiplications in a front that a backup's pair, and its call, cost
_FAR = 1e3  # crossings of the graph; values further apart than their cost belong to two regimes


class _Problem(NamedTuple):
    operator: Operator
    thin: Thin
    discount: float
    costs: Costs | None
    accuracy: float  # the Bellman residual that is small enough


class _Evaluation:
    """One policy's relative values and rate, and the steps that lead from it to the next."""

    def __init__(
        self, problem: _Problem, choices: np.ndarray, factors: Anchored | np.ndarray, toll: float
    ) -> None:
        """`factors` are the policy's own, or else a guess at its anchors."""
        operator, thin, discount, costs, _ = self._problem = problem
        self.choices, self._shares = choices, operator.shares(choices)
        self.means = operator.mean(choices, costs)
        if not isinstance(factors, Anchored):
            factors = Anchored(thin.chain(self._shares), max(1 - discount, _LEAK), factors)
        self.anchored = factors
        self.values, self.rate = factors.relative_values(self.means)
        if toll:
            self.values += toll * factors.hitting_times
        self.noise = _SAME * abs(self.rate)
        self.improvable = self._beaten(self.values)

    def improved(self) -> np.ndarray:
        """The greedy choices, in the states where they gain more than rounding.

        First, backups run for about as long as a factorisation takes. They move a switching
        curve by many levels, where one improvement moves it by a few.
        """
        operator, thin, discount, costs, _ = self._problem
        pair, call = _SWEEP_WORK
        values, better = self.values, self.improvable
        for _sweep in range(int(thin.plan.multiplications / (pair * operator.rows.size + call))):
            values = operator.backup(values, discount, costs)[0] - self.rate
        if values is not self.values and not (better := self._beaten(values)).any():
            values, better = self.values, self.improvable
        greedy = operator.greedy(operator.ahead(values, discount), costs)
        return np.where(on_all_states(operator, better), greedy, self.choices)

    def has_two_regimes(self) -> bool:
        return bool(np.ptp(self.values) > _FAR * self._problem.thin.depth * np.ptp(self.means))

    def steered(self) -> np.ndarray:
        """Choices that lead the worse regime to the best state, as far as any can."""
        operator, least = self._problem.operator, self.values.min()
        way, away = heading(operator, self.values == least)
        worse = np.isfinite(away) & (self.values > least + np.ptp(self.values) / 2)
        return np.where(on_all_states(operator, worse), way, self.choices)

    def _beaten(self, values: np.ndarray) -> np.ndarray:
        """The stored states where the least Q-value under `values` beats the policy's own."""
        operator, _, discount, costs, accuracy = self._problem
        own = self.means + np.einsum("as,as->s", self._shares, operator.ahead(values, discount))
        margin = min(accuracy, self.noise) + 2 * ROUNDING * (abs(own) + abs(self.means))
        return own - operator.backup(values, discount, costs)[0] > margin


def optimise(
    operator: Operator,
    thin: Thin,
    discount: float,
    tol: float,
    costs: Costs | None,
    start: Iterate | None,
) -> Iterate:
    """Evaluate and improve a policy until no action gains, or rounding brings an earlier one back.

    The long run needs two more kinds of step, once the rate has stopped falling.

    - If two regimes have the same gain, rounding favours each in turn, or leaves both in the
      policy. From then on a tiny *toll* on every slot away from the anchor breaks that tie.
    - Improvement frees a worse regime by one level at a time, so it is *steered* to the best
      state at once. That is done only once at each rate, so that the iteration still ends.
    """
    problem = _Problem(operator, thin, discount, costs, _SHARE_OF_TOL * tol * (1 - discount or 1))
    factors: Anchored | np.ndarray
    if start is not None and start.choices is not None and start.anchored is not None:
        choices, factors = start.choices, start.anchored
    else:
        choices, factors = _opening(problem)
    seen: set[int] = set()
    toll: float | None = None if discount == 1 else 0.0
    last_rate = steered_at = math.inf
    while True:
        now = _Evaluation(problem, choices, factors, toll or 0.0)
        progress.report("Solving", int((~now.improvable).sum()), operator.size)
        repeated = (key := hash(choices.tobytes())) in seen
        done, stalled = repeated or not now.improvable.any(), now.rate >= last_rate - now.noise
        if toll is None and (repeated or ((done or stalled) and now.anchored.leaks)):
            seen, factors = set(), now.anchored
            toll = now.noise or _SAME * float(np.ptp(now.means))
            continue
        if done:
            return Iterate(now.values, now.rate, choices, now.anchored)
        if (
            discount == 1
            and stalled
            and now.rate < steered_at - now.noise
            and now.has_two_regimes()
        ):
            choices, seen, steered_at = now.steered(), set(), now.rate
        else:
            choices, seen = now.improved(), seen | {key}
        last_rate, factors = now.rate, now.anchored.anchors
        del now  # or two factorisations would be held at once


def _opening(problem: _Problem) -> tuple[np.ndarray, np.ndarray]:
    """The first policy, and its anchor.

    It acts as if a change in the cost of the next few slots lasted for as long as it takes to
    cross the graph. That drains the queues, as MaxWeight does; the myopic policy lets them fill.
    """
    operator, thin, discount, costs, _ = problem
    values, slots = np.zeros(operator.size), min(thin.depth, 1 / max(1 - discount, _LEAK))
    for _sweep in range(_OPENING_SWEEPS):
        values = operator.backup(values, discount, costs)[0]
    anchors = values.argmin(0, keepdims=True)[: not operator.can_stop]
    return operator.greedy(operator.ahead(slots * values, discount), costs), anchors
