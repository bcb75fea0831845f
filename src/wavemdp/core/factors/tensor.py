"""Arrays with named axes, and the few index operations that elimination needs."""

import math
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from wavemdp.core.support import memory
from wavemdp.core.support.storage import saved

# Marking keys in an array of flags beats sorting them while there are at most this many flags for
# each key, or few flags in all.
_FLAGS_PER_KEY, _FEW_FLAGS = 8, 4096
_WHOLE = slice(None)


@saved("tensor")
@dataclass(slots=True, eq=False)
class Tensor:
    """An array whose axes are named after variables."""

    axes: tuple[str, ...]
    data: np.ndarray

    def verify(self) -> None:
        """Check a loaded tensor."""
        named = isinstance(self.axes, tuple) and all(isinstance(axis, str) for axis in self.axes)
        data = np.asarray(self.data)
        if not (named and len(set(self.axes)) == len(self.axes) == data.ndim and data.size):
            raise ValueError("an array does not fit its axes")
        self.data = data

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.axes, self.data.shape, strict=True))

    def on(self, axes: Sequence[str]) -> np.ndarray:
        """A view that broadcasts against arrays over `axes`."""
        if (own := self.axes) == axes or not own:
            return self.data if own else self.data.reshape((1,) * len(axes))
        order = [own.index(axis) for axis in axes if axis in own]
        return self.data.transpose(order)[(*[_WHOLE if a in own else None for a in axes], ...)]

    def filled(self, sizes: Mapping[str, int]) -> np.ndarray:
        """A new contiguous array over the axes in `sizes`."""
        result = np.empty(tuple(sizes.values()), self.data.dtype)
        result[...] = self.on(tuple(sizes))
        return result

    def at(self, columns: Mapping[str, np.ndarray | int]) -> np.ndarray:
        """The entries at the indices that `columns` gives for each axis."""
        return self.data[tuple(columns[axis] for axis in self.axes)]

    def take(self, by: Mapping[str, "Tensor"]) -> "Tensor":
        """Substitute for axes: if `by` is `{"x": f}`, then T(x, y) becomes T(f(...), y)."""
        if by.keys().isdisjoint(self.axes):
            return self
        if len(self.axes) == 1:
            index = by[self.axes[0]]
            return Tensor(index.axes, np.asarray(self.data[index.data]))
        offsets, stride = [], self.data.size
        for axis, size in zip(self.axes, self.data.shape, strict=True):
            stride //= size
            index = by.get(axis) or Tensor((axis,), np.arange(size))
            offsets.append(Tensor(index.axes, np.multiply(index.data, stride, dtype=np.int64)))
        flat = combine(np.add, offsets)
        return Tensor(flat.axes, np.asarray(self.data.reshape(-1)[flat.data]))

    def reduced(self, operation: np.ufunc, names: Container[str]) -> "Tensor":
        """Fold away the axes that are among `names`, with `operation`."""
        places = tuple(i for i, axis in enumerate(self.axes) if axis in names)
        left = tuple(axis for axis in self.axes if axis not in names)
        return Tensor(left, np.asarray(operation.reduce(self.data, places))) if places else self

    def trimmed(self) -> "Tensor":
        """Drop the axes along which nothing changes."""
        left: list[str] = []
        data = self.data
        for axis in self.axes:
            place = len(left)
            # One of two edges along the axis usually varies, which saves comparing everything.
            across = (data.shape[place] - 1) * math.prod(data.shape[place + 1 :])
            if data.item(0) == data.item(across) and data.item(-1) == data.item(-1 - across):
                first = data[(*(_WHOLE,) * place, slice(1))]
                if (data == first).all():
                    data = first.squeeze(place)
                    continue
            left.append(axis)
        return self if len(left) == len(self.axes) else Tensor(tuple(left), data.copy())

    def renamed(self, names: Mapping[str, str]) -> "Tensor":
        return Tensor(tuple(names.get(axis, axis) for axis in self.axes), self.data)


