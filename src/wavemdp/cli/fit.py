"""`wavemdp fit`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from wavemdp.cli import options as shared
from wavemdp.cli.output import emit
from wavemdp.core.support.errors import DataError
from wavemdp.core.support.files import check_saved_name

Trace = Annotated[Path, Argument(metavar="TRACE", help="A CSV, TSV or Parquet file.")]
Bins = Annotated[
    str | None,
    Option(metavar="CUTS|N", help="Cut points such as 7,11 (one: 7.0), or a number of levels."),
]
By = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="Separates interleaved users or links.")
]
Time = Annotated[
    str | None, Option(metavar="COLUMN", help="The time column, or none. [default: the only one]")
]
Step = Annotated[
    str | None, Option(metavar="TIME", help="Pair only rows this far apart, such as 1 or 250ms.")
]


def fit(
    trace: Trace,
    column: Annotated[str | None, Option(metavar="NAME", help="The column to fit.")] = None,
    bins: Bins = None,
    by: By = None,
    time: Time = None,
    step: Step = None,
    holdout: Annotated[
        float, Option(metavar="SHARE", help="Keep this share of the last rows for replay.")
    ] = 0.0,
    name: Annotated[str, Option(help="The state's name in a model.")] = "channel",
    out: shared.Out = None,
    plot: shared.Plot = None,
    force: shared.Force = False,
    json: shared.Json = False,
) -> None:
    """Fit a Markov chain to a column of a trace. With no --column, describe the trace."""
    import wavemdp as wm

    check_saved_name(out)
    shared.check_outputs(force, out, plot=plot)
    if column is None:
        if bins or holdout or out or plot:
            raise DataError("Name the column to fit with --column. Alone, TRACE lists its columns.")
        summary = wm.describe_trace(trace, by=by, time=time, step=step)
        emit(asdict(summary), json) if json else print(summary)
        return
    chain = wm.fit_chain(
        trace, column, bins, name=name, by=by, time=time, step=step, holdout=holdout
    )
    if out:
        chain.save(out)
    if plot:
        from wavemdp.plots.traces import chain_fit

        wm.plots.save(chain_fit(chain), plot)
    emit(chain.summary(), json) if json else print(chain)
