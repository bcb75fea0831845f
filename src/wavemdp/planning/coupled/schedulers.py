"""Policies that keep every limit in every slot, made of the arms' Q-values.

A part's score is minus its Q-value: this slot's cost, and then its value in the relaxation. The
limits themselves take the place of this slot's prices. Where choosing within them is a knapsack
problem, it helps to keep some of those prices, so there are several styles to try.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from wavemdp.core.factors.tensor import Tensor
from wavemdp.core.language.limits import Constraint
from wavemdp.core.policies.scores import ScorePolicy, TotalChoice, Usage
from wavemdp.planning.coupled.arms import Arm, Split
from wavemdp.planning.coupled.batches import Batch
from wavemdp.planning.coupled.prices import Optimum, Search

_ROUNDING = 1e-11  # of a state's Q-values; a smaller gain is rounding
# Under budgets, parts follow the policies of the relaxation's mixture, which tie at its prices.
# Each part's prices move by this share towards those at which its policy was found.
_SHIFT = 0.05
_LEAST_PRICE = 0.05  # a markup under which even a limit that is slack on average ranks the steps
_CLASS_GROWTH = 1.25  # from one class of a total that the policy tries to the next
_UNUSED = 1e-3  # of a total's mean; a class that holds less of it is not used
_SCORE_BITS = 30  # of scores that are added up, so that sums are exact, in C as in Python


class Style(NamedTuple):
    """How a slot's action is chosen.

    `charge` is the share of the limits' prices that ranks the actions. With None, parts rise
    step by step, where they gain most for each unit of price. `totals` is "best" to choose the
    total in each slot, "capped" to keep totals under their values in the relaxation, or "priced".
    """

    charge: float | None
    totals: Literal["best", "capped", "priced"]


class _QValues(NamedTuple):
    """A batch's Q-values without this slot's prices, and each arm that follows them, by kind."""

    batch: Batch
    q: np.ndarray
    followers: list[tuple[int, Arm]]


class Schedulers:
    """Makes the policy of each of the `styles`. The first is usually the best."""

    def __init__(self, search: Search, split: Split, optimum: Optimum) -> None:
        self._split, self._network, self._prices = split, split.network, optimum.prices
        self._usage = Usage(self._network.actions, self._network.limits)
        self._batches = [solver.batch for solver in search.solvers]
        self._acting = [batch for batch in self._batches if batch.arm.actions]
        self._has_levels = any(batch.own_actions > 2 for batch in self._acting)
        self._q_tables = list(self._q_values(search, optimum))
        upper = [row for c in split.couplings if c.kind == "limit" and c.sign > 0 for row in c.rows]
        self._floored = search.marked_up(optimum.prices, np.array(upper, np.int64), _LEAST_PRICE)
        used = optimum.shares @ optimum.planes.usage.maximum(0)
        # For each total, how much of its mean falls in each class, in the relaxation.
        self._weights = {
            c.total: used[c.rows].reshape(-1, split.classes[c.total][-1] + 1).sum(axis=0)
            for c in split.couplings
            if c.kind == "sum" and c.total
        }

    @cached_property
    def styles(self) -> list[Style]:
        limits, split = self._network.limits, self._split
        sizes = {float(np.ptp(term.data)) for limit in limits for term in limit.terms}
        simple = len(limits) == len(sizes) == 1 and not self._has_levels
        charges = [0.0] if simple or not limits else [None, 1.0, 0.0]
        styles = list[Style]()
        if len(split.totals) == len(split.deterministic) == 1:
            styles += [Style(charge, "best") for charge in charges if charge in (0, 1)]
        if split.deterministic and self._can_rest():
            styles += [Style(charge, "capped") for charge in dict.fromkeys([*charges, 1.0])]
        return styles + [Style(charge, "priced") for charge in charges]

    def policy(self, style: Style) -> ScorePolicy:
        """The policy of one style."""
        network, total = self._network, None
        limits = network.limits
        if style.totals == "best":
            scores, total = self._by_class(style.charge or 0.0)
        else:
            scores = []
            for table in self._q_tables:
                if table.batch.arm.actions:
                    gains = list(self._gains(table, style))
                    scores += [
                        Tensor((*a.states, *a.actions), gains[k]) for k, a in table.followers
                    ]
        if style.totals == "capped":
            limits = [
                *limits,
                *(self._cap(k) for k in self._weights if k in self._split.deterministic),
            ]
        # In the order of the actions, one count is served without sorting.
        places = {key: place for place, key in enumerate(network.actions.names)}
        scores.sort(key=lambda each: min(places.get(key, len(places)) for key in each.axes))
        given = network.states, network.actions, scores, network.allow_rules, limits, total
        return ScorePolicy(*given, upgrades=style.charge is None and self._has_levels)

    def _gains(self, table: _QValues, style: Style) -> np.ndarray:
        """Each kind's scores: 0 at rest, and above 0 for every action that gains.

        Totals are taken to be in their usual class.
        """
        batch, capped = table.batch, style.totals == "capped"
        q = table.q + self._charged(batch, "budget") + self._charged(batch, "sum") * (not capped)
        price = self._charged(batch, "limit", self._floored if style.charge is None else None)
        price += self._charged(batch, "sum") * capped
        usual = 0
        for key in batch.arm.totals:
            usual = usual * batch.sizes[key] + self._usual(key)
        q, price = (batch.by_totals(each)[..., usual] for each in (_finite(q), price))
        rest = self._rest(batch)
        gain, price = np.take_along_axis(q, rest, 2) - q, price - np.take_along_axis(price, rest, 2)
        gain[abs(gain) < _ROUNDING * abs(q)] = 0
        if style.charge is None:
            gain = _slopes(gain, price / self._slack_unit, self._largest_charge)
        elif style.charge:  # ranked by what is left, yet still taken whenever there is room
            gain += np.sign(gain) * 2 * self._largest_charge - style.charge * price * (gain != 0)
        return gain.reshape(len(q), *batch.own_sizes)

    def _by_class(self, charge: float) -> tuple[list[Tensor], TotalChoice]:
        """Scores for some classes of the one total, up to twice those that the relaxation uses."""
        ((key, classes),) = self._split.classes.items()
        used = (self._weights[key] > _UNUSED * self._weights[key].sum()).nonzero()[0]
        tried, last = [0], min(2 * int(used.max(initial=0)) + 4, int(classes[-1]))
        while tried[-1] < last:
            tried.append(min(max(int(tried[-1] * _CLASS_GROWTH), tried[-1] + 1), last))
        chosen = np.union1d(tried, [self._usual(key)])
        found = []
        for batch, q, _ in self._q_tables:
            q = _finite(q + self._charged(batch, "budget") + charge * self._charged(batch, "limit"))
            q = (q.min(axis=2, keepdims=True) - q).reshape(len(q), *batch.sizes.values())
            found.append(q[..., chosen] if batch.arm.totals and not batch.arm.hub_of else q)
        unit = 2.0 ** (np.frexp(max(abs(each).max() for each in found))[1] - _SCORE_BITS)
        scores = []
        for (batch, _, followers), each in zip(self._q_tables, found, strict=True):
            tables = list((each / unit).round() * unit)
            if batch.arm.hub_of:
                payoff = Tensor((*batch.arm.states, key), tables[0])
            elif batch.arm.actions or batch.arm.totals:
                scores += [
                    Tensor((*a.states, *a.actions, *a.totals), tables[k]) for k, a in followers
                ]
        tops = classes.searchsorted(chosen, "right") - 1
        spans = np.stack([np.append(0, tops[:-1] + 1), tops], axis=1)
        return scores, TotalChoice(key, list(self._terms(key)), spans, payoff)

    def _cap(self, total: str) -> Constraint:
        """The limit that keeps a total in its usual class or, if that is the last, at its mean."""
        classes = self._split.classes[total]
        top = int(classes.searchsorted(self._usual(total), "right")) - 1
        if top == len(classes) - 1:
            top = max(math.ceil(self._weights[total].sum() - _UNUSED), 1)
        return Constraint(f"The planned limit on {total}", list(self._terms(total)), -math.inf, top)

    def _usual(self, total: str) -> int:
        """The class that holds most of a total's mean, and at least that of its second value."""
        return int(max(self._weights[total].argmax(), self._split.classes[total][:2].max()))

    def _terms(self, total: str) -> Iterator[Tensor]:
        """Each arm's share of a total's value index, over the variables that it depends on."""
        for batch in self._batches:
            for use in () if batch.arm.hub_of else batch.uses:
                if (use.coupling.kind, use.coupling.total) == ("sum", total):
                    tables = batch.by_totals(use.amounts)[..., 0].reshape(-1, *batch.own_sizes)
                    for arms, table in zip(batch.kinds, tables, strict=True):
                        axes = *arms[0].states, *arms[0].actions
                        term = Tensor(axes, np.asarray(table)).trimmed()
                        for arm in arms:
                            yield term.renamed(
                                dict(zip(axes, arm.states + arm.actions, strict=True))
                            )

    def _can_rest(self) -> bool:
        """Whether all parts may always rest, and every total is then at its least."""
        if any(c.kind == "limit" and c.sign < 0 for c in self._split.couplings):
            return False
        for batch in self._batches:
            rest = self._rest(batch)[..., None]
            for use in () if batch.arm.hub_of else batch.uses:
                adds = (
                    use.coupling.kind == "sum" and use.coupling.total in self._split.deterministic
                )
                if adds and np.take_along_axis(batch.by_totals(use.amounts), rest, 2).any():
                    return False
        return True

    def _rest(self, batch: Batch) -> np.ndarray:
        """The (kinds, states, 1) allowed actions that use least of the limits."""
        if not (actions := batch.arm.actions):
            return np.zeros((*batch.shape[:2], 1), np.int64)
        sizes = [batch.sizes[key] for key in actions]
        order = np.ravel_multi_index(tuple(self._usage.ordered(actions).T), sizes)
        allowed = batch.by_totals(batch.costs).min(axis=3) < np.inf
        return order[allowed[..., order].argmax(axis=2)][..., None]

    @cached_property
    def _largest_charge(self) -> float:
        """No less than any action pays, over another, for limits and totals."""
        kinds = "limit", "sum"
        return max(sum(float(np.ptp(self._charged(b, k))) for k in kinds) for b in self._acting)

    @cached_property
    def _slack_unit(self) -> float:
        """Where nothing has a price, the largest floored charge, whose size is arbitrary; else 1.

        Dividing by it keeps the scores in the units of the costs.
        """
        if self._largest_charge:
            return 1.0
        charges = (self._charged(batch, "limit", self._floored) for batch in self._acting)
        return max(float(np.ptp(each)) for each in charges) or 1.0

    def _charged(self, batch: Batch, kind: str, prices: np.ndarray | None = None) -> np.ndarray:
        """What each pair pays in this slot for the couplings of one kind."""
        prices = self._prices if prices is None else prices
        paid = (use.paid(prices) for use in batch.uses if use.coupling.kind == kind)
        return sum(paid, np.zeros(batch.shape))

    def _q_values(self, search: Search, optimum: Optimum) -> Iterator[_QValues]:
        """One table for each batch or, where a budget binds, for each policy that it mixes."""
        prices, planes = optimum.prices, optimum.planes
        mixed = any(c.kind == "budget" and prices[c.rows.start] for c in self._split.couplings)
        for solver, groups in zip(search.solvers, search.groups, strict=True):
            batch, followers = solver.batch, dict[int, list[tuple[int, Arm]]]()
            for group in np.unique(groups):
                arms = [(k, arm) for k in (groups == group).nonzero()[0] for arm in batch.kinds[k]]
                own = planes.groups == group
                ends = optimum.shares[own].cumsum()[:-1] * len(arms)
                steps = planes.steps[own][ends.searchsorted(np.arange(len(arms)) + 0.5)]
                for step, arm in zip(steps.tolist(), arms, strict=True):
                    followers.setdefault(step if mixed else 0, []).append(arm)
            for step, arms in followers.items():
                shift = _SHIFT * mixed * (search.tried[step] - prices)
                solver.solve(prices + shift)
                yield _QValues(batch, batch.priced(shift) + solver.ahead()[0], arms)


