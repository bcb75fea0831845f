"""The policy for hidden state: finite memories, and an ordinary policy that reads them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from wavemdp.core.arguments import Seed, generator
from wavemdp.core.arrays import spelled_out
from wavemdp.core.factors.tables import Table
from wavemdp.core.factors.tensor import Tensor
from wavemdp.core.language.builder import Builder
from wavemdp.core.language.declarations import NEXT
from wavemdp.core.language.model import Model
from wavemdp.core.language.network import Network
from wavemdp.core.language.space import Space, described
from wavemdp.core.policies.policy import BasePolicy, Controller, Policy, RuleChoices, action_value
from wavemdp.core.policies.scores import ScorePolicy
from wavemdp.core.support.errors import DataError, ModelError
from wavemdp.core.support.storage import saved


@saved("memory")
@dataclass(frozen=True, eq=False, repr=False)
class Memory:
    """A number that starts at 0, and moves after each slot by what was seen in that slot.

    `reads` names visible states, actions, observed events and next visible states (`next_x`).
    Their value indices make one *signal*, a variable at a time, so that no table spans them all:

        signal = 0
        for step, value in zip(steps, values): signal = step[signal, value]
        memory = following[memory, signal]

    The last signal stands for all that the model rules out from any memory. `possible` has the
    shape of `following`, and is false where the model rules the signal out from that memory.
    """

    name: str
    reads: tuple[str, ...]
    steps: Sequence[np.ndarray]
    following: np.ndarray
    possible: np.ndarray

    def fits(self, sizes: Mapping[str, int]) -> bool:
        """Whether the tables fit each other, and variables of these sizes."""
        tables = [*self.steps, self.following]
        if not all(each.ndim == 2 and each.dtype.kind in "iu" for each in tables):
            return False
        counts = [*map(len, self.steps), *self.following.shape[::-1]]
        return (
            counts[0] >= 1
            and all(0 <= t.min() <= t.max() < n for t, n in zip(tables, counts[1:], strict=True))
            and [step.shape[1] for step in self.steps] == [sizes.get(n) for n in self.reads]
            and self.possible.shape == self.following.shape
        )

    def signals(self, seen: Mapping[str, int]) -> np.ndarray:
        """The signals that agree with the value indices in `seen`; one if it holds all reads."""
        signals = np.zeros(1, np.int64)
        for name, step in zip(self.reads, self.steps, strict=True):
            signals = step[signals, seen[name]] if name in seen else np.unique(step[signals])
        return signals


@saved("finite controller")
@dataclass(frozen=True, eq=False, repr=False)
class FiniteController(BasePolicy):
    """A policy that remembers what it has seen, in one `Memory` or in one for each hidden part.

    `decision` is a table or a score policy. Its states are the `visible` ones, and then the
    memories. `events` are those that it is told after each slot.

    >>> import wavemdp as wm
    >>> m = wm.Model(discount=0.9)
    >>> m.chain("channel", [[0.9, 0.1], [0.1, 0.9]])
    >>> m.start(channel={0: 0.6, 1: 0.4})
    >>> m.hide("channel")
    >>> m.action("guess", [0, 1])
    >>> m.event("right", lambda guess, channel: guess == channel)
    >>> m.observe("right")
    >>> m.cost("errors", lambda right: 1 - right)
    >>> controller = wm.plan(m).policy.controller()
    >>> controller.act(), controller.observe(right=False), controller.act()
    (0, None, 1)
    """

    visible: Space
    actions: Space
    events: Space
    memories: Sequence[Memory]
    decision: Policy | ScorePolicy

    @property
    def states(self) -> Space:
        return self.visible

    def verify(self) -> None:
        """Check that the tables fit together, since kernels follow them without looking."""
        sizes = {name: len(values) for name, values in self.readable.items()}
        own = self.visible.named_sizes
        own |= {each.name: len(each.following) for each in self.memories}
        if not (
            all(each.fits(sizes) for each in self.memories)
            and list(own.items()) == list(self.decision.states.named_sizes.items())
            and self.actions.matches(self.decision.actions)
            and (
                isinstance(self.decision, ScorePolicy)
                or isinstance(self.decision.choices, RuleChoices)
            )
        ):
            raise ModelError("The tables of a controller do not fit together.")

    @property
    def readable(self) -> dict[str, Any]:
        """The values of all that a memory may read."""
        coming = {NEXT + name: values for name, values in self.visible.variables.items()}
        return {
            **self.visible.variables,
            **self.actions.variables,
            **self.events.variables,
        } | coming

    def distribution(self, state: np.ndarray, time: int = 0) -> NoReturn:
        raise ModelError(
            "This policy has a memory, so a state alone does not settle its action. Run it with "
            "policy.controller(), which has act and observe."
        )

    def controller(self, seed: Seed = None) -> Controller:
        return _Running(self, generator(seed))

    def attached(
        self, network: Network, impossible: str | None = None
    ) -> tuple[Model, Policy | ScorePolicy]:
        """The model with the memories as its last states, and the ordinary policy that runs it.

        Whatever simulates or evaluates a policy can so take a controller. `impossible` names a
        metric to add, which counts the signals that the controller's own model rules out.
        """
        self._require_readable(network)
        builder = Builder(Model(rewards=network.sign < 0, declared=network.declared.copy()))
        builder.model.edit().hidden, surprises = [], []
        for memory in self.memories:
            signal: tuple[str, ...] = ()
            counts = [*map(len, memory.steps), memory.following.shape[1]][1:]
            for name, step, count in zip(memory.reads, memory.steps, counts, strict=True):
                rows = Tensor((*signal, name), step if signal else step[0])
                signal = (builder.private("signal"),)
                builder.table(signal[0], Table("The signal", range(count), rows))
            axes, values = (memory.name, *signal), range(len(memory.following))
            columns = slice(None) if signal else 0
            rows = Tensor(axes, memory.following[:, columns])
            surprises += [[Tensor(axes, 1.0 - memory.possible[:, columns])]] if impossible else []
            builder.state(memory.name, values)
            builder.next(memory.name, Table("The memory", values, rows))
        if impossible:
            builder.metric(impossible, surprises)
        states, policy = builder.model.network.states, self.decision
        if isinstance(policy, ScorePolicy):
            return builder.model, ScorePolicy.of(builder.model.network, policy.scores)
        assert isinstance(policy.choices, RuleChoices)
        return builder.model, Policy(replace(policy.choices, space=states), policy.actions)

    def _require_readable(self, network: Network) -> None:
        """Refuse a model that lacks or withholds something that the controller reads."""
        declared = network.declared
        for name, values in self.readable.items():
            if name in network.hidden:
                raise ModelError(f"The policy reads {name!r}, which is hidden.")
            if declared.key(name) != name or list(declared.values(name)) != list(values):
                raise ModelError(
                    f"The policy belongs to another model: it reads {Space({name: values})}."
                )
        if not network.actions.matches(self.actions):
            raise ModelError(f"The policy belongs to another model: it sets {self.actions}.")
        if network.hidden and (untold := set(self.events.names) - set(network.observed)):
            raise ModelError(f"The policy reads {min(untold)!r}, which is not observed.")

    def __repr__(self) -> str:
        most = max(len(each.following) for each in self.memories)
        if len(self.memories) == 1:
            return f"<controller with a memory of {most:,} values>"
        return f"<controller with {len(self.memories):,} memories of up to {most:,} values>"


class _Running(Controller):
    """The memories move when a slot begins, since its visible states are part of the signal."""

    def __init__(self, policy: FiniteController, rng: np.random.Generator) -> None:
        super().__init__(policy, rng)
        self._tables = policy
        self.reset()

    def reset(self) -> None:
        """Go back to the first belief, for a new episode."""
        self.memory = [0] * len(self._tables.memories)
        self._slot: dict[str, int] | None = None  # what is known of the slot under way
        self._told = self._reported = False

    def act(self, /, **state: object) -> Any:
        tables = self._tables
        indices = tables.visible.encode(spelled_out(tables.visible, state))
        visible = dict(zip(tables.visible.names, indices.tolist(), strict=True))
        if self._slot is not None:
            if tables.events.names and not self._told:
                raise ModelError(f"Call observe after each act, with the events {tables.events}.")
            self._move(self._slot | {NEXT + name: index for name, index in visible.items()})
        action = tables.decision.draw(np.array([*indices, *self.memory]), self._rng)
        self._slot = visible | dict(zip(tables.actions.names, action.tolist(), strict=True))
        self._told = self._reported = False
        self.time += 1
        return action_value(tables.actions, action)

    def observe(self, /, **events: object) -> None:
        """Take note of the slot's events. If the model rules them out, raise `DataError`.

        The controller then stays usable: observe again to correct them, or go on to `act`.
        """
        if self._slot is None:
            raise ModelError("Call act first: observe takes the events of the slot just acted in.")
        space, self._told, self._reported = self._tables.events, True, True
        indices = space.encode(spelled_out(space, events))
        self._slot |= zip(space.names, indices.tolist(), strict=True)
        self._require_possible(self._slot, self.memory)
        self._reported = False

    def _move(self, seen: dict[str, int]) -> None:
        before, self._slot = self.memory, None
        signals = (each.signals(seen) for each in self._tables.memories)
        self.memory = [
            int(each.following[now, found[0] if len(found) == 1 else -1])
            for each, now, found in zip(self._tables.memories, before, signals, strict=True)
        ]
        if self._tables.visible.names and not self._reported:
            self._require_possible(seen, before)

    def _require_possible(self, seen: Mapping[str, int], memory: Sequence[int]) -> None:
        for each, now in zip(self._tables.memories, memory, strict=True):
            if not each.possible[now, each.signals(seen)].any():
                values = self._tables.readable
                what = described({n: values[n][seen[n]] for n in each.reads if n in seen})
                raise DataError(
                    f"The model holds this impossible, after what was seen before: {what}. "
                    "The controller can go on: call act."
                )
