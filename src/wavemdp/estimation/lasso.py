"""LASSO on the Bellman residual of the observed transitions (equation 11)."""

import numpy as np

from wavemdp.core.results import Learned
from wavemdp.core.support.errors import instance, number, whole
from wavemdp.estimation.bellman import BellmanRegression
from wavemdp.estimation.estimator import ChainEstimator, Problem
from wavemdp.graphs.basis import Basis
from wavemdp.graphs.selection import basis_for


class Lasso(ChainEstimator):
    """LASSO picks the atoms, and LSTD sets their coefficients: see `BellmanRegression.refit`.

    Args:
        basis: "product", "graph", or one made by `wavemdp.graphs.wavelet_basis`.
        atoms: How many atoms of the basis are candidates.
        penalty: The weight of the l1 norm, in standard deviations of the observed costs.
        rows: The paper's K: use only that many visited states, drawn at random.
        projection: Mix the equations into that many by the paper's random +-1 matrix. `True`
            gives as many as there are atoms.
        refit: `False` returns the LASSO solution itself, as the paper does.
    """

    uses_basis = True

    def __init__(
        self,
        problem: Problem,
        *,
        basis: str | Basis = "product",
        atoms: int | None = None,
        penalty: float = 0.5,
        rows: int | None = None,
        projection: int | bool | None = None,
        refit: bool = True,
    ) -> None:
        super().__init__(problem)
        self._refit = instance("refit", refit, bool, "True or False")
        self._penalty = number("penalty", penalty, 0)
        self._rows = None if rows is None else whole("rows", rows)
        self._basis = basis_for(problem.structure, problem.log, basis, atoms)
        if isinstance(projection, bool):
            projection = len(self._basis) if projection else None
        self._projection = None if projection is None else whole("projection", projection)

    def result(self, samples: int) -> Learned:
        discount = self.problem.discount
        sampling = self._rows, self._projection, self.problem.seed
        system = BellmanRegression(self.chain, self._basis, discount, *sampling)
        strengths = system.lasso(system.target, self._penalty * self.chain.noise(discount))
        support = np.flatnonzero(strengths)
        found = system.refit(support) if self._refit else system.coefficients(strengths)
        return self.problem.sparse_result(samples, self._basis, found, visited=self.chain.visited)
