"""The rows of a user's files or frames, read column by column into arrays."""

import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wavemdp.core.support.errors import DataError, unknown
from wavemdp.core.support.frames import database
from wavemdp.traces.reading import cells
from wavemdp.traces.reading.files import find_files
from wavemdp.traces.reading.formats import open_file, open_frame
from wavemdp.traces.reading.measurements import Measurements, clear_placeholders
from wavemdp.traces.reading.names import caseless, column_names, matches, natural_order
from wavemdp.traces.reading.options import Names, Reading, given
from wavemdp.traces.reading.relation import Relation, Request

SAMPLE = 1000  # rows from which a column's kind is judged
FEWEST_SAMPLED = 100  # of each file, however many there are


@dataclass(frozen=True)
class Extent:
    """Each file's number of rows, and the rows that follow a repeated header."""

    sizes: list[int]
    restarts: np.ndarray


@contextmanager
def open_records(
    source: object, wanted: Sequence[str] = (), reading: Reading | None = None
) -> Iterator["Records"]:
    """Open files, or data in memory. The names of `wanted` columns help to find a header.

    >>> with open_records({"CQI": ["7", "-", "2147483647"]}) as records:
    ...     (cqi,), _ = records.read([records.find("cqi")])
    >>> cqi.values, cqi.placeholders
    (array([ 7., nan, nan]), 1)
    """
    options = given(reading or {})
    paths, notes = find_files(source)
    with tempfile.TemporaryDirectory() as folder, database() as connection:
        sample_rows = max(SAMPLE // max(len(paths), 1), FEWEST_SAMPLED)
        request = Request(connection, Path(folder), wanted, options, sample_rows)
        if paths:
            relations = [open_file(request, path) for path in paths]
        elif isinstance(source, list | tuple) and source and hasattr(source[0], "columns"):
            relations = [open_frame(request, x, f"table {n + 1}") for n, x in enumerate(source)]
        else:
            relations = [open_frame(request, source)]
        yield Records(relations, notes)


class Records:
    """The rows of some files, one file after another. Their columns are matched by name."""

    def __init__(self, files: Sequence[Relation], notes: Sequence[str]) -> None:
        self.files, self.notes = files, notes
        self.title = files[0].title + f" and {len(files) - 1} more" * (len(files) > 1)
        self.names, self.unnamed = list(files[0].names), files[0].unnamed
        self.time_formats: dict[int, str] = {}  # the user's patterns, by column
        self._kinds: dict[int, cells.Kind] = {}
        # For each file, where it holds each column.
        self.places = [{i: i for i in range(len(self.names))}]
        for file in files[1:]:
            self.places.append(self._placed(file))

    def find(self, name: object) -> int:
        """The position of a column, whatever the letter case or spacing of its name."""
        found = matches(str(name), self.names)
        if not found:
            raise DataError(unknown("column", name, self.names))
        if len(found) > 1:
            fits = " and ".join(f"{self.names[i]!r} (column {i + 1})" for i in found)
            raise DataError(f"The name {name!r} fits {fits}. Use the full name, or rename one.")
        return found[0]

    def find_all(self, names: Names) -> list[int]:
        """The positions of some columns. One text may name several, parted by commas."""
        split = [
            [name] if matches(name, self.names) else name.split(",") for name in column_names(names)
        ]
        return [self.find(name) for each in split for name in each]

    def sample(self, i: int, search: bool = False) -> list[str]:
        """Cells from the top of column `i` that are not missing, in the first file with any."""
        samples = (file.sample(j, search) for file, j in self._holders(i))
        return next(filter(None, samples), [])

    def kind(self, i: int, search: bool = False) -> cells.Kind:
        """What the top of column `i` holds; with `search`, what its first values are."""
        if i in self.time_formats or any(file.is_time_type(j) for file, j in self._holders(i)):
            return "time"
        if self._kinds.get(i, "empty") == "empty":
            self._kinds[i] = cells.kind_of(self.sample(i, search))
        return self._kinds[i]

    def read(
        self,
        columns: Sequence[int],
        *,
        kinds: Mapping[int, cells.Kind] | None = None,
        keep: np.ndarray | None = None,
        strict: bool = True,
        exact: bool = False,
    ) -> tuple[list[Measurements], Extent]:
        """Read columns, in one pass over each file, at the rows that the mask `keep` marks.

        Unless `strict`, unreadable cells and the columns that a file lacks count as missing.
        `exact` is that of `clear_placeholders`.
        """
        chosen = {i: (kinds or {}).get(i) or self.kind(i, search=True) for i in columns}
        pieces: dict[int, list[np.ndarray]] = {i: [] for i in chosen}
        sizes, restarts = list[int](), list[np.ndarray]()
        for file, places in zip(self.files, self.places, strict=True):
            if strict and (lacking := [i for i in chosen if i not in places]):
                raise DataError(
                    f"{file.title}: {unknown('column', self.names[lacking[0]], file.names)}"
                )
            ways = {
                i: file.conversions(places[i], kind, self.time_formats.get(i))
                if i in places
                else ["0::UBIGINT" if kind == "text" else "'NaN'::DOUBLE"]
                for i, kind in chosen.items()
            }
            arrays, repeats = file.arrays([sql for each in ways.values() for sql in each])
            restarts.append(repeats + sum(sizes))
            sizes.append(len(arrays[0]))
            for i, each in ways.items():
                readings = [arrays.pop(0) for _ in each]
                # Day first or month first? A trace is one stretch of time, so take the shorter.
                best = min(readings, key=_faults_then_span) if each[1:] else readings[0]
                pieces[i].append(best)
        read = {}
        for i, kind in chosen.items():
            parts = pieces.pop(i)
            joined = np.ma.concatenate(parts) if parts[1:] else parts[0]
            joined = joined if keep is None else joined[keep]
            if kind == "text":
                read[i] = self._text(i, np.asarray(joined))
                continue
            unreadable = int(np.ma.count_masked(joined)) if np.ma.is_masked(joined) else 0
            if unreadable and strict:
                row = int(np.argmax(np.ma.getmask(joined)))
                row = row if keep is None else int(np.flatnonzero(keep)[row])
                raise self._unreadable(i, kind, row, sizes, unreadable)
            values = np.ma.filled(joined, np.nan)
            placeholders = clear_placeholders(values, exact) if kind == "number" else 0
            read[i] = Measurements(self.names[i], kind, values, (), placeholders, unreadable)
        return [read[i] for i in columns], Extent(sizes, np.concatenate(restarts))

    def _placed(self, file: Relation) -> dict[int, int]:
        """Match a further file's columns to those known, and add its new ones."""
        places: dict[int, int] = {}
        for j, name in enumerate(file.names):
            # Units in brackets must agree: "rate [kbps]" is not "rate [Mbps]".
            free = [i for i in matches(name, self.names) if i not in places]
            if not free:
                self.names.append(name)
            places[free[0] if free else len(self.names) - 1] = j
        return places

    def _holders(self, i: int) -> Iterator[tuple[Relation, int]]:
        """The files that have column `i`, each with the column's position there."""
        for file, places in zip(self.files, self.places, strict=True):
            if i in places:
                yield file, places[i]

    def _unreadable(
        self, i: int, kind: cells.Kind, row: int, sizes: list[int], count: int
    ) -> DataError:
        n = int(np.searchsorted(np.cumsum(sizes), row, side="right"))
        file, row = self.files[n], row - sum(sizes[:n])
        ((cell,),) = file.query(f"c{self.places[n][i]}::VARCHAR", f"LIMIT 1 OFFSET {row}")
        remedy = "Mend the cell, or leave it empty."
        if kind == "time":
            remedy = "Mend the cell, or give the pattern with --read time_format=PATTERN."
        elif re.search(r"\d[.,]\d{3}(?!\d)", cell):
            remedy = "Its mark may group thousands: save the numbers without thousands separators."
        return DataError(
            f"Column {self.names[i]!r} holds {cell!r} in data row {row + 1} of {file.title}, "
            f"which is not a {'time like the others' if kind == 'time' else 'plain number'} "
            f"(such cells: {count:,}). {remedy}"
        )

    def _text(self, i: int, hashes: np.ndarray) -> Measurements:
        import pandas as pd

        codes, distinct = pd.factorize(hashes)
        spelling = {0: ""}  # the hash that stands for a column that a file lacks
        for distinct_only, rest in (("", f"LIMIT {SAMPLE}"), ("DISTINCT", "")):
            for file, j in self._holders(i):
                if not spelling.keys() >= set(distinct.tolist()):
                    found = file.query(f"{distinct_only} hash(c{j}), c{j}::VARCHAR", rest)
                    spelling |= {key: file.text(text or "") for key, text in found}
        texts = [spelling[each].strip("\0").strip() for each in distinct.tolist()]
        keys = ["" if key in cells.MISSING else key.rstrip(".") for key in map(caseless, texts)]
        # Spellings that differ in letter case or a full stop are one label: the commonest.
        label_of: dict[str, str] = {}
        for code in np.argsort(-np.bincount(codes), kind="stable"):
            if key := keys[code]:
                label_of.setdefault(key, texts[code])
        index = {key: n for n, key in enumerate(sorted(label_of, key=natural_order))}
        values = np.array([index.get(key, np.nan) for key in keys], float)[codes]
        return Measurements(self.names[i], "text", values, tuple(label_of[key] for key in index))


def _faults_then_span(seconds: np.ndarray) -> tuple[int, float]:
    known = np.ma.masked_invalid(seconds).compressed()
    return -len(known), float(np.ptp(known)) if len(known) else 0.0
