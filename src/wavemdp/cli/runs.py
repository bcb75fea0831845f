"""What `compare`, `sweep` and `reproduce` share: their options, and tables as text."""

import re
import sys
from collections.abc import Callable, Sequence
from decimal import Decimal
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

from typer import Exit, Option

from wavemdp.cli.options import literal, pairs, settings, sides
from wavemdp.core.support.display import in_columns
from wavemdp.core.support.errors import ModelError

if TYPE_CHECKING:
    import pandas as pd

    from wavemdp.core.arguments import PolicyLike
    from wavemdp.summaries import Row

Methods = Annotated[
    list[str] | None,
    Option(
        "--methods",
        "--method",
        "-m",
        metavar="A,B",
        help="Names, with options as in link:aggregation=1; FILE.py:FUNCTION; a saved policy.",
    ),
]
Budgets = Annotated[str, Option(metavar="N[,N...]", help="Real transitions for each learner.")]
Seeds = Annotated[int, Option(help="Runs of each learner.")]
FixedPolicy = Annotated[
    str | None,
    Option(metavar="FILE", help="Estimate the cost-to-go of a saved policy or FILE.py:FUNCTION."),
]
Trajectory = Annotated[
    int, Option(help="Steps between restarts from a random state; 0 follows one path.")
]
Jobs = Annotated[int | None, Option("--jobs", "-j", help="Processes. [default: every core]")]
Dask = Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler.")]

_MOST_VALUES = 100_000  # as many as a sweep has runs
_MOST_FAILURES = 10  # listed; the table holds them all
_NUMBER = r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,3})?)\s*"
_RANGE = f"{_NUMBER}:{_NUMBER}(?::{_NUMBER})?"


def values(text: str) -> list[object]:
    """The values of `first:last:step`, both ends included, or of a list with commas.

    >>> values("0.1:0.3:0.1"), values("1:3"), values("sum,product"), values("(1,2),(3,4)")
    ([0.1, 0.2, 0.3], [1, 2, 3], ['sum', 'product'], [(1, 2), (3, 4)])
    """
    if not (match := re.fullmatch(_RANGE, text, re.IGNORECASE)):
        listed = literal(f"[{text}]")
        return listed if isinstance(listed, list) else [literal(each) for each in _split(text)]
    kind = float if re.search(r"[.eE]", text) else int
    if match[3] is None and kind is float:
        raise ModelError(f"{text} needs a step, as in 0.1:0.9:0.1.")
    first, last, step = (Decimal(each or 1) for each in match.groups())
    if not step or (last - first) / step < 0:
        raise ModelError(f"Steps of {step} do not lead from {first} to {last}.")
    if (count := int((last - first) / step) + 1) > _MOST_VALUES:
        raise ModelError(f"{text} has {count:,} values, and the limit is {_MOST_VALUES:,}.")
    return [kind(first + i * step) for i in range(count)]


def grid(words: Sequence[str] | None) -> dict[str, list[object]]:
    """The values of each `name=values` word."""
    return {name: values(text) for name, text in pairs(words).items()}


def bounds(words: Sequence[str] | None) -> dict[str, list[tuple[Any, ...]]]:
    """For each metric, the (lower, upper) pairs that words such as `airtime<=0.2,0.4` give.

    >>> bounds(["airtime<=0.2,0.4", "airtime>=0.1"])
    {'airtime': [(0.1, 0.2), (0.1, 0.4)]}
    """
    return {
        name: list(product(*([None] if text is None else values(text) for text in pair)))
        for name, pair in sides(words).items()
    }


def budgets(text: str) -> float | list[float]:
    """One number, or a list of them."""
    if re.search(r",0\d\d\b", text):
        raise ModelError(f"A comma separates budgets. Write {text} without them, or as in 1e5.")
    found = cast(list[float], values(text))  # `compare` and `sweep` check them
    return found[0] if len(found) == 1 else found


