"""The trace-driven simulator: some state variables follow recorded levels."""

from collections.abc import Sequence

import numpy as np

from wavemdp.core.factors.tables import identity
from wavemdp.core.language.builder import Builder
from wavemdp.core.language.model import Model
from wavemdp.sampling.actors import Fitted
from wavemdp.sampling.runs import runner_for


class TraceDrivenSimulator:
    """A model whose `driven` variables follow given levels. With none, it is just the model."""

    def __init__(self, model: Model, driven: Sequence[str] = ()) -> None:
        # Rules may read a variable's next value, so that must be known before the slot is drawn.
        builder, self._pairs = Builder(model.copy()), []
        for name in driven:
            coming, values = builder.private(name), model.declared.states[name]
            builder.state(coming, values)
            builder.next(name, identity(coming, values))
            builder.next(coming, identity(coming, values))
            self._pairs.append((name, coming))
        self._network = (builder.model if driven else model).network

    def means(
        self, policy: Fitted, levels: np.ndarray, passes: int, rng: np.random.Generator
    ) -> np.ndarray:
        """For each pass, the per-slot mean of the cost and then of every measure.

        `levels[slot, variable]` holds the level in that slot and in the next.
        """
        runner, seeds = runner_for(self._network, policy), rng.integers(1 << 63, size=passes)
        runner.follow(self._pairs, levels)
        sums = []
        for low in range(0, passes, runner.at_once):
            runner.start(seeds[low : low + runner.at_once])
            runner.advance(len(levels), (low / passes, min((low + runner.at_once) / passes, 1)))
            sums.append(runner.take_sums())
        return np.vstack(sums) / len(levels)
