"""The criterion of the long-run cost per slot, the gain."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from wavemdp.core.language.model import Model
from wavemdp.core.lookahead import ExactValues, Lookahead, tie_width
from wavemdp.core.operator import Operator
from wavemdp.core.operator.costs import Costs
from wavemdp.core.policies.policy import Policy
from wavemdp.core.results import Solution
from wavemdp.core.support.storage import saved
from wavemdp.solvers import certificate, policy_iteration
from wavemdp.solvers.certificate import DEFAULT_AIM, ROUNDING, Certificate, largest, one_sided
from wavemdp.solvers.chains.long_run import long_run
from wavemdp.solvers.chains.occupancy import Occupancy, opening
from wavemdp.solvers.criteria.criterion import Criterion, Subproblem, Weights
from wavemdp.solvers.linear.direct import thin_model
from wavemdp.solvers.policy_iteration import multichain
from wavemdp.solvers.policy_iteration.iterate import Iterate
from wavemdp.solvers.policy_iteration.multichain import Evaluation

# Iteration goes on to this share of the aim. The bias is less accurate than the gain, and actions
# that are equally good must come out with equal Q-values.
_POLISH = 1e-5
_FAR_SIGHTED = 1 - 1e-9  # a discount whose optimal policy is, or nearly is, optimal in the long run
_SETTLED = 100  # roundings of the bias; a smaller error is not put down to differing gains
_ENDED = "An episode that has ended costs nothing per slot. Discount 1 gives an episode's total."


@saved("average")
@dataclass(frozen=True)
class Average(Criterion):
    """Most models have one optimal gain for all states. The rest need multichain iteration."""

    name = "average"
    discount = None
    horizon = None

    def solve(self, model: Model, tol: float | None) -> Solution:
        operator, aim = self.operator(model), tol or DEFAULT_AIM
        if operator.actions == 1:
            return self._follow(model, None, np.zeros(operator.states, np.uint8), tol)
        found, proof = _one_gain(operator, operator.objective, aim, _POLISH * aim, None)
        if not _settled(found, proof, aim * min(1.0, proof.scale)):
            choices = _nearly_best(operator, operator.objective, found)
            several, closer = _several_gains(operator, None, choices)
            if closer.error < max(proof.error, aim) or not proof.passes(None):
                q, choices = several.gain_keeping_q, several.choices
                return self._with_gains(model, several, q, choices, closer.require(tol))
        return self._with_gain(model, found.values, found.rate, None, proof, tol)

    def evaluate(self, model: Model, policy: Policy, tol: float | None) -> Solution:
        return self._follow(model, policy, self.choices(policy), tol)

    def minimise(
        self, operator: Operator, weights: Weights, tol: float, start: Iterate | None
    ) -> Subproblem:
        costs = operator.costs(weights)
        found, proof = _one_gain(operator, costs, tol, tol / 2, start)
        if not _settled(found, proof, max(tol, DEFAULT_AIM * proof.scale)):
            several, closer = _several_gains(
                operator, weights, _nearly_best(operator, costs, found)
            )
            if closer.error > tol and start is not None and start.choices is not None:
                # At a price where two regimes have the same gain, the discounted optimum stays
                # in the nearer one, and its bias is mostly rounding. The policy of the last
                # subproblem has a single regime, so it is the better beginning.
                again = _several_gains(operator, weights, start.choices)
                several, closer = min((several, closer), again, key=lambda each: each[1].error)
            if closer.error < max(proof.error, tol):
                starts = Occupancy(several.choices, operator.start, True).everywhere(operator)
                floor = float((starts * several.gains).sum()) - closer.error
                return self._subproblem(operator, Iterate(*found[:2], several.choices), floor)
        if found.choices is None:
            tie = _tie(found.rate, tol)
            found = found._replace(
                choices=operator.greedy(operator.ahead(found.values, 1.0), costs, tie)
            )
        return self._subproblem(operator, found, found.rate - proof.error)

    def _subproblem(self, operator: Operator, found: Iterate, floor: float) -> Subproblem:
        choices, anchored = found.choices, found.anchored
        assert choices is not None
        if anchored and not anchored.leaks:  # every start leads to the anchor's closed class
            occupancy = [Occupancy(choices, anchored.visits / anchored.visits.sum())]
        else:
            occupancy = self.occupancy(operator, choices, quick=True)
        return Subproblem(choices, occupancy, floor, found)

    def occupancy(
        self, operator: Operator, choices: np.ndarray, quick: bool = False
    ) -> list[Occupancy]:
        start = opening(operator, choices, 1.0)[1]
        return [Occupancy(choices, long_run(operator, choices, quick).limit(start, transpose=True))]

    def _follow(
        self, model: Model, policy: Policy | None, choices: np.ndarray, tol: float | None
    ) -> Solution:
        operator = self.operator(model)
        if not operator.can_stop:
            run, means = long_run(operator, choices), operator.mean(choices)
            gains, bias = run.gain_and_bias(means)
            if (spread := float(np.ptp(gains))) <= multichain.SAME * largest(means):
                error = certificate.policy_gain_error(run, means, gains, bias) + spread
                proof = Certificate(error, largest(means))
                return self._with_gain(model, bias, float(gains[0]), policy, proof, tol)
        whole = Operator.of(model.network, reduce=False)
        found = Evaluation(whole, whole.table(), choices)
        error = certificate.policy_gain_error(found.run, found.means, found.gains, found.bias)
        bound = Certificate(error + found.gain_tie, largest(found.means)).require(tol)
        return self._with_gains(model, found, found.q, policy or choices, bound)

    def _with_gain(
        self,
        model: Model,
        bias: np.ndarray,
        gain: float,
        policy: Policy | None,
        proof: Certificate,
        tol: float | None,
    ) -> Solution:
        sign, lookahead = model.network.sign, Lookahead(model, bias, 1.0, gain, _tie(gain, tol))
        first = sign * ExactValues(lookahead, policy)[0]  # the bias is zero at the first state
        lookahead = replace(lookahead, zero=float(first))
        return self.from_lookahead(lookahead, policy, proof.require(tol), sign * gain + 0.0)

    def _with_gains(
        self,
        model: Model,
        found: Evaluation,
        q: np.ndarray,
        policy: Policy | np.ndarray,
        bound: float,
    ) -> Solution:
        gains, first = model.network.sign * found.gains + 0.0, found.bias[0]
        return replace(
            self.from_arrays(model, found.bias - first, q - first, policy, bound),
            gain=float(gains[0]) if np.ptp(gains) <= found.gain_tie else gains,
            notes=(_ENDED,) * model.network.can_stop,
        )


def _one_gain(
    operator: Operator,
    costs: Costs,
    aim: float,
    accuracy: float,
    start: Iterate | None,
) -> tuple[Iterate, Certificate]:
    """The best single gain, and its distance from the optimum and from the greedy policy's gain."""
    if operator.can_stop:  # an ended episode is one more closed class
        return Iterate(np.zeros(operator.size), 0.0), Certificate(math.inf, 0.0)
    found = policy_iteration.optimise(operator, 1.0, accuracy, costs, start)
    bias, gain, _, anchored = found
    tie = _tie(gain, aim)

    def backup(values: np.ndarray) -> np.ndarray:
        return operator.backup(values, 1.0, costs)[0]

    error = certificate.residual(backup, bias, gain) + tie
    if anchored and error > aim * min(1.0, abs(gain)):
        choices = operator.greedy(operator.ahead(bias, 1.0) - gain, costs, tie)
        chain, means = operator.chain(choices), operator.mean(choices, costs)
        above = one_sided(lambda u: means + chain.apply(u), bias, gain, 1, anchored.poisson)[1]
        below = one_sided(backup, bias, gain, -1, anchored.poisson)[1]
        error = min(error, max(above, below))
    proof = Certificate(error, abs(gain))
    if not proof.passes(None):  # a gain near zero is judged beside the costs of one slot
        proof = Certificate(error, max(abs(gain), largest(backup(0 * bias))))
    return found, proof


