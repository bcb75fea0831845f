"""Where a learner's samples come from."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np

from wavemdp.core.log import Log
from wavemdp.core.policies.policy import Policy
from wavemdp.core.structure import Structure
from wavemdp.core.support import progress
from wavemdp.core.support.errors import DataError

_CHUNK = 1 << 18


class Source(ABC):
    """Transitions on request. `samples` counts every one handed out; costs are minimised."""

    def __init__(self, structure: Structure, rewards: bool) -> None:
        self.structure = structure
        self.rewards = rewards  # results are then reported in rewards: negated costs
        self.samples = 0

    @abstractmethod
    def collect(self, steps: int, policy: Policy | None = None, epsilon: float = 0.0) -> Log:
        """The next transitions, under a policy that fits the structure.

        With chance `epsilon`, or with no policy, the action is a uniformly drawn allowed one.
        """


class LiveSource(Source):
    """A source that the learner steers. It restarts by itself when an episode ends.

    States and actions are flat numbers.
    """

    @property
    @abstractmethod
    def state(self) -> int:
        """Where the next step begins."""

    @property
    @abstractmethod
    def age(self) -> int:
        """The number of steps since the last restart."""

    @abstractmethod
    def step(self, action: int) -> tuple[float, int, bool]:
        """Take one step: its cost, the state reached, and whether the episode terminated."""

    @abstractmethod
    def restart(self) -> None:
        """Begin an episode at the true start. A simulator does not cut this one short."""

    @abstractmethod
    def allowed(self, state: int) -> np.ndarray:
        """Which actions are known to be allowed in a state; all, where nothing is known."""

    def mask(self) -> np.ndarray:
        """`allowed` for every state."""
        return self.structure.mask()


class LogSource(Source):
    """The rows of a log, in order. Their actions are as recorded, whatever the policy."""

    def __init__(self, log: Log, structure: Structure | None = None) -> None:
        if not len(log):
            raise DataError("The log is empty.")
        if structure is not None:
            log = _recast(log, structure)
        super().__init__(structure or Structure(log.space, log.action_space), log.rewards)
        for low in range(0, len(log), _CHUNK) if structure or log.space.valid else ():
            self.structure.check(log[low : low + _CHUNK], low)
            progress.report("Checking the log", low, len(log))
        self.log = log

    def collect(self, steps: int, policy: Policy | None = None, epsilon: float = 0.0) -> Log:
        if self.samples + steps > len(self.log):
            raise DataError(
                f"samples is {self.samples + steps:,}, and the log has {len(self.log):,} rows."
            )
        self.samples += steps
        return self.log[self.samples - steps : self.samples]


def _recast(log: Log, structure: Structure) -> Log:
    """The log in the structure's own variables: matched by name and value, else by position."""
    if log.actions is None and structure.actions.size > 1:
        raise DataError(f"The log has no actions, and the structure has {structure.actions}.")
    states, next_states = (
        structure.states.adopt(each, log.space) for each in (log.states, log.next_states)
    )
    actions = log.actions
    if actions is not None and not log.action_space.is_anonymous:
        multi_indices = structure.actions.adopt(
            log.action_space.multi_indices(actions), log.action_space
        )
        actions = structure.actions.index(multi_indices)
    spaces: Any = {"space": structure.states, "action_space": structure.actions}
    return replace(log, states=states, next_states=next_states, actions=actions, **spaces)
