"""The simulator with a whole slot in one machine word, for the inner loops of learners.

Every index that a slot looks up (the flat state, each stage's row, each cost factor's entry) is a
sum of one term per quantity. With each index in its own bit field, setting a quantity is a single
addition to the word, and so is drawing a stage's whole outcome.

Q-learning runs 2.2 times as fast on it as on the plain sampler for `multi_access()`, 1.8 times for
`arq()` and 1.3 times for Taxi. `benchmarks/learners.py` measures the first.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from wavemdp.core.factors.blocks import Block
from wavemdp.core.factors.expectation import sum_of
from wavemdp.core.factors.tables import ancestry
from wavemdp.core.factors.tensor import Tensor, sizes_of
from wavemdp.core.language.declarations import NEXT
from wavemdp.core.language.network import STOP, Network
from wavemdp.core.stepping import Outcome, take_step
from wavemdp.core.support.dispatch import piece, version
from wavemdp.core.support.flat import strides
from wavemdp.sampling.aliases import AliasBuilder, Aliases, pick
from wavemdp.sampling.sampler import (
    AGE,
    DEADLINE,
    STATE,
    TRAJECTORY,
    merged,
    start_blocks,
)
from wavemdp.sampling.stages import bits

WORD = STATE  # while a packed loop runs, this register holds the word
_WORD_BITS = 63  # registers are signed
_MOST_COSTS = 1 << 14  # entries of one table for the whole cost, which stays in the cache
_MOST_RANKS = 1 << 24  # combinations of state values whose flat numbers are stored, in 64 MB


class Packed(NamedTuple):
    """A model compiled for sampling in one word.

    A bit field is stored as four numbers: shift, mask, first, flag. It stands for the entry
    `first + (word >> shift & mask)` of a table. The arrays are flat, so their strides are constant.
    """

    stages: np.ndarray  # fields into `aliases`; the flag says that later stages read this far
    restart: np.ndarray  # the same for the start of an episode
    factors: np.ndarray  # fields into `values`; the flag ends a product
    aliases: Aliases  # each gives the place of an outcome in `words`
    words: np.ndarray  # pairs: what an outcome adds to this slot's word, and to the next one's
    actions: np.ndarray  # the word of each joint action
    values: np.ndarray  # the entries of the cost's factors
    ranks: np.ndarray  # the flat state of each combination of values; empty if all are valid
    state_mask: int  # the combination is the lowest field
    ended_mask: int  # the bit that is set when the episode ends


def compile_packed(network: Network, anywhere: bool) -> tuple[Packed, np.ndarray] | None:
    """The packed simulator and each state variable's word, or None if a word is too short."""
    return network.derived(_compile, anywhere)


class _Word:
    """Hands out bit fields, and keeps what one unit of each quantity adds to the word."""

    def __init__(self) -> None:
        self.used = 0
        self.units = Counter[str]()

    def field(self, sizes: Mapping[str, int]) -> tuple[int, int]:
        """The shift and mask of a new field: the C-order index into an array of these sizes."""
        shift, width = self.used, (math.prod(sizes.values()) - 1).bit_length()
        self.units.update({name: stride << shift for name, stride in strides(sizes).items()})
        self.used += width
        return shift, (1 << width) - 1

    def of(self, names: Sequence[str], rows: np.ndarray) -> np.ndarray:
        """The word of each row of (rows, names) value indices."""
        return rows.astype(np.uint64) @ np.array([self.units[name] for name in names], np.uint64)


