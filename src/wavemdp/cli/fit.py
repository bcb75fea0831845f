"""`wavemdp fit`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from wavemdp.cli import options as shared
from wavemdp.cli.output import emit
from wavemdp.core.support.errors import DataError, choose
from wavemdp.traces.reading.options import REPEATABLE, Reading, given

Trace = Annotated[Path, Argument(metavar="TRACE", help="A file, a folder or a quoted glob.")]
Traces = Annotated[list[Path], Argument(metavar="TRACE...", help="Files, folders or globs.")]
Bins = Annotated[
    str | None,
    Option(metavar="CUTS|N", help="Cut points such as 7,11 (one: 7.0), or a number of levels."),
]
By = Annotated[
    list[str] | None,
    Option(metavar="COLUMN", help="Separates interleaved users or links; or none."),
]
Time = Annotated[
    str | None, Option(metavar="COLUMN", help="The time column, or none. [default: the only one]")
]
Step = Annotated[
    str | None, Option(metavar="TIME", help="Pair only rows this far apart, such as 1 or 250ms.")
]
Slot = Annotated[
    str | None, Option(metavar="TIME", help="Gather rows, such as packets, into slots this long.")
]
Where = Annotated[
    list[str] | None, Option(metavar="TEST", help="Use only such rows: mode=LTE or 'speed>30'.")
]
Encoding = Annotated[
    str | None, Option(metavar="NAME", help="Of a text file, such as cp1252. [default: utf-8]")
]
Read = Annotated[
    list[str] | None,
    Option(
        metavar="NAME=TEXT",
        help="More about the file: separator, header, sheet, time_format or per_slot.",
    ),
]


def reading_options(read: list[str] | None, **options: list[str] | str | None) -> Reading:
    """A command's options for reading a trace, with those of --read."""
    more = shared.pairs(read)
    for name in more:
        choose("--read name", name, REPEATABLE)
    return given({name: value for name, value in options.items() if value} | more)


def fit(
    traces: Traces,
    column: Annotated[str | None, Option(metavar="NAME", help="The column to fit.")] = None,
    bins: Bins = None,
    by: By = None,
    time: Time = None,
    step: Step = None,
    slot: Slot = None,
    where: Where = None,
    encoding: Encoding = None,
    read: Read = None,
    holdout: Annotated[
        float, Option(metavar="SHARE", help="Keep this share of the last files or rows for replay.")
    ] = 0.0,
    hidden: Annotated[
        int | None, Option(metavar="K", help="Fit K hidden states, such as 2 for Gilbert-Elliott.")
    ] = None,
    name: Annotated[str, Option(help="The state's name in a model.")] = "channel",
    out: shared.Out = None,
    plot: shared.Plot = None,
    force: shared.Force = False,
    json: shared.Json = False,
) -> None:
    """Fit a Markov chain to a column of a trace. With no --column or --slot, describe the trace."""
    import wavemdp as wm

    shared.check_outputs(force, out, plot)
    reading = reading_options(
        read, by=by, time=time, step=step, slot=slot, where=where, encoding=encoding
    )
    if column is None and slot is None:
        if bins or holdout or hidden is not None or out or plot:
            raise DataError("Name the column to fit with --column. Alone, TRACE lists its columns.")
        summary = wm.describe_trace(traces, **reading)
        emit(asdict(summary), json) if json else print(summary)
        return
    chain = wm.fit_chain(traces, column, bins, name=name, holdout=holdout, hidden=hidden, **reading)
    if out:
        chain.save(out)
    if plot:
        wm.plots.save(wm.plots.chain_fit(chain), plot)
    emit(chain.summary(), json) if json else print(chain)
