"""What `plan` returns."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from wavemdp.core.arguments import criterion_name
from wavemdp.core.language.model import Model
from wavemdp.core.policies.policy import BasePolicy
from wavemdp.core.support import storage
from wavemdp.core.support.display import html_table, text_table, written
from wavemdp.core.support.files import PathLike
from wavemdp.sampling.monte_carlo import shown_measures


def relative_gap(achieved: float, bound: float) -> float:
    """The distance between a policy's figure and the bound, as a share of the bound.

    >>> relative_gap(105.0, 100.0), relative_gap(0.0, 0.0), relative_gap(1.0, 0.0)
    (0.05, 0.0, inf)
    """
    if achieved == bound:
        return 0.0
    return abs(achieved - bound) / abs(bound) if 0 < abs(bound) < math.inf else math.inf


@storage.saved("plan")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Plan:
    """The result of `plan`: a `policy`, what it `achieved`, and a `bound` that no policy beats.

    `achieved` and `bound` are start values or gains, in the model's own sign. The optimum may lie
    anywhere between them. Intervals have 95% confidence, and are one point where the figure is
    exact. `metrics` are in the units of a solution's. `prices` are what one more unit of a limit
    or budget is worth to the bound, per slot. `at_last` is the share of time that each queue or age
    spends at its last value, where a long run was simulated. Each row of `history` holds the
    seconds since the call began, and the `achieved` and `bound` known by then.

    >>> import wavemdp as wm
    >>> result = wm.plan(wm.models.multi_access(combine="sum"))  # small enough to solve
    >>> result.method, round(result.achieved, 4), result.gap < 1e-5
    ('exact', 1.4004, True)
    """

    policy: BasePolicy
    achieved: float
    interval: tuple[float, float]
    bound: float
    metrics: Mapping[str, float]
    intervals: Mapping[str, tuple[float, float]]
    model: Model
    discount: float | None  # None under the average criterion
    method: str
    prices: Mapping[str, float] = field(default_factory=dict)
    at_last: Mapping[str, float] = field(default_factory=dict)
    history: tuple[tuple[float, float, float], ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def criterion(self) -> str:
        """One of "discounted", "total" (discount 1) and "average"."""
        return criterion_name(self.discount)

    @property
    def gap(self) -> float:
        """How far `achieved` is from `bound`, as a share of the bound."""
        return relative_gap(self.achieved, self.bound)

    @property
    def certified_gap(self) -> float:
        """The gap at the worse end of `interval`: the most that a better policy could gain."""
        return max(relative_gap(end, self.bound) for end in self.interval)

    @property
    def shown(self) -> list[str]:
        """The names of the costs and metrics that are not one copy's own."""
        return list(shown_measures(self.model.network))

    def summary(self) -> dict[str, object]:
        """The headline facts, as plain values."""
        names = "method", "criterion", "discount", "achieved", "interval", "bound", "gap"
        return {name: getattr(self, name) for name in names}

    def save(self, path: PathLike) -> None:
        """Write the plan to a file that `wavemdp.load` opens."""
        storage.write(self, path)

    def _facts(self) -> dict[str, str]:
        facts = {name: written(x) for name, x in self.summary().items() if x is not None}
        return facts | {"gap": f"{100 * self.gap:.3g}%"}

    def __repr__(self) -> str:
        return text_table("Plan", self._facts(), self.notes)

    def _repr_html_(self) -> str:
        return html_table("Plan", self._facts(), self.notes)
