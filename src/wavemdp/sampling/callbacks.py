"""A Python function or controller that is asked for the action of every slot."""

import inspect
import random
from array import array
from bisect import bisect
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate

import numpy as np

from wavemdp.core.language import rules
from wavemdp.core.language.distributions import normalised
from wavemdp.core.language.network import Network
from wavemdp.core.policies import functions
from wavemdp.core.policies.constraints import described
from wavemdp.core.support.errors import ModelError
from wavemdp.sampling.sampler import AGE, STATE

# In a model with few variables, states and actions recur, and their translations are remembered.
_FEW_VARIABLES, _MOST_REMEMBERED = 16, 1 << 16


class Callback:
    """Runs a function, or an object with `act` and optionally `observe` and `reset`.

    A policy with a `controller` method supplies such an object anew for each run.
    """

    def __init__(self, given: object, network: Network, rng: np.random.Generator) -> None:
        self._given, self._network, self._rng = given, network, rng
        self._random = random.Random(int(rng.integers(1 << 63))).random
        self._reader = functions.ActionReader(network.actions)
        self.restart()
        declared = network.declared
        self._state_arguments = functions.state_arguments(
            self._act, network.states, declared.groups
        )
        told = rules.argument_names("observe", self._observe, None) if self._observe else []
        self._event_arguments = declared.arguments("observe", told) if told else []

    @property
    def events(self) -> list[str]:
        """What `observe` reads, which the simulator must therefore draw."""
        return [name for each in self._event_arguments for name in each.variables]

    def restart(self) -> None:
        """Begin a run."""
        actor = self._given
        if make := getattr(actor, "controller", None):
            actor = make(seed=self._rng)
        elif reset := getattr(actor, "reset", None):
            reset()
        self._act: Callable[..., object] = getattr(actor, "act", actor)  # type: ignore[arg-type]
        self._observe: Callable[..., object] | None = getattr(actor, "observe", None)
        self._reset: Callable[[], object] | None = getattr(actor, "reset", None)

    def driver(
        self, registers: np.ndarray, names: Mapping[str, int]
    ) -> Callable[[Iterator[float], int, bool], None]:
        """A call `drive(slots, count, finishing)` that acts before each of `count` slots."""
        states, actions = self._network.states, self._network.actions
        first = STATE + 2 * len(states.names)
        cells, order = registers.data, [names[name] for name in states.names]
        written, state_bytes = (
            cells[first : first + len(actions.names)],
            cells[STATE : STATE + len(order)].tobytes,
        )
        arguments, act = self._state_arguments, rules.positional(self._act)
        if not arguments and _takes_keywords(self._act):
            arguments = [rules.Argument({n: values}) for n, values in states.variables.items()]
            act = lambda *values: self._act(**dict(zip(states.names, values, strict=True)))  # noqa: E731
        read_state = _reader(arguments, registers, names)
        read_events = _reader(self._event_arguments, registers, names)
        observe, reset = self._observe and rules.positional(self._observe), self._reset
        remember = lru_cache(_MOST_REMEMBERED * (len(states.names) <= _FEW_VARIABLES))
        given = remember(lambda _: read_state())
        encoded = remember(
            lambda action: memoryview(array(cells.format, self._reader.indices(action)))
        )

        @remember
        def lottery(*items: tuple[object, float]) -> tuple[list[float], list[memoryview]]:
            chances = normalised(dict(items))
            return list(accumulate(chances.values()))[:-1], list(map(encoded, chances))

        # Where every action variable counts from zero, an array of values is one of value indices.
        counting = all(list(each) == list(range(len(each))) for each in actions.variables.values())
        bound, shape = min(actions.sizes, default=0) * counting, (len(actions.names),)

        def translated(result: object) -> memoryview:
            if (
                isinstance(result, np.ndarray)
                and result.shape == shape
                and result.dtype.kind in "biu"
            ):
                numbers = result.astype(np.int64)
                if numbers.view(np.uint64).max() < bound:  # negative ones wrap round
                    return numbers.data
            try:
                if not isinstance(action := self._reader.hashable(result), dict):
                    return encoded(action)
                cuts, options = lottery(*action.items())
                return options[bisect(cuts, self._random())]
            except (ModelError, TypeError) as error:
                problem = error if isinstance(error, ModelError) else f"returns {result!r:.80}"
                raise ModelError(
                    f"The policy {problem}, at {described(states, registers[order])}."
                ) from None

        def drive(slots: Iterator[float], count: int, finishing: bool) -> None:
            for _ in range(count):
                if finishing and not cells[AGE]:
                    return
                try:
                    result = act(*given(state_bytes()))
                except Exception as error:
                    raise ModelError(
                        f"The policy raises {type(error).__name__}: {str(error).rstrip('.')}, at "
                        f"{described(states, registers[order])}."
                    ) from error
                try:
                    written[:] = encoded(result) if result.__hash__ else translated(result)
                except (ModelError, TypeError):
                    written[:] = translated(result)  # which explains the failure
                if next(slots):
                    return
                if observe:
                    observe(*read_events())
                if reset and not cells[AGE]:
                    reset()

        return drive


def _takes_keywords(function: Callable[..., object]) -> bool:
    return any(p.kind is p.VAR_KEYWORD for p in inspect.signature(function).parameters.values())


def _reader(
    arguments: Sequence[rules.Argument], registers: np.ndarray, names: Mapping[str, int]
) -> Callable[[], list[object]]:
    """A call that gives the arguments' current values."""
    cells = registers.data

    def getter(argument: rules.Argument) -> Callable[[], object]:
        lists, gather = list(argument.variables.values()), argument.gather
        places = np.array([names[name] for name in argument.variables])
        if gather is None:
            place, values = int(places[0]), lists[0]
            return lambda: values[cells[place]]
        starts = dict.fromkeys(map(id, lists), 0)  # like copies share one list of values
        pooled: list[object] = []
        for each in {id(each): each for each in lists}.values():
            starts[id(each)] = len(pooled)
            pooled += list(each)
        table = np.fromiter(pooled, object, len(pooled))
        offsets = np.array([starts[id(each)] for each in lists])
        return lambda: gather(tuple(table[registers[places] + offsets].tolist()))

    getters = list(map(getter, arguments))
    return lambda: [get() for get in getters]
