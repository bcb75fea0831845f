"""`wavemdp sweep`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from wavemdp.cli import options as shared
from wavemdp.cli import runs
from wavemdp.cli.output import emit, progress_bars

Grid = Annotated[
    list[str] | None,
    Argument(metavar="[NAME=VALUES]...", help="first:last:step, a list with commas, or one value."),
]


def sweep(
    model: shared.ModelName,
    parameters: Grid = None,
    methods: runs.Methods = None,
    samples: runs.Budgets = "10000",
    seeds: runs.Seeds = 5,
    policy: runs.FixedPolicy = None,
    discount: shared.Discount = None,
    average: shared.Average = False,
    horizon: shared.Horizon = None,
    subject_to: Annotated[
        list[str] | None,
        Option(metavar="BOUNDS", help="One more axis, such as 'airtime<=0.2:0.6:0.1'. Repeatable."),
    ] = None,
    trajectory: runs.Trajectory = 5,
    jobs: runs.Jobs = None,
    dask: runs.Dask = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Save each run here, and resume from it.")
    ] = None,
    plot: shared.Plot = None,
    force: shared.Force = False,
    json: shared.Json = False,
) -> None:
    """Solve or learn a model at every combination of parameter values.

    The default method is exact. With --out, the same command again runs only what is missing
    or failed, and results.csv there holds every row. The exit code is 1 if some runs failed.
    """
    import wavemdp as wm
    from wavemdp.summaries import headline, measures_of

    shared.check_outputs(force, None, plot)
    with progress_bars():
        table = wm.sweep(
            model,
            runs.grid(parameters),
            runs.methods(methods) or "exact",
            samples=runs.budgets(samples),
            seeds=seeds,
            policy=runs.open_policy(policy) if policy else None,
            **shared.criterion(discount, average, horizon),
            subject_to=runs.bounds(subject_to),
            trajectory=trajectory or None,
            out=out,
            jobs=jobs,
            dask=dask,
        )
    runs.report_failures(table)
    if plot:
        wm.plots.save(wm.plots.panels(table), plot)
    counts = table.attrs | {"failed": int(table["error"].notna().sum())}
    if json:
        emit(counts | {"rows": runs.records(table)}, json)
    else:
        shown = headline(table)
        if "cost_gap" in shown:  # the scores matter most, and the metrics would not fit too
            shown = [name for name in shown if not name.startswith("mean_")]
        runs.print_summary(wm.summarise(table), [*set(measures_of(table)) - set(shown)])
        print("\n{runs:,} runs: {skipped:,} done before, {failed:,} failed".format(**counts))
    runs.exit_if_failed(counts["failed"] > 0)
