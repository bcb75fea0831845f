"""The cost-to-go of a policy on a model that is too large to evaluate exactly."""

from dataclasses import dataclass

import numpy as np

from wavemdp.core.arrays import StateArray
from wavemdp.core.language.builder import Builder
from wavemdp.core.language.model import Model
from wavemdp.core.language.space import Space
from wavemdp.core.policies.policy import BasePolicy
from wavemdp.core.support.errors import ModelError
from wavemdp.core.support.storage import saved
from wavemdp.sampling.monte_carlo import monte_carlo

_RUNS, _HORIZONS = 20, 160  # each run is this many times 1 / (1 - discount): about 10 episodes


@saved("simulated values")
@dataclass(frozen=True, eq=False, repr=False)
class SimulatedValues(StateArray):
    """Each state's value is the mean of 200 episodes from it, all on the same random numbers."""

    model: Model
    policy: BasePolicy | None
    discount: float | None  # None under the average criterion
    seed: int

    @property
    def states(self) -> Space:
        return self.model.network.states

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.states.size,)

    def at(self, multi_indices: np.ndarray, time: int = 0) -> np.ndarray:
        if self.discount is None:
            raise ModelError("For many parts, the average criterion gives a gain and no values.")
        return np.array([self._from(state, self.discount) for state in multi_indices.tolist()])

    def _from(self, state: list[int], discount: float) -> float:
        builder = Builder(self.model.copy())
        builder.start({name: {i: 1.0} for name, i in zip(self.states.names, state, strict=True)})
        steps = round(_HORIZONS / (1 - discount))
        return monte_carlo(
            builder.model, self.policy, steps=steps, runs=_RUNS, discount=discount, seed=self.seed
        ).achieved
