"""Drawing from blocks in constant time, by alias tables.

A *register* is an entry of an array that holds one quantity's current value index. A *stage* is a
block laid out for kernels: its row is the sum of register times stride over what it reads, and the
outcome drawn from that row is written to other registers.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from wavemdp.core.factors.blocks import Block
from wavemdp.core.support.compiling import inlined
from wavemdp.core.support.dispatch import piece
from wavemdp.core.support.flat import strides
from wavemdp.core.support.hashing import GOLDEN
from wavemdp.sampling.aliases import AliasBuilder, Aliases, pick

RANDOM = 0  # the register that holds the state of the generator


class Stages(NamedTuple):
    """Blocks that are drawn in turn. Each reads some registers and writes others."""

    plan: np.ndarray  # (stages, 4): first row, then where its reads begin, its writes, the end
    wires: np.ndarray  # (reads and writes, 2): register, stride
    aliases: Aliases  # each gives the place where an outcome's values begin
    outcomes: np.ndarray


def compile_stages(blocks: Sequence[Block], registers: Mapping[str, int]) -> Stages:
    """Lay the blocks out for `draw`."""
    plan, wires, builder = [], list[tuple[int, int]](), AliasBuilder()
    outcomes = [np.empty(0)]
    for block in blocks:
        reads = len(wires)
        wires += [(registers[name], stride) for name, stride in strides(block.rows.sizes).items()]
        writes = len(wires)
        wires += [(registers[name], 0) for name in block.names]
        places = np.arange(len(block.outcomes)) * len(block.names) + sum(map(len, outcomes))
        first = builder.add(block.conditionals, places, block.rows.data)
        plan.append((first, reads, writes, len(wires)))
        outcomes.append(block.outcomes.reshape(-1))
    return Stages(
        indices(plan).reshape(-1, 4),
        indices(wires).reshape(-1, 2),
        builder.finished(),
        indices(np.concatenate(outcomes)),
    )


def indices(numbers: ArrayLike) -> np.ndarray:
    """An array of the one type that kernels index with; unsigned, which skips a sign test."""
    return np.ascontiguousarray(numbers, np.uint32)


def new_registers(count: int, rng: np.random.Generator) -> np.ndarray:
    """Registers whose stream of random numbers is seeded from `rng`."""
    registers = np.zeros(count, np.int64)
    registers[RANDOM] = rng.integers(1 << 63)
    return registers


@inlined
def bits(registers: np.ndarray) -> np.uint64:
    """64 random bits, by SplitMix64 (Steele, Lea and Flood 2014).

    Handing a NumPy generator to a kernel takes longer than a step of most environments.
    """
    counter = np.uint64(registers[RANDOM]) + GOLDEN
    registers[RANDOM] = np.int64(counter)
    return scrambled(counter)


@piece
def scrambled(z: np.uint64) -> np.uint64:
    """The output of SplitMix64 for one state."""
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@inlined
def uniform(registers: np.ndarray) -> float:
    """A number in [0, 1)."""
    return np.int64(bits(registers) >> np.uint64(11)) * 2.0**-53


@inlined
def draw(stages: Stages, registers: np.ndarray) -> None:
    """Draw every stage once."""
    plan, wires = stages.plan, stages.wires
    for stage in range(len(plan)):
        row = np.uint64(plan[stage, 0])
        wire, writes, end = np.uint64(plan[stage, 1]), plan[stage, 2], plan[stage, 3]
        while wire < writes:
            row += np.uint64(registers[wires[wire, 0]]) * wires[wire, 1]
            wire += np.uint64(1)
        place = pick(stages.aliases, row, bits(registers))
        while wire < end:
            registers[wires[wire, 0]] = stages.outcomes[place]
            wire += np.uint64(1)
            place += np.uint64(1)
