"""The plan with one belief over all hidden states: a search and the bounds take turns."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from wavemdp.core.support import progress
from wavemdp.core.support.errors import ConvergenceError
from wavemdp.planning.hidden.delay import delay_bounds
from wavemdp.planning.hidden.grid import grid_bounds
from wavemdp.planning.hidden.parts import entangled, relaxed_bounds
from wavemdp.planning.hidden.points import controllers
from wavemdp.planning.hidden.pomdp import Pomdp, Step
from wavemdp.planning.request import Request
from wavemdp.planning.result import Plan
from wavemdp.solvers.certificate import largest
from wavemdp.solvers.exact import evaluate

_DEFAULT_GAP = 1e-5  # at which the work ends, unless a gap is asked for
# Without `seconds`, the nanoseconds of counted work: by default, and when a gap is asked for.
_DEFAULT_WORK, _MOST_WORK = 5e9, 20e9
_MOST_ON_GRID = 16  # hidden values; with more, no grid that fits is fine enough to be of use
_TRAILING = 0.15  # the share of work of a bound that is behind the other
_SEARCHING = 0.95  # of `seconds`; the rest is for the exact evaluation
_NEGLIGIBLE = 1e-9  # of the largest cost; a gap that small is closed, even if the bound is zero
_BETTER = 1e-7  # relative; a later controller is larger, so it must gain more than rounding


@dataclass(eq=False)
class _Method:
    """A method under way, and all the work that it has done."""

    name: str
    steps: Iterator[Step]
    work: float = 0.0
    coming: float = 0.0


def plan_jointly(request: Request) -> Plan:
    """Improve the controller and the bound in turns, and then evaluate the controller exactly."""
    network = request.model.network
    pomdp, sign = Pomdp(network), network.sign
    discount = 1.0 if request.discount is None else request.discount
    search = _Method("point-based controller", controllers(pomdp, discount, request.rng))
    leader = _Method("delayed-state bound", delay_bounds(pomdp, discount))
    methods = [search, leader]
    if pomdp.hidden <= _MOST_ON_GRID:
        methods.append(_Method("belief-grid bound", grid_bounds(pomdp, discount)))
    if len(network.parts) > 1 and not entangled(network):
        methods.insert(1, _Method("relaxation bound", relaxed_bounds(request)))
    achieved, bound, policy, work = math.inf, -math.inf, None, 0.0
    budget = _DEFAULT_WORK if request.gap is None else _MOST_WORK
    negligible = _NEGLIGIBLE * largest(pomdp.costs)
    while methods:
        known = policy is not None and bound > -math.inf
        if known and (
            request.met([achieved], bound, _DEFAULT_GAP) or achieved - bound <= negligible
        ):
            break
        if request.seconds is not None:  # the work that the time holds, at the pace so far
            budget = work * _SEARCHING * request.seconds / request.elapsed()
        fitting = [each for each in methods if work + each.coming <= budget]
        if not fitting and (known or (policy is None and work > max(budget, _MOST_WORK))):
            break
        method = min(
            fitting or [leader if policy else search],
            key=lambda m: (m.work + m.coming) / (1 if m in (search, leader) else _TRAILING),
        )
        if (step := next(method.steps, None)) is None:
            methods.remove(method)
            if method is search and policy is None:
                break
            continue
        work, method.work, method.coming = work + step.work, method.work + step.work, step.coming
        before = achieved, bound
        if step.bound > bound:
            bound, leader = step.bound, method
        if step.achieved + _BETTER * abs(step.achieved) < achieved:
            achieved, policy = step.achieved, step.policy
        if (achieved, bound) != before and math.isfinite(achieved - bound):
            request.record(sign * achieved, sign * bound)
        progress.report("Planning", work, max(budget, work))
    if policy is None:
        raise ConvergenceError("No controller could be evaluated: the model mixes too slowly.")
    controller = policy()
    exact = evaluate(request.model, controller, discount=discount, criterion=request.criterion)
    value = exact.start_value if exact.start_gain is None else exact.start_gain
    name = f"{search.name}, {leader.name}"
    notes = request.missed([value], sign * bound)
    return request.plan(name, controller, (value, exact.metrics), sign * bound, notes)
