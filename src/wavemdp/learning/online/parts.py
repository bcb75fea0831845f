"""Optimism for a network of many parts: each has its own bonus, and prices share the limits."""

from collections.abc import Mapping

import numpy as np

from wavemdp.core.log import Log
from wavemdp.core.policies.randoms import RandomActions
from wavemdp.core.policies.scores import ScorePolicy
from wavemdp.core.source import Indices
from wavemdp.core.structure import Structure
from wavemdp.fitting.costs.terms import merge_terms
from wavemdp.learning.online.optimism import Optimism, lookahead_discount
from wavemdp.learning.parts.fit import PartsFitter
from wavemdp.learning.parts.split import kinds_of
from wavemdp.planning.coupled import relax


class PartsOptimist:
    """Chooses actions by the relaxation of its latest optimistic fit."""

    growth = pain_growth = 2.0  # between two plans, each of which fits every part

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
            costs.append(
                merge_terms([*fit.cost, *Optimism.of(kind.structure, fit, own.costs).terms()])
            )
        model = self._fitter.joined(fits, costs, log, None)
        self.policy = relax(model, lookahead_discount(log, 1)).policy

    def choose(self, state: Indices) -> Indices:
        """The action to take now. Before the first plan, it is a random one."""
        if self.policy is None:
            return self._random(state)
        return tuple(self.policy.actions_at(np.array([state]))[0].tolist())
