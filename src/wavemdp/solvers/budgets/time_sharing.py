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
from wavemdp.solvers.budgets.candidates import Candidate, Search
from wavemdp.solvers.budgets.master import best_mixture
from wavemdp.solvers.chains.long_run import LongRun, long_run
from wavemdp.solvers.chains.occupancy import Occupancy, on_all_states
from wavemdp.solvers.reachability import heading

RUN = 1_000_000  # slots over which a budget should hold
EXTRA_COST = 0.025  # of the infimum, which the switches may add by default
_MOST_CYCLES = 2_000  # in such a run; more would make it no steadier to speak of
_UNSTEADY = 0.015  # of a metric; its standard deviation over such a run
_SLOW = 100  # slots of memory; a metric that is unsteady with less is just a rare event
_TOLERANCE = 1e-7  # of a distribution's mass; less is the noise of iteration
_MOST_LAPS, _MOST_HALVINGS = 100, 64  # of a cycle until it repeats, and of its rate until it fits
_SWITCH_TIMES = 3  # in a phase; at most about 5% of a switch is then left undone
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


def is_steady(search: Search, run: LongRun, occupancy: Occupancy, start: np.ndarray) -> bool:
    """Whether a run of `RUN` slots shows every bounded metric near its long-run mean.

    For a metric with deviations d from its mean, and bias H d, the variance of the mean of n
    slots is (2 E[d H d] - E[d d]) / n, and the distribution `start` shifts it by start H d / n.
    Metrics are in units of their bounds.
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
        if not abs(float(((start - weights) * bias).sum())) <= RUN * allowed:
            return False
    return True


def take_turns(
    search: Search,
    candidates: list[Candidate],
    limits: np.ndarray,
    extra: float,
    within_a_run: bool,
) -> tuple[list[Phase], list[Occupancy]] | None:
    """The phases of a cycle, and their occupancy measure; None if the regimes cannot be joined.

    A phase of n slots that starts where the one before it settled, in m, and settles in p itself,
    occupies n p + (m - p) H. The second term is the transient of a switch. Switches may add `extra`
    to the cost per slot. If `within_a_run`, they may add more, where a run of `RUN` slots needs a
    whole cycle to keep the budget.
    """
    if not (cycle := _cycle(search.operator, candidates)):
        return None
    runs, settled = cycle
    transients = [
        own._replace(weights=run.deviation(before.weights - own.weights, transpose=True))
        for run, before, own in zip(runs, settled[-1:] + settled[:-1], settled, strict=True)
    ]
    points, switches = np.array([search.point([own]) for own in settled]), search.point(transients)
    mixture = best_mixture(points, limits)
    switch_cost = max(switches[0] + float(mixture.prices @ switches[1:]), 0.0)
    # `affordable` and `cycles` count the cycles in a run.
    affordable = min(_MOST_CYCLES, RUN * extra / switch_cost if switch_cost else math.inf)
    within_budget = (points[:, 1:] <= limits + _UNSTEADY).all(axis=1)  # by itself, or nearly
    one_will_do = (within_budget & (points[:, 0] <= mixture.value + extra)).any()
    cycles = max(affordable, 1) if within_a_run and not one_will_do else affordable
    settling = np.array([_settling(*each) for each in zip(transients, settled, strict=True)])
    for _ in range(_MOST_HALVINGS):
        cycles = math.floor(cycles) if cycles >= 1 else min(cycles, affordable)
        rate = cycles / RUN
        mixture = best_mixture(points, limits - rate * switches[1:])
        if mixture.feasible and (mixture.shares >= rate * settling).all():
            parts = list(zip(transients, settled, mixture.shares.tolist(), strict=True))
            # If a run may see only the first phase, that should be one that keeps the budget.
            first = int((mixture.shares + within_budget * (cycles < 1)).argmax())
            parts = parts[first:] + parts[:first]
            occupancy = [
                own._replace(weights=np.maximum(share * own.weights + rate * transient.weights, 0))
                for transient, own, share in parts
            ]
            return [
                Phase(own.choices, share / rate * search.criterion.pace(search.operator, own))
                for own, (*_, share) in zip(occupancy, parts, strict=True)
                if share
            ], occupancy
        cycles /= 2
    return None


def _cycle(
    operator: Operator, candidates: list[Candidate]
) -> tuple[list[LongRun], list[Occupancy]] | None:
    """Each phase's chain, and where it settles when it follows the phase before it.

    That is the candidate's own long run, unless it has several closed classes to land in.
    """
    settled = [candidate.occupancy[-1] for candidate in candidates]
    homes = [denoised(own.weights) > 0 for own in settled]
    runs = [long_run(operator, own.choices, quick=True) for own in settled]
    for _ in range(_MOST_LAPS):
        last = settled[-1].weights
        for i, home in enumerate(homes):
            choices, before = settled[i].choices, settled[i - 1].weights
            if (landed := runs[i].limit(before, transpose=True))[~home].sum() > _TOLERANCE:
                # Outside its own closed classes, a candidate's choices may lead anywhere.
                way = heading(operator, home)[0]
                choices = np.where(on_all_states(operator, home), choices, way)
                runs[i] = long_run(operator, choices, quick=True)
                if (landed := runs[i].limit(before, transpose=True))[~home].sum() > _TOLERANCE:
                    return None
            settled[i] = Occupancy(choices, landed)
        if abs(settled[-1].weights - last).sum() < _TOLERANCE / 1000:
            return runs, settled
    return None


def _settling(transient: Occupancy, own: Occupancy) -> float:
    """The fewest slots that a phase may have.

    Between regimes that do not overlap, half of |(m - p) H| is the mean time that a switch takes.
    A phase lasts a few of those, and so long that n p + (m - p) H is positive.
    """
    usual = own.weights > _USUAL * own.weights.max()
    positive = float((-transient.weights[usual] / own.weights[usual]).max())
    return max(_SWITCH_TIMES * float(abs(transient.weights).sum()) / 2, positive)
