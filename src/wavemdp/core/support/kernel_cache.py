"""A disk cache of compiled kernels that notices a change in anything compiled into them.

Numba renews a cached kernel only when the kernel's own file changes. Its machine code also holds
the functions that it calls and the constants that they read, from any file, so after an upgrade
or an edit it would go on giving the old results.
"""

import hashlib
import numbers
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from types import CodeType, FunctionType, ModuleType

import numba
import numpy as np
from numba.core import caching

_LIBRARIES = {"llvmlite", "numba", "numpy", "scipy", *sys.stdlib_module_names}

# For each NamedTuple class, the bodies that generic functions have for it (see dispatch.py).
bodies: defaultdict[type, dict[Callable, Callable]] = defaultdict(dict)


class KernelCache(caching.FunctionCache):
    """Keeps each signature of a kernel in files that are named after its `fingerprint`."""

    def __init__(self, kernel: numba.core.dispatcher.Dispatcher) -> None:
        super().__init__(kernel.py_func)
        self.kernel = kernel

    def load_overload(self, signature: Sequence[object], context: object) -> object:
        self._open(signature)
        return super().load_overload(signature, context)

    def save_overload(self, signature: Sequence[object], compiled: object) -> None:
        self._open(signature)
        super().save_overload(signature, compiled)

    def _open(self, signature: Sequence[object]) -> None:
        stamp = fingerprint(self.kernel, signature)
        name = f"{self._impl.filename_base}-{stamp}"
        self._cache_file = caching.IndexDataCacheFile(self.cache_path, name, stamp)


def fingerprint(kernel: Callable, signature: Sequence[object]) -> str:
    """A hash of the code and constants that `kernel` can reach with arguments of these types.

    It reads the loaded code, so it holds even if the files have changed since they were imported.
    """
    digest, seen = hashlib.sha256(str(signature).encode()), dict[int, object]()
    waiting: list[object] = [kernel, *signature]
    while waiting:
        item = waiting.pop()
        if isinstance(item, numbers.Number | str | bytes | np.generic | np.dtype | None):
            digest.update(repr(item).encode() + b"\0")
        elif id(item) not in seen:
            seen[id(item)] = item  # held, so that its id is not used again
            waiting += _contents(item)
    return digest.hexdigest()[:16]


def _contents(item: object) -> Sequence[object]:
    """What the compiler takes from `item`. A library's function counts by its name alone."""
    match item:
        case tuple() | list():
            return [len(item), *item]
        case set() | frozenset():
            return sorted(item, key=repr)
        case np.ndarray():
            return item.dtype, item.shape, item.tobytes()
        case CodeType():
            return item.co_code, item.co_consts, item.co_names, item.co_varnames
        case FunctionType() if not _is_library(item.__module__):
            cells = [cell.cell_contents for cell in item.__closure__ or ()]
            return [item.__code__, item.__defaults__, *cells, *_globals(item)]
        case type():
            fields = (
                getattr(item, "_fields", ()),
                list(getattr(item, "_field_defaults", {}).items()),
            )
            return [item.__module__, item.__qualname__, *fields, *bodies.get(item, {}).items()]
        case numba.types.BaseTuple():
            return getattr(item, "instance_class", None), item.types
        case numba.core.dispatcher.Dispatcher():
            return item.py_func, sorted(item.targetoptions.items())
    return getattr(item, "__name__", None), getattr(item, "__wrapped__", None)


def _globals(function: FunctionType) -> list[object]:
    """The values of the global names that a function reads, and of those like `module.name`."""
    names = names_in(function.__code__)
    found = [function.__globals__[name] for name in names if name in function.__globals__]
    modules = [m for m in found if isinstance(m, ModuleType) and not _is_library(m.__name__)]
    return found + [vars(m)[name] for m in modules for name in names if name in vars(m)]


def _is_library(module: str) -> bool:
    return module.partition(".")[0] in _LIBRARIES


def names_in(code: CodeType) -> list[str]:
    """The global and attribute names in some code, that of inner functions included."""
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return [*code.co_names, *(name for each in inner for name in names_in(each))]
