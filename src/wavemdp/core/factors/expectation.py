"""Averaging the events out of a cost, so that it reads only the state and the action."""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from wavemdp.core.factors.step import Step
from wavemdp.core.factors.tables import Conditionals, Table, closure
from wavemdp.core.factors.tensor import Tensor, combine, sizes_of

Term = list[Tensor]  # a product of factors
_SMALL = 1 << 12  # entries of a product that is worked out; a larger one stays factored


def expectation(factors: Term, tables: Mapping[str, Table]) -> list[Term]:
    """E[f_1 f_2 ... f_n | state, action], as a sum of products of tensors over those variables.

    The quantities that `tables` decide are summed out one at a time, children before parents.
    """
    terms = [factors]
    for name, table in reversed(closure(tables, sizes_of(factors)).items()):
        terms = [new for term in terms for new in _eliminate(term, name, table)]
    return terms


def sum_of(terms: Iterable[Term]) -> Tensor:
    """A sum of products as one tensor, over all the axes that they read."""
    products = [combine(np.multiply, term) for term in terms]
    return combine(np.add, products or [Tensor((), np.array(0.0))])


def _eliminate(term: Term, name: str, table: Table) -> list[Term]:
    """The mean of a product over one quantity, given its parents."""
    readers = [factor for factor in term if name in factor.axes]
    if not readers:
        return [term]
    if table.conditionals is None:
        return [[factor.take({name: table.rows}) for factor in term]]
    if len(readers) == 1 or math.prod(sizes_of(readers).values()) <= _SMALL:
        rest = [factor for factor in term if name not in factor.axes]
        return [
            [*rest, _average(combine(np.multiply, readers), name, table.rows, table.conditionals)]
        ]
    # Condition on the event x instead: E[f g] = sum over v of P(x = v) f(v) g(v).
    terms = []
    for value, hit in enumerate(np.eye(len(table.values))):
        chance = _average(Tensor((name,), hit), name, table.rows, table.conditionals)
        given = {name: Tensor((), np.array(value))}
        terms.append([chance, *(factor.take(given) for factor in term)])
    return terms


def _average(factor: Tensor, name: str, rows: Tensor, conditionals: Conditionals) -> Tensor:
    """g(y, parents) = sum over v of P(name = v | parents) factor(y, v)."""
    others = factor.sizes
    width = others.pop(name)
    source = np.arange(factor.data.size // width).reshape(tuple(others.values()))
    keys = combine(np.add, [Tensor(tuple(others), source * len(conditionals)), rows])
    sources, picks = np.divmod(keys.data.reshape(-1), len(conditionals))
    means = np.empty(len(picks))
    flat = factor.filled(others | {name: width}).reshape(-1)
    Step(sources, picks, conditionals, width, 1).run(flat, means)
    return Tensor(keys.axes, means.reshape(keys.data.shape))
