"""Kernels that pick their body by the class of their first argument, when compiled."""

from collections.abc import Callable
from typing import Any, get_type_hints

from numba.extending import overload

from wavemdp.core.kernels import inlined

Function = Callable[..., Any]
_versions: dict[Function, dict[type, Function]] = {}


def generic(stub: Function) -> Function:
    """Like `functools.singledispatch`, for calls inside kernels on a NamedTuple.

    A loop written against generic functions is compiled once for each combination of classes,
    with their bodies inlined. Unlike a function passed as an argument, it stays in the cache.
    """
    versions = _versions[stub] = {}
    options: Any = inlined(stub)

    @overload(stub, jit_options=options.targetoptions, strict=False)
    def select(*arguments: Any) -> Function:
        return versions[arguments[0].instance_class]

    return stub


def version(stub: Function) -> Callable[[Function], Function]:
    """Register the body of a generic function for the class that annotates its first argument."""

    def register(body: Function) -> Function:
        _versions[stub][next(iter(get_type_hints(body).values()))] = body
        return body

    return register
