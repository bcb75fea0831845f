"""A model with hidden states, as the matrices that move a belief."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from wavemdp.core.factors.blocks import merge
from wavemdp.core.factors.expectation import Term
from wavemdp.core.factors.tables import Table, ancestry, linked
from wavemdp.core.factors.tensor import Tensor, combine, compact, distinct_rows, ranges
from wavemdp.core.language.declarations import NEXT
from wavemdp.core.language.network import STOP, Network
from wavemdp.core.language.space import Space
from wavemdp.core.policies.decisions import Decisions
from wavemdp.core.policies.finite import FiniteController
from wavemdp.core.support.errors import ModelError, count
from wavemdp.solvers.certificate import ROUNDING, largest

MOST_HIDDEN = 1024  # joint values of the hidden states; a matrix over them then takes 8 MB
MOST_PAIRS = 1 << 20  # of a state and a joint action
_MOST_ENTRIES = 1 << 25  # of the listed transitions, and of their matrices: 270 MB
SAME = 1e-13  # matrices whose entries differ by less than this share count as equal
_PAIR = "#pair"  # the axis that lists every state with every joint action
_TOO_MANY_ENTRIES = (
    f"With hidden states the transitions are listed, and this model has more than the limit of "
    f"{_MOST_ENTRIES:,}. Use fewer levels, or observe fewer values."
)


class Finding(NamedTuple):
    """What one step of a search or a bound found, in costs.

    `work` is about the nanoseconds that it took, and `coming` those until the next result.
    """

    work: float
    coming: float
    bound: float = -math.inf
    achieved: float = math.inf
    policy: Callable[[], FiniteController] | None = None  # makes the controller that achieves it


def hidden_values(network: Network) -> int:
    """The number of joint values of the hidden states."""
    return math.prod(len(network.declared.states[name]) for name in network.hidden)


def too_large(network: Network) -> str | None:
    """Why one belief over all of a network's hidden states is out of reach, if it is."""
    if (hidden := hidden_values(network)) > MOST_HIDDEN:
        return f"The hidden states have {count(hidden)} joint values; the limit is {MOST_HIDDEN:,}."
    if not network.actions.numberable:
        return "The joint actions are too many to list."
    if (pairs := network.states.combinations * network.actions.size) > MOST_PAIRS:
        return (
            f"The model has {count(pairs)} pairs of a state and a joint action, and with hidden "
            f"states the limit is {MOST_PAIRS:,}."
        )
    return None


def visible_space(network: Network) -> Space:
    """The values of the visible states that some valid state has."""
    rules, hidden = network.states.valid, set(network.hidden)
    tied = linked({number: hidden.intersection(rule.axes) for number, rule in enumerate(rules)})
    joint = (combine(np.logical_and, [rules[number] for number in group]) for group in tied)
    seen = (rule.reduced(np.logical_or, hidden) for rule in joint)
    return Space(network.visible, [rule for rule in seen if rule.axes])


