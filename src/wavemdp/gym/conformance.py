"""Whether an environment, with its wrappers, follows the table of transitions that it publishes.

All checks run on shallow copies, which leaves the environment's state and random numbers alone.
"""

import copy
import math
from collections import Counter, defaultdict
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers
from scipy.special import rel_entr

# These pass every action, observation and reward on as it is.
_NEUTRAL = (
    wrappers.TimeLimit,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
    wrappers.RecordVideo,
    wrappers.RenderCollection,
    wrappers.HumanRendering,
    wrappers.Autoreset,
)
_TOY_TEXT = "gymnasium.envs.toy_text."  # its environments draw their steps from the table
_STEPS = 20_000  # shows a probability of 0.1 that should be 0.12, in about 0.2 s
_SURPRISE = 25  # a true table is this many nats off with a chance under 3e-11 (Chernoff's bound)
# A mean reward may be off by this many standard errors. It is judged from 30 samples on.
_STANDARD_ERRORS, _FEWEST_NOISY = 6, 30
_ROUNDING = 1e-6  # relative, which allows for rewards of 32 bits


def departure(env: gymnasium.Env[Any, Any]) -> str | None:
    """How the environment departs from `env.unwrapped.P`, in words; None if it follows it.

    >>> departure(gymnasium.make("Taxi-v4", fickle_passenger=True))
    'a fickle passenger changes destination, which the table leaves out'
    """
    inner: Any = env.unwrapped
    layers: list[Any] = []  # the other wrappers, outermost first
    while isinstance(env, gymnasium.Wrapper):
        layers += [] if type(env) in _NEUTRAL else [env]
        env = env.env
    if getattr(inner, "fickle_passenger", False) and getattr(inner, "fickle_probability", 1):
        return "a fickle passenger changes destination, which the table leaves out"
    if type(inner).step is gymnasium.Env.step and not layers:  # there is only the table
        return None
    toy = all(str(each.__module__).startswith(_TOY_TEXT) for each in (inner.step, inner.reset))
    if not toy and (found := _walk(_copied(inner, []), inner)):
        return found
    for depth in reversed(range(len(layers))):
        try:
            found = _filtered(_copied(inner, layers[depth:]), inner)
            found = found or _walk(_copied(inner, layers[depth:]), inner)
        except Exception as error:  # a wrapper may need anything of the steps that it wraps
            found = f"checking it raised {error!r}"
        if found:
            return f"under the wrapper {type(layers[depth]).__name__}, {found}"
    return None


def _copied(inner: Any, layers: list[Any]) -> Any:
    env = copy.copy(inner)
    env.render_mode = None
    for layer in reversed(layers):
        wrapper = object.__new__(type(layer))
        vars(wrapper).update(vars(layer), env=env)
        env = wrapper
    return env


def _filtered(env: Any, inner: Any) -> str | None:
    """Play every outcome of the table to the wrappers, and see that they pass it on unchanged."""
    spaces = inner.observation_space, inner.action_space
    if (env.observation_space, env.action_space) != spaces:
        return "the spaces are others"
    puppet, sent = env.unwrapped, list[object]()
    states, actions = (range(int(each.start), int(each.start + each.n)) for each in spaces)

    def step(given: object) -> tuple[object, ...]:
        sent.append(given)
        chance, puppet.s, reward, ends = puppet.outcome
        return puppet.s, reward, ends, False, {"prob": chance}

    puppet.step, puppet.reset = step, lambda **_: (puppet.s, {})
    for state in states:
        for action in actions:
            for outcome in inner.P[state][action]:
                puppet.s, puppet.outcome = state, outcome  # toy environments call their state `s`
                shown, seen = env.reset()[0], tuple(env.step(action)[:3])
                if (shown, sent, seen) != (state, [action], tuple(outcome[1:])):
                    return _unlisted(state, action, seen)
                sent.clear()
    return None


def _walk(env: Any, inner: Any) -> str | None:
    """Take each state's actions in turn, and compare what happens with the table."""
    visits, start = Counter[int](), getattr(inner, "initial_state_distrib", None)
    # Rows with the same probabilities are pooled, and so are outcomes with the same mean reward.
    drawn = defaultdict[tuple[float, ...], list[int]](list)
    errors, noisy = defaultdict[float, list[float]](list), False
    first_errors: dict[tuple[int, int, int], float] = {}
    states, actions, state = inner.observation_space, inner.action_space, None
    for step in range(_STEPS):
        if state is None:
            if (state := env.reset(seed=None if step else 0)[0]) not in states:
                return f"it starts in {state!r}, which is no state"
            if start is not None:
                drawn[tuple(start)].append(int(state - states.start))
        action = int(actions.start + visits[int(state)] % actions.n)
        visits[int(state)] += 1
        reached, reward, ended, truncated, _ = env.step(action)
        chances, rewards = Counter[tuple[int, bool]](), []
        for chance, to, listed, ends in inner.P[int(state)][action]:
            chances[to, bool(ends)] += chance
            rewards += [(listed, chance)] * bool(chance and to == reached and ends == ended)
        if not rewards:
            return _unlisted(state, action, (reached, reward, ended))
        drawn[tuple(chances.values())].append(list(chances).index((int(reached), bool(ended))))
        mean = sum(r * p for r, p in rewards) / sum(p for _, p in rewards)
        errors[mean].append(error := float(reward) - mean)
        noisy |= first_errors.setdefault((int(state), action, int(reached)), error) != error
        noisy |= len({r for r, _ in rewards}) > 1
        state = None if ended or truncated else reached
    return _wrong_chance(drawn) or _wrong_reward(errors, noisy)


def _wrong_chance(drawn: dict[tuple[float, ...], list[int]]) -> str | None:
    for row, outcomes in drawn.items():
        listed = np.clip(np.array(row) / sum(row), 0, 1)
        seen = np.bincount(outcomes, minlength=len(row)) / len(outcomes)
        surprise = len(outcomes) * (rel_entr(seen, listed) + rel_entr(1 - seen, 1 - listed))
        if surprise[worst := surprise.argmax()] > _SURPRISE:
            return (
                f"a start or an outcome of probability {listed[worst]:.3g} came in a share of "
                f"{seen[worst]:.3g} of {len(outcomes):,} trials"
            )
    return None


def _wrong_reward(errors: dict[float, list[float]], noisy: bool) -> str | None:
    """The first listed reward that the samples refute. Of a `noisy` one, only the mean counts."""
    widest = max(float(np.std(each)) for each in errors.values())
    for listed, each in errors.items():
        error, slack = float(np.mean(each) if noisy else max(each, key=abs)), 0.0
        if noisy:  # a rare reward may not have come up, so the widest spread stands for all
            spread = widest / math.sqrt(len(each))
            slack = _STANDARD_ERRORS * spread if len(each) >= _FEWEST_NOISY else math.inf
        if not abs(error) <= slack + _ROUNDING * abs(listed):
            return f"a reward that is listed as {listed:g} is {listed + error:g}"
    return None


def _unlisted(state: object, action: int, seen: tuple[object, ...]) -> str:
    reached, reward, ended = seen
    return (
        f"action {action} in state {state} gave the state {reached}, the reward {reward} and "
        f"terminated={ended}, against the table"
    )
