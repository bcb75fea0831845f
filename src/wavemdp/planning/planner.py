"""`plan`: from what the user passed to the planner that suits the model."""

import time
from collections.abc import Callable

from wavemdp.core.arguments import Seed, generator
from wavemdp.core.language.model import Model, as_model
from wavemdp.core.language.network import Network
from wavemdp.core.support.errors import ConvergenceError, ModelError, number
from wavemdp.planning.exact import LONG, is_quick, plan_exactly
from wavemdp.planning.request import Request
from wavemdp.planning.result import Plan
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
    """Find a policy, and a proved bound that no policy beats, where `solve` is out of reach.

    Use it for many users, for hidden states, and for nodes that decide alone. A model that is
    quick to solve is solved exactly. The `Plan` holds the policy, what it achieves, and the bound.

    `discount`, `criterion` and `subject_to` are those of `solve`. The work ends when the policy is
    shown to be within `gap` of the bound, as a share of it, or when `seconds` are up. By default it
    ends within a minute. Without `seconds`, a `seed` gives the same plan on any machine.

    >>> import wavemdp as wm
    >>> model = wm.models.multi_access(transmitters=50, combine="sum")
    >>> result = wm.plan(model, gap=0.05, seed=0)
    >>> result.method, result.gap < 0.05
    ('relaxation', True)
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
