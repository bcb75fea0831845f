"""The simulator, with some state variables taken from recorded levels."""

from collections.abc import Sequence

import numpy as np

from wavemdp.core.factors.tables import identity
from wavemdp.core.language.declarations import NEXT
from wavemdp.core.language.model import Model
from wavemdp.core.policies.policy import Policy
from wavemdp.core.support import progress
from wavemdp.core.support.compiling import kernel
from wavemdp.sampling import sampler as slots
from wavemdp.sampling.sampler import AGE, DEADLINE, TRAJECTORY, Sampler
from wavemdp.sampling.simulator import CHUNK, TIME, policy_block, uniform_blocks
from wavemdp.sampling.stages import Stages, compile_stages, draw, new_registers


class Driven:
    """A model whose `forced` variables follow given levels. With none, it is just the model."""

    def __init__(self, model: Model, forced: Sequence[str] = ()) -> None:
        self._network = model.network
        driven = model.copy()
        declared = driven.declared
        # Rules may read a variable's next value, so that must be known before the slot is drawn.
        for name in forced:
            coming, values = f"{name}#coming", declared.states[name]
            declared.states[coming] = values
            declared.tables[NEXT + name] = declared.tables[NEXT + coming] = identity(coming, values)
        network = driven.network if forced else model.network
        self._names = slots.register_names(network) | {TIME: AGE}
        self._sampler = slots.compile_sampler(network, False, list(declared.measures))
        pairs = [(self._names[name], self._names[f"{name}#coming"]) for name in forced]
        self._forced = np.array(pairs, np.int64).reshape(-1, 2)

    def means(
        self, policy: Policy | None, levels: np.ndarray, passes: int, rng: np.random.Generator
    ) -> np.ndarray:
        """For each pass, the per-slot mean of the cost and then of every measure.

        `levels[slot, variable]` holds the level in that slot and in the next. With no policy,
        actions are drawn uniformly from the allowed ones.
        """
        network = self._network
        blocks = uniform_blocks(network) if policy is None else [policy_block(policy, network)]
        chosen = compile_stages(blocks, self._names)
        registers = new_registers(max(self._names.values()) + 1, rng)
        registers[[DEADLINE, TRAJECTORY]] = (policy and policy.horizon) or 0
        levels = np.ascontiguousarray(levels, np.int32)
        sums = np.zeros((passes, len(self._sampler.measures) - 1))
        for done, total in enumerate(sums):
            slots.begin(self._sampler, registers)
            for low in range(0, len(levels), CHUNK):
                _run(
                    self._sampler, registers, chosen, self._forced, levels[low : low + CHUNK], total
                )
                progress.report("Replaying", done + low / len(levels), passes)
        return sums / len(levels)


@kernel
def _run(
    sampler: Sampler,
    registers: np.ndarray,
    chosen: Stages,
    forced: np.ndarray,
    levels: np.ndarray,
    sums: np.ndarray,
) -> None:
    for slot in range(len(levels)):
        for variable in range(len(forced)):
            registers[forced[variable, 0]] = levels[slot, variable, 0]
            registers[forced[variable, 1]] = levels[slot, variable, 1]
        draw(chosen, registers)
        slots.move(sampler, registers)
        for which in range(len(sums)):
            sums[which] += slots.measure(sampler, registers, which)
        if slots.is_over(registers):
            slots.begin(sampler, registers)