def sizes_of(tensors: Iterable[Tensor]) -> dict[str, int]:
    """The size of every axis of the tensors, in order of appearance."""
    return {axis: n for each in tensors for axis, n in zip(each.axes, each.data.shape, strict=True)}


def combine(operation: np.ufunc, tensors: Sequence[Tensor]) -> Tensor:
    """Fold the tensors with `operation`, over the union of their axes."""
    if len(tensors) == 1:
        return tensors[0]
    sizes = sizes_of(tensors)
    axes = tuple(sizes)
    if (size := 24 * math.prod(sizes.values())) > memory.ALWAYS_FITS:  # with two temporaries
        names = ", ".join(axes if len(axes) < 9 else [*axes[:4], "...", axes[-1]])
        memory.require(size, f"A table over {names}")
    return Tensor(axes, np.asarray(reduce(operation, [each.on(axes) for each in tensors])))


def compact(keys: np.ndarray, bound: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct keys below `bound`, in order, and each key's rank among them."""
    if bound > _FLAGS_PER_KEY * keys.size + _FEW_FLAGS:
        distinct, ranks = np.unique(keys, return_inverse=True)
        return distinct, ranks.reshape(keys.shape)
    seen = np.zeros(bound, np.bool_)
    seen[keys] = True
    distinct = seen.nonzero()[0]
    if len(distinct) == bound:
        return distinct, keys
    rank = np.empty(bound, np.int32)
    rank[distinct] = np.arange(len(distinct), dtype=np.int32)
    return distinct, np.asarray(rank[keys])


def distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows of an array of indices, in order, and each row's rank among them."""
    # Read each row as one mixed-radix number, renumbering whenever that would overflow.
    keys, bound = np.zeros(len(rows), np.int64), 1
    for column in rows.T:
        size = int(column.max(initial=0)) + 1
        if bound * size >= 1 << 62:
            distinct, keys = compact(keys, bound)
            bound = len(distinct)
        keys, bound = keys.astype(np.int64, copy=False) * size + column, bound * size
    distinct, ranks = compact(keys, bound)
    examples = np.empty(len(distinct), np.int64)
    examples[ranks] = np.arange(len(rows))
    return rows[examples], ranks


def distinct_pairs(
    first: Tensor, second: Tensor, count: int
) -> tuple[np.ndarray, np.ndarray, Tensor]:
    """The pairs of indices that two tensors give together, as two columns, and their numbers.

    Every index up to its largest should occur in `first`, and `count` bounds those of `second`.
    """
    rows = int(first.data.max()) + 1
    independent = rows <= first.data.size and set(first.axes).isdisjoint(second.axes)
    if independent:  # then every index of the first meets every one that the second uses
        used, numbers = compact(second.data, count)
        second, count = Tensor(second.axes, numbers), len(used)
        if rows == 1 and not first.axes:
            return np.zeros(count, np.uint32), used.astype(np.uint32), second
    index = np.int32 if rows * count < 1 << 31 else np.int64
    scaled = Tensor(first.axes, np.multiply(first.data, count, dtype=index))
    keys = combine(np.add, [Tensor(second.axes, second.data.astype(index)), scaled])
    if independent:
        firsts = np.arange(rows, dtype=np.uint32).repeat(count)
        return firsts, used.astype(np.uint32)[None].repeat(rows, axis=0).reshape(-1), keys
    distinct, numbers = compact(keys.data, rows * count)
    firsts = distinct // count
    seconds = distinct - firsts * count  # several times as fast as a remainder
    return firsts.astype(np.uint32), seconds.astype(np.uint32), Tensor(keys.axes, numbers)


def ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The ranges that begin at `starts`, one after another.

    >>> ranges(np.array([5, 0]), np.array([2, 3])).tolist()
    [5, 6, 0, 1, 2]
    """
    shifts = (starts - counts.cumsum() + counts).repeat(counts)
    return shifts + np.arange(len(shifts))
