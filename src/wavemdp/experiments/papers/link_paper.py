"""Figures 1 to 4, Table II and the runtime of Bozkus and Mitra (EUSIPCO 2022)."""

import tracemalloc
import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd

import wavemdp as wm
from wavemdp.api import TRAJECTORY
from wavemdp.core.language.model import Model
from wavemdp.core.support.errors import ModelError
from wavemdp.experiments.comparison import MYOPIC, myopic
from wavemdp.experiments.contenders import Learner
from wavemdp.experiments.papers import figures
from wavemdp.experiments.papers import link_claims as claims
from wavemdp.experiments.papers.link_claims import (
    CHAINS,
    DOUBLES,
    DQN,
    GROUPED_Q,
    LINK,
    NONIT,
    SOLVED,
    TABLE_I,
    Q,
)
from wavemdp.experiments.papers.study import (
    DEFAULT,
    Claim,
    Entry,
    Exhibit,
    Study,
    in_order,
    medians,
)
from wavemdp.experiments.terms import Terms, as_budgets
from wavemdp.graphs.colink import block_circulant, colink

# As in the paper: one transmitter below 2,000 states, two below 4,000, and then three.
_SIZES = (1, 40, 10), (1, 100, 15), (2, 10, 5), (2, 10, 6), (3, 6, 3)
SIZES: list[dict[str, int]] = [
    dict(zip(("transmitters", "buffer_levels", "channel_levels"), size, strict=True))
    for size in _SIZES
]
_TUNED = "Q, rescaled step"
_PAPER = {"step_size": "harmonic"}
_METHODS: dict[str, tuple[str, Mapping[str, object]]] = {
    DEFAULT: ("auto", {}),
    LINK: ("link", {}),
    Q: ("q", _PAPER),
    DOUBLES[0]: ("double-q", _PAPER),
    DOUBLES[1]: ("weighted-double-q", _PAPER),
    "distributed Q": ("distributed-q", _PAPER),
    DQN: ("dqn", {}),
    _TUNED: ("q", {}),
    NONIT: ("link", {"output": "final"}),
}
_ALL = [*_METHODS, MYOPIC]
_METHODS |= {label: ("link", {"chains": [n]}) for n, label in enumerate(CHAINS, 1)}
_METHODS |= {
    SOLVED: ("link", {"links": "per-action", "virtual": "solved"}),
    "link (solved, averaged)": ("link", {"virtual": "solved"}),
    GROUPED_Q: ("q", {"aggregation": 1}),
}
_BOTH_FORMS = [SOLVED, LINK, "link (solved, averaged)", Q, GROUPED_Q, MYOPIC]
_EARLY = 1000, 2000, claims.FEW_SAMPLES, 10_000, 20_000, 50_000  # budgets, where the forms differ
# For each share of aggregation, the paper's memory saved and policy error.
_TABLE_II = {1: (0.98, 0.27), 0.5: (0.95, 0.22), 0.25: (0.85, 0.19), 0.1: (0.81, 0.14), 0: (0, 0.1)}
_TERMS = Terms(sampling={"trajectory": TRAJECTORY})
_MOST_DRAWN = 1200  # states of a dense co-link matrix
_LONGEST = 50_000_000  # samples, should some pair never be visited


