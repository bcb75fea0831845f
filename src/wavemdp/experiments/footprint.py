"""The memory that a running learner holds."""

import gc
import sys
from types import CodeType, FunctionType, ModuleType

import numpy as np
from numba.core.dispatcher import Dispatcher

from wavemdp.core.language.space import Space
from wavemdp.core.policies.decisions import Decisions
from wavemdp.core.source import Source
from wavemdp.sampling.sampler import Sampler

# Code, and the network with its simulator: all methods have these alike.
_SHARED = type, ModuleType, CodeType, Dispatcher, Source, Sampler, Decisions, Space


def bytes_kept_alive(holder: object) -> int:
    """The bytes of all that an object, or a suspended generator, keeps alive.

    Tracing allocations would slow the run that is being timed, and mix up a worker's threads.

    >>> table = np.zeros(1_000_000)
    >>> round(bytes_kept_alive({"q": table, "view": table[:10]}) / 1e6)
    8
    """
    seen, waiting, total = set(), [holder], 0
    while waiting:
        each = waiting.pop()
        if id(each) in seen or isinstance(each, _SHARED):
            continue
        seen.add(id(each))
        if isinstance(each, np.ndarray):
            if isinstance(each.base, np.ndarray):
                waiting.append(each.base)
            else:
                total += each.nbytes
        elif isinstance(each, FunctionType):
            waiting += each.__closure__ or ()
        else:
            total += sys.getsizeof(each)
            waiting += gc.get_referents(each)
    return total
