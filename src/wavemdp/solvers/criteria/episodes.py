"""The criterion of an episode's total cost: discount 1.

An episode ends by a stop rule, or by coming to *rest* among states where nothing costs anything
ever again, as in an absorbing goal state. A policy is *proper* if all its episodes end.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from wavemdp.core.language.model import Model
from wavemdp.core.operator import Operator
from wavemdp.core.operator.program import Program
from wavemdp.core.policies.policy import Policy
from wavemdp.core.results import Solution
from wavemdp.core.support.errors import ModelError
from wavemdp.core.support.storage import saved
from wavemdp.solvers import certificate
from wavemdp.solvers.certificate import ROUNDING, Certificate, largest
from wavemdp.solvers.chains.long_run import LongRun, long_run
from wavemdp.solvers.chains.occupancy import Occupancy
from wavemdp.solvers.criteria.criterion import Criterion, Subproblem, Weights
from wavemdp.solvers.policy_iteration import multichain
from wavemdp.solvers.policy_iteration.iterate import Iterate
from wavemdp.solvers.policy_iteration.multichain import Evaluation, taken
from wavemdp.solvers.reachability import distances, heading, stop_chances

_SWEEPS = 50  # of value iteration, for the first guess
_NEVER_ENDS = "under this policy, an episode never ends"


class EndlessError(ModelError):
    """An episode that may go on at a cost for ever."""


@saved("episodes")
@dataclass(frozen=True)
class Episodes(Criterion):
    name = "total"
    discount = 1.0
    horizon = None

    def operator(self, model: Model) -> Operator:
        return Operator.of(model.network, reduce=False)

    def solve(self, model: Model, tol: float | None) -> Solution:
        operator = self.operator(model)
        found = _optimise(operator, None, None)
        # A tie may be a loop that costs nothing, and never collects what the values promise.
        first = found.first_best()
        costly = (operator.mean(first) != 0) | (found.bias != 0)
        choices = np.where(_ending(operator.chain(first), costly)[1], first, found.choices)
        bound = _proof(found, optimal=True).require(tol)
        return self.from_arrays(model, found.bias, found.q, choices, bound)

    def evaluate(self, model: Model, policy: Policy, tol: float | None) -> Solution:
        operator = self.operator(model)
        totals = partial(_totals, operator, _NEVER_ENDS)
        found = Evaluation(operator, operator.table(), self.choices(policy), totals)
        bound = _proof(found, optimal=False).require(tol)
        return self.from_arrays(model, found.bias, found.q, policy, bound)

    def minimise(
        self, operator: Operator, weights: Weights, tol: float, start: Iterate | None
    ) -> Subproblem:
        found = _optimise(operator, weights, None if start is None else start.choices)
        floor = float((operator.start * found.bias).sum()) - _proof(found, optimal=True).error
        occupancy = self.occupancy(operator, found.choices)
        return Subproblem(found.choices, occupancy, floor, Iterate(found.bias, 0.0, found.choices))

    def occupancy(self, operator: Operator, choices: np.ndarray) -> list[Occupancy]:
        run, start = long_run(operator, choices), operator.start
        resting, ends = _ending(run.chain, operator.mean(choices) != 0)
        if not ends.all() and np.isfinite(distances(run.chain, ~ends)[start > 0]).any():
            raise _endless(operator, ~ends, _NEVER_ENDS)
        visits = run.deviation(start - run.limit(start, True), True)
        return [Occupancy(choices, np.where(resting | ~ends, 0.0, visits))]


def _optimise(operator: Operator, weights: Weights | None, guess: np.ndarray | None) -> Evaluation:
    costs, table = operator.costs(weights), operator.table(weights)
    free = table == 0 if weights is None else (table == 0) & (operator.table() == 0)
    if guess is None:
        values = np.zeros(operator.size)
        for _ in range(_SWEEPS):
            values = operator.least(operator.ahead(values, 1.0), costs)
        guess = operator.greedy(operator.ahead(values, 1.0), costs)
    totals = partial(_totals, operator, "it pays never to end an episode")
    return multichain.optimise(
        lambda choices: Evaluation(operator, table, choices, totals),
        _proper(operator, np.isfinite(table), free, guess),
    )


def _proper(
    operator: Operator, allowed: np.ndarray, free: np.ndarray, guess: np.ndarray
) -> np.ndarray:
    """A proper policy: it costs nothing where it can, and else follows `guess` if that ends.

    Improvement never finds that staying for free beats a costly end, so it has to start there.
    `allowed` and `free`, shaped (actions, states), mark the actions that are, and cost nothing.
    """
    costly = ~np.logical_or.reduce(free)
    while (leaves := free & (operator.ahead(1.0 * costly, 1.0) > 0)).any():
        free = free & ~leaves
        costly = ~np.logical_or.reduce(free)
    choices = np.where(costly, guess, free.argmax(axis=0))
    ends = _ending(operator.chain(choices), costly)[1]
    if ends.all():
        return choices
    stops = allowed & (stop_chances(operator.program)[operator.rows] > 0)
    way, away = heading(operator, ends | stops.any(axis=0))
    if np.isinf(away).any():
        raise _endless(operator, np.isinf(away), "no policy ends an episode")
    return np.where(ends, choices, np.where(away > 0, way, stops.argmax(axis=0)))


def _ending(chain: Program, costly: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The states that are at rest, and those from which the episode can end."""
    stops = stop_chances(chain) > 0
    resting = np.isinf(distances(chain, costly | stops))
    return resting, np.isfinite(distances(chain, resting | stops))


def _totals(
    operator: Operator, fault: str, run: LongRun, means: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A policy's gains, which must be zero, and its expected totals, which are then its bias."""
    resting, ends = _ending(run.chain, means != 0)
    if not ends.all():
        raise _endless(operator, ~ends, fault)
    return np.zeros(len(means)), np.where(resting, 0.0, run.deviation(means))


def _proof(found: Evaluation, optimal: bool) -> Certificate:
    """The Bellman residuals, of the policy and if `optimal` of every action, over an episode."""
    run, rounding = found.run, 2 * ROUNDING * found.sizes
    errors = abs(taken(found.q, found.choices) - found.bias) + taken(rounding, found.choices)
    if optimal:
        errors += np.maximum(found.bias - (found.q - rounding).min(axis=0), 0)
    resting = _ending(run.chain, found.means != 0)[0]
    errors = np.where(resting, 0.0, errors + errors.max() / 1000)  # a floor keeps w's drops clear
    totals = np.where(resting, 0.0, run.deviation(errors))
    return Certificate(2 * certificate.total(run.chain, errors, totals), largest(found.bias))


def _endless(operator: Operator, where: np.ndarray, fault: str) -> EndlessError:
    states = operator.network.states
    return EndlessError(
        f"Discount 1 needs episodes that end, and {fault} from "
        f"{states.describe(states.multi_indices(where.argmax()))}. For the long-run cost per "
        'slot, use criterion="average" (--average).'
    )
