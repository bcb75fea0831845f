"""Simulations whose length is set by counted work, so that a seed gives the same plan anywhere."""

import numpy as np

from wavemdp.core.policies.scores import ScorePolicy
from wavemdp.core.support.errors import ModelError
from wavemdp.planning.request import Request
from wavemdp.sampling.monte_carlo import Simulated, monte_carlo

RUNS, FEWEST_RUNS = 20, 6
_FEWEST_STEPS = 1000
_LONG_ENOUGH = 10_000  # slots; shorter runs are lengthened before any is added, to settle sooner
_EPISODE = 16.2  # the slots of a discounted episode in `monte_carlo`, times 1 - discount
# Work is counted in about nanoseconds: of a slot in itself, to draw one of its quantities, to rank
# a move where that takes a sort, and to lay out one part's scores.
_SLOT, _QUANTITY, _MOVE, _PART = 100, 1.5, 25, 1e5
_TOO_LONG = 3e10  # of the shortest simulation


class Trials:
    """Simulates a request's model. `work` is that of all simulations, and `last` of the latest."""

    def __init__(self, request: Request) -> None:
        self._request, self.work, self.last, self._pace = request, 0.0, 0.0, 0.0

    def seed(self) -> int:
        """New random numbers. Policies that are compared share them."""
        return int(self._request.rng.integers(1 << 63))

    def simulate(self, policy: ScorePolicy, work: float, seed: int, runs: int = RUNS) -> Simulated:
        """Up to `runs` runs that take about so much `work`, or else as little as can be."""
        request, slot = self._request, self._slot(policy)
        shortest = _FEWEST_STEPS if request.discount is None else _EPISODE / (1 - request.discount)
        if FEWEST_RUNS * shortest * slot > max(_TOO_LONG, 1e9 * (request.seconds or 0)):
            raise ModelError(
                f"Simulating this model takes about {FEWEST_RUNS * shortest * slot / 1e9:.2g} "
                "seconds at least. Give plan that many seconds"
                + ("." if request.discount is None else ', or use criterion="average".')
            )
        wanted = _LONG_ENOUGH if request.discount is None else shortest
        runs = int(np.clip(work / slot / wanted, FEWEST_RUNS, runs))
        steps, began = int(max(work / slot / runs, shortest)), request.elapsed()
        found = monte_carlo(
            request.model, policy, steps=steps, runs=runs, discount=request.discount, seed=seed
        )
        self.last = runs * steps * slot
        self.work += self.last + _PART * len(policy.scores)
        self._pace = (request.elapsed() - began) / self.last
        return found

    def affordable(self, default: float) -> float:
        """The work that fits in the rest of `seconds` or, without those, of `default`."""
        if (seconds := self._request.seconds) is None:
            return default - self.work
        return 0.8 * (seconds - self._request.elapsed()) / self._pace

    def _slot(self, policy: ScorePolicy) -> float:
        network = self._request.model.network
        moves = sum(len(values) - 1 for values in network.actions.variables.values())
        work = _SLOT + _QUANTITY * len(network.nodes)
        if len(policy.limits) > 1 or policy.total or moves > len(policy.scores):
            terms = sum(len(limit.terms) for limit in policy.limits)
            sorts = 1 + (len(policy.total.spans) if policy.total else 0)
            work += _MOVE * sorts * (moves + terms / 2)
        return work
