"""Acting on the fit as if what is still uncertain would turn out well.

An action in a state has a count n. It is the least of several: how often the joint action was
taken, and how often each action variable's value was taken with each state variable's value.
The plan is optimistic where n is small, in two ways.

It adds one lucky sample to the n real ones, so that with chance 1 / (1 + n) some variable moves a
level in the best direction (see `backup`; Araya-Lopez, Thomas and Buffet 2012). That is worth much
where a run of luck would lead out of trouble, and little where all goes well already.

It also takes a bonus off the cost, for a cost not yet seen and for one seen through noise:

    bonus = novelty / (1 + n)^3 + NOISE * sd / sqrt(1 + n),
    novelty = max(HOPE * excess, CURIOSITY * sqrt(slots) * spread).

Here sd is that of the fitted cost's errors, and excess is the costs' recent mean less their least.
The excess vanishes once the learner rests in the best place that it knows. The spread of the costs
over the distinct transitions seen does not, so a way out that looks costly is tried in the end.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from wavemdp.core.factors.expectation import Term
from wavemdp.core.factors.tensor import Tensor
from wavemdp.core.log import Log
from wavemdp.core.lookahead import TIE
from wavemdp.core.source import Indices, Source
from wavemdp.core.structure import Structure
from wavemdp.core.support.compiling import inlined, kernel
from wavemdp.fitting.assembly import assembled
from wavemdp.fitting.costs.terms import evaluate
from wavemdp.fitting.dataset import ACTION, MOST_CELLS, Dataset
from wavemdp.fitting.evidence import allowed_by_masks
from wavemdp.fitting.fit import Fit, Fitter, restart_rate
from wavemdp.learning.model_based.replanning import backups, stretch
from wavemdp.learning.online.backup import OptimisticOperator

# HOPE is over 1, so that an untried action looks better than the least cost seen; the cube ends
# that after a try or two. Ordered levels need less, since the fit tells what an unseen one costs.
_HOPE, _ORDERED_HOPE = 1.5, 0.3
_CURIOSITY = 0.05  # after 400 slots, something untried is worth one spread of the costs
_NOISE = 0.5  # far below what a confidence bound would prove, which would explore too long
# The plan looks ahead for a quarter of the slots so far, within these limits.
_LOOKAHEAD, _SHORTEST, _LONGEST = 0.25, 20, 2000
# Between two fits it is made again for the new counts, or it would seek a bonus that is gone.
_PLAN_GROWTH, _FEWEST_STEPS = 0.03, 10
_FEWEST_PAID_STEPS = 100  # early plans get the backups of this many, as their errors cost most
_PLANNING_ERROR = 0.01  # in a slot, as a share of the costs' spread
_BLOCK_PAIRS = 2048  # whose Q-values are worked out together, when the first is needed

_Block = tuple[np.ndarray, np.ndarray, np.ndarray]


def lookahead_discount(log: Log, discount: float) -> float:
    """The discount to plan with. That of the task counts only if episodes end."""
    slots = min(max(_LOOKAHEAD * len(log), _SHORTEST), _LONGEST)
    return min(1 - 1 / slots, 1 - restart_rate(log), discount if log.terminated.any() else 1.0)


class Counts:
    """The small tables of counts of which n is the least, joined in the one array `tries`.

    That holds 1 + the count. A tensor in `places` says where the entries of one table lie in it.
    """

    def __init__(self, structure: Structure, rows: Dataset) -> None:
        states, actions = structure.states.names, structure.actions.names
        scopes = [(ACTION,), *((state, action) for state in states for action in actions)]
        tables = [rows.totals(scope) for scope in scopes]
        self.tries = 1 + np.concatenate([each.data.ravel() for each in tables])
        ends = np.cumsum([each.data.size for each in tables])
        self.places = [
            Tensor(each.axes, np.arange(end - each.data.size, end).reshape(each.data.shape))
            for each, end in zip(tables, ends, strict=True)
        ]

    def least(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        """1 + n at some values, by the tables that read no other variables."""
        usable = (each for each in self.places if columns.keys() >= set(each.axes))
        return reduce(np.minimum, (Tensor(p.axes, self.tries[p.data]).at(columns) for p in usable))


class Optimist:
    """Chooses a source's actions by its latest plan, with counts that grow in every slot."""

    growth, squares_growth = 1.3, 1.25  # of the samples and the squared costs, between two fits

    def __init__(self, source: Source, discount: float, rng: np.random.Generator) -> None:
        self._source, self._discount, self._rng = source, discount, rng
        self._fitter, actions = Fitter(source.structure), source.structure.actions
        self._actions = actions.named(actions.multi_indices()) | {ACTION: np.arange(actions.size)}
        self._action_ranks = actions.ranks(actions.multi_indices())
        self._block_size = max(_BLOCK_PAIRS // actions.size, 1)
        self._blocks: dict[int, _Block] = {}
        self._stored_axes: object = None  # over which the values run; None before the first fit

    def replan(self, log: Log, masks: Mapping[int, np.ndarray], search: bool) -> None:
        """Fit all samples so far, with a new `search` for the fit's form if asked, and plan."""
        structure, costs = self._source.structure, log.costs
        fit = self._fitter.fit(replace(log, metrics={}), search=search)
        rows = fit.rows.with_joint(ACTION, structure.actions)
        errors = rows.costs - sum(evaluate(term, rows) for term in fit.cost)
        recent = costs[len(log) // 2 :].mean()
        # An environment's one number for the whole state may have no order, as in a maze.
        ordered = structure.known or len(structure.states.names) > 1
        cost = fit.cost if ordered else _untried_at(recent, structure, fit)
        model = assembled(structure, fit.tables, cost, allowed_by_masks(structure, masks))
        operator = self._operator = OptimisticOperator(model.network, rows, errors, ordered)
        if operator.stored_axes != self._stored_axes:
            self._stored_axes, self._values = operator.stored_axes, np.zeros(operator.size)
        self._counts, self._weights = Counts(structure, rows), rows.weights
        self._spread = abs(rows.costs - np.median(rows.costs)).mean() or abs(costs[0]) or 1.0
        self._novelty = max(
            (_ORDERED_HOPE if ordered else _HOPE) * (recent - costs.min() or self._spread),
            _CURIOSITY * np.sqrt(len(log)) * self._spread,
        )
        self._noise = _NOISE * np.sqrt((rows.weights @ errors**2 + rows.scatter.sum()) / len(log))
        self._samples, self._lookahead = len(log), lookahead_discount(log, self._discount)
        self._plan()

    def choose(self, state: Indices) -> Indices:
        """The action to take now. Before the first fit, it is a random one."""
        source = self._source
        if self._stored_axes is None:
            return source.joint_actions[self._rng.choice(source.allowed().nonzero()[0])]
        if self._samples >= self._plan_due:
            self._plan()
        self._samples += 1
        block, row = divmod(source.state_number(state), self._block_size)
        q, savings, places = self._blocks.get(block) or self._block(block)
        given = q[row], savings[row], places[row], source.allowed(), self._counts.tries
        return source.joint_actions[_choose(*given, self._novelty, self._noise)]

    def _plan(self) -> None:
        """Value iteration for the counts of now, from the values of the last plan."""
        operator, pairs = self._operator, self._operator.states * self._operator.actions
        actions = {name: column[:, None] for name, column in self._actions.items()}
        tries = np.broadcast_to(self._counts.least(operator.levels | actions), operator.rows.shape)
        bonus = _bonus(tries, self._novelty, self._noise)
        # The usual bonus is taken back, or it would be a reason to put off the end of an episode.
        operator.bonus = bonus - np.average(bonus[operator.sampled], weights=self._weights)
        operator.luck = 1 / tries
        steps = max(stretch(self._samples, _PLAN_GROWTH, pairs), _FEWEST_STEPS)
        # A start from nothing, as after loading, has the backups of all slots to make up for.
        paid = max(steps if self._values.any() else self._samples, _FEWEST_PAID_STEPS)
        for _ in range(backups(paid, pairs)):
            before, self._values = self._values, operator.backup(self._values, self._lookahead)[0]
            change = self._values - before  # where no episode ends, a common change is harmless
            error = abs(change).max() if operator.can_stop else np.ptp(change)
            if error < _PLANNING_ERROR * self._spread:
                break
        self._plan_due = self._samples + steps
        self._blocks.clear()

    def _block(self, block: int) -> _Block:
        """The first three arguments of `_choose`, for a run of states."""
        states, operator = self._source.structure.states, self._operator
        first = block * self._block_size
        indices = states.multi_indices(np.arange(first, min(first + self._block_size, states.size)))
        positions = [states.names.index(name) for name in operator.space.names]
        stored = operator.space.index(indices[:, positions])
        ranks = states.ranks(indices[:, None]) | self._action_ranks
        q = operator.expected.T[stored]
        q += TIE * self._spread * self._rng.random(q.shape)
        for term in operator.terms():
            q += reduce(np.multiply, (factor.at(ranks) for factor in term))
        columns = states.named(indices[:, None]) | self._actions
        places = np.empty((*q.shape, len(self._counts.places)), np.int64)
        for table, each in enumerate(self._counts.places):
            places[..., table] = each.at(columns)
        savings = np.ascontiguousarray(operator.saving.T[stored])
        self._blocks[block] = np.ascontiguousarray(q), savings, places
        return self._blocks[block]


def _untried_at(usual: float, structure: Structure, fit: Fit) -> Sequence[Term]:
    """The fitted cost, but a `usual` one for each action that was never tried in its state."""
    pair = (*structure.states.names, *structure.actions.names)
    if fit.rows.table_size(pair) > MOST_CELLS:
        return fit.cost
    tried = 1.0 * (fit.rows.totals(pair).data > 0)
    return [
        *([*term, Tensor(pair, tried)] for term in fit.cost),
        [Tensor(pair, (1 - tried) * usual)],
    ]


def _bonus(tries: Any, novelty: float, noise: float) -> Any:
    """The bonus at 1 + n `tries`, which is a number or an array."""
    return novelty / (tries * tries * tries) + noise / np.sqrt(tries)


_compiled_bonus = inlined(_bonus)


@kernel
def _choose(
    q: np.ndarray,
    savings: np.ndarray,
    places: np.ndarray,
    allowed: np.ndarray,
    tries: np.ndarray,
    novelty: float,
    noise: float,
) -> int:
    """The allowed action of least Q, after the optimism at the latest counts. It is then counted.

    `q` has none of this slot's optimism. `places` is (actions, tables), and points into `tries`.
    """
    best, lowest = -1, np.inf
    for action in range(len(q)):
        if allowed[action]:
            least = np.inf
            for table in range(places.shape[1]):
                least = min(least, tries[places[action, table]])
            value = q[action] - savings[action] / least - _compiled_bonus(least, novelty, noise)
            if best < 0 or value < lowest:
                best, lowest = action, value
    for table in range(places.shape[1]):
        tries[places[best, table]] += 1
    return best
