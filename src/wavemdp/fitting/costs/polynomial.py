"""Cost terms that are a gate (given values of some variables) times a monomial of the variables."""

import itertools
import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from wavemdp.core.factors.tensor import Tensor, distinct_rows
from wavemdp.core.language.space import Values
from wavemdp.fitting.dataset import Dataset

EXACT = 1e-13  # a mean squared error below this, for costs of unit spread, is rounding
_MOST_MONOMIALS = 500
_MOST_GATES = 2_000
_HIGHEST_DEGREE = 4
_BATCH = 48  # terms added before tables get their turn


@dataclass(frozen=True)
class Monomial:
    """The product of `powers`, in which a name may repeat, where the `gate` holds; else zero."""

    gate: tuple[tuple[str, int], ...] = ()
    powers: tuple[str, ...] = ()

    def factors(self, scales: Mapping[str, np.ndarray]) -> list[Tensor]:
        gates = [Tensor((n,), 1.0 * (np.arange(len(scales[n])) == v)) for n, v in self.gate]
        return gates + [Tensor((name,), scales[name]) for name in self.powers]

    def column(self, rows: Dataset, scales: Mapping[str, np.ndarray]) -> np.ndarray:
        return math.prod(map(rows.read, self.factors(scales)), start=np.ones(len(rows)))


def scale(values: Values) -> np.ndarray:
    """A variable's values, or else their places, stretched from 0 to 1."""
    numeric = isinstance(values, range) or all(
        isinstance(each, numbers.Real) and abs(float(each)) < 1e100 for each in values
    )
    levels = np.array(values if numeric else range(len(values)), np.float64)
    return (levels - levels.min()) / (np.ptp(levels) or 1.0)


