"""A model at a glance."""

from typing import Any

from wavemdp.core.language.declarations import shown
from wavemdp.core.language.model import Model
from wavemdp.core.language.space import listed
from wavemdp.core.operator.bellman import MOST_PAIRS, footprint
from wavemdp.core.support import memory

_QUICK_PAIRS = 50_000_000


def overview(model: Model) -> dict[str, Any]:
    """Check a model, and list its variables, its order of events and what solving it takes."""
    network = model.network
    declared, size = network.declared, footprint(network)
    events = [
        f"{name} reads {', '.join(map(shown, table.parents)) or 'nothing'}"
        for name, table in network.tables.items()
        if "#" not in name
    ]
    return {
        "states": network.states.size,
        "actions": network.actions.size,
        "discount": model.discount,
        "state_variables": {name: listed(values) for name, values in declared.states.items()},
        "action_variables": {name: listed(values) for name, values in declared.actions.items()},
        "order_of_events": events,
        "rewards" if model.rewards else "costs": declared.costs,
        "metrics": [name for name in declared.measures if name not in declared.costs],
        "memory_bytes": size,
        "memory": memory.readable(size),
        "solvable": size <= memory.available() and _pairs(model) <= MOST_PAIRS,
    }


def is_small(model: Model) -> bool:
    """Whether extras that need every state, such as metrics and scores, come in seconds."""
    return _pairs(model) <= _QUICK_PAIRS


def _pairs(model: Model) -> int:
    return model.network.states.size * model.network.actions.size
