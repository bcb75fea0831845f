"""The policy that serves the highest scores within the limits, at any number of parts."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wavemdp.core.factors.tensor import Tensor, combine, sizes_of
from wavemdp.core.language.limits import Constraint
from wavemdp.core.language.network import Network
from wavemdp.core.language.space import Space
from wavemdp.core.policies.constraints import breach, compile_constraints
from wavemdp.core.policies.greedy import Classes, Greedy, decide_each, workspace
from wavemdp.core.policies.policy import BasePolicy
from wavemdp.core.support import storage
from wavemdp.core.support.errors import ModelError
from wavemdp.core.support.flat import read_column, strides

_Arrays = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, int, int]


@storage.saved("total choice")
@dataclass(frozen=True, eq=False)
class TotalChoice:
    """A total that the parts' scores depend on, such as the number of senders.

    The `terms`, over states and actions, add up to the total's value index k. Class c holds the k
    from `spans[c, 0]` to `spans[c, 1]`. In a part's scores, an axis `name` is the class. In
    `payoff`, which adds to them, it is k.
    """

    name: str
    terms: Sequence[Tensor]
    spans: np.ndarray
    payoff: Tensor

    def verify(self) -> None:
        """Check that k stays within the payoff, since kernels index it without looking."""
        if not (
            self.payoff.axes[-1:] == (self.name,)
            and self.spans.shape[1:] == (2,)
            and self.spans.dtype.kind == "i"
            and 0 <= self.spans.min() <= self.spans.max() < self.payoff.data.shape[-1]
            and all(term.data.min() >= 0 for term in self.terms)
        ):
            raise ModelError(f"The choice of the total {self.name!r} is inconsistent.")


@storage.saved("score policy")
@dataclass(frozen=True, eq=False, repr=False)
class ScorePolicy(BasePolicy):
    """Chooses each part's action by its score, greedily and within the constraints.

    `scores` has one tensor for each part, over some states and that part's action variables.
    Higher is better, so a planner passes minus its Q-values. Each action variable is in one tensor.

    Every part begins with the allowed action that uses least of the limits. Its other actions are
    ranked by the score that they gain over that one. Going down the ranking, each part takes its
    first action that gains more than zero and breaks no constraint. Before that, one pass takes
    just the actions that a lower limit needs, whatever they gain. Of equal gains, the earlier part
    comes first, and then the action that uses less.

    With `upgrades`, a part that has moved may move again, further down the ranking.

    With a `total`, it goes down the ranking once for each class, losses included, and stops where
    the sum of all scores is highest. For a count of senders, that is the best over k of the top k.

    >>> import wavemdp as wm
    >>> model = wm.models.multi_access(buffer_levels=3)
    >>> model.limit("send", at_most=1)
    >>> table = np.array([[0, 0], [0, 1.0], [0, 2.0]])  # by buffer, then by send
    >>> scores = [Tensor((f"buffer_{i}", f"send_{i}"), table) for i in range(2)]
    >>> ScorePolicy.of(model.network, scores)(buffer=[1, 2], channel=[0, 0])
    {'send_0': 0, 'send_1': 1}
    """

    space: Space
    actions: Space
    scores: Sequence[Tensor]
    allow_rules: Sequence[Tensor] = ()
    limits: Sequence[Constraint] = ()
    total: TotalChoice | None = None
    upgrades: bool = False

    @staticmethod
    def of(network: Network, scores: Sequence[Tensor]) -> "ScorePolicy":
        """The policy with these scores, under a model's allow rules and limits."""
        policy = ScorePolicy(
            network.states, network.actions, scores, network.allow_rules, network.limits
        )
        policy.verify()
        return policy

    def verify(self) -> None:
        """Check that the tensors fit the variables, since kernels index them without looking."""
        sizes = self.space.named_sizes | self.actions.named_sizes
        terms = [term for limit in self.limits for term in limit.terms]
        tensors = [(each, sizes) for each in (*self.allow_rules, *terms)]
        if total := self.total:
            tensors += [(each, sizes) for each in total.terms]
            tensors.append((total.payoff, sizes | {total.name: total.payoff.data.shape[-1]}))
            sizes = sizes | {total.name: len(total.spans)}
        for each, known in *tensors, *((each, sizes) for each in self.scores):
            if not each.sizes.items() <= known.items():
                raise ModelError(f"A table over {each.sizes} does not fit the model's variables.")
        scored = [name for each in self.scores for name in self._acting(each)]
        if sorted(scored) != sorted(self.actions.names):
            raise ModelError("Each action variable must be in exactly one table of scores.")

    @property
    def states(self) -> Space:
        return self.space

    def distribution(self, state: np.ndarray, time: int = 0) -> tuple[np.ndarray, np.ndarray]:
        return self.actions_at(state[None]), np.ones(1)

    def actions_at(self, states: np.ndarray) -> np.ndarray:
        """The `(rows, action variables)` value indices for `(rows, state variables)` ones."""
        greedy, count = self._greedy, states.shape[1]
        rows = np.zeros((len(states), count + len(self.actions.names)), np.int64)
        rows[:, :count] = states
        totals = np.empty((2, len(greedy.constraints.bounds)))
        work = workspace(1, len(greedy.firsts) + rows.shape[1])[0]
        if (row := decide_each(greedy, rows, work, totals)) >= 0:
            raise self.breach(rows[row, :count], rows[row, count:])
        return rows[:, count:]

    def breach(self, state: np.ndarray, action: np.ndarray) -> ModelError:
        """The error for a state in which the greedy choice does not meet the constraints."""
        return breach(self.space, self.actions, self.allow_rules, self.limits, state, action)

    @cached_property
    def _greedy(self) -> Greedy:
        names = (*self.space.names, *self.actions.names)
        return self.compiled({name: place for place, name in enumerate(names)})

    def compiled(self, registers: Mapping[str, int]) -> Greedy:
        """The policy laid out for kernels that hold each variable in the given register."""
        owners = {name: i for i, each in enumerate(self.scores) for name in self._acting(each)}

        def parts_read(tensor: Tensor) -> set[int]:
            return {owners[name] for name in tensor.axes if name in owners}

        own_rules, joint_rules = [list[Tensor]() for _ in self.scores], list[Tensor]()
        for allow in self.allow_rules:
            parts = parts_read(allow)
            (own_rules[parts.pop()] if len(parts) == 1 else joint_rules).append(allow)
        total, limits = self.total, list(self.limits)
        limits += [Constraint(total.name, total.terms, -math.inf, math.inf)] if total else []
        moves, usage = _Moves(registers, total), Usage(self.actions, limits)
        for part, (score, masks) in enumerate(zip(self.scores, own_rules, strict=True)):
            if acting := self._acting(score):
                moves.add(part, score, masks, acting, usage.ordered(acting))
            else:
                moves.add_rest(score)
        terms = [*joint_rules, *(term for limit in limits for term in limit.terms)]
        touched = [list[int]() for _ in self.scores]
        for number, term in enumerate(terms):
            for part in parts_read(term):
                touched[part].append(number)
        places = [registers[name] for name in owners]
        one_move_each = 0 < len(moves.parts) == len(owners) == len(set(moves.parts))
        counted = one_move_each and not (joint_rules or total) and (np.diff(places) == 1).all()
        arrays, classes = moves.arrays()
        return Greedy(
            *arrays,
            compile_constraints(joint_rules, limits, registers),
            np.array([number for each in touched for number in each], np.uint32),
            np.cumsum([0, *map(len, touched)]),
            classes,
            bool(self.upgrades),
            *(self._count_bounds() if counted else (-1, -1)),
        )

    def _acting(self, tensor: Tensor) -> list[str]:
        return [name for name in tensor.axes if name in self.actions.variables]

    def _count_bounds(self) -> tuple[int, int]:
        """The fewest and most parts that may be active, if the limits say no more; else -1."""
        names = self.actions.names
        if len(self.limits) != 1:
            return (-1, -1) if self.limits else (0, len(names))
        (limit,) = self.limits
        if sorted(term.axes for term in limit.terms) != sorted((name,) for name in names):
            return -1, -1
        amounts = {tuple(sorted(term.data.tolist())) for term in limit.terms}
        rest, unit = amounts.pop()
        if amounts or rest != 0 or unit == 0:
            return -1, -1
        return math.ceil(max(limit.low / unit, 0)), math.floor(min(limit.high / unit, len(names)))

    def __repr__(self) -> str:
        return f"<policy that serves the highest scores of {len(self.scores):,} parts>"


