"""The mean length of a slot, for a fitted model whose slots differ in length."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from wavemdp.core.factors.expectation import Term, sum_of
from wavemdp.core.factors.tensor import Tensor
from wavemdp.core.language.model import DURATION
from wavemdp.core.log import Log
from wavemdp.core.support.errors import DataError
from wavemdp.fitting.dataset import Dataset

_ROUNDING = 1e-6  # of a duration; a smaller spread is none


def mean_durations(log: Log, discount: float | None, fit: Callable[[], list[Term]]) -> Tensor:
    """The terms that `fit` finds as one tensor, within the range of the durations seen.

    The long run and an episode's total need only the mean. A discount would also need how the
    duration goes with the next state, so there it must not be random.
    """
    lengths = log.metrics.get(DURATION)
    if lengths is None or lengths.min() <= 0:
        raise DataError(f"Slots of unequal length need a metric {DURATION!r} that is above 0.")
    if discount not in (None, 1):
        rows = Dataset.of(replace(log, costs=lengths, metrics={}))
        pairs = rows.merged([*log.space.names, *log.action_space.names])
        if (pairs.scatter > pairs.weights * (_ROUNDING * pairs.costs) ** 2).any():
            raise DataError(
                "The duration differs between slots with the same state and action. Learning "
                'takes a random duration with criterion="average", and not with a discount.'
            )
    total = sum_of(fit())
    return Tensor(total.axes, np.asarray(total.data.clip(lengths.min(), lengths.max())))
