"""What `learn` and `estimate` share around the fit: the samples so far."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from wavemdp.core.log import Log
from wavemdp.core.results import Learned
from wavemdp.core.source import LogSource, Source
from wavemdp.core.support import memory
from wavemdp.core.support.errors import DataError, ModelError

FEWEST_SAMPLES = 10  # a smaller budget is surely a slip
_BYTES_PER_VALUE = 100  # of a sample: the log is kept, and each refit makes a few copies of it


class History:
    """The transitions and action masks seen so far, those of a resumed result included."""

    def __init__(
        self, source: Source, budgets: Sequence[int], resume: Learned | Log | None
    ) -> None:
        self._source, self._logs, self._earlier = source, list[Log](), 0
        self.masks = source.masks
        each = _BYTES_PER_VALUE * (len(source.structure.states.names) + 2)
        memory.require(
            each * budgets[-1], f"Fitting {budgets[-1]:,} samples", "Use fewer, or the method 'q'."
        )
        if resume is not None:
            self._resume(resume)
        elif source.live and budgets[0] < FEWEST_SAMPLES:
            raise DataError(
                f"samples={budgets[0]} is too few to say anything: give at least "
                f"{FEWEST_SAMPLES}, and expect to need thousands."
            )

    def __len__(self) -> int:
        return sum(map(len, self._logs))

    def add(self, log: Log) -> None:
        self._logs.append(log)

    @property
    def log(self) -> Log:
        if len(self._logs) > 1:
            self._logs = [Log.joined(self._logs)]
        return self._logs[0]

    @property
    def samples(self) -> int:
        """Every real transition so far, rollouts too."""
        return self._earlier + self._source.samples

    def kept(self) -> dict[str, object]:
        """The details that let a result be resumed."""
        masks = [np.array(list(self.masks)), np.array(list(self.masks.values()))]
        return {"log": self.log} | ({"masks": masks} if self.masks else {})

    def _resume(self, result: object) -> None:
        if isinstance(result, Log):
            details, self._earlier = dict[str, Any](log=result), len(result)
        elif isinstance(result, Learned) and "log" in result.details:
            details, self._earlier = dict(result.details), result.samples
        else:
            kind = f"one of {result.method!r}" if isinstance(result, Learned) else f"{result!r:.60}"
            raise ModelError(f"resume takes a Log or a result of the method 'auto', not {kind}.")
        log, structure = details["log"], self._source.structure
        if not (
            structure.states.matches(log.space) and structure.actions.matches(log.action_space)
        ):
            raise ModelError(
                f"The result to resume has {log.space} and {log.action_space}, and this source "
                f"has {structure.states} and {structure.actions}."
            )
        log = LogSource(log, structure).log
        self._logs = [replace(log, rewards=self._source.rewards)]
        states, masks = details.get("masks", np.empty((2, 0)))
        self.masks.update(zip(states.tolist(), masks, strict=True))
