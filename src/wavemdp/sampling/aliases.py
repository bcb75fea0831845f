"""Alias tables, which draw from any discrete distribution in constant time."""

from typing import NamedTuple

import numpy as np

from wavemdp.core.factors.tables import Conditionals
from wavemdp.core.support.compiling import kernel
from wavemdp.core.support.dispatch import piece

# Unsigned, since Numba makes a float of an unsigned number combined with a signed one.
_HALF, _LOW = np.uint64(32), np.uint64(0xFFFFFFFF)
_ONE, _TWO, _THREE = np.uint64(1), np.uint64(2), np.uint64(3)


class Aliases(NamedTuple):
    """Numbered distributions. The arrays are flat, so that their strides are constants."""

    rows: np.ndarray  # pairs: first bucket, number of buckets
    buckets: np.ndarray  # triples: the chance in 2**32 of its own result, that result, its alias


class AliasBuilder:
    """Collects distributions into one `Aliases`."""

    def __init__(self) -> None:
        self._rows, self._buckets = [np.empty(0, np.uint32)], [np.empty(0, np.uint32)]
        self._row_count = self._bucket_count = 0

    def add(
        self, conditionals: Conditionals, results: np.ndarray, rows: np.ndarray | None = None
    ) -> int:
        """Append distributions, and return the number of the first.

        Their weights need not sum to one. Outcome i is drawn as `results[i]`. `rows` picks and
        orders them.
        """
        counts, buckets = conditionals.counts, np.empty((len(conditionals.outcomes), 3), np.uint32)
        buckets[:, 1] = buckets[:, 2] = results[conditionals.outcomes]
        work = np.empty(counts.max(), np.int64)
        _pair_buckets(conditionals.starts, conditionals.probabilities.copy(), buckets, work)
        spans = np.empty((len(counts), 2), np.uint32)
        spans[:, 0], spans[:, 1] = conditionals.starts[:-1] + self._bucket_count, counts
        spans = spans if rows is None else spans[rows.reshape(-1)]
        self._rows.append(spans.reshape(-1))
        self._buckets.append(buckets.reshape(-1))
        self._row_count += len(spans)
        self._bucket_count += len(buckets)
        return self._row_count - len(spans)

    def finished(self) -> Aliases:
        return Aliases(np.concatenate(self._rows), np.concatenate(self._buckets))


@piece
def below(count: int, bits: np.uint64) -> np.uint64:
    """A uniform whole number below `count`, from the high half of 64 random bits."""
    return ((bits >> _HALF) * np.uint64(count)) >> _HALF


@piece
def fraction(bits: np.uint64) -> float:
    """A uniform number in [0, 1), from the low half of 64 random bits."""
    return np.int64(bits & _LOW) * 2.0**-32


@piece
def pick(aliases: Aliases, row: np.uint64, bits: np.uint64) -> np.uint64:
    """The result of one distribution, given 64 random bits."""
    rows, buckets = aliases
    bucket = _THREE * (rows[_TWO * row] + below(rows[_TWO * row + _ONE], bits))
    return np.uint64(buckets[bucket + _ONE + np.uint64((bits & _LOW) >= buckets[bucket])])


@kernel
def _pair_buckets(
    starts: np.ndarray, cuts: np.ndarray, buckets: np.ndarray, work: np.ndarray
) -> None:
    """Vose's alias method (1991): give each of a row's n buckets probability 1/n, on two outcomes.

    A bucket with less than that is light, and is filled up from a heavy one. `work` holds the light
    buckets from its front, and the heavy ones from its back.
    """
    for row in range(len(starts) - 1):
        light, heavy, total = 0, len(work), 0.0
        for bucket in range(starts[row], starts[row + 1]):
            total += cuts[bucket]
        for bucket in range(starts[row], starts[row + 1]):
            cuts[bucket] *= (starts[row + 1] - starts[row]) / total if total else 0.0
            buckets[bucket, 0] = 0
            if cuts[bucket] < 1:
                work[light] = bucket
                light += 1
            else:
                heavy -= 1
                work[heavy] = bucket
        while light > 0 and heavy < len(work):
            small, large = work[light - 1], work[heavy]
            buckets[small, 0], buckets[small, 2] = (
                max(cuts[small], 0.0) * 2.0**32,
                buckets[large, 1],
            )
            cuts[large] += cuts[small] - 1
            if cuts[large] < 1:
                work[light - 1] = large
                heavy += 1
            else:
                light -= 1
