"""What solving, learning and scoring return."""

import html
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from wavemdp.core import lookahead, storage  # noqa: F401  (lookahead's classes must be loadable)
from wavemdp.core.arrays import StateArray
from wavemdp.core.errors import ModelError, unknown
from wavemdp.core.files import PathLike
from wavemdp.core.model import Model
from wavemdp.core.policy import Policy


class Metrics(Mapping[str, float]):
    """Per-slot means by name, each worked out when first read."""

    def __init__(self, names: Iterable[str], measure: Callable[[str], float]) -> None:
        self._known: dict[str, float | None] = dict.fromkeys(names)
        self._measure = measure

    def __getitem__(self, name: str) -> float:
        if name not in self._known:
            raise KeyError(unknown("metric", name, self._known))
        value = self._known[name]
        if value is None:
            value = self._known[name] = float(self._measure(name))
        return value

    def __iter__(self) -> Iterator[str]:
        return iter(self._known)

    def __len__(self) -> int:
        return len(self._known)

    def __repr__(self) -> str:
        return repr(dict(self))

    def __reduce__(self) -> Any:
        return dict, (dict(self),)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result:
    """A policy and its cost-to-go. What a method adds in `details` reads as an attribute."""

    values: StateArray
    policy: Policy | None = None
    q: StateArray | None = None
    discount: float | None = None
    model: Model | None = None
    details: Mapping[str, Any] = field(default_factory=dict)

    def value(self, time: int = 0, /, **state: Any) -> float:
        """The cost-to-go of one state, given by its values."""
        return float(self.values.entry(state, time))

    def save(self, path: PathLike) -> None:
        """Write the result to a file that `wavemdp.load` opens."""
        storage.write(self, path)

    def summary(self) -> dict[str, Any]:
        """The headline facts, as plain values."""
        return {"states": self.values.states.size, "discount": self.discount}

    def __getattr__(self, name: str) -> Any:
        details = self.__dict__.get("details", {})
        if name not in details:
            raise AttributeError(unknown("attribute", name, [*self.__dataclass_fields__, *details]))
        return details[name]

    def _facts(self) -> dict[str, str]:
        facts = {name: value for name, value in self.summary().items() if value is not None}
        return {name: _written(value) for name, value in facts.items()}

    def __repr__(self) -> str:
        lines = [f"  {name}: {text}" for name, text in self._facts().items()]
        return "\n".join([type(self).__name__, *lines])

    def _repr_html_(self) -> str:
        return html_table(type(self).__name__, self._facts())


@storage.stored("solution")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Solution(Result):
    """An exact answer: no value is off by more than `error_bound`.

    `metrics` holds each cost and metric as a per-slot mean from the start. `gain` is the
    long-run cost per slot.
    """

    error_bound: float
    model: Model
    metrics: Mapping[str, float]
    criterion: str = "discounted"
    horizon: int | None = None
    gain: float | None = None

    @cached_property
    def start_value(self) -> float:
        """The mean of `values` over the model's start."""
        return self.values.mean_over(self.model.network.start)

    def summary(self) -> dict[str, Any]:
        names = "criterion", "horizon", "start_value", "gain", "error_bound"
        return super().summary() | {name: getattr(self, name) for name in names}


@storage.stored("learned")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Learned(Result):
    """What a learner or an estimator made of `samples` real transitions.

    `model` is the fitted model, for methods that fit one. `notes` say what was found.
    """

    method: str
    samples: int
    notes: tuple[str, ...] = ()

    def summary(self) -> dict[str, Any]:
        plain = {k: v for k, v in self.details.items() if isinstance(v, int | float | str | tuple)}
        return {"method": self.method, "samples": self.samples} | super().summary() | plain

    def __repr__(self) -> str:
        return "\n  ".join([super().__repr__(), *self.notes])

    def _repr_html_(self) -> str:
        return super()._repr_html_() + "".join(f"<div>{html.escape(n)}</div>" for n in self.notes)


@dataclass(frozen=True)
class Score:
    """How far a policy is from the optimum.

    `policy_error` is the share of states in which it takes no optimal action. `cost_gap` is its
    extra cost from the start, relative to the optimal cost.
    """

    policy_error: float
    cost_gap: float


def html_table(title: str, facts: Mapping[str, str]) -> str:
    """A two-column table for notebooks."""
    cells = [(html.escape(name), html.escape(text)) for name, text in facts.items()]
    rows = "".join(f"<tr><th>{name}</th><td>{text}</td></tr>" for name, text in cells)
    return f'<table class="tex2jax_ignore"><caption>{html.escape(title)}</caption>{rows}</table>'


def _written(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(_written, value))})"
    if isinstance(value, float | np.floating):
        return f"{value:.7g}"
    return f"{value:,}" if type(value) is int else str(value)


def require_policy(result: Result) -> Policy:
    """The result's policy, which an estimate of a cost-to-go may lack."""
    if result.policy is None:
        raise ModelError("This result is an estimate of a cost-to-go, and holds no policy.")
    return result.policy
