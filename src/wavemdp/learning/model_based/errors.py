"""How far a fitted model may be from the truth, in what it says of one policy."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from wavemdp.core.language.declarations import NEXT
from wavemdp.core.policies.decisions import Decisions
from wavemdp.core.policies.policy import Policy
from wavemdp.core.results import Solution
from wavemdp.core.support import progress
from wavemdp.fitting.dataset import ENDED, Dataset
from wavemdp.solvers.criteria.criterion import Criterion
from wavemdp.solvers.exact import chosen_criterion

REFITS = 24  # which gives their standard deviation to within about 15%


class Visits(NamedTuple):
    """What a policy does in the slots that share a value function, and their weight in its cost."""

    time: int
    weights: np.ndarray  # (states,)
    chances: np.ndarray  # (states, joint actions)


def _criterion(solution: Solution) -> Criterion:
    name = "average" if solution.criterion == "average" else "discounted"
    return chosen_criterion(solution.model, solution.discount, name, solution.horizon)


def visits(solution: Solution) -> Iterator[Visits]:
    """The policy's occupancy measure, scaled so that it turns costs into `achieved`."""
    under = _criterion(solution)
    operator = under.operator(solution.model)
    for each in under.occupancy(operator, under.choices(solution.policy)):
        chances = each.choices
        if chances.ndim == 1:
            chances = chances[:, None] == np.arange(operator.actions)
        yield Visits(each.time, under.slots * each.everywhere(operator), chances)


def pairs_of(rows: Dataset, of: Decisions | Policy) -> tuple[np.ndarray, np.ndarray]:
    """The flat number of each row's state, and of its action."""
    states, actions = of.states, of.actions
    return states.index(rows.indices(states.names)), actions.index(rows.indices(actions.names))


def surprises(rows: Dataset, solution: Solution, time: int = 0) -> np.ndarray:
    """Each row's temporal-difference error c + discount * v(s') - Q(s, a), in the model's sign.

    Its mean at a pair is zero if the fit is right there.
    """
    assert solution.q is not None
    names, taken = solution.policy.states.names, pairs_of(rows, solution.policy)[1]
    q = solution.q.at(rows.indices(names), time)[np.arange(len(rows)), taken]
    network, lengths = solution.model.network, np.ones(len(rows))
    if network.duration:
        ((means,),) = network.terms({network.duration: 1.0})
        lengths *= means.at(rows.columns)
    errors = network.sign * rows.costs - (solution.start_gain or 0) * lengths - q
    if time + 1 != solution.horizon:
        reached = rows.indices([NEXT + name for name in names])
        after = solution.values.at(reached, time + bool(solution.horizon))
        discount = 1 if solution.discount is None else solution.discount
        errors += discount**lengths * after * (1 - rows.columns[ENDED])
    return np.where(np.isfinite(q), errors, 0)  # a resumed result may forbid a logged action


def doubly_robust(rows: Dataset, solution: Solution) -> tuple[float, float]:
    """The policy's cost by an estimate that does not trust the fit, and its standard error.

    The true cost is the fitted one plus the total of the surprises (Jiang and Li 2016).
    """
    total, error = _total(rows, solution, partial(surprises, rows, solution))
    return solution.achieved + total, error


def shortfall(rows: Dataset, solution: Solution, metric: str) -> tuple[float, float]:
    """By how much the samples of a metric exceed its fit where the policy goes, and the error.

    The rows have that metric as their costs. Both results are in the units of `solution.metrics`.
    """
    terms = solution.model.network.terms({metric: 1.0})
    fitted = sum(math.prod(factor.at(rows.columns) for factor in term) for term in terms)
    total, error = _total(rows, solution, lambda _: rows.costs - fitted)
    slots = _criterion(solution).slots
    return total / slots, error / slots


def _total(
    rows: Dataset, solution: Solution, errors_at: Callable[[int], np.ndarray]
) -> tuple[float, float]:
    """The sum of d(s, a) E[error | s, a], where d is the occupancy measure, and its standard error.

    `errors_at(time)` gives each row's error. Each mean is taken over the pair's own n rows and one
    more with no error. So a pair never seen corrects nothing, and is as unsure as one sample.
    """
    states, taken = pairs_of(rows, solution.policy)
    _, firsts, pairs = np.unique([states, taken], axis=1, return_index=True, return_inverse=True)
    counts, weights = 1 + np.bincount(pairs, rows.weights), rows.weights
    # What one sample of each row adds to the estimate, and the part of that due to its cost.
    effects, shares, squares = np.zeros(len(rows)), np.zeros(len(rows)), 0.0
    for time, occupancy, chances in visits(solution):
        errors = errors_at(time)
        share = occupancy[states] * chances[states, taken] / counts[pairs]
        effects, shares = effects + share * errors, shares + share
        imagined = occupancy[:, None] * chances
        imagined[states[firsts], taken[firsts]] /= counts
        squares += (imagined**2).sum() * (weights @ errors**2 + rows.scatter.sum()) / weights.sum()
    squares += weights @ effects**2 + rows.scatter @ shares**2
    return float(weights @ effects), float(np.sqrt(squares))


def resampled(
    refit: Callable[[np.ndarray], float | Sequence[float]], samples: int, rng: np.random.Generator
) -> np.ndarray:
    """The standard deviation of what `refit` gives under random weights (Rubin 1981)."""
    return repeated(lambda: refit(rng.exponential(size=samples)), REFITS, "Resampling").std(
        0, ddof=1
    )


def repeated(draw: Callable[[], float | Sequence[float]], count: int, task: str) -> np.ndarray:
    """The results of some draws, as one task with a progress report."""
    results = []
    for done in range(count):
        progress.report(task, done, count)
        with progress.watching(None):
            results.append(draw())
    return np.array(results)
