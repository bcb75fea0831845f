"""Where a learner's samples come from: one interface for models, environments and logs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import chain
from operator import itemgetter, mul
from typing import NamedTuple

import numpy as np

from wavemdp.core import stepping
from wavemdp.core.language.limits import MOST_ACTIONS, TooManyActionsError
from wavemdp.core.language.space import Space
from wavemdp.core.log import Log
from wavemdp.core.policies.policy import BasePolicy
from wavemdp.core.results import Learned
from wavemdp.core.structure import Structure
from wavemdp.core.support import progress
from wavemdp.core.support.dispatch import version
from wavemdp.core.support.errors import DataError, ModelError, count
from wavemdp.core.support.flat import strides

Indices = tuple[int, ...]  # a state or a joint action: the index of each variable's value
REMEMBERED = 1 << 16  # conversions between forms of a state; each takes about 200 bytes
_CHECKED_ROWS = 1 << 18  # of a log at a time, which bounds the memory and the wait for Ctrl-C


class Step(NamedTuple):
    """One transition. `measures` holds the cost to minimise, then one number per `Source.metrics`.

    Only `terminated` ends the sum of the costs. After either flag the source has restarted.
    """

    state: Indices
    action: Indices
    measures: tuple[float, ...]
    reached: Indices
    terminated: bool
    truncated: bool


class Source(ABC):
    """Transitions on request. It shows no probability and no mean cost, only samples.

    There are three ways to draw them, and `samples` counts them all: `collect` under a policy,
    `step` or `play` from Python, and `drive` for a compiled tabular learner. Only the last needs
    states and joint actions to be few enough to number.

    Attributes:
        structure: The variables and, where known, what depends on what.
        live: Whether the learner chooses the actions. A log's are as recorded.
        rewards: Whether results are to be reported in rewards, which are negated costs.
        metrics: The names of the costs and metrics that each step reports beside the total.
        trajectory: The steps between restarts from a uniformly drawn state; 0 if there are none.
        pilot: The samples spent before the learner began, which `samples` leaves out.
        masks: The allowed joint actions that an environment has shown, by flat state.
    """

    live = True
    trajectory = pilot = 0
    metrics: tuple[str, ...] = ()

    def __init__(self, structure: Structure, rewards: bool) -> None:
        self.structure, self.rewards, self.samples = structure, rewards, 0
        self.masks: dict[int, np.ndarray] = {}
        self._kept: list[Log] | None = None
        self._unlogged: list[Step] = []

    @property
    @abstractmethod
    def state(self) -> Indices:
        """Where the next step begins."""

    @abstractmethod
    def step(self, action: Indices) -> Step:
        """Take one step, and restart if the episode or the trajectory is over."""

    @abstractmethod
    def restart(self, true_start: bool = True) -> None:
        """Begin an episode at the true start, which no `trajectory` cuts short.

        Without `true_start`, begin one as the source does by itself.
        """

    @abstractmethod
    def collect(self, steps: int, policy: BasePolicy | None = None, epsilon: float = 0.0) -> Log:
        """The next transitions, under a policy that fits the structure.

        With probability `epsilon`, or with no policy, the action is a uniformly drawn allowed one.
        """

    @abstractmethod
    def drive(self, learner: tuple, steps: int) -> None:
        """Run a compiled learner (see `core.stepping`) for at most `steps` steps."""

    def play(self, steps: int, choose: Callable[[Indices], Indices]) -> Iterator[Step]:
        """Take steps one at a time, each with the action that `choose` gives for its state."""
        for _ in range(steps):
            step = self.step(choose(self.state) if self.live else ())
            if self._kept is not None:
                self._unlogged.append(step)
            yield step

    def completed(self, result: Learned) -> Learned:
        """A learner's result, with what only the source can add to it."""
        return result

    def keep_samples(self) -> None:
        """From now on, hold on to all that `collect` and `play` hand out, for `kept_samples`."""
        self._kept = []

    def kept_samples(self) -> list[Log]:
        """What has been kept, with the steps of a call that an error has cut short."""
        return [*(self._kept or ()), *([self._as_log(self._unlogged)] if self._unlogged else [])]

    def logged(self, steps: Sequence[Step], checked: bool = True) -> Log:
        """The latest steps as a log. A metric that is missing from any of them is left out.

        If it is `checked`, a step that the structure rules out is an error.
        """
        log = self._as_log(steps)
        del self._unlogged[len(self._unlogged) - len(steps) :]
        self._keep(log)
        if checked and self.structure.known:
            self.structure.check(log, self.samples - len(steps))
        return log

    def _keep(self, log: Log) -> Log:
        if self._kept is not None:
            self._kept, self._unlogged = [*self.kept_samples(), log], []
        return log

    def _as_log(self, steps: Sequence[Step]) -> Log:
        states, actions = self.structure.states, self.structure.actions

        def column(field: int, width: int, dtype: type = np.int64) -> np.ndarray:
            numbers = chain.from_iterable(map(itemgetter(field), steps))
            return np.fromiter(numbers, dtype).reshape(len(steps), width)

        costs, *metrics = column(2, 1 + len(self.metrics), np.float64).T
        named = zip(self.metrics, metrics, strict=True)
        return Log(
            column(0, len(states.names)),
            column(1, len(actions.names)) if actions.names else None,
            costs,
            column(3, len(states.names)),
            terminated=[step.terminated for step in steps],
            metrics={name: each for name, each in named if np.isfinite(each).all()},
            space=states,
            action_space=actions,
            rewards=self.rewards,
            timed=self.structure.timed,
        )

    def allowed(self) -> np.ndarray:
        """Which of `joint_actions` are known to be allowed now; all, where nothing is known."""
        if not self.structure.allowed:
            return np.ones(len(self.joint_actions), np.bool_)
        return self.structure.mask(np.array([self.state]))[0]

    @cached_property
    def banned(self) -> np.ndarray:
        """The (states, joint actions) known not to be allowed; empty if none can be.

        An environment adds to this array in place, with each state that it enters.
        """
        return ~self.structure.mask() if self.structure.allowed else np.zeros((0, 0), np.bool_)

    @cached_property
    def joint_actions(self) -> list[Indices]:
        """The joint actions, in the order of their flat numbers."""
        check_listable(self.structure.actions)
        return list(map(tuple, self.structure.actions.multi_indices().tolist()))

    @cached_property
    def state_number(self) -> Callable[[Indices], int]:
        """The function from a state to its flat number."""
        return numbering(self.structure.states)

    @cached_property
    def action_number(self) -> Callable[[Indices], int]:
        """The function from a joint action to its flat number."""
        return numbering(self.structure.actions)