class Usage:
    """Orders a part's joint actions by how much of the limits they use, on average over states."""

    def __init__(self, actions: Space, limits: Iterable[Constraint]) -> None:
        self._values = actions.variables
        self._terms: dict[str, list[Tensor]] = {name: [] for name in actions.names}
        for term in (term for limit in limits for term in limit.terms):
            for name in self._terms.keys() & term.axes:
                self._terms[name].append(term)
        self._orders: dict[tuple[object, ...], np.ndarray] = {}

    def ordered(self, names: Sequence[str]) -> np.ndarray:
        """The `(joint actions, names)` value indices. Of equal usage, zeros come first."""
        key = tuple(
            (tuple(self._values[n]), *((t.data.tobytes(), t.axes.index(n)) for t in self._terms[n]))
            for n in names
        )
        if key not in self._orders:
            joint = np.argwhere(np.ones([len(self._values[name]) for name in names]))
            used, nonzero = np.zeros((2, len(joint)))
            for name, column in zip(names, joint.T, strict=True):
                nonzero += np.array([value != 0 for value in self._values[name]])[column]
                for term in self._terms[name]:
                    others = tuple(i for i, axis in enumerate(term.axes) if axis != name)
                    used += abs(term.data).mean(axis=others)[column]
            self._orders[key] = joint[np.lexsort((nonzero, used))]
        return self._orders[key]


