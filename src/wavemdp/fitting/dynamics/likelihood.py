"""The marginal likelihood of a node's outcomes under Dirichlet priors: the score of every search.

Let n[j, k] count outcome k in context j, and let context j have the prior Dirichlet(a[j, :]).
With n[j] and a[j] for sums over k, and R(a, n) = log Gamma(a + n) - log Gamma(a),

    log P(outcomes) = sum_jk R(a[j, k], n[j, k]) - sum_j R(a[j], n[j])

(Heckerman, Geiger and Chickering 1995). Since R(a, 0) = 0, only the contexts seen are visited.
They are found by Zobrist hashing: each value of each feature has a random 64-bit *tag*, and a
context is named by the sum of its tags.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from wavemdp.core.support.compiling import kernel
from wavemdp.core.support.hashing import FREE, GOLDEN, find_slot
from wavemdp.fitting.dataset import MOST_SEARCHED

Parents = frozenset[int]  # numbers of features
_HashTable = tuple[np.ndarray, np.ndarray]  # the key and the group in each slot
PARENT_PENALTY = 2.0  # the log prior odds against each parent
_PSEUDO_COUNT = 0.05  # a[j, k], until a[j] reaches 1. Jeffreys' 0.5 hides near-certain outcomes.
_POOLS, _OUTCOMES = -2, -3  # streams of tags; those from 0 up are for the features
_FEW = 8  # up to this count, multiplying out R(a, n) is faster than two log-gammas
_SAFE_PRODUCT = 1e200  # leaves room for _FEW more factors before a float overflows


class Groups(NamedTuple):
    """Rows grouped by context, or by context and outcome."""

    of_row: np.ndarray  # (rows,) each row's group
    first_rows: np.ndarray  # (groups,) one row of each group
    counts: np.ndarray  # (groups,) the total weight: n[j] or n[j, k]


class Grouping(NamedTuple):
    """The rows under one choice of parents."""

    contexts: Groups
    cells: Groups  # a cell is a context together with an outcome


@dataclass(eq=False)
class Observations:
    """The observed outcomes of one node, and the features that may become its parents.

    Every array has shape (rows,).
    """

    tags: list[np.ndarray]  # for each feature, the tag of each row's value
    pools: np.ndarray  # rows of different pools never share a context
    outcomes: np.ndarray
    widths: np.ndarray  # the number of outcomes that were possible
    weights: np.ndarray
    values: Sequence[np.ndarray] = field(default=(), kw_only=True)  # for each feature, untagged

    def __post_init__(self) -> None:
        self._pool_tags, self._outcome_tags = (
            tags_of(self.pools, _POOLS),
            tags_of(self.outcomes, _OUTCOMES),
        )
        self.context_prior = np.minimum(_PSEUDO_COUNT * self.widths, 1.0)  # a[j]
        self.outcome_prior = self.context_prior / self.widths  # a[j, k]
        slots = 3 * len(self.weights) + 1  # a table at most a third full rarely probes twice
        self._hash_table = np.empty(slots, np.int64), np.empty(slots, np.int32)
        self._scores: dict[Parents, float] = {}

    def thinned(self) -> "Observations":
        """A random share of the samples, on as many rows as a greedy search can afford.

        Each sample is kept or dropped by itself. Dropping whole rows would remove some outcomes
        from a context and leave the others their full counts, which looks like dependence.
        """
        if len(self.weights) <= MOST_SEARCHED:
            return self
        rng, counts = np.random.default_rng(0), np.ceil(self.weights).astype(np.int64)
        # Give each sample a uniform number, and keep those under `share`. A row stays if its
        # least number does, and each of its other samples then has the chance `rest`.
        least = rng.beta(1, counts)
        share = np.partition(least, MOST_SEARCHED)[MOST_SEARCHED]
        picks = np.flatnonzero(least < share)
        rest = ((share - least) / (1 - least)).clip(0, 1)
        weights = (1 + rng.binomial(counts - 1, rest)) * self.weights / counts
        columns = self.pools, self.outcomes, self.widths, weights
        return Observations([tag[picks] for tag in self.tags], *(each[picks] for each in columns))

    def score(self, parents: Parents) -> float:
        """The log marginal likelihood under the symmetric prior, less the parents' penalties."""
        if parents not in self._scores:
            contexts, cells = self.grouped(parents)
            self._scores[parents] = (
                _sum_log_rising(self.outcome_prior, 1.0, cells)
                - _sum_log_rising(self.context_prior, 1.0, contexts)
                - PARENT_PENALTY * len(parents)
            )
        return self._scores[parents]

    def centred_likelihood(
        self, groups: Grouping, means: np.ndarray, concentration: float
    ) -> float:
        """The log marginal likelihood when a row's a[j, k] is `concentration * means[row]`."""
        by_context = _sum_log_rising(np.ones(len(means)), concentration, groups.contexts)
        return _sum_log_rising(means, concentration, groups.cells) - by_context

    def posterior_means(
        self, parents: Parents, means: np.ndarray | float = 0.0, concentration: float = 0.0
    ) -> np.ndarray:
        """For each row's outcome, (n[j, k] + a[j, k]) / (n[j] + a[j]) under that same prior."""
        contexts, cells = self.grouped(parents)
        counts, totals = cells.counts[cells.of_row], contexts.counts[contexts.of_row]
        return (counts + concentration * means) / (totals + concentration)

    def split_gains(self, fine: Grouping, coarse: Grouping) -> np.ndarray:
        """The log Bayes factor for parting each fine context from the rest of its coarse one.

        That is log P(its outcomes) + log P(the rest) - log P(both together).
        """

        def gain(priors: np.ndarray, part: Groups, whole: Groups) -> np.ndarray:
            a, both = priors[part.first_rows], whole.counts[whole.of_row[part.first_rows]]
            apart = gammaln(a + part.counts) + gammaln(a + (both - part.counts).clip(0))
            return apart - gammaln(a + both) - gammaln(a)

        contexts, cells = fine
        by_cell = gain(self.outcome_prior, cells, coarse.cells)
        by_context = np.bincount(contexts.of_row[cells.first_rows], by_cell, len(contexts.counts))
        return by_context - gain(self.context_prior, contexts, coarse.contexts)

    def context_tags(self, parents: Collection[int]) -> np.ndarray:
        """For each row, the sum of the tags of some features."""
        total = np.zeros(len(self.weights), np.int64)
        for feature in parents:
            total += self.tags[feature]
        return total

    def grouped(self, parents: Parents) -> Grouping:
        """The rows grouped by the values of some parents."""
        keys = self.context_tags(parents) + self._pool_tags
        return Grouping(self._groups(keys), self._groups(keys + self._outcome_tags))

    def _groups(self, keys: np.ndarray) -> Groups:
        of_row, first_rows = np.empty((2, len(keys)), np.int32)
        counts = np.empty(len(keys))
        found = _group(keys, self.weights, self._hash_table, Groups(of_row, first_rows, counts))
        return Groups(of_row, first_rows[:found], counts[:found])


