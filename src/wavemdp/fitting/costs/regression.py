"""The weights of a cost's terms, once they are chosen."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from wavemdp.core.factors.expectation import Term
from wavemdp.core.factors.tensor import Tensor, compact, sizes_of
from wavemdp.core.language.declarations import NEXT
from wavemdp.fitting.costs.polynomial import EXACT, Monomial
from wavemdp.fitting.dataset import ENDED, Dataset

Scope = tuple[str, ...]


@dataclass(eq=False)
class CostShape:
    """The terms of a cost. Each table has a ridge, which shrinks its cells towards zero.

    `base` is a part whose numbers are settled; the other terms fit what it leaves.
    """

    monomials: list[Monomial] = field(default_factory=lambda: [Monomial()])
    tables: dict[Scope, float] = field(default_factory=dict)
    base: Sequence[Term] = ()

    def scopes(self) -> list[Scope]:
        """What each term reads."""
        read = [(*term.powers, *dict(term.gate)) for term in self.monomials]
        read += [tuple(sizes_of(term)) for term in self.base]
        return [*(tuple(dict.fromkeys(names)) for names in read), *self.tables]

    @property
    def ahead(self) -> bool:
        """Whether a term reads where the slot leads."""
        return any(n.startswith(NEXT) or n == ENDED for scope in self.scopes() for n in scope)


class Regression:
    """Weighted least squares for the monomials, jointly with ridge regression for the tables."""

    def __init__(
        self,
        shape: CostShape,
        rows: Dataset,
        scales: Mapping[str, np.ndarray],
        target: np.ndarray,
        weights: np.ndarray,
    ) -> None:
        from scipy import sparse

        self._shape, self._rows, self._root = shape, rows, np.sqrt(weights)
        self._target = target * self._root
        design = np.array([term.column(rows, scales) * self._root for term in shape.monomials]).T
        squares, axes = np.linalg.eigh(design.T @ design)
        clear = squares > 1e-14 * squares[-1]
        self._whitening = axes[:, clear] / np.sqrt(squares[clear])
        self._basis = design @ self._whitening
        self._scopes = list(shape.tables)
        found = [compact(rows.places(scope), rows.table_size(scope)) for scope in self._scopes]
        self._cells = [cells for cells, _ in found]
        self._owners = np.arange(len(found)).repeat([len(cells) for cells in self._cells])
        blocks = [sparse.csr_array((self._root, r, np.arange(len(rows) + 1))) for _, r in found]
        self._design = sparse.hstack([sparse.csr_array((len(rows), 0)), *blocks], format="csr")
        self._gram = (self._design.T @ self._design).tocsr()
        self._overlap = self._design.T @ self._basis
        self._entries = np.zeros(len(self._owners))
        self._solve()

    def tuned(self, floor: float) -> "Regression":
        """Set each ridge to the noise over its table's variance (MacKay 1992); drop idle tables.

        The noise is at least `floor`, however well the tables fit.
        """
        for _ in range(4 if self._scopes else 0):
            mass = self._gram.diagonal()
            freedom = np.bincount(self._owners, mass / (mass + self._ridges()))
            spare = max(len(self.left) - freedom.sum(), len(self.left) / 10)
            noise = max(((self.left * self._root) ** 2).sum() / spare, floor)
            ridges = noise * freedom / np.bincount(self._owners, self._entries**2).clip(1e-30)
            self._shape.tables.update(zip(self._scopes, ridges.clip(1e-9, 1e12), strict=True))
            self._solve()
        for place, scope in enumerate(self._scopes):
            size = (self._entries[self._owners == place] ** 2).max()
            if size < max(1e-4 * (self.left**2).mean(), 1e3 * EXACT):
                del self._shape.tables[scope]
        return self

    def tables(self) -> Iterator[Tensor]:
        for place, (scope, cells) in enumerate(zip(self._scopes, self._cells, strict=True)):
            data = np.bincount(
                cells, self._entries[self._owners == place], self._rows.table_size(scope)
            )
            yield Tensor(scope, data.reshape([self._rows.sizes[name] for name in scope]))

    def _ridges(self) -> np.ndarray:
        return np.array([self._shape.tables[scope] for scope in self._scopes])[self._owners]

    def _solve(self) -> None:
        from scipy.sparse import diags_array
        from scipy.sparse.linalg import LinearOperator, cg

        if self._scopes:
            gram, overlap, ridges = self._gram, self._overlap, self._ridges()
            system = LinearOperator(
                gram.shape, lambda x: gram @ x - overlap @ (x @ overlap) + ridges * x, dtype=float
            )
            right = self._design.T @ self._target - overlap @ (self._target @ self._basis)
            inverse = diags_array(1 / (gram.diagonal() + ridges))
            self._entries = cg(system, right, rtol=1e-8, atol=1e-10, maxiter=400, M=inverse)[0]
        tabled = self._design @ self._entries
        along = (self._target - tabled) @ self._basis
        self.weights, self.tabled = self._whitening @ along, tabled / self._root
        self.left = (self._target - tabled - self._basis @ along) / self._root
        self.exact = bool((self.left**2).mean() <= 10 * EXACT)
