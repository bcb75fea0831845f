"""One run of one method on one model: timed, weighed and scored."""

import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import redirect_stdout, suppress
from dataclasses import asdict, dataclass, field, replace
from numbers import Real
from typing import Any

from threadpoolctl import threadpool_limits

import wavemdp as wm
from wavemdp.core.language.model import Model
from wavemdp.core.overview import is_small
from wavemdp.core.results import Solution
from wavemdp.core.support import progress
from wavemdp.core.support.errors import (
    ConvergenceError,
    DataError,
    ModelError,
    choose,
    number,
    whole,
)
from wavemdp.experiments.contenders import Contender
from wavemdp.experiments.footprint import held_bytes

Row = dict[str, Any]

_GOAL = "discount", "criterion", "horizon"
_WARM_UP = 200  # samples
_warm: set[str] = set()


@dataclass(frozen=True)
class Trial:
    """What a worker needs for one run. `settings` go to the learner; see `shared_settings`."""

    model: Model
    contender: Contender
    budgets: Sequence[int]
    seed: int
    settings: Mapping[str, Any] = field(default_factory=dict)
    env: Any = None  # sampled in the model's place
    metrics: bool = False

    @property
    def goal(self) -> dict[str, Any]:
        return {name: self.settings[name] for name in _GOAL if name in self.settings}

    def start(self, budgets: Sequence[int]) -> Iterator[tuple[Any, int]]:
        return self.contender.start(self.env or self.model, budgets, self.seed, self.settings)

    def run(self) -> list[Row]:
        """A row for each budget. A failure adds a last row with its `error`, and never raises."""
        rows: list[Row] = []
        try:
            with progress.watching(None), redirect_stdout(sys.stderr):  # a user's prints
                # A copy, so that what is compiled for it goes when the run ends.
                trial = replace(self, model=self.model.copy())
                trial.model.check()
                trial._warm_up()
                # One BLAS thread, so that sums round alike on every machine of a cluster.
                with threadpool_limits(1):
                    for row in trial._learned() if self.contender.learns else trial._fixed():
                        rows.append(row)
        except Exception as error:
            rows.append(failure(error))
        return rows

    def _warm_up(self) -> None:
        """Keep imports and compilation out of the first run's time."""
        contender = self.contender
        if contender.built_in and contender.learns:
            key = repr((contender.method, contender.options, "policy" in self.settings))
            if key not in _warm:
                with suppress(ModelError, DataError):  # too few samples; the real run will tell
                    next(self.start([min(_WARM_UP, self.budgets[0])]))
                _warm.add(key)

    def _learned(self) -> Iterator[Row]:
        clock, seconds, count = _clock(), 0.0, 0
        scores, began = self._scorer(), clock()
        checkpoints = self.start(self.budgets)
        for budget, (result, samples) in zip(self.budgets, checkpoints, strict=False):
            seconds = clock() - began + (0 if self.contender.restarts else seconds)
            if samples > budget:
                raise ModelError(f"It took {samples:,} samples, and the budget is {budget:,}.")
            details = getattr(result, "details", {})
            yield {
                "budget": budget,
                "samples": samples,
                "virtual_samples": details.get("virtual_samples", 0),
                "seconds": seconds,
                "memory_bytes": None if self.contender.restarts else held_bytes(checkpoints),
            } | scores(result)
            began, count = clock(), count + 1
        if not count:
            raise ModelError("It yielded no result.")

    def _fixed(self) -> Iterator[Row]:
        row: Row = {"samples": 0, "virtual_samples": 0}
        if not self.contender.exact:
            yield row | self._scores(self.contender.method)
            return
        clock, given = _clock(), self.goal | dict(self.contender.options)
        began = clock()
        if "policy" in self.settings:
            solution = wm.evaluate(self.model, self.settings["policy"], **given)
        else:
            solution = wm.solve(self.model, **given)
        yield row | {"seconds": clock() - began} | _outcome(solution)

    def _scorer(self) -> Callable[[Any], Row]:
        if "policy" in self.settings:
            truth = wm.evaluate(self.model, self.settings["policy"], **self.goal)
            return lambda result: {"value_error": wm.estimation_error(result, truth)}
        return self._scores

    def _scores(self, policy: Any) -> Row:
        scores = asdict(wm.score(self.model, policy, **self.goal))
        if self.metrics:
            scores |= _outcome(wm.evaluate(self.model, policy, **self.goal))
        return scores


def failure(error: BaseException) -> Row:
    """The row of a run that failed."""
    ours = isinstance(error, ModelError | DataError | ConvergenceError)
    return {"error": str(error) if ours else f"{type(error).__name__}: {error}"}


def shared_settings(
    model: Model,
    policy: Any,
    discount: float | None,
    criterion: str,
    horizon: int | None,
    trajectory: Any,
) -> dict[str, Any]:
    """What all methods get alike. It has a `policy` exactly when the task is to estimate."""
    settings: dict[str, Any] = {}
    if discount is not None:
        settings["discount"] = number("discount", discount, 0, 1)
    if choose("criterion", criterion, {"discounted": False, "average": True}):
        settings["criterion"] = criterion
    if horizon is not None:
        settings["horizon"] = whole("horizon", horizon)
    if not settings and model.discount is None:
        raise ModelError("Give a discount, to the model or to this call.")
    if policy is not None or not model.declared.actions:
        return settings | {"policy": policy}
    return settings | {
        "trajectory": None if trajectory is None else whole("trajectory", trajectory)
    }


def as_budgets(samples: Any, curve: bool) -> list[int]:
    """Rising budgets from a list or one number, which a `curve` reaches in steps of about 3.

    >>> as_budgets(20_000, True)
    [100, 300, 1000, 3000, 10000, 20000]
    """
    if isinstance(samples, Real | str) or not hasattr(samples, "__iter__"):
        last = whole("samples", samples)
        steps = [factor * 10**power for power in range(2, 18) for factor in (1, 3)]
        return [*[step for step in steps if curve and 1.5 * step <= last][-7:], last]
    if not (budgets := sorted({whole("samples", each) for each in samples})):
        raise ModelError("samples must hold at least one budget.")
    return budgets


def _outcome(solution: Solution) -> Row:
    row: Row = {"start_value": solution.start_value}
    if solution.criterion == "average":
        row = {"gain": solution.start_gain}
    if is_small(solution.model):
        row |= {f"mean_{name}": value for name, value in solution.metrics.items()}
    return row


def _clock() -> Callable[[], float]:
    """CPU time. A Dask worker may run several trials at once, each on a thread of its own."""
    alone = threading.current_thread() is threading.main_thread()
    return time.process_time if alone else time.thread_time