def check_listable(actions: Space) -> None:
    """Refuse joint actions that are too many for a learner to compare one by one."""
    if actions.size > MOST_ACTIONS:
        raise TooManyActionsError(count(actions.size))


def numbering(space: Space) -> Callable[[Indices], int]:
    """`Space.index` for one member at a time, which is quick enough to call in every step.

    >>> numbering(Space({"queue": range(10), "channel": range(6)}))((2, 1))
    13
    """
    if space.size >= 1 << 63:
        raise ModelError(
            f"{count(space.size)} states are too many to number. A source of this size "
            "gives its samples through collect and step."
        )
    if space.size < space.combinations:
        return lru_cache(REMEMBERED)(lambda indices: int(space.index(np.array(indices))))
    steps = list(strides(space.named_sizes).values())
    return lru_cache(REMEMBERED)(lambda indices: sum(map(mul, indices, steps)))


class LogSource(Source):
    """The rows of a log, in order. Their actions and restarts are as recorded."""

    live = False

    def __init__(self, log: Log, structure: Structure | None = None) -> None:
        if not len(log):
            raise DataError("The log is empty.")
        if structure is not None:
            log = _recast(log, structure)
        super().__init__(structure or Structure(log.space, log.action_space), log.rewards)
        if structure or log.space.valid:
            for low in range(0, len(log), _CHECKED_ROWS):
                self.structure.check(log[low : low + _CHECKED_ROWS], low)
                progress.report("Checking the log", low, len(log))
        self.log, self.metrics = log, tuple(log.metrics)

    @property
    def state(self) -> Indices:
        return tuple(self.log.states[self._rows(1).start].tolist())

    def step(self, action: Indices) -> Step:
        log, row, state = self.log, self.samples, self.state
        self.samples += 1
        action = tuple(self._actions[row].tolist())
        measures = tuple(float(each[row]) for each in (log.costs, *log.metrics.values()))
        reached, ended = tuple(log.next_states[row].tolist()), bool(log.terminated[row])
        continued = self.samples < len(log) and self.state == reached
        return Step(state, action, measures, reached, ended, not (ended or continued))

    def restart(self, true_start: bool = True) -> None:
        raise DataError("A log cannot be restarted: its rows are as recorded.")

    def collect(self, steps: int, policy: BasePolicy | None = None, epsilon: float = 0.0) -> Log:
        rows = self._rows(steps)
        self.samples += steps
        return self.log[rows]

    def drive(self, learner: tuple, steps: int) -> None:
        log = self.log[self._rows(steps)]
        states, reached = log.space.index(log.states), log.space.index(log.next_states)
        rows = _Recorded(log.choices, log.costs, reached, log.terminated, np.roll(states, -1))
        self.samples += stepping.run(steps, learner, rows, np.zeros(1, int), states[0], False)[0]

    @cached_property
    def _actions(self) -> np.ndarray:
        return self.log.action_indices

    def _rows(self, steps: int) -> slice:
        if (end := self.samples + steps) > len(self.log):
            raise DataError(f"samples is {end:,}, and the log has {len(self.log):,} rows.")
        return slice(self.samples, end)


class _Recorded(NamedTuple):
    """The columns of a log, as a compiled simulator. Its one register counts the rows."""

    actions: np.ndarray
    costs: np.ndarray
    reached: np.ndarray
    ended: np.ndarray
    following: np.ndarray


@version(stepping.take_step)
def _take_step(log: _Recorded, registers: np.ndarray, action: int) -> stepping.Outcome:
    row = registers[0]
    registers[0] += 1
    return log.actions[row], log.costs[row], log.reached[row], log.ended[row], log.following[row]


def _recast(log: Log, structure: Structure) -> Log:
    """The log in the structure's own variables: matched by name and value, else by position."""
    if log.actions is None and structure.actions.combinations > 1:
        raise DataError(f"The log has no actions, and the structure has {structure.actions}.")
    actions = log.actions
    if actions is not None and not log.action_space.is_anonymous:
        actions = structure.actions.adopt(log.action_indices, log.action_space)
    return replace(
        log,
        states=structure.states.adopt(log.states, log.space),
        actions=actions,
        next_states=structure.states.adopt(log.next_states, log.space),
        space=structure.states,
        action_space=structure.actions,
    )
