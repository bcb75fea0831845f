"""Optimism for a network of many parts: each has its own bonus, and prices share the limits.

The planner of such networks takes an ordinary model, so all the optimism lies in the cost. Each of
a part's K fitted tables has a count n for each combination of what it reads and of the actions.
The cost is lowered by

    sum over the tables of (NOISE * spread / sqrt(1 + n) + RANGE * excess / (1 + n)) / sqrt(K),

where spread is the costs' mean absolute deviation, and excess is their recent mean less their
least. These are the two terms of Bernstein's bound (Azar, Osband and Munos 2017).
"""

from collections.abc import Mapping

import numpy as np

from wavemdp.core.factors.expectation import Term
from wavemdp.core.factors.tensor import Tensor
from wavemdp.core.log import Log
from wavemdp.core.policies.randoms import RandomActions
from wavemdp.core.policies.scores import ScorePolicy
from wavemdp.core.source import Indices
from wavemdp.core.structure import Structure
from wavemdp.fitting.costs.terms import merge_terms
from wavemdp.fitting.dataset import MOST_TERM_CELLS
from wavemdp.fitting.fit import Fit
from wavemdp.learning.online.optimism import lookahead_discount
from wavemdp.learning.parts.fit import PartsFitter
from wavemdp.learning.parts.split import kinds_of
from wavemdp.planning.coupled import relax

_NOISE, _RANGE = 0.5, 1.25  # far below what the bound would prove, which would explore too long


class PartsOptimist:
    """Chooses actions by the relaxation of its latest optimistic fit."""

    growth = squares_growth = 2.0  # between two plans, each of which fits every part

    def __init__(self, structure: Structure, rng: np.random.Generator) -> None:
        self._fitter = PartsFitter(structure, kinds_of(structure))
        self._random = RandomActions(
            structure.states, structure.actions, structure.allow_rules, rng
        )
        self.policy: ScorePolicy | None = None

    def replan(self, log: Log, masks: Mapping[int, np.ndarray], search: bool) -> None:
        """Fit all samples so far, with a new `search` for the fit's form if asked, and plan."""
        fits, costs = [], []
        for kind, (fit, own) in zip(self._fitter.kinds, self._fitter.fit(log, search), strict=True):
            fits.append(fit)
            costs.append(merge_terms([*fit.cost, *_minus_bonus(kind.structure, fit, own.costs)]))
        model = self._fitter.joined(fits, costs, log, None)
        self.policy = relax(model, lookahead_discount(log, 1)).policy

    def choose(self, state: Indices) -> Indices:
        """The action to take now. Before the first plan, it is a random one."""
        if self.policy is None:
            return self._random(state)
        return tuple(self.policy.actions_at(np.array([state]))[0].tolist())


def _minus_bonus(structure: Structure, fit: Fit, costs: np.ndarray) -> list[Term]:
    """The terms that lower a part's cost. It paid these `costs`, in this order."""
    states, actions = structure.states.names, structure.actions.names
    read = [*(table.parents for table in fit.tables.values()), *((name,) for name in states)]
    scopes = set()
    for names in *read, actions[:1]:
        # With the actions if that table is small enough, or else without.
        tried = (tuple(n for n in states + actions if n in s) for s in (names + actions, names))
        scopes.add(next((s for s in tried if fit.rows.table_size(s) <= MOST_TERM_CELLS), ()))
    counts = [fit.rows.totals(scope) for scope in sorted(scopes - {actions} or scopes)]
    spread = abs(costs - costs.mean()).mean() or abs(costs[0]) or 1.0
    excess = costs[len(costs) // 2 :].mean() - costs.min() or spread
    bonuses = (
        _NOISE * spread / np.sqrt(1 + n.data) + _RANGE * excess / (1 + n.data) for n in counts
    )
    return [
        [Tensor(n.axes, np.asarray(-bonus / np.sqrt(len(counts))))]
        for n, bonus in zip(counts, bonuses, strict=True)
    ]
