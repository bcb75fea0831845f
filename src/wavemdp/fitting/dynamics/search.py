"""What one node depends on. Take the next length of a queue.

A *strong parent* changes the distribution outright, as whether the queue is served does.
An *exception* is a single context that differs from its like: service fails at one place only.
A *weak parent* shifts the distribution a little, as the hour shifts the arrivals. Its contexts
start from the distribution without it, and move away as their samples grow.

The contexts of the strong parents start likewise from the leaves of a tree, each with its
trends; see `trees` and `trends`.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from scipy import sparse

from wavemdp.core.factors.tensor import Tensor, combine, sizes_of
from wavemdp.core.language.declarations import NEXT
from wavemdp.fitting.dataset import MOST_CELLS
from wavemdp.fitting.dynamics.likelihood import (
    PARENT_PENALTY,
    Grouping,
    Observations,
    Parents,
    tags_of,
)
from wavemdp.fitting.dynamics.pooling import NodeData, Pooling
from wavemdp.fitting.dynamics.trees import MOST_OUTCOMES, Tree
from wavemdp.fitting.dynamics.trends import slope_prior, with_trends

_EXCEPTION_ROUNDS = 3  # each finds all the exceptions over one set of features
_CONCENTRATIONS = 4.0 ** np.arange(5, -5, -1)  # of a weak parent's prior: 1,024 samples to none
_PRIORS = 2.0 ** np.arange(-4, 11)  # the same for the strong parents, in finer steps


@dataclass(frozen=True)
class Refinement:
    """Features that split each context so far into finer ones.

    A fine context's prior is worth `concentration` samples of the coarse context's distribution.
    That distribution follows `trends` in some features, each with the prior variance of its slope.
    """

    features: tuple[int, ...]
    concentration: float = 0.0
    trends: Mapping[int, float] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class LocalStructure:
    """The form of one node's conditional probability table, as learned, without its numbers.

    A `Structure`, in contrast, is what the user declares.
    """

    increments: bool  # which of the two poolings it uses
    features: Sequence[Tensor]
    refinements: Sequence[Refinement]  # from the strongest to the weakest
    score: float
    strong: frozenset[str]  # the variables among the strong parents
    apart: frozenset[str]  # those whose values have their own counts: weak ones and exceptions too
    parents: frozenset[str]  # those, and what the tree and its trends read


def learn_local_structure(data: NodeData) -> LocalStructure:
    """The structure under the pooling that suits the node."""
    by_value, everything = _Search(data, data.by_value), Parents(range(len(data.variables)))
    if data.by_increment is None:
        return by_value.run(everything)
    by_increment, none = _Search(data, data.by_increment), Parents()
    if data.node.declared:
        found = by_value.run(everything)
        return max(found, by_increment.run(by_value.strong), key=lambda each: each.score)
    # Increments that are easier to predict than the values also carry over to the levels not seen.
    return max(by_increment, by_value, key=lambda each: each.seen.score(none)).run(everything)


class _Search:
    """One search, under one pooling. Features are known by their place in `features`."""

    def __init__(self, data: NodeData, pooling: Pooling) -> None:
        self.data, self.pooling = data, pooling
        self.seen: Observations = data.observations(pooling)
        self.features = list(data.features)
        self.strong = Parents()
        self._affordable = cache(self._is_affordable)
        # What may be added in one step: a feature, the whole state and action, or all variables.
        current = (i for i, name in enumerate(data.variables) if not name.startswith(NEXT))
        self._additions = [Parents([feature]) for feature in range(len(self.features))]
        self._additions += [Parents(current), Parents(range(len(data.variables)))]

    def run(self, start: Parents) -> LocalStructure:
        """Climb from no parents and from `start`; then add exceptions, a tree, and weak parents."""
        seen, sample = self.seen, self.seen.thinned()
        ends = [self._climb(sample, each) for each in (Parents(), start)]
        parents = read = self.strong = strong = max(ends, key=sample.score)
        for _ in range(_EXCEPTION_ROUNDS):
            scope, contexts = self._exceptions(parents)
            if not scope:
                break
            parents, read = parents | {self._add_indicator(scope, contexts)}, read | scope
        strongest_first = sorted(strong, key=lambda feature: sample.score(strong - {feature}))
        refinements = [
            Refinement((each,)) for each in (*strongest_first, *sorted(parents - strong))
        ]
        score, apart = seen.score(parents), read
        if tree := self._tree(parents):
            coarse = parents - strong | {self._add_leaves(tree)}
            refinements = [Refinement((each,)) for each in sorted(coarse, reverse=True)]
            refinements.append(last := self._table(coarse, strongest_first, read | tree.read))
            parents, score = parents.union(coarse, last.trends), max(score, tree.score)
            read = read.union(tree.read, last.trends)
        weak, gain = self._weak_parents(parents)
        apart = apart.union(*(each.features for each in weak))
        increments = self.pooling is self.data.by_increment
        names = self._names(strong), self._names(apart), self._names(apart | read)
        return LocalStructure(increments, self.features, refinements + weak, score + gain, *names)

    def _climb(self, sample: Observations, parents: Parents) -> Parents:
        """Backward elimination, then hill climbing that adds, drops or swaps one parent.

        Starting from all variables finds parents that matter only together, as in a parity.
        """
        while parents:
            fewer = max((parents - {each} for each in sorted(parents)), key=sample.score)
            if self._affordable(parents) and sample.score(fewer) <= sample.score(parents):
                break
            parents = fewer
        while True:
            inside = sorted(parents)
            outside = [each for each in range(len(self.features)) if each not in parents]
            steps = [parents ^ {each} for each in inside + outside]
            swaps = [parents ^ {old, new} for old in inside for new in outside]
            for moves in steps, swaps:
                best = max([parents, *filter(self._affordable, moves)], key=sample.score)
                if best != parents:
                    break
            else:
                return parents
            parents = best

    def _tree(self, parents: Parents) -> Tree | None:
        """The tree whose leaves give the table's contexts their priors, if the node suits one."""
        features = self.data.features
        if not features or not 0 < len(self.seen.grouped(Parents()).cells.counts) <= MOST_OUTCOMES:
            return None
        return Tree(self.seen, features, lambda read: self._affordable(parents | read))

    def _add_leaves(self, tree: Tree) -> int:
        """Add the number of a tree's leaf as a feature, and give its place."""
        place, seen = len(self.features), self.seen
        self.features.append(tree.leaves(self.features.__getitem__))
        of_row = tree.leaves(lambda each: Tensor(("row",), seen.values[each]))
        seen.tags.append(tags_of(of_row.filled({"row": len(seen.weights)}), place))
        return place

    def _table(self, coarse: Parents, strong: Sequence[int], read: Parents) -> Refinement:
        """The step from the tree's leaves to the table's contexts, with trends if those help.

        A variable that is not `read` yet must pay for a parent and for the number tried.
        """
        seen, count = self.seen, len(self.data.variables)
        plain = seen.grouped(coarse.union(strong))
        score, concentration = self._prior(plain, seen.posterior_means(coarse))
        leaves = seen.grouped(coarse).contexts.of_row
        x = np.array([seen.values[each] / self.features[each].data.max() for each in range(count)])
        variances, gains = slope_prior(leaves, seen.weights, seen.outcomes, x)
        trends: dict[int, float] = {}
        for each in np.argsort(-gains, kind="stable").tolist():
            price = 0 if each in read else PARENT_PENALTY + math.log(count)
            if gains[each] > price and self._affordable(coarse.union(strong, trends, [each])):
                trends[each] = float(variances[each])
        if trends:
            fine, places = seen.grouped(coarse.union(strong, trends)), list(trends)
            entries, firsts = (fine.contexts.of_row, seen.outcomes), fine.contexts.first_rows
            counts = sparse.csr_array((seen.weights, entries))
            prior = with_trends(counts, leaves[firsts], x[places][:, firsts], variances[places])
            if (found := self._prior(fine, prior[entries]))[0] > score and found[1]:
                return Refinement(tuple(dict.fromkeys([*strong, *trends])), found[1], trends)
        return Refinement(tuple(strong), concentration)

    def _prior(self, fine: Grouping, means: np.ndarray) -> tuple[float, float]:
        """The greatest likelihood of some contexts, and its concentration (empirical Bayes).

        Bare frequencies would let a planner seek out the contexts that were lucky.
        """
        scores = [self.seen.centred_likelihood(fine, means, each) for each in _PRIORS]
        best = np.argmax(np.round(scores, 6))
        return scores[best], float(_PRIORS[best]) if best else 0.0

    def _exceptions(self, parents: Parents) -> tuple[Parents, np.ndarray]:
        """Some features, and the sorted tags of their contexts that need a distribution each.

        A door in a wall is such a context: pooled with the wall, it would make all of it leak.
        Its Bayes factor must pay for a parent and for the number of contexts tried (Bonferroni).
        """
        coarse = self.seen.grouped(parents)
        most, found = 0.0, (Parents(), np.zeros(0, np.int64))
        for more in self._extensions(parents):
            fine = self.seen.grouped(parents | more)
            rows = fine.contexts.first_rows
            penalty = PARENT_PENALTY + math.log(1 + len(rows) * len(self._additions))
            gains = (self.seen.split_gains(fine, coarse) - penalty).clip(0)
            if gains.sum() > most:
                tags = self.seen.context_tags(parents | more)[rows[gains > 0]]
                most, found = gains.sum(), (parents | more, np.unique(tags))
        return found

    def _add_indicator(self, scope: Parents, contexts: np.ndarray) -> int:
        """Add a feature that is 1, 2, ... in the given contexts and 0 elsewhere; give its place."""

        def numbered(tags: np.ndarray) -> np.ndarray:
            return np.isin(tags, contexts) * (1 + contexts.searchsorted(tags))

        place, features = len(self.features), self.features
        tagged = [Tensor(features[each].axes, tags_of(features[each].data, each)) for each in scope]
        grid = combine(np.add, tagged)
        features.append(Tensor(grid.axes, numbered(grid.data)))
        self.seen.tags.append(tags_of(numbered(self.seen.context_tags(scope)), place))
        return place

    def _weak_parents(self, parents: Parents) -> tuple[list[Refinement], float]:
        """Forward selection under a hierarchical prior (MacKay and Peto 1995), and its gain.

        A prior centred on the fit so far detects effects too small to pay for separate contexts.
        """
        seen, refinements, gained = self.seen, list[Refinement](), 0.0
        contexts, cells = seen.grouped(parents)
        outcomes_seen = np.bincount(contexts.of_row[cells.first_rows])[contexts.of_row]
        means = seen.posterior_means(parents)
        threshold = PARENT_PENALTY + math.log(2 + 2 * len(self._additions))  # Bonferroni, as above
        while True:
            most, best, before = threshold, None, seen.weights @ np.log(means)
            for more in self._extensions(parents):
                groups = seen.grouped(parents | more)
                if outcomes_seen[groups.contexts.first_rows].sum() > MOST_CELLS:
                    continue  # each fine context would store all the outcomes of its coarse one
                last = -math.inf
                for concentration in _CONCENTRATIONS:
                    gain = seen.centred_likelihood(groups, means, concentration) - before
                    if gain < last:  # past the one peak
                        break
                    last = gain
                    if gain > most:
                        most, best = gain, Refinement(tuple(sorted(more)), concentration)
            if best is None:
                return refinements, gained
            parents, gained = parents.union(best.features), gained + most - PARENT_PENALTY
            means = seen.posterior_means(parents, means, best.concentration)
            # The weakest prior stands for none, which keeps certain transitions certain.
            weakest = best.concentration == _CONCENTRATIONS[-1]
            refinements.append(Refinement(best.features) if weakest else best)

    def _extensions(self, parents: Parents) -> list[Parents]:
        """The distinct, affordable sets of features that one step can add."""
        distinct = dict.fromkeys(each - parents for each in self._additions)
        return [more for more in distinct if more and self._affordable(parents | more)]

    def _is_affordable(self, parents: Parents) -> bool:
        read = [self.pooling.support.index, *(self.features[each] for each in parents)]
        return not parents or math.prod(sizes_of(read).values()) <= MOST_CELLS

    def _names(self, features: Iterable[int]) -> frozenset[str]:
        """The variables among some features."""
        variables = self.data.variables
        return frozenset(variables[each] for each in features if each < len(variables))
