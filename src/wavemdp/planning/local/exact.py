"""The search on exact Q-values, for models whose states can be listed."""

import math

import numpy as np

from wavemdp.core.arrays import Dense
from wavemdp.core.language.model import Model
from wavemdp.core.operator import Operator
from wavemdp.core.policies.local import LocalPolicy
from wavemdp.core.policies.policy import Policy
from wavemdp.core.results import Solution
from wavemdp.core.support import progress
from wavemdp.planning.local.descent import FEWEST_STEPS, Descent, advantages, rounded
from wavemdp.planning.local.nodes import Nodes, PerGroup
from wavemdp.planning.request import Request
from wavemdp.solvers.chains.long_run import long_run
from wavemdp.solvers.criteria.criterion import Criterion

MOST_PAIRS = 400_000  # of states and joint actions; a descent on this many takes some seconds
_WORK, _MOST_STARTS, _MOST_STEPS = 1_000_000, 12, 80  # the work is in pairs times starts
_SHAKE = 1.5  # the standard deviation of a random start's logits
_PATIENCE, _TOLERANCE = 5, 1e-8  # a descent ends when so many costs in a row agree to this share
_REPEATS, _SAME = 4, 1e-5  # and the search, when so many descents have ended at the best cost
_CUT_OFFS = 0.1, 0.01, 1e-4  # of the likeliest action; rarer ones go, if that costs nothing
_ROUNDING = 1e-9  # of a figure; a smaller difference has no sign


def evaluated(model: Model, criterion: Criterion, policy: LocalPolicy) -> Solution:
    """The exact solution of a local policy."""
    return criterion.evaluate(model, _tabulated(model, policy), None)


def _tabulated(model: Model, policy: LocalPolicy) -> Policy:
    network = model.network
    return Policy(Dense(network.states, policy.table(network.states)), network.actions)


def search(critic: "Critic", request: Request, bound: float) -> LocalPolicy:
    """The best of the local optima that descents reach from a blind start and from random ones."""
    nodes, network, rng = critic.nodes, critic.nodes.network, request.rng
    blind = min(nodes.blind(), key=lambda x: critic.judge(Descent(nodes, x).chances())[0])
    pairs = network.states.size * network.actions.size
    best, least, ends = Descent(nodes, blind).chances(), math.inf, list[float]()

    def done() -> bool:
        return request.out_of_time() or request.met([network.sign * least], bound)

    for start in range(max(min(_WORK // pairs, _MOST_STARTS), 1)):
        # Even the first start is shaken, since like nodes that begin alike stay alike.
        shake = _SHAKE if start else _SHAKE / 10
        shifts = [rng.normal(size=x.shape) + rng.normal(size=x.shape[1]) for x in blind]
        descent = Descent(nodes, [x + shake * y for x, y in zip(blind, shifts, strict=True)])
        costs = list[float]()
        fewest = 1 if start else FEWEST_STEPS
        while len(costs) < (fewest if done() else _MOST_STEPS) and not _stalled(costs):
            cost, signs = critic.judge(chances := descent.chances())
            costs.append(cost)
            if cost < least:
                best, least = chances, cost
                request.record(network.sign * cost, bound)
            descent.step(signs)
        ends.append(min(costs))
        progress.report("Improving the nodes' choices", start + 1, _MOST_STARTS)
        if done() or sum(end - least <= _SAME * abs(least) for end in ends) >= _REPEATS:
            break
    for floor in _CUT_OFFS:  # a chance that was on its way to zero
        if critic.judge(plain := rounded(best, floor))[0] <= least + _TOLERANCE * abs(least):
            return nodes.policy(plain)
    return nodes.policy(best)


def _stalled(costs: list[float]) -> bool:
    latest = costs[-_PATIENCE:]
    return len(latest) == _PATIENCE and max(latest) - min(latest) <= _TOLERANCE * abs(latest[-1])


class Critic:
    """Judges tables on a `model` in which nothing is hidden or local."""

    def __init__(self, model: Model, criterion: Criterion, nodes: Nodes) -> None:
        self._model, self._criterion, self.nodes = model, criterion, nodes
        states, actions = model.network.states, model.network.actions
        self._views = [each.entries(states.names, states.multi_indices()) for each in nodes.groups]
        self._taken = [g.entries(actions.names, actions.multi_indices()) for g in nodes.groups]

    def judge(self, chances: PerGroup) -> tuple[float, PerGroup]:
        """The cost, to be minimised, and the signs of the advantages."""
        table = _tabulated(self._model, self.nodes.policy(chances))
        joint = self._criterion.choices(table)
        long = self._criterion.discount is None
        cost, occupancy, q = self._in_the_long_run(joint) if long else self._from_the_start(table)
        q = np.where(joint > 0, q, 0.0)
        q -= (joint * q).sum(axis=1, keepdims=True)
        weights, noise = occupancy.clip(0)[:, None] * joint, _ROUNDING * abs(q[joint > 0]).max()
        signs = []
        for group, views, taken in zip(self.nodes.groups, self._views, self._taken, strict=True):
            sums = np.zeros((2, group.allowed.size))
            for view, action in zip(views.T, taken.T, strict=True):
                values = np.arange(group.shape[-1])
                entries, picks = (view[:, None] + values).ravel(), action[:, None] == values
                for total, each in zip(sums, (weights * q, weights), strict=True):
                    total += np.bincount(entries, (each @ picks).ravel(), len(total))
            found_here = advantages(*sums.reshape(2, *group.allowed.shape))
            signs.append(np.sign(found_here) * (abs(found_here) > noise))
        return cost, signs

    def _from_the_start(self, table: Policy) -> tuple[float, np.ndarray, np.ndarray]:
        """The cost, the occupancy of each state, and the `(states, actions)` Q-values."""
        criterion, sign = self._criterion, self._model.network.sign
        found, operator = (
            criterion.evaluate(self._model, table, None),
            criterion.operator(self._model),
        )
        slots = criterion.occupancy(operator, criterion.choices(table))
        occupancy = np.sum([each.everywhere(operator) for each in slots], axis=0)
        return sign * found.start_value, occupancy, sign * np.asarray(found.q)

    def _in_the_long_run(self, joint: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The same from one uncertified solve, which takes a fraction of `evaluate`'s time."""
        operator = Operator.of(self._criterion.operator(self._model).network, reduce=False)
        run = long_run(operator, joint, quick=True)
        gains, bias = run.gain_and_bias(operator.mean(joint))
        q = operator.table() + operator.ahead(bias, 1.0)
        return float(operator.start @ gains), run.limit(operator.start, transpose=True), q.T
