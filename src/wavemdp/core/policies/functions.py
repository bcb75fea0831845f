"""A user's function as a policy: what it may read, and what it may return."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import numpy as np

from wavemdp.core.arrays import StateArray, copies_of, spelled_out
from wavemdp.core.factors.tables import Table
from wavemdp.core.factors.tensor import Tensor
from wavemdp.core.language import rules
from wavemdp.core.language.declarations import NEXT
from wavemdp.core.language.space import Space
from wavemdp.core.support.errors import ModelError, brief

LABEL = "The policy"


def state_arguments(
    function: Callable[..., object],
    states: Space,
    groups: Mapping[str, list[str]],
    hidden: Collection[str] = (),
) -> list[rules.Argument]:
    """What each argument of a policy function reads."""
    if isinstance(function, StateArray):
        raise ModelError("An index is no policy. To serve the highest, pass priority(index).")
    names = rules.argument_names(LABEL, function, None)
    own = {name: each for name, each in groups.items() if each[0] in states.variables}
    for name in names:
        if name.startswith(NEXT) and name.removeprefix(NEXT) in {*states.names, *own}:
            raise ModelError(f"A policy reads the current state, not {name!r}.")
    arguments = rules.arguments_over(LABEL, names, states.variables, own)
    refuse_hidden((name for each in arguments for name in each.variables), hidden)
    return arguments


def refuse_hidden(read: Iterable[str], hidden: Collection[str]) -> None:
    """Raise if a policy reads a hidden state."""
    unseen = set(hidden)
    for name in read:
        if name in unseen:
            raise ModelError(
                f"The policy reads {name!r}, which is hidden. Use plan, or a policy of the visible "
                "states and the observed events."
            )


class ActionReader:
    """Reads the action that a function returns.

    That is a value, a sequence with one for each action variable, or a dict by their names, in
    which a copied name takes a sequence. Any other dict is a distribution over actions.
    """

    def __init__(self, actions: Space) -> None:
        self._actions = actions
        self._keys = {*actions.names, *copies_of(actions)}
        self._positions = [
            {value: i for i, value in enumerate(values)} for values in actions.variables.values()
        ]

    def hashable(self, result: object) -> object:
        """One action as a value or a tuple of them. A distribution is left as it is."""
        if isinstance(result, dict) and result and result.keys() <= self._keys:
            values = spelled_out(self._actions, result)
            if missing := [name for name in self._actions.names if name not in values]:
                raise ModelError(f"returns no value for {missing[0]}")
            result = [values[name] for name in self._actions.names]
        elif isinstance(result, np.ndarray):
            result = result.tolist()
        if isinstance(result, list):
            return result[0] if len(result) == len(self._positions) == 1 else tuple(result)
        return result

    def indices(self, action: object) -> list[int]:
        """The value indices of an action that `hashable` gave."""
        names = self._actions.names
        values = (action,) if len(names) == 1 else action
        if not isinstance(values, tuple) or len(values) != len(names):
            wanted = names if len(names) <= 8 else f"the {len(names):,} action variables"
            raise ModelError(f"returns {brief(action)}, and needs one value each for {wanted}")
        try:
            return list(map(dict.__getitem__, self._positions, values))
        except (KeyError, TypeError):
            try:
                return list(map(self._actions.position, names, values))  # it names the wrong one
            except ModelError as error:
                raise ModelError(f"returns {brief(action)}: {str(error).rstrip('.')}") from None


def valid_example(states: Space, holds: Tensor) -> tuple[np.ndarray, dict[str, int]] | None:
    """A valid state in which a boolean tensor holds, and the indices on the tensor's other axes."""
    holds = holds.take(states.columns)
    if not holds.data.any():
        return None
    spot = map(int, np.unravel_index(holds.data.argmax(), holds.data.shape))
    ranks = dict(zip(holds.axes, spot, strict=True))
    return np.concatenate([axis.members[ranks.pop(axis.name, 0)] for axis in states.axes]), ranks


def refuse_faults(table: Table, states: Space, actions: Space) -> None:
    """Raise if a tabulated function failed in a valid state."""
    if table.faults is None:
        return
    if found := valid_example(states, Tensor(table.parents, np.asarray(table.faults >= 0))):
        indices = states.named(found[0]) | found[1]
        values: Mapping[str, Sequence[object] | np.ndarray] = {
            **states.variables,
            **actions.variables,
        }
        where = ", ".join(f"{name}={values[name][int(indices[name])]!r}" for name in table.parents)
        fault = int(Tensor(table.parents, table.faults).at(indices))
        raise ModelError(f"{table.label} {table.messages[fault]}, at {where}.")
