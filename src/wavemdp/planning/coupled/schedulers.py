"""Policies that keep every limit in every slot, made of the arms' Q-values.

A part's score is minus its Q-value: this slot's cost, and then its value in the relaxation. The
limits themselves take the place of this slot's prices. Where choosing within them is a knapsack
problem, it helps to keep some of those prices, so there are several styles to try.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from wavemdp.core.factors.tensor import Tensor
from wavemdp.core.language.limits import Constraint
from wavemdp.core.policies.scores import ScorePolicy, TotalChoice, Usage
from wavemdp.planning.coupled.arms import Arm, Coupling, Split
from wavemdp.planning.coupled.batches import Batch
from wavemdp.planning.coupled.prices import Optimum, Search

_NOISE = 1e-11  # of a state's Q-values; a smaller gain is rounding
# Under budgets, parts follow the policies of the relaxation's mixture, which tie at its prices.
# Each part's prices move by this share towards those that its policy was found at.
_LEAN = 0.05
_CLASS_GROWTH = 1.25  # from one class of a total that the policy tries to the next
_UNUSED = 1e-6  # of a total's mean; a class that holds less of it is not used


class Style(NamedTuple):
    """How a slot's action is chosen.

    `charge` is the share of the limits' prices that ranks the actions, or None to rank them by
    their gain for each unit of price. `totals` is "best" to choose the total in each slot,
    "capped" to keep totals under their values in the relaxation, or "priced".
    """

    charge: float | None = 0.0
    totals: str = "priced"


class Schedulers:
    """Makes the policy of each of the `styles`. The first is usually the best."""

    def __init__(self, search: Search, split: Split, optimum: Optimum) -> None:
        self._split, self._prices, network = split, optimum.prices, split.network
        self._usage = Usage(network.actions, network.limits)
        self._tables = list(self._q_values(search, optimum))
        self._sums = {c.total: c for c in split.couplings if c.kind == "sum" and c.total}
        self._terms = {key: list(self._own_terms(search, c)) for key, c in self._sums.items()}
        # How much of each total's mean falls in each class, in the relaxation.
        self._weights = {}
        for key, coupling in self._sums.items():
            used = optimum.usage[:, coupling.rows.start : coupling.rows.stop].maximum(0).sum(axis=0)
            self._weights[key] = used.reshape(-1, split.classes[key][-1] + 1).sum(axis=0)
        batches = [solver.batch for solver in search.solvers if solver.batch.arm.actions]
        sides = [c for c in split.couplings if c.kind == "limit"]
        simple = all(math.prod(self._action_sizes(batch)) <= 2 for batch in batches)
        counts = all(len(np.unique(term.data)) <= 2 for c in network.limits for term in c.terms[:1])
        spans = {float(np.ptp(t.data)) for c in network.limits[:1] for t in c.terms}
        knapsack = bool(sides) and not (
            simple and counts and len(network.limits) == len(spans) == 1
        )
        charges = [1.0, None, 0.5, 0.0] if knapsack else [0.0]
        self.styles = [Style(charge) for charge in charges]
        if split.settled:
            if all(c.sign > 0 for c in sides) and all(map(self._can_rest, batches)):
                self.styles = [
                    Style(c, "capped") for c in {1.0: 0, **dict.fromkeys(charges), 0.0: 0}
                ] + self.styles
            if len(split.totals) == 1:
                self.styles = [Style(c, "best") for c in (0.0, 1.0)[: 1 + knapsack]] + self.styles

    def policy(self, style: Style) -> ScorePolicy:
        """The policy of one style."""
        split, network = self._split, self._split.network
        limits, scores, total = list(network.limits), list[Tensor](), None
        if style.totals == "best":
            return self._best_total(style)
        for batch, q, members in self._tables:
            if batch.arm.actions:
                tables = self._ranked(batch, q, style)
                scores += [Tensor((*a.states, *a.actions), tables[k]) for k, a in members]
        for key in split.totals if style.totals == "capped" else ():
            if key in split.settled:
                classes, weights = split.classes[key], self._weights[key]
                top = classes.searchsorted(weights.argmax(), "right") - 1
                top = math.ceil(weights.sum() - _UNUSED) if top == len(classes) - 1 else top
                label = f"The planned limit on {key}"
                limits.append(Constraint(label, self._terms[key], -math.inf, float(top)))
        own = limits if len(limits) > len(network.limits) else network.limits
        given = network.states, network.actions, self._in_order(scores), network.allow_rules
        return ScorePolicy(*given, own, total)

    def _best_total(self, style: Style) -> ScorePolicy:
        """The policy that chooses the total in each slot, among classes up to twice those used."""
        split, network = self._split, self._split.network
        ((key, classes),) = split.classes.items()
        weights = self._weights[key]
        used = (weights > _UNUSED * weights.sum()).nonzero()[0]
        last = min(2 * int(used.max(initial=0)) + 4, int(classes[-1]))
        tried = [0]
        while tried[-1] < last:
            tried.append(min(max(int(tried[-1] * _CLASS_GROWTH), tried[-1] + 1), last))
        chosen = np.union1d(tried, weights.argsort()[-2:].clip(0, last))
        tops = classes.searchsorted(chosen, "right") - 1
        scores, payoff = [], None
        for batch, q, members in self._tables:
            cost = q + self._charged(batch, "budget") + self._charged(batch, "limit") * style.charge
            cost = self._finite(cost).reshape(len(q), *batch.sizes.values())
            if batch.arm.hub_of:
                payoff = Tensor((*batch.arm.states, key), -cost[0])
            elif batch.arm.actions or batch.arm.totals:
                tables = list(-cost[..., chosen] if batch.arm.totals else -cost)
                scores += [
                    Tensor((*a.states, *a.actions, *a.totals), tables[k]) for k, a in members
                ]
        assert payoff is not None
        spans = np.stack([np.append(0, tops[:-1] + 1), tops], axis=1)
        given = network.states, network.actions, self._in_order(scores), network.allow_rules
        return ScorePolicy(
            *given, network.limits, TotalChoice(key, self._terms[key], spans, payoff)
        )

    def _ranked(self, batch: Batch, q: np.ndarray, style: Style) -> list[np.ndarray]:
        """Each kind's scores: 0 at rest, and above 0 for every action that gains.

        Totals are taken to be in their most used class.
        """
        capped = style.totals == "capped"
        q = q + self._charged(batch, "budget") + self._charged(batch, "sum") * (not capped)
        price = self._charged(batch, "limit") + self._charged(batch, "sum") * capped
        classes = tuple(self._weights[key].argmax() for key in batch.arm.totals)
        shape = *batch.shape[:2], -1, *(batch.sizes[key] for key in batch.arm.totals)
        q, price = (x.reshape(shape)[(..., *classes)] for x in (self._finite(q), price))
        order = np.ravel_multi_index(
            self._usage.ordered(batch.arm.actions).T, self._action_sizes(batch)
        )
        rest = order[self._allowed(batch)[..., order].argmax(axis=2)][..., None]
        gain = np.take_along_axis(q, rest, 2) - q
        gain[abs(gain) < _NOISE * abs(q)] = 0
        price = price - np.take_along_axis(price, rest, 2)
        if style.charge is None:
            gain = gain / np.maximum(price, 1e-3 * abs(self._prices).max(initial=0) or 1)
        elif style.charge:
            net = gain - style.charge * price
            gain = np.where(
                gain > 0,
                net + 2 * self._dearest,
                np.minimum(net - 2 * self._dearest, 0) * (gain < 0),
            )
        sizes = list(batch.sizes.values())[: len(batch.sizes) - len(classes)]
        return list(gain.reshape(len(q), *sizes))

    @property
    def _dearest(self) -> float:
        """More than any action pays for limits and totals."""
        if not hasattr(self, "_most"):
            self._most = max(
                float(np.ptp(self._charged(b, "limit")) + np.ptp(self._charged(b, "sum")))
                for b, _, _ in self._tables
                if b.arm.actions
            )
        return self._most

    def _charged(self, batch: Batch, kind: str) -> np.ndarray:
        """What each pair pays in this slot for the couplings of one kind."""
        uses = (use for use in batch.uses if use.coupling.kind == kind)
        paid = (use.amounts * self._prices[use.firsts + use.offsets] for use in uses)
        return sum(paid, np.zeros(batch.shape))

    def _q_values(
        self, search: Search, optimum: Optimum
    ) -> Iterator[tuple[Batch, np.ndarray, list[tuple[int, Arm]]]]:
        """Batches' Q-values without this slot's prices, each with the arms that follow them."""
        budgets = [c.rows.start for c in self._split.couplings if c.kind == "budget"]
        mixed = bool(optimum.prices[budgets].any())
        for solver, groups in zip(search.solvers, search.groups, strict=True):
            batch, followers = solver.batch, dict[int, list[tuple[int, Arm]]]()
            for group in np.unique(groups):
                arms = [(k, arm) for k in (groups == group).nonzero()[0] for arm in batch.kinds[k]]
                planes = (optimum.groups == group).nonzero()[0] if mixed else [-1]
                ends = np.cumsum(optimum.shares[planes]) * len(arms) if mixed else [len(arms)]
                for plane, own in zip(
                    planes,
                    np.split(np.arange(len(arms)), np.round(ends[:-1]).astype(int)),
                    strict=True,
                ):
                    key = id(optimum.found_at[plane]) if mixed else 0
                    followers.setdefault(key, []).extend(arms[i] for i in own)
            found_at = {id(each): each for each in optimum.found_at}
            for key, members in followers.items():
                if members:
                    lean = _LEAN * (found_at[key] - optimum.prices) if mixed else 0 * optimum.prices
                    solver.solve(optimum.prices + lean)
                    yield batch, batch.priced(lean) + solver.ahead()[0], members

    def _own_terms(self, search: Search, coupling: Coupling) -> Iterator[Tensor]:
        """Each arm's share of a total's value index, over the variables that it depends on."""
        for batch in (solver.batch for solver in search.solvers if not solver.batch.arm.hub_of):
            for use in batch.uses:
                if use.coupling is coupling:
                    axes = tuple(map(str, range(len(batch.sizes) - len(batch.arm.totals))))
                    own = use.amounts.reshape(
                        len(batch.kinds), *list(batch.sizes.values())[: len(axes)], -1
                    )[..., 0]
                    for arms, table in zip(batch.kinds, own, strict=True):
                        term = Tensor(axes, np.asarray(table)).trimmed()
                        for arm in arms:
                            yield term.renamed(
                                dict(zip(axes, (*arm.states, *arm.actions), strict=True))
                            )

    def _can_rest(self, batch: Batch) -> bool:
        """Whether an arm's resting action is always allowed, and adds nothing to any total."""
        rest = np.ravel_multi_index(
            self._usage.ordered(batch.arm.actions)[0], self._action_sizes(batch)
        )
        shape = *batch.shape[:2], math.prod(self._action_sizes(batch)), -1
        adds = (
            use.amounts.reshape(shape)[:, :, rest]
            for use in batch.uses
            if use.coupling.kind == "sum"
        )
        return bool(self._allowed(batch)[..., rest].all()) and not any(each.any() for each in adds)

    def _allowed(self, batch: Batch) -> np.ndarray:
        """Which of its own actions each kind may take in each state, at some totals."""
        shape = *batch.shape[:2], math.prod(self._action_sizes(batch)), -1
        return np.isfinite(batch.costs).reshape(shape).any(axis=3)

    @staticmethod
    def _action_sizes(batch: Batch) -> list[int]:
        return [batch.sizes[key] for key in batch.arm.actions]

    @staticmethod
    def _finite(q: np.ndarray) -> np.ndarray:
        """Q-values in which what is not allowed is merely worse than all else in its state."""
        known = np.isfinite(q)
        worst = np.where(known, q, -np.inf).max(axis=2, keepdims=True)
        return np.where(known, q, 2 * worst - q.min(axis=2, keepdims=True) + 1)

    def _in_order(self, scores: list[Tensor]) -> list[Tensor]:
        """Scores in the order of their actions, which lets one count be served without sorting."""
        places = {key: place for place, key in enumerate(self._split.network.actions.names)}
        return sorted(scores, key=lambda each: min(places.get(k, len(places)) for k in each.axes))
