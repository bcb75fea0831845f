"""The policy of nodes that each choose alone, from what they see."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wavemdp.core.arrays import Dense
from wavemdp.core.factors.blocks import Block
from wavemdp.core.factors.tables import Conditionals
from wavemdp.core.factors.tensor import Tensor, combine
from wavemdp.core.language.limits import MOST_ACTIONS
from wavemdp.core.language.network import Network
from wavemdp.core.language.space import Space
from wavemdp.core.policies.policy import BasePolicy, Policy, foreign
from wavemdp.core.policies.thresholds import Thresholds, describe
from wavemdp.core.support import storage
from wavemdp.core.support.errors import ModelError, choose


@storage.saved("local policy")
@dataclass(frozen=True, eq=False, repr=False)
class LocalPolicy(BasePolicy):
    """Draws each action variable by itself, from the states that it sees.

    `choices` has a tensor of probabilities for each action variable, in order. Its axes are the
    states seen, and then that variable. Nodes that share their choices hold the same array.

    >>> states, actions = Space({"q_0": (0, 1), "q_1": (0, 1)}), Space({"a": (0, 1), "b": (0, 1)})
    >>> table = np.array([[1.0, 0.0], [0.5, 0.5]])
    >>> both = [Tensor(("q_0", "a"), table), Tensor(("q_1", "b"), table)]
    >>> LocalPolicy(states, actions, both).node("b").thresholds()
    ['b with probability 0.5 when q_1 = 1']
    """

    space: Space  # the visible states
    actions: Space
    choices: Sequence[Tensor]

    @property
    def states(self) -> Space:
        return self.space

    def verify(self) -> None:
        """Check that the tensors fit the variables, since kernels index them without looking."""
        sizes = self.space.named_sizes
        for name, size, each in zip(
            self.actions.names, self.actions.sizes, self.choices, strict=True
        ):
            *seen, last = each.sizes.items()
            chances = each.data.min() >= 0 and np.allclose(each.data.sum(axis=-1), 1)
            if not (chances and last == (name, size) and all(x in sizes.items() for x in seen)):
                raise ModelError(f"The choices of {name!r} do not fit the model's variables.")

    def node(self, action: str) -> Policy:
        """What one node does: a table from the states that it sees to its action variable."""
        choices = choose("action", action, dict(zip(self.actions.names, self.choices, strict=True)))
        seen = Space({name: self.space.variables[name] for name in choices.axes[:-1]})
        data = choices.data.reshape(seen.size, -1)
        data = data.argmax(axis=1) if np.count_nonzero(data) == len(data) else data
        return Policy(Dense(seen, data), Space({action: self.actions.variables[action]}))

    def thresholds(self) -> Thresholds:
        """What each node does, in words. Of nodes that share their choices, the first is shown."""
        firsts: dict[int, str] = {}
        for each in self.choices:
            firsts.setdefault(id(each.data), each.axes[-1])
        nodes = map(self.node, firsts.values())
        told = [describe(node.states, node.actions, node.choices.full()) for node in nodes]
        return min(told, key=len) if not all(told) else Thresholds(itertools.chain(*told))

    def distribution(self, state: np.ndarray, time: int = 0) -> tuple[np.ndarray, np.ndarray]:
        rows = self._chances(state)  # one for each action variable
        if math.prod(int(np.count_nonzero(row)) for row in rows) > MOST_ACTIONS:
            raise ModelError(
                f"The nodes may take more than {MOST_ACTIONS:,} joint actions here. Ask one of "
                f"them with node({self.actions.names[0]!r}), or draw an action with controller()."
            )
        actions, chances = np.empty((1, 0), np.int64), np.ones(1)
        for row in rows:
            (own,) = row.nonzero()
            actions = np.column_stack([actions.repeat(len(own), 0), np.tile(own, len(actions))])
            chances = np.outer(chances, row[own]).reshape(-1)
        return actions, chances

    def draw(self, state: np.ndarray, rng: np.random.Generator, time: int = 0) -> np.ndarray:
        return np.array([rng.choice(len(row), p=row) for row in self._chances(state)], np.int64)

    def fitted(self, network: Network) -> "LocalPolicy":
        """This policy, checked against a model's variables."""
        visible = Space(network.visible)
        named = (self.space.names, self.actions.names) == (visible.names, network.actions.names)
        if not (named and visible.matches(self.space) and network.actions.matches(self.actions)):
            raise foreign(self, visible, network.actions)
        self.verify()
        return self

    def table(self, states: Space) -> np.ndarray:
        """The `(states, joint actions)` probabilities. `states` may hold hidden variables too."""
        joint = combine(np.multiply, [each.take(states.columns) for each in self.choices])
        sizes = self.actions.named_sizes
        table = joint.filled(states.shape | sizes).reshape(states.size, -1)
        return table[:, np.ravel_multi_index(self.actions.multi_indices().T, self.actions.sizes)]

    @cached_property
    def blocks(self) -> list[Block]:
        """The blocks that draw the actions in a simulation."""
        distinct = {id(each.data): each.data for each in self.choices}
        lists = {
            key: Conditionals.from_dense(data.reshape(-1, data.shape[-1]))
            for key, data in distinct.items()
        }
        blocks = []
        for each in self.choices:
            *seen, values = each.data.shape
            rows = Tensor(each.axes[:-1], np.arange(math.prod(seen)).reshape(seen))
            outcomes = np.arange(values)[:, None]
            blocks.append(Block(each.axes[-1:], outcomes, rows, lists[id(each.data)]))
        return blocks

    def _chances(self, state: np.ndarray) -> list[np.ndarray]:
        """Each action variable's probabilities in one state."""
        columns = self.space.named(state)
        return [each.data[tuple(columns[n] for n in each.axes[:-1])] for each in self.choices]

    def __repr__(self) -> str:
        return f"<local policy of {len(self.choices):,} nodes>"