def methods(words: Sequence[str] | None) -> dict[str, object] | None:
    """The `methods` of `compare` and `sweep`, each labelled as it was typed."""
    found: dict[str, object] = {}
    for word in (each for text in words or () for each in _split(text)):
        name, *options = re.split(r":(?=[\w-]+=)", word)
        own = Path(name).is_file() or Path(name).suffix
        found[word] = (open_policy(name) if own else name.lower()), settings(options)
    return found or None


def open_policy(name: str) -> "PolicyLike":
    """The function that `FILE.py:FUNCTION` names, or what a saved file holds."""
    from wavemdp.api import load
    from wavemdp.named import open_function

    path, _, function = name.rpartition(":")
    if path.lower().endswith(".py"):
        sys.path.append(str(Path(path).parent.resolve()))  # for imports made when it is called
        return open_function(Path(path), function)
    if name.lower().endswith(".py"):
        raise ModelError(f"Name a function in the file, as in {name}:policy.")
    return load(name)


def report_failures(table: "pd.DataFrame") -> None:
    """List on standard error why runs failed. If none succeeded, that is an error."""
    from wavemdp.summaries import parameters_of

    failed = table[table["error"].notna()]
    if len(failed) == len(table):
        raise ModelError(f"Every run failed. {failed['error'].iloc[0]}")
    causes = list(failed.groupby(["method", "error"], sort=False))
    for (method, error), rows in causes[:_MOST_FAILURES]:
        where = "".join(f" {name}={rows[name].iloc[0]}" for name in parameters_of(table))
        more = f" and {len(rows) - 1} more" if len(rows) > 1 else ""
        print(f"Failed: {method}{where}{more}: {error}", file=sys.stderr)
    if len(causes) > _MOST_FAILURES:
        print(f"Failed: {len(causes) - _MOST_FAILURES:,} others; see --json.", file=sys.stderr)


def exit_if_failed(failed: bool) -> None:
    """End with code 1 once the other runs are reported, so that a script can tell."""
    if failed:
        raise Exit(1)


def records(table: "pd.DataFrame") -> "list[Row]":
    """A table's rows, for JSON."""
    return table.astype(object).where(table.notna(), None).to_dict("records")


def print_summary(summary: "pd.DataFrame", hidden: Sequence[str] = ()) -> None:
    """Print medians as aligned columns, with the interval beside its measure."""
    from wavemdp.core.support.memory import readable

    formats: dict[str, Callable[..., str]] = {
        "policy_error": "{:.3f}".format,
        "value_error": "{:.3f}".format,
        "cost_gap": "{:.2%}".format,
        "overrun": "{:.2%}".format,
        "seconds": "{:.3f}".format,
        "memory_bytes": readable,
    } | dict.fromkeys(("budget", "samples", "virtual_samples"), "{:,.0f}".format)

    def written(name: str, value: float | str | None) -> str:
        plain = "{:.5g}".format if isinstance(value, float) else str
        return "" if value is None else formats.get(name, plain)(value)

    rows, names = records(summary), list(summary)
    columns: dict[str, list[str]] = {}
    for name in names:
        if name == "low":
            measure = names[names.index(name) - 1]
            columns["interval"] = [
                f"{written(measure, row['low'])} to {written(measure, row['high'])}"
                * (row["seeds"] != 1 and row["low"] is not None)
                for row in rows
            ]
        elif name not in ("high", "seeds", *hidden):
            columns[name.removesuffix("_bytes")] = [written(name, row[name]) for row in rows]
    shown = [[name.replace("_", " "), *cells] for name, cells in columns.items() if any(cells)]
    right = [place for place, column in enumerate(shown) if column[0] != "method"]
    print(*in_columns(list(zip(*shown, strict=True)), right), sep="\n")


def _split(text: str) -> list[str]:
    """The parts between commas that are outside brackets."""
    return [each.strip() for each in re.split(r",(?![^(\[]*[)\]])", text) if each.strip()]
