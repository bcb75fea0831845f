"""Drawing from blocks in constant time, by alias tables over an array of registers."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from wavemdp.core.blocks import Block
from wavemdp.core.errors import ModelError
from wavemdp.core.kernels import inlined, kernel

RANDOM = 0  # the register that holds the state of the generator


class Stages(NamedTuple):
    """Blocks that are drawn in turn. Each reads some registers and writes others."""

    plan: np.ndarray  # (stages, 4): first row, then where its reads begin, its writes, the end
    wires: np.ndarray  # (reads and writes, 2): register, stride
    rows: np.ndarray  # (rows, 2): first cell, number of cells
    cuts: np.ndarray  # for each cell, the chance that it keeps its own outcome
    picks: np.ndarray  # (cells, 2): where its own outcome begins, and its alias
    outcomes: np.ndarray


def compile_stages(blocks: Sequence[Block], registers: Mapping[str, int]) -> Stages:
    """Lay the blocks out for `draw`."""
    plan, wires = [], list[tuple[int, int]]()
    rows, cuts, picks, outcomes = (
        [np.empty((0, 2))],
        [np.empty(0)],
        [np.empty((0, 2))],
        [np.empty(0)],
    )
    for block in blocks:
        draws, stride, reads = block.draws, block.rows.data.size, len(wires)
        for name, size in block.rows.sizes.items():
            stride //= size
            wires.append((registers[name], stride))
        writes = len(wires)
        wires += [(registers[name], 0) for name in block.names]
        plan.append((sum(map(len, rows)), reads, writes, len(wires)))
        spans = np.column_stack([draws.starts[:-1] + sum(map(len, cuts)), draws.counts])
        rows.append(spans[block.rows.data.reshape(-1)])
        cut, alias = (
            draws.probabilities * draws.counts.repeat(draws.counts),
            np.arange(draws.starts[-1]),
        )
        _pair_cells(draws.starts, cut, alias, np.empty(draws.counts.max(), np.int64))
        places = draws.outcomes.astype(np.int64) * len(block.names) + sum(map(len, outcomes))
        cuts.append(cut)
        picks.append(np.column_stack([places, places[alias]]))
        outcomes.append(block.outcomes.reshape(-1))
    return Stages(
        indices(plan).reshape(-1, 4),
        indices(wires).reshape(-1, 2),
        indices(np.concatenate(rows)),
        np.concatenate(cuts),
        indices(np.concatenate(picks)),
        indices(np.concatenate(outcomes)),
    )


def indices(numbers: Any) -> np.ndarray:
    """An array of the one type that kernels index with; unsigned, which skips a sign test."""
    return np.ascontiguousarray(numbers, np.uint32)


def generator(seed: Any) -> np.random.Generator:
    """The generator for a user's seed."""
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise ModelError(f"seed must be a whole number of at least 0, not {seed!r}.") from None


def new_registers(count: int, rng: np.random.Generator) -> np.ndarray:
    """Registers whose stream of random numbers is seeded from `rng`."""
    registers = np.zeros(count, np.int64)
    registers[RANDOM] = rng.integers(1 << 63)
    return registers


@inlined
def uniform(registers: np.ndarray) -> float:
    """A number in [0, 1), by SplitMix64 (Steele, Lea and Flood 2014).

    Handing a NumPy generator to a kernel takes longer than a step of most environments.
    """
    z = np.uint64(registers[RANDOM]) + np.uint64(0x9E3779B97F4A7C15)
    registers[RANDOM] = np.int64(z)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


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
        spot = uniform(registers) * stages.rows[row, 1]
        cell = stages.rows[row, 0] + np.uint64(np.int64(spot))
        place = np.uint64(stages.picks[cell, np.uint64(spot - np.int64(spot) >= stages.cuts[cell])])
        while wire < end:
            registers[wires[wire, 0]] = stages.outcomes[place]
            wire += np.uint64(1)
            place += np.uint64(1)


@kernel
def _pair_cells(starts: np.ndarray, cuts: np.ndarray, alias: np.ndarray, work: np.ndarray) -> None:
    """Vose's alias method. `work` holds the light cells from its front, the heavy from its back."""
    for row in range(len(starts) - 1):
        light, heavy = 0, len(work)
        for cell in range(starts[row], starts[row + 1]):
            if cuts[cell] < 1:
                work[light] = cell
                light += 1
            else:
                heavy -= 1
                work[heavy] = cell
        while light > 0 and heavy < len(work):
            small, large = work[light - 1], work[heavy]
            alias[small] = large
            cuts[large] += cuts[small] - 1
            if cuts[large] < 1:
                work[light - 1] = large
                heavy += 1
            else:
                light -= 1
