"""The coefficients of a cost's terms, once the terms are chosen."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from wavemdp.core.factors.tensor import Tensor, compact
from wavemdp.fitting.costs.terms import EXACT, CostForm, Scales, evaluate
from wavemdp.fitting.dataset import Dataset, Scope

_RANK_CUTOFF = 1e-14  # a smaller relative eigenvalue of X^T X is rounding
_TUNING_ROUNDS = 4  # the penalties need only be roughly right
_PENALTY_RANGE = 1e-9, 1e12  # keeps the system definite and finite
_IDLE = 1e-5  # a table with no larger entry holds only the error of the iterative solution


class Regression:
    """Minimises |y - X b - Z u|^2 + sum_i penalty[i] u[i]^2, with rows scaled by sqrt(weight).

    y is the (rows,) costs. X is the dense (rows, monomials) design, and Z the sparse (rows, cells)
    indicator of the tables' cells. With Q an orthonormal basis of X, b is eliminated, and

        (Z^T Z - Z^T Q Q^T Z + diag(penalty)) u = Z^T (y - Q Q^T y)

    is solved by conjugate gradients.
    """

    def __init__(self, form: CostForm, rows: Dataset, scales: Scales) -> None:
        self._tables, self._rows, self._root = dict(form.tables), rows, np.sqrt(rows.weights)
        x = np.array([evaluate(m.factors(scales), rows) * self._root for m in form.monomials]).T
        eigenvalues, vectors = np.linalg.eigh(x.T @ x)
        kept = eigenvalues > _RANK_CUTOFF * eigenvalues[-1]
        self._whitening = vectors[:, kept] / np.sqrt(eigenvalues[kept])
        self._q = x @ self._whitening
        self._scopes = list(form.tables)
        seen = [compact(rows.cell_of(scope), rows.table_size(scope)) for scope in self._scopes]
        self._cells = [cells for cells, _ in seen]
        self._table_of = np.arange(len(seen)).repeat([len(cells) for cells in self._cells])
        blocks = [sparse.csr_array((self._root, r, np.arange(len(rows) + 1))) for _, r in seen]
        self._z = sparse.hstack([sparse.csr_array((len(rows), 0)), *blocks], format="csr")
        self._zz, self._zq = (self._z.T @ self._z).tocsr(), self._z.T @ self._q
        self._solve()

    def tuned_penalties(self) -> dict[Scope, float]:
        """Refit under penalties set by empirical Bayes (MacKay 1992), and return those.

        Idle tables are left out. They are all but zero, so the residuals stand without them.

        A table's penalty is the noise variance over the variance of its entries. A cell of weight
        w uses up w / (w + penalty) degrees of freedom.
        """
        rows, tables, weights = self._rows, self._tables, self._zz.diagonal()
        for _ in range(_TUNING_ROUNDS if tables else 0):
            freedom = np.bincount(self._table_of, weights / (weights + self._penalties()))
            squares = rows.weights @ self.residuals**2 + rows.scatter.sum()
            noise = squares / max(len(rows) + rows.repeats.sum() - freedom.sum(), 1)
            variances = np.bincount(self._table_of, self._u**2) / freedom
            penalties = (noise / variances.clip(EXACT**2)).clip(*_PENALTY_RANGE)
            tables.update(zip(self._scopes, penalties, strict=True))
            self._solve()
        return {t.axes: tables[t.axes] for t in self.tables() if abs(t.data).max() >= _IDLE}

    def tables(self) -> Iterator[Tensor]:
        """The fitted tables. A cell never seen is zero."""
        for place, (scope, cells) in enumerate(zip(self._scopes, self._cells, strict=True)):
            data = np.bincount(
                cells, self._u[self._table_of == place], self._rows.table_size(scope)
            )
            yield Tensor(scope, data.reshape([self._rows.sizes[name] for name in scope]))

    def _penalties(self) -> np.ndarray:
        return np.array([self._tables[scope] for scope in self._scopes])[self._table_of]

    def _solve(self) -> None:
        y, zz, zq, self._u = self._rows.costs * self._root, self._zz, self._zq, np.zeros(0)
        if self._scopes:
            penalties = self._penalties()
            system = LinearOperator(
                zz.shape, lambda u: zz @ u - zq @ (u @ zq) + penalties * u, dtype=float
            )
            right = self._z.T @ y - zq @ (y @ self._q)
            jacobi = sparse.diags_array(1 / (zz.diagonal() + penalties))
            # These tolerances leave a squared error under EXACT.
            self._u = cg(system, right, rtol=1e-8, atol=1e-10, maxiter=400, M=jacobi)[0]
        rest = y - self._z @ self._u
        projection = rest @ self._q
        self.coefficients = self._whitening @ projection  # b
        self.less_tables = rest / self._root  # y - Z u, unscaled like the next
        self.residuals = (rest - self._q @ projection) / self._root
        self.exact = bool((self.residuals**2).mean() <= EXACT)
