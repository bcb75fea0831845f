"""Random actions within the limits, where the joint actions are too many to list."""

from collections.abc import Sequence

import numpy as np

from wavemdp.core.factors.tables import linked
from wavemdp.core.factors.tensor import Tensor
from wavemdp.core.language.limits import limits_of
from wavemdp.core.language.space import Space
from wavemdp.core.policies.scores import ScorePolicy

_DRAWS = 1024  # sets of scores to draw from; ties, which favour earlier parts, are then rare


class RandomActions:
    """Gives each part's actions random scores, and serves the highest within the limits."""

    def __init__(
        self, states: Space, actions: Space, allow_rules: Sequence[Tensor], rng: np.random.Generator
    ) -> None:
        tied = [[name for name in each.axes if name in actions.variables] for each in allow_rules]
        scopes = [*([name] for name in actions.names), *tied]
        parts = [
            tuple(actions.names[place] for place in group if place < len(actions.names))
            for group in linked(dict(enumerate(scopes)))
        ]
        scores, tables = list[Tensor](), dict[tuple[int, ...], np.ndarray]()
        for names in filter(None, parts):
            shape = _DRAWS, *(len(actions.variables[name]) for name in names)
            if shape not in tables:
                tables[shape] = rng.random(shape)
            scores.append(Tensor((f"draw#{len(scores)}", *names), tables[shape]))
        draws = {each.axes[0]: range(_DRAWS) for each in scores}
        limits = limits_of(actions)
        space = Space({**states.variables, **draws})
        self._policy, self._rng = ScorePolicy(space, actions, scores, allow_rules, limits), rng

    def __call__(self, state: Sequence[int]) -> tuple[int, ...]:
        """The value indices of an action, from those of a state."""
        draws = self._rng.integers(_DRAWS, size=len(self._policy.scores))
        return tuple(self._policy.actions_at(np.r_[state, draws][None])[0].tolist())
