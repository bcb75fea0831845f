"""`wavemdp reproduce`."""

import textwrap
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from wavemdp.cli import options as shared
from wavemdp.cli import runs
from wavemdp.cli.output import emit, progress_bars

Network = Annotated[
    list[str] | None,
    Argument(metavar="[MODEL] [NAME=VALUE]...", help="Your network, in place of the paper's."),
]
Sizes = Annotated[
    list[str] | None,
    Option(metavar="NAME=VALUES", help="The parameter that makes it grow, as in buffer=5,10,20."),
]


def reproduce(
    paper: Annotated[str, Argument(metavar="PAPER", help="link-learning or sparse-estimation.")],
    network: Network = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="[default: the paper's name]")] = None,
    quick: Annotated[bool, Option("--quick", help="Fewer seeds and samples.")] = False,
    size: Sizes = None,
    policy: runs.FixedPolicy = None,
    samples: Annotated[float | None, Option(metavar="N", help="Replaces the budget.")] = None,
    seeds: Annotated[int | None, Option(help="Replaces the number of seeds.")] = None,
    jobs: runs.Jobs = None,
    dask: runs.Dask = None,
    force: shared.Force = False,
    json: shared.Json = False,
) -> None:
    """Draw a paper's figures as PNG, PDF and CSV, and set each claim beside what was measured."""
    import wavemdp as wm

    words = list(network or ())
    model = words.pop(0) if words and "=" not in words[0] else None
    with progress_bars():
        claims = wm.reproduce(
            paper,
            model,
            shared.settings(words),
            out=out,
            quick=quick,
            sizes=runs.grid(size),
            policy=runs.open_policy(policy) if policy else None,
            samples=samples,
            seeds=seeds,
            jobs=jobs,
            dask=dask,
            force=force,
        )
    if json:
        emit({"out": out or paper, "claims": runs.records(claims)}, json)
    else:
        for where, claim, measured, verdict in claims.itertuples(index=False):
            print(f"{verdict:<13}{where}: {claim}")
            print(textwrap.indent(textwrap.fill(measured, 86), " " * 13))
        print(f"\nThe figures and tables are in {out or paper}.")
    runs.exit_if_failed(bool(claims.attrs["failures"]))
