"""Built-in networks, and ready-made sub-chains for your own."""

from collections.abc import Callable

from wavemdp.core.language.model import Model
from wavemdp.models.arq_network import arq
from wavemdp.models.multi_access_network import multi_access
from wavemdp.models.parts import (
    backward_counter,
    buffer,
    delayed_report,
    forward_counter,
    gilbert_elliott,
    random_walk,
    rayleigh,
)

BUILT_IN: dict[str, Callable[..., Model]] = {"multi-access": multi_access, "arq": arq}

__all__ = [
    "BUILT_IN",
    "arq",
    "backward_counter",
    "buffer",
    "delayed_report",
    "forward_counter",
    "gilbert_elliott",
    "multi_access",
    "random_walk",
    "rayleigh",
]
