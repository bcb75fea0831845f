"""A model and a policy compiled together, and the runs that are made of them."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from wavemdp.core.factors.tables import closure
from wavemdp.core.language.network import Network
from wavemdp.core.policies.constraints import breach
from wavemdp.core.policies.greedy import workspace
from wavemdp.core.policies.policy import Policy
from wavemdp.core.policies.scores import ScorePolicy
from wavemdp.core.support import compiling, memory, progress
from wavemdp.sampling import loop
from wavemdp.sampling import sampler as slots
from wavemdp.sampling.actors import Fitted, compile_actor
from wavemdp.sampling.batches import compile_batches, in_batches, job
from wavemdp.sampling.callbacks import Callback
from wavemdp.sampling.loop import BREACHED, SUMS, WEIGHT, Course, Dynamics, Memory, Tape
from wavemdp.sampling.sampler import AGE, TRAJECTORY
from wavemdp.sampling.stages import RANDOM, compile_stages, indices

_WIDE = 6  # tables per batch from which batches are faster than merged stages
_PADDING = 16  # entries after each run's row, so that no two threads write to one cache line
_CALL = 2e8  # nanoseconds of work in one call, which Ctrl-C and the progress bar wait for
_MOST_AT_ONCE = 256  # runs; more are made in turn, in the same memory
_NO_TAPE = Tape.empty(0, 0, 0, 0)


class Program:
    """A model compiled for the loop, with its sums: the cost to minimise, and then `metrics`.

    If `recorded`, each is worked out in every slot. Otherwise each distinct term is summed by
    itself, so that a metric and its total over the copies cost no more than one of them.
    """

    def __init__(
        self,
        network: Network,
        metrics: tuple[str, ...],
        recorded: bool,
        anywhere: bool = False,
        events: tuple[str, ...] = (),
    ) -> None:
        self.network, self.metrics = network, metrics
        measures = slots.weighted_terms(network, metrics)
        terms = dict.fromkeys(term for each in measures for _, term in each)
        needed = {*network.outputs, *events, *(key for term in terms for key in term)}
        used = closure(network.nodes, needed)
        nodes = {key: node for key, node in network.nodes.items() if key in used}
        batches = in_batches(nodes)
        if len(nodes) < _WIDE * len(batches):
            batches, self.names = [], slots.register_names(network)
            slot = slots.compile_slot(network, needed)
        else:
            # Batches read like states fastest side by side, but a log needs the model's order.
            states = None if recorded else sorted(network.states.names, key=job)
            self.names = slots.register_names(
                network, [n for batch in batches for n in batch], states
            )
            slot = compile_stages([], self.names)
        singles = [] if recorded else [term for term in terms if len(term) == 1]
        products = [term for term in terms if len(term) > 1]
        worked_out = measures if recorded else [[(1.0, term)] for term in products]
        factors, bounds, values = slots.compile_measures(
            network, worked_out + [[(1.0, term)] for term in singles], self.names
        )
        wide = compile_batches(batches, nodes, self.names) if batches else None
        self.dynamics = Dynamics(
            slot,
            wide,
            compile_stages(network.derived(slots.start_blocks, anywhere), self.names),
            len(network.states.names),
            factors,
            bounds[: len(worked_out) + 1],
            values,
            indices(factors[len(factors) - len(singles) :, :2].T),
        )
        self.state, self.action = (
            np.array([self.names[name] for name in space.names], np.int64)
            for space in (network.states, network.actions)
        )
        self.widest = max(len(self.action), 0 if wide is None else int(wide.plan[:, 1].max()))
        self.width = len(worked_out) + len(singles)
        summed = [] if recorded else measures
        places = {term: place for place, term in enumerate(products + singles)}
        entries = [(i, places[term], w) for i, each in enumerate(summed) for w, term in each]
        self._measure, self._place = np.array([each[:2] for each in entries], int).reshape(-1, 2).T
        self._weights = np.array([each[2] for each in entries])

    @cached_property
    def random(self) -> loop.Actor:
        """The actor that draws any allowed action."""
        return compile_actor(None, self.network, self.names)

    def measures(self, sums: np.ndarray) -> np.ndarray:
        """The `(runs, 1 + metrics)` sums from the `(runs, width)` ones, if not recorded."""
        count, weighted = 1 + len(self.metrics), sums[:, self._place] * self._weights
        return np.array([np.bincount(self._measure, row, count) for row in weighted], np.float64)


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
        self.memory = Memory(
            registers,
            np.zeros((runs, SUMS + self.program.width + _PADDING)),
            workspace(runs, max(self.program.widest, self._moves)),
            np.zeros((runs, 2, self._constraints + _PADDING)),
        )
        self.memory.tallies[:, WEIGHT] = 1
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
    ) -> None:
        """Take `count` slots or, if `finishing`, at most that many to the end of each episode.

        `span` is the share of the whole job that is done before and after.
        """
        dynamics, registers = self.program.dynamics, self.memory.registers
        work = len(registers) * (50 + 3 * len(self.program.names) + 40 * self._moves)
        piece = max(int(_CALL / (20 * work if self.at_once == 1 else work)), 1)
        rest = self._course, self.memory, tape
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
            if (stopped := self.memory.tallies[:, BREACHED]).any():
                raise self._breach(registers[stopped.argmax()])
            progress.report("Simulating", span[0] + (span[1] - span[0]) * done / count, 1)

    def take_sums(self) -> np.ndarray:
        """The `(runs, 1 + metrics)` sums since they were last taken."""
        sums = self.memory.tallies[:, SUMS : SUMS + self.program.width]
        found = self.program.measures(sums)
        sums[:] = 0
        return found

    def act(self) -> np.ndarray:
        """The value indices of a compiled policy's action in the first run's state."""
        registers, _, work, totals = (each[0] for each in self.memory)
        if not loop.act_once(self._actor, registers, work, totals):
            raise self._breach(registers)
        return registers[self.program.action]

    def _breach(self, registers: np.ndarray) -> Exception:
        network, policy = self.program.network, self._policy
        allow_rules, limits = list(network.allow_rules), list(network.limits)
        if isinstance(policy, ScorePolicy):
            allow_rules, limits = [*allow_rules, *policy.allow_rules], [*limits, *policy.limits]
        given = network.states, network.actions, allow_rules, limits
        return breach(*given, registers[self.program.state], registers[self.program.action])


def runner_for(
    network: Network, policy: Fitted, *, recorded: bool = False, discount: float = 1.0
) -> Runner:
    """A runner that sums the cost and every cost and metric, from the model's start."""
    events = tuple(policy.events) if isinstance(policy, Callback) else ()
    program = network.derived(Program, tuple(network.declared.measures), recorded, False, events)
    return Runner(program, policy, discount=discount)
