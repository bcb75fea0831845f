"""Where a policy's chain goes in the long run, whatever its periods and closed classes.

P* is the limit of the mean of the powers of P. The deviation matrix H inverts I - P on the
vectors that P* maps to zero. With `transpose`, vectors multiply from the left, as distributions do.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from wavemdp.core.operator import Operator
from wavemdp.core.operator.program import Program
from wavemdp.core.support.errors import ConvergenceError
from wavemdp.solvers.chains.anchored import Anchored
from wavemdp.solvers.linear import iterative
from wavemdp.solvers.linear.aggregation import Aggregation
from wavemdp.solvers.linear.direct import ThinChain, thin_chain
from wavemdp.solvers.reachability import MOST_ENTRIES

if TYPE_CHECKING:
    from scipy import sparse

_LEAK = 1e-280  # per slot; it keeps every sum finite
_NEGLIGIBLE = 1e-20  # chance of leaking before an anchor
_TOLERANCE = 2e-14  # of an iterated residual, relative to the solution
_REDUCTION = 1e-10  # of the residual in one solve; what rounding puts in the null space stays
_VANISHED = 1e-3  # of the guess; a smaller solution is found to the precision of this one
_LONGEST = 1e9  # slots that iteration could cross; a larger solution has grown in the null space
_SAME_GAIN = 1e-9  # of the largest cost; iterated gains that are closer count as one


def long_run(operator: Operator, choices: np.ndarray, quick: bool = False) -> "LongRun":
    """The long run of a policy's chain over the stored states. `quick` is as in `thin_chain`."""
    chain = operator.chain(choices)
    if thin := thin_chain(operator, choices, quick=quick):
        return Factorised(operator, chain, thin)
    is_long = not operator.can_stop and Aggregation.of(chain, operator.stored_axes)
    if is_long and chain.entries() <= MOST_ENTRIES and not _closed_classes(chain.matrix()).max():
        return Aggregated(operator, chain)
    return Iterated(operator, chain)


