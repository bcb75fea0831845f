"""Choosing between one belief over all hidden states, and one for each part."""

from wavemdp.core.language.knowledge import require_first_belief
from wavemdp.core.support.blas import one_blas_thread
from wavemdp.core.support.errors import ModelError
from wavemdp.planning.hidden.joint import plan_jointly
from wavemdp.planning.hidden.parts import entangled, plan_by_parts
from wavemdp.planning.hidden.pomdp import hidden_values, too_large
from wavemdp.planning.request import Request
from wavemdp.planning.result import Plan

# With more hidden values, or pairs of a state and an action, a few seconds of one joint search do
# worse than the parts' relaxation.
_FEW_HIDDEN, _FEW_PAIRS = 256, 1 << 15


def plan_hidden(request: Request) -> Plan:
    """A finite controller for a model with hidden states, what it achieves, and a bound."""
    network = request.model.network
    network.check_supported("plan with hidden states", hidden=True)
    if request.budgets:
        raise ModelError(
            "plan takes no subject_to on a model with hidden states. Add the metric to the costs, "
            "at a price, and vary that."
        )
    if request.discount == 1:
        raise ModelError(
            'With hidden states, plan needs a discount below 1, or criterion="average".'
        )
    require_first_belief(network.declared)
    problem, tie = too_large(network), entangled(network)
    if problem and tie:
        raise ModelError(
            f"{problem} Parts that meet only through limits may be any number, but here {tie}."
        )
    small = not problem and (
        hidden_values(network) <= _FEW_HIDDEN
        and network.states.size * network.actions.size <= _FEW_PAIRS
    )
    jointly = tie or small or len(network.parts) == 1
    with one_blas_thread:  # the search follows near ties, so rounding would change the plan
        return plan_jointly(request) if jointly else plan_by_parts(request)
