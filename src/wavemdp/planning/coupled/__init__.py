"""Planning for parts that meet through limits, totals and shared chains.

`arms` takes the model apart, `batches` tabulates and solves the arms, `prices` finds the prices
that coordinate them, `relaxation` holds the bound, and `schedulers` makes policies of the arms'
Q-values. `planner` chooses among those by `trials`, and `budgets` adjusts the one chosen.
"""

from wavemdp.planning.coupled.relaxation import Relaxation, relax

__all__ = ["Relaxation", "relax"]
