"""The compiled loop in which a learner meets its samples.

A compiled learner is a NamedTuple with a version of `act` and of `observe`. A compiled simulator
is one with a version of `take_step`. The loop passes only flat state and action numbers and the
realised cost between them, so the learner never holds the simulator.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np

from wavemdp.core.support.compiling import kernel
from wavemdp.core.support.dispatch import generic

Sample = tuple[int, int, float, int, bool]  # state, action, cost, state reached, terminated
Outcome = tuple[int, float, int, bool, int]  # a sample without its state, then the next step's


@generic
def act(learner: tuple, state: int) -> Any:
    """The action that the learner takes in a state."""


@generic
def observe(learner: tuple, sample: Sample) -> Any:
    """Learn from a sample. Returns whether the learner wants no more."""


@generic
def take_step(simulator: tuple, registers: np.ndarray, action: int) -> Any:
    """Take one step and restart if that is due. Returns its `Outcome`."""


@kernel
def run(
    steps: int, learner: tuple, simulator: tuple, registers: np.ndarray, state: int, live: bool
) -> tuple[int, int]:
    """Take up to `steps` steps from `state`. Returns their number and the state they end in.

    Unless `live`, the simulator replays recorded actions and the learner is not asked for any.
    """
    for step in range(steps):
        action = act(learner, state) if live else 0
        action, cost, reached, ended, following = take_step(simulator, registers, action)
        if observe(learner, (state, action, cost, reached, ended)):
            return step + 1, following
        state = following
    return steps, state


@kernel
def respond(learner: tuple, sample: Sample, state: int) -> int:
    """One turn of `run`, for a step taken in Python: observe `sample`, then act in `state`.

    Either is skipped if its state is -1. Returns the action, or -1 if the learner wants no more.
    """
    if sample[0] >= 0 and observe(learner, sample):
        return -1
    return act(learner, state) if state >= 0 else 0


def bound(function: Any, fixed: tuple, examples: tuple = ()) -> Callable[..., Any]:
    """A kernel with its first arguments fixed, compiled for further ones like `examples`.

    Numba takes about 10 microseconds to find a kernel by the types of nested tuples, which is
    longer than a step of most environments. This finds it once.
    """
    if not numba.config.DISABLE_JIT:
        function = function.compile(tuple(map(numba.typeof, (*fixed, *examples))))
    return partial(function, *fixed)
