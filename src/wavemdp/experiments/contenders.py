"""Who takes part in a comparison: built-in methods, users' learners and fixed policies."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, SupportsFloat, TypeAlias, cast

from wavemdp import api
from wavemdp.core.arguments import PolicyLike
from wavemdp.core.language.model import Model
from wavemdp.core.support.errors import ModelError, unknown
from wavemdp.methods import ESTIMATORS, LEARNERS

EXACT = "exact"

# A name, a user's learner or a fixed policy, perhaps with options. See `wavemdp.compare`.
MethodLike: TypeAlias = str | PolicyLike | tuple[str | PolicyLike, Mapping[str, object]]
MethodsLike: TypeAlias = MethodLike | Sequence[MethodLike] | Mapping[str, MethodLike]
# A run's result at each budget, with the real samples used so far.
Checkpoints: TypeAlias = Iterator[tuple[PolicyLike, int]]


@dataclass(frozen=True)
class Contender:
    """A labelled method with its options."""

    label: str
    method: str | PolicyLike
    options: Mapping[str, Any] = field(default_factory=dict)

    @property
    def built_in(self) -> bool:
        return isinstance(self.method, str)

    @property
    def exact(self) -> bool:
        return self.built_in and self.method == EXACT

    @property
    def learns(self) -> bool:
        """Whether it takes samples, and so runs for each seed."""
        if self.built_in:
            return not self.exact
        return inspect.isgeneratorfunction(self.method) or self.takes_env

    @property
    def fixed(self) -> bool:
        return not (self.built_in or self.learns)

    @property
    def takes_env(self) -> bool:
        """Whether it is a function `(env, samples, seed)`, which starts anew for each budget."""
        try:
            given = inspect.signature(cast(Callable[..., object], self.method)).bind_partial(
                0, 0, 0
            )
        except (TypeError, ValueError):
            return False
        return next(iter(given.arguments)) == "env"

    def start(
        self, source: api.SourceLike, budgets: Sequence[int], seed: int, shared: Mapping[str, Any]
    ) -> Checkpoints:
        """Begin a run with the `shared` arguments of `learn` or, given a policy, of `estimate`.

        Unknown options are refused here, and the work is done when iterating.
        """
        if self.takes_env:
            return self._on_env(source, budgets, seed, shared.get("trajectory"))
        method, arguments = cast(str | api.Method, self.method), {**shared, **self.options}
        run = api.start(source, budgets, method, seed, arguments, estimating="policy" in shared)
        # The source counts the samples of a user's learner, whose own word is not taken.
        return ((each, (each if self.built_in else run.source).samples) for each in run.results)

    def _on_env(
        self, source: api.SourceLike, budgets: Sequence[int], seed: int, trajectory: int | None
    ) -> Checkpoints:
        from gymnasium import Env
        from gymnasium.wrappers import TransformReward

        from wavemdp.gym.environment import to_gymnasium

        steps = 0

        def count(reward: SupportsFloat) -> SupportsFloat:
            nonlocal steps
            steps += 1
            return reward

        train, options = cast(Callable[..., PolicyLike], self.method), dict(self.options)
        trajectory = options.pop("trajectory", trajectory)
        for budget in budgets:
            steps = 0
            env = (
                to_gymnasium(source, trajectory=trajectory) if isinstance(source, Model) else source
            )
            assert isinstance(env, Env)
            env.reset(seed=seed)
            env.action_space.seed(seed)
            policy = train(TransformReward(env, count), budget, seed, **options)
            yield policy, steps


def as_contenders(methods: Any, estimating: bool) -> list[Contender]:
    """Check what the user gave as `methods`.

    >>> [each.label for each in as_contenders(["q", ("link", {"aggregation": 1})], False)]
    ['q', 'link:aggregation=1']
    """
    if isinstance(methods, str) or callable(methods) or _has_options(methods):
        methods = [methods]
    if not isinstance(methods, Mapping | list | tuple) or not methods:
        raise ModelError(f"methods must be a list or a dict of at least one, not {methods!r:.80}.")
    named = methods.items() if isinstance(methods, Mapping) else [(None, each) for each in methods]
    known = [*(ESTIMATORS if estimating else LEARNERS), EXACT]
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
        found[label] = each = Contender(label, method, dict(options))
        if each.fixed and (options or estimating):
            fault = "is no estimator" if estimating else "takes no options"
            raise ModelError(f"{label!r} is a fixed policy, which {fault}.")
    return list(found.values())


def _has_options(given: object) -> bool:
    return isinstance(given, tuple) and len(given) == 2 and isinstance(given[1], Mapping)
