"""An estimate that is fed while the network runs."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from wavemdp.core.arguments import Seed, criterion_among, generator, resolve_discount
from wavemdp.core.arrays import spelled_out
from wavemdp.core.language.model import MOST_VALUES, Model
from wavemdp.core.language.space import Space
from wavemdp.core.log import Log
from wavemdp.core.results import Learned
from wavemdp.core.source import LogSource
from wavemdp.core.structure import Structure
from wavemdp.core.support.errors import DataError, ModelError, number, whole
from wavemdp.estimation.estimator import Estimator, Problem
from wavemdp.estimation.statistics import LARGEST_COST, Transitions
from wavemdp.methods import ESTIMATORS, check_options, find

StateLike: TypeAlias = Mapping[str, object] | ArrayLike  # values by name, or value indices
_MultiIndex: TypeAlias = tuple[int, ...]

_FEWEST_WAITING = 4096  # rows; enough to make up for the overhead of a batch
_MOST_CHECKED = 1 << 17  # transitions remembered as valid: some 40 MB


class OnlineEstimator:
    """The cost-to-go of whatever policy is running, from observations as they come.

    Only sums over distinct transitions are stored, so an update does not slow down as history
    grows. The time that `result` takes grows with their number.

    Args:
        structure: A `Model`, of which only the structure is seen, or the sizes of the variables.
        method: Any method of `estimate`. Other options go to it.
        forgetting: The factor by which each observation weighs earlier ones down. With 0.999 the
            estimate follows about the last 1,000 slots; 1 forgets nothing.

    >>> import wavemdp as wm
    >>> online = wm.OnlineEstimator([2], discount=0.5, method="plug-in")
    >>> online.update([0], 3.0, [1])
    >>> online.update([1], 0.0, [0])
    >>> round(online.value(state=0), 6)
    4.0
    """

    def __init__(
        self,
        structure: Model | Sequence[int],
        *,
        method: str = "auto",
        discount: float | None = None,
        forgetting: float = 1.0,
        seed: Seed = None,
        **options: Any,
    ) -> None:
        kind = find(method, ESTIMATORS)
        check_options(method, kind, options)
        criterion = criterion_among(options, discount)
        self._problem = Problem(
            method,
            _structure(structure),
            resolve_discount(criterion, structure),
            int(generator(seed).integers(1 << 62)),
            number("forgetting", forgetting, 0.5, 1),
        )
        self._estimator: Estimator = kind(self._problem, **options)
        self._waiting: list[tuple[_MultiIndex, float, _MultiIndex, bool]] = []
        self._checked: set[tuple[_MultiIndex, int | None, _MultiIndex]] = set()
        self._result: Learned | None = None
        self.samples = 0

    def __repr__(self) -> str:
        return f"<online {self._problem.method} estimate from {self.samples:,} samples>"

    def update(
        self,
        state: StateLike,
        cost: float,
        next_state: StateLike,
        *,
        action: Mapping[str, object] | int | np.integer | None = None,
        terminated: bool = False,
    ) -> None:
        """Add one transition. One that is refused changes nothing.

        A state is a dict of values, or a sequence of value indices as in a `Log`. A model with
        actions needs `action`: a dict of values, or the flat index. Given rewards for costs, the
        values are in rewards.
        """
        structure = self._problem.structure
        here, there = (_indices(structure.states, each) for each in (state, next_state))
        if isinstance(action, Mapping):
            action = int(structure.actions.index(structure.actions.encode(action)))
        if not (isinstance(cost, numbers.Real | np.bool_) and abs(float(cost)) <= LARGEST_COST):
            raise DataError(
                f"Row {self.samples}: the cost must be a number within {LARGEST_COST:g} of zero, "
                f"not {cost!r}."
            )
        flat = None if action is None else whole("action", action, 0)
        if (here, flat, there) not in self._checked:
            self._check(here, flat, there)
        self._waiting.append((here, float(cost), there, bool(terminated)))
        self.samples += 1
        # A batch passes over all that is stored, so waiting for as many rows makes it O(1) a row.
        if len(self._waiting) >= max(_FEWEST_WAITING, len(self._estimator)):
            self._flush()

    def extend(self, log: Log) -> None:
        """Add the rows of a log, in order: far quicker than one at a time."""
        if not isinstance(log, Log):
            raise DataError(f"extend takes a Log, not {log!r:.80}.")
        log = LogSource(log, self._problem.structure).log
        steps = Transitions.of(log)
        if len(self._waiting) + len(log) < len(self._estimator):
            self._waiting += zip(*(column.tolist() for column in steps), strict=True)
        else:
            self._flush()
            self._estimator.add(log)
        self.samples += len(log)

    def result(self) -> Learned:
        """The estimate so far. Later updates leave it unchanged."""
        if not self.samples:
            raise DataError("There is no estimate yet: nothing has been observed.")
        if self._result is None or self._result.samples != self.samples:
            self._flush()
            self._result = self._estimator.result(self.samples)
        return self._result

    def value(self, /, **state: object) -> float:
        """The estimate for one state, given by its values."""
        return self.result().value(**state)

    def _check(self, here: _MultiIndex, action: int | None, there: _MultiIndex) -> None:
        structure = self._problem.structure
        if action is None and structure.actions.size > 1:
            raise DataError(f"Give the action: the structure has {structure.actions}.")
        actions = None if action is None or not structure.known else [action]
        try:
            log = Log(
                [here],
                actions,
                [0.0],
                [there],
                space=structure.states,
                action_space=structure.actions,
            )
        except DataError as error:
            raise DataError(str(error).replace("Row 0", f"Row {self.samples}")) from None
        structure.check(log, self.samples)
        if len(self._checked) >= _MOST_CHECKED:
            self._checked.clear()
        self._checked.add((here, action, there))

    def _flush(self) -> None:
        if self._waiting:
            states, costs, reached, ended = map(np.array, zip(*self._waiting, strict=True))
            space = self._problem.structure.states
            self._estimator.add(Log(states, None, costs, reached, terminated=ended, space=space))
            self._waiting = []


def _structure(given: Model | Sequence[int]) -> Structure:
    if isinstance(given, Model):
        given.network.check_supported("OnlineEstimator")
        return Structure.of(given)
    if not isinstance(given, list | tuple | np.ndarray) or not np.size(given):
        raise ModelError(f"structure must be a Model or a list of sizes, not {given!r:.80}.")
    return Structure(
        Space.anonymous("state", [whole("each size", n, 1, MOST_VALUES) for n in given]), Space({})
    )


def _indices(space: Space, state: StateLike) -> _MultiIndex:
    if isinstance(state, Mapping):
        return tuple(space.encode(spelled_out(space, state)).tolist())
    indices = np.array(state, object).ravel()
    if not all(isinstance(index, numbers.Real | np.bool_) for index in indices):
        raise DataError(
            f"A state is a dict of values or a list of value indices, not {state!r:.80}."
        )
    return tuple(indices)
