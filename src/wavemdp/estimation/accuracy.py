"""How far an estimated cost-to-go is from the exact one."""

import math

import numpy as np
from numpy.typing import ArrayLike

from wavemdp.core.results import Result, Solution
from wavemdp.core.support.errors import ModelError
from wavemdp.graphs.wavelets import finite_array


def estimation_error(estimate: Result | ArrayLike, exact: Solution) -> float:
    """The RMS error of an estimate over the standard deviation of the exact cost-to-go.

    Both weigh states by the stationary distribution, so the best constant scores 1. `estimate` is
    a result or a flat array, and `exact` comes from `evaluate`. Where the exact cost-to-go is
    itself constant, there is no scale and the answer is NaN.

    >>> import wavemdp as wm
    >>> exact = wm.evaluate(wm.models.arq(terminals=1))
    >>> mean = exact.stationary @ np.asarray(exact.values)
    >>> round(estimation_error(np.full(41, mean), exact), 6)
    1.0
    """
    guess, truth, weights = side_by_side(estimate, exact)
    spread = math.sqrt(weights @ (truth - weights @ truth) ** 2)
    if spread <= exact.error_bound:
        return math.nan
    return math.sqrt(weights @ (guess - truth) ** 2) / spread


def side_by_side(
    estimate: Result | ArrayLike, exact: Solution
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The estimated values, the exact ones and the stationary distribution, in one order."""
    if not isinstance(exact, Solution):
        raise ModelError(f"exact must be a result of evaluate, not {exact!r:.80}.")
    space, average = exact.values.states, exact.criterion == "average"
    if isinstance(estimate, Result):
        if ("gain" in getattr(estimate, "details", ()) or estimate.discount is None) != average:
            raise ModelError('Only one of the two results has criterion="average".')
        if not average and estimate.discount != exact.discount:
            raise ModelError(f"The discounts differ: {estimate.discount} and {exact.discount}.")
        own = estimate.values.states
        if own.size == space.size and (
            own.matches(space) or (own.is_anonymous and len(own.sizes) == 1)
        ):
            estimate = estimate.values
        elif len(own.sizes) == len(space.sizes) and own.resembles(space):
            estimate = estimate.values.at(own.adopt(space.multi_indices(), space))
        else:
            raise ModelError(f"The estimate is over {own}, and the exact values over {space}.")
    guess, truth = finite_array("estimate", estimate), np.asarray(exact.values)
    if guess.shape != truth.shape:
        raise ModelError(f"estimate must have shape {truth.shape}, not {guess.shape}.")
    if exact.horizon is not None:
        guess, truth = guess[0], truth[0]
    if average:  # a bias is defined only up to a constant
        guess = guess + exact.stationary @ (truth - guess)
    return guess, truth, exact.stationary
