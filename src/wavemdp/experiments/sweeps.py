"""`sweep`: solve or learn a network over a grid of its parameters."""

import itertools
import math
import os
import pickle
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from wavemdp.api import DEFAULT_SAMPLES, TRAJECTORY
from wavemdp.core.arguments import PolicyLike
from wavemdp.core.language.model import Model, as_model
from wavemdp.core.support import memory, progress
from wavemdp.core.support.errors import ModelError, brief, instance
from wavemdp.core.support.files import PathLike
from wavemdp.core.support.frames import write_table
from wavemdp.experiments.contenders import (
    EXACT,
    Contender,
    Fixed,
    MethodsLike,
    Sampling,
    as_contenders,
    seeds_of,
)
from wavemdp.experiments.fingerprints import digest, fingerprint, library_version
from wavemdp.experiments.records import Folder, Hashes, as_text
from wavemdp.experiments.scoring import SubjectTo, constraints_for
from wavemdp.experiments.terms import MOST_RUNS, as_budgets, as_seeds, as_terms
from wavemdp.experiments.trials import Trial, failure
from wavemdp.experiments.workers import Scheduler, run_trials
from wavemdp.named import open_model
from wavemdp.solvers.budgets.generation import read_bounds
from wavemdp.summaries import COLUMNS, Row, tidy

ModelFamily: TypeAlias = Callable[..., Model] | PathLike  # a function, a built-in name or a file
Point: TypeAlias = Mapping[str, object]  # a value for each parameter

RESULTS = "results.csv"
_SEED_DIGITS = 12  # hexadecimal: few enough for a spreadsheet to keep them all


class Identity(NamedTuple):
    """What tells the runs of a sweep apart. Its hash gives a run's file name and its seed."""

    parameters: Point
    method: str
    repeat: int


def sweep(
    model: ModelFamily,
    parameters: Mapping[str, object],
    methods: MethodsLike = EXACT,
    *,
    samples: float | Sequence[float] = DEFAULT_SAMPLES,
    seeds: int | Sequence[int] = 5,
    policy: PolicyLike | None = None,
    discount: float | None = None,
    criterion: str = "discounted",
    horizon: int | None = None,
    subject_to: Mapping[str, object] | None = None,
    trajectory: int | None = TRAJECTORY,
    out: PathLike | None = None,
    jobs: int | None = None,
    dask: Scheduler = None,
) -> pd.DataFrame:
    """Solve or learn a network at every combination of some parameters' values.

    Returns a data frame with a row for each run and budget. Each run's seed comes from its
    parameters, method and repeat, so the numbers do not depend on where it ran. The arguments not
    listed here are those of `compare`.

    Args:
        model: A function that returns a `Model`, a built-in name, or a Python file.
        parameters: For each argument of that function, a list of values or one value.
        methods: Those of `compare`, and `"exact"`, which solves the model.
        samples: One sample budget for the learners, or a list of them.
        seeds: The number of runs of each learner at each combination, or a list of their numbers.
        subject_to: As in `solve`, but a list of bounds is one more axis. Its column is named as in
            `airtime_at_most` and `throughput_at_least`.
        out: A folder in which each run is saved as it ends. Calling again then runs only what is
            missing or failed, and `table.attrs["skipped"]` counts the rest. If the model or a
            method has changed since, the folder is refused.

    >>> import wavemdp as wm
    >>> table = wm.sweep(wm.models.arq, {"terminals": 1, "arrival": [0.1, 0.2]}, jobs=1)
    >>> table.mean_throughput.round(2).tolist()
    [0.08, 0.15]
    """
    axes, points = grid(parameters)
    budgets, repeats = as_budgets(samples, curve=False), as_seeds(seeds)
    models = build_models(model, points)
    first = next(each for each in models if isinstance(each, Model))
    terms = as_terms(first, policy, discount, criterion, horizon, trajectory)
    contenders = as_contenders(methods, terms.estimating)
    learners = [each for each in contenders if isinstance(each, Sampling)]
    entries = [(each, n) for each in contenders for n in seeds_of(each, repeats)]
    bounds = _bounds(first, subject_to, contenders)
    _limit(len(points) * len(bounds) * len(entries))
    for learner in learners:
        learner.start(first, budgets, 0, terms.arguments)  # refuses a misspelt option at once

    identities: dict[str, Identity] = {}
    trials: dict[str, Trial] = {}
    rows: dict[str, list[Row]] = {}
    for (point, built), (columns, within) in itertools.product(
        zip(points, models, strict=True), bounds
    ):
        for contender, repeat in entries:
            identity = Identity({**point, **columns}, contender.label, repeat)
            identities[name := digest(as_text(identity._asdict()))] = identity
            if isinstance(built, Model):
                seed = int(name[:_SEED_DIGITS], 16)
                constraints = constraints_for(contender, contenders)
                if within:
                    contender, constraints = _bounded(contender, within), [within]
                trial = Trial(
                    built, contender, budgets, seed, terms, None, constraints, with_metrics=True
                )
                trials[name] = trial.tabulated()
            else:
                rows[name] = [{"method": contender.label} | failure(built)]

    folder, hashes = None, {}
    if out is not None:
        settings: dict[str, object] = {"version": library_version(), "parameters": axes}
        settings |= {"methods": {each.label: each.options for each in contenders}}
        settings |= {"samples": budgets, "seeds": repeats}
        settings |= {"options": {**terms.criterion, **terms.sampling}}
        settings |= {"subject_to": [columns for columns, _ in bounds]} if subject_to else {}
        folder, hashes = Folder(out, settings), _hashes(trials)
        rows |= {name: found for name in trials if (found := folder.finished(name, hashes[name]))}
    waiting = [name for name in trials if name not in rows]
    with folder.watching([each.method for each in learners]) if folder else nullcontext():
        for number, found in run_trials([trials[name] for name in waiting], jobs, dask):
            name = waiting[number]
            rows[name] = trials[name].labelled(found)
            if folder:
                folder.save(name, identities[name]._asdict(), hashes[name], rows[name])

    labelled = (
        _columns(each.parameters) | row for name, each in identities.items() for row in rows[name]
    )
    table = tidy(labelled, list(_columns({**points[0], **bounds[0][0]})))
    table.attrs |= {"runs": len(identities), "skipped": len(trials) - len(waiting)}
    if folder:
        write_table(table, folder.path / RESULTS)
    return table


