"""Fitting each part to its own columns of a log, and joining the fits into one `Model`."""

from collections.abc import Iterator, Sequence

import numpy as np

from wavemdp.core.factors.expectation import Term
from wavemdp.core.factors.tensor import Tensor
from wavemdp.core.language.builder import Builder
from wavemdp.core.language.declarations import NEXT, is_private
from wavemdp.core.language.model import Model
from wavemdp.core.log import Log
from wavemdp.core.structure import Structure
from wavemdp.core.support import memory, progress
from wavemdp.fitting.assembly import start_distribution
from wavemdp.fitting.costs.terms import scale
from wavemdp.fitting.fit import Fit, Fitter, episode_starts
from wavemdp.learning.parts.split import Kind, Member

_RIDGE = 1e-9  # of the mean diagonal: it only settles terms that the samples cannot tell apart


class PartsFitter:
    """Fits every kind of part, to the samples of all its copies."""

    def __init__(self, whole: Structure, kinds: Sequence[Kind]) -> None:
        self.whole, self.kinds = whole, kinds
        self._fitters = [Fitter(kind.structure) for kind in kinds]
        self.named = True  # whether the samples gave each part's own cost

    def fit(self, log: Log, search: bool = True) -> Iterator[tuple[Fit, Log]]:
        """Each kind's fit, with the samples behind it."""
        costs, actions = self._costs(log), log.action_indices
        places = {n: i for s in (log.space, log.action_space) for i, n in enumerate(s.names)}

        def stacked(columns: np.ndarray, names: list[list[str]]) -> np.ndarray:
            picked = columns[:, [[places[name] for name in each] for each in names]]
            return picked.reshape(-1, len(names[0]))  # by slot, and then by copy

        for done, (kind, fitter) in enumerate(zip(self.kinds, self._fitters, strict=True)):
            progress.report("Fitting the parts", done, len(self.kinds))
            states = [member.states for member in kind.members]
            acting = [member.actions for member in kind.members]
            own = Log(
                stacked(log.states, states),
                stacked(actions, acting) if acting[0] else None,
                np.column_stack([costs[member] for member in kind.members]).reshape(-1),
                stacked(log.next_states, states),
                space=kind.structure.states,
                action_space=kind.structure.actions,
            )
            with progress.watching(None):
                fit = fitter.fit(own, search=search)
            yield fit, own

    def joined(
        self, fits: Sequence[Fit], costs: Sequence[Sequence[Term]], log: Log, discount: float | None
    ) -> Model:
        """The whole network, from each kind's dynamics and cost. It starts where the log does."""
        whole, sign = self.whole, -1 if log.rewards else 1
        builder = Builder.over(whole.states, whole.actions, whole.groups, discount, log.rewards)
        total, done = list[Term](), set[str]()
        for kind, fit, terms in zip(self.kinds, fits, costs, strict=True):
            first, terms = kind.members[0], [[Tensor(t.axes, sign * t.data), *r] for t, *r in terms]
            for member in kind.members:
                pairs = [*zip(first.states, member.states, strict=True)]
                names = dict(pairs, **{NEXT + a: NEXT + b for a, b in pairs})
                names |= dict(zip(first.actions, member.actions, strict=True))
                names |= {key: f"{key}/{len(total)}" for key in fit.tables if is_private(key)}
                for key, table in fit.tables.items():
                    if names[key] not in done:  # a shared chain is fitted with each of its readers
                        builder.table(names[key], table.renamed(names))
                        done.add(names[key])
                total += [[each.renamed(names) for each in term] for term in terms]
        for rule in whole.allow_rules:
            builder.allow(rule)
        builder.cost("reward" if log.rewards else "cost", total)
        builder.start(start_distribution(whole.states, episode_starts(log)))
        return builder.model

    def _costs(self, log: Log) -> dict[Member, np.ndarray]:
        """Each part's cost in each slot: its named costs, if these add up to the total."""
        members, zeros = [each for kind in self.kinds for each in kind.members], np.zeros(len(log))
        own = {m: sum((log.metrics.get(name, zeros) for name in m.costs), zeros) for m in members}
        total, rounding = sum(own.values(), zeros), 1e-6 * abs(log.costs).max()
        for sign in 1, -1:  # named costs are in the structure's own sign, which may be of rewards
            if abs(sign * total - log.costs).max() <= rounding:
                self.named = True
                return {member: sign * costs for member, costs in own.items()}
        self.named = False
        return self._shares(log)

    def _shares(self, log: Log) -> dict[Member, np.ndarray]:
        """Split the total cost by least squares on each part's `_features`, which copies share.

        Every part is also charged what is left over, so its own fit can still find more terms.
        """
        columns = log.space.named(log.states) | log.action_space.named(log.action_indices)
        variables = {**log.space.variables, **log.action_space.variables}
        scaled = {name: scale(variables[name])[column] for name, column in columns.items()}
        features = {m: _features(m, scaled, len(log)) for k in self.kinds for m in k.members}
        by_kind = [np.sum([features[member] for member in k.members], axis=0) for k in self.kinds]
        width = sum(each.shape[1] for each in by_kind)
        memory.require(16 * width * (width + len(log)), "Splitting the cost among the parts")
        gram = (design := np.hstack(by_kind)).T @ design
        gram[np.diag_indices(width)] += _RIDGE * gram.trace() / width
        slopes = np.linalg.solve(gram, log.costs @ design)
        left = log.costs - design @ slopes
        pieces = np.split(slopes, np.cumsum([each.shape[1] for each in by_kind])[:-1])
        mean_free = left - left.mean()
        return {
            member: features[member] @ piece + mean_free
            for kind, piece in zip(self.kinds, pieces, strict=True)
            for member in kind.members
        }


def _features(member: Member, scaled: dict[str, np.ndarray], rows: int) -> np.ndarray:
    """The (rows, terms) products of up to two of a part's variables, each scaled to [0, 1]."""
    plain = np.column_stack(
        [np.ones(rows), *(scaled[n] for n in (*member.states, *member.actions))]
    )
    first, second = np.triu_indices(plain.shape[1])
    return plain[:, first] * plain[:, second]
