"""The plan of coupled parts: the relaxation's bound, and the best of its policies in simulation."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from wavemdp.core.policies.scores import ScorePolicy
from wavemdp.core.support.errors import ConvergenceError, ModelError
from wavemdp.planning.coupled.budgets import Adjuster, excess
from wavemdp.planning.coupled.relaxation import Relaxation
from wavemdp.planning.coupled.schedulers import Schedulers, Style
from wavemdp.planning.coupled.trials import FEWEST_RUNS, Trials
from wavemdp.planning.request import Request
from wavemdp.planning.result import Plan, relative_gap
from wavemdp.sampling.monte_carlo import Simulated

# Work is counted in about nanoseconds: of a short simulation, of all that choose the policy, and of
# all simulations, by default and where a gap is asked for.
_SHORT, _CHOOSING, _USUAL, _MOST = 1e8, 4e9, 9e9, 1.6e10
_PRICING_TIME, _CHOOSING_TIME = 0.4, 0.6  # the shares of `seconds` by which these are done
_MARKUPS = 0.5, 1, 2, 4, 8, 16  # of the limits' prices, which are tried in turn
_WIDE_GAP = 0.03  # a narrower one leaves too little for markups to gain
_SHARP = 0.05  # of the gap: an interval that reaches no further either way tells enough
_SHARPEST = 2e-4  # of the bound; the same, where the gap is tiny
_FIRST_TURNS, _LATER_TURNS = 10, 3  # of adjusting the budgets, on short and on longer simulations


class _Candidate(NamedTuple):
    cost: float  # in a short simulation, with the budgets at their prices
    style: Style
    policy: ScorePolicy


def plan_coupled(request: Request) -> Plan:
    """Bound a model by its relaxation, choose a policy, and simulate that until its gap is clear.

    The policy is judged on other random numbers than those that chose it.
    """
    network, budgets, trials = request.model.network, request.budgets, Trials(request)
    stop = None if request.seconds is None else lambda: request.out_of_time(_PRICING_TIME)
    relaxation = Relaxation(network, request.discount, budgets, stop)
    schedulers, bound = relaxation.schedulers, relaxation.bound
    style, chosen = schedulers.styles[0], len(schedulers.styles) > 1
    if chosen:  # with one style, choosing waits until the gap proves wide
        _, style, policy = _choose(request, relaxation, trials)
    else:
        policy = relaxation.policy
    adjuster = Adjuster(request, relaxation, style) if budgets else None
    work, turns = _SHORT, _FIRST_TURNS
    while True:
        if adjuster:
            found, policy = adjuster.adjust(trials, work, turns), adjuster.policy
        else:
            found = trials.simulate(policy, work, trials.seed())
        request.record(found.achieved, bound)
        too_wide, turns = _too_wide(request, found, bound), _LATER_TURNS
        if not found.settled or _unsure(request, found):
            too_wide = max(too_wide, 1.5)
        elif request.met(found.interval, bound):
            break
        left = trials.affordable(_USUAL if request.gap is None else _MOST)
        left /= turns if budgets else 1
        work = min(trials.last * np.clip(too_wide**2, 3, 50), left)
        wide = _is_wide(request, float(np.clip(bound, *found.interval)), bound)
        if not chosen and wide and left > 20 * trials.last:
            chosen, policy, work = True, _choose(request, relaxation, trials).policy, work / 2
        elif too_wide <= 1 or work < 2 * trials.last:
            break
    if budgets and (over := excess(found, budgets)[0]).max() > 0:
        broken = budgets[over.argmax()]
        raise ConvergenceError(
            f"No policy was found with {broken}: the nearest has {found.metrics[broken.metric]:.6g}"
            ". That budget can be met if the limits hold only on average, so it may be out of "
            "reach. Loosen it."
        )
    notes = _notes(request, relaxation, found)
    return request.plan("relaxation", policy, found, bound, notes, relaxation.prices)


def _choose(request: Request, relaxation: Relaxation, trials: Trials) -> _Candidate:
    """The best policy in short simulations: of each style, and then at higher prices.

    The relaxation overlooks that parts wait for each other within a slot. Where they often do,
    they are best served as if the limits had higher prices.
    """
    sign, seed, end = request.model.network.sign, trials.seed(), trials.work + _CHOOSING
    prices = relaxation.optimum.prices / (1 - (request.discount or 0))
    failures = list[ModelError]()

    def tried(schedulers: Schedulers, styles: list[Style]) -> Iterator[_Candidate]:
        for style in styles:
            policy = schedulers.policy(style)
            try:
                found = trials.simulate(policy, _SHORT, seed, FEWEST_RUNS)
            except ModelError as error:  # the greedy choice missed the actions that meet all limits
                failures.append(error)
                continue
            budgets = zip(request.budgets, prices, strict=False)
            paid = sum(price * b.sign * found.metrics[b.metric] for b, price in budgets)
            yield _Candidate(sign * found.achieved + paid, style, policy)
            if spent():
                return

    def spent() -> bool:
        return trials.work > end if request.seconds is None else request.out_of_time(_CHOOSING_TIME)

    first = relaxation.schedulers
    ranked = sorted(tried(first, first.styles), key=lambda each: each.cost)
    if not ranked:
        raise failures[0]
    best, misses = ranked[0], 0
    for markup in _MARKUPS:
        if misses > 1 or spent() or not _is_wide(request, sign * best.cost, relaxation.bound):
            break
        misses += 1
        for each in tried(relaxation.marked_up(markup), [each.style for each in ranked[:2]]):
            if each.cost < best.cost:
                best, misses = each, 0
    return best


def _is_wide(request: Request, achieved: float, bound: float) -> bool:
    """Whether markups are worth trying. Budgets need the relaxation's own prices."""
    return not request.budgets and relative_gap(achieved, bound) > (request.gap or _WIDE_GAP)


def _too_wide(request: Request, found: Simulated, bound: float) -> float:
    """The ratio of the interval's width to one that would tell enough."""
    reach, gap = np.ptp(found.interval) / 2, abs(found.achieved - bound)
    wanted = _SHARP * gap / (1 if request.seconds is None else 4)
    if request.gap is not None and request.gap * abs(bound) > gap - reach:  # it may yet be met
        wanted = min((request.gap * abs(bound) - gap) / 1.5, reach / 1.5)
    wanted = max(wanted, min(_SHARPEST, (request.gap or 1) / 10) * abs(bound))
    return float(reach / wanted) if wanted else math.inf if reach else 0


def _unsure(request: Request, found: Simulated) -> bool:
    """Whether the interval of some metric passes its budget."""
    return bool(request.budgets) and bool(np.add(*excess(found, request.budgets)).max() > 0)


def _notes(request: Request, relaxation: Relaxation, found: Simulated) -> Iterator[str]:
    gap = max(relative_gap(end, relaxation.bound) for end in found.interval)
    sign, (low, high) = request.model.network.sign, found.interval
    if sign * (relaxation.bound - found.achieved) > high - low + _SHARPEST * abs(relaxation.bound):
        yield (
            "The simulated figure beats the bound, which no policy can: the runs were too short "
            "to reach the long run, or to meet a rare cost. Trust the bound."
        )
    elif gap > (request.gap or _WIDE_GAP):
        yield (
            "The optimum may lie anywhere between the bound and what the policy achieves. The "
            "bound is loose for few parts, and for lightly loaded ones."
        )
    if not relaxation.optimum.converged:
        yield "The search for prices was cut short. The bound holds; more seconds may tighten it."
    if _unsure(request, found):
        yield "The policy keeps its budgets in the simulation, but an interval passes one."