def _bounds(
    model: Model, subject_to: Mapping[str, object] | None, contenders: Sequence[Contender]
) -> list[tuple[Point, SubjectTo]]:
    """Each combination of the bounds: its columns in the table and the `subject_to` of its runs."""
    if not subject_to:
        return [({}, {})]
    if any("subject_to" in each.options for each in contenders):
        raise ModelError("Give subject_to to the sweep or to its methods, not to both.")
    instance("subject_to", subject_to, Mapping, 'a dict such as {"airtime": [0.2, 0.4]}')
    pairs = {k: [v] for k, v in subject_to.items() if isinstance(v, tuple) and len(v) == 2}
    combinations: list[Any] = grid({**subject_to, **pairs})[1]
    columns = [
        {
            f"{b.metric}_at_{'most' if b.sign > 0 else 'least'}": b.limit
            for b in read_bounds(model, c)
        }
        for c in combinations
    ]
    names = dict.fromkeys(name for each in columns for name in each)
    return [(names | each, within) for each, within in zip(columns, combinations, strict=True)]


def _bounded(contender: Contender, within: SubjectTo) -> Contender:
    """The contender, told of the bounds. A fixed policy is only scored against them."""
    if isinstance(contender, Fixed):
        return contender
    return replace(contender, options={**contender.options, "subject_to": within})


def _hashes(trials: Mapping[str, Trial]) -> dict[str, Hashes]:
    parts = {name: (t.model, t.contender.method, t.terms.policy) for name, t in trials.items()}
    distinct = {id(part): part for each in parts.values() for part in each}
    hashed = {key: fingerprint(part) for key, part in distinct.items()}
    return {name: Hashes(*(hashed[id(part)] for part in each)) for name, each in parts.items()}


def build_models(model: ModelFamily, points: Sequence[Point]) -> list[Model | Exception]:
    """The model at each point, or why there is none. If there is none anywhere, that is raised.

    All are tabulated here and now. So workers need none of the user's files, and editing those
    during a sweep cannot mix two models.
    """
    if not (callable(model) or isinstance(model, str | os.PathLike)):
        raise ModelError(
            f"A sweep needs a function that returns a Model, or its name, not {brief(model)}."
        )
    models: list[Model | Exception] = []
    weighed = False
    for point in points:
        try:
            built = as_model(model(**point) if callable(model) else open_model(model, point)).copy()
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


def grid(parameters: Mapping[str, Any]) -> tuple[dict[str, list[object]], list[Point]]:
    """The values of each parameter, and every combination of them."""
    if not isinstance(parameters, Mapping):
        raise ModelError(f"parameters must be a dict of lists of values, not {brief(parameters)}.")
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


def _columns(point: Point) -> Row:
    """A point as columns of the table. A name that the table has already gets a prefix."""
    return {
        f"parameter_{name}" if name in COLUMNS else name: (
            value if value is None or isinstance(value, int | float | str) else as_text(value)
        )
        for name, value in point.items()
    }
