"""The baselines of Table I that keep tables."""

from wavemdp.learning.tabular import q_learning

__all__ = ["q_learning"]
