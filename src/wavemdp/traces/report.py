"""Wording that the printed summaries of traces share."""


def skipping(lines: int) -> str:
    """The count of lines that held no data, to follow the count of rows."""
    return f" Lines skipped: {lines:,}." if lines else ""


def timing(time: str | None, step: float | None, unit: str, gaps: int, runs: int) -> str:
    """What was made of a trace's time column."""
    if time is None:
        return f"No time column is used, so rows follow in file order. Runs: {runs:,}."
    median = f"{step:g} {unit}".strip()
    return f"Time column {time!r}, median step {median}. Gaps: {gaps:,}. Runs: {runs:,}."
