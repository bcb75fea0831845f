"""What the reproductions of both papers are made of."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from wavemdp.core.language.model import Model
from wavemdp.core.support.errors import ModelError
from wavemdp.experiments.comparison import labelled
from wavemdp.experiments.contenders import Contender
from wavemdp.experiments.summaries import tidy
from wavemdp.experiments.trials import Trial
from wavemdp.experiments.workers import run_trials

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
    """The network, and how hard to look at it."""

    model: Model
    sizes: Sequence[Model]  # the network at several sizes, smallest first
    paper: Mapping[str, Any] | None  # the parameters given, if it is the paper's own network
    samples: int
    seeds: int
    quick: bool
    policy: Any = None
    jobs: int | None = None
    dask: Any = None

    def run(
        self, model: Model, entries: Iterable[Entry], settings: Mapping[str, Any]
    ) -> pd.DataFrame:
        """The table of some entries on one model, with its number of `states` in front."""
        trials = [
            Trial(model, contender, budgets, seed, settings)
            for contender, budgets, seeds in entries
            for seed in range(seeds if contender.learns else 1)
        ]
        size, methods = model.network.states.size, {each.contender.label for each in trials}
        task = f"{len(methods)} methods on {size:,} states"
        finished = dict(run_trials(trials, self.jobs, self.dask, task))
        rows = (row for n, trial in enumerate(trials) for row in labelled(trial, finished[n]))
        table = tidy(({"states": size} | row for row in rows), ["states"])
        if table["error"].notna().all():
            raise ModelError(f"Every run failed. {table['error'].iloc[0]}")
        return table


def in_order(table: pd.DataFrame, labels: Sequence[str]) -> pd.DataFrame:
    """The rows of these methods, whose places in `labels` decide their colours."""
    kept = table[table["method"].isin(labels)].astype({"method": pd.CategoricalDtype(labels)})
    return kept.sort_values("method", kind="stable")


def medians(table: pd.DataFrame, by: str, column: str, labels: Sequence[str]) -> pd.DataFrame:
    """Medians over seeds: a column for each label, which is NaN where its runs failed."""
    worked = table[table["error"].isna()].astype({column: float, "method": str})
    return worked.groupby([by, "method"])[column].median().unstack().reindex(columns=labels)


def verdict(evidence: Any, holds: Any, partly: Any = False) -> str:
    """A claim holds if all of `holds` do, and partly if any of them or of `partly` does."""
    if pd.Series(evidence, dtype=float).isna().all():
        return "not measured"
    holds = pd.Series(holds)
    return "holds" if holds.all() else "partly" if holds.any() or pd.Series(partly).any() else "no"


def span(values: Any, form: str = ".2f") -> str:
    """The range of some numbers.

    >>> span([0.3, 0.1]), span([0.5, math.nan], ".0%"), span([])
    ('0.10 to 0.30', '50%', 'unknown')
    """
    known = sorted(each for each in values if not math.isnan(each))
    return " to ".join(dict.fromkeys(format(x, form) for x in known[:1] + known[-1:])) or "unknown"