def tags_of(values: np.ndarray, stream: int = 0) -> np.ndarray:
    """A random-looking int64 for each value and stream (SplitMix64; Steele et al. 2014)."""
    x = (values.astype(np.int64) + ((stream + 1) << 40)).view(np.uint64)
    x = x * GOLDEN
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (x ^ (x >> np.uint64(31))).view(np.int64)


@kernel
def _group(keys: np.ndarray, weights: np.ndarray, table: _HashTable, groups: Groups) -> int:
    """Fill in the groups of rows with equal keys, and return their number."""
    (slot_keys, slot_groups), (of_row, first_rows, counts) = table, groups
    for free in range(len(slot_keys)):
        slot_keys[free] = FREE
    found = 0
    for row in range(len(keys)):
        slot = find_slot(slot_keys, keys[row])
        if slot_keys[slot] == FREE:
            slot_keys[slot], slot_groups[slot] = keys[row], found
            first_rows[found], counts[found] = row, 0.0
            found += 1
        of_row[row] = slot_groups[slot]
        counts[slot_groups[slot]] += weights[row]
    return found


@kernel
def _sum_log_rising(priors: np.ndarray, scale: float, groups: Groups) -> float:
    """The sum over groups of R(scale * prior, count). `priors` has shape (rows,)."""
    total, product = 0.0, 1.0
    for group in range(len(groups.counts)):
        a, n = scale * priors[groups.first_rows[group]], groups.counts[group]
        if n <= _FEW and n == int(n):  # R(a, n) = log(a (a + 1) ... (a + n - 1))
            for step in range(int(n)):
                product *= a + step
            if not 1 / _SAFE_PRODUCT < product < _SAFE_PRODUCT:
                total, product = total + math.log(product), 1.0
        else:
            total += math.lgamma(a + n) - math.lgamma(a)
    return total + math.log(product)
