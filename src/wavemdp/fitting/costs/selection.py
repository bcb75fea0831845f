"""Model selection for a cost: what it reads, which terms it has, and then its fitted terms."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from wavemdp.core.factors.expectation import Term, sum_of
from wavemdp.core.factors.tensor import Tensor, sizes_of
from wavemdp.core.language.declarations import NEXT
from wavemdp.core.structure import Structure
from wavemdp.fitting.costs.monomials import StepwiseRegression
from wavemdp.fitting.costs.regression import Regression
from wavemdp.fitting.costs.spikes import Spikes, holds_spike, squared_errors
from wavemdp.fitting.costs.tables import best_table, candidate_scopes, pair_effects
from wavemdp.fitting.costs.terms import EXACT, CostForm, evaluate, merge_terms, scale
from wavemdp.fitting.dataset import (
    ENDED,
    MOST_CELLS,
    MOST_TERM_CELLS,
    Dataset,
    Scope,
    search_subset,
)

_HALF = 0.5  # the share of the squared error that the next state, or the spikes, must explain
_ENOUGH_REPEATS = 50  # to know a noise variance within about 20%
_ZERO = 1e-7  # of the costs' spread: a smaller fitted cost is rounding


def select_form(structure: Structure, declared: Sequence[Scope], rows: Dataset) -> CostForm:
    """The terms of a cost. `declared` is what a structure says that its factors read, if any.

    The cost is first explained by the state and the action. If rare spikes are left, the usual
    cost is fitted without them, and then their chance. Last, terms may read the next state, if
    that halves the error.
    """
    given = structure, declared, rows
    data = CostData(*given)
    form, error = data.search()
    if error <= EXACT * data.spread**2:
        return form
    if usual := _usual_cost(*given, data.terms(form)):
        spikes = Spikes(_less(rows, usual), data.scales)
        random = spikes.size and data.rows.noise > EXACT * data.spread**2
        odds = spikes.select(structure.actions.names) if random else []
        data = CostData(*given, [*usual, [spikes.mean(odds)]] if odds else usual)
        form, error = data.search()
        form.offset, form.spikes = usual, odds
    return _form_with_next(data, error, CostData(*given, usual, with_next=True)) or form


def _form_with_next(without: "CostData", error: float, data: "CostData") -> CostForm | None:
    """A form that reads the next state, if it halves the `error` that is left `without` it."""
    noise, rounding = without.rows.noise, EXACT * without.spread**2
    # With no noise there is nothing to explain, unless a goal has been reached only once.
    if data.names == without.names or (noise <= rounding and ENDED not in data.names):
        return None
    if data.rows.repeats.sum() > _ENOUGH_REPEATS and data.rows.noise > _HALF * error:
        return None  # spare the search, since no fit gets below the noise
    form, left = data.search()
    return form if form.reads_next and left <= max(_HALF * min(error, noise), rounding) else None


def fit_form(
    structure: Structure, declared: Sequence[Scope], rows: Dataset, form: CostForm
) -> tuple[list[Term], bool]:
    """The fitted cost of a given form, as a sum of products; and whether it has pair effects."""
    offset = list(form.offset)
    if form.spikes:
        scales = CostData(structure, declared, rows).scales
        offset.append([Spikes(_less(rows, offset), scales).mean(form.spikes)])
    return CostData(structure, declared, rows, offset, form.reads_next).finished_terms(form)


def _usual_cost(
    structure: Structure, declared: Sequence[Scope], rows: Dataset, terms: list[Term]
) -> list[Term]:
    """The terms fitted without rare spikes (a lost packet, say); none unless these drown the rest.

    The first spikes are judged by `terms`, which they have distorted, so they are judged twice.
    """
    for _ in range(2):
        residuals = _less(rows, terms)
        errors, spikes = squared_errors(residuals), holds_spike(residuals)
        if rows.weights @ (errors * spikes) <= _HALF * rows.weights @ errors:
            return []
        usual = CostData(structure, declared, rows.picked(~spikes))
        terms = usual.terms(usual.search()[0])
    return terms


def _less(rows: Dataset, terms: Sequence[Term]) -> Dataset:
    return replace(rows, costs=rows.costs - sum(evaluate(term, rows) for term in terms))


class CostData:
    """The costs less an `offset`, at each combination of the variables that they may read."""

    def __init__(
        self,
        structure: Structure,
        declared: Sequence[Scope],
        rows: Dataset,
        offset: Sequence[Term] = (),
        with_next: bool = False,
    ) -> None:
        variables = {**structure.states.variables, **structure.actions.variables}
        read = set().union(*declared) or set(variables)
        self._pair = self.names = tuple(n for n in variables if n in read and rows.sizes[n] > 1)
        if with_next:
            following = {
                NEXT + name: values
                for name, values in structure.states.variables.items()
                if len(values) > 1 and (not declared or read >= set(structure.parents(name)))
            }
            following |= {ENDED: range(2)} if rows.columns[ENDED].any() else {}
            variables, self.names = variables | following, (*self._pair, *following)
        self._declared = [tuple(n for n in self.names if n in scope) for scope in declared]
        self._actions = tuple(name for name in self.names if name in structure.actions.variables)
        self.scales = {name: scale(variables[name]) for name in self.names}
        self._offset, self._range = offset, (float(rows.costs.min()), float(rows.costs.max()))
        self.rows = rows = _less(rows, offset).merged(self.names)
        self._mean, self.spread = float(rows.costs.mean()), float(rows.costs.std())
        if self.spread <= EXACT * abs(self._mean):  # a constant cost
            self.spread = abs(self._mean) or 1.0
        # Without noise, a row seen once is known as well as any other.
        weights = rows.weights if rows.noise > EXACT * self.spread**2 else np.ones(len(rows))
        costs, scatter = (rows.costs - self._mean) / self.spread, rows.scatter / self.spread**2
        self._standard = replace(rows, weights=weights, costs=costs, scatter=scatter)

    def search(self) -> tuple[CostForm, float]:
        """Add monomials and tables in turn until neither helps. Also the mean squared error."""
        rows = self._standard.picked(search_subset(len(self.rows)))
        stepwise = StepwiseRegression(rows, self.scales, self._actions)
        if rows.scatter.max() <= EXACT and (monomials := stepwise.exact(rows.costs)):
            return CostForm(monomials, offset=self._offset), 0.0
        candidates = list(candidate_scopes(self.names, self._actions, self._declared))
        form, tried, target = CostForm(offset=self._offset), set[Scope](), rows.costs
        while True:
            form.monomials = stepwise.backward(stepwise.forward(form.monomials, target)[0], target)
            before = len(tried)
            while True:
                fit = Regression(form, rows, self.scales)
                form.tables = fit.tuned_penalties()
                residuals = replace(rows, costs=fit.residuals)
                if fit.exact or not (table := best_table(residuals, candidates, tried)):
                    break
                tried.add(table[0])
                form.tables[table[0]] = table[1]
            target = fit.less_tables
            if fit.exact or len(tried) == before:
                form.monomials = stepwise.backward(form.monomials, target)
                squares = rows.weights @ fit.residuals**2 + rows.scatter.sum()
                return form, self.spread**2 * squares / rows.weights.sum()

    def terms(self, form: CostForm) -> list[Term]:
        """The offset, the monomials and the tables, fitted on all rows, as a sum of products."""
        return self._terms(form, Regression(form, self._standard, self.scales))

    def finished_terms(self, form: CostForm) -> tuple[list[Term], bool]:
        """The same with pair effects, kept within the costs seen; and whether pairs had effects."""
        fit = Regression(form, self._standard, self.scales)
        terms, per_pair = self._terms(form, fit), False
        if fit.exact and not form.tables:
            return terms, False  # an exact polynomial is trusted beyond the costs seen
        if not fit.exact and self.rows.table_size(self._pair) <= MOST_CELLS:
            residuals = replace(self._standard, weights=self.rows.weights, costs=fit.residuals)
            effects = pair_effects(pairs := residuals.merged(self._pair))
            if per_pair := bool(effects.any()):
                terms.append([pairs.totals(self._pair, effects * self.spread)])
        cells = math.prod(sizes_of(itertools.chain(*terms)).values())
        if cells <= (MOST_TERM_CELLS if form.reads_next else MOST_CELLS):
            total = sum_of(terms)
            clipped = np.asarray(total.data.clip(*self._range))
            if per_pair or abs(clipped - total.data).max() > _ZERO * self.spread:
                terms = [[self._zeroed(Tensor(total.axes, clipped))]]
        return terms, per_pair

    def _terms(self, form: CostForm, fit: Regression) -> list[Term]:
        terms = [*self._offset, [Tensor((), np.array(self._mean))]]
        for monomial, size in zip(form.monomials, fit.coefficients * self.spread, strict=True):
            terms.append([Tensor((), np.array(size)), *monomial.factors(self.scales)])
        terms += [[Tensor(table.axes, table.data * self.spread)] for table in fit.tables()]
        return [term if term[1:] else [self._zeroed(term[0])] for term in merge_terms(terms)]

    def _zeroed(self, table: Tensor) -> Tensor:
        """Zero where only rounding is left: with no discount, any gain in a loop is endless."""
        return Tensor(table.axes, np.where(abs(table.data) < _ZERO * self.spread, 0.0, table.data))
