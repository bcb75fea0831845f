"""`wavemdp solve`."""

import math
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from wavemdp.cli import options as shared
from wavemdp.cli.output import emit, progress_bars
from wavemdp.core.support.errors import ModelError, number
from wavemdp.core.support.files import check_saved_name

if TYPE_CHECKING:
    from wavemdp.core.results import Solution


def solve(
    model: shared.ModelName,
    parameters: shared.Parameters = None,
    discount: shared.Discount = None,
    average: shared.Average = False,
    horizon: shared.Horizon = None,
    subject_to: Annotated[
        list[str] | None,
        Option(metavar="BOUND", help="Such as 'airtime<=0.35' or 'throughput>=0.2'. Repeatable."),
    ] = None,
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
    from wavemdp.named import open_model

    check_saved_name(None if frontier else out)
    shared.check_outputs(force, out, plot=plot)
    if frontier is not None and subject_to:
        raise ModelError("Give either --frontier or --subject-to.")
    limits = bounds(subject_to or ())
    network = open_model(model, shared.settings(parameters))
    criterion = "average" if average else "discounted"
    options: dict[str, Any] = {
        "discount": discount,
        "criterion": criterion,
        "horizon": horizon,
        "tol": tol,
    }
    result: wm.Frontier | wm.Solution
    with progress_bars():
        if frontier is not None:
            result, draw = wm.frontier(network, frontier, **options), "frontier_curve"
            facts = result.summary()
        else:
            result, draw = wm.solve(network, subject_to=limits, **options), "policy_map"
            facts = result.summary() | _extras(result, is_small(network) or bool(limits))
        if out:
            result.save(out)
    if plot:
        wm.plots.save(getattr(wm.plots, draw)(result), plot)
    emit(facts, json)


def bounds(words: Iterable[str]) -> dict[str, tuple[float | None, float | None]]:
    """The (lower, upper) bounds that words such as `airtime<=0.35` set.

    >>> bounds(["airtime <= 0.35, drops<=1e-3", "airtime>=0.1"])
    {'airtime': (0.1, 0.35), 'drops': (None, 0.001)}
    """
    found: dict[str, list[Any]] = {}
    for word in (part for each in words for part in re.split(r",(?=[^,]*[<>])", each)):
        if not (match := re.fullmatch(r"\s*([^<>=]+?)\s*([<>])=?([^<>=]+)", word)):
            raise ModelError(f"Expected a bound in quotes, such as 'airtime<=0.35', not {word!r}.")
        name, side, text = match.groups()
        pair = found.setdefault(name, [None, None])
        if pair[side == "<"] is not None:
            raise ModelError(f"{name} {side}= is given twice.")
        given = text if "," in text else shared.literal(text)
        pair[side == "<"] = number(f"The bound on {name}", given)
    return {name: (low, high) for name, (low, high) in found.items()}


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
