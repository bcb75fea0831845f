"""Wording that the printed summaries of traces share."""

from collections.abc import Sequence


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """The lines of a table.

    >>> aligned([["a", "b"], ["long", "c"]])
    ['a     b', 'long  c']
    """
    rows = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def timing(time: str | None, step: float | None, unit: str, gaps: int, runs: int) -> str:
    """What was made of a trace's time column."""
    if time is None:
        return f"No time column is used, so rows follow in file order. Runs: {runs:,}."
    median = f"{step:g} {unit}".strip()
    return f"Time column {time!r}, median step {median}. Gaps: {gaps:,}. Runs: {runs:,}."
