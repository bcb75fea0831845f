"""The arguments that commands share, and their parsing."""

import ast
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from wavemdp.core.support.errors import DataError, ModelError, number
from wavemdp.core.support.files import check_saved_name

if TYPE_CHECKING:
    from wavemdp.core.arguments import CriterionOptions

ModelName = Annotated[
    str, Argument(metavar="MODEL", help="A built-in name, a .py file, a saved model, or gym:ID.")
]
SourceName = Annotated[
    str, Argument(metavar="SOURCE", help="A MODEL, an environment (.py or gym:ID), or a log.")
]
Parameters = Annotated[
    list[str] | None, Argument(metavar="[NAME=VALUE]...", help="The model's parameters.")
]
Discount = Annotated[float | None, Option(help="Replaces the model's discount.")]
Average = Annotated[bool, Option("--average", help="Minimise the long-run cost per slot.")]
Horizon = Annotated[int | None, Option(help="Minimise the total cost of this many slots.")]
SubjectTo = Annotated[
    list[str] | None,
    Option(metavar="BOUND", help="Such as 'airtime<=0.35' or 'throughput>=0.2'. Repeatable."),
]
Samples = Annotated[
    float | None, Option(metavar="N", help="Real transitions. [default: 10000, or all of a log]")
]
Seed = Annotated[int, Option(help="The same seed gives the same result.")]
MethodOptions = Annotated[
    list[str] | None, Option("--option", metavar="NAME=VALUE", help="An option of the method.")
]
StructureName = Annotated[
    str | None, Option(metavar="MODEL", help="Tells what depends on what; takes the parameters.")
]
StateColumns = Annotated[list[str] | None, Option(metavar="A,B", help="A log's state columns.")]
ActionColumns = Annotated[list[str] | None, Option(metavar="A,B", help="A log's action columns.")]
CostColumns = Annotated[str | None, Option(metavar="A,B", help="A log's cost columns, to add up.")]
LogOptions = Annotated[
    list[str] | None,
    Option(
        "--read",
        metavar="NAME=TEXT",
        help="More about a log: reward, next_state, terminated, metrics, bins, step, "
        "separator, header, sheet, time_format or per_slot.",
    ),
]
Out = Annotated[Path | None, Option(metavar="FILE", help="Save the result.")]
Plot = Annotated[Path | None, Option(metavar="FILE", help="Draw it: .png, .pdf or .svg.")]
Force = Annotated[bool, Option("--force", help="Replace output files that exist.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]

_SET_BY_COMMANDS = "method samples seed discount structure policy source budgets"


def literal(text: str) -> object:
    """A typed value: a number, true, false, none, a tuple or a list; otherwise the text.

    >>> literal("0.5"), literal("true"), literal("sum")
    (0.5, True, 'sum')
    """
    text = text.strip()
    try:
        return ast.literal_eval(text.title() if text.lower() in ("true", "false", "none") else text)
    except (SyntaxError, ValueError):
        return text


def pairs(words: Iterable[str] | None) -> dict[str, str]:
    """The names and texts of `name=value` words."""
    found: dict[str, str] = {}
    for word in words or ():
        name, equals, text = word.partition("=")
        name = name.strip().replace("-", "_")
        if not (name and equals and text):
            raise ModelError(f"Expected name=value, not {word!r}.")
        if name in found:
            raise ModelError(f"{name} is given twice.")
        found[name] = text
    return found


def settings(words: Iterable[str] | None) -> dict[str, Any]:
    """The names and typed values of `name=value` words."""
    return {name: literal(text) for name, text in pairs(words).items()}


def method_options(words: Iterable[str] | None) -> dict[str, Any]:
    """The settings of --option, which must not repeat what a command has its own option for."""
    found = settings(words)
    for name in found.keys() & _SET_BY_COMMANDS.split():
        raise ModelError(f"{name} is not an option of the method. The command itself sets it.")
    return found


def criterion(discount: float | None, average: bool, horizon: int | None) -> "CriterionOptions":
    """What the three options ask for, without the defaults, which some methods do not take."""
    options: CriterionOptions = {"discount": discount}
    if average:
        options["criterion"] = "average"
    if horizon is not None:
        options["horizon"] = horizon
    return options


def bounds(words: Iterable[str] | None) -> dict[str, tuple[float | None, float | None]]:
    """The (lower, upper) bounds that words such as `airtime<=0.35` set.

    >>> bounds(["airtime <= 0.35, drops<=1e-3", "airtime>=0.1"])
    {'airtime': (0.1, 0.35), 'drops': (None, 0.001)}
    """

    def read(name: str, text: str | None) -> float | None:
        if text is None:
            return None
        return number(f"The bound on {name}", text if "," in text else literal(text))

    return {name: (read(name, low), read(name, high)) for name, (low, high) in sides(words).items()}


def sides(words: Iterable[str] | None) -> dict[str, list[str | None]]:
    """For each metric that the words of --subject-to name, the texts after >= and after <=."""
    found: dict[str, list[str | None]] = {}
    for word in (part for each in words or () for part in re.split(r",(?=[^,]*[<>])", each)):
        if not (match := re.fullmatch(r"\s*([^<>=]+?)\s*([<>])=?([^<>=]+)", word)):
            raise ModelError(f"Expected a bound in quotes, such as 'airtime<=0.35', not {word!r}.")
        name, side, text = match.groups()
        pair = found.setdefault(name, [None, None])
        if pair[side == "<"] is not None:
            raise ModelError(f"{name} {side}= is given twice.")
        pair[side == "<"] = text.strip()
    return found


def check_outputs(
    force: bool,
    out: Path | None,
    plot: Path | None = None,
    check_name: Callable[[Path], object] | None = check_saved_name,
) -> None:
    """Refuse output files that would fail or destroy something, before the work begins."""
    if out and check_name:
        check_name(out)
    if plot is not None and plot.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise DataError(f"Cannot draw to {plot}: use .png, .pdf or .svg.")
    wanted = [path for path in (out, plot) if path is not None]
    if len({path.resolve() for path in wanted}) < len(wanted):
        raise DataError("Two outputs have the same file name.")
    for path in wanted:
        if path.is_dir():
            raise DataError(f"Cannot write {path}: it is a folder.")
        if path.exists() and not force:
            raise DataError(f"{path} exists. Choose another name, or pass --force to replace it.")
        if not path.parent.is_dir():
            raise DataError(f"Cannot write {path}: there is no folder {path.parent}.")
        if not os.access(path.parent, os.W_OK):
            raise DataError(f"Cannot write {path}: its folder is read-only.")
