"""Who takes part in a comparison: built-in methods, users' learners and fixed policies."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from wavemdp import api
from wavemdp.core.language.model import Model
from wavemdp.core.source import Source
from wavemdp.core.support.errors import ModelError, unknown

EXACT = "exact"

# A run's result at one budget, with the real samples used so far.
Checkpoints = Iterator[tuple[Any, int]]


@dataclass(frozen=True)
class Contender:
    """A labelled method with its options. See `wavemdp.compare` for what `method` may be."""

    label: str
    method: Any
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
        return inspect.isgeneratorfunction(self.method) or self._takes_env

    @property
    def _takes_env(self) -> bool:
        return callable(self.method) and [*inspect.signature(self.method).parameters][:1] == ["env"]

    def start(
        self, source: Any, budgets: Sequence[int], seed: int, settings: Mapping[str, Any]
    ) -> Checkpoints:
        """Begin a run. Unknown options are refused here, and the work is done when iterating."""
        if self._takes_env:
            return self._on_env(source, budgets, seed, settings)
        curve: Any = api.estimation_curve if "policy" in settings else api.learning_curve
        given = {**settings, **self.options}
        if self.built_in:
            results = curve(source, budgets, method=self.method, seed=seed, **given)
            return ((result, result.samples) for result in results)
        method = partial(_counted, self.method)
        method.__signature__ = inspect.signature(self.method)  # type: ignore[attr-defined]
        return curve(source, budgets, method=method, seed=seed, **given)

    def _on_env(
        self, source: Any, budgets: Sequence[int], seed: int, settings: Mapping[str, Any]
    ) -> Checkpoints:
        from gymnasium.wrappers import TransformReward

        from wavemdp.gym.environment import to_gymnasium

        steps = 0

        def count(reward: Any) -> Any:
            nonlocal steps
            steps += 1
            return reward

        options = dict(self.options)
        trajectory = options.pop("trajectory", settings.get("trajectory"))
        for budget in budgets:
            steps = 0
            env = source
            if isinstance(source, Model):
                env = to_gymnasium(source, trajectory=trajectory)
            env.reset(seed=seed)
            env.action_space.seed(seed)
            policy = self.method(TransformReward(env, count), budget, seed, **options)
            yield policy, steps

    @property
    def restarts(self) -> bool:
        """Whether each budget is a run of its own, and not the next stretch of one run."""
        return self._takes_env


def contenders(methods: Any, estimating: bool) -> list[Contender]:
    """Check what the user gave as `methods`.

    >>> [each.label for each in contenders(["q", ("link", {"aggregation": 1})], False)]
    ['q', 'link:aggregation=1']
    """
    if isinstance(methods, str) or callable(methods):
        methods = [methods]
    if not isinstance(methods, Mapping | list | tuple) or not methods:
        raise ModelError(f"methods must be a list or a dict of at least one, not {methods!r:.80}.")
    named = methods.items() if isinstance(methods, Mapping) else [(None, each) for each in methods]
    known = [*(api.ESTIMATORS if estimating else api.LEARNERS), EXACT]
    found: dict[str, Contender] = {}
    for label, given in named:
        paired = isinstance(given, tuple) and len(given) == 2 and isinstance(given[1], Mapping)
        method, options = given if paired else (given, {})
        if isinstance(method, str) and method not in known:
            raise ModelError(unknown("estimator" if estimating else "method", method, known))
        if label is None:
            name = method if isinstance(method, str) else getattr(method, "__name__", "policy")
            label = ":".join([name, *(f"{key}={value}" for key, value in options.items())])
        if (label := str(label)) in found:
            raise ModelError(f"Two methods are called {label!r}. A dict gives each its own name.")
        found[label] = each = Contender(label, method, dict(options))
        if not (each.learns or each.exact) and (options or estimating):
            fault = "is no estimator" if estimating else "takes no options"
            raise ModelError(f"{label!r} is a fixed policy, which {fault}.")
    return list(found.values())


def _counted(
    method: Any,
    source: Source,
    budgets: Sequence[int],
    discount: float,
    rng: np.random.Generator,
    **options: Any,
) -> Checkpoints:
    """A user's learner, whose samples are counted by the source and not by its own word."""
    for result in method(source, budgets, discount, rng, **options):
        yield result, source.samples
