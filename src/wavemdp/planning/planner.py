"""`plan`: from what the user passed to the planner that suits the model."""

import time
from collections.abc import Callable

from wavemdp.core.arguments import Seed
from wavemdp.core.language.model import Model, as_model
from wavemdp.core.language.network import Network
from wavemdp.core.support.errors import ConvergenceError, ModelError, number
from wavemdp.planning.exact import LONG, is_quick, plan_exactly
from wavemdp.planning.request import Request
from wavemdp.planning.result import Plan
from wavemdp.sampling.stages import generator
from wavemdp.solvers.budgets.generation import Budgets, read_bounds
from wavemdp.solvers.exact import chosen_criterion


def plan(
    model: Model,
    *,
    discount: float | None = None,
    criterion: str = "discounted",
    subject_to: Budgets | None = None,
    seconds: float | None = None,
    gap: float | None = None,
    seed: Seed = None,
) -> Plan:
    """A policy, what it achieves, and a proved bound that no policy beats.

    The plan is exact where that is quick. Otherwise the work ends when the relative `gap` is
    certified or `seconds` are up, and by default within a minute. Without `seconds`, a `seed`
    makes the result reproducible. The criteria and `subject_to` are those of `solve`.

    >>> import wavemdp as wm
    >>> result = wm.plan(wm.models.multi_access(combine="sum"))
    >>> result.method, round(result.achieved, 4), result.gap < 1e-5
    ('exact', 1.4004, True)
    """
    began, model = time.perf_counter(), as_model(model).frozen()
    if discount is None and model.discount is None and criterion == "discounted":
        raise ModelError(
            'Give a discount, to the model or to this call; or criterion="average" (--average).'
        )
    request = Request(
        model,
        chosen_criterion(model, discount, criterion, None).discount,
        [] if subject_to is None else read_bounds(model, subject_to),
        None if seconds is None else number("seconds", seconds, 0),
        None if gap is None else number("gap", gap, 0),
        generator(seed),
        began,
    )
    return _planner(model.network)(request)


def _planner(network: Network) -> Callable[[Request], Plan]:
    """The planner for a model's structure."""
    if network.sees:
        from wavemdp.planning.local.planner import plan_locally

        return plan_locally
    if network.hidden:
        from wavemdp.planning.hidden.planner import plan_hidden

        return plan_hidden
    return plan_exactly if is_quick(network) else _plan_large


def _plan_large(request: Request) -> Plan:
    """Relax the couplings. Where that fails or misses the `gap`, a longer exact solve may do."""
    from wavemdp.planning.coupled.arms import InseparableError
    from wavemdp.planning.coupled.planner import plan_coupled

    network = request.model.network
    solvable = (request.seconds is None or request.seconds >= LONG) and is_quick(network, LONG)
    if solvable and network.duration:
        return plan_exactly(request)
    try:
        found = plan_coupled(request)
    except (InseparableError, ConvergenceError):
        if not solvable:
            raise
        return plan_exactly(request)
    missed = request.gap is not None and not request.met(found.interval, found.bound)
    return plan_exactly(request) if solvable and missed and not request.out_of_time(0.5) else found
