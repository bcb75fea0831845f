"""Policy iteration with exact evaluation (Howard 1960), for models whose chains are thin.

On the way to the optimum, a policy may have several closed classes, or a regime that it takes
10^500 slots to leave. Its bias then does not exist, or overflows. So the average criterion is
solved with a discount that is closer to 1 than rounding can tell, and keeps all values finite.
"""

import math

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
_TIE = 1e-11  # of the rate; a smaller improvement changes no action
_OPENING_SWEEPS = 3  # enough for a packet's path through a few queues to show in the values
_SWEEP_WORK = 10, 1e5  # multiplications in a front that a backup's pair, and its call, cost
_TRAPPED = 1e3  # crossings of the graph; a state that needs longer to reach the anchor is stuck


def optimise(
    operator: Operator,
    thin: Thin,
    discount: float,
    tol: float,
    costs: Costs | None,
    start: Iterate | None,
) -> Iterate:
    """Evaluate and improve a policy until no action gains more than rounding or a tie."""
    leak = max(1 - discount, _LEAK)
    accuracy = tol / 16 * (1 - discount or 1)
    # Between two factorisations, backups run for about as long as one takes. They move a
    # switching curve by many levels, where one improvement moves it by a few.
    pair, call = _SWEEP_WORK
    sweeps = int(thin.elimination.multiplications / (pair * operator.rows.size + call))
    if start is not None and start.choices is not None and start.anchored is not None:
        choices, anchored, anchors = start.choices, start.anchored, start.anchored.anchors
    else:
        choices, anchors = _opening(operator, discount, min(thin.depth, 1 / leak), costs)
        anchored = None
    seen: set[int] = set()
    toll: float | None = None
    before = steered_at = math.inf
    while True:
        shares, means = operator.shares(choices), operator.mean(choices, costs)
        anchored = anchored or Anchored(thin.chain(shares), leak, anchors)
        values, rate = anchored.relative_values(means)
        if toll:
            values += toll * anchored.slots
        noise = _TIE * abs(rate)
        policy = operator, discount, costs, shares, means, min(accuracy, noise)
        better = _improvable(values, *policy)
        progress.report("Solving", int((~better).sum()), len(better))
        key, stalled = hash(choices.tobytes()), before - noise <= rate
        done = not better.any() or key in seen

        # Where two regimes have the same gain, rounding favours each in turn, or leaves both in
        # the policy. A tiny toll on every slot away from the anchor breaks that tie.
        if (
            discount == 1
            and toll is None
            and (key in seen or ((done or stalled) and anchored.traps))
        ):
            seen, toll = set(), noise or _TIE * float(np.ptp(means))
            continue
        if done:
            return Iterate(values, rate, choices, anchored)
        seen.add(key)

        # Improvement frees a trapped regime by one level at a time, so once the rate has stopped
        # falling, such a regime is steered to the best state. That is no improvement step, and
        # it is done only once at each rate, so that the iteration still ends.
        spread = float(np.ptp(values))
        trapped = discount == 1 and spread > _TRAPPED * thin.depth * np.ptp(means)
        if trapped and stalled and rate < steered_at - noise:
            seen = set()
            way, away = heading(operator, values == values.min())
            stuck = np.isfinite(away) & (values > values.min() + spread / 2)
            choices, steered_at = np.where(on_all_states(operator, stuck), way, choices), rate
        else:
            swept = values
            for _ in range(sweeps):
                swept = operator.backup(swept, discount, costs)[0] - rate
            if sweeps and (further := _improvable(swept, *policy)).any():
                values, better = swept, further
            greedy = operator.greedy(operator.ahead(values, discount), costs)
            choices = np.where(on_all_states(operator, better), greedy, choices)
        before, anchors, anchored = rate, anchored.anchors, None


def _opening(
    operator: Operator, discount: float, slots: float, costs: Costs | None
) -> tuple[np.ndarray, np.ndarray]:
    """The first policy, and its anchor.

    It acts as if a change in the cost of the next few slots lasted for `slots`. That drains the
    queues, as MaxWeight does, whereas the myopic policy often lets them fill.
    """
    values = np.zeros(operator.size)
    for _ in range(_OPENING_SWEEPS):
        values = operator.backup(values, discount, costs)[0]
    anchors = values.argmin(0, keepdims=True)[: not operator.can_stop]
    return operator.greedy(operator.ahead(slots * values, discount), costs), anchors


def _improvable(
    values: np.ndarray,
    operator: Operator,
    discount: float,
    costs: Costs | None,
    shares: np.ndarray,
    means: np.ndarray,
    tie: float,
) -> np.ndarray:
    """The stored states where the best Q-value beats that of the policy with `shares`."""
    own = means + np.einsum("as,as->s", shares, operator.ahead(values, discount))
    best = operator.backup(values, discount, costs)[0]
    return own - best > tie + 2 * ROUNDING * (abs(own) + abs(means))
