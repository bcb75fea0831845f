"""Sums over many quantities, held without a table over them."""

import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from wavemdp.core.factors.tables import Table, Values
from wavemdp.core.factors.tensor import Tensor
from wavemdp.core.language.rules import MOST_CALLS
from wavemdp.core.language.space import listed
from wavemdp.core.support import memory
from wavemdp.core.support.errors import ModelError
from wavemdp.core.support.storage import saved

# Up to this many entries, one table over several terms is planned faster than a table for each.
_FIRST_LINK_ENTRIES = 1024


@saved("total")
@dataclass(frozen=True, eq=False)
class Total:
    """An event that is the sum of its parents.

    Its `values` are evenly spaced, so value indices add too: where parent i has the value index
    x_i, the total has the value index `sum(steps[i][x_i])`. Each array of steps has minimum 0.
    """

    label: str  # names the total in messages
    values: Values
    parents: tuple[str, ...]
    steps: tuple[np.ndarray, ...]

    @classmethod
    def over(cls, label: str, terms: Mapping[str, Values]) -> "Total":
        """The total of some quantities, each given by its key and its values.

        >>> total = Total.over("Event 'power'", {"a": (0.5, 1.5), "b": (0, 0.5)})
        >>> total.values, [steps.tolist() for steps in total.steps]
        ((0.5, 1.0, 1.5, 2.0), [[0, 2], [0, 1]])
        """
        distinct = {id(values): (key, values) for key, values in terms.items()}
        exact = {i: list(map(_fraction, as_numbers(label, *t))) for i, t in distinct.items()}
        least = {i: min(values) for i, values in exact.items()}
        rises = {i: [value - least[i] for value in values] for i, values in exact.items()}
        every = {rise for each in rises.values() for rise in each}
        denominator = math.lcm(*(rise.denominator for rise in every))
        unit = Fraction(math.gcd(*(int(rise * denominator) for rise in every)) or 1, denominator)
        steps = {i: [int(rise / unit) for rise in each] for i, each in rises.items()}
        order = [id(values) for values in terms.values()]
        widths = {i: max(each) for i, each in steps.items()}
        low, count = sum(least[i] for i in order), 1 + sum(widths[i] for i in order)
        if count > MOST_CALLS:
            raise ModelError(
                f"{label} would have more than {MOST_CALLS:,} values. Round what it adds up to "
                "multiples of a common step."
            )
        values: Values
        if low.denominator == unit.denominator == 1:
            values = range(int(low), int(low + count * unit), int(unit))
        else:
            values = tuple(float(low + k * unit) for k in range(count))
        arrays = {i: np.array(each) for i, each in steps.items()}
        return cls(label, values, tuple(terms), tuple(arrays[i] for i in order))

    def verify(self) -> None:
        """Check a loaded total."""
        steps = [each for each in self.steps if each.dtype.kind == "i" and each.ndim == 1]
        if not (
            len(steps) == len(self.parents) > 0
            and all(each.min() == 0 for each in steps)
            and len(self.values) == 1 + sum(each.max() for each in steps)
        ):
            raise ValueError(f"the total {self.label!r} is inconsistent")

    def renamed(self, names: Mapping[str, str]) -> "Total":
        return replace(self, parents=tuple(names.get(key, key) for key in self.parents))

    def running_sum(self, key: str) -> dict[str, Table]:
        """Ordinary tables, each adding a term to the one before. The last has the total's `key`."""
        tables: dict[str, Table] = {}
        outer_sums: dict[bytes, np.ndarray] = {}  # like terms take slices of one array
        rows, count = Tensor((), np.array(0)), 1  # the sum so far, and its number of values
        for parent, steps in zip(self.parents, self.steps, strict=True):
            if not tables and (not rows.axes or rows.data.size * len(steps) <= _FIRST_LINK_ENTRIES):
                rows = Tensor((*rows.axes, parent), np.add.outer(rows.data, steps))
            else:
                tables[before := f"{key}#sum{len(tables)}"] = Table(self.label, range(count), rows)
                if (pattern := steps.tobytes()) not in outer_sums:
                    memory.require(8 * len(self.values) * len(steps), self.label)
                    outer_sums[pattern] = np.add.outer(np.arange(len(self.values)), steps)
                rows = Tensor((before, parent), outer_sums[pattern][:count])
            count += int(steps.max())
        return tables | {key: Table(self.label, self.values, rows)}


def as_tables(nodes: Mapping[str, Table | Total]) -> dict[str, Table]:
    """The same quantities in the same order, with each total spelled out as a running sum."""
    tables: dict[str, Table] = {}
    for key, node in nodes.items():
        tables |= node.running_sum(key) if isinstance(node, Total) else {key: node}
    return tables


def as_numbers(label: str, name: str, values: Values) -> np.ndarray:
    """The values of a quantity that is to be added up, as floats."""
    if not all(isinstance(value, numbers.Real) and math.isfinite(value) for value in values):
        raise ModelError(f"{label} adds up numbers, and {name!r} takes {listed(values)}.")
    return np.asarray(values, np.float64)


def _fraction(value: float) -> Fraction:
    """The number that a float stands for: a simple fraction, or else its first 12 digits."""
    simple = Fraction(value).limit_denominator(1000)
    return simple if math.isclose(simple, value, rel_tol=1e-14) else Fraction(f"{value:.12g}")
