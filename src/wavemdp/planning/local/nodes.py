"""The tables to be found: one for each action variable, or one for all like nodes."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from wavemdp.core.factors.tables import linked
from wavemdp.core.factors.tensor import Tensor, combine
from wavemdp.core.language.network import Network
from wavemdp.core.language.space import Space
from wavemdp.core.policies.local import LocalPolicy
from wavemdp.core.support.errors import ModelError, count

MOST_ENTRIES = 100_000  # of one node's table; a search has no hope of settling more
_RARER = 3  # from one blind start to the next
PerGroup = list[np.ndarray]  # logits, probabilities or signs, each shaped (views, actions)


@dataclass(frozen=True, eq=False)
class NodeGroup:
    """Action variables that share a table. A *view* is a setting of the states that one sees."""

    axes: list[tuple[str, ...]]  # for each: the states that it sees, and then its own name
    shape: tuple[int, ...]
    allowed: np.ndarray  # (views, actions)

    def entries(self, names: Sequence[str], rows: np.ndarray) -> np.ndarray:
        """For `(rows, names)` value indices, the `(rows, members)` flat entries of the table.

        A variable that is not among `names` counts as 0, so a state's and an action's parts add.
        """
        place, found = {name: i for i, name in enumerate(names)}, np.zeros((1, 1), np.int64)
        for size, axis in zip(self.shape, zip(*self.axes, strict=True), strict=True):
            own = rows.take([place[name] for name in axis], axis=1) if axis[0] in place else 0
            found = found * size + own
        return np.broadcast_to(found, (len(rows), len(self.axes)))


class Nodes:
    """A model's action variables in `groups`. Those that `copies=` made are together."""

    def __init__(self, network: Network) -> None:
        self.network, self._visible = network, Space(network.visible)
        roles = {action: list[tuple[int, int]]() for action in network.actions.names}
        for number, copies in enumerate(network.declared.copies):
            for place, name in (each for names in copies for each in enumerate(names)):
                roles.get(name, []).append((number, place))
        leaders = {action: alike[0] for alike in linked(roles) for action in alike}
        groups: dict[Hashable, NodeGroup] = {}
        for action, allowed in _allowed(network).items():
            data = allowed.data
            key = leaders[action], data.shape, data.tobytes()
            new = NodeGroup([], data.shape, data.reshape(-1, data.shape[-1]))
            groups.setdefault(key, new).axes.append(allowed.axes)
        self.groups = list(groups.values())

    def blind(self) -> Iterator[PerGroup]:
        """Logits under which nodes ignore what they see, and leave one action ever more rarely.

        Among many nodes, only a rare attempt gets through, so these are where searches begin.
        """
        count = len(self.network.actions.names)
        yield [np.zeros(group.allowed.shape) for group in self.groups]
        for usual in 0, -1:
            for power in range(1, 2 + math.ceil(math.log(count, _RARER))):
                logits = [np.zeros(group.allowed.shape) for group in self.groups]
                for each in logits:
                    each[:, usual] = power * math.log(_RARER)
                yield logits

    def policy(self, chances: PerGroup) -> LocalPolicy:
        """The policy that has these probabilities."""
        tensors: dict[str, Tensor] = {}
        for group, table in zip(self.groups, chances, strict=True):
            data = table.reshape(group.shape)
            tensors |= {axes[-1]: Tensor(axes, data) for axes in group.axes}
        actions = self.network.actions
        return LocalPolicy(self._visible, actions, [tensors[name] for name in actions.names])


def _allowed(network: Network) -> dict[str, Tensor]:
    """For each action variable, the values that it may take, over the states seen and itself."""
    sizes = {name: len(v) for name, v in (network.visible | network.declared.actions).items()}
    masks = {}
    for action in network.actions.names:
        axes = (*network.sees.get(action, network.visible), action)
        if (size := math.prod(sizes[name] for name in axes)) > MOST_ENTRIES:
            raise ModelError(
                f"A table for {action!r} would have {count(size)} entries, and the limit is "
                f"{MOST_ENTRIES:,}. Let it see fewer states, with sees=."
            )
        masks[action] = Tensor(axes, np.ones([sizes[name] for name in axes], np.bool_))

    def only_reader(label: str, read: Sequence[str]) -> str | None:
        actions = list(dict.fromkeys(name for name in read if name in masks))
        if len(actions) > 1:
            raise ModelError(
                f"{label} ties {actions[0]!r} to {actions[1]!r}, and these are chosen apart. Model "
                "a clash as a collision, or make them one action whose values are tuples."
            )
        for action in actions:
            if unseen := [name for name in read if name not in masks[action].axes]:
                raise ModelError(f"{label} reads {unseen[0]!r}, which {action!r} does not see.")
        return next(iter(actions), None)

    tests = [(only_reader("An allow rule", each.axes), each) for each in network.allow_rules]
    for limit in network.limits:
        reader = only_reader(limit.label, [name for term in limit.terms for name in term.axes])
        tests.append((reader, limit.mask({})))
    for reader, test in tests:
        if reader is not None:
            masks[reader] = combine(np.logical_and, [masks[reader], test])
    for mask in masks.values():
        mask.data[~mask.data.any(axis=-1)] = True  # only in invalid states
    return masks