def findings(study: Study) -> Iterator[Exhibit | Claim]:
    """Each figure as soon as it is measured, and the claims about it."""
    if not study.model.declared.actions:
        raise ModelError("Link learning needs a model with actions. Try sparse-estimation.")
    yield from _colink_matrices(study)
    yield _aggregated_tables(study)

    labels = [DEFAULT, LINK, *CHAINS, *TABLE_I, _TUNED, MYOPIC]
    curves = _run(study, study.model, labels, as_budgets(5 * study.samples, curve=True))
    for name, shown in ("figure3", [DEFAULT, LINK, *CHAINS, MYOPIC]), ("baselines", _ALL):
        table = in_order(curves, shown)
        panels = (("", table, x, "policy_error") for x in ("budget", "seconds"))
        yield Exhibit(name, figures.titled_curves(*panels), table)

    yield from _both_forms(study)

    equal, stopped = (
        in_order(pd.concat(tables, ignore_index=True), _ALL)
        for tables in zip(*(_at_size(study, model) for model in study.sizes), strict=True)
    )
    budget = f"{study.samples:,} samples (default and DQN: {_few(study):,})"
    until = f"Until every pair has {_visits(study)} visit" + "s" * (not study.quick)
    both = pd.concat([equal.assign(stop="budget"), stopped.assign(stop="visits")])
    for name, y in ("figure4", "policy_error"), ("runtime", "seconds"):
        figure = figures.titled_curves((budget, equal, "states", y), (until, stopped, "states", y))
        yield Exhibit(name, figure, both)

    table = _table_ii(study)
    yield Exhibit("table2", figures.memory_trade_off(table), table)
    yield from claims.about_chains(curves, table)
    yield from claims.about_baselines(equal, stopped)
    yield from claims.about_aggregation(table)
    yield from claims.about_runtime(curves, stopped)
    yield claims.for_scale(curves)


def _both_forms(study: Study) -> Iterator[Exhibit | Claim]:
    """Algorithm 1 as printed, beside the ensemble whose virtual chains are solved."""
    budgets = [each for each in _EARLY if each <= study.samples] or [study.samples]
    table = in_order(_run(study, study.model, _BOTH_FORMS, budgets), _BOTH_FORMS)
    panels = (("", table, "budget", y) for y in ("policy_error", "cost_gap"))
    yield Exhibit("solved", figures.titled_curves(*panels), table)
    yield claims.about_solved_chains(table)


def _few(study: Study) -> int:
    """The budget of the two methods that cost most per sample, and have settled by then."""
    return min(study.samples, 2_000 if study.quick else 10_000)


def _visits(study: Study) -> int:
    return 1 if study.quick else 5


def _run(study: Study, model: Model, labels: Sequence[str], budgets: list[int]) -> pd.DataFrame:
    few = as_budgets(_few(study), curve=len(budgets) > 1)
    seeds = {DQN: min(study.seeds, 1 if study.quick else 3)}
    entries = (
        Entry(
            myopic(model) if label == MYOPIC else Learner(label, *_METHODS[label]),
            few if label in (DEFAULT, DQN) else budgets,
            seeds.get(label, study.seeds),
        )
        for label in labels
    )
    return study.run(model, entries, _TERMS)


def _until_visited(study: Study, model: Model, contenders: Sequence[Learner]) -> pd.DataFrame:
    """Runs that end by the paper's stopping criterion: every pair has its visits."""
    pairs = model.network.states.size * model.network.actions.size
    cap = min(2000 * pairs, _LONGEST)
    terms = Terms(sampling={**_TERMS.sampling, "min_visits": _visits(study)})
    entries = (Entry(contender, [cap], study.seeds) for contender in contenders)
    table = study.run(model, entries, terms)
    if (table["samples"] == cap).any():
        warnings.warn(f"Some runs ended at {cap:,} samples, short of their visits.", stacklevel=1)
    return table


def _at_size(study: Study, model: Model) -> tuple[pd.DataFrame, pd.DataFrame]:
    stopping = [Learner(label, *_METHODS[label]) for label in (LINK, Q, *DOUBLES)]
    return _run(study, model, _ALL, [study.samples]), _until_visited(study, model, stopping)


