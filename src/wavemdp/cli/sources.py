"""Opening the SOURCE of `learn` and `estimate`."""

from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

from wavemdp.cli.options import pairs
from wavemdp.core.support.errors import choose
from wavemdp.traces.reading.options import REPEATABLE

if TYPE_CHECKING:
    from wavemdp.api import SourceLike
    from wavemdp.core.arguments import CriterionOptions
    from wavemdp.core.language.model import Model

CURVE_POINTS = 8  # the budgets that --plot shows
# The arguments of `read_log` that --read passes on, and whether each may be repeated.
_REPEATS = dict.fromkeys(["reward", "next_state", "bins"], True) | {"terminated": False}
_REPEATS |= REPEATABLE


class Opened(NamedTuple):
    source: "SourceLike"
    truth: "Model | None"  # the exact model, where there is one that is quick to solve
    structure: "Model | None"
    criterion: "CriterionOptions"


def open_source(
    name: str,
    parameters: dict[str, Any],
    structure: str | None,
    criterion: "CriterionOptions",
    reading: list[str] | None = None,
    **columns: Any,
) -> Opened:
    """Parameters go to the structure if there is one and the source is no model."""
    from zipfile import is_zipfile

    import wavemdp as wm
    from wavemdp.core.arguments import resolve_discount
    from wavemdp.core.overview import is_small
    from wavemdp.models import BUILT_IN
    from wavemdp.named import ASSUMED_DISCOUNT, GYM, open_env, open_model
    from wavemdp.traces.reading.files import WORKBOOKS, names_files

    path, truth = Path(name), None
    columns = {key: value for key, value in columns.items() if value not in (None, [])}
    for word in reading or ():
        ((key, text),) = pairs([word]).items()
        columns[key] = (
            [*columns.get(key, []), text] if choose("--read name", key, _REPEATS) else text
        )
    shape = open_model(structure, parameters) if structure else None
    own = {} if structure else parameters
    suffix = path.suffix.lower()
    saved = suffix not in WORKBOOKS and path.is_file() and is_zipfile(path)
    data = suffix != ".py" and not saved and (path.is_file() or names_files(name))
    source: SourceLike
    if name.startswith(GYM):
        from wavemdp.gym.tabular import publishes_transitions

        source = open_env(name, own)
        truth = open_model(name, own) if publishes_transitions(source) else None
    elif saved and not columns and isinstance(log := wm.load(path), wm.Log):
        source = log
    elif columns or (data and name not in BUILT_IN):  # a folder of results may have its name
        source = wm.read_log(name, structure=shape, **columns)
    else:
        source = truth = open_model(name, parameters)
    if isinstance(source, wm.Log) and own.keys() - {"discount"}:
        raise wm.ModelError(f"A log has no parameters, and {', '.join(own)} was given.")
    holders = SimpleNamespace(**parameters), source, shape
    discount = resolve_discount(criterion, *holders, default=ASSUMED_DISCOUNT)
    truth = truth if truth and is_small(truth) else None
    return Opened(source, truth, shape, criterion | {"discount": discount})
