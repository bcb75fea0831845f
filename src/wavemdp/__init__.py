"""Solve and learn the huge MDPs of wireless networks from their small sub-chains."""

import lazy_loader

from wavemdp.core.support.errors import unknown

__version__ = "0.1.0"

# Names load on first use, so that the command line starts without NumPy or Numba.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(unknown("name", name, __all__))
    globals()[name] = value = _load(name)
    return value
