"""`wavemdp check`."""

from wavemdp.cli.options import Json, ModelName, Parameters, settings
from wavemdp.cli.output import emit
from wavemdp.core.support import memory

_FEW_STATES = 100_000  # the factors of fewer take under 0.2 GB, and are not worth planning here


def check(model: ModelName, parameters: Parameters = None, json: Json = False) -> None:
    """Check a model; show its variables, order of events, size and the memory it needs."""
    from wavemdp.core.overview import overview
    from wavemdp.named import open_model

    opened = open_model(model, settings(parameters))
    facts = overview(opened)
    if facts["solvable"] and opened.network.states.size >= _FEW_STATES:
        from wavemdp.solvers.linear.direct import long_run_bytes

        if factors := long_run_bytes(opened.network):
            facts["more_for_the_long_run"] = memory.readable(factors)
    emit(facts, json)
