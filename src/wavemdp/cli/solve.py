"""`wavemdp solve`."""

from typing import Annotated

from typer import Option

from wavemdp.cli import options as shared
from wavemdp.cli.output import emit, progress_bars


def solve(
    model: shared.ModelName,
    parameters: shared.Parameters = None,
    discount: shared.Discount = None,
    tol: Annotated[float, Option(help="The largest error of any value.")] = 1e-6,
    out: shared.Out = None,
    plot: shared.Plot = None,
    force: shared.Force = False,
    json: shared.Json = False,
) -> None:
    """Find the optimal policy and its cost-to-go."""
    import wavemdp as wm
    from wavemdp.core.overview import is_small
    from wavemdp.named import open_model

    shared.check_outputs(force, out, plot=plot)
    network = open_model(model, shared.settings(parameters))
    with progress_bars():
        result = wm.solve(network, discount=discount, tol=tol)
        facts = result.summary() | {"metrics": dict(result.metrics) if is_small(network) else None}
        if out:
            result.save(out)
    if plot:
        wm.plots.save(wm.plots.policy_map(result), plot)
    emit(facts, json)
