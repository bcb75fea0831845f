"""Making runs of a policy in a compiled model."""

from collections.abc import Sequence

import numpy as np

from wavemdp.core.language.network import Network
from wavemdp.core.policies.constraints import breach
from wavemdp.core.policies.greedy import workspace
from wavemdp.core.policies.policy import Policy
from wavemdp.core.policies.scores import ScorePolicy
from wavemdp.core.support import compiling, memory, progress
from wavemdp.sampling import loop
from wavemdp.sampling import sampler as slots
from wavemdp.sampling.actors import Fitted, compile_actor, with_memory
from wavemdp.sampling.callbacks import Callback
from wavemdp.sampling.loop import BREACHED, SUMS, WEIGHT, Course, RunStates, Tape
from wavemdp.sampling.program import Program
from wavemdp.sampling.sampler import AGE, TRAJECTORY
from wavemdp.sampling.stages import RANDOM

_PADDING = 16  # entries after each run's row, so that no two threads write to one cache line
_CALL = 2e8  # nanoseconds of work in one call, which Ctrl-C and the progress bar wait for
# Upper estimates of a slot's work, in nanoseconds: in itself, for each quantity, for each move that
# a score policy has to sort, and as a factor where Python acts.
_SLOT, _QUANTITY, _MOVE, _PYTHON = 50, 3, 40, 20
_MOST_AT_ONCE = 256  # runs; more are made in turn, in the same memory
_NO_TAPE = Tape.empty(0, 0, 0, 0)


class Runner:
    """Makes runs of one policy in one program: `start`, and then `advance`.

    Compiled policies make many runs at once, on all cores. Python's make them one after another,
    so that each run is one stretch of time for a policy with memory.
    """

    def __init__(
        self, program: Program, policy: Fitted, *, epsilon: float = 0.0, discount: float = 1.0
    ) -> None:
        self.program, self._policy = program, policy
        self._actor = (
            program.random
            if policy is None
            else compile_actor(policy, program.network, program.names)
        )
        self._random = program.random if epsilon else None
        greedy = [each.greedy for each in (self._actor, self._random) if each and each.greedy]
        self._moves = max((len(each.firsts) for each in greedy), default=0)
        sorted_moves = self._moves * any(each.most < 0 for each in greedy)
        self._slot_work = _SLOT + _QUANTITY * len(program.names) + _MOVE * sorted_moves
        self._constraints = len(self._actor.checked.bounds) + sum(
            len(each.constraints.bounds) for each in greedy
        )
        self._course = Course(
            float(epsilon),
            float(discount),
            np.empty((0, 2), np.int64),
            np.empty((0, 0, 2), np.int32),
        )
        self.horizon = policy.horizon if isinstance(policy, Policy) else None
        self.at_once = 1 if isinstance(policy, Callback) else _MOST_AT_ONCE

    def follow(self, driven: Sequence[tuple[str, str]], levels: np.ndarray) -> None:
        """Take pairs of state variables from `levels`, of shape (slots, pairs, 2), in each slot."""
        pairs = np.array([[self.program.names[n] for n in pair] for pair in driven], np.int64)
        levels = np.ascontiguousarray(levels, np.int32)
        self._course = self._course._replace(driven=pairs.reshape(-1, 2), levels=levels)

    def start(self, seeds: np.ndarray, deadline: int | None = None) -> None:
        """Begin a run for each seed. Its episodes end after `deadline` slots or the horizon."""
        size = max(self.program.names.values()) + 1 + _PADDING
        memory.require(64 * len(seeds) * size, f"Making {len(seeds):,} runs at once")
        registers = np.zeros((len(seeds), size), np.int64)
        registers[:, RANDOM] = seeds
        registers[:, TRAJECTORY] = min(filter(None, (deadline, self.horizon)), default=0)
        for row in registers:
            slots.begin_from(self.program.dynamics.restart, row)
        if len(self._course.levels):
            registers[:, self._course.driven] = self._course.levels[0]
        if isinstance(self._policy, Callback):
            self._policy.restart()
        self.resume(registers)

    def resume(self, registers: np.ndarray) -> None:
        """Go on from the states in `(runs, registers)`, which are then changed in place."""
        runs = len(registers)
        self.runs = RunStates(
            registers,
            np.zeros((runs, SUMS + self.program.sums + _PADDING)),
            workspace(runs, max(self.program.scratch, self._moves)),
            np.zeros((runs, 2, self._constraints + _PADDING)),
        )
        self.runs.tallies[:, WEIGHT] = 1
        self.slot = 0
        if isinstance(self._policy, Callback):
            self._drive = self._policy.driver(registers[0], self.program.names)

    def advance(
        self,
        count: int,
        span: tuple[float, float] = (0, 1),
        *,
        tape: Tape = _NO_TAPE,
        finishing: bool = False,
        watching: bool = False,
    ) -> None:
        """Take `count` slots or, if `finishing`, at most that many to the end of each episode.

        `span` is the share of the whole job that is done before and after. For `watching`, see
        `Program`.
        """
        dynamics = self.program.watching if watching else self.program.dynamics
        registers = self.runs.registers
        work = len(registers) * self._slot_work
        piece = max(
            int(_CALL / (_PYTHON * work if isinstance(self._policy, Callback) else work)), 1
        )
        rest = self._course, self.runs, tape
        for done in range(0, count, piece):
            if finishing and not registers[:, AGE].any():
                return
            first, self.slot = self.slot, self.slot + min(piece, count - done)
            if isinstance(self._policy, Callback):
                steps = loop.slot_by_slot(first, dynamics, self._actor, *rest)
                self._drive(steps, self.slot - first, finishing)
            else:
                given = first, self.slot, finishing, dynamics, self._actor, self._random, *rest
                compiling.spread(loop.advance, len(registers), work * (self.slot - first), *given)
            if (stopped := self.runs.tallies[:, BREACHED]).any():
                raise self._breach(registers[stopped.argmax()])
            progress.report("Simulating", span[0] + (span[1] - span[0]) * done / count, 1)

    def take_sums(self) -> np.ndarray:
        """The `(runs, measures)` sums since they were last taken."""
        sums = self.runs.tallies[:, SUMS : SUMS + self.program.sums]
        found = self.program.measures(sums)
        sums[:] = 0
        return found

    def _breach(self, registers: np.ndarray) -> Exception:
        network, policy = self.program.network, self._policy
        allow_rules, limits = list(network.allow_rules), list(network.limits)
        if isinstance(policy, ScorePolicy):
            allow_rules, limits = [*allow_rules, *policy.allow_rules], [*limits, *policy.limits]
        given = network.states, network.actions, allow_rules, limits
        return breach(*given, registers[self.program.state], registers[self.program.action])


def runner_for(
    network: Network,
    policy: Fitted,
    *,
    recorded: bool = False,
    discount: float = 1.0,
    capped: tuple[str, ...] = (),
) -> Runner:
    """A runner that sums the cost and every cost and metric, from the model's start."""
    network, policy = with_memory(network, policy)
    events = tuple(policy.events) if isinstance(policy, Callback) else ()
    metrics = tuple(network.declared.measures)
    program = network.derived(Program, metrics, recorded, False, events, capped)
    return Runner(program, policy, discount=discount)
