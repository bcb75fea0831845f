"""The distributions that rules return, and the check of their probabilities."""

import math
import numbers
from collections.abc import Hashable, Mapping

import numpy as np

from wavemdp.core.support.errors import ModelError, number, whole

SUM_TOLERANCE = 1e-5  # passes float32 rows and typed thirds; sums are then made exactly one
ROUNDING = 1e-12  # by which arithmetic may take a probability past 0 or 1
_SMALL_TAIL = 1e-6  # below this, 1 - sum(head) has fewer than ten good digits


def bernoulli(p: float) -> dict[int, float]:
    """Return the distribution that gives 1 with probability `p`, and otherwise 0.

    >>> bernoulli(0.25)
    {0: 0.75, 1: 0.25}
    """
    if isinstance(p, numbers.Real | np.bool_) and -ROUNDING < float(p) < 1 + ROUNDING:
        p = min(max(float(p), 0.0), 1.0)
    p = number("A probability", p, 0, 1)
    return {0: 1 - p, 1: p}


def poisson(rate: float, cap: int) -> dict[int, float]:
    """Return the Poisson distribution with mean `rate`, in which counts above `cap` become `cap`.

    >>> {count: round(p, 3) for count, p in poisson(1.0, 2).items()}
    {0: 0.368, 1: 0.368, 2: 0.264}
    """
    rate, cap = number("rate", rate, 0), whole("cap", cap, 0, 1_000_000)
    if rate == 0:
        return {0: 1.0}

    def mass(count: int) -> float:
        return math.exp(count * math.log(rate) - rate - math.lgamma(count + 1))

    head = {count: mass(count) for count in range(cap)}
    tail = 1 - math.fsum(head.values())
    if tail < _SMALL_TAIL:  # `cap` is then far past the mean, and the terms fall off fast
        tail = math.fsum(mass(count) for count in range(cap, 2 * cap + 30))
    return {**head, cap: tail}


def normalised(distribution: Mapping[Hashable, float]) -> dict[Hashable, float]:
    """The outcomes of positive probability, summing to one."""
    for value, p in distribution.items():
        if not (isinstance(p, numbers.Real) and float(p) >= -ROUNDING):
            raise ModelError(f"gives {value!r} the probability {p!r}")
    total = math.fsum(distribution.values())
    if not abs(total - 1) <= SUM_TOLERANCE:
        raise ModelError(f"has probabilities that sum to {total:.6g}, not 1")
    return {value: float(p) / total for value, p in distribution.items() if p > 0}
