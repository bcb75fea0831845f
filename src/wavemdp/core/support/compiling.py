"""How hot loops are compiled, and how their work is spread over the cores."""

import os
from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from functools import cache
from itertools import pairwise
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core.base import BaseContext
from numba.extending import intrinsic

from wavemdp.core.support.kernel_cache import KernelCache

# Kernels allocate nothing, so they can drop reference counting, which costs more than the
# arithmetic in a short loop. Infinity marks forbidden actions, so full fast-math is out.
OPTIONS: dict[str, object] = {
    "nogil": True,
    "_nrt": False,
    "error_model": "numpy",
    "fastmath": {"contract"},
}
Function = Callable[..., Any]


def _compiler(**options: object) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        if numba.config.DISABLE_JIT:  # compiled code wraps integers and divides by zero in silence
            return np.errstate(all="ignore")(function)
        compiled = numba.njit(**OPTIONS | options)(function)
        with suppress(RuntimeError):  # with no folder to write to, each process compiles anew
            compiled._cache = KernelCache(compiled)
        return compiled

    return decorate


kernel = _compiler()  # compiled when first called, and cached on disk
inlined = _compiler(forceinline=True)  # also copied into each kernel that calls it
# A `reducing` kernel may reorder sums for the vector units, so threads must not share its work.
reducing = _compiler(fastmath={"contract", "reassoc"})

# Work is counted in about nanoseconds.
_WORTH_A_THREAD = 400_000  # below this, waking a thread costs more than it saves
_WAKING = 100_000  # what waking a thread takes
_PIECE = 100_000_000  # 0.1 s, so that Ctrl-C is answered promptly


@intrinsic
def _prefetch(
    _: object, array: numba.types.Array, index: numba.types.Integer
) -> tuple[object, Function]:
    """In a kernel, start loading `array[index]` into the cache. The index may be out of range.

    Numba has no such call. The kernels that use it state what it gains.
    """

    def emit(
        context: BaseContext, builder: ir.IRBuilder, _: object, arguments: list[ir.Value]
    ) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        offset = context.cast(builder, arguments[1], index, numba.intp)
        place = builder.bitcast(builder.gep(data, [offset]), ir.IntType(8).as_pointer())
        flags = [ir.IntType(32)(flag) for flag in (0, 3, 1)]  # read, keep close, data
        kind = ir.FunctionType(ir.VoidType(), [each.type for each in (place, *flags)])
        builder.call(
            builder.module.declare_intrinsic("llvm.prefetch", [place.type], kind), [place, *flags]
        )

    return numba.void(array, index), emit


prefetch = (lambda array, index: None) if numba.config.DISABLE_JIT else _prefetch


def aligned(count: int, length: int) -> np.ndarray:
    """An empty (count, length) array whose rows each begin on a cache line of 8 numbers.

    The vector units read such rows twice as fast.
    """
    stride = length + -length % 8
    block = np.empty(count * stride + 8)
    return block[-block.ctypes.data % 64 // 8 :][: count * stride].reshape(count, -1)[:, :length]


@cache
def _pool() -> futures.Executor:
    return futures.ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS, "wavemdp")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # threads do not survive a fork


def _submit(task: Callable[[], None]) -> futures.Future[None]:
    try:
        return _pool().submit(task)
    except RuntimeError as error:
        if "shutdown" not in str(error):
            raise
        return futures.Future()  # pools close when the main thread ends; the caller works alone


def spread(function: Function, count: int, work: float, *arguments: object) -> None:
    """Call `function(low, high, *arguments)` on ranges that cover `count` items, on all cores.

    `work` is about the nanoseconds that one core would take. Items must be independent; the
    result is then the same for any number of threads.
    """
    if work < _WORTH_A_THREAD or count < 2:
        function(0, count, *arguments)
        return
    threads = numba.config.NUMBA_NUM_THREADS
    pieces = min(count, threads * (1 + int(work / threads / _PIECE)))
    head_start = int(count * _WAKING / work)  # this thread works while the others wake
    cuts = [head_start + (count - head_start) * piece // pieces for piece in range(1, pieces + 1)]
    ranges = iter(list(pairwise([0, *cuts])))

    def take_ranges() -> None:
        for low, high in ranges:
            function(low, high, *arguments)

    helpers: list[futures.Future[None]] = []
    try:
        helpers += [_submit(take_ranges) for _ in range(min(threads, pieces) - 1)]
        take_ranges()
    finally:
        list(ranges)  # after Ctrl-C, no further range begins
        for helper in helpers:
            if not helper.cancel():
                helper.result()