class LongRun(ABC):
    def __init__(self, operator: Operator, chain: Program) -> None:
        self.chain, self._can_stop, self._axes = chain, operator.can_stop, operator.stored_axes

    @abstractmethod
    def limit(self, vector: np.ndarray, transpose: bool = False) -> np.ndarray:
        """P* times `vector`: the gains of a cost or, transposed, where a start leads."""

    @abstractmethod
    def deviation(self, vector: np.ndarray, transpose: bool = False) -> np.ndarray:
        """The x with (I - P) x = `vector` and P* x = 0. It needs P* `vector` = 0."""

    def gain_and_bias(self, costs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The long-run cost per slot from each state, and the expected total in excess of it."""
        gains = self.limit(costs)
        return gains, self.deviation(costs - gains)


class Factorised(LongRun):
    """For a thin chain: factors with an anchor in each closed class."""

    def __init__(self, operator: Operator, chain: Program, thin: ThinChain) -> None:
        super().__init__(operator, chain)
        self._anchored, self._classes = _anchor_each_class(thin)
        (self._recurrent,) = (self._classes >= 0).nonzero()
        self._numbers = numbers = self._classes[self._recurrent]
        self._certain = len(self._anchored.anchors) == 1 and not thin.stops.any()
        self._require(self._recurrent if self._certain else slice(None))
        visits = self._anchored.visits[self._recurrent]
        self._stationary = visits / np.bincount(numbers, visits)[numbers]

    def limit(self, vector: np.ndarray, transpose: bool = False) -> np.ndarray:
        anchored, result = self._anchored, np.zeros(len(vector))
        anchors = anchored.anchors
        if transpose:
            if self._certain:
                masses = vector.sum(keepdims=True)
            else:  # what starts at an anchor, and what enters one
                on_the_way = anchored.factors.solve(np.where(self._at_anchor, 0.0, vector), True)
                masses = (vector + self.chain.push(on_the_way))[anchors]
            result[self._recurrent] = masses[self._numbers] * self._stationary
            return result
        means = np.bincount(self._numbers, self._stationary * vector[self._recurrent])
        if self._certain:
            return result + means[0]
        result[anchors] = means
        result = anchored.until_anchor(self.chain.apply(result))
        result[self._recurrent] = means[self._numbers]
        return result

    def deviation(self, vector: np.ndarray, transpose: bool = False) -> np.ndarray:
        self._require(slice(None))
        found = self._anchored.factors.solve(np.where(self._at_anchor, 0.0, vector), transpose)
        found[self._at_anchor] = 0
        return found - self.limit(found, transpose)

    @cached_property
    def _at_anchor(self) -> np.ndarray:
        return np.bincount(self._anchored.anchors, minlength=len(self._classes)) > 0

    def _require(self, states: np.ndarray | slice) -> None:
        if not (self._anchored.hitting_times[states] * _LEAK < _NEGLIGIBLE).all():
            raise ConvergenceError(
                "This chain moves between its regimes with a chance too small for floating point, "
                "so no run would ever reach its long run. Use a discount, or fewer levels."
            )


def _anchor_each_class(chain: ThinChain) -> tuple[Anchored, np.ndarray]:
    """Factors with one anchor in each closed class, and each state's class as `_closed_classes`."""
    if not chain.stops.any():  # most chains have one class, which every state then reaches
        anchored = Anchored(chain, _LEAK, np.zeros(1, np.int64))
        if anchored.hitting_times.max() * _LEAK < _NEGLIGIBLE:
            return anchored, np.where(anchored.visits > 0, 0, -1)
        del anchored
    classes = _closed_classes(_edges(chain), chain.stops > 0)
    (recurrent,) = (classes >= 0).nonzero()

    def heaviest(visits: np.ndarray) -> np.ndarray:
        ranked = recurrent[np.lexsort((-visits[recurrent], classes[recurrent]))]
        return ranked[np.diff(classes[ranked], prepend=-1) > 0]

    return Anchored(chain, _LEAK, heaviest(0 * classes), heaviest), classes


def _edges(chain: ThinChain) -> "sparse.csr_array":
    """A matrix with an entry for each move that can happen."""
    from scipy import sparse

    graph, size, used = chain.plan.graph, len(chain.stops), chain.probabilities > 0
    heads = graph.neighbours[: len(used)][used].astype(np.int32)
    starts = np.append(0, used.cumsum())[graph.starts[0]].astype(np.int32)
    return sparse.csr_array((np.ones(len(heads)), heads, starts), (size, size))


def _closed_classes(edges: "sparse.csr_array", stops: np.ndarray | bool = False) -> np.ndarray:
    """The number of each state's closed class; -1 for a transient state, as where it `stops`."""
    from scipy.sparse.csgraph import connected_components

    count, labels = connected_components(edges, connection="strong")
    tails, closed = labels.repeat(np.diff(edges.indptr)), np.ones(count, np.bool_)
    closed[tails[tails != labels[edges.indices]]] = False
    closed[labels[stops]] = False
    return np.where(closed, closed.cumsum() - 1, -1)[labels]


class Iterated(LongRun):
    """For a wide chain, with no matrix.

    I - P is singular, but a Krylov method only adds vectors from its range, which P* maps to
    zero. So each closed class keeps its own share. A move too rare to show in a residual is missed.
    """

    def limit(self, vector: np.ndarray, transpose: bool = False) -> np.ndarray:
        found = self._refine(vector, np.zeros(len(vector)), transpose)
        keeps_mass = transpose and not self._can_stop and vector.min() >= 0 and found.any()
        return found * (vector.sum() / found.sum()) if keeps_mass else found

    def deviation(self, vector: np.ndarray, transpose: bool = False) -> np.ndarray:
        return self._refine(vector, vector, transpose)

    def gain_and_bias(self, costs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        gains = self.limit(costs)
        if self._can_stop or np.ptp(gains) > _SAME_GAIN * abs(costs).max():
            return gains, self.deviation(costs - gains)
        # Centring makes the system regular, and the mean of its solution corrects the one gain.
        gain = gains.mean()
        bias = self._refine(costs - gain, costs - gain, False, centre=True)
        return 0 * gains + gain + bias.mean(), bias

    def _refine(
        self,
        x: np.ndarray,
        rhs: np.ndarray,
        transpose: bool,
        centre: bool = False,
        axes: Mapping[str, int] | None = None,
    ) -> np.ndarray:
        """Solve (I - P) x = rhs from a guess, whose limit stays as it is.

        The options are those of `iterative.solve`.
        """
        move, before = self.chain.push if transpose else self.chain.apply, np.inf
        may_vanish = self._can_stop or not transpose  # unlike a distribution that keeps its mass
        first = float(abs(x).max())
        least = _VANISHED * first * may_vanish
        while True:
            left = rhs + move(x) - x - centre * x.mean()
            worst, wanted = float(abs(left).max()), _TOLERANCE * max(float(abs(x).max()), least)
            exploded = float(abs(x).max()) > _LONGEST * first
            if worst <= 5 * wanted and not exploded:
                return x
            if exploded or not worst < before / 2:
                raise ConvergenceError(
                    f"This chain of {len(x):,} states mixes too slowly to find its long run by "
                    "iteration, and is too wide to factorise. Use fewer levels, or monte_carlo."
                )
            accuracy, before = max(wanted, _REDUCTION * worst), worst
            x = x + iterative.solve(
                self.chain, 1.0, left, accuracy, centre=centre, transpose=transpose, axes=axes
            )


class Aggregated(Iterated):
    """For a chain that is wide and long, with one closed class.

    Then A = I - P + (the matrix of 1 / states) is regular, and aggregation can speed up its solves.
    The solution of A x = c is a bias of the costs c, and its mean is their gain.
    """

    def limit(self, vector: np.ndarray, transpose: bool = False) -> np.ndarray:
        return vector.sum() * self._stationary if transpose else self.gain_and_bias(vector)[0]

    def deviation(self, vector: np.ndarray, transpose: bool = False) -> np.ndarray:
        found = self._solve(vector, transpose)
        return found - self.limit(found, transpose)

    def gain_and_bias(self, costs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        bias = self._solve(costs, False)
        return np.full(len(costs), bias.mean()), bias

    @cached_property
    def _stationary(self) -> np.ndarray:
        found = self._solve(np.full(self.chain.columns, 1 / self.chain.columns), True)
        return found / found.sum()

    def _solve(self, rhs: np.ndarray, transpose: bool) -> np.ndarray:
        """The x with A x = rhs, or with x A = rhs."""
        return self._refine(rhs, rhs, transpose, centre=True, axes=self._axes)
