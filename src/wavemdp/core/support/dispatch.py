"""Pieces of kernels, and generic ones that pick their body by the class of an argument."""

from collections.abc import Callable
from typing import Any, get_type_hints

import numba
from numba.extending import overload

from wavemdp.core.support.compiling import Function, inlined

_versions: dict[Function, dict[type, Function]] = {}


def piece(function: Function) -> Function:
    """Like `inlined`, for what Python never calls: its wrappers are most of the time to compile."""
    return numba.jit(**_options(function))(function)


def _options(function: Function) -> dict[str, Any]:
    compiled: Any = inlined(function)
    return compiled.targetoptions | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def generic(stub: Function) -> Function:
    """Like `functools.singledispatch`, for calls inside kernels on a NamedTuple.

    A loop written against generic functions is compiled once for each combination of classes,
    with their bodies inlined. Unlike a function passed as an argument, it stays in the cache.
    """
    versions = _versions[stub] = {}

    @overload(stub, jit_options=_options(stub), strict=False)
    def select(*arguments: Any) -> Function:
        return versions[arguments[0].instance_class]

    return stub


def version(stub: Function) -> Callable[[Function], Function]:
    """Register the body of a generic function for the class that annotates its first argument."""

    def register(body: Function) -> Function:
        _versions[stub][next(iter(get_type_hints(body).values()))] = body
        return body

    return register