def _colink_matrices(study: Study) -> Iterator[Exhibit | Claim]:
    if study.paper is not None:
        one, block = _circulant(study)
        small, _ = _circulant(study, buffer_levels=8, channel_levels=2)
        averaged = {"1 transmitter": one, "2 transmitters, N = 8, M = 2": np.kron(small, small)}
    elif (size := study.sizes[0].network.states.size) <= _MOST_DRAWN:
        averaged = {f"{size:,} states": _averaged(study.sizes[0])}
    else:
        warnings.warn(f"Figure 1 needs a size of at most {_MOST_DRAWN:,} states.", stacklevel=1)
        return
    networks = {name: {n: colink(P, n) for n in (1, 2, 3, 4)} for name, P in averaged.items()}
    table = pd.concat(
        _entries(matrix, "row", "column", states=len(matrix), order=order).query("value > 0")
        for matrices in networks.values()
        for order, matrix in matrices.items()
    )
    yield Exhibit("figure1", figures.colink_matrices(networks), table.round(8))
    if study.paper is not None:
        yield claims.about_blocks(networks["1 transmitter"], block)


def _one_transmitter(study: Study, **changes: int) -> Model:
    return wm.models.multi_access(**{**(study.paper or {}), "transmitters": 1, **changes})


def _circulant(study: Study, **changes: int) -> tuple[np.ndarray, int]:
    """The block-circulant form of one transmitter's averaged matrix, and the size of a block."""
    model = _one_transmitter(study, **changes)
    block = model.network.states.sizes[-1]
    return block_circulant(_averaged(model), block), block


def _averaged(model: Model) -> np.ndarray:
    """The mean of the matrices of the actions allowed in each state."""
    return colink(sum(wm.to_matrices(model)[0]), 1)


def _aggregated_tables(study: Study) -> Exhibit:
    tables = {}
    for model in [_one_transmitter(study)] * (study.paper is not None) + [study.model]:
        result = wm.learn(model, method="link", aggregation=1, samples=study.samples, seed=0)
        q = np.asarray(result.q)
        tables[f"{q.size:,} pairs in {result.table_cells:,} cells"] = q
    table = pd.concat(_entries(q, "state", "action", states=len(q)) for q in tables.values())
    return Exhibit("figure2", figures.q_matrices(tables), table)


def _entries(matrix: np.ndarray, down: str, across: str, **labels: int) -> pd.DataFrame:
    rows, columns = np.indices(matrix.shape).reshape(2, -1)
    return pd.DataFrame(labels | {down: rows, across: columns, "value": matrix.ravel()})


def _table_ii(study: Study) -> pd.DataFrame:
    contenders = [Learner(str(r), "link", {"aggregation": r}) for r in _TABLE_II]
    labels = [each.label for each in contenders]
    equal = study.run(
        study.model, (Entry(c, [study.samples], study.seeds) for c in contenders), _TERMS
    )
    stopped = _until_visited(study, study.model, contenders)
    table = pd.DataFrame(
        {"aggregation": r, "paper_reduction": saved, "paper_error": error} | _weighed(study, r)
        for r, (saved, error) in _TABLE_II.items()
    )
    for name, runs, column in (
        ("held", equal, "memory_bytes"),
        ("error_at_budget", equal, "policy_error"),
        ("error_at_stop", stopped, "policy_error"),
        ("samples_at_stop", stopped, "samples"),
        ("seconds_at_stop", stopped, "seconds"),
    ):
        table[name] = medians(runs, "states", column, labels).to_numpy()[0]
    for name in "cells", "held", "peak":
        table[f"{name}_reduction"] = 1 - table[name] / table[name].iloc[-1]
    return table.rename(columns={"held": "held_bytes", "peak": "peak_bytes"})


def _weighed(study: Study, aggregation: float) -> dict[str, int]:
    """The cells of a table, and the most bytes that a run has allocated at any one time."""
    learn = partial(wm.learn, study.model, method="link", aggregation=aggregation, seed=0)
    learn(samples=200)  # loads the compiled code, which is not counted
    tracemalloc.start()
    try:
        result = learn(samples=study.samples)
        return {"cells": result.table_cells, "peak": tracemalloc.get_traced_memory()[1]}
    finally:
        tracemalloc.stop()
