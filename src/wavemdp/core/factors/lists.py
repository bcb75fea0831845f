"""The kernels that build lists of sparse distributions. They run while a model is planned."""

from typing import NamedTuple

import numpy as np

from wavemdp.core.support.compiling import kernel, prefetch
from wavemdp.core.support.dispatch import piece
from wavemdp.core.support.hashing import GOLDEN

AHEAD = np.uint64(256)  # entries; memory delivers them in about the time that it takes to get there
_ONE = np.uint64(1)  # indices stay unsigned, which spares the test for a negative one


class Listed(NamedTuple):
    """`Conditionals` as kernels read them."""

    starts: np.ndarray
    outcomes: np.ndarray
    probabilities: np.ndarray


@piece
def fetch(listed: Listed, entry: np.uint64) -> None:
    """Start loading some entries of a list into the cache, from `entry` on."""
    prefetch(listed.outcomes, entry)
    prefetch(listed.probabilities, entry)
    prefetch(listed.probabilities, entry + np.uint64(8))  # the next cache line


@kernel
def count_entries(starts: np.ndarray, picks: np.ndarray, new_starts: np.ndarray) -> None:
    """Fill `new_starts` for a list that holds the picked distributions in turn."""
    new_starts[0] = total = 0
    for row, number in enumerate(picks):
        total += starts[number + 1] - starts[number]
        new_starts[row + 1] = total


@kernel
def copy_entries(low: int, high: int, listed: Listed, picks: np.ndarray, copy: Listed) -> None:
    """Copy the picked distributions into the list that `count_entries` laid out.

    The distributions may lie far apart in memory. Prefetching those to come doubles the speed.
    """
    for row in range(low, high):
        prefetch(listed.starts, picks[min(row + 32, high - 1)])
        fetch(listed, np.uint64(listed.starts[picks[min(row + 16, high - 1)]]))
        source, target = np.uint64(listed.starts[picks[row]]), np.uint64(copy.starts[row])
        while target < np.uint64(copy.starts[row + 1]):
            copy.outcomes[target] = listed.outcomes[source]
            copy.probabilities[target] = listed.probabilities[source]
            source, target = source + _ONE, target + _ONE


@kernel
def branch(
    paths: Listed,
    sources: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    prefixes: np.ndarray,
    lookup: np.ndarray,
    table: Listed,
    longer: Listed,
) -> bool:
    """Extend paths by the value v of one table. False if `longer` has no room for them.

    For each outcome j of distribution `sources[r]` of `paths`, v is drawn from distribution
    `lookup[rows[r], columns[j]]` of `table`. Distribution r of `longer` gets `prefixes[j] + v`.
    """
    longer.starts[0] = end = np.uint64(0)
    for row, source in enumerate(sources):
        numbers = lookup[rows[row]]
        for path in range(np.uint64(paths.starts[source]), np.uint64(paths.starts[source + 1])):
            j, chance = paths.outcomes[path], paths.probabilities[path]
            number, prefix = numbers[columns[j]], prefixes[j]
            entry, last = np.uint64(table.starts[number]), np.uint64(table.starts[number + 1])
            if end + last - entry > np.uint64(len(longer.outcomes)):
                return False
            while entry < last:
                longer.outcomes[end] = prefix + table.outcomes[entry]
                longer.probabilities[end] = chance * table.probabilities[entry]
                entry, end = entry + _ONE, end + _ONE
        longer.starts[row + 1] = end
    return True


def normalised(listed: Listed) -> tuple[Listed, np.ndarray, np.ndarray]:
    """A copy of the positive entries, each divided by the sum of its distribution.

    Also returns those sums, and each distribution's least entry or zero.
    """
    copy, (sums, least) = Listed(*map(np.empty_like, listed)), np.empty((2, len(listed.starts) - 1))
    end = _normalise(listed, copy, sums, least)
    return Listed(copy.starts, copy.outcomes[:end], copy.probabilities[:end]), sums, least


