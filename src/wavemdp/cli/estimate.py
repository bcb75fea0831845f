"""`wavemdp estimate`."""

from typing import Annotated

from typer import Option

from wavemdp.cli import options as shared
from wavemdp.cli.fit import By, Encoding, Slot, Time, Where
from wavemdp.cli.output import emit, progress_bars
from wavemdp.cli.runs import open_policy
from wavemdp.cli.sources import CURVE_POINTS, open_source
from wavemdp.methods import ESTIMATORS

_POLICY = "A saved policy or result, or FILE.py:RULE. A chain or a log needs none."
_AVERAGE = "Estimate the long-run cost per slot, and the relative values."


def estimate(
    source: shared.SourceName,
    parameters: shared.Parameters = None,
    method: Annotated[str, Option(help=f"One of {', '.join(ESTIMATORS)}.")] = "auto",
    policy: Annotated[str | None, Option(metavar="FILE", help=_POLICY)] = None,
    samples: shared.Samples = None,
    seed: shared.Seed = 0,
    discount: shared.Discount = None,
    average: Annotated[bool, Option("--average", help=_AVERAGE)] = False,
    horizon: Annotated[int | None, Option(help="Estimate the cost of this many slots.")] = None,
    structure: shared.StructureName = None,
    option: shared.MethodOptions = None,
    state: shared.StateColumns = None,
    action: shared.ActionColumns = None,
    cost: shared.CostColumns = None,
    by: By = None,
    time: Time = None,
    slot: Slot = None,
    where: Where = None,
    encoding: Encoding = None,
    read: shared.LogOptions = None,
    out: shared.Out = None,
    plot: shared.Plot = None,
    force: shared.Force = False,
    json: shared.Json = False,
) -> None:
    """Estimate a cost-to-go from one path, with its error where the model is small enough to solve.

    An error of 1 is that of the best constant. --plot draws the estimate against the truth, the
    error against slots, and the sorted wavelet coefficients, as far as they apply.
    """
    import wavemdp as wm
    from wavemdp.api import rising_budgets, start

    shared.check_outputs(force, out, plot)
    columns = {"state": state, "action": action, "cost": cost}
    columns |= {"by": by, "time": time, "slot": slot, "where": where, "encoding": encoding}
    asked = shared.criterion(discount, average, horizon)
    opened = open_source(source, shared.settings(parameters), structure, asked, read, **columns)
    fixed = open_policy(policy) if policy else None
    given = {**shared.method_options(option), **opened.criterion}
    given |= {"policy": fixed, "structure": opened.structure}
    budgets = rising_budgets(opened.source, samples, CURVE_POINTS if plot and opened.truth else 1)
    with progress_bars():
        exact, errors = None, {}
        for result in start(opened.source, budgets, method, seed, given, estimating=True).results:
            if opened.truth:
                exact = exact or wm.evaluate(opened.truth, fixed, **opened.criterion)
                errors[result.samples] = wm.estimation_error(result, exact)
    if out:
        result.save(out)
    if plot:
        wm.plots.save(wm.plots.estimate_overview(result, exact, errors), plot)
    facts = {"seed": seed, "error": errors.get(result.samples), "found": result.notes}
    emit(result.summary() | facts, json)