def _slopes(gains: np.ndarray, prices: np.ndarray, unit: float) -> np.ndarray:
    """Each action's gain for each unit of price, over the one before it on the upper concave hull.

    Going down these slopes solves a multiple-choice knapsack but for its last step (Sinha and
    Zoltners 1979). Arrays are (kinds, states, actions), and 0 at rest. Actions off the hull keep
    their loss, or get 0. A step that is free counts as a thousandth of the `unit` of price.
    """
    slopes, previous = np.minimum(gains, 0), np.full((*gains.shape[:2], 1), np.inf)
    while (rising := gains > 0).any():
        each = np.where(rising, gains / np.maximum(prices, 1e-3 * unit or 1e-9), 0)
        best, moves = each.argmax(axis=2, keepdims=True), rising.any(axis=2, keepdims=True)
        previous = np.minimum(each.max(axis=2, keepdims=True), previous * (1 - 1e-9))
        slopes = np.where(moves & (np.arange(gains.shape[2]) == best), previous, slopes)
        gains = gains - moves * np.take_along_axis(gains, best, 2)
        prices = prices - np.take_along_axis(prices, best, 2)
    return slopes


def _finite(q: np.ndarray) -> np.ndarray:
    """Q-values in which what is not allowed is merely worse than all else in its state."""
    known = np.isfinite(q)
    worst = np.where(known, q, -np.inf).max(axis=2, keepdims=True)
    return np.where(known, q, 2 * worst - q.min(axis=2, keepdims=True))