@kernel
def _normalise(listed: Listed, copy: Listed, sums: np.ndarray, least: np.ndarray) -> int:
    starts, outcomes, probabilities = listed
    copy.starts[0] = end = np.uint64(0)
    for row in range(len(sums)):
        first, last, total, low = np.uint64(starts[row]), np.uint64(starts[row + 1]), 0.0, 0.0
        fetch(listed, first + AHEAD)
        for entry in range(first, last):
            total, low = total + probabilities[entry], min(low, probabilities[entry])
        for entry in range(first, last):
            copy.outcomes[end] = outcomes[entry]
            copy.probabilities[end] = probabilities[entry] / total
            end += np.uint64(probabilities[entry] > 0)
        sums[row], least[row], copy.starts[row + 1] = total, low, end
    return int(end)


def summed(listed: Listed) -> Listed:
    """Sort each distribution's outcomes and add up the equal ones, in the list's own arrays."""
    _add_equal(listed)
    end = listed.starts[-1]
    return Listed(listed.starts, listed.outcomes[:end], listed.probabilities[:end])


@kernel
def _add_equal(listed: Listed) -> None:
    starts, outcomes, probabilities = listed
    first = end = np.uint64(0)
    for row in range(1, len(starts)):
        last = np.uint64(starts[row])
        gap = (last - first) // np.uint64(4) | _ONE
        while True:  # Shell's sort, which for a few entries is insertion sort
            for entry in range(first + gap, last):
                outcome, chance, at = outcomes[entry], probabilities[entry], np.uint64(entry)
                while at >= first + gap and outcomes[at - gap] > outcome:
                    outcomes[at], probabilities[at] = outcomes[at - gap], probabilities[at - gap]
                    at -= gap
                outcomes[at], probabilities[at] = outcome, chance
            if gap == _ONE:
                break
            gap = gap // np.uint64(3) | _ONE
        for entry in range(first, last):
            if entry > first and outcomes[entry] == outcomes[end - _ONE]:
                probabilities[end - _ONE] += probabilities[entry]
            else:
                outcomes[end], probabilities[end] = outcomes[entry], probabilities[entry]
                end += _ONE
        first, starts[row] = last, end


@kernel
def first_equals(listed: Listed, bits: np.ndarray, slots: np.ndarray, firsts: np.ndarray) -> None:
    """Set `firsts[i]` to the number of the first distribution that equals distribution i.

    `bits` views the probabilities as integers. `slots` is a hash table with linear probing, longer
    than the list and all -1 at first. A slot holds a distribution's hash and its number.
    """
    starts, outcomes, _ = listed
    half = np.uint64(32)
    for i in range(len(firsts)):  # until its turn comes, `firsts[i]` is a hash of 31 bits
        code = np.uint64(0)
        fetch(listed, np.uint64(starts[i]) + AHEAD)
        for entry in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            code = ((code >> half ^ code) + (bits[entry] >> half ^ bits[entry])) * GOLDEN
            code += outcomes[entry]
        firsts[i] = code * GOLDEN >> half + _ONE
    for i in range(len(firsts)):
        prefetch(slots, 2 * (firsts[min(i + 16, len(firsts) - 1)] * len(slots) >> 31))
        own, slot = firsts[i], firsts[i] * len(slots) >> 31
        while slots[slot, 0] >= 0:
            if slots[slot, 0] == own and _same(listed, bits, i, np.int64(slots[slot, 1])):
                break
            slot = slot + 1 if slot + 1 < len(slots) else 0
        if slots[slot, 0] < 0:
            slots[slot, 0], slots[slot, 1] = own, i
        firsts[i] = slots[slot, 1]


@piece
def _same(listed: Listed, bits: np.ndarray, one: int, other: int) -> bool:
    """Whether two distributions of the list are equal."""
    starts, outcomes, _ = listed
    a, b = starts[one], starts[other]
    if starts[one + 1] - a != starts[other + 1] - b:
        return False
    while a < starts[one + 1] and outcomes[a] == outcomes[b] and bits[a] == bits[b]:
        a, b = a + 1, b + 1
    return bool(a == starts[one + 1])
