"""LS-CS (Vaswani, 2010): compressed sensing on the residual of the last support's fit."""

import math
from typing import Any

import numpy as np

from wavemdp.core.support.errors import number, whole
from wavemdp.estimation.bellman import Bellman, Vector
from wavemdp.estimation.counts import Steps
from wavemdp.estimation.estimator import Counting, Reading, Setting, expansion
from wavemdp.graphs.basis import Atoms

_SHORTEST_WAIT = 50


class LsCs(Counting):
    """Carries a support through time, adding and deleting a few atoms at each step.

    The support moves on a schedule, so reading the estimate never changes a later one.

    Args:
        basis: As for LASSO, and so is `atoms`.
        penalty: The weight of the l1 norm in the residual's fit, in standard deviations of the
            observed costs. An atom weaker than twice this is deleted.
        every: Slots between steps; the paper takes 1. By default a step comes when the data that
            is remembered has grown by half.
    """

    def __init__(
        self,
        setting: Setting,
        *,
        basis: Any = "product",
        atoms: int | None = None,
        penalty: float = 0.5,
        every: int | None = None,
    ) -> None:
        super().__init__(setting)
        self._penalty = number("penalty", penalty, 0)
        self._every = None if every is None else whole("every", every)
        self._basis = setting.basis(basis, atoms)
        self._support: Atoms = np.zeros(0, np.intp)
        self._wait = self._every or _SHORTEST_WAIT

    def add(self, steps: Steps) -> None:
        while len(steps.costs):
            if self._wait == 0:
                self._support = np.flatnonzero(self._step()[1:]) + 1
                half = math.ceil(self.counts.visits.sum() / 2)
                self._wait = self._every or max(half, _SHORTEST_WAIT)
            taken = min(self._wait, len(steps.costs))
            self.counts.add(steps.part(slice(taken)))
            steps, self._wait = steps.part(slice(taken, None)), self._wait - taken

    def read(self) -> Reading:
        return expansion(self.setting.space, self._basis, self._step(), visited=self.visited)

    def _step(self) -> Vector:
        system = Bellman(self.counts, self._basis, self.setting.discount)
        penalty = self._penalty * self.counts.noise(self.setting.discount)
        strengths = system.refit(self._support) * system.scales
        found = np.abs(system.lasso(system.target - system.design @ strengths, penalty))
        found[self._support] = 0
        # A quarter of the equations; more only once they have ten observations for each atom,
        # without which a small chain could never be fitted exactly.
        most = max(self.visited // 4, min(self.visited, int(self.counts.visits.sum() / 10)))
        added = np.argsort(-found)[: np.clip(most - len(self._support), 0, np.count_nonzero(found))]
        support = np.union1d(self._support, added)
        strengths = system.refit(support) * system.scales
        return system.refit(support[np.abs(strengths[support]) > 2 * penalty])
