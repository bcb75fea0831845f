"""`wavemdp plan`."""

from typing import Annotated

from typer import Option

from wavemdp.cli import options as shared
from wavemdp.cli.output import emit, progress_bars


def plan(
    model: shared.ModelName,
    parameters: shared.Parameters = None,
    discount: shared.Discount = None,
    average: shared.Average = False,
    subject_to: shared.SubjectTo = None,
    seconds: Annotated[
        float | None, Option(help="Work for about this long at most. [default: under a minute]")
    ] = None,
    gap: Annotated[
        float | None, Option(help="Stop once this relative gap is certified, such as 0.01.")
    ] = None,
    seed: shared.Seed = 0,
    out: shared.Out = None,
    plot: shared.Plot = None,
    force: shared.Force = False,
    json: shared.Json = False,
) -> None:
    """Find a policy, and a bound that no policy beats, for a model of any size.

    --plot draws the first part's priorities or, if the policy has none, the two figures against
    time.
    """
    import wavemdp as wm
    from wavemdp.core.policies.scores import ScorePolicy
    from wavemdp.named import open_model

    shared.check_outputs(force, out, plot)
    budgets = shared.bounds(subject_to)
    opened = open_model(model, shared.settings(parameters))
    with progress_bars():
        result = wm.plan(
            opened,
            discount=discount,
            criterion="average" if average else "discounted",
            subject_to=budgets,
            seconds=seconds,
            gap=gap,
            seed=seed,
        )
    if out:
        result.save(out)
    if plot:
        ranks = isinstance(result.policy, ScorePolicy) and result.policy.actions.names
        wm.plots.save((wm.plots.priorities if ranks else wm.plots.bound_curve)(result), plot)
    totals = {*result.shown, *budgets}
    facts = result.summary() | {
        "certified_gap": result.certified_gap,
        "prices": result.prices,
        "metrics": {name: x for name, x in result.metrics.items() if name in totals},
        "intervals": {n: x for n, x in result.intervals.items() if n in totals} if json else None,
        "notes": result.notes,
    }
    emit(facts | {"seed": seed}, json)
