"""Fitting one next variable: how its outcomes are pooled, which parents it has, and its table."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from wavemdp.core.factors.tables import Conditionals, Table
from wavemdp.core.factors.tensor import Tensor, combine, compact, sizes_of
from wavemdp.core.language.declarations import NEXT, shown
from wavemdp.core.support.errors import DataError
from wavemdp.fitting.dataset import Dataset, scrambled
from wavemdp.fitting.dynamics.nodes import MOST_CELLS, Child, signatures
from wavemdp.fitting.dynamics.parents import Level, Outcomes, Parents, numbered

COPY = "copy#fit"  # the column that says which copy of a part a row is about
_EXCEPTION_ROUNDS = 3
_MOST_LEVELS = 256  # of a variable whose increment is offered as a parent


@dataclass(frozen=True, eq=False)
class Shape:
    """What a search found. With `increments`, levels that can make the same moves share counts."""

    increments: bool
    features: Sequence[Tensor]
    levels: Sequence[Level]
    score: float
    strong: frozenset[str]  # the parents whose values share no counts
    split: frozenset[str]  # those, and the parents of which some value has a row of its own


@dataclass(frozen=True, eq=False)
class _Coding:
    """Outcomes as places in a list. `where` picks the list; lists of one kind share counts."""

    where: Tensor
    options: Conditionals
    kinds: np.ndarray  # of each list
    codes: np.ndarray  # of each row
    widths: np.ndarray  # of each row


class Counts:
    """The rows of one child, with those of its copies below them."""

    def __init__(self, child: Child, rows: Dataset) -> None:
        self.child, self._own = child, child.key.removeprefix(NEXT)
        names = list(dict.fromkeys([child.key, *child.candidates, *child.support.where.axes]))
        columns = {
            name: np.concatenate([rows.columns[copy.get(name, name)] for copy in child.copies])
            for name in names
        }
        copies = len(child.copies)
        columns[COPY] = np.arange(copies).repeat(len(rows))
        weights = np.tile(rows.weights, copies)
        stacked = Dataset(
            columns, {**rows.sizes, COPY: copies}, weights, *np.zeros((2, len(weights)))
        )
        self.rows = stacked.merged(list(columns))
        plain = [name for name in (*child.candidates, COPY) if self.rows.sizes[name] > 1]
        self._plain = len(plain)
        self._features = [Tensor((name,), np.arange(self.rows.sizes[name])) for name in plain]
        self._features += _derived(plain, self.rows)

    def search(self) -> Shape:
        """The best pooling and parents."""
        tags = np.zeros((len(self._features), len(self.rows)), np.uint64)
        for place, feature in enumerate(self._features):
            tags[place] = scrambled(self.rows.read(feature), place)
        plain = self._outcomes(self._absolute, tags)
        shape, parents = self._searched(False, plain, Parents(range(self._plain)))
        if self._relative is None:
            return shape
        moves = self._outcomes(self._relative, tags)
        if not self.child.declared and moves.score(Parents()) < plain.score(Parents()):
            return shape  # increments say less than the values themselves
        return max(shape, self._searched(True, moves, parents)[0], key=lambda each: each.score)

    def _searched(
        self, increments: bool, outcomes: Outcomes, start: Parents
    ) -> tuple[Shape, Parents]:
        """Strong parents, then single rows that differ from their pool, then weak parents."""
        features, where = list(self._features), self._coding(increments).where

        @cache
        def fits(parents: Parents) -> bool:
            read = [where, *(features[each] for each in parents)]
            return not parents or math.prod(sizes_of(read).values()) <= MOST_CELLS

        def named(used: Iterable[int]) -> frozenset[str]:
            return frozenset(features[each].axes[0] for each in used if each < self._plain)

        some = outcomes.thinned()
        parents = strong = some.best([Parents(), start], fits)
        levels, used = some.ranked(strong), set(strong)
        plain = range(self._plain)
        given = Parents(each for each in plain if not features[each].axes[0].startswith(NEXT))
        options = [*(Parents([each]) for each in range(len(features))), given, Parents(plain)]
        for _ in range(_EXCEPTION_ROUNDS):
            if (found := outcomes.exceptions(parents, options, fits)) is None:
                break
            scope, keys = found
            grid = combine(
                np.add, [Tensor(features[f].axes, scrambled(features[f].data, f)) for f in scope]
            )
            features.append(Tensor(grid.axes, numbered(grid.data, keys)))
            outcomes.add(scope, keys)
            parents, used = parents | {len(features) - 1}, used | scope
            levels.append(Level((len(features) - 1,)))
        weak, gain = outcomes.weak(parents, options, fits)
        used.update(each for level in weak for each in level.features)
        score = outcomes.score(parents) + gain
        return Shape(increments, features, levels + weak, score, named(strong), named(used)), strong

    def tables(self, shape: Shape) -> dict[str, Table]:
        """The fitted table of each copy. A row never seen keeps that of its stronger parents."""
        from scipy import sparse

        coding = self._coding(shape.increments)
        options, rows = coding.options, self.rows
        width = int(options.counts.max())
        examples = np.unique(coding.kinds, return_index=True)[1]
        lengths = options.counts[examples]
        places = np.arange(lengths.sum()) - (lengths.cumsum() - lengths).repeat(lengths)
        matrices = [Conditionals.of(lengths, places, (1 / lengths).repeat(lengths)).matrix(width)]
        # `contexts` and `seen` number the latest level's rows, for the data and for the table.
        pointer = seen = Tensor(coding.where.axes, np.asarray(coding.kinds[coding.where.data]))
        contexts, offset = rows.read(seen), 0
        for level in Level(()), *shape.levels:
            offset += matrices[-1].shape[0]
            origins = np.arange(matrices[-1].shape[0])
            for feature in [shape.features[f] for f in level.features] or [_CONSTANT]:
                size = int(feature.data.max()) + 1
                keys = contexts.astype(np.int64) * size + rows.read(feature)
                keys, contexts = compact(keys, len(origins) * size)
                origins = origins[keys // size]
                wanted = combine(np.add, [Tensor(seen.axes, seen.data * size), feature])
                spots = keys.searchsorted(wanted.data).clip(max=len(keys) - 1)
                seen = Tensor(wanted.axes, np.where(keys[spots] == wanted.data, spots, -1))
            counts = sparse.csr_array((rows.weights, (contexts, coding.codes)), (len(keys), width))
            if level.strength:
                counts += level.strength * matrices[-1][origins]
            counts.data /= (np.bincount(contexts, rows.weights) + level.strength).repeat(
                np.diff(counts.indptr)
            )
            matrices.append(counts)
            pointer = Tensor(
                seen.axes, np.where(seen.data < 0, pointer.on(seen.axes), offset + seen.data)
            )
        stack = sparse.vstack(matrices, format="csr")
        keys = pointer.data.astype(np.int64) * len(options) + coding.where.on(pointer.axes)
        used, ranks = compact(np.asarray(keys), stack.shape[0] * len(options))
        picked = stack[used // len(options)]
        starts = options.starts[used % len(options)].repeat(np.diff(picked.indptr))
        parts = picked.data, options.outcomes[starts + picked.indices], picked.indptr
        final = sparse.csr_array(parts, (len(used), len(self.child.values)))
        final.sum_duplicates()
        conditionals, moved = Conditionals(final.indptr, final.indices, final.data).distinct()
        certain = len(conditionals.outcomes) == len(conditionals)
        moved = conditionals.outcomes.astype(np.int64)[moved] if certain else moved
        found = Tensor(pointer.axes, np.asarray(moved[ranks]))
        return {
            names.get(self.child.key, self.child.key): Table(
                f"The fitted {shown(names.get(self.child.key, self.child.key))}",
                self.child.values,
                found.take({COPY: Tensor((), np.array(copy))}).trimmed().renamed(names),
                None if certain else conditionals,
            )
            for copy, names in enumerate(self.child.copies)
        }

    def _outcomes(self, coding: _Coding, tags: np.ndarray) -> Outcomes:
        """The rows that had more than one possible outcome; the others tell nothing."""
        picks, kinds = np.flatnonzero(coding.widths > 1), coding.kinds[self.rows.read(coding.where)]
        given = kinds, coding.codes, coding.widths, self.rows.weights
        return Outcomes(list(tags.take(picks, axis=1)), *(each[picks] for each in given))

    def _coding(self, increments: bool) -> _Coding:
        return (self._relative if increments else None) or self._absolute

    @cached_property
    def _absolute(self) -> _Coding:
        """Cells that have the same possible values are of one kind."""
        where, options = self.child.support.where, self.child.support.options
        size, lists = len(self.child.values), self.rows.read(where)
        listed = np.arange(len(options)).repeat(options.counts) * size + options.outcomes
        wanted = lists * size + self.rows.columns[self.child.key]
        spots = listed.searchsorted(wanted).clip(max=len(listed) - 1)
        if (listed[spots] != wanted).any():
            raise DataError(
                f"The samples show a value of {shown(self.child.key)!r} where the structure "
                "forbids it."
            )
        codes = spots - options.starts[lists]
        return _Coding(where, options, np.arange(len(options)), codes, options.counts[lists])

    @cached_property
    def _relative(self) -> _Coding | None:
        """Cells that have the same possible increments are of one kind."""
        size, plain = len(self.child.values), self._absolute
        if size <= 2 or self._own not in self.child.candidates:
            return None
        own = Tensor((self._own,), np.arange(size))
        if self.child.declared:
            keys = combine(np.add, [Tensor(plain.where.axes, plain.where.data * size), own])
            used, ranks = compact(keys.data, len(plain.options) * size)
            if plain.options.counts[used // size].sum() > MOST_CELLS:
                return None
            options = plain.options.picked(used // size)
            kinds = np.unique(signatures(options, used % size), return_inverse=True)[1]
            return _Coding(Tensor(keys.axes, ranks), options, kinds, plain.codes, plain.widths)
        moves = self.rows.columns[self.child.key] - self.rows.columns[self._own]
        steps, codes = np.unique(moves, return_inverse=True)
        if (
            len(plain.options.outcomes) != size
            or len(plain.options) > 1
            or size * len(steps) > MOST_CELLS
        ):
            return None
        reached = (own.data[:, None] + steps).clip(0, size - 1).reshape(-1)
        options = Conditionals.of(np.full(size, len(steps)), reached, np.ones(len(reached)))
        return _Coding(own, options, np.zeros(size, np.int64), codes, plain.widths)


_CONSTANT = Tensor((), np.array(0))


def _derived(names: Sequence[str], rows: Dataset) -> list[Tensor]:
    """Coarser parents: whether a state is at an end of its range, and by how much it moved."""
    features = []
    for name in names:
        levels = np.arange(rows.sizes[name])
        if len(levels) > 3 and NEXT + name.removeprefix(NEXT) in rows.sizes:
            features.append(Tensor((name,), (levels > 0).astype(np.int64) + (levels == levels[-1])))
        if NEXT + name in names and 2 < len(levels) <= _MOST_LEVELS:
            features.append(Tensor((name, NEXT + name), levels + levels[::-1, None]))
    return features
