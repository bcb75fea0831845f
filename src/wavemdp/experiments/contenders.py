"""Who takes part in a comparison: built-in methods, users' learners and fixed policies."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, SupportsFloat, TypeAlias

from gymnasium import Env
from gymnasium.wrappers import TransformReward

from wavemdp import api
from wavemdp.core.arguments import PolicyLike
from wavemdp.core.language.model import Model
from wavemdp.core.support.errors import ModelError, brief, unknown
from wavemdp.gym.environment import to_gymnasium
from wavemdp.methods import ESTIMATORS, LEARNERS

EXACT, PLAN = "exact", "plan"

# One method, or a list or dict of the many kinds that `wavemdp.compare` describes.
MethodsLike: TypeAlias = str | Callable[..., object] | Sequence[object] | Mapping[str, object]
Options: TypeAlias = Mapping[str, Any]
# A run's result at each budget, with the real samples used so far.
Checkpoints: TypeAlias = Iterator[tuple[PolicyLike, int]]


@dataclass(frozen=True)
class Fixed:
    """A policy, which is scored once."""

    label: str
    method: PolicyLike
    options: Options = field(default_factory=dict)


@dataclass(frozen=True)
class Exact:
    """The exact solution. Its options go to `solve`."""

    label: str
    method: str
    options: Options


@dataclass(frozen=True)
class Planned:
    """The policy of `plan`, to which its options go."""

    label: str
    method: str
    options: Options


@dataclass(frozen=True)
class Learner:
    """A built-in method or a user's generator: one run passes through all the budgets."""

    label: str
    method: str | api.Method
    options: Options = field(default_factory=dict)

    def start(
        self, source: Model | Env, budgets: Sequence[int], seed: int, shared: Options
    ) -> Checkpoints:
        """Begin a run with the `shared` arguments of `learn` or, given a policy, of `estimate`.

        Unknown options are refused here, and the work is done when iterating.
        """
        arguments, built_in = {**shared, **self.options}, isinstance(self.method, str)
        run = api.start(
            source, budgets, self.method, seed, arguments, estimating="policy" in shared
        )
        # A user's learner might report any number, so its samples are counted by the source.
        return ((each, (each if built_in else run.source).samples) for each in run.results)


@dataclass(frozen=True)
class EnvLearner:
    """A user's function `(env, samples, seed)`, which starts anew for each budget."""

    label: str
    method: Callable[..., PolicyLike]
    options: Options = field(default_factory=dict)

    def start(
        self, source: Model | Env, budgets: Sequence[int], seed: int, shared: Options
    ) -> Checkpoints:
        steps, options = 0, dict(self.options)
        trajectory = options.pop("trajectory", shared.get("trajectory"))

        def count(reward: SupportsFloat) -> SupportsFloat:
            nonlocal steps
            steps += 1
            return reward

        for budget in budgets:
            steps = 0
            env = (
                to_gymnasium(source, trajectory=trajectory) if isinstance(source, Model) else source
            )
            env.reset(seed=seed)
            env.action_space.seed(seed)
            policy = self.method(TransformReward(env, count), budget, seed, **options)
            yield policy, steps


Sampling: TypeAlias = Learner | EnvLearner  # those that take samples
Contender: TypeAlias = Fixed | Exact | Planned | Sampling


def seeds_of(contender: Contender, seeds: Sequence[int]) -> Sequence[int]:
    """The seeds of its runs: a single run, if it takes no samples."""
    return seeds if isinstance(contender, Sampling) else [0]


def as_contenders(methods: Any, estimating: bool) -> list[Contender]:
    """Check what the user gave as `methods`.

    >>> [each.label for each in as_contenders(["q", ("link", {"aggregation": 1})], False)]
    ['q', 'link:aggregation=1']
    """
    if isinstance(methods, str) or callable(methods) or _has_options(methods):
        methods = [methods]
    if not isinstance(methods, Mapping | list | tuple) or not methods:
        raise ModelError(f"methods must be a list or a dict of at least one, not {brief(methods)}.")
    named = methods.items() if isinstance(methods, Mapping) else [(None, each) for each in methods]
    known = [*(ESTIMATORS if estimating else LEARNERS), EXACT, *[PLAN] * (not estimating)]
    found: dict[str, Contender] = {}
    for label, given in named:
        method, options = given if _has_options(given) else (given, {})
        if isinstance(method, str) and method not in known:
            raise ModelError(unknown("estimator" if estimating else "method", method, known))
        if label is None:
            name = method if isinstance(method, str) else getattr(method, "__name__", "policy")
            label = ":".join([name, *(f"{key}={value}" for key, value in options.items())])
        if (label := str(label)) in found:
            raise ModelError(f"Two methods are called {label!r}. A dict gives each its own name.")
        found[label] = each = _kind(method)(label, method, dict(options))
        if isinstance(each, Fixed) and (options or estimating):
            fault = "is no estimator" if estimating else "takes no options"
            raise ModelError(f"{label!r} is a fixed policy, which {fault}.")
    return list(found.values())


def _kind(method: Any) -> type[Contender]:
    if isinstance(method, str):
        return Exact if method == EXACT else Planned if method == PLAN else Learner
    if inspect.isgeneratorfunction(method):
        return Learner
    try:  # a rule may read a state that is called env, so the number of arguments counts too
        first, *_ = inspect.signature(method).bind_partial("env", "samples", "seed").arguments
    except (TypeError, ValueError):
        return Fixed
    return EnvLearner if first == "env" else Fixed


def _has_options(given: object) -> bool:
    return isinstance(given, tuple) and len(given) == 2 and isinstance(given[1], Mapping)
