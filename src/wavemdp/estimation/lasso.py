"""LASSO on the Bellman residual of the observed transitions (equation 11)."""

from typing import Any

import numpy as np

from wavemdp.core.support.errors import ModelError, number, whole
from wavemdp.estimation.bellman import Bellman
from wavemdp.estimation.estimator import Counting, Reading, Setting, expansion


class Lasso(Counting):
    """LASSO picks the atoms, and a refit without its two biases sets their coefficients.

    Args:
        basis: "product", "graph", or one made by `wavemdp.graphs.wavelet_basis`.
        atoms: How many atoms of the basis are candidates.
        penalty: The weight of the l1 norm, in standard deviations of the observed costs.
        rows: The paper's K: use only that many visited states, drawn at random.
        projection: Mix the equations into that many by the paper's random +-1 matrix. `True`
            gives as many as there are atoms.
        refit: `False` returns the LASSO solution itself, as the paper does.
    """

    def __init__(
        self,
        setting: Setting,
        *,
        basis: Any = "product",
        atoms: int | None = None,
        penalty: float = 0.5,
        rows: int | None = None,
        projection: int | bool | None = None,
        refit: bool = True,
    ) -> None:
        super().__init__(setting)
        if not isinstance(refit, bool):
            raise ModelError(f"refit must be True or False, not {refit!r}.")
        self._refit = refit
        self._penalty = number("penalty", penalty, 0)
        self._rows = None if rows is None else whole("rows", rows)
        self._basis = setting.basis(basis, atoms)
        if isinstance(projection, bool):
            projection = len(self._basis) if projection else None
        self._projection = None if projection is None else whole("projection", projection)

    def read(self) -> Reading:
        discount = self.setting.discount
        sampling = self._rows, self._projection, self.setting.seed
        system = Bellman(self.counts, self._basis, discount, *sampling)
        strengths = system.lasso(system.target, self._penalty * self.counts.noise(discount))
        support = np.flatnonzero(strengths)
        coefficients = system.refit(support) if self._refit else system.coefficients(strengths)
        return expansion(self.setting.space, self._basis, coefficients, visited=self.visited)
