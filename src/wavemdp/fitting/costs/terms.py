"""Sums of products."""

import math
from collections.abc import Sequence

import numpy as np

from wavemdp.core.factors.expectation import Term
from wavemdp.core.factors.tensor import Tensor, combine, sizes_of

_MOST_TABLE_CELLS = 1 << 16


def merge_terms(terms: Sequence[Term]) -> list[Term]:
    """The same sum, with each small term added into one that reads at least as much."""
    sums: list[Tensor] = []
    large = []
    for term in sorted(terms, key=lambda term: -len(sizes_of(term))):
        read = sizes_of(term)
        if math.prod(read.values()) > _MOST_TABLE_CELLS:
            large.append(term)
        elif home := next((each for each in sums if read.keys() <= set(each.axes)), None):
            home.data = np.asarray(home.data + combine(np.multiply, term).on(home.axes))
        else:
            sums.append(Tensor(tuple(read), combine(np.multiply, term).filled(read)))
    return [*large, *([each] for each in sums)]
