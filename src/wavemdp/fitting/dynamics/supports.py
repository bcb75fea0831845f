"""The next values that a variable can take at all, as a structure or a valid rule declares."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from wavemdp.core.factors.blocks import Block
from wavemdp.core.factors.tables import Conditionals
from wavemdp.core.factors.tensor import Tensor, combine, compact
from wavemdp.core.language.declarations import NEXT
from wavemdp.core.language.space import Space
from wavemdp.fitting.dynamics.likelihood import tags_of


@dataclass(frozen=True, eq=False)
class Support:
    """Lists of possible next values. `index` says which list holds, given what it reads."""

    index: Tensor
    lists: Conditionals  # only their outcomes matter

    @classmethod
    def of(cls, index: Tensor, matrix: np.ndarray | sparse.csr_array) -> "Support":
        """From the non-zeros of a (lists, values) matrix with no empty row. Equal lists merge."""
        rows = sparse.csr_array(matrix)
        rows.sum_duplicates()
        lists = Conditionals(rows.indptr, rows.indices, np.ones(rows.nnz))
        _, firsts, ranks = np.unique(set_tags(lists), return_index=True, return_inverse=True)
        return cls(
            Tensor(index.axes, np.asarray(ranks[index.data])).trimmed(), lists.picked(firsts)
        )

    @classmethod
    def full(cls, size: int) -> "Support":
        """All of `size` values are always possible."""
        return cls.of(Tensor((), np.array(0)), np.ones((1, size)))

    @classmethod
    def conditional(cls, block: Block, sizes: Sequence[int]) -> "Support":
        """The support of a block's last variable given the others. `sizes` has one for each."""
        *shape, size = sizes
        joint, combinations = block.conditionals, math.prod(shape)
        outcomes = block.outcomes[joint.outcomes]
        owners, ones = np.arange(len(joint)).repeat(joint.counts), np.ones(len(outcomes))
        others = np.ravel_multi_index(outcomes.T[:-1], shape) if shape else 0
        lists = np.arange(len(joint) * combinations)
        entries = ones, (owners * combinations + others, outcomes[:, -1])
        given = sparse.csr_array(entries, (len(lists), size))
        marginal = sparse.csr_array((ones, (owners, outcomes[:, -1])), (len(joint), size))
        # A combination that the others cannot take still needs a list, and gets the marginal one.
        picks = np.where(np.diff(given.indptr) > 0, lists, len(lists) + lists // combinations)
        numbers = np.asarray(lists.reshape(len(joint), *shape)[block.rows.data])
        index = Tensor((*block.rows.axes, *block.names[:-1]), numbers)
        return cls.of(index, sparse.vstack([given, marginal], format="csr")[picks])

    def kept_valid(self, states: Space, name: str) -> "Support":
        """Only the values of `name` that can complete the earlier next values to a valid state.

        Where that leaves none, all such values.
        """
        position = states.names.index(name)
        (axis,) = (axis for axis in states.axes if position in axis.positions)
        if axis.name in states.variables:  # no valid rule reads it
            return self
        later = range(position - axis.positions.start + 1, axis.ranks.ndim)
        completes = (axis.ranks >= 0).any(axis=tuple(later))  # (earlier variables..., values)
        size, lists = completes.shape[-1], completes.reshape(-1, completes.shape[-1])
        earlier = tuple(NEXT + each for each in states.names[axis.positions.start : position])
        index = Tensor(earlier, np.arange(len(lists)).reshape(completes.shape[:-1]))
        valid = Support.of(index, lists | ~lists.any(axis=1, keepdims=True))
        count = len(valid.lists)
        pairs = combine(np.add, [Tensor(self.index.axes, self.index.data * count), valid.index])
        used, ranks = compact(pairs.data, len(self.lists) * count)
        fallback = valid.lists.matrix(size)[used % count]
        both = self.lists.matrix(size)[used // count].multiply(fallback).tocsr()
        empty = sparse.diags_array((np.diff(both.indptr) == 0).astype(np.float64))
        return Support.of(Tensor(pairs.axes, ranks), both + empty @ fallback)

    def tags(self) -> Tensor:
        """A tensor that is equal for two supports just when they allow the same values."""
        return Tensor(self.index.axes, np.asarray(set_tags(self.lists)[self.index.data]))


def set_tags(lists: Conditionals) -> np.ndarray:
    """A hash of each list's set of values."""
    return np.add.reduceat(tags_of(lists.outcomes), lists.starts[:-1])