class Pomdp:
    """States are split into a visible value x and a hidden value h (Ong et al. 2010).

    A *signal* e is all that one slot shows: x, the joint action a, the observed events and the
    next visible value. Its matrix M_e[h, h'] is the chance of those events and of that next state,
    given x, h and a. A belief b, as a row over h, moves to b M_e, scaled to sum to one.

    Signals are sorted by `choice[e] = x * actions + a`, and lead to `target[e]`. Since many differ
    only by a factor, M_e = scale[e] * matrices[kind[e]]. `costs` has shape (x, a, h), `allowed`
    (x, a) and `start` (x, h). An episode that ends goes to an extra, last x that costs nothing.
    The `openings` are signals of no choice, which lead from any belief to the start.
    Each row of `seen` holds the value indices of `reads` for one of the signals in `told`.
    """

    def __init__(self, network: Network) -> None:
        if problem := too_large(network):
            raise ModelError(problem)
        self.network, self.visible = network, visible_space(network)
        self._unseen = Space({name: network.declared.states[name] for name in network.hidden})
        self.hidden, self.actions = self._unseen.size, network.actions.size
        self.size = self.visible.size + network.can_stop
        states, valid = self._states()
        self._columns = network.states.named(states[:, None])
        self._columns |= network.actions.named(network.actions.multi_indices()[:, None])
        self.allowed = self._with_end(Decisions.of_network(network).mask(states[:, 0]))
        self.allowed[self.visible.size :, 0] = True
        self.costs = self._table(network.terms())
        chances = [network.start[axis][rank] for axis, rank in network.states.ranks(states).items()]
        self.start = self._with_end(np.prod(chances, axis=0) * valid)
        self._list_signals(self.allowed[: self.visible.size])
        if network.can_stop:
            end = np.array([self.size - 1])
            self._add_signals(end * self.actions, end, np.eye(1, self.hidden))
        self._firsts = self.choice.searchsorted(np.arange(self.allowed.size + 1))
        begun = np.flatnonzero(self.start.any(axis=1))
        self.openings = len(self.choice) + np.arange(len(begun))
        self._add_signals(np.full(len(begun), self.allowed.size), begun, self.start[begun])

    def _table(self, terms: Sequence[Term]) -> np.ndarray:
        """A sum of products of tensors over states and actions, with shape (x, a, h)."""
        total = np.zeros((self.visible.size, self.actions, self.hidden))
        for term in terms:
            total += math.prod(factor.at(self._columns) for factor in term)
        return self._with_end(total)

    def signals_of(self, choices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """All signals of some choices: for each, the place of its choice and its own number."""
        counts = self._firsts[choices + 1] - self._firsts[choices]
        return np.arange(len(choices)).repeat(counts), ranges(self._firsts[choices], counts)

    def by_kind(self, signals: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each matrix that some signals use, and the places of those signals."""
        for kind, places in grouped(self.kind[signals]):
            yield self.matrices[kind], places

    def posteriors(self, beliefs: np.ndarray, signals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The belief after each row's signal, and that signal's chance.

        After a signal of no chance, the belief is as if nothing had been known before.
        """
        moved = np.empty_like(beliefs)
        for matrix, places in self.by_kind(signals):
            moved[places] = beliefs[places] @ matrix
        sums = moved.sum(axis=1)
        moved[sums == 0] = self._unexpected[self.kind[signals[sums == 0]]]
        moved /= np.where(sums > 0, sums, 1)[:, None]
        return moved, sums * self.scale[signals]

    @cached_property
    def _unexpected(self) -> np.ndarray:
        return self.matrices.mean(axis=1)

    def rounding(self, values: np.ndarray, discount: float) -> float:
        """What a bound must allow for one product with the matrices, on values of this size."""
        error = (SAME + ROUNDING * self.hidden) * (largest(values) + largest(self.costs))
        return error / (1 - discount) if discount < 1 else error

    def work(self, rows: float, calls: float) -> float:
        """About the nanoseconds of some NumPy calls that take so many rows through a matrix."""
        return rows * (10 + self.hidden * (4 + self.hidden / 20)) + 15_000 * calls

    def backward(self, vectors: np.ndarray, signals: np.ndarray) -> np.ndarray:
        """M_e v for each row v and its signal e."""
        moved = np.empty_like(vectors)
        for matrix, places in self.by_kind(signals):
            moved[places] = vectors[places] @ matrix.T
        moved *= self.scale[signals, None]
        return moved

    def _with_end(self, array: np.ndarray) -> np.ndarray:
        return np.concatenate([array, np.zeros_like(array[: int(self.network.can_stop)])])

    def _states(self) -> tuple[np.ndarray, np.ndarray]:
        """The (x, h, variables) value indices, and which are valid.

        An invalid state, which nothing reaches, is replaced by a valid one with the same x.
        """
        space = self.network.states
        columns = self.visible.named(self.visible.multi_indices()[:, None])
        columns |= self._unseen.named(self._unseen.multi_indices()[None])
        states = np.stack(np.broadcast_arrays(*(columns[name] for name in space.names)), axis=-1)
        valid = space.index(states) >= 0
        twins = states[np.arange(len(states)), valid.argmax(axis=1)]
        return np.where(valid[..., None], states, twins[:, None]), valid

    def _list_signals(self, allowed: np.ndarray) -> None:
        """Set the signals and their matrices, from the joint distribution of all that follows."""
        network, hidden = self.network, self.hidden
        shape = *allowed.shape, hidden
        by_pair = {
            name: Tensor((_PAIR,), np.broadcast_to(column, shape)[allowed].reshape(-1))
            for name, column in self._columns.items()
        }
        names = [*network.observed, *network.outputs]
        tables = {
            key: Table(table.label, table.values, table.rows.take(by_pair), table.conditionals)
            for key, table in ancestry(network.lean, names).items()
        }
        if (block := merge(tables, names, _MOST_ENTRIES)) is None:
            raise ModelError(_TOO_MANY_ENTRIES)
        drawn = dict(zip(names, block.outcomes.T, strict=True))
        shown = [*network.observed, *(NEXT + name for name in self.visible.names)]
        ended = drawn.get(STOP, np.zeros(len(block.outcomes), np.int64))
        # What each joint outcome shows, and the next hidden value.
        seen, showing = distinct_rows(np.column_stack([*(drawn[n] for n in shown), ended]))
        unseen = [names.index(NEXT + name) for name in network.hidden]
        coming = self._unseen.index(block.outcomes[:, unseen])
        choices = np.flatnonzero(allowed)
        rows = block.rows.filled({_PAIR: len(choices) * hidden})
        if block.conditionals.counts[rows].sum() > _MOST_ENTRIES:
            raise ModelError(_TOO_MANY_ENTRIES)
        counts, entries = block.conditionals.entries(rows)
        outcomes = block.conditionals.outcomes[entries]
        place, now = np.divmod(np.arange(len(rows)), hidden)
        keys, signals = compact(
            (place * len(seen)).repeat(counts) + showing[outcomes], len(choices) * len(seen)
        )
        self.choice, seen = choices[keys // len(seen)], seen[keys % len(seen)]
        positions = (now * hidden).repeat(counts) + coming[outcomes]
        self._share_matrices(signals, positions, block.conditionals.probabilities[entries])
        self.told = np.flatnonzero(seen[:, -1] == 0)  # no memory moves when the episode ends
        self.target = np.full(len(seen), self.size - 1)
        self.target[self.told] = self.visible.index(seen[self.told, len(network.observed) : -1])
        x, action = np.divmod(self.choice, self.actions)
        own = self.visible.multi_indices(x), network.actions.multi_indices(action)
        self.seen = np.hstack([*own, seen[:, :-1]])[self.told]
        reads = *self.visible.names, *network.actions.names, *shown
        self.reads = {name: len(network.declared.values(name)) for name in reads}

    def _share_matrices(
        self, signals: np.ndarray, positions: np.ndarray, chances: np.ndarray
    ) -> None:
        """Set `scale`, `kind` and `matrices`, from the entries of every signal's matrix."""
        area = self.hidden**2
        self.scale = np.bincount(signals, chances) / self.hidden
        chances = chances / self.scale[signals]
        # Equal matrices have equal sums under random weights. The entries then confirm a match.
        marks = np.bincount(signals, chances * np.random.default_rng(0).random(area)[positions])
        _, firsts, kinds = np.unique(marks.round(10), return_index=True, return_inverse=True)
        if len(firsts) * area > _MOST_ENTRIES:
            raise ModelError(_TOO_MANY_ENTRIES)
        examples, every = firsts[kinds], np.arange(len(marks))
        flat = kinds[signals] * area + positions
        tried = np.bincount(flat, chances * (examples == every)[signals], len(firsts) * area)
        differs = np.bincount(signals, abs(tried[flat] - chances) > SAME * chances) > 0
        used, self.kind = np.unique(np.where(differs, every, examples), return_inverse=True)
        flat, own = self.kind[signals] * area + positions, np.isin(every, used)[signals]
        matrices = np.bincount(flat, chances * own, len(used) * area)
        self.matrices = matrices.reshape(-1, self.hidden, self.hidden)

    def _add_signals(self, choices: np.ndarray, targets: np.ndarray, rows: np.ndarray) -> None:
        """Add signals that lead from any hidden value to the weights in `rows`."""
        scale = rows.sum(axis=1)
        beliefs, kinds = np.unique(rows / scale[:, None], axis=0, return_inverse=True)
        self.choice, self.target = np.r_[self.choice, choices], np.r_[self.target, targets]
        self.scale = np.r_[self.scale, scale]
        self.kind = np.r_[self.kind, len(self.matrices) + kinds.reshape(-1)]
        self.matrices = np.concatenate([self.matrices, beliefs[:, None].repeat(self.hidden, 1)])


def grouped(keys: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each distinct key, and the places where it stands."""
    order = keys.argsort(kind="stable")
    for places in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(keys) else ():
        yield int(keys[places[0]]), places
