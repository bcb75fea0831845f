"""The kernels that run a `Step`. Indices are unsigned, which lets loops use the vector units."""

from typing import NamedTuple

import numpy as np

from wavemdp.core.support.compiling import inlined, kernel, prefetch

RUN = 512  # numbers of a row handled at a time, so that the rows in use stay in cache


class Contraction(NamedTuple):
    """A step's arrays: row r averages `source[sources[r], :, :]` by distribution `picks[r]`."""

    sources: np.ndarray
    picks: np.ndarray
    starts: np.ndarray
    outcomes: np.ndarray
    probabilities: np.ndarray
    width: int
    length: int


@kernel
def gather(low: int, high: int, places: np.ndarray, source: np.ndarray, target: np.ndarray) -> None:
    """Copy `source[places]`, with zero for a negative place."""
    for i in range(np.uint64(low), np.uint64(high)):
        target[i] = source[np.uint32(places[i])] if places[i] >= 0 else 0.0


@kernel
def average_numbers(
    low: int, high: int, step: Contraction, source: np.ndarray, target: np.ndarray
) -> None:
    """For rows of one number."""
    sources, picks, starts, outcomes, probabilities, width, _ = step
    for row in range(np.uint64(low), np.uint64(high)):
        base = np.uint64(sources[row]) * np.uint64(width)
        pick = picks[row]
        entry, end = np.uint64(starts[pick]), np.uint64(starts[pick + 1])
        prefetch(probabilities, entry + np.uint64(256))  # a long list is read in order
        prefetch(outcomes, entry + np.uint64(256))
        even, odd, other = 0.0, 0.0, entry + np.uint64(1)
        while other < end:
            even += probabilities[entry] * source[base + outcomes[entry]]
            odd += probabilities[other] * source[base + outcomes[other]]
            entry, other = entry + np.uint64(2), other + np.uint64(2)
        if entry < end:
            even += probabilities[entry] * source[base + outcomes[entry]]
        target[row] = even + odd


@kernel
def average_pairs(
    low: int, high: int, step: Contraction, source: np.ndarray, target: np.ndarray
) -> None:
    """For rows of one number, when every distribution has two entries: no inner loop."""
    sources, picks, _, outcomes, probabilities, width, _ = step
    for row in range(np.uint64(low), np.uint64(high)):
        base = np.uint64(sources[row]) * np.uint64(width)
        first = np.uint64(picks[row]) * np.uint64(2)
        second = first + np.uint64(1)
        target[row] = (
            probabilities[first] * source[base + outcomes[first]]
            + probabilities[second] * source[base + outcomes[second]]
        )


@kernel
def average_short(
    low: int, high: int, step: Contraction, source: np.ndarray, target: np.ndarray
) -> None:
    """For rows too short to pay for a vector loop: four sums at a time, held in registers."""
    sources, picks, starts, outcomes, probabilities, width, length = step
    one, size = np.uint64(1), np.uint64(length)
    for row in range(np.uint64(low), np.uint64(high)):
        begin, end = np.uint64(starts[picks[row]]), np.uint64(starts[picks[row] + 1])
        for column in range(0, length, 4):
            offset = np.uint64(min(column, length - 4))  # the last four may overlap those before
            base = np.uint64(sources[row]) * np.uint64(width) * size + offset
            a, b, c, d, entry = 0.0, 0.0, 0.0, 0.0, begin
            while entry < end:
                p, at = probabilities[entry], base + outcomes[entry] * size
                a += p * source[at]
                b += p * source[at + one]
                c += p * source[at + one + one]
                d += p * source[at + one + one + one]
                entry += one
            at = row * size + offset
            target[at], target[at + one] = a, b
            target[at + one + one], target[at + one + one + one] = c, d


@inlined
def _term(step: Contraction, base: int, entry: int, end: int) -> tuple[float, np.uint64]:
    """An entry's probability, zero from `end` on, and where its row begins."""
    at = np.uint64(min(entry, end - 1))
    chance = step.probabilities[at] if entry < end else 0.0
    return chance, np.uint64(base + step.outcomes[at] * step.length)


@kernel
def average_rows(
    low: int, high: int, step: Contraction, source: np.ndarray, target: np.ndarray
) -> None:
    """For long rows. An item is one run of one row."""
    sources, picks, starts, _, _, width, length = step
    run, row = divmod(low, len(picks))
    for _item in range(low, high):
        count = np.uint64(min(RUN, length - run * RUN))
        base = np.int64(sources[row]) * width * length + run * RUN
        out = np.uint64(row * length + run * RUN)
        first, end = starts[picks[row]], starts[picks[row] + 1]
        entry = first
        # Several entries a pass cut the traffic to the target.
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
        if row == len(picks):
            run, row = run + 1, 0


@kernel
def choose(
    rows: np.ndarray,
    choices: np.ndarray,
    sources: np.ndarray,
    picks: np.ndarray,
    chosen_sources: np.ndarray,
    chosen_picks: np.ndarray,
) -> None:
    """Copy the source and the distribution of row `rows[choices[i], i]`."""
    for i in range(np.uint64(len(choices))):
        row = np.uint32(rows[np.uint64(choices[i]), i])
        chosen_sources[i], chosen_picks[i] = sources[row], picks[row]


@kernel
def copy_picked(low: int, high: int, step: Contraction, copy: Contraction) -> None:
    """Copy each row's distribution into a list that holds just these, in order."""
    for row in range(low, high):
        # The rows lie far apart, so ask for those to come while this one is copied.
        prefetch(step.starts, step.picks[min(row + 32, high - 1)])
        coming = step.starts[step.picks[min(row + 16, high - 1)]]
        prefetch(step.outcomes, coming)
        prefetch(step.probabilities, coming)
        prefetch(step.probabilities, coming + 8)
        source, target = np.uint64(step.starts[step.picks[row]]), np.uint64(copy.starts[row])
        while target < np.uint64(copy.starts[row + 1]):
            copy.outcomes[target] = step.outcomes[source]
            copy.probabilities[target] = step.probabilities[source]
            source, target = source + np.uint64(1), target + np.uint64(1)


@kernel
def count_picked(starts: np.ndarray, picks: np.ndarray, totals: np.ndarray) -> None:
    """The running total of the picked distributions' lengths."""
    totals[0] = total = 0
    for row in range(len(picks)):
        total += starts[picks[row] + 1] - starts[picks[row]]
        totals[row + 1] = total


@kernel
def scatter(step: Contraction, source: np.ndarray, target: np.ndarray) -> None:
    """The transpose: add each row of `target` to the rows of `source` that it averages."""
    sources, picks, starts, outcomes, probabilities, width, length = step
    for row in range(len(picks)):
        out = np.uint64(row * length)
        for entry in range(np.uint64(starts[picks[row]]), np.uint64(starts[picks[row] + 1])):
            base = np.uint64((np.int64(sources[row]) * width + outcomes[entry]) * length)
            p = probabilities[entry]
            if length == 1:
                source[base] += p * target[out]
            else:
                for i in range(np.uint64(length)):
                    source[base + i] += p * target[out + i]
