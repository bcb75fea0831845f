"""The mean cost of a slot: monomials, small tables, and what is left for each pair."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from wavemdp.core.factors.expectation import Term
from wavemdp.core.factors.tensor import Tensor, combine, sizes_of
from wavemdp.core.language.declarations import NEXT
from wavemdp.core.structure import Structure
from wavemdp.core.support.compiling import kernel
from wavemdp.fitting.costs.polynomial import EXACT, Monomials, scale
from wavemdp.fitting.costs.regression import CostShape, Regression, Scope
from wavemdp.fitting.costs.terms import merge_terms
from wavemdp.fitting.dataset import ENDED, Dataset, searched
from wavemdp.fitting.dynamics.nodes import MOST_CELLS

_MOST_TABLE_CELLS = 1 << 16
_MOST_SCOPES = 4_000  # tried at one size
_RIDGES = np.array([0.03, 1.0, 16.0])
_SIGNIFICANT = 2.5  # standard errors by which a table must predict better


def search(structure: Structure, rows: Dataset) -> CostShape:
    """The terms of the cost. They read the next state if that explains most of the noise."""
    plain = Costs(structure, rows)
    shape, error = plain.search()
    if error <= 10 * EXACT * plain.unit**2:
        return shape
    if base := _usual(structure, rows, plain.terms(shape)):
        plain = Costs(structure, rows, base=base)
        shape, error = plain.search()
    further, rounding = Costs(structure, rows, True, base), 10 * EXACT * plain.unit**2
    noise, repeats = _noise(plain.rows), further.rows.weights.sum() - len(further.rows)
    # With no noise there is nothing to explain, unless a goal has been reached only once.
    if further.names == plain.names or (noise <= rounding and ENDED not in further.names):
        return shape
    if repeats > 50 and _noise(further.rows) > 0.7 * error:
        return shape
    other, left = further.search()
    return other if other.ahead and left <= max(0.5 * min(error, noise), rounding) else shape


def _usual(structure: Structure, rows: Dataset, terms: list[Term]) -> list[Term]:
    """The terms of the usual cost, if rare spikes (a lost packet, say) would otherwise drown it."""
    base: list[Term] = []
    for _ in range(2):
        errors = (rows.costs - _summed(rows, terms)) ** 2 + rows.scatter / rows.weights
        spikes = errors > 16 * np.quantile(errors, 0.8) + EXACT * errors.max()
        if rows.weights @ (errors * spikes) <= 0.7 * rows.weights @ errors:
            return []
        usual = Costs(structure, rows.picked(~spikes))
        base = terms = usual.terms(usual.search()[0])
    return base


def _summed(rows: Dataset, terms: Sequence[Term]) -> np.ndarray:
    products = [np.prod([rows.read(factor) for factor in term], axis=0) for term in terms]
    return sum(products, np.zeros(len(rows)))


class Costs:
    """The costs seen at each combination of what they may read; if `ahead`, next values too."""

    def __init__(
        self, structure: Structure, rows: Dataset, ahead: bool = False, base: Sequence[Term] = ()
    ) -> None:
        variables = {**structure.states.variables, **structure.actions.variables}
        declared = [each for scopes in structure.cost_reads.values() for each in scopes if each]
        # A structure whose cost reads nothing describes the dynamics alone.
        read = set().union(*declared) or set(variables)
        self._given = self.names = tuple(
            n for n in variables if n in read and len(variables[n]) > 1
        )
        if ahead:
            following = {
                NEXT + name: values
                for name, values in structure.states.variables.items()
                if len(values) > 1 and (not declared or read >= set(structure.parents(name)))
            }
            following |= {ENDED: range(2)} if rows.columns[ENDED].any() else {}
            variables, self.names = variables | following, (*self._given, *following)
        self._declared = [tuple(n for n in self.names if n in scope) for scope in declared]
        self._actions = tuple(name for name in self.names if name in structure.actions.variables)
        self._scales = {name: scale(variables[name]) for name in self.names}
        self._range = float(rows.costs.min()), float(rows.costs.max())
        self._base = base
        self.rows = rows = replace(rows, costs=rows.costs - _summed(rows, base)).merged(self.names)
        # The search works on costs of mean zero and unit spread, whatever their unit.
        self._centre, self.unit = float(rows.costs.mean()), float(rows.costs.std())
        if self.unit <= 1e-13 * abs(self._centre):
            self.unit = abs(self._centre) or 1.0
        self._target = (rows.costs - self._centre) / self.unit
        noisy = _noise(rows) > EXACT * self.unit**2
        self._weights = rows.weights if noisy else np.ones(len(rows))

    def search(self) -> tuple[CostShape, float]:
        """Add monomials and tables in turn until neither helps. Also the mean squared error."""
        picks = searched(len(self.rows))
        rows, target, weights = self.rows.picked(picks), self._target[picks], self._weights[picks]
        candidates = Monomials(rows, weights, self._scales, self._actions)
        shape, tried, rest = CostShape(base=self._base), set[Scope](), target
        if rows.scatter.max() <= EXACT * self.unit**2 and (terms := candidates.exact(target)):
            return replace(shape, monomials=terms), 0.0
        floor = rows.scatter.sum() / self.unit**2 / max((rows.weights - 1).clip(0).sum(), 1)
        while True:
            grown = candidates.extended(shape.monomials, rest)[0]
            shape.monomials, before = candidates.pruned(grown, rest), len(tried)
            while True:
                fit = Regression(shape, rows, self._scales, target, weights).tuned(floor)
                rest = target - fit.tabled
                found = None if fit.exact else self._table(shape, tried, rows, fit.left, weights)
                if found is None:
                    break
                tried.add(found[0])
                shape.tables[found[0]] = found[1]
            if len(tried) == before or fit.exact:
                shape.monomials = candidates.pruned(shape.monomials, rest)
                squares = rows.weights @ (fit.left * self.unit) ** 2 + rows.scatter.sum()
                return shape, squares / rows.weights.sum()

    def terms(self, shape: CostShape) -> list[Term]:
        """The fitted terms, as a sum of products."""
        return self._fitted(shape)[1]

    def _fitted(self, shape: CostShape) -> tuple[Regression, list[Term]]:
        fit = Regression(shape, self.rows, self._scales, self._target, self._weights)
        terms = [*self._base, [Tensor((), np.array(self._centre))]]
        for monomial, weight in zip(shape.monomials, fit.weights * self.unit, strict=True):
            terms.append([Tensor((), np.array(weight)), *monomial.factors(self._scales)])
        terms += [[Tensor(table.axes, table.data * self.unit)] for table in fit.tables()]
        return fit, [term if term[1:] else [self._snapped(term[0])] for term in merge_terms(terms)]

    def _snapped(self, table: Tensor) -> Tensor:
        """Zero where only rounding is left: with no discount, any gain in a loop is endless."""
        return Tensor(table.axes, np.where(abs(table.data) < 1e-7 * self.unit, 0.0, table.data))

    def whole(self, shape: CostShape, flat: bool) -> tuple[list[Term], bool]:
        """The terms and what single pairs add, within the range seen; and whether pairs add any."""
        (fit, terms), rows, unit = self._fitted(shape), self.rows, self.unit
        if fit.exact and not shape.tables and len(rows) > 3 * len(shape.monomials):
            return terms, False
        errors = Dataset(rows.columns, rows.sizes, rows.weights, fit.left, rows.scatter / unit**2)
        pairs = errors.merged(self._given)
        extra = np.zeros(len(pairs)) if fit.exact else _shrunken(pairs, flat)
        single = bool(extra.any()) and pairs.table_size(self._given) <= MOST_CELLS
        if single:
            terms.append([pairs.totals(self._given, extra * unit)])
        cells = math.prod(sizes_of(itertools.chain(*terms)).values())
        if cells > (_MOST_TABLE_CELLS if shape.ahead else MOST_CELLS):
            return terms, single
        whole = combine(np.add, [combine(np.multiply, term) for term in terms])
        clipped = np.asarray(whole.data.clip(*self._range))
        if single or abs(clipped - whole.data).max() > 1e-6 * unit:
            terms = [[self._snapped(Tensor(whole.axes, clipped))]]
        return terms, single

    def _table(
        self,
        shape: CostShape,
        tried: set[Scope],
        rows: Dataset,
        left: np.ndarray,
        weights: np.ndarray,
    ) -> tuple[Scope, float] | None:
        """The table, and its ridge, that best predicts each pair's error from the other pairs'."""
        ridges, total = _RIDGES * np.median(weights), weights @ left**2
        gains, squares = np.empty((2, len(ridges)))
        for scopes in self._scopes(shape):
            best: tuple[float, tuple[Scope, float] | None] = 1e-6 * total, None
            for scope in itertools.islice(scopes, _MOST_SCOPES):
                if scope in tried or rows.table_size(scope) > _MOST_TABLE_CELLS:
                    continue
                sums = np.zeros((2, rows.table_size(scope)))
                _left_out(rows.places(scope), left, weights, ridges, sums, gains, squares)
                pick = gains.argmax()
                # A few rows suffice if they hold most of the error, as at a goal.
                errors = _SIGNIFICANT if gains[pick] < total / 2 else 1.6
                if gains[pick] > max(best[0], errors * math.sqrt(squares[pick])):
                    best = gains[pick], (scope, ridges[pick])
            if best[1]:
                return best[1]
        return None

    def _scopes(self, shape: CostShape) -> Iterator[Iterator[Scope]]:
        """Candidate tables from small to large; last, those found so far with one more name."""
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


def _noise(rows: Dataset) -> float:
    """The variance of the cost between visits to one row; infinite if none was repeated."""
    repeats = (rows.weights - 1).clip(0).sum()
    return rows.scatter.sum() / repeats if repeats else math.inf


def _shrunken(pairs: Dataset, flat: bool) -> np.ndarray:
    """Each pair's mean error, as far as noise does not explain it."""
    left, weights, noise = pairs.costs, pairs.weights, _noise(pairs)
    if noise == math.inf:
        return np.zeros(len(pairs))
    repeats = (weights - 1).clip(0)
    if flat:  # a few noisy pairs may hold all the cost, and must not be drawn to the rest
        noise = float(np.median(pairs.scatter[repeats > 0] / repeats[repeats > 0]))
    if noise <= EXACT:
        return left
    # The variance of each pair's mean. Its own scatter counts for more as its visits grow.
    doubt = (pairs.scatter + 2 * noise) / (repeats + 2) / weights
    # Two visits to a pair differ by noise alone, so the mean product of their errors
    # estimates the variance between pairs, however uneven the noise is.
    excess = (repeats * left**2 - pairs.scatter / weights).sum()
    chance = math.sqrt(2 * (repeats * weights) @ doubt**2)
    between = excess / repeats.sum() if excess > 3 * chance else 0.0
    clear = repeats * left**2 > 16 * doubt * (repeats + 16)
    variance = np.where(clear, np.maximum(left**2, between), between)
    return left * variance / (variance + (np.minimum(doubt, noise / weights) if flat else doubt))


gathered = merge_terms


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
