"""Finding a valid state in which no allowed action keeps the limits."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from wavemdp.core.factors.tables import linked
from wavemdp.core.factors.tensor import Tensor, combine, sizes_of
from wavemdp.core.language.limits import MOST_ACTIONS, Constraint, unmet
from wavemdp.core.language.space import described
from wavemdp.core.support.errors import ModelError

if TYPE_CHECKING:
    from wavemdp.core.language.network import Network

_MOST_PAIRS = 1 << 26  # of states read and joint actions; trying that many takes about a second


def check(network: "Network") -> None:
    """Raise for limits that cannot be met.

    Each bound alone is checked in any model. Whether several can be met at once is an integer
    programme, which is settled here only if the joint actions are few.
    """
    if not network.limits:
        return
    _check_agreement(network)
    actions = network.actions
    mask_of = {name: mask for mask in network.action_masks for name in mask.axes}
    mask_of = {name: mask_of[name] for name in actions.names}
    bounds = 0
    for limit in network.limits:
        for sign, bound in (1, limit.high), (-1, -limit.low):
            if math.isfinite(bound):
                _check_bound(network, limit, _least_uses(limit, sign, mask_of), bound)
                bounds += 1
    if bounds > 1 and actions.combinations <= MOST_ACTIONS:
        check_together(network)


def check_together(network: "Network") -> None:
    """Try the listed joint actions in turn, until each valid state has one that it allows."""
    actions = network.actions
    by_state = [limit for limit in network.limits if limit.reads_state(actions.variables)]
    read = sizes_of([*network.allow_rules, *(term for each in by_state for term in each.terms)])
    states = {name: size for name, size in read.items() if name not in actions.variables}
    if math.prod(states.values()) * actions.size > _MOST_PAIRS:
        return
    stuck = np.ones(tuple(states.values()), np.bool_)
    for action in actions.multi_indices():
        given = {name: Tensor((), index) for name, index in actions.named(action).items()}
        masks = [rule.take(given) for rule in network.allow_rules]
        masks += [limit.mask(given) for limit in by_state]
        allowed = combine(np.logical_and, [Tensor((), np.array(True)), *masks])
        stuck &= ~allowed.on(tuple(states))
        if not stuck.any():
            return
    worst, state = _maximise([Tensor(tuple(states), stuck.astype(float))], network.states.valid)
    if worst > 0:
        raise ModelError(f"{unmet(network.limits)}, {_at(network, state)}.")


def _check_agreement(network: "Network") -> None:
    """Raise if two limits on the same sum contradict each other."""
    by_sum: dict[frozenset[str], list[Constraint]] = {}
    for declared, limit in zip(network.declared.limits, network.limits, strict=True):
        by_sum.setdefault(frozenset(declared.keys), []).append(limit)
    for limits in by_sum.values():
        low, high = max(each.at_least for each in limits), min(each.at_most for each in limits)
        if low > high:
            raise ModelError(f"{unmet(limits[:1])}: at_least={low:g} is above at_most={high:g}.")


def _least_uses(limit: Constraint, sign: int, mask_of: Mapping[str, Tensor]) -> list[Tensor]:
    """Tensors over the state whose sum is the least of `sign * sum(terms)` over allowed actions.

    There is one for each group of terms that share an action variable or an allow rule.
    """
    masks = [[mask_of[name] for name in term.axes if name in mask_of] for term in limit.terms]
    uses = []
    for group in linked(dict(enumerate(masks))):
        use = combine(np.add, [limit.terms[i] for i in group])
        use = Tensor(use.axes, sign * use.data)
        for mask in dict.fromkeys(mask for i in group for mask in masks[i]):
            if not mask.data.all():
                use = combine(np.add, [use, Tensor(mask.axes, np.where(mask.data, 0, np.inf))])
        uses.append(use.reduced(np.minimum, mask_of))
    return uses


def _check_bound(network: "Network", limit: Constraint, uses: list[Tensor], bound: float) -> None:
    if sum(use.data.max() for use in uses) <= bound:
        return
    # A use is infinite where no action is allowed, which an earlier check leaves to invalid states.
    uses = [Tensor(use.axes, np.where(np.isfinite(use.data), use.data, -np.inf)) for use in uses]
    worst, state = _maximise(uses, network.states.valid)
    if worst > bound:
        raise ModelError(f"{unmet([limit])}, {_at(network, state)}.")


def _maximise(terms: Sequence[Tensor], valid: Sequence[Tensor]) -> tuple[float, dict[str, int]]:
    """The largest sum of the terms over valid states, and the value indices that attain it.

    This is bucket elimination (Dechter 1999). The variables that fewest tensors read go first,
    so those of each part go before a chain that all parts share.
    """
    tensors = [*terms, *(Tensor(rule.axes, np.where(rule.data, 0, -np.inf)) for rule in valid)]
    readers = Counter(name for tensor in tensors for name in tensor.axes)
    order = sorted(readers, key=readers.__getitem__)
    place = {name: i for i, name in enumerate(order)}
    buckets: list[list[Tensor]] = [[] for _ in range(len(order) + 1)]  # the last holds numbers

    def put(tensor: Tensor) -> None:
        buckets[min((place[name] for name in tensor.axes), default=-1)].append(tensor)

    for tensor in tensors:
        put(tensor)
    joined = {}
    for name, bucket in zip(order, buckets, strict=False):
        joined[name] = combine(np.add, bucket)
        put(joined[name].reduced(np.maximum, [name]))
    state: dict[str, int] = {}
    for name, tensor in reversed(joined.items()):
        line = tuple(slice(None) if axis == name else state[axis] for axis in tensor.axes)
        state[name] = int(tensor.data[line].argmax())
    worst = sum(float(tensor.data) for tensor in buckets[-1])
    return worst, {name: state[name] for name in sizes_of(terms)}


def _at(network: "Network", state: Mapping[str, int]) -> str:
    values = {name: network.states.variables[name][index] for name, index in state.items()}
    return f"at {described(values)}" if values else "in any state"
