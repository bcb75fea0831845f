"""What is to be fitted: each next variable, what it may read, and which values it may take.

The joint next state is a chain of single variables, each given those before it.
"""

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from wavemdp.core.factors.tables import Conditionals
from wavemdp.core.factors.tensor import Tensor, combine, compact
from wavemdp.core.language.declarations import NEXT
from wavemdp.core.language.space import Space, Values
from wavemdp.core.structure import Structure
from wavemdp.core.support.errors import ModelError
from wavemdp.fitting.dataset import ENDED, scrambled
from wavemdp.fitting.dataset import MOST_CELLS as MOST_CELLS

_MOST_JOINT_CELLS = 1 << 16  # past this, a block's variables are given their supports one by one


@dataclass(frozen=True, eq=False)
class Support:
    """The possible values: `where` picks one of the `options`, whose outcomes are in order."""

    where: Tensor
    options: Conditionals

    @classmethod
    def of(cls, where: Tensor, matrix: object) -> "Support":
        """From the non-zeros of a matrix with no empty row. Equal rows are merged."""
        from scipy import sparse

        rows = sparse.csr_array(matrix)
        rows.sum_duplicates()
        options = Conditionals(rows.indptr, rows.indices, np.ones(rows.nnz))
        _, firsts, ranks = np.unique(signatures(options), return_index=True, return_inverse=True)
        where = Tensor(where.axes, np.asarray(ranks[where.data]))
        return cls(where.trimmed(), options.picked(firsts))

    def tags(self) -> Tensor:
        return Tensor(self.where.axes, np.asarray(signatures(self.options)[self.where.data]))


@dataclass(eq=False)
class Child:
    """One next variable. Each of `copies` renames it and its candidates for one copy of a part."""

    key: str
    values: Values
    candidates: tuple[str, ...]
    support: Support
    declared: bool  # whether a structure gave the support
    copies: list[dict[str, str]] = field(default_factory=lambda: [{}])


def signatures(options: Conditionals, origins: np.ndarray | None = None) -> np.ndarray:
    """A tag for each set of outcomes or, given `origins`, of the increments from them."""
    outcomes = options.outcomes.astype(np.int64)
    steps = outcomes if origins is None else outcomes - origins.repeat(options.counts)
    return np.add.reduceat(scrambled(steps), options.starts[:-1])


def free(key: str, values: Values, candidates: Sequence[str]) -> Child:
    """A child that may take any of its values."""
    support = Support.of(Tensor((), np.array(0)), np.ones((1, len(values))))
    return Child(key, values, tuple(candidates), support, False)


def children(structure: Structure) -> list[Child]:
    """The next variables in order and then, if the structure has one, the end of an episode."""
    states = structure.states
    given = [*states.names, *structure.actions.names]
    found = []
    for place, name in enumerate(states.names):
        earlier = [NEXT + each for each in states.names[:place]]
        child = free(NEXT + name, states.variables[name], given + earlier)
        if structure.known:
            (block,) = (block for block in structure.blocks if name in block.names)
            siblings = [each for each in states.names[:place] if each in block.names]
            child = _declared(child, structure, siblings, [name])
        if (valid := _valid(states, name)) is not None:
            child.support = _within(child.support, valid, len(child.values))
        found.append(child)
    for block in structure.blocks if structure.can_stop else ():
        if block.stops:
            child = free(ENDED, (False, True), block.parents)
            found.append(_declared(child, structure, list(block.names), []))
    return _tied(found, structure.copies)


def _declared(child: Child, structure: Structure, siblings: list[str], own: list[str]) -> Child:
    """The child with the candidates and the support that a structure gives it."""
    variables = {**structure.states.variables, **structure.actions.variables}
    direct = structure.parents(own[0]) if own else child.candidates
    read = {*direct, *(parent for name in siblings for parent in structure.parents(name))}
    parents = [name for name in variables if name in read]
    child.candidates = (*parents, *(NEXT + name for name in siblings))
    if math.prod(len(variables[name]) for name in parents + siblings) > _MOST_JOINT_CELLS:
        siblings = []
    if math.prod(len(variables[name]) for name in direct) <= MOST_CELLS:
        with contextlib.suppress(ModelError):  # too many to list: the data must show them
            child.support = _possible(structure, siblings, own, len(child.values))
            child.declared = True
    return child