def _compile(network: Network, anywhere: bool) -> tuple[Packed, np.ndarray] | None:
    space, terms, word = network.states, _cost_terms(network), _Word()
    factors = [(factor, factor is term[-1]) for term in terms for factor in term]
    needed = {*network.outputs, *(name for factor, _ in factors for name in factor.axes)}
    slot = merged(ancestry(network.lean, needed), needed)
    _, state_mask = word.field(dict(zip(space.names, space.sizes, strict=True)))
    ended_shift, ended_mask = word.field({STOP: 1 + network.can_stop})
    slot_fields = [word.field(block.rows.sizes) for block in slot]
    cost_fields = [word.field(factor.sizes) for factor, _ in factors]
    if word.used > _WORD_BITS or (space.valid and state_mask >= _MOST_RANKS):
        return None
    builder, words = AliasBuilder(), list[np.ndarray]()

    def add(block: Block, prefix: str) -> int:
        """Store a block, whose `prefix + state` outputs go to the next slot. Returns its row."""
        later = {prefix + name: name for name in space.names}
        places = 2 * (sum(map(len, words)) + np.arange(len(block.outcomes)))
        ahead = word.of([later.get(name, "") for name in block.names], block.outcomes)
        words.append(np.column_stack([word.of(block.names, block.outcomes), ahead]))
        return builder.add(block.conditionals, places, block.rows.data)

    listed = zip(slot_fields, slot, _ends(slot), strict=True)
    stages = [(*at, add(each, NEXT), last) for at, each, last in listed]
    starts = [(0, 0, add(each, ""), True) for each in start_blocks(network, anywhere)]
    values, entries = [np.empty(0)], []
    for at, (factor, last) in zip(cost_fields, factors, strict=True):
        entries.append((*at, sum(map(len, values)), last))
        values.append(factor.data.reshape(-1))
    ranks = np.empty(0, np.uint32)
    if space.valid:
        ranks = np.zeros(state_mask + 1, np.uint32)
        ranks[np.ravel_multi_index(tuple(space.multi_indices().T), space.sizes)] = np.arange(
            space.size
        )
    packed = Packed(
        np.array(stages, np.uint64).reshape(-1),
        np.array(starts, np.uint64).reshape(-1),
        np.array(entries, np.uint64).reshape(-1),
        builder.finished(),
        np.concatenate(words).reshape(-1),
        word.of(network.actions.names, network.actions.multi_indices()),
        np.concatenate(values),
        ranks,
        state_mask,
        ended_mask << ended_shift,
    )
    return packed, np.array([word.units[name] for name in space.names], np.int64)


def _ends(blocks: Sequence[Block]) -> list[bool]:
    """Which blocks are the last of a run in which no block reads another's outcome."""
    ends, drawn = [], set[str]()
    for block, following in zip_longest(blocks, blocks[1:]):
        drawn |= set(block.names)
        ends.append(following is None or not drawn.isdisjoint(following.rows.axes))
        drawn = set() if ends[-1] else drawn
    return ends


def _cost_terms(network: Network) -> list[list[Tensor]]:
    """The realised cost as a sum of products, read straight from the parents of its tables."""

    def factor(key: str, weight: float) -> Tensor:
        table = network.lean[key]
        values = Tensor((key,), np.multiply(table.values, weight, dtype=np.float64))
        return values.take({key: table.rows}) if table.conditionals is None else values

    terms = [
        [factor(key, 1 if place else weight) for place, key in enumerate(term)]
        for name, weight in network.objective.items()
        for term in network.declared.measures[name]
    ]
    sizes = sizes_of(each for term in terms for each in term)
    if terms and math.prod(sizes.values()) <= _MOST_COSTS:
        return [[sum_of(terms)]]
    return terms


@piece
def _draw(
    packed: Packed, fields: np.ndarray, word: np.uint64, registers: np.ndarray
) -> tuple[np.uint64, np.uint64]:
    """Draw some stages. Returns this slot's word and the next one's."""
    ahead, at = np.uint64(0), np.uint64(0)
    while at < np.uint64(len(fields)):
        seen, last = word, False  # within a run, the processor can draw the stages in parallel
        while not last:
            row = (seen >> fields[at] & fields[at + np.uint64(1)]) + fields[at + np.uint64(2)]
            place = pick(packed.aliases, row, bits(registers))
            word += packed.words[place]
            ahead += packed.words[place + np.uint64(1)]
            last, at = fields[at + np.uint64(3)] != 0, at + np.uint64(4)
    return word, ahead


@piece
def _state(packed: Packed, word: np.uint64) -> np.int64:
    combination = word & np.uint64(packed.state_mask)
    return np.int64(packed.ranks[combination]) if len(packed.ranks) else np.int64(combination)


@version(take_step)
def _take_step(packed: Packed, registers: np.ndarray, action: int) -> Outcome:
    word = np.uint64(registers[WORD]) + packed.actions[np.uint64(action)]
    word, ahead = _draw(packed, packed.stages, word, registers)
    cost, term, fields, at = 0.0, 1.0, packed.factors, np.uint64(0)
    while at < np.uint64(len(fields)):
        entry = (word >> fields[at] & fields[at + np.uint64(1)]) + fields[at + np.uint64(2)]
        term *= packed.values[entry]
        if fields[at + np.uint64(3)]:
            cost, term = cost + term, 1.0
        at += np.uint64(4)
    reached = state = _state(packed, ahead)
    ended = word & np.uint64(packed.ended_mask) != 0
    registers[AGE] += 1
    if ended or registers[AGE] == registers[DEADLINE]:
        ahead = _draw(packed, packed.restart, np.uint64(0), registers)[1]
        state = _state(packed, ahead)
        registers[AGE], registers[DEADLINE] = 0, registers[TRAJECTORY]
    registers[WORD] = np.int64(ahead)
    return action, cost, reached, ended, state
