"""The criterion of an episode's total cost: discount 1.

An episode ends by a stop rule, or by coming to *rest* among states where nothing costs anything
ever again, as in an absorbing goal state.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from wavemdp.core.language.model import Model
from wavemdp.core.operator import Operator
from wavemdp.core.operator.program import Program
from wavemdp.core.policies.policy import Policy
from wavemdp.core.results import Solution
from wavemdp.core.support.errors import ModelError
from wavemdp.core.support.storage import saved
from wavemdp.solvers import howard
from wavemdp.solvers.chains.classes import stop_chances
from wavemdp.solvers.chains.longrun import FEW_SWEEPS, LongRun, distances
from wavemdp.solvers.chains.occupancy import Visits
from wavemdp.solvers.criteria.criterion import Criterion, Response, Weights

_SWEEPS = 50  # of value iteration, for the first guess


class EndlessError(ModelError):
    """An episode that may go on at a cost for ever."""


@saved("episodes")
@dataclass(frozen=True)
class Episodes(Criterion):
    criterion = "total"
    discount = 1.0
    horizon = None

    def operator(self, model: Model) -> Operator:
        return Operator.of(model.network, reduce=False)

    def solve(self, model: Model, tol: float) -> Solution:
        operator = self.operator(model)
        found, bound = _optimise(operator, None, None)
        howard.require_bound(bound, tol, found.bias)
        # A tie may be a loop that costs nothing, and never collects what the values promise.
        first = found.first_best()
        chain, means = operator.chain(first), operator.mean(first)
        ends = _ending(chain, (means != 0) | (found.bias != 0))[1]
        rule = np.where(ends, first, found.rule)
        return howard.listed(self, model, found.bias, found.q, rule, bound)

    def evaluate(self, model: Model, policy: Policy, tol: float) -> Solution:
        operator = self.operator(model)
        settle = partial(_totals, operator, "under this policy, an episode never ends")
        found = howard.Evaluation(operator, operator.table(), self.rule(policy), settle)
        bound = _bound(operator, found, found.error)
        howard.require_bound(bound, tol, found.bias)
        return howard.listed(self, model, found.bias, found.q, policy, bound)

    def respond(self, operator: Operator, weights: Weights, tol: float, warm: Any) -> Response:
        found, bound = _optimise(operator, weights, warm)
        return Response(found.rule, bound, found.rule)

    def visits(self, operator: Operator, rule: np.ndarray, quick: bool = False) -> list[Visits]:
        chain = operator.chain(rule)
        resting, ends = _ending(chain, operator.mean(rule) != 0)
        if not ends.all() and np.isfinite(distances(chain, ~ends)[operator.start > 0]).any():
            raise _endless(operator, ~ends, "under this policy, an episode never ends")
        run = LongRun(chain, quick)
        visits = run.deviation(operator.start - run.limit(operator.start, True), True)
        return [Visits(rule, np.where(resting | ~ends, 0.0, visits))]


def _optimise(
    operator: Operator, weights: Weights | None, guess: np.ndarray | None
) -> tuple[howard.Evaluation, float]:
    costs = None if weights is None else operator.costs(weights)
    table = operator.table(weights)
    free = table == 0 if weights is None else (table == 0) & (operator.table() == 0)
    if guess is None:
        values = np.zeros(operator.size)
        for _ in range(_SWEEPS):
            values = operator.least(operator.ahead(values, 1.0), costs)
        guess = operator.greedy(operator.ahead(values, 1.0), costs)
    settle = partial(_totals, operator, "it pays never to end an episode")
    found = howard.iterate(
        lambda rule: howard.Evaluation(operator, table, rule, settle),
        _proper(operator, np.isfinite(table), free, guess),
    )
    return found, _bound(operator, found, found.error + found.shortfall())


def _proper(
    operator: Operator, allowed: np.ndarray, free: np.ndarray, guess: np.ndarray
) -> np.ndarray:
    """A rule that ends every episode: it costs nothing where it can, and else follows `guess`.

    Improvement never finds that staying for free beats a costly end, so it has to start there.
    """
    costly = ~np.logical_or.reduce(free)
    while (leaves := free & (operator.ahead(1.0 * costly, 1.0) > 0)).any():
        free = free & ~leaves
        costly = ~np.logical_or.reduce(free)
    rule = np.where(costly, guess, free.argmax(axis=0))
    ends = _ending(operator.chain(rule), costly)[1]
    if ends.all():
        return rule
    stops = allowed & (stop_chances(operator.program).take(operator.rows) > 0)
    away = distances(operator.chain(allowed.T * 1.0), ends | stops.any(axis=0))
    if np.isinf(away).any():
        raise _endless(operator, np.isinf(away), "no policy ends an episode")
    nearer = _nearer(operator, away) & allowed
    return np.where(ends, rule, np.where(away > 0, nearer, stops).argmax(axis=0))


def _nearer(operator: Operator, away: np.ndarray) -> np.ndarray:
    """Which actions can lead to a state that is less far `away`."""
    program, levels = operator.program, int(away.max())
    nearest = np.full(program.rows, np.inf)
    if levels > FEW_SWEEPS:
        rows, columns = program.matrix().nonzero()
        np.minimum.at(nearest, rows, away[columns])
    else:
        for level in reversed(range(levels)):
            nearest[program.apply(1.0 * (away == level)) > 0] = level
    return nearest.take(operator.rows) < away


def _ending(chain: Program, costly: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The states that are at rest, and those from which the episode can end."""
    stops = stop_chances(chain) > 0
    resting = np.isinf(distances(chain, costly | stops))
    return resting, np.isfinite(distances(chain, resting | stops))


def _totals(
    operator: Operator, fault: str, run: LongRun, means: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    resting, ends = _ending(run.chain, means != 0)
    if not ends.all():
        raise _endless(operator, ~ends, fault)
    return np.zeros(len(means)), np.where(resting, 0.0, run.deviation(means))


def _bound(operator: Operator, found: howard.Evaluation, errors: np.ndarray) -> float:
    """The most that errors of each slot add up to in an episode."""
    resting, _ = _ending(found.run.chain, operator.mean(found.rule) != 0)
    errors = np.where(resting, 0.0, errors)
    return 2 * float(found.run.deviation(errors - found.run.limit(errors)).max())


def _endless(operator: Operator, where: np.ndarray, fault: str) -> EndlessError:
    states = operator.network.states
    return EndlessError(
        f"Discount 1 needs episodes that end, and {fault} from "
        f"{states.describe(states.multi_indices(where.argmax()))}. For the long-run cost per "
        'slot, use criterion="average" (--average).'
    )
