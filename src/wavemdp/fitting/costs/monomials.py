"""Stepwise regression on gated monomials: forward selection, then backward elimination.

A term stays if its F statistic exceeds 2 log(candidates / _FALSE_TERMS), which noise seldom gives
among so many (Bonferroni's form of the risk inflation criterion of Foster and George 1994).
"""

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np
from scipy import sparse

from wavemdp.core.factors.tensor import distinct_rows
from wavemdp.fitting.costs.terms import EXACT, Gate, Monomial, Scales, evaluate
from wavemdp.fitting.dataset import Dataset

# Limits on the work. The candidates are each monomial of the states under each gate on the actions.
_MOST_MONOMIALS = 500
_MOST_GATES = 2_000
_HIGHEST_DEGREE = 4
_BATCH = 48  # terms added in one forward pass
_EXACT_PASSES = 3  # a cost that needs more is no short polynomial
_EXACT_PROGRESS = 4  # nor is one whose squared error a pass does not divide by this

_FALSE_TERMS = 0.1  # at most, on average; at 1, about one noisy cost in ten gained a false term
_ROWS_PER_TERM = 3  # with fewer, the residuals say too little about the noise
_FEWEST_ROWS = 4  # rows on which a gain must rest; the F-test trusts a single rare spike
_TIE = 1e-9  # a relative difference that is only rounding


