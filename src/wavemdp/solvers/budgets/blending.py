"""One randomised policy that spends its slots as a mixture of candidates does (Derman 1970)."""

from collections.abc import Iterable, Sequence

import numpy as np

from wavemdp.core.operator import Operator
from wavemdp.core.support import memory
from wavemdp.solvers.budgets.candidates import Candidate
from wavemdp.solvers.chains.occupancy import Occupancy, discounted_visits, opening

_PATIENT = 1 - 1e-7  # a discount under which the way into a closed class counts in full


def mixed(candidates: Sequence[Candidate], shares: Iterable[float]) -> list[Occupancy]:
    """The occupancy measure of a mixture."""
    return [
        each._replace(weights=share * each.weights)
        for candidate, share in zip(candidates, shares, strict=True)
        for each in candidate.occupancy
    ]


def blend(operator: Operator, occupancy: Sequence[Occupancy], otherwise: np.ndarray) -> np.ndarray:
    """The (states, actions) chances x(s, a) / x(s) of an occupancy measure x.

    States that it never visits make the choices `otherwise`.
    """
    shape = operator.states, operator.actions
    memory.require(24 * shape[0] * shape[1], f"A randomised policy for {shape[0]:,} states")
    flows, totals, states = np.zeros(shape, order="F"), np.zeros(shape[0]), np.arange(shape[0])
    for each in occupancy:
        weights = each._replace(weights=denoised(each.weights)).everywhere(operator)
        totals += weights
        # One flat index is several times faster than two.
        np.add.at(flows.T.reshape(-1), states + each.choices * np.intp(shape[0]), weights)
    (unvisited,) = (totals == 0).nonzero()
    if otherwise.ndim == 1:
        flows[unvisited, otherwise[unvisited]] = 1
    else:
        flows[unvisited] = otherwise[unvisited]
    totals[unvisited] = 1
    flows /= totals[:, None]
    return flows


def approaches(
    operator: Operator, candidates: Sequence[Candidate], shares: Iterable[float]
) -> list[Occupancy]:
    """The slots of a mixture on the way to its closed classes, which the long run leaves out."""
    ways = []
    for candidate in candidates:
        first, start = opening(operator, candidate.choices, 1.0)
        later = discounted_visits(operator, candidate.choices, _PATIENT, start)
        ways.append(candidate._replace(occupancy=[*first, Occupancy(candidate.choices, later)]))
    return mixed(ways, shares)


def denoised(weights: np.ndarray) -> np.ndarray:
    """Without the noise of an iterative solve, whose size shows in its negative entries.

    Weights that underflow go too, since their ratios have lost their digits.
    """
    noise = max(-10 * weights.min(), np.finfo(np.float64).tiny / np.finfo(np.float64).eps)
    return np.where(weights > noise, weights, 0.0)
