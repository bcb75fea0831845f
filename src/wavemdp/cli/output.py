"""Results on standard output, progress on standard error."""

import json
import math
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from wavemdp.core.support.progress import watching


def emit(facts: Mapping[str, Any], as_json: bool) -> None:
    """Print a result: as JSON, or as indented `name: value` lines that skip what is None."""
    plain = _plain(facts)
    print(json.dumps(plain, indent=2) if as_json else "\n".join(_lines(plain, "")))


@contextmanager
def progress_bars() -> Iterator[None]:
    """Show the library's progress reports: as bars on a terminal, otherwise as rare lines."""
    due = time.monotonic() + (0.3 if sys.stderr.isatty() else 3)  # quick jobs show nothing
    bars: Any = None
    tasks: dict[str, Any] = {}

    def show(task: str, done: float, total: float) -> None:
        nonlocal bars, due
        if time.monotonic() < due or not done:
            return
        if not sys.stderr.isatty():
            print(f"{task}: {min(done / total, 1):.0%}", file=sys.stderr)
            due = time.monotonic() + 5
            return
        if bars is None:
            from rich.console import Console
            from rich.progress import Progress

            bars = stack.enter_context(Progress(console=Console(stderr=True), transient=True))
        if task not in tasks:
            tasks[task] = bars.add_task(task)
        bars.update(tasks[task], completed=done, total=total)

    with ExitStack() as stack, watching(show):
        yield


def _plain(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {str(name): _plain(each) for name, each in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(each) for each in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None  # JSON has no infinity
    return value if value is None or isinstance(value, int | float | str) else str(value)


def _lines(facts: dict[str, Any], indent: str) -> Iterator[str]:
    shown = {name: value for name, value in facts.items() if value not in (None, [], {})}
    width = max(map(len, shown), default=0) + 1
    for name, value in shown.items():
        if isinstance(value, dict):
            yield f"{indent}{name}:"
            yield from _lines(value, indent + "  ")
        elif isinstance(value, list) and any(
            isinstance(v, list | dict) or " " in str(v) for v in value
        ):
            yield f"{indent}{name}:"
            yield from (f"{indent}  {_text(each)}" for each in value)
        else:
            yield f"{indent}{name + ':':<{width}} {_text(value)}"


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    if isinstance(value, dict):
        return ", ".join(f"{name} {_text(each)}" for name, each in value.items())
    if isinstance(value, float):
        return f"{value:.7g}"
    return f"{value:,}" if type(value) is int else str(value)
