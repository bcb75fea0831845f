"""Acting on the fit as if what is still uncertain would turn out well.

Each fitted table, with the actions, has a count n for each of its rows. With K such tables, the
plan minimises the long-run sum of

    cost - sum over the tables of (NOISE * sd / sqrt(1 + n) + RANGE * excess / (1 + n)) / sqrt(K),

where sd is the costs' mean absolute deviation, and excess is their recent mean less their least.
These are the two terms of Bernstein's bound (Azar, Osband and Munos 2017). A table's next state is
uncertain too, which matters most where the plan sees no way out of trouble. So when it acts, the
learner takes a further ESCAPE * (V(state) - a good state's V) / (1 + the least n) off each Q-value.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from wavemdp.core.factors.expectation import Term
from wavemdp.core.factors.tensor import Tensor
from wavemdp.core.log import Log
from wavemdp.core.lookahead import TIE, Lookahead
from wavemdp.core.operator import Operator
from wavemdp.core.source import Indices, Source
from wavemdp.core.structure import Structure
from wavemdp.core.support.compiling import kernel
from wavemdp.fitting.assembly import assembled
from wavemdp.fitting.costs.terms import merge_terms
from wavemdp.fitting.dataset import MOST_CELLS, MOST_TERM_CELLS
from wavemdp.fitting.evidence import allowed_by_masks
from wavemdp.fitting.fit import Fit, Fitter, episode_starts
from wavemdp.learning.model_based.replanning import Replanner

# Far below what the bounds would prove, as tuned on seven networks of about 1,000 states.
NOISE, RANGE, ESCAPE = 0.5, 1.25, 0.1
_GOOD = 0.25  # the quantile of V, over the states visited, that stands for a good state
_JUDGED_ROWS = 500  # spread over the log, from which that quantile is taken
# The plan looks ahead for a quarter of the slots so far, within these limits.
_LOOKAHEAD, _SHORTEST, _LONGEST = 0.25, 20, 2000
_PLANNING_ERROR = 0.01  # of sd
_BLOCK_PAIRS = 2048  # whose Q-values are worked out together, when the first is needed


class Optimism(NamedTuple):
    """The counts of a fit's tables, and the two weights of the bonus that each gives."""

    counts: list[Tensor]
    noise: float
    range: float

    @classmethod
    def of(cls, structure: Structure, fit: Fit, costs: np.ndarray) -> "Optimism":
        """For a fit to samples with these `costs`, in the order in which they were paid."""
        given, acting = (*structure.states.names, *structure.actions.names), structure.actions.names
        read = [table.parents for table in fit.tables.values()]
        scopes = set()
        for names in *read, *((name,) for name in structure.states.names), acting[:1]:
            choices = (tuple(n for n in given if n in each) for each in ((*names, *acting), names))
            scopes.add(next((c for c in choices if fit.rows.table_size(c) <= MOST_TERM_CELLS), ()))
        counts = [fit.rows.totals(scope) for scope in sorted(scopes - {acting} or scopes)]
        share, excess = len(counts) ** -0.5, costs[len(costs) // 2 :].mean() - costs.min()
        spread = abs(costs - costs.mean()).mean() or abs(costs[0]) or 1.0
        return cls(counts, NOISE * share * spread, RANGE * share * (excess or spread))

    def terms(self) -> list[list[Tensor]]:
        """Minus the bonus, as terms of a cost."""
        counts = [(each.axes, 1 + each.data) for each in self.counts]
        return [
            [Tensor(a, np.asarray(-self.noise / np.sqrt(n) - self.range / n))] for a, n in counts
        ]


def lookahead_discount(log: Log, discount: float) -> float:
    """The discount to plan with. That of the task counts only if episodes end."""
    slots = min(max(_LOOKAHEAD * len(log), _SHORTEST), _LONGEST)
    cuts = len(episode_starts(log)) - 1 - log.terminated[:-1].sum()
    return float(min(1 - 1 / slots, 1 - cuts / len(log), discount if log.terminated.any() else 1))


class Optimist:
    """Chooses a source's actions by its latest plan, with counts that grow in every slot."""

    growth, pain_growth = 1.5, 1.25  # of the samples and of the pain, between two plans

    def __init__(self, source: Source, discount: float, rng: np.random.Generator) -> None:
        self._source, self._discount, self._rng = source, discount, rng
        self._fitter, self._planner = Fitter(source.structure), Replanner()
        self._block_size = max(_BLOCK_PAIRS // source.structure.actions.size, 1)
        self._blocks: dict[int, tuple[np.ndarray, np.ndarray, np.ndarray]] = {}
        self._plan: Lookahead | None = None

    def replan(self, log: Log, masks: Mapping[int, np.ndarray], search: bool) -> None:
        """Fit all samples so far, with a new `search` for the fit's form if asked, and plan."""
        structure = self._source.structure
        fit = self._fitter.fit(replace(log, metrics={}), search=search)
        optimism = self._optimism = Optimism.of(structure, fit, log.costs)
        bonus = optimism.terms()
        # The usual bonus is taken back, or it would be a reason to put off the end of an episode.
        usual = -sum(np.average(fit.rows.read(each), weights=fit.rows.weights) for (each,) in bonus)
        flat = len(structure.states.names) == 1 and not structure.known
        cost = _untried_as_least(structure, fit) if flat else fit.cost
        costs = merge_terms([*cost, *bonus, [Tensor((), np.array(usual))]])
        model = assembled(structure, fit.tables, costs, allowed_by_masks(structure, masks))
        discount, operator = lookahead_discount(log, self._discount), Operator.of(model.network)
        tol = _PLANNING_ERROR * optimism.noise / NOISE
        values = self._planner.values(operator, discount, tol, len(log) // 2)
        plan = self._plan = Lookahead(model, values, discount)
        visited = log.states[:: 1 + len(log) // _JUDGED_ROWS]
        self._good = np.quantile(plan.q(visited, 0).min(axis=1), _GOOD)
        self._counts = 1 + np.concatenate([each.data.reshape(-1) for each in optimism.counts])
        self._planned_counts, self._places = self._counts.copy(), _places(optimism.counts)
        self._blocks.clear()

    def choose(self, state: Indices) -> Indices:
        """The action to take now. Before the first plan, it is a random one."""
        source = self._source
        if self._plan is None:
            return source.joint_actions[self._rng.choice(source.allowed().nonzero()[0])]
        block, row = divmod(source.state_number(state), self._block_size)
        q, places, stakes = self._blocks.get(block) or self._block(self._plan, block)
        weights = self._optimism.noise, self._optimism.range, stakes[row]
        given = q[row], places[row], source.allowed(), self._counts, self._planned_counts
        return source.joint_actions[_choose(*given, *weights)]

    def _block(self, plan: Lookahead, block: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For some neighbouring states, the first arguments of `_choose`."""
        states, actions = self._source.structure.states, self._source.structure.actions
        first = block * self._block_size
        indices = states.multi_indices(np.arange(first, min(first + self._block_size, states.size)))
        columns = states.named(indices[:, None]) | actions.named(actions.multi_indices())
        q = plan.q(indices, 0)
        q = np.ascontiguousarray(q + TIE * self._optimism.noise * self._rng.random(q.shape))
        places = np.empty((*q.shape, len(self._places)), np.int64)
        for table, each in enumerate(self._places):
            places[..., table] = each.at(columns)
        self._blocks[block] = q, places, ESCAPE * (q.min(axis=1) - self._good).clip(0)
        return self._blocks[block]


def _untried_as_least(structure: Structure, fit: Fit) -> Sequence[Term]:
    """The fitted cost, but the least seen at untried pairs: a state's flat number tells nothing."""
    pair = (*structure.states.names, *structure.actions.names)
    if fit.rows.table_size(pair) > MOST_CELLS:
        return fit.cost
    tried = 1.0 * (fit.rows.totals(pair).data > 0)
    untried = Tensor(pair, (1 - tried) * fit.rows.costs.min())
    return [*([*term, Tensor(pair, tried)] for term in fit.cost), [untried]]


def _places(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Where each entry of some tensors lies, once they are flattened and joined."""
    firsts = np.cumsum([0, *(each.data.size for each in tensors)])
    return [
        Tensor(each.axes, np.arange(first, first + each.data.size).reshape(each.data.shape))
        for each, first in zip(tensors, firsts, strict=False)
    ]


@kernel
def _choose(
    q: np.ndarray,
    places: np.ndarray,
    allowed: np.ndarray,
    counts: np.ndarray,
    planned: np.ndarray,
    noise: float,
    span: float,
    stake: float,
) -> int:
    """The allowed action of least Q, with the bonus brought up to date. It is then counted.

    `places` has shape (actions, tables), and points into `counts`, which holds 1 + n. `planned` is
    what that was when `q` was planned.
    """
    best, lowest = -1, np.inf
    for action in range(len(q)):
        if allowed[action]:
            value, least = q[action], np.inf
            for table in range(places.shape[1]):
                now, then = counts[places[action, table]], planned[places[action, table]]
                value += noise * (1 / np.sqrt(then) - 1 / np.sqrt(now)) + span * (
                    1 / then - 1 / now
                )
                least = min(least, now)
            value -= stake / least
            if best < 0 or value < lowest:
                best, lowest = action, value
    for table in range(places.shape[1]):
        counts[places[best, table]] += 1
    return best
