"""A Markov chain fitted from a trace, and what it remembers of that trace."""

import zlib
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from wavemdp.core.factors.tables import Table
from wavemdp.core.language.declarations import NEXT
from wavemdp.core.language.model import Model
from wavemdp.core.support.storage import saved
from wavemdp.traces.evidence import Check, intervals
from wavemdp.traces.levels import Levels
from wavemdp.traces.report import aligned, timing

MOST_SHOWN = 64  # transitions


@saved("origin")
@dataclass(frozen=True, eq=False)
class Origin:
    """How a trace became a chain's levels, and which of its rows the fit saw."""

    column: str
    levels: Levels
    by: tuple[str, ...] = ()
    time: str | bool | None = None
    step: float | str | None = None
    holdout: float = 0.0
    rows: int = 0
    checksum: int = 0


@saved("measured table", conditionals="draws")
@dataclass(slots=True, eq=False, kw_only=True)
class MeasuredTable(Table):
    """A fitted chain's dynamics. The origin travels with them into models and saved results."""

    origin: Origin


@saved("fitted chain")
@dataclass(eq=False, repr=False, kw_only=True)
class FittedChain(Model):
    """A channel fitted from a trace: a part for `Model.add`, with the evidence behind it.

    `counts[i, j]` is the number of steps seen from level i to level j. `missing` includes the
    `placeholders`. `preview` holds row numbers and the column's values there, for plots.
    """

    name: str
    origin: Origin
    counts: np.ndarray
    held_out: Check | None
    missing: int
    placeholders: int
    runs: int
    gaps: int
    time: str | None
    step: float | None
    unit: str
    notes: tuple[str, ...]
    preview: np.ndarray

    @property
    def labels(self) -> tuple[str, ...]:
        """What each level means in the trace."""
        return self.origin.levels.labels

    @property
    def matrix(self) -> np.ndarray:
        """The transition probabilities: the counts' shares, with no smoothing."""
        return self.counts / self.counts.sum(axis=1, keepdims=True)

    @property
    def intervals(self) -> np.ndarray:
        """A 95% interval for each probability: shape (levels, levels, 2)."""
        return intervals(self.counts)

    @property
    def shares(self) -> np.ndarray:
        """The share of steps that begin at each level."""
        return self.counts.sum(axis=1) / self.counts.sum()

    def summary(self) -> dict[str, Any]:
        """The fit as plain values."""
        origin = self.origin
        facts = ("missing", "placeholders", "time", "step", "unit", "gaps", "runs", "notes")
        arrays = ("counts", "matrix", "intervals", "shares")
        return {
            "name": self.name,
            "column": origin.column,
            "values": origin.levels.values,
            "labels": self.labels,
            "cuts": origin.levels.cuts,
            "rows": origin.rows,
            "holdout": origin.holdout,
            "pairs": int(self.counts.sum()),
            **{name: getattr(self, name).tolist() for name in arrays},
            "held_out": self.held_out and asdict(self.held_out),
            **{name: getattr(self, name) for name in facts},
        }

    def __repr__(self) -> str:
        origin, table = self.origin, [[self.name, "from", "to", "count", "chance", "95% interval"]]
        matrix, ends = self.matrix, self.intervals
        for i, j in np.argwhere(self.counts >= (len(matrix) > 4))[:MOST_SHOWN]:
            first = [str(origin.levels.values[i]), self.labels[i]]
            numbers = f"{self.counts[i, j]:,}", f"{matrix[i, j]:.3f}"
            span = "{:.3f} to {:.3f}".format(*ends[i, j])
            table.append([*first, self.labels[j], *numbers, span])
        if origin.levels.cuts is None:  # the values are the labels
            table = [row[1:] for row in table]
        hidden = np.count_nonzero(self.counts) - MOST_SHOWN
        lines = [
            f"Chain {self.name!r} from {self.counts.sum():,} steps of {origin.column!r}",
            *aligned(table),
            f"... and {hidden:,} more" if hidden > 0 else "",
            f"Rows: {origin.rows:,}. Missing: {self.missing:,}, of which placeholders: "
            f"{self.placeholders:,}. Held out for replay: "
            + (f"the last {origin.holdout:.0%}." if origin.holdout else "none (see --holdout)."),
            timing(self.time, self.step, self.unit, self.gaps, self.runs),
            str(self.held_out or ""),
            *self.notes,
        ]
        return "\n".join(filter(None, lines))


def origins(model: Model) -> dict[str, Origin]:
    """The state variables of a model that were fitted from a trace."""
    tables = {name: model.declared.tables.get(NEXT + name) for name in model.declared.states}
    return {name: each.origin for name, each in tables.items() if isinstance(each, MeasuredTable)}


def checksum(index: np.ndarray) -> int:
    """Recognises a sequence of levels again, in whatever format its file was saved."""
    return zlib.crc32(np.ascontiguousarray(index).data)
