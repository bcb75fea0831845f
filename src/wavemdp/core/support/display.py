"""Facts as text, and as tables for notebooks."""

import html
from collections.abc import Mapping
from typing import Any

import numpy as np


def html_table(title: str, facts: Mapping[str, str]) -> str:
    """A two-column table for notebooks."""
    cells = [(html.escape(name), html.escape(text)) for name, text in facts.items()]
    rows = "".join(f"<tr><th>{name}</th><td>{text}</td></tr>" for name, text in cells)
    return f'<table class="tex2jax_ignore"><caption>{html.escape(title)}</caption>{rows}</table>'


def written(value: Any) -> str:
    """A number, or a tuple or mapping of them, for people."""
    if isinstance(value, Mapping):
        return ", ".join(f"{name} {written(each)}" for name, each in value.items())
    if isinstance(value, tuple):
        return f"({', '.join(map(written, value))})"
    if isinstance(value, float | np.floating):
        return f"{value:.7g}"
    return f"{value:,}" if type(value) is int else str(value)
