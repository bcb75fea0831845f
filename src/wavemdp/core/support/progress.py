"""Progress reports from long loops to whoever is watching."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Watcher = Callable[[str, float, float], None]
_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


def report(task: str, done: float, total: float) -> None:
    """Say that `done` of `total` units of `task` are finished."""
    if watcher := _watcher.get():
        watcher(task, done, total)


@contextmanager
def watching(watcher: Watcher | None) -> Iterator[None]:
    """Send the reports made inside the block to `watcher`; `None` silences them."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)
