"""Telling which parts are alike, and taking one part out of its network."""

from collections.abc import Callable, Hashable, Iterable
from typing import TYPE_CHECKING

import numpy as np

from wavemdp.core.factors.tables import Values, closure, identity, stochastic
from wavemdp.core.factors.tensor import Tensor
from wavemdp.core.language import rules
from wavemdp.core.language.declarations import NEXT, Declarations, Measure, Part, shown
from wavemdp.core.language.totals import as_tables

if TYPE_CHECKING:
    from wavemdp.core.language.network import Network


def grouped(parts: Iterable[Part], by: Callable[[Declarations], Hashable]) -> list[list[Part]]:
    """The parts, grouped by `shape`, `support` or `content`. Copies are looked at once."""
    groups: dict[Hashable, list[Part]] = {}
    known: dict[Declarations, list[Part]] = {}
    for part in parts:
        if part.declared not in known:
            known[part.declared] = groups.setdefault(by(part.declared), [])
        known[part.declared].append(part)
    return list(groups.values())


def shape(declared: Declarations) -> Hashable:
    """Equal for parts with the same variables, and rules that read the same."""
    variables = (declared.states, declared.actions, declared.inputs)
    return (
        tuple(tuple((key, len(declared.values(key))) for key in each) for each in variables),
        tuple(
            (key, table.parents, table.rows.data.shape) for key, table in declared.tables.items()
        ),
        tuple((key, total.parents) for key, total in declared.totals.items()),
        tuple((name, *map(tuple, terms)) for name, terms in declared.measures.items()),
        tuple(declared.costs),
        tuple(declared.test_kinds.items()),
        tuple(limit.keys for limit in declared.limits),
        *map(tuple, (declared.hidden, declared.observed, declared.durations)),
        tuple((action, *names) for action, names in declared.sees.items()),
    )


def support(declared: Declarations) -> Hashable:
    """Equal for parts of one shape in which the same outcomes and faults are possible."""
    arrays = [steps for total in declared.totals.values() for steps in total.steps]
    for table in declared.tables.values():
        arrays += [table.rows.data] if table.faults is None else [table.rows.data, table.faults]
        if table.conditionals is not None:
            arrays += table.conditionals.starts, table.conditionals.outcomes
    return shape(declared), tuple(map(_hashable, arrays)), tuple(declared.limits)


def content(declared: Declarations) -> Hashable:
    """Equal for parts with the same tables."""
    keys = *declared.states, *declared.actions, *declared.inputs, *declared.tables
    conditionals = (table.conditionals for table in declared.tables.values())
    return (
        support(declared),
        tuple(_hashable(declared.values(key)) for key in keys),
        tuple(each.probabilities.tobytes() for each in conditionals if each is not None),
    )


def _hashable(values: Values) -> Hashable:
    if isinstance(values, np.ndarray):
        return values.tobytes()
    return values if isinstance(values, range) else tuple(values)


def alone(network: "Network", part: Part) -> Declarations:
    """The declarations of one part as a model of its own, for `Network.alone`.

    An input that reads a shared chain brings that chain along. Any other input becomes an action,
    which the part may choose freely.
    """
    whole, declared = network.declared, part.declared.copy()
    local = {key: name for name, key in part.names.items()}
    for key, source in network.sources(part).items():
        values, _ = declared.inputs.pop(key)
        if (shared := _self_contained(network, source)) is not None:
            declared.states |= {name: whole.states[name] for name in shared if name in whole.states}
            declared.tables |= as_tables(
                {n: network.nodes[n] for n in shared if n in network.nodes}
            )
            declared.tables[key] = whole.tables[part.key(key)]
        else:
            declared.actions[shown(key)] = values
            declared.tables[key] = identity(shown(key), values)
            if source in whole.totals:
                _agree(network, part, key, source, declared)
    # The whole may hide or observe more than the part does, and its shared chains too.
    hidden, observed = network.derived(_hidden_and_observed)
    declared.hidden = [name for name in declared.states if part.names.get(name, name) in hidden]
    events = *declared.tables, *declared.totals
    declared.observed = [name for name in events if part.names.get(name, name) in observed]
    declared.sees = {
        action: [name for key in seen if (name := local.get(key, key)) in declared.states]
        for action in part.declared.sees
        if (seen := network.sees.get(part.key(action))) is not None
    }
    starts = ((name, whole.start.get(part.names.get(name, name))) for name in declared.states)
    declared.start = {name: start for name, start in starts if start is not None}
    for name, terms in network.derived(_costs_by_part).get(part, {}).items():
        if name.removesuffix(part.suffix) not in declared.costs:
            declared.measures[name] = [[local[key] for key in term] for term in terms]
            declared.costs.append(name)
    return declared


def _hidden_and_observed(network: "Network") -> tuple[set[str], set[str]]:
    return set(network.hidden), set(network.observed)


def _self_contained(network: "Network", source: str) -> list[str] | None:
    """The keys that `source` depends on, in any slot; None if a part or an action moves it."""
    found, waiting = dict[str, None](), [source]
    while waiting:
        if (key := waiting.pop()) in network.owners or key in network.actions.variables:
            return None
        if key not in found:
            found[key] = None
            waiting += network.nodes[key].parents if key in network.nodes else [NEXT + key]
    return list(found)


def _agree(network: "Network", part: Part, key: str, source: str, declared: Declarations) -> None:
    """Restrict the action that stands for a total to the values that the part's own term allows.

    A part that sends, for example, cannot choose that the number of senders is zero.
    """
    total, steps = network.declared.totals[source], network.derived(_steps, source)
    own = [name for name, each in part.names.items() if each in steps]
    used = as_tables(closure(declared.tables | declared.totals, own))
    if len(own) != 1 or stochastic(used):
        return
    mine = steps[part.key(own[0])][:, None]
    index = {value: i for i, value in enumerate(total.values)}
    others = np.array([index.get(value, -1) for value in declared.values(key)]) - mine
    possible = (others >= 0) & (others < len(total.values) - mine.max())
    declared.add_test(
        "allow", rules.from_truths(total.label, Tensor((own[0], shown(key)), possible))
    )


def _steps(network: "Network", key: str) -> dict[str, np.ndarray]:
    total = network.declared.totals[key]
    return dict(zip(total.parents, total.steps, strict=True))


def _costs_by_part(network: "Network") -> dict[Part, dict[str, Measure]]:
    """The terms of each cost that belong to one part alone."""
    found: dict[Part, dict[str, Measure]] = {}
    for name in network.declared.costs:
        for term in network.declared.measures[name]:
            owner, *others = {network.owners.get(key) for key in term}
            if owner is not None and not others:
                found.setdefault(owner, {}).setdefault(name, []).append(term)
    return found