class _Moves:
    """Collects the moves of all parts, and their gains. Like parts share their tables."""

    def __init__(self, registers: Mapping[str, int], total: TotalChoice | None) -> None:
        self._registers, self._total = registers, total
        self._class = total.name if total else None
        self._at_rest: list[Tensor] = []
        self._class_steps: list[int] = []
        self.parts: list[int] = []
        self._firsts: list[int] = []
        self._reads: list[list[tuple[int, int]]] = []
        self._writes: list[list[tuple[int, int, int]]] = []
        self._gains, self._size = list[np.ndarray](), 0
        self._known: dict[tuple[object, ...], tuple[int, np.ndarray]] = {}

    def add(
        self, part: int, score: Tensor, masks: list[Tensor], acting: list[str], joint: np.ndarray
    ) -> None:
        """Add a move to each of a part's `joint` actions but the first, which is its rest."""
        sizes = sizes_of([score, *masks])
        states = {name: size for name, size in sizes.items() if name not in acting}
        axes = states | {name: sizes[name] for name in acting}
        scores = score.filled(axes).astype(np.float64, copy=False)
        allowed = combine(np.logical_and, masks).filled(axes) if masks else np.True_
        key = scores.shape, scores.tobytes(), allowed.tobytes(), joint.tobytes()
        if key not in self._known:
            if not np.isfinite(scores).all():
                raise ModelError(f"The scores of {', '.join(acting)} must be finite numbers.")
            table = np.where(allowed, scores, -np.inf)[(..., *joint.T)].reshape(-1, len(joint))
            at_rest, gains = _gains(table)
            self._known[key] = self._size, at_rest.reshape(tuple(states.values()))
            self._gains.append(gains.T.reshape(-1))
            self._size += len(self._gains[-1])
        (first, at_rest), steps = self._known[key], strides(states)
        self.add_rest(Tensor(tuple(states), at_rest))
        class_step = steps.pop(self._class, 0) if self._class else 0
        reads = [(self._registers[name], step) for name, step in steps.items()]
        places, (rest, *others) = [self._registers[name] for name in acting], joint.tolist()
        for number, action in enumerate(others):
            self.parts.append(part)
            self._firsts.append(first + number * math.prod(states.values()))
            self._class_steps.append(class_step)
            self._reads.append(reads)
            self._writes.append(list(zip(places, action, rest, strict=True)))

    def add_rest(self, score: Tensor) -> None:
        """Keep a part's score at rest, if it depends on the class of the total."""
        if self._class in score.axes:
            axes = tuple(sorted(score.axes, key=lambda axis: axis == self._class))
            if np.ptp(data := score.on(axes), axis=-1).any():
                self._at_rest.append(Tensor(axes, data))

    def arrays(self) -> tuple[_Arrays, Classes]:
        """The first fields of `Greedy`, and its `total`. Padding in short lists changes nothing."""
        gains = np.concatenate([*self._gains, [-np.inf, 0, np.inf]])
        levels, keys = np.unique(gains, return_inverse=True)
        most_reads = max(map(len, self._reads), default=0)
        most_writes = max(map(len, self._writes), default=0)
        reads = [each + [(0, 0)] * (most_reads - len(each)) for each in self._reads]
        writes = [each + each[:1] * (most_writes - len(each)) for each in self._writes]
        moves = len(self.parts)
        columns = [read_column(*zip(*each, strict=True)) for each in zip(*reads, strict=True)]
        total = self._total
        scores = [Constraint("", [total.payoff, *self._at_rest], 0, 0)] if total else []
        classes = Classes(
            np.array(total.spans if total else [], np.int64).reshape(-1, 2),
            np.array(self._class_steps, np.uint32),
            np.append(0.0, levels[1:] if total else []),
            compile_constraints([], scores, self._registers, self._class),
        )
        arrays = (
            keys.astype(np.uint32),
            np.array(self._firsts, np.uint32),
            np.array(columns, np.uint32).reshape(most_reads, 2 * moves + 1),
            np.array(self.parts, np.uint32),
            np.array(writes, np.uint32).reshape(moves, most_writes, 3).transpose(1, 2, 0).copy(),
            int(levels.searchsorted(0, "right")),
            len(levels) - 1,
        )
        return arrays, classes


def _gains(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first allowed action's score, and what each action but the first gains over that.

    `scores` has shape (states, actions). Forbidden actions score and gain -inf. The first allowed
    action itself gains +inf.
    """
    rows, first = np.arange(len(scores)), (scores > -np.inf).argmax(axis=1)
    at_rest = np.nan_to_num(scores[rows, first], neginf=0)
    gains = scores - at_rest[:, None]
    gains[rows, first] = np.inf
    return at_rest, gains[:, 1:]
