"""The mean cost of a state and an action: monomials, small tables, and what is left per pair."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from wavemdp.core.expectation import Term
from wavemdp.core.kernels import kernel
from wavemdp.core.structure import Structure
from wavemdp.core.tensor import Tensor, combine, compact, sizes_of
from wavemdp.fitting.children import MOST_CELLS
from wavemdp.fitting.polynomial import EXACT, Monomial, Monomials, scale
from wavemdp.fitting.rows import Rows, searched

Scope = tuple[str, ...]
_MOST_TABLE_CELLS = 1 << 16
_MOST_SCOPES = 4_000  # tried at one size
_RIDGES = np.array([0.03, 1.0, 16.0])
_SIGNIFICANT = 2.5  # standard errors by which a table must predict better


@dataclass(eq=False)
class CostShape:
    """The terms of a cost. Each table has a ridge, which shrinks its cells towards zero."""

    monomials: list[Monomial] = field(default_factory=lambda: [Monomial()])
    tables: dict[Scope, float] = field(default_factory=dict)

    def scopes(self) -> list[Scope]:
        """What each term reads."""
        read = [(*term.powers, *dict(term.gate)) for term in self.monomials]
        return [*(tuple(dict.fromkeys(names)) for names in read), *self.tables]


class Costs:
    """The costs seen at each pair, that is, at each combination of what a cost may read."""

    def __init__(self, structure: Structure, rows: Rows) -> None:
        variables = {**structure.states.variables, **structure.actions.variables}
        declared = [scope for scopes in structure.cost_reads.values() for scope in scopes]
        # A structure with no cost describes the dynamics alone.
        read = set().union(*declared) if declared else variables.keys()
        self.names = tuple(n for n in variables if n in read and len(variables[n]) > 1)
        self._declared = [tuple(n for n in self.names if n in scope) for scope in declared]
        self._actions = tuple(name for name in self.names if name in structure.actions.variables)
        self._scales = {name: scale(variables[name]) for name in self.names}
        self.pairs = pairs = rows.merged(self.names)
        self._range = float(rows.costs.min()), float(rows.costs.max())
        # The search works on costs of mean zero and unit spread, whatever their unit.
        self._centre, self._unit = float(pairs.costs.mean()), float(pairs.costs.std())
        if self._unit <= 1e-13 * abs(self._centre):
            self._unit = abs(self._centre) or 1.0
        self._target = (pairs.costs - self._centre) / self._unit
        self._repeats = (pairs.weights - 1).clip(0)
        scatter = pairs.scatter / self._unit**2
        self._noise = scatter.sum() / self._repeats.sum() if self._repeats.any() else math.inf
        # Each pair's own variance counts for more as its visits grow.
        self._doubt = (scatter + 2 * self._noise) / (self._repeats + 2) / pairs.weights
        self._weights = pairs.weights if self._noise > EXACT else np.ones(len(pairs))

    def search(self) -> CostShape:
        """Add monomials and tables in turn, until neither helps."""
        picks = searched(len(self.pairs))
        rows, target, weights = self.pairs.picked(picks), self._target[picks], self._weights[picks]
        candidates = Monomials(rows, weights, self._scales, self._actions)
        shape, tried, rest = CostShape(), set[Scope](), target
        while True:
            grown = candidates.extended(shape.monomials, rest)
            shape.monomials, before = candidates.pruned(grown, rest), len(tried)
            while True:
                fit = _Regression(shape, rows, self._scales, target, weights).tuned()
                rest = target - fit.tabled
                found = None if fit.exact else self._table(shape, tried, rows, fit.left, weights)
                if found is None:
                    break
                tried.add(found[0])
                shape.tables[found[0]] = found[1]
            if len(tried) == before or fit.exact:
                shape.monomials = candidates.pruned(shape.monomials, rest)
                return shape

    def terms(self, shape: CostShape) -> tuple[list[Term], bool]:
        """The fitted cost as a sum of products, and whether single pairs add to it."""
        pairs = self.pairs
        fit = _Regression(shape, pairs, self._scales, self._target, self._weights)
        terms = [[Tensor((), np.array(self._centre))]]
        for monomial, weight in zip(shape.monomials, fit.weights, strict=True):
            terms.append(
                [Tensor((), np.array(weight * self._unit)), *monomial.factors(self._scales)]
            )
        terms += [[Tensor(table.axes, table.data * self._unit)] for table in fit.tables()]
        terms = gathered(terms)
        if fit.exact and not shape.tables and len(pairs) > 3 * len(shape.monomials):
            return terms, False
        extra = self._shrunken(fit)
        single = bool(extra.any()) and pairs.cells(self.names) <= MOST_CELLS
        if single:
            terms.append([pairs.table(self.names, extra * self._unit)])
        if math.prod(sizes_of(itertools.chain(*terms)).values()) > MOST_CELLS:
            return terms, single
        whole = combine(np.add, [combine(np.multiply, term) for term in terms])
        clipped = np.asarray(whole.data.clip(*self._range))
        if single or abs(clipped - whole.data).max() > 1e-6 * self._unit:
            terms = [[Tensor(whole.axes, clipped)]]
        return terms, single

    def _shrunken(self, fit: "_Regression") -> np.ndarray:
        """What the terms leave at each pair, as far as noise does not explain it."""
        left, weights = fit.left, self.pairs.weights
        if fit.exact or self._noise == math.inf:
            return np.zeros(len(left))
        if self._noise <= EXACT:
            return left
        # Two visits to a pair differ by noise alone, so the mean product of their errors
        # estimates the variance between pairs, however uneven the noise is.
        scatter = self.pairs.scatter / self._unit**2
        excess = self._repeats * left**2 - scatter / weights * (self._repeats > 0)
        between = excess.sum() / self._repeats.sum()
        clear = self._repeats * left**2 > 25 * self._doubt * (self._repeats + 25)
        if excess.sum() < 2 * np.linalg.norm(excess):
            between = 0.0
        variance = np.where(clear, np.maximum(left**2, between), between)
        return left * variance / (variance + self._doubt)

    def _table(
        self, shape: CostShape, tried: set[Scope], rows: Rows, left: np.ndarray, weights: np.ndarray
    ) -> tuple[Scope, float] | None:
        """The table, and its ridge, that best predicts each pair's error from the other pairs'."""
        ridges = _RIDGES * np.median(weights)
        gains, squares = np.empty((2, len(ridges)))
        for scopes in self._scopes(shape):
            best: tuple[float, tuple[Scope, float] | None] = 0.0, None
            for scope in itertools.islice(scopes, _MOST_SCOPES):
                if scope in tried or rows.cells(scope) > _MOST_TABLE_CELLS:
                    continue
                sums = np.zeros((2, rows.cells(scope)))
                _left_out(rows.places(scope), left, weights, ridges, sums, gains, squares)
                pick = gains.argmax()
                if gains[pick] > max(best[0], _SIGNIFICANT * math.sqrt(squares[pick])):
                    best = gains[pick], (scope, ridges[pick])
            if best[1]:
                return best[1]
        return None

    def _scopes(self, shape: CostShape) -> Iterator[Iterator[Scope]]:
        """Candidate tables, from small to large; last, those found so far with one more variable."""
        states = [name for name in self.names if name not in self._actions]
        gates = list(dict.fromkeys([(), *((name,) for name in self._actions), self._actions]))
        for count in range(4):
            scopes = itertools.product(itertools.combinations(states, count), gates)
            yield itertools.chain(self._declared * (count == 1), (a + b for a, b in scopes))
        yield (
            tuple(name for name in self.names if name in scope or name == more)
            for scope in shape.tables
            for more in self.names
        )


class _Regression:
    """Weighted least squares for the monomials, jointly with ridge regression for the tables."""

    def __init__(
        self,
        shape: CostShape,
        rows: Rows,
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
        found = [compact(rows.places(scope), rows.cells(scope)) for scope in self._scopes]
        self._cells = [cells for cells, _ in found]
        self._owners = np.arange(len(found)).repeat([len(cells) for cells in self._cells])
        blocks = [sparse.csr_array((self._root, r, np.arange(len(rows) + 1))) for _, r in found]
        self._design = sparse.hstack([sparse.csr_array((len(rows), 0)), *blocks], format="csr")
        self._gram = (self._design.T @ self._design).tocsr()
        self._overlap = self._design.T @ self._basis
        self._entries = np.zeros(len(self._owners))
        self._solve()

    def tuned(self) -> "_Regression":
        """Set each ridge to the noise over its table's variance (MacKay 1992); drop idle tables."""
        for _ in range(4 if self._scopes else 0):
            mass = self._gram.diagonal()
            freedom = np.bincount(self._owners, mass / (mass + self._ridges()))
            spare = max(len(self.left) - freedom.sum(), len(self.left) / 10)
            noise = ((self.left * self._root) ** 2).sum() / spare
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
            data = np.bincount(cells, self._entries[self._owners == place], self._rows.cells(scope))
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


