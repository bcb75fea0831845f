"""Pieces of kernels, and generic ones that pick their body by the class of an argument."""

from collections.abc import Callable
from functools import wraps
from typing import get_type_hints

import numba
from numba.extending import overload

from wavemdp.core.support.compiling import OPTIONS, Function
from wavemdp.core.support.kernel_cache import bodies

# Python never calls a piece, and the wrappers that would let it are most of the time to compile.
_PIECE = OPTIONS | {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def piece(function: Function) -> Function:
    """Like `inlined`, for a function that only kernels call."""
    return numba.njit(**_PIECE)(function)


def generic(stub: Function) -> Function:
    """Like `functools.singledispatch`, for calls inside kernels on a NamedTuple.

    A loop written against generic functions is compiled once for each combination of classes,
    with their bodies inlined. Unlike a function passed as an argument, it stays in the cache.
    """

    def compiled(*types: numba.types.Type) -> Function:
        return bodies[types[0].instance_class][stub]

    @wraps(stub)
    def interpreted(first: tuple, *others: object) -> object:
        return bodies[type(first)][interpreted](first, *others)

    if numba.config.DISABLE_JIT:
        return interpreted
    overload(stub, jit_options=_PIECE, strict=False)(compiled)
    return stub


def version(stub: Function) -> Callable[[Function], Function]:
    """Register the body of a generic function for the class that annotates its first argument."""

    def register(body: Function) -> Function:
        bodies[next(iter(get_type_hints(body).values()))][stub] = body
        return body

    return register
