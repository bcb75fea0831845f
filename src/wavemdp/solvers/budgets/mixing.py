"""One randomised rule that spends its slots as a mixture of rules does."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from wavemdp.core.operator import Operator
from wavemdp.core.support import memory
from wavemdp.solvers import policy_iteration
from wavemdp.solvers.budgets.candidates import Column
from wavemdp.solvers.chains.occupancy import Visits, opening
from wavemdp.solvers.criteria.average import relative_values

_NOISE = 1e-15  # of the largest weight; a state that weighs less is not visited
_MOST_HOMES = 32
_PATIENT = 1 - 1e-7  # a discount under which the way into a closed class counts in full


def weighted(columns: Sequence[Column], shares: Iterable[float]) -> list[Visits]:
    """The visits of a mixture."""
    pairs = zip(columns, shares, strict=True)
    return [each._replace(weights=share * each.weights) for c, share in pairs for each in c.visits]


def blend(operator: Operator, visits: Sequence[Visits], otherwise: np.ndarray) -> np.ndarray:
    """The chance of each action in each state, in proportion to the visits that take it.

    States that are not visited follow the rule `otherwise`.
    """
    shape = operator.states, operator.actions
    memory.require(24 * shape[0] * shape[1], f"A randomised policy for {shape[0]:,} states")
    flows, totals, states = np.zeros(shape, order="F"), np.zeros(shape[0]), np.arange(shape[0])
    for each in visits:
        weights = each._replace(weights=_cleaned(each.weights)).everywhere(operator)
        totals += weights
        if each.rule.ndim == 1:  # one flat index is several times faster than two
            np.add.at(flows.T.reshape(-1), states + each.rule * np.intp(shape[0]), weights)
        else:
            flows += weights[:, None] * each.rule
    (unvisited,) = (totals == 0).nonzero()
    if otherwise.ndim == 1:
        flows[unvisited, otherwise[unvisited]] = 1
    else:
        flows[unvisited] = otherwise[unvisited]
    totals[unvisited] = 1
    flows /= totals[:, None]
    return flows


def overlap(columns: Sequence[Column]) -> float:
    """The least share of its long run that a column spends where another one does."""
    weights = np.array([_cleaned(column.visits[-1].weights) for column in columns])
    shared = np.minimum(weights, weights.sum(axis=0) - weights).sum(axis=1)
    return float(shared.min()) if len(columns) > 1 else 1.0


def approaches(
    operator: Operator, columns: Sequence[Column], shares: Iterable[float]
) -> list[Visits]:
    """The visits of a mixture on the way to its closed classes, which the long run leaves out."""
    found = []
    for column, share in zip(columns, shares, strict=True):
        first, start = opening(operator, column.rule, 1.0)
        later = policy_iteration.occupancy(operator.chain(column.rule), _PATIENT, start)
        for each in *first, Visits(column.rule, later):
            found.append(each._replace(weights=share * each.weights))
    return found


def tour(operator: Operator, columns: Sequence[Column]) -> np.ndarray:
    """A rule that keeps travelling between the states where each column spends its time."""
    homes = [home for column in columns for home in _homes(operator, column)]
    free, legs = operator.costs({}), []
    for home in homes:
        bias, gain, _ = relative_values(operator, free, 0.03, extra=-home / home.max())
        slots = min(float(np.ptp(bias)) / max(-gain, 1e-9), 1e6)  # about the longest way home
        legs.append((operator.greedy(operator.ahead(bias, 1.0), free), 1 - 1 / (2 + slots)))
    if not legs:  # every episode ends
        return columns[0].rule
    visits, now = [Visits(rule, np.zeros(operator.size)) for rule, _ in legs], homes[-1]
    chains = [operator.chain(rule) for rule, _ in legs]
    for (_, discount), chain, each in [*zip(legs, chains, visits, strict=True)] * 2:
        now = (1 - discount) * policy_iteration.occupancy(chain, discount, now)
        each.weights[:] += now
    return blend(operator, visits, legs[0][0])


def _homes(operator: Operator, column: Column) -> Iterator[np.ndarray]:
    """A column's long-run weights, split into parts that its rule rarely or never leaves."""
    chain, left = operator.chain(column.rule), _cleaned(column.visits[-1].weights)
    for _ in range(_MOST_HOMES):
        if left.sum() < 1e-8:
            return
        peak = 1.0 * (np.arange(len(left)) == left.argmax())
        near = policy_iteration.occupancy(chain, 0.999, peak) > np.maximum(left / 100, 1e-10)
        yield left * near
        left = left * ~near


def _cleaned(weights: np.ndarray) -> np.ndarray:
    """Without the noise of an iterative solve, which shows in its negative entries."""
    return np.where(weights > max(_NOISE * weights.max(), -10 * weights.min()), weights, 0.0)
