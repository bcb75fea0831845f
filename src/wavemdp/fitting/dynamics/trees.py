"""A decision tree over a node's features: the few regimes in which it behaves differently.

A queue is served alike at every battery level from 3 up, and not at all below. A table over its
parents must learn that anew in each context, and a tree says it with one question (Friedman and
Goldszmidt 1996). Its leaves are scored by the marginal likelihood of `likelihood`.
"""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy.linalg import block_diag
from scipy.special import gammaln

from wavemdp.core.factors.tensor import Tensor, sizes_of
from wavemdp.fitting.dynamics.likelihood import PARENT_PENALTY, Observations, Parents

MOST_OUTCOMES = 64  # of all pools together; a leaf with more has too many numbers to fit
_MOST_CUTS = 32  # of one feature, spread evenly over its range
_MOST_SINGLED = 8  # a feature with up to this many values may also have one singled out
_DEEPEST = 12

# The number of a question and the trees for "no" and "yes"; None is a leaf.
_Branch = tuple[int, "_Branch", "_Branch"] | None


class Tree:
    """Grown greedily while a question raises the likelihood, and pruned where it does not pay.

    `score` is the log marginal likelihood less the questions' penalties, and `read` has the
    features that they ask about. `affordable` says which features one table can read together.
    """

    def __init__(
        self,
        seen: Observations,
        features: Sequence[Tensor],
        affordable: Callable[[Parents], bool],
    ) -> None:
        self._seen, self._features, self._affordable = seen, features, affordable
        self._questions = [
            (place, answers)
            for place, feature in enumerate(features)
            for answers in _questions(int(feature.data.max()) + 1)
        ]
        self._penalty = PARENT_PENALTY + math.log(1 + len(self._questions))
        # A *bin* holds the values of one feature that answer all its questions alike.
        columns, blocks = [], list[np.ndarray]()
        for place, values in enumerate(seen.values[: len(features)]):
            own = np.array([answers for each, answers in self._questions if each == place])
            block, bins = np.unique(own, axis=1, return_inverse=True)
            columns.append(bins[values] + sum(each.shape[1] for each in blocks))
            blocks.append(block)
        self._yes = block_diag(*blocks).astype(float)  # (questions, bins)
        pools, cells = seen.grouped(Parents())
        self._keys = np.column_stack(columns) * len(cells.counts) + cells.of_row[:, None]
        self._pools = np.eye(len(pools.counts))[pools.of_row[cells.first_rows]]  # (cells, pools)
        self._priors = seen.outcome_prior[cells.first_rows], seen.context_prior[pools.first_rows]
        self.read = Parents()
        self._root, self.score = self._grown(np.arange(len(seen.weights)), cells.counts, 0)

    def leaves(self, values: Callable[[int], Tensor]) -> Tensor:
        """The number of the leaf, wherever `values` gives those of the feature in some place."""
        numbers = itertools.count()

        def under(branch: _Branch) -> Tensor:
            if branch is None:
                return Tensor((), np.array(next(numbers), np.int16))
            (place, answers), no, yes = self._questions[branch[0]], *map(under, branch[1:])
            asked = values(place)
            axes = tuple(sizes_of([asked, no, yes]))
            return Tensor(axes, np.where(answers[asked.on(axes)], yes.on(axes), no.on(axes)))

        return under(self._root)

    def _grown(self, rows: np.ndarray, counts: np.ndarray, depth: int) -> tuple[_Branch, float]:
        """The best tree for some rows, whose (cells,) `counts` are given, and its score."""
        as_leaf = float(self._likelihood(counts))
        if depth == _DEEPEST or np.count_nonzero(counts) <= np.count_nonzero(counts @ self._pools):
            return None, as_leaf
        keys, size = self._keys[rows], self._yes.shape[1] * len(counts)
        weights = self._seen.weights[rows].repeat(keys.shape[1])
        yes = self._yes @ np.bincount(keys.ravel(), weights, size).reshape(-1, len(counts))
        no = (counts - yes).clip(0)
        scores = self._likelihood(yes) + self._likelihood(no)
        for best in np.argsort(-scores.round(6), kind="stable").tolist():
            place, answers = self._questions[best]
            if scores[best] <= as_leaf + PARENT_PENALTY:
                break
            if self._affordable(self.read | {place}):
                before, self.read = self.read, self.read | {place}
                said = answers[self._seen.values[place][rows]]
                low, first = self._grown(rows[~said], no[best], depth + 1)
                high, second = self._grown(rows[said], yes[best], depth + 1)
                if (score := first + second - self._penalty) > as_leaf:
                    return (best, low, high), score
                self.read = before
                break
        return None, as_leaf

    def _likelihood(self, counts: np.ndarray) -> np.ndarray:
        """The log marginal likelihood of leaves with these (..., cells) counts."""
        by_cell, by_pool = (
            (gammaln(prior + n) - gammaln(prior)).sum(axis=-1)
            for prior, n in zip(self._priors, (counts, counts @ self._pools), strict=True)
        )
        return by_cell - by_pool


def _questions(size: int) -> list[np.ndarray]:
    """For each question about a feature, the (size,) answers: is it over k? is it k?"""
    levels = np.arange(size)
    cuts = np.unique(np.linspace(0, size - 2, _MOST_CUTS).round())
    singled = levels[1:-1] if size <= _MOST_SINGLED else ()
    return [*(levels > cut for cut in cuts), *(levels == each for each in singled)]
