"""Figures. Each function returns a Matplotlib figure, and draws on the axes `ax` if given."""

from wavemdp.plots.bounds import bound_curve
from wavemdp.plots.curves import curves, panels
from wavemdp.plots.distributions import delay_tail, distribution_bars, transient_curves
from wavemdp.plots.estimates import (
    against_truth,
    error_curve,
    estimate_overview,
    sorted_coefficients,
    sorted_values,
)
from wavemdp.plots.frontiers import frontier_curve
from wavemdp.plots.plans import against_bound, priorities
from wavemdp.plots.policies import policy_map
from wavemdp.plots.scores import regret_curve, score_curve
from wavemdp.plots.style import save
from wavemdp.plots.traces import chain_fit, replay_bars

__all__ = [
    "against_bound",
    "against_truth",
    "bound_curve",
    "chain_fit",
    "curves",
    "delay_tail",
    "distribution_bars",
    "error_curve",
    "estimate_overview",
    "frontier_curve",
    "panels",
    "policy_map",
    "priorities",
    "regret_curve",
    "replay_bars",
    "save",
    "score_curve",
    "sorted_coefficients",
    "sorted_values",
    "transient_curves",
]