def _tie(gain: float, tol: float | None) -> float:
    """How much more than the best action the greedy policy may pay in a slot."""
    return min(tie_width(abs(gain)), (tol or DEFAULT_AIM) / 4)


def _settled(found: Iterate, proof: Certificate, aim: float) -> bool:
    """Whether one gain fits all states, as closely as was asked or as rounding allows."""
    if found.anchored and found.anchored.leaks:  # the leak, not the model, set some of the bias
        return False
    rounding = _SETTLED * ROUNDING * largest(found.values) + tie_width(abs(found.rate))
    return bool(proof.error <= aim or (proof.error <= rounding and proof.passes(None)))


def _nearly_best(operator: Operator, costs: Costs, rough: Iterate) -> np.ndarray:
    """A policy from which multichain iteration has little left to do."""
    if thin_model(operator):  # its rough values are too far apart to choose within each class
        rough = policy_iteration.optimise(operator, _FAR_SIGHTED, math.inf, costs)
    if rough.choices is not None:
        return rough.choices
    return operator.greedy(operator.ahead(rough.values, 1.0), costs)


@np.errstate(invalid="ignore", over="ignore")  # an overflow shows in the certificate
def _several_gains(
    operator: Operator, weights: Weights | None, choices: np.ndarray
) -> tuple[Evaluation, Certificate]:
    """The optimum where gains differ by state, from a policy that is nearly optimal."""
    whole = Operator.of(operator.network, reduce=False)
    table = whole.table(weights)
    found = multichain.optimise(partial(Evaluation, whole, table), choices)
    above = certificate.policy_gain_error(found.run, found.means, found.gains, found.bias)
    below = certificate.optimal_gain_error(
        whole, table, found.choices, found.gains, found.bias, found.gain_noise
    )
    return found, Certificate(max(above, below) + found.gain_tie, largest(found.means))
