"""The plan of a model with `sees=`: local tables, and the bound of a scheduler that sees all."""

import itertools
import math
from contextlib import suppress

from wavemdp.core.language.knowledge import require_first_belief
from wavemdp.core.language.model import Model
from wavemdp.core.support.errors import ConvergenceError, ModelError
from wavemdp.planning.coupled import relax
from wavemdp.planning.coupled.arms import InseparableError
from wavemdp.planning.exact import is_quick
from wavemdp.planning.local import exact, simulated
from wavemdp.planning.local.nodes import Nodes
from wavemdp.planning.request import Request
from wavemdp.planning.result import Plan
from wavemdp.solvers.exact import chosen_criterion

_BOUND = (
    "The bound is that of a scheduler which sees every state, so most of the gap may be the price "
    "of deciding alone. The nodes keep no memory, and the search finds only a local optimum."
)


def plan_locally(request: Request) -> Plan:
    """Search on exact Q-values where the model is small, and else on simulated ones."""
    if request.budgets:
        raise ModelError(
            "plan takes no subject_to for a model with sees=. Put a price on the metric as a cost, "
            "and sweep over that price."
        )
    network, model = request.model.network, _centralised(request.model)
    require_first_belief(network.declared)
    nodes = Nodes(network)
    if not is_quick(model.network):
        critic = simulated.Critic(model, nodes, request.discount, request.rng)
        bound = _bound(model, request.discount)
        policy, notes = simulated.search(critic, request)
        runs = simulated.runs(critic, policy, request)
        return request.plan("local", policy, runs, bound, [_BOUND, *notes])
    criterion = chosen_criterion(model, request.discount, request.criterion, None)
    best = criterion.solve(model, None)
    bound = best.achieved - network.sign * best.error_bound
    if network.states.size * network.actions.size <= exact.MOST_PAIRS:
        policy, notes = exact.search(exact.Critic(model, criterion, nodes), request, bound), []
    else:
        critic = simulated.Critic(model, nodes, request.discount, request.rng)
        policy, notes = simulated.search(critic, request)
    found = exact.evaluated(model, criterion, policy)
    figures = found.achieved, found.metrics
    return request.plan("local", policy, figures, bound, [_BOUND, *notes, *found.remarks])


def _centralised(model: Model) -> Model:
    """The same model, in which every action sees every state."""
    twin = model.copy()
    declared = twin.edit()
    declared.sees, declared.hidden, declared.observed = {}, [], []
    return twin


def _bound(model: Model, discount: float | None) -> float:
    """The bound of the priced relaxation or, where that does not apply, `_ideal`."""
    ideal, sign = _ideal(model, discount), model.network.sign
    if not model.network.duration:
        with suppress(InseparableError, ConvergenceError):
            return sign * max(sign * ideal, sign * relax(model, discount).bound)
    return ideal


def _ideal(model: Model, discount: float | None) -> float:
    """The cost if every term took its best value in every slot."""
    network, least = model.network, 0.0
    declared = network.declared
    for term in (term for name in declared.costs for term in declared.measures[name]):
        ends = [(min(declared.values(key)), max(declared.values(key))) for key in term]
        least += min(network.sign * math.prod(each) for each in itertools.product(*ends))
    if network.duration:
        ((key,),) = declared.measures[network.duration]
        least = min(least / length for length in declared.values(key))
    return network.sign * least / (1 - (discount or 0))
