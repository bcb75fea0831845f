"""Opening the SOURCE of `learn` and `estimate`."""

import atexit
import warnings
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
_REPEATS = dict.fromkeys(["reward", "next_state", "metrics", "bins"], True) | {"terminated": False}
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
    from wavemdp.models import BUILT_IN
    from wavemdp.named import ASSUMED_DISCOUNT, GYM, open_model, open_simulator
    from wavemdp.traces.reading.files import WORKBOOKS, names_files

    path = Path(name)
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
    if saved and not columns and isinstance(log := wm.load(path), wm.Log):
        source = log
    elif not name.startswith(GYM) and (columns or (data and name not in BUILT_IN)):
        source = wm.read_log(name, structure=shape, **columns)  # a folder may be named as a model
    else:
        source = open_simulator(name, own if name.startswith(GYM) else parameters)
        if not isinstance(source, wm.Model):
            atexit.register(source.close)  # it may have started another program
    if isinstance(source, wm.Log) and own.keys() - {"discount"}:
        raise wm.ModelError(f"A log has no parameters, and {', '.join(own)} was given.")
    holders = SimpleNamespace(**parameters), source, shape
    discount = resolve_discount(criterion, *holders, default=ASSUMED_DISCOUNT)
    return Opened(source, _truth(source, discount), shape, criterion | {"discount": discount})


def _truth(source: "SourceLike", discount: float) -> "Model | None":
    """The exact model to score against, if there is one that is quick to solve."""
    import wavemdp as wm
    from wavemdp.core.overview import is_small
    from wavemdp.gym.tabular import UnfollowedTableError, publishes_transitions

    if not isinstance(source, wm.Model):
        if isinstance(source, wm.Log) or not publishes_transitions(source):
            return None
        try:
            source = wm.from_gymnasium(source, discount=discount)
        except UnfollowedTableError as error:
            warnings.warn(f"There will be no score, since {error.args[0]}.", stacklevel=1)
            return None
    return source if is_small(source) else None
