"""Noticing a function that throws its own dice or keeps state, which a table would freeze.

Calling it again and again would be slow, and would miss a rare chance. So all that the function
can reach is compared before and after it is tabulated. A generator of random numbers that moves
on at every call settles the matter. Any other change, which may be a harmless cache or log, only
leads to more calls, whose results must agree with the first.
"""

import contextlib
import functools
import itertools
import pickle
import random
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType

import numpy as np

from wavemdp.core.support.kernel_cache import names_in

# Code with one of these names may draw from a source that cannot be watched, like a new generator.
_CHANCE = frozenset(
    {"random", "Random", "RandomState", "SystemRandom", "default_rng", "rvs", "sample"}
    | {"secrets", "urandom", "uuid4", "time", "time_ns", "perf_counter"}
)
_CHANCE_CALLS = 20_000  # further calls of such code; they miss a chance of 0.001 once in 5e8 times
_STATE_CALLS = 2_000  # and of code that keeps state; they find a count with a period up to this
_MOST_SECONDS = 0.5  # for those calls, so that a slow rule is not held up
# Looking around must stay cheap beside tabulating, whatever data a rule refers to.
_MOST_OBJECTS, _MOST_ITEMS = 1000, 64
_NOWHERE = ModuleType("")
_PLAIN = (int, float, str, type(None))
_WITHOUT_DICE = ("math", "wavemdp")  # libraries that never use a global generator


@dataclass
class Reach:
    """What a function can reach, at one moment."""

    dice: list[object] = field(default_factory=list)  # the state of each generator
    data: list[object] = field(default_factory=list)  # numbers, texts and the sizes of containers
    foreign: bool = False  # whether it calls a library, which may use the global generators
    repeats: int = 0  # calls that are needed to rule out what cannot be watched

    @classmethod
    def of(cls, function: object) -> "Reach":
        reach, seen = cls(), dict[int, object]()
        waiting = deque([function])
        while waiting and len(seen) < _MOST_OBJECTS:
            if isinstance(thing := waiting.popleft(), _PLAIN):
                reach.data.append(thing if thing == thing else "nan")
            elif id(thing) not in seen:
                seen[id(thing)] = thing
                with contextlib.suppress(
                    Exception
                ):  # an odd object's attributes may raise anything
                    waiting += reach._note(thing)
        if reach.foreign or reach.repeats:
            reach.dice += random.getstate(), pickle.dumps(np.random.get_state(legacy=False))  # noqa: NPY002
        return reach

    def _note(self, thing: object) -> Iterable[object]:
        """Record the state of one object, and give the objects that it leads to."""
        if isinstance(thing, FunctionType):
            return self._read_by(thing)
        if isinstance(thing, list | tuple | set | deque | dict):
            self.data.append(len(thing))
            return itertools.islice(
                thing.values() if isinstance(thing, dict) else thing, _MOST_ITEMS
            )
        if isinstance(thing, ModuleType):
            self.foreign |= not thing.__name__.startswith(_WITHOUT_DICE)
            return ()
        if isinstance(thing, MethodType | BuiltinMethodType):
            return thing.__self__, getattr(thing, "__func__", None)
        if isinstance(thing, functools.partial):
            return thing.func, thing.args, thing.keywords
        if isinstance(thing, np.ndarray | np.generic):
            self.data.append(np.asarray(thing).flat[:_MOST_ITEMS].tobytes())
        elif isinstance(thing, random.SystemRandom | Iterator):
            self.repeats = _CHANCE_CALLS
        elif isinstance(thing, random.Random):
            self.dice.append(thing.getstate())
        elif str(type(thing).__module__).startswith("numpy.random"):
            return self._numpy_generator(thing)
        elif isinstance(thing, type):
            self.foreign = True
            return (
                ()
                if _is_library(vars(sys.modules.get(thing.__module__, _NOWHERE)))
                else [*vars(thing).values(), *thing.__bases__]
            )
        else:
            self.foreign = True
            slots = getattr(type(thing), "__slots__", ())
            held = [getattr(thing, name, None) for name in (*slots, "__self__", "__func__")]
            return type(thing), getattr(thing, "__dict__", None), *held
        return ()

    def _read_by(self, function: FunctionType) -> Iterator[object]:
        """A function's closure and defaults and, unless it is a library's, the globals it names."""
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # not yet assigned
                yield cell.cell_contents
        yield from (function.__defaults__, function.__kwdefaults__, function.__dict__ or None)
        if _is_library(function.__globals__):
            self.foreign |= not function.__globals__["__name__"].startswith(_WITHOUT_DICE)
        else:
            names = names_in(function.__code__)
            if not _CHANCE.isdisjoint((*names, *function.__code__.co_freevars)):
                self.repeats = _CHANCE_CALLS
            for found in (function.__globals__.get(name) for name in names):
                if isinstance(found, ModuleType) and not _is_library(vars(found)):
                    yield from (vars(found).get(name) for name in names)
                yield found

    def _numpy_generator(self, thing: object) -> Iterable[object]:
        if isinstance(thing, np.random.Generator):
            return [thing.bit_generator]
        if isinstance(thing, np.random.RandomState | np.random.BitGenerator):
            state = (
                thing.get_state(False) if isinstance(thing, np.random.RandomState) else thing.state
            )
            self.dice.append(pickle.dumps(state))
        return ()


def _is_library(module: Mapping[str, object]) -> bool:
    """Whether a module's globals are those of installed code, which is not looked into."""
    top = str(module.get("__name__")).partition(".")[0]
    installed = "-packages" in str(module.get("__file__"))
    return installed or top == "wavemdp" or top in sys.stdlib_module_names


def impurity(
    function: object, before: Reach, count: int, agrees: Callable[[Sequence[int]], bool]
) -> str | None:
    """What is wrong with a function that has just been called on `count` inputs, if anything.

    `agrees` calls it again on some inputs, given by number, and says if the results are as before.
    """
    after = Reach.of(function)
    if after.dice != before.dice and _keeps_drawing(function, range(count), agrees):
        return "draws random numbers of its own"
    repeats = after.repeats
    # A second pass changes nothing more in a cache. One more call shows a state that came round.
    same = agrees(range(count) if after.data != before.data else [0])
    if same and Reach.of(function).data != after.data:
        repeats = max(repeats, _STATE_CALLS)
    deadline, done = time.monotonic() + _MOST_SECONDS, 0
    while same and done < repeats and time.monotonic() < deadline:
        batch = min(done + 1, repeats - done)  # doubling, so that the clock is seldom read
        same, done = agrees(random.Random(done).choices(range(count), k=batch)), done + batch
    return None if same else "gives different results for the same inputs"


def _keeps_drawing(
    function: object, inputs: range, agrees: Callable[[Sequence[int]], bool]
) -> bool:
    """Whether, on some input, call after call moves a generator on.

    That is not so if the function seeds the generator, or if it was another thread that drew.
    """

    def draws(some: range) -> bool:
        before = Reach.of(function).dice
        agrees(some)
        return Reach.of(function).dice != before

    while len(inputs) > 1:
        half = len(inputs) // 2
        inputs = inputs[:half] if draws(inputs[:half]) else inputs[half:]
    return all(draws(inputs) for _ in range(4))
