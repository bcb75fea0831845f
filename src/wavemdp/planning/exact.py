"""The plan of a model that the exact solver can take."""

from wavemdp.core.language.network import Network
from wavemdp.core.operator.bellman import footprint
from wavemdp.planning.request import Request
from wavemdp.planning.result import Plan
from wavemdp.solvers.budgets.constrained import solve_within
from wavemdp.solvers.exact import chosen_criterion

QUICK, LONG = 2, 20  # seconds
# About what an exact solve gets through in a second: pairs of a state and an action, and bytes.
_PAIRS, _BYTES = 10**7, 5 * 10**7


def is_quick(network: Network, seconds: int = QUICK) -> bool:
    """Whether an exact solve takes no more than about so many seconds."""
    return (
        network.states.size <= seconds * _PAIRS
        and network.actions.numberable
        and network.states.size * network.actions.size <= seconds * _PAIRS
        and footprint(network) <= seconds * _BYTES
    )


def plan_exactly(request: Request) -> Plan:
    """The optimal policy. The bound is its value, less the solver's error bound."""
    model = request.model
    under = chosen_criterion(model, request.discount, request.criterion, None)
    if request.budgets:
        found = solve_within(model, under, request.budgets, None)
    else:
        found = under.solve(model, None)
    bound = found.achieved - model.network.sign * found.error_bound
    figures, prices = (found.achieved, found.metrics), found.details.get("prices")
    return request.plan("exact", found.policy, figures, bound, found.remarks, prices)
