"""Tables for what monomials cannot say: small ones over a few variables, and one over all pairs."""

import itertools
import math
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from wavemdp.core.support.compiling import kernel
from wavemdp.fitting.costs.terms import EXACT
from wavemdp.fitting.dataset import MOST_TERM_CELLS, Dataset, Scope

_MOST_STATES = 3  # state variables of one table, unless a structure declares more
_MOST_SCOPES = 4_000  # tried at each size, to limit the work
_TABLE_Z = 2.0  # standard errors by which a table must improve a prediction of left-out rows
_PAIRS_Z = 3.0  # standard errors by which pairs must differ; stricter, as no row is left out
_PRIOR_REPEATS = 2  # the pooled noise counts as this many repeats in each pair's own


def candidate_scopes(
    names: Scope, actions: Scope, declared: Sequence[Scope]
) -> Iterator[list[Scope]]:
    """For each number of state variables, their sets with no action variable, one, or all."""
    states = [name for name in names if name not in actions]
    gates = list(dict.fromkeys([(), *((name,) for name in actions), actions]))
    for count in range(_MOST_STATES + 1):
        scopes = (a + b for a in itertools.combinations(states, count) for b in gates)
        yield [*(declared if count == 1 else ()), *itertools.islice(scopes, _MOST_SCOPES)]


def best_table(
    residuals: Dataset, candidates: Sequence[Sequence[Scope]], tried: Collection[Scope]
) -> tuple[Scope, float] | None:
    """The best of the smallest tables that pass leave-one-out cross-validation, and its penalty."""
    penalty = float(np.median(residuals.weights))  # a prior worth one typical row
    for scopes in candidates:
        most, best = EXACT * residuals.weights.sum(), None  # a smaller gain is rounding
        for scope in scopes:
            if scope not in tried and (size := residuals.table_size(scope)) <= MOST_TERM_CELLS:
                cells, sums = residuals.cell_of(scope), np.zeros((2, size))
                gain, variance = _leave_one_out(
                    cells, residuals.costs, residuals.weights, penalty, sums
                )
                if gain > max(most, _TABLE_Z * math.sqrt(variance)):
                    most, best = gain, scope
        if best is not None:
            return best, penalty
    return None


def pair_effects(pairs: Dataset) -> np.ndarray:
    """Each pair's mean residual r, shrunk by its noise: a random-effects model (Morris 1983).

    The effect is r * t / (t + v), where v is the variance of r and t the variance between pairs.
    As v falls with the samples, the fit is right in the limit whatever the cost's form.
    """
    r, weights, repeats, noise = pairs.costs, pairs.weights, pairs.repeats, pairs.noise
    if noise == math.inf:
        return np.zeros(len(pairs))
    if noise <= EXACT:
        return r
    v = (pairs.scatter + _PRIOR_REPEATS * noise) / (repeats + _PRIOR_REPEATS) / weights
    # Two samples of a pair differ by noise alone, so the mean product of their residuals
    # estimates t, however uneven the noise is.
    products = (repeats * r**2 - pairs.scatter / weights).sum()
    standard_error = math.sqrt(2 * (repeats * weights) @ v**2)
    t = products / repeats.sum() if products > _PAIRS_Z * standard_error else 0.0
    return r * t / (t + v)


@kernel
def _leave_one_out(
    cells: np.ndarray, residuals: np.ndarray, weights: np.ndarray, penalty: float, sums: np.ndarray
) -> tuple[float, float]:
    """The sum of the rows' gains w (r^2 - (r - p)^2), and the sum of their squares.

    p is the ridge estimate of the row's cell from the other rows. `sums` is (2, cells) of zeros.
    """
    for row in range(len(cells)):
        sums[0, cells[row]] += weights[row]
        sums[1, cells[row]] += weights[row] * residuals[row]
    total = squares = 0.0
    for row in range(len(cells)):
        w, r, cell = weights[row], residuals[row], cells[row]
        p = (sums[1, cell] - w * r) / (sums[0, cell] - w + penalty)
        gain = w * p * (2 * r - p)
        total, squares = total + gain, squares + gain * gain
    return total, squares
