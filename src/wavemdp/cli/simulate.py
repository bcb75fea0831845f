"""`wavemdp simulate`."""

from typing import Annotated

from typer import Option

from wavemdp.cli import options as shared
from wavemdp.cli.output import emit, progress_bars
from wavemdp.cli.runs import open_policy
from wavemdp.core.support.errors import whole


def simulate(
    model: shared.ModelName,
    parameters: shared.Parameters = None,
    policy: Annotated[
        str | None,
        Option(metavar="FILE", help="A saved result or policy, or FILE.py:NAME. [default: random]"),
    ] = None,
    steps: Annotated[float, Option(metavar="N", help="The slots of each run.")] = 10_000,
    runs: Annotated[int, Option(help="Independent runs, which give the intervals.")] = 20,
    discount: Annotated[
        float | None, Option(help="Estimate the discounted sum. [default: the long-run mean]")
    ] = None,
    seed: shared.Seed = 0,
    out: shared.Out = None,
    force: shared.Force = False,
    json: shared.Json = False,
) -> None:
    """Estimate what a policy achieves on a model of any size, with 95% intervals."""
    import wavemdp as wm
    from wavemdp.named import open_model

    shared.check_outputs(force, out)
    opened = open_model(model, shared.settings(parameters))
    acting = None if policy is None else open_policy(policy)
    with progress_bars():
        result = wm.monte_carlo(
            opened, acting, steps=whole("steps", steps), runs=runs, discount=discount, seed=seed
        )
    if out:
        result.save(out)
    emit(result.summary() | {"seed": seed}, json) if json else print(result)
