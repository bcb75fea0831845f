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
from wavemdp.planning.hidden.pomdp import Finding, Pomdp
from wavemdp.planning.request import Request
from wavemdp.planning.result import Plan
from wavemdp.solvers.certificate import largest
from wavemdp.solvers.exact import evaluate

_DEFAULT_GAP = 1e-5  # at which the work ends, unless a gap is asked for
_NEGLIGIBLE = 1e-9  # of the largest cost; a gap that small is closed, even if the bound is zero
# Without `seconds`, the nanoseconds of counted work: by default, and when a gap is asked for.
_DEFAULT_WORK, _MOST_WORK = 5e9, 20e9
_MOST_ON_GRID = 16  # hidden values; with more, no grid that fits is fine enough to be of use
_TRAILING = 0.15  # the share of work of a bound that is behind another
_SEARCHING = 0.95  # of `seconds`, since the work of a step is only estimated
_EVALUATING = 2  # the exact evaluation takes about this many times the work of making a controller
_BETTER = 0.005  # of the gap; a later controller is larger, so it must gain at least this


@dataclass(eq=False)
class _Method:
    """A method under way: all the work that it has done, and that which its next result takes."""

    name: str
    steps: Iterator[Finding]
    work: float = 0.0
    coming: float = 0.0
    seconds: float = 1e-6  # that its work took; never zero, since it divides


class _Turns:
    """Gives each step to the method that has had least work. Figures are in costs.

    `best` is the step with the best controller, and `leader` the method with the best `bound`.
    """

    def __init__(self, request: Request, pomdp: Pomdp, discount: float) -> None:
        self._request, self._negligible = request, _NEGLIGIBLE * largest(pomdp.costs)
        self.search = _Method("point-based controller", controllers(pomdp, discount, request.rng))
        self.leader = _Method("delayed-state bound", delay_bounds(pomdp, discount))
        self._methods = [self.search, self.leader]
        if pomdp.hidden <= _MOST_ON_GRID:
            self._methods.append(_Method("belief-grid bound", grid_bounds(pomdp, discount)))
        if len(pomdp.network.parts) > 1 and not entangled(pomdp.network):
            self._methods.append(_Method("relaxation bound", relaxed_bounds(request)))
        self.best, self.bound, self._work = Finding(0, 0), -math.inf, 0.0

    def following(self) -> _Method | None:
        """The method whose turn it is; None when the gap is met, or no step can be afforded."""
        request, achieved = self._request, self.best.achieved
        if self.bound == -math.inf:
            return self.leader
        if achieved == math.inf:  # whatever it takes, within reason
            hopeful = self.search in self._methods and self._work < _MOST_WORK
            return self.search if hopeful else None
        if achieved - self.bound <= self._negligible:
            return None
        if request.met([achieved], self.bound, _DEFAULT_GAP):
            return None
        budget = _DEFAULT_WORK if request.gap is None else _MOST_WORK
        if request.seconds is not None:  # the search sets the pace, since it compiles nothing
            seconds = max(_SEARCHING * request.seconds - request.elapsed(), 0)
            budget = self._work + seconds * self.search.work / self.search.seconds
        progress.report("Planning", min(self._work, budget), budget)
        left = budget - self._work - _EVALUATING * self.best.work

        def used(method: _Method) -> float:
            share = 1 if method in (self.search, self.leader) else _TRAILING
            return (method.work + method.coming / 2) / share

        return min((m for m in self._methods if m.coming < left), key=used, default=None)

    def take(self, method: _Method) -> None:
        """Take one step, and keep what it improves."""
        began = self._request.elapsed()
        if (step := next(method.steps, None)) is None:
            self._methods.remove(method)
            return
        self._work += step.work
        method.seconds += self._request.elapsed() - began
        method.work, method.coming = method.work + step.work, step.coming
        before = self.best.achieved, self.bound
        if step.bound > self.bound:
            self.bound, self.leader = step.bound, method
        if step.policy and step.achieved + _BETTER * (step.achieved - self.bound) < before[0]:
            self.best = step
        if self.best.policy and (self.best.achieved, self.bound) != before:
            sign = self._request.model.network.sign
            self._request.record(sign * self.best.achieved, sign * self.bound)


def plan_jointly(request: Request) -> Plan:
    """Improve the controller and the bound in turns, and then evaluate the controller exactly."""
    network, discount = request.model.network, 1.0 if request.discount is None else request.discount
    turns = _Turns(request, pomdp := Pomdp(network), discount)
    while method := turns.following():
        turns.take(method)
    if turns.best.policy is None:
        raise ConvergenceError("No controller could be evaluated: the model mixes too slowly.")
    controller = turns.best.policy()
    exact = evaluate(request.model, controller, discount=discount, criterion=request.criterion)
    name = f"{turns.search.name}, {turns.leader.name}"
    # Where no slot costs less than nothing, a bound needs no allowance below zero.
    bound = max(turns.bound, 0.0) if pomdp.costs.min() >= 0 else turns.bound
    bound = min(bound, network.sign * exact.achieved)  # the evaluation's own error could cross it
    figures = exact.achieved, exact.metrics
    return request.plan(name, controller, figures, network.sign * bound + 0.0, exact.notes)
