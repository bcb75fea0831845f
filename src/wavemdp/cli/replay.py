"""`wavemdp replay`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from wavemdp.cli import options as shared
from wavemdp.cli.fit import (
    Bins,
    By,
    Encoding,
    Read,
    Slot,
    Step,
    Time,
    Trace,
    Where,
    reading_options,
)
from wavemdp.cli.output import emit, progress_bars
from wavemdp.core.support.errors import ModelError

Saved = Annotated[
    Path, Argument(metavar="RESULT", help="Saved by solve, plan or learn with --out.")
]


def replay(
    result: Saved,
    trace: Trace,
    parameters: shared.Parameters = None,
    model: Annotated[
        str | None, Option("--model", metavar="MODEL", help="Replaces the result's own model.")
    ] = None,
    state: Annotated[
        str | None, Option(metavar="NAME", help="The state to drive. [default: those fitted]")
    ] = None,
    column: Annotated[
        str | None, Option(metavar="NAME", help="Its column. [default: that of the fit]")
    ] = None,
    bins: Bins = None,
    by: By = None,
    time: Time = None,
    step: Step = None,
    slot: Slot = None,
    where: Where = None,
    encoding: Encoding = None,
    read: Read = None,
    seen: Annotated[bool, Option("--seen", help="Use the rows that the fit saw, too.")] = False,
    seed: shared.Seed = 0,
    plot: shared.Plot = None,
    force: shared.Force = False,
    json: shared.Json = False,
) -> None:
    """Run a policy on held-out rows of a trace, beside the model's prediction and baselines."""
    import wavemdp as wm
    from wavemdp.core.policies.policy import BasePolicy
    from wavemdp.named import open_model

    shared.check_outputs(force, None, plot)
    saved = wm.load(result)
    if not isinstance(getattr(saved, "policy", saved), BasePolicy):
        raise ModelError(
            f"{result} holds no policy. Save one with solve, plan or learn, and --out."
        )
    if model is None and getattr(saved, "model", None) is None:
        raise ModelError(f"{result} holds no model. Name one with --model.")
    # The shell turns a glob into many words, which arrive among the parameters.
    more = [word for word in parameters or () if "=" not in word or Path(word).exists()]
    settings = shared.settings(word for word in parameters or () if word not in more)
    opened, traces = open_model(model or str(result), settings), [trace, *map(Path, more)]
    reading = reading_options(
        read, by=by, time=time, step=step, slot=slot, where=where, encoding=encoding
    )
    with progress_bars():
        outcome = wm.replay(
            opened,
            saved,
            traces,
            state=state,
            column=column,
            bins=bins,
            seen=seen,
            seed=seed,
            **reading,
        )
    if plot:
        wm.plots.save(wm.plots.replay_bars(outcome), plot)
    emit(asdict(outcome) | {"seed": seed}, json) if json else print(outcome)
