"""What to do in each state."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from wavemdp.core.arrays import StateArray
from wavemdp.core.factors.tables import Table
from wavemdp.core.language.space import Space
from wavemdp.core.policies import thresholds
from wavemdp.core.support import memory, storage
from wavemdp.core.support.errors import ModelError, whole
from wavemdp.core.support.files import PathLike


@storage.saved("policy")
@dataclass(frozen=True, eq=False, repr=False)
class Policy:
    """What to do in each state.

    `choices` holds flat action numbers, or a row of probabilities for each state. `guessed`
    marks a policy learned without knowing which actions are allowed: where a model forbids its
    choice, it takes the first allowed action.

    >>> import wavemdp as wm
    >>> policy = wm.solve(wm.models.multi_access(transmitters=1)).policy
    >>> policy(buffer_0=9, channel_0=0), np.asarray(policy).shape
    (1, (60,))
    """

    choices: StateArray
    actions: Space
    guessed: bool = False

    @property
    def states(self) -> Space:
        return self.choices.states

    @property
    def horizon(self) -> int | None:
        return self.choices.horizon

    @property
    def randomised(self) -> bool:
        return len(self.choices.shape) == (2 if self.horizon is None else 3)

    def __call__(self, time: int = 0, /, **state: Any) -> Any:
        """The action's value in one state: a dict of values for several action variables.

        Where the policy randomises, it is `{value: probability}`, with tuples for several.
        """
        entry = self.choices.entry(state, time)
        options = entry.nonzero()[0] if entry.ndim else entry[None]
        actions = [
            self.actions.decode(multi_index) for multi_index in self.actions.multi_indices(options)
        ]
        single = len(self.actions.names) == 1
        keys = [next(iter(a.values())) if single else tuple(a.values()) for a in actions]
        if len(options) > 1:
            return dict(zip(keys, entry[options].tolist(), strict=True))
        return keys[0] if single else actions[0]

    def probabilities(self) -> np.ndarray:
        """The probability of each joint action in each state."""
        if self.randomised:
            return np.asarray(self.choices)
        size = 9 * self.states.size * self.actions.size * (self.horizon or 1)
        memory.require(size, f"The action probabilities of {self.states.size:,} states")
        return (np.asarray(self.choices)[..., None] == np.arange(self.actions.size)).astype(float)

    def thresholds(self, time: int = 0) -> list[str]:
        """The policy in words, such as "send when queue >= 3"; empty if it has no such form.

        >>> import wavemdp as wm
        >>> model = wm.models.multi_access(transmitters=1)
        >>> wm.evaluate(model, lambda buffer_0: int(buffer_0 > 2)).policy.thresholds()
        ['send_0 when buffer_0 >= 3']
        """
        if (size := math.prod(self.states.sizes)) > thresholds.MOST_STATES:
            raise ModelError(
                f"Thresholds are sought in up to {thresholds.MOST_STATES:,} combinations of state "
                f"values, and this policy has {size:,}. Draw a slice with plots.policy_map."
            )
        time = whole("time", time, 0, self.horizon - 1) if self.horizon else 0
        return thresholds.describe(self.states, self.actions, self.choices.full(time))

    def save(self, path: PathLike) -> None:
        """Write the policy to a file that `wavemdp.load` opens."""
        storage.write(self, path)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self.randomised:
            raise ModelError("A randomised policy has no array of actions: use probabilities().")
        memory.require(9 * self.states.size, f"An array of {self.states.size:,} actions")
        return np.asarray(self.choices, dtype or np.int64)

    def __repr__(self) -> str:
        kind = "randomised " if self.randomised else ""
        names = ", ".join(self.actions.names) or "no action"
        return f"<{kind}policy for {names} in {self.states.size:,} states>"


@storage.saved("rule choices")
@dataclass(frozen=True, eq=False, repr=False)
class RuleChoices(StateArray):
    """The choices of a rule that reads only some of the variables."""

    space: Space
    table: Table

    @property
    def states(self) -> Space:
        return self.space

    def at(self, multi_indices: np.ndarray, time: int = 0) -> np.ndarray:
        rows = np.broadcast_to(
            self.table.rows.at(self.space.named(multi_indices)), len(multi_indices)
        )
        if self.table.conditionals is None:
            return rows.copy()
        return self.table.conditionals.matrix(len(self.table.values))[rows].toarray()
