"""The plan of coupled parts: the relaxation's bound, and the best of its policies in simulation."""

import math
from collections.abc import Iterator

import numpy as np

from wavemdp.core.policies.scores import ScorePolicy
from wavemdp.core.support.errors import ConvergenceError, ModelError
from wavemdp.planning.coupled.relaxation import TOL, Relaxation
from wavemdp.planning.coupled.schedulers import Schedulers, Style
from wavemdp.planning.request import Request
from wavemdp.planning.result import Plan, relative_gap
from wavemdp.sampling.monte_carlo import Simulated, monte_carlo
from wavemdp.solvers.budgets.generation import Bound

_RUNS, _FEWEST_RUNS, _FEWEST_STEPS = 20, 6, 500
# Work is counted in about nanoseconds: of the first simulation, of the longest by default, of the
# longest where a gap is asked for, and of the shortest that is refused.
_FIRST, _LONGEST, _LONGEST_FOR_GAP, _TOO_LONG = 1e8, 4e9, 1.2e10, 4e10
_QUANTITY, _MOVE = 1.5, 30  # in a slot: to draw one, and to rank one where that takes a sort
_EPISODE = 16.2  # slots that `monte_carlo` gives an episode, times 1 - discount
_SHARP = 0.05  # of the gap: an interval that reaches no further either way tells enough
_SHARPEST = 1e-4  # of the bound; the same, where the gap is tiny
_MOST_ADJUSTMENTS = 12  # of the budgets that the relaxation is given
_PRICING = 0.5  # of `seconds`, for the search for prices


def plan_coupled(request: Request) -> Plan:
    """Bound a model by its relaxation, and simulate a policy until its gap is clear."""
    network = request.model.network
    network.check_supported("plan for many parts")
    tol = TOL if request.gap is None else min(max(request.gap / 100, TOL), 1e-3)
    stop = None if request.seconds is None else lambda: request.out_of_time(_PRICING)
    relaxation = Relaxation(network, request.discount, request.budgets, tol, stop)
    trials = _Trials(request, relaxation)
    while not trials.enough():
        trials.lengthen()
    if broken := [b for b in request.budgets if not _keeps(trials.found, b)]:
        raise ConvergenceError(
            f"No policy was found with {broken[0]}: the nearest has "
            f"{trials.found.metrics[broken[0].metric]:.6g}. The budget can be met if the limits "
            "hold only on average, so it may be out of reach. Loosen it."
        )
    given = trials.policy, trials.found, relaxation.bound, _notes(request, relaxation, trials.found)
    return request.plan("relaxation", *given, relaxation.prices)