def _possible(structure: Structure, siblings: list[str], own: list[str], width: int) -> Support:
    from scipy import sparse

    block = structure.support(siblings + own, stop=not own)
    shape = [len(structure.states.variables[name]) for name in siblings]
    count, conditionals = math.prod(shape), block.conditionals
    outcomes = block.outcomes[conditionals.outcomes]
    owners, ones = np.arange(len(conditionals)).repeat(conditionals.counts), np.ones(len(outcomes))
    rows = owners * count + (np.ravel_multi_index(outcomes.T[:-1], shape) if shape else 0)
    given = sparse.csr_array((ones, (rows, outcomes[:, -1])), (len(conditionals) * count, width))
    alone = sparse.csr_array((ones, (owners, outcomes[:, -1])), (len(conditionals), width))
    # Next values that the siblings cannot take still need a row: any that is possible will do.
    spots = np.arange(len(conditionals) * count)
    picks = np.where(np.diff(given.indptr) > 0, spots, len(spots) + spots // count)
    where = Tensor(
        (*block.rows.axes, *(NEXT + name for name in siblings)),
        np.asarray(spots.reshape(len(conditionals), *shape)[block.rows.data]),
    )
    return Support.of(where, sparse.vstack([given, alone], format="csr")[picks])


def _valid(states: Space, name: str) -> Support | None:
    """The values that can complete the earlier next values to a valid state, if not all can."""
    position = states.names.index(name)
    (axis,) = (axis for axis in states.axes if position in axis.positions)
    if axis.name in states.variables:
        return None
    place = position - axis.positions.start
    fits = (axis.ranks >= 0).any(axis=tuple(range(place + 1, axis.ranks.ndim)))
    rows = fits.reshape(-1, fits.shape[-1])
    rows = rows | ~rows.any(axis=1, keepdims=True)
    earlier = tuple(NEXT + each for each in states.names[axis.positions.start : position])
    return Support.of(Tensor(earlier, np.arange(len(rows)).reshape(fits.shape[:-1])), rows)


def _within(support: Support, valid: Support, width: int) -> Support:
    """The possible values that are valid; where there is none, the valid ones."""
    from scipy import sparse

    count = len(valid.options)
    keys = combine(np.add, [Tensor(support.where.axes, support.where.data * count), valid.where])
    used, ranks = compact(keys.data, len(support.options) * count)
    fallback = valid.options.matrix(width)[used % count]
    both = support.options.matrix(width)[used // count].multiply(fallback).tocsr()
    empty = sparse.diags_array((np.diff(both.indptr) == 0).astype(np.float64))
    return Support.of(Tensor(keys.axes, ranks), both + empty @ fallback)


def _tied(found: list[Child], parts: Sequence[Sequence[Sequence[str]]]) -> list[Child]:
    """Fold each child into that of the first copy, if both read and can do the same."""
    by_key = {child.key: child for child in found}
    for first, *others in parts:
        for other in others:
            own = dict(zip(first, other, strict=True))
            own |= {NEXT + name: NEXT + twin for name, twin in own.items()}
            for key, twin in own.items():
                if key in by_key and twin in by_key and len(by_key[twin].copies) == 1:
                    names = _matching(by_key[key], by_key[twin], own)
                    if names is not None:
                        by_key[key].copies.append(names)
                        del by_key[twin]
    return list(by_key.values())


def _matching(child: Child, twin: Child, own: Mapping[str, str]) -> dict[str, str] | None:
    """The twin's name for all that a child reads. What lies outside a copy matches in order."""
    outside = [name for name in child.candidates if name not in own]
    theirs = [name for name in twin.candidates if name not in own.values()]
    if len(outside) != len(theirs):
        return None
    names = dict(zip(outside, theirs, strict=True))
    if any(a.rpartition("_")[0] != b.rpartition("_")[0] for a, b in names.items()):
        return None
    names |= own
    mine, other = child.support.tags().renamed(names), twin.support.tags()
    same = (
        {names[name] for name in child.candidates} == set(twin.candidates)
        and mine.sizes == other.sizes
        and np.array_equal(mine.data, other.on(mine.axes))
    )
    return names if same else None
