"""`reproduce`: a paper's figures and claims, on its own network or on yours."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import pandas as pd

import wavemdp as wm
from wavemdp.core.arguments import PolicyLike
from wavemdp.core.language.model import Model
from wavemdp.core.policies.decisions import Decisions
from wavemdp.core.support.errors import DataError, ModelError, choose, whole
from wavemdp.core.support.files import PathLike, as_path, make_folder
from wavemdp.core.support.frames import write_table
from wavemdp.experiments.comparison import require_small
from wavemdp.experiments.papers import link_paper, sparse_paper
from wavemdp.experiments.papers.study import Claim, Exhibit, Study
from wavemdp.experiments.sweeps import ModelFamily, Point, build_models, grid
from wavemdp.experiments.workers import Scheduler
from wavemdp.plots.style import save


class Paper(NamedTuple):
    findings: Callable[[Study], Iterator[Exhibit | Claim]]
    network: str
    sizes: Sequence[Point]  # none where no figure is against size
    samples: int
    seeds: int


PAPERS = {
    "link-learning": Paper(link_paper.findings, "multi-access", link_paper.SIZES, 200_000, 10),
    "sparse-estimation": Paper(sparse_paper.findings, "arq", (), 100_000, 20),
}
CLAIMS = "claims.csv"
_T = TypeVar("_T")
_QUICK_SEEDS = 3  # the fewest whose median ignores one odd run
_SUFFIXES = ".csv", ".png", ".pdf"


def reproduce(
    paper: str,
    model: Model | ModelFamily | None = None,
    parameters: Mapping[str, object] | None = None,
    *,
    out: PathLike | None = None,
    quick: bool = False,
    sizes: Mapping[str, object] | None = None,
    policy: PolicyLike | None = None,
    samples: float | None = None,
    seeds: int | None = None,
    jobs: int | None = None,
    dask: Scheduler = None,
    force: bool = False,
) -> pd.DataFrame:
    """Draw the figures of one of two papers, and set each of its claims beside what was measured.

    Returns the claims as a data frame, which is also saved as claims.csv. Its `attrs["failures"]`
    lists why any runs failed.

    Args:
        paper: "link-learning" or "sparse-estimation".
        model: Replaces the paper's network. It is a `Model`, or is given as in `sweep`.
        parameters: The arguments of the function that makes the network.
        out: The folder for the figures, as PNG, PDF and CSV. It defaults to the paper's name.
        quick: Whether to take fewer seeds and samples.
        sizes: For link learning, lists of values of the parameters that make the network grow.
        policy: For estimation, the policy to follow. It defaults to the optimal one.
        samples: Replaces the sample budget, and `seeds` the number of seeds.
        jobs: As in `compare`, and so is `dask`.
        force: Whether to write into a folder that holds results already.

    >>> import wavemdp as wm
    >>> claims = wm.reproduce("sparse-estimation", quick=True)  # doctest: +SKIP
    """
    chosen = choose("paper", paper, PAPERS)
    seeds = whole("seeds", _or(seeds, _QUICK_SEEDS if quick else chosen.seeds), 1, 1000)
    samples = whole("samples", _or(samples, chosen.samples // (10 if quick else 1)), 100)
    if sizes and not chosen.sizes:
        raise ModelError(f"No figure of {paper} is against size.")
    if policy is not None and chosen.sizes:
        raise ModelError(f"{paper} learns its policies, and takes none.")
    given, own = dict(parameters or {}), model is None or model == chosen.network
    default = (chosen.sizes[::3] if quick else chosen.sizes) if own else ()
    points = [given | dict(size) for size in (grid(sizes)[1] if sizes else default)]
    base, *grown = _models(chosen.network if model is None else model, [given, *points])
    by_size = {each.network.states.size: each for each in grown or [base]}
    if len(by_size) < len(grown):
        raise ModelError("Each of the sizes must give another number of states.")
    if not chosen.sizes:
        best = policy is None and base.declared.actions
        policy = Decisions.of_network(base.network).policy(wm.solve(base) if best else policy)
    ordered = [by_size[size] for size in sorted(by_size)]
    study = Study(base, ordered, given if own else None, samples, seeds, quick, policy, jobs, dask)

    folder, claims = _folder(as_path(paper if out is None else out), force), []
    failures: set[str] = set()
    for found in chosen.findings(study):
        if isinstance(found, Claim):
            claims.append(found)
        else:
            _write(found, folder)
            failures.update(found.table.get("error", pd.Series()).dropna())
    table = pd.DataFrame(claims)
    table.attrs["failures"] = sorted(failures)
    write_table(table, folder / CLAIMS)
    return table


def _or(value: _T | None, default: _T) -> _T:
    return default if value is None else value


def _models(model: Model | ModelFamily, points: Sequence[Point]) -> list[Model]:
    if isinstance(model, Model) and any(points):
        raise ModelError("Parameters and sizes need a function that returns the Model.")
    models = []
    for built in [model] if isinstance(model, Model) else build_models(model, points):
        if isinstance(built, Exception):
            raise built
        if built.discount is None:
            raise ModelError("Give the model a discount.")
        require_small(built)
        models.append(built)
    return models


def _folder(path: Path, force: bool) -> Path:
    if not force and any(each.suffix in _SUFFIXES for each in path.glob("*")):
        raise DataError(f"{path} holds results. Choose another folder, or pass --force.")
    make_folder(path)
    return path


def _write(exhibit: Exhibit, folder: Path) -> None:
    table = exhibit.table
    if "error" in table:
        for (method, error), _ in table.groupby(["method", "error"], observed=True):
            warnings.warn(f"{method} is missing from some figures: {error}", stacklevel=1)
        table = table.astype({"method": str})
    write_table(table.reset_index(drop=True), folder / f"{exhibit.name}.csv")
    for suffix in _SUFFIXES[1:]:
        save(exhibit.figure, folder / f"{exhibit.name}{suffix}")
