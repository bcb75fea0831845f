"""`wavemdp solve`."""

import math
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from wavemdp.cli import options as shared
from wavemdp.cli.output import emit, progress_bars
from wavemdp.core.support.errors import ModelError
from wavemdp.core.support.files import check_saved_name

if TYPE_CHECKING:
    from wavemdp.core.results import Solution


def solve(
    model: shared.ModelName,
    parameters: shared.Parameters = None,
    discount: shared.Discount = None,
    average: shared.Average = False,
    horizon: shared.Horizon = None,
    subject_to: shared.SubjectTo = None,
    frontier: Annotated[
        str | None, Option(metavar="METRIC", help="Find the best cost for every budget on it.")
    ] = None,
    tol: Annotated[
        float | None, Option(help="The largest error of any value, in its own units.")
    ] = None,
    out: shared.Out = None,
    plot: shared.Plot = None,
    force: shared.Force = False,
    json: shared.Json = False,
) -> None:
    """Find the optimal policy and its cost-to-go.

    With --frontier, --plot draws the curve and --out writes its corners as a table.
    """
    import wavemdp as wm
    from wavemdp.core.overview import is_small
    from wavemdp.core.support.frames import table_suffix
    from wavemdp.named import open_model

    shared.check_outputs(force, out, plot, table_suffix if frontier else check_saved_name)
    if frontier is not None and subject_to:
        raise ModelError("Give either --frontier or --subject-to.")
    budgets = shared.bounds(subject_to)
    opened = open_model(model, shared.settings(parameters))
    options: dict[str, Any] = {**shared.criterion(discount, average, horizon), "tol": tol}
    result: wm.Frontier | wm.Solution
    with progress_bars():
        if frontier is not None:
            result, draw = wm.frontier(opened, frontier, **options), "frontier_curve"
            facts = result.summary()
        else:
            result, draw = wm.solve(opened, subject_to=budgets, **options), "policy_map"
            facts = result.summary() | _extras(result, is_small(opened) or bool(budgets))
        if out:
            result.save(out)
    if plot:
        wm.plots.save(getattr(wm.plots, draw)(result), plot)
    emit(facts, json)


def _extras(result: "Solution", with_metrics: bool) -> dict[str, object]:
    """What needs a pass over all states, where that is quick."""
    from wavemdp.core.policies.thresholds import MOST_STATES

    policy = result.policy
    told = math.prod(policy.states.sizes) <= MOST_STATES and policy.horizon is None
    lines = policy.thresholds() if told else None
    return {
        "metrics": dict(result.metrics) if with_metrics else None,
        "thresholds": lines,
        "no_thresholds": (lines.reason or None) if lines is not None else None,
        "notes": result.remarks,
    }
