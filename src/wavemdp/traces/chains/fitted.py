"""A Markov chain fitted from a trace, and what it remembers of that trace."""

from dataclasses import asdict, dataclass, field, replace

import numpy as np

from wavemdp.core.factors.tables import Table
from wavemdp.core.language.builder import Builder
from wavemdp.core.language.declarations import NEXT
from wavemdp.core.language.model import Model
from wavemdp.core.support.display import in_columns
from wavemdp.core.support.errors import DataError
from wavemdp.core.support.storage import saved
from wavemdp.traces.chains.evidence import Check, intervals
from wavemdp.traces.levels import Levels
from wavemdp.traces.reading.options import Reading, given
from wavemdp.traces.report import skipping, timing

MOST_SHOWN = 64  # transitions
MOST_USERS_SHOWN = 8


@saved("origin")
@dataclass(frozen=True, eq=False)
class Origin:
    """How a trace became a chain's levels, and which of its rows the fit saw.

    `rows` and `checksum` describe the levels of the whole trace. If it had several files, `files`
    holds the same two numbers for each that was fitted. `options` are the other reading options.
    `user` is the one user that an unlike part stands for.
    """

    column: str
    levels: Levels
    by: tuple[str, ...] = ()
    time: str | bool | None = None
    step: float | str | None = None
    holdout: float = 0.0
    rows: int = 0
    checksum: int = 0
    files: tuple[tuple[int, int], ...] = ()
    options: dict[str, object] = field(default_factory=dict)
    user: str | None = None

    @property
    def reading(self) -> Reading:
        """All the options with which the trace was read."""
        by = list(self.by) or None
        return given({"by": by, "time": self.time, "step": self.step} | self.options)


@saved("measured table", conditionals="draws")
@dataclass(slots=True, eq=False, kw_only=True)
class MeasuredTable(Table):
    """What draws a measured state or event. Its origin travels into models and saved results."""

    origin: Origin

    @classmethod
    def of(cls, table: Table, origin: Origin) -> "MeasuredTable":
        return cls(table.label, table.values, table.rows, table.conditionals, origin=origin)


@saved("fitted chain")
@dataclass(eq=False, repr=False, kw_only=True)
class FittedChain(Model):
    """A Markov chain that `fit_chain` fitted to a trace. Add it to a model with `Model.add`.

    Attributes:
        counts: `counts[i, j]` is the number of steps seen from level i to level j.
        held_out: How well the chain predicts later rows, beside an i.i.d. channel.
        missing: The number of missing values, the `placeholders` such as 2147483647 included.
        runs: The number of unbroken stretches of rows, which `gaps` in time may part.
        time: The time column. `step` is its median step, in seconds if `unit` is "s".
        skipped: The number of lines that held no data.
        users: The users that `by` told apart, or else the files. `user_counts` has their counts.
        preview: Some row numbers and the column's values there, for plots.

    >>> import wavemdp as wm
    >>> wm.fit_chain({"link": ["up", "up", "down", "up"]}, "link").matrix.tolist()
    [[0.0, 1.0], [0.5, 0.5]]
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
    skipped: int = 0
    users: tuple[str, ...] = ()
    user_counts: np.ndarray | None = None

    def verify(self) -> None:
        """Check, on loading, that the counts are those of this chain's levels and users."""
        square = (len(self.origin.levels),) * 2
        own = self.user_counts
        if self.counts.shape != square or (
            own is not None and own.shape != (len(self.users), *square)
        ):
            raise ValueError("a fitted chain's counts do not match its levels")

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

    def unlike_parts(self) -> list[Model]:
        """A chain for each of `users`, on the same levels, for `m.add(chain.unlike_parts())`.

        Where a user was never seen to leave a level, its chain takes the pooled row.
        """
        if self.user_counts is None:
            raise DataError("This chain was fitted to one user. Name the users' column with by=.")
        parts = []
        for user, counts in zip(self.users, self.user_counts, strict=True):
            steps = counts.sum(axis=1, keepdims=True)
            matrix = np.where(steps > 0, counts / np.maximum(steps, 1), self.matrix)
            origin = replace(self.origin, user=user)
            parts.append(
                declare_chain(Model(), self.name, origin, matrix, steps[:, 0] / steps.sum())
            )
        return parts

    def summary(self) -> dict[str, object]:
        """The fit as plain values."""
        origin = self.origin
        facts = (
            "missing",
            "placeholders",
            "time",
            "step",
            "unit",
            "gaps",
            "runs",
            "skipped",
            "notes",
        )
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
            "users": self.users,
            "user_counts": None if self.user_counts is None else self.user_counts.tolist(),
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
            *in_columns(table),
            f"... and {hidden:,} more" if hidden > 0 else "",
            *self.reading_lines(),
            str(self.held_out or ""),
            *self._unlike_users(),
            *self.notes,
        ]
        return "\n".join(filter(None, lines))

    def reading_lines(self) -> list[str]:
        """What was found in the trace, in words."""
        return [
            f"Rows: {self.origin.rows:,}.{skipping(self.skipped)} Missing: {self.missing:,}, of "
            f"which placeholders: {self.placeholders:,}. Held out for replay: "
            + self._held_out_share(),
            timing(self.time, self.step, self.unit, self.gaps, self.runs),
        ]

    def _held_out_share(self) -> str:
        origin = self.origin
        if origin.holdout and origin.files:
            rows = origin.rows - sum(size for size, _ in origin.files)
            return f"the files after the first {len(origin.files):,}, with {rows:,} rows."
        return f"the last {origin.holdout:.0%}." if origin.holdout else "none (see --holdout)."

    def _unlike_users(self) -> list[str]:
        if self.user_counts is None or not (self.held_out and self.held_out.per_user):
            return []
        table = [[", ".join(self.origin.by) or "file", "steps", "share of each level"]]
        for user, counts in zip(self.users[:MOST_USERS_SHOWN], self.user_counts, strict=False):
            shares = " ".join(f"{x:.2f}" for x in counts.sum(axis=1)[:12] / counts.sum())
            table.append([user, f"{counts.sum():,}", shares])
        hidden = len(self.users) - MOST_USERS_SHOWN
        return [
            *in_columns(table),
            f"... and {hidden:,} more" if hidden > 0 else "",
            "The pooled chain above fits none of them. Pick one with --where, or give each its "
            "own chain with m.add(chain.unlike_parts()).",
        ]


def declare_chain(
    model: Model, name: str, origin: Origin, matrix: np.ndarray, shares: np.ndarray
) -> Model:
    """Give `model` a state that moves by `matrix`, starts from `shares`, and knows its origin."""
    values = origin.levels.values
    model.chain(name, matrix, values)
    builder, plain = Builder(model), model.declared.next_table(name)
    assert plain is not None
    builder.start({name: {i: share for i, share in enumerate(shares.tolist()) if share}})
    builder.next(name, MeasuredTable.of(plain, origin))
    return model


def origins(model: Model) -> dict[str, Origin]:
    """The states, and then the events, of a model that a trace measured."""
    tables = {name: model.declared.next_table(name) for name in model.declared.states}
    tables |= {key: each for key, each in model.declared.tables.items() if not key.startswith(NEXT)}
    return {name: each.origin for name, each in tables.items() if isinstance(each, MeasuredTable)}
