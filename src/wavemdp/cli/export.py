"""`wavemdp export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from wavemdp.cli import options as shared
from wavemdp.cli.output import emit
from wavemdp.cli.replay import Saved


def export(
    result: Saved,
    out: Annotated[Path, Option(metavar="FILE", help="Ends in .csv, .tsv, .parquet, .json or .h.")],
    name: Annotated[str, Option(help="Begins the identifiers of a C header.")] = "policy",
    force: shared.Force = False,
    json: shared.Json = False,
) -> None:
    """Write a policy as a table, as JSON, or as a C header, whose size is printed."""
    import wavemdp as wm

    shared.check_outputs(force, out, check_name=None)
    saved = wm.load(result)
    size = wm.export(saved, out, name=name)
    policy = getattr(saved, "policy", saved)
    randomised = policy.randomised if isinstance(policy, wm.Policy) else None
    facts = {"file": out, "states": policy.states.size, "randomised": randomised}
    emit(facts | {"data_bytes": size}, json)