class _Trials:
    """The chosen `policy`, and what was `found` in its latest simulation.

    Policies are compared on the same random numbers. The winner is then judged on new ones.
    """

    def __init__(self, request: Request, relaxation: Relaxation) -> None:
        self._request, self._relaxation = request, relaxation
        self._schedulers = Schedulers(relaxation.search, relaxation.split, relaxation.optimum)
        self._slack = np.zeros(relaxation.split.rows)
        self._optimum, self._work, self._pace = relaxation.optimum, _FIRST, 0.0
        self._style, self.policy = self._best_style()
        self.lengthen(1)

    def lengthen(self, factor: float | None = None) -> None:
        """Simulate again, by default for as long as the interval needs."""
        self._work *= factor or self._growth()
        if self._request.budgets:
            self._adjust()
        else:
            self.found = self._simulate(self.policy, self._seed())
        self._request.record(self.found.achieved, self._relaxation.bound)

    def enough(self) -> bool:
        """Whether a longer simulation would tell little more, or cannot be afforded."""
        request, found, bound = self._request, self.found, self._relaxation.bound
        kept = all(_keeps(found, budget) for budget in request.budgets)
        settled = not any("not settled" in note for note in found.notes)
        if kept and settled and (request.met(found.interval, bound) or self._too_wide() <= 1):
            return True
        return self._growth() < 2

    def _too_wide(self) -> float:
        """The ratio of the interval's width to one that would be enough."""
        (low, high), bound = self.found.interval, self._relaxation.bound
        gap, asked = abs(self.found.achieved - bound), self._request.gap
        wanted = _SHARP * gap / (1 if self._request.seconds is None else 4)
        if asked is not None and asked * abs(bound) > gap - (high - low) / 2:  # it may be met
            wanted = max(asked * abs(bound) - gap, 0) / 1.5
        wanted = max(wanted, min(_SHARPEST, (asked or 1) / 10) * abs(bound))
        return (
            (high - low) / 2 / wanted
            if wanted
            else math.inf * (high > low or 0)
            if high > low
            else 0
        )

    def _growth(self) -> float:
        """By how much the next simulation should be longer, within what is left."""
        request = self._request
        if request.seconds is None:
            longest = _LONGEST if request.gap is None else _LONGEST_FOR_GAP
        else:
            longest = 0.8 * (request.seconds - request.elapsed()) / self._pace
        longest /= 3 if request.budgets else 1
        done = max(self._work, self.found.runs * self.found.steps * self._slot(self.policy))
        wanted = min(max(1.5 * min(self._too_wide(), 100) ** 2, 4), 100)
        return min(wanted, longest / done) * (done / self._work if longest >= 2 * done else 1)

    def _best_style(self) -> tuple[Style, ScorePolicy]:
        """The style whose policy does best in a short simulation, at the budgets' prices."""
        styles, seed = self._schedulers.styles, self._seed()
        if len(styles) == 1:
            return styles[0], self._schedulers.policy(styles[0])
        sign, prices = self._request.model.network.sign, self._optimum.prices
        slots = 1 / (1 - (self._request.discount or 0))
        tried, failure = list[tuple[float, Style, ScorePolicy]](), ModelError()
        for style in styles:
            if tried and self._request.out_of_time(_PRICING):
                break
            policy = self._schedulers.policy(style)
            try:
                found = self._simulate(policy, seed)
            except ModelError as error:  # the greedy choice missed the actions that meet all limits
                failure = error
                continue
            budgets = zip(self._request.budgets, prices, strict=False)
            paid = sum(price * b.sign * found.metrics[b.metric] for b, price in budgets)
            tried.append((sign * found.achieved + slots * paid, style, policy))
        if not tried:
            raise failure
        return min(tried, key=lambda each: each[0])[1:]

    def _adjust(self) -> None:
        """Move the relaxation's budgets until the simulated policy just keeps the real ones.

        The policy keeps the limits in every slot, so it uses more or less than the relaxation.
        """
        request, relaxation = self._request, self._relaxation
        search, budgets, seed = relaxation.search, request.budgets, self._seed()
        rows, best = slice(len(budgets)), None
        for turn in range(_MOST_ADJUSTMENTS if self._work <= _FIRST else 3):
            found = self.found = self._simulate(self.policy, seed)
            over, noise = np.array([_excess(found, budget) for budget in budgets]).T
            cost = request.model.network.sign * found.achieved
            if all(_keeps(found, budget) for budget in budgets):
                if best is None or cost < best[0]:
                    best = cost, self.policy, found, self._optimum, self._slack
                spare = np.maximum(-over - 3 * noise, 0) @ self._optimum.prices[rows]
                if spare <= _SHARPEST * abs(self._optimum.value):
                    break
            if request.out_of_time() and best:
                break
            step, slack = over + noise, self._slack.copy()
            used = np.minimum((self._optimum.shares @ self._optimum.planes.usage)[rows], slack[rows])
            step *= 1 if best else 1.5**turn
            for _ in range(_MOST_ADJUSTMENTS):
                slack[rows] = np.where(step > 0, used, self._slack[rows]) - step
                optimum = search.maximise(self._optimum.prices, slack, TOL, search.allowance(_LONGEST / 4))
                if not search.infeasible(optimum.value):
                    self._optimum, self._slack = optimum, slack
                    break
                step = step / 2
            else:
                break
            self.policy = Schedulers(search, relaxation.split, optimum).policy(self._style)
        if best:
            _, self.policy, self.found, self._optimum, self._slack = best
        else:
            self.found = self._simulate(self.policy, seed)

    def _simulate(self, policy: ScorePolicy, seed: int) -> Simulated:
        """Runs that take about the current amount of work."""
        request, slot = self._request, self._slot(policy)
        fewest = _FEWEST_STEPS if request.discount is None else _EPISODE / (1 - request.discount)
        if _FEWEST_RUNS * fewest * slot > max(_TOO_LONG, 1e9 * (request.seconds or 0)):
            raise ModelError(
                f"At discount {request.discount}, an episode of this model takes too long to "
                'simulate. Use criterion="average", a lower discount, or more seconds.'
            )
        runs = int(np.clip(self._work / slot / fewest, _FEWEST_RUNS, _RUNS))
        steps = max(int(self._work / slot / runs), _FEWEST_STEPS if request.discount is None else 1)
        began = request.elapsed()
        found = monte_carlo(
            request.model, policy, steps=steps, runs=runs, discount=request.discount, seed=seed
        )
        self._pace = (request.elapsed() - began) / (runs * max(steps, fewest) * slot)
        return found

    def _slot(self, policy: ScorePolicy) -> float:
        """The work of one slot."""
        network = self._request.model.network
        moves = sum(len(values) - 1 for values in network.actions.variables.values())
        if len(policy.limits) > 1 or policy.total or moves > len(policy.scores):
            sorts = 1 + (len(policy.total.spans) if policy.total else 0)
            terms = sum(len(limit.terms) for limit in policy.limits)
            return 100 + _QUANTITY * len(network.nodes) + _MOVE * sorts * (moves + terms / 3)
        return 100 + _QUANTITY * len(network.nodes)

    def _seed(self) -> int:
        return int(self._request.rng.integers(1 << 63))


def _excess(found: Simulated, budget: Bound) -> tuple[float, float]:
    """How far a simulated metric is over its budget, and half the width of its interval."""
    low, high = found.intervals[budget.metric]
    return budget.sign * (found.metrics[budget.metric] - budget.limit), (high - low) / 2


def _keeps(found: Simulated, budget: Bound) -> bool:
    return _excess(found, budget)[0] <= 1e-9 * abs(budget.limit)


def _notes(request: Request, relaxation: Relaxation, found: Simulated) -> Iterator[str]:
    gap = max(relative_gap(end, relaxation.bound) for end in found.interval)
    if request.gap is not None and gap > request.gap:
        yield f"The gap of {request.gap:.3g} was not reached: {gap:.3g} is certified."
    if gap > (request.gap or 0.05):
        yield (
            "The optimum may lie anywhere between the bound and what the policy achieves. The "
            "bound is loose for few parts, and for lightly loaded ones."
        )
    if not relaxation.optimum.converged:
        yield "The search for prices was cut short. The bound holds; more seconds may tighten it."