class StepwiseRegression:
    """All candidate terms on some rows. Vectors over the rows are scaled by sqrt(weight).

    Candidates are laid out as (gates, monomials). Their columns are never built: see `_products`.
    """

    def __init__(self, rows: Dataset, scales: Scales, actions: Sequence[str]) -> None:
        self._rows, self._scales, self._root = rows, scales, np.sqrt(rows.weights)
        self._monomials = _monomials({name: rows.sizes[name] for name in scales}, actions)
        columns: dict[Monomial, np.ndarray] = {}
        for each in self._monomials:
            if each.powers:  # one factor more than an earlier column
                name, shorter = each.powers[-1], Monomial(each.gate, each.powers[:-1])
                columns[each] = columns[shorter] * scales[name][rows.columns[name]]
            else:
                columns[each] = self._column(each)
        self._values = np.column_stack(list(columns.values()))  # (rows, monomials)
        taken = np.array([rows.columns[name] for name in actions], np.int64).reshape(-1, len(rows))
        joint, ranks = distinct_rows(taken.T)
        self._gates, self._gated = _gates(actions, joint)
        self._by_action = sparse.csc_array((np.ones(len(rows)), ranks, np.arange(len(rows) + 1)))
        self._norms = self._gated @ (self._by_action @ self._values**2)  # squared
        self._critical = 2 * math.log(self._norms.size / _FALSE_TERMS)

    def exact(self, target: np.ndarray) -> list[Monomial] | None:
        """A few terms that leave no error, if there are such. Chance cannot give that."""
        terms, before = [Monomial()], math.inf
        for _ in range(_EXACT_PASSES):
            terms, error = self.forward(terms, target, fewest_rows=0)
            terms = self.backward(terms, target)
            if error <= EXACT:
                return terms
            if error > before / _EXACT_PROGRESS:
                break
            before = error
        return None

    def forward(
        self, terms: list[Monomial], target: np.ndarray, fewest_rows: int = _FEWEST_ROWS
    ) -> tuple[list[Monomial], float]:
        """The terms with the significant ones added, and the mean squared error then left.

        This is orthogonal least squares (Chen, Billings and Luo 1989). With residual r, and q the
        part of a candidate orthogonal to the terms so far, adding it gains (q . r)^2 / (q . q).
        """
        terms, residual, mass = list(terms), target * self._root, self._rows.weights.sum()
        basis = np.empty((len(terms) + _BATCH, len(residual)))  # orthonormal, a row for each term
        basis[: len(terms)] = known = np.linalg.qr(self._design(terms))[0].T
        residual = residual - (known @ residual) @ known
        norms = self._norms - sum(self._products(row) ** 2 for row in known)  # q . q
        products = self._products(residual)  # q . r
        for count in range(len(terms), min(len(basis), len(residual) // _ROWS_PER_TERM)):
            if (error := residual @ residual) <= EXACT * mass:
                break
            gains = products**2 / np.where(norms > _TIE * self._norms, norms, np.inf)
            first_best = np.argmax(gains >= gains.max() * (1 - _TIE))  # the simplest of equal ones
            gate, place = divmod(int(first_best), len(self._monomials))
            gain, monomial = gains[gate, place], self._monomials[place]
            if gain * (len(residual) - count - 1) <= self._critical * (error - gain):
                break
            term = Monomial(self._gates[gate] + monomial.gate, monomial.powers)
            new = self._column(term)
            new -= (basis[:count] @ new) @ basis[:count]
            new /= np.linalg.norm(new)
            # (sum x)^2 / sum x^2 is the effective number of rows behind the sum q . r.
            if gain < fewest_rows * ((new * residual) ** 2).sum():
                break
            terms.append(term)
            basis[count], coefficient, overlaps = new, new @ residual, self._products(new)
            residual -= coefficient * new
            products -= coefficient * overlaps
            norms -= overlaps**2
        return terms, residual @ residual / mass

    def backward(self, terms: list[Monomial], target: np.ndarray) -> list[Monomial]:
        """The terms without those that later ones have made needless. The constant stays first.

        With design X and coefficients b, dropping term i loses b[i]^2 / inverse(X^T X)[i, i].
        """
        design, target = self._design(terms), target * self._root
        gram, moments, kept = design.T @ design, design.T @ target, list(range(len(terms)))
        while len(kept) > 1:
            inverse = np.linalg.pinv(gram[np.ix_(kept, kept)], hermitian=True)
            fitted = inverse @ moments[kept]
            error = max(target @ target - fitted @ moments[kept], EXACT * self._rows.weights.sum())
            losses = fitted[1:] ** 2 / inverse.diagonal()[1:].clip(np.finfo(float).tiny)
            if losses.min() * (len(target) - len(kept)) > self._critical * error:
                break
            del kept[1 + int(losses.argmin())]
        return [terms[place] for place in kept]

    def _column(self, term: Monomial) -> np.ndarray:
        return evaluate(term.factors(self._scales), self._rows) * self._root

    def _design(self, terms: Sequence[Monomial]) -> np.ndarray:
        return np.column_stack([self._column(term) for term in terms])

    def _products(self, vector: np.ndarray) -> np.ndarray:
        """A vector's inner product with every candidate: summed by joint action, then by gate.

        The vector becomes the entries of the (joint actions, rows) matrix, which saves a copy.
        """
        self._by_action.data = vector
        return self._gated @ (self._by_action @ self._values)


def _monomials(sizes: Mapping[str, int], actions: Sequence[str]) -> list[Monomial]:
    """Monomials with no power above two, by rising degree; then terms for the ends of each range.

    An empty or a full buffer often has a cost of its own. Gates cover actions of two values.
    """
    names = [name for name, size in sizes.items() if size > (2 if name in actions else 1)]
    found = [Monomial()]
    for degree in range(1, _HIGHEST_DEGREE + 1):
        more = [
            Monomial((), powers)
            for powers in itertools.combinations_with_replacement(names, degree)
            if all(powers.count(name) <= min(2, sizes[name] - 1) for name in powers)
        ]
        if degree > 1 and len(found) + len(more) > _MOST_MONOMIALS:
            break
        found += more
    ends = [(n, v) for n in names if n not in actions and sizes[n] > 2 for v in (0, sizes[n] - 1)]
    found += [Monomial((end,)) for end in ends]
    if len(ends) * len(names) <= _MOST_MONOMIALS:
        found += [Monomial((end,), (name,)) for end in ends for name in names if name != end[0]]
    return found


def _gates(actions: Sequence[str], joint: np.ndarray) -> tuple[list[Gate], sparse.csr_array]:
    """Gates on up to two action variables or on all, and the 0/1 matrix (gates, joint actions)."""
    gates: list[Gate] = []
    gated = []
    for count in sorted({0, 1, 2, len(actions)}):
        for places in itertools.combinations(range(len(actions)), count):
            values, ranks = distinct_rows(joint[:, list(places)])
            if len(gates) + len(values) <= _MOST_GATES:
                names = [actions[place] for place in places]
                gates += [tuple(zip(names, each, strict=True)) for each in values.tolist()]
                gated.append(sparse.csr_array((np.ones(len(joint)), (ranks, range(len(joint))))))
    return gates, sparse.vstack(gated, format="csr")
