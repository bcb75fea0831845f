"""An estimate that is fed while the network runs."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from wavemdp.core.language.model import MOST_VALUES, Model
from wavemdp.core.language.space import Space
from wavemdp.core.log import Log
from wavemdp.core.results import Learned
from wavemdp.core.source import LogSource
from wavemdp.core.structure import Structure
from wavemdp.core.support.errors import DataError, ModelError, choose, number, unknown, whole
from wavemdp.estimation.counts import LARGEST_COST, Steps
from wavemdp.estimation.estimator import Setting
from wavemdp.estimation.methods import ESTIMATORS, options_of
from wavemdp.estimation.refitting import Refitting
from wavemdp.sampling.stages import generator

_FEWEST_WAITING = 4096
_MOST_CHECKED = 1 << 17


class OnlineEstimator:
    """The cost-to-go of whatever policy is running, from observations as they come.

    Only sums over distinct transitions are kept, so an update does not slow down as history grows,
    and a reading takes time by their number.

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
        seed: Any = None,
        **options: Any,
    ) -> None:
        build = choose("method", method, {"auto": Refitting, **ESTIMATORS})
        known = [option.name for option in options_of(build)]
        for name in options.keys() - set(known):
            raise ModelError(f"Method {method!r}: {unknown('option', name, known)}")
        shape = _structure(structure)
        discount = getattr(structure, "discount", None) if discount is None else discount
        if discount is None:
            raise ModelError("Give a discount, such as discount=0.99.")
        self._setting = Setting(
            shape,
            number("discount", discount, 0, 1),
            int(generator(seed).integers(1 << 62)),
            number("forgetting", forgetting, 0.5, 1),
        )
        self._method, self._estimator = method, build(self._setting, **options)
        self._waiting: list[tuple[Any, ...]] = []
        self._checked: set[tuple[Any, ...]] = set()
        self._result: Learned | None = None
        self.samples = 0

    def __repr__(self) -> str:
        return f"<online {self._method} estimate from {self.samples:,} samples>"

    def update(
        self,
        state: Any,
        cost: float,
        next_state: Any,
        *,
        action: Any = None,
        terminated: bool = False,
    ) -> None:
        """Add one transition. One that is refused changes nothing.

        A state is a dict of values, or a sequence of value indices as in a `Log`. A model with
        actions needs `action`: a dict of values, or the flat index. Given rewards for costs, the
        values are in rewards.
        """
        structure = self._setting.structure
        here, there = (_indices(structure.states, each) for each in (state, next_state))
        if isinstance(action, Mapping):
            action = int(structure.actions.index(structure.actions.encode(action)))
        if not (isinstance(cost, numbers.Real | np.bool_) and abs(float(cost)) <= LARGEST_COST):
            raise DataError(
                f"Row {self.samples}: the cost must be a number within {LARGEST_COST:g} of zero, "
                f"not {cost!r}."
            )
        action = None if action is None else whole("action", action, 0)
        if (here, action, there) not in self._checked:
            self._check(here, action, there)
        self._waiting.append((here, float(cost), there, bool(terminated)))
        self.samples += 1
        # Folding passes over all that is kept, so waiting for as many rows makes it O(1) a row.
        if len(self._waiting) >= max(_FEWEST_WAITING, len(self._estimator)):
            self._fold()

    def extend(self, log: Log) -> None:
        """Add the rows of a log, in order: far quicker than one at a time."""
        if not isinstance(log, Log):
            raise DataError(f"extend takes a Log, not {log!r:.80}.")
        steps = Steps.of(LogSource(log, self._setting.structure).log)
        if len(self._waiting) + len(log) < len(self._estimator):
            self._waiting += zip(*(column.tolist() for column in steps), strict=True)
        else:
            self._fold()
            self._estimator.add(steps)
        self.samples += len(log)

    def result(self) -> Learned:
        """The estimate so far. Later updates leave it unchanged."""
        if not self.samples:
            raise DataError("There is no estimate yet: nothing has been observed.")
        if self._result is None or self._result.samples != self.samples:
            self._fold()
            self._result = Learned(
                method=self._method,
                samples=self.samples,
                discount=self._setting.discount,
                **self._estimator.read()._asdict(),
            )
        return self._result

    def value(self, /, **state: Any) -> float:
        """The estimate for one state, given by its values."""
        return self.result().value(**state)

    def _check(self, here: tuple[Any, ...], action: int | None, there: tuple[Any, ...]) -> None:
        structure = self._setting.structure
        if action is None and structure.actions.size > 1:
            raise DataError(f"Give the action: the structure has {structure.actions}.")
        actions = None if action is None or not structure.known else [action]
        spaces: dict[str, Any] = {"space": structure.states, "action_space": structure.actions}
        try:
            log = Log([here], actions, [0.0], [there], **spaces)
        except DataError as error:
            raise DataError(str(error).replace("Row 0", f"Row {self.samples}")) from None
        structure.check(log, self.samples)
        if len(self._checked) >= _MOST_CHECKED:
            self._checked.clear()
        self._checked.add((here, action, there))

    def _fold(self) -> None:
        if self._waiting:
            columns, kinds = zip(*self._waiting, strict=True), (np.int64, float, np.int64, bool)
            self._estimator.add(Steps._make(map(np.array, columns, kinds)))
            self._waiting = []


def _structure(given: Any) -> Structure:
    if isinstance(given, Model):
        return Structure.of(given)
    if not isinstance(given, list | tuple | np.ndarray) or not np.size(given):
        raise ModelError(f"structure must be a Model or a list of sizes, not {given!r:.80}.")
    return Structure(
        Space.anonymous("state", [whole("each size", n, 1, MOST_VALUES) for n in given]), Space({})
    )


def _indices(space: Space, state: Any) -> tuple[Any, ...]:
    if isinstance(state, Mapping):
        return tuple(space.encode(state).tolist())
    indices = np.array(state, object).ravel()
    if not all(isinstance(index, numbers.Real | np.bool_) for index in indices):
        raise DataError(
            f"A state is a dict of values or a list of value indices, not {state!r:.80}."
        )
    return tuple(indices)
