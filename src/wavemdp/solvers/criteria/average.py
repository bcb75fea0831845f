"""The criterion of the long-run cost per slot."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from wavemdp.core.language.model import Model
from wavemdp.core.lookahead import ExactValues, Lookahead
from wavemdp.core.operator import Operator
from wavemdp.core.operator.minimisation import Costs
from wavemdp.core.policies.decisions import Decisions
from wavemdp.core.policies.policy import Policy
from wavemdp.core.results import Solution
from wavemdp.core.support import progress
from wavemdp.core.support.storage import saved
from wavemdp.solvers import howard
from wavemdp.solvers.chains.longrun import LongRun
from wavemdp.solvers.chains.occupancy import Visits, opening
from wavemdp.solvers.criteria.criterion import Criterion, Response, Weights
from wavemdp.solvers.linear import systems
from wavemdp.solvers.policy_iteration import ROUNDING

_POLISH = 1e-5  # of tol; the bias is less accurate than the gain, and ties must show as ties
_PATIENCE = 100  # rounds that may bring no better bound
_ENDED = "An episode that has ended costs nothing per slot. Discount 1 gives an episode's total."


@saved("average")
@dataclass(frozen=True)
class Average(Criterion):
    criterion = "average"
    discount = None
    horizon = None

    def solve(self, model: Model, tol: float) -> Solution:
        operator = self.operator(model)
        if operator.actions == 1:
            return self.evaluate(model, Decisions.of_network(model.network).policy(None), tol)
        bias, gain, bound = relative_values(operator, operator.objective, _POLISH * tol)
        if bound <= tol:
            return self._one_gain(model, bias, gain, None, bound)
        found, closer = _several_gains(operator, None, bias)
        howard.require_bound(min(bound, closer), tol, found.bias if closer < bound else bias)
        return self._listed(model, found, found.keeping, found.first_best(), closer)

    def evaluate(self, model: Model, policy: Policy, tol: float) -> Solution:
        rule = self.rule(policy)
        return self._follow(model, policy, rule, LongRun(self.operator(model).chain(rule)), tol)

    def trial(
        self, model: Model, policy: Policy, tol: float, quick: bool
    ) -> tuple[list[Visits], Callable[[], Solution]]:
        operator, rule = self.operator(model), self.rule(policy)
        run = LongRun(operator.chain(rule), quick)
        return _visits(operator, rule, run), lambda: self._follow(model, policy, rule, run, tol)

    def _follow(
        self, model: Model, policy: Policy, rule: np.ndarray, run: LongRun, tol: float
    ) -> Solution:
        if not model.network.can_stop:
            means = self.operator(model).mean(rule)
            gains, bias = run.gain_and_bias(means)
            if run.direct:
                gain, bound = float(gains[0]), float(np.ptp(gains)) + _direct_bound(run, means)
            else:
                gain, spread, noise = _middle(means + run.chain.apply(bias), bias)
                bound = spread + noise
            if bound <= tol and np.ptp(gains) <= 1e-9 * abs(means).max():
                return self._one_gain(model, bias, gain, policy, bound)
        whole = Operator.of(model.network, reduce=False)
        found = howard.Evaluation(whole, whole.table(), rule, LongRun.gain_and_bias)
        direct = found.run.direct
        bound = _direct_bound(found.run, whole.mean(rule)) if direct else _bound(found)
        howard.require_bound(bound, tol, found.bias)
        return self._listed(model, found, found.q, policy, bound)

    def respond(self, operator: Operator, weights: Weights, tol: float, warm: Any) -> Response:
        costs = operator.costs(weights)
        bias, _, bound = relative_values(operator, costs, tol / 2, warm)
        if bound > max(tol, 1e-9):
            found, closer = _several_gains(operator, weights, bias)
            if closer < bound:
                return Response(found.first_best(), closer, None)
        rule = operator.greedy(operator.ahead(bias, 1.0), costs, tol / 100)
        return Response(rule, 2 * bound + tol / 100, bias)

    def visits(self, operator: Operator, rule: np.ndarray, quick: bool = False) -> list[Visits]:
        return _visits(operator, rule, LongRun(operator.chain(rule), quick))

    def _one_gain(
        self, model: Model, bias: np.ndarray, gain: float, policy: Policy | None, bound: float
    ) -> Solution:
        sign = model.network.sign
        first = sign * ExactValues(Lookahead(model, bias, 1.0, gain), policy)[0]
        lookahead = Lookahead(model, bias - first, 1.0, gain)
        return self.read_off(lookahead, policy, bound, gain=sign * gain + 0.0)

    def _listed(
        self,
        model: Model,
        found: howard.Evaluation,
        q: np.ndarray,
        policy: Policy | np.ndarray,
        bound: float,
    ) -> Solution:
        gains = model.network.sign * found.gains + 0.0
        same = np.ptp(gains) <= found.gain_tie
        return howard.listed(
            self,
            model,
            found.bias - found.bias[0],
            q - found.bias[0],
            policy,
            bound + same * float(np.ptp(gains)),
            gain=float(gains[0]) if same else gains,
            notes=(_ENDED,) * model.network.can_stop,
        )


def relative_values(
    operator: Operator,
    costs: Costs,
    tol: float,
    start: np.ndarray | None = None,
    extra: np.ndarray | float = 0.0,
) -> tuple[np.ndarray, float, float]:
    """A bias, the optimal gain, and a bound on its error; `extra` is a cost on stored states.

    If one backup changes the bias by between `low` and `high`, so does every state's optimal
    gain lie between them (Odoni 1969). The bound stays large where gains differ by state.

    Plain policy iteration breaks down on policies with several closed classes. So each round is
    one of a discounted problem that pulls towards an `anchor` (a proximal step). Whenever that
    is roughly solved, the anchor moves up and the pull weakens.
    """
    values = np.zeros(operator.size) if start is None else start - start.mean()
    if operator.can_stop:  # an ended episode is one more closed class
        return values, 0.0, math.inf
    anchor, pull, first, stalls = values, 1e-3, 0.0, 0
    best = values, 0.0, math.inf
    while True:
        backed, chain = operator.backup(values, 1.0, costs)
        backed += extra
        gain, spread, noise = _middle(backed, values)
        stalls = 0 if spread + noise < best[2] * 0.9 else stalls + 1
        best = min(best, (values, gain, spread + noise), key=lambda found: found[2])
        first = first or spread
        wanted = max(tol * min(1.0, first + abs(gain)), 2 * noise)  # tiny costs need a tiny tol
        if not spread > wanted or stalls > (2 if spread < 100 * noise else _PATIENCE):
            break
        done = math.log(max(first / best[2], 1))
        progress.report("Solving", done, math.log(max(first / wanted, 2)))
        change = backed - values - gain
        left = change - pull * (values - anchor)
        if np.ptp(left) < spread:
            anchor, left, pull = values, change, pull / 100
            if pull < max(1e-14, 1e-8 * spread / first):  # the gains differ by state
                break
        discount = 1 / (1 + pull)
        left = discount * (left - left.mean())
        accuracy = max(spread * min(0.01, spread / first), wanted / 4)
        values = values + systems.solve(chain, discount, left, accuracy, centre=True)
    return best


def _visits(operator: Operator, rule: np.ndarray, run: LongRun) -> list[Visits]:
    return [Visits(rule, run.limit(opening(operator, rule, 1.0)[1], transpose=True))]


def _middle(backed: np.ndarray, values: np.ndarray) -> tuple[float, float, float]:
    """The middle of the changes of one backup, half their range, and their rounding."""
    change = backed - values
    low, high = float(change.min()), float(change.max())
    return (low + high) / 2, (high - low) / 2, 2 * ROUNDING * float(abs(backed).max())


@np.errstate(invalid="ignore", over="ignore")  # an overflow shows in the bound
def _several_gains(
    operator: Operator, weights: Weights | None, bias: np.ndarray
) -> tuple[howard.Evaluation, float]:
    """The optimum where gains differ by state, from the greedy rule of a rough bias."""
    guess = operator.greedy(operator.ahead(bias, 1.0), operator.costs(weights))
    whole = Operator.of(operator.network, reduce=False)
    table = whole.table(weights)
    found = howard.iterate(
        lambda rule: howard.Evaluation(whole, table, rule, LongRun.gain_and_bias), guess
    )
    missed = min(found.shortfall(shrink).max() for shrink in (0.0, 1e-10, 1e-9, 1e-8))
    return found, _bound(found) + float(missed)


def _direct_bound(run: LongRun, means: np.ndarray) -> float:
    """A factorisation without subtractions rounds each probability about once per state."""
    return float(ROUNDING * (len(means) + 1) * run.limit(abs(means)).max())


def _bound(found: howard.Evaluation) -> float:
    """For the gains of the rule itself: errors of one slot count as often as their states recur."""
    drift = abs(found.run.limit(found.gains) - found.gains).max()
    return float(2 * (found.run.limit(found.error).max() + drift) + found.gain_tie)
