"""The least cost within bounds on metrics: from the best mixture of candidates to one policy."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from wavemdp.core.arrays import Dense
from wavemdp.core.language.model import Model
from wavemdp.core.results import Solution
from wavemdp.core.support.errors import ConvergenceError, ModelError
from wavemdp.solvers.budgets import time_sharing
from wavemdp.solvers.budgets.blending import approaches, blend, mixed
from wavemdp.solvers.budgets.candidates import Candidate, points_of, policy_of
from wavemdp.solvers.budgets.generation import Bound, Generation, slot_size
from wavemdp.solvers.budgets.master import Mixture, best_mixture
from wavemdp.solvers.budgets.time_sharing import EXTRA_COST, Phase, is_steady, overlap
from wavemdp.solvers.certificate import DEFAULT_AIM, Certificate
from wavemdp.solvers.chains.long_run import long_run
from wavemdp.solvers.chains.occupancy import Occupancy, opening
from wavemdp.solvers.criteria.criterion import Criterion

_TOLERANCE = 1e-7  # of a bound; a metric that exceeds it by less, from rounding, keeps it
_NEVER_MEET = 1e-4  # a smaller overlap makes a blend whose long run is not worth finding
_NEGLIGIBLE = 0.1  # of the extra cost that switching may add
_MARGIN = 4 * EXTRA_COST  # of the cost; a regime that is this much worse is soon left
_APART = 0.1  # with a larger overlap, taking turns would make a run no steadier


class _Proposal(NamedTuple):
    """A policy that may do what the best mixture does."""

    choices: np.ndarray
    occupancy: list[Occupancy] | None = None  # if it is known already
    phases: tuple[Phase, ...] = ()
    extra: float = 0.0  # the cost per slot that it is meant to add to the mixture's


def solve_within(
    model: Model, criterion: Criterion, bounds: list[Bound], tol: float | None
) -> Solution:
    """The best policy that keeps the bounds, from the model's start.

    Its own cost is an upper bound on the optimum, and the prices give a floor. The error is that
    of its evaluation, plus its cost above the floor, plus the priced excess over the bounds.
    """
    problem = Generation(model, criterion, bounds, (tol or DEFAULT_AIM) / criterion.slots / 4)
    search, prices, sign = problem.search, problem.mixture.prices, model.network.sign
    dearest = float(abs(points_of(problem.candidates)[:, 0]).max())
    scale = criterion.slots * (dearest or slot_size(search.operator, model.network.objective))

    def distance(cost: float, metrics: np.ndarray) -> float:
        over = np.maximum(metrics - problem.limits, 0)
        if (over > _TOLERANCE).any():
            return math.inf
        return criterion.slots * (max(cost - problem.floor, 0) + float(prices @ over))

    best = problem.mixture.shares @ points_of(problem.candidates)
    Certificate(distance(best[0], best[1:]), scale).require(tol)
    slack = DEFAULT_AIM * scale if tol is None else tol / 4
    for choices, occupancy, phases, extra in _proposals(problem, tol):
        point = search.point(occupancy or criterion.occupancy(search.operator, choices))
        if distance(point[0], point[1:]) > distance(best[0] + extra, best[1:]) + slack:
            continue  # it does not do what it was built to do
        policy = policy_of(model, criterion.by_slot(choices), criterion.horizon is not None)
        result = criterion.evaluate(model, policy, tol)
        cost = sign * result.achieved
        error = result.error_bound + distance(cost / criterion.slots, point[1:])
        if tol is not None or not phases:  # by default, time sharing may cost some percent
            Certificate(error, scale).require(tol)
        if len(phases) > 1:
            turns = tuple((Dense(policy.states, each.choices), each.slots) for each in phases)
            result = replace(result, policy=replace(policy, schedule=turns))
        if len(phases) > 1 or (phases and extra > DEFAULT_AIM * min(scale, 1)):
            result = replace(result, notes=(_time_sharing_note(problem, phases, sign),))
        by_metric = dict.fromkeys((bound.metric for bound in bounds), 0.0)
        for bound, price in zip(bounds, prices / problem.units, strict=True):
            by_metric[bound.metric] += float(price)
        details = {"prices": by_metric}
        return replace(result, gain=result.start_gain, error_bound=error, details=details)
    raise ModelError(
        f"The best cost within these bounds, {sign * best[0]:.7g}, needs a choice at the start "
        "between policies that part for good, or all but. No single stationary policy was found "
        "that comes close to it. A discount below 1 or a horizon always has one; "
        "wavemdp.frontier gives the policies to choose between."
    )


def _proposals(problem: Generation, tol: float | None) -> Iterator[_Proposal]:
    """The blend of the mixture does what the mixture does, except in the long run.

    There, the candidates may have regimes of their own. If they can reach each other's, they take
    turns. If they cannot, the start must lead to each with the right chance.
    """
    criterion, operator = problem.search.criterion, problem.search.operator
    used, shares = _used(problem.candidates, problem.mixture)
    occupancy, usual = mixed(used, shares), used[shares.argmax()].choices
    if criterion.horizon is not None:
        slots = groupby(sorted(occupancy, key=lambda each: each.time), lambda each: each.time)
        yield _Proposal(np.array([blend(operator, list(at), usual[time]) for time, at in slots]))
        return
    blended = blend(operator, occupancy, usual)
    if criterion.name != "average":
        yield _Proposal(blended)
        return
    if overlap(used) > _NEVER_MEET:
        with suppress(ConvergenceError):  # it is too slow to be of use
            run = long_run(operator, blended, quick=True)
            own = Occupancy(blended, run.limit(opening(operator, blended, 1.0)[1], transpose=True))
            if not is_steady(problem.search, run, own, own.weights):
                yield from _taking_turns(problem, _steady(problem), tol)
            yield _Proposal(blended, [own])
    else:
        yield from _taking_turns(problem, _steady(problem), tol)
    yield from _taking_turns(problem, used, tol, apart=1.0)
    yield _Proposal(
        blend(operator, occupancy, blend(operator, approaches(operator, used, shares), usual))
    )


def _used(candidates: list[Candidate], mixture: Mixture) -> tuple[list[Candidate], np.ndarray]:
    """The candidates that have a share in a mixture, beyond rounding, and those shares."""
    parts = mixture.shares * np.maximum(abs(points_of(candidates)[:, 1:]).max(axis=1), 1)
    (places,) = (parts > 1e-12).nonzero()
    return [candidates[place] for place in places], mixture.shares[places]


def _steady(problem: Generation) -> list[Candidate]:
    """The candidates of the best mixture of those that soon enter one regime, and stay in it.

    At prices where two regimes nearly tie, a candidate may drift between them instead. It is
    replaced by the optimum at prices that clearly favour its regime, or else left out.
    """
    search, left, replace_them = problem.search, list(problem.candidates), True

    def drifts(candidate: Candidate, start: np.ndarray) -> bool:
        try:
            run = long_run(search.operator, candidate.choices, quick=True)
            return not is_steady(search, run, candidate.occupancy[0], start)
        except ConvergenceError:
            return True

    while left and (mixture := best_mixture(points_of(left), problem.limits)).feasible:
        used, _ = _used(left, mixture)
        start = np.mean([each.occupancy[0].weights for each in used], axis=0)
        if not (drifting := [each for each in used if drifts(each, start)]):
            return used
        left = [each for each in left if all(each is not other for other in drifting)]
        if replace_them and len(used) > 1 and overlap(used) < _APART:
            left += [_favoured(problem, each, used) for each in drifting]
        replace_them = False
    return []


def _favoured(problem: Generation, candidate: Candidate, used: list[Candidate]) -> Candidate:
    """The optimum at prices under which a candidate beats the others in use by a clear margin."""
    others = points_of([each for each in used if each is not candidate]).mean(axis=0)
    away, margin = (others - candidate.point)[1:], _MARGIN * abs(problem.mixture.value)
    prices = np.maximum(problem.mixture.prices + margin * away / ((away @ away) or 1), 0)
    return problem.search.corner(np.append(1.0, prices), DEFAULT_AIM * margin or DEFAULT_AIM)[0]


def _taking_turns(
    problem: Generation, regimes: list[Candidate], tol: float | None, apart: float = _APART
) -> Iterator[_Proposal]:
    """The policy in which some candidates take turns, if they are apart and good enough."""
    if len(regimes) < 2 or overlap(regimes) > apart:
        return
    least, limits, search = problem.mixture.value, problem.limits, problem.search
    allowed = EXTRA_COST * abs(least) or DEFAULT_AIM
    allowed = allowed if tol is None else min(allowed, tol / 2)
    for each in regimes:  # if the others have a tiny share, it is steadier to do without them
        if (each.point[1:] <= limits).all() and each.point[0] - least <= _NEGLIGIBLE * allowed:
            yield _Proposal(
                each.choices, None, (Phase(each.choices, math.inf),), each.point[0] - least
            )
    extra = allowed - (best_mixture(points_of(regimes), limits).value - least)
    if extra > 0 and (found := time_sharing.take_turns(search, regimes, limits, extra, not tol)):
        phases, occupancy = found
        choices = blend(search.operator, occupancy, phases[0].choices)
        added = search.point(occupancy)[0] - least
        if tol is None or added <= 1.5 * allowed:
            yield _Proposal(choices, None, tuple(phases), added)


def _time_sharing_note(problem: Generation, phases: tuple[Phase, ...], sign: float) -> str:
    prices = zip(problem.bounds, problem.mixture.prices, strict=True)
    binding = " and ".join(str(bound) for bound, price in prices if price) or "the budget"
    cycle = sum(phase.slots for phase in phases)
    if len(phases) == 1:
        remedy = "stays in one regime, which costs little more"
    else:
        remedy = f"takes turns by the clock, so it keeps the budget over each {cycle:,.0f} slots"
    return (
        f"Within {binding}, the optimum shares its time between regimes that hardly meet, such as "
        "an empty buffer and a full one. The usual cause is that the budget cannot carry the load. "
        f"The best cost, {sign * problem.mixture.value:.7g}, is only approached by ever rarer "
        f"switches. This policy {remedy}."
    )
