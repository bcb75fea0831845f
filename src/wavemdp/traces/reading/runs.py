"""Which rows follow one another: users, files, the order in time, gaps and runs."""

from dataclasses import dataclass, replace

import numpy as np

from wavemdp.core.support.errors import DataError
from wavemdp.traces.reading.clock import duration
from wavemdp.traces.reading.options import Duration

GAP = 5  # a step of more than this many median steps is a gap
_ENOUGH_STEPS = 200_000  # drawn from a longer trace to find its median


@dataclass(frozen=True)
class Runs:
    """How rows fall into unbroken runs, once they are arranged by file, by user and in time.

    A stream is one user's rows in one file.
    """

    linked: np.ndarray  # whether row i + 1 follows row i
    starts: np.ndarray  # the first row of each stream
    order: np.ndarray | None = None  # each row's number in the source, if that differs
    files: np.ndarray | None = None  # each stream's file, if there are several
    users: tuple[str | None, ...] = ()  # each stream's user, or else its file's name
    skipped: int = 0  # lines
    time: str | None = None
    step: float | None = None  # the median, in seconds where `unit` is "s"
    unit: str = ""
    gaps: int = 0
    longest_gap: float = 0.0
    notes: tuple[str, ...] = ()

    @property
    def count(self) -> int:
        """The number of runs."""
        return len(self.linked) + 1 - int(np.count_nonzero(self.linked))

    @property
    def sizes(self) -> np.ndarray:
        """The number of rows in each stream."""
        return np.diff(self.starts, append=len(self.linked) + 1)

    def last(self, share: float) -> np.ndarray:
        """A mask of the last `share` of each stream."""
        held = np.round(self.sizes * share).astype(np.intp)
        lengths = np.column_stack([self.sizes - held, held]).ravel()
        return np.repeat(np.tile([False, True], len(held)), lengths)

    def by_file(self) -> list[np.ndarray]:
        """The rows of each file that has any."""
        rows = np.arange(len(self.linked) + 1)
        if self.files is None:
            return [rows]
        file = np.repeat(self.files, self.sizes)
        rows = np.argsort(file, kind="stable")
        return np.split(rows, np.flatnonzero(np.diff(file[rows])) + 1)

    def noting(self, *notes: str) -> "Runs":
        """The same runs with more notes."""
        return replace(self, notes=(*self.notes, *notes))


def in_time_order(
    runs: Runs, times: np.ndarray, streams: np.ndarray | None
) -> tuple[Runs, np.ndarray]:
    """Sort streams that are shuffled or newest first. Also return the steps within streams."""

    def steps_in(order: np.ndarray | None) -> np.ndarray:
        steps = np.diff(times if order is None else times[order])
        steps[runs.starts[1:] - 1] = np.nan
        return steps

    steps = steps_in(runs.order)
    forward, backward = int(np.count_nonzero(steps > 0)), int(np.count_nonzero(steps < 0))
    if 3 * backward > forward:
        newest_first = backward > 9 * forward
        rows = np.arange(len(times)) * (-1 if newest_first else 1)
        order = np.lexsort((rows, times) if streams is None else (rows, times, streams))
        # Runs that each restart the clock must not be merged.
        if newest_first or np.count_nonzero(steps_in(order) == 0) < len(steps) / 2:
            note = f"The rows were not in the order of {runs.time!r}, and were sorted by it."
            return replace(runs, order=order).noting(note), steps_in(order)
    return runs, steps


def cut_at_gaps(
    runs: Runs, times: np.ndarray, steps: np.ndarray, second: float | None, step: Duration
) -> Runs:
    """Link the rows that are no gap apart, or just `step`. `second` is the clock's unit."""
    forward, backward = int(np.count_nonzero(steps > 0)), int(np.count_nonzero(steps < 0))
    if untimed := np.count_nonzero(np.isnan(times)):
        runs = runs.noting(f"Rows with no time, which join no pair: {untimed:,}.")
    if backward:
        runs = runs.noting(f"Time goes back at {backward:,} rows; each starts a new run.")
    if forward < len(steps) * 2 / 3 and 3 * np.count_nonzero(steps == 0) > len(steps):
        runs = runs.noting(
            f"{np.mean(steps == 0):.0%} of rows have the time of the row before. If the file "
            "interleaves users or links, name their column with --by."
        )
    median, scale, unit = _median_step(steps, forward), second or 1.0, "s" if second else ""
    # Every step is off by up to one rounding of the clock, and so is the median.
    slack = min((GAP + 1) * rounding(times), median / 10)
    if step is None:
        linked = steps <= GAP * median + slack
        if backward:
            linked &= steps >= 0
        breaks = steps[~linked]
        gaps = breaks[breaks > 0]
    else:
        wanted = _wanted_step(step, scale, median)
        linked = np.abs(steps - wanted) < wanted / 2 - slack
        gaps = steps[steps >= 1.5 * wanted - slack]
        if not linked.any():
            apart = f"{median * scale:g} {unit}".rstrip()
            raise DataError(
                f"No two consecutive rows are a step of {step} apart in {runs.time!r}; the median "
                f"step is {apart}."
            )
    longest = float(gaps.max(initial=0)) * scale
    return replace(
        runs, linked=linked, step=median * scale, unit=unit, gaps=len(gaps), longest_gap=longest
    )


def rounding(times: np.ndarray) -> float:
    """The spacing of floats at the largest time, judged from a thousand rows and the last."""
    sample = np.append(times[:: max(len(times) // 1000, 1)], times[-1])
    return float(np.spacing(np.fmax.reduce(np.abs(sample), initial=0)))


def _median_step(steps: np.ndarray, forward: int) -> float:
    """The median of the `forward` steps. A coarse clock repeats itself, which says nothing."""
    if len(steps) > _ENOUGH_STEPS and forward > len(steps) / 10:
        steps = np.random.default_rng(0).choice(steps, _ENOUGH_STEPS)
    return float(np.quantile(steps[steps > 0], 0.5, method="lower")) if forward else 0.0


def _wanted_step(step: Duration, second: float, median: float) -> float:
    """A step in the unit of the time column."""
    size, in_seconds = duration("step", step)
    if in_seconds:
        return size / second
    # On a clock in milliseconds, 250 and 0.25 can each mean just one thing.
    return min(size, size / second, key=lambda each: abs(np.log(each / (median or each))))
