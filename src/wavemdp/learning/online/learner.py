"""The online learner: when it plans again, and what it reports."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from wavemdp.core.language.model import Model
from wavemdp.core.log import Log
from wavemdp.core.results import Learned
from wavemdp.core.source import Indices, Source, Step
from wavemdp.core.support import progress
from wavemdp.core.support.errors import DataError, ModelError
from wavemdp.fitting.history import History
from wavemdp.learning.model_based.auto import learn_structured
from wavemdp.learning.online.optimism import Optimist
from wavemdp.learning.online.parts import PartsOptimist
from wavemdp.learning.parts.learner import checked, learn_parts
from wavemdp.solvers.exact import chosen_criterion

_RANDOM_STEPS, _SHORTEST_STRETCH = 30, 10  # before the first fit, and between two
# The sum of the squares of the costs, each less the least, grows with time, and much faster in
# trouble. A new fit is due when that sum or the number of samples has grown enough, and a slower
# search for the fit's form when either has grown by the factor below. So the work goes where it
# saves most, and the number of fits is logarithmic in the slots.
_SEARCH_GROWTH = 2.3
_STEPS_PER_REPORT = 1024


class OnlineLearner:
    """Chooses actions, takes note of the steps that follow, and plans again from time to time."""

    def __init__(
        self,
        source: Source,
        history: History,
        discount: float,
        rng: np.random.Generator,
        by_parts: bool,
    ) -> None:
        self._source, self._history, self._discount, self._rng = source, history, discount, rng
        self._actor = (
            PartsOptimist(source.structure, rng) if by_parts else Optimist(source, discount, rng)
        )
        self._method = learn_parts if by_parts else learn_structured
        self._steps: list[Step] = []
        self._samples, self._squares, self._least = len(history), 0.0, math.inf
        self._due, self._earliest, self._squares_due = _RANDOM_STEPS, 0, math.inf
        self._search_due = 0.0, 0.0  # in samples, and in the sum of squares

    def __len__(self) -> int:
        return self._samples

    def choose(self, state: Indices) -> Indices:
        """The action to take in the source's current state."""
        samples = self._samples
        if samples >= self._due or (
            self._squares > self._squares_due and samples >= self._earliest
        ):
            with progress.watching(None):
                self._replan()
        return self._actor.choose(state)

    def record(self, step: Step) -> None:
        """Add a step to the samples."""
        self._steps.append(step)
        self._samples += 1
        if (excess := step.measures[0] - self._least) > 0:
            self._squares += excess * excess

    def log(self) -> Log:
        """All samples so far. Steps that the structure rules out raise once, and are left out."""
        if self._steps:
            new, self._steps = self._source.logged(self._steps, checked=False), []
            structure, fault = self._source.structure, None
            if structure.known:
                fitting, fault = structure.sift(new, len(self._history))
                new = new[fitting] if fault else new
            self._history.add(new)
            self._samples = len(self._history)
            if fault:
                raise DataError(f"{fault} Such slots are left out; the others are kept.")
        return self._history.log

    def result(self, criterion: str) -> Learned:
        """What the default method makes of the samples so far, with no optimism."""
        source, log = self._source, self.log()
        found = next(
            self._method(source, [0], self._discount, self._rng, resume=log, criterion=criterion)
        )
        details = {**found.details, "paid": log.costs}
        return replace(found, samples=self._history.samples, details=details)

    def _replan(self) -> None:
        log, samples = self.log(), self._samples
        self._least = float(log.costs.min())
        squares = self._squares = float(np.square(log.costs - self._least).sum())
        if search := samples >= self._search_due[0] or squares > self._search_due[1]:
            self._search_due = _SEARCH_GROWTH * samples, _SEARCH_GROWTH * squares
        self._actor.replan(log, self._history.masks, search)
        self._due, self._earliest = int(self._actor.growth * samples), samples + _SHORTEST_STRETCH
        self._squares_due = self._actor.squares_growth * squares


def check_criterion(discount: float, criterion: str, by_parts: bool) -> None:
    """A mistake should show before any sample is spent."""
    if by_parts:
        checked(discount, criterion)
    else:
        chosen_criterion(Model(), discount, criterion, None)


def learn_online(
    by_parts: bool,
    source: Source,
    budgets: Sequence[int],
    discount: float,
    rng: np.random.Generator,
    *,
    resume: Learned | Log | None = None,
    criterion: str = "discounted",
) -> Iterator[Learned]:
    """The default method with `online=True`."""
    if not source.live:
        raise ModelError("online=True chooses the actions, and those of a log are as recorded.")
    check_criterion(discount, criterion, by_parts)
    learner = OnlineLearner(source, History(source, budgets, resume), discount, rng, by_parts)
    for before, budget in zip([0, *budgets], budgets, strict=False):
        for done, step in enumerate(source.play(budget - before, learner.choose), before):
            learner.record(step)
            if not done % _STEPS_PER_REPORT:
                progress.report("Learning", done, budgets[-1])
        yield learner.result(criterion)
