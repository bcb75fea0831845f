"""Facts as text, and as tables for terminals and notebooks."""

import sys
import threading
from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from numbers import Integral, Real

from wavemdp.core.support.errors import count


def in_columns(rows: Sequence[Sequence[str]], right: Container[int] = ()) -> list[str]:
    """The lines of a table. Columns whose numbers are in `right` are flush right.

    >>> in_columns([["a", "b"], ["long", "10"]], right=[1])
    ['a      b', 'long  10']
    """
    columns = []
    for number, column in enumerate(zip(*rows, strict=True)):
        cells = [cell if cell.isprintable() else repr(cell) for cell in column]
        pad, width = str.rjust if number in right else str.ljust, max(map(len, cells))
        columns.append([pad(cell, width) for cell in cells])
    return ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]


def text_table(title: str, facts: Mapping[str, str], notes: Iterable[str] = ()) -> str:
    """A title, and below it an indented line for each fact and each note."""
    return "\n  ".join([title, *(f"{name}: {text}" for name, text in facts.items()), *notes])


def html_table(title: str, facts: Mapping[str, str], notes: Iterable[str] = ()) -> str:
    """The same as a two-column table, for notebooks."""
    import html  # the command line starts without it

    cells = [(html.escape(name), html.escape(text)) for name, text in facts.items()]
    rows = "".join(f"<tr><th>{name}</th><td>{text}</td></tr>" for name, text in cells)
    table = f'<table class="tex2jax_ignore"><caption>{html.escape(title)}</caption>{rows}</table>'
    return table + "".join(f"<div>{html.escape(note)}</div>" for note in notes)


def written(value: object) -> str:
    """A number, or a list, tuple or mapping of them, for people.

    >>> written({"states": 60**1000, "sizes": (1000, 0.25)})
    'states 1.4e1778, sizes (1,000, 0.25)'
    """
    if isinstance(value, Mapping):
        return ", ".join(f"{name} {written(each)}" for name, each in value.items())
    if isinstance(value, list | tuple):
        listed = ", ".join(map(written, value))
        return listed if isinstance(value, list) else f"({listed})"
    if isinstance(value, Real) and not isinstance(value, Integral):
        return f"{float(value):.7g}"
    return count(value) if type(value) is int else str(value)


def prints_to_stderr() -> AbstractContextManager[object]:
    """Keep what a user's code prints apart from results.

    All threads share `sys.stdout`, and would restore it in the wrong order. So only the main one,
    on which commands and their local workers run, replaces it.
    """
    main = threading.current_thread() is threading.main_thread()
    return redirect_stdout(sys.stderr) if main else nullcontext()
