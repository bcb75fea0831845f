"""The kernels that run a `Step`. The three that are named `average_*` all compute

    target[r, :] = sum over j of P(j | distributions[r]) * source[sources[r], j, :]

for rows r from `low` to `high`, each for one shape of step. The arrays are flat. Indices are
unsigned, which spares the test for a negative index and so lets loops use the vector units.
The gains quoted are on one core, for the models of `benchmarks/solvers.py`.
"""

import numpy as np

from wavemdp.core.factors.lists import AHEAD, Listed, fetch
from wavemdp.core.support.compiling import kernel
from wavemdp.core.support.dispatch import piece

CHUNK = 512  # numbers of a long row handled at a time, so that the rows in use stay in cache


# A `Step` as kernels read it: its sources and distributions, the starts, outcomes and probabilities
# of its `Conditionals`, its width and its length. Numba takes three times as long to pass a
# NamedTuple, and that is most of the time of a small step.
Contraction = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, int, int]


@piece
def expected(listed: Listed, number: int, source: np.ndarray, base: np.uint64) -> float:
    """The sum over j of P(j | number) * source[base + j], for one distribution of a list.

    On a list too large for the cache, prefetching makes this at least 1.3 times as fast as SciPy.
    """
    starts, outcomes, probabilities = listed
    entry, end = np.uint64(starts[number]), np.uint64(starts[np.uint64(number) + np.uint64(1)])
    fetch(listed, entry + AHEAD)
    # Two sums, so that one addition need not wait for the one before.
    even, odd, other = 0.0, 0.0, entry + np.uint64(1)
    while other < end:
        even += probabilities[entry] * source[base + outcomes[entry]]
        odd += probabilities[other] * source[base + outcomes[other]]
        entry, other = entry + np.uint64(2), other + np.uint64(2)
    if entry < end:
        even += probabilities[entry] * source[base + outcomes[entry]]
    return even + odd


@kernel
def average_numbers(
    low: int, high: int, step: Contraction, source: np.ndarray, target: np.ndarray
) -> None:
    """For rows of one number: a sparse matrix times a vector."""
    sources, distributions, starts, outcomes, probabilities, width, _ = step
    listed = Listed(starts, outcomes, probabilities)
    for row in range(np.uint64(low), np.uint64(high)):
        base = np.uint64(sources[row]) * np.uint64(width)
        target[row] = expected(listed, distributions[row], source, base)


@kernel
def average_pairs(
    low: int, high: int, step: Contraction, source: np.ndarray, target: np.ndarray
) -> None:
    """For rows of one number, when distribution d has just the entries 2d and 2d + 1.

    A queue with Bernoulli arrivals is such a step. With no inner loop, this is 1.5 to 2.5 times
    as fast as `average_numbers`.
    """
    sources, distributions, _, outcomes, probabilities, width, _ = step
    for row in range(np.uint64(low), np.uint64(high)):
        base = np.uint64(sources[row]) * np.uint64(width)
        first = np.uint64(distributions[row]) * np.uint64(2)
        second = first + np.uint64(1)
        target[row] = (
            probabilities[first] * source[base + outcomes[first]]
            + probabilities[second] * source[base + outcomes[second]]
        )


@piece
def _term(step: Contraction, base: int, entry: int, end: int) -> tuple[float, np.uint64]:
    """An entry's probability, or zero from `end` on, and where its numbers begin in the source."""
    _, _, _, outcomes, probabilities, _, length = step
    at = np.uint64(min(entry, end - 1))
    return probabilities[at] if entry < end else 0.0, np.uint64(base + outcomes[at] * length)


@kernel
def average_rows(
    low: int, high: int, step: Contraction, source: np.ndarray, target: np.ndarray
) -> None:
    """For rows of several numbers. Item `chunk * rows + row` is one `CHUNK` of one row.

    Each pass over the target adds two or six entries. On rows of 30 numbers or more, that is
    typically 1.3 to 1.9 times as fast as one entry a pass.
    """
    sources, distributions, starts, _, _, width, length = step
    chunk, row = divmod(low, len(sources))
    for _item in range(low, high):
        count = np.uint64(min(CHUNK, length - chunk * CHUNK))
        base = np.int64(sources[row]) * width * length + chunk * CHUNK
        out = np.uint64(row * length + chunk * CHUNK)
        first, end = starts[distributions[row]], starts[distributions[row] + 1]
        entry = first
        while entry < end:
            (p, a), (q, b) = _term(step, base, entry, end), _term(step, base, entry + 1, end)
            if end - first <= 2:
                for i in range(count):
                    target[out + i] = p * source[a + i] + q * source[b + i]
                break
            (r, c), (s, d) = _term(step, base, entry + 2, end), _term(step, base, entry + 3, end)
            (t, e), (u, f) = _term(step, base, entry + 4, end), _term(step, base, entry + 5, end)
            for i in range(count):
                total = p * source[a + i] + q * source[b + i] + r * source[c + i]
                total += s * source[d + i] + t * source[e + i] + u * source[f + i]
                target[out + i] = total if entry == first else total + target[out + i]
            entry += 6
        row += 1
        if row == len(sources):
            chunk, row = chunk + 1, 0


@kernel
def scatter(step: Contraction, source: np.ndarray, target: np.ndarray) -> None:
    """The transpose: `source[sources[r], j, :] += P(j | distributions[r]) * target[r, :]`."""
    sources, distributions, starts, outcomes, probabilities, width, length = step
    for row in range(len(sources)):
        out, number = np.uint64(row * length), distributions[row]
        for entry in range(np.uint64(starts[number]), np.uint64(starts[number + 1])):
            base = np.uint64((np.int64(sources[row]) * width + outcomes[entry]) * length)
            p = probabilities[entry]
            if length == 1:
                source[base] += p * target[out]
            else:
                for i in range(np.uint64(length)):
                    source[base + i] += p * target[out + i]


@kernel
def gather(low: int, high: int, places: np.ndarray, source: np.ndarray, target: np.ndarray) -> None:
    """`target[i] = source[places[i]]`, or zero where the place is negative."""
    for i in range(np.uint64(low), np.uint64(high)):
        target[i] = source[np.uint32(places[i])] if places[i] >= 0 else 0.0


@kernel
def choose(
    rows: np.ndarray,
    choices: np.ndarray,
    sources: np.ndarray,
    distributions: np.ndarray,
    chosen: np.ndarray,
) -> None:
    """Set `chosen[:, i]` to the source and the distribution of row `rows[choices[i], i]`."""
    for i in range(np.uint64(len(choices))):
        row = np.uint32(rows[np.uint64(choices[i]), i])
        chosen[0, i], chosen[1, i] = sources[row], distributions[row]


@kernel
def list_mixtures(
    rows: np.ndarray,
    shares: np.ndarray,
    starts: np.ndarray,
    outcomes: np.ndarray,
    probabilities: np.ndarray,
) -> None:
    """Fill a CSR list, whose distribution i gives `rows[k, i]` each `shares[k, i]` but zeros."""
    starts[0] = end = 0
    for i in range(shares.shape[1]):
        for k in range(len(shares)):
            if shares[k, i] != 0:
                outcomes[end], probabilities[end] = rows[k, i], shares[k, i]
                end += 1
        starts[i + 1] = end
