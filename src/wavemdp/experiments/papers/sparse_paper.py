"""Figures 4 to 7 of Levorato, Mitra and Goldsmith (EURASIP JWCN 2012)."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd

import wavemdp as wm
from wavemdp.core.results import Solution
from wavemdp.core.support.errors import ModelError
from wavemdp.experiments.contenders import Learner
from wavemdp.experiments.papers import figures
from wavemdp.experiments.papers.study import (
    DEFAULT,
    Claim,
    Entry,
    Exhibit,
    Study,
    in_order,
    medians,
    span,
    verdict,
)
from wavemdp.experiments.terms import Terms, as_budgets
from wavemdp.graphs.wavelets import MAX_NODES

_BASES = {"graph": "whole graph", "product": "product of sub-chains"}
_FEW = 15  # the wavelets that the paper finds enough
_ATOMS = 2, 5, 10, _FEW, 30, 60, 100
_ROWS = 25, 100, 200, 400, 800  # values of the paper's K
_ALL_ROWS, _LS_CS, _LASSO = "all visited states", "LS-CS", "LASSO, product basis"
_TD, _CENTRED = "Q-learning (TD) from zero", "TD from the mean"
_ACCURATE = 0.2  # of the spread of the cost-to-go
_EARLY, _STRIDE = 1000, 10  # where stability is measured, and the slots between two estimates

Methods = Mapping[str, tuple[str, Mapping[str, object]]]


def findings(study: Study) -> Iterator[Exhibit | Claim]:
    """Each figure as soon as it is measured, and the claims about it."""
    exact = wm.evaluate(study.model, study.policy)
    if np.isnan(wm.estimation_error(exact, exact)):
        raise ModelError("The cost-to-go is constant in the long run, so errors have no scale.")
    bases = list(_BASES)
    if study.model.network.states.size > MAX_NODES:
        warnings.warn("The whole graph is too large, so the product basis stands in.", stacklevel=1)
        bases = ["product"]
    yield from _representations(study, exact, bases)
    as_printed: dict[str, object] = {"basis": bases[0], "refit": False}
    yield from _sampling_rates(study, as_printed)
    yield from _stability(study, as_printed)
    yield from _learning_speed(study, bases[0])


def _run(study: Study, methods: Methods, budgets: Sequence[int]) -> pd.DataFrame:
    entries = (Entry(Learner(k, *each), budgets, study.seeds) for k, each in methods.items())
    terms = Terms(estimating=True, policy=study.policy)
    return in_order(study.run(study.model, entries, terms), list(methods))


def _representations(study: Study, exact: Solution, bases: list[str]) -> Iterator[Exhibit | Claim]:
    counts = (5, _FEW, 30) if study.quick else _ATOMS
    approximate = partial(wm.approximate, study.model, study.policy)
    fits = {
        _BASES[basis]: {
            count: approximate(sparsity=count, basis=basis, method="lasso", target="bellman")
            for count in counts
        }
        for basis in bases
    }
    shown = {name: each[_FEW] for name, each in fits.items()}
    columns = {"exact": exact, **shown}
    table = pd.DataFrame({name: np.asarray(each.values) for name, each in columns.items()})
    table = table.assign(stationary=exact.stationary).reset_index(names="state")
    yield Exhibit("figure4", figures.reconstructions(exact, shown), table)

    parts = []
    for name, each in fits.items():
        largest = each[counts[-1]]
        sizes = np.sort(np.abs(largest.coefficients[largest.support]))[::-1]
        columns = {
            "magnitude": pd.Series(sizes, range(1, len(sizes) + 1)),
            "value_error": pd.Series({len(fit.support): fit.error for fit in each.values()}),
        }
        parts.append(pd.DataFrame(columns).reset_index(names="atoms").assign(basis=name))
    table = pd.concat(parts)
    yield Exhibit("figure5", figures.sparsity(table), table)
    errors = {name: fit.error for name, fit in shown.items()}
    lasso = errors[_BASES[bases[0]]]
    direct = approximate(sparsity=_FEW, basis=bases[0]).error
    yield Claim(
        "Figures 4, 5",
        f"About {_FEW} wavelets represent the cost-to-go accurately",
        " and ".join(f"{error:.2f} on the {name}" for name, error in errors.items())
        + f"; {direct:.2f} on the {_BASES[bases[0]]} if OMP fits the values themselves",
        verdict(lasso, lasso <= _ACCURATE, min(lasso, direct) < 0.5),
    )


def _sampling_rates(study: Study, as_printed: dict[str, object]) -> Iterator[Exhibit | Claim]:
    rates = {f"K = {rows}": ("lasso", as_printed | {"rows": rows}) for rows in _ROWS}
    methods = {DEFAULT: ("auto", {}), _ALL_ROWS: ("lasso", as_printed), **rates}
    table = _run(study, methods, as_budgets(study.samples, curve=True))
    yield Exhibit("figure6", figures.titled_curves(("", table, "budget", "value_error")), table)
    errors = medians(table, "budget", "value_error", list(methods))
    fewest, every = errors[next(iter(rates))], errors[_ALL_ROWS]
    yield Claim(
        "Figure 6",
        "With few states in the residual, LASSO stays poor",
        f"{span(fewest[-1:])} with {_ROWS[0]} states after {errors.index[-1]:,} slots, "
        f"and {span(every[-1:])} with all",
        verdict(fewest, fewest.iloc[-1] > 2 * every.iloc[-1], fewest.iloc[-1] > every.iloc[-1]),
    )
    ratio = errors[list(rates)].min(axis=1) / every
    yield Claim(
        "Figure 6",
        "Using all visited states is worse than using some",
        f"the best K has {span(ratio)} times the error of all states, over the budgets",
        verdict(ratio, ratio < 0.95),
    )


def _learning_speed(study: Study, basis: str) -> Iterator[Exhibit | Claim]:
    methods: Methods = {
        DEFAULT: ("auto", {}),
        _LS_CS: ("ls-cs", {"basis": basis}),
        _TD: ("td", {"start": "zero"}),
        _CENTRED: ("td", {}),
        "plug-in": ("plug-in", {}),
        _LASSO: ("lasso", {}),
    }
    table = _run(study, methods, as_budgets(study.samples, curve=True))
    yield Exhibit("figure7", figures.titled_curves(("", table, "budget", "value_error")), table)
    errors = medians(table, "budget", "value_error", list(methods))
    slots = int(min(errors.index, key=lambda budget: abs(budget - _EARLY)))
    early, last = errors.loc[slots], errors.iloc[-1]
    yield Claim(
        "Figure 7",
        "LS-CS is accurate long before Q-learning",
        f"{early[_LS_CS]:.2f} after {slots:,} slots, against {early[_TD]:.2f} from zero and "
        f"{early[_CENTRED]:.2f} from the mean; after {errors.index[-1]:,}, {last[_LS_CS]:.2f} "
        f"against {last[_TD]:.2f} and {last[_CENTRED]:.2f}",
        verdict(early[_LS_CS], early[_LS_CS] < early[[_TD, _CENTRED]]),
    )
    paths = (
        wm.simulate(study.model, study.policy, steps=slots, seed=n) for n in range(study.seeds)
    )
    visited = np.median([len(np.unique(log.states, axis=0)) for log in paths])
    states = study.model.network.states.size
    yield Claim(
        "Introduction",
        "A path through a small part of the states is enough",
        f"{early[_LS_CS]:.2f} from {visited:,.0f} of {states:,} states",
        verdict(early[_LS_CS], early[_LS_CS] < 0.5 and visited < states / 4, early[_LS_CS] < 1),
    )
    yield Claim(
        "For scale",
        "The default estimator, and LASSO on the product basis",
        f"{early[DEFAULT]:.2f} and {early[_LASSO]:.2f} after {slots:,} slots; "
        f"{last[DEFAULT]:.3f} and {last[_LASSO]:.3f} after {errors.index[-1]:,}",
        "",
    )


def _stability(study: Study, as_printed: dict[str, object]) -> Iterator[Exhibit | Claim]:
    methods: Methods = {
        DEFAULT: ("auto", {}),
        _LS_CS: ("ls-cs", {"basis": as_printed["basis"], "every": _STRIDE}),
        "LASSO": ("lasso", as_printed),
    }
    first = min(_EARLY // 2, study.samples)
    table = _run(
        study, methods, range(first, first + (6 if study.quick else 31) * _STRIDE, _STRIDE)
    )
    one = table[table["seed"] == 0]
    figure = figures.titled_curves(("One path, read every ten slots", one, "budget", "value_error"))
    yield Exhibit("stability", figure, table)
    paths = table.groupby(["method", "seed"], observed=True)["value_error"]
    jumps = paths.agg(lambda errors: errors.diff().abs().max()).groupby("method", observed=False)
    ls_cs, lasso = jumps.median()[[_LS_CS, "LASSO"]]
    yield Claim(
        "Figure 7",
        "LS-CS is more stable than LASSO",
        f"the error's largest jump in {_STRIDE} slots is {ls_cs:.3f}, against {lasso:.3f}",
        verdict(ls_cs, ls_cs < lasso / 2, ls_cs < lasso),
    )
