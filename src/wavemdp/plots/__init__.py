"""Figures. Each function returns a Matplotlib figure, and draws on `ax=` if given."""

from wavemdp.plots.policies import policy_map
from wavemdp.plots.scores import score_curve
from wavemdp.plots.style import save

__all__ = ["policy_map", "save", "score_curve"]
