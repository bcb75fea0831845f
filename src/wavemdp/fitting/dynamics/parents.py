"""The search for what a next variable depends on, scored by Dirichlet marginal likelihood."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from wavemdp.core.support.compiling import kernel
from wavemdp.fitting.dataset import scrambled, searched

Parents = frozenset[int]
_PSEUDO_COUNT = 0.05  # for each outcome, up to one in all; 0.5 hides sparse rows
_PRICE = 2.0  # of a parent, in log-likelihood
_STRENGTHS = 4.0 ** np.arange(-4, 6)
_MOST_ENTRIES = 1 << 22  # of the rows that a weak parent makes


@dataclass(frozen=True)
class Level:
    """Features that split each row so far. A new row starts as `strength` counts of the old."""

    features: tuple[int, ...]
    strength: float = 0.0


class Outcomes:
    """Observed outcomes of one child. Dataset of different `kinds` never share counts.

    `tags` holds a scrambled column for each feature; `widths` counts each row's possible codes.
    """

    def __init__(
        self,
        tags: list[np.ndarray],
        kinds: np.ndarray,
        codes: np.ndarray,
        widths: np.ndarray,
        weights: np.ndarray,
    ) -> None:
        self.tags, self.weights = tags, weights
        self._given = kinds, codes, widths, weights
        self._kinds, self._codes = scrambled(kinds, -2), scrambled(codes, -3)
        self._total = np.minimum(_PSEUDO_COUNT * widths, 1.0)
        self._each = self._total / widths
        self._slots = np.empty(2 << len(weights).bit_length(), np.int32)
        self._scores: dict[Parents, float] = {}

    def thinned(self) -> "Outcomes":
        """As many of the rows as a climb can afford."""
        if len(picks := searched(len(self.weights))) == len(self.weights):
            return self
        return Outcomes([tag[picks] for tag in self.tags], *(each[picks] for each in self._given))

    def score(self, parents: Parents) -> float:
        if parents not in self._scores:
            contexts = self._contexts(parents)
            self._scores[parents] = (
                _rising(self._each, 1.0, *self._groups(contexts + self._codes)[1:])
                - _rising(self._total, 1.0, *self._groups(contexts)[1:])
                - _PRICE * len(parents)
            )
        return self._scores[parents]

    def best(self, starts: Iterable[Parents], fits: Callable[[Parents], bool]) -> Parents:
        """The best end of a climb from each start. Parents that do not `fit` are dropped first."""
        everything, ends = frozenset(range(len(self.tags))), []
        for now in starts:
            while now:
                smaller = max((now - {each} for each in sorted(now)), key=self.score)
                if fits(now) and self.score(smaller) <= self.score(now):
                    break
                now = smaller
            while True:
                inside, outside = sorted(now), sorted(everything - now)
                near = [now - {each} for each in inside] + [now | {each} for each in outside]
                step = max([now, *filter(fits, near)], key=self.score)
                if step == now:
                    swaps = (now - {old} | {new} for old in inside for new in outside)
                    step = max([now, *filter(fits, swaps)], key=self.score)
                if step == now:
                    break
                now = step
            ends.append(now)
        return max(ends, key=self.score)

    def ranked(self, parents: Parents) -> list[Level]:
        """The parents, strongest first."""
        return [Level((each,)) for each in sorted(parents, key=lambda f: self.score(parents - {f}))]

    def exceptions(
        self, parents: Parents, options: Sequence[Parents], fits: Callable[[Parents], bool]
    ) -> tuple[Parents, np.ndarray] | None:
        """Features, and the sorted sums of their tags at which a row differs from its pool.

        A door in a wall is such a row. Left in the pool, it would make the whole wall leak.
        """
        from scipy.special import gammaln

        def split(priors: np.ndarray, own: np.ndarray, pool: np.ndarray) -> np.ndarray:
            apart = gammaln(priors + own) + gammaln(priors + (pool - own).clip(0))
            return apart - gammaln(priors + pool) - gammaln(priors)

        pools = self._contexts(parents)
        ranks, _, totals = self._groups(pools)
        pooled_cells, _, pooled_counts = self._groups(pools + self._codes)
        best: tuple[float, tuple[Parents, np.ndarray] | None] = 0.0, None
        for more in _further(parents, options, fits):
            contexts = self._contexts(parents | more)
            rows, firsts, sums = self._groups(contexts)
            _, spots, counts = self._groups(contexts + self._codes)
            cells = split(self._each[spots], counts, pooled_counts[pooled_cells[spots]])
            factors = np.bincount(rows[spots], cells, len(firsts))
            factors = factors - split(self._total[firsts], sums, totals[ranks[firsts]])
            gains = (factors - _PRICE - math.log(1 + len(firsts) * len(options))).clip(0)
            if gains.sum() > best[0]:
                keys = np.unique((contexts - self._kinds)[firsts[gains > 0]])
                best = gains.sum(), (parents | more, keys)
        return best[1]

    def add(self, scope: Parents, keys: np.ndarray) -> None:
        """Add the feature that sets some exceptions apart."""
        sums = self._contexts(scope) - self._kinds
        self.tags.append(scrambled(numbered(sums, keys), len(self.tags)))

    def weak(
        self, parents: Parents, options: Sequence[Parents], fits: Callable[[Parents], bool]
    ) -> tuple[list[Level], float]:
        """Further parents that show under a prior centred on the row so far, and their gain."""
        levels: list[Level] = []
        gained, ones = 0.0, np.ones(len(self.weights))
        chances, entries = self._posterior(parents, ones, 0.0)
        while True:
            found: tuple[float, Level | None] = _PRICE + math.log(2 + 2 * len(options)), None
            before = self.weights @ np.log(chances)
            for more in _further(parents, options, fits):
                contexts = self._contexts(parents | more)
                rows, cells = self._groups(contexts)[1:], self._groups(contexts + self._codes)[1:]
                if entries[rows[0]].sum() > _MOST_ENTRIES:
                    continue
                least = -math.inf
                for strength in _STRENGTHS[::-1]:  # the gain has one peak
                    gain = _rising(chances, strength, *cells) - _rising(ones, strength, *rows)
                    if gain < least:
                        break
                    least = gain
                    if gain - before > found[0]:
                        found = gain - before, Level(tuple(sorted(more)), strength)
            gain, level = found
            if level is None:
                return levels, gained
            parents, gained = parents.union(level.features), gained + gain - _PRICE
            chances = self._posterior(parents, chances, level.strength)[0]
            # The weakest prior stands for none, which keeps certain transitions certain.
            levels.append(level if level.strength > _STRENGTHS[0] else Level(level.features))

    def _posterior(
        self, parents: Parents, prior: np.ndarray, strength: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The fitted chance of each outcome, and the number of outcomes seen in its row."""
        contexts = self._contexts(parents)
        rows, _, totals = self._groups(contexts)
        cells, firsts, counts = self._groups(contexts + self._codes)
        chances = (counts[cells] + strength * prior) / (totals[rows] + strength)
        return chances, np.bincount(rows[firsts])[rows]

    def _contexts(self, parents: Collection[int]) -> np.ndarray:
        contexts = self._kinds.copy()
        for each in parents:
            contexts += self.tags[each]
        return contexts

    def _groups(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's group, and each group's first row and weight."""
        ranks, firsts = np.empty((2, len(keys)), np.int32)
        totals = np.empty(len(keys))
        count = _group(keys, self.weights, self._slots, ranks, firsts, totals)
        return ranks, firsts[:count], totals[:count]


def numbered(sums: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """For each sum of tags, its place among the exceptions from one up; zero for all others."""
    return np.isin(sums, keys) * (1 + keys.searchsorted(sums))


def _further(
    parents: Parents, options: Sequence[Parents], fits: Callable[[Parents], bool]
) -> list[Parents]:
    """What each option would add to the parents."""
    return [
        more
        for more in dict.fromkeys(each - parents for each in options)
        if more and fits(parents | more)
    ]


@kernel
def _group(
    keys: np.ndarray,
    weights: np.ndarray,
    slots: np.ndarray,
    ranks: np.ndarray,
    firsts: np.ndarray,
    totals: np.ndarray,
) -> int:
    """Group equal keys in a hash table. They are random already, so their low bits serve."""
    for slot in range(len(slots)):
        slots[slot] = -1
    mask, count = np.uint64(len(slots) - 1), 0
    for row in range(len(keys)):
        spot = keys[row] & mask
        while slots[spot] >= 0 and keys[firsts[slots[spot]]] != keys[row]:
            spot = (spot + np.uint64(1)) & mask
        if slots[spot] < 0:
            slots[spot], firsts[count], totals[count] = count, row, 0.0
            count += 1
        ranks[row] = slots[spot]
        totals[slots[spot]] += weights[row]
    return count


@kernel
def _rising(priors: np.ndarray, scale: float, firsts: np.ndarray, totals: np.ndarray) -> float:
    """The sum over groups of log Gamma(prior + total) - log Gamma(prior)."""
    result, product = 0.0, 1.0
    for group in range(len(firsts)):
        prior, total = scale * priors[firsts[group]], totals[group]
        if total <= 8 and total == int(total):  # most groups; a product spares the logarithms
            for step in range(int(total)):
                product *= prior + step
            if not 1e-200 < product < 1e200:
                result, product = result + math.log(product), 1.0
        else:
            result += math.lgamma(prior + total) - math.lgamma(prior)
    return result + math.log(product)