def gathered(terms: Sequence[Term]) -> list[Term]:
    """The same sum, with each small term added into one that reads at least as much."""
    sums: list[Tensor] = []
    large = []
    for term in sorted(terms, key=lambda term: -len(sizes_of(term))):
        read = sizes_of(term)
        if math.prod(read.values()) > _MOST_TABLE_CELLS:
            large.append(term)
        elif home := next((each for each in sums if read.keys() <= set(each.axes)), None):
            home.data = np.asarray(home.data + combine(np.multiply, term).on(home.axes))
        else:
            sums.append(Tensor(tuple(read), combine(np.multiply, term).filled(read)))
    return [*large, *([each] for each in sums)]


@kernel
def _left_out(
    places: np.ndarray,
    left: np.ndarray,
    weights: np.ndarray,
    ridges: np.ndarray,
    sums: np.ndarray,
    gains: np.ndarray,
    squares: np.ndarray,
) -> None:
    """For each ridge, the sum and the sum of squares of the rows' leave-one-out gains."""
    for row in range(len(places)):
        sums[0, places[row]] += weights[row]
        sums[1, places[row]] += weights[row] * left[row]
    for which in range(len(ridges)):
        total = square = 0.0
        for row in range(len(places)):
            weight, error, cell = weights[row], left[row], places[row]
            guess = (sums[1, cell] - weight * error) / (sums[0, cell] - weight + ridges[which])
            gain = weight * guess * (2 * error - guess)
            total, square = total + gain, square + gain * gain
        gains[which], squares[which] = total, square
