"""`wavemdp check`."""

from wavemdp.cli.options import Json, ModelName, Parameters, settings
from wavemdp.cli.output import emit


def check(model: ModelName, parameters: Parameters = None, json: Json = False) -> None:
    """Check a model; show its variables, order of events, size and the memory it needs."""
    from wavemdp.core.overview import overview
    from wavemdp.named import open_model

    emit(overview(open_model(model, settings(parameters))), json)