class Monomials:
    """All candidate terms on some rows, for forward selection and backward pruning."""

    def __init__(
        self,
        rows: Dataset,
        weights: np.ndarray,
        scales: Mapping[str, np.ndarray],
        actions: Sequence[str],
    ) -> None:
        from scipy import sparse

        self._rows, self._scales, self._root = rows, scales, np.sqrt(weights)
        names = [n for n in scales if len(scales[n]) > (2 if n in actions else 1)]
        self._forms = [Monomial((), powers) for powers in _powers(names, rows.sizes)]
        # An empty or a full buffer often has a cost of its own.
        ends = [
            (n, v)
            for n in names
            if n not in actions and rows.sizes[n] > 2
            for v in (0, rows.sizes[n] - 1)
        ]
        self._forms += [Monomial((end,)) for end in ends]
        if len(ends) * len(names) <= _MOST_MONOMIALS:
            self._forms += [Monomial((end,), (n,)) for end in ends for n in names if n != end[0]]
        columns = {Monomial(): self._root}
        for form in self._forms[1:]:
            if form.powers:
                name, shorter = form.powers[-1], Monomial(form.gate, form.powers[:-1])
                columns[form] = columns[shorter] * scales[name][rows.columns[name]]
            else:
                columns[form] = form.column(rows, scales) * self._root
        self._values = np.column_stack(list(columns.values()))
        taken = np.array([rows.columns[name] for name in actions], np.int64).reshape(-1, len(rows))
        joint, ranks = distinct_rows(taken.T)
        self._gates, self._covers = _gates(actions, joint)
        self._by_action = sparse.csc_array((np.ones(len(rows)), ranks, np.arange(len(rows) + 1)))
        self._norms = self._covers @ (self._by_action @ self._values**2)
        self._threshold = 2 * math.log(self._norms.size + 1)

    def exact(self, target: np.ndarray) -> list[Monomial] | None:
        """Few terms that leave no error, if there are such. Chance cannot do that."""
        terms, least = [Monomial()], math.inf
        while True:
            terms, error = self.extended(terms, target, wary=False)
            terms = self.pruned(terms, target)
            if error <= EXACT:
                return terms
            if error > least / 4 or len(terms) > 2 * _BATCH:
                return None
            least = error

    def extended(
        self, terms: list[Monomial], target: np.ndarray, wary: bool = True
    ) -> tuple[list[Monomial], float]:
        """Add the terms that pass an F-test, by orthogonal least squares. Also the error left."""
        terms, left, mass = list(terms), target * self._root, self._root @ self._root
        basis = np.empty((len(terms) + _BATCH, len(left)))
        basis[: len(terms)] = np.linalg.qr(self._design(terms))[0].T
        norms = self._norms - sum(self._products(row) ** 2 for row in basis[: len(terms)])
        left = left - (basis[: len(terms)] @ left) @ basis[: len(terms)]
        products = self._products(left)
        while (count := len(terms)) < min(len(basis), len(left) // 3):
            if (error := left @ left) <= EXACT * mass:
                break
            gains = products**2 / np.where(norms > 1e-9 * self._norms, norms, np.inf)
            best = np.argmax(gains >= gains.max() * (1 - 1e-9))  # the simplest of equal ones
            gate, form = divmod(int(best), len(self._forms))
            gain = gains[gate, form]
            if gain * (len(left) - count - 1) <= self._threshold * (error - gain):
                break
            term = Monomial(self._gates[gate] + self._forms[form].gate, self._forms[form].powers)
            new = self._design([term])[:, 0]
            new -= (basis[:count] @ new) @ basis[:count]
            new /= np.linalg.norm(new)
            # Rare large costs fool the F-test, so a gain must also rest on several rows.
            if wary and gain < 4 * ((new * left) ** 2).sum():
                break
            terms.append(term)
            basis[count], along, overlap = new, new @ left, self._products(new)
            left -= along * new
            products -= along * overlap
            norms -= overlap**2
        return terms, left @ left / mass

    def pruned(self, terms: list[Monomial], target: np.ndarray) -> list[Monomial]:
        """Drop the terms that later ones have made needless. The first, the constant, stays."""
        design, target = self._design(terms), target * self._root
        gram, moments, kept = design.T @ design, design.T @ target, list(range(len(terms)))
        while len(kept) > 1:
            inverse = np.linalg.pinv(gram[np.ix_(kept, kept)], hermitian=True)
            fitted = inverse @ moments[kept]
            error = max(target @ target - fitted @ moments[kept], EXACT * (self._root @ self._root))
            losses = fitted[1:] ** 2 / inverse.diagonal()[1:].clip(1e-300)
            if losses.min() * (len(target) - len(kept)) > self._threshold / 2 * error:
                break
            del kept[1 + int(losses.argmin())]
        return [terms[place] for place in kept]

    def _design(self, terms: Sequence[Monomial]) -> np.ndarray:
        return np.column_stack([t.column(self._rows, self._scales) * self._root for t in terms])

    def _products(self, vector: np.ndarray) -> np.ndarray:
        """The inner product of a vector with every candidate."""
        self._by_action.data = vector
        return self._covers @ (self._by_action @ self._values)


def _powers(names: Sequence[str], sizes: Mapping[str, int]) -> list[tuple[str, ...]]:
    """Monomials with no power above two, up to the highest degree that keeps them few."""
    found: list[tuple[str, ...]] = [()]
    for degree in range(1, _HIGHEST_DEGREE + 1):
        more = [
            powers
            for powers in itertools.combinations_with_replacement(names, degree)
            if all(powers.count(name) <= min(2, sizes[name] - 1) for name in powers)
        ]
        if degree > 1 and len(found) + len(more) > _MOST_MONOMIALS:
            break
        found += more
    return found


def _gates(
    actions: Sequence[str], joint: np.ndarray
) -> tuple[list[tuple[tuple[str, int], ...]], object]:
    """Gates on few action variables or on all, and the joint actions that each lets through."""
    from scipy import sparse

    gates: list[tuple[tuple[str, int], ...]] = []
    covers = []
    for count in sorted({0, 1, 2, len(actions)}):
        for spots in itertools.combinations(range(len(actions)), count):
            values, ranks = distinct_rows(joint[:, list(spots)])
            if len(gates) + len(values) <= _MOST_GATES:
                names = [actions[spot] for spot in spots]
                gates += [tuple(zip(names, each, strict=True)) for each in values.tolist()]
                covers.append(sparse.csr_array((np.ones(len(joint)), (ranks, range(len(joint))))))
    return gates, sparse.vstack(covers, format="csr")
