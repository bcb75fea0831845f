"""The trace-driven simulator: some states or events follow recorded levels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from wavemdp.core.factors.tables import identity
from wavemdp.core.language.builder import Builder
from wavemdp.core.language.declarations import NEXT
from wavemdp.core.language.model import Model
from wavemdp.core.policies.finite import FiniteController
from wavemdp.core.policies.scores import ScorePolicy
from wavemdp.core.support.errors import ModelError
from wavemdp.sampling.actors import Fitted
from wavemdp.sampling.runs import Runner, runner_for


class TraceDrivenSimulator:
    """A model whose `driven` variables follow given levels. With none, it is just the model."""

    def __init__(self, model: Model, driven: Sequence[str] = ()) -> None:
        # Rules may read a variable's next value, so that must be known before the slot is drawn.
        builder, self._pairs = Builder(model.copy()), []
        for name in driven:
            values = model.declared.values(name)
            if name not in model.declared.states:  # an event repeats a state that is driven
                _require_only_reader(model, name)
                event, name = name, builder.private(name)
                builder.state(name, values)
                builder.table(event, identity(name, values))
            coming = builder.private(name)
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
        if isinstance(policy, ScorePolicy):
            policy = replace(policy, space=self._network.states)
        return self._means(runner_for(self._network, policy), levels, passes, rng)

    def impossible(
        self, controller: FiniteController, levels: np.ndarray, rng: np.random.Generator
    ) -> int:
        """In one pass, how many of its observations the controller's own model rules out."""
        model, policy = controller.attached(self._network, "@impossible")
        means = self._means(runner_for(model.network, policy), levels, 1, rng)
        return round(means[0, -1] * len(levels))

    def _means(
        self, runner: Runner, levels: np.ndarray, passes: int, rng: np.random.Generator
    ) -> np.ndarray:
        seeds = rng.integers(1 << 63, size=passes)
        runner.follow(self._pairs, levels)
        sums = []
        for low in range(0, passes, runner.at_once):
            runner.start(seeds[low : low + runner.at_once])
            runner.advance(len(levels), (low / passes, min((low + runner.at_once) / passes, 1)))
            sums.append(runner.take_sums())
        return np.vstack(sums) / len(levels)


def _require_only_reader(model: Model, event: str) -> None:
    """Refuse rules that read the state behind a driven event, since the trace does not move it."""
    nodes = model.network.nodes
    for state in nodes[event].parents:
        for key, node in nodes.items():
            if key not in (event, NEXT + state) and {state, NEXT + state} & set(node.parents):
                raise ModelError(
                    f"{node.label} reads {state!r}, which no trace records. For a replay, let it "
                    f"read {event!r}."
                )
