"""Rare large penalties, such as that for a lost packet, as a size times a logistic chance.

Least squares cannot place a dozen spikes: a cell that saw none looks free. The likelihood of a
chance that rises smoothly with a few variables can, since every slot without a spike informs it.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, kl_div

from wavemdp.core.factors.tensor import Tensor, combine
from wavemdp.fitting.costs.terms import EXACT, Monomial, Scales, evaluate
from wavemdp.fitting.dataset import MOST_TERM_CELLS, Dataset

_SPIKE = 7.6  # times the median residual; Gaussian noise gets there once in 3 million
_PRIOR_SD = 30.0  # of a coefficient, in log odds over a variable's range; it keeps them finite
_MOST_TERMS = 8  # what a chance with more terms would add is left to the tables
_MOST_STEPS, _LONGEST_STEP, _SETTLED = 50, 3.0, 1e-4  # of Newton's method, in log odds


def squared_errors(residuals: Dataset) -> np.ndarray:
    """The mean square of each row's samples."""
    return residuals.costs**2 + residuals.scatter / residuals.weights


def holds_spike(residuals: Dataset) -> np.ndarray:
    """Which rows have a sample far from the usual cost."""
    errors = squared_errors(residuals)
    return errors > _SPIKE**2 * np.median(errors) + EXACT * errors.max()


class Spikes:
    """The model E[residual] = size * expit(b . terms), for what the usual cost leaves.

    With e for a sample's excess, size = sum e^2 / sum e. So e / size has the mean and the variance
    of a count of spikes, even if their sizes differ (quasi-likelihood; Wedderburn 1974).
    """

    def __init__(self, residuals: Dataset, scales: Scales) -> None:
        excess = np.where(holds_spike(residuals), residuals.costs, 0).clip(0)
        squares = residuals.weights @ (squared_errors(residuals) * (excess > 0))
        self.size = float(squares / (residuals.weights @ excess)) if excess.any() else 0.0
        shares = (excess / (self.size or 1)).clip(max=1)
        self._rows, self._scales = replace(residuals, costs=shares).merged(list(scales)), scales

    def select(self, actions: Collection[str]) -> list[Monomial]:
        """Forward selection among parabolas, ends of ranges and actions, by the likelihood ratio.

        A step must gain the log of the number of candidates, as in `monomials`.
        """
        steps = {n: _steps(n, len(levels), n in actions) for n, levels in self._scales.items()}
        terms, penalty = [Monomial()], math.log(1 + sum(map(len, steps.values())))
        slopes, score = _logistic(terms, self._rows.merged([]), self._scales)
        while len(terms) <= _MOST_TERMS:
            found = []
            for own in steps.values():
                if self._rows.table_size(read := _read([*terms, *own[0]])) <= MOST_TERM_CELLS:
                    rows = self._rows.merged(read)
                    wider = ([*terms, *step] for step in own if step[0] not in terms)
                    found += [
                        (each, *_logistic(each, rows, self._scales, slopes)) for each in wider
                    ]
            best = max(found, key=lambda each: each[2], default=None)
            if best is None or best[2] <= score + penalty:
                break
            terms, slopes, score = best
        return terms + self._misfits(terms, penalty)

    def _misfits(self, terms: list[Monomial], penalty: float) -> list[Monomial]:
        """Terms for the single values at which many spikes refute the curve, the worst first.

        With k spikes where m were expected, such a term gains k log(k / m) - (k - m).
        """
        rows, found = self._rows.merged(names := _read(terms)), list[Monomial]()
        while names and len(found) < _MOST_TERMS:
            chances = rows.read(self._chances([*terms, *found]))
            gains = {}
            for name in names:
                k, m = (rows.totals([name], rows.weights * p).data for p in (rows.costs, chances))
                each = kl_div(k, m) - math.log(len(k))
                gains[Monomial(((name, int(each.argmax())),))] = each.max()
            best = max(gains, key=gains.__getitem__)
            if gains[best] <= penalty or best in (*terms, *found):
                break
            found.append(best)
        return found

    def mean(self, terms: Sequence[Monomial]) -> Tensor:
        """The mean cost of the spikes, over the variables that the terms read."""
        chances = self._chances(terms)
        return Tensor(chances.axes, np.asarray(self.size * chances.data))

    def _chances(self, terms: Sequence[Monomial]) -> Tensor:
        slopes, _ = _logistic(terms, self._rows.merged(_read(terms)), self._scales)
        parts = [
            combine(np.multiply, [Tensor((), np.array(slope)), *term.factors(self._scales)])
            for term, slope in zip(terms, slopes, strict=True)
        ]
        log_odds = combine(np.add, parts)
        return Tensor(log_odds.axes, np.asarray(expit(log_odds.data)))


def _steps(name: str, size: int, is_action: bool) -> list[list[Monomial]]:
    """The sets of terms in one variable that one step may add."""
    slope = Monomial((), (name,))
    if size == 2:
        return [[slope]]
    singled = range(size) if is_action else (0, size - 1)
    return [[slope, Monomial((), (name, name))], *([Monomial(((name, at),))] for at in singled)]


def _read(terms: Sequence[Monomial]) -> list[str]:
    return list(dict.fromkeys(name for term in terms for name in term.scope))


def _logistic(
    terms: Sequence[Monomial], rows: Dataset, scales: Scales, start: ArrayLike = ()
) -> tuple[np.ndarray, float]:
    """The coefficients b of greatest log posterior, and that, by Newton's method.

    With z = X b, it is sum w (y z - log(1 + e^z)) - |b|^2 / (2 sd^2); `rows.costs` holds y.
    """
    x = np.column_stack([evaluate(term.factors(scales), rows) for term in terms])
    y, w, precision = rows.costs, rows.weights, np.eye(len(terms)) / _PRIOR_SD**2
    b = np.append(start, np.zeros(len(terms) - np.size(start)))
    for _ in range(_MOST_STEPS):
        p = expit(x @ b)
        curvature = (x.T * (w * p * (1 - p))) @ x + precision
        step = np.linalg.solve(curvature, (w * (y - p)) @ x - precision @ b)
        b = b + step / max(1, (length := abs(step).max()) / _LONGEST_STEP)
        if length < _SETTLED:
            break
    z = x @ b
    return b, float(w @ (y * z - np.logaddexp(0, z)) - b @ precision @ b / 2)
