"""Simulating a model slot by slot, into a log."""

from collections.abc import Sequence

import numpy as np

from wavemdp.core.arguments import PolicyLike, Seed, generator
from wavemdp.core.language.model import Model, as_model
from wavemdp.core.log import Log
from wavemdp.core.support import memory
from wavemdp.core.support.errors import whole
from wavemdp.sampling import sampler as slots
from wavemdp.sampling.actors import Fitted, fit_policy
from wavemdp.sampling.loop import Tape
from wavemdp.sampling.program import Program
from wavemdp.sampling.runs import Runner, runner_for
from wavemdp.sampling.sampler import DEADLINE, TRAJECTORY
from wavemdp.sampling.stages import new_registers

CHUNK = 1 << 19  # steps in one call of a learner's kernel, which Ctrl-C has to wait for


class Simulator:
    """One path through a model, which logs and a learner's own kernels may take turns to extend.

    It restarts from a uniformly drawn state every `trajectory` steps or, if that is None,
    follows one path from the start.
    """

    def __init__(
        self,
        model: Model,
        rng: np.random.Generator,
        trajectory: int | None = None,
        metrics: Sequence[str] = (),
    ) -> None:
        self._model, self._metrics = model.frozen(), tuple(metrics)
        self._network = network = model.network
        self.sampler = slots.compile_sampler(network, trajectory is not None, metrics)
        self.registers = new_registers(max(slots.register_names(network).values()) + 1, rng)
        self.trajectory = 0 if trajectory is None else whole("trajectory", trajectory)
        self.registers[TRAJECTORY] = self.trajectory
        slots.begin(self.sampler, self.registers)

    def restart(self) -> None:
        """Go to the model's start, with no deadline for this episode."""
        slots.begin(slots.compile_sampler(self._network, False, self._metrics), self.registers)
        self.registers[DEADLINE] = 0

    def collect(self, steps: int, policy: Fitted = None, epsilon: float = 0.0) -> Log:
        """Follow a policy that fits the model, with a chance `epsilon` of a random action."""
        return _record(self._model, self._runner(policy, epsilon), steps)

    def _runner(self, policy: Fitted, epsilon: float) -> Runner:
        program = self._network.derived(Program, self._metrics, True, self.trajectory > 0)
        runner = Runner(program, policy, epsilon=epsilon if policy else 0.0)
        runner.resume(self.registers[None])
        return runner


def simulate(
    model: Model, policy: PolicyLike | None = None, *, steps: int, seed: Seed = None
) -> Log:
    """Run a policy for `steps` slots, and return a `Log` of every state, action, cost and metric.

    The run begins at the model's start, and again there whenever an episode ends. The `policy` is
    any that `monte_carlo` takes. A function is called in every slot, so it may keep memory or draw
    random numbers. With no policy, actions are drawn at random from the allowed ones. A `seed`
    repeats the run. For means alone, use `monte_carlo`, which stores no log.

    >>> import wavemdp as wm
    >>> log = wm.simulate(wm.models.arq(), steps=100_000, seed=1)
    >>> round(float(log.metrics["throughput"].mean()), 1)
    0.5
    """
    network, rng, steps = as_model(model).network, generator(seed), whole("steps", steps)
    seeds = rng.integers(1 << 63, size=1)
    runner = runner_for(network, fit_policy(policy, network, rng), recorded=True)
    runner.start(seeds)
    return _record(model, runner, steps)


def _record(model: Model, runner: Runner, steps: int) -> Log:
    network, metrics = model.network, runner.program.metrics
    states, actions = len(network.states.names), len(network.actions.names)
    # The tape, the log's own copy of it, and the checks' scratch take 20 bytes for each number.
    size = 20 * steps * (2 * states + actions + 2 + len(metrics))
    memory.require(size, f"A log of {steps:,} steps", "monte_carlo stores no log.")
    tape = Tape.empty(steps, runner.program.dynamics.variables, actions, 1 + len(metrics))
    runner.advance(steps, tape=tape)
    return Log(
        tape.states[:, :states],  # without a controller's memories
        tape.actions if actions else None,
        tape.measures[0],
        tape.next_states[:, :states],
        terminated=tape.terminated,
        metrics=dict(zip(metrics, tape.measures[1:], strict=True)),
        space=network.states,
        action_space=network.actions,
        discount=model.discount,
        rewards=model.rewards,
        timed=network.duration in metrics,
    )
