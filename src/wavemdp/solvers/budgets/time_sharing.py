"""Long-run optima that share their time between regimes that hardly meet.

If a budget cannot carry the load, the least mean backlog is approached by serving everything
for a while, and then resting at a full buffer for a while. The rarer the switches, the lower the
cost, so the infimum has no policy, and one that comes close breaks the budget in any real run.
Here the regimes take turns by the clock, as often as a small extra cost allows.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wavemdp.core.operator import Operator
from wavemdp.solvers.budgets.blending import denoised
from wavemdp.solvers.budgets.candidates import Candidate, Search, points_of
from wavemdp.solvers.budgets.master import best_mixture
from wavemdp.solvers.chains.long_run import LongRun, long_run
from wavemdp.solvers.chains.occupancy import Occupancy, on_all_states
from wavemdp.solvers.reachability import heading

RUN = 1_000_000  # slots over which a budget should hold
EXTRA_COST = 0.025  # of the infimum, which the switches may add by default
_MOST_CYCLES = 2_000  # in such a run; more would make it no steadier to speak of
_UNSTEADY = 0.01  # of a metric; its standard deviation over such a run
_SLOW = 100  # slots of memory; a metric that is unsteady with less is just a rare event
_SAME = 1e-7  # distributions that differ by less in all are the same
_USUAL = 1e-6  # of the heaviest state's weight; lighter ones do not set a phase's length


class Phase(NamedTuple):
    """A candidate that is followed for some slots of each cycle."""

    choices: np.ndarray
    slots: float


def overlap(candidates: Sequence[Candidate]) -> float:
    """The least share of its long run that a candidate spends where another one does."""
    weights = np.array([denoised(candidate.occupancy[-1].weights) for candidate in candidates])
    shared = np.minimum(weights, weights.sum(axis=0) - weights).sum(axis=1)
    return float(shared.min()) if len(candidates) > 1 else 1.0


def is_steady(search: Search, run: LongRun, occupancy: Occupancy) -> bool:
    """Whether a run of `RUN` slots shows every bounded metric near its long-run mean.

    For a metric with deviations d from its mean, and bias H d, the variance of the mean of n
    slots is (2 E[d H d] - E[d d]) / n. Metrics are in units of their bounds.
    """
    weights = occupancy.weights
    for costs in search.costs[1:]:
        means = search.operator.mean(occupancy.choices, costs)
        gains, bias = run.gain_and_bias(means)
        deviations = means - gains
        square = float((weights * deviations * deviations).sum())
        variance = 2 * float((weights * deviations * bias).sum()) - square
        allowed = _UNSTEADY * max(1.0, abs(float((weights * means).sum())))
        if not variance <= max(RUN * allowed**2, 2 * _SLOW * square):
            return False
    return True


def take_turns(
    search: Search, candidates: list[Candidate], limits: np.ndarray, extra: float, in_a_run: bool
) -> tuple[list[Phase], list[Occupancy]] | None:
    """The phases of a cycle, and their occupancy measure; None if the regimes cannot be joined.

    A phase of n slots that starts where the one before it settled, in m, and settles in p itself,
    occupies n p + (m - p) H. The second term is the price of a switch. Switches may add `extra`
    to the cost per slot. If `in_a_run`, a run of `RUN` slots holds whole cycles, at least one.
    """
    operator, regimes = search.operator, []
    settled = [candidate.occupancy[-1].weights for candidate in candidates]
    for candidate, before, own in zip(candidates, np.roll(settled, 1, 0), settled, strict=True):
        if not (entered := _entered(operator, candidate.choices, before, own)):
            return None
        choices, run = entered
        regimes.append(Occupancy(choices, run.deviation(before - own, transpose=True)))
    points, switches = points_of(candidates), search.point(regimes)
    mixture = best_mixture(points, limits)
    price = max(switches[0] + float(mixture.prices @ switches[1:]), 0.0)
    cycles = min(_MOST_CYCLES, RUN * extra / price if price else math.inf)  # in a run
    cycles = max(cycles, 1) if in_a_run else cycles
    settling = np.array(
        [_settling(way.weights, p) for way, p in zip(regimes, settled, strict=True)]
    )
    for _ in range(64):  # each try halves the rate of switching
        cycles = math.floor(cycles) if cycles > 1 else cycles
        rate = cycles / RUN
        mixture = best_mixture(points, limits - rate * switches[1:])
        if mixture.feasible and (mixture.shares >= 2 * rate * settling).all():
            parts = list(zip(regimes, settled, mixture.shares.tolist(), strict=True))
            return [Phase(way.choices, share / rate) for way, _, share in parts], [
                way._replace(weights=np.maximum(share * own + rate * way.weights, 0))
                for way, own, share in parts
            ]
        cycles /= 2
    return None


def _entered(
    operator: Operator, choices: np.ndarray, before: np.ndarray, own: np.ndarray
) -> tuple[np.ndarray, LongRun] | None:
    """Choices that lead from the distribution `before` to a candidate's `own`, and their chain."""
    home = denoised(own) > 0
    for steer in False, True:
        if steer:  # outside its own closed classes, a candidate's choices may lead anywhere
            choices = np.where(on_all_states(operator, home), choices, heading(operator, home)[0])
        run = long_run(operator, choices, quick=True)
        if abs(run.limit(before, transpose=True) - own).sum() < _SAME:
            return choices, run
    return None


def _settling(way: np.ndarray, own: np.ndarray) -> float:
    """The slots that a phase takes to settle: the least n with n p + (m - p) H >= 0."""
    usual = own > _USUAL * own.max()
    return float((-way[usual] / own[usual]).max(initial=0))
