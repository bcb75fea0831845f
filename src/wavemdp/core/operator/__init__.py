"""The Bellman backup of a model whose joint transition matrix is never built."""

from wavemdp.core.operator.bellman import Operator

__all__ = ["Operator"]
