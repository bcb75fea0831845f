"""Hashes that tell whether a saved run would still come out the same.

A model or a fixed policy is hashed by its tables, so it does not matter how its rules were
written. A user's learner has no table. It is hashed as it is loaded, with every value that it can
reach, since the files on disk may be newer than what runs. Pickles do not serve for this: they
differ with the order of a set and with a line number, and hold imported code only by name.
"""

import dis
import hashlib
import random
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path
from types import CellType, CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np

import wavemdp
from wavemdp.core.language.declarations import Declarations, is_private
from wavemdp.core.language.model import Model
from wavemdp.core.policies.policy import Policy
from wavemdp.core.policies.scores import ScorePolicy
from wavemdp.core.results import Result
from wavemdp.planning.result import Plan

_PACKAGE = Path(wavemdp.__file__).parent
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_ATOMS = type(None), bool, int, float, complex, str, bytes, range
_BOOKKEEPING = "__firstlineno__", "__slotnames__"  # what Python itself writes into a class
# These are seeded anew in each process, and are reached by `from random import choice`.
_GLOBAL_GENERATORS = [getattr(each.random, "__self__", None) for each in (random, np.random)]


def digest(data: str | bytes) -> str:
    return hashlib.sha256(data.encode() if isinstance(data, str) else data).hexdigest()[:20]


@cache
def library_version() -> str:
    """The version with a hash of the source, which also tells two checkouts apart."""
    source = "".join(path.read_text("utf-8") for path in sorted(_PACKAGE.rglob("*.py")))
    return f"{wavemdp.__version__}+{digest(source)[:8]}"


def fingerprint(value: object) -> str:
    """A hash of what a value holds, which is the same in every process.

    >>> fingerprint([{"a", "b"}, 1]) == fingerprint([{"b", "a"}, 1]) != fingerprint([{"a"}, 1])
    True
    """
    hashes: dict[int, tuple[object, str]] = {}  # it holds each object, so that no id is used twice

    def text(item: object) -> str:
        return repr(item) if type(item) in _ATOMS else hashes[id(item)][1]

    # Depth first, by a stack, since objects may be linked more deeply than Python can recurse.
    waiting: list[tuple[object, list[object] | None]] = [(value, None)]
    while waiting:
        item, parts = waiting.pop()
        if parts is not None:
            order = sorted if isinstance(item, set | frozenset) else list
            hashes[id(item)] = item, digest(repr([type(item).__name__, order(map(text, parts))]))
        elif type(item) not in _ATOMS and id(item) not in hashes:
            hashes[id(item)] = item, "cycle"  # stands for it among its own parts
            waiting.append((item, parts := _parts(item)))
            waiting += [(part, None) for part in parts]
    return digest(text(value))


def _parts(item: object) -> list[object]:
    """What decides how `item` behaves. Installed code counts by its name and version."""
    match item:
        case Model():
            return [item.discount, item.rewards, _unordered(item.declared)]
        case Policy():
            return [np.asarray(item.choices), item.states.variables, item.actions.variables]
        case Plan() | Result():  # the rest, such as the times in a history, does not act
            return [item.policy]
        case ScorePolicy():  # less what it has compiled
            spaces = item.states.variables, item.actions.variables
            return [*spaces, item.scores, item.total, item.upgrades, len(item.limits)]
        case _ if is_dataclass(type(item)) and type(item).__module__.startswith("wavemdp."):
            declared: Any = item  # its fields count, and not what it has cached since
            return [getattr(item, each.name) for each in fields(declared) if each.init]
        case np.ndarray() if not item.dtype.hasobject:
            return [str(item.dtype), item.shape, digest(item.tobytes())]
        case set() | frozenset():
            return list(item)
        case list() | tuple() if type(item) in (list, tuple):
            return list(item)
        case dict() | MappingProxyType() if type(item) in (dict, MappingProxyType):
            return list(item.items())
        case ModuleType():
            own = {name: each for name, each in vars(item).items() if not name.startswith("__")}
            return _installed(item.__name__) or [sorted(own.items())]
        case type():
            own = {name: each for name, each in vars(item).items() if name not in _BOOKKEEPING}
            return [item.__qualname__, *(_installed(item.__module__) or [item.__bases__, own])]
        case FunctionType():
            library = _installed(item.__globals__.get("__name__", ""))
            given = item.__qualname__, item.__closure__, item.__defaults__, item.__kwdefaults__
            return [
                *given,
                *(library or [item.__code__, vars(item), *_reached(item, item.__code__)]),
            ]
        case CodeType():
            return [item.co_code, item.co_consts, item.co_names, item.co_varnames]
        case _ if any(item is each for each in _GLOBAL_GENERATORS):
            return []
        case property():
            return [item.fget, item.fset]
    with suppress(Exception):  # an empty cell, a lock or an open file counts by its type alone
        if isinstance(item, CellType):
            return [item.cell_contents]
        if is_installed(type(item).__module__) and hasattr(item, "__wrapped__"):
            return [getattr(item, "__self__", None), item.__wrapped__]  # cached, compiled, ...
        reduced = item.__reduce_ex__(4)  # the state that a pickle would hold
        return [list(each) if isinstance(each, Iterator) else each for each in reduced]
    return [getattr(item, "__dict__", None)]


def _unordered(declared: Declarations) -> dict[str, object]:
    """Declarations, less the order of events and costs, which may be that of a loop over a set."""
    tables, measures = declared.tables, declared.measures
    terms = {key for each in measures.values() for term in each for key in term}
    return {each.name: getattr(declared, each.name) for each in fields(declared) if each.init} | {
        # The private key of a term holds a number, so its table stands in for it.
        "tables": {
            (key, table) for key, table in tables.items() if key not in terms or not is_private(key)
        },
        "measures": [
            (name, [[tables.get(key, key) for key in term] for term in measures[name]])
            for name in sorted(measures)
        ],
        "costs": sorted(declared.costs),
    }


def _reached(function: FunctionType, code: CodeType) -> Iterator[object]:
    """The globals that some code and its nested functions read, and the modules they import."""
    steps = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for place, step in enumerate(steps):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield function.__globals__.get(step.argval)
        elif step.opname == "IMPORT_NAME":
            level, names = (each.argval for each in steps[place - 2 : place])
            with suppress(ImportError):
                yield __import__(step.argval, function.__globals__, None, names, level)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _reached(function, constant)


def is_installed(module: str) -> bool:
    """Whether a module belongs to Python or to an installed package, and not to the user."""
    top = module.partition(".")[0]
    found = vars(sys.modules.get(top, object))
    place = found.get("__file__") or next(iter(found.get("__path__", ())), None)
    if not place or top == "__main__":
        return top != "__main__" and top in sys.stdlib_module_names
    packaged = not {"site-packages", "dist-packages"}.isdisjoint(Path(place).parts)
    return packaged or top == "wavemdp" or Path(place).is_relative_to(_STANDARD_LIBRARY)


def _installed(module: str) -> list[object]:
    """The name of an installed module and its package's version; nothing for the user's own."""
    package = sys.modules.get(module.partition(".")[0])
    return [module, str(getattr(package, "__version__", ""))] if is_installed(module) else []
