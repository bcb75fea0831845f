"""What every planner is given, and how it hands back its plan."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from wavemdp.core.language.model import Model
from wavemdp.core.policies.policy import BasePolicy
from wavemdp.planning.result import Plan, relative_gap
from wavemdp.sampling.monte_carlo import Simulated
from wavemdp.solvers.budgets.generation import Bound


@dataclass(frozen=True, eq=False)
class Request:
    """A checked call of `plan`. Figures are in the model's own sign.

    Without `seconds`, a planner limits its work by counting, never by the clock, so that a seed
    gives the same plan on any machine. That work must take well under a minute.
    """

    model: Model  # frozen
    discount: float | None  # None under the average criterion
    budgets: list[Bound]  # from `subject_to`
    seconds: float | None
    gap: float | None
    rng: np.random.Generator
    began: float = field(default_factory=time.perf_counter)
    history: list[tuple[float, float, float]] = field(default_factory=list)

    @property
    def criterion(self) -> str:
        """The `criterion` to pass, with `discount`, to `solve`, `evaluate` or `monte_carlo`."""
        return "average" if self.discount is None else "discounted"

    def elapsed(self) -> float:
        """The seconds since the call began."""
        return time.perf_counter() - self.began

    def out_of_time(self, share: float = 1.0) -> bool:
        """Whether `seconds` were given, and that `share` of them is used up."""
        return self.seconds is not None and self.elapsed() >= share * self.seconds

    def met(self, interval: Iterable[float], bound: float, default: float = 0.0) -> bool:
        """Whether all of `interval` is within the `gap` asked for, or else within `default`."""
        wanted = default if self.gap is None else self.gap
        return all(relative_gap(end, bound) <= wanted for end in interval)

    def record(self, achieved: float, bound: float) -> None:
        """Add the best figures so far to the history."""
        self.history.append((self.elapsed(), float(achieved), float(bound)))

    def plan(
        self,
        method: str,
        policy: BasePolicy,
        figures: Simulated | tuple[float, Mapping[str, float]],
        bound: float,
        notes: Iterable[str] = (),
        prices: Mapping[str, float] | None = None,
    ) -> Plan:
        """The result. `figures` are simulated, or else the exact `achieved` and `metrics`."""
        if isinstance(figures, Simulated):
            achieved, interval = figures.achieved, figures.interval
            metrics, intervals = figures.metrics, figures.intervals
            notes = *notes, *figures.notes
        else:
            achieved, metrics = float(figures[0]), dict(figures[1])
            interval, intervals = (achieved, achieved), {k: (x, x) for k, x in metrics.items()}
        certified = max(relative_gap(end, bound) for end in interval)
        if self.gap is not None and certified > self.gap:
            missed = f"The gap of {self.gap:.3g} was not reached: {certified:.3g} is certified."
            notes = missed, *notes
        if not self.history or self.history[-1][1:] != (achieved, bound):
            self.record(achieved, bound)
        return Plan(
            policy=policy,
            achieved=achieved,
            interval=interval,
            bound=float(bound),
            metrics=metrics,
            intervals=intervals,
            model=self.model,
            discount=self.discount,
            method=method,
            prices=dict(prices or {}),
            at_last=figures.at_last if isinstance(figures, Simulated) else {},
            history=tuple(self.history),
            notes=tuple(notes),
        )
