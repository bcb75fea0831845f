"""`wavemdp learn`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from wavemdp.cli import options as shared
from wavemdp.cli.output import emit, progress_bars
from wavemdp.cli.sources import open_source
from wavemdp.core.support.files import check_saved_name

_METHODS = "auto, link, neql, q, double-q, weighted-double-q, distributed-q, dqn or myopic."


def learn(
    source: shared.SourceName,
    parameters: shared.Parameters = None,
    method: Annotated[str, Option(help=_METHODS)] = "auto",
    samples: shared.Samples = None,
    seed: shared.Seed = 0,
    discount: shared.Discount = None,
    average: shared.Average = False,
    horizon: shared.Horizon = None,
    structure: shared.StructureName = None,
    option: shared.MethodOptions = None,
    resume: Annotated[Path | None, Option(metavar="FILE", help="Continue a saved result.")] = None,
    state: shared.StateColumns = None,
    action: shared.ActionColumns = None,
    cost: shared.CostColumn = None,
    read: shared.LogOptions = None,
    out: shared.Out = None,
    plot: shared.Plot = None,
    force: shared.Force = False,
    json: shared.Json = False,
) -> None:
    """Learn a policy from samples, and score it where the model is small enough to solve.

    --plot draws the learning curve if there is a score, and otherwise the policy.
    """
    import wavemdp as wm
    from wavemdp.api import rising_budgets

    check_saved_name(out)
    shared.check_outputs(force, out, plot=plot)
    columns = {"state": state, "action": action, "cost": cost}
    opened = open_source(source, shared.settings(parameters), structure, discount, read, **columns)
    goal: dict[str, Any] = {"criterion": "average"} if average else {}
    goal |= {} if horizon is None else {"horizon": horizon}
    goal |= {"discount": discount if goal else opened.discount}
    given = shared.method_options(option) | goal | ({"resume": wm.load(resume)} if resume else {})
    budgets = rising_budgets(opened.source, samples, 8 if plot and opened.truth else 1)
    with progress_bars():
        scores = {}
        for result in wm.learning_curve(
            opened.source, budgets, method=method, structure=opened.structure, seed=seed, **given
        ):
            if opened.truth:
                scores[result.samples] = wm.score(opened.truth, result, **goal)
        facts = result.summary() | {"seed": seed}
        if out:
            result.save(out)
        if opened.truth:
            myopic = wm.score(opened.truth, wm.solve(opened.truth, discount=0), **goal)
            facts |= asdict(scores[result.samples]) | {"myopic": asdict(myopic)}
    if plot:
        figure = (
            wm.plots.score_curve(scores, method, myopic) if scores else wm.plots.policy_map(result)
        )
        wm.plots.save(figure, plot)
    emit(facts | {"found": result.notes}, json)
