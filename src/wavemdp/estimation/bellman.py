"""The Bellman residual on a wavelet basis (equations 10-11), as a small regression problem."""

import warnings
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from wavemdp.core.support import progress
from wavemdp.estimation.statistics import EmpiricalChain
from wavemdp.graphs.analysis import random_signs
from wavemdp.graphs.basis import Atoms, Basis

Vector = NDArray[np.float64]

_BLOCK = 2048  # states whose atoms are in memory at once
_PRIOR = 10.0  # observations' worth of belief that a coefficient is zero
_ROUNDING = 1e-10  # a sum of squares this far below its terms holds only rounding errors


class BellmanRegression:
    """The equations sqrt(visits) (I - discount P) W x = sqrt(visits) c, one per visited state.

    P and c are those of the empirical chain, W holds the atoms, and x their coefficients. Atom 0,
    the constant, is projected out and never penalised. The other columns are divided by `scales`,
    their norms, so the unknowns are the strengths `scales * x`, in units of cost.

    `design` has shape (equations, atoms) and `target` (equations,). Where more states were visited
    than there are atoms, they come from a Cholesky factor, which leaves every residual's norm.

    `rows` keeps that many equations, drawn at random; `projection` mixes them into that many.
    """

    def __init__(
        self,
        chain: EmpiricalChain,
        basis: Basis,
        discount: float,
        rows: int | None = None,
        projection: int | None = None,
        seed: int = 0,
    ) -> None:
        self._chain, self._basis, self._discount = chain, basis, discount
        self._projection, self._seed = projection, seed
        self._constant = chain.constant(discount)
        self.rows = np.flatnonzero(chain.visits)
        if rows is not None and rows < len(self.rows):
            self.rows = np.sort(np.random.default_rng(seed).choice(self.rows, rows, replace=False))
        self._total = chain.visits[self.rows].sum()

        equations = self._compressed()
        first = equations[:, 0]
        self._means = first @ equations / (first @ first)
        centred = equations - np.outer(first, self._means)
        squares = np.einsum("ij,ij->j", centred, centred)
        # An atom that is constant on the visited states is left with rounding errors only.
        centred *= squares > _ROUNDING * self._means**2 * (first @ first)
        # The prior keeps an atom that barely touches the visited states from being blown up.
        self.scales: Vector = np.sqrt(squares[:-1] + _PRIOR)
        self.design: Vector = centred[:, :-1] / self.scales
        self.target: Vector = centred[:, -1]

    def lasso(self, target: Vector, penalty: float) -> Vector:
        """Minimise `|target - design x|^2 / 2 + penalty * sum(order^2 * |x|)` over strengths."""
        from sklearn.linear_model import Lasso

        # Atoms that couple many sub-chains are far more numerous, so each needs more evidence.
        weights = np.maximum(self._basis.orders, 1) ** 2
        unit = np.linalg.norm(target)
        if unit == 0:
            return np.zeros(len(weights))
        solver = Lasso(
            max(penalty / unit, 1e-6) / len(target),  # at zero, coordinate descent stalls
            fit_intercept=False,
            max_iter=100_000,
            precompute=len(target) > len(weights),
        )
        solver.fit(self.design / weights, target / unit)
        return solver.coef_ * unit / weights

    def omp(self, count: int) -> Atoms:
        """The `count` atoms that orthogonal matching pursuit picks; fewer if they fit exactly."""
        from sklearn.linear_model import orthogonal_mp

        unit = np.linalg.norm(self.target)
        if unit == 0 or count == 0:
            return np.zeros(0, np.intp)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Orthogonal matching pursuit ended prematurely")
            found = orthogonal_mp(self.design, self.target / unit, n_nonzero_coefs=count)
        return np.flatnonzero(found)

    def coefficients(self, strengths: Vector) -> Vector:
        """Coefficients of all atoms for these strengths, with the constant that fits them best."""
        coefficients = strengths / self.scales
        coefficients[0] = self._constant + self._means[-1] - self._means[1:-1] @ coefficients[1:]
        return coefficients

    def refit(self, support: Atoms) -> Vector:
        """Coefficients of all atoms, with the residual orthogonal to those in `support` (LSTD).

        Least squares would be biased: a state seen once has one next state, whose noise is in both
        sides of its equation. The atoms at the state itself are instruments free of that noise.
        With N = diag(visits), this solves W' N ((I - discount P) W x - c) = 0 with a small ridge
        (Bradtke and Barto 1996).
        """
        atoms = np.r_[0, support]
        size = len(atoms)
        moments = np.zeros((size, 2 * size + 1))  # W' N [(I - discount P) W, c, W]
        for block in self._equations(atoms, instruments=True):
            moments += block[:, -size:].T @ block
        # The first equation is met exactly; it gives the constant from the other coefficients.
        first = moments[0, : size + 1] / moments[0, 0]
        system = moments[1:, : size + 1] - np.outer(moments[1:, 0], first)
        # Whiten the centred instruments, so that the ridge weighs on all directions alike.
        gram = moments[:, -size:]
        spread, axes = np.linalg.eigh(
            gram[1:, 1:] - np.outer(gram[0, 1:], gram[0, 1:] / gram[0, 0])
        )
        independent = spread > _ROUNDING * gram.diagonal().max()
        system = (axes[:, independent] / np.sqrt(spread[independent])).T @ system
        damping = np.sqrt(_PRIOR / self._total) * self._basis.orders[support]
        stacked = np.vstack([system[:, 1:-1] / self.scales[support], np.diag(damping)])
        strengths = np.linalg.lstsq(stacked, np.r_[system[:, -1], 0 * damping])[0]
        coefficients = np.zeros(len(self._basis))
        coefficients[support] = strengths / self.scales[support]
        coefficients[0] = self._constant + first[-1] - first[1:-1] @ coefficients[support]
        return coefficients

    def _compressed(self) -> Vector:
        """The equations themselves if they are few, or else a factor of their Gram matrix."""
        from scipy.linalg.lapack import dpstrf

        size = len(self._basis)
        blocks = self._equations(np.arange(size), instruments=False)
        if (self._projection or len(self.rows)) <= size:
            return np.vstack(list(blocks))
        gram = np.zeros((size + 1, size + 1))
        for done, block in enumerate(blocks):
            gram += block.T @ block
            progress.report("Fitting wavelets", done * _BLOCK, len(self.rows))
        norms = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
        factor, pivots, rank, _ = dpstrf(gram / np.outer(norms, norms), tol=1e-13)
        return np.triu(factor[:rank])[:, np.argsort(pivots)] * norms

    def _equations(self, atoms: Atoms, *, instruments: bool) -> Iterator[Vector]:
        """The rows of `_block` for all states, or their random +-1 mixtures."""
        blocks = (
            self._block(self.rows[start : start + _BLOCK], atoms, instruments)
            for start in range(0, len(self.rows), _BLOCK)
        )
        if self._projection is None:
            return blocks
        rng, mixes = np.random.default_rng([self._seed, 1]), self._projection
        return iter(
            [np.asarray(sum(random_signs(rng, mixes, len(part)) @ part for part in blocks))]
        )

    def _block(self, rows: NDArray[np.intp], atoms: Atoms, instruments: bool) -> Vector:
        """Some rows of sqrt(visits) [(I - discount P) W, c, W]; the last W only as `instruments`.

        The values are measured from the best constant, whose share is taken off c.
        """
        chain = self._chain
        visits, moves = chain.visits[rows, None], chain.moves[rows]
        here = visits * self._basis.at(chain.states[rows], atoms)
        residual = here.copy()
        reached = np.unique(moves.indices)
        for start in range(0, len(reached), _BLOCK):
            part = reached[start : start + _BLOCK]
            residual -= self._discount * moves[:, part] @ self._basis.at(chain.states[part], atoms)
        costs = chain.costs[rows] - self._constant * residual[:, 0]
        return np.column_stack([residual, costs, *[here] * instruments]) / np.sqrt(visits)
