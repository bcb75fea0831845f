"""The exact model of a Gymnasium environment that publishes its transitions."""

from collections import Counter
from typing import Any

import numpy as np

from wavemdp.core.language.model import Model
from wavemdp.core.support.errors import ModelError

_RESETS = 1000  # puts each start probability within about 0.03


def publishes_transitions(env: object) -> bool:
    """Whether `env.unwrapped.P` is a table of transitions, and not something else of that name.

    It is one if both spaces are `Discrete`, and `P[state][action]` lists (probability, next state,
    reward, terminated) for the first state and action.

    >>> import gymnasium
    >>> publishes_transitions(gymnasium.make("FrozenLake-v1"))
    True
    """
    from gymnasium.spaces import Discrete

    inner: Any = getattr(env, "unwrapped", None)
    try:
        states, actions = inner.observation_space, inner.action_space
        if not (isinstance(states, Discrete) and isinstance(actions, Discrete)):
            return False
        outcomes = inner.P[int(states.start)][int(actions.start)]
        return len(outcomes) > 0 and all(0 <= p <= 1 and to in states for p, to, _, _ in outcomes)
    except (AttributeError, LookupError, TypeError, ValueError):
        return False


class UnfollowedTableError(ModelError):
    """An environment publishes transitions, and does something else."""

    def __str__(self) -> str:
        return f"This cannot be solved exactly, since {self.args[0]}. Use learn."


def from_gymnasium(env: Any, *, discount: float | None = None) -> Model:
    """Return the exact `Model`, in rewards, of an environment that lists its transitions.

    They are read from `env.unwrapped.P`, and a time limit is left out. An environment whose
    wrappers or whose `step` depart from that table is refused. The start is
    `initial_state_distrib` or, without that, the mix seen in 1,000 seeded resets. `discount`
    becomes the model's own.

    >>> import gymnasium, wavemdp as wm
    >>> model = wm.from_gymnasium(gymnasium.make("CliffWalking-v1"), discount=0.9)
    >>> round(wm.solve(model).start_value, 4)
    -7.4581
    """
    from scipy import sparse

    from wavemdp.gym.conformance import departure

    if not publishes_transitions(env):
        raise ModelError(
            f"{env} does not publish its transitions, so it cannot be solved exactly. Use learn, "
            "or give it Discrete spaces and a table env.unwrapped.P[state][action] that lists "
            "(probability, next state, reward, terminated)."
        )
    inner = env.unwrapped
    states, actions = (
        range(int(space.start), int(space.start + space.n))
        for space in (inner.observation_space, inner.action_space)
    )
    outcomes: dict[tuple[int, float, bool], int] = {}
    try:
        entries = [
            (
                p,
                i * len(actions) + j,
                outcomes.setdefault((to, float(reward), bool(ends)), len(outcomes)),
            )
            for i, state in enumerate(states)
            for j, action in enumerate(actions)
            for p, to, reward, ends in inner.P[state][action]
        ]
    except (LookupError, TypeError, ValueError) as error:
        raise ModelError(
            "env.unwrapped.P[state][action] must list (probability, next state, reward, "
            f"terminated) for every state and action: {error!r}."
        ) from None
    if found := departure(env):
        raise UnfollowedTableError(f"the environment does not follow env.unwrapped.P: {found}")
    chances, rows, columns = zip(*entries, strict=True)
    shape = len(states) * len(actions), len(outcomes)
    reached, rewards, ended = zip(*outcomes, strict=True)

    m = Model(discount, rewards=True)
    m.state("state", states)
    m.action("action", actions)
    m.event(
        "outcome", sparse.coo_array((chances, (rows, columns)), shape), inputs=["state", "action"]
    )
    m.next("state", lambda outcome: reached[outcome])
    m.cost("reward", lambda outcome: rewards[outcome])
    if any(ended):
        m.stop(lambda outcome: ended[outcome])
    if (start := getattr(inner, "initial_state_distrib", None)) is not None:
        m.start(state={states[i]: start[i] for i in np.flatnonzero(start).tolist()})
    else:
        seen = Counter(int(inner.reset(seed=seed)[0]) for seed in range(_RESETS))
        m.start(state={state: count / _RESETS for state, count in seen.items()})
    m.check()
    return m
