"""LS-CS (Vaswani, 2010): compressed sensing on the residual of the last support's fit."""

import math

import numpy as np

from wavemdp.core.log import Log
from wavemdp.core.results import Learned
from wavemdp.core.support.errors import number, whole
from wavemdp.estimation.bellman import BellmanRegression, Vector
from wavemdp.estimation.estimator import ChainEstimator, Problem
from wavemdp.estimation.statistics import Transitions
from wavemdp.graphs.basis import Atoms, Basis
from wavemdp.graphs.selection import basis_for

_SHORTEST_WAIT = 50  # slots; fewer say too little to move a support on


class LsCs(ChainEstimator):
    """Carries a support through time, adding and deleting a few atoms at each step.

    The support moves on a schedule, so reading the estimate never changes a later one.

    Args:
        basis: As for LASSO, and so is `atoms`.
        penalty: The weight of the l1 norm in the residual's fit, in standard deviations of the
            observed costs. An atom weaker than twice this is deleted.
        every: Slots between steps; the paper takes 1. By default a step comes when the data that
            is remembered has grown by half.
    """

    uses_basis = True

    def __init__(
        self,
        problem: Problem,
        *,
        basis: str | Basis = "product",
        atoms: int | None = None,
        penalty: float = 0.5,
        every: int | None = None,
    ) -> None:
        super().__init__(problem)
        self._penalty = number("penalty", penalty, 0)
        self._every = None if every is None else whole("every", every)
        self._basis = basis_for(problem.structure, problem.log, basis, atoms)
        self._support: Atoms = np.zeros(0, np.intp)
        self._wait = self._every or _SHORTEST_WAIT

    def add(self, log: Log) -> None:
        steps = Transitions.of(log)
        while len(steps.costs):
            if self._wait == 0:
                self._support = np.flatnonzero(self._step()[1:]) + 1
                half = math.ceil(self.chain.visits.sum() / 2)
                self._wait = self._every or max(half, _SHORTEST_WAIT)
            taken = min(self._wait, len(steps.costs))
            self.chain.add(steps.part(slice(taken)))
            steps, self._wait = steps.part(slice(taken, None)), self._wait - taken

    def result(self, samples: int) -> Learned:
        visited = self.chain.visited
        return self.problem.sparse_result(samples, self._basis, self._step(), visited=visited)

    def _step(self) -> Vector:
        """Fit the support, add the atoms that LASSO finds in the residual, and drop weak ones."""
        system = BellmanRegression(self.chain, self._basis, self.problem.discount)
        penalty = self._penalty * self.chain.noise(self.problem.discount)
        strengths = system.refit(self._support) * system.scales
        found = np.abs(system.lasso(system.target - system.design @ strengths, penalty))
        found[self._support] = 0
        # The support may have a quarter as many atoms as there are equations. With ten
        # observations for each atom it may have as many, so that a small chain is fitted exactly.
        visited = self.chain.visited
        most = max(visited // 4, min(visited, int(self.chain.visits.sum() / 10)))
        added = np.argsort(-found)[: np.clip(most - len(self._support), 0, np.count_nonzero(found))]
        support = np.union1d(self._support, added)
        strengths = system.refit(support) * system.scales
        return system.refit(support[np.abs(strengths[support]) > 2 * penalty])
