"""One run of one method on one model, with its time, its memory and its scores."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from gymnasium import Env

import wavemdp as wm
from wavemdp.core.language.model import Model
from wavemdp.core.policies.decisions import Decisions
from wavemdp.core.support import progress
from wavemdp.core.support.blas import one_blas_thread
from wavemdp.core.support.display import prints_to_stderr
from wavemdp.core.support.errors import ConvergenceError, DataError, ModelError
from wavemdp.experiments.contenders import Contender, EnvLearner, Exact, Fixed, Planned, Sampling
from wavemdp.experiments.footprint import bytes_kept_alive
from wavemdp.experiments.scoring import Scorer, SubjectTo, achieved, has_exact_scores
from wavemdp.experiments.terms import Terms
from wavemdp.summaries import Row

_WARM_UP = 200  # samples: enough to reach each kernel of a method
_NO_SAMPLES: Row = {"samples": 0, "virtual_samples": 0}
_warm: set[str] = set()


@dataclass(frozen=True)
class Trial:
    """All that a worker needs for one run."""

    model: Model
    contender: Contender
    budgets: Sequence[int]
    seed: int
    terms: Terms
    env: Env | None = None  # sampled in the model's place
    constraints: Sequence[SubjectTo] = ()
    with_metrics: bool = False

    def tabulated(self) -> "Trial":
        """The trial with its given policy as a table, made as `evaluate` makes it."""
        contender, terms = self.contender, self.terms
        with suppress(ModelError):  # the run meets the same fault, and records it
            if (terms.estimating or isinstance(contender, Fixed)) and has_exact_scores(self.model):
                tabulate = Decisions.of_network(self.model.network).policy
                if isinstance(contender, Fixed):
                    return replace(
                        self, contender=Fixed(contender.label, tabulate(contender.method))
                    )
                return replace(self, terms=replace(terms, policy=tabulate(terms.policy)))
        return self

    def labelled(self, rows: list[Row]) -> list[Row]:
        """The trial's rows with its method and seed."""
        seed = self.seed if isinstance(self.contender, Sampling) else None
        return [{"method": self.contender.label, "seed": seed} | row for row in rows]

    def run(self) -> list[Row]:
        """A row for each budget. A failure adds a last row with its `error`, and never raises."""
        rows: list[Row] = []
        try:
            with progress.watching(None), prints_to_stderr():
                # A copy, so that what is compiled for it goes when the run ends.
                model = self.model.copy()
                model.check()
                for row in self._rows(model):
                    rows.append(row)
        except Exception as error:
            rows.append(failure(error))
        return rows

    def _rows(self, model: Model) -> Iterator[Row]:
        contender, source = self.contender, model if self.env is None else self.env
        score = Scorer(model, self.terms, self.constraints, self.with_metrics)
        if isinstance(contender, Sampling):
            self._warm_up(contender, source)
        with one_blas_thread:
            if isinstance(contender, Sampling):
                yield from self._learned(contender, source, score)
            elif isinstance(contender, Exact):
                yield _NO_SAMPLES | self._solved(contender, model)
            elif isinstance(contender, Planned):
                yield _NO_SAMPLES | self._planned(contender, model, score)
            else:
                yield _NO_SAMPLES | score(contender.method)

    def _warm_up(self, learner: Sampling, source: Model | Env) -> None:
        """Keep imports and compilation out of the time of a built-in method's first run."""
        key = repr((learner.method, learner.options, self.terms.estimating))
        if isinstance(learner.method, str) and key not in _warm:
            few = [min(_WARM_UP, self.budgets[0])]
            with suppress(ModelError, DataError):  # too few samples; the real run will tell
                next(learner.start(source, few, self.seed, self.terms.arguments))
            _warm.add(key)

    def _learned(self, learner: Sampling, source: Model | Env, score: Scorer) -> Iterator[Row]:
        clock, seconds, count = _clock(), 0.0, 0
        began, anew = clock(), isinstance(learner, EnvLearner)
        checkpoints = learner.start(source, self.budgets, self.seed, self.terms.arguments)
        for budget, (result, samples) in zip(self.budgets, checkpoints, strict=False):
            seconds = clock() - began + (0 if anew else seconds)
            if samples > budget:
                raise ModelError(f"It took {samples:,} samples, and the budget is {budget:,}.")
            yield {
                "budget": budget,
                "samples": samples,
                "virtual_samples": getattr(result, "details", {}).get("virtual_samples", 0),
                "seconds": seconds,
                "memory_bytes": None if anew else bytes_kept_alive(checkpoints),
            } | score(result)
            began, count = clock(), count + 1
        if not count:
            raise ModelError("It yielded no result.")

    def _solved(self, exact: Exact, model: Model) -> Row:
        clock, given = _clock(), {**self.terms.criterion, **exact.options}
        began = clock()
        if self.terms.estimating:
            solution = wm.evaluate(model, self.terms.policy, **given)
        else:
            solution = wm.solve(model, **given)
        return {"seconds": clock() - began} | achieved(solution)

    def _planned(self, planned: Planned, model: Model, score: Scorer) -> Row:
        if "horizon" in self.terms.criterion:
            raise ModelError("plan takes no horizon.")
        clock, given = _clock(), {"seed": self.seed, **self.terms.criterion, **planned.options}
        began = clock()
        plan = wm.plan(model, **given)
        return {"seconds": clock() - began} | score.planned(plan)


def failure(error: BaseException) -> Row:
    """The row of a run that failed."""
    ours = isinstance(error, ModelError | DataError | ConvergenceError)
    return {"error": str(error) if ours else f"{type(error).__name__}: {error}"}


def _clock() -> Callable[[], float]:
    """CPU time. A Dask worker may run several trials at once, each on a thread of its own."""
    alone = threading.current_thread() is threading.main_thread()
    return time.process_time if alone else time.thread_time
