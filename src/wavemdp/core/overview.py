"""A model at a glance."""

import math

from wavemdp.core.language import knowledge
from wavemdp.core.language.declarations import is_private, shown
from wavemdp.core.language.limits import MOST_ACTIONS
from wavemdp.core.language.model import Model
from wavemdp.core.language.network import Network
from wavemdp.core.language.space import bare, folded
from wavemdp.core.language.totals import Total
from wavemdp.core.operator.bellman import MOST_PAIRS, footprint
from wavemdp.core.support import memory
from wavemdp.core.support.errors import count

_QUICK_PAIRS = 50_000_000  # of states and actions; a sweep over them takes under a second
_MOST_EXACT = 2**53  # larger counts are given as text, since readers of JSON would round them


def overview(model: Model) -> dict[str, object]:
    """Check a model, and list its variables, its order of events and what solving it takes."""
    network = model.network
    actions, (costs, metrics) = network.actions, network.declared.measure_names()
    uncounted = network.limits and not actions.numberable
    size = footprint(network) if _pairs(network) <= MOST_PAIRS else None
    fits = size is not None and size <= memory.available()
    return {
        "states": _count(network.states.size),
        "actions": f"more than {MOST_ACTIONS:,}" if uncounted else _count(actions.size),
        "discount": model.discount,
        "state_variables": network.states.summary(),
        "action_variables": actions.summary(),
        **({"limits": network.declared.limit_texts()} if network.limits else {}),
        **knowledge.facts(network.declared),
        "order_of_events": _events(network),
        "rewards" if model.rewards else "costs": costs,
        "metrics": metrics,
        "memory_bytes": size,
        "memory": "too large to solve exactly" if size is None else memory.readable(size),
        "solvable": fits and not (network.hidden or network.sees),
    }


def is_small(model: Model) -> bool:
    """Whether extras that need every state, such as metrics and scores, come in seconds."""
    return _pairs(model.network) <= _QUICK_PAIRS


def _pairs(network: Network) -> float:
    """States times joint actions; infinite if those cannot be listed."""
    if network.states.size > MOST_PAIRS or not network.actions.numberable:
        return math.inf
    return network.states.size * network.actions.size


def _count(number: int) -> int | str:
    return number if number <= _MOST_EXACT else count(number)


def _events(network: Network) -> list[str]:
    """What each event and next value reads. A copy's own variables go by their bare names."""
    reads = {}
    for key, node in network.nodes.items():
        if not is_private(key):
            owner = network.owners.get(key)
            names = [bare(shown(p)) if owner else shown(p) for p in node.parents]
            text = ", ".join(folded(dict.fromkeys(names, ""))) or "nothing"
            reads[key] = f"is the sum of {text}" if isinstance(node, Total) else f"reads {text}"
    return [f"{name} {text}" for name, text in folded(reads).items()]
