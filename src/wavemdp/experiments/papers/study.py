"""What the reproductions of both papers are made of."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from wavemdp.core.arguments import PolicyLike
from wavemdp.core.language.model import Model
from wavemdp.core.support.errors import ModelError
from wavemdp.experiments.contenders import Contender, seeds_of
from wavemdp.experiments.terms import Terms
from wavemdp.experiments.trials import Trial
from wavemdp.experiments.workers import Scheduler, rows_of
from wavemdp.summaries import tidy

DEFAULT = "default (auto)"


class Exhibit(NamedTuple):
    """A figure and the numbers in it. `name` is that of its files."""

    name: str
    figure: Figure
    table: pd.DataFrame


class Claim(NamedTuple):
    where: str
    claim: str
    measured: str
    verdict: str


class Entry(NamedTuple):
    """A method's part in a figure."""

    contender: Contender
    budgets: Sequence[int]
    seeds: int


@dataclass(frozen=True)
class Study:
    """The network, and the samples and seeds to spend on it."""

    model: Model
    sizes: Sequence[Model]  # the network at several sizes, smallest first
    paper: Mapping[str, Any] | None  # the parameters given, if it is the paper's own network
    samples: int
    seeds: int
    quick: bool
    policy: PolicyLike | None = None
    jobs: int | None = None
    dask: Scheduler = None

    def run(self, model: Model, entries: Iterable[Entry], terms: Terms) -> pd.DataFrame:
        """The table of some entries on one model, with its number of `states` in front."""
        trials = [
            Trial(model, contender, budgets, seed, terms)
            for contender, budgets, seeds in entries
            for seed in seeds_of(contender, range(seeds))
        ]
        size, methods = model.network.states.size, {each.contender.label for each in trials}
        task = f"{len(methods)} methods on {size:,} states"
        rows = rows_of(trials, self.jobs, self.dask, task)
        table = tidy(({"states": size} | row for row in rows), ["states"])
        if table["error"].notna().all():
            raise ModelError(f"Every run failed. {table['error'].iloc[0]}")
        return table


def in_order(table: pd.DataFrame, labels: Sequence[str]) -> pd.DataFrame:
    """The rows of these methods, whose places in `labels` decide their colours."""
    chosen = table[table["method"].isin(labels)].astype({"method": pd.CategoricalDtype(labels)})
    return chosen.sort_values("method", kind="stable")


def medians(table: pd.DataFrame, by: str, column: str, labels: Sequence[str]) -> pd.DataFrame:
    """Medians over seeds: a column for each label, which is NaN where its runs failed."""
    worked = table[table["error"].isna()].astype({column: float, "method": str})
    return worked.groupby([by, "method"])[column].median().unstack().reindex(columns=labels)


def verdict(evidence: ArrayLike, holds: ArrayLike, partly: ArrayLike = False) -> str:
    """A claim holds if all of `holds` do, and partly if any of them or of `partly` does."""
    if pd.Series(evidence, dtype=float).isna().all():
        return "not measured"
    return "holds" if np.all(holds) else "partly" if np.any(holds) or np.any(partly) else "no"


def span(values: Iterable[float], form: str = ".2f") -> str:
    """The range of some numbers.

    >>> span([0.3, 0.1]), span([0.5, math.nan], ".0%"), span([])
    ('0.10 to 0.30', '50%', 'unknown')
    """
    known = sorted(each for each in values if not math.isnan(each))
    return " to ".join(dict.fromkeys(format(x, form) for x in known[:1] + known[-1:])) or "unknown"
