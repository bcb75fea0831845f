"""Results on standard output, progress on standard error."""

import math
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, TypeAlias

from wavemdp.core.support.display import written
from wavemdp.core.support.progress import watching

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

Json: TypeAlias = "dict[str, Json] | list[Json] | float | str | None"

_MOST_ITEMS = 40  # past this, copies share a line and a list is cut short; --json has them all
_FIRST_BAR, _FIRST_LINE, _NEXT_LINE = 0.3, 3, 5  # seconds, so that quick jobs show no progress


def emit(facts: Mapping[str, object], as_json: bool) -> None:
    """Print a result: as JSON, or as indented `name: value` lines that skip what is None."""
    import json  # not needed for --help

    plain = {name: _plain(value) for name, value in facts.items()}
    print(json.dumps(plain, indent=2) if as_json else "\n".join(_lines(plain, "")))


@contextmanager
def progress_bars() -> Iterator[None]:
    """Show the library's progress reports: as bars on a terminal, otherwise as rare lines."""
    due = time.monotonic() + (_FIRST_BAR if sys.stderr.isatty() else _FIRST_LINE)
    bars: Progress | None = None
    tasks: dict[str, TaskID] = {}

    def show(task: str, done: float, total: float) -> None:
        nonlocal bars, due
        if time.monotonic() < due or not done:
            return
        if not sys.stderr.isatty():
            print(f"{task}: {min(done / total, 1):.0%}", file=sys.stderr)
            due = time.monotonic() + _NEXT_LINE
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


def _plain(value: object) -> Json:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {str(name): _plain(each) for name, each in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(each) for each in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None  # JSON has no infinity
    if isinstance(value, int) and value > sys.float_info.max:
        return written(value)  # or parsers would fail
    return value if value is None or isinstance(value, int | float | str) else str(value)


def _lines(facts: dict[str, Json], indent: str) -> Iterator[str]:
    from wavemdp.core.language.space import folded

    shown = {name: value for name, value in facts.items() if value not in (None, [], {})}
    if indent and len(shown) > _MOST_ITEMS:
        shown = {**folded({name: written(value) for name, value in shown.items()})}
    width = max(map(len, shown), default=0) + 1
    for name, value in shown.items():
        listed = value if isinstance(value, list) else []
        if isinstance(value, dict):
            yield f"{indent}{name}:"
            yield from _lines(value, indent + "  ")
        elif any(isinstance(each, list | dict) or " " in str(each) for each in listed):
            yield f"{indent}{name}:"
            yield from (f"{indent}  {written(each)}" for each in _shortened(listed))
        else:
            yield f"{indent}{name + ':':<{width}} {written(_shortened(listed) or value)}"


def _shortened(items: list[Json]) -> list[Json]:
    more = len(items) - _MOST_ITEMS
    return [*items[:_MOST_ITEMS], f"and {more:,} more"] if more > 1 else items
