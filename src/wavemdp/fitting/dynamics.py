"""Fitting one next variable: how its outcomes are pooled, which parents it has, and its table."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from wavemdp.core.declarations import NEXT, shown
from wavemdp.core.errors import DataError
from wavemdp.core.tables import Draws, Table
from wavemdp.core.tensor import Tensor, combine, compact, sizes_of
from wavemdp.fitting.children import MOST_CELLS, Child, signatures
from wavemdp.fitting.parents import Level, Outcomes, Parents
from wavemdp.fitting.rows import Rows, scrambled, searched

COPY = "copy#fit"  # the column that says which copy of a part a row is about
_MOST_LEVELS = 256  # of a variable whose increment is offered as a parent


@dataclass(frozen=True)
class Shape:
    """What a search found. With `increments`, levels that can make the same moves share counts."""

    increments: bool
    levels: tuple[Level, ...]
    score: float
    exact: frozenset[str]  # the parents whose every value has rows of its own


@dataclass(frozen=True, eq=False)
class _Coding:
    """Outcomes as places in a list. `where` picks the list; lists of one kind share counts."""

    where: Tensor
    options: Draws
    kinds: np.ndarray  # of each list
    codes: np.ndarray  # of each row
    widths: np.ndarray  # of each row


class Counts:
    """The rows of one child, with those of its copies below them."""

    def __init__(self, child: Child, rows: Rows) -> None:
        self.child, self._own = child, child.key.removeprefix(NEXT)
        names = list(dict.fromkeys([child.key, *child.candidates, *child.support.where.axes]))
        columns = {
            name: np.concatenate([rows.columns[copy.get(name, name)] for copy in child.copies])
            for name in names
        }
        copies = len(child.copies)
        columns[COPY] = np.arange(copies).repeat(len(rows))
        weights = np.tile(rows.weights, copies)
        stacked = Rows(columns, {**rows.sizes, COPY: copies}, weights, *np.zeros((2, len(weights))))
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
        nothing, plain = Parents(), Parents(range(self._plain))
        given = Parents(f for f in plain if not self._features[f].axes[0].startswith(NEXT))
        shapes: list[Shape] = []
        starts, baseline = [nothing, plain], -math.inf
        for increments, coding in (False, self._absolute), (True, self._relative):
            if coding is None:
                continue
            open_rows = np.flatnonzero(coding.widths > 1)
            whole = self._outcomes(coding, tags, open_rows)
            if not self.child.declared and whole.score(nothing) < baseline:
                continue  # increments say less than the values themselves
            picks = searched(len(open_rows))
            some = (
                self._outcomes(coding, tags, open_rows[picks])
                if len(picks) < len(open_rows)
                else whole
            )

            @cache
            def fits(parents: Parents, where: Tensor = coding.where) -> bool:
                read = [where, *(self._features[each] for each in parents)]
                return not parents or math.prod(sizes_of(read).values()) <= MOST_CELLS

            parents = some.best(starts, fits)
            weak, gain = whole.weak(parents, [given, plain], fits)
            levels = (*some.ranked(parents), *weak)
            used = [f for level in levels for f in level.features if f < self._plain]
            exact = frozenset(self._features[each].axes[0] for each in used)
            shapes.append(Shape(increments, levels, whole.score(parents) + gain, exact))
            starts, baseline = [nothing, parents], whole.score(nothing)
        return max(shapes, key=lambda shape: shape.score)

    def tables(self, shape: Shape) -> dict[str, Table]:
        """The fitted table of each copy. A row never seen keeps that of its stronger parents."""
        from scipy import sparse

        coding = (self._relative if shape.increments else None) or self._absolute
        options, rows = coding.options, self.rows
        width = int(options.counts.max())
        examples = np.unique(coding.kinds, return_index=True)[1]
        lengths = options.counts[examples]
        places = np.arange(lengths.sum()) - (lengths.cumsum() - lengths).repeat(lengths)
        matrices = [Draws.of(lengths, places, (1 / lengths).repeat(lengths)).matrix(width)]
        # `contexts` and `seen` number the latest level's rows, for the data and for the table.
        pointer = seen = Tensor(coding.where.axes, np.asarray(coding.kinds[coding.where.data]))
        contexts, offset = rows.read(seen), 0
        for level in Level(()), *shape.levels:
            offset += matrices[-1].shape[0]
            origins = np.arange(matrices[-1].shape[0])
            for feature in [self._features[f] for f in level.features] or [_CONSTANT]:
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
        draws, moved = Draws(final.indptr, final.indices, final.data).distinct()
        certain = len(draws.outcomes) == len(draws)
        moved = draws.outcomes.astype(np.int64)[moved] if certain else moved
        found = Tensor(pointer.axes, np.asarray(moved[ranks]))
        return {
            names.get(self.child.key, self.child.key): Table(
                f"The fitted {shown(names.get(self.child.key, self.child.key))}",
                self.child.values,
                found.take({COPY: Tensor((), np.array(copy))}).trimmed().renamed(names),
                None if certain else draws,
            )
            for copy, names in enumerate(self.child.copies)
        }

    def _outcomes(self, coding: _Coding, tags: np.ndarray, picks: np.ndarray) -> Outcomes:
        kinds = coding.kinds[self.rows.read(coding.where)]
        given = kinds, coding.codes, coding.widths, self.rows.weights
        return Outcomes(tags.take(picks, axis=1), *(each[picks] for each in given))

    @cached_property
    def _absolute(self) -> _Coding:
        """Cells that have the same possible values are of one kind."""
        where, options = self.child.support.where, self.child.support.options
        size, lists = len(self.child.values), self.rows.read(where)
        listed = np.arange(len(options)).repeat(options.counts) * size + options.outcomes
        wanted = lists * size + self.rows.columns[self.child.key]
        spots = listed.searchsorted(wanted).clip(max=len(listed) - 1)
        if (listed[spots] != wanted).any():
            raise DataError("An episode ends, or goes on, where the structure says it cannot.")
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
        options = Draws.of(np.full(size, len(steps)), reached, np.ones(len(reached)))
        return _Coding(own, options, np.zeros(size, np.int64), codes, plain.widths)


_CONSTANT = Tensor((), np.array(0))


def _derived(names: Sequence[str], rows: Rows) -> list[Tensor]:
    """Coarser parents: whether a variable is at an end of its range, and by how much it moved."""
    features = []
    for name in names:
        levels = np.arange(rows.sizes[name])
        if len(levels) > 3 and name != COPY:
            features.append(Tensor((name,), (levels > 0).astype(np.int64) + (levels == levels[-1])))
        if NEXT + name in names and 2 < len(levels) <= _MOST_LEVELS:
            features.append(Tensor((name, NEXT + name), levels + levels[::-1, None]))
    return features
