"""`sweep`: solve or learn a network over a grid of its parameters."""

import itertools
import math
import os
import pickle
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from wavemdp import __version__
from wavemdp.api import DEFAULT_SAMPLES
from wavemdp.core.language.model import Model, as_model
from wavemdp.core.support import memory, progress
from wavemdp.core.support.errors import ModelError
from wavemdp.core.support.files import PathLike
from wavemdp.core.support.frames import write_table
from wavemdp.experiments.comparison import as_seeds, labelled
from wavemdp.experiments.contenders import EXACT, contenders
from wavemdp.experiments.records import Folder, as_text, digest, fingerprint
from wavemdp.experiments.summaries import COLUMNS, tidy
from wavemdp.experiments.trials import Row, Trial, as_budgets, failure, shared_settings
from wavemdp.experiments.workers import MOST_RUNS, run_trials
from wavemdp.named import open_model

RESULTS = "results.csv"


def sweep(
    model: Callable[..., Model] | PathLike,
    parameters: Mapping[str, Any],
    methods: Any = EXACT,
    *,
    samples: float | Sequence[float] = DEFAULT_SAMPLES,
    seeds: int | Sequence[int] = 5,
    policy: Any = None,
    discount: float | None = None,
    criterion: str = "discounted",
    horizon: int | None = None,
    trajectory: int | None = 5,
    out: PathLike | None = None,
    jobs: int | None = None,
    dask: Any = None,
) -> pd.DataFrame:
    """Run methods at every combination of parameter values: a row for each run and budget.

    `model` is a function that returns a `Model`, a built-in name or a file. Each parameter has a
    list of values, or one value. `methods` are those of `compare`, and `"exact"`. Each run's seed
    comes from its parameters, method and repeat, so the numbers do not depend on where it ran.

    With a folder `out`, every run is saved as it ends, and calling again runs only those that are
    missing or failed. `table.attrs["skipped"]` counts the others.

    >>> import wavemdp as wm
    >>> table = wm.sweep(wm.models.arq, {"terminals": 1, "arrival": [0.1, 0.2]}, jobs=1)
    >>> table.mean_throughput.round(2).tolist()
    [0.08, 0.15]
    """
    axes, points = grid(parameters)
    budgets, repeats = as_budgets(samples, curve=False), as_seeds(seeds)
    models = build_models(model, points)
    first = next(each for each in models if isinstance(each, Model))
    settings = shared_settings(first, policy, discount, criterion, horizon, trajectory)
    field = contenders(methods, "policy" in settings)
    entries = [(each, n) for each in field for n in (repeats if each.learns else [0])]
    _limit(len(points) * len(entries))
    for contender in field:
        if contender.learns:
            contender.start(first, budgets, 0, settings)  # refuses a misspelt option at once

    identities: dict[str, dict[str, Any]] = {}
    trials: dict[str, Trial] = {}
    rows: dict[str, list[Row]] = {}
    for (point, built), (contender, repeat) in itertools.product(
        zip(points, models, strict=True), entries
    ):
        identity = {"parameters": point, "method": contender.label, "repeat": repeat}
        identities[name := digest(as_text(identity))] = identity
        if isinstance(built, Model):
            seed = int(name[:12], 16)  # short enough for a spreadsheet to keep every digit
            trials[name] = Trial(built, contender, budgets, seed, settings, metrics=True)
        else:
            rows[name] = [{"method": contender.label} | failure(built)]

    folder, total = None, len(trials)
    if out is not None:
        described: dict[str, Any] = {"version": __version__, "parameters": axes}
        described |= {"methods": {each.label: each.options for each in field}}
        described |= {"samples": budgets, "seeds": repeats, "options": settings}
        described |= {"code": {each.label: fingerprint(each.method) for each in field}}
        folder = Folder(out, described | _sources(model, points, models))
        rows |= {name: found for name in trials if (found := folder.finished(name))}
    waiting = [name for name in trials if name not in rows]
    for number, found in run_trials([trials[name] for name in waiting], jobs, dask):
        name = waiting[number]
        rows[name] = labelled(trials[name], found)
        if folder:
            folder.save(name, identities[name], rows[name])

    table = tidy(
        (
            _cells(each["parameters"]) | row
            for name, each in identities.items()
            for row in rows[name]
        ),
        list(_cells(points[0])),
    )
    table.attrs |= {"runs": len(identities), "skipped": total - len(waiting)}
    if folder:
        write_table(table, folder.path / RESULTS)
    return table


def build_models(model: Any, points: Sequence[Mapping[str, Any]]) -> list[Model | Exception]:
    """The model at each point, or why there is none. If there is none anywhere, that is raised.

    All are tabulated here and now. So workers need none of the user's files, and editing those
    during a sweep cannot mix two models.
    """
    build: Callable[[Mapping[str, Any]], Any]
    if isinstance(model, str | os.PathLike):
        build = partial(open_model, os.fspath(model))
    elif callable(model):
        build = partial(_called, model)
    else:
        raise ModelError(
            f"A sweep needs a function that returns a Model, or its name, not {model!r:.80}."
        )
    models: list[Model | Exception] = []
    weighed = False
    for point in points:
        try:
            built = as_model(build(point)).copy()
        except Exception as error:
            models.append(error)
            continue
        if not weighed:
            memory.require(
                len(pickle.dumps(built)) * len(points), f"Holding {len(points):,} models"
            )
            weighed = True
        models.append(built)
        progress.report("Building models", len(models), len(points))
    if isinstance(fault := models[0], Exception) and not weighed:
        raise ModelError(failure(fault)["error"]) from fault
    return models


def _called(function: Callable[..., Any], point: Mapping[str, Any]) -> Any:
    return function(**point)


def _sources(model: Any, points: Sequence[Any], models: Sequence[Any]) -> dict[str, Any]:
    """Hashes of the model's file and of its tables, which also show a change in what it imports."""
    on_disk = not callable(model) and Path(model).is_file()
    pairs = zip(points, models, strict=True)
    tables = {as_text(point): fingerprint(m) for point, m in pairs if isinstance(m, Model)}
    return {
        "model_file": digest(Path(model).read_bytes()) if on_disk else None,
        "models": digest(as_text(tables)),
    }


def grid(parameters: Any) -> tuple[dict[str, list[Any]], list[dict[str, Any]]]:
    """The values of each parameter, and every combination of them."""
    if not isinstance(parameters, Mapping):
        raise ModelError(f"parameters must be a dict of lists of values, not {parameters!r:.80}.")
    axes = {}
    for name, given in parameters.items():
        given = given.tolist() if hasattr(given, "tolist") else given
        given = given if isinstance(given, list | tuple | range) else [given]
        _limit(len(given))
        axes[name] = [each.item() if isinstance(each, np.generic) else each for each in given]
        if not given:
            raise ModelError(f"{name} has no values.")
        if len({as_text(each) for each in axes[name]}) < len(given):
            raise ModelError(f"{name} has the same value twice.")
    _limit(math.prod(map(len, axes.values())))
    return axes, [dict(zip(axes, each, strict=True)) for each in itertools.product(*axes.values())]


def _limit(runs: int) -> None:
    if runs > MOST_RUNS:
        raise ModelError(f"The sweep has at least {runs:,} runs, and the limit is {MOST_RUNS:,}.")


def _cells(point: Mapping[str, Any]) -> Row:
    """A point as cells of the table, clear of the table's own column names."""
    return {
        f"parameter_{name}" if name in COLUMNS else name: (
            value if value is None or isinstance(value, int | float | str) else as_text(value)
        )
        for name, value in point.items()
    }
