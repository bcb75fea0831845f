"""Opening the SOURCE of `learn` and `estimate`."""

import zipfile
from pathlib import Path
from typing import Any, NamedTuple

from wavemdp.cli.options import pairs
from wavemdp.core.support.errors import choose

# The arguments of `read_log` that --read passes on, and whether each may be repeated.
_REPEATS = dict.fromkeys(["reward", "next_state", "bins", "by"], True)
_REPEATS |= dict.fromkeys(["terminated", "time", "step"], False)


class Opened(NamedTuple):
    source: Any  # a Model, an environment or a Log
    truth: Any  # the exact Model, where there is one that is quick to solve
    structure: Any
    discount: float


def open_source(
    name: str,
    parameters: dict[str, Any],
    structure: str | None,
    discount: float | None,
    reading: list[str] | None = None,
    **columns: Any,
) -> Opened:
    """Parameters go to the structure if there is one and the source is no model."""
    import wavemdp as wm
    from wavemdp.core.overview import is_small
    from wavemdp.named import ASSUMED_DISCOUNT, GYM, open_env, open_model

    path, truth = Path(name), None
    columns = {key: value for key, value in columns.items() if value not in (None, [])}
    for word in reading or ():
        ((key, text),) = pairs([word]).items()
        columns[key] = (
            [*columns.get(key, []), text] if choose("--read name", key, _REPEATS) else text
        )
    shape = open_model(structure, parameters) if structure else None
    own = {} if structure else parameters
    if name.startswith(GYM):
        source = open_env(name, own)
        truth = open_model(name, own) if hasattr(source.unwrapped, "P") else None
    elif path.is_file() and zipfile.is_zipfile(path) and isinstance(saved := wm.load(path), wm.Log):
        source = saved
    elif columns or (
        path.is_file() and path.suffix.lower() != ".py" and not zipfile.is_zipfile(path)
    ):
        source = wm.read_log(path, structure=shape, **columns)
    else:
        source = truth = open_model(name, parameters)
    if isinstance(source, wm.Log) and own.keys() - {"discount"}:
        raise wm.ModelError(f"A log has no parameters, and {', '.join(own)} was given.")
    discounts = (
        discount,
        parameters.get("discount"),
        *(getattr(x, "discount", None) for x in (source, shape)),
    )
    found = next((each for each in discounts if each is not None), ASSUMED_DISCOUNT)
    return Opened(source, truth if truth and is_small(truth) else None, shape, found)
