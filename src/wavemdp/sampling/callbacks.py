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
from wavemdp.core.language.declarations import NEXT, shown
from wavemdp.core.language.distributions import normalised
from wavemdp.core.language.network import Network
from wavemdp.core.language.space import Space
from wavemdp.core.policies import functions
from wavemdp.core.policies.constraints import in_brief
from wavemdp.core.support.errors import ModelError, brief
from wavemdp.sampling.sampler import AGE, STATE

# In a model with few variables, states and actions recur, and their translations are remembered.
_FEW_VARIABLES, _MOST_REMEMBERED = 16, 1 << 16


class Callback:
    """Runs a function, or an object with `act` and optionally `observe` and `reset`.

    A policy with a `controller` method supplies such an object anew for each run.
    """

    def __init__(self, given: object, network: Network, rng: np.random.Generator) -> None:
        self._given, self._network, self._rng = given, network, rng
        self._remembered = _MOST_REMEMBERED if len(network.states.names) <= _FEW_VARIABLES else 0
        self._encoder = _Encoder(network.actions, self._remembered, rng)
        self.restart()
        declared = network.declared
        self._state_arguments = functions.state_arguments(
            self._act, network.states, declared.groups, network.hidden
        )
        told = rules.argument_names("observe", self._observe, None) if self._observe else []
        self._told_all = bool(self._observe and not told and _takes_keywords(self._observe))
        told = list(network.observed) if self._told_all else told
        self._event_arguments = declared.arguments("observe", told) if told else []
        if network.hidden:
            functions.refuse_hidden((n.removeprefix(NEXT) for n in self.events), network.hidden)
            known = {*network.observed, *network.visible, *network.actions.names}
            if untold := [name for name in self.events if name.removeprefix(NEXT) not in known]:
                raise ModelError(f"The policy reads {shown(untold[0])!r}, which is not observed.")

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
        states, view = self._network.states, registers.data
        order = [names[name] for name in states.names]
        state_bytes = view[STATE:][: len(order)].tobytes
        written = view[STATE + 2 * len(order) :][: len(self._network.actions.names)]
        arguments, act = self._state_arguments, rules.positional(self._act)
        if not arguments and _takes_keywords(self._act):  # it is given every visible state
            visible = self._network.visible
            arguments = [rules.Argument({name: values}) for name, values in visible.items()]
            act = _by_keywords(self._act, list(visible))
        read_state = _reader(arguments, registers, names)
        read_events = _reader(self._event_arguments, registers, names)
        given = lru_cache(self._remembered)(lambda _: read_state())
        observe, reset = self._observe and rules.positional(self._observe), self._reset
        if self._observe and self._told_all:
            observe = _by_keywords(self._observe, self._network.observed)
        plain, anything = self._encoder.plain, self._encoder.anything

        def failure(problem: object) -> ModelError:
            return ModelError(f"The policy {problem}, at {in_brief(states, registers[order])}.")

        def drive(slots: Iterator[float], count: int, finishing: bool) -> None:
            for _ in range(count):
                if finishing and not view[AGE]:
                    return
                try:
                    result = act(*given(state_bytes()))
                except Exception as error:
                    text = str(error).rstrip(".")
                    raise failure(f"raises {type(error).__name__}: {text}") from error
                try:
                    written[:] = plain(result) if result.__hash__ else anything(result)
                except ModelError as error:
                    raise failure(error) from None
                except TypeError:  # something inside it cannot be a value
                    raise failure(f"returns {brief(result)}") from None
                if next(slots):
                    return
                if observe:
                    observe(*read_events())
                if reset and not view[AGE]:
                    reset()

        return drive


class _Encoder:
    """Makes what a policy returns into the contents of the action registers."""

    def __init__(self, actions: Space, remembered: int, rng: np.random.Generator) -> None:
        self._reader = functions.ActionReader(actions)
        self._random = random.Random(int(rng.integers(1 << 63))).random  # faster than NumPy's
        self.plain = lru_cache(remembered)(self._encoded)
        self._lottery = lru_cache(remembered)(self._cumulative)
        # Where every action variable counts from zero, an array of values is one of value indices.
        counting = all(list(each) == list(range(len(each))) for each in actions.variables.values())
        self._bound, self._shape = min(actions.sizes, default=0) * counting, (len(actions.names),)

    def anything(self, result: object) -> memoryview:
        """An action in any form, or one drawn from a distribution. `plain` takes hashable ones."""
        if (
            isinstance(result, np.ndarray)
            and result.shape == self._shape
            and result.dtype.kind in "biu"
        ):
            numbers = result.astype(np.int64)
            if numbers.view(np.uint64).max() < self._bound:  # negative ones wrap round
                return numbers.data
        if not isinstance(action := self._reader.hashable(result), dict):
            return self.plain(action)
        cuts, options = self._lottery(*action.items())
        return options[bisect(cuts, self._random())]

    def _encoded(self, action: object) -> memoryview:
        return memoryview(array(np.dtype(np.int64).char, self._reader.indices(action)))

    def _cumulative(self, *items: tuple[object, float]) -> tuple[list[float], list[memoryview]]:
        chances = normalised(dict(items))
        return list(accumulate(chances.values()))[:-1], list(map(self.plain, chances))


def _takes_keywords(function: Callable[..., object]) -> bool:
    return any(p.kind is p.VAR_KEYWORD for p in inspect.signature(function).parameters.values())


def _by_keywords(function: Callable[..., object], names: Sequence[str]) -> Callable[..., object]:
    return lambda *values: function(**dict(zip(names, values, strict=True)))


def _reader(
    arguments: Sequence[rules.Argument], registers: np.ndarray, names: Mapping[str, int]
) -> Callable[[], list[object]]:
    """A call that gives the arguments' current values."""
    view = registers.data

    def getter(argument: rules.Argument) -> Callable[[], object]:
        lists, gather = list(argument.variables.values()), argument.gather
        places = np.array([names[name] for name in argument.variables])
        if gather is None:
            place, values = int(places[0]), lists[0]
            return lambda: values[view[place]]
        starts: dict[int, int] = {}  # like copies share one list of values
        pooled: list[object] = []
        for each in {id(each): each for each in lists}.values():
            starts[id(each)] = len(pooled)
            pooled += list(each)
        table = np.fromiter(pooled, object, len(pooled))
        offsets = np.array([starts[id(each)] for each in lists])
        return lambda: gather(tuple(table[registers[places] + offsets].tolist()))

    getters = list(map(getter, arguments))
    return lambda: [get() for get in getters]
