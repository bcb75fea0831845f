"""`wavemdp compare`."""

from pathlib import Path
from types import SimpleNamespace
from typing import Annotated

from typer import Option

from wavemdp.cli import options as shared
from wavemdp.cli import runs
from wavemdp.cli.output import emit, progress_bars


def compare(
    model: shared.ModelName,
    parameters: shared.Parameters = None,
    methods: runs.Methods = None,
    samples: runs.Budgets = "100000",
    seeds: runs.Seeds = 5,
    policy: runs.FixedPolicy = None,
    discount: shared.Discount = None,
    average: shared.Average = False,
    horizon: shared.Horizon = None,
    trajectory: runs.Trajectory = 5,
    jobs: runs.Jobs = None,
    dask: runs.Dask = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Save every row: .csv, .tsv or .parquet.")
    ] = None,
    plot: shared.Plot = None,
    force: shared.Force = False,
    json: shared.Json = False,
) -> None:
    """Run methods on equal terms, and score each against the exact solution.

    By default these are auto, link and q, beside the myopic policy. For a chain, or with
    --policy, they are the estimators. The table shows the last budget, or each one listed;
    --plot and --out hold the whole curves. The exit code is 1 if some runs failed.
    """
    import wavemdp as wm
    from wavemdp.core.arguments import resolve_discount
    from wavemdp.core.support.frames import table_suffix, write_table
    from wavemdp.named import ASSUMED_DISCOUNT, open_simulator

    shared.check_outputs(force, out, plot, table_suffix)
    given, budgets = shared.settings(parameters), runs.budgets(samples)
    source = open_simulator(model, given)
    criterion = shared.criterion(discount, average, horizon)
    if not isinstance(source, wm.Model):
        criterion["discount"] = resolve_discount(
            criterion, SimpleNamespace(**given), source, default=ASSUMED_DISCOUNT
        )
    with progress_bars():
        table = wm.compare(
            source,
            runs.methods(methods),
            samples=budgets,
            seeds=seeds,
            policy=runs.open_policy(policy) if policy else None,
            **criterion,
            trajectory=trajectory or None,
            jobs=jobs,
            dask=dask,
        )
    runs.report_failures(table)
    if out:
        write_table(table, out)
    if plot:
        wm.plots.save(wm.plots.panels(table), plot)
    summary = wm.summarise(table)
    if json:
        emit({"summary": runs.records(summary), "rows": runs.records(table)}, json)
    else:
        if not isinstance(budgets, list):
            summary = summary.groupby("method", sort=False).tail(1)
        print(f"Medians of {seeds} seeds\n" if seeds > 1 else "One seed\n")
        runs.print_summary(summary, hidden=["budget"])
    runs.exit_if_failed(table["error"].notna().any())
