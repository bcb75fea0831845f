"""The terms of which a fitted cost is made."""

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from wavemdp.core.factors.expectation import Term
from wavemdp.core.factors.tensor import Tensor, combine, sizes_of
from wavemdp.core.language.declarations import NEXT
from wavemdp.core.language.space import Values
from wavemdp.fitting.dataset import ENDED, MOST_TERM_CELLS, Dataset, Scope

EXACT = 1e-13  # a mean squared error below this, for standardised costs, is only rounding
_LARGEST_VALUE = 1e100  # a larger value of a variable stands for infinity

Scales = Mapping[str, np.ndarray]  # the number that stands for each value of each variable
Gate = tuple[tuple[str, int], ...]  # variables, each with the index of one value


@dataclass(frozen=True)
class Monomial:
    """The product of `powers`, in which a name may repeat, where the `gate` holds; else zero.

    The gate (("send", 1),) with the powers ("queue", "queue") is [send = 1] * queue^2.
    """

    gate: Gate = ()
    powers: tuple[str, ...] = ()

    @property
    def scope(self) -> Scope:
        """The variables that it reads."""
        return tuple(dict.fromkeys((*self.powers, *dict(self.gate))))

    def factors(self, scales: Scales) -> Term:
        """The monomial as a product of tensors over one variable each."""
        gates = [Tensor((n,), 1.0 * (np.arange(len(scales[n])) == v)) for n, v in self.gate]
        return gates + [Tensor((name,), scales[name]) for name in self.powers]


@dataclass(eq=False)
class CostForm:
    """Which terms a cost has, without their coefficients."""

    monomials: list[Monomial] = field(default_factory=lambda: [Monomial()])
    tables: dict[Scope, float] = field(default_factory=dict)  # and the ridge penalty of each
    offset: Sequence[Term] = ()  # a part that is fitted already; the others fit what it leaves
    spikes: Sequence[Monomial] = ()  # the terms of the log odds of a spike above the offset

    def scopes(self) -> list[Scope]:
        """What each term reads."""
        read = [term.scope for term in (*self.monomials, *self.spikes)]
        return [*read, *(tuple(sizes_of(term)) for term in self.offset), *self.tables]

    @property
    def reads_next(self) -> bool:
        """Whether a term reads the next state or the end of the episode."""
        return any(n.startswith(NEXT) or n == ENDED for scope in self.scopes() for n in scope)


def scale(values: Values) -> np.ndarray:
    """A variable's values or, if they are not numbers, their indices, mapped onto [0, 1]."""
    numeric = isinstance(values, range) or all(
        isinstance(each, numbers.Real) and abs(float(each)) < _LARGEST_VALUE for each in values
    )
    levels = np.array(values if numeric else range(len(values)), np.float64)
    return (levels - levels.min()) / (np.ptp(levels) or 1.0)


def evaluate(term: Term, rows: Dataset) -> np.ndarray:
    """A product of tensors at each row."""
    return math.prod(map(rows.read, term), start=np.ones(len(rows)))


def merge_terms(terms: Sequence[Term]) -> list[Term]:
    """The same sum of products, with each small term added into one that reads at least as much."""
    sums: list[Tensor] = []
    large = []
    for term in sorted(terms, key=lambda term: -len(sizes_of(term))):
        read = sizes_of(term)
        if math.prod(read.values()) > MOST_TERM_CELLS:
            large.append(term)
        elif wider := next((each for each in sums if read.keys() <= set(each.axes)), None):
            wider.data = np.asarray(wider.data + combine(np.multiply, term).on(wider.axes))
        else:
            sums.append(Tensor(tuple(read), combine(np.multiply, term).filled(read)))
    return [*large, *([each] for each in sums)]
