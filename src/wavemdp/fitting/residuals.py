"""Tests of the two things that every fit assumes: the state is complete, and nothing drifts.

A *residual* is what happened in a slot less what the fit expected. If both assumptions hold, then
earlier residuals say nothing about the next one, whatever the policy was.
"""

from collections.abc import Iterator

import numpy as np

from wavemdp.core.language.declarations import NEXT
from wavemdp.core.log import Log
from wavemdp.fitting.costs.terms import EXACT, evaluate
from wavemdp.fitting.dataset import JOINT, Dataset
from wavemdp.fitting.fit import Fit

_WINDOWS = 1, 8, 64  # slots over which a memory is sought
_MEMORY_Z = 5.0  # chance gets there in under one test in a million
_LEAST_CORRELATION = 0.02  # a weaker memory does no harm, however surely a long log shows it
_BATCHES, _SHORTEST_BATCH = 40, 10
_DRIFT = 2.5  # a Brownian bridge passes 2 once in 1,500; the rest allows for its estimated scale


def residual_notes(fit: Fit, log: Log) -> list[str]:
    """Which variables drift, and which show a memory that the state lacks."""
    if len(log) < _BATCHES * _SHORTEST_BATCH:
        return []
    drifting, remembering = list[str](), list[str]()
    for name, residuals in _residuals(fit, Dataset.in_order(log)):
        if _drifts(residuals):
            drifting.append(name)
        elif any(_remembers(residuals, window) for window in _WINDOWS):
            remembering.append(name)
    causes = {
        "the samples drift, or a hidden variable changes slowly": drifting,
        "a hidden variable seems to have a memory": remembering,
    }
    return [
        f"{cause}: earlier slots foretell the fit's errors in {', '.join(names)}"
        for cause, names in causes.items()
        if names
    ]


def _residuals(fit: Fit, rows: Dataset) -> Iterator[tuple[str, np.ndarray]]:
    """The (rows,) residuals of each state variable's value index, and of a noisy cost."""
    for name in fit.evidence.decisions.states.names:
        table, levels = fit.tables[NEXT + name], np.arange(rows.sizes[name], dtype=float)
        if JOINT in fit.tables:  # then the variable's own table only reads it off the whole state
            table, levels = fit.tables[JOINT], levels[table.rows.data]
        means = table.distributions.matrix(len(levels)) @ levels
        residuals = rows.columns[NEXT + name] - means[rows.read(table.rows)]
        if residuals.var() > EXACT:
            yield name, residuals
    residuals = rows.costs - sum(evaluate(term, rows) for term in fit.cost)
    # Errors that are not mostly noise come from the cost's form, and last as long as states do.
    if EXACT * rows.costs.var() < residuals.var() < 2 * fit.rows.noise < np.inf:
        yield "the cost", residuals


def _remembers(residuals: np.ndarray, window: int) -> bool:
    """Whether a residual goes with the sum of those just before it.

    Otherwise their products are martingale differences, so sum / sqrt(sum of squares) is normal.
    """
    sums = np.append(0, residuals.cumsum())
    now, before = residuals[window:], sums[window:-1] - sums[: -window - 1]
    products = now * before
    chance = _MEMORY_Z * np.linalg.norm(products)
    harmless = _LEAST_CORRELATION * np.linalg.norm(now) * np.linalg.norm(before)
    return bool(abs(products.sum()) > max(chance, harmless))


def _drifts(residuals: np.ndarray) -> bool:
    """A CUSUM test (Page 1954) on the means of batches, which a short memory does not link.

    Their variance is taken from successive differences, since a drift hardly changes those.
    """
    means = np.array([batch.mean() for batch in np.array_split(residuals, _BATCHES)])
    variance = (np.diff(means) ** 2).mean() / 2
    return bool(abs((means - means.mean()).cumsum()).max() > _DRIFT * np.sqrt(_BATCHES * variance))
