"""Where a chain goes in the long run, whatever its periods and closed classes."""

from contextlib import suppress

import numpy as np

from wavemdp.core.operator.program import Program
from wavemdp.solvers.chains.classes import Classes, closed_classes, stop_chances
from wavemdp.solvers.chains.settling import PRECISION, Settling, too_slow
from wavemdp.solvers.linear import systems
from wavemdp.solvers.linear.factors import FillError

FEW_SWEEPS = 100  # a graph that is deeper is searched on its matrix
_TINY, _SMALL = 200, 2_000  # states; such a chain is factorised at once
_MEDIUM = 20_000  # states; such a chain is factorised if it mixes slowly, for accuracy
_MOST_FACTORISED = 5_000_000  # entries of a matrix that is factorised when Krylov stalls
_DRIFT = 1e-7  # of a distribution's sum; more means that Krylov's method broke down
_SWEEPS = 8, 100, 400, 1600  # that smooth a vector before each attempt


class LongRun:
    """The limit P* of the mean of a chain's powers, and solves with I - P.

    Large chains need no matrix. I - P is singular, but a Krylov method that starts in its range
    stays there, so each closed class keeps its own share. `quick` tries that on small ones too,
    and counts regimes that all but never meet as classes of their own.
    With `transpose`, vectors multiply from the left, as distributions do.
    """

    def __init__(self, chain: Program, quick: bool = False) -> None:
        self.chain, self._quick = chain, quick
        small = chain.columns <= (_TINY if quick else _SMALL)
        self._built: Classes | Settling | None = Classes(chain) if small else None

    @property
    def direct(self) -> bool:
        """Whether answers come from full factors, and not from iteration."""
        return isinstance(self._built, Classes)

    def limit(self, vector: np.ndarray, transpose: bool = False) -> np.ndarray:
        """P* times `vector`: the gains of a cost or, transposed, where a start leads."""
        if self._built is None:
            found = self._refine(vector, np.zeros(len(vector)), transpose)
            if found is not None and not self._hides_regimes(None if transpose else vector, found):
                return found
        return self._factorised().limit(vector, transpose)

    def deviation(self, vector: np.ndarray, transpose: bool = False) -> np.ndarray:
        """The x with (I - P) x = `vector` and P* x = 0. It needs P* `vector` = 0."""
        if self._built is None and (found := self._refine(vector, vector, transpose)) is not None:
            return found
        return self._factorised().deviation(vector, transpose)

    def gain_and_bias(self, means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The long-run cost per slot from each state, and the total in excess of it."""
        iterated = not self.direct
        gains = self.limit(means)
        bias = self.deviation(means - gains)
        return self.gain_and_bias(means) if iterated and self.direct else (gains, bias)

    def _refine(self, x: np.ndarray, rhs: np.ndarray, transpose: bool) -> np.ndarray | None:
        """Solve (I - P) x = rhs from a guess, whose limit stays as it is; None to factorise."""
        move = self.chain.push if transpose else self.chain.apply
        can_stop = self.chain.layout.places.min() < 0
        least = 1e-3 * float(abs(x).max()) * can_stop  # x may vanish
        for attempt, sweeps in enumerate(_SWEEPS):
            for _ in range(sweeps):
                x = (x + rhs + move(x)) / 2
            left = rhs + move(x) - x
            for _ in range(3):
                size = max(float(abs(x).max()), least)
                # The part of rhs that rounding leaves outside the range can never be removed.
                accuracy = max(PRECISION * size, 1e-10 * float(abs(left).max()))
                step, reached = systems.krylov(self.chain, 1.0, left, accuracy, transpose=transpose)
                # Leaving the range makes no residual, but it changes a distribution's sum.
                drift = step.sum() / abs(x).sum() if transpose and not can_stop and size else 0.0
                if not reached or abs(drift) > _DRIFT or abs(step).max() > 1e9 * size:
                    break
                slow = abs(drift) > 1e-11 or abs(step).max() > 1e4 * abs(left).max()
                if slow and len(x) <= _MEDIUM and fits(self.chain):
                    return None
                x = x + step - drift * abs(x + step)
                left = rhs + move(x) - x
                if abs(left).max() <= 5 * PRECISION * max(float(abs(x).max()), least):
                    return x
            if not attempt and (fits(self.chain) or systems.is_thin(self.chain)):
                return None
        raise too_slow(self.chain)

    def _hides_regimes(self, costs: np.ndarray | None, gains: np.ndarray | None) -> bool:
        """Whether iterated gains differ where they cannot, so that a rare move was missed.

        A distribution does not show that, so without `costs` it tries some.
        """
        if self._quick or not fits(self.chain):
            return False
        if costs is None:
            costs = np.random.default_rng(0).random(self.chain.columns)
            gains = self._refine(costs, 0 * costs, False)
        if gains is None:
            return True
        if np.ptp(gains) <= (noise := 1e-7 * abs(costs).max()):
            return False
        stops = stop_chances(self.chain)
        labels, closed = closed_classes(self.chain.matrix(), stops)
        if closed.sum() == 1 and not stops.any():
            return True
        means = np.bincount(labels, gains) / np.bincount(labels)
        return bool((abs(gains - means[labels])[closed[labels]] > noise).any())

    def _factorised(self) -> Classes | Settling:
        if self._built is None and fits(self.chain):
            with suppress(FillError):
                self._built = Classes(self.chain)
        self._built = self._built or Settling(self.chain)
        return self._built


def fits(chain: Program) -> bool:
    """Whether the chain's matrix is small enough to work with."""
    return chain.entries() <= _MOST_FACTORISED * (4 if chain.columns <= _MEDIUM else 1)


def distances(chain: Program, targets: np.ndarray) -> np.ndarray:
    """The fewest slots in which each state can reach one of the `targets`; inf if it cannot."""
    found = np.where(targets, 0.0, np.inf)
    slots = 0
    while (new := (chain.apply(np.isfinite(found) * 1.0) > 0) & np.isinf(found)).any():
        found[new] = slots = slots + 1
        if slots == FEW_SWEEPS and fits(chain):
            from scipy.sparse.csgraph import dijkstra

            edges = (chain.matrix() > 0).T
            return dijkstra(edges, indices=targets.nonzero()[0], unweighted=True, min_only=True)
    return found
